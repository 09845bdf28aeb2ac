"""Linear regression as a shell command, and as a small Python API."""

from typing import TYPE_CHECKING, Any

from regcli.errors import DataError, RegressError, UsageError
from regcli.version import __version__

if TYPE_CHECKING:
    from regcli.api import Checked, Description, Model, Result, check, describe, fit, load

__all__ = [
    "Checked",
    "DataError",
    "Description",
    "Model",
    "RegressError",
    "Result",
    "UsageError",
    "__version__",
    "check",
    "describe",
    "fit",
    "load",
]


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that the command does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module 'regcli' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("regcli.api"), name)


def __dir__() -> list[str]:
    return __all__
