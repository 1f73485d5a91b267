import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer
from sklearn.utils.estimator_checks import check_estimator

import unioda
from unioda.sklearn import OptimalTree


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("search", ["grow", "exact"])
def test_scikit_learns_own_checks_pass(search):
    weights = "a row of weight 2 is one case and not two, so its tests and leaf sizes differ"
    expected = {"check_sample_weight_equivalence_on_dense_data": weights}
    check_estimator(OptimalTree(search=search, depth=2), expected_failed_checks=expected)


def test_it_is_tree_on_arrays(anes96):
    X = pd.read_csv(anes96)[["selfLR", "ClinLR", "educ"]].astype(float)
    X.loc[::9, "selfLR"] = np.nan
    y = np.array(["left", "centre", "right"])[pd.read_csv(anes96)["PID"] // 3]
    classifier = OptimalTree(categorical=[2]).fit(X, y)
    expected = unioda.tree(X, y, categorical=["educ"], validate=None)
    assert classifier.tree_.nodes.equals(expected.nodes)
    assert classifier.predict(X).tolist() == expected.predict(X).to_list()
    assert (
        classifier.classes_[classifier.predict_proba(X).argmax(axis=1)] == classifier.predict(X)
    ).all()
    assert classifier.tree_.learner is None


def test_ordered_text_scores_the_area_of_its_numbers(survey):
    X, y = survey[0], survey[1] // 3
    order = ["low", "mid", "high"]
    words = pd.Series(pd.Categorical.from_codes(y, order, ordered=True))
    by_text, by_number = (OptimalTree(search="exact", depth=2).fit(X, own) for own in (words, y))
    area = get_scorer("roc_auc_ovr")
    assert area(by_text, X, words) == pytest.approx(area(by_number, X, y))
    assert by_text.levels_ == order


def test_it_takes_text_categories_and_dates_as_tree_does(survey):
    X, y = survey
    X = pd.DataFrame(
        {
            "view": X["selfLR"].map(dict(enumerate("gafbecd", 1))).mask(X["age"] > 80),
            "dole": X["DoleLR"].astype("category"),
            "day": pd.to_datetime(X["ClinLR"], unit="D"),
        }
    )
    expected = unioda.tree(X, y, search="exact", depth=2, validate=None).predict(X)
    assert OptimalTree(search="exact", depth=2).fit(X, y).predict(X).tolist() == expected.to_list()
