"""What a scikit-learn estimator is given by `fit`: labels, weights, rows and splits."""

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unioda
from unioda import InputError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 2))
Y = np.digitize(X[:, 0] + RANDOM.normal(size=120), [-0.6, 0.6]) + 1
WEIGHTS = RANDOM.uniform(1, 5, 120)
DATA = pl.DataFrame({"y": Y, "a": X[:, 0], "b": X[:, 1], "w": WEIGHTS, "site": np.arange(120) // 6})


def fit(estimator, data=DATA, **options):
    options = {"permutations": 0, "validate": None} | options
    return unioda.fit("y ~ a + b", data, estimator=estimator, **options)


@pytest.mark.parametrize("estimator", [Ridge(), SGDRegressor()])
@pytest.mark.parametrize("design", [{}, {"weights": "w", "clusters": "site"}])
def test_the_order_of_the_rows_changes_nothing(estimator, design):
    forward, backward = (fit(estimator, data, **design) for data in (DATA, DATA.reverse()))
    assert forward.rule == backward.rule
    assert forward.predict(DATA).equals(backward.predict(DATA))


def test_a_classifier_sees_the_labels():
    classifier = LogisticRegression(class_weight={1: 10})
    model = fit(classifier)
    expected = classifier.fit(X, Y).predict_proba(X) @ [1, 2, 3]
    np.testing.assert_allclose(model.scores(DATA), expected, rtol=1e-6)
    np.testing.assert_allclose(fit(FrozenEstimator(classifier)).scores(DATA), expected)


def test_a_classifier_takes_fractional_levels():
    halves = fit(LogisticRegression(), DATA.with_columns(y=Y / 2))
    np.testing.assert_allclose(2 * halves.scores(DATA), fit(LogisticRegression()).scores(DATA))


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_last_step_of_a_pipeline_in_a_search(routing):
    pipeline = make_pipeline(StandardScaler(), Ridge())
    expected = pipeline.fit(X, Y, ridge__sample_weight=WEIGHTS / WEIGHTS.mean()).predict(X)
    with sklearn.config_context(enable_metadata_routing=routing):
        for estimator in pipeline, GridSearchCV(pipeline, {"ridge__alpha": [1]}, cv=2):
            np.testing.assert_allclose(fit(estimator, weights="w").scores(DATA), expected)


def test_weights_follow_the_requests_of_a_pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), ridge)
        scaler = fit(pipeline, weights="w").regression.fitted[0]
        with pytest.raises(InputError, match="StandardScaler"):
            fit(make_pipeline(StandardScaler(), ridge), weights="w")
    np.testing.assert_allclose(scaler.mean_, np.average(X, axis=0, weights=WEIGHTS))


def test_a_predefined_split_names_the_rows_of_the_data():
    data, folds = DATA.clone(), np.arange(120) % 3
    data[4, "a"] = None
    whole = fit("ols", data, validate=PredefinedSplit(folds))
    complete = fit("ols", data.drop_nulls(), validate=PredefinedSplit(np.delete(folds, 4)))
    np.testing.assert_array_equal(whole.validation.confusion, complete.validation.confusion)
    with pytest.raises(InputError, match="a fold for every row"):
        fit("ols", data, validate=PredefinedSplit(folds[1:]))
