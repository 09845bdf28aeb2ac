"""Put a saved model to use: as a formula to refit, or as a `Model` that predicts a new table.

A saved model names levels by their labels, whereas a table numbers them with codes of its own.
Much of the work here is to translate the one into the other. All that does not depend on the
table is done only once, because a stream has a new table for each arrival of rows.
"""

import re
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from regcli.design.coding import Factor
from regcli.design.column_plan import parse_option
from regcli.design.comparisons import LabelComparisons
from regcli.design.design import Design
from regcli.design.request import Baseline
from regcli.design.row_filter import Grouping
from regcli.errors import RegressError
from regcli.formula.parser import parse_formula
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, ResponseLevels, Variable, expand_formula, make_variable
from regcli.models.fitted_model import FittedEffect, Model, level_moments
from regcli.models.traits import traits_for
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.options import ReadOptions
from regcli.persist.model_file import damaged_file_error
from regcli.persist.schema import SavedEffect, SavedFit, SavedModel
from regcli.results import Record
from regcli.sources.cells.spelling import plain_number_pattern
from regcli.sources.label_index import LabelIndex
from regcli.sources.level_codes import combination_name, index_combination
from regcli.sources.table import Column, Table

if TYPE_CHECKING:
    from regcli.sources.periods import Clock


class RestoredModel:
    """A saved model with its parsed formula, which the model's parts are known to match."""

    def __init__(self, saved: SavedModel, path: str, formula: Formula) -> None:
        self.saved = saved
        self.path = path  # to name the file in errors
        # A factor stays a factor here, even if its new labels look like numbers.
        self.formula = formula
        self._by_response_column: dict[str | None, RestoredModel] = {}
        self._critical_by_level: dict[float, Floats] = {}

    @cached_property
    def warnings(self) -> list[Record]:
        """The warnings that the fit gave."""
        return self.saved.brief_warnings()

    @property
    def weights(self) -> Node | None:
        """The expression of --weights, if the fit had one."""
        return parse_option(self.saved.options.weights, self.saved.constant_pi)

    @property
    def clock(self) -> "Clock | None":
        """How the fit counted periods of time, if it did."""
        clock = self.saved.clock
        if clock is None:
            return None
        from regcli.sources.periods import Clock, Period

        return Clock(tuple(clock.units), Period(clock.scale, clock.step))

    @property
    def columns(self) -> dict[str, Column]:
        """How the fit read each column that did not hold text."""
        return {
            name: Column(**column._asdict())
            for name, column in self.saved.columns.items()
            if column.kind != "text"
        }

    @property
    def categorical_columns(self) -> dict[str, Column]:
        """How the fit read the labels of its factors, fixed effects and groups."""
        return {name: Column(**column._asdict()) for name, column in self.saved.keys.items()}

    @cached_property
    def columns_matched_by_spelling(self) -> list[str]:
        """The columns in which the model has two levels of equal value, such as 3.1 and 3.10.

        Other numeric labels match by value. A few new rows may not show that these must not.
        """
        labels: dict[str, set[str]] = {name: set() for name in self.saved.keys}
        for index in [self._group_index, *self._effect_indexes, *self._factor_indexes.values()]:
            for name in labels.keys() & index.labels.keys():
                labels[name].update(index.labels[name])
        return [name for name, its_labels in labels.items() if _have_equal_numbers(its_labels)]

    def as_baseline(self) -> Baseline:
        """Return what a refit of new data keeps of this model."""
        saved = self.saved
        return Baseline(
            self.formula,
            saved.constant_pi,
            self.clock,
            self.columns,
            self.categorical_columns,
            saved.fits,
            saved.profile.other_columns or (),
            {
                name: (usual["min"].value, usual["max"].value)
                for name, usual in saved.profile.columns.items()
                if "min" in usual
            },
        )

    def with_response_as_column(self, name: str | None = None) -> "RestoredModel":
        """Take the response from a column of numbers, by default named as the formula writes it."""
        if name not in self._by_response_column:
            written = self.formula.response
            response = make_variable(Node("name", written.node.span, name or written.label))
            columns = dict(self.saved.columns)
            columns.pop(response.label, None)
            self._by_response_column[name] = RestoredModel(
                self.saved._replace(columns=columns),
                self.path,
                self.formula._replace(response=response),
            )
        return self._by_response_column[name]

    def read_options(self, stated: ReadOptions) -> ReadOptions:
        """Return the options for reading new data, with the fit's where none are stated."""
        saved = self.saved.reading
        return stated._replace(
            na=stated.na or saved.na,
            as_=(*saved.as_, *stated.as_),
            decimal=stated.decimal or saved.decimal,
            date_format=stated.date_format or saved.date_format,
        )

    def groups(self, table: Table) -> Grouping:
        """Return the grouping that assigns each row of a table to the number of its saved fit."""
        by = self.saved.options.by
        if not by:
            return Grouping()
        index_combination(table, by)
        return Grouping(tuple(by), len(self.saved.fits), self._group_index.position_of_code(table))

    def model(self, table: Table, comparisons: LabelComparisons) -> Model:
        """Return a model that predicts the rows of a table. It has a group for each saved fit."""
        for effect in self.formula.fixed_effects:
            index_combination(table, [*self.saved.options.by, *effect])
        try:
            model = self._model
            factors = {
                key: factor._replace(
                    level_of_code=self._factor_indexes[key].position_of_code(table)
                )
                for key, factor in model.design.factors.items()
            }
            effects = [
                effect.recoded(index.position_of_code(table))
                for effect, index in zip(model.effects, self._effect_indexes, strict=True)
            ]
        except (KeyError, ValueError, IndexError) as error:
            raise damaged_file_error(self.path, f"It cannot be loaded: {error}.") from error
        design = model.design.for_table(factors, comparisons, table.complete_columns)
        return model.for_table(design, effects)

    def critical_value(self, level: float) -> Floats:
        """Return each group's critical value for intervals at a level."""
        if level not in self._critical_by_level:
            self._critical_by_level[level] = self._model.critical_value(level)
        return self._critical_by_level[level]

    @cached_property
    def _model(self) -> Model:
        """The model in which the code of a level is its position among the saved labels."""
        return _build_model(self.saved, self.formula)

    @cached_property
    def _group_index(self) -> LabelIndex:
        fits = self.saved.fits
        return LabelIndex(
            {name: [fit.group[name] for fit in fits] for name in self.saved.options.by}
        )

    @cached_property
    def _effect_indexes(self) -> list[LabelIndex]:
        return [LabelIndex(effect.levels) for effect in self.saved.effects]

    @cached_property
    def _factor_indexes(self) -> dict[str, LabelIndex]:
        return {
            variable.key: LabelIndex({variable.codes_key: self.saved.levels[variable.key]})
            for variable in self.formula.variables
            if variable.is_factor
        }


