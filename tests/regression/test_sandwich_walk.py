"""A walk by p-values uses the tests of `ols`, wherever it is made or repeated."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda import _core
from unioda.data.design import build_design
from unioda.data.units import Sampling
from unioda.regression.selection.searches import Selector

FORMULA = "y ~ skewed + a + g + rare + poly(b, 2) + a:g"
SAMPLINGS = [
    {},
    {"weights": "w"},
    {"weights": "w", "counts": "k"},
    {"clusters": "site"},
    {"strata": "region", "counts": "k"},
    {"clusters": "site", "strata": "region", "weights": "w"},
]
NAMED = [
    {"covariance": "HC3", "weights": "w"},
    {"covariance": "survey", "weights": "w"},
    {"covariance": "survey", "clusters": "site", "strata": "region"},
    {"covariance": "classical"},
]


def hard(seed, rows=160):
    """Unequal variance, a skewed predictor, rare categories, and a site without any outcome."""
    rng = np.random.default_rng(seed)
    site = rng.integers(24, size=rows)
    a, b, skewed, noise = rng.normal(size=(4, rows)) + 0.5 * rng.normal(size=(4, 24))[:, site]
    return pl.DataFrame(
        {
            "y": np.where(site == 5, np.nan, 0.4 * a + 0.2 * b + noise * (0.3 + np.abs(a))),
            "a": a,
            "b": b,
            "skewed": np.exp(skewed),
            "g": rng.choice(list("pqr"), rows),
            "rare": np.r_[["v"] * 2, rng.choice(list("tu"), rows - 2)],
            "site": np.r_[0, 0, site[2:]],
            "region": np.r_[0, 0, site[2:]] % 4,
            "w": rng.uniform(1, 5, rows),
            "k": rng.integers(1, 4, rows),
        }
    )


@pytest.mark.parametrize("options", SAMPLINGS + NAMED, ids=str)
@pytest.mark.parametrize(("start", "alpha"), [("empty", 0.9), ("full", 0.01), ("full", 0.3)])
def test_every_move_has_the_test_of_ols_and_no_move_is_left(options, start, alpha):
    moves = 0
    for seed in range(3):
        data = hard(seed)
        walk = unioda.stepwise(FORMULA, data, start=start, alpha=alpha, **options)

        def tests(terms, data=data):
            fit = unioda.ols(f"y ~ {' + '.join(terms)}", data, **options)
            return {row[0]: row[1:] for row in fit.term_tests["term", "f", "p_value"].rows()}

        everything = unioda.ols(FORMULA, data).terms
        model = set(everything if start == "full" else ())
        moves += len(walk.path) - 1
        for term, *test in walk.path["term", "f", "p_value"].rows()[1:]:
            expected = tests([name for name in everything if name in model | {term}])[term]
            assert_allclose(np.array(test, float), np.array(expected, float), 1e-6, err_msg=term)
            model ^= {term}
        assert not model or all(p < alpha for _, p in tests(walk.terms).values())
    assert moves


@pytest.mark.parametrize("options", [one for one in SAMPLINGS if "counts" not in one], ids=str)
def test_permutations_and_folds_repeat_the_choice_that_was_made(options):
    choices = set()
    for seed in range(8):
        data = hard(seed).drop_nans()
        design = build_design(FORMULA, data, Sampling(**options))
        selector, y = Selector.of("stepwise", design), design.response_floats()
        chosen = selector.fit(design, y)
        assert chosen.terms == unioda.stepwise(FORMULA, data, **options).terms
        x = selector.columns(design)
        repeated = selector.core().coefficients(_core.Runner(), x, y, design.weights)
        assert_allclose(x @ repeated, chosen.scores(data), atol=1e-8)
        choices.add(chosen.terms)
    assert len(choices) > 2


def test_fit_selects_under_clusters_and_strata():
    data = hard(0, 400).drop_nans().with_columns(y=(pl.col("y") > 0).cast(int) + (pl.col("y") > 1))
    design = {"clusters": "site", "strata": "region"}
    model = unioda.fit("y ~ a + b + g", data, select="stepwise", permutations=99, **design)
    assert model.regression.terms == unioda.stepwise("y ~ a + b + g", data, **design).terms
    assert model.validation.ess > 0


def test_noise_enters_one_time_in_five_under_unequal_variance():
    entered = []
    for seed in range(200):
        x, noise = np.random.default_rng(seed).normal(size=(2, 200))
        data = {"x": x, "y": noise * (0.3 + np.abs(x))}
        walks = [unioda.stepwise("y ~ x", data, covariance=kind) for kind in ("auto", "classical")]
        entered.append([bool(walk.terms) for walk in walks])
    default, classical = np.mean(entered, axis=0)
    assert 0.13 < default < 0.27
    assert classical > 0.35


@pytest.mark.parametrize("design", [("clusters",), ("strata",), ("clusters", "strata")])
def test_a_fit_repeats_its_walk_on_clusters_and_strata(design):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(240, 3)), ["a", "b", "c"])
    frame = frame.with_columns(y=np.digitize(frame["c"] + rng.normal(size=240), [-0.5, 0.5]))
    groupings = {"clusters": np.arange(240) // 8, "strata": np.arange(240) // 80}
    options = {name: groupings[name] for name in design}
    result = unioda.fit("y ~ a + b + c", frame, select="stepwise", permutations=39, **options)
    assert result.significance.p_value == 1 / 40
