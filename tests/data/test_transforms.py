import json

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import CubicSpline

import unioda
from unioda import InputError
from unioda.data import design, transforms
from unioda.data.design import build_design, learn_spec
from unioda.data.formula import parse_factor
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.export.codec import decode

EVERYTHING = 'y ~ s(a) * C(g, ref="q") + poly(b, 3) + I(center(a) * scale(log(b)))'


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(50, 9, 200), "b": rng.lognormal(size=200), "y": rng.normal(size=200)}
    return pl.DataFrame(columns | {"g": rng.choice([*"pqr"], 200), "n": rng.integers(1, 4, 200)})


def test_poly_equals_r():
    # R: p <- poly(c(1, 2, 4, 8, 9), 3); p[1, ]; predict(p, 12)
    made = build_design("y ~ poly(x, 3)", {"x": [1, 2, 4, 8, 9], "y": range(5)})
    np.testing.assert_allclose(
        made.x[0, 1:], [-0.5331528566, 0.5243096829, -0.3473544015], atol=1e-9
    )
    np.testing.assert_allclose(
        made.spec.matrix({"x": [12]})[0][0, 1:],
        [1.0101843599, 3.0300518325, 11.2015265253],
        atol=1e-8,
    )


def test_s_spans_the_natural_splines_on_its_knots_and_is_straight_beyond(table):
    made = build_design("y ~ s(a)", table)
    a = table["a"].to_numpy()
    knots = np.sort(a)[[9, 54, 99, 144, 189]]
    curve = CubicSpline(knots, [3, -1, 4, 1, -5], bc_type="natural")
    inside = np.clip(a, knots[0], knots[-1])
    wanted = curve(inside) + curve(inside, 1) * (a - inside)
    np.testing.assert_allclose(made.x @ np.linalg.lstsq(made.x, wanted)[0], wanted, atol=1e-9)


def test_new_rows_get_the_training_mean_and_scale(table):
    spec = build_design("scale(y) ~ center(a) + scale(b)", table).spec
    wanted = [1, 7 - table["a"].mean(), (2 - table["b"].mean()) / table["b"].std()]
    np.testing.assert_allclose(spec.matrix({"a": [7], "b": [2]})[0][0], wanted)
    assert build_design("scale(y) ~ a", table).response.std() == pytest.approx(1)


def test_counts_teach_what_repeated_rows_do(table):
    counted = build_design(EVERYTHING, table, Sampling(counts="n"))
    rows = np.repeat(np.arange(200), table["n"])
    np.testing.assert_allclose(counted.x[rows], build_design(EVERYTHING, table[rows]).x, atol=1e-9)


def test_the_printed_definitions_and_a_saved_spec_give_the_same_columns(table):
    made = build_design(EVERYTHING, table)
    assert len(made.spec.definitions) == 8
    for name, text in made.spec.definitions.items():
        printed = parse_factor(f"I({text})").evaluate(lambda name: table[name].to_numpy())
        np.testing.assert_array_equal(printed, made.x[:, made.spec.columns.index(name)])
    saved = json.loads(json.dumps(made.spec.to_dict()))
    np.testing.assert_array_equal(decode(saved, Spec).matrix(table[:3])[0], made.x[:3])
    saved["learned"]["s(a)"][3] = -1e9
    with pytest.raises(InputError, match=r"damaged.*out of range"):
        unioda.Regression.from_dict(unioda.ols(EVERYTHING, table).to_dict() | {"spec": saved})


def test_a_stream_keeps_the_moments_and_nearly_the_knots_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(design, "STREAM_ROWS", 1000)
    monkeypatch.setattr(transforms, "MOST_HELD_VALUES", 2048)
    frame = pl.DataFrame({"x": np.random.default_rng(1).lognormal(size=20_000), "y": 0.0})
    streamed = learn_spec("y ~ scale(x) + s(x)", frame.lazy()).to_dict()["learned"]
    whole = build_design("y ~ scale(x) + s(x)", frame).spec.to_dict()["learned"]
    assert streamed["scale(x)"] == pytest.approx(whole["scale(x)"], rel=1e-12)
    assert streamed["s(x)"] == pytest.approx(whole["s(x)"], rel=0.03)


@pytest.mark.parametrize(
    ("values", "ref", "others"),
    [([*"abc"], '"b"', "ac"), ([1, 2, 3], "3", "12"), ([True, False, True], "TRUE", ["False"])],
)
def test_ref_chooses_the_baseline(values, ref, others):
    result = unioda.ols(f"y ~ C(g, ref={ref})", {"g": values * 2, "y": [1, 2, 1, 3, 6, 3]})
    assert [name.split("[")[1][:-1] for name in result.spec.columns[1:]] == list(others)
    assert result.estimates[0] == pytest.approx(4 if ref == '"b"' else 2)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("s(two)", "at least 3"),
        ("poly(two, 2)", "at least 3"),
        ("scale(one)", "at least 2"),
        ("C(two, ref=5)", "not a category"),
    ],
)
def test_too_few_values_are_named(term, cause):
    with pytest.raises(InputError, match=cause):
        build_design(f"y ~ {term}", {"y": range(6), "one": [0.1] * 6, "two": [0, 1] * 3})


def test_a_spline_of_mostly_zeros_still_bends():
    x = [0] * 95 + [1, 2, 3, 4, 5]
    assert np.linalg.matrix_rank(build_design("y ~ s(x)", {"x": x, "y": range(100)}).x) > 2


def test_a_centred_factor_counts_as_its_main_effect(table):
    spec = build_design("y ~ a + g + center(a):g", table).spec
    assert spec.terms[2].width == 2
    assert spec.needs[spec.terms[2].name] == {"a", "g"}


def test_lenient_rows_that_cannot_be_worked_out_are_incomplete(table):
    spec = build_design("y ~ log(b) + g", table).spec
    new = {"b": [1, 0, 1, None, np.inf], "g": [*"qqzqq"]}
    x, complete = spec.matrix(new, lenient=True)
    assert complete.tolist() == [True, False, False, False, False]
    assert x[0].tolist() == [1, 0, 1, 0]
