import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError

MEANS, SDS = {"y": 0, "a": 0, "b": 0}, {"y": 1, "a": 1, "b": 1}


def test_summaries_give_the_regression_of_the_rows(survey):
    data = survey()["c", "y", "a", "b"]
    matrix, names = np.corrcoef(data.to_numpy().T), data.columns
    pairs = {(names[i], names[j]): matrix[i, j] for i in range(4) for j in range(i)}
    summaries = {"means": data.mean().row(0, named=True), "sds": data.std().row(0, named=True)}
    expected = unioda.ols("y ~ a + c", data, covariance="classical")
    for r in matrix, pairs:
        fit = unioda.regression_from_summary("y ~ a + c", r=r, n=200, **summaries)
        assert_allclose(fit.coefficients[:, 1:], expected.coefficients[:, 1:], rtol=1e-9)
        assert_allclose(fit.predict(data), expected.predict(data), rtol=1e-9)
        assert (fit.aic, fit.see_percent) == pytest.approx((expected.aic, expected.see_percent))


@pytest.mark.parametrize("r", [0.58, -1])
def test_predicted_z_scores_regress_toward_the_mean(r):
    fit = unioda.regression_from_summary("y ~ a", r=r, means=MEANS, sds=SDS)
    answers = fit.predict(pl.DataFrame({"a": [-2, 0, 1]}))
    assert_allclose(answers["predicted"], [-2 * r, 0, r], atol=1e-15)
    assert fit.r2 == pytest.approx(r * r)
    assert (fit.p_value, answers["lower"][0]) == (None, None)
    assert "not known" in str(fit)


@pytest.mark.parametrize(
    ("formula", "changes", "message"),
    [
        ("y ~ a", {"r": 1.2}, "between -1 and 1"),
        ("y ~ a", {"r": "high"}, "finite numbers"),
        ("y ~ a", {"sds": {"y": 1, "a": 0}}, "deviation of 'a'"),
        ("y ~ a", {"sds": {"y": 1}}, "one number for 'a'"),
        ("y ~ log(a)", {}, "sum of variables"),
        ("y ~ a + b", {}, "several predictors"),
        ("y ~ a + b", {"r": np.full((3, 3), 0.5)}, "ones on its diagonal"),
        ("y ~ a + b", {"r": {("y", "a"): 0.9, ("y", "b"): 0.9, ("a", "b"): -0.9}}, "No data could"),
    ],
)
def test_impossible_summaries_are_refused(formula, changes, message):
    with pytest.raises(InputError, match=message):
        unioda.regression_from_summary(formula, **{"r": 0.5, "means": MEANS, "sds": SDS} | changes)
