"""What every estimator promises, whatever its method."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unioda
from unioda import InputError, _core
from unioda.data.design import build_design
from unioda.data.units import Sampling
from unioda.regression.robust.cases import RobustCases
from unioda.regression.robust.spec import ESTIMATORS, RobustSpec

WEIGHTED = ["lad", "huber", "bisquare", "mm"]
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)


def clean(n, seed=0):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n))
    return pl.DataFrame({"y": 1 + 2 * a - b + noise, "a": a, "b": b})


def survey(n, seed=0, shares=(0.1, 0.2, 0.4, 0.2, 0.1)):
    rng = np.random.default_rng(seed)
    item, group = rng.integers(1, 6, n), rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1])
    latent = 0.4 * item + (group == "q") + rng.normal(size=n)
    y = 1 + np.searchsorted(np.quantile(latent, np.cumsum(shares)[:-1]), latent)
    return pl.DataFrame({"y": y, "item": item, "group": group})


def fit(data, estimator, formula="y ~ .", **options):
    return unioda.robust(formula, data, estimator=estimator, **{"resamples": 0} | options)


@pytest.mark.parametrize("distance", [6, 1e7])
@pytest.mark.parametrize("estimator", ["lts", "lta", "lms", "mm", "adjusted_m"])
def test_high_breakdown_methods_recover_the_slopes_from_bad_leverage(estimator, distance):
    bad = pl.int_range(pl.len()) < 300
    data = clean(2000).with_columns(pl.col("a", "b") + distance * bad, pl.col("y") - distance * bad)
    result = fit(data, estimator)
    assert abs(unioda.ols("y ~ .", data).estimates[1] - 2) > 0.5
    assert_allclose(result.estimates, [1, 2, -1], atol=0.25 if estimator == "lms" else 0.15)
    assert result.breakdown > 0.15


@pytest.mark.parametrize("estimator", ["theil_sen", "winsorized", "deepest"])
def test_moving_bad_leverage_further_does_not_move_the_marginal_methods(estimator):
    bad = pl.int_range(pl.len()) < 75
    near, far = (
        fit(clean(500).with_columns(pl.col("a") + d * bad, pl.col("y") - d * bad), estimator)
        for d in (1e3, 1e9)
    )
    assert_allclose(near.estimates, far.estimates, atol=0.02)
    assert far.estimates[1] > 0.3


@every_estimator
def test_a_large_clean_sample_gives_the_true_coefficients(estimator):
    result = fit(clean(40_000), estimator)
    assert result.converged
    assert_allclose(result.estimates, [1, 2, -1], atol=0.12 if estimator == "lms" else 0.03)


def test_the_huber_scale_of_a_large_sample_is_its_median_residual():
    data = clean(40_000)
    result = fit(data, "huber")
    residuals = data["y"].to_numpy() - result.scores(data)
    assert_allclose(result.scale, np.median(np.abs(residuals)) / 0.6745, 1e-8)


@every_estimator
def test_row_order_and_threads_change_nothing(estimator):
    data = survey(700)
    first = fit(data, estimator, threads=1)
    assert_array_equal(fit(data, estimator, threads=3).estimates, first.estimates)
    assert_allclose(fit(data.reverse(), estimator).estimates, first.estimates, atol=1e-8)


@every_estimator
def test_units_change_nothing(estimator):
    data = clean(400)
    plain = fit(data, estimator)
    moved = data.with_columns(pl.col("y") * 2.0**-40, (pl.col("a") + 1e6) * 2.0**30)
    # New units reshuffle the starts, and least median of squares has many near-equal optima.
    tolerance = 0.5 if estimator == "lms" else 0.15
    assert_allclose(fit(moved, estimator).scores(moved) * 2**40, plain.scores(data), atol=tolerance)


@every_estimator
def test_counts_are_repeated_rows_and_the_spec_refits_alike(estimator):
    data = survey(300)
    table = data.group_by(pl.all()).len("count").sort(pl.all())
    design = build_design("y ~ item + group", table, sampling=Sampling(counts="count"))
    spec = pickle.loads(pickle.dumps(RobustSpec.of(estimator, design)))
    y = design.response_floats()
    result = spec.fit(design, y)
    assert result.n == 300
    assert_allclose(result.estimates, fit(data, estimator).estimates, atol=1e-8)
    refitted = spec.core().coefficients(_core.Runner(), design.x, y, design.counts.astype(float))
    assert_array_equal(refitted, result.estimates)


@pytest.mark.parametrize("estimator", WEIGHTED)
def test_whole_weights_give_the_fit_of_repeated_rows_on_any_scale(estimator):
    data, weights = clean(400), np.arange(400) % 3 + 1
    weighted, repeated = fit(data, estimator, weights=weights), fit(data, estimator, counts=weights)
    # MM's scale allows for the coefficients by the number of rows, which differs.
    assert_allclose(
        weighted.estimates, repeated.estimates, atol=2e-3 if estimator == "mm" else 1e-7
    )
    rescaled = fit(data, estimator, weights=weights / 1000)
    assert_allclose(rescaled.estimates, weighted.estimates, atol=1e-7)


@pytest.mark.parametrize("estimator", ["huber", "mm"])
def test_weighted_formula_errors_agree_with_the_bootstrap(estimator):
    options = {"weights": np.random.default_rng(1).exponential(size=600)}
    options |= {"starts": 10} if estimator == "mm" else {}
    formula = fit(clean(600), estimator, covariance="CR3", **options)
    resampled = fit(clean(600), estimator, resamples=399, **options)
    assert_allclose(formula.std_errors, resampled.std_errors, rtol=0.15)


@every_estimator
def test_refits_survive_lost_rank_ties_and_wild_values(estimator):
    rng = np.random.default_rng(0)
    core = RobustSpec(estimator, starts=10, iterations=50).core()
    for n in [1, 2, 3, 5, 9, 40] * 6:
        makers = [
            rng.integers(1, 6, n),
            rng.random(n) < 0.1,
            np.full(n, 3),
            np.where(rng.random(n) < 0.2, 1e250, rng.normal(size=n)),
            rng.normal(size=n) * 1e-200,
        ]
        y, *columns = (makers[kind] * 1.0 for kind in rng.integers(5, size=rng.integers(2, 6)))
        x = np.array([np.ones(n), *columns]).T
        assert np.isfinite(core.coefficients(_core.Runner(), x, y, None)).all()


@every_estimator
def test_a_collinear_term_is_named_and_left_out(estimator):
    data = clean(400).with_columns(total=pl.col("a") + pl.col("b"))
    result = fit(data, estimator)
    assert result.collinear == ("total",)
    assert_array_equal(result.estimates, [*fit(data.drop("total"), estimator).estimates, 0])


@pytest.mark.parametrize("estimator", ["huber", "bisquare", "mm", "adjusted_m"])
def test_a_zero_scale_is_replaced_and_reported(estimator):
    result = fit(survey(500, shares=(0.02, 0.08, 0.8, 0.08, 0.02)), estimator)
    assert result.zero_scale
    assert result.converged
    assert_allclose(result.scale, 12**-0.5)
    assert result.estimates[1] > 0.005
    assert "usual scale is zero" in " ".join(result.notes)


@pytest.mark.parametrize("estimator", ["theil_sen", "winsorized", "lad", "lts", "lms", "deepest"])
def test_a_fit_flattened_by_ties_says_so_and_claims_no_interval(estimator):
    data = survey(200, shares=(0.01, 0.04, 0.9, 0.04, 0.01))
    result = fit(data, estimator, "y ~ item", resamples=39)
    assert list(result.estimates) == [3, 0]
    assert "Every slope is zero" in " ".join(result.notes)
    assert result.coefficients.select("lower", "p_value").row(1) == (None, None)


def test_a_fit_that_does_not_converge_says_so():
    result = fit(clean(100), "bisquare", iterations=2)
    assert not result.converged
    assert "did not converge" in str(result)


@every_estimator
def test_percentile_intervals_come_from_the_draws_whatever_the_threads(estimator):
    options = {"resamples": 39, "formula": "y ~ a"}
    result = fit(clean(60), estimator, threads=1, **options)
    assert_allclose(result.bounds.T, [result.draws.min(axis=0), result.draws.max(axis=0)])
    assert result.bounds[1, 0] < 2 < result.bounds[1, 1]
    assert_allclose(fit(clean(60).reverse(), estimator, threads=3, **options).draws, result.draws)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["resamples"] == 39


def test_intervals_cover_the_true_slope_about_as_often_as_they_claim():
    fits = (fit(clean(50, seed), "lad", resamples=199, seed=seed) for seed in range(200))
    assert 0.91 <= np.mean([f.bounds[1, 0] < 2 < f.bounds[1, 1] for f in fits]) <= 0.995


@pytest.mark.parametrize("size", [1, 3, 8])
def test_a_category_too_rare_for_a_bootstrap_gets_no_interval(size):
    result = fit(clean(60).with_columns(rare=pl.int_range(pl.len()) < size), "lad", resamples=199)
    assert result.coefficients["p_value"].is_null().to_list() == [False, False, False, size < 8]
    assert ("no test or interval for 'rare[True]'" in " ".join(result.notes)) == (size < 8)


def test_a_bootstrap_draws_whole_clusters():
    # Five copies of each row hold no more than the row does.
    data = clean(80).with_row_index("person")
    copies = pl.concat([data] * 5)
    options = {"formula": "y ~ a + b", "resamples": 399}
    once = fit(data, "huber", **options)
    clustered = fit(copies, "huber", clusters="person", **options)
    assert_allclose(clustered.std_errors, once.std_errors, rtol=0.15)
    assert (fit(copies, "huber", **options).std_errors < 0.6 * once.std_errors).all()
    reversed_ = fit(copies.reverse(), "huber", clusters="person", **options)
    assert_allclose(reversed_.draws, clustered.draws, rtol=1e-7)


@pytest.mark.parametrize("lonely", [0, 1, 2])
def test_a_bootstrap_draws_within_strata_and_pools_those_with_one_unit(lonely):
    data = clean(200).with_columns(half=(pl.col("y") > 1).cast(int))
    row = pl.int_range(200)
    data = data.with_columns(half=pl.when(row < lonely).then(row + 2).otherwise("half"))
    options = {"formula": "y ~ 1", "resamples": 399}
    found = fit(data, "huber", strata="half", **options)
    assert found.std_errors[0] < 0.75 * fit(data, "huber", **options).std_errors[0]
    design = build_design("y ~ a", data, Sampling(strata="half"))
    sizes = np.unique_counts(RobustCases.of(design, design.response_floats()).strata).counts
    assert sizes.min() > 1
    assert len(sizes) == 2 + (lonely > 1)


def test_the_default_bootstrap_is_skipped_where_it_would_be_slow():
    assert unioda.robust("y ~ a", clean(50), estimator="theil_sen").resamples == 999
    large = unioda.robust("y ~ a", clean(300_000), estimator="theil_sen")
    assert large.resamples == 0
    assert "Set resamples=" in large.notes[-1]


def test_a_trimmed_fit_says_whether_it_is_proven():
    small, large = fit(clean(20), "lts"), fit(clean(500), "lts")
    assert (small.h, small.exact, large.h, large.exact) == (16, True, 400, False)
    assert "is proven optimal" in small.notes[0]
    assert "not proven optimal" in large.notes[0]


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        ("hubr", {}, "Did you mean 'huber'"),
        ("lts", {"trimm": 0.1}, "Did you mean 'trim'"),
        ("huber", {"h": 150}, "does not apply to 'huber'"),
        ("lts", {"h": 99}, "from 100 to 200"),
        ("lts", {"h": 150, "trim": 0.1}, "Give one of them"),
        ("lts", {"trim": float("nan")}, "from 0 to 0.5"),
        ("winsorized", {"trim": 0.5}, "smaller share"),
        ("lms", {"exact": True}, "would take too long"),
        ("lts", {"exact": "yes"}, "True, False or None"),
        ("adjusted_m", {"drop": "all"}, "not known"),
        ("lad", {"resamples": 5}, "at least 39"),
        ("mm", {"starts": 0}, "starts must be"),
        ("lts", {"weights": np.arange(1.0, 201)}, "no sampling weights"),
        ("lad", {"counts": np.full(200, 2 * 10**6)}, "holds every case in memory"),
        ("theil_sen", {"formula": "y ~ 0 + a"}, "needs an intercept"),
        ("lts", {"covariance": "classical"}, "come from a bootstrap"),
        ("mm", {"covariance": "HC3", "resamples": 99}, "both set the errors"),
        ("mm", {"covariance": "classical", "weights": np.ones(200)}, "classical errors ignore"),
    ],
)
def test_bad_options_are_refused_with_a_remedy(estimator, options, message):
    with pytest.raises(InputError, match=message):
        fit(clean(200).with_columns(c=pl.col("a") ** 2), estimator, **options)


@pytest.mark.parametrize("estimator", ["bisquare", "winsorized"])
def test_a_fit_that_does_not_settle_is_the_same_in_any_row_order(estimator):
    unsettled = 0
    for seed in range(400):
        rng = np.random.default_rng(seed)
        data = pl.DataFrame(rng.normal(size=(9, 4)), ["y", "a", "b", "c"])
        fit = unioda.robust("y ~ .", data, estimator=estimator, resamples=0)
        if not fit.converged:
            unsettled += 1
            other = unioda.robust("y ~ .", data.reverse(), estimator=estimator, resamples=0)
            assert_array_equal(other.estimates, fit.estimates)
    assert unsettled


@pytest.mark.parametrize("estimator", ["huber", "bisquare"])
def test_formula_intervals_cover_under_unequal_variance(estimator):
    covered = []
    for seed in range(150):
        x, noise = np.random.default_rng(seed).normal(size=(2, 200))
        data = {"x": x, "y": noise * (0.3 + np.abs(x))}
        fits = (fit(data, estimator, covariance=kind) for kind in ("CR3", "classical"))
        covered.append([line.coefficients["p_value"][1] > 0.05 for line in fits])
    default, classical = np.mean(covered, axis=0)
    assert classical < 0.82 < 0.9 < default


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    ("estimator", "options"),
    [("mm", {"starts": 10}), ("huber", {"weights": 1 + np.arange(60) % 3})],
)
def test_a_rare_category_gets_a_test_that_holds_its_level_or_none(estimator, options, size):
    frames = (clean(60, seed).with_columns(rare=pl.int_range(60) < size) for seed in range(80))
    p_values = [fit(data, estimator, **options).coefficients["p_value"][3] for data in frames]
    assert sum(p is not None and p < 0.05 for p in p_values) <= 8


def test_a_huber_fit_that_bends_nowhere_has_the_errors_of_least_squares():
    data = clean(120).with_columns(site=pl.int_range(120) % 20)
    data = data.with_columns(y=pl.col("a") + 1 - 2 * (pl.col("site") % 2))
    for options in (
        {},
        {"clusters": "site", "covariance": "CR3"},
        {"strata": "site", "covariance": "survey"},
    ):
        found, expected = (
            fit(data, "huber", "y ~ a + b", **options),
            unioda.ols("y ~ a + b", data, **options),
        )
        assert_allclose(
            found.coefficients["std_error", "df"], expected.coefficients["std_error", "df"]
        )


def test_huge_counts_are_refused_before_they_are_expanded():
    for call in unioda.robust, unioda.robust_check, unioda.leverage_points:
        with pytest.raises(InputError, match="counts add up to 48,000,000"):
            call("y ~ a", clean(200), counts=np.full(200, 240_000))


def test_the_bisquare_interval_covers_with_a_skewed_predictor_and_unequal_variance():
    covered = []
    for seed in range(120):
        logs, noise = np.random.default_rng(seed).normal(size=(2, 100))
        x = np.exp(logs) / 2
        data = {"x": x, "y": x + noise * (0.3 + x)}
        fits = [
            unioda.robust("y ~ x", data, estimator="bisquare", **options)
            for options in ({"resamples": 99}, {"covariance": "CR3"})
        ]
        covered.append(
            [fit.coefficients["lower"][1] < 1 < fit.coefficients["upper"][1] for fit in fits]
        )
    bootstrap, formula = np.mean(covered, axis=0)
    assert bootstrap > 0.92 > formula
    assert unioda.robust("y ~ x", data, estimator="bisquare").resamples == 999
    assert unioda.robust("y ~ x", data, estimator="mm", resamples=0).std_errors is None


@pytest.mark.parametrize(
    "options", [{"estimator": "huber"}, {"estimator": "lad", "resamples": 199}]
)
def test_clusters_without_usable_rows_still_widen_the_errors(options):
    site = np.arange(480) // 20
    x, noise = np.random.default_rng(0).normal(size=(2, 480))
    data = pl.DataFrame({"x": x, "y": x * (site // 8) + noise, "site": site, "region": site // 8})
    inside, design = pl.col("site") % 2 == 0, {"clusters": "site", "strata": "region", **options}
    part = unioda.robust("y ~ x", data.with_columns(y=pl.when(inside).then("y")), **design)
    alone = unioda.robust("y ~ x", data.filter(inside), **design)
    assert part.std_errors[1] > 1.5 * alone.std_errors[1]


@pytest.mark.parametrize("estimator", ["lms", "adjusted_m"])
def test_an_interval_that_covers_too_often_is_not_given_by_default(estimator):
    line = unioda.robust(
        "y ~ x", {"x": range(9), "y": [1, 3, 2, 5, 4, 7, 6, 9, 30]}, estimator=estimator
    )
    assert line.coefficients["lower"].is_null().all()
    assert "There are no intervals" in line.notes[-1]
