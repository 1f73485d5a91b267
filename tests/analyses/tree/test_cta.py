"""CTA's rules one by one. `tests/cli/test_cta.py` holds the program's own runs."""

import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda
from unioda import InputError

PLAIN = {"loo": None, "prune": None, "enumerate": False}


def cta(data, options=PLAIN, **more):
    settings = {"permutations": 0, "validate": None} | more
    return unioda.tree(data, "y", search="cta", search_options=options, **settings)


def sample(seed, rows=160, missing=0.0):
    random = np.random.default_rng(seed)
    x = random.integers(7, size=(rows, 3)).astype(float)
    y = x @ [1, 0.8, 0.6] + random.normal(0, 2, rows) > 7
    x[random.random(x.shape) < missing] = np.nan
    return pl.DataFrame(x, schema=["a", "b", "c"]).with_columns(y=y)


def test_a_node_has_the_rule_and_the_p_of_oda_on_the_rows_that_have_its_attribute():
    data = sample(0, missing=0.1)
    rules = {name: unioda.oda(name, "y", data=data, validate=None) for name in "abc"}
    name, best = max(rules.items(), key=lambda pair: pair[1].training.ess)
    found = cta(data, depth=1, validate=4)
    root = found.nodes.row(0, named=True)
    assert (root["attribute"], root["cut"]) == (name, best.rule.cutpoints[0])
    assert (root["ess"], root["p_value"]) == pytest.approx(
        (best.training.ess, best.significance.p_value)
    )
    assert found.predict(data).null_count() == best.dropped > 0
    assert f"every table: {best.dropped}" in found.notes[0]
    assert "Unadjusted p" in str(found)


@pytest.mark.parametrize("gate", ["stable", 0.001])
def test_the_leave_one_out_gate_agrees_with_oda(gate):
    verdicts = set()
    for seed in range(25):
        data = sample(seed, 60).select("a", "y")
        rule = unioda.oda("a", "y", data=data, validate="loo")
        table = rule.validation.confusion.astype(int)
        passes = rule.significance.p_value < 0.05 and (
            rule.validation.ess == rule.training.ess
            if gate == "stable"
            else stats.fisher_exact(table, alternative="greater").pvalue < gate
        )
        assert (cta(data, PLAIN | {"loo": gate}, depth=1).leaves.height == 2) == passes
        verdicts.add(passes)
    assert verdicts == {True, False}


def subtrees(node):
    yield node._replace(split=None, branches=[])
    if node.split:
        for branches in itertools.product(*map(subtrees, node.branches)):
            yield node._replace(branches=branches)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_pruning_takes_the_best_of_all_subtrees(missing):
    def score(root):
        table = root.confusion()[0]
        return round((table.diagonal() / table.sum(axis=1)).sum(), 10), -len(root.leaves)

    changed = 0
    for seed in range(8):
        # At this level the step-down test removes nothing.
        grown, pruned = cta(
            sample(seed, missing=missing), PLAIN | {"prune": 0.999999}
        ).structure.stages
        assert score(pruned) == max(score(root) for root in subtrees(grown) if root.split)
        changed += pruned != grown
    assert changed >= 2


def test_each_descendant_is_the_run_with_its_least_size():
    data, rules = sample(1), {"loo": None}
    family = cta(data, rules).family
    assert family.height >= 3
    assert family["min_size"].to_list() == [1, *(family["smallest_leaf"][:-1] + 1)]
    for member in family.iter_rows(named=True):
        assert cta(data, rules, min_size=member["min_size"]).training.ess == member["ess"]
    assert cta(data, rules, min_size=family["smallest_leaf"][-1] + 1).leaves.height == 1


def test_nodes_can_be_forced_skipped_and_directed():
    data = sample(2)
    nodes = cta(data, PLAIN | {"force": {1: "c"}, "skip": [2]}).nodes
    assert cta(data).nodes["attribute"][0] != "c"
    assert nodes["attribute"].to_list()[:2] == ["c", None]
    assert nodes.height > 3
    assert cta(data, PLAIN | {"direction": [True, False]}).leaves.height == 1
    assert cta(data, {"min_classified": 161}).leaves.height == 1


def test_categories_are_parted_as_oda_parts_them():
    data = sample(3).select((pl.col("a") * 3 % 7).cast(int).cast(str), "y")
    expected = unioda.oda("a", "y", data=data, permutations=0, validate=None)
    assert cta(data, depth=1).predict(data).equals(expected.predict(data))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lou": None}, "loo"),
        ({"loo": "stabel"}, "stable"),
        ({"prune": None}, "enumerates pruned trees"),
        ({"force": {1: "z"}}, "no attribute"),
        ({"skip": [0]}, "node's number"),
    ],
)
def test_bad_statements_are_named(options, words):
    with pytest.raises(InputError, match=words):
        cta(sample(0), options)
