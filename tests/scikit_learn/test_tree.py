import numpy as np
import pandas as pd
import pytest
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
