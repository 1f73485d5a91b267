"""What a design with collinear columns can and cannot estimate."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError
from unioda.regression.result import Regression

NESTED = {"region": [*"NNNNSSSS"], "site": [*"aabbccdd"], "y": [1, 2, 4, 5, 3, 5, 8, 9]}


@pytest.mark.parametrize("formula", ["y ~ region + site", "y ~ site + region"])
def test_a_term_that_a_nested_one_explains_has_no_test(formula):
    tests = unioda.ols(formula, NESTED, covariance="classical").term_tests.sort("term")
    assert tests["df"].to_list() == [0, 2]
    assert tests["f"].to_list() == [None, pytest.approx(29.25 / 2 / (3.5 / 4))]
    assert unioda.ols(formula, NESTED).term_tests.sort("term")["p_value"][0] is None


@pytest.mark.parametrize(
    "terms",
    [["g", "a", "north"], ["north", "g", "a"], ["a", "b", "I(1000 * a + 1e6)", "g"], ["g", "pair"]],
    ids=str,
)
def test_each_term_is_tested_by_dropping_it(survey, terms):
    data = survey().with_columns(north=pl.col("g") == "north", pair=pl.format("{}{}", "g", "k"))
    fit = unioda.ols(f"y ~ {' + '.join(terms)}", data, covariance="classical")
    for term, df, change in fit.term_tests["term", "df", "r2_change"].rows():
        without = unioda.ols(f"y ~ {' + '.join(t for t in terms if t != term)}", data)
        assert df == fit.df_model - without.df_model
        assert change == pytest.approx(fit.r2 - without.r2, abs=1e-12)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ b + a", "y ~ a + b - 1"])
@pytest.mark.parametrize("estimator", [None, "huber", "lts"])
def test_a_row_off_the_training_plane_is_refused(survey, formula, estimator):
    data = survey(60).with_columns(b=2 * pl.col("a"))
    fit = unioda.ols(formula, data)
    if estimator:
        fit = unioda.robust(formula, data, estimator=estimator, resamples=0)
    rows = pl.DataFrame({"a": [1e9, None, 1], "b": [2e9, 1, 12]})
    for model in fit, Regression.from_dict(json.loads(json.dumps(fit.to_dict()))):
        for call in model.scores, model.predict:
            with pytest.raises(InputError, match="row 3 cannot be estimated"):
                call(rows)
        assert np.isnan(model.scores(rows, unseen="null")).tolist() == [False, True, True]
        assert model.predict(rows, unseen="null")[2].null_count().row(0) == (1,) * 6


@pytest.mark.parametrize("empty", [("east", 1), ("north", 1), ("south", 3)])
def test_an_empty_cell_cannot_be_predicted_and_the_others_get_their_means(survey, empty):
    data = survey().with_columns(gone=(pl.col("g") == empty[0]) & (pl.col("k") == empty[1]))
    training = data.filter(~pl.col("gone"))
    fit = unioda.ols("y ~ g * C(k)", training)
    means = data.select(pl.when(~pl.col("gone")).then(pl.col("y").mean().over("g", "k")))
    assert_allclose(fit.scores(data, unseen="null"), means.to_series().to_numpy())
    assert fit.interaction("g:C(k)")["predicted"].null_count() == 1
    with pytest.raises(InputError, match="cannot be estimated"):
        fit.stability(data)


def test_training_rows_pass_however_badly_scaled(survey):
    data = survey(3000).with_columns(
        year=2000 + pl.int_range(3000) % 20, north=pl.col("g") == "north"
    )
    data = data.with_columns(start=1.7e9 + 1e5 * pl.col("a"), near=pl.col("c") + 1e-8 * pl.col("d"))
    data = data.with_columns(end=pl.col("start") + pl.col("b"))
    fit = unioda.ols("y ~ year + I(year**2) + g + north + start + end + b", data)
    assert fit.collinear == ("north[True]", "b")
    assert np.isfinite(fit.scores(data)).all()
    rough = unioda.robust("y ~ c + near", data, estimator="huber")
    assert rough.collinear == ("near",)
    assert np.isfinite(rough.scores(data)).all()


def test_an_unseen_category_can_give_a_missing_answer(survey):
    fit, rows = unioda.ols("y ~ g", survey()), {"g": ["east", "west"]}
    assert np.isnan(fit.scores(rows, unseen="null")).tolist() == [False, True]
    with pytest.raises(InputError, match="never saw"):
        fit.scores(rows)
