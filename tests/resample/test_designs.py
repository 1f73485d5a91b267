"""Tests and validation under weights, clusters and strata."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit

import unioda
from unioda import InputError

TEST = {"permutations": 99, "validate": None, "threads": 1}


def ratings(seed, people=24, effect=0.0):
    """Repeated ratings, with a predictor that is constant for each person."""
    random = np.random.default_rng(seed)
    person = np.arange(people).repeat(random.integers(3, 16, people))
    x, mood = random.normal(size=(2, people))[:, person]
    y = np.digitize(effect * x + mood + 0.6 * random.normal(size=len(x)), [-0.5, 0.5])
    others = {"z": random.normal(size=len(x)), "w": random.lognormal(0, 0.4, len(x))}
    return pl.DataFrame({"y": y, "x": x, "person": person, "site": person % 3} | others)


def oversampled(random):
    y = random.choice(3, 400, p=[0.15, 0.35, 0.5])
    light = random.random(400) < np.where(y == 0, 0.9, 0.1)
    return {"y": y, "w": np.where(light, 1, 10), "x": random.normal(size=400)}


@pytest.mark.parametrize("call", ["oda", "fit", "screen"])
def test_weights_that_depend_on_the_outcome_keep_the_level(call):
    random = np.random.default_rng(0)

    def p_value(data):
        if call == "screen":
            return unioda.screen(data, "y", weights="w", **TEST)["p_value"][0]
        if call == "fit":
            return unioda.fit("y ~ x", data, weights="w", **TEST).significance.p_value
        return unioda.oda("x", "y", data=data, weights="w", **TEST).significance.p_value

    assert np.mean([p_value(oversampled(random)) <= 0.05 for _ in range(150)]) <= 0.08


@pytest.mark.parametrize("spread", [0, 0.6])
def test_scaling_one_class_s_weights_changes_neither_ess_nor_p(spread):
    random, y = np.random.default_rng(1), np.arange(120) % 2
    x, weights = random.normal(size=120) + 0.4 * y, random.lognormal(0, spread, 120)
    plain, scaled = (
        unioda.oda(x, y, weights=own, permutations=2000) for own in (weights, weights * 20.0**y)
    )
    assert scaled.training.ess == pytest.approx(plain.training.ess)
    assert scaled.significance.p_value == plain.significance.p_value


def test_clusters_keep_the_level_that_ignoring_them_loses():
    def rejects(effect=0.0, **options):
        found = (
            unioda.fit("y ~ x + z", ratings(seed, effect=effect), seed=seed, **TEST, **options)
            for seed in range(150)
        )
        return np.mean([model.significance.p_value <= 0.05 for model in found])

    assert rejects(clusters="person") <= 0.09
    assert rejects() > 0.4
    assert rejects(1.0, clusters="person") > 0.6


def test_equal_clusters_get_the_p_of_exchanging_them_by_hand():
    x, y = np.repeat([1, 5, 2, 4, 3], 2), np.array([[0, 0], [1, 1], [0, 1], [1, 1], [0, 0]])
    # A cluster may start at either of its cases, which changes nothing while they share a score.
    null = [unioda.cutpoints(x, np.ravel(own), direction="any").ess for own in permutations(y)]
    test = unioda.oda(x, y.ravel(), clusters=np.arange(10) // 2, validate=None).significance
    assert (test.exact, test.clusters, test.tested) == (True, 5, 10)
    assert test.p_value == pytest.approx(np.mean(np.array(null) >= null[0] - 1e-9))
    assert test.attainable == pytest.approx(1 / 60)
    assert "cluster" in test.null


def test_strata_alone_are_permuted_within():
    strata = np.arange(60) // 20
    x = strata + np.random.default_rng(2).uniform(size=60) / 2
    assert unioda.oda(x, strata, **TEST).significance.p_value == 0.01
    within = unioda.oda(x, strata, strata=strata, **TEST).significance
    assert (within.p_value, within.attainable) == (1, 1)
    assert within.null.startswith("within each stratum")


@pytest.mark.parametrize("validate", ["auto", "loo", 4])
def test_no_fold_can_learn_from_a_held_out_cluster(validate):
    # Each person always gives the same answer, so only a leak could predict it.
    person = np.arange(40).repeat(8)
    data = {"y": np.random.default_rng(3).permutation(40)[person] % 2, "person": person}
    options = {"data": data, "categorical": True, "permutations": 0, "validate": validate}
    assert unioda.oda("person", "y", **options).validation.ess > 95
    held_out = unioda.oda("person", "y", clusters="person", **options).validation
    assert (held_out.ess, held_out.unseen) == (0, 320 * held_out.repeats)
    assert "cluster" in held_out.description


def test_the_order_of_clusters_and_numbers_that_repeat_across_strata_change_nothing():
    data = ratings(4, effect=0.5)
    # Everyone's first rating comes first, then everyone's second, and so on.
    mixed = data.sort(pl.int_range(pl.len()).over("person"), "z")
    other = mixed.with_columns(pl.col("person") // 3)
    options = {"clusters": "person", "strata": "site", "weights": "w", "permutations": 200}
    one, two = (unioda.oda("x", "y", data=own, **options) for own in (data, other))
    assert one.significance == two.significance
    assert one.validation.ess == pytest.approx(two.validation.ess)
    assert one.bootstrap(50).cutpoints.equals(two.bootstrap(50).cutpoints)


def test_intervals_and_the_bootstrap_count_clusters_and_not_rows():
    data = ratings(5, people=60, effect=1.0)
    copies = pl.concat([data] * 9)

    def widths(rows, **options):
        model = unioda.fit("y ~ x + z", rows, permutations=0, **options)
        found = model.validation.ess_interval, model.gain, model.bootstrap(100).ess
        return np.array([one.upper - one.lower for one in found])

    clustered = widths(data, clusters="person")
    assert widths(copies, clusters="person") == pytest.approx(clustered, rel=0.15)
    assert (widths(copies) < clustered / 2).all()


def test_batches_take_the_design_as_names_or_arrays():
    data = ratings(6, effect=0.8)
    named, quick = {"clusters": "person", "strata": "site"}, {"permutations": 99}
    arrays = {option: data[name].to_numpy() for option, name in named.items()}
    alone = unioda.fit("y ~ x", data, **named, **quick)
    for design in named, arrays:
        row = unioda.fit_many("y ~ x", data, **design, **quick).row(0, named=True)
        assert (row["p_value"], row["gain_lower"]) == (alone.significance.p_value, alone.gain.lower)
    found = unioda.screen(data, "y", ["x", "z"], **named, **quick)
    assert_frame_equal(found, unioda.screen(data, "y", ["x", "z"], **arrays, **quick))
    single = unioda.oda("x", "y", data=data, **named, **quick)
    assert found["validated_ess"][0] == pytest.approx(single.validation.ess)
    assert found["tested"][0] == single.significance.tested == len(data)


def test_a_missing_cluster_drops_its_row_and_one_cluster_is_refused():
    data = ratings(7).with_columns(pl.when(pl.col("person") > 0).then("person"))
    found = unioda.oda("x", "y", data=data, clusters="person", **TEST)
    assert found.provenance.dropped_by == {"person": data["person"].null_count()}
    for call in (
        lambda one: unioda.oda("x", "y", data=data, clusters=one),
        lambda one: unioda.fit("y ~ x", data, clusters=one),
        lambda one: unioda.screen(data, "y", "x", clusters=one),
        lambda one: unioda.evaluate("y", "y", data=data, clusters=one),
    ):
        with pytest.raises(InputError, match="one cluster"):
            call(np.ones(len(data)))
    with pytest.raises(InputError, match="samples= cannot be combined with clusters="):
        unioda.oda("x", "y", data=data, clusters="person", samples="site")


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), KFold(4)])
def test_given_splits_equal_fitting_each_by_hand(splitter):
    data = ratings(8, effect=1.0).with_columns(pl.when(pl.col("z") < 1.5).then("z"))
    complete, table = data.drop_nulls(), np.zeros((3, 3))
    for train, test in splitter.split(complete):
        model = unioda.fit("y ~ x + z", complete[train], permutations=0, validate=None)
        np.add.at(table, (complete[test]["y"], model.predict(complete[test])), 1)
    kept = np.flatnonzero(data["z"].is_not_null())
    listed = [(kept[train], kept[test]) for train, test in splitter.split(complete)]
    for validate in splitter, listed, iter(listed):
        found = unioda.fit("y ~ x + z", data, permutations=0, validate=validate).validation
        assert (found.method, found.pooled.confusion.tolist()) == ("given", table.tolist())


def test_a_splitter_gets_the_clusters_as_its_groups():
    data, options = ratings(9, effect=1.0), {"clusters": "site", "permutations": 0}
    given, each = (
        unioda.oda("x", "y", data=data, validate=own, **options)
        for own in (LeaveOneGroupOut(), "loo")
    )
    assert given.validation.confusion.tolist() == each.validation.confusion.tolist()
    screened = unioda.screen(data, "y", "x", validate=LeaveOneGroupOut(), **options)
    assert screened["validated_ess"][0] == pytest.approx(each.validation.ess)
    assert "one cluster" in unioda.oda("x", "y", data=data, validate=KFold(3), **options).notes[-1]
    with pytest.raises(InputError, match="clusters="):
        unioda.oda("x", "y", data=data, validate=LeaveOneGroupOut())


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ([([0, 1, 2], [2, 3])], "also trains on"),
        ([([0, 1], [])], "both its sides"),
        ([([0.5], [1])], "positions"),
        ([([0, 1], [2, 99])], "only 6 rows"),
    ],
)
def test_bad_splits_are_refused(splits, cause):
    with pytest.raises(InputError, match=cause):
        unioda.oda(range(6), [0, 1] * 3, validate=splits)
