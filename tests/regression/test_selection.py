import itertools
import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special

import unioda
from unioda import InputError, _core
from unioda.data.design import build_design
from unioda.data.units import Sampling
from unioda.regression.reduced import term_columns
from unioda.regression.selection.searches import Selector

CASES = ["uscrime", "mtcars", "cement"]
WALKS = {
    "forward": {"direction": "forward"},
    "backward": {"direction": "backward"},
    "both_from_empty": {},
    "both_from_full": {"start": "full"},
}
FORMULAS = [
    "y ~ a + b + c + d + g + h + a:b + a:g + c:d",
    "y ~ a * b * g + c + d",
    "y ~ a + b + I(a + b) + c + d + I(c - d) + g + h + I(0 * a)",
    "y ~ h + g + pair + a + b + c + d + a:h",
    "y ~ a + b + c + d + I(a**2) + I(b**2) + I(c**2) + I(d**2) + w - 1",
]


def formula_of(case):
    return f"{case['response']} ~ {' + '.join(case['candidates'])}"


def richer(data):
    """Adds a second category, and a third that spans both."""
    data = data.with_columns(h=(pl.col("d") * 7).floor().mod(3).cast(pl.String))
    return data.with_columns(pair=pl.col("g") + pl.col("h"))


def noise(rows, columns, seed=0):
    values = np.random.default_rng(seed).normal(size=(rows, columns + 1))
    return pl.DataFrame(values, schema=["y", *(f"x{j}" for j in range(columns))])


def plain_fit(design, names):
    root = np.sqrt(design.units.masses) if design.weights is not None else np.ones(len(design.x))
    x = design.x[:, term_columns(design.spec, names)] * root[:, None]
    y = design.response_floats() * root
    estimates, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-10)
    return np.sum((y - x @ estimates) ** 2), rank


def whole_models(spec, forced=()):
    for size in range(len(spec.terms) + 1):
        for terms in itertools.combinations(spec.terms, size):
            names = [term.name for term in terms]
            parts = [part.name for part in spec.terms for term in terms if term.contains(part)]
            if {*parts, *forced} <= {*names}:
                yield names


@pytest.mark.parametrize("name", CASES)
def test_best_subsets_match_leaps(published, name):
    case, data = published("selection", name)
    frame = unioda.best_subsets(formula_of(case), data)
    assert frame["terms"].to_list() == [row["predictors"] for row in case["best_subsets"]]
    expected = pl.DataFrame(case["best_subsets"]).rename({"adj_r2": "adjusted_r2"})
    for figure in "size", "rss", "r2", "adjusted_r2", "cp", "aic", "bic", "press":
        assert_allclose(frame[figure], expected[figure], rtol=1e-9)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("criterion", ["aic", "p"])
def test_stepwise_paths_match_r(published, name, criterion):
    case, data = published("selection", name)
    walks = {key: walk for key, walk in case[f"step_{criterion}"].items() if key != "alpha"}
    for key, expected in walks.items():
        options = {"criterion": criterion, "covariance": "classical", **WALKS[key]}
        result = unioda.stepwise(formula_of(case), data, **options)
        steps = result.path[1:]
        moves = [
            f"{'+' if act == 'add' else '-'}{term}" for act, term in steps["action", "term"].rows()
        ]
        assert moves == ["".join(step["move"]) for step in expected["path"]]
        assert list(result.terms) == expected["predictors"]
        assert_allclose(result.regression.estimates, expected["coef"], rtol=1e-9)
        assert_allclose([result.regression.aic, steps["aic"][-1]], expected["aic"], rtol=1e-9)
        if criterion == "p":
            tests = [(step["f"], step["p"]) for step in expected["path"]]
            assert_allclose(steps["f", "p_value"].rows(), tests, rtol=1e-8)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(("criterion", "penalty"), [("rss", 0), ("aic", 2)])
