from dataclasses import replace

import numpy as np
import pytest
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import unioda
from unioda.classify.intervals import FoldError


def limits(found, measure):
    return found.intervals.filter(measure=measure).select("lower", "upper").to_numpy()


def from_table(table, **options):
    actual, predicted = np.indices(np.shape(table)).reshape(2, -1)
    return unioda.evaluate(actual, predicted, counts=np.ravel(table), **options)


def test_two_classes_get_wilson_s_and_newcombe_s_limits():
    found = from_table([[40, 10], [3, 27]])
    wilson = np.array(proportion_confint([40, 27], [50, 30], method="wilson")).T
    assert limits(found, "sensitivity") == pytest.approx(100 * wilson)
    newcombe = confint_proportions_2indep(27, 30, 10, 50, method="newcomb", compare="diff")
    assert limits(found, "ess")[0] == pytest.approx(100 * np.array(newcombe))
    assert found.ess_interval.lower == limits(found, "ess")[0, 0]


def test_the_error_of_kappa_is_that_of_fleiss_cohen_and_everitt():
    table = 10 * np.array([[30, 12, 3], [9, 25, 11], [2, 14, 28]])
    lower, upper = limits(from_table(table), "kappa")[0]
    peer = cohens_kappa(table, wt="quadratic")
    assert upper - lower == pytest.approx(peer.kappa_upp - peer.kappa_low, rel=0.01)


def test_training_rows_have_no_interval_and_a_perfect_hold_out_has_a_wide_one():
    assert unioda.oda(range(8), [0] * 4 + [1] * 4).training.intervals is None
    perfect = from_table([[5, 0], [0, 5]])
    assert perfect.ess_interval.lower < 50
    assert limits(perfect, "mae")[0].tolist() == [0, pytest.approx(0.2775, abs=1e-4)]


@pytest.mark.parametrize("objective", ["ess", "kappa", "mae", "accuracy"])
def test_the_gain_is_in_the_objective_and_its_interval_covers(objective):
    def draw(random, rows):
        y = np.arange(rows) % 4
        return {"y": y, "x": y + random.normal(size=rows), "z": random.normal(size=rows)}

    random, covered = np.random.default_rng(0), []
    population, sign = draw(random, 20_000), -1 if objective == "mae" else 1
    for _ in range(100):
        model = unioda.fit("y ~ x + z", draw(random, 200), objective=objective, permutations=0)
        own, rounded = (getattr(side.validation, objective) for side in (model, model.standard))
        assert (model.gain.measure, model.gain.estimate) == (
            objective,
            pytest.approx(sign * (own - rounded)),
        )
        scores = model.scores(population)
        own, rounded = (
            getattr(unioda.evaluate(population["y"], side.rule.predict(scores)), objective)
            for side in (model, model.standard)
        )
        covered.append(model.gain.lower <= sign * (own - rounded) <= model.gain.upper)
    assert np.mean(covered) >= 0.9


def test_rounding_has_the_same_handicap_with_a_level_of_one_case():
    y = np.repeat([1, 2, 3, 4], [20, 20, 20, 1])
    x = y + np.random.default_rng(0).uniform(-0.01, 0.01, 61)
    assert unioda.fit("y ~ x", {"y": y, "x": x}).gain.estimate == 0


def test_a_rare_level_on_which_two_rules_agree_still_widens_the_gain():
    training = {"x": np.repeat([0.0, 1, 2], 20), "y": np.repeat([0, 1, 2], 20)}

    def reach(rare):
        y = np.repeat([0, 1, 2], [rare, 50, 50])
        held = {"x": y + 0.01, "y": y}
        gain = unioda.fit("y ~ x", training, validate=held, permutations=0).gain
        return gain.upper - gain.estimate

    assert reach(3) > 5 * reach(50) > 0


def four_weak_levels(random, rows):
    y = np.arange(rows) % 4
    return {"y": y, "x": 0.2 * y + random.normal(size=rows), "z": random.normal(size=rows)}


def coverage_and_errors():
    """How often sensitivity's interval covers the truth, and the held-out and training errors."""
    random, runs = np.random.default_rng(1), []
    population = four_weak_levels(random, 20_000)
    for _ in range(80):
        model = unioda.fit("y ~ x + z", four_weak_levels(random, 200), permutations=0)
        truth = np.array(unioda.evaluate(population["y"], model.predict(population)).sensitivity)
        lower, upper = limits(model.validation, "sensitivity").T
        errors = [abs(side.sensitivity - truth) for side in (model.validation, model.training)]
        runs.append([(lower <= truth) & (truth <= upper), *errors])
    return np.mean(runs, axis=(0, 2))


def test_held_out_sensitivity_is_that_of_the_printed_rule():
    coverage, held_out_error, training_error = coverage_and_errors()
    assert coverage >= 0.93
    assert held_out_error < 0.8 * training_error


def test_pooled_folds_would_not_cover_the_printed_rule(monkeypatch):
    monkeypatch.setattr(unioda._core, "correct_optimism", lambda training, pooled, _: pooled)
    assert coverage_and_errors()[0] < 0.88


@pytest.mark.parametrize(
    ("error", "name", "held_out", "trained", "squared_margins"),
    [
        # Half of the training ESS may be overfitting, and the gap to training is 10.
        (FoldError(20, 40), "ess", 30, 40, (125, 150)),
        (FoldError(20, 40, share=1), "accuracy", 30, 40, (150, 200)),
        (FoldError(20, 40), "mae", 30, 20, (150, 125)),
        (FoldError(-5, 40), "sensitivity", 30, 90, (150, 200)),
        (FoldError(-5, 40, 1, is_capped=False), "sensitivity", 30, 90, (200, 3700)),
        (FoldError(-30, 5), "ess", -20, 5, (150, 900)),
        (FoldError(-30, 5), "gain", -20, 5, (150, 200)),
        (FoldError(40, 40), "predictive_value", 95, 95, (100, 25)),
    ],
)
def test_folds_add_to_the_square_of_each_margin(error, name, held_out, trained, squared_margins):
    widened = error.added_to(held_out + np.array([-10, 10]), [name], held_out, trained)[0]
    assert (widened - held_out) * [-1, 1] == pytest.approx(np.sqrt(squared_margins))


def test_intervals_cover_on_noise_when_the_folds_choose_the_order_of_the_levels():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        held_out = unioda.oda(
            random.normal(size=120), np.arange(120) % 4, permutations=0
        ).validation
        as_a_hold_out = replace(held_out, training=None)
        # Every rule has an ESS of 0 and an accuracy of 25 on this noise.
        lower, upper = np.array([held_out.limits[:2], as_a_hold_out.limits[:2]]).T
        covered.append((lower.T <= [0, 25]) & (upper.T >= [0, 25]))
    from_folds, ordinary = np.mean(covered, axis=0)
    assert from_folds.min() >= 0.92
    assert ordinary.max() < 0.88


def test_only_a_search_among_many_orders_counts_as_choosing_one():
    x, y = np.arange(12) % 6, np.arange(12) % 3

    def chose(outcome, **options):
        return unioda.oda(x, outcome, permutations=0, validate=None, **options).training.chose_order

    assert chose(y)
    assert chose(y > 0, categorical=True)
    assert not chose(y > 0)
    assert not chose(y, direction="ascending")
