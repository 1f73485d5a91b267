"""Fits that keep incomplete rows, against the same fits to rows that were filled in by hand."""

import numpy as np
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import unioda
from unioda import InputError
from unioda.data.design import build_design, learn_spec
from unioda.data.units import Sampling
from unioda.sklearn import OptimalCutpoints, OptimizedRegression

FORMULA = "y ~ log(a) + b + g"
BY_HAND = "y ~ log(a) + b + g + gap"
QUICK = {"permutations": 0, "validate": None}
KEEP = QUICK | {"incomplete": "keep"}


def table(seed=0, rows=200):
    random = np.random.default_rng(seed)
    a = random.lognormal(size=rows)
    b = random.normal(size=rows)
    y = np.digitize(np.log(a) + b + random.normal(size=rows), [-1, 1])
    return pl.DataFrame(
        {
            "y": y,
            "a": np.where(random.random(rows) < 0.1 + 0.2 * y, np.nan, a),
            "b": b,
            "g": random.choice(["p", "q", ""], rows),
            "h": random.choice([1, 2, 3], rows, p=[0.2, 0.6, 0.2]),
            "k": random.integers(1, 5, rows),
        }
    ).fill_nan(None)


def filled(data, training):
    median = training["a"].quantile(0.5, "lower")
    gap = pl.col("a").is_null().cast(float)
    return data.with_columns(pl.col("a").fill_null(median), pl.col("g").replace("", "z"), gap=gap)


@pytest.mark.parametrize("estimator", ["ols", "ordinal", "huber"])
@pytest.mark.parametrize("holds_out", [False, True])
def test_the_fit_its_test_and_its_validation_are_those_of_filled_rows(estimator, holds_out):
    data = table()
    new = table(1)
    options = {"estimator": estimator, "permutations": 9}
    kept = unioda.fit(FORMULA, data, incomplete="keep", validate=new if holds_out else 3, **options)
    validate = filled(new, data) if holds_out else 3
    plain = unioda.fit(BY_HAND, filled(data, data), validate=validate, **options)
    assert kept.regression.spec.columns[-2:] == ("g[(missing)]", "missing(a)")
    assert kept.regression.estimates == pytest.approx(plain.regression.estimates)
    assert kept.significance.chance_ess == pytest.approx(plain.significance.chance_ess)
    assert kept.validation.ess == pytest.approx(plain.validation.ess)
    assert kept.predict(new).equals(plain.predict(filled(new, data)))


@pytest.mark.parametrize(
    ("estimator", "incomplete", "keeps"),
    [
        ("ols", "auto", False),
        ("flexible", "auto", True),
        (Ridge(), "auto", True),
        ("flexible", "drop", False),
    ],
)
def test_only_scores_without_an_equation_keep_rows_by_default(estimator, incomplete, keeps):
    data = table()
    gaps = len(data.filter(pl.col("a").is_null() | (pl.col("g") == "")))
    options = QUICK | {"estimator": estimator, "incomplete": incomplete}
    model = unioda.fit(FORMULA, data, **options)
    dropped = 0 if keeps else gaps
    assert (model.dropped, model.provenance.incomplete) == (dropped, gaps - dropped)
    assert model.predict(data).null_count() == dropped
    assert unioda.fit_many(FORMULA, data, **options)["dropped"].item() == dropped


def test_a_row_without_its_outcome_is_still_dropped():
    data = table().with_columns(y=pl.when(pl.col("k") > 1).then("y"))
    model = unioda.fit(FORMULA, data, **KEEP)
    assert model.provenance.dropped_by == {"y": data["y"].null_count()}


def test_a_predictor_first_missing_at_prediction_gets_its_median_or_commonest_category():
    data = table()
    model = unioda.fit("y ~ b + C(h)", data, **KEEP)
    usual = model.scores({"b": [data["b"].quantile(0.5, "lower")], "h": [2]})
    assert model.scores({"b": [None], "h": [None]}) == usual


def test_counts_give_the_medians_of_repeated_rows():
    data = table()
    repeated = data[np.arange(len(data)).repeat(data["k"])]
    counted = unioda.fit(FORMULA, data, counts="k", **KEEP)
    expanded = unioda.fit(FORMULA, repeated, **KEEP)
    assert counted.regression.spec == expanded.regression.spec
    assert counted.provenance.incomplete == expanded.provenance.incomplete


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(weights="k")])
def test_a_stream_learns_the_spec_of_the_same_rows_in_memory(sampling):
    data = table()
    formula = "y ~ s(a) + b * g + C(h)"

    def read(function):
        return [function(part.iter_slices(7)) for part in data.iter_slices(60)]

    streamed = learn_spec(formula, data.lazy(), sampling, read=read, keeps_incomplete=True)
    assert streamed == build_design(formula, data, sampling, keeps_incomplete=True).spec


@pytest.mark.parametrize("estimator", ["ols", "flexible"])
def test_files_expressions_and_single_rows_answer_as_predict_does(estimator, tmp_path):
    formula = "y ~ log(a) + b * g + C(h, ref=2) + twin"
    data = table().with_columns(twin=pl.col("a") * pl.col("k"))
    model = unioda.fit(formula, data, estimator=estimator, missing={"b": [-9]}, **KEEP)
    # In training, twin is missing exactly where a is.
    new = table(1, 60).with_columns(
        twin=pl.when(pl.col("k") > 1).then(1.0),
        b=pl.when(pl.col("k") < 4).then("b").otherwise(-9),
        h=pl.when(pl.col("k") != 2).then("h"),
    )
    predicted = model.predict(new)
    assert predicted.null_count() == 0
    model.save(tmp_path / "model.json")
    assert unioda.load(tmp_path / "model.json").predict(new).equals(predicted)
    assert new.select(model.to_polars()).to_series().equals(predicted)
    assert [model.predict(row).item() for row in new.to_dicts()] == predicted.to_list()
    unseen = {"a": None, "b": 0.0, "g": "new", "h": 1, "twin": 1.0}
    assert model.predict(unseen, unseen="null").item() is None
    with pytest.raises(InputError, match="never saw"):
        model.predict(unseen)


