"""Generalised linear models, fitted by maximum likelihood: their statistics and their warnings."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from regcli.design.passes import Accumulator, GroupSums
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Dispersion
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Estimator, Fit, FitContext
from regcli.models.glm.default_errors import default_standard_errors
from regcli.models.glm.families import FAMILIES, Family, is_overdispersed
from regcli.models.glm.newton import maximise, sum_loss
from regcli.models.glm.null_model import NullModel, fit_null_model
from regcli.models.glm.short_panel import (
    biased_variance_note,
    observations_per_level,
    refuse_short_panel,
    short_panel_note,
)
from regcli.models.traits import family_traits
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.distributions import chi2_tail
from regcli.options import ModelOptions
from regcli.results import Note
from regcli.rounding import format_short
from regcli.vcov.wald import f_test, slopes_test

_HIGH_LEVERAGE = 0.3  # as in a level of three rows, where 95% intervals by HC1 cover 84%

_HC1 = Flag("--se", "hc1")
_USE_CLASSICAL = Message(
    "If the variance that this family assumes is right for your data, use {}.",
    Flag("--se", "classical"),
)
_USE_NEGBIN = Message("To model the extra variance, use {}.", Flag("--family", "negbin"))


class MaximumLikelihood(Estimator):
    """The estimator of every --family."""

    # What `prepare` finds:
    _null: NullModel
    _is_refit: bool  # of a saved model, which keeps its standard errors whatever the new data
    _scales_errors: bool  # they are classical, but scaled up under overdispersion
    _observations_per_level: Floats | None = None  # of a binomial model's fixed effect

    _sums: GroupSums  # from the residual pass

    def __init__(self, family: str) -> None:
        self.family = FAMILIES[family]
        self.traits = family_traits(family)

    def prepare(self, context: FitContext) -> ModelOptions:
        self._null = fit_null_model(context, self.family)
        request = context.frame.request
        options = request.options
        binomial = self._null.binomial

        self._is_refit = request.baseline is not None
        self.chose_errors = not (options.se or options.cluster or self._is_refit)
        if self.chose_errors:
            options = options._replace(se=default_standard_errors(options, self.family, binomial))
        self._scales_errors = self.family.has_trials and not (options.se or options.cluster)

        if self.family.has_trials and context.effects:
            has_frequencies = binomial.has_whole_weights and options.se == "classical"
            per_level = observations_per_level(context, binomial.has_trials, has_frequencies)
            if not (self._is_refit or "short-panel" in request.allow):
                refuse_short_panel(context, self.family.name, per_level)
            self._observations_per_level = per_level
        return options

    @property
    def suits_negbin(self) -> bool:
        """Whether the response is a count with no upper limit, in all groups."""
        return self._null.has_counts

    def solve(self, context: FitContext) -> Solution:
        return maximise(context, self.family, self._null)

    def dispersion(self, solution: Solution, pearson_squares: Floats) -> Dispersion:
        """Return the dispersion φ, which is 1 unless the family estimates it.

        Overdispersed shares are an exception: their default standard errors use Pearson's
        χ² / (n - k). With φ known, even a fit without residuals has standard errors.
        """
        if self.family.estimates_dispersion:
            return super().dispersion(solution, pearson_squares)

        n_groups = len(pearson_squares)
        dispersion = np.ones(n_groups)
        if self._scales_errors:
            pearson = self._pearson_dispersion(pearson_squares, solution.df_resid)
            dispersion = np.where(is_overdispersed(pearson, solution.df_resid), pearson, 1.0)
        return Dispersion(dispersion, np.zeros(n_groups, dtype=bool), is_known=True)

    def dispersion_needs_residuals(self, solution: Solution) -> bool:
        may_be_overdispersed = self._scales_errors and self._null.binomial.has_shares
        return self.family.estimates_dispersion or may_be_overdispersed

    def accumulators(self, draft: Fit) -> Sequence[Accumulator]:
        measure = partial(_residual_sums, self.family, self._chose_robust_errors(draft))
        self._sums = GroupSums(draft.frame.n_groups, measure)
        return [self._sums]

    def statistics(self, fit: Fit) -> dict[str, Floats]:
        deviance = self.deviance(fit)
        null_deviance = self._null.deviance(self._null.loss)
        is_null_model = (fit.estimates.df_model == 0) & (fit.effects is None)
        saturated = self._null.saturated_log_likelihood
        log_likelihood = self.family.log_likelihood(saturated, deviance, fit.totals.weight)
        statistics = {
            "log_likelihood": np.where(fit.estimates.exact, np.nan, log_likelihood),
            "deviance": deviance,
            "null_deviance": null_deviance,
            "pseudo_r_squared": np.where(is_null_model, 0, 1 - deviance / null_deviance),
            "dispersion": self._pearson_dispersion(fit.squared_residuals, fit.estimates.df_resid),
            **self._overall_test(fit, null_deviance - deviance),
        }
        if self._scales_errors:
            statistics["se_multiplier"] = fit.estimates.sigma
        return statistics

    def deviance(self, fit: Fit) -> Floats:
        return self._null.deviance(self._sums["loss"])

    def notes(self, fit: Fit) -> list[Note]:
        notes = []
        user_chose_robust = not (fit.covariance.is_classical or self.chose_errors or self._is_refit)
        if not (self.family.n_variance_parameters or user_chose_robust):
            notes.append(self._overdispersion_note(fit))
        if fit.covariance.is_classical:
            notes += self._trials_notes(fit)
        else:
            notes.append(_no_residual_df_note(fit))
        if self._chose_robust_errors(fit):
            notes.append(self._few_rows_note(fit))
        if self._observations_per_level is not None:
            notes.append(short_panel_note(self.family.name, self._observations_per_level))
        # Robust standard errors do not depend on θ being right, but they share Gamma's bias.
        uses_variance = self.family.estimates_dispersion or fit.covariance.is_classical
        if fit.effects and self.family.n_variance_parameters and uses_variance:
            per_level = fit.frame.n_rows / fit.effects.max_levels
            notes.append(biased_variance_note(self.family, per_level))
        return notes

    def linear_predictor_moments(self, fit: Fit) -> tuple[Floats, Floats]:
        mean_offset = fit.totals.means[:, fit.design.offset_indices].sum(axis=1)
        return self._null.constant + mean_offset, np.ones(fit.frame.n_groups)

    def residual_sd(self, fit: Fit) -> Floats:
        return np.sqrt(self._sums["squared_errors"] / np.maximum(fit.estimates.df_resid, 1))

    def _overall_test(self, fit: Fit, deviance_explained: Floats) -> dict[str, Floats]:
        """Test that all slopes are zero, by the likelihood ratio if it is valid or else by Wald."""
        estimates = fit.estimates
        df = estimates.df_model
        # The null deviance is taken at the fit's own θ, so it gives no likelihood ratio.
        if fit.covariance.is_classical and not (fit.effects or self.family.limit):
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

    def _chose_robust_errors(self, fit: Fit) -> bool:
        return self.chose_errors and fit.covariance_estimator.is_robust

    def _pearson_dispersion(self, pearson_squares: Floats, df: Floats) -> Floats:
        """Return Pearson's χ² / df. It is NaN for a 0/1 response, which cannot be overdispersed."""
        is_defined = df > 0
        if self.family.has_trials:
            is_defined &= self._null.n_shares > 0
        return np.where(is_defined, pearson_squares / df, np.nan)

    def _overdispersion_note(self, fit: Fit) -> Note:
        df = fit.estimates.df_resid
        dispersion = self._pearson_dispersion(fit.squared_residuals, df)
        is_classical = fit.covariance.is_classical
        advice = ""
        if self._scales_errors:
            outcome = "The standard errors are multiplied by {multiplier} to correct for this."
        elif is_classical:
            outcome = "The classical standard errors and p-values are therefore too small."
            advice = Message(
                "Use {} for robust standard errors, which correct for overdispersion.", _HC1
            )
        else:
            outcome = "The robust standard errors are corrected for it, but AIC and BIC are not."
        families = [options.family for options in fit.frame.request.per_formula]
        if self.suits_negbin and "negbin" not in families:
            advice = Message("{} {}", advice, _USE_NEGBIN) if advice else _USE_NEGBIN

        def message(group: int) -> str:
            ratio = format_short(dispersion[group], 2)
            multiplier = format_short(np.sqrt(dispersion[group]), 3)
            return (
                f"The variance of the response is {ratio} times the variance that the model "
                f"assumes (overdispersion). {outcome.format(multiplier=multiplier)}"
            )

        groups = is_overdispersed(dispersion, df)
        return Note("overdispersed", groups, message, advice, is_warning=is_classical)

    def _trials_notes(self, fit: Fit) -> list[Note]:
        """Warn if classical standard errors treat something as trials that is not."""
        binomial = self._null.binomial
        if binomial.has_weights and not binomial.has_whole_weights:
            message = (
                "The classical standard errors treat each weight as a number of trials, but the "
                "weights are not whole numbers."
            )
            advice = Message("If they are sampling weights, use {}.", _HC1)
        elif binomial.has_shares and not binomial.has_weights:
            message = (
                "The response is a proportion, and the classical standard errors treat each row "
                "as a single trial."
            )
            advice = Message(
                "Give the number of trials with {}, or use {} for robust standard errors.",
                Flag("--weights"),
                _HC1,
            )
        else:
            return []
        return [Note.warning("trials", np.ones(fit.frame.n_groups, dtype=bool), message, advice)]

    def _few_rows_note(self, fit: Fit) -> Note:
        message = (
            "Some coefficients depend on only a few rows (high leverage), so their robust "
            "standard errors tend to be too small."
        )
        groups = (self._sums["high_leverage"] > 0) & (fit.estimates.df_resid > 0)
        return Note.warning("few-rows", groups, message, _USE_CLASSICAL)


def _no_residual_df_note(fit: Fit) -> Note:
    message = (
        "The model has as many parameters as rows, so robust standard errors cannot be computed."
    )
    return Note.warning("no-residual-df", fit.estimates.df_resid <= 0, message, _USE_CLASSICAL)


def _residual_sums(
    family: Family, counts_leverage: bool, residuals: Residuals
) -> tuple[Ints, dict[str, Floats]]:
    """Sum the loss and the squared errors, and if asked count the rows of high leverage."""
    segments = residuals.segments
    groups, sums = sum_loss(family, residuals.working)
    squared_errors = residuals.raw**2
    if residuals.rows.weights is not None:
        squared_errors *= residuals.rows.weights
    sums["squared_errors"] = segments.sum(squared_errors)
    if counts_leverage:
        sums["high_leverage"] = segments.count_true(residuals.design_leverage > _HIGH_LEVERAGE)
    return groups, sums
