"""The exact search through the public call. The core's own tests hold the larger brute force."""

import itertools

import numpy as np
import polars as pl
import pytest
from sklearn import datasets

import unioda
from unioda import InputError

BARE = {"search": "exact", "permutations": 0, "validate": None}


def frame(x, y):
    return pl.DataFrame(x).with_columns(y=pl.Series(y))


def best_gain(x, gains, rows, depth, min_size):
    best = gains[rows].sum(axis=0).max()
    for values, missing in itertools.product(x.T if depth else (), (False, True)):
        for cut in np.unique(values[rows]):
            first = np.where(np.isnan(values[rows]), missing, values[rows] <= cut)
            if min(first.sum(), (~first).sum()) >= min_size:
                sides = (rows[first], rows[~first])
                best = max(
                    best, sum(best_gain(x, gains, own, depth - 1, min_size) for own in sides)
                )
    return best


@pytest.mark.parametrize("objective", ["ess", "accuracy", "mae", "matrix"])
def test_the_tree_gains_as_much_as_brute_force(objective):
    for seed in range(12):
        random = np.random.default_rng(seed)
        x = np.where(random.random((24, 2)) < 0.1, np.nan, random.integers(6, size=(24, 2)))
        y, weights, min_size = np.arange(24) % 3, random.uniform(0.2, 2, 24), 1 + seed % 4
        matrix = {
            "ess": np.diag(1 / np.bincount(y, weights)),
            "accuracy": np.eye(3),
            "mae": -abs(np.subtract.outer(range(3), range(3))),
            "matrix": random.normal(size=(3, 3)),
        }[objective]
        data, goal = frame(x, y), matrix if objective == "matrix" else objective
        found = unioda.tree(
            data, "y", depth=2, objective=goal, weights=weights, min_size=min_size, **BARE
        )
        gains = matrix[y] * weights[:, None]
        reached = gains[np.arange(24), found.predict(data).to_numpy()].sum()
        assert reached == pytest.approx(best_gain(x, gains, np.arange(24), 2, min_size), abs=1e-9)
        assert found.leaves["n"].min() >= min_size


@pytest.mark.parametrize(
    ("name", "depth", "errors"),
    [
        ("breast_cancer", 2, 22),
        ("breast_cancer", 3, 9),
        ("iris", 2, 6),
        ("iris", 3, 1),
        ("wine", 2, 6),
    ],
)
def test_accuracy_reaches_the_optimum_of_contree(name, depth, errors):
    """The errors are those of pycontree 1.0.8, which `benches/trees.py` runs."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    found = unioda.tree(frame(x, y), "y", depth=depth, objective="accuracy", **BARE)
    assert len(y) - found.training.correct.sum() == errors


def test_every_subset_of_the_categories_is_tried():
    subsets = np.array(list(itertools.product([0.0, 1.0], repeat=5)))
    for seed in range(6):
        random = np.random.default_rng(seed)
        x, y = random.integers(5, size=60), np.arange(60) % 4
        flags = subsets[:, x].T
        options = {"depth": 2, "min_size": 1 + 3 * seed, **BARE}
        found = unioda.tree({"x": x, "y": y}, "y", categorical=True, **options)
        # One flag for each subset allows the same splits, by cuts alone.
        assert found.family["ess"].equals(
            unioda.tree(frame(flags, y), "y", **options).family["ess"]
        )


def test_each_member_of_the_family_is_the_tree_for_its_number_of_leaves(patients):
    family = unioda.tree(patients, "state", depth=3, **BARE).family
    assert family["leaves"].to_list() == list(range(1, 9))
    assert family["ess"].diff().min() > 0
    for member in family[1:].iter_rows(named=True):
        found = unioda.tree(patients, "state", depth=3, max_leaves=member["leaves"], **BARE)
        assert (found.leaves.height, found.training.ess) == (member["leaves"], member["ess"])
        assert (
            found.training.d
            == member["d"]
            == pytest.approx(member["leaves"] * (100 / member["ess"] - 1))
        )


def test_the_best_four_leaves_on_ctas_demo_beat_its_own(reference):
    data = pl.read_csv(reference / "cta/demo_1/CTA_DEMO.CSV", has_header=False)
    found = unioda.tree(data, data.columns[0], depth=3, max_leaves=4, **BARE)
    # By trying every tree of four leaves. The best in CTA's own family has 57.8.
    assert found.training.ess == pytest.approx(62.94567)


def test_the_default_p_is_the_roots_and_a_number_repeats_the_search():
    x = np.random.default_rng(0).normal(size=(120, 2))
    data = frame(x, x[:, 0] * x[:, 1] > 0)
    usual = unioda.tree(data, "y", search="exact", depth=2, validate=None)
    assert (usual.test, usual.training.ess) == ("root", 100)
    assert usual.significance.p_value > 0.05
    assert "first split alone" in " ".join(str(usual).split())
    whole = unioda.tree(data, "y", search="exact", depth=2, validate=None, permutations=39)
    assert (whole.test, whole.significance.p_value) == ("search", 1 / 40)
    assert 20 < whole.significance.chance_ess < 60


def test_a_search_past_the_limit_is_refused_and_a_default_one_goes_less_deep():
    x = np.random.default_rng(0).normal(size=(5000, 10))
    data = frame(x, x[:, 0] > 0)
    with pytest.raises(InputError, match=r'depth 4 .* search="grow"'):
        unioda.tree(data, "y", depth=4, **BARE)
    with pytest.raises(InputError, match=r'has 20\. Merge some, or use search="grow"'):
        unioda.tree(data.with_columns(z=pl.int_range(5000) % 20), "y", categorical="z", **BARE)
    found = unioda.tree(data, "y", **BARE)
    assert found.depth_limit == 2
    assert "held to 2" in found.notes[0]


@pytest.mark.parametrize("objective", ["ess", "mae"])
@pytest.mark.parametrize("min_size", [1, 25])
def test_one_attribute_gives_the_family_that_branch_and_bound_finds(objective, min_size):
    """A copy of the attribute offers no new split, but makes the search take its general path."""
    random = np.random.default_rng(min_size)
    x = random.normal(size=240).round(1)
    y = np.digitize(np.sin(3 * x) + 0.5 * random.normal(size=240), [-0.5, 0.5])
    options = {"objective": objective, "min_size": min_size, "permutations": 0, "validate": None}
    alone, copied = (
        unioda.tree(pl.DataFrame(columns | {"y": y}), "y", search="exact", depth=3, **options)
        for columns in ({"x": x}, {"x": x, "copy": x})
    )
    assert alone.leaves.height > 3
    assert alone.family.equals(copied.family)
