"""Robust scores as the base for optimised cuts."""

import numpy as np
import polars as pl
import pytest

import unioda
from unioda.regression.robust.spec import ESTIMATORS


def ratings(n, seed, bad=0):
    """Five levels that rise with `a` and `b`. The first `bad` rows are far out in `a`, yet low."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, n))
    y = np.clip(np.round(3 + a + 0.5 * b + 0.4 * noise), 1, 5).astype(int)
    a[:bad], y[:bad] = a[:bad] + 10, 1
    return pl.DataFrame({"y": y, "a": a, "b": b})


@pytest.mark.parametrize("estimator", ["lts", "lta", "lms", "mm", "adjusted_m"])
def test_with_bad_leverage_robust_scores_beat_least_squares_on_clean_rows(estimator):
    training, clean = ratings(600, 0, bad=90), ratings(3000, 1)
    ols, robust = (
        unioda.fit("y ~ a + b", training, estimator=name, permutations=0, validate=clean)
        for name in ("ols", estimator)
    )
    assert robust.validation.ess > ols.validation.ess + 20


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_is_refitted_in_permutations_and_folds(estimator):
    model = unioda.fit(
        "y ~ a + b", ratings(150, 0), estimator=estimator, permutations=19, validate=3
    )
    assert model.regression.estimator == estimator
    assert model.significance.p_value == 1 / 20
    assert 30 < model.validation.ess < model.training.ess
