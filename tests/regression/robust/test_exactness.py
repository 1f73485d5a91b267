"""Each exact method against brute force, on continuous data and on data full of ties."""

import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import unioda

KINDS = ["continuous", "likert", "decimals"]


def sample(kind, n, predictors, seed):
    """A design of full rank with an intercept, and an outcome that varies."""
    rng = np.random.default_rng(seed)
    while True:
        if kind == "continuous":
            x, y = rng.normal(size=(n, predictors)), rng.standard_t(2, n)
        else:
            x = rng.integers(0, [6, 2, 3, 5, 2][:predictors], (n, predictors)).astype(float)
            y = rng.integers(1, 6, n) + (x[:, 0] > 2) * (seed % 3.0)
        if kind == "decimals":
            x, y = x / 10 + 0.7, y / 10
        x = np.column_stack([np.ones(n), x])
        if np.linalg.matrix_rank(x) == predictors + 1 and np.ptp(y):
            return x, y


def fit(x, y, estimator, **options):
    data = pl.DataFrame({f"x{j}": x[:, j] for j in range(1, x.shape[1])} | {"y": y})
    return unioda.robust("y ~ .", data, estimator=estimator, resamples=0, **options)


def least_absolute(x, y, weights=1.0):
    """The optimum of the dual linear program."""
    limits = np.outer(np.ones(len(y)) * weights, [-1, 1])
    return -linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=limits).fun


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [3, 10, 45, 301, 1500])
def test_theil_sen_is_the_median_of_all_slopes(kind, n):
    for seed in range(8 if n < 1000 else 3):
        x, y = sample(kind, n, 1, seed)
        i, j = np.nonzero(x[:, 1, None] > x[:, 1])
        slope = np.median((y[i] - y[j]) / (x[i, 1] - x[j, 1]))
        expected = [np.median(y - slope * x[:, 1]), slope]
        assert_allclose(fit(x, y, "theil_sen").estimates, expected, rtol=1e-12, atol=1e-12)


def test_theil_sen_averages_two_middle_slopes_that_are_each_heavily_tied():
    x = np.column_stack([np.ones(600), np.repeat([0.0, 1.0], 300)])
    assert fit(x, np.repeat([0.0, 0, 1, 2], 150), "theil_sen").estimates[1] == 1.5


def test_theil_sen_with_several_predictors_leaves_no_slope_in_the_residuals():
    x, noise = sample("continuous", 200, 3, 0)
    x[:, 2] += 2 * x[:, 1]
    y = x @ [1, 2, -1, 0.5] + noise
    result = fit(x, y, "theil_sen")
    residuals = y - x @ result.estimates
    assert result.converged
    for column in x.T[1:]:
        i, j = np.nonzero(column[:, None] > column)
        assert abs(np.median((residuals[i] - residuals[j]) / (column[i] - column[j]))) < 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "predictors"), [(8, 1), (30, 3), (400, 5), (7000, 3)])
def test_least_absolute_values_solves_its_linear_program(kind, n, predictors):
    for seed in range(6 if n < 1000 else 2):
        x, y = sample(kind, n, predictors, seed)
        weights = np.random.default_rng(seed).uniform(0.1, 5, n) if seed % 2 else None
        result = fit(x, y, "lad", weights=weights)
        assert result.exact
        assert_allclose(result.loss, least_absolute(x, y, 1 if weights is None else weights), 1e-8)


def test_least_absolute_values_finds_a_category_that_its_sample_misses():
    x, y = sample("continuous", 8000, 3, 0)
    x[:, 3], y[:3] = np.arange(8000) < 3, [40, 50, 70]
    assert_allclose(fit(x, y, "lad").loss, least_absolute(x, y), 1e-8)


def squares_of(x, y):
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def sizes_of(x, y):
    subsets = map(list, itertools.combinations(range(len(y)), np.linalg.matrix_rank(x)))
    return min(np.abs(y - x @ np.linalg.lstsq(x[rows], y[rows])[0]).sum() for rows in subsets)


def largest_square_of(x, y):
    sides = np.column_stack([np.vstack([x, -x]), -np.ones(2 * len(y))])
    return linprog(np.eye(x.shape[1] + 1)[-1], sides, np.r_[y, -y], bounds=(None, None)).fun ** 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("predictors", [1, 2])
@pytest.mark.parametrize(
    ("estimator", "loss"), [("lts", squares_of), ("lta", sizes_of), ("lms", largest_square_of)]
)
def test_a_trimmed_fit_is_the_best_over_all_subsets(kind, predictors, estimator, loss):
    for seed, h in enumerate([5, 6, 7]):
        x, y = sample(kind, 8, predictors, seed)
        least = min(
            loss(x[rows], y[rows]) for rows in map(list, itertools.combinations(range(8), h))
        )
        # With a single start it is the proof that has to find the optimum.
        result = fit(x, y, estimator, h=h, starts=1)
        assert result.exact
        assert_allclose(result.loss, least, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", ["lts", "lta", "lms"])
def test_the_sweep_of_a_line_agrees_with_the_general_proof(kind, estimator):
    for seed in range(12):
        x, y = sample(kind, 22 + seed, 1, seed)
        x[0, 1] += 1e4 * (seed % 2)
        # A column of twos is an intercept that the sweep does not recognise.
        data = pl.DataFrame({"two": 2 * x[:, 0], "x": x[:, 1], "y": y})
        options = {"estimator": estimator, "h": 17 + seed // 2, "starts": 1, "resamples": 0}
        swept = unioda.robust("y ~ x", data, exact=True, **options)
        general = unioda.robust("y ~ 0 + two + x", data, exact=True, **options)
        assert_allclose(swept.loss, general.loss, rtol=1e-7, atol=1e-12)


def depth_of(x, residuals):
    above, below = residuals >= -1e-9, residuals <= 1e-9
    left = x <= np.unique(x)[:, None]
    return min(
        np.where(left, *sides).sum(axis=1).min() for sides in [(above, below), (below, above)]
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [3, 7, 20, 60])
def test_the_deepest_line_is_the_mean_of_the_deepest_through_two_points(kind, n):
    for seed in range(10 if n < 50 else 3):
        design, y = sample(kind, n, 1, seed)
        x, lines = design[:, 1], {}
        for i, j in zip(*np.nonzero(x[:, None] > x), strict=True):
            slope = (y[i] - y[j]) / (x[i] - x[j])
            line = y[i] - slope * x[i], slope
            lines[tuple(np.round(line, 8))] = depth_of(x, y - design @ line)
        deepest = [line for line, depth in lines.items() if depth == max(lines.values())]
        result = fit(design, y, "deepest")
        assert result.depth == max(lines.values())
        assert_allclose(result.estimates, np.mean(deepest, axis=0), atol=1e-7)


def test_a_proof_that_dummies_would_drag_out_is_given_up():
    groups = pl.DataFrame({"y": np.random.default_rng(0).normal(size=32), "g": np.arange(32) % 29})
    assert not unioda.robust("y ~ C(g)", groups, estimator="lms", h=31, resamples=0).exact
