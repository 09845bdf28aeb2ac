"""Taking up a saved model again: as a formula to refit, or as a `Model` over a new table."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import Factor
from regcli.design.column_plan import parse_option
from regcli.design.comparisons import LabelComparisons
from regcli.design.design import Design, Learned
from regcli.design.request import Baseline
from regcli.design.sample import Grouping, group_codes
from regcli.errors import RegressError
from regcli.formula.parser import parse_formula
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, ResponseLevels, Variable, expand, variable
from regcli.models.fitted_model import FittedEffect, Model, effect_spread
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.options import ReadOptions
from regcli.persist.model_file import damaged
from regcli.persist.schema import SavedEffect, SavedFit, SavedModel
from regcli.sources.level_codes import codes_of, combined_key, index_combination
from regcli.sources.table import Column, Table

if TYPE_CHECKING:
    from regcli.sources.periods import Clock


class Restored(NamedTuple):
    """A saved model whose parts are known to be those of its formula."""

    saved: SavedModel
    path: str  # for errors
    formula: Formula  # what was a factor stays one, whatever the new labels look like

    @property
    def weights(self) -> Node | None:
        return parse_option(self.saved.options.weights, self.saved.constant_pi)

    @property
    def clock(self) -> "Clock | None":
        if self.saved.clock is None:
            return None
        from regcli.sources.periods import Clock, Period

        units, scale, step = self.saved.clock
        return Clock(tuple(units), Period(scale, step))

    @property
    def columns(self) -> dict[str, Column]:
        """How it read those that held no text."""
        columns = self.saved.columns.items()
        return {name: Column(**own._asdict()) for name, own in columns if own.kind != "text"}

    @property
    def keys(self) -> dict[str, Column]:
        """How it read the labels of its factors, effects and groups."""
        return {name: Column(**own._asdict()) for name, own in self.saved.keys.items()}

    def as_baseline(self) -> Baseline:
        """Return what a refit of new data keeps of this model."""
        saved = self.saved
        return Baseline(
            self.formula, saved.constant_pi, self.clock, self.columns, self.keys, saved.fits
        )

    def with_response_as_column(self) -> "Restored":
        """Take the response from a column of numbers that is named as the formula writes it."""
        response = self.formula.response
        column = variable(Node("name", response.node.span, response.label))
        formula = self.formula._replace(response=column)
        columns = {name: kind for name, kind in self.saved.columns.items() if name != column.label}
        return self._replace(formula=formula, saved=self.saved._replace(columns=columns))

    def reading(self, stated: ReadOptions) -> ReadOptions:
        """How cells are spelled carries over from the fit, unless it is stated anew."""
        old = self.saved.reading
        return stated._replace(
            na=stated.na or old.na,
            as_=(*old.as_, *stated.as_),
            decimal=stated.decimal or old.decimal,
            date_format=stated.date_format or old.date_format,
        )

    def groups(self, table: Table) -> Grouping:
        """The saved fits, in their order, over this table's codes."""
        by = self.saved.options.by
        if not by:
            return Grouping()
        index_combination(table, by)
        codes = group_codes(table, by, [fit.group for fit in self.saved.fits])
        return Grouping.numbered(table, by, codes)

    def model(self, table: Table, comparisons: LabelComparisons) -> Model:
        """Over this table's codes. Its groups are the saved fits, in their order."""
        for effect in self.formula.effects:
            index_combination(table, [*self.saved.options.by, *effect])
        try:
            return _model(self.saved, self.formula, table, comparisons)
        except (KeyError, ValueError, IndexError) as error:
            raise damaged(self.path, str(error)) from error


def restore(saved: SavedModel, path: str) -> Restored:
    pi = saved.constant_pi
    try:
        parse_option(saved.options.weights, pi), parse_option(saved.options.where, pi)
        formula = expand(parse_formula(saved.formula, pi, saved.spellings), saved.dot)
    except RegressError as error:
        raise damaged(path, error.message) from error
    if levels := saved.response_levels:
        if formula.response.column is None:
            raise damaged(path, "its response has no levels")
        ones = tuple(levels["ones"])
        formula = formula.with_response_levels(ResponseLevels(ones, tuple(levels["zeros"])))
    columns = saved.columns.items()
    numeric = {name for name, column in columns if column.kind not in ("text", "labelled")}
    bare = {variable.column for variable in formula.first_stage.variables}
    formula = formula.with_factors(bare - {*numeric, None})
    factors = {variable.key for variable in formula.variables if variable.factor}
    shapes = {transform.constants_key: transform.shapes for transform in formula.learners}
    for fit in saved.fits:
        if not factors == set(saved.levels) == set(fit.factors):
            raise damaged(path, "its factors are not those of its formula")
        if shapes != {key: _shapes(own) for key, own in fit.constants.items()}:
            raise damaged(path, "its constants are not those of its formula")
    if len(saved.effects) != len(formula.effects):
        raise damaged(path, "its fixed effects are not those of its formula")
    return Restored(saved, path, formula)


