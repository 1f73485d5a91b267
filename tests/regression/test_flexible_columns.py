"""What only the flexible score takes: categories by the thousand, and dates."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest

import unioda
from engines import DIALECTS, select
from unioda import InputError
from unioda.export.saving import checksum

QUICK = {"permutations": 0, "validate": None}


def rated(rows, raters, seed=0, effect=1.0):
    """Ratings that depend on a number and on the rater. Every seed has the same raters."""
    effects = np.random.default_rng(99).normal(0, effect, raters)
    rng = np.random.default_rng(seed)
    rater = rng.integers(0, raters, rows)
    x = rng.normal(size=rows)
    truth = 0.5 * x + effects[rater]
    y = np.digitize(truth + rng.normal(size=rows), [-0.7, 0.7])
    return pl.DataFrame({"y": y, "x": x, "rater": [f"r{at}" for at in rater], "truth": truth})


def dated(rows, seed=0):
    rng = np.random.default_rng(seed)
    days = rng.integers(18_000, 19_000, rows)
    y = np.digitize(abs(days - 18_500) / 100 + rng.normal(size=rows), [1.5, 3.5])
    return rated(rows, 40, seed).with_columns(y=y, day=pl.Series(days).cast(pl.Date))


def flexible(data, formula="y ~ x + rater", **options):
    return unioda.fit(formula, data, estimator="flexible", **QUICK | options)


def test_thousands_of_categories_take_one_column_and_nearly_reach_the_true_score():
    train, new = rated(20_000, 1500), rated(5000, 1500, 1)
    model = flexible(train, validate=new)
    assert model.regression.spec.columns == ("Intercept", "x", "rater")
    best = unioda.fit("y ~ truth", train, permutations=0, validate=new).validation.ess
    assert model.validation.ess > best - 4
    assert flexible(train, "y ~ x", validate=new).validation.ess < best - 15


def test_a_small_category_is_shrunk_more_and_a_new_one_counts_as_the_mean():
    high = pl.DataFrame({"y": 2, "x": 0.0, "rater": ["few"] + ["many"] * 30, "truth": 0.0})
    data = pl.concat([rated(2000, 200), high], how="vertical_relaxed")
    model = flexible(data, objective="kappa")
    new, absent, few, many = model.scores({"x": [0.0] * 4, "rater": ["new", None, "few", "many"]})
    assert new == absent == pytest.approx(data["y"].mean(), abs=0.1)
    assert new + 0.1 < few < many - 0.2


def test_a_noise_category_is_learned_inside_each_fold_and_permutation():
    model = flexible(rated(3000, 1000, effect=0), "y ~ rater", validate=5, permutations=19)
    assert abs(model.validation.ess) < 4
    # Shuffled outcomes are overfitted as the real one is, so the test is not misled.
    assert min(model.training.ess, model.significance.null_ess.mean()) > 25


def test_identifiers_heavy_weights_and_clusters_do_not_pass_for_effects():
    people = rated(1500, 300, effect=0).with_columns(id=pl.int_range(1500))
    weights = np.random.default_rng(0).lognormal(0, 1, 1500)
    for data, term, options in [
        (people, "C(id)", {}),
        (people, "rater", {"weights": weights}),
        (pl.concat([people] * 4), "rater", {"clusters": "id"}),
    ]:
        with_term, without = (
            flexible(data, formula, objective="kappa", **options).scores(people)
            for formula in (f"y ~ x + {term}", "y ~ x")
        )
        assert np.std(with_term - without) < 0.05


def test_counts_row_order_and_threads_change_nothing():
    data = rated(5000, 300).with_columns(n=pl.int_range(5000) % 3 + 1)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(5000), data["n"]))
    alone, shared = (flexible(data[rows], threads=n).scores(data) for n in (1, 3))
    np.testing.assert_array_equal(alone, shared)
    np.testing.assert_allclose(flexible(data, counts="n").scores(data), alone, atol=1e-6)


def test_a_category_in_an_interaction_keeps_its_dummies():
    assert len(flexible(rated(500, 35), "y ~ x * rater").regression.spec.columns) == 70


def test_a_batch_pools_and_reads_dates_as_one_fit_does():
    data = dated(400).with_columns(z=2 - pl.col("y"))
    formulas = ["y ~ day + rater", "z ~ day + rater"]
    batch = unioda.fit_many(formulas, data, estimator="flexible", **QUICK)
    assert batch["ess"].to_list() == [flexible(data, one).training.ess for one in formulas]


@pytest.mark.parametrize(
    "day",
    [
        pl.col("day"),
        pl.col("day").cast(pl.String),
        pl.col("day").cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
    ],
)
def test_dates_count_as_numbers(day):
    data = dated(500)
    days = data.with_columns(pl.col("day").cast(pl.Int32))
    model = flexible(data.with_columns(day), "y ~ day", validate=dated(300, 1).with_columns(day))
    wanted = flexible(days, "y ~ day").scores(days)
    np.testing.assert_allclose(model.scores(data.with_columns(day)), wanted, atol=1e-6)
    assert model.validation.ess > 30
    assert model.regression.effects["label"][0].startswith("2019-0")
    with pytest.raises(InputError, match="'soon' in row 1, where the model needs a date"):
        model.predict({"day": ["soon"]})


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("incomplete", "gaps"), [("drop", 9), ("keep", 0), ("keep", 9)])
def test_the_saved_file_sql_and_polars_answer_alike(dialect, incomplete, gaps, tmp_path):
    data = dated(400).with_columns(y=pl.col("y") + (pl.col("truth") > 0))
    data = data.with_columns(pl.when(pl.int_range(400) >= gaps).then(pl.col("rater", "day")))
    model = flexible(data, "y ~ x + rater + day", incomplete=incomplete)
    new = dated(60, 1).select("x", "rater", "day")
    new[list(range(10)), "rater"] = "new"
    new[10, "rater"] = None
    new[11, "day"] = None
    new[12, "day"] = date(1960, 1, 1)
    wanted = model.predict(new).to_list()
    assert wanted.count(None) == (2 if incomplete == "drop" else 0)
    model.save(tmp_path / "model.json")
    loaded = unioda.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.scores(new), model.scores(new))
    assert select(dialect, loaded.to_sql(dialect), new) == wanted
    assert new.select(loaded.to_polars()).to_series().to_list() == wanted


def test_a_file_whose_pools_disagree_with_its_formula_is_refused(tmp_path):
    flexible(rated(300, 40)).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    saved["model"]["regression"]["parts"]["basis"]["pools"][0]["column"] = 1
    path.write_text(json.dumps(saved | {"sha256": checksum(saved["model"])}))
    with pytest.raises(InputError, match="damaged"):
        unioda.load(path)


def test_a_short_scale_with_open_ends_holds_categories(tmp_path):
    hours = ["do not watch", "<1", "1", "2", "3", "4", "5+"]
    data = pl.DataFrame({"y": np.arange(140) % 7 // 3, "hours": hours * 20})
    data.write_csv(tmp_path / "hours.csv")
    options = {"estimator": "flexible", "permutations": 0, "validate": None}
    assert unioda.fit("y ~ .", unioda.read(tmp_path / "hours.csv"), **options).training.ess == 100
    stray = data.with_columns(pl.col("hours").replace({"<1": "0", "5+": "5"}))
    with pytest.raises(unioda.InputError, match="should hold numbers"):
        unioda.fit("y ~ .", stray, **options)
