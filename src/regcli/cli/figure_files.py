"""The options and the writing of --plot-file, for every command that can save a figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from regcli.cli import flags, output
from regcli.declarations import build_options, declared_options
from regcli.files import write_atomically
from regcli.options import FigureOptions

if TYPE_CHECKING:
    from regcli.report.plots.images import Plots

FLAGS = flags.flags_of(FigureOptions)


def figure_options(params: Mapping[str, Any]) -> FigureOptions:
    """Check the size and the resolution of the figure, and add the command's --title, if any."""
    if not params["plot_file"]:
        names = [option.name for option in declared_options(FigureOptions)]
        reason = "applies only to a saved figure. Add --plot-file FILE."
        flags.refuse_options(params, names, reason)
    return build_options(FigureOptions, params)._replace(title=params.get("title"))


def require_terminal_for_plot(params: Mapping[str, Any], output_format: str) -> None:
    """Refuse --plot, which draws with text, unless the output is the plain-text table."""
    if output_format != "table":
        reason = (
            f"draws in the terminal, so it cannot be used with {output_format} output. "
            "Use --plot-file FILE to save the plot as an image."
        )
        flags.refuse_options(params, ["plot"], reason)


def write_figure(charts: "Plots", path: str, options: FigureOptions) -> None:
    """Save some charts as one image, and say if some of their characters could not be drawn."""
    from regcli.report.plots.images import figure_bytes

    image, missing_characters = figure_bytes(charts, path, options)
    write_atomically(path, image)
    if missing_characters:
        note = (
            f"No installed font has the characters {missing_characters}, so the plot shows boxes "
            "in their place. Install a font that has them, or save the plot as .svg."
        )
        output.print_notes([note])
