import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda
from unioda import InputError

QUICK = {"permutations": 99, "validate": None}


def noise(seed, rows=150, attributes=20):
    random = np.random.default_rng(seed)
    return pl.DataFrame(random.normal(size=(rows, attributes))).with_columns(
        y=random.random(rows) < 0.4
    )


def test_it_recovers_the_rules_behind_the_data(patients):
    found = unioda.tree(patients, "state", validate=5)
    assert found.variables == ("age", "site", "stage")
    assert found.nodes["p_value"].max() <= 0.05
    assert found.nodes["p_value"][0] == found.significance.p_value
    new = {
        "age": [30, 30, 70, 70, None],
        "site": ["a", "b", "b", "d", "c"],
        "stage": ["I", "IV"] * 2 + ["I"],
    }
    assert found.predict(new).to_list() == ["well", "worse", "ill", "worse", "ill"]
    assert found.training.unweighted.totals.sum() == patients.height
    assert 70 < found.validation.ess_interval.lower < found.validation.ess < found.training.ess


@pytest.mark.parametrize("categorical", [False, True])
def test_with_two_classes_a_split_is_the_rule_of_oda(categorical):
    for seed in range(25):
        random = np.random.default_rng(seed)
        x, weights = random.integers(8, size=80), random.uniform(0.5, 2, 80) if seed % 2 else None
        data = {"x": x, "y": random.random(80) < 0.15 + x / 10}
        options = {
            "weights": weights,
            "categorical": categorical,
            "permutations": 0,
            "validate": None,
        }
        rule = unioda.oda("x", "y", data=data, **options)
        found = unioda.tree(data, "y", depth=1, **options)
        assert found.family["ess"][1] == pytest.approx(rule.training.ess)
        assert categorical or found.structure.family[1].root.split.cut == rule.rule.cutpoints[0]


def test_with_more_classes_a_split_is_the_best_for_any_grouping_of_them():
    for seed in range(10):
        random = np.random.default_rng(seed)
        y = np.arange(200) % 4
        x = (random.integers(3, size=200) + random.integers(6, size=4)[y]) % 6
        shares = np.array([np.bincount(x[y == level], minlength=6) / 50 for level in range(4)])
        subsets = map(list, itertools.product([False, True], repeat=6))
        values = [
            abs((own := shares[:, subset].sum(axis=1)) - own.mean()).sum() for subset in subsets
        ]
        root = unioda.tree({"x": x, "y": y}, "y", categorical=True, depth=1, **QUICK).structure.root
        first = np.array(root.branches[0].cases) / 50
        assert abs(first - first.mean()).sum() == pytest.approx(max(values))


def test_one_attributes_p_is_that_of_smirnovs_exact_test_or_of_chi_square():
    data = noise(3, attributes=1).rename({"column_0": "x"})
    data = data.with_columns(
        x=pl.col("x") + 0.3 * pl.col("y"), group=(pl.col("x") * 100).round() % 4
    )
    samples = (part["x"] for part in data.partition_by("y"))
    table = stats.contingency.crosstab(data["group"], data["y"]).count
    expected = {
        "x": stats.ks_2samp(*samples, method="exact"),
        "group": stats.chi2_contingency(table),
    }
    for name, test in expected.items():
        found = unioda.tree(
            data,
            "y",
            name,
            categorical=name == "group",
            permutations=20_000,
            validate=None,
            depth=1,
        )
        assert found.significance.p_value == pytest.approx(test.pvalue, rel=0.1)


def test_noise_rarely_gives_a_tree_though_cta_mostly_finds_one():
    grown = [
        unioda.tree(noise(seed), "y", seed=seed, **QUICK).leaves.height > 1 for seed in range(100)
    ]
    options = {
        "search": "cta",
        "permutations": 0,
        "validate": None,
        "search_options": {"loo": None},
    }
    by_cta = [
        unioda.tree(noise(seed), "y", **options).structure.stages[0].split is not None
        for seed in range(20)
    ]
    assert sum(grown) <= 9
    assert sum(by_cta) >= 7


def test_clusters_are_permuted_and_held_out_whole():
    found = []
    for seed in range(10):
        data = noise(seed, 30, 5).with_row_index("person")[np.arange(30).repeat(10)]
        naive = unioda.tree(data.drop("person"), "y", permutations=99, validate=3)
        honest = unioda.tree(data, "y", clusters="person", permutations=99, validate=3)
        found.append(
            [naive.validation.ess, honest.validation.ess, honest.significance.p_value <= 0.05]
        )
    naive, honest, rejected = np.mean(found, axis=0)
    assert (naive > 70, abs(honest) < 10, rejected <= 0.2) == (True, True, True)