def _have_equal_numbers(labels: Collection[str]) -> bool:
    numbers = list(filter(re.compile(plain_number_pattern(".")).fullmatch, labels))
    return len(set(map(float, numbers))) < len(numbers)


def restore(saved: SavedModel, path: str) -> RestoredModel:
    """Parse a saved model's formula, and check that the rest of the model belongs to it."""
    formula = _parse_saved_formula(saved, path)
    _require_matching_parts(saved, formula, path)
    return RestoredModel(saved, path, formula)


def _parse_saved_formula(saved: SavedModel, path: str) -> Formula:
    """Return the formula with the factors and the response levels that it had in the fit."""
    try:
        # These two are parsed only so that damage to them is reported as such.
        parse_option(saved.options.weights, saved.constant_pi)
        parse_option(saved.options.where, saved.constant_pi)
        parsed = parse_formula(saved.formula, saved.constant_pi, saved.spellings)
        formula = expand_formula(parsed, saved.dot)
    except RegressError as error:
        raise damaged_file_error(path, error.message) from error

    levels = saved.response_levels
    if levels:
        if formula.response.column is None:
            raise damaged_file_error(path, "It has levels for a response that is not a column.")
        response_levels = ResponseLevels(tuple(levels.ones), tuple(levels.zeros))
        formula = formula.with_response_levels(response_levels)

    numeric_columns = {
        name for name, column in saved.columns.items() if column.kind not in ("text", "labelled")
    }
    bare_columns = {predictor.column for predictor in formula.first_stage.variables}
    return formula.with_factors(bare_columns - {*numeric_columns, None})


def _require_matching_parts(saved: SavedModel, formula: Formula, path: str) -> None:
    factors = {predictor.key for predictor in formula.variables if predictor.is_factor}
    shapes = {
        transform.constants_key: transform.shapes for transform in formula.learning_transforms
    }
    for fit in saved.fits:
        if set(saved.levels) != factors or set(fit.factors) != factors:
            raise damaged_file_error(path, "Its categorical columns do not match its formula.")
        if _shapes_of_constants(fit) != shapes:
            raise damaged_file_error(path, "Its constants do not match its formula.")
    if len(saved.effects) != len(formula.fixed_effects):
        raise damaged_file_error(path, "Its fixed effects do not match its formula.")


def _shapes_of_constants(fit: SavedFit) -> dict[str, dict[str, tuple[int, ...]]]:
    shapes = {}
    for key, constants in fit.constants.items():
        shapes[key] = {name: values.shape for name, values in constants.items()}
    return shapes


