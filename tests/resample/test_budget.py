"""The plan of a default run rests on counted work, and a costly test may stop at p < .001."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from math import comb

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import _core
from unioda.regression.robust.spec import ESTIMATORS
from unioda.resample import budget, significance
from unioda.resample.learner import Draws
from unioda.resample.significance import Tally

LEARNERS = [{"estimator": name} for name in ("ols", *ESTIMATORS, "ordinal", "flexible")]
LEARNERS += [{"select": "stepwise"}, {"select": "best_subsets"}]


def ratings(rows, effect, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, rows))
    y = np.digitize(effect * x[0] + random.normal(size=rows), [-0.5, 0.5])
    return pl.DataFrame({"y": y, "a": x[0], "b": x[1], "c": x[2]})


def work(data, threads=1, **options):
    """The counted work of one permutation and of one fold."""
    learner = unioda.fit("y ~ .", data, permutations=0, validate=None, **options).learner
    runner = _core.Runner(threads)
    study = learner.study(runner)
    return study.test_costs(runner, 0, 0)[0], study.fold_cost(runner)


@pytest.mark.parametrize("options", LEARNERS, ids=str)
def test_counted_work_is_the_same_for_any_threads_and_row_order(options):
    data = ratings(400, 1)
    # Least median of squares gives different rows one score, and those keep their given order.
    reordered = data if options == {"estimator": "lms"} else data.reverse()
    assert work(data, 1, **options) == work(reordered, 3, **options)


@pytest.mark.parametrize("estimator", ["huber", "ordinal", "flexible"])
def test_counted_work_grows_with_the_rows(estimator):
    few = work(ratings(1000, 1), estimator=estimator)
    many = work(ratings(10_000, 1), estimator=estimator)
    assert all(4 < large / small < 25 for small, large in zip(few, many, strict=True))


@pytest.mark.parametrize("search", ["grow", "exact", "cta"])
def test_the_work_of_a_tree_is_the_same_for_any_threads(search):
    data = ratings(300, 1).with_columns(pl.col("y") > 0)
    options = {"search": search, "depth": 2, "validate": None}
    trees = [unioda.tree(data, "y", threads=threads, **options) for threads in (1, 3)]
    assert trees[0].learner.cost() == trees[1].learner.cost() > 10_000


def test_a_costly_test_stops_once_p_is_below_a_thousandth(monkeypatch):
    monkeypatch.setattr(significance, "COSTLY_TEST", 0)
    monkeypatch.setattr(budget, "USUAL_PERMUTATIONS", 1500)

    def test(effect, **options):
        options = {"estimator": "huber", "validate": None} | options
        return unioda.fit("y ~ .", ratings(150, effect), **options).significance

    clear = test(2)
    assert (clear.permutations, clear.p_value, clear.stopped_early) == (1008, 1 / 1009, True)
    assert test(2, permutations=1500).permutations == 1500
    assert test(2, estimator="ols").permutations == 1500
    weak = test(0.35)
    whole = test(0.35, permutations=1500)
    assert (weak.permutations, weak.exceedances) == (1500, whole.exceedances)
    assert whole.p_value <= weak.p_value < whole.p_value + 0.001
    with ThreadPoolExecutor(2) as executor:
        assert test(0.35, executor=executor) == weak


@pytest.mark.parametrize("stop", [None, (3, 10), (2, 10)])
def test_the_two_stage_p_value_is_exact(stop, monkeypatch):
    """Under the null hypothesis, every number of exceedances is equally likely, and so is every
    order of them. Each p-value must be the probability of one that is as small."""
    monkeypatch.setattr(significance, "FIRST_STAGE", 4)
    count = 10
    chances = Counter()
    for exceeds in product([0, 1], repeat=count):

        def run(draws, exceeds=exceeds):
            running = np.cumsum(exceeds[slice(*draws.numbers)]).tolist()
            stops = draws.stop and draws.stop[0] in running
            drawn = running.index(draws.stop[0]) + 1 if stops else len(running)
            return Tally(drawn, running[drawn - 1], np.empty(0))

        test = significance._in_two_stages(run, Draws(0, 0, (0, count), stop=stop))
        chances[round(test.p_value, 12)] += 1 / (count + 1) / comb(count, sum(exceeds))
    p_values = sorted(chances)
    assert np.cumsum([chances[p] for p in p_values]) == pytest.approx(p_values)


def test_least_squares_stops_too_if_it_cannot_afford_the_usual_permutations(monkeypatch):
    data = ratings(2000, 2)
    monkeypatch.setattr(significance, "COSTLY_TEST", 0)
    assert unioda.fit("y ~ .", data, validate=None).significance.permutations == 25_000
    monkeypatch.setattr(budget, "TEST_BUDGET", 20_000 * work(data)[0])
    assert unioda.fit("y ~ .", data, validate=None).significance.permutations == 1008


def test_a_flexible_permutation_is_the_fit_to_that_permuted_outcome():
    """The test shares its curves among the permutations, where a fit makes its own."""
    data = ratings(200, 0.3)
    fit = partial(unioda.fit, "y ~ .", estimator="flexible", validate=None)
    model = fit(data, permutations=16)
    index, codes, _ = model.learner.scheme(_core.Runner()).permutations(0, 0, 0)
    permuted = codes.reshape(-1, _core.LANES)[index.argsort()].T
    refits = [fit(data.with_columns(y=y), permutations=0).training.ess for y in permuted]
    assert model.significance.null_ess == pytest.approx(refits)


@pytest.mark.parametrize(
    "analyse",
    [
        lambda data: unioda.fit("y ~ .", data),
        lambda data: unioda.tree(data, "y", search="exact", depth=2, validate=None),
        lambda data: unioda.bands("a", "y", data=data, n_bands=3),
    ],
    ids=["fit", "tree", "bands"],
)
def test_a_default_bootstrap_draws_what_it_can_afford_and_says_so(analyse, monkeypatch):
    result = analyse(ratings(200, 1))
    monkeypatch.setattr(budget, "USUAL_RESAMPLES", 40)
    usual = result.bootstrap()
    assert usual.resamples == 40
    assert not any("To finish" in note for note in usual.notes)
    monkeypatch.setattr(budget, "BOOTSTRAP_BUDGET", 1)
    fewer = result.bootstrap()
    assert "only 20 resamples" in fewer.notes[0]
    assert fewer.to_dict() | {"notes": 0} == result.bootstrap(20).to_dict() | {"notes": 0}
    with pytest.raises(unioda.InputError, match="resamples"):
        result.bootstrap("many")


def test_a_screen_keeps_to_its_budget_if_its_first_pilot_has_no_rule(monkeypatch):
    monkeypatch.setattr(budget, "TEST_BUDGET", 1e6)
    data = ratings(2000, 0).with_columns(b=1.0)
    table = unioda.screen(data, "y", validate=None, adjust=None)
    assert table["error"].is_null().to_list() == [True, False, True]
    assert table["permutations"].max() < 5000


def test_a_large_tree_is_planned_alike_in_any_order_of_its_rows(monkeypatch):
    monkeypatch.setattr(budget, "VALIDATION_BUDGET", 1e6)
    data = ratings(2000, 1)
    first, second = (unioda.tree(rows, "y", validate=None) for rows in (data, data.reverse()))
    assert first.learner.method == second.learner.method
    assert (first.significance.permutations, first.depth_limit) == (199, 3)


def test_a_wide_trimmed_fit_has_few_starts_and_still_ignores_outliers():
    random = np.random.default_rng(0)
    x = random.normal(size=(900, 80))
    y = x[:, 0] + 0.1 * random.normal(size=900) + 30 * (np.arange(900) < 90)
    fit = unioda.robust("y ~ .", pl.DataFrame(x).with_columns(y=y), resamples=0)
    assert fit.coefficients["estimate"].to_numpy() == pytest.approx(np.eye(81)[1], abs=0.03)


def test_a_bootstrap_of_least_squares_is_planned_from_a_resample(monkeypatch):
    x = np.random.default_rng(0).normal(size=(2000, 100))
    data = pl.DataFrame(x).with_columns(y=x[:, 0] > 0)
    model = unioda.fit("y ~ .", data, permutations=0, validate=None)
    runner = _core.Runner()
    monkeypatch.setattr(
        budget, "BOOTSTRAP_BUDGET", 100 * model.learner.study(runner).fold_cost(runner)
    )
    assert model.bootstrap().resamples < 60
