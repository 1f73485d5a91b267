import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError
from unioda.regression.result import Regression


@pytest.mark.parametrize("name", ["duncan", "airquality", "states"])
def test_intervals_match_r(published, name):
    case, data = published("ols", name)
    fit = unioda.ols(case["formula"], data, weights=case["weights"], covariance="classical")
    expected = case["prediction"]
    answers = fit.predict(data[expected["rows"]], weights=case["weights"])
    names = {"predicted": "fit", "lower": "pi_lower", "upper": "pi_upper"}
    for ours, theirs in (names | {"mean_lower": "ci_lower", "mean_upper": "ci_upper"}).items():
        assert_allclose(answers[ours], expected[theirs], rtol=1e-9)


def test_a_missing_predictor_gives_a_missing_answer(survey):
    fit = unioda.ols("y ~ a", survey())
    rows = pl.DataFrame({"a": [1, np.nan, None, 4]}, strict=False)
    assert fit.predict(rows).null_count().row(0) == (2,) * 6
    assert np.isnan(fit.scores(rows)).tolist() == [False, True, True, False]
    assert fit.predict(rows[:0]).shape == (0, 6)


def test_a_coded_weight_gives_no_interval_for_its_case(survey):
    fit = unioda.ols("y ~ a", survey(), weights="w", missing={"w": 99})
    answers = fit.predict(pl.DataFrame({"a": [1.0, 1.0], "w": [2.0, 99.0]}), weights="w")
    assert answers["lower"].is_null().to_list() == [False, True]
    assert answers["predicted"].null_count() == 0


@pytest.mark.parametrize("formula", ["y ~ a * g + I(2 * a)", "y ~ 1", "y ~ a - 1"])
def test_a_restored_regression_predicts_and_prints_alike(survey, formula):
    data = survey()
    fit = unioda.ols(formula, data, weights="w")
    saved = json.dumps(fit.to_dict(), allow_nan=False)
    assert str(data["y"][0]) not in saved
    for restored in Regression.from_dict(json.loads(saved)), pickle.loads(pickle.dumps(fit)):
        assert restored.predict(data).equals(fit.predict(data))
        assert restored.to_dict() == fit.to_dict()
        assert str(restored) == str(fit)
    assert max(map(len, str(fit).splitlines())) <= 80


@pytest.mark.parametrize("junk", ["text", [[1], 2], {"a": 1}, -(10**400), True])
def test_damage_to_a_saved_regression_is_refused_or_harmless(survey, junk):
    data = survey(20)
    saved = unioda.ols("y ~ a + g", data).to_dict()
    damaged = [saved | {key: junk} for key in saved]
    damaged += [saved | {"geometry": saved["geometry"] | {key: junk}} for key in saved["geometry"]]
    refused = 0
    for one in damaged:
        try:
            restored = Regression.from_dict(one)
        except InputError:
            refused += 1
        else:
            assert restored.predict(data).height == 20
            assert "Coefficients" in str(restored)
    assert refused >= len(damaged) - 5