@pytest.mark.parametrize("seed", range(3))
def test_best_subsets_match_trying_them_all(survey, formula, criterion, penalty, seed):
    data, force = richer(survey(60, seed)), ["c"] if seed == 1 else []
    options = {"weights": "w", "counts": "k"} if seed == 2 else {}
    design = build_design(formula, data, Sampling(**options))
    scores = {}
    for names in whole_models(design.spec, force):
        rss, rank = plain_fit(design, names)
        scores[tuple(names)] = design.n * np.log(rss) + penalty * rank
    frame = unioda.best_subsets(formula, data, keep=3, criterion=criterion, force=force, **options)
    for size in range(1, len(design.spec.terms) + 1):
        found = [scores[tuple(names)] for names in frame.filter(size=size)["terms"].to_list()]
        best = sorted(score for names, score in scores.items() if len(names) == size)[:3]
        assert_allclose(found, best, rtol=1e-9)
    if penalty and not force:
        chosen = Selector.of("best_subsets", design).fit(design, design.response_floats())
        assert scores[chosen.terms] == pytest.approx(min(scores.values()), rel=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("start", ["empty", "full"])
def test_stepwise_ends_where_no_move_is_called_for(survey, formula, start):
    data = richer(survey(80))
    design = build_design(formula, data)
    chosen = set(unioda.stepwise(formula, data, start=start).terms)
    models = [set(names) for names in whole_models(design.spec)]
    assert chosen in models
    for other in (names for names in models if len(names ^ chosen) == 1):
        (small, fewer), (large, more) = (
            plain_fit(design, n) for n in (chosen & other, chosen | other)
        )
        f = (small - large) / max(more - fewer, 1) / (large / (80 - more))
        p_value = special.fdtrc(more - fewer, 80 - more, f) if more > fewer else 1
        assert (p_value <= 0.2) == (other < chosen)


def test_a_forced_interaction_keeps_its_main_effects(survey):
    result = unioda.stepwise("y ~ a + b + c * d + C(k)", survey(), force=["d : c", "k"])
    assert result.forced == ("c", "d", "C(k)", "c:d")
    assert set(result.forced) <= set(result.terms)
    assert "Unadjusted" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["path"][0]["action"] == "start"


def test_equal_fits_go_to_the_earlier_term(survey):
    data = survey().with_columns(copy=pl.col("a") * 0.1 + 3)
    for first, second in ("a", "copy"), ("copy", "a"):
        formula = f"y ~ {first} + {second} + d"
        assert unioda.best_subsets(formula, data)["terms"][0].to_list() == [first]
        for direction in "forward", "backward":
            assert unioda.stepwise(formula, data, direction=direction).terms[0] == first


def test_a_perfect_fit_ends_the_search():
    data = noise(100, 45).with_columns(y=pl.col("x3") - pl.col("x40"))
    assert unioda.best_subsets("y ~ .", data)["terms"][1].to_list() == ["x3", "x40"]
    design = build_design("y ~ .", data)
    for method in "best_subsets", "stepwise":
        fit = Selector.of(method, design).fit(design, design.response_floats())
        assert fit.terms == ("x3", "x40")


def test_threads_and_max_size_change_no_subset():
    data = noise(200, 28)
    whole = unioda.best_subsets("y ~ .", data, threads=1, keep=2)
    assert unioda.best_subsets("y ~ .", data, threads=4, keep=2).equals(whole)
    assert unioda.best_subsets("y ~ .", data, max_size=5, keep=2).equals(whole[:10])


def test_all_models_share_the_complete_rows(survey):
    data = survey().with_columns(d=pl.when(pl.col("d") < 1).then("d"))
    frame = unioda.best_subsets("y ~ a + d", data)
    assert frame["dropped"][0] == data["d"].null_count() > 0
    assert frame["press"][0] == pytest.approx(unioda.ols("y ~ a", data.drop_nulls()).press)


@pytest.mark.parametrize("method", ["best_subsets", "stepwise"])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}], ids=str)
def test_resampling_repeats_the_same_choice(survey, method, formula, options):
    whole = build_design(formula, richer(survey(70)), Sampling(**options))
    selector = pickle.loads(pickle.dumps(Selector.of(method, whole)))
    rng = np.random.default_rng(1)
    without_a_category = whole.take(whole.codes.get("g", np.ones(70)) != 2)
    for design in whole, without_a_category, whole.take(np.arange(6)):
        for y in design.response_floats(), rng.permutation(design.response_floats()):
            fit = selector.fit(design, y)
            again = selector.core().coefficients(_core.Runner(), design.x, y, design.weights)
            assert_allclose(design.x @ again, fit.sample.design.x @ fit.estimates, atol=1e-8)


@pytest.mark.parametrize("method", ["best_subsets", "stepwise"])
def test_a_constant_outcome_in_a_fold_keeps_no_term(method):
    design = build_design("y ~ .", noise(50, 5))
    found = (
        Selector.of(method, design)
        .core()
        .coefficients(_core.Runner(), design.x, np.full(50, 3.0), None)
    )
    assert found.tolist() == [3, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("call", "shape", "options", "message"),
    [
        (unioda.best_subsets, (200, 51), {}, "up to 50 candidate terms.*stepwise"),
        (unioda.best_subsets, (40, 30), {}, "cases for each coefficient.*stepwise"),
        (unioda.best_subsets, (40, 3), {"force": "x_1"}, "Did you mean 'x1'"),
        (unioda.best_subsets, (40, 3), {"force": 3}, "no candidate term 3"),
        (unioda.stepwise, (40, 3), {"alpha": 20}, "between 0 and 1"),
        (unioda.stepwise, (40, 3), {"direction": "forward", "start": "full"}, "cannot move"),
    ],
)
def test_bad_requests_are_refused(call, shape, options, message):
    with pytest.raises(InputError, match=message):
        call("y ~ .", noise(*shape), **options)


