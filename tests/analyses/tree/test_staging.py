"""What a tree's leaves say: their conditions in a report, their intervals and their weights."""

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import binomtest

import unioda
from unioda import InputError

EXACT = {"search": "exact", "depth": 2, "permutations": 0}


def words(text):
    return " ".join(str(text).split())


def test_flags_and_whole_numbers_are_worded_for_readers():
    data = pl.DataFrame({"age": np.arange(20, 80).repeat(2), "smoker": [0, 1] * 60})
    middle = data.with_columns(y=pl.col("age").is_between(31, 50))
    tree = unioda.tree(middle, "y", validate=None, **EXACT)
    staging = words(tree.table("leaves", format="text"))
    assert all(text in staging for text in ("age ≤ 30", "age 31–50", "age ≥ 51"))
    assert "30.5 < age <= 50.5" in tree.leaves["path"]
    tree = unioda.tree(data.with_columns(y="smoker"), "y", validate=None)
    boxes = [text.get_text() for text in tree.plot(ax=Figure().add_subplot()).texts]
    assert list(map(words, boxes)) == [
        "All cases 60 of 120 (50.0%) p = 0.001",
        "smoker: no 0 of 60 (0.0%) Predicts 0",
        "smoker: yes 60 of 60 (100.0%) Predicts 1",
    ]


def test_a_leafs_interval_is_wilsons_extended_toward_its_parent(anes96, tmp_path):
    options = EXACT | {"depth": 1}
    tree = unioda.tree(anes96, "vote", ["age", "TVnews"], validate=5, **options)
    lost = 1 - max(tree.validation.ess / tree.training.ess, 0)
    assert lost > 0.1
    for row in tree.leaves.to_dicts():
        wilson = binomtest(row["cases"][1], row["n"]).proportion_ci(method="wilson")
        move = lost * (393 / 944 - row["cases"][1] / row["n"])
        expected = [wilson.low + min(move, 0), wilson.high + max(move, 0)]
        assert_allclose([row["lower"], row["upper"]], 100 * np.array(expected))
    tree.save(tmp_path / "tree.json")
    assert unioda.load(tmp_path / "tree.json").leaves.equals(tree.leaves)
    untried = unioda.tree(anes96, "vote", ["age"], validate=None, **options)
    assert untried.leaves["lower"].count() == 0


def test_propensity_weights_follow_the_counts_with_an_imaginary_row():
    data = {"x": [0] * 10 + [1] * 5, "arm": ["a"] * 8 + ["b"] * 7}
    tree = unioda.tree(data, "arm", validate=None, **EXACT)
    new = {"x": [0, 0, 1, 1, 1], "arm": ["a", "b", "a", "b", None]}
    # The pure leaf gains a row of "a", so there are 9 and 7 of 16.
    expected = [10 * 9 / 16 / 8, 10 * 7 / 16 / 2, 6 * 9 / 16 / 1, 6 * 7 / 16 / 5, np.nan]
    assert_allclose(tree.propensity_weights(new), expected)
    with pytest.raises(InputError, match="'c'"):
        tree.propensity_weights({"x": [0], "arm": ["c"]})


@pytest.mark.parametrize("design", [{}, {"weights": "age"}])
def test_propensity_weights_balance_the_leaves(anes96, design):
    data = pl.read_csv(anes96).with_columns(side=pl.col("PID") // 3)
    tree = unioda.tree(data, "side", ["educ", "ClinLR"], validate=None, **EXACT, **design)
    weights = tree.propensity_weights(data) * (data["age"] if design else 1)
    leaves = data.select("side", leaf=tree.predict_leaf(data), w=weights)
    table = unioda.balance(leaves, "side", categorical=True, weights="w").table()
    assert table["smd"][0] > 0.5
    assert table["weighted_smd", "weighted_ess"].row(0) == pytest.approx((0, 0), abs=1e-6)
