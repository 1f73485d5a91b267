import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

import unioda
from unioda import InputError

FORMULA = "y ~ a + b"


def ratings(rows=150, seed=0, slope=1.5):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    y = np.digitize(slope * a + rng.logistic(size=rows), [-1, 1]) + 1
    return pl.DataFrame({"y": y, "a": a, "b": b, "w": rng.uniform(1, 3, rows)})


@pytest.mark.parametrize("estimator", ["ordinal", "flexible", LinearRegression()])
def test_a_fold_equals_a_fresh_fit_to_its_training_rows(estimator):
    data, options = ratings(), {"estimator": estimator, "weights": "w", "permutations": 0}
    split = unioda.fit(FORMULA, data, validate=[(range(100), range(100, 150))], **options)
    apart = unioda.fit(FORMULA, data[:100], validate=data[100:], **options)
    for one, other in (split, apart), (split.standard, apart.standard):
        np.testing.assert_allclose(one.validation.pooled.confusion, other.validation.confusion)


@pytest.mark.parametrize("estimator", ["ordinal", "flexible", LogisticRegression()])
def test_the_test_refits_and_tells_signal_from_noise(estimator):
    options = {"estimator": estimator, "permutations": 19, "validate": None}
    signal = unioda.fit(FORMULA, ratings(), **options)
    assert signal.significance.p_value == 0.05
    assert 0 < signal.significance.chance_ess < signal.training.ess / 2
    assert unioda.fit(FORMULA, ratings(slope=0), **options).significance.p_value > 0.05


def test_an_estimator_that_memorises_gets_no_credit_for_it():
    model = unioda.fit(FORMULA, ratings(300, slope=0), estimator=DecisionTreeRegressor())
    assert model.training.ess < 15
    assert model.validation.ess < 15
    assert model.significance is None
    assert "Give permutations a number" in " ".join(model.notes)


def test_inner_folds_keep_a_cluster_together():
    people = ratings(60, slope=0).with_columns(id=pl.int_range(60))
    visits, options = (
        pl.concat([people] * 4),
        {"validate": None, "estimator": KNeighborsRegressor(1)},
    )
    assert unioda.fit(FORMULA, visits, **options).training.ess > 90
    assert unioda.fit(FORMULA, visits, clusters="id", **options).training.ess < 30


def test_one_seed_gives_one_answer_also_through_an_executor():
    options = {"estimator": ExtraTreeRegressor(max_depth=3), "permutations": 40, "validate": None}
    alone = unioda.fit(FORMULA, ratings(60, slope=0.5), **options).significance
    with ThreadPoolExecutor(2) as pool:
        shared = unioda.fit(FORMULA, ratings(60, slope=0.5), executor=pool, **options).significance
    np.testing.assert_array_equal(shared.null_ess, alone.null_ess)
    assert options["estimator"].random_state is None


def test_counts_are_repeated_rows_and_weights_reach_a_pipeline():
    data = ratings(60).with_columns(n=pl.int_range(60) % 3 + 1)
    estimator = make_pipeline(StandardScaler(), LinearRegression())
    model = unioda.fit(FORMULA, data, estimator=estimator, counts="n", weights="w", validate=None)
    line = unioda.ols(FORMULA, data, counts="n", weights="w")
    np.testing.assert_allclose(model.scores(data), line.scores(data))
    assert model.n == line.n


def test_a_level_of_one_case_survives_folds_and_the_bootstrap():
    data = ratings(60)
    data[0, "y"] = 4
    model = unioda.fit(FORMULA, data, estimator=LogisticRegression(), validate=None)
    assert model.bootstrap(20).cutpoints.height == 3
    splits = [(range(30), range(30, 60)), (range(30, 60), range(30))]
    model = unioda.fit(FORMULA, data, estimator=LogisticRegression(), validate=splits)
    assert model.validation.sensitivity[3] == 0


def test_it_is_pickled_but_not_saved(tmp_path):
    model = unioda.fit(FORMULA, data := ratings(), estimator=LinearRegression(), validate=None)
    assert pickle.loads(pickle.dumps(model)).predict(data).equals(model.predict(data))
    assert model.predict(data[:1]).equals(model.predict(data)[:1])
    with pytest.raises(InputError, match="cannot hold a fitted LinearRegression"):
        model.save(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"estimator": LinearRegression}, "an instance"),
        ({"estimator": StandardScaler()}, "neither"),
        ({"estimator": SVC()}, "predict_proba"),
        ({"estimator": KNeighborsRegressor(), "weights": "w"}, "cannot take weights"),
        ({"estimator": "flexible", "select": "stepwise"}, "Leave it out"),
        ({"estimator": "flexible", "covariance": "HC3"}, "no standard errors"),
        ({"estimator": "flexibel"}, "flexible"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        unioda.fit(FORMULA, ratings(), **options)


@pytest.mark.parametrize("estimator", ["ordinal", "flexible", LinearRegression()])
def test_it_is_reported_and_fitted_in_batches(estimator, tmp_path):
    options = {"estimator": estimator, "permutations": 0, "validate": 2}
    model = unioda.fit(FORMULA, ratings(), **options)
    model.report(tmp_path / "model.md")
    assert "least squares" not in (tmp_path / "model.md").read_text()
    batch = unioda.fit_many([FORMULA], ratings(), **options)
    assert batch["validated_ess"][0] == pytest.approx(model.validation.ess)
