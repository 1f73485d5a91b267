import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from unioda import InputError
from unioda.sklearn import OptimalCutpoints, ess_score, kappa_score, kappa_scorer

WORDS = ["none", "few", "some", "half", "many", "most", "all"]


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_ess_is_adjusted_balanced_accuracy_over_the_levels_present():
    random = np.random.default_rng(0)
    actual, predicted, weights = random.integers(1, [[4], [6], [9]], (3, 50))
    expected = balanced_accuracy_score(actual, predicted, sample_weight=weights, adjusted=True)
    assert ess_score(actual, predicted, sample_weight=weights) == pytest.approx(100 * expected)
    assert ess_score([1, 2, 3, 50], [1, 2, 3, 50]) == 100


def test_kappa_keeps_the_order_and_the_gap_of_an_absent_level():
    random = np.random.default_rng(0)
    actual, predicted = random.choice([0, 1, 2, 5, 6], (2, 60))
    weights, words = random.random(60), np.array(WORDS)
    expected = cohen_kappa_score(
        actual, predicted, labels=range(7), weights="quadratic", sample_weight=weights
    )
    ordered = pd.Series(pd.Categorical(words[actual], WORDS, ordered=True))
    for found in (
        kappa_score(actual, predicted, sample_weight=weights),
        kappa_score(words[actual], words[predicted], levels=WORDS, sample_weight=weights),
        kappa_score(ordered, words[predicted], sample_weight=weights),
    ):
        assert found == pytest.approx(expected)


def test_the_kappa_scorer_takes_the_order_from_the_classifier_and_never_guesses(survey):
    X, y = survey
    words, how = np.array(WORDS)[y], {"scoring": kappa_scorer, "cv": KFold(3)}
    expected = cross_val_score(OptimalCutpoints(), X, y, **how)
    found = cross_val_score(make_pipeline(OptimalCutpoints(levels=WORDS)), X, words, **how)
    np.testing.assert_allclose(found, expected)
    with pytest.raises(InputError, match="order of the levels"):
        kappa_scorer(DecisionTreeClassifier().fit(X, words), X, words)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_kappa_scorer_in_a_search(survey, routing):
    X, y = survey
    weights, split = 1.0 + X["age"] % 4, (np.arange(600), np.arange(600, 900))
    with sklearn.config_context(enable_metadata_routing=routing):
        scorer = clone(kappa_scorer)
        if routing:
            scorer.set_score_request(sample_weight=True)
        search = GridSearchCV(OptimalCutpoints(), {"min_size": [1]}, scoring=scorer, cv=[split])
        search.fit(X, y, sample_weight=weights)
    predicted = OptimalCutpoints().fit(X[:600], y[:600], weights[:600]).predict(X[600:900])
    expected = kappa_score(y[600:900], predicted, sample_weight=weights[600:900])
    assert search.best_score_ == pytest.approx(expected)


def test_the_kappa_scorer_works_beside_others_and_tunes_a_threshold(survey):
    X, y = survey
    how = {"estimator": OptimalCutpoints(), "param_grid": {"min_size": [1]}, "cv": KFold(2)}
    alone = GridSearchCV(**how, scoring=kappa_scorer)
    among = GridSearchCV(**how, scoring={"kappa": kappa_scorer, "hits": "accuracy"}, refit="kappa")
    for search in alone, among:
        search.fit(X, y, sample_weight=1.0 + X["age"] % 4)
    assert among.best_score_ == alone.best_score_
    inner = DecisionTreeClassifier(max_depth=2, random_state=0)
    tuned, peer = (
        TunedThresholdClassifierCV(inner, scoring=scorer, thresholds=5, store_cv_results=True)
        .fit(X, y > 3)
        .cv_results_["scores"]
        for scorer in (kappa_scorer, make_scorer(cohen_kappa_score))
    )
    assert tuned.max() > 0.5
    np.testing.assert_allclose(tuned, peer, atol=1e-12)