@pytest.mark.parametrize("method", ["best_subsets", "stepwise"])
def test_selection_from_noise_earns_no_significance_and_no_held_out_ess(method):
    rejected, training, held_out = [], [], []
    for seed in range(200):
        data = noise(90, 20, seed).with_columns(y=pl.int_range(90) % 3)
        model = unioda.fit("y ~ .", data, select=method, permutations=19, validate=5, seed=seed)
        rejected.append(model.significance.p_value <= 0.05)
        training.append(model.training.ess)
        held_out.append(model.validation.ess)
    # Three standard errors either way.
    assert 1 <= sum(rejected) <= 19
    assert abs(np.mean(held_out)) < 3 * np.std(held_out) / np.sqrt(200)
    assert np.mean(training) > 20


@pytest.mark.parametrize("weights", [None, "w"])
def test_selection_in_fit_counts_cases(survey, weights):
    data = survey(60).with_columns(pl.col("y").round().clip(9, 11))
    repeated = data[np.repeat(np.arange(60), data["k"])]
    options = {"select": "best_subsets", "weights": weights, "permutations": 199, "validate": "loo"}
    counted = unioda.fit("y ~ a + b + c + d + g", data, counts="k", **options)
    expanded = unioda.fit("y ~ a + b + c + d + g", repeated, **options)
    assert counted.regression.terms == expanded.regression.terms
    assert counted.validation.ess == pytest.approx(expanded.validation.ess)
    assert counted.significance.chance_ess == pytest.approx(expanded.significance.chance_ess, abs=2)


@pytest.mark.parametrize(
    "right", ["g + h + x - 1", "x:g + x:h", "g:k + g:h", "x + k:g + k:h - 1", "g * h + k - 1"]
)
def test_every_chosen_formula_refits_to_the_chosen_model(right):
    draw = np.random.default_rng(0)
    data = {name: draw.choice(list("abc"), 300) for name in "ghk"} | {"x": draw.normal(size=300)}
    data["y"] = (data["h"] == "b") * (3 + data["x"]) + draw.normal(size=300)
    formula = f"y ~ {right}"
    for text, rss in unioda.best_subsets(formula, data, keep=10)["formula", "rss"].rows():
        assert unioda.ols(text, data).rss == pytest.approx(rss)
    for found in (
        unioda.stepwise(formula, data),
        unioda.stepwise(formula, data, direction="backward"),
        unioda.build_model(formula, data),
    ):
        assert unioda.ols(found.formula, data).rss == pytest.approx(found.regression.rss)


def test_the_term_that_stands_in_for_the_intercept_cannot_be_dropped(anes96):
    built = unioda.build_model("age ~ C(vote) + C(educ) - 1", anes96, interactions=False)
    with pytest.raises(InputError, match=r"Take C\(vote\) out of the formula"):
        built.drop("vote")


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 11)])
def test_a_forward_walk_takes_more_candidates_than_rows(weights):
    data = noise(10, 12).with_columns(y=0.01 * pl.col("y") + pl.col("x11"))
    walk = unioda.stepwise("y ~ .", data, direction="forward", weights=weights)
    assert walk.path["term"][1] == "x11"
    assert len(walk.terms) < 9
    with pytest.raises(InputError, match="more terms than rows"):
        unioda.stepwise("y ~ .", data, direction="backward")


@pytest.mark.parametrize("moved", ["y", "x0"])
@pytest.mark.parametrize("offset", [1e6, 1e10])
def test_rounding_in_an_exact_fit_lets_no_noise_in(moved, offset):
    for seed in range(10):
        data = noise(100, 8, seed).with_columns(y=(pl.col("x0") + pl.col("x1")) / 3)
        data = data.with_columns(pl.col(moved) + offset)
        for options in (
            {},
            {"direction": "backward"},
            {"criterion": "aic"},
            {"weights": data["x2"].exp()},
        ):
            walk = unioda.stepwise("y ~ .", data, **options)
            assert walk.terms == ("x0", "x1")
            assert "The fit is perfect" in walk.regression.notes[0]


def test_the_memory_of_a_selection_follows_the_rows_and_not_the_counts():
    data, counts = noise(60, 4), np.full(60, 5_000_000)
    assert (
        unioda.stepwise("y ~ .", data, counts=counts).regression.stability().shrinkage["n"][1]
        == 3e8
    )
    assert unioda.best_subsets("y ~ .", data, counts=counts)["n"][0] == 3e8
    assert unioda.build_model("y ~ .", data, counts=counts).regression.n == 3e8
