import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import unioda
from unioda import InputError, _core
from unioda.data.design import build_design
from unioda.data.units import Sampling
from unioda.regression.least_squares import SecondPass, basis, finish, least_squares
from unioda.regression.linear import fitted
from unioda.regression.reduced import Reducer, reduce

OLS_CASES = ["duncan", "airquality", "states"]
FIGURES = ["r2", "adjusted_r2", "f", "p_value", "see", "see_percent", "press", "aic", "bic"]


def assert_same_fit(left, right, rtol=1e-9):
    assert (left.n, left.df_residual) == (right.n, right.df_residual)
    assert_allclose(left.estimates, right.estimates, rtol=rtol)
    assert_allclose(left.std_errors, right.std_errors, rtol=rtol)
    for name in FIGURES:
        assert getattr(left, name) == pytest.approx(getattr(right, name), rel=1e3 * rtol), name


@pytest.mark.parametrize("name", OLS_CASES)
def test_figures_match_r(published, name):
    case, data = published("ols", name)
    fit = unioda.ols(case["formula"], data, weights=case["weights"], covariance="classical")
    assert (fit.n, fit.dropped) == (case["n"], len(case["dropped_rows"]))
    assert [fit.df_model, fit.df_residual] == case["f_df"]
    columns = {"estimate": "coef", "std_error": "se", "t": "t", "p_value": "p"}
    for ours, theirs in (columns | {"lower": "ci_lower", "upper": "ci_upper"}).items():
        assert_allclose(fit.coefficients[ours], case[theirs], rtol=1e-9)
    if "std_beta" in case:
        assert_allclose(fit.coefficients["std_estimate"][1:], case["std_beta"], rtol=1e-9)
    expected = case | (case["weights_rescaled_to_mean_1"] or {})
    expected |= {"adjusted_r2": case["adj_r2"], "p_value": case["f_p"]}
    for figure in [*FIGURES, "r", "r2_press", "see_press"]:
        assert_allclose(getattr(fit, figure), expected[figure], rtol=1e-9, err_msg=figure)
    sandwich = unioda.ols(case["formula"], data, weights=case["weights"], covariance="HC3")
    assert_allclose(sandwich.std_errors, case["se_hc3"], rtol=1e-9)


@pytest.mark.parametrize("rows", [7, 31, 32, 33, 255, 256, 257, 16_385, 40_000])
def test_lengths_around_each_block_match_lapack(survey, rows):
    design = build_design("y ~ a * b + c", survey(rows), sampling=Sampling(weights="w"))
    y, root = design.response_floats(), np.sqrt(design.weights / design.weights.mean())
    q, r = np.linalg.qr(design.x * root[:, None])
    expected = np.linalg.solve(r, q.T @ (y * root))
    deleted = root * (y - design.x @ expected) / (1 - (q**2).sum(axis=1))
    fit = least_squares(design, y, covariance="HC3")
    assert_allclose(fit.estimates, expected, rtol=1e-9)
    assert fit.press == pytest.approx(deleted @ deleted, rel=1e-9)
    influence = np.linalg.solve(r, q.T * deleted)
    assert_allclose(fit.std_errors, np.linalg.norm(influence, axis=1), rtol=1e-9)
    slopes, spread = expected[1:], influence[1:] @ influence[1:].T
    assert fit.f == pytest.approx(slopes @ np.linalg.solve(spread, slopes) / 4, rel=1e-8)
    squares = np.linalg.solve(r, q.T * root) ** 2
    df = squares.sum(axis=1) ** 2 / np.sum(squares**2, axis=1) - 1
    assert_allclose(least_squares(design, y).dfs, np.maximum(df, 1.5), rtol=1e-9)


def test_a_design_wider_than_a_block_matches_lapack():
    values = np.random.default_rng(0).normal(size=(20_000, 271))
    fit = unioda.ols("column_0 ~ . - 1", pl.DataFrame(values))
    x, y = values[:, 1:], values[:, 0]
    assert_allclose(fit.estimates, np.linalg.solve(x.T @ x, x.T @ y), atol=1e-12)


def test_threads_change_no_bit(survey):
    data = survey(70_000)
    one, three = (unioda.ols("y ~ a * g", data, weights="w", threads=t) for t in (1, 3))
    assert one.to_dict() == three.to_dict()


