from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.classify import chances

QUICK = {"permutations": 0, "validate": None}


def truth(x):
    return np.diff(1 / (1 + np.exp(1.5 * x[:, None] - [-1, 2])), prepend=0, append=1)


def ratings(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    return pl.DataFrame({"x": x, "y": (rng.random(rows)[:, None] > truth(x).cumsum(1)).sum(1)})


@pytest.mark.parametrize("estimator", ["ols", "ordinal", "flexible", None])
def test_the_chances_are_near_the_true_ones_and_are_saved(estimator, tmp_path):
    data, grid = ratings(5000), np.linspace(-2, 2, 21)
    found = unioda.oda("x", "y", data=data, **QUICK)
    if estimator:
        found = unioda.fit("y ~ x", data, estimator=estimator, **QUICK)
    given = found.predict_proba({"x": [*grid, None]})
    assert given.columns == ["0", "1", "2"]
    if estimator == "flexible":
        # The flexible score keeps incomplete rows, so the row with no x has chances too.
        assert sum(given.row(-1)) == pytest.approx(1)
    else:
        assert given.row(-1) == (None,) * 3
    assert np.abs(given[:-1].to_numpy() - truth(grid)).max() < 0.06
    found.save(tmp_path / "saved.json")
    assert unioda.load(tmp_path / "saved.json").predict_proba({"x": [*grid, None]}).equals(given)


@pytest.mark.parametrize("digits", [0, 8])
def test_merged_rows_give_the_probabilities_of_single_ones(monkeypatch, digits):
    data = ratings(30_000).with_columns(pl.col("x").round(digits))
    merged = unioda.oda("x", "y", data=data, **QUICK).predict_proba(data).to_numpy()
    monkeypatch.setattr(chances, "MOST_UNMERGED", len(data))
    single = unioda.oda("x", "y", data=data, **QUICK).predict_proba(data).to_numpy()
    assert np.abs(merged - single).max() < 0.02
    assert np.abs(merged - single).mean() < 0.002


def test_weights_and_merging_both_keep_the_population(monkeypatch):
    monkeypatch.setattr(chances, "MOST_UNMERGED", 1500)
    data = ratings(20_000).with_row_index().filter((pl.col("y") != 1) | (pl.col("index") % 4 == 0))
    found = unioda.oda("x", "y", data=data, weights=np.where(data["y"] == 1, 4, 1), **QUICK)
    assert np.abs(found.predict_proba([0.0]).to_numpy() - truth(np.zeros(1))).max() < 0.04


def test_a_category_gets_its_own_shares_and_an_unknown_one_none():
    data = {"g": [*"aabb"], "y": [0, 1, 0, 1], "n": [90, 10, 30, 70]}
    found = unioda.oda("g", "y", data=data, counts="n", permutations=0)
    assert found.predict_proba(["b"])["1"][0] == pytest.approx((70 + 0.8) / 102)
    assert found.predict_proba(["z", "a"], unseen="null")["1"].is_null().to_list() == [True, False]
    assert found.calibration().filter(level=1)["observed"].to_list() == pytest.approx([0.1, 0.7])
    with pytest.raises(InputError, match="not seen"):
        found.predict_proba(["z"])


def test_an_ordered_attribute_is_read_by_its_labels():
    data = ratings(2000).with_columns(pl.col("x").round().clip(-1, 1))
    scale = pl.Enum(["low", "mid", "high"])
    named = data.with_columns(pl.col("x").replace_strict([-1, 0, 1], scale.categories).cast(scale))
    by_label = unioda.oda("x", "y", data=named, **QUICK).predict_proba(["high", "low"])
    by_number = unioda.oda("x", "y", data=data, **QUICK).predict_proba([1, -1])
    np.testing.assert_allclose(by_label, by_number, atol=1e-9)


def test_without_rows_the_chances_follow_the_predicted_level():
    data = ratings(3000)
    model = replace(unioda.fit("y ~ x", data, **QUICK), learner=None)
    top = data.filter(model.predict(data) == 2)
    assert model.predict_proba(top)["2"][0] == pytest.approx((top["y"] == 2).mean(), abs=0.005)
    with pytest.raises(InputError, match="held-out"):
        model.calibration()


def test_calibration_passes_a_sound_model_and_exposes_an_overfitted_one():
    sound = unioda.fit("y ~ x", ratings(4000), permutations=0)
    bands = sound.calibration()
    assert bands.select(pl.col("predicted").is_between("lower", "upper").mean()).item() > 0.85
    assert len(sound.plot("calibration").get_legend().get_texts()) == 3
    noise = pl.DataFrame(np.random.default_rng(1).normal(size=(300, 100)))
    overfitted = unioda.fit("y ~ .", noise.with_columns(ratings(300)["y"]), permutations=0)
    surest = overfitted.calibration().filter(level=0).row(-1, named=True)
    assert surest["predicted"] > surest["upper"]
