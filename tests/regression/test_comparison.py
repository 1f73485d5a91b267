import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError


@pytest.mark.parametrize("name", ["duncan", "airquality", "states"])
def test_the_partial_f_test_matches_r(published, name):
    case, data = published("ols", name)
    expected, options = case["partial_f"], {"weights": case["weights"], "covariance": "classical"}
    result = unioda.compare(expected["reduced"], case["formula"], data, **options)
    assert [(fit.n, fit.dropped) for fit in result.models] == [
        (case["n"], len(case["dropped_rows"]))
    ] * 2
    assert list(result.tests["df", "df_residual"].row(0)) == expected["df"]
    found = [result.f, result.p_value, result.r2_change]
    assert_allclose(found, [expected["f"], expected["p"], expected["r2_change"]], rtol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
def test_one_added_column_gives_the_square_of_its_t(survey, weights):
    small, large = (
        unioda.ols(f, survey(), weights=weights) for f in ("y ~ a + g", "y ~ a + g + d")
    )
    expected = large.coefficients["t"][-1] ** 2
    assert unioda.compare(small, large).f == pytest.approx(expected)
    assert unioda.compare([large, small]).f == pytest.approx(expected)
    assert large.term_tests["f"][-1] == pytest.approx(expected)


def test_nesting_is_of_what_the_models_can_fit_and_not_of_their_names(survey):
    assert unioda.compare("y ~ k", "y ~ C(k)", data=survey()).tests["df"][0] == 1
    rivals = unioda.compare(["y ~ a", "y ~ b + c"], survey())
    assert rivals.f is None
    assert "neither is nested" in str(rivals)
    assert rivals.coefficients["model_2"].is_null().to_list() == [False, True, False, False]


def test_fits_to_other_rows_stand_side_by_side_untested(survey):
    result = unioda.compare(unioda.ols("y ~ a", survey()), unioda.ols("y ~ a + b", survey(seed=1)))
    assert result.tests.is_empty()
    assert "SEE%" in result.notes[0]
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["fits"]) == 2


def test_blocks_add_up_to_the_whole_model(survey):
    data = survey().with_columns(d=pl.when(pl.col("d") < 1).then("d"))
    result = unioda.hierarchical("y", ["a + g", ["b", "d"], "a:b"], data)
    whole, first = unioda.ols("y ~ a * b + g + d", data), unioda.ols("y ~ a + g", data.drop_nulls())
    assert result.tests["df"].to_list() == [3, 2, 1]
    assert result.tests["r2_change"].sum() == pytest.approx(whole.r2)
    assert result.tests["f"][0] == pytest.approx(first.f)
    assert max(map(len, str(result).splitlines())) <= 80


def test_the_anova_table_splits_the_total(survey):
    data = survey()
    fit = unioda.ols("y ~ a * b + g", data, covariance="classical")
    table, y = fit.anova, data["y"].to_numpy()
    parts = [fit.scores(data) - y.mean(), y - fit.scores(data), y - y.mean()]
    assert_allclose(table["sum_of_squares"], [np.sum(part**2) for part in parts])
    assert table["df"].to_list() == [5, 194, 199]
    assert table["f"][0] == pytest.approx(table["mean_square"][0] / table["mean_square"][1])
    assert fit.term_tests["term"].to_list() == ["g", "a:b"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariance": "classical"},
        {"clusters": "site"},
        {"clusters": "site", "covariance": "CR3"},
    ],
    ids=str,
)
def test_comparing_models_is_the_test_of_the_term_between_them(survey, options):
    data = survey().with_columns(site=pl.int_range(200) % 25)
    term = unioda.ols("y ~ a * b + g", data, **options).term_tests[0, 2:]
    both = unioda.compare("y ~ a * b", "y ~ a * b + g", data, **options)
    assert_allclose(both.tests[term.columns], term, rtol=1e-9)


@pytest.mark.parametrize(
    ("models", "message"),
    [(["y ~ a"], "at least two"), (["y ~ a", "y ~ b"], "their data"), ([], "at least two")],
)
def test_incomplete_requests_are_refused(models, message):
    with pytest.raises(InputError, match=message):
        unioda.compare(*models)