@pytest.mark.parametrize("covariance", ["auto", "CR3"])
@pytest.mark.parametrize(
    "options",
    [{}, {"strata": "g"}, {"clusters": "small"}, {"clusters": "large", "strata": "k"}],
    ids=str,
)
def test_chunks_and_merged_parts_give_the_whole_fit(survey, options, covariance):
    data = survey(900).with_columns(small=pl.int_range(900) % 300, large=pl.int_range(900) % 11)
    design = build_design("y ~ a * g + b", data, Sampling(weights="w", counts="k", **options))
    y, runner = design.response_floats(), _core.Runner()
    whole = least_squares(design, y, covariance=covariance)
    chunks = [(design.take(rows), y[rows]) for rows in np.split(np.arange(900), [0, 2, 400, 400])]
    assert_same_fit(finish(reduce(chunks, runner), chunks, covariance, runner), whole)

    def parts(empty):
        for chunk in chunks:
            part = pickle.loads(empty)
            part.add(*chunk, runner)
            yield pickle.loads(pickle.dumps(part))

    first = Reducer()
    for part in parts(pickle.dumps(first)):
        first.merge(part, runner)
    second = SecondPass(first.reduced(), covariance)
    for part in parts(pickle.dumps(second)):
        second.merge(part)
    assert_same_fit(second.regression(runner), whole)


@pytest.mark.parametrize("weights", [None, "w"])
def test_counts_are_repeated_rows(survey, weights):
    data = survey()
    repeated = data[np.repeat(np.arange(len(data)), data["k"])]
    counted = unioda.ols("y ~ a + g", data, counts="k", weights=weights)
    assert_same_fit(counted, unioda.ols("y ~ a + g", repeated, weights=weights))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_weights_changes_nothing(survey, scale):
    data = survey()
    scaled = unioda.ols("y ~ a + g", data, weights=data["w"] * scale)
    assert scaled.covariance == "HC3"
    assert_same_fit(scaled, unioda.ols("y ~ a + g", data, weights="w"))


@pytest.mark.parametrize(
    "total",
    [pl.col("a") + pl.col("b"), pl.lit(0.1), pl.lit(0.0), (pl.col("a") * 3.7 + 1e6)],
    ids=["sum", "constant", "zero", "rescaled"],
)
def test_a_collinear_term_is_named_and_left_out(survey, total):
    data = survey().with_columns(t=total)
    fit, without = unioda.ols("y ~ a + b + t + c", data), unioda.ols("y ~ a + b + c", data)
    assert fit.collinear == ("t",)
    assert "collinear with earlier terms: t" in str(fit)
    assert fit.coefficients["term"].to_list() == ["Intercept", "a", "b", "c"]
    assert_allclose(fit.estimates, np.insert(without.estimates, 3, 0), rtol=1e-9)
    assert fit.press == pytest.approx(without.press)


def test_a_small_difference_of_large_columns_is_collinear(survey):
    data = survey().with_columns(start=1.7e9 + 1e5 * pl.col("a"))
    data = data.with_columns(end=pl.col("start") + pl.col("b"))
    assert unioda.ols("y ~ start + end + b", data).collinear == ("b",)


def test_a_large_mean_costs_no_digits(survey):
    data = survey().with_columns(pl.col("a").mul(64).round())
    moved = unioda.ols("y ~ a", data.with_columns(pl.col("a") + 1.7e12))
    assert moved.estimates[1] == pytest.approx(unioda.ols("y ~ a", data).estimates[1], rel=1e-12)


def test_press_leaves_out_a_row_that_fits_itself():
    data = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1, 2, 2, 4, 5], "last": [0, 0, 0, 0, 1]})
    assert unioda.ols("y ~ x", data).press == pytest.approx(1.6633, abs=5e-5)
    flagged = unioda.ols("y ~ x + last", data, covariance="HC3")
    assert flagged.press == pytest.approx(unioda.ols("y ~ x", data[:4]).press)
    assert "1 case has leverage 1" in flagged.notes[0]
    assert flagged.std_errors[2] > flagged.see


def test_a_saturated_model_has_no_tests():
    fit = unioda.ols("y ~ x", pl.DataFrame({"x": [1, 2], "y": [3, 5]}))
    assert_allclose(fit.estimates, [1, 2])
    assert (fit.see, fit.f, fit.press, fit.aic) == (None,) * 4
    assert "as many coefficients as cases" in str(fit)


