"""A family that follows docs/architecture.md needs no change anywhere else in the engine."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from support import close, column, synthetic

from regcli.commands.fit import fit
from regcli.design.request import Request
from regcli.execute.threads import Threads
from regcli.models.glm.families import FAMILIES, Family, Ratio
from regcli.models.glm.links import LogLink
from regcli.options import AnalysisOptions, ModelOptions


class Gamma(Family):
    name = "gamma"
    link = LogLink()
    valid_responses = "positive numbers"
    estimates_dispersion = True
    ratio = Ratio("Mean ratio", "the mean")

    def is_valid(self, y):
        return y > 0

    def variance(self, mean):
        return mean**2

    def loss(self, y, linear):
        return linear + y * np.exp(-linear)

    def least_loss(self, y):
        return np.log(y) + 1

    def saturated_log_likelihood(self, y, weights):
        return np.full(len(y), np.nan)


class NegativeBinomial(Family):
    name = "negbin"
    link = LogLink()
    valid_responses = "numbers from zero up"

    def __init__(self, theta):
        self.theta = theta

    def variance(self, mean):
        return mean + mean**2 / self.theta

    def loss(self, y, linear):
        return (y + self.theta) * np.log(np.exp(linear) + self.theta) - y * linear

    def least_loss(self, y):
        return self.loss(y, np.log(y))

    def saturated_log_likelihood(self, y, weights):
        return np.full(len(y), np.nan)


LOG = sm.families.links.Log()
WITH_REFERENCE = [
    (Gamma(), sm.families.Gamma(LOG)),
    (NegativeBinomial(theta=4), sm.families.NegativeBinomial(LOG, alpha=1 / 4)),
]


@pytest.mark.parametrize(("family", "reference"), WITH_REFERENCE, ids=["gamma", "negbin"])
def test_a_new_family_agrees_with_statsmodels(monkeypatch, family, reference):
    monkeypatch.setitem(FAMILIES, family.name, family)
    frame = synthetic()
    frame["y"] = np.random.default_rng(0).gamma(9, np.exp(frame.b / 5) / 9)
    frame.to_csv("d.csv", index=False)

    request = Request(["d.csv"], ["y ~ a + b"], options=ModelOptions(family=family.name))
    analyses = AnalysisOptions(diagnose=True, explain=True, slopes=("b",))
    (record,) = fit(request, analyses, Threads(1)).report.records()

    model = smf.glm("y ~ a + b", frame, family=reference)
    expected = model.fit(tol=1e-14, use_t=family.estimates_dispersion)
    close(column(record, "estimate"), expected.params, 1e-6)
    close(column(record, "std_error"), expected.bse, 1e-6)
    close(column(record, "p_value"), expected.pvalues, 1e-5)
    close(record["deviance"], expected.deviance)
    close(column(record, "estimate", "slopes"), expected.params.b * expected.mu.mean(), 1e-6)
