import re
from dataclasses import astuple

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.analyses.streaming import draws, reader
from unioda.analyses.streaming.draws import LevelTenth
from unioda.analyses.streaming.gatherers import DesignChunk
from unioda.data.design import build_design
from unioda.data.levels import encode_outcome
from unioda.export.codec import encode
from unioda.resample import budget

pytestmark = pytest.mark.usefixtures("streams")
BARE = {"permutations": 0, "validate": None}
WORDS = ["never", "seldom", "at times", "often", "always", "unused"]


def held_out_rows(data, seed=0):
    design = build_design("y ~ a", data)
    chunk = DesignChunk.of(design, encode_outcome(design.response))
    return LevelTenth(np.bincount(chunk.codes)[None], seed).in_part(0)(chunk) > 0


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b", {}),
        ("y ~ gappy * g + C(b)", {"objective": "kappa"}),
        ("y ~ b + g", {"objective": "mae", "degenerate": True}),
        ("word ~ a + g", {"levels": WORDS, "min_size": 900}),
        ("y ~ a + figures", {"missing": {"figures": ["refused"], "y": [3]}}),
        ("y ~ gappy + g", {"weights": "w"}),
        ("y ~ gappy + b", {"counts": "c"}),
        ("y ~ a + b - 1", {"weights": "w", "counts": "c", "objective": "accuracy"}),
        ("y ~ gappy + g", {"clusters": "site", "strata": "wave", "weights": "w"}),
        ("y ~ a + poly(b, 2)", {"strata": "wave", "counts": "c"}),
    ],
)
def test_a_stream_gives_the_model_of_the_rows_in_memory(survey, formula, options):
    streamed = unioda.fit(formula, survey.lazy(), permutations=0, **options)
    whole = unioda.fit(formula, survey, **BARE, **options)
    assert streamed.learner is None
    assert (streamed.n, streamed.dropped) == (whole.n, whole.dropped)
    assert streamed.provenance == whole.provenance
    assert streamed.rule.classes == whole.rule.classes
    assert streamed.rule.cutpoints == pytest.approx(whole.rule.cutpoints, rel=1e-9)
    assert encode(streamed.rule.outcome) == encode(whole.rule.outcome)
    for ours, theirs in (streamed, whole), (streamed.standard, whole.standard):
        assert ours.training.confusion == pytest.approx(theirs.training.confusion)
        assert (ours.training.unweighted.confusion == theirs.training.unweighted.confusion).all()
    assert streamed.regression.std_errors == pytest.approx(whole.regression.std_errors)
    assert streamed.regression.press == pytest.approx(whole.regression.press)
    assert streamed.validation.unweighted.confusion.sum() == pytest.approx(whole.n / 10, rel=0.15)


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_held_out_tenth_equals_a_hold_out_of_those_rows(survey, weights):
    held = held_out_rows(survey, seed=4)
    alone = pl.int_range(pl.len()) == int(held.argmax())
    data = survey.with_columns(g=pl.when(alone).then(pl.lit("east")).otherwise("g"))
    options = {"weights": weights, "permutations": 0}
    streamed = unioda.fit("y ~ a + g", data.lazy(), seed=4, **options)
    plain = unioda.fit("y ~ a + g", data.filter(~held), validate=data.filter(held), **options)
    assert streamed.validation.method == "split"
    assert streamed.validation.unseen == plain.validation.unseen == 1
    assert streamed.validation.pooled.confusion == pytest.approx(plain.validation.confusion)
    assert streamed.standard.validation.ess == pytest.approx(plain.standard.validation.ess)
    assert astuple(streamed.gain)[:3] == pytest.approx(astuple(plain.gain)[:3], rel=1e-4)
    # The same split, given to a fit in memory, is corrected for optimism alike, but for the
    # one row of an unseen category.
    given = unioda.fit("y ~ a + g", data, validate=[(~held, held)], **options).validation
    assert streamed.validation.confusion == pytest.approx(given.confusion, abs=0.2)
    assert streamed.validation.limits == pytest.approx(given.limits, rel=0.01)