def test_a_box_that_is_ticked_or_left_empty_is_a_predictor():
    data = table().with_columns(pl.col("g").replace("q", ""))
    assert unioda.fit("y ~ g", data, **KEEP).regression.spec.columns[1:] == ("g[(missing)]",)


def test_a_category_spelt_like_the_level_for_gaps_stays_apart():
    data = table().with_columns(pl.col("g").replace("q", "(missing)"))
    model = unioda.fit("y ~ g", data, **KEEP)
    means = data.select(pl.col("y").mean().over("g")).to_series()
    assert model.scores(data) == pytest.approx(means.to_numpy())


def test_a_pipeline_with_an_imputer_sees_the_gaps():
    data = table()
    pipeline = make_pipeline(SimpleImputer(), Ridge())
    model = unioda.fit("y ~ a + b", data, estimator=pipeline, **QUICK)
    assert model.regression.columns == ("a", "b")
    features = data["a", "b"].to_numpy()
    assert model.scores(data) == pytest.approx(pipeline.fit(features, data["y"]).predict(features))
    bare = unioda.fit("y ~ a + b", data, estimator=Ridge(), **QUICK)
    assert bare.regression.columns == ("a", "b", "missing(a)")


def test_a_transformed_predictor_with_gaps_keeps_its_traced_effect():
    model = unioda.fit(FORMULA, table(), estimator="flexible", **QUICK)
    assert {"log(a)", "b", "g"} <= set(model.regression.importance["term"])


@pytest.mark.parametrize("dtype", [pl.Float64, pl.String])
def test_a_predictor_without_any_value_is_refused(dtype):
    with pytest.raises(InputError, match="'a' is missing in every row"):
        unioda.fit("y ~ a + b", table().with_columns(a=pl.lit(None, dtype)), **KEEP)


def test_an_unknown_choice_is_refused():
    with pytest.raises(InputError, match="incomplete"):
        unioda.fit(FORMULA, table(), incomplete="impute")


def test_the_report_says_what_became_of_incomplete_rows(tmp_path):
    data = table()
    dropping = unioda.fit(FORMULA, data, permutations=0, validate=2)
    assert dropping.held_out_share == pytest.approx(100 * dropping.n / len(data))
    assert f"{dropping.held_out_share:.1f}%" in str(dropping)
    assert any('incomplete="keep"' in note for note in dropping.notes)
    new = table(1)
    held = unioda.fit(FORMULA, data, permutations=0, validate=new)
    assert held.held_out_share == pytest.approx(100 * held.predict(new).count() / len(new))
    keeping = unioda.fit(FORMULA, data, incomplete="keep", permutations=0, validate=2)
    assert keeping.held_out_share == 100
    keeping.report(tmp_path / "report.txt")
    text = " ".join((tmp_path / "report.txt").read_text("utf-8").split())
    for words in "kept with a missing predictor", "serve prediction", "set to the median":
        assert words in text
    no_outcome = data.with_columns(y=pl.when(pl.col("k") > 1).then("y"))
    assert "keep" not in " ".join(unioda.fit("y ~ b", no_outcome, **QUICK).notes)


def test_predictions_can_keep_a_pandas_index():
    data = table()
    model = unioda.fit(FORMULA, data, **KEEP)
    frame = data.to_pandas().iloc[::-3]
    predicted = model.predict(frame, keep_index=True)
    assert predicted.index.equals(frame.index)
    assert predicted.tolist() == model.predict(data)[::-3].to_list()
    with pytest.raises(InputError, match="pandas"):
        model.predict(data, keep_index=True)


@pytest.mark.parametrize("columns", [["a", "b"], ["a", "b", "g"]])
def test_the_classifier_takes_gaps_as_fit_does(columns):
    data = table()
    X = data[columns]
    classifier = OptimizedRegression(incomplete="keep").fit(X, data["y"])
    model = unioda.fit(f"y ~ {' + '.join(columns)}", data, **KEEP)
    assert classifier.predict(X).tolist() == model.predict(X).to_list()
    assert classifier.predict_proba(X) == pytest.approx(model.predict_proba(X).to_numpy())
    with pytest.raises(ValueError, match=r"NaN|missing"):
        OptimizedRegression().fit(X, data["y"])
    assert OptimizedRegression(incomplete="drop").fit(X, data["y"]).model_.dropped > 0


@pytest.mark.parametrize("kind", [OptimizedRegression, OptimalCutpoints])
def test_a_classifiers_probabilities_follow_its_sorted_classes(kind):
    data = table(rows=1000)
    levels = ["low", "mid", "high"]
    y = np.array(levels)[data["y"]]
    classifier = kind(levels=levels).fit(data[["b"]], y, sample_weight=data["k"] - 1)
    chances = classifier.predict_proba(data[["b"]])
    shares = (y[:, None] == classifier.classes_).mean(axis=0)
    assert chances.mean(axis=0) == pytest.approx(shares, abs=0.04)
    ends = classifier.predict_proba(pl.DataFrame({"b": [-3.0, 3.0]})).argmax(axis=1)
    assert classifier.classes_[ends].tolist() == ["low", "high"]