def test_the_basis_is_orthonormal_and_equal_rows_get_equal_bits(survey):
    data = pl.concat([survey(333)] * 60).with_columns(t=pl.col("a") - pl.col("b"))
    design = build_design("y ~ a + b + t + g", data, sampling=Sampling(weights="w", counts="k"))
    y, weights = design.response_floats(), design.weights * design.counts
    fit = least_squares(design, y)
    q, scores = basis(design, fit), fitted(design.x, fit.estimates)
    assert q.flags.f_contiguous
    assert_allclose(q.T @ (q * weights[:, None]), np.eye(5), atol=1e-12)
    assert_allclose(q @ (q.T @ (weights * y)), scores)
    assert_array_equal(q[333:], q[:-333])
    assert_array_equal(scores[333:], scores[:-333])


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pl.lit(2).alias("y"), "y is 2 in every complete row"),
        (pl.col("b") * 1e200, "values of b are too large"),
        (pl.col("b") * 1e-200, "values of b are too small"),
        (pl.col("y") * 1e200, "values of y are too large"),
    ],
)
def test_unusable_columns_are_named(survey, column, message):
    with pytest.raises(InputError, match=message):
        unioda.ols("y ~ a + b + c", survey().with_columns(column))


@pytest.mark.parametrize("df", [1, 1.5, 2, 7, 100, 10**4, 5 * 10**7])
def test_tail_areas_match_scipy(df):
    for terms in 1, 2, 5, 40, 3000:
        f = np.array([0.001, 0.01, 0.5, 0.99, 1.05, 2.9, 3.1, 10, 200, 1e9])
        ours = [_core.f_tail(value, terms, df) for value in f]
        assert_allclose(ours, special.fdtrc(terms, df, f), rtol=1e-10 + df * 1e-15, atol=1e-250)
        # Older SciPy rounds this upper tail to 1, but has the lower tail right.
        near_one = 1 - special.fdtr(terms, df, 1e-12)
        assert_allclose(_core.f_tail(1e-12, terms, df), near_one, rtol=1e-10 + df * 1e-15)
    for alpha in 1e-15, 0.001, 0.05, 0.9999:
        expected = -special.stdtrit(df, alpha / 2)
        assert _core.t_critical(alpha, df) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_a_rare_category_gets_a_test_that_holds_its_level_or_none(size, weighted):
    p_values = []
    for seed in range(150):
        x, y, w = np.random.default_rng(seed).normal(size=(3, 60))
        data = {"y": y, "x": x, "rare": np.arange(60) < size}
        fit = unioda.ols("y ~ x + rare", data, weights=np.exp(w / 2) if weighted else None)
        p_values.append(fit.coefficients["p_value"][2])
    assert sum(p is not None and p < 0.05 for p in p_values) <= 12
    assert ("no test or interval" in " ".join(fit.notes)) == (p_values[-1] is None)
    assert (p_values.count(None) > 140) == (size < 3)


def test_one_far_value_of_a_predictor_leaves_a_cautious_test(survey):
    data = survey()
    data[0, "a"], data[0, "y"] = 40, 50
    row = unioda.ols("y ~ a", data).coefficients.row(1, named=True)
    assert row["df"] == 1.5
    assert 0 < row["lower"] < 1 < row["upper"]


def test_the_default_interval_covers_under_unequal_variance():
    covered = []
    for seed in range(200):
        x, noise = np.random.default_rng(seed).normal(size=(2, 200))
        data = {"x": x, "y": noise * (0.3 + np.abs(x))}
        fits = (unioda.ols("y ~ x", data, covariance=kind) for kind in ("auto", "classical"))
        covered.append([fit.p_value > 0.05 for fit in fits])
    default, classical = np.mean(covered, axis=0)
    assert classical < 0.88 < 0.92 < default


@pytest.mark.parametrize("options", [{}, {"weights": "w"}], ids=str)
def test_categories_that_stand_in_for_the_intercept_give_the_same_figures(survey, options):
    data = survey()
    fits = [unioda.ols(f"y ~ a + g + c{end}", data, **options) for end in ("", " - 1")]
    for name in [*FIGURES, "r2_press", "df_model"]:
        assert getattr(fits[1], name) == pytest.approx(getattr(fits[0], name)), name
    usual, coded = (fit.diagnostics() for fit in fits)
    assert_allclose(coded.vif["vif", "gvif"], usual.vif["vif", "gvif"])
    assert_allclose(coded.checks["statistic"], usual.checks["statistic"])
    assert_allclose(*(fit.stability().shrinkage[:, 1:] for fit in fits))
    changes = [unioda.compare(f"y ~ g{e}", f"y ~ g + a{e}", data).r2_change for e in ("", " - 1")]
    assert changes[0] == pytest.approx(changes[1])


def test_the_f_test_holds_its_level_with_a_skewed_predictor_and_unequal_variance():
    rejected = 0
    for seed in range(600):
        logs, z, other, noise = np.random.default_rng(seed).normal(size=(4, 60))
        x = np.exp(logs) / 2
        data = {"y": noise * (0.3 + x), "x": x, "z": z, "other": other}
        rejected += unioda.ols("y ~ x + z + other", data).p_value <= 0.05
    assert rejected / 600 < 0.065
