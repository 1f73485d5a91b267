from random import Random

import numpy as np
import pytest

import unioda
from brute_force import arguments, best_cuts, best_mapping, random_problem, value
from unioda import InputError

BARE = {"permutations": 0, "validate": None}


def random_limits(random, cases):
    levels = sorted({case.actual for case in cases})
    order = random.choice([None, levels, levels[::-1], random.sample(levels, len(levels))])
    limits = {"degenerate": random.random() < 0.3, "min_size": random.choice([1, 1, 1, 2, 3])}
    return order, limits


@pytest.mark.parametrize(("trials", "levels", "rows"), [(2500, (2, 3), 9), (150, (4,), 8)])
def test_cuts_equal_brute_force(trials, levels, rows):
    random = Random(rows)
    for _ in range(trials):
        cases, objective = random_problem(random, levels=levels, rows=rows)
        order, limits = random_limits(random, cases)
        arrays, options = arguments(cases)
        options |= limits | {"direction": order or "any", "objective": objective}
        if expected := best_cuts(cases, objective, order, **limits):
            rule = unioda.cutpoints(*arrays, **options)
            assert (rule.cutpoints, rule.classes) == expected[1:], (cases, options)
        else:
            with pytest.raises(InputError, match=r"degenerate=True|min_size"):
                unioda.cutpoints(*arrays, **options)


