import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from statsmodels.api import GLM, Logit, families

import unioda
from unioda import InputError, _core
from unioda.regression.ordinal import OrdinalRegression

FORMULA = "y ~ a + b + g"


def survey(rows=400, seed=0, drift=0.0):
    rng = np.random.default_rng(seed)
    a, b, g = rng.normal(size=rows), rng.normal(1990, 8, rows), rng.integers(0, 3, rows)
    latent = a + (b - 1990) / 20 - 0.5 * (g == 1) + rng.logistic(size=rows) * np.exp(drift * a)
    site = np.arange(rows) % 40
    design = {"w": rng.lognormal(0, 0.5, rows), "site": site, "area": site % 4}
    columns = {"y": np.digitize(latent, [-1.5, 0, 0.4, 2]), "a": a, "b": b}
    return pl.DataFrame(columns | design | {"g": np.array([*"pqr"])[g]})


def logit(formula, data, **options):
    quick = {"permutations": 0, "validate": None}
    return unioda.fit(formula, data, estimator="ordinal", **quick, **options)


def figures(fit):
    both = [fit.coefficients, fit.thresholds]
    return np.concatenate([frame[name] for name in ("estimate", "std_error") for frame in both])


def from_r(tmp_path, data, package, call):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    data.write_csv(tmp_path / "d.csv")
    code = (
        f"if (!suppressMessages(require({package}))) quit(); d <- read.csv('d.csv'); "
        f"d$y <- factor(d$y); m <- {call}; "
        "cat(format(c(m$coefficients, m$zeta, sqrt(diag(vcov(m)))), digits=12))"
    )
    done = subprocess.run(["Rscript", "-e", code], cwd=tmp_path, capture_output=True, check=True)
    if not done.stdout:
        pytest.skip(f"R lacks the package {package}")
    return np.array(done.stdout.split(), float)


# R finds its Hessian by finite differences, which need a centred column.
CENTRED = survey().with_columns(b=(pl.col("b") - 1990) / 10)
TIGHT = "control=list(reltol=1e-15, maxit=1000)"


def test_equals_polr_to_five_digits(tmp_path):
    wanted = from_r(tmp_path, CENTRED, "MASS", f"polr({FORMULA}, d, Hess=TRUE, {TIGHT})")
    np.testing.assert_allclose(figures(logit(FORMULA, CENTRED).regression), wanted, rtol=1e-5)


def test_design_based_errors_equal_svyolr(tmp_path):
    call = f"svyolr({FORMULA}, svydesign(~site, strata=~area, weights=~w, data=d), {TIGHT})"
    design = {"weights": "w", "clusters": "site", "strata": "area"}
    fit = logit(FORMULA, CENTRED, covariance="survey", **design).regression
    np.testing.assert_allclose(figures(fit), from_r(tmp_path, CENTRED, "survey", call), rtol=1e-4)


def test_two_levels_are_logistic_regression():
    data = survey().with_columns(y=pl.col("y") > 1)
    fit = logit("y ~ a + b", data).regression
    peer = Logit(data["y"].to_numpy(), np.c_[data["a", "b"], -np.ones(400)]).fit(disp=0)
    np.testing.assert_allclose(figures(fit), [*peer.params, *peer.bse], rtol=1e-7)
    assert fit.aic == pytest.approx(peer.aic)
    assert fit.proportional_odds_p is None


def test_counts_are_repeated_rows():
    data = survey(120).with_columns(n=pl.int_range(120) % 3 + 1)
    counted = logit(FORMULA, data, counts="n", weights="w").regression
    repeated = logit(FORMULA, data[np.repeat(np.arange(120), data["n"])], weights="w").regression
    np.testing.assert_allclose(figures(counted), figures(repeated), rtol=1e-8)
    assert counted.proportional_odds_p == pytest.approx(repeated.proportional_odds_p)


@pytest.mark.parametrize("seed", range(20))
def test_the_standard_cuts_give_the_most_probable_level(seed):
    thresholds = np.random.default_rng(seed).exponential(1, seed % 6 + 1).cumsum()
    scores = np.linspace(-5, 15, 997)
    chances = np.diff(1 / (1 + np.exp(scores[:, None] - thresholds)), prepend=0, append=1)
    cuts, places = _core.most_probable(thresholds.tolist())
    assert np.array(places)[np.searchsorted(cuts, scores)].tolist() == chances.argmax(1).tolist()


