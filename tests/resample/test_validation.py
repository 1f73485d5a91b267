from random import Random

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import StratifiedKFold

import unioda
from brute_force import arguments, random_problem
from unioda import InputError
from unioda.resample import budget


def refitted(cases, options):
    """The leave-one-out table from one real search for each case."""
    levels = 1 + max(case.actual for case in cases)
    table = np.zeros((levels, levels))
    for at, held in enumerate(cases):
        rest = cases[:at] + cases[at + 1 :]
        arrays, own = arguments(rest)
        own |= options | {"permutations": 0, "validate": None}
        try:
            rule = unioda.oda(*arrays, **own).rule
        except InputError:
            rule = unioda.oda(*arrays, **own | {"degenerate": True}).rule
        unseen = rule.mapping is not None and held.score not in rule.mapping
        table[held.actual, 0 if unseen else rule.predict([held.score])[0]] += float(held.weight)
    return table


@pytest.mark.parametrize(("trials", "rows", "scores"), [(1500, 9, 12), (40, 120, 300)])
def test_leave_one_out_equals_real_refits(trials, rows, scores):
    random, compared = Random(rows), 0
    while compared < trials:
        cases, objective = random_problem(random, rows=rows, scores=scores)
        cases = [case._replace(score=case.score + case.actual * scores // 4) for case in cases]
        options = {"objective": objective, "degenerate": random.random() < 0.3}
        if random.random() < 0.15:
            options["categorical"] = True
        else:
            options["direction"] = random.choice(["any", "ascending", "descending"])
            options["min_size"] = random.choice([1, 1, 2, rows // 4])
        if np.bincount([case.actual for case in cases]).min() < 2:
            continue
        arrays, own = arguments(cases)
        try:
            fast = unioda.oda(*arrays, validate="loo", permutations=0, **own, **options)
        except InputError:
            continue
        assert fast.validation.confusion == pytest.approx(refitted(cases, options)), (
            cases,
            options,
        )
        compared += 1


def test_a_rare_level_is_named_and_breaks_nothing():
    for validate in ("auto", "loo"):
        analysis = unioda.oda(range(1, 10), [1, 2, 2, 2, 2, 3, 3, 3, 3], validate=validate)
        assert analysis.validation.sensitivity[0] == 0
        assert analysis.notes[0].endswith(": 1.")
    spread = analysis.bootstrap()
    assert spread.ess is None
    assert spread.sensitivity["estimate"].is_null().to_list() == [True, False, False]


def test_folds_hold_out_every_case_once_in_each_repeat():
    counts = np.array([[30_000, 9000], [11_000, 25_001]])
    for table, repeats in ((counts, 1), (counts // 100, 10)):
        held_out = unioda.oda(table, permutations=0).validation
        assert (held_out.folds, held_out.repeats) == (10, repeats)
        assert held_out.confusion.tolist() == table.T.tolist()


def test_a_hold_out_lacking_levels_has_no_ess():
    held_out = unioda.oda(range(6), [1, 1, 2, 2, 3, 3], validate=([2, 3, 5], [2, 2, 2])).validation
    assert held_out.sensitivity == (None, pytest.approx(66.7, abs=0.05), None)
    assert held_out.ess is None
    assert "1, 3" in held_out.notes[0]


def test_a_two_class_hold_out_gets_fishers_p():
    data = pl.DataFrame({"x": [1, 2, 3, 4] * 5, "y": [0, 0, 1, 1] * 4 + [1, 0, 0, 0]})
    later = pl.concat([data[3:], pl.DataFrame({"x": [None], "y": [1]}, data.schema)])
    held_out = unioda.oda("x", "y", data=data, validate=later).validation
    assert held_out.dropped == 1
    expected = stats.fisher_exact(held_out.confusion.astype(int), alternative="greater").pvalue
    assert held_out.fisher_p == pytest.approx(expected)


def test_a_small_budget_holds_out_one_tenth(monkeypatch):
    monkeypatch.setattr(budget, "VALIDATION_BUDGET", 1.0)
    held_out = unioda.oda(np.arange(200), np.arange(200) // 100, permutations=0).validation
    assert (held_out.method, held_out.totals.tolist()) == ("split", [10, 10])


@pytest.mark.parametrize(
    ("validate", "cause"), [("lo", "'loo'"), (1, "folds"), (True, "folds"), (9, "there are 4")]
)
def test_a_bad_validate_is_refused(validate, cause):
    with pytest.raises(InputError, match=cause):
        unioda.oda([1, 2, 3, 4], [1, 1, 2, 2], validate=validate)


@pytest.mark.parametrize("estimator", ["ols", LinearRegression()])
def test_folds_take_their_optimism_from_the_training_table(estimator):
    random = np.random.default_rng(3)
    y = np.arange(600) % 3
    data = pl.DataFrame({"y": y, "x": y + random.normal(size=600), "z": random.normal(size=600)})
    splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))
    options = {"estimator": estimator, "permutations": 0}
    model = unioda.fit("y ~ x + z", data, validate=splits, **options)
    held_out, pooled = model.validation, model.validation.pooled
    assert held_out.corrected
    assert held_out.ess == pytest.approx(pooled.ess)
    assert held_out.totals == pytest.approx(pooled.totals)
    assert held_out.sensitivity != pytest.approx(pooled.sensitivity)
    if estimator == "ols":
        rules = [unioda.fit("y ~ x + z", data[rows], **options) for rows, _ in splits]
        on_all_rows = [unioda.evaluate(y, rule.predict(data)).sensitivity for rule in rules]
        burman = np.add(model.training.sensitivity, pooled.sensitivity) - np.mean(on_all_rows, 0)
        expected = burman + np.mean(pooled.sensitivity) - burman.mean()
        assert held_out.sensitivity == pytest.approx(expected)


def test_a_cut_has_one_held_out_figure_in_the_table_and_the_roc(anes96):
    model = unioda.fit("vote ~ age + educ + income", anes96, permutations=0)
    cuts, table = model.roc().cuts, model.validation.intervals.filter(measure="sensitivity")
    for measure, level in (("specificity", 0), ("sensitivity", 1)):
        figures = ("estimate", "lower", "upper")
        expected = table.select(figures).row(level)
        assert cuts.filter(measure=measure).select(figures).row(0) == pytest.approx(expected)


@pytest.mark.parametrize("validate", ["auto", "loo"])
def test_the_held_out_auc_of_noise_is_one_half(validate):
    random, y = np.random.default_rng(0), np.arange(100) < 15
    areas = [
        unioda.fit(
            "y ~ x", {"y": y, "x": random.normal(size=100)}, permutations=0, validate=validate
        )
        .roc()
        .auc_interval
        for _ in range(150)
    ]
    assert np.mean([area.estimate for area in areas]) == pytest.approx(0.5, abs=0.025)
    assert np.mean([area.lower <= 0.5 <= area.upper for area in areas]) >= 0.92
