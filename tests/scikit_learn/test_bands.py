import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import unioda
from unioda.sklearn import OptimalBands


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks_pass():
    weights = "a row of weight 2 is one case and not two, which matters to min_size"
    expected = {"check_sample_weight_equivalence_on_dense_data": weights}
    check_estimator(OptimalBands(2), expected_failed_checks=expected)


def test_weights_of_evidence_make_a_scorecard():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 2)), columns=["income", "noise"])
    y = np.where(X.income + random.logistic(size=400) < 0, "late", "fine")
    X.loc[:30, "income"] = np.nan
    binner = OptimalBands(output="woe", objective="iv").set_output(transform="pandas")
    card = make_pipeline(binner, LogisticRegression(C=1e6)).fit(X, y)
    assert card[-1].coef_[0] == pytest.approx([1, 0], abs=0.01)
    alone = unioda.bands(X.income, y, objective="iv")
    assert (
        OptimalBands(objective="iv").fit_transform(X, y)[:, 0].tolist()
        == alone.predict(X).to_list()
    )
    assert binner.transform(X.assign(noise=np.nan))["noise"].eq(0).all()
    with pytest.raises(unioda.InputError, match="two classes"):
        binner.fit(X, X.noise)