def test_the_standard_rule_is_the_most_probable_level():
    model = logit(FORMULA, data := survey())
    likeliest = model.regression.chances(scores := model.scores(data)).argmax(axis=1)
    assert model.standard.rule.predict(scores).to_list() == likeliest.tolist()
    assert max(map(len, model.standard.rule.printed_cutpoints)) < 9
    assert model.standard.training.accuracy == pytest.approx(
        100 * np.mean(likeliest == data["y"].to_numpy())
    )


@pytest.mark.parametrize(
    ("column", "named"),
    [
        ((pl.col("y") == 4) & (pl.col("site") < 3), "z[True]"),
        (pl.col("y") + pl.col("w") / 100, "z"),
        ((pl.col("y") > 1) * 1e6, "z"),
    ],
)
def test_separation_is_named_and_held_back(column, named):
    model = logit("y ~ a + z", data := survey().with_columns(z=column))
    assert named in model.regression.separated
    assert model.regression.coefficients.filter(term=named)["p_value"].to_list() == [None]
    assert np.ptp(model.scores(data)) < 60
    assert "Separation" in str(model)


def test_a_far_outlier_is_not_separation():
    data = survey()
    data[0, "a"], data[0, "y"] = 1e4, 4
    fit, without = (logit(FORMULA, rows).regression for rows in (data, data[1:]))
    assert not fit.separated
    np.testing.assert_allclose(figures(fit), figures(without), rtol=1e-6)


def test_a_collinear_column_is_left_out_and_bars_other_combinations():
    model = logit("y ~ a + twice", survey().with_columns(twice=2 * pl.col("a") + 1))
    assert model.regression.collinear == ("twice",)
    with pytest.raises(InputError, match="cannot be estimated"):
        model.predict({"a": [1.0], "twice": [9.0]})


def test_the_check_finds_the_slope_that_drifts():
    assert logit(FORMULA, survey(1500)).regression.proportional_odds_p > 0.05
    fit = logit(FORMULA, survey(1500, drift=0.4)).regression
    assert fit.proportional_odds.sort("p_value")["term"][0] == "a"
    assert "not proportional" in str(fit)


def test_it_is_saved_whole():
    fit = logit(FORMULA, survey(), weights="w").regression
    saved = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert OrdinalRegression.from_dict(saved).to_dict() == saved


def test_it_needs_its_intercepts():
    with pytest.raises(InputError, match="thresholds"):
        logit("y ~ a - 1", survey())


def test_an_empty_cell_is_refused_though_other_cells_are_separated(tmp_path):
    model = logit("vote ~ C(PID) * C(educ)", "examples/anes96.csv")
    assert model.regression.separated
    model.save(tmp_path / "model.json")
    cells = pl.DataFrame({"PID": [3, 6], "educ": [1, 3]})
    for one in model, unioda.load(tmp_path / "model.json"):
        with pytest.raises(InputError, match="cannot be estimated"):
            one.predict(cells)
        assert cells.select(one.to_polars()).to_series().to_list() == [None, 1]
        with closing(sqlite3.connect(":memory:")) as database:
            query = f"SELECT {one.to_sql('sqlite')} FROM (SELECT ? AS PID, ? AS educ)"
            answers = [database.execute(query, row).fetchone()[0] for row in cells.rows()]
        assert answers == [None, 1]


def test_sparse_designs_leave_out_the_columns_that_least_squares_does():
    rng = np.random.default_rng(0)
    tables = [{"y": [1, 0, 2, 1, 2, 1, 0, 0], "f": [0] * 6 + [1, 0], "g": [*"acccbbbc"]}]
    for _ in range(40):
        columns = {"y": [0, 1, 2] * 3, "f": [0] * 7 + [1, 1], "g": [*"abbbbcccc"]}
        tables.append({name: rng.permutation(values) for name, values in columns.items()})
    for table in tables:
        model = logit("y ~ f * g", table)
        assert model.regression.collinear == unioda.ols("y ~ f * g", table).collinear
        assert "Odds ratio" in str(model)


