import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import unioda
from unioda import InputError
from unioda.sklearn import OptimalCutpoints, OptimizedRegression, ess_score, ess_scorer

PREDICTORS = ["selfLR", "ClinLR", "DoleLR", "age", "educ", "income"]
WORDS = ["none", "few", "some", "half", "many", "most", "all"]
EXPECTED_FAILURES = {
    "check_classifiers_classes": "its three text labels have no order, and none is guessed",
}
both = pytest.mark.parametrize("kind", [OptimizedRegression, OptimalCutpoints])


@pytest.fixture(scope="module")
def survey(anes96):
    table = pd.read_csv(anes96)
    return table[PREDICTORS], table["PID"]


@both
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(), expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    failed = {result["check_name"] for result in results if result["status"] == "xfail"}
    assert failed == set(EXPECTED_FAILURES)
    check_dataframe_column_names_consistency(kind.__name__, kind())


def test_optimized_regression_is_fit_on_arrays(survey, anes96, tmp_path):
    X, y = survey
    classifier = OptimizedRegression().fit(X, y)
    model = unioda.fit(f"PID ~ {' + '.join(PREDICTORS)}", anes96, permutations=0, validate=None)
    assert classifier.predict(X).tolist() == model.predict(X).to_list()
    assert ess_scorer(classifier, X, y) == pytest.approx(24.92, abs=0.005)
    np.testing.assert_allclose(classifier.coef_, LinearRegression().fit(X, y).coef_)
    classifier.model_.save(tmp_path / "model.json")
    assert unioda.load(tmp_path / "model.json").predict(X).equals(model.predict(X))


def test_selection_leaves_zeros_among_the_coefficients(survey):
    X, y = survey
    classifier = OptimizedRegression(select="stepwise").fit(X, y)
    assert X.columns[classifier.coef_ == 0].tolist() == ["DoleLR"]
    np.testing.assert_allclose(classifier.scores(X), classifier.model_.scores(X))


def test_awkward_column_names_are_only_names(survey):
    X, y = survey
    renamed = X.set_axis(["PID", "a b", "x`y", "1", "log(x)", "Intercept"], axis=1)
    expected = OptimizedRegression().fit(X, y).predict(X)
    assert (OptimizedRegression().fit(renamed, y).predict(renamed) == expected).all()


def test_more_columns_than_rows_give_the_solution_of_least_norm():
    X, y = np.random.default_rng(0).normal(size=(12, 40)), np.arange(12) % 3
    coefficients = OptimizedRegression().fit(X, y).coef_
    np.testing.assert_allclose(coefficients, LinearRegression().fit(X, y).coef_, atol=1e-12)


def test_cuts_are_learned_on_out_of_fold_scores(survey):
    X, y = survey
    folds, regressor = KFold(4), KNeighborsRegressor(3, weights="distance")
    classifier = OptimalCutpoints(regressor, cv=folds, objective="kappa").fit(X, y)
    rule = unioda.cutpoints(cross_val_predict(regressor, X, y, cv=folds), y, objective="kappa")
    assert classifier.rule_ == rule
    assert classifier.predict(X).tolist() == rule.predict(regressor.fit(X, y).predict(X)).to_list()


def test_a_prefit_regressor_is_left_as_it_is(survey):
    X, y = survey
    regressor = Ridge().fit(X[:500], y[:500])
    expected = unioda.cutpoints(regressor.predict(X[500:]), y[500:])
    assert OptimalCutpoints(regressor, cv="prefit").fit(X[500:], y[500:]).rule_ == expected


def test_groups_stay_in_one_fold(survey):
    X, y = survey
    twice, labels = pd.concat([X, X]).assign(row=[*range(len(X))] * 2), pd.concat([y, y])
    recall = KNeighborsRegressor(2, weights="distance")
    assert OptimalCutpoints(recall).fit(twice, labels).rule_.ess > 70
    for cv in 5, GroupKFold(5):
        assert OptimalCutpoints(recall, cv=cv).fit(twice, labels, groups=twice.row).rule_.ess < 20


@both
def test_text_levels_take_the_order_given(kind, survey):
    X, y = survey
    words = np.array(WORDS)[y]
    expected = np.array(WORDS)[kind().fit(X, y).predict(X)]
    ordered = pd.Series(pd.Categorical(words, WORDS, ordered=True))
    for classifier in (
        kind(levels=WORDS).fit(X, words),
        kind().fit(X, ordered),
        kind().fit(X, pl.Series(words).cast(pl.Enum(WORDS))),
    ):
        assert classifier.classes_.tolist() == WORDS
        assert (classifier.predict(X) == expected).all()
    with pytest.raises(InputError, match="levels="):
        kind().fit(X, words)


@both
def test_fractional_levels_work_when_listed(kind, survey):
    X, y = survey
    halves = kind(levels=np.arange(7) / 2).fit(X, y / 2).predict(X)
    assert (halves == kind().fit(X, y).predict(X) / 2).all()


@both
def test_a_level_without_weight_is_never_predicted(kind, survey):
    X, y = survey
    classifier = kind().fit(X, y, sample_weight=y != 3)
    assert classifier.classes_.tolist() == sorted(set(classifier.predict(X))) == [0, 1, 2, 4, 5, 6]


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_end_of_an_inner_pipeline(survey, routing):
    X, y = survey
    weights = 1 + X["age"] % 4
    with sklearn.config_context(enable_metadata_routing=routing):
        scaler, last = StandardScaler(), LinearRegression()
        if routing:
            scaler.set_fit_request(sample_weight=False)
            last.set_fit_request(sample_weight=True)
        piped = OptimalCutpoints(make_pipeline(scaler, last)).fit(X, y, sample_weight=weights)
    plain = OptimalCutpoints().fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(piped.cutpoints_, plain.cutpoints_)
    assert not np.allclose(piped.cutpoints_, OptimalCutpoints().fit(X, y).cutpoints_)


@both
def test_a_grid_search_over_a_pipeline_picks_the_objective_that_is_scored(kind, survey):
    X, y = survey
    encoder = make_column_transformer((OneHotEncoder(), ["educ"]), remainder="passthrough")
    step = kind.__name__.lower()
    grid = {f"{step}__objective": ["mae", "ess"]}
    search = GridSearchCV(make_pipeline(encoder, kind()), grid, scoring=ess_scorer, cv=KFold(3))
    search.fit(X, y, **{f"{step}__sample_weight": np.ones(len(y))})
    assert search.best_params_ == {f"{step}__objective": "ess"}
    assert 10 < search.best_score_ < 25


@both
def test_a_pickled_classifier_carries_no_rows(kind, survey):
    X, y = survey
    small, large = (kind().fit(pd.concat([X] * n), pd.concat([y] * n)) for n in (1, 10))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 200


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_ess_is_adjusted_balanced_accuracy_over_the_levels_present():
    random = np.random.default_rng(0)
    actual, predicted, weights = random.integers(1, [[4], [6], [9]], (3, 50))
    expected = balanced_accuracy_score(actual, predicted, sample_weight=weights, adjusted=True)
    assert ess_score(actual, predicted, sample_weight=weights) == pytest.approx(100 * expected)
    assert ess_score([1, 2, 3, 50], [1, 2, 3, 50]) == 100


def test_a_classifier_is_refused_as_the_source_of_scores():
    with pytest.raises(InputError, match="is a classifier"):
        OptimalCutpoints(LogisticRegression()).fit(np.arange(20.0)[:, None], [1, 2] * 10)
