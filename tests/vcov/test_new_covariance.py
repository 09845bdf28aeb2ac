"""A covariance that follows docs/architecture.md may have fractional degrees of freedom."""

import numpy as np
import statsmodels.formula.api as smf
from scipy import stats
from support import close, synthetic

import regcli
from regcli.vcov.choices import COVARIANCE_ESTIMATORS
from regcli.vcov.hc import HC1

DF = 3.7


class FractionalDf(HC1):
    def meat(self, estimates):
        return super().meat(estimates)._replace(df=np.full(self.frame.n_groups, DF))

    @classmethod
    def test_df(cls, record):
        return DF


def test_fractional_df_reach_the_tests_and_the_saved_model(monkeypatch):
    monkeypatch.setitem(COVARIANCE_ESTIMATORS, "hc1", FractionalDf)
    frame = synthetic()
    result = regcli.fit(frame, "y ~ a + b", se="hc1")
    expected = smf.ols("y ~ a + b", frame).fit(cov_type="HC1")
    close(result.coefficients.p_value, 2 * stats.t.sf(np.abs(expected.tvalues), DF))
    close(result.f_p_value, stats.f.sf(expected.fvalue, 2, DF))
    assert "F(2, 3.7)" in repr(result)

    result.save("m.json")
    predicted = regcli.load("m.json").predict(frame)
    margin = stats.t.ppf(0.975, DF) * expected.get_prediction().se_mean
    close(predicted.conf_high - predicted.fitted, margin)
