"""NIST's linear regression sets, which are made to be hard for floating point."""

import json
from fractions import Fraction
from math import comb

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda

QUINTIC = "y ~ " + " + ".join(f"I(x**{power})" for power in range(1, 6))


@pytest.mark.parametrize("ratio", [Fraction(1), Fraction(1, 10)], ids=["wampler1", "wampler2"])
def test_an_exact_quintic_is_recovered(ratio):
    y = [float(sum((ratio * x) ** power for power in range(6))) for x in range(21)]
    fit = unioda.ols(QUINTIC, {"x": list(range(21)), "y": y}, covariance="classical")
    assert_allclose(fit.estimates, float(ratio) ** np.arange(6), rtol=1e-6)
    assert fit.see < 1e-6


@pytest.mark.parametrize(("size", "tolerance"), [(1e-2, 1e-6), (1, 1e-6), (100, 1e-5)])
def test_noise_that_no_quintic_can_fit_leaves_the_coefficients_at_one(size, tolerance):
    # As in Wampler's third to fifth sets. The twentieth difference of a quintic is zero.
    x = np.arange(21)
    noise = size * np.array([(-1) ** at * comb(20, at) for at in range(21)])
    y = sum(x**power for power in range(6)) + noise
    fit = unioda.ols(QUINTIC, {"x": x, "y": y})
    assert_allclose(fit.estimates, 1, rtol=tolerance)
    assert fit.rss == pytest.approx(noise @ noise, rel=1e-9)


@pytest.mark.parametrize(
    ("x", "y", "certified"),
    [
        (range(60, 71), range(130, 141), [2.07438016528926, 0.0165289256198347, 0.999365492298663]),
        ([4, 5, 6], [3, 4, 4], [0.727272727272727, 0.0420827318078432, 0.993348115299335]),
    ],
    ids=["noint1", "noint2"],
)
def test_lines_through_the_origin(x, y, certified):
    fit = unioda.ols("y ~ x - 1", {"x": list(x), "y": list(y)}, covariance="classical")
    assert_allclose([*fit.estimates, *fit.std_errors, fit.r2], certified, rtol=1e-12)


def test_longley(r_data):
    data = r_data("longley").with_columns(
        (pl.col("GNP", "Population", "Employed") * 1000).round(),
        (pl.col("Unemployed", "Armed_Forces") * 10).round(),
    )
    fit = unioda.ols("Employed ~ .", data, covariance="classical")
    estimates = [-3482258.63459582, 15.0618722713733, -0.035819179292591, -2.02022980381683]
    estimates += [-1.03322686717359, -0.0511041056535807, 1829.15146461355]
    errors = [890420.383607373, 84.9149257747669, 0.0334910077722432, 0.488399681651699]
    errors += [0.214274163161675, 0.22607320006937, 455.478499142212]
    assert_allclose([fit.estimates, fit.std_errors], [estimates, errors], rtol=1e-10)


@pytest.mark.parametrize("name", ["norris", "pontius", "filip", "wampler3", "wampler4", "wampler5"])
def test_the_sets_that_need_nists_own_files(reference, name):
    cases = json.loads((reference / "regression" / "cases.json").read_text())["nist"]
    case = next(case for case in cases if case["id"] == name)
    powers = " + ".join(f"I(x**{power})" for power in range(1, case["degree"] + 1))
    data = pl.read_csv(reference / "regression" / case["file"], infer_schema_length=None)
    fit = unioda.ols(f"y ~ {powers}", data, covariance="classical")
    assert not fit.collinear
    assert_allclose(fit.estimates, case["coef"], rtol=1e-5 if name == "wampler5" else 1e-6)
    assert_allclose(fit.std_errors, case["se"], rtol=1e-6)
    assert_allclose([fit.see, fit.r2, fit.f], [case["residual_sd"], case["r2"], case["f"]], 1e-6)
