"""The table of coefficients."""

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.design.slots import CONSTANT, RESPONSE
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable
from regcli.stats.inference import t_tests

_RATIOS = {"ratio": "estimate", "ratio_low": "conf_low", "ratio_high": "conf_high"}


class Coefficients(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        coding, reported = fit.design.coding, fit.estimates.reported
        values = np.where(reported, fit.estimates.values, np.nan)
        errors = np.where(reported, fit.covariance.standard_errors, np.nan)
        columns = t_tests(values, errors, fit.covariance.df, fit.frame.options.level)
        if fit.estimator.family and fit.estimator.family.has_ratios:
            columns |= {ratio: np.exp(columns[name]) for ratio, name in _RATIOS.items()}
        if asked.standardize:
            columns["standardized"] = values * _sd_ratios(fit)
        columns = {name: own[:, : fit.design.size] for name, own in columns.items()}
        table = ResultTable({"term": coding.names, **columns}, coding.active)
        return results.adding(tables={"coefficients": table})


def _sd_ratios(fit: Fit) -> Floats:
    """SD(column) / SD(response), or with a link SD(column) alone. The intercept has none."""
    squares, rows = fit.totals.centred, fit.estimates.nobs
    unit = fit.totals.weight * (rows - 1) / rows if fit.estimator.family else squares[:, RESPONSE]
    ratios: Floats = np.sqrt(squares / unit[:, None])
    ratios[:, CONSTANT] = np.nan
    return ratios