@pytest.mark.parametrize("scale", [1e77, 1e200, 1e-200])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"clusters": "site"}])
def test_the_scale_of_a_column_changes_no_test(scale, options):
    plain, scaled = (
        logit(FORMULA, survey().with_columns(pl.col("b") * by), **options).regression
        for by in (1, scale)
    )
    np.testing.assert_allclose(scaled.coefficients["t"], plain.coefficients["t"], rtol=1e-6)
    assert scaled.proportional_odds_p == pytest.approx(plain.proportional_odds_p)


def arms(first, second):
    return {
        "y": np.repeat([0, 1, 2, 3] * 2, first + second),
        "arm": np.repeat([0, 1], [sum(first), sum(second)]),
    }


@pytest.mark.parametrize("estimator", ["ordinal", "ols", "flexible", "huber", "lad"])
def test_two_arms_get_the_best_rule_that_two_scores_allow(estimator):
    data = arms([20, 30, 30, 20], [10, 20, 35, 35])
    model = unioda.fit("y ~ arm", data, estimator=estimator, permutations=19)
    assert (
        model.rule
        == unioda.fit(
            "y ~ arm", data, estimator=estimator, degenerate=True, permutations=0, validate=None
        ).rule
    )
    if estimator == "ordinal":
        assert model.regression.coefficients["odds_ratio"][0] == pytest.approx(2.25, abs=0.005)
        assert model.training.ess == pytest.approx(100 * (20 / 30 + 35 / 55 - 1) / 3)


def test_the_check_finds_a_slope_that_differs_only_in_the_middle():
    fit = logit("y ~ arm", arms([20, 20, 20, 20], [20, 2, 38, 20])).regression
    assert fit.proportional_odds_p < 1e-3
    # With two arms the full model is saturated, and the score statistic is Pearson's.
    expected = 80 * fit.chances(fit.scores({"arm": [0, 1]}))
    pearson = np.sum((np.array([[20, 20, 20, 20], [20, 2, 38, 20]]) - expected) ** 2 / expected)
    assert fit.proportional_odds["f"][0] == pytest.approx(pearson / 2, rel=0.02)


def test_clustered_errors_are_those_of_a_step_without_each_cluster():
    data = survey().with_columns(y=pl.col("y") > 1, site=pl.int_range(400).sqrt() // 1.7)
    fit = logit("y ~ a + b", data, clusters="site", weights="w").regression
    x, y, w = np.c_[data["a", "b"], -np.ones(400)], data["y"].to_numpy(), data["w"].to_numpy()
    estimates, steps = figures(fit)[:3], []
    for site in data["site"].unique():
        rest = (data["site"] != site).to_numpy()
        peer = GLM(1.0 * y[rest], x[rest], families.Binomial(), var_weights=w[rest])
        steps.append(np.linalg.solve(peer.hessian(estimates), peer.score(estimates)))
    np.testing.assert_allclose(figures(fit)[3:], np.linalg.norm(steps, axis=0), rtol=1e-5)
    assert "CR3" in str(fit)


def test_with_many_levels_clustered_errors_are_close_to_the_jackknife():
    data = survey().with_columns(site=pl.int_range(400).sqrt() // 1.7)
    whole = figures(logit(FORMULA, data, clusters="site").regression)
    refits = [
        figures(logit(FORMULA, data.filter(pl.col("site") != site)).regression)
        for site in data["site"].unique()
    ]
    jackknife = np.linalg.norm(np.array(refits)[:, :8] - whole[:8], axis=0)
    np.testing.assert_allclose(whole[8:], jackknife, rtol=0.05)


def test_an_odds_ratio_near_one_shows_its_digits():
    fit = logit("y ~ a", survey().with_columns(pl.col("a") * 20_000)).regression
    for value in fit.coefficients.select("odds_ratio", "odds_lower", "odds_upper").row(0):
        assert 1.00001 < value < 1.0001
        assert f"{value:.5f}" in str(fit)
