"""The names that results use, and what each one means.

The descriptions are rows of the manual's tables, and a test keeps the two in step.
"""

SCHEMA = 1  # the version of the JSON output
INTERCEPT = "Intercept"

# The statistics that every fit reports.
SUMMARY_STATISTICS = {
    "nobs": "Rows used",
    "rows_read": "Rows in the input, or in the group",
    "rows_dropped": "Rows read but not used",
    "df_model": "Coefficients estimated, without the constant or fixed effects",
    "df_resid": "Rows used, less all parameters",
    "r_squared": "1 - RSS/TSS",
    "adj_r_squared": "R², adjusted for degrees of freedom",
    "f_statistic": "Wald F that all slopes are zero",
    "f_p_value": "Its p-value",
    "rss": "Residual sum of squares",
    "ess": "Regression (explained) sum of squares",
    "tss": "Total sum of squares",
    "sigma": "Square root of RSS/df_resid",
    "mse": "RSS/n",
    "log_likelihood": "Gaussian, or that of `--family`",
    "aic": "Akaike's criterion; σ is not counted",
    "bic": "Schwarz's criterion; σ is not counted",
    "durbin_watson": "Near 2 if neighbouring residuals are unrelated",
    "omnibus": "D'Agostino and Pearson's test of normal residuals; needs 8 rows",
    "omnibus_p_value": "Its p-value",
    "jarque_bera": "Jarque and Bera's test of normal residuals",
    "jarque_bera_p_value": "Its p-value",
    "skew": "Of the residuals",
    "kurtosis": "Of the residuals; 3 if normal",
    "condition_number": "Largest over smallest singular value of the design",
    "correlation": "Pearson's ρ, with one predictor",
    "covariance_xy": "With one predictor; divides by n",
}

# The statistics that only some models or options produce.
OPTIONAL_STATISTICS = {
    "within_r_squared": "With fixed effects: R² of what they leave",
    "lags": "With `--se hac`: the lags used",
    "cv_rmse": "With `--cv`: root mean square error when each row is left out in turn",
    "cv_r_squared": "With `--cv`: R² of those errors",
    "deviance": "With `--family`: twice the log-likelihood that the fit lacks of a perfect one",
    "null_deviance": "That of a constant and the offsets alone",
    "pseudo_r_squared": "1 - deviance/null_deviance; McFadden's for 0 and 1",
    "dispersion": "Pearson's χ²/df_resid, which should be near 1; null for 0 and 1",
    "se_multiplier": "For shares with trials: √dispersion if they are overdispersed, or else 1",
    "likelihood_ratio": "With `--family`: χ² that all slopes are zero",
    "likelihood_ratio_p_value": "Its p-value",
    "wald": "Wald's χ² in its place, with robust errors or fixed effects",
    "wald_p_value": "Its p-value",
    "wu_hausman": "With instruments: F that least squares would do as well",
    "wu_hausman_p_value": "Its p-value",
    "sargan": "χ² that the instruments agree; null unless there are some to spare",
    "sargan_p_value": "Its p-value",
}

# The statistics that --diagnose adds.
DIAGNOSTIC_STATISTICS = {
    "breusch_pagan": "Koenker's test of equal variance",
    "breusch_pagan_p_value": "Its p-value",
    "breusch_pagan_effect": "SD of the fitted variances over their mean",
    "reset": "Ramsey's F for the square and cube of the fit",
    "reset_p_value": "Its p-value",
    "reset_effect": "Share of RSS that they remove",
    "breusch_godfrey": "Test of first-order autocorrelation in file order or by `--time`",
    "breusch_godfrey_p_value": "Its p-value",
    "breusch_godfrey_effect": "Correlation of neighbouring residuals",
}

# The names that --stats accepts.
STATISTIC_NAMES = (*SUMMARY_STATISTICS, *OPTIONAL_STATISTICS, "first_stage", "response_mean")

# Other common names for some statistics, used to suggest the right one.
ALIASES = {
    **dict.fromkeys(("r2", "r²", "rsq", "r_2", "r.squared"), "r_squared"),
    **dict.fromkeys(("adj_r2", "r2_adj", "r2_a", "ar2", "adjr2"), "adj_r_squared"),
    **dict.fromkeys(("n", "obs", "rows"), "nobs"),
    **dict.fromkeys(("rmse", "ser", "s"), "sigma"),
    **dict.fromkeys(("r", "rho", "corr"), "correlation"),
    **dict.fromkeys(("ll", "llf", "loglik"), "log_likelihood"),
    **dict.fromkeys(("params", "coef", "bse", "pvalues"), "coefficients"),
    "f": "f_statistic",
    "p": "f_p_value",
    "sse": "rss",
    "sst": "tss",
    "dw": "durbin_watson",
}

