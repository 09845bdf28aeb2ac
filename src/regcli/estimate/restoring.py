"""Taking up a saved model again."""

from regcli.design.transforms import needed_constants
from regcli.errors import RegressError
from regcli.estimate.required_columns import parse_option
from regcli.formula.terms import Formula, expand, parse_formula
from regcli.options import ReadOptions
from regcli.results.model_file import SavedModel, damaged


def saved_formula(saved: SavedModel, path: str) -> Formula:
    """The formula, once it is sure that the other saved parts are those of this formula."""
    try:
        parse_option(saved.options.weights)
        formula = expand(parse_formula(saved.formula), saved.dot)
    except RegressError as error:
        raise damaged(path, error.message) from error
    numeric = {name for name, column in saved.columns.items() if column.kind != "text"}
    factors = {
        variable.key
        for variable in formula.variables
        if variable.factor or (variable.column and variable.column not in numeric)
    }
    needs = needed_constants([formula.response, *formula.variables])
    depths = {need.inner.key: need.degree + 1 for need in needs}
    for fit in saved.fits:
        if not factors == set(saved.levels) == set(fit.factors):
            raise damaged(path, "its factors are not those of its formula")
        if depths != {key: len(constants.norms) for key, constants in fit.constants.items()}:
            raise damaged(path, "its constants are not those of its formula")
    if len(saved.effects) != len(formula.effects):
        raise damaged(path, "its fixed effects are not those of its formula")
    return formula


def inherited(reading: ReadOptions, saved: SavedModel) -> ReadOptions:
    """How cells are spelled carries over from the fit, unless it is stated anew."""
    old = saved.reading
    return reading._replace(
        na=reading.na or old.na,
        decimal=reading.decimal or old.decimal,
        date_format=reading.date_format or old.date_format,
    )
