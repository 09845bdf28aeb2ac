"""`--family`: generalised linear models, and the default standard errors of each.

The bias of logit and probit when each fixed effect is estimated from only a few rows.

This is Neyman and Scott's incidental parameter problem. With T rows for each level the bias is of
the order of 1/T, however many levels there are. With two rows, a logit coefficient doubles.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regcli import limits
from regcli.design.passes import Accumulator, GroupSums
from regcli.errors import DataError, Remedy
from regcli.linalg.estimates import Dispersion
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Estimator, FitContext
from regcli.models.glm.default_errors import default_standard_errors
from regcli.models.glm.families import FAMILIES, Family, is_overdispersed
from regcli.models.glm.newton import loss_of, maximise
from regcli.models.glm.null_model import NullModel, fit_null_model
from regcli.models.traits import family_traits
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.distributions import chi2_tail
from regcli.options import ModelOptions
from regcli.results import Note
from regcli.rounding import format_short
from regcli.vcov.wald import f_test, slopes_test

if TYPE_CHECKING:
    from regcli.models.estimator import Fit


_HIGH_LEVERAGE = 0.3  # as in a level of three rows, where 95% intervals by HC1 cover 84%

_ROWS_OF_A_TABLE = 3  # for each level. A 2 × 2 table has four, less any empty cell.


class MaximumLikelihood(Estimator):
    # What `prepare` finds:
    _null: NullModel
    _has_default_errors: bool
    _scales_errors: bool  # they are classical, but scaled up under overdispersion
    _observations_per_level: Floats | None = None  # of a binomial model's fixed effect

    _sums: GroupSums  # from the residual pass

    def __init__(self, family: str) -> None:
        self.family = FAMILIES[family]
        self.traits = family_traits(family)

    def prepare(self, start: FitContext) -> ModelOptions:
        self._null = fit_null_model(start, self.family)
        request = start.frame.request
        options = request.options
        binomial = self._null.binomial

        # A refit keeps the standard errors of its saved model, whatever the new data looks like.
        is_refit = request.baseline is not None
        self._has_default_errors = is_refit or not (options.se or options.cluster)
        self.chose_errors = self._has_default_errors and not is_refit
        if self.chose_errors:
            options = options._replace(se=default_standard_errors(options, self.family, binomial))
        self._scales_errors = self.family.has_trials and not (options.se or options.cluster)

        if self.family.has_trials and start.effects:
            counts_rows = binomial.has_whole_weights and options.se == "classical"
            per_level = observations_per_level(start, binomial.has_trials, counts_rows)
            if not (is_refit or "short-panel" in request.allow):
                refuse_short_panel(start, self.family.name, per_level)
            self._observations_per_level = per_level
        return options

    def solve(self, start: FitContext) -> Solution:
        return maximise(start, self.family, self._null)

    def dispersion(self, solution: Solution, squares: Floats) -> Dispersion:
        """Return the dispersion φ, which is 1 unless the family estimates it.

        Overdispersed shares are an exception: their default standard errors use Pearson's
        χ² / (n - k). With φ known, even a fit without residuals has standard errors.
        """
        if self.family.estimates_dispersion:
            return super().dispersion(solution, squares)
        dispersion = np.ones(len(squares))
        if self._scales_errors:
            pearson = self._pearson_dispersion(squares, solution.df_resid)
            dispersion = np.where(is_overdispersed(pearson, solution.df_resid), pearson, 1.0)
        return Dispersion(dispersion, np.zeros(len(squares), dtype=bool), is_known=True)

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        self._sums = GroupSums(
            draft.frame.groups, partial(_sums, self.family, self._chose_robust(draft))
        )
        return [self._sums]

    def statistics(self, fit: "Fit") -> dict[str, Floats]:
        deviance, null_deviance = self.deviance(fit), self._null.deviance(self._null.loss)
        figures = {
            "log_likelihood": self._null.saturated - deviance / 2,
            "deviance": deviance,
            "null_deviance": null_deviance,
            "pseudo_r_squared": 1 - deviance / null_deviance,
            "dispersion": self._pearson_dispersion(fit.squared_residuals, fit.estimates.df_resid),
            **self._overall_test(fit, null_deviance - deviance),
        }
        if self._scales_errors:
            figures["se_multiplier"] = fit.estimates.sigma
        return figures

    def _overall_test(self, fit: "Fit", deviance_explained: Floats) -> dict[str, Floats]:
        """Test that all slopes are zero: by the likelihood ratio if it is valid, or else by Wald."""
        estimates = fit.estimates
        df = estimates.df_model
        if fit.covariance.is_classical and not fit.effects:
            name = "likelihood_ratio"
            chi_squared = np.maximum(deviance_explained, 0) / estimates.dispersion
        else:
            name = "wald"
            chi_squared = slopes_test(estimates, fit.covariance).f_statistic * df

        if self.family.estimates_dispersion:
            test = f_test(estimates, chi_squared, df, fit.covariance.df)
            return {"f_statistic": test.f_statistic, "f_p_value": test.p_value}
        return {
            name: np.where(df > 0, chi_squared, np.nan),
            f"{name}_p_value": chi2_tail(chi_squared, df),
        }

    def deviance(self, fit: "Fit") -> Floats:
        return self._null.deviance(self._sums["loss"])

    def notes(self, fit: "Fit") -> list[Note]:
        is_classical = fit.covariance.is_classical
        notes = []
        if self.traits.has_known_dispersion and (is_classical or self._has_default_errors):
            notes.append(self._overdispersion_note(fit))
        if is_classical:
            notes += self._trials_notes(fit)
        else:
            message = (
                "There are as many parameters as rows, so robust standard errors are undefined."
            )
            advice = "If the family's own variance holds, use --se classical."
            notes.append(
                Note.warning("no-residual-df", fit.estimates.df_resid <= 0, message, advice)
            )
        if self._chose_robust(fit):
            notes.append(self._few_rows_note(fit))
        if self._observations_per_level is not None:
            notes.append(short_panel_note(self.family.name, self._observations_per_level))
        return notes

    def linear_predictor_moments(self, fit: "Fit") -> tuple[Floats, Floats]:
        offsets = fit.totals.means[:, fit.design.offset_indices].sum(axis=1)
        return self._null.constant + offsets, np.ones(fit.frame.groups)

    def residual_sd(self, fit: "Fit") -> Floats:
        return np.sqrt(self._sums["squares"] / np.maximum(fit.estimates.df_resid, 1))

    def _chose_robust(self, fit: "Fit") -> bool:
        return self.chose_errors and fit.covariance_estimator.is_robust

    def _few_rows_note(self, fit: "Fit") -> Note:
        message = (
            "Some coefficients rest on only a few rows, so their robust standard errors tend to "
            "be too small."
        )
        advice = "If the family's own variance holds, use --se classical."
        groups = (self._sums["high_leverage"] > 0) & (fit.estimates.df_resid > 0)
        return Note.warning("few-rows", groups, message, advice)

    def _pearson_dispersion(self, squares: Floats, df: Floats) -> Floats:
        """Return Pearson's χ² / df. It is NaN for a 0/1 response, which cannot be overdispersed."""
        is_defined = (df > 0) & ((self._null.shares > 0) | (not self.family.has_trials))
        return np.where(is_defined, squares / df, np.nan)

    def _overdispersion_note(self, fit: "Fit") -> Note:
        df = fit.estimates.df_resid
        dispersion = self._pearson_dispersion(fit.squared_residuals, df)
        is_classical = fit.covariance.is_classical
        advice = ""
        if self._scales_errors:
            outcome = ", so the standard errors are multiplied by {multiplier}."
        elif is_classical:
            outcome = ", so the classical standard errors are too small."
            advice = "Use --se hc1, which allows for it."
        else:
            outcome = ". The robust standard errors allow for this, but AIC and BIC do not."

        def message(group: int) -> str:
            return (
                f"The variance of the response is {format_short(dispersion[group], 2)} times what this "
                "family assumes (overdispersion)"
            ) + outcome.format(multiplier=format_short(np.sqrt(dispersion[group]), 3))

        groups = is_overdispersed(dispersion, df)
        return Note("overdispersed", groups, message, advice, is_warning=is_classical)

    def _trials_notes(self, fit: "Fit") -> list[Note]:
        """Warn if classical standard errors take something for trials that is none."""
        binomial = self._null.binomial
        if binomial.has_weights and not binomial.has_whole_weights:
            message = "The classical standard errors take each weight as a number of trials."
            advice = "For sampling weights, use --se hc1."
        elif binomial.has_shares and not binomial.has_weights:
            message = "The classical standard errors take each share as a single trial."
            advice = "Give the trials as --weights, or use --se hc1."
        else:
            return []
        return [Note.warning("trials", np.ones(fit.frame.groups, dtype=bool), message, advice)]


