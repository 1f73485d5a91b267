"""Least squares under clusters and strata."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import InputError
from unioda.data.design import build_design
from unioda.data.units import Sampling
from unioda.regression.result import Regression
from unioda.regression.selection.searches import Selector

# svyglm and regTermTest of survey 4.1-1, with nest=TRUE and survey.lonely.psu="adjust": the
# residual df; four errors, the third coefficient's p, the overall F, and the factor's F and p.
SVYGLM = {
    "clusters": (
        43,
        [
            11.4471438,
            0.872785714,
            5.20506479,
            5.15507991,
            0.521919834,
            14.3856454,
            0.63842168,
            0.53305718,
        ],
    ),
    "strata": (
        108,
        [
            10.1810003,
            0.809452681,
            5.71833231,
            6.31239878,
            0.557946067,
            17.0917766,
            0.484954996,
            0.617059182,
        ],
    ),
    "weights": (
        112,
        [
            9.83218792,
            0.822641115,
            6.23649846,
            6.7006086,
            0.591957598,
            18.5856668,
            0.576848454,
            0.563325491,
        ],
    ),
    "all": (
        39,
        [
            10.2670556,
            0.795776103,
            5.51075837,
            5.37907075,
            0.546490756,
            20.0270823,
            0.740884489,
            0.483281239,
        ],
    ),
    "lonely": (
        30,
        [
            11.5343119,
            0.822220959,
            5.22289477,
            4.79243871,
            0.525834661,
            19.2197493,
            0.887487148,
            0.422221848,
        ],
    ),
}
DESIGNS = {
    "clusters": {"clusters": "run"},
    "strata": {"strata": "Month"},
    "weights": {"weights": "w"},
    "all": {"clusters": "spell", "strata": "Month", "weights": "w"},
    "lonely": {"clusters": "lone", "strata": "Month", "weights": "w"},
}
FORMULA = "Ozone ~ Wind + C(third)"


@pytest.fixture(scope="module")
def air(r_data):
    """Spells of three days, whose numbers repeat each month. Some have no ozone reading at all."""
    day, month = pl.col("Day"), pl.col("Month")
    spell = (day - 1) // 3
    return r_data("airquality").with_columns(
        spell=spell,
        run=month * 100 + spell,
        lone=spell * (month != 9),
        third=day % 3,
        w=pl.col("Temp") - 50,
    )


def sites(rows=240, size=8, seed=0):
    """`a` varies within the sites and `between` only between them. Only `a` has an effect."""
    rng = np.random.default_rng(seed)
    site = np.arange(rows) // size
    level, between = rng.normal(size=(2, site[-1] + 1))[:, site]
    a, noise = rng.normal(size=(2, rows))
    columns = {"a": a, "between": between, "site": site, "w": rng.uniform(1, 3, rows)}
    return pl.DataFrame({"y": a + level + noise, **columns})


@pytest.mark.parametrize("name", SVYGLM)
def test_errors_tests_and_degrees_of_freedom_are_those_of_svyglm(air, name):
    fit = unioda.ols(FORMULA, air, covariance="survey", **DESIGNS[name])
    (df, expected), factor = SVYGLM[name], fit.term_tests.row(1, named=True)
    assert fit.df_residual == fit.f_df2 == factor["f_df2"] == df
    found = [*fit.std_errors, fit.coefficients["p_value"][2], fit.f, factor["f"], factor["p_value"]]
    assert_allclose(found, expected, rtol=1e-7)
    assert any("only one cluster" in note for note in fit.notes) == (name == "lonely")


@pytest.mark.parametrize("name", ["strata", "all"])
def test_blocks_share_the_design_of_the_model_that_drops_most(air, name):
    blocks = unioda.hierarchical("Wind", ["Temp", "Ozone"], air, **DESIGNS[name])
    gaps = air.with_columns(Wind=pl.when(pl.col("Ozone").is_not_null()).then("Wind"))
    alone = unioda.ols("Wind ~ Temp", gaps, **DESIGNS[name])
    assert_allclose(blocks.models[0].std_errors, alone.std_errors, rtol=1e-10)
    assert blocks.tests["p_value"][0] == pytest.approx(alone.p_value)


@pytest.mark.parametrize("size", [2, 3, 4, 12])
def test_press_and_cr3_are_those_of_refitting_without_each_cluster(size):
    data = sites(60, size)
    fit = unioda.ols("y ~ a + between", data, weights="w", clusters="site")
    press, changes = 0, []
    for part in data.partition_by("site"):
        others = unioda.ols(
            fit.formula, data.filter(pl.col("site") != part["site"][0]), weights="w"
        )
        press += part["w"].to_numpy() @ (part["y"].to_numpy() - others.scores(part)) ** 2
        changes.append(others.estimates - fit.estimates)
    assert fit.press == pytest.approx(press / data["w"].mean(), rel=1e-9)
    assert_allclose(fit.std_errors, np.linalg.norm(changes, axis=0), rtol=1e-9)


@pytest.mark.parametrize("covariance", ["auto", "survey"])
@pytest.mark.parametrize("option", ["clusters", "strata"])
def test_counts_are_repeated_rows_in_any_order(option, covariance):
    data = sites().with_columns(k=pl.int_range(240) % 3 + 1)
    repeated = data[np.repeat(np.arange(240), data["k"])].reverse()
    options = {option: "site", "weights": "w", "covariance": covariance}
    counted = unioda.ols("y ~ a + between", data, counts="k", **options)
    expected = unioda.ols("y ~ a + between", repeated, **options)
    assert_allclose(counted.coefficients[1:, 1:], expected.coefficients[1:, 1:], rtol=1e-8)
    assert counted.press == pytest.approx(expected.press)


def test_what_lies_in_one_cluster_gets_no_test_and_no_press():
    data = sites().with_columns(first=pl.col("site") == 0)
    fit = unioda.ols("y ~ a + first", data, clusters="site")
    assert fit.coefficients["p_value"].is_null().to_list() == [False, False, True]
    assert fit.p_value == pytest.approx(fit.coefficients["p_value"][1])
    assert "8 cases cannot be predicted from the other clusters" in fit.notes[0]
    fixed = unioda.ols("y ~ a + C(site)", data, clusters="site")
    assert fixed.press is None
    assert fixed.coefficients.drop_nulls("p_value")["term"].to_list() == ["a"]


def test_the_default_tests_hold_their_level_on_few_unequal_clusters():
    rejected = {"auto": [], "survey": []}
    sizes = np.geomspace(1, 30, 12).round().astype(int)
    site = np.repeat(np.arange(12), sizes)
    for seed in range(200):
        rng = np.random.default_rng(seed)
        y, x, z = rng.normal(size=(3, 12))[:, site] + rng.normal(size=(3, len(site)))
        data = {"y": y, "x": x, "z": z, "site": site}
        for covariance, runs in rejected.items():
            fit = unioda.ols("y ~ x + z", data, clusters="site", covariance=covariance)
            runs.append([(p or 1) <= 0.05 for p in (fit.coefficients["p_value"][1], fit.p_value)])
    assert np.mean(rejected["auto"], axis=0).max() <= 0.06
    assert np.mean(rejected["survey"], axis=0).min() > 0.08


def test_too_few_clusters_get_no_survey_test():
    fit = unioda.ols("y ~ a + between + w", sites(24), clusters="site", covariance="survey")
    assert (fit.df_residual, fit.f) == (0, None)
    assert "too few clusters" in str(fit)


@pytest.mark.parametrize("call", [unioda.ols, unioda.stepwise, unioda.build_model])
@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_errors_that_would_ignore_the_design_are_refused(call, covariance):
    with pytest.raises(InputError, match="cannot honour clusters="):
        call("y ~ a", sites(), strata="site", covariance=covariance)


def test_a_saved_design_prints_and_predicts_alike(air):
    fit = unioda.ols(FORMULA, air, **DESIGNS["all"])
    restored = Regression.from_dict(json.loads(json.dumps(fit.to_dict(), allow_nan=False)))
    assert "116 cases in 47 clusters and 5 strata" in str(restored) == str(fit)
    assert restored.predict(air).equals(fit.predict(air))


def test_selection_lets_in_little_noise_that_varies_only_between_clusters():
    entered = []
    for seed in range(40):
        data, formula = sites(1000, 25, seed), "y ~ a + between"
        walks = [{}, {"clusters": "site"}, {"clusters": "site", "criterion": "aic"}]
        found = [unioda.stepwise(formula, data, **options).terms for options in walks]
        best = unioda.best_subsets(formula, data, clusters="site").sort("cp")["terms"][0]
        assert all("a" in terms for terms in found)
        entered.append(["between" in terms for terms in [*found, best]])
    ignoring, *honouring = np.mean(entered, axis=0)
    assert ignoring > 0.6
    assert max(honouring) < 0.4


def test_a_walk_reports_the_tests_of_its_design():
    data = sites(800).with_columns(pl.col("y") + pl.col("between"))
    walk = unioda.stepwise("y ~ between + a + w", data, clusters="site", direction="backward")
    full = unioda.ols("y ~ between + a + w", data, clusters="site")
    assert walk.path["term", "p_value"].row(1) == (
        "w",
        pytest.approx(full.term_tests[2, "p_value"]),
    )
    assert walk.regression.clusters == 100


def test_a_split_keeps_clusters_whole():
    # Each site has its own outcome, which a model of the sites can only learn by a leak.
    data = sites().with_columns(y=pl.col("between") + 0.01 * pl.col("a"))
    assert unioda.ols("y ~ C(site)", data).stability().stable
    assert not unioda.ols("y ~ C(site)", data, clusters="site").stability().stable
    split = unioda.ols("y ~ between", data, clusters="site").stability().shrinkage
    assert split["n"].to_list() == [240, 120]


def test_fit_gives_its_regression_the_errors_of_the_design():
    design = build_design("y ~ a + between", sites(), Sampling(clusters="site"))
    chosen = Selector.of("stepwise", design, "between").fit(design, design.response_floats())
    expected = unioda.ols("y ~ a + between", sites(), clusters="site")
    assert_allclose(chosen.std_errors, expected.std_errors, rtol=1e-10)
