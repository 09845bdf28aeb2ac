"""The API's own way of speaking: its errors and notes name keywords, and never flags."""

import inspect
import re
import shlex
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from regcli import options
from regcli.declarations import Declared, Option, Texts, declared
from regcli.errors import RegressError, Remedy, UsageError, quoted, suggestion
from regcli.hints import Alternatives, Message, Reference
from regcli.hints import Arguments as PastedArguments
from regcli.rounding import MOST_DIGITS

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
_VALUE = r"""(?:'[^']*'|"[^"]*"|[^\s,;]*[^\s,;.:?])+"""
_OTHERWISE = {
    ", and those in the shell's single quotes": "",
    "--save": "save()",
    "--plot": "plot()",
    "--plot-file": "plot()",
    "--report": "report()",
    "--residuals": "residuals",
    "--digits": "digits=",
    "--json": "to_dict()",
    "--format csv": "coefficients",
    "`regress describe`": "regcli.describe()",
    "`regress describe FILE`": "regcli.describe()",
    "`regress predict`": "predict()",
}

_LARGEST_REUSED = 31 * 2**20  # glibc adapts to blocks of up to 32 MB


def public(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For whatever a user calls."""

    @wraps(function)
    def call(*args: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        try:
            with np.errstate(all="ignore"), room_for_threads():
                return function(*args, **keywords)
        except RegressError as error:
            error.message = in_python(error.message)
            error.guidance = error.guidance and in_python(error.guidance)
            error.remedies = tuple(
                remedy._replace(keywords=_keywords(remedy)) for remedy in error.remedies
            )
            raise
        except TypeError:
            _require_fitting(function, args, keywords)
            raise

    return call


def require_known(given: Mapping[str, Any], *groups: type, also: Collection[str] = ()) -> None:
    known = [*(own.name for own in declared(*groups) if not own.option.shell_only), *also]
    for name in given.keys() - known:
        hint = suggestion(name, known, "options")
        raise UsageError(f"there is no option {quoted(name)} here", hint=hint)


def texts_of(keyword: str, value: Any) -> Texts:
    texts: Texts = Declared(keyword, keyword, tuple, Option("")).checked(value)
    return texts


def checked_digits(value: Any) -> int | None:
    digits = Declared("digits", "--digits", int, Option("", within=(1, MOST_DIGITS)))
    return None if value is None else digits.checked(value)


def in_python(text: str) -> str:
    """`--se hc1` becomes `se="hc1"`, and a flag without its value `se=`."""
    if isinstance(text, Message):
        return text.spelled(_spell)
    return _rewritten(text)


def _spell(reference: Reference) -> str:
    """Spell an option as a keyword argument, or as the method that takes its place."""
    if isinstance(reference, Alternatives):
        return reference.python
    if isinstance(reference, PastedArguments):
        keywords = _keywords(Remedy("", reference.words))
        return ", ".join(f"{name}={value!r}" for name, value in keywords.items())
    if reference.name in _OTHERWISE:
        return _OTHERWISE[reference.name]

    option = _by_flag()[reference.name]
    if option.kind is bool:
        return f"{option.name}=True"
    values = [_value(option, text) for text in reference.values]
    if not values:
        return f"{option.name}="
    return f"{option.name}={values[0] if len(values) == 1 else values!r}"


def _rewritten(text: str) -> str:
    text = re.sub(r"--plot (\w+)(?=\?)", r"plot('\1')", text)
    text = re.sub(rf"(?<![\w'\"-])(--[a-z][a-z-]*)(?: ({_VALUE}))?", _as_keyword, text)
    text = re.sub(r"\b(\w+)=('[^']*') \1=('[^']*')", r"\1=[\2, \3]", text)
    for flag in sorted(_OTHERWISE, key=len, reverse=True):
        text = text.replace(flag, _OTHERWISE[flag])
    return text


def remedy_in_python(text: str) -> str:
    """Of one that has already been put in words."""
    when, _, options = text.partition(", add: ")
    remedy = Remedy(when, shlex.split(options))
    return str(remedy._replace(keywords=_keywords(remedy)))


@cache
def _by_flag() -> dict[str, Declared]:
    groups = (
        own for own in vars(options).values() if getattr(own, "__module__", "") == options.__name__
    )
    return {
        own.flag: own
        for own in declared(*(group for group in groups if isinstance(group, type)))
        if own.flag not in _OTHERWISE
    }


def _as_keyword(match: re.Match[str]) -> str:
    own, after = _by_flag().get(match[1]), match[2] or ""
    if own is None:
        return match[0]
    is_value = after in own.option.choices or (after[:1] in "'\"" and after[-1:] == after[:1] != "")
    is_value = is_value or re.match(r"-?[\d%]|\S+=\S", after) is not None
    if own.kind is not bool and is_value:
        with suppress(ValueError):
            return f"{own.name}={_value(own, shlex.split(after)[0])!r}"
    is_set = own.kind is bool and after != "takes"
    return f"{own.name}={'True' if is_set else ''} {_rewritten(after)}".rstrip()


def _value(own: Declared, text: str) -> Any:
    if own.kind in (int, float):
        with suppress(ValueError):  # it may be a placeholder, such as N
            return own.kind(text)
    return text


def _keywords(remedy: Remedy) -> dict[str, Any]:
    found: dict[str, Any] = {}
    words = iter(remedy.options)
    for word in words:
        flag, joined, text = word.partition("=")
        own = _by_flag()[flag]
        value = own.kind is bool or _value(own, text if joined else next(words))
        found[own.name] = [*found.get(own.name, []), value] if own.kind is tuple else value
    return found


def _require_fitting(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> None:
    try:
        inspect.signature(function).bind(*args, **keywords)
    except TypeError as error:
        raise UsageError(f"{function.__name__}(): {error}") from None


def room_for_threads() -> AbstractContextManager[Any]:
    """BLAS's own threads would crowd ours, so it has one until the call returns.

    The limit is the whole process's, and threads that set it in turn could leave it in place.
    """
    _keep_freed_memory()
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    limit: AbstractContextManager[Any] = _blas().limit(limits=1)
    return limit


@cache
def _keep_freed_memory() -> None:
    """Once it has freed a large block, glibc reuses smaller ones without asking the kernel."""
    np.empty(_LARGEST_REUSED, np.uint8)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
