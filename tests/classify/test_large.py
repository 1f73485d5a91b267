"""The search that narrows in on the cuts, against the one that sorts every row."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError, _core
from unioda.classify.search import Rows, make_search
from unioda.data.levels import encode_outcome
from unioda.data.units import Units

RUNNER = _core.Runner(1)
SHAPES = {
    "normal": lambda z, random: z,
    "skewed": lambda z, random: np.exp(4 * z),
    "heavy tails": lambda z, random: np.sinh(z**3),
    "tied": lambda z, random: np.round(z * random.choice([1, 4, 30])),
    "capped": lambda z, random: np.clip(z, -0.3, 0.9),
    "far from zero": lambda z, random: 1e9 + z,
    "extreme": lambda z, random: np.tanh(z) * random.choice([1e-320, 1.7e308]),
    "neighbouring doubles": lambda z, random: 1 + np.round(3 * z) * 2.0**-52,
    "rounding noise": lambda z, random: np.round(z, 1) + 1e-12 * random.integers(0, 9, len(z)),
    "both zeros": lambda z, random: np.where(abs(z) < 0.5, 0 * z, z),
    "unrelated": lambda z, random: random.normal(size=len(z)),
    "reversed": lambda z, random: -z,
    "row number": lambda z, random: np.arange(len(z), dtype=float),
}


def problem(random, shape, rows):
    classes = int(random.integers(2, 6))
    codes = random.choice(classes, rows, p=random.dirichlet(np.full(classes, 2.0)))
    if random.random() < 0.2:
        codes = np.arange(rows) % classes
    codes[:classes] = np.arange(classes)
    latent = np.tanh(codes - classes / 2) + random.choice([0.1, 1]) * random.normal(size=rows)
    weights = [None, None, random.integers(1, 4, rows) * 1.0, random.lognormal(size=rows)]
    counts = random.integers(1, 5, rows) if random.random() < 0.25 else None
    data = Rows.of(
        SHAPES[shape](latent, random),
        codes.astype(np.uint16),
        Units(weights[random.integers(4)], counts),
    )
    objectives = [
        "ess",
        "accuracy",
        "kappa",
        "mae",
        "return",
        random.integers(-2, 3, (classes,) * 2),
    ]
    directions = ["ascending", "ascending", "any", random.permutation(classes).tolist()]
    search = make_search(
        encode_outcome(pl.Series(codes)),
        objectives[random.integers(6)],
        directions[random.integers(4)],
        random.random() < 0.3,
        int(random.choice([1, 1, 1, 3, rows // 10, rows // classes, 9 * rows])),
    )
    if random.random() < 0.2:
        search = replace(search, shape="monotone")
    return replace(search, fitted=bool(random.random() < 0.4)), data


def part(rows, index):
    index = np.arange(len(rows.codes))[index]
    return rows.take(index, rows.units.take(index))


def narrowed(search, rows, random, **options):
    size = len(rows.codes)
    pilot = part(rows, random.choice(size, random.choice([0, 5, 200])))
    narrowing, found = _core.Narrowing(RUNNER, search, pilot, size, **options), None
    while not found:
        here, elsewhere = np.array_split(random.permutation(size), 2)
        narrowing.add(RUNNER, part(rows, here))
        tally = copy.deepcopy(narrowing.tally())
        tally.add(RUNNER, part(rows, elsewhere))
        narrowing.merge(RUNNER, pickle.loads(pickle.dumps(tally)))
        found = narrowing.end_pass(RUNNER)
    return found


def answer(call, *arguments, **options):
    try:
        found = call(*arguments, **options)
    except InputError as error:
        return "degenerate=True" in str(error)
    return found.cuts, found.segments, found.margin, found.weights.tolist(), found.cases.tolist()


@pytest.mark.parametrize("shape", SHAPES)
def test_narrowing_finds_the_rule_of_a_full_sort(shape):
    random = np.random.default_rng(list(shape.encode()))
    for trial in range(150):
        search, rows = problem(random, shape, int(random.choice([12, 100, 1500])))
        expected = answer(_core.best_rule, RUNNER, search, rows)
        buckets = int(random.choice([1, 8, 40, 200]))
        assert answer(narrowed, search, rows, random, buckets=buckets) == expected, (trial, search)


def test_a_resample_has_its_limits_eased():
    random = np.random.default_rng(0)
    codes = random.integers(0, 3, 3000)
    rows = Rows.of(codes + random.normal(size=3000), codes.astype(np.uint16))
    search = make_search(encode_outcome(pl.Series(codes)), "ess", "ascending", False, 1100)
    expected = answer(_core.best_rule, RUNNER, replace(search, degenerate=True), rows)
    assert answer(narrowed, search, rows, random, buckets=50, eased=True) == expected


def test_rows_that_change_between_passes_are_refused():
    random = np.random.default_rng(0)
    search, _ = problem(random, "normal", 100)
    search = replace(search, min_size=1)
    codes = random.integers(0, search.classes, 5000).astype(np.uint16)
    narrowing = _core.Narrowing(RUNNER, search, Rows(random.normal(size=99), codes[:99]), 5000)
    narrowing.add(RUNNER, Rows(random.normal(size=5000), codes))
    assert narrowing.end_pass(RUNNER) is None
    narrowing.add(RUNNER, Rows(9 * random.normal(size=5000), codes))
    with pytest.raises(InputError, match="changed while"):
        narrowing.end_pass(RUNNER)


def test_rare_levels_in_the_tail_need_no_full_sort():
    random, size = np.random.default_rng(1), 200_000
    scores = random.standard_t(5, size)
    codes = np.minimum(np.argsort(np.argsort(scores + random.normal(0, 1.5, size))) // 3, 6)
    search = make_search(encode_outcome(pl.Series(codes)), "ess", "ascending", False, 1)
    rows = Rows.of(scores, codes.astype(np.uint16))
    found = narrowed(search, rows, random, buckets=1000, most_sorted=size // 10)
    assert found.cuts == narrowed(search, rows, random, buckets=size).cuts


def test_a_sort_beyond_the_limit_is_refused():
    codes = np.arange(4000) % 2
    search = make_search(encode_outcome(pl.Series(codes)), "ess", "ascending", False, 1)
    rows = Rows.of(np.arange(4000.0), codes.astype(np.uint16))
    with pytest.raises(InputError, match="sorted in memory"):
        narrowed(search, rows, np.random.default_rng(0), most_sorted=1000)


@pytest.mark.parametrize("objective", ["ess", "kappa", "mae"])
@pytest.mark.parametrize("shape", ["normal", "skewed", "capped", "unrelated"])
def test_cutpoints_on_many_rows_equals_its_rule_on_their_counts(shape, objective):
    random = np.random.default_rng(1)
    outcome = random.integers(1, 5, 300_000)
    scores = SHAPES[shape](np.round(outcome - 2.5 + random.normal(size=len(outcome)), 2), random)
    scores = (np.round(scores, 2) if shape == "unrelated" else scores).astype(np.float32)
    counted = pl.DataFrame({"s": scores.astype(float), "y": outcome}).group_by("s", "y").len()
    expected = unioda.cutpoints("s", "y", data=counted, counts="len", objective=objective)
    for threads, given in (1, scores), (3, scores.astype(float)), (2, scores):
        rule = unioda.cutpoints(given, outcome, objective=objective, threads=threads)
        assert (rule, rule.ess) == (expected, expected.ess)


def test_single_precision_scores_are_checked_like_doubles():
    scores, outcome = np.array([1, np.nan, 2, 3], np.float32), [1, 1, 2, 2]
    rule = unioda.cutpoints(scores, outcome)
    assert (rule.cutpoints, rule.dropped) == ((1.5,), 1)
    scores[3] = np.inf
    with pytest.raises(InputError, match="infinite in row 4"):
        unioda.cutpoints(scores, outcome)
