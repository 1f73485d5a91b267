from fractions import Fraction
from itertools import permutations, product
from random import Random
from statistics import geometric_mean

import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda
from brute_force import arguments, best_cuts, best_mapping, random_problem
from unioda import InputError
from unioda.resample import budget, significance, validation


def p_of(*arrays, **options):
    return unioda.oda(*arrays, validate=None, **options).significance


def arrangements(cases, travels):
    """Every distinct way of dealing the outcomes within each sample. Weights travel with them, or
    else stay as multiples of their class's geometric mean, and each class keeps its total."""
    groups = [[c for c in cases if c.sample == s] for s in {case.sample for case in cases}]
    cases = [case for group in groups for case in group]
    outcomes = [[(c.actual, c.weight if travels else None) for c in group] for group in groups]

    def alike(rows, own):
        return [c.weight for c in rows if (c.sample, c.actual) == (own.sample, own.actual)]

    relative = [Fraction(c.weight / geometric_mean(alike(cases, c))) for c in cases]
    for dealt in product(*(set(permutations(own)) for own in outcomes)):
        rows = zip(cases, relative, sum(dealt, ()), strict=True)
        new = [c._replace(actual=actual, weight=w or own) for c, own, (actual, w) in rows]
        yield [c._replace(weight=c.weight * sum(alike(cases, c)) / sum(alike(new, c))) for c in new]


def test_an_enumerated_p_equals_brute_force():
    random = Random(0)
    for _ in range(150):
        samples, categorical = random.choice([1, 1, 2]), random.random() < 0.3
        levels = (2, 3) if samples == 1 else (2,)
        cases, objective = random_problem(
            random, rows=4 + samples, scores=4, levels=levels, samples=samples
        )
        degenerate = random.random() < 0.3
        best = best_mapping if categorical else best_cuts
        if observed := best(cases, objective, degenerate=degenerate):
            expected = []
            for travels in (True, False) if objective != "return" else (True,):
                null = [
                    best(a, objective, degenerate=degenerate)[0]
                    for a in arrangements(cases, travels)
                ]
                expected.append(np.mean([worth >= observed[0] - 1e-12 for worth in null]))
            arrays, options = arguments(cases)
            options |= {
                "objective": objective,
                "degenerate": degenerate,
                "categorical": categorical,
            }
            found = p_of(*arrays, samples=[c.sample for c in cases], **options)
            assert (found.exact, found.p_value) == (True, max(expected)), (cases, options)


def test_the_two_class_formula_equals_enumeration():
    random = Random(1)
    for _ in range(400):
        cases, objective = random_problem(random, rows=14, scores=9, levels=(2,))
        options = {"objective": objective, "degenerate": random.random() < 0.3}
        options |= {
            "min_size": random.choice([1, 2]),
            "direction": random.choice(["any", "ascending"]),
        }
        arrays = arguments(cases)[0]
        try:
            enumerated = p_of(*arrays, **options)
        except InputError:
            continue
        by_formula = p_of(*arrays, permutations=1, **options)
        assert (by_formula.exact, by_formula.permutations) == (True, 0)
        assert by_formula.p_value == pytest.approx(enumerated.p_value), (cases, options)