@pytest.mark.parametrize("samples", [1, 2])
def test_mappings_equal_brute_force(samples):
    random = Random(samples)
    for _ in range(1000 // samples**2):
        levels = (2, 3, 4) if samples == 1 else (2, 3)
        cases, objective = random_problem(random, levels=levels, scores=4, rows=11, samples=samples)
        degenerate = random.random() < 0.3
        if expected := best_mapping(cases, objective, degenerate):
            arrays, options = arguments(cases)
            options |= {"objective": objective, "degenerate": degenerate, "categorical": True}
            found = unioda.oda(*arrays, samples=[c.sample for c in cases], **options, **BARE)
            assert found.rule.mapping == expected[1], (cases, options)


def most_correct(table, fixed):
    """With the first categories `fixed` and every class used, by SciPy's assignment solver."""
    from scipy.optimize import linear_sum_assignment

    rest, unused = table[len(fixed) :], np.setdiff1d(range(table.shape[1]), fixed)
    if len(unused) > len(rest):
        return -1
    losses = rest.max(axis=1, keepdims=True) - rest[:, unused]
    settled = sum(table[category, own] for category, own in enumerate(fixed))
    return settled + rest.max(axis=1).sum() - losses[linear_sum_assignment(losses)].sum()


def test_mappings_for_many_classes_are_the_first_of_the_best_assignments():
    random = np.random.default_rng(0)
    for _ in range(150):
        classes = random.integers(5, 14)
        categories = classes + random.integers(6)
        x = np.append(range(categories), random.integers(categories, size=2 * classes))
        y = np.append(range(classes), random.integers(classes, size=categories + classes))
        table, expected = np.zeros((categories, classes), int), []
        np.add.at(table, (x, y), 1)
        for _ in range(categories):
            reached = [most_correct(table, [*expected, own]) for own in range(classes)]
            expected.append(int(np.argmax(reached)))
        found = unioda.oda(x, y, categorical=True, objective="accuracy", **BARE)
        assert found.rule.mapping == dict(enumerate(expected))


def test_one_rule_for_several_samples_equals_brute_force():
    random = Random(5)
    for _ in range(400):
        cases, objective = random_problem(random, rows=13, samples=random.choice([2, 3]))
        order, limits = random_limits(random, cases)
        if expected := best_cuts(cases, objective, order, **limits):
            arrays, options = arguments(cases)
            options |= limits | {"direction": order or "any", "objective": objective}
            found = unioda.oda(*arrays, samples=[c.sample for c in cases], **options, **BARE)
            assert (found.rule.cutpoints, found.rule.classes) == expected[1:], (cases, options)


def plain_optimum(scores, outcome):
    """The greatest sum of sensitivities, one class at a time, for distinct scores."""
    labels = outcome[np.argsort(scores)]
    best = np.append(0, np.full(len(labels), -np.inf))
    for level in np.unique(labels):
        running = np.append(0, np.cumsum(labels == level) / np.sum(labels == level))
        best = np.append(-np.inf, np.maximum.accumulate(best - running)[:-1] + running[1:])
    return best[-1]


@pytest.mark.parametrize(("rows", "levels"), [(6000, 1000), (150_000, 7)])
def test_many_levels_and_many_rows_reach_the_optimum(rows, levels):
    random = np.random.default_rng(0)
    outcome = np.arange(rows) % levels
    scores = outcome / levels + random.normal(size=rows)
    rule = unioda.cutpoints(scores, outcome)
    assert rule.ess == pytest.approx(100 * (plain_optimum(scores, outcome) - 1) / (levels - 1))
    assert unioda.evaluate(outcome, rule.predict(scores)).ess == rule.ess


def test_twelve_classes_in_any_order_are_found():
    order = [7, 2, 11, 0, 5, 9, 1, 10, 3, 8, 6, 4]
    rule = unioda.cutpoints(np.arange(120), np.repeat(order, 10), direction="any")
    assert (list(rule.classes), rule.ess) == (order, 100)


def test_searches_past_their_limits_are_refused():
    with pytest.raises(InputError, match="up to 14 classes"):
        unioda.oda(np.arange(150), np.arange(150) % 15)
    with pytest.raises(InputError, match="several samples"):
        unioda.oda(np.arange(6000), np.arange(6000) % 5, samples=np.arange(6000) // 3000)


def test_close_scores_get_cuts_that_print_apart():
    scores, outcome = [0, 5.001, 5.002, 5.003, 5.004, 10], [1, 1, 2, 2, 3, 3]
    rule = unioda.cutpoints(scores, outcome)
    assert (rule.printed_cutpoints, rule.ess) == (("5.0015", "5.0035"), 100)


def test_the_lower_of_two_best_cuts_wins_and_weights_repeat_rows():
    assert unioda.cutpoints([1, 2, 3, 4], [1, 2, 1, 2]).cutpoints == (1.5,)
    assert unioda.cutpoints([1, 2, 3, 4], [1, 2, 1, 2], weights=[1, 1, 3, 1]).cutpoints == (3.5,)


def test_equal_scores_are_not_split():
    one, other = (unioda.cutpoints([1, 2, 2, 3], y) for y in ([1, 1, 2, 2], [1, 2, 1, 2]))
    assert (one.ess, other.ess, one.cutpoints) == (50, 50, other.cutpoints)


@pytest.mark.parametrize("low", [1 + 2**-52, 1.0, -5e-324, 5e-324, 1e-300, -1.7e308, 1.7e308])
def test_neighbouring_doubles_are_told_apart(low):
    scores = [low, np.nextafter(low, np.inf)]
    assert unioda.cutpoints(scores, [1, 2]).predict(scores).to_list() == [1, 2]


def test_a_reversed_scale_is_pointed_out():
    rule = unioda.cutpoints([1, 2, 3, 4], [2, 2, 1, 1])
    assert rule.ess == -50
    assert "reversed" in str(rule)
    assert unioda.cutpoints([1, 2, 3, 4], [2, 2, 1, 1], direction="any").ess == 100


def test_kappa_is_never_below_a_local_search():
    from scipy.optimize import minimize
    from sklearn.metrics import cohen_kappa_score

    random = np.random.default_rng(0)
    outcome = random.integers(0, 5, 400)
    scores = 1 + outcome / 2 + random.normal(size=400)

    def kappa(cuts):
        return cohen_kappa_score(outcome, np.digitize(scores, np.sort(cuts)), weights="quadratic")

    local = minimize(lambda cuts: -kappa(cuts), [0.5, 1.5, 2.5, 3.5], method="Nelder-Mead")
    rule = unioda.cutpoints(scores, outcome, objective="kappa")
    assert kappa(rule.cutpoints) >= -local.fun
    exact = unioda.evaluate(outcome, rule.predict(scores)).kappa
    assert exact == pytest.approx(kappa(rule.cutpoints))


@pytest.mark.parametrize(
    ("scores", "outcome", "options", "cause"),
    [
        ([], [], {}, "no rows"),
        ([1, 2], [1, 1], {}, "only one level"),
        (range(300), np.linspace(0, 1, 300) ** 2, {}, "continuous"),
        ([1, np.inf], [1, 2], {}, "infinite"),
        ([1, 2], [1, 2], {"weights": [1, -1]}, "negative"),
        ([1, 2], [1, 2], {"weights": [1, 1e-200]}, "Rescale"),
        ([1, 2, 3], [1, 2], {}, "length"),
        ([0, 1] * 7, list(range(7)) * 2, {}, "2 distinct scores cannot predict 7.*degenerate=True"),
        ([2**53, 2**53 + 1], [1, 2], {}, "beyond 2"),
        (range(7), [1, 1, 2, 2, 3, 3, 99], {}, "missing=.*levels="),
        ([1, 2], ["low", "high"], {}, "levels="),
        ([1, 2], [1, 2], {"objective": "kapa"}, "'kappa'"),
        ([1, 2], [1, 2], {"objective": [[1, 0]]}, "2 by 2"),
        ([1, 2], [1, 2], {"direction": [1, 3]}, "names 3"),
        ([1, 2], [1, 2], {"wieghts": [1, 1]}, "'weights'"),
        ([1, 2], [1, 2], {"min_size": 5}, "more than the number of cases"),
        ("score", "level", {"data": {"scores": [1, 2], "level": [1, 2]}}, "'scores'"),
    ],
)
def test_bad_input_names_its_cause(scores, outcome, options, cause):
    with pytest.raises(InputError, match=cause):
        unioda.cutpoints(scores, outcome, **options)


def test_kappa_on_many_scores_equals_trying_every_cut():
    random = np.random.default_rng(1)
    for _ in range(30):
        outcome = (random.uniform(size=3000) < 0.3).astype(int)
        scores = np.round(random.uniform(-1, 1) * outcome + random.normal(size=3000), 3)
        distinct = np.unique(scores)
        above = scores > distinct[:-1, None]
        share = above.mean(axis=1)
        expected = share * (1 - outcome.mean()) + (1 - share) * outcome.mean()
        best = np.argmax((1 - (above != outcome).mean(axis=1) / expected).round(13))
        assert unioda.cutpoints(scores, outcome, objective="kappa").gaps[0][0] == distinct[best]


def test_a_cut_that_is_not_the_only_best_names_its_ties():
    rule = unioda.cutpoints([1, 2, 3, 4], [1, 2, 1, 2])
    assert (rule.cutpoints, rule.ties) == ((1.5,), ((3.5,),))
    assert unioda.cutpoints([1, 2, 3, 4], [1, 1, 2, 2]).ties == ((),)


def test_monotone_is_the_better_of_both_directions():
    random = Random(5)
    for _ in range(300):
        cases, objective = random_problem(random, levels=(2, 3, 4))
        limits = {"degenerate": random.random() < 0.5, "min_size": random.choice([1, 1, 2])}
        rising = sorted({case.actual for case in cases})
        if both := [
            best
            for order in (rising, rising[::-1])
            if (best := best_cuts(cases, objective, order, **limits))
        ]:
            (scores, outcome), options = arguments(cases)
            rule = unioda.cutpoints(
                scores, outcome, direction="monotone", objective=objective, **limits, **options
            )
            assert value(cases, rule.predict(scores).to_list(), objective) == max(
                best[0] for best in both
            )


def test_min_size_may_be_a_share_of_the_cases():
    random = np.random.default_rng(0)
    x, y = random.normal(size=200), random.integers(0, 4, 200)
    share, count = (unioda.cutpoints(x, y, min_size=size) for size in (0.2, 40))
    assert share == count != unioda.cutpoints(x, y)
    assert (
        unioda.fit("y ~ x", {"x": x, "y": y}, min_size=0.2).training.confusion.sum(axis=0).min()
        >= 40
    )
    screened = unioda.screen(
        {"x": x, "y": y}, "y", direction="ascending", min_size=0.2, permutations=0
    )
    assert screened["cutpoints"][0].to_list() == list(count.cutpoints)