# The columns of the results that have a row for each row of the input.
RESIDUALS = (
    "observed",
    "fitted",
    "residual",
    "std_residual",
    "student_residual",
    "leverage",
    "cooks_distance",
)
PREDICTIONS = ("fitted", "conf_low", "conf_high", "pred_low", "pred_high", "extrapolated")
BACK_TRANSFORMED = ("original", "original_low", "original_high")  # a transformed response, undone
SOLVED = ("solved", "solved_low", "solved_high", "solutions", "extrapolated")

# Results are computed as floats. Those with these names are reported as integers or as booleans.
WHOLE_NUMBERS = frozenset(
    {
        "nobs",
        "rows_read",
        "rows_dropped",
        "df_model",
        "df_resid",
        "df",
        "lags",
        "line",
        "rows",
        "count",
        "levels",
        "missing",
        "smaller",
        "larger",
        "solutions",
    }
)
BOOLEANS = frozenset({"extrapolated"})

# The codes of the notes on a fit.
NOTES = {
    "missing-values": "Rows were dropped for gaps",
    "zero-weights": "Rows were dropped for a weight of zero",
    "singletons": "Rows were dropped as alone in a fixed effect's level",
    "no-variation": "With `--family`, rows were dropped in levels whose response is all 0 or all 1",
    "separation": "With `--family`, rows were dropped that the fixed effects predict perfectly",
    "common-rows": "With `--rows common`, this fit lost rows that only another fit cannot use",
    "different-rows": "Two nested models use different rows, so they are not compared",
    "collinear": "A term is a combination of earlier ones, or of the fixed effects",
    "exact-fit": "The residuals are zero",
    "no-residual-df": "There are as many parameters as rows",
    "uncentred": "R² and F are measured from zero, for want of a constant",
    "ill-conditioned": "Columns are nearly collinear, and extra precision was used",
    "few-clusters": "There are fewer than 30 clusters",
    "covariance-adjusted": "A two-way clustered covariance had negative eigenvalues",
    "no-leverage": "The fixed effects are too many for leverage to be worked out",
    "binary-response": "Least squares fits a response of 0 and 1 with values outside them",
    "overdispersed": "Counts or shares vary more than their family assumes",
    "trials": "`--se classical` takes a share as one trial, or a fractional weight as trials",
    "few-rows": "A leverage is over 0.3, so the default robust standard errors may be too small",
    "short-panel": "Fixed effects of under 20 rows a level bias a logit, probit or lagged response",
    "not-instrumented": "A predictor is made of an instrumented one, and is taken as exogenous",
    "missing-periods": "Some rows have no lag, since the period before them is missing",
    "weak-instruments": "The first-stage F (with several terms, the conditional F) is under 10",
    "pi-column": "`pi` in a sine or cosine is a column of the input",
    "no-cv": "`--cv` cannot leave out some row",
    "label-case": "Some labels differ only in letter case",
    "label-merged": "Two spellings of a number are one level",
    "unknown-label": "A comparison names a label that no row has",
    "repeated-file": "A file is named more than once",
    "sheet": "One of several sheets was chosen",
    "units-row": "Rows of units or descriptions below the header were passed over",
    "header-again": "The header came again, and was passed over",
    "value-labels": "A column is read as numbers, although some of them have labels",
}

# The codes of the conditions that `check --baseline` sets and that --allow lifts.
CONDITIONS = {
    "empty": "No row can be used",
    "rows": "There are unusually few or many rows",
    "repeated": "The rows are those of an earlier delivery",
    "doubled": "Every row comes twice",
    "undefined": "A term is undefined in some row, as the log of zero is",
    "gaps": "Unusually many cells of a column are empty, or rows are left out",
    "range": "A value lies far outside its column's saved range",
    "mean": "A column's mean has moved, or its mean, SD and maximum have all grown by a third",
    "spread": "A column's SD has grown or shrunk",
    "stuck": "A column that should vary has one value",
    "levels": "A common level has vanished or changed its share, or a new one is common",
    "bias": "The model's predictions are too high or too low",
    "noisier": "Its errors have grown, overall or in one group",
    "correlation": "Its predictions have lost half of their correlation with the response",
}

# The codes of the problems that --diagnose can flag.
VERDICTS = {
    "heteroscedastic": "The residuals' spread changes with the predictors",
    "nonlinear": "The residuals bend with the fit",
    "autocorrelated": "Neighbouring residuals are alike",
    "high-vif": "A term's variance is inflated more than tenfold",
    "influential": "One row moves the fit a lot",
    "outliers": "A studentised residual is significant after Bonferroni's correction",
}

MOST_OUTLIERS = 10  # the largest number of outliers that a result lists
