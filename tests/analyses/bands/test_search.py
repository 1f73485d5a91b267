"""The search for bands finds the true optimum."""

from itertools import combinations

import numpy as np
import pytest

import unioda
from unioda import _core
from unioda.analyses.bands.learner import Banding, BandSearch
from unioda.classify.search import Rows
from unioda.data.units import Units
from unioda.resample import budget

RUNNER = _core.Runner(1)
BARE = {"permutations": 0, "validate": None, "threads": 1}
SIGNS = {"ascending": [1], "descending": [-1], "monotone": [1, -1]}


def band_tables(x, y, weights, counts, search):
    """The mean and the value of the band between each two borders. A band that is not allowed has
    the value minus infinity."""
    blocks = np.unique(x, return_inverse=True)[1]
    mass = weights * counts
    cases, weight, total = (
        np.subtract.outer(running, running).T
        for running in (np.cumsum([0, *np.bincount(blocks, v)]) for v in (counts, mass, mass * y))
    )
    mean = np.average(y, weights=mass)
    with np.errstate(all="ignore"):
        means = total / weight
        values = weight * (means - mean) ** 2 / (mass * (y - mean) ** 2).sum()
        if search.objective == "iv":
            events = total / total[0, -1]
            others = (weight - total) / (weight - total)[0, -1]
            is_mixed = np.minimum(events, others) > 1e-9
            values = np.where(is_mixed, (events - others) * np.log(events / others), -np.inf)
    return means, np.where(cases >= search.min_size, values, -np.inf)


def by_enumeration(means, values, search):
    """The best value, and the fewest bands that reach it, from every set of cuts."""
    last = len(means) - 1
    best = (0.0, 1)
    for bands in range(2, min(search.most, last) + 1):
        borders = np.array([(0, *cuts, last) for cuts in combinations(range(1, last), bands - 1)])
        spans = borders[:, :-1], borders[:, 1:]
        for sign in SIGNS[search.direction]:
            is_ordered = (sign * np.diff(means[spans]) > 1e-12).all(axis=1)
            value = values[spans].sum(axis=1)[is_ordered].max(initial=0)
            best = (value, bands) if value > best[0] + 1e-10 else best
    return best


def by_pairs_of_cuts(means, values, search):
    """The best value from a dynamic program whose state is the whole last band."""
    best = 0.0
    for sign in SIGNS[search.direction]:
        may_follow = sign * means[:, :, None] < sign * means[None] - 1e-12
        table = np.where(np.arange(len(means))[:, None] == 0, values, -np.inf)
        for _ in range(search.most - 1):
            table = np.where(may_follow, table[:, :, None], -np.inf).max(axis=0) + values
            best = max(best, table[:, -1].max())
    return best


