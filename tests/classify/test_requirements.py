"""Requirements against their definitions: every rule, every fold and every arrangement."""

import json
import re
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, permutations
from random import Random

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom
from sklearn.linear_model import LinearRegression

import unioda
from brute_force import Case, arguments, random_problem, value
from unioda import InputError, cli
from unioda.sklearn import OptimalCutpoints, OptimizedRegression

LEAVE_ONE_OUT_PROBLEMS = 80
BARE = {"permutations": 0, "validate": None}
NINETY = {"at_least": {"sensitivity": 90}}


def measured(cases, predicted, measure, level):
    pairs = list(zip(cases, predicted, strict=True))
    if measure == "specificity":
        return measured(cases, predicted, "sensitivity", 1 - level)
    chosen = sum(case.weight for case, guess in pairs if guess == level)
    hits = sum(case.weight for case, guess in pairs if guess == level == case.actual)
    if measure == "share":
        return 100 * Fraction(chosen) / sum(case.weight for case in cases)
    base = sum(case.weight for case in cases if case.actual == level)
    base = base if measure == "sensitivity" else chosen
    return 100 * Fraction(hits) / base if base else None


def meets(cases, predicted, requirement):
    bound, measure, level, percent = requirement
    reached = measured(cases, predicted, measure, level)
    return reached is not None and (
        reached >= percent if bound == "at_least" else reached <= percent
    )


def best_meeting(cases, wanted, objective="ess", order=None, degenerate=False, min_size=1):
    """(value, cuts) of the best rule that meets the requirements, or None."""
    scores = sorted({case.score for case in cases})
    levels = sorted({case.actual for case in cases})
    place = [scores.index(case.score) for case in cases]
    rules = []
    for cuts in combinations_with_replacement(range(len(scores) + 1), len(levels) - 1):
        segment = [sum(at >= cut for cut in cuts) for at in place]
        sizes = map(segment.count, range(len(levels)))
        if any(size < min_size and not (degenerate and size == 0) for size in sizes):
            continue
        for classes in [order] if order else permutations(levels):
            predicted = [classes[number] for number in segment]
            if all(meets(cases, predicted, one) for one in wanted):
                rules.append((-value(cases, predicted, objective), cuts))
    if not rules:
        return None
    loss, cuts = min(rules)
    inner = sorted(set(cuts) - {0, len(scores)})
    return -loss, tuple((scores[at - 1] + scores[at]) / 2 for at in inner)


def random_requirements(random, levels):
    measures = ["sensitivity", "predictive_value", "share"] + ["specificity"] * (levels == 2)
    wanted = {}
    for _ in range(random.randint(1, 3)):
        bound = random.choice(["at_least", "at_most"])
        percent = random.choice([0, 10, 20, 25, 30, 40, 50, 60, 100])
        key = bound, random.choice(measures), random.randrange(levels)
        wanted[key] = percent if bound == "at_least" else 100 - percent
    return [(*key, percent) for key, percent in wanted.items()]


def as_options(wanted):
    options = {}
    for bound, measure, level, percent in wanted:
        options.setdefault(bound, {}).setdefault(measure, {})[level] = percent
    return options


def screening_data(rows, shift=1.5, seed=0):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.3).astype(int)
    return pl.DataFrame(
        {"x": random.normal(size=rows) + shift * y, "z": random.random(rows), "y": y}
    )


def test_cuts_equal_brute_force():
    random = Random(0)
    solved = refused = 0
    for _ in range(2000):
        cases, objective = random_problem(random, levels=(2, 2, 2, 3, 3, 3, 3, 4))
        levels = sorted({case.actual for case in cases})
        order = random.choice([None if len(levels) < 4 else levels, levels, levels[::-1]])
        limits = {"degenerate": random.random() < 0.3, "min_size": random.choice([1, 1, 1, 2])}
        wanted = random_requirements(random, len(levels))
        arrays, options = arguments(cases)
        options |= limits | as_options(wanted) | {"direction": order or "any"}
        if expected := best_meeting(cases, wanted, objective, order, **limits):
            rule = unioda.cutpoints(*arrays, objective=objective, **options)
            predicted = rule.predict(arrays[0]).to_list()
            assert (value(cases, predicted, objective), rule.cutpoints) == expected, (
                cases,
                options,
            )
            assert all(meets(cases, predicted, one) for one in wanted)
            solved += 1
        else:
            with pytest.raises(InputError, match=r"No rule has|degenerate=True|min_size"):
                unioda.cutpoints(*arrays, objective=objective, **options)
            refused += 1
    assert min(solved, refused) > 500


