"""Which of several formulas each question goes to: those that have its terms or its column."""

from collections.abc import Callable, Sequence

from regcli.design.naming import restrictions_on
from regcli.errors import UsageError
from regcli.formula.parser import parse_expression
from regcli.formula.terms import Formula
from regcli.margins.marginal_effects import require_terms
from regcli.margins.settings import find_column, settable_columns
from regcli.models.estimator import Fit
from regcli.options import Analyses, TableStyle
from regcli.report.styling import styled
from regcli.results import Report, Results
from regcli.sources.table import Table


def by_columns(formulas: Sequence[Formula], table: Table, asked: Analyses) -> list[Analyses]:
    """Before the fits. One that suits none goes to all, and fails there."""
    columns = [settable_columns(formula, table) for formula in formulas]

    def own(texts: Sequence[str], number: int) -> tuple[str, ...]:
        def suits(text: str, number: int) -> bool:
            return find_column(text.partition("=")[0], columns[number]) is not None

        return _suited(texts, number, len(formulas), suits)

    return [
        asked._replace(
            at=own(asked.at, number),
            means=next(iter(own([asked.means] if asked.means else [], number)), None),
            slopes=own(asked.slopes, number),
        )
        for number in range(len(formulas))
    ]


def by_terms(fits: Sequence[Fit], asked: Sequence[Analyses]) -> list[Analyses]:
    """After them, once the coefficients have their names."""

    def tests(text: str, number: int) -> bool:
        return _works(lambda: restrictions_on(fits[number].design, text))

    def estimates(text: str, number: int) -> bool:
        return _works(lambda: require_terms(fits[number], parse_expression(text)))

    return [
        own._replace(
            test=_suited(own.test, number, len(fits), tests),
            estimate=_suited(own.estimate, number, len(fits), estimates),
        )
        for number, own in enumerate(asked)
    ]


def asked_of_one(fits: Sequence[Fit], number: int, asked: Analyses) -> Analyses:
    formulas = [fit.design.formula for fit in fits]
    return by_terms(fits, by_columns(formulas, fits[0].frame.table, asked))[number]


def style_of_one(fit: Fit, results: Results, style: TableStyle) -> TableStyle:
    """It names only what this fit has. The `results` are in the style of them all."""

    def applies(pair: str) -> bool:
        return _works(lambda: styled(Report([results]), [fit], TableStyle(label=(pair,))))

    style = style._replace(label=tuple(filter(applies, style.label)))
    if (places := results.shown) is None:
        return style
    hidden = (name for name in fit.design.coding.names if name not in places)
    return style._replace(keep=tuple(sorted(places, key=places.__getitem__)), drop=tuple(hidden))


def _suited(
    texts: Sequence[str], number: int, count: int, suits: Callable[[str, int], bool]
) -> tuple[str, ...]:
    return tuple(t for t in texts if suits(t, number) or not any(suits(t, n) for n in range(count)))


def _works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except UsageError:
        return False
    return True
