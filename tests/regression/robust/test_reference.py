"""Against R's MASS, robustbase and quantreg, SciPy, and exhaustive searches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import unioda

# Direct figures agree to rounding, and iterated ones to their stopping rules.
DIRECT, ITERATED = 1e-9, 1e-6


@pytest.fixture(scope="module", params=["stackloss", "starscyg", "hbk"])
def case(request, published):
    found, data = published("robust", request.param)
    formula = f"{found['response']} ~ {' + '.join(found['predictors'])}"
    return found | {"formula": formula, "data": data}


def fit(case, estimator, **options):
    return unioda.robust(case["formula"], case["data"], estimator=estimator, resamples=0, **options)


def test_theil_sen_matches_scipy(case):
    for expected in case["theil_sen"]:
        line = fit(case | {"formula": f"{case['response']} ~ {expected['predictor']}"}, "theil_sen")
        assert line.exact
        assert_allclose(line.estimates, [expected["intercept_joint"], expected["slope"]], DIRECT)
        assert_allclose(line.rank_interval, [expected["ci_lower"], expected["ci_upper"]], DIRECT)


def test_least_absolute_values_matches_quantreg(case):
    result = fit(case, "lad")
    assert result.exact
    assert_allclose(result.loss, case["lad"]["objective"], DIRECT)
    assert_allclose(result.estimates, case["lad"]["coef"], DIRECT)


@pytest.mark.parametrize("estimator", ["lts", "lta", "lms"])
def test_trimmed_fits_reach_the_least_loss(case, estimator):
    for expected in [case["lms_global"]] if estimator == "lms" else case[estimator]:
        result = fit(case, estimator, h=expected["h"])
        assert result.h == expected["h"]
        assert_allclose(result.loss, expected["objective"], DIRECT)
        assert result.exact or not expected.get("proven_optimal", True)


def test_the_search_alone_finds_least_trimmed_squares(case):
    for expected in case["lts"]:
        result = fit(case, "lts", h=expected["h"], exact=False)
        assert not result.exact
        assert result.loss <= expected["objective"] * (1 + DIRECT)


@pytest.mark.parametrize("estimator", ["huber", "bisquare", "mm"])
def test_m_estimators_match_mass_and_robustbase(case, estimator):
    result, expected = fit(case, estimator, covariance="classical"), case[estimator]
    assert result.converged
    assert_allclose(result.estimates, expected["coef"], ITERATED)
    assert_allclose(result.std_errors, expected["se"], ITERATED)
    assert_allclose(result.scale, expected.get("scale") or expected["s_scale"], ITERATED)
    if estimator == "mm":
        assert_allclose(result.s_estimates, expected["s_coef"], ITERATED)


def test_winsorized_regression_matches_wilcox(case):
    result, expected = fit(case, "winsorized"), case["winsorized"]
    assert result.converged
    # winreg stops short of the solution, after 20 rounds or at a step of 1e-4.
    assert_allclose(result.estimates, expected["winreg_coef"], rtol=1e-4, atol=5e-4)
    one_step = fit(case, "winsorized", iterations=0)
    assert_allclose(one_step.estimates, expected["one_step_coef"], DIRECT)


@pytest.mark.parametrize(
    ("drop", "key"), [(None, "drop_bad_leverage"), ("outliers", "drop_regression_outliers")]
)
def test_adjusted_m_drops_the_same_rows(case, drop, key):
    result, expected = fit(case, "adjusted_m", drop=drop), case["adjusted_m"][key]
    assert list(result.excluded_rows) == expected["zero_weight_rows"]
    assert_allclose(result.estimates, expected["coef"], ITERATED)
    assert_allclose(result.scale, expected["scale"], ITERATED)


@pytest.mark.parametrize("case", ["starscyg"], indirect=True)
def test_the_deepest_line_is_the_mean_of_the_deepest(case):
    result = fit(case, "deepest")
    assert result.depth == case["depth"]["max_depth"]
    assert_allclose(result.estimates, case["depth"]["mean_over_lines"], DIRECT)


def test_leverage_points_match_robustbase(case):
    result, expected = unioda.leverage_points(case["formula"], case["data"]), case["leverage"]
    assert result.good == expected["good_leverage_rows"]
    assert result.bad == expected["bad_leverage_rows"]
    assert result.vertical == expected["vertical_outlier_rows"]
    assert_allclose(result.distance_cutoff, expected["distance_cutoff"], DIRECT)
    assert_allclose(result.points["distance"], expected["robust_distance"], ITERATED)
    assert_allclose(result.points["residual"], expected["std_residual"], ITERATED)
    assert_allclose(result.coefficients["estimate"], case["lts"][0]["reweighted_coef"], DIRECT)


@pytest.mark.parametrize("case", ["starscyg", "hbk"], indirect=True)
def test_the_check_blames_the_known_bad_leverage_points(case):
    result = unioda.robust_check(case["formula"], case["data"], estimators="mm")
    assert result.differs
    assert result.explained
    assert np.isin(case["leverage"]["bad_leverage_rows"], result.rows["row"]).all()
