"""What can be said of image output before any work is done, and without loading matplotlib."""

import os
from importlib.util import find_spec

from regcli.errors import UsageError

_FORMATS = ("png", "svg", "pdf")


def image_format(path: str) -> str:
    extension = os.path.splitext(path)[1][1:].lower()
    if extension not in _FORMATS:
        raise UsageError(f"--plot-file takes a name that ends in .png, .svg or .pdf, not {path!r}")
    return extension


def require_drawable(path: str | None, report: str | None) -> None:
    if report and report.lower().endswith(tuple(f".{kind}" for kind in _FORMATS)):
        hint = "Print the page to get a PDF, or use --plot-file for the plots alone."
        raise UsageError("--report writes HTML, so name a .html file", hint=hint)
    if path is not None:
        image_format(path)
    if find_spec("matplotlib") is None:
        raise UsageError(
            f"{'--report' if report and not path else '--plot-file'} needs matplotlib",
            hint="Install it with: pip install matplotlib\n"
            "--plot draws in the terminal without it.",
        )
