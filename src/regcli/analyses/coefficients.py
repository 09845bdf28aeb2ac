"""The table of coefficients."""

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.design.slots import CONSTANT, RESPONSE
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable
from regcli.stats.inference import t_tests


class Coefficients(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        coding, reported = fit.design.coding, fit.estimates.reported
        values = np.where(reported, fit.estimates.values, np.nan)
        errors = np.where(reported, fit.covariance.standard_errors, np.nan)
        columns = t_tests(values, errors, fit.covariance.df, fit.frame.options.level)
        if asked.standardize:
            columns["standardized"] = values * _sd_ratios(fit)
        columns = {name: own[:, : fit.design.size] for name, own in columns.items()}
        table = ResultTable({"term": coding.names, **columns}, coding.active)
        return results.adding(tables={"coefficients": table})


def _sd_ratios(fit: Fit) -> Floats:
    """SD(column) / SD(response). The intercept has none."""
    ratios: Floats = np.sqrt(fit.totals.centred / fit.totals.centred[:, RESPONSE, None])
    ratios[:, CONSTANT] = np.nan
    return ratios
