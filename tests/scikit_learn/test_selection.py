import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from unioda.sklearn import OptimizedRegression, ScreenSelector, ess_scorer


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_own_checks_pass():
    weights = "a row of weight 2 is one case and not two, so its permutations differ"
    expected = {"check_sample_weight_equivalence_on_dense_data": weights}
    check_estimator(ScreenSelector(1, permutations=99), expected_failed_checks=expected)


def test_real_features_are_kept_whatever_their_type():
    random = np.random.default_rng(0)
    y = random.integers(3, size=300)
    X = pd.DataFrame(random.normal(size=(300, 8))).add_prefix("noise")
    X["bent"] = np.where(np.arange(300) % 9, (y == 1) + random.normal(0, 0.5, 300), np.nan)
    X["word"] = np.where(random.random(300) < 0.5, np.array(["p", "q", "r"])[y], "s")
    X["constant"] = 1
    labels = np.array(["cat", "ant", "bee"])[y]
    for k in None, 2:
        selector = ScreenSelector(k, permutations=499).set_output(transform="pandas")
        assert selector.fit_transform(X, labels).equals(X[["bent", "word"]])
    assert not ScreenSelector(99, permutations=9).fit(X, labels).get_support()[-1]


def test_selection_within_folds_finds_no_accuracy_in_noise():
    X, y = np.random.default_rng(0).normal(size=(120, 300)), np.arange(120) % 2
    selector = ScreenSelector(10, permutations=99)
    flattered = cross_val_score(
        OptimizedRegression(), selector.fit_transform(X, y), y, scoring=ess_scorer
    )
    honest = cross_val_score(
        make_pipeline(selector, OptimizedRegression()), X, y, scoring=ess_scorer
    )
    assert abs(honest.mean()) < 20 < flattered.mean()


def test_the_best_of_many_rows_are_chosen_without_a_test():
    random = np.random.default_rng(0)
    y = random.integers(2, size=5000)
    X = pd.DataFrame(random.normal(size=(5000, 3)), columns=["noise", "rare", "real"])
    X["real"] += 0.25 * y
    X.loc[12:, "rare"] = np.nan
    X["constant"] = 1
    selector = ScreenSelector(1).fit(X, y)
    assert np.isnan(selector.pvalues_).all()
    assert selector.scores_[1] > selector.scores_[2]
    assert selector.get_feature_names_out().tolist() == ["real"]
    assert not ScreenSelector(9).fit(X, y).get_support()[-1]
