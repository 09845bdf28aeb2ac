"""The Python API, on the same commands as the shell. It never prints or exits."""

from regcli.api.model import Model, load
from regcli.api.result import Result, fit

__all__ = ["Model", "Result", "fit", "load"]
