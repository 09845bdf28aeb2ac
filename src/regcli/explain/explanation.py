"""`--explain`: an interpretation of a fit, with the main findings first.

`predictors.py` decides what is described, `findings.py` computes the numbers, and `sentences.py`
words them in the units of `scales.py`. This module orders the findings, and adds the quality of
the fit and the caveats. It claims no cause, and does not read a large p-value as no association.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.derived_columns import MovingColumns
from regcli.design.passes import Accumulator
from regcli.diagnostics.stored_terms import Product, find_products, sample_predictors
from regcli.diagnostics.verdicts import describe_instrument_strength, flagged_problems
from regcli.errors import join_words, pluralize
from regcli.explain.findings import Finding, find_all
from regcli.explain.formula_hints import hint_at_codes, hint_at_products
from regcli.explain.lags import LagSum, sum_lags
from regcli.explain.predictions import state_predictions
from regcli.explain.predictors import (
    Distribution,
    DistributionAccumulator,
    Predictor,
    find_predictors,
    is_zero_or_one,
)
from regcli.explain.scales import DIGITS, is_date, plain_name, quantity
from regcli.explain.sentences import Context, Description
from regcli.formula.terms import Formula
from regcli.glossary import INTERCEPT
from regcli.hints import join_messages
from regcli.margins.settings import absorbed_with, predictor_columns
from regcli.models.estimator import Analysis, Fit
from regcli.models.traits import traits_of, weights_in_averages
from regcli.numeric.arrays import Bools
from regcli.options import AnalysisOptions
from regcli.results import Labels, Record, Results
from regcli.rounding import format_short, format_with_separators, percent, rounded_near_one

_MOST_ESTIMATED = 30  # predictors whose marginal effects are computed
_MOST_IN_FULL = 5  # predictors that get a paragraph; the others are only named
_ALL_IN_FULL = 3  # With no more predictors than this, each gets a paragraph, significant or not.

# The warnings that make a p-value invalid, by the code of their note.
_SOLE_SOURCES = {"one-cluster": "one cluster", "one-period": "one period"}

# The warnings that cast doubt on the p-values, by the code of their note.
_DOUBTS = {
    "few-effective-clusters": "a coefficient depends mostly on a few clusters",
    "few-periods": "there are few periods",
    "few-clusters": "there are few clusters",
    "short-panel": "there are few rows for each fixed effect",
    "few-rows": "some coefficients depend on only a few rows",
}


class Explanation(Analysis):
    """Computes the findings of all groups. Their sentences are made later, a group at a time."""

    def accumulators(self, draft: Fit, asked: AnalysisOptions) -> Sequence[Accumulator]:
        self._products = find_products(sample_predictors(draft))
        self._predictors = find_predictors(draft, self._products)
        self._distributions = DistributionAccumulator(draft, self._predictors)
        return [self._distributions]

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        distributions = self._distributions.by_name()
        estimated = _strongest(fit, self._predictors)
        interpretation = _Interpretation(
            fit.design.formula,
            self._predictors,
            estimated,
            {one.name for one in self._predictors if absorbed_with(fit, [one.name])},
            find_all(fit, self._predictors, estimated, distributions),
            sum_lags(fit),
            distributions,
            is_zero_or_one(fit, fit.design.observed_index),
            self._products,
            _unset_columns(fit, results),
        )
        return results._replace(explain=interpretation.paragraphs)


def _unset_columns(fit: Fit, results: Results) -> list[str]:
    """Name the columns that the predictions of --at are averaged over."""
    if "means" not in results.tables:
        return []
    set_columns = set(results.tables["means"].columns["at"][0])
    known = MovingColumns.among(fit.frame.table.derived).determined_by(set_columns)
    absorbed = [name for effect in fit.design.formula.fixed_effects for name in effect]
    return [name for name in dict.fromkeys(predictor_columns(fit) + absorbed) if name not in known]


def _strongest(fit: Fit, predictors: Sequence[Predictor]) -> set[str]:
    """Name the first predictor and those with the largest t statistics, up to a limit."""
    if len(predictors) <= _MOST_ESTIMATED:
        return {predictor.name for predictor in predictors}
    statistics = np.abs(fit.estimates.values / fit.covariance.standard_errors)
    largest = np.nan_to_num(statistics).max(axis=0)
    by_variable: dict[str, float] = {}
    for coded in fit.design.coding.terms:
        of_term = float(largest[coded.column_indices].max(initial=0))
        for variable in coded.term:
            by_variable[variable.key] = max(of_term, by_variable.get(variable.key, 0))

    def strength(predictor: Predictor) -> float:
        return max(by_variable[variable.key] for variable in predictor.variables)

    ranked = [predictors[0], *sorted(predictors[1:], key=strength, reverse=True)]
    return {predictor.name for predictor in ranked[:_MOST_ESTIMATED]}


class _Topic(NamedTuple):
    """All that is said about one predictor in one group."""

    predictor: Predictor
    descriptions: Sequence[Description]
    is_significant: bool
    is_instrumented: bool

    @property
    def importance(self) -> tuple[bool, bool, bool, bool, float]:
        """The key for sorting. A significant interaction comes early, since it qualifies others.

        A difference in differences comes early in any case, since it is what the model is for.
        """
        has_only_interactions = all(one.is_interaction for one in self.descriptions)
        strength = max(description.strength for description in self.descriptions)
        leads = self.is_significant and has_only_interactions
        is_of_two_by_two = any(one.is_difference_in_differences for one in self.descriptions)
        return self.is_instrumented, is_of_two_by_two, self.is_significant, leads, strength

    @property
    def has_interaction(self) -> bool:
        return any(description.is_interaction for description in self.descriptions)

    @property
    def paragraphs(self) -> list[list[str]]:
        """The sentences of its main effect, and those of each interaction."""
        has_summary = any(
            one.is_complete_average or one.is_significant_interaction for one in self.descriptions
        )
        return [description.sentences(has_summary) for description in self.descriptions]


class _Interpretation(NamedTuple):
    """The findings of all groups, from which each group's paragraphs are made."""

    formula: Formula
    predictors: Sequence[Predictor]
    estimated: set[str]  # the names of the predictors that are not left out as the weakest
    absorbed: set[str]  # the names of those that a fixed effect is made of
    findings: Sequence[Finding]
    lag_sums: Sequence[LagSum]
    distributions: Mapping[str, Distribution]
    is_binary: Bools  # (group,): whether the response is 0 or 1
    products: Mapping[str, Product]  # the predictors that the data stores as products of others
    unset_columns: Sequence[str]  # those that --at does not set

    @np.errstate(all="ignore")
    def paragraphs(self, record: Record, group: int, labels: Labels) -> list[str]:
        """Interpret one group's fit."""
        response = self.formula.response.node.unwrapped
        is_binary = bool(self.is_binary[group])
        has_offset = bool(self.formula.offsets)
        # The column of --means is the last one that each mean sets.
        compared = list(record["means"][0]["at"])[-1] if "pairs" in record else None
        context = Context(
            record, group, labels, response, is_binary, has_offset, self.distributions, compared
        )

        descriptions = [Description(finding, context) for finding in self.findings]
        topics = self._topics(descriptions, context)
        in_full = self._in_full(topics)
        names_in_full = {topic.predictor.name for topic in in_full}
        only_named = [topic for topic in topics if topic.predictor.name not in names_in_full]
        has_predictions = "means" in record and not compared
        paragraphs = [
            _invalid_tests(record),
            state_predictions(context, self.unset_columns, self.products)
            if has_predictions
            else [],
            _nothing_significant(topics),
            *(paragraph for topic in in_full for paragraph in topic.paragraphs),
            *(_cumulative(lag_sum, context) for lag_sum in self.lag_sums),
            _name_others(only_named) + self._not_described(descriptions, context),
            hint_at_codes(self.predictors, context),
            hint_at_products(self.predictors, self.products, context),
            self._intercept(context) + self._quality(topics, context),
            _instruments(context),
            self._caveats(topics, in_full, context),
        ]
        return [join_messages(" ", sentences) for sentences in paragraphs if sentences]

    def _topics(self, descriptions: Sequence[Description], context: Context) -> list[_Topic]:
        """Return a topic for each predictor that can be described, the strongest evidence first."""
        by_predictor: dict[str, list[Description]] = {}
        moderators: set[str] = set()
        for description in descriptions:
            predictor, *others = description.predictors
            if description.is_worth_stating:
                by_predictor.setdefault(predictor.name, []).append(description)
            if description.is_significant_interaction:
                moderators.update(other.name for other in others)

        topics = []
        for predictor in self.predictors:
            kept = by_predictor.get(predictor.name, [])
            significant = [one for one in kept if context.is_significant(one.p_value)]
            # An average would hide a significant interaction, or seem to deny it.
            if any(one.is_significant_interaction for one in kept):
                kept = [one for one in kept if one.is_interaction]
            elif predictor.name in moderators:
                kept = [one for one in kept if one in significant or not one.is_average]
            kept = sorted(kept, key=lambda one: not one.is_difference_in_differences)
            if kept:
                is_instrumented = any(map(predictor.is_in, self.formula.instrumented))
                topics.append(_Topic(predictor, kept, bool(significant), is_instrumented))
        return sorted(topics, key=lambda topic: topic.importance, reverse=True)

    def _in_full(self, topics: Sequence[_Topic]) -> list[_Topic]:
        """Choose the topics that get a paragraph.

        The first predictor of a formula and any interaction are usually what the model is for.
        """
        if len(topics) <= _ALL_IN_FULL or all(map(_is_untested, topics)):
            return list(topics[:_MOST_IN_FULL])
        first = [topic for topic in topics if topic.predictor is self.predictors[0]]
        interactions = [topic for topic in topics if topic.has_interaction]
        significant = [topic for topic in topics if topic.is_significant]
        names = [topic.predictor.name for topic in [topics[0], *first, *interactions, *significant]]
        chosen = list(dict.fromkeys(names))[:_MOST_IN_FULL]
        return [topic for topic in topics if topic.predictor.name in chosen]

    def _not_described(self, descriptions: Sequence[Description], context: Context) -> list[str]:
        """Say which predictors have no finding, and why."""
        asked: set[str] = set()
        described: set[str] = set()
        for description in descriptions:
            names = [predictor.name for predictor in description.predictors]
            if not description.is_average:  # One empty cell is enough to leave an average unknown.
                asked.update(names)
            if description.is_known:
                described.update(names)

        by_reason: dict[str, list[str]] = {}
        left_out = []
        for predictor in self.predictors:
            if predictor.name not in self.estimated - described:
                continue
            if predictor.name in asked | self.absorbed:
                reason = self._why_unknown(predictor, context)
                by_reason.setdefault(reason, []).append(context.name(predictor))
            else:
                left_out.append(context.name(predictor))

        sentences = []
        for reason, names in by_reason.items():
            noun = "associations" if len(names) > 1 else "association"
            sentences.append(f"The {noun} with {join_words(names)} cannot be estimated, {reason}.")
        if left_out:
            sentences.append(f"For {join_words(left_out)}, see the table of coefficients.")
        n_weaker = len(self.predictors) - len(self.estimated | described)
        if n_weaker:
            weaker = pluralize(n_weaker, "more predictor")
            sentences.append(f"The table of coefficients has {weaker} with smaller t statistics.")
        return sentences

    def _why_unknown(self, predictor: Predictor, context: Context) -> str:
        """Say why the data does not identify a predictor's association."""
        distribution = self.distributions.get(predictor.name)
        group = context.group
        if distribution and distribution.minimum[group] == distribution.maximum[group]:
            return "because there is only one value"
        if self.formula.fixed_effects:
            return "because of perfect multicollinearity with the fixed effects or other terms"
        return "because of perfect multicollinearity"

    def _intercept(self, context: Context) -> list[str]:
        """Interpret the intercept of a straight line, or of a model with nothing else."""
        record = context.record
        intercepts = [row for row in record["coefficients"] if row["term"] == INTERCEPT]
        if not intercepts or traits_of(record).has_link or self.formula.offsets:
            return [] if self.formula.terms else ["The model has no predictors to interpret."]
        value = format_with_separators(intercepts[0]["estimate"])
        response = plain_name(record["response"], context.labels)
        if not self.formula.terms:
            return [f"The intercept, {value}, is the mean of {response}."]

        predictor = self.predictors[0] if len(self.predictors) == 1 else None
        if predictor is None or not predictor.has_slope or is_date(context.unit(predictor)):
            return []
        if [variable.column for variable in predictor.variables] != [predictor.name]:
            return []
        name = context.name(predictor)
        text = f"The intercept, {value}, is the predicted {response} when {name} = 0"
        distribution = self.distributions[predictor.name]
        low = distribution.minimum[context.group]
        high = distribution.maximum[context.group]
        if not low <= 0 <= high:
            text += f", which is outside the data ({format_short(low)} to {format_short(high)})"
        return [text + "."]

    def _quality(self, topics: Sequence[_Topic], context: Context) -> list[str]:
        """Say how well the model fits."""
        record = context.record
        traits = traits_of(record)
        if not self.formula.terms and not self.formula.fixed_effects:
            return []
        subject = "With its fixed effects, the model" if self.formula.fixed_effects else "The model"
        sentences = []
        if traits.family:
            share = percent(record["pseudo_r_squared"] or 0)
            sentences.append(
                f"{subject} reduces the deviance by {share} (pseudo-R²). The deviance measures "
                "lack of fit."
            )
        elif not traits.is_instrumented:  # Its R² is no share of anything, and may be negative.
            sentences.append(f"{subject} explains {_explained_variation(context)}.")
            if self.formula.terms and record.get("within_r_squared") is not None:
                sentences.append(
                    f"The predictors explain {percent(record['within_r_squared'])} of the "
                    "variation that remains after removing the fixed effects (within R²)."
                )
        if traits.has_additive_errors and not context.is_binary and "weights" not in record:
            sentences += _typical_error(context)
        if len(topics) > 1:
            sentences += _overall_test(context)
        return sentences

    def _caveats(
        self, topics: Sequence[_Topic], in_full: Sequence[_Topic], context: Context
    ) -> list[str]:
        """Say what the estimates hold constant, and what they do not show."""
        if not topics:
            return _assumptions(context)
        sentences = self._held_constant(context)
        if weighting := weights_in_averages(context.record):
            sentences.append(weighting)

        if not all(map(_is_untested, topics)):
            text = f"Significance is judged at the {percent(1 - context.record['level'], 6)} level"
            if any(one.has_several_levels for topic in in_full for one in topic.descriptions):
                text += ", with no adjustment for multiple comparisons"
            sentences.append(text + ".")
            if not all(topic.is_significant for topic in topics):
                sentences.append("A large p-value does not prove that there is no association.")
        if not traits_of(context.record).is_instrumented:
            sentences.append("Regression alone does not show that an association is causal.")
        return sentences + _assumptions(context)

    def _held_constant(self, context: Context) -> list[str]:
        held = []
        if len(self.formula.terms) > 1 and len(self.predictors) > 1:
            held.append("the other predictors")
        held += [context.labels(name) for one in self.formula.offsets for name in one.column_names]
        clauses = [f"holds {join_words(held)} constant"] if held else []
        effects = [context.labels(":".join(effect)) for effect in self.formula.fixed_effects]
        if effects:
            clauses.append(f"controls for fixed effects of {join_words(effects)}")
        return [f"Each estimate {', and '.join(clauses)}."] if clauses else []


