"""`select=` with a logit, against every subset fitted by statsmodels."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.stats import chi2

import unioda

NAMES = list("abcde")
QUICK = {"permutations": 0, "validate": None}


def sample(seed, rows=150, signal=1.0, cuts=(0,)):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 5)) + random.normal(size=(rows, 1))
    latent = signal * x @ [0.8, -0.4, 0.2, 0, 0] + random.logistic(size=rows)
    return pl.DataFrame(x, NAMES).with_columns(y=np.searchsorted(cuts, latent))


def peer(data, names):
    x = np.column_stack([np.ones(len(data)), *(data[name] for name in names)])
    return sm.Logit(data["y"].to_numpy(), x).fit(disp=False)


@pytest.mark.parametrize("seed", range(4))
def test_best_subsets_has_the_least_aic(seed):
    data = sample(seed)
    subsets = [names for size in range(6) for names in combinations(NAMES, size)]
    best = min(subsets, key=lambda names: peer(data, names).aic)
    model = unioda.fit("y ~ .", data, estimator="logistic", select="best_subsets", **QUICK)
    assert model.regression.terms == best
    assert model.regression.aic == pytest.approx(peer(data, best).aic)


@pytest.mark.parametrize("seed", range(4))
def test_stepwise_ends_where_no_term_should_enter_or_leave(seed):
    data = sample(seed)
    model = unioda.fit("y ~ .", data, estimator="logistic", select="stepwise", **QUICK)
    chosen = set(model.regression.terms)
    for name in NAMES:
        gain = peer(data, chosen | {name}).llf - peer(data, chosen - {name}).llf
        assert (chi2.sf(2 * gain, 1) < 0.2) == (name in chosen)


@pytest.mark.parametrize("select", ["stepwise", "best_subsets"])
def test_forced_terms_and_the_parts_of_an_interaction_stay(select, tmp_path):
    data = sample(0, 400, cuts=(-1, 1)).with_columns(z=pl.col("a") / (5 + pl.col("b")))
    options = {"estimator": "ordinal", "select": select, "force": "e", **QUICK}
    model = unioda.fit("y ~ e + z * b", data, **options)
    assert set(model.regression.terms) == {"e", "z", "b", "z:b"}
    model.save(tmp_path / "model.json")
    printed = unioda.load(tmp_path / "model.json").table("journal", format="text")
    assert "no allowance" in " ".join(printed.split())


def test_the_choice_is_repeated_in_every_fold():
    data = sample(3, signal=0.3)
    test = np.arange(50)
    options = {"estimator": "logistic", "select": "stepwise", "permutations": 0}
    model = unioda.fit("y ~ .", data, validate=[(np.arange(50, 150), test)], **options)
    fold = unioda.fit("y ~ .", data[50:], validate=None, **options)
    assert fold.regression.terms != model.regression.terms
    held = model.validation.predictions
    assert held.predicted.tolist() == fold.predict(data[held.index]).to_list()


def test_noise_that_leaves_no_term_still_gives_a_model():
    data = sample(0, signal=0).select("y", "d")
    model = unioda.fit("y ~ d", data, estimator="logistic", select="stepwise", permutations=19)
    assert (model.regression.terms, model.significance.p_value) == ((), 1)
    assert model.table("journal").is_empty()
    assert model.evaluate(sample(1)).roc().auc == 0.5
