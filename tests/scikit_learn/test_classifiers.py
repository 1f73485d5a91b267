import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingRegressor,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import unioda
from unioda import InputError
from unioda.sklearn import OptimalCutpoints, OptimizedRegression, ess_scorer

WORDS = ["none", "few", "some", "half", "many", "most", "all"]
EXPECTED_FAILURES = {
    "check_classifiers_classes": "its three text labels have no order, and none is guessed",
    "check_classifiers_train": "the cuts serve the objective, and not the likeliest class",
    "check_decision_proba_consistency": "the probabilities are flat beyond the training scores",
    **{
        f"check_sample_weight_equivalence_on_{form}_data": "probabilities take sampling weights"
        for form in ("dense", "sparse")
    },
}
both = pytest.mark.parametrize("kind", [OptimizedRegression, OptimalCutpoints])


@both
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks_pass(kind):
    results = check_estimator(kind(), expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    failed = {result["check_name"] for result in results if result["status"] == "xfail"}
    assert failed == set(EXPECTED_FAILURES) & {result["check_name"] for result in results}
    check_dataframe_column_names_consistency(kind.__name__, kind())


def test_optimized_regression_is_fit_on_arrays(survey, anes96, tmp_path):
    X, y = survey
    classifier = OptimizedRegression().fit(X, y)
    model = unioda.fit(f"PID ~ {' + '.join(X)}", anes96, permutations=0, validate=None)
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


@pytest.mark.parametrize("estimator", ["ordinal", "flexible"])
def test_other_estimators_score_as_in_fit(survey, estimator):
    X, y = survey[0][["selfLR", "age"]], survey[1]
    classifier = OptimizedRegression(estimator=estimator).fit(X, y)
    options = {"estimator": estimator, "permutations": 0, "validate": None}
    model = unioda.fit("PID ~ .", X.assign(PID=y), **options)
    np.testing.assert_allclose(classifier.scores(X), model.scores(X))
    assert classifier.predict(X).tolist() == model.predict(X).to_list()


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
        assert (classifier.classes_.tolist(), classifier.levels_) == (sorted(WORDS), WORDS)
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


def test_a_classifier_s_score_is_its_mean_level_out_of_fold(survey):
    X, y = survey
    words, folds, inner = np.array(WORDS)[y], KFold(3), LinearDiscriminantAnalysis()
    chances = cross_val_predict(inner, X, y, cv=folds, method="predict_proba")
    expected = unioda.cutpoints(chances @ np.arange(1, 8), y).cutpoints
    classifier = OptimalCutpoints(inner, cv=folds, levels=WORDS).fit(X, words)
    np.testing.assert_allclose(classifier.cutpoints_, expected)
    assert (classifier.classes_.tolist(), classifier.levels_) == (sorted(WORDS), WORDS)


def test_a_classifier_without_probabilities_serves_for_two_levels_only(survey):
    X, y = survey
    sides = np.where(y > 3, "above", "below")
    classifier = OptimalCutpoints(RidgeClassifier(), levels=["below", "above"]).fit(X, sides)
    assert classifier.rule_.ess > 60
    with pytest.raises(InputError, match="CalibratedClassifierCV"):
        OptimalCutpoints(RidgeClassifier()).fit(X, y)


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), ShuffleSplit(1, random_state=0), RepeatedKFold(random_state=0)]
)
def test_any_splitter_pools_the_scores_of_its_test_rows(survey, cv):
    X, y = (part.to_numpy() for part in survey)
    weights, splits = 1.0 + np.arange(len(y)) % 3, list(cv.split(X))
    scores = [Ridge().fit(X[a], y[a], weights[a]).predict(X[b]) for a, b in splits]
    rows = np.concatenate([test for _, test in splits])
    expected = unioda.cutpoints(np.concatenate(scores), y[rows], weights=weights[rows])
    found = OptimalCutpoints(Ridge(), cv=cv).fit(X, y, weights)
    np.testing.assert_allclose(found.cutpoints_, expected.cutpoints)


def test_a_level_that_is_never_held_out_is_never_predicted():
    y = np.array([2, 2, *[1, 3] * 20])
    classifier = OptimalCutpoints(cv=TimeSeriesSplit(2)).fit(y[:, None], y)
    assert classifier.predict([[1], [3]]).tolist() == [1, 3]
    assert classifier.decision_function([[1], [3]]).argmax(axis=1).tolist() == [0, 2]


def test_a_share_is_one_hold_out_and_a_leaky_split_is_refused(survey):
    X, y = survey
    assert 10 < OptimalCutpoints(cv=0.3).fit(X, y).rule_.ess < 45
    with pytest.raises(InputError, match="would leak"):
        OptimalCutpoints(cv=[(range(600), range(500, 900))]).fit(X, y)


