"""Hold-out data: what is refused, and what carries over to it."""

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError


def sample(seed, rows=200):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    y = np.digitize(x + random.normal(size=rows), [-0.6, 0.6])
    return pl.DataFrame({"x": x, "rating": x.round(), "y": y, "w": np.exp(x)})


CALLS = {
    "fit": lambda data, **options: unioda.fit("y ~ x", data, permutations=0, **options),
    "oda": lambda data, **options: unioda.oda("x", "y", data=data, permutations=0, **options),
    "ties": lambda data, **options: unioda.oda("rating", "y", data=data, permutations=0, **options),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_training_rows_are_refused_in_any_order(call):
    with pytest.raises(InputError, match="are the training rows"):
        call(sample(0), validate=sample(0).reverse())
    assert all(call(sample(0), validate=sample(seed)).validation for seed in range(1, 30))


@pytest.mark.parametrize("held", [sample(0)[:80], pl.concat([sample(0), sample(1, 50)])])
def test_a_hold_out_that_overlaps_the_training_rows_is_refused(held):
    with pytest.raises(InputError, match="repeat the training rows"):
        CALLS["fit"](sample(0), validate=held)
    assert "training rows" in unioda.screen(sample(0), "y", "x", validate=held)["error"][0]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_hold_out_is_weighted_alike_or_refused(call):
    training, held = sample(0), sample(1)
    found = call(training, weights="w", validate=held)
    expected = unioda.evaluate(held["y"], found.predict(held), weights=held["w"])
    assert found.validation.ess == pytest.approx(expected.ess)
    assert found.validation.intervals.equals(expected.intervals)
    with pytest.raises(InputError, match="weights is an array"):
        call(training, weights=training["w"], validate=held)


def test_a_pair_of_arrays_cannot_carry_weights():
    training, held = sample(0), sample(1)
    with pytest.raises(InputError, match="has no weights"):
        CALLS["oda"](training, weights="w", validate=(held["x"], held["y"]))


def test_a_selection_that_keeps_no_term_scores_zero():
    data = {"y": [-1, 0, 1] * 6, "a": [1, 1, 1, -1, -1, -1] * 3}
    model = unioda.fit(
        "y ~ a - 1", data, select="stepwise", validate={"y": [-1, 0, 1] * 3, "a": range(9)}
    )
    assert (model.regression.terms, model.validation.ess) == ((), 0)