def _shapes(constants: dict[str, Floats]) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in constants.items()}


def _model(
    saved: SavedModel, formula: Formula, table: Table, comparisons: LabelComparisons
) -> Model:
    fits = saved.fits
    factors = {
        variable.key: _factor(saved, table, variable)
        for variable in formula.variables
        if variable.factor
    }
    learned: Learned = {
        key: {name: np.array([fit.constants[key][name] for fit in fits]) for name in constants}
        for key, constants in fits[0].constants.items()
    }
    design = Design(formula, factors, learned, comparisons, len(fits), table.complete_columns)
    if not set(fits[0].ranges) <= set(saved.columns):
        raise ValueError("its ranges are not those of its formula")

    high, low, shift = np.zeros((3, *design.active.shape))
    root = np.zeros((*design.active.shape, design.width))
    aliases = np.zeros((*design.active.shape, max(len(fit.aliases) for fit in fits)))
    for group, (fit, column_indices) in enumerate(zip(fits, _slots(design, fits), strict=True)):
        high[group, column_indices], low[group, column_indices] = (
            np.nan_to_num(fit.estimates),
            fit.corrections,
        )
        shift[group, column_indices], root[group][np.ix_(column_indices, column_indices)] = (
            fit.shift,
            fit.root,
        )
        aliases[group, column_indices, : len(fit.aliases)] = fit.aliases.T
    pairs = zip(saved.effects, formula.effects, strict=True)
    return Model(
        design,
        coefficients=DoubleDouble(high, low),
        shift=shift,
        root=root,
        aliases=aliases,
        sigma=np.array([fit.sigma for fit in fits]),
        df=np.array([fit.df for fit in fits]),
        ranges={name: np.array([fit.ranges[name] for fit in fits]) for name in fits[0].ranges},
        effects=[_effect(effect, columns, saved, table) for effect, columns in pairs],
        extended=saved.extra_precision,
        family=saved.options.family,
    )


def _slots(design: Design, fits: list[SavedFit]) -> list[Ints]:
    """Of each fit's terms. They are its active slots, less any named baseline that was left out."""
    needed = design.active.copy()
    for baseline in design.named_references():
        needed &= ~baseline.columns
    found = []
    for group, fit in enumerate(fits):
        column_indices = np.array(list(design.coding.slots_of(fit.terms).values()), np.intp)
        known = len(column_indices) == len(fit.terms) and design.active[group, column_indices].all()
        if not known or needed[group, column_indices].sum() < needed[group].sum():
            raise ValueError("its coefficients are not those of its formula")
        found.append(column_indices)
    return found


def _factor(saved: SavedModel, table: Table, variable: Variable) -> Factor:
    labels, levels = saved.levels[variable.key], table.levels[variable.codes_key]
    position = np.full(len(levels) + 1, -1)
    position[levels.find(labels)] = np.arange(len(labels))
    position[-1] = -1
    place = {label: number for number, label in enumerate(labels)}
    own = [fit.factors[variable.key] for fit in saved.fits]
    present = np.zeros((len(own), len(labels)), dtype=bool)
    for row, fitted in zip(present, own, strict=True):
        row[[place[label] for label in fitted.levels]] = True
    baseline = np.array([place[fitted.baseline] for fitted in own])
    return Factor(variable.codes_key, labels, position, present, baseline)


def _effect(
    effect: SavedEffect, columns: tuple[str, ...], saved: SavedModel, table: Table
) -> FittedEffect:
    key, codes = combined_key(effect.levels), codes_of(table, effect.levels)

    def by_code(values: Floats) -> Floats:
        spread = np.full(len(table.levels[key]) + 1, np.nan)
        spread[codes] = values
        spread[-1] = np.nan
        return spread

    sets = {int(other): by_code(own) for other, own in effect.sets.items()}
    number = {tuple(fit.group.values()): own for own, fit in enumerate(saved.fits)}
    labels = zip(*(effect.levels[name] for name in saved.options.by), strict=True)
    group = [number[label] for label in labels] or [0] * len(effect.values)
    spread = effect_spread(effect.values, np.array(group, np.intp), len(saved.fits))
    return FittedEffect(key, columns, by_code(effect.values), sets, *spread)