def test_a_precomputed_kernel_is_split_by_rows_and_columns(survey):
    X, y = StandardScaler().fit_transform(survey[0])[:200], survey[1][:200]
    linear = OptimalCutpoints(KernelRidge()).fit(X, y)
    kernel = OptimalCutpoints(KernelRidge(kernel="precomputed")).fit(X @ X.T, y)
    np.testing.assert_allclose(kernel.cutpoints_, linear.cutpoints_)


@both
def test_the_decision_function_agrees_with_predict_even_on_a_cut(kind, survey, monkeypatch):
    X, y = survey
    for labels in y, y > 3:
        classifier = kind().fit(X, labels)
        cuts = classifier.cutpoints_ + classifier.rule_.margin
        scores = np.concatenate([cuts, np.nextafter(cuts, 9), [-9, 9]])
        monkeypatch.setattr(classifier, "scores", lambda _, scores=scores: scores)
        values = classifier.decision_function(None)
        chosen = values.argmax(axis=1) if values.ndim == 2 else (values > 0).astype(int)
        assert classifier.classes_[chosen].tolist() == classifier.rule_.predict(scores).to_list()


@both
def test_the_area_under_the_curve_is_right_for_labels_in_either_order(kind, survey):
    X, y = survey
    for low, high in ("a", "b"), ("b", "a"):
        labels = np.where(y > 3, high, low)
        classifier = kind(levels=[low, high]).fit(X, labels)
        expected = roc_auc_score(y > 3, classifier.scores(X))
        assert get_scorer("roc_auc")(classifier, X, labels) == pytest.approx(expected)
        assert classifier.score(X, labels) > 0.8


@pytest.mark.parametrize("inner", [None, Ridge(0)])
def test_weights_need_no_request_under_routing(survey, inner):
    X, y = survey
    weights = 1 + X["age"] % 4
    expected = OptimalCutpoints(inner).fit(X, y, sample_weight=weights).cutpoints_
    with sklearn.config_context(enable_metadata_routing=True):
        found = make_pipeline(OptimalCutpoints(inner)).fit(X, y, sample_weight=weights)
        declined = OptimalCutpoints(Ridge(0).set_fit_request(sample_weight=False))
        declined.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(found[-1].cutpoints_, expected)
    np.testing.assert_allclose(declined.estimator_.coef_, LinearRegression().fit(X, y).coef_)


def test_a_grouped_search_passes_its_groups_to_the_cuts(survey):
    X, y = survey
    twice, labels = pd.concat([X, X]).assign(row=[*range(len(X))] * 2), pd.concat([y, y])
    recall = OptimalCutpoints(KNeighborsRegressor(2, weights="distance"))
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(recall, {"min_size": [1]}, scoring=ess_scorer, cv=GroupKFold(2))
        search.fit(twice, labels, groups=twice.row)
    assert search.best_estimator_.rule_.ess < 20


@pytest.mark.parametrize("ensemble", [VotingClassifier, StackingClassifier, BaggingClassifier])
def test_an_ensemble_that_recodes_text_labels_meets_an_error(survey, ensemble):
    member = OptimalCutpoints(levels=WORDS)
    members = member if ensemble is BaggingClassifier else [("cuts", member)]
    with pytest.raises(InputError, match="not in levels"):
        ensemble(members).fit(survey[0], np.array(WORDS)[survey[1]])


def test_without_routing_groups_reach_the_cuts_as_a_parameter(survey):
    X, y = survey
    twice, labels = pd.concat([X, X]).assign(row=[*range(len(X))] * 2), pd.concat([y, y])
    recall = OptimalCutpoints(KNeighborsRegressor(2, weights="distance"))
    how = {"cv": GroupKFold(2), "groups": twice.row, "scoring": lambda fitted, *_: fitted.rule_.ess}
    assert cross_val_score(recall, twice, labels, **how).min() > 70
    assert cross_val_score(recall, twice, labels, params={"groups": twice.row}, **how).max() < 20


def test_optimized_regression_takes_text_and_categories_as_fit_does(survey):
    X, y = survey
    X = X[["selfLR"]].assign(
        word=np.array(WORDS)[X["educ"] - 1], dole=X["DoleLR"].astype("category")
    )
    model = unioda.fit("PID ~ .", X.assign(PID=y), permutations=0, validate=None)
    classifier = OptimizedRegression().fit(X, y)
    assert classifier.predict(X).tolist() == model.predict(X).to_list()
    with pytest.raises(InputError, match="'word' has missing values"):
        classifier.predict(X.assign(word=None))


def test_optimal_cutpoints_takes_the_text_and_gaps_that_its_estimator_takes():
    y = np.arange(90) % 3
    X = pd.DataFrame(
        {
            "word": pd.Categorical(np.array(["p", "q", "q"])[y]),
            "number": np.where(y == 2, np.nan, 1.0),
        }
    )
    boosting = HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=5)
    for estimator in boosting, OptimizedRegression(estimator="flexible"):
        assert OptimalCutpoints(estimator, cv=2).fit(X, y).predict(X).tolist() == y.tolist()
    with pytest.raises(unioda.InputError, match="X has text"):
        OptimalCutpoints().fit(X, y)
