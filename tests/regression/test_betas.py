import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda


def betas(formula, data, **options):
    return unioda.ols(formula, data, **options).coefficients["std_estimate"][1:]


@pytest.mark.parametrize("offset", [0, 100])
def test_betas_of_an_interaction_do_not_depend_on_the_origin(offset):
    a, b = [1, 2, 3, 4, 5] * 2, [2, 1, 4, 3, 5, 5, 3, 4, 1, 2]
    data = pl.DataFrame({"a": a, "b": b, "y": [1, 2, 4, 4, 7, 2, 3, 4, 3, 4]})
    found = betas("y ~ a * b", data.with_columns(pl.col("a", "b") + offset))
    assert_allclose(found, [0.783, 0.498, 0.240], atol=5e-4)


@pytest.mark.parametrize(
    ("right", "of_z_scores"),
    [
        ("a * b * c", None),
        ("a + I(a**2) + I(a**3) + b", None),
        ("a + b + I(a * b)", None),
        ("a + b + center(a):center(b)", "a * b"),
        ("center(a) * b", "a * b"),
        ("a * g", "a * (north + south)"),
    ],
)
def test_betas_are_the_coefficients_of_the_fit_to_z_scores(survey, right, of_z_scores):
    data = survey().with_columns(pl.col("a", "b", "c") * 3 + 20)
    data = data.with_columns(**{name: (pl.col("g") == name) * 1.0 for name in ("north", "south")})
    numbers = pl.col(pl.Float64)
    z = data.select((numbers - numbers.mean()) / numbers.std())
    expected = unioda.ols(f"y ~ {of_z_scores or right}", z).estimates[1:]
    assert_allclose(betas(f"y ~ {right}", data), expected, rtol=1e-7)


@pytest.mark.parametrize("right", ["a:b", "a + a:b", "a + I(a**3)", "a * b + I(2 * a)"])
def test_there_are_none_where_z_scores_would_give_another_model(survey, right):
    assert betas(f"y ~ {right}", survey()).is_null().all()