def test_many_rows_in_memory_are_validated_like_a_stream(survey, monkeypatch):
    monkeypatch.setattr(budget, "MOST_FOLDED_ROWS", 1000)
    options = {"weights": "w", "counts": "c", "permutations": 0, "seed": 2}
    streamed, whole = (unioda.fit("y ~ a + g", one, **options) for one in (survey.lazy(), survey))
    assert whole.validation.confusion == pytest.approx(streamed.validation.confusion)
    assert whole.gain.to_dict() == pytest.approx(streamed.gain.to_dict())


def test_a_stream_takes_hold_out_data(survey):
    training, fresh = survey[:5000], survey[5000:].with_columns(pl.col("g").replace("west", "east"))
    streamed, whole = (
        unioda.fit("y ~ a + g", data, validate=fresh, permutations=0)
        for data in (training.lazy(), training)
    )
    assert streamed.validation.to_dict() == whole.validation.to_dict()


def test_the_result_says_what_ran_and_can_be_saved(survey, tmp_path):
    model = unioda.fit("y ~ a + b", survey.lazy(), permutations=99)
    assert model.significance.p_value == 0.01
    assert 500 < model.significance.subsample < 700
    assert re.search("read in [56] passes", model.notes[0])
    assert f"random {model.significance.subsample} of the rows" in model.notes[1]
    assert "held-out tenth" in " ".join(str(model).split())
    model.save(tmp_path / "model.json")
    assert unioda.load(tmp_path / "model.json").predict(survey).equals(model.predict(survey))


def test_the_size_of_the_chunks_changes_nothing(survey, monkeypatch):
    first = unioda.fit("y ~ a + b", survey.lazy(), counts="c", permutations=50)
    monkeypatch.setattr(reader, "CHUNK_ROWS", 999)
    second = unioda.fit("y ~ a + b", survey.lazy(), counts="c", permutations=50, threads=1)
    assert first.significance == second.significance
    assert first.validation.to_dict() == second.validation.to_dict()


def test_chunks_may_be_empty_or_wholly_held_out(survey, monkeypatch):
    monkeypatch.setattr(reader, "CHUNK_ROWS", 1)
    monkeypatch.setattr(draws, "SAMPLE_CASES", 20)
    options = {"weights": "w", "permutations": 0}
    streamed = unioda.fit("y ~ gappy", survey[:60].lazy(), **options)
    whole = unioda.fit("y ~ gappy", survey[:60], **options)
    assert whole.dropped
    assert streamed.validation.method == "split"
    assert streamed.rule.cutpoints == pytest.approx(whole.rule.cutpoints)


def test_the_test_on_a_subsample_holds_its_level_on_noise():
    random, p_values = np.random.default_rng(0), []
    for seed in range(100):
        noise = pl.LazyFrame(random.normal(size=(1000, 4))).with_columns(
            y=pl.Series(random.integers(0, 3, 1000))
        )
        model = unioda.fit("y ~ .", noise, permutations=19, validate=None, seed=seed)
        p_values.append(model.significance.p_value)
    # Uniform p-values average 0.525 here, with a standard error of 0.03.
    assert 0.43 < np.mean(p_values) < 0.62


def test_a_stream_with_few_complete_rows_is_fitted_in_memory(survey):
    data = survey.with_columns(a=pl.when(pl.int_range(pl.len()) % 2000 > 1900).then("a"))
    options = {"weights": "w", "counts": "c", "permutations": 20}
    streamed, whole = (unioda.fit("y ~ a + g", one, **options) for one in (data.lazy(), data))
    assert streamed.to_dict() == whole.to_dict()


def test_rows_that_change_their_order_cannot_be_held_out(survey):
    random = np.random.default_rng(0)
    shuffled = survey.lazy().map_batches(
        lambda rows: rows[random.permutation(rows.height)], projection_pushdown=False
    )
    with pytest.raises(InputError, match="different order"):
        unioda.fit("y ~ a", shuffled, permutations=0)
    expected = unioda.fit("y ~ a", survey, **BARE).rule.cutpoints
    assert unioda.fit("y ~ a", shuffled, **BARE).rule.cutpoints == pytest.approx(expected)


