import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import unioda
from unioda import InputError
from unioda.regression import residual_tests


def concerns(data, formula="y ~ a * b + g", **options):
    checks = unioda.ols(formula, data, **options).diagnostics().checks
    return dict(checks.filter("concern")["check", "reading"].rows())


@pytest.mark.parametrize("name", ["duncan", "airquality", "states"])
def test_diagnostics_match_r(published, name):
    case, data = published("ols", name)
    fit = unioda.ols(case["formula"], data, weights=case["weights"], covariance="classical")
    found, first = fit.diagnostics(), case["first10"]
    columns = {"row": "rows", "residual": "residual", "leverage": "hat"}
    columns |= {"standardised": "studentised_internal", "studentised": "studentised_external"}
    for ours, theirs in (columns | {"cooks_distance": "cooks_d"}).items():
        assert_allclose(found.rows[ours][:10], first[theirs], rtol=1e-9)
    assert_allclose(found.vif["vif"], case["vif"], rtol=1e-9)
    by_term = found.vif.unique("term", maintain_order=True)["gvif"]
    assert_allclose(by_term, case["gvif"]["gvif"] if case["gvif"] else case["vif"], rtol=1e-9)
    spread = case["breusch_pagan"]
    expected = {
        "breusch_pagan": (spread["statistic"], spread["p"]),
        "normality": tuple(case["shapiro_wilk"].values()),
    }
    if "unstudentised_p" in spread:
        original = spread["unstudentised_statistic"], spread["unstudentised_p"]
        expected["breusch_pagan_original"] = original
    statistic, *p_value = case["durbin_watson"].values()
    assert found.check("durbin_watson")["statistic"] == pytest.approx(statistic, rel=1e-9)
    # R has no p-value under weights, and simulation contradicts its 0.359 for airquality.
    if name == "duncan":
        expected["durbin_watson"] = statistic, *p_value
    for check, values in expected.items():
        row = found.check(check)
        assert_allclose([row["statistic"], row["p_value"]], values, rtol=1e-6, err_msg=check)


def test_the_durbin_watson_p_value_matches_simulation(published):
    case, data = published("ols", "airquality")
    fit = unioda.ols(case["formula"], data)
    found, q = fit.diagnostics().check("durbin_watson"), np.linalg.qr(fit.sample.design.x).Q
    errors = np.random.default_rng(0).normal(size=(50_000, fit.n))
    errors -= errors @ q @ q.T
    simulated = np.sum(np.diff(errors) ** 2, axis=1) / np.sum(errors**2, axis=1)
    assert found["p_value"] == pytest.approx(np.mean(simulated < found["statistic"]), abs=0.006)


def test_large_samples_get_jarque_bera(survey):
    found = unioda.ols("y ~ a * b + g", survey(6000)).diagnostics()
    row = found.check("normality")
    assert_allclose([row["statistic"], row["p_value"]], stats.jarque_bera(found.rows["residual"]))


def test_the_two_durbin_watson_p_values_agree_where_they_meet(survey, monkeypatch):
    fit = unioda.ols("y ~ a * b + g", survey(500).sort("a"))
    exact = fit.diagnostics().check("durbin_watson")["p_value"]
    monkeypatch.setattr(residual_tests, "EXACT_DURBIN_WATSON_ROWS", 0)
    assert fit.diagnostics().check("durbin_watson")["p_value"] == pytest.approx(exact, abs=3e-4)


def test_mahalanobis_distance_is_from_the_predictors_mean(survey):
    data = survey()
    centred = data["a", "b", "c"].to_numpy() - data["a", "b", "c"].mean().to_numpy()
    expected = np.sum(centred @ np.linalg.inv(np.cov(centred.T)) * centred, axis=1)
    assert_allclose(unioda.ols("y ~ a + b + c", data).diagnostics().rows["mahalanobis"], expected)


def test_the_smoother_follows_a_curve(survey):
    data = survey(5000).with_columns(y=pl.col("y") + (pl.col("d") > 0) * pl.col("d") * 4)
    found = unioda.ols("y ~ a * b + g + d", data, covariance="classical").diagnostics()
    line = found.smoother("d").filter(pl.col("x").abs() > 1)
    assert_allclose(line["residual"], 2 * line["x"].abs() - 2 * np.sqrt(2 / np.pi), atol=0.3)
    assert found.smoother()["x"].is_sorted()
    squared = unioda.ols(
        "y ~ a * b + g + d + I(d**2)", data, covariance="classical"
    ).coefficients.filter(pl.col("term").str.starts_with("I("))
    assert found.curvature.filter(term="d")["statistic"][0] == pytest.approx(squared["t"][0] ** 2)