def test_the_error_names_the_requirement_and_the_best_that_can_be_had():
    arrays = [1, 2, 3, 4, 5, 6, 7], [0, 0, 1, 0, 1, 1, 0]
    with pytest.raises(InputError, match=r"predictive value of at least 80% for 1\. .* is 66.6%"):
        unioda.cutpoints(*arrays, at_least={"sensitivity": 50, "predictive_value": 80})
    with pytest.raises(InputError, match=r"share .* together with a sensitivity .* is 71.5%"):
        unioda.cutpoints(*arrays, at_least={"sensitivity": 100}, at_most={"share": 50})


@pytest.mark.parametrize("levels", [2, 3])
def test_the_p_value_counts_only_arrangements_that_meet_the_requirements(levels):
    random = Random(levels)
    tested = 0
    while tested < (30 if levels == 2 else 4):
        outcome = random.sample(
            [0, 0, 0, 0, 1, 1, 1] if levels == 2 else [0, 0, 1, 1, 2, 2], 9 - levels
        )
        scores = [random.randrange(7) for _ in outcome]
        wanted = random_requirements(random, levels)
        order = random.choice([None, list(range(levels))])
        objective = random.choice(["ess", "accuracy", "kappa"])

        def best(classes, scores=scores, rest=(wanted, objective, order)):
            return best_meeting(list(map(Case, scores, classes)), *rest)

        if observed := best(outcome):
            others = list(map(best, set(permutations(outcome))))
            expected = sum(bool(other) and other[0] >= observed[0] for other in others) / len(
                others
            )
            options = as_options(wanted) | {"direction": order or "any", "objective": objective}
            test = unioda.oda(scores, outcome, validate=None, **options).significance
            assert test.exact
            assert test.p_value == pytest.approx(expected), (
                scores,
                outcome,
                options,
            )
            tested += 1


def test_sampled_permutations_agree_with_the_lattice():
    data = screening_data(400, shift=0.0, seed=3)
    options = {"data": data, "validate": None, "at_least": {"sensitivity": 97}}
    exact = unioda.oda("x", "y", **options).significance
    free = unioda.oda("x", "y", data=data, validate=None).significance
    # Weights that differ by next to nothing rule out the lattice.
    weights = 1 + 1e-9 * data["z"]
    sampled = unioda.oda("x", "y", weights=weights, permutations=2000, **options).significance
    assert exact.exact
    assert not sampled.exact
    assert abs(exact.p_value - free.p_value) > 0.05
    assert sampled.p_value == pytest.approx(exact.p_value, abs=0.04)


@pytest.mark.parametrize("weighted", [False, True])
def test_folds_and_leave_one_out_equal_a_search_of_their_training_rows(weighted):
    data = screening_data(60, seed=1).with_columns(w=pl.col("z") + 0.5 if weighted else 1.0)
    options = {"direction": "ascending", "weights": "w", "at_least": {"sensitivity": 95}}
    expected = np.zeros((2, 2))
    for row, (x, _, y, w) in enumerate(data.rows()):
        rest = data.filter(pl.int_range(60) != row)
        expected[y, unioda.cutpoints("x", "y", data=rest, **options).predict(x)] += w
    splits = [(np.delete(np.arange(60), row), [row]) for row in range(60)]
    for validate in "loo", 60, splits:
        result = unioda.oda("x", "y", data=data, permutations=0, validate=validate, **options)
        assert result.validation.pooled.confusion == pytest.approx(expected)


def test_leave_one_out_skips_no_cut_that_a_fold_of_one_would_choose():
    random = Random(2)
    generator = np.random.default_rng(2)
    solved = 0
    for _ in range(LEAVE_ONE_OUT_PROBLEMS):
        levels = random.choice([2, 2, 3])
        rows = random.choice([30, 90])
        y = generator.permutation(rows) % levels
        x = (generator.normal(size=rows) + random.choice([0.3, 1.5]) * y).round(
            random.choice([1, 9])
        )
        options = as_options(random_requirements(random, levels)) | {
            "weights": random.choice([None, generator.uniform(0.3, 4, rows)]),
            "objective": random.choice(
                ["ess", "accuracy", "kappa", "f1" if levels == 2 else "mae"]
            ),
            "direction": random.choice(["ascending", "any"]),
            "min_size": random.choice([1, 1, 6]),
            "degenerate": random.random() < 0.3,
        }
        if levels == 2 and random.random() < 0.25:
            options |= {"at_least": {"sensitivity": 70}, "at_most": None, "confidence": 90}
            options["weights"] = None
        splits = [(np.delete(np.arange(rows), row), [row]) for row in range(rows)]
        try:
            quick = unioda.oda(x, y, permutations=0, validate="loo", **options)
        except InputError:
            continue
        plain = unioda.oda(x, y, permutations=0, validate=splits, **options)
        solved += 1
        assert quick.validation.pooled.confusion == pytest.approx(plain.validation.pooled.confusion)
    assert solved > LEAVE_ONE_OUT_PROBLEMS / 3


