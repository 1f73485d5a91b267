"""The permutation test and the bootstrap on clusters of unequal size."""

from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import unioda
from unioda import InputError


def pupils(seed, effect, schools=40):
    random = np.random.default_rng(seed)
    school = np.arange(schools).repeat(random.integers(2, 30, schools))
    x, z, noise = random.normal(size=(3, len(school))) + random.normal(size=(3, schools))[:, school]
    return pl.DataFrame({"y": 1 * (effect * x + noise > 0), "x": x, "z": z, "school": school})


def significance(call, data, **options):
    """The p-value and the number of cases tested."""
    options = {"clusters": "school", "validate": None} | options
    if call == "screen":
        return unioda.screen(data, "y", ["x"], **options).select("p_value", "tested").row(0)
    if call == "fit_many":
        return unioda.fit_many("y ~ x + z", data, **options).select("p_value", "tested").row(0)
    if call == "tree":
        test = unioda.tree(data, "y", ["x", "z"], **options).significance
    elif call == "fit":
        test = unioda.fit("y ~ x + z", data, **options).significance
    else:
        test = unioda.oda("x", "y", data=data, **options).significance
    return test.p_value, test.tested


@pytest.mark.parametrize("call", ["oda", "fit", "screen", "fit_many"])
def test_every_row_is_tested_and_the_seed_moves_p_only_by_sampling_error(call):
    data = pupils(1, 0.15)
    results = [significance(call, data, permutations=4000, seed=seed) for seed in range(20)]
    p_values, tested = np.transpose(results)
    assert (tested == len(data)).all()
    mean = p_values.mean()
    assert 0.005 < mean < 0.6
    assert p_values.std() < 1.5 * np.sqrt(mean * (1 - mean) / 4000)


def test_a_tree_tests_every_row():
    data = pupils(1, 1)
    p_value, tested = significance("tree", data)
    assert p_value < 0.01
    assert tested == len(data)


@pytest.mark.parametrize("call", ["oda", "fit", "screen"])
def test_threads_do_not_change_p(call):
    data = pupils(1, 0.15)
    options = {"permutations": 3000, "weights": np.exp(data["z"].to_numpy() / 3)}
    assert len({significance(call, data, threads=count, **options) for count in (1, 2, 3)}) == 1


@pytest.mark.parametrize("order", ["as drawn", "sorted"])
def test_a_perfect_predictor_leaves_chance_ess_at_that_of_noise(order):
    x, school = np.random.default_rng(0).normal(size=3000), np.arange(3000) // 100
    data = pl.DataFrame({"x": x, "y": x > 0, "school": school, "region": school // 2})
    data = data.sort("x") if order == "sorted" else data
    result = unioda.oda("x", "y", data=data, clusters="school", strata="region", validate=None)
    assert result.training.ess == 100
    assert result.significance.chance_ess < 5
    assert result.significance.p_value < 0.001


@pytest.mark.parametrize("objective", ["ess", "accuracy"])
def test_p_is_that_of_reading_each_cluster_from_every_source_and_start(objective):
    outcomes = [np.array(y) for y in ([0, 1], [1, 1, 1], [0, 0, 0, 1, 0], [1, 0, 0])]
    sizes = [len(y) for y in outcomes]
    y = np.concatenate(outcomes)
    x = np.random.default_rng(3).normal(size=len(y)) + y

    def best(labels):
        """By every cut in both directions, with each class at its observed weight."""
        shares = (0.5, 0.5) if objective == "ess" else np.bincount(y) / len(y)
        above = x > np.sort(x)[:-1, None]
        hits = shares[0] * (~above)[:, labels == 0].mean(1)
        hits += shares[1] * above[:, labels == 1].mean(1)
        return max(hits.max(), 1 - hits.min())

    null = [
        best(np.concatenate([np.resize(np.roll(*read), size) for *read, size in reads]))
        for sources in permutations(outcomes)
        for starts in product(*(range(len(source)) for source in sources))
        for reads in [zip(sources, starts, sizes, strict=True)]
    ]
    clusters = np.arange(4).repeat(sizes)
    test = unioda.oda(x, y, clusters=clusters, objective=objective, validate=None).significance
    assert test.exact
    assert test.p_value == pytest.approx(np.mean(np.array(null) >= best(y) - 1e-9))


def test_serial_correlation_keeps_the_level_only_while_the_rows_keep_their_order():
    rejected = []
    for seed in range(120):
        random = np.random.default_rng(seed)
        x, latent = lfilter([1], [1, -0.85], random.normal(size=(2, 600)))
        data = pl.DataFrame({"x": x, "y": latent > 0, "school": np.arange(600) // 100})
        both = data, data[random.permutation(600)]
        rejected.append([significance("oda", rows, permutations=99)[0] <= 0.05 for rows in both])
    in_order, shuffled = np.mean(rejected, axis=0)
    assert in_order <= 0.09
    assert shuffled > 0.18


@pytest.mark.parametrize("call", ["oda", "fit"])
def test_counted_rows_are_not_taken_for_a_series(call):
    random = np.random.default_rng(0)
    cells = pl.DataFrame(
        list(product(range(8), *[range(2)] * 3)), ["school", "x", "z", "y"], orient="row"
    )
    table = cells.with_columns(n=random.poisson(20 + 14 * (cells["x"] == cells["y"]).to_numpy()))
    assert significance(call, table, counts="n", permutations=999)[0] == 0.001


def test_the_bootstrap_refuses_strata_of_one_cluster_and_counts_a_few():
    data = pupils(0, 1, schools=8)
    options = {"data": data, "clusters": "school", "permutations": 0, "validate": None}
    with pytest.raises(InputError, match="Merge similar strata"):
        unioda.oda("x", "y", strata="school", **options).bootstrap(50)
    some = unioda.oda("x", "y", strata=data["school"].clip(0, 2), **options).bootstrap(50)
    assert any("Strata with one cluster: 2" in note for note in some.notes)
