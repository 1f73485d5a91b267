import json
import sqlite3

import numpy as np
import polars as pl
import pytest

import unioda
from engines import DIALECTS, select
from unioda import InputError
from unioda.export.saving import checksum

FORMULA = "y ~ a + b + c + noise + g"
QUICK = {"permutations": 0, "validate": None}


def curved(rows, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.normal(size=(4, rows))
    g = rng.integers(0, 3, rows)
    truth = 2 * np.abs(a) + b * c + (g == 2)
    y = np.digitize(truth + rng.normal(0, 0.6, rows), [0.3, 2.5, 4]) + 1
    columns = {"y": y, "a": a, "b": b, "c": c, "noise": noise, "truth": truth}
    return pl.DataFrame(columns | {"g": np.array([*"pqr"])[g]})


def flexible(data, formula=FORMULA, **options):
    return unioda.fit(formula, data, estimator="flexible", **QUICK | options)


def test_it_nearly_reaches_the_true_score_where_a_line_finds_little():
    train, new = curved(2000), curved(5000, 1)
    best = unioda.fit("y ~ truth", train, permutations=0, validate=new).validation.ess
    assert flexible(train, validate=new).validation.ess > best - 4
    assert unioda.fit(FORMULA, train, permutations=0, validate=new).validation.ess < best - 30


def test_the_score_for_kappa_is_the_expected_level_of_the_weighted_population():
    data = curved(3000).with_columns(w=1 + 4 * (pl.col("y") == 4))
    scores = flexible(data, objective="kappa", weights="w").scores(data)
    mean = np.average(data["y"], weights=data["w"])
    assert np.average(scores, weights=data["w"]) == pytest.approx(mean, abs=0.01)


def test_only_ess_balances_the_classes():
    data = curved(3000)
    ends = {
        objective: np.mean(flexible(data, objective=objective).scores(data).round() == 4)
        for objective in ("ess", "accuracy")
    }
    assert ends["accuracy"] < np.mean(data["y"].to_numpy() == 4) < ends["ess"]


def test_counts_row_order_and_units_of_measure_change_nothing():
    data = curved(300).with_columns(n=pl.int_range(300) % 3 + 1)
    wanted = flexible(data, counts="n").scores(data)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(300), data["n"]))
    moved = pl.col("a") * 1e6 + 1e9
    found = flexible(data[rows].with_columns(moved)).scores(data.with_columns(moved))
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_threads_change_no_bit():
    data = curved(20_000)
    assert len({flexible(data, threads=n).scores(data).tobytes() for n in (1, 3)}) == 1


def test_copies_of_a_row_in_one_cluster_do_not_pass_for_evidence():
    people = curved(150).with_columns(id=pl.int_range(150), y=pl.col("y").shuffle(0))
    visits = pl.concat([people] * 10)

    def spread(data, **options):
        return flexible(data, objective="kappa", **options).scores(people).std()

    assert spread(visits, clusters="id") < 1.5 * spread(people) < spread(visits)


def test_the_effects_show_the_curve_and_rank_noise_last():
    fit = flexible(curved(3000)).regression
    assert fit.importance["term"][0] == "a"
    assert fit.importance.filter(term="noise")["spread"][0] < 0.02
    along = fit.effects.filter(term="a")
    assert abs(along["x"][along["expected"].arg_min()]) < 0.3
    assert fit.effects.filter(term="g").sort("expected")["label"][-1] == "r"
    assert fit.plot("effect", term="g").get_xlabel() == "g"


@pytest.mark.parametrize("objective", ["ess", "kappa", "mae"])
def test_a_saved_model_and_its_sql_predict_as_it_does(tmp_path, objective):
    model, new = flexible(curved(500), objective=objective), curved(300, 1).drop("y", "truth")
    new[0, "a"], new[1, "b"] = 1e9, None
    model.save(tmp_path / "model.json")
    loaded = unioda.load(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.scores(new), model.scores(new))
    assert str(loaded) == str(model)
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({', '.join(new.columns)})")
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", new.rows())
    found = database.execute(f"SELECT {model.to_sql('sqlite')} FROM t").fetchall()
    assert [row[0] for row in found] == model.predict(new).to_list()


@pytest.mark.parametrize(
    "damage",
    [
        lambda parts: parts["logits"].pop(),
        lambda parts: parts["basis"]["curves"][0].update(column=99),
        lambda parts: parts["basis"]["curves"][0]["knots"].reverse(),
        lambda parts: parts["basis"]["axes"][0].update(curve=99),
        lambda parts: parts.update(gains=[1.0]),
    ],
)
def test_a_damaged_fit_is_refused(damage, tmp_path):
    flexible(curved(200)).save(path := tmp_path / "model.json")
    saved = json.loads(path.read_text())
    damage(saved["model"]["regression"]["parts"])
    path.write_text(json.dumps(saved | {"sha256": checksum(saved["model"])}))
    with pytest.raises(InputError, match="damaged"):
        unioda.load(path)


@pytest.mark.parametrize("estimator", ["flexible", "ordinal"])
@pytest.mark.parametrize("seed", range(12))
def test_small_odd_data_is_tested_and_validated(estimator, seed):
    rng = np.random.default_rng(seed)
    rows, levels = rng.integers(14, 40), [2, 3, 9, 11][seed % 4]
    a = rng.standard_cauchy(rows) * 10.0 ** rng.integers(-9, 9)
    data = {"y": np.arange(rows) % levels, "a": a, "rare": np.arange(rows) == 0, "same": [2] * rows}
    weights = rng.lognormal(0, 3, rows) if seed % 3 == 0 else None
    options = {"estimator": estimator, "weights": weights, "permutations": 16, "validate": 3}
    model = unioda.fit("y ~ a + rare + same", data, **options)
    assert np.isfinite(model.scores(data)).all()
    assert 0 < model.significance.p_value <= 1


@pytest.mark.parametrize("dialect", DIALECTS)
def test_exports_agree_on_skewed_huge_and_missing_values(dialect):
    def skewed(rows, seed):
        return curved(rows, seed).with_columns((8 * pl.col("a")).exp())

    model = flexible(skewed(500, 0))
    new = skewed(200, 1).drop("y", "truth")
    new[[0, 1, 2, 3], "a"] = [1e300, -1e300, None, np.inf]
    wanted = model.predict(new, unseen="null").to_list()
    assert [level is None for level in wanted[:4]] == [False, False, False, True]
    assert select(dialect, model.to_sql(dialect), new) == wanted
    assert new.lazy().select(model.to_polars()).collect().to_series().to_list() == wanted
    assert [model.predict(row, unseen="null")[0] for row in new[:9].to_dicts()] == wanted[:9]


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_a_wide_fit_finds_the_curves_among_many_idle_columns(correlation):
    """With this many columns, the penalties are tuned by conjugate gradients."""
    data = curved(3000)
    rng = np.random.default_rng(1)
    shared = correlation**0.5 * rng.normal(size=(3000, 1))
    idle = pl.DataFrame(shared + (1 - correlation) ** 0.5 * rng.normal(size=(3000, 40)))
    data = data.hstack(idle)
    formula = " + ".join([FORMULA, *idle.columns])
    narrow = flexible(data[:1000], validate=data[1000:])
    wide = flexible(data[:1000], formula, validate=data[1000:], threads=3)
    assert wide.validation.ess > 0.75 * narrow.validation.ess
    assert wide.rule.cutpoints == flexible(data[:1000], formula, threads=1).rule.cutpoints