def test_a_fold_that_cannot_meet_a_requirement_comes_as_near_as_it_can():
    # Without the last row the best predictive value is 2 in 3, above 5. The free cut is 1.5.
    scores = [1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 3]
    outcome = [0, 0, 0, 1, 1, 1, 0, 0, 1, 1, 0, 1, 0]
    split = [(list(range(11)), [12])]
    options = {"direction": "ascending", "permutations": 0, "validate": split}
    assert unioda.oda(scores, outcome, **options).validation.pooled.confusion[0, 1] == 1
    required = unioda.oda(scores, outcome, at_least={"predictive_value": 75}, **options)
    assert required.validation.pooled.confusion[0, 0] == 1


def test_buckets_find_the_rule_that_sorting_finds():
    random = Random(1)
    generator = np.random.default_rng(1)
    solved = 0
    for _ in range(30):
        levels = random.choice([2, 3, 5])
        y = generator.integers(levels, size=17_000)
        x = (generator.normal(size=len(y)) + y).round(random.choice([2, 3, 9]))
        weights = random.choice([None, generator.integers(1, 9, size=len(y))])
        options = as_options(random_requirements(random, levels)) | {
            "objective": random.choice(["ess", "ess", "kappa", "mae"]),
            "direction": random.choice(["ascending", "monotone"]),
            "degenerate": random.random() < 0.3,
            "min_size": random.choice([1, 1, 900]),
            "weights": weights,
        }
        # With one sample a screen sorts rows as few as these, where `cutpoints` uses buckets.
        (sorted_,) = unioda.screen({"x": x, "y": y}, "y", ["x"], **BARE, **options).to_dicts()
        if sorted_["error"]:
            with pytest.raises(InputError, match=re.escape(sorted_["error"][:-12])):
                unioda.cutpoints(x, y, **options)
        else:
            assert list(unioda.cutpoints(x, y, **options).cutpoints) == sorted_["cutpoints"], (
                options
            )
            solved += 1
    assert solved > 12


def test_predictive_values_on_many_scores_equal_a_search_of_all_pairs_of_cuts():
    generator = np.random.default_rng(2)
    pairs = np.array(list(combinations(range(1, 300), 2))).T
    for least, most, share in [(60, 100, 100), (0, 40, 100), (48, 50, 100), (62, 70, 20)] * 3:
        x = np.arange(300)
        y = np.digitize(x + generator.normal(0, 70, 300), [100, 200])
        below = np.vstack([np.zeros(3, int), np.eye(3, dtype=int)[y].cumsum(axis=0)])
        hits = np.array(
            [
                below[pairs[0], 0],
                *np.diff(below[pairs, 1], axis=0),
                below[-1, 2] - below[pairs[1], 2],
            ]
        )
        size = pairs[1] - pairs[0]
        allowed = (
            (100 * hits[1] >= least * size) & (100 * hits[1] <= most * size) & (size <= 3 * share)
        )
        best = (hits / below[-1][:, None]).sum(axis=0)[allowed].max()
        rule = unioda.cutpoints(
            x,
            y,
            at_least={"predictive_value": {1: least}},
            at_most={"predictive_value": {1: most}, "share": {1: share}},
        )
        assert rule.ess == pytest.approx(50 * (best - 1))


@pytest.mark.parametrize("positives", [29, 46, 100, 1000])
def test_confidence_raises_the_count_to_a_binomial_quantile(positives):
    # Each step down gains one positive and loses three negatives, so the requirement binds.
    y = np.array([1, 0, 0, 0] * positives + [0])
    x = np.concatenate([[-1], np.arange(len(y))])
    y = np.concatenate([[0], y])
    rule = unioda.cutpoints(x, y, objective="accuracy", confidence=95, **NINETY)
    needed = binom.ppf(0.95, positives, 0.9) + 1
    assert rule.requirements[0].training == pytest.approx(100 * needed / positives)


def test_confidence_with_too_few_cases_says_what_can_be_had():
    x = np.arange(40)
    with pytest.raises(InputError, match=r"with 95% confidence is 86%"):
        unioda.cutpoints(x, x >= 20, confidence=95, **NINETY)


def test_the_result_prints_and_saves_each_requirement(tmp_path):
    data = screening_data(300)
    options = {"at_least": {"sensitivity": 90}, "at_most": {"share": 70}, "permutations": 99}
    for result in unioda.oda("x", "y", data=data, **options), unioda.fit("y ~ x", data, **options):
        table = result.table("requirements")
        assert table["training"][0] == pytest.approx(result.training.sensitivity[1])
        assert table["training"][1] == pytest.approx(
            100 * result.training.confusion[:, 1].sum() / 300
        )
        assert table["validated"][0] == pytest.approx(result.validation.sensitivity[1])
        assert "half the time" in " ".join(str(result).split())
        assert "confidence=95" in str(result)
        result.save(tmp_path / "saved.json")
        loaded = unioda.load(tmp_path / "saved.json")
        assert loaded.table("requirements").equals(table)
        (tmp_path / "saved.json").unlink()


