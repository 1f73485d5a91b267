import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError

FORMULA = "y ~ a + b + c + d + g"


@pytest.fixture(scope="module")
def data(survey):
    return survey(400).with_columns(d=pl.when(pl.col("d") < 2).then("d"))


@pytest.fixture(scope="module")
def built(data):
    return unioda.build_model(FORMULA, data)


def test_the_stages_find_the_true_model(built, data):
    assert {"a", "b", "g", "center(a):center(b)"} <= set(built.terms)
    assert built.candidates["missing"].to_list() == [0, 0, 0, data["d"].null_count(), 0]
    assert built.checks.check("linearity")["concern"]
    assert built.screening.agreement.filter(term="a")["votes"][0] == 7
    assert built.steps["stage"].unique(maintain_order=True).to_list() == [1, 2, 3, 4, 5]
    refit = unioda.ols(built.formula, data.drop_nulls())
    assert_allclose(built.regression.estimates, refit.estimates)
    assert built.regression.selection
    assert max(map(len, str(built).splitlines())) <= 80
    assert json.loads(json.dumps(built.to_dict(), allow_nan=False))["formula"] == built.formula


def test_the_screens_are_those_of_the_separate_calls(built, data):
    proposed = dict(built.screening.models["method", "terms"].rows())
    assert proposed["aic"] == unioda.best_subsets(FORMULA, data).sort("aic")["terms"][0].to_list()
    for method, direction in ("forward",) * 2, ("backward",) * 2, ("stepwise", "both"):
        assert tuple(proposed[method]) == unioda.stepwise(FORMULA, data, direction=direction).terms


def test_the_analyst_can_add_and_drop_and_carry_on(built):
    later = built.drop("b", reason="Too costly.").add("log(w)").add("c:k").drop("g:a")
    assert {"a", "log(w)", "c", "k", "c:k"} <= set(later.terms)
    assert not {"b", "center(a):center(b)", "center(a):g"} & set(later.terms)
    assert later.regression.n == built.regression.n
    assert later.steps[: len(built.steps)].equals(built.steps)
    assert later.steps.filter(stage=0)["round", "action", "term", "reason"].row(0) == (
        2,
        "drop",
        "b",
        "Too costly.",
    )
    assert "center(a):center(b)" in later.add("b").terms
    assert "b" in built.terms
    with pytest.raises(InputError, match="no candidate term 'e'"):
        built.drop("e")
    with pytest.raises(InputError, match="weight"):
        built.add("weight")


def test_purposeful_steps_keep_a_confounder():
    rng = np.random.default_rng(0)
    a, e, noise = (
        np.linalg.qr(np.column_stack([np.ones(100), rng.normal(size=(100, 3))])).Q.T[1:] * 10
    )
    # Beside a, the twin has t = 1.2: enough for adjusted R², and too little for p < .20.
    data = pl.DataFrame({"y": 1.3 * a + 0.12 * e + noise, "a": a, "twin": a + 0.35 * e})
    steps = unioda.build_model("y ~ a + twin", data, interactions=False).steps
    assert steps.filter(action="keep")["segment", "term"].rows() == [("C", "twin")]


def test_many_predictors_get_a_shortlist_of_interactions():
    x = np.random.default_rng(0).normal(size=(500, 13))
    x[:, 0] += x[:, 1:].sum(axis=1) + x[:, 11] * x[:, 12]
    built = unioda.build_model("column_0 ~ .", pl.DataFrame(x))
    assert "Of 66 interactions" in built.steps.filter(action="shortlist")["reason"][0]
    assert "center(column_11):center(column_12)" in built.terms


def test_too_many_candidates_skip_best_subsets():
    x = np.random.default_rng(0).normal(size=(300, 53))
    built = unioda.build_model("column_0 ~ .", pl.DataFrame(x), interactions=False)
    assert built.screening.subsets is None
    assert "up to 50 candidate terms" in str(built)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "k"}, {"force": "d"}], ids=str)
def test_a_model_may_end_with_no_terms_but_the_forced(survey, options):
    built = unioda.build_model("b ~ c + d", survey(60), alpha=0.01, **options)
    assert built.terms == (("d",) if "force" in options else ())
    assert "No interactions were tried" in str(built)


def test_an_interaction_plot_shows_the_models_predictions(survey):
    data = survey()
    fit = unioda.ols("y ~ g * a + b", data)
    lines = fit.interaction("a:g")
    rows = lines.select(a="x", g="line", b=data["b"].mean())
    assert_allclose(lines["predicted"], fit.scores(rows))
    assert lines["line"].n_unique() == 3


def test_products_are_centred_so_that_the_origin_changes_no_slope(built, data):
    moved = unioda.build_model(FORMULA, data.with_columns(pl.col("a", "b") + 100))
    assert moved.terms == built.terms
    assert_allclose(moved.regression.estimates[1:], built.regression.estimates[1:], rtol=1e-7)
    assert not moved.diagnostics.check("vif")["concern"]


def test_a_centred_product_is_plotted_in_the_units_of_its_predictors(survey):
    data = survey().with_columns(pl.col("a", "b") + 50)
    raw = unioda.ols("y ~ a * b + c", data).interaction("a:b")
    fit = unioda.ols("y ~ a + b + c + center(a):center(b)", data)
    for term in "a:b", "center(a):center(b)":
        assert_allclose(fit.interaction(term)["x", "predicted"], raw["x", "predicted"])


def test_stability_repeats_the_selection(built):
    assert built.stability.shrinkage["stable"].to_list()[:2] == [None, True]
    # One split of 400 rows is noisy, and finds even the true model unstable about one time in four.
    assert sum(built.regression.stability(seed=seed).stable for seed in range(5)) >= 3
    verdicts = []
    for seed in range(6):
        values = np.random.default_rng(seed).normal(size=(500, 7))
        verdicts.append(unioda.build_model("column_0 ~ .", pl.DataFrame(values)).stability.stable)
    assert not any(verdicts)


def test_stability_is_of_the_data_as_it_was(survey):
    columns = survey().to_dict(as_series=False)
    first, second = (unioda.build_model("y ~ a + b", columns) for _ in range(2))
    expected = first.stability.shrinkage
    columns["a"].reverse()
    assert pickle.loads(pickle.dumps(second)).stability.shrinkage.equals(expected)


@pytest.mark.parametrize("smaller", [1, 2, 100])
def test_a_model_of_two_clusters_has_plain_data(survey, smaller):
    data = survey().with_columns(site=pl.int_range(200) < smaller)
    built = unioda.build_model("y ~ a + b + g", data, clusters="site")
    assert built.to_dict()["terms"] == list(built.terms)
