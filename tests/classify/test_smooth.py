from itertools import combinations

import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda
from unioda import InputError
from unioda.classify import smooth
from unioda.sklearn import OptimalCutpoints


def sample(rows, seed=0):
    random = np.random.default_rng(seed)
    outcome = random.permutation(np.append(range(3), random.choice(3, rows - 3, p=[0.2, 0.5, 0.3])))
    return outcome + random.normal(size=rows), outcome


def plain_table(scores, outcome, weights):
    """Each level's smoothed weight at each distinct score, case by case and without a grid."""
    normal = stats.norm.ppf((stats.rankdata(scores) - 0.5) / len(scores))
    members = outcome == np.arange(3)[:, None]
    means = np.array([np.average(normal, weights=weights * rows) for rows in members])[outcome]
    variances = [np.average((normal - means) ** 2, weights=weights * rows) for rows in members]
    deviation = np.sqrt(np.array(variances)[outcome].mean())
    edges = np.r_[-np.inf, np.convolve(np.unique(normal), [0.5, 0.5], "valid"), np.inf]
    below = stats.norm.cdf(edges, (means + 0.8 * (normal - means))[:, None], 0.6 * deviation)
    return (members * weights) @ np.diff(below)


def worth(table, predicted, objective, cases):
    confusion = table @ np.eye(3)[predicted]
    if objective != "kappa":
        return (confusion.diagonal() / (cases if objective == "return" else table.sum(1))).sum()
    squares = np.subtract.outer(range(3), range(3)) ** 2
    chance = np.outer(confusion.sum(1), confusion.sum(0)) / confusion.sum()
    return 1 - (squares * confusion).sum() / (squares * chance).sum()


@pytest.mark.parametrize("objective", ["ess", "kappa", "return"])
def test_the_cuts_are_the_best_for_a_plainly_smoothed_table(objective, monkeypatch):
    monkeypatch.setattr(smooth, "GRID", 1000)
    for seed in range(6):
        scores, outcome = sample(30, seed)
        scores = scores.round(1)
        weights = np.random.default_rng(seed).lognormal(size=30)
        table = plain_table(scores, outcome, weights)
        distinct = np.unique(scores)
        cases = np.bincount(outcome)
        best = max(
            worth(table, np.searchsorted(cuts, distinct), objective, cases)
            for cuts in combinations(distinct[:-1], 2)
        )
        rule = unioda.cutpoints(scores, outcome, weights=weights, objective=objective, smooth=True)
        predicted = rule.predict(distinct).to_numpy()
        assert worth(table, predicted, objective, cases) == pytest.approx(best, abs=1e-3)


def test_smooth_cuts_lie_nearer_the_best_cuts_of_the_population():
    errors = {False: [], True: []}
    for seed in range(40):
        for is_smooth, squares in errors.items():
            rule = unioda.cutpoints(*sample(100, seed), smooth=is_smooth)
            squares.append(np.subtract(rule.cutpoints, [0.5, 1.5]) ** 2)
    assert np.mean(errors[True]) < 0.7 * np.mean(errors[False])


def test_counts_row_order_the_scale_and_a_levels_total_weight_change_nothing():
    scores, outcome = sample(60)
    counts = np.arange(60) % 4
    rule = unioda.cutpoints(scores, outcome, counts=counts, smooth=True)
    scores, outcome = scores.repeat(counts)[::-1], outcome.repeat(counts)[::-1]
    assert unioda.cutpoints(scores, outcome, smooth=True) == rule
    assert unioda.cutpoints(scores, outcome, weights=50.0**outcome, smooth=True) == rule
    skewed = np.exp(5 * scores).astype(np.float32)
    same = unioda.cutpoints(skewed, outcome, smooth=True)
    assert same.predict(skewed).equals(rule.predict(scores))


@pytest.mark.parametrize("scores", [[1, 1, 2, 2, 3, 3], [1, 2, 50, 51, 900, 901]])
def test_levels_that_lie_apart_are_cut_between(scores):
    outcome = [0, 0, 1, 1, 2, 2]
    assert unioda.cutpoints(scores, outcome, smooth=True) == unioda.cutpoints(scores, outcome)


def test_ordered_text_and_a_falling_direction_are_smoothed():
    grades = pl.Series(list("aabbbccddd"), dtype=pl.Enum(list("abcd")))
    rule = unioda.cutpoints(grades, [1] * 5 + [0] * 5, direction="descending", smooth=True)
    assert "a to b" in str(rule)
    assert rule.classes == (1, 0)


def test_the_rule_states_its_objective_on_the_real_rows(tmp_path):
    scores, outcome = sample(100)
    exact = unioda.cutpoints(scores, outcome, objective="kappa")
    rule = unioda.cutpoints(scores, outcome, objective="kappa", smooth=True)
    assert rule.value < exact.value
    for one in exact, rule:
        real = unioda.evaluate(outcome, one.predict(scores))
        assert (one.ess, one.value) == pytest.approx((real.ess, real.kappa))
        assert f"quadratic kappa is {real.kappa:.3f}" in " ".join(str(one).split())
        assert ("smoothed" in str(one)) == (one is rule)
        one.save(tmp_path / "rule.json")
        assert str(unioda.load(tmp_path / "rule.json")) == str(one)


def test_the_classifier_smooths_its_held_out_scores():
    scores, outcome = sample(100)
    classifier = OptimalCutpoints(smooth=True).fit(scores[:, None], outcome)
    assert classifier.rule_.is_smooth


@pytest.mark.parametrize(
    "limit", [{"min_size": 5}, {"at_least": {"sensitivity": 10}}, {"at_most": {"share": 90}}]
)
def test_limits_on_the_real_rows_are_refused(limit):
    with pytest.raises(InputError, match=f"cannot be combined with {next(iter(limit))}"):
        unioda.cutpoints(*sample(60), smooth=True, **limit)


def test_too_large_a_table_is_refused(monkeypatch):
    monkeypatch.setattr(smooth, "MAX_CELLS", 179)
    with pytest.raises(InputError, match="is for few cases"):
        unioda.cutpoints(*sample(60), smooth=True)