def random_case(random, size, distinct):
    x = random.integers(distinct, size=size) * 1.0
    signal = random.choice([-4, -1, 0, 1, 4]) * (x / distinct - 0.5) + random.normal(size=size)
    kind = random.choice(["iv", "binary", "whole", "normal", "skewed"])
    outcomes = {"whole": signal.round(), "normal": signal, "skewed": np.exp(signal)}
    y = outcomes.get(kind, (signal > 0.3) * 1.0)
    y[:2] = 0, 1
    weights = random.lognormal(size=size) if random.random() < 0.3 else np.ones(size)
    counts = random.integers(1, 4, size) if random.random() < 0.3 else np.ones(size, np.int64)
    cases = int(counts.sum())
    objective = "iv" if kind == "iv" else "variance"
    min_size = int(random.integers(1, cases // 4 + 2))
    most = int(random.integers(2, 8))
    search = BandSearch(most, objective, str(random.choice(list(SIGNS))), min_size, cases)
    rows = Rows.of(x, (y > 0.5).astype(np.uint16), Units(weights, counts))
    banding = Banding(*_core.BandStudy(RUNNER, search, rows, y, False).best(RUNNER, most))
    means, values = band_tables(x, y, weights, counts, search)
    borders = [0, *np.searchsorted(np.unique(x), banding.cuts), len(means) - 1]
    spans = borders[:-1], borders[1:]
    if banding.cuts:
        assert values[spans].sum() == pytest.approx(banding.value, abs=1e-9)
        assert any((sign * np.diff(means[spans]) > 0).all() for sign in SIGNS[search.direction])
    return banding, means, values, search


def test_the_optimum_and_its_number_of_bands_equal_those_of_every_set_of_cuts():
    random = np.random.default_rng(0)
    for _ in range(2000):
        banding, *problem = random_case(random, random.integers(2, 30), random.integers(1, 12))
        value, bands = by_enumeration(*problem)
        assert abs(banding.value - value) < 1e-9
        assert len(banding.means) == bands


def test_the_optimum_equals_a_plain_dynamic_program_on_longer_curves():
    random = np.random.default_rng(1)
    for _ in range(300):
        banding, *problem = random_case(random, random.integers(40, 200), 50)
        assert abs(banding.value - by_pairs_of_cuts(*problem)) < 1e-9


def test_row_order_counts_and_the_scale_of_the_outcome_change_no_cut():
    random = np.random.default_rng(2)
    x = random.integers(40, size=300)
    y = x // 10 + random.integers(6, size=300)
    counts = random.integers(1, 4, 300)
    order = random.permutation(counts.sum())
    expected = unioda.bands(x, y, counts=counts, n_bands=5, **BARE)
    assert expected.n_bands == 5
    for outcome in y, y * 1e200, y * 1e-200, y + 1e9:
        result = unioda.bands(
            x.repeat(counts)[order], outcome.repeat(counts)[order], n_bands=5, **BARE
        )
        assert result.cutpoints == expected.cutpoints
        assert result.value == pytest.approx(expected.value)


def test_an_outcome_without_noise_is_cut_evenly():
    x = np.arange(20_000)
    assert unioda.bands(x, -x, n_bands=4, **BARE).cutpoints == (4999.5, 9999.5, 14999.5)


@pytest.mark.parametrize("outcome", ["no events in one half", "smooth and skewed", "skewed"])
def test_outcomes_with_many_nearly_equal_optima_take_no_quadratic_work(outcome):
    random = np.random.default_rng(5)
    x = random.normal(size=30_000)
    y = {
        "no events in one half": (x > 0) * (random.random(len(x)) < 0.5) * 1.0,
        "smooth and skewed": np.exp(2 * x),
        "skewed": np.exp(2 * x + 0.1 * random.normal(size=len(x))),
    }[outcome]
    rows = Rows.of(x, (y > 0.5).astype(np.uint16), Units(None, None))
    search = BandSearch(12, "variance", "monotone", len(x) // 20, len(x))
    study = _core.BandStudy(RUNNER, search, rows, y, False)
    assert budget.counted(RUNNER, lambda: study.best(RUNNER, 12))[1] < 10_000 * len(x)


def test_the_number_of_bands_does_not_depend_on_which_class_is_the_event():
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.integers(60, size=400)
        risk = x / 20 + random.logistic(size=400)
        y = risk > np.quantile(risk, 0.5 if seed % 2 else 0.7)
        assert unioda.bands(x, y, **BARE).cutpoints == unioda.bands(x, ~y, **BARE).cutpoints


def test_a_tie_goes_to_the_lower_cut_and_to_the_ascending_direction():
    assert unioda.bands([1, 2, 3], [0.1, 0.2, 0.3], n_bands=2, **BARE).cutpoints == (1.5,)
    assert unioda.bands([1, 2, 3], [1, 0, 1], n_bands=2, **BARE).direction == "ascending"


def test_auto_finds_the_number_of_steps_and_one_band_in_noise():
    random = np.random.default_rng(3)
    x = random.random(600)
    noise = random.normal(size=600)
    steps = unioda.bands(x, np.digitize(x, [0.3, 0.7]) * 1.5 + noise, validate=None)
    assert steps.cutpoints == pytest.approx((0.3, 0.7), abs=0.02)
    flat = unioda.bands(x, noise)
    assert (flat.n_bands, flat.value, flat.direction, flat.validation.value) == (1, 0, None, 0)