def _build_model(saved: SavedModel, formula: Formula) -> Model:
    """Stack the saved fits into arrays that are indexed by group and then by design column."""
    fits = saved.fits
    design = _build_design(saved, formula)
    if not set(fits[0].ranges) <= set(saved.columns):
        raise ValueError("its ranges do not match its formula")

    shape = design.active.shape
    max_aliases = max(len(fit.basis.aliases) for fit in fits)
    estimates = np.zeros(shape)
    corrections = np.zeros(shape)
    shift = np.zeros(shape)
    root = np.zeros((*shape, design.width))
    aliases = np.zeros((*shape, max_aliases))
    for group, indices in enumerate(_column_indices_of_terms(design, fits)):
        basis = fits[group].basis
        estimates[group, indices] = np.nan_to_num(fits[group].estimates)
        corrections[group, indices] = basis.corrections
        shift[group, indices] = basis.shift
        root[group][np.ix_(indices, indices)] = basis.root
        aliases[group, indices, : len(basis.aliases)] = basis.aliases.T

    ranges = {}
    for name in fits[0].ranges:
        ranges[name] = np.array([fit.ranges[name] for fit in fits])
    effects = [
        _build_effect(effect, columns, saved)
        for effect, columns in zip(saved.effects, formula.fixed_effects, strict=True)
    ]
    return Model(
        design,
        coefficients=DoubleDouble(estimates, corrections),
        shift=shift,
        root=root,
        aliases=aliases,
        sigma=np.array([fit.sigma for fit in fits]),
        df=np.array([fit.df for fit in fits]),
        ranges=ranges,
        effects=effects,
        extended=saved.extra_precision,
        traits=traits_for(saved.options),
    )


def _build_design(saved: SavedModel, formula: Formula) -> Design:
    fits = saved.fits
    factors = {
        predictor.key: _build_factor(saved, predictor)
        for predictor in formula.variables
        if predictor.is_factor
    }
    learned: dict[str, dict[str, Floats]] = {}
    for key, constants in fits[0].constants.items():
        learned[key] = {}
        for name in constants:
            learned[key][name] = np.array([fit.constants[key][name] for fit in fits])
    return Design(formula, factors, learned, {}, len(fits), frozenset())


def _column_indices_of_terms(design: Design, fits: list[SavedFit]) -> list[Ints]:
    """Return, for each fit, the index of the design column of each of its terms.

    A fit must have a term for each of its group's active columns. Only the column of a reference
    level that the formula names may have been left out.
    """
    required = design.active.copy()
    for reference in design.named_references():
        required &= ~reference.columns

    indices_by_fit = []
    for group, fit in enumerate(fits):
        terms = fit.terms
        indices = np.array(list(design.coding.match_saved_names(terms).values()), np.intp)
        all_known = len(indices) == len(terms) and design.active[group, indices].all()
        lacks_a_term = required[group, indices].sum() < required[group].sum()
        if not all_known or lacks_a_term:
            raise ValueError("its coefficients do not match its formula")
        indices_by_fit.append(indices)
    return indices_by_fit


def _build_factor(saved: SavedModel, predictor: Variable) -> Factor:
    labels = saved.levels[predictor.key]
    position_of_code = np.append(np.arange(len(labels)), -1)
    position_of_label = {label: position for position, label in enumerate(labels)}
    levels_by_group = [fit.factors[predictor.key] for fit in saved.fits]
    present = np.zeros((len(levels_by_group), len(labels)), dtype=bool)
    for group, group_levels in enumerate(levels_by_group):
        positions = [position_of_label[label] for label in group_levels.levels]
        present[group, positions] = True
    reference = np.array([position_of_label[levels.baseline] for levels in levels_by_group])
    return Factor(predictor.codes_key, labels, position_of_code, present, reference)


def _build_effect(effect: SavedEffect, columns: tuple[str, ...], saved: SavedModel) -> FittedEffect:
    values = np.append(effect.values, np.nan)
    sets = {
        int(other_effect): np.append(connected_sets, np.nan)
        for other_effect, connected_sets in effect.sets.items()
    }
    groups = _groups_of_levels(effect, saved)
    mean, variance = level_moments(effect.values, groups, len(saved.fits))
    return FittedEffect(combination_name(effect.levels), columns, values, sets, mean, variance)


def _groups_of_levels(effect: SavedEffect, saved: SavedModel) -> Ints:
    """Return the number of the fit that each level of a fixed effect belongs to."""
    if not saved.options.by:
        return np.zeros(len(effect.values), np.intp)
    group_of_labels = {tuple(fit.group.values()): group for group, fit in enumerate(saved.fits)}
    label_columns = [effect.levels[name] for name in saved.options.by]
    groups = [group_of_labels[labels] for labels in zip(*label_columns, strict=True)]
    return np.array(groups, np.intp)
