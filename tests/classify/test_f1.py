"""F1 as an objective. The tests against brute force draw it among the other objectives."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, precision_recall_curve

import unioda
from unioda import InputError


def sample(rows, seed=0):
    random = np.random.default_rng(seed)
    outcome = (random.random(rows) < 0.2).astype(int)
    return outcome + random.normal(size=rows), outcome, random.lognormal(size=rows)


@pytest.mark.parametrize("rows", [300, 150_000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_cut_is_the_best_point_of_scikit_learns_curve(rows, is_weighted):
    scores, outcome, weights = sample(rows)
    weights = weights if is_weighted else None
    rule = unioda.cutpoints(scores, outcome, objective="f1", weights=weights)
    precision, recall, _ = precision_recall_curve(outcome, scores, sample_weight=weights)
    best = (2 * precision * recall / (precision + recall + 1e-300)).max()
    predicted = rule.predict(scores)
    assert f1_score(outcome, predicted, sample_weight=weights) == pytest.approx(best, abs=1e-12)
    assert unioda.evaluate(outcome, predicted, weights=weights).f1 == pytest.approx(best)


def test_the_interval_follows_from_wilsons_without_the_true_negatives():
    result = unioda.evaluate([0, 0, 1, 1], [0, 1, 0, 1], counts=[500, 7, 13, 30])
    shares = np.array(stats.binomtest(30, 50).proportion_ci(method="wilson"))
    interval = result.f1_interval
    assert interval.estimate == pytest.approx(0.75)
    assert [interval.lower, interval.upper] == pytest.approx(2 * shares / (1 + shares), abs=0.005)


def test_a_model_states_its_gain_and_interval_in_f1_and_keeps_them_when_saved(tmp_path):
    scores, outcome, _ = sample(600)
    model = unioda.fit("y ~ x", {"x": scores, "y": outcome}, objective="f1", permutations=99)
    assert model.gain.measure == "f1"
    assert "maximises F1 for level 1" in " ".join(str(model).split())
    assert 0 < model.gain.lower < model.gain.estimate < model.gain.upper
    interval = model.validation.f1_interval
    assert f"{interval.lower:.3f} to {interval.upper:.3f}" in str(model)
    model.save(tmp_path / "model.json")
    assert unioda.load(tmp_path / "model.json").validation.f1_interval == interval


def test_more_levels_and_trees_are_refused():
    data = {"x": np.arange(30), "three": np.arange(30) // 10, "two": np.arange(30) // 15}
    with pytest.raises(InputError, match="two levels, and the outcome has 3"):
        unioda.cutpoints("x", "three", data=data, objective="f1")
    with pytest.raises(InputError, match="no sum over the leaves"):
        unioda.tree("two ~ x", data, objective="f1")
    assert unioda.evaluate(data["three"], data["three"]).f1 is None