def test_every_call_finds_the_same_cut(tmp_path, capsys):
    data = screening_data(300).with_columns(y=pl.col("y").replace_strict({0: "no", 1: "yes"}))
    options = {"at_least": {"sensitivity": {"yes": 97}}, "levels": ["no", "yes"]}
    rule = unioda.cutpoints("x", "y", data=data, **options)
    expected = rule.predict(data["x"]).to_list()
    assert rule != unioda.cutpoints("x", "y", data=data, levels=["no", "yes"])
    for estimator in "ols", "ordinal":
        model = unioda.fit("y ~ x", data, estimator=estimator, permutations=19, **options)
        assert model.predict(data).to_list() == expected
    foreign = unioda.fit("y ~ x", data, estimator=LinearRegression(), permutations=3, **options)
    assert foreign.training.sensitivity[1] >= 97
    assert foreign.significance.p_value == 0.25
    (model,) = unioda.fit_many(["y ~ x"], data, models=True, **BARE, **options)["model"]
    assert model.predict(data).to_list() == expected
    assert tuple(unioda.screen(data, "y", ["x"], **options)["cutpoints"][0]) == rule.cutpoints
    X = data.select("x").to_numpy()
    prefit = LinearRegression().fit(X, X[:, 0])
    for classifier in (
        OptimizedRegression(**options),
        OptimalCutpoints(prefit, cv="prefit", **options),
    ):
        assert classifier.fit(X, data["y"].to_list()).predict(X).tolist() == expected
    data.write_csv(tmp_path / "data.csv")
    flags = "--outcome y --attribute x --levels no,yes --at-least sensitivity:yes=97 --json"
    assert cli.main(["oda", str(tmp_path / "data.csv"), *flags.split()]) == 0
    assert tuple(json.loads(capsys.readouterr().out)["rule"]["cutpoints"]) == rule.cutpoints


@pytest.mark.parametrize("options", [{"at_most": {"share": 30}}, {"objective": "f1"}], ids=str)
def test_sorting_does_not_choose_the_positive_level_of_two_words(options):
    x = np.arange(40.0)
    y = np.where(x % 3 + x > 31, "case", "control")
    calls = [
        lambda y, **more: unioda.oda(x, y, permutations=0, validate=None, **more).predict(x),
        lambda y, **more: OptimalCutpoints(**more).fit(x[:, None], y).predict(x[:, None]),
        lambda y, **more: OptimizedRegression(**more).fit(x[:, None], y).predict(x[:, None]),
    ]
    for call in calls:
        with pytest.raises(InputError, match="with the positive last"):
            call(y, **options)
        flagged = np.asarray(call(y, levels=["control", "case"], **options)) == "case"
        assert 0 < flagged.mean() <= 0.3
        answers = np.asarray(call(np.where(y == "case", "Yes", "No"), **options))
        assert np.array_equal(answers == "Yes", flagged)
    with pytest.raises(InputError, match="with the positive last"):
        unioda.screen({"x": x, "y": y}, "y", **options)


def test_analyses_that_fail_a_requirement_still_count_in_the_adjustment():
    data = screening_data(300).with_columns(a=pl.col("z").round(0), b=1 - pl.col("z").round(0))
    options = {"at_least": {"predictive_value": 70}, "validate": None}
    for table in (
        unioda.screen(data, "y", ["x", "a", "b"], **options),
        unioda.fit_many(["y ~ x", "y ~ a", "y ~ b"], data, adjust="holm", **options),
    ):
        assert table["error"].str.starts_with("No rule has").sum() == 2
        assert table["p_adjusted"].min() == pytest.approx(3 * table["p_value"].min(), abs=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_least": 90}, "maps measures to percentages"),
        ({"at_least": {"recall": 90}}, "sensitivity"),
        ({"at_least": {"sensitivity": 0.9}}, "write 90 for 90%"),
        ({"at_most": {"share": float("nan")}}, "at_most must be"),
        ({"at_most": {"share": {7: 10}}}, "names 7"),
        ({"confidence": 95}, "needs two levels and a required sensitivity"),
        (NINETY | {"confidence": 0.95}, "confidence must be"),
        (NINETY | {"confidence": 95, "weights": "z"}, "weights or clusters"),
        (NINETY | {"categorical": True}, "applies to cuts"),
        (NINETY | {"samples": np.arange(50) % 2}, "applies to cuts"),
    ],
)
def test_bad_requirements_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        unioda.oda("x", "y", data=screening_data(50), **options)