def _is_untested(topic: _Topic) -> bool:
    return all(math.isnan(description.p_value) for description in topic.descriptions)


def _invalid_tests(record: Record) -> list[str]:
    """Open with a warning, if it overrules what is said about significance."""
    sources = {_SOLE_SOURCES.get(note["code"]) for note in record["notes"]}
    return [
        f"A coefficient depends mostly on {source}, so its p-value and confidence interval are "
        "not valid, even if it is called significant below. A note names that coefficient."
        for source in sources
        if source
    ]


def _nothing_significant(topics: Sequence[_Topic]) -> list[str]:
    """Open with the main finding, if it is that none of several predictors is significant."""
    if len(topics) < 2 or any(topic.is_significant or _is_untested(topic) for topic in topics):
        return []
    return ["No predictor is statistically significant when the others are held constant."]


def _name_others(topics: Sequence[_Topic]) -> list[str]:
    """Name the predictors that get no paragraph, by whether they are significant."""
    significant = []
    not_significant = []
    for topic in topics:
        if topic.is_significant:
            significant.append(topic.descriptions[0].brief)
        elif not _is_untested(topic):
            not_significant.append(topic.descriptions[0].brief)

    sentences = []
    for names, verdict in ((significant, "also"), (not_significant, "not")):
        if names:
            noun, verb = ("associations", "are") if len(names) > 1 else ("association", "is")
            listed = join_words(names, limit=12)
            sentences.append(
                f"The {noun} with {listed} {verb} {verdict} statistically significant."
            )
    return sentences


