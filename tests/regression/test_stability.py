import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda
from unioda import InputError


def method(stability, name):
    return stability.shrinkage.filter(method=name).row(0, named=True)


def test_shrinkage_by_press_matches_r(published):
    case, data = published("ols", "airquality")
    stability = unioda.ols(case["formula"], data).stability()
    assert method(stability, "press")["shrinkage"] == pytest.approx(case["shrinkage_press"])
    assert stability.cases_per_predictor == 111 / 3
    assert unioda.regression_power(
        n=111, predictors=3, f2=stability.detectable_f2
    ) == pytest.approx(0.8)


def test_an_independent_sample_is_scored_with_the_training_equation(survey):
    fit, fresh = unioda.ols("y ~ a * b + g", survey(2000)), survey(3000, seed=1)
    y, predicted = fresh["y"].to_numpy(), fit.scores(fresh)
    found = method(fit.stability(fresh), "independent")
    assert found["shrinkage"] == pytest.approx(fit.r2 - np.corrcoef(y, predicted)[0, 1] ** 2)
    assert found["prediction_r2"] == pytest.approx(1 - np.mean((y - predicted) ** 2) / y.var())
    assert found["stable"]
    for changed in pl.col("y") + 3, -pl.col("y"):
        assert fit.stability(fresh.with_columns(changed)).stable is False


def test_an_independent_sample_keeps_the_values_of_its_levels(survey):
    grade = pl.col("y").floor().clip(9, 11).replace_strict({9: "low", 10: "mid", 11: "high"})
    data = survey().with_columns(grade.cast(pl.Enum(["low", "mid", "high"])))
    fit, upper = unioda.ols("y ~ a + b", data), data.filter(pl.col("y") != "low")
    errors = upper["y"].to_physical().to_numpy() + 1 - fit.scores(upper)
    assert method(fit.stability(upper), "independent")["see"] == pytest.approx(
        np.sqrt(np.mean(errors**2))
    )


def test_a_split_finds_an_overfitted_model_unstable(survey):
    values = np.random.default_rng(0).normal(size=(60, 16))
    overfitted = unioda.ols("column_0 ~ .", pl.DataFrame(values)).stability()
    assert overfitted.shrinkage["stable"].to_list() == [False, False]
    assert "too few" in str(overfitted)
    fit = unioda.ols("y ~ a * b + g", survey(2000))
    first, again, other = (method(fit.stability(share=0.3, seed=s), "split") for s in (0, 0, 1))
    assert first == again != other
    assert (first["n"], first["stable"]) == (600, True)


def test_a_split_survives_categories_that_one_part_lacks(survey):
    rare = (
        pl.when(pl.int_range(pl.len()) < 12)
        .then(pl.format("town {}", pl.int_range(pl.len())))
        .otherwise("g")
    )
    stability = unioda.ols("y ~ a + g", survey().with_columns(g=rare)).stability()
    assert "training part lacks" in stability.notes[0]


@pytest.mark.parametrize(
    ("predictors", "f2", "alpha", "power", "n", "powers"),
    [
        (5, 0.15, 0.05, 0.8, 92, [0.8041921366, 0.7988484825]),
        (10, 0.02, 0.05, 0.9, 1036, [0.9000729622, 0.8997292961]),
        (8, 0.15, 0.2, 0.95, 113, [0.9514367309, 0.9497578997]),
    ],
)
def test_sample_sizes_match_those_of_pwr_in_r(predictors, f2, alpha, power, n, powers):
    options = {"predictors": predictors, "f2": f2, "alpha": alpha}
    assert unioda.regression_sample_size(power=power, **options) == n
    found = [unioda.regression_power(n=size, **options) for size in (n, n - 1)]
    assert found == pytest.approx(powers, rel=1e-8)


def test_the_power_of_a_partial_test_counts_every_predictor():
    expected = stats.ncf.sf(stats.f.isf(0.05, 2, 91), 2, 91, 0.1 * 94)
    assert unioda.regression_power(n=100, predictors=8, tested=2, f2=0.1) == pytest.approx(expected)


def test_power_at_its_extremes():
    assert unioda.regression_power(n=10**9, predictors=3, f2=5) == 1
    assert unioda.regression_sample_size(predictors=3, f2=1e6) == 5
    for f2 in 0, -1, "large", 1e-15:
        with pytest.raises(InputError, match="f2"):
            unioda.regression_sample_size(predictors=3, f2=f2)


def test_an_independent_sample_gets_the_numbers_that_its_levels_had_in_training():
    x = np.linspace(0, 3, 60, endpoint=False)
    data = pl.DataFrame({"x": x, "y": np.array([3, 1, 2])[x.astype(int)]})
    fit = unioda.fit("y ~ x", data, levels=[3, 1, 2], permutations=0, validate=None).regression
    assert method(fit.stability(data), "independent")["prediction_r2"] == pytest.approx(fit.r2)
    words = data.with_columns(pl.col("y").cast(pl.String).cast(pl.Enum(["3", "1", "2"])))
    with pytest.raises(InputError, match="what number each level"):
        unioda.ols("y ~ x", words).without_rows().stability(words[20:])


def test_an_independent_sample_is_weighted_alike_or_refused(survey):
    data, fresh = survey(), survey(seed=1)
    named, array = (unioda.ols("y ~ a", data, weights=weights) for weights in ("w", data["w"]))
    squares = (fresh["y"].to_numpy() - named.scores(fresh)) ** 2
    for found in named.stability(fresh), array.stability(fresh, weights=fresh["w"]):
        see = method(found, "independent")["see"]
        assert see**2 == pytest.approx(np.average(squares, weights=fresh["w"]))
    with pytest.raises(InputError, match="weights is an array"):
        array.stability(fresh)


def test_a_walk_is_repeated_in_each_fold():
    data = pl.DataFrame(np.random.default_rng(0).normal(size=(150, 61)))
    stability = unioda.stepwise("column_0 ~ .", data).regression.stability()
    assert method(stability, "press")["prediction_r2"] > 0.05
    assert method(stability, "folds")["prediction_r2"] < 0
    assert stability.stable is False
