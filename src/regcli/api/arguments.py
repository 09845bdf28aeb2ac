"""From a call's data and keywords to what the commands take."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from regcli.declaring import declared, pick
from regcli.errors import UsageError, quoted, suggestion
from regcli.execute.threads import Threads
from regcli.options import RunOptions

Path = str | os.PathLike[str]


def require_known(options: Mapping[str, Any], *groups: type) -> None:
    known = [own.name for own in declared(*groups) if not own.option.shell_only]
    for name in options.keys() - known:
        hint = suggestion(name, known, "options")
        raise UsageError(f"there is no option {quoted(name)}", hint=hint)


def inputs_of(data: Any) -> list[Any]:
    """Paths as text, or else one table."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return list(map(os.fspath, paths))
    return [data]


def executor_for(inputs: Sequence[Any], options: Mapping[str, Any]) -> Threads:
    """Data that came in memory is never put on disk."""
    return Threads(pick(RunOptions, options).jobs, spill=isinstance(inputs[0], str))


@contextmanager
def at_work(executor: Threads) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        executor.rest()