def _cumulative(lag_sum: LagSum, context: Context) -> list[str]:
    """State the sum of the coefficients of a predictor's lags."""
    row = {name: array.item(context.group) for name, array in lag_sum.inference.items()}
    if math.isnan(row["p_value"]):
        return []
    terms = join_words([context.labels(term) for term in lag_sum.terms])
    bounds = f"{quantity(row['conf_low'])} to {quantity(row['conf_high'])}"
    return [
        f"The coefficients of {terms} add up to {quantity(row['estimate'])} "
        f"({context.interval_name} {bounds}).",
        f"This cumulative association is {context.verdict(row['p_value'])}.",
    ]


def _explained_variation(context: Context) -> str:
    record = context.record
    share = float(str(rounded_near_one(record["r_squared"], DIGITS)))
    response = plain_name(record["response"], context.labels)
    text = f"{share * 100:.12g}% of the variation in {response}"
    if any(note["code"] == "uncentred" for note in record["notes"]):
        return text + " around zero (uncentred R²)"
    return text + " (R²)"


def _typical_error(context: Context) -> list[str]:
    """State the residual standard error, and for a logged response also as a percentage."""
    sigma = context.record["sigma"]
    if not sigma:
        return []
    scale = context.scale()
    if not scale.log_base:
        size = quantity(sigma, scale.unit)
        return [f"A typical residual is about {size} (residual std. error)."]
    return [
        f"A typical residual is about {quantity(sigma)} on the log scale (residual std. error). "
        f"So a typical value is between {scale.amount(-sigma)} below and {scale.amount(sigma)} "
        "above its prediction."
    ]


