"""What to try when a diagnostic is flagged.

Advice names the user's own columns, and never an option that is in use or that would be refused.
Some of it needs a further pass over the data, which is made only when that advice is asked for.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.diagnostics.common_shocks import has_common_shocks
from regcli.diagnostics.formula_changes import FormulaChanges, diagnose_log_response
from regcli.diagnostics.multicollinearity import MainEffectInflation
from regcli.diagnostics.row_order import RowOrder, RowOrders, looks_like_time
from regcli.errors import join_words, pluralize
from regcli.formula.syntax import lag_periods, quote_name, quote_text
from regcli.formula.terms import Term, term_columns, term_label
from regcli.hints import Flag, Message, join_messages
from regcli.inference.notes import has_lagged_response
from regcli.inference.pasteable import spelled, tested_name
from regcli.models.estimator import Fit
from regcli.models.traits import huber_traits
from regcli.numeric.arrays import Bools
from regcli.results import Record, Results
from regcli.sources.header import Header
from regcli.vcov.choices import covariance_of

_MIN_CLUSTERS = 30  # With fewer, clustered standard errors are unreliable.
_MIN_SPLINE_VALUES = 10  # distinct values of the predictor
_MAX_TESTED_TERMS = 6

# A leverage between these limits is too high for --huber if it is also twice the mean.
_SAFE_LEVERAGE = 0.2
_UNSAFE_LEVERAGE = 0.5

# A change to the formula is advised only if it removes enough of the RSS.
_MIN_GAIN = 0.1
_MIN_SHARE_OF_CURVE = 0.25  # for nonlinearity, as a share of what the RESET terms remove
_MAX_REMAINDER = 0.5  # A log of the response must at least halve the size of a problem.

_HAC = Flag("--se", "hac")
_DK = Flag("--se", "dk")
_HC1 = Flag("--se", "hc1")
_HC3 = Flag("--se", "hc3")
_CLUSTER = Flag("--cluster", "COLUMN")
_NEGBIN = Flag("--family", "negbin")
_OR_GAMMA = Message("To model the mean in its own units, use {}.", Flag("--family", "gamma"))


class CorrelationAdvice(NamedTuple):
    """What to do about correlated residuals."""

    text: str | None
    standard_errors: Message | Flag | None = None  # the options that the text advises
    is_conditional: bool = False  # It advises standard errors only if the rows are in some order.


class Adviser:
    """Gives the advice for one formula. Its methods take a group and that group's record."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._formula = fit.design.formula
        self._options = fit.frame.options

    @cached_property
    def main_effect_inflation(self) -> MainEffectInflation:
        return MainEffectInflation.of(self._fit)

    @cached_property
    def _changes(self) -> FormulaChanges:
        return FormulaChanges(self._fit)

    @cached_property
    def _row_orders(self) -> RowOrders:
        return RowOrders(self._fit)

    @cached_property
    def _common_shocks(self) -> Bools:
        return has_common_shocks(self._fit)

    @cached_property
    def _time_columns(self) -> list[str]:
        """The columns of the input, other than the response, whose names suggest a time."""
        response_columns = self._formula.response.column_names
        names = self._fit.frame.table.names
        return [name for name in names if looks_like_time(name) and name not in response_columns]

    @cached_property
    def _logged_results(self) -> Results:
        return diagnose_log_response(self._fit)

    def _log_response(self, group: int, record: Record, key: str) -> str | None:
        """Return the words for a log of the response, if that fits better and reduces a problem.

        `key` names the statistic that measures the problem, or is "outliers".
        """
        if not self._fit.traits.is_ordinary:
            return None
        change = self._changes.of_response(group)
        if change.gain < _MIN_GAIN or self._logged_results.failed[group]:
            return None

        if key == "outliers":
            before = len(record[key])
            after = self._logged_results.tables[key].present[group].sum()
        else:
            before = record[key]
            after = np.nan_to_num(self._logged_results.statistics[key][group])
        return change.action if after <= _MAX_REMAINDER * before else None

    # The variance

    def on_heteroskedasticity(
        self, group: int, record: Record, on_correlation: CorrelationAdvice
    ) -> str:
        """Advise robust standard errors. Only one kind can be used, so other advice comes first."""
        if covariance_of(record).is_robust:
            return _already_allowed_for(record)

        # HC3 needs every leverage to be known and below 1. The largest is listed first.
        robust = _HC1 if record["influential"][0]["leverage"] in (None, 1) else _HC3
        if on_correlation.standard_errors:
            use = self._use(on_correlation.standard_errors)
            advice = Message("{}, which also allows for autocorrelation.", use)
        elif on_correlation.is_conditional:
            advice = Message(
                "{} for robust standard errors. If the rows are in time order or in groups, follow "
                "the advice on autocorrelation instead.",
                self._use(robust),
            )
        else:
            advice = Message("{} for robust standard errors.", self._use(robust))
        if log_response := self._log_response(group, record, "breusch_pagan_effect"):
            advice += Message(" You can also try {}. {}", log_response, _OR_GAMMA)
        return advice

    def on_dispersion(self, record: Record) -> str:
        """Advise robust standard errors, and for overdispersed counts the negative binomial."""
        advice = self._on_errors_under_dispersion(record)
        if record["dispersion"] > 1 and self._fit.estimator.suits_negbin:
            return Message("{} To model the extra variance, use {}.", advice, _NEGBIN)
        return advice

    def _on_errors_under_dispersion(self, record: Record) -> str:
        if covariance_of(record).is_robust:
            return _already_allowed_for(record)
        if record.get("se_multiplier", 1) != 1:
            return "The standard errors are already scaled to correct for this."
        error = "small" if record["dispersion"] > 1 else "large"
        return Message("The classical standard errors are too {}. {}.", error, self._use(_HC1))

    def _use(self, standard_errors: Message | Flag, verb: str = "Use") -> Message:
        """Advise a kind of standard error, in place of any that the user has chosen."""
        chosen: Message | Flag
        if self._options.cluster:
            chosen = Flag("--cluster", self._options.cluster)
            if self._options.se:
                chosen = Message("{} {}", Flag("--se", self._options.se), chosen)
        elif self._options.se and not self._fit.estimator.chose_errors:
            chosen = Flag("--se", self._options.se)
        else:
            return Message("{} {}", verb, standard_errors)
        return Message("{} {} instead of {}", verb, standard_errors, chosen)

    # The form of the model

    def on_nonlinearity(self, group: int, record: Record) -> str:
        """Advise a log of the response and the best change to the predictors, where they help."""
        change = self._changes.of_predictors(group)
        actions = []
        if log_response := self._log_response(group, record, "reset_effect"):
            actions.append(log_response)
        if change.gain >= _MIN_SHARE_OF_CURVE * record["reset_effect"]:
            actions.append(change.action)
        if not actions:
            return (
                "No single square, log or interaction was found that explains it. "
                "The model may need several such terms, or a further predictor."
            )
        return f"Try {', or try '.join(actions)}."

    def on_multicollinearity(self, group: int, terms: Sequence[Term]) -> str:
        """Advise what to do about the terms that have large VIFs."""
        instrumented = [term_label(term) for term in terms if term in self._formula.instrumented]
        if instrumented:
            return (
                f"These VIFs use the first-stage prediction of {join_words(instrumented)}, so "
                "large values are common. They are not a test of weak instruments."
            )

        harmless = "This does no harm to predictions."
        if len(terms) == 1:
            partner = self.main_effect_inflation.most_inflated_besides(group, terms[0])
            return (
                f"{harmless} To interpret the coefficient, consider whether the model needs both "
                f"{term_label(terms[0])} and {term_label(partner)}."
            )
        if len(terms) > _MAX_TESTED_TERMS:
            return f"{harmless} To interpret the coefficients, remove or combine some predictors."
        joint_test = Flag("--test", ", ".join(map(tested_name, terms)))
        return Message(
            "{} To interpret the coefficients, remove one of these predictors, or test them "
            "together with {}",
            harmless,
            joint_test,
        )

    # Correlated residuals

    def may_be_time_series(self, group: int) -> bool:
        """Return whether the options, the header or the values suggest that rows follow a time."""
        options = self._options
        if options.time or options.se == "hac" or has_lagged_response(self._formula):
            return True
        order = self._row_orders.of_group(group)
        if order.sorted_time or order.restarting_time or order.has_smooth_predictor:
            return True
        # A time that the fit has read has just been judged by its values.
        return any(name not in order.columns for name in self._time_columns)

    def is_sorted_by_response(self, group: int) -> bool:
        """Return whether the order of the rows comes from the response, and not from a time."""
        if self._options.time:
            return False
        order = self._row_orders.of_group(group)
        if self._time_columns:  # A time series with a trend is often nearly sorted.
            return order.response.is_sorted and not order.sorted_time
        return order.response.is_nearly_sorted and not order.sorted_time

    def on_naming_the_time(self) -> str | None:
        """Advise --time for rows that are sorted by something else, if the data has a time."""
        if not self._time_columns:
            return None
        return Message(
            "If the rows are a time series, name its time column with {}.", Flag("--time")
        )

    def _on_common_shocks(self, group: int) -> CorrelationAdvice | None:
        """Advise Driscoll-Kraay standard errors for a long panel whose units share their shocks."""
        options = self._options
        is_allowed_for = options.se == "dk" or options.time in options.cluster
        if not options.panel or is_allowed_for or not self._common_shocks[group]:
            return None
        text = Message(
            "The residuals of different units are correlated within each period (common shocks). "
            "{} for Driscoll–Kraay standard errors.",
            self._use(_DK),
        )
        return CorrelationAdvice(text, _DK)

    def on_fixed_effects(self, group: int, record: Record) -> CorrelationAdvice:
        """Advise standard errors for the autocorrelation that fixed effects make untestable."""
        # Without its own fixed effect, a unit may be correlated with itself far beyond any lag.
        has_unit_effects = (self._options.panel,) in self._formula.fixed_effects
        if has_unit_effects and (advice := self._on_common_shocks(group)):
            return advice
        if covariance_of(record).allows_correlation:
            return CorrelationAdvice(None)
        levels = {
            effect[0]: row["levels"]
            for effect, row in zip(self._formula.fixed_effects, record["effects"], strict=True)
            if len(effect) == 1 and not looks_like_time(effect[0])
        }
        unit = max(levels, key=levels.__getitem__, default=None)
        if unit and levels[unit] >= _MIN_CLUSTERS:
            option = Flag("--cluster", unit)
        elif self._options.time:
            option = _HAC
        else:
            return CorrelationAdvice(None)
        return CorrelationAdvice(
            Message("To correct the standard errors, {}.", self._use(option, "use")), option
        )

    def on_autocorrelation(self, group: int, record: Record) -> CorrelationAdvice:
        """Advise on autocorrelation according to what the rows are sorted by."""
        if has_lagged_response(self._formula):
            return CorrelationAdvice(
                "With a lagged response as a predictor, this biases the coefficients. "
                f"Try adding {self._next_lag()}."
            )
        if record["covariance"] in ("hac", "dk"):
            if advice := self._on_common_shocks(group):
                return advice
            return CorrelationAdvice(_already_allowed_for(record))

        order = self._row_orders.of_group(group)
        clusters = self._options.cluster
        if any(order.columns[name].has_runs for name in clusters):
            return CorrelationAdvice(
                "The clustered standard errors correct for this within clusters."
            )

        advice = self._on_row_order(group, order, record["breusch_godfrey_effect"])
        if not clusters:
            return advice
        warning = (
            f"Clustering by {join_words(clusters)} does not correct for this, because consecutive "
            "rows are in different clusters."
        )
        return advice._replace(text=Message("{} {}", warning, advice.text))

    def _on_row_order(self, group: int, order: RowOrder, correlation: float) -> CorrelationAdvice:
        text: str
        if self._options.time:
            return self._on_time_series(group, order)
        if order.sorted_time and not order.has_unsorted_dates:
            text = Message("The rows are sorted by {}. {}.", order.sorted_time, self._use(_HAC))
            return CorrelationAdvice(text, _HAC)

        grouping = order.grouping
        if grouping and order.columns[grouping].changes + 1 >= _MIN_CLUSTERS:
            option = Flag("--cluster", grouping)
            text = Message("The rows are grouped by {}. {}.", grouping, self._use(option))
            return CorrelationAdvice(text, option)
        if order.restarting_time:
            return self._on_panel(order.restarting_time, order)
        if not (order.sorted_predictor or grouping):
            return CorrelationAdvice(self._on_unknown_order(order), is_conditional=True)

        if correlation < 0:  # A missing term would make consecutive residuals alike.
            name = order.sorted_predictor or grouping
            text = f"The rows are sorted by {name} and not by time, so this is probably chance."
        elif order.sorted_predictor:
            text = self._on_sorted_predictor(group, order.sorted_predictor, order)
        else:
            text = Message(
                "The rows are grouped by {}, so the model may lack a predictor that varies within "
                "those groups. If the rows come in smaller groups, {}.",
                grouping,
                self._use(_CLUSTER, "use"),
            )
        is_conditional = correlation > 0 and not order.sorted_predictor
        if naming_the_time := self.on_naming_the_time():
            text = Message("{} {}", text, naming_the_time)
        return CorrelationAdvice(text, is_conditional=is_conditional)

    def _on_panel(self, time: str, order: RowOrder) -> CorrelationAdvice:
        """Advise on rows whose time starts again, as it does for each unit of a panel."""
        opening = f"The rows look like panel data, because {time} starts again for each"
        steps = order.columns[time]
        unit = order.grouping
        if unit and steps.ties == 0 and steps.reversals == order.columns[unit].changes:
            # These units are too few to be clusters.
            options = Message("{} {} {}", Flag("--time", time), Flag("--panel", unit), _HAC)
            return CorrelationAdvice(
                Message("{} {}. {}.", opening, unit, self._use(options)), options
            )
        text = Message(
            "{} unit. {}, with the column that identifies the units.", opening, self._use(_CLUSTER)
        )
        return CorrelationAdvice(text, _CLUSTER)

    def _on_time_series(self, group: int, order: RowOrder) -> CorrelationAdvice:
        """Advise clustering for a panel of many units, and otherwise Newey-West standard errors."""
        panel = self._options.panel
        option = _HAC
        if panel and order.columns[panel].changes + 1 >= _MIN_CLUSTERS:
            option = Flag("--cluster", panel)
        elif advice := self._on_common_shocks(group):
            return advice
        return CorrelationAdvice(
            Message("{} to correct the standard errors.", self._use(option)), option
        )

    def _on_sorted_predictor(self, group: int, name: str, order: RowOrder) -> str:
        explanation = f"The rows are sorted by {name}, so the model may lack a term."
        if not self._fit.traits.is_instrumented:
            change = self._changes.of_predictors(group)
            if change.gain >= _MIN_GAIN:
                return f"{explanation} Try {change.action}."
        terms = [term for term in self._formula.terms if name in term_columns(term)]
        is_linear = len(terms) == 1 and terms[0] in self._formula.exogenous
        is_linear = is_linear and [variable.column for variable in terms[0]] == [name]
        if is_linear and order.columns[name].changes >= _MIN_SPLINE_VALUES:
            column = quote_name(name)
            return f"{explanation} Try replacing {column} with the spline ns({column}, 4)."
        return explanation

    def _on_unknown_order(self, order: RowOrder) -> str:
        """Give the advice for each possible order, with the more likely one first."""
        cluster = self._use(_CLUSTER, "use")
        sentences = [Message("If the rows come in groups, such as firms or people, {}.", cluster)]
        if not order.has_unsorted_dates:
            in_time = Message("If the rows are one time series, {}.", self._use(_HAC, "use"))
            sentences.insert(0 if self._time_columns or order.has_smooth_predictor else 1, in_time)
        return join_messages(" ", [*sentences, "Otherwise, ignore this test."])

    def _next_lag(self) -> str:
        """Return the lag of the response that follows the longest one in the formula."""
        response = self._formula.response
        derived = self._fit.frame.table.derived
        calls = [
            derived[name]
            for term in self._formula.terms
            for name in term_columns(term)
            if name in derived
        ]
        periods = [
            lag_periods(call)
            for call in calls
            if call.is_call("lag") and call.args[0].key == response.node.key
        ]
        return f"lag({spelled(response.node.unwrapped)}, {max(periods, default=1) + 1})"

    # The distribution of the residuals

    def on_non_normality(self, group: int, record: Record, is_small: bool) -> str:
        """Say which results suffer, and advise a log of the response if that helps."""
        if is_small:
            rows = pluralize(record["nobs"], "row")
            harm = f"With only {rows}, the p-values and all intervals are approximate."
        else:
            harm = "This makes the prediction interval unreliable, but hardly affects the p-values."
        if log_response := self._log_response(group, record, "omnibus"):
            return Message("{} Try {}. {}", harm, log_response, _OR_GAMMA)
        if record["outliers"]:
            return f"{harm} Check the outliers first, because they may be the cause."
        return Message("{} To see the shape of the residuals, use {}.", harm, Flag("--plot", "qq"))

    # Single rows

    def on_outliers(self, group: int, record: Record, are_many: bool) -> str:
        """Advise a log if it fits better, and a fit without the outliers if they are few."""
        huber = self._huber_for_outliers(record)
        if are_many:
            advice = "So many outliers suggest skewed or heavy-tailed errors, not a few mistakes."
            if huber:
                advice = Message("{} {}", advice, huber)
            fit = self._fit
            if fit.traits.is_ordinary and not fit.effects and fit.covariance.is_classical:
                template = " For median regression, replace {} by {}."
                advice += Message(template, Flag("--diagnose"), Flag("--quantile", "0.5"))
        else:
            advice = self.on_unusual_rows(record["outliers"], record)
            if huber:  # It comes first, since the row filter to paste must come last.
                advice = Message("{} {}", huber, advice)
        if log_response := self._log_response(group, record, "outliers"):
            if are_many:
                return Message("{} Try {}.", advice, log_response)
            return Message("Try {}. {}", log_response, advice)
        return advice

    def _huber_for_outliers(self, record: Record) -> str:
        """Return a sentence that offers --huber, if that can be fitted and would help.

        It would not help with an outlier of high leverage, which pulls the fit towards itself.
        """
        fit = self._fit
        se = str(Flag("--se", fit.frame.options.covariance))
        if not fit.traits.is_ordinary or fit.effects or se in huber_traits().unsupported:
            return ""
        mean_leverage = 1 - record["df_resid"] / record["nobs"]
        high_leverage = np.clip(2 * mean_leverage, _SAFE_LEVERAGE, _UNSAFE_LEVERAGE)
        if any(row["leverage"] > high_leverage for row in record["outliers"]):
            return ""
        template = "For robust regression, which gives outliers less weight, replace {} by {}."
        return Message(template, Flag("--diagnose"), Flag("--huber"))

    def on_unusual_rows(self, rows: Sequence[Record], record: Record) -> str:
        """Advise a fit without some rows, with a row filter that can be pasted."""
        check = (
            "Check this row for a mistake" if len(rows) == 1 else "Check these rows for mistakes"
        )
        if record["df_resid"] <= len(rows):
            return f"{check}."

        # A leading dot tells these names from any columns of the data that are called the same.
        header = Header("", self._fit.frame.table.names)
        line_column = ".line" if "line" in header else "line"
        file_column = ".file" if "file" in header else "file"

        conditions = []
        if "where" in record:
            conditions.append(f"({record['where']})")
        for row in sorted(rows, key=lambda row: row["line"]):
            condition = f"{line_column} != {row['line']}"
            if "file" in row:
                condition = f"({file_column} != {quote_text(row['file'])} | {condition})"
            conditions.append(condition)

        how = "with your condition replaced by" if "where" in record else "with"
        row_filter = Flag("--where", " & ".join(conditions))
        return Message("{}. To see what changes, repeat the fit {} {}", check, how, row_filter)


def _already_allowed_for(record: Record) -> str:
    kind = covariance_of(record).adjective
    return f"The {kind} standard errors already correct for this, so you need not change them."