def at_row(number, name, value):
    return pl.when(pl.int_range(pl.len()) == number - 1).then(value).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ a", at_row(1705, "a", np.inf), r"'a' is infinite in row 5\..*after the first 1,700"),
        ("y ~ a", at_row(5555, "y", 99), r"missing=\[99\]"),
        ("y ~ b", at_row(5555, "b", 999), r"missing=\[999\]"),
        ("a ~ b", pl.col("a"), "looks continuous"),
        ("word ~ a", pl.col("a"), "text with no order"),
        ("y ~ figures", pl.col("a"), "should hold numbers"),
        ("y ~ a", pl.col("a") * np.nan, "no rows"),
        ("y ~ a + g", pl.lit("north").alias("g"), "only one category"),
        ("y ~ aa", pl.col("a"), "Did you mean 'a'"),
    ],
)
def test_bad_data_is_refused_as_it_is_in_memory(survey, formula, change, message):
    with pytest.raises(InputError, match=message):
        unioda.fit(formula, survey.with_columns(change).lazy(), **BARE)


@pytest.mark.parametrize(
    "options",
    [{"missing": ["refused"]}, {"missing": {"figures": ["refused"], "c": [3]}, "counts": "c"}],
)
def test_codes_and_empty_text_mean_the_same_as_in_memory(survey, streams, options):
    data = survey.with_columns(pl.col("figures").replace("8", ""))
    streamed, whole = (
        unioda.fit("y ~ a + figures", source, permutations=0, validate=None, **options)
        for source in (data.lazy(), data)
    )
    assert streamed.regression.spec.columns == ("Intercept", "a", "figures")
    assert (streamed.n, streamed.dropped) == (whole.n, whole.dropped)


@pytest.mark.parametrize("rare", [2, 5, 12])
def test_a_rare_level_is_always_on_both_sides_of_the_tenth(survey, rare):
    data = survey.with_columns(y=pl.when(pl.int_range(pl.len()) < rare).then(6).otherwise("y"))
    sizes = np.bincount(data["y"])[1:]
    for seed in range(30):
        held = np.bincount(data["y"].filter(held_out_rows(data, seed)), minlength=7)[1:]
        assert 0 < held[-1] < rare
        assert abs(held - sizes / 10).max() < 2
    model = unioda.fit("y ~ a", data.lazy(), permutations=19)
    assert None not in model.validation.sensitivity


def test_every_case_is_held_out_about_one_time_in_ten(survey):
    design = build_design("y ~ a", survey[:300])
    chunk = DesignChunk.of(design, encode_outcome(design.response))
    sizes = np.bincount(chunk.codes)[None]
    times = sum(LevelTenth(sizes, seed).in_part(0)(chunk) for seed in range(400))
    assert 15 < times.min() < times.max() < 70


def test_the_tenth_keeps_clusters_whole(survey):
    options = {"clusters": "site", "strata": "wave", "weights": "w", "permutations": 0}
    streamed = unioda.fit("y ~ a + g", survey.lazy(), **options)
    units = streamed.validation.predictions.units
    chosen = pl.DataFrame({"site": units.clusters, "wave": units.strata}).unique()
    training, held = (survey.join(chosen, ["site", "wave"], how) for how in ("anti", "semi"))
    plain = unioda.fit("y ~ a + g", training, validate=held, **options)
    assert 6 <= chosen.height <= 10
    assert streamed.validation.pooled.confusion == pytest.approx(plain.validation.confusion)
    assert streamed.gain.to_dict() == pytest.approx(plain.gain.to_dict())


def test_the_test_of_a_stream_exchanges_clusters(survey):
    test = unioda.fit("y ~ a", survey.lazy(), clusters="site", permutations=99).significance
    assert test.p_value == 0.01
    assert 5 < test.clusters <= 40
    with pytest.raises(InputError, match="one cluster of 'site'"):
        unioda.fit("y ~ a", survey.with_columns(site=1).lazy(), clusters="site")


def test_the_test_of_a_stream_does_not_take_counted_rows_for_a_series():
    site, a, y = np.indices((8, 2, 2)).reshape(3, -1).repeat(40, axis=1)
    table = pl.DataFrame({"site": site, "a": a, "y": y, "n": 20 + 16 * (a == y) + site})
    test = unioda.fit("y ~ a", table.lazy(), clusters="site", counts="n", permutations=999)
    assert test.significance.subsample
    assert test.significance.p_value == 0.001


def test_the_training_rows_are_refused_as_a_hold_out(survey):
    with pytest.raises(InputError, match="training rows"):
        unioda.fit("y ~ a", survey.lazy(), validate=survey, permutations=0)
