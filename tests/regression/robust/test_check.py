"""Leverage points, and least squares beside the robust fits."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda


def planted(seed=0, n=200):
    """Rows 1 to 5 are bad leverage points, 6 and 7 good ones, and 8 a vertical outlier."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.uniform(-1, 1, (3, n))
    a[1:8] += 10
    y = a + b + noise
    y[1:6] -= 15
    y[8] += 9
    y[0] = np.nan
    return pl.DataFrame({"y": y, "a": a, "b": b, "g": np.arange(n) % 2})


def test_planted_points_are_found_under_their_own_row_numbers():
    result = unioda.leverage_points("y ~ .", planted())
    assert (result.bad, result.good, result.vertical) == ([1, 2, 3, 4, 5], [6, 7], [8])
    assert result.dropped == 1
    assert "leave out g" in result.notes[0]
    assert "5 bad leverage points" in str(result)


def test_counts_give_one_point_for_each_row():
    data = planted().drop_nans().with_columns(count=pl.int_range(pl.len()) % 3 + 1)
    counted = unioda.leverage_points("y ~ a + b", data, counts="count")
    rows = np.repeat(np.arange(data.height), data["count"])
    repeated = unioda.leverage_points("y ~ a + b", data[rows])
    assert_allclose(counted.points["distance"].gather(rows), repeated.points["distance"])


def test_predictors_that_mostly_agree_still_get_finite_distances():
    rng = np.random.default_rng(0)
    a = rng.integers(1, 6, 300)
    b = np.where(rng.random(300) < 0.6, a, rng.integers(1, 6, 300))
    a[0] = 70
    result = unioda.leverage_points(
        "y ~ .", pl.DataFrame({"y": rng.normal(size=300), "a": a, "b": b})
    )
    assert "one plane" in result.notes[0]
    assert result.points["distance"].arg_max() == 0
    assert result.points["distance"].median() < result.distance_cutoff


@pytest.mark.parametrize("weights", [None, np.arange(200) % 4 + 1.0])
def test_the_check_names_the_term_and_the_rows(weights):
    result = unioda.robust_check("y ~ .", planted(), weights=weights, resamples=39)
    assert "a" in result.terms
    assert result.explained
    assert sorted(result.rows["row"][:5]) == [1, 2, 3, 4, 5]
    assert abs(result.coefficients["ols_without_outliers"][1] - 1) < 0.1
    assert "The rows below cause it" in " ".join(str(result).split())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["differs"]


def test_a_row_is_blamed_for_what_it_does_to_least_squares():
    data = planted()
    worst = unioda.robust_check("y ~ .", data, estimators="mm").rows.row(0, named=True)
    regular = pl.concat([data[6:8], data[9:]])
    without, joined = (
        unioda.ols("y ~ .", rows).estimates[1]
        for rows in (regular, pl.concat([regular, data[worst["row"]]]))
    )
    spreads = regular.std()
    assert worst["term"] == "a"
    assert_allclose(worst["shift"], (without - joined) * spreads["a"][0] / spreads["y"][0])


def test_clean_data_raises_no_alarm():
    for seed in range(10):
        a, b, noise = np.random.default_rng(seed).normal(size=(3, 100))
        data = pl.DataFrame({"y": a + noise, "a": a, "b": b})
        result = unioda.robust_check("y ~ .", data, estimators=["mm", "lad"])
        assert not result.differs
        assert result.rows.is_empty()


@pytest.mark.parametrize(
    "options", [{"estimators": []}, {"estimators": ["ols"]}, {"estimators": 3}, {"threshold": -1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(unioda.InputError, match=next(iter(options))):
        unioda.robust_check("y ~ .", planted(), **options)


def test_a_design_of_zeros_has_no_leverage_points():
    with pytest.raises(unioda.InputError, match="zero in every row"):
        unioda.leverage_points("y ~ x - 1", {"x": [0, 0, 0], "y": [1, 2, 4]})