def test_each_fault_is_read_as_a_concern(survey):
    data, y, first = survey(400), pl.col("y"), pl.int_range(pl.len()) == 6
    assert "bend along" in concerns(data.with_columns(y + pl.col("b") ** 2))["linearity"]
    assert (
        "allow for it"
        in concerns(data.with_columns(y + pl.col("d") * pl.col("a").exp()))["breusch_pagan"]
    )
    assert "normality" in concerns(data.with_columns(y + pl.col("d").exp()))
    assert "durbin_watson" in concerns(data.with_columns(y + pl.col("d").cum_sum()))
    twin = data.with_columns(c=pl.col("a") + 0.1 * pl.col("d"))
    assert "determine a, c" in concerns(twin, "y ~ a + b + c")["vif"]
    wild = concerns(data.with_columns(y + first * 30, pl.col("b") - first * 15), "y ~ a + b")
    assert all(
        "row 6" in wild[name] for name in ("outliers", "leverage", "influence", "mahalanobis")
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_sound_data_seldom_raises_a_concern(survey, weights):
    raised = [name for seed in range(40) for name in concerns(survey(150, seed), weights=weights)]
    for name in "linearity", "breusch_pagan", "normality", "durbin_watson", "outliers":
        assert raised.count(name) <= 6, name


def test_counts_are_repeated_rows(survey):
    data = survey()
    counted = unioda.ols("y ~ a + b + g", data, counts="k").diagnostics().checks
    repeated = unioda.ols("y ~ a + b + g", data[np.repeat(np.arange(200), data["k"])]).diagnostics()
    ordered = pl.col("check") == "durbin_watson"
    assert counted.filter(ordered)["statistic"][0] is None
    for name in "statistic", "p_value":
        assert_allclose(counted.filter(~ordered)[name], repeated.checks.filter(~ordered)[name])


def test_a_row_with_leverage_one_is_flagged_and_has_no_residual():
    data = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1, 2, 2, 4, 5], "last": [0, 0, 0, 0, 1]})
    found = unioda.ols("y ~ x + last", data).diagnostics()
    assert found.rows["leverage", "residual", "studentised", "flagged"].row(4) == (
        1,
        None,
        None,
        True,
    )
    assert "row 4 (leverage 1)" in found.check("leverage")["reading"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "formula", ["y ~ 1", "y ~ g", "y ~ a - 1", "y ~ a + I(2 * a)", "k ~ g * a"]
)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "k"}], ids=["plain", "both"])
def test_every_kind_of_model_prints_and_saves(survey, formula, options):
    fit = unioda.ols(formula, survey(30), **options)
    for result in fit.diagnostics(), fit.stability():
        assert max(map(len, str(result).splitlines())) <= 80
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert fit.diagnostics().smoother()["residual"].is_finite().all()


def test_diagnostics_need_rows_and_residuals(survey):
    with pytest.raises(InputError, match="needs the rows"):
        unioda.ols("y ~ a", survey()).without_rows().diagnostics()
    with pytest.raises(InputError, match="no residuals"):
        unioda.ols("a ~ I(2 * a + b) + b", survey()).diagnostics()


def test_the_printed_row_is_the_row_of_the_frame(survey):
    data = survey(100)
    data[41, "y"] = 500
    found = unioda.ols("y ~ a + b", data).diagnostics()
    assert found.unusual()["row"][0] == 41
    assert found.table("unusual", format="text").split("-\n")[2].split()[0] == "41"


def test_inflation_is_measured_about_the_means_when_categories_replace_the_intercept():
    data = {"g": [*"aaabbbccc"], "x": [1, 4, 2, 5, 3, 8, 6, 9, 7], "y": [1, 3, 2, 6, 4, 5, 9, 7, 9]}
    vif = unioda.ols("y ~ g + x - 1", data).diagnostics().vif
    assert vif.filter(term="x")["vif"][0] == pytest.approx(2.727, abs=5e-4)


@pytest.mark.parametrize("most", [2.0, -1, "2", None])
def test_the_number_of_unusual_rows_must_be_whole(survey, most):
    with pytest.raises(InputError, match="most must be a whole number"):
        unioda.ols("y ~ a", survey()).diagnostics().unusual(most=most)


def test_flagged_rows_are_named_by_the_users_own_column(survey):
    data = survey(100)["y", "a", "b"].with_columns(name=pl.format("P{}", pl.int_range(100)))
    data[0, "a"], data[41, "y"], data[41, "a"] = None, 500, 12
    found = unioda.ols("y ~ .", data, id="name").diagnostics()
    assert found.unusual()["row", "id"].row(0) == (41, "P41")
    assert "id P41" in found.check("outliers")["reading"]
    for result in (
        unioda.leverage_points("y ~ .", data, id="name"),
        unioda.robust_check("y ~ .", data, id="name", estimators="mm"),
        unioda.robust("y ~ .", data, id="name", estimator="adjusted_m", resamples=0),
        unioda.build_model("y ~ .", data, id="name"),
    ):
        assert "P41" in str(result)
