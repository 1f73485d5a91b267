"""The table of bands, in training rows, held-out rows and new rows."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import unioda

BARE = {"permutations": 0, "validate": None}


@pytest.fixture(scope="module")
def cohort():
    i = np.arange(1, 121)
    x = i * 37 % 53
    time = 1 + i * i * 7 % 61 * ((90 - x) // 20)
    return pl.DataFrame(
        {"x": x, "time": time, "event": i * 11 % 7 > 1, "w": 1 + i % 4, "g": i % 15}
    )


@pytest.fixture(scope="module")
def survival_bands():
    """Bands that cut at 10.5 and 30.5."""
    x = np.array([10, 11, 30, 31]).repeat(5)
    data = {"x": x, "time": np.array([3, 2, 2, 1]).repeat(5), "event": x > 0}
    return unioda.bands("x", "time", event="event", data=data, n_bands=3, **BARE)


def test_survival_figures_equal_those_of_r(cohort, survival_bands):
    # coxph(Surv(time, event) ~ band) and survfit(..., conf.type = "log-log") of survival 3.
    figures = survival_bands.evaluate(cohort)
    table = figures.table()
    assert table.select("n", "events", "median", "lower", "upper").rows() == [
        (25, 18, 173, 97, 201),
        (44, 32, 112, 91, 121),
        (51, 36, 67, 53, 81),
    ]
    ratios = table.select("hazard_ratio", "ratio_lower", "ratio_upper").to_numpy()[1:]
    expected = [[2.4815970, 1.2580329, 4.8952010], [7.2885603, 3.4624643, 15.3425732]]
    np.testing.assert_allclose(ratios, expected, 1e-6)
    at_50 = figures.curves.filter(pl.col("time") <= 50).group_by("band", maintain_order=True).last()
    np.testing.assert_allclose(at_50["survival"], [87.652174, 88.080820, 69.001229], 1e-6)


def test_hazard_ratios_allow_for_weights_and_clusters(cohort, survival_bands):
    # coxph(..., weights = w, cluster = g) has these coefficients, and robust errors without the
    # correction for 15 clusters.
    table = survival_bands.evaluate(cohort, weights="w", clusters="g").table()[1:]
    np.testing.assert_allclose(np.log(table["hazard_ratio"]), [0.84968195, 1.82454335], 1e-6)
    margins = np.log(table["ratio_upper"] / table["hazard_ratio"]).to_numpy()
    np.testing.assert_allclose(margins / [0.33197545, 0.40162889], 2.35, atol=0.15)


def test_the_limits_of_a_median_cover_in_a_case_cohort_sample(survival_bands):
    random = np.random.default_rng(0)
    covers = []
    for _ in range(200):
        time = random.exponential(size=300)
        end = random.exponential(size=300) / 2
        event = time < end
        weights = np.where(event, 1, 15)
        rows = pl.DataFrame({"x": 0.0 * time, "time": np.minimum(time, end), "event": event})
        rows = rows.with_columns(w=weights).filter(random.random(300) < 1 / weights)
        lower, upper = (
            survival_bands.evaluate(rows, weights="w").table()[0, ["lower", "upper"]].row(0)
        )
        covers.append((lower or 0) <= np.log(2) <= (upper or np.inf))
    assert np.mean(covers) >= 0.92


def test_rates_and_means_have_the_textbook_intervals(cohort):
    table = unioda.bands("x", "time", data=cohort, n_bands=2, **BARE).table("bands")
    times = cohort.filter(pl.col("x") <= table["up_to"][0])["time"]
    assert table.select("lower", "upper").row(0) == pytest.approx(
        stats.ttest_1samp(times, 0).confidence_interval()
    )
    is_late = cohort["time"] > 80
    table = unioda.bands(cohort["x"], is_late, n_bands=3, objective="iv", **BARE).table("bands")
    for n, events, lower, upper, woe in table.select("n", "events", "lower", "upper", "woe").rows():
        wilson = stats.binomtest(events, n).proportion_ci(method="wilson")
        assert (lower / 100, upper / 100) == pytest.approx(wilson)
        assert woe == pytest.approx(
            np.log(events / is_late.sum() * (~is_late).sum() / (n - events))
        )


def test_held_out_figures_follow_from_the_folds_own_bands(cohort):
    train, test = cohort[::2], cohort[1::2]
    split = [(np.arange(0, 120, 2), np.arange(1, 120, 2))]
    options = {"n_bands": 2, "permutations": 0}
    result = unioda.bands("x", "time", data=cohort, validate=split, **options)
    fold = unioda.bands("x", "time", data=train, validate=test, **options)
    optimism = fold.evaluate(cohort).table()["mean"] - fold.validation.bands["mean"]
    np.testing.assert_allclose(result.table()["mean"], result.table("bands")["mean"] - optimism)
    predicted = fold.table("bands")["mean"].gather(fold.predict(test) - 1)
    explained = (
        1
        - ((test["time"] - predicted) ** 2).sum()
        / ((test["time"] - train["time"].mean()) ** 2).sum()
    )
    assert result.validation.value == pytest.approx(explained) == fold.validation.value


def test_held_out_hazard_ratios_lose_most_of_what_the_search_finds_in_noise():
    random = np.random.default_rng(0)
    ratios = []
    for _ in range(30):
        x, time, chance = random.random((3, 100))
        options = {"n_bands": 2, "direction": "ascending", "min_size": 0.2, "permutations": 0}
        result = unioda.bands(x, time, event=chance < 0.7, validate=5, **options)
        ratios.append([result.table(name)["hazard_ratio"][-1] for name in ("bands", "held_out")])
    training, held_out = np.log(ratios).mean(axis=0)
    assert training > 0.25
    assert abs(held_out) < 0.15


def test_new_rows_are_described_by_group(cohort, survival_bands):
    table = survival_bands.evaluate(cohort, by="w").table()
    alone = survival_bands.evaluate(cohort.filter(w=3)).table()
    assert table.filter(w=3).drop("w").equals(alone)


def test_a_group_is_a_subpopulation_of_the_strata(cohort):
    # Its variance comes from all the cases of each stratum, with 0 for those outside the group.
    result = unioda.bands("x", "time", data=cohort, n_bands=1, **BARE)
    data = cohort.with_columns(stratum=pl.col("time") > 80, few=pl.col("g") < 7)
    mean, upper = (
        result.evaluate(data, by="few", strata="stratum").table().select("mean", "upper").row(1)
    )
    parts = (pl.col("time") - mean) * pl.col("few") / data["few"].sum()
    variance = data.group_by("stratum").agg(part=parts.var() * pl.len())["part"].sum()
    assert upper - mean == pytest.approx(2 * variance**0.5, rel=0.03)


def test_a_band_without_new_rows_has_no_hazard_ratio(cohort, survival_bands):
    table = survival_bands.evaluate(cohort.filter(pl.col("x") > 10)).table()
    assert table["hazard_ratio"][:2].to_list() == [None, 1]


def test_new_rows_must_have_the_weights_of_the_fit_or_disown_them(cohort):
    result = unioda.bands("x", "time", data=cohort, weights="w", n_bands=2, **BARE)
    with pytest.raises(unioda.InputError, match="weights=False"):
        result.evaluate(cohort.drop("w"))
    assert result.evaluate(cohort.drop("w"), weights=False).table()["n"].sum() == 120
