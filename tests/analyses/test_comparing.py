import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import unioda
from unioda import InputError


def ratings(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    y = np.digitize(a + 2 * abs(b) + rng.normal(size=rows), [0.5, 2.5])
    return pl.DataFrame({"y": y, "a": a, "b": b, "n": rng.integers(1, 4, rows)})


def fit(formula, data=None, **options):
    return unioda.fit(formula, ratings() if data is None else data, permutations=0, **options)


@pytest.mark.parametrize("options", [{}, {"objective": "mae"}, {"counts": "n"}])
def test_the_better_model_wins_from_either_side(options):
    line, curve = fit("y ~ a + b", **options), fit("y ~ a + s(b)", **options)
    forward, backward = unioda.compare(line, curve), unioda.compare(curve, line)
    assert (forward.better, backward.better) == (1, 0)
    assert (forward.lower, forward.upper) == pytest.approx((-backward.upper, -backward.lower))
    assert "Model 1 does better" in str(backward)


@pytest.mark.parametrize("options", [{}, {"clusters": np.arange(300) // 10}, {"counts": "n"}])
def test_the_same_model_in_other_words_differs_by_nothing(options):
    found = unioda.compare(fit("y ~ a", **options), fit("y ~ I(3 - a)", **options))
    assert (found.lower, found.upper, found.better) == (0, 0, None)


def test_both_are_held_out_on_the_same_entries():
    data = ratings(80).with_columns(pl.col("a", "b").round())
    rival = fit("y ~ b", data, estimator=LinearRegression(), counts="n", validate=3)
    found = unioda.compare(fit("y ~ a", data, estimator="ordinal", counts="n", validate=3), rival)
    one, other = found.validations
    np.testing.assert_array_equal(one.predictions.index, other.predictions.index)
    assert found.estimate == pytest.approx(other.ess - one.ess)


def test_on_hold_out_data_it_is_the_paired_difference_of_the_two_predictions():
    new = ratings(2000, 1)
    models = [fit(formula, validate=new, objective="accuracy") for formula in ("y ~ a", "y ~ s(b)")]
    one, other = (100.0 * (model.predict(new) == new["y"]).to_numpy() for model in models)
    found, error = unioda.compare(*models), np.std(other - one, ddof=1) / 2000**0.5
    assert found.estimate == pytest.approx(np.mean(other - one))
    assert found.upper - found.estimate == pytest.approx(1.96 * error, rel=0.01)


def test_models_with_different_gaps_meet_on_the_rows_they_share():
    data = ratings().with_columns(b=pl.when(pl.int_range(300) >= 50).then("b"))
    found = unioda.compare(fit("y ~ a", data), fit("y ~ s(b)", data))
    whole = unioda.compare(fit("y ~ a", data[50:]), fit("y ~ s(b)", data[50:]))
    assert found.estimate == pytest.approx(whole.estimate)
    assert "250 cases" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": "kappa"}, "different objectives"),
        ({"data": ratings(seed=1)}, "differ in their rows"),
        ({"weights": "n"}, "sampling design"),
        ({"validate": ratings(seed=1)}, "same rows"),
    ],
)
def test_unlike_models_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        unioda.compare(fit("y ~ a"), fit("y ~ b", **options))