def test_two_classes_get_the_kolmogorov_smirnov_p():
    random = np.random.default_rng(0)
    low, high = random.normal(size=700), random.normal(0.3, size=500)
    found = p_of(np.append(low, high), [0] * 700 + [1] * 500)
    assert found.p_value == pytest.approx(stats.ks_2samp(low, high, method="exact").pvalue)
    assert p_of([1, 2, 3, 4], [1, 2, 1, 2], direction="ascending").p_value == 4 / 6


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"categorical": True},
        {"weights": [1, 2, 3] * 3 + [1]},
        {"weights": [1, 1, 1, 2, 1, 1, 1, 1, 1, 1], "objective": "return"},
        {"samples": [0, 1] * 5},
    ],
)
def test_sampling_agrees_with_enumeration(options):
    arrays = [1, 1, 2, 2, 3, 3, 4, 4, 5, 5], [0, 0, 1, 0, 0, 1, 2, 1, 2, 2]
    exact = p_of(*arrays, permutations=10**6, **options)
    draws = min(exact.permutations, 4200) - 1
    runs = [
        p_of(*arrays, permutations=draws, seed=seed, **options)
        for seed in range(1 + 20_000 // draws)
    ]
    assert not any(run.exact for run in runs)
    assert np.mean([run.exceedances / draws for run in runs]) == pytest.approx(
        exact.p_value, abs=0.012
    )
    assert np.mean([run.chance_ess for run in runs]) == pytest.approx(exact.chance_ess, abs=1.5)


def test_drawing_tables_agrees_with_shuffling_rows():
    table = np.array([[3050, 2950, 1000], [3000, 3000, 1000], [2950, 3030, 1040]])
    found = p_of(table, direction="ascending", permutations=20_000)
    tables = stats.random_table(table.sum(axis=1), table.sum(axis=0)).rvs(50_000, random_state=0)
    sums = (np.concatenate([[table], tables]).diagonal(axis1=1, axis2=2) / table.sum(axis=0)).sum(
        axis=1
    )
    assert found.p_value == pytest.approx(np.mean(sums[1:] >= sums[0]), abs=0.01)


def test_a_sampled_p_counts_the_data_too():
    found = p_of(range(1, 13), [1] * 4 + [2] * 4 + [3] * 4, direction="ascending", permutations=200)
    assert found.p_value == (found.exceedances + 1) / 201
    assert found.p_interval[0] <= found.exceedances / 200 < found.p_interval[1]


def test_early_stopping_ends_at_the_chosen_exceedance_in_order():
    random = np.random.default_rng(0)
    arrays = random.normal(size=200), random.integers(0, 3, 200)
    stopped = p_of(*arrays, stop_after=150)
    assert (stopped.stopped_early, stopped.p_value) == (True, 150 / stopped.permutations)
    assert p_of(*arrays, permutations=stopped.permutations).exceedances == 150
    assert p_of(*arrays, permutations=stopped.permutations - 1).exceedances == 149


def test_threads_and_row_order_change_nothing():
    random = np.random.default_rng(0)
    scores, outcome = random.normal(size=300).round(1), random.integers(0, 4, 300)
    one = unioda.oda(scores, outcome, permutations=999, threads=1)
    assert (
        unioda.oda(scores[::-1], outcome[::-1], permutations=999, threads=3).to_dict()
        == one.to_dict()
    )
    assert unioda.oda(scores, outcome, permutations=999, seed=1).significance != one.significance


def test_a_small_budget_draws_fewer_then_subsamples_then_refuses(monkeypatch):
    random = np.random.default_rng(0)
    data = pl.DataFrame({"x": random.normal(size=5000), "y": random.integers(0, 5, 5000)})

    def within(allowed):
        monkeypatch.setattr(budget, "TEST_BUDGET", allowed)
        return unioda.fit("y ~ x", data, validate=None, stop_after=10**6)

    fewer = within(3e7).significance
    assert 199 < fewer.permutations < 25_000
    assert fewer.subsample is None
    smaller = within(4e5)
    assert 1000 <= smaller.significance.subsample < 5000
    assert any("random" in note for note in smaller.notes)
    with pytest.raises(InputError, match="permutations=0"):
        within(1e3)


def test_many_identical_rows_are_tested_as_their_table():
    scores, outcome = np.random.default_rng(0).integers(1, 4, (2, 140_000))
    table = stats.contingency.crosstab(scores, outcome).count
    assert p_of(scores, outcome, permutations=500) == p_of(table, permutations=500)


@pytest.mark.parametrize("direction", ["any", "ascending"])
@pytest.mark.parametrize("share", [0.5, 0.03])
def test_kolmogorov_s_limit_is_just_above_the_exact_count(direction, share, monkeypatch):
    random = np.random.default_rng(0)
    y = random.random(20_000) < share
    x = random.normal(size=20_000) + 3 * y / np.sqrt(20_000 * share * (1 - share))
    exact = p_of(x, y, direction=direction)
    monkeypatch.setattr(budget, "LATTICE_BUDGET", 0)
    limit = p_of(x, y, direction=direction)
    assert (exact.exact, limit.exact, limit.permutations) == (True, False, 0)
    assert exact.p_value <= limit.p_value <= 1.06 * exact.p_value


def test_auto_stops_early_only_on_a_large_p():
    random, y = np.random.default_rng(5), np.arange(300) % 3
    noise = random.normal(size=300)
    early, full = p_of(noise, y), p_of(noise, y, permutations=25_000)
    assert (early.stopped_early, early.exceedances, full.permutations) == (True, 200, 25_000)
    assert early.p_value == pytest.approx(full.p_value, rel=0.15)
    assert p_of(noise + y / 2, y).permutations == 25_000


@pytest.mark.parametrize("objective", ["ess", "kappa"])
def test_drawn_tables_agree_with_permuting_the_cases(objective):
    random = np.random.default_rng(2)
    x = random.integers(0, 300, 150_000)
    y = (random.random(150_000) + x / 50_000 > 0.5) + (random.random(150_000) > 0.7) * 1
    options = {"direction": "ascending", "objective": objective, "permutations": 800}
    # Clusters of one row allow the same permutations, and rule out tables.
    drawn, dealt = (
        p_of(x, y, **options, **more) for more in ({}, {"clusters": np.arange(150_000)})
    )
    assert drawn.p_value == pytest.approx(dealt.p_value, abs=4 * (dealt.p_value / 400) ** 0.5)


def test_monotone_repeats_its_choice_of_direction():
    x, y = np.arange(8), np.array([2, 2, 1, 2, 1, 0, 1, 0])

    def better(outcome):
        return max(
            unioda.cutpoints(x, outcome, direction=own).ess for own in ("ascending", "descending")
        )

    found = unioda.oda(x, y, direction="monotone", validate="loo")
    assert (found.rule.classes, found.training.ess) == ((2, 1, 0), better(y))
    null = np.array([better(np.array(own)) for own in set(permutations(y))])
    assert found.significance.p_value == pytest.approx(np.mean(null >= better(y) - 1e-9))
    rules = (unioda.cutpoints(np.delete(x, at), np.delete(y, at), direction="monotone") for at in x)
    assert found.validation.correct.sum() == sum(
        rule.predict(at) == y[at] for at, rule in enumerate(rules)
    )


def test_huge_counts_are_tested_and_validated_on_subsamples(monkeypatch):
    monkeypatch.setattr(significance, "MOST_REFITTED", 2000)
    monkeypatch.setattr(validation, "MOST_REPEATED", 20_000)
    random, y = np.random.default_rng(3), np.arange(60) % 3
    data = {"y": y, "a": y + random.normal(size=60), "b": random.normal(size=60)}
    options = {"counts": [5_000_000] * 60, "select": "stepwise"}
    model = unioda.fit("y ~ a + b", data, **options)
    assert model.significance.subsample == pytest.approx(2000, abs=3)
    assert model.validation.totals.sum() == pytest.approx(20_000, abs=3)
    with pytest.raises(unioda.InputError, match="one by one"):
        unioda.fit("y ~ a + b", data, permutations=0, validate=10, **options)


def test_many_samples_are_run_or_refused_before_any_search():
    random = np.random.default_rng(4)
    x = random.normal(size=5000)
    y = np.digitize(x + random.normal(size=5000), [-1, 0, 1])
    many = unioda.oda(x[:2000], y[:2000] > 1, samples=np.arange(2000) % 40, validate=None)
    assert many.significance.subsample is None
    with pytest.raises(InputError, match="several samples"):
        unioda.oda(x, y, samples=np.arange(5000) % 12, direction="ascending")