def test_held_out_rows_cut_back_a_tree_whose_every_split_is_admitted():
    data = noise(0, 800, 5)
    data = data.with_columns(y=(pl.col("column_0") > 0) ^ (pl.int_range(800) % 5 == 0))
    found = unioda.tree(data, "y", permutations=0, validate=None)
    assert found.family["leaves"].max() >= 30
    assert found.leaves.height <= 4
    assert found.family.filter("chosen")["tuning_ess"].item() == found.family["tuning_ess"].max()
    assert (found.significance, found.alpha) == (None, None)


@pytest.mark.parametrize("search", ["grow", "exact"])
def test_neither_row_order_nor_threads_change_anything(patients, search):
    data = patients.with_columns(w=1 + pl.col("noise").abs(), ward=pl.int_range(600) // 3)
    options = {"search": search, "depth": 2, "weights": "w", "clusters": "ward", "validate": 3}
    first = unioda.tree(data, "state", threads=1, **options)
    second = unioda.tree(
        data.sample(fraction=1, shuffle=True, seed=1), "state", threads=3, **options
    )
    assert first.structure == second.structure
    assert first.significance == second.significance
    assert first.validation.confusion == pytest.approx(second.validation.confusion)


def test_scaling_one_classes_weights_changes_neither_tree_nor_p():
    data = noise(1, 300, 4).with_columns(column_0=pl.col("column_0") + pl.col("y"))
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    scaled = weights * np.where(data["y"], 1000, 1)
    first, second = (
        unioda.tree(data, "y", weights=own, validate=None) for own in (weights, scaled)
    )
    assert first.nodes.height > 1
    assert first.nodes.drop("ess").equals(second.nodes.drop("ess"))


def test_counts_stand_for_repeated_rows(patients):
    counts = 1 + np.arange(600) % 3
    repeated = patients[np.arange(600).repeat(counts)]
    for search in ("grow", "exact"):
        options = {"search": search, "depth": 2, "min_size": 0.1, "validate": 3}
        counted = unioda.tree(patients, "state", counts=counts, **options)
        assert counted.leaves.equals(unioda.tree(repeated, "state", **options).leaves)
        assert counted.validation.totals.sum() == pytest.approx(1200)
        assert counted.leaves["n"].min() >= 120


def test_a_table_of_billions_is_tested_on_a_subsample():
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": np.array([3, 1, 1, 3]) * 10**9}
    found = unioda.tree(data, "y", counts="n", validate=2)
    assert found.validation.ess == pytest.approx(50, abs=1)
    assert found.significance.subsample <= 200_001
    assert "tested on" in found.notes[0]


def test_only_an_interval_from_folds_is_widened_for_a_trees_instability(patients):
    for validate, is_widened in ((3, True), (patients[400:], False)):
        held_out = unioda.tree(patients[:400], "state", depth=2, validate=validate).validation
        as_for_cuts = replace(held_out, leaves=None)
        assert (held_out.ess_interval.lower < as_for_cuts.ess_interval.lower) == is_widened


def test_hold_out_rows_are_judged_by_the_tree(patients):
    training, held = patients[:400], patients[400:]
    found = unioda.tree(training, "state", validate=held)
    expected = unioda.evaluate(held["state"], found.predict(held), levels=found.training.levels)
    assert (found.validation.confusion == expected.confusion).all()
    with pytest.raises(InputError, match="training rows"):
        unioda.tree(training, "state", validate=training)


@pytest.mark.parametrize("search", ["grow", "exact", "cta"])
def test_attributes_that_never_vary_give_one_leaf(search):
    data = {"same": [1.0] * 12, "word": ["a"] * 12, "none": [None] * 12, "y": [0, 1] * 6}
    found = unioda.tree(data, "y", search=search)
    assert (found.leaves.height, found.training.ess, found.significance.p_value) == (1, 0, 1)
    assert found.predict(data).len() == 12
    assert "No split was kept" in str(found)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"search": "exakt"}, "exact"),
        ({"depth": 0}, "depth must be"),
        ({"alpha": 1.5}, "alpha must"),
        ({"objective": "kappa"}, "no sum over the leaves"),
        ({"permutations": 5}, "at least 19"),
        ({"attributes": ["state"]}, "another role"),
        ({"attributes": ["aeg"]}, "age"),
        ({"categorical": ["sight"]}, "sight"),
        ({"search_options": {"loo": None}}, 'are for search="cta"'),
        ({"search": "cta"}, "two classes"),
        ({"validate": ([1], [2])}, "file or a frame"),
    ],
)
def test_bad_options_are_named(patients, options, words):
    with pytest.raises(InputError, match=words):
        unioda.tree(patients, "state", **options)