def _sums(
    family: Family, counts_leverage: bool, residuals: Residuals
) -> tuple[Ints, dict[str, Floats]]:
    ids, sums = loss_of(family, residuals.working)
    weights, squares = residuals.rows.weights, residuals.raw**2
    total = residuals.segments.sum(squares if weights is None else squares * weights)
    sums["squares"] = total
    if counts_leverage:
        sums["high_leverage"] = residuals.segments.tally(residuals.design_leverage > _HIGH_LEVERAGE)
    return ids, sums


def observations_per_level(start: FitContext, has_trials: bool, has_frequencies: bool) -> Floats:
    """Return each group's average number of rows, or of trials, for each level of a fixed effect.

    The fixed effect is the one with the most levels. Frequency weights count only if the levels
    are tables of counts: a single pair of a 0 and a 1 is as biased however often it is repeated.
    """
    assert start.effects is not None
    rows = start.frame.rows / start.effects.most_levels
    weight = start.products.weight / start.effects.most_levels
    weights_count = has_trials | (has_frequencies & (rows >= _ROWS_OF_A_TABLE))
    return np.where(weights_count, weight, rows)


def refuse_short_panel(start: FitContext, family: str, per_level: Floats) -> None:
    """Fail the groups whose estimates would be too biased to use."""
    start.failures.add(per_level < limits.TOO_SHORT_PANEL, partial(_error, family, per_level))


def short_panel_note(family: str, per_level: Floats) -> Note:
    """Return the warning for the groups whose estimates are noticeably biased."""

    def message(group: int) -> str:
        return f"With {_size(per_level[group])}, {family} estimates tend to be too large."

    return Note("short-panel", per_level < limits.SHORT_PANEL, message, is_warning=True)


def _error(family: str, per_level: Floats, group: int) -> DataError:
    return DataError(
        f"{family} estimates are badly biased with only {_size(per_level[group])}",
        hint=(
            "The coefficients would be too large (about double, with two rows), and their "
            "confidence intervals would often miss the true value.\n"
            "Least squares has no such bias: leave --family out to fit a linear probability model."
        ),
        remedies=[Remedy("To fit it in spite of the bias", ["--allow", "short-panel"])],
    )


def _size(per_level: float) -> str:
    return f"{format_short(per_level, 3)} observations for each level of a fixed effect"
