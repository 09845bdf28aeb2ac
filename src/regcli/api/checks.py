"""`regcli.check`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from regcli.api.fit_result import Result
from regcli.api.inputs import Path, data_of, executor_for, path_of, with_values
from regcli.api.keywords import public, require_known
from regcli.api.model import Model
from regcli.api.showing import Shown
from regcli.checks.batches import bad_rows_csv
from regcli.checks.configuration import Check, InMemory
from regcli.checks.outcomes import CheckResult, checks_document, checks_record, junit_xml
from regcli.checks.running import run_check
from regcli.declarations import pick
from regcli.errors import UsageError
from regcli.files import require_writable, write_atomically
from regcli.options import Conditions, ModelOptions, ReadOptions, RunOptions
from regcli.report.document import Document


@public
def check(
    data: Any,
    formula: str | None = None,
    baseline: Path | Model | Result | None = None,
    assertions: str | Sequence[str] = (),
    **options: Any,
) -> "Checked":
    """Whether the data is like a baseline's, and a fit meets some conditions. See `passed`."""
    require_known(options, Conditions, ModelOptions, ReadOptions, RunOptions)
    if not isinstance(formula, str | None):
        raise UsageError('a formula is text such as "y ~ x"', hint="A model goes to baseline=.")
    model = baseline.model if isinstance(baseline, Result) else baseline
    restored = model.restored() if isinstance(model, Model) else None
    path = restored.path if restored else None if model is None else path_of(model, "a model")
    bad_rows = None if options.get("bad_rows") is None else path_of(options["bad_rows"])
    if isinstance(baseline, Result) and baseline._chose_rows_by_values:
        raise UsageError(
            "the baseline's rows were chosen by an array, which cannot choose those of new data",
            hint="Give where= a condition as text, or fit and check frames that hold those rows.",
        )
    inputs, options = with_values(data_of(data), options)
    if restored:  # values such as weights come anew, under the names that the model has for them
        saved = restored.saved.options._asdict()
        given = pick(ModelOptions, options)._asdict()
        options = {n: own for n, own in options.items() if n not in saved or given[n] != saved[n]}
    stated = {"baseline": path, "assertions": assertions, "bad_rows": bad_rows}
    request = Check(
        files=inputs.paths or ["the data"],
        formula=formula,
        reading=pick(ReadOptions, options),
        options=pick(ModelOptions, options),
        conditions=pick(Conditions, options | stated),
        in_memory=InMemory(inputs.items, inputs.apart, restored),
    )
    request.validate()
    read = [*inputs.paths, *filter(None, [path])]
    require_writable([bad_rows], read)
    with closing(executor_for(inputs, options)) as executor:
        result = run_check(request, executor)
        if result.bad_rows and bad_rows:
            write_atomically(bad_rows, bad_rows_csv(result.bad_rows, verbatim=False))
    return Checked(result._replace(bad_rows=None), read)


class Checked(Shown):
    """True if it has passed."""

    def __init__(self, result: CheckResult, inputs: Sequence[str]) -> None:
        self._result, self._inputs, self.passed = result, inputs, result.passed

    def __bool__(self) -> bool:
        return self.passed

    @property
    def conditions(self) -> pd.DataFrame:
        """A row for each, with `passed` and what the `actual` figures were."""
        return pd.DataFrame(self._record["checks"][0]["conditions"])

    def to_dict(self) -> dict[str, Any]:
        return checks_record([self._result])

    @public
    def to_junit(self, path: Path | None = None) -> str:
        content = junit_xml([self._result])
        self._write(path, content)
        return content.decode()

    def _document(self, form: str, digits: int | None, given: Mapping[str, Any]) -> Document:
        require_known(given)
        return checks_document([self._result], tabular=form != "table", quiet=False)