def _overall_test(context: Context) -> list[str]:
    """Report the test that all slopes are zero."""
    record = context.record
    if not traits_of(record).has_known_dispersion:
        test = "F"
        key = "f_p_value"
    elif "wald" in record:
        test = "Wald"
        key = "wald_p_value"
    else:
        test = "likelihood-ratio"
        key = "likelihood_ratio_p_value"
    if record[key] is None:
        return []
    significance = context.significance(record[key])
    return [f"Together, the predictors are {significance} ({test} test, {context.p(record[key])})."]


def _instruments(context: Context) -> list[str]:
    """Say what an instrumental variables estimate rests on, and what its tests show."""
    record = context.record
    if not traits_of(record).is_instrumented:
        return []
    labels = context.labels
    terms = join_words([plain_name(row["term"], labels) for row in record["first_stage"]])
    instruments = join_words([plain_name(name, labels) for name in record["instruments"]])
    response = plain_name(record["response"], labels)
    sentences = [
        f"The model uses instrumental variables ({instruments}) for {terms}. The result is causal "
        f"only if each instrument is related to {response} through {terms} and in no other way "
        "(the exclusion restriction). The data cannot prove this assumption."
    ]
    sentences.append(describe_instrument_strength(record, lambda name: plain_name(name, labels)))
    sargan = record["sargan_p_value"]
    if sargan is not None and context.is_significant(sargan):
        sentences.append(
            f"The instruments disagree with each other (Sargan test, {context.p(sargan)}), so at "
            "least one may be invalid."
        )
    wu_hausman = record["wu_hausman_p_value"]
    if wu_hausman is not None:
        sentences.append(
            "The difference between the 2SLS and OLS estimates is "
            f"{context.significance(wu_hausman)} (Wu–Hausman test, {context.p(wu_hausman)})."
        )
    return sentences


def _assumptions(context: Context) -> list[str]:
    """Name the problems that the diagnostics and the warnings have found."""
    record = context.record
    if record["rss"] == 0:
        return ["The fit is exact, so there are no tests or confidence intervals."]
    sentences: list[str] = []
    doubts = [_DOUBTS[note["code"]] for note in record["notes"] if note["code"] in _DOUBTS]
    if doubts:
        sentences.append(f"The p-values may be unreliable, because {join_words(doubts)}.")
    if problems := flagged_problems(record):
        sentences.append(
            f"The diagnostic tests suggest {join_words(problems, limit=len(problems))}."
        )
    return sentences
