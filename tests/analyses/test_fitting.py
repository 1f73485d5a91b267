import pickle
import subprocess
import sys
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError

PARTY = "PID ~ selfLR + ClinLR + DoleLR + age + educ + income"
BARE = {"permutations": 0, "validate": None}


def noise(random, rows=60, levels=4, predictors=3):
    columns = {f"x{number}": random.normal(size=rows) for number in range(predictors)}
    return pl.DataFrame(columns | {"y": np.arange(rows) % levels})


def test_the_election_survey_gives_the_known_figures(anes96):
    model = unioda.fit(PARTY, anes96)
    assert model.standard.training.ess == pytest.approx(11.35, abs=0.005)
    assert model.training.ess == pytest.approx(24.92, abs=0.005)
    assert model.rule.cutpoints == pytest.approx(
        [1.823, 2.054, 2.381, 2.756, 4.433, 4.517], abs=5e-4
    )
    assert 20 < model.validation.ess < 21.5
    assert model.significance.chance_ess == pytest.approx(7.1, abs=0.1)
    assert model.significance.p_value == 1 / 25_001
    assert model.gain.holds
    assert model.gain.estimate == pytest.approx(
        model.validation.ess - model.standard.validation.ess
    )
    actual = unioda.read(anes96)["PID"]
    assert (
        unioda.evaluate(actual, pickle.loads(pickle.dumps(model)).predict(anes96)).ess
        == model.training.ess
    )


def test_twenty_four_levels_of_income_show_no_gain(anes96):
    model = unioda.fit("income ~ educ + age + I(age**2) + PID", anes96, permutations=0)
    assert model.training.ess == pytest.approx(10.27, abs=0.005)
    assert 1 < model.validation.ess < 2.5
    assert not model.gain.holds


def test_noise_is_rejected_one_time_in_twenty_and_seldom_shows_a_gain():
    random = np.random.default_rng(0)
    # Equal class sizes would make many permutations tie, and the test conservative.
    y = pl.Series("y", np.repeat([0, 1, 2, 3], [11, 13, 17, 19]))
    samples = (noise(random).with_columns(y) for _ in range(600))
    models = [unioda.fit("y ~ .", data, permutations=199, seed=n) for n, data in enumerate(samples)]
    # Three standard errors of 600 runs are 0.027.
    assert np.mean([model.significance.p_value <= 0.05 for model in models]) == pytest.approx(
        0.05, abs=0.027
    )
    assert np.mean([model.gain.holds for model in models]) <= 0.05
    assert np.mean([model.validation.ess for model in models]) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("permutations", [0, 99])
def test_one_noise_predictor_seldom_shows_a_gain(permutations):
    random = np.random.default_rng(0)
    samples = (noise(random, rows=150, levels=3, predictors=1) for _ in range(300))
    gains = [unioda.fit("y ~ .", data, permutations=permutations).gain for data in samples]
    assert np.mean([gain.holds for gain in gains]) <= 0.05


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"objective": "kappa"}, {"weights": "w", "objective": "return"}],
)
def test_an_enumerated_p_equals_fitting_every_arrangement(options):
    data = pl.DataFrame(
        {
            "a": [1, 4, 2, 2, 7, 3],
            "b": [0, 1, 0, 0, 1, 1],
            "y": [1, 1, 2, 3, 3, 3],
            "w": [1, 1, 2, 3, 3, 1],
        }
    )
    y, w = data["y"].to_numpy(), data["w"].to_numpy() * 1.0

    def worth(classes, weights):
        permuted = data.with_columns(y=np.array(classes), w=np.array(weights))
        found = unioda.fit("y ~ a + b", permuted, degenerate=True, **options, **BARE).training
        if options.get("objective") == "return":
            return (found.correct / found.unweighted.totals).sum()
        return found.kappa if "objective" in options else found.ess

    def staying(classes):
        relative = w / np.exp(np.bincount(y, np.log(w))[y] / np.bincount(y)[y])
        return relative * np.bincount(y, w)[classes] / np.bincount(classes, relative)[classes]

    nulls = [[worth(own, staying(np.array(own))) for own in set(permutations(y))]]
    if "weights" in options:
        moved = [
            worth(*zip(*own, strict=True)) for own in set(permutations(zip(y, w, strict=True)))
        ]
        nulls = [moved] if "objective" in options else [*nulls, moved]
    expected = max(np.mean(np.array(null) >= worth(y, w) - 1e-9) for null in nulls)
    found = unioda.fit("y ~ a + b", data, degenerate=True, **options).significance
    assert (found.exact, found.p_value) == (True, expected)


@pytest.mark.parametrize("weights", [None, "w"])
def test_leave_one_out_equals_holding_out_each_row(weights):
    random = np.random.default_rng(1)
    data = (
        noise(random, 40)
        .with_columns(
            g=pl.Series(["rare"] + ["a", "b", "c"] * 13),
            w=random.uniform(1, 3, 40),
            lone=np.arange(40) == 5,
        )
        .with_columns(pl.col("lone").cast(pl.Int8))
    )
    options = {"weights": weights, "permutations": 0}
    model = unioda.fit("y ~ x0 + x1 + lone + g", data, validate="loo", **options)
    singles = [
        unioda.fit(
            "y ~ x0 + x1 + lone + g",
            data.filter(np.arange(40) != row),
            validate=data[row],
            **options,
        )
        for row in range(40)
    ]
    assert model.validation.confusion == pytest.approx(
        sum(one.validation.confusion for one in singles)
    )
    assert model.standard.validation.confusion == pytest.approx(
        sum(one.standard.validation.confusion for one in singles)
    )
    assert model.validation.unseen == 1


def test_the_gain_interval_follows_its_formula():
    random = np.random.default_rng(2)
    train, test = (
        noise(random, 300).with_columns(x0=pl.col("x0") + pl.col("y") / 2) for _ in range(2)
    )
    model = unioda.fit("y ~ .", train, validate=test, permutations=0)
    actual = test["y"].to_numpy()
    right = [
        rule.predict(model.scores(test)).to_numpy() == actual
        for rule in (model.rule, model.standard.rule)
    ]
    lead = right[0].astype(float) - right[1]
    variance = sum(lead[actual == level].var(ddof=1) / 75 + 1 / 75**2 for level in range(4))
    assert model.gain.upper - model.gain.estimate == pytest.approx(
        1.96 * 100 / 3 * variance**0.5, rel=1e-4
    )


def test_fitted_values_that_differ_by_rounding_are_tied():
    data = {"x": [0, 0.3, 0.1 + 0.2, 1], "y": [1, 1, 2, 2]}
    assert unioda.fit("y ~ x", data).training.ess == 50
    assert unioda.cutpoints(data["x"], data["y"]).ess == 100


def test_a_score_halfway_between_levels_rounds_down():
    data = {"x": [0.1, 0.1, 0.2, 0.2, 0.3, 0.3], "y": [1, 2, 2, 3, 3, 4]}
    model = unioda.fit("y ~ x", data, degenerate=True, **BARE)
    assert model.standard.rule.predict([1.5, 2.5, 3.5]).to_list() == [1, 2, 3]
    assert model.standard.training.sensitivity == (100, 50, 50, 0)


def test_too_few_distinct_scores_predict_as_many_levels_as_they_can():
    data = {"x": [0, 1] * 6 + [1, 1], "y": list(range(7)) * 2}
    assert len(unioda.fit("y ~ x", data).rule.classes) == 2


def test_prediction_keeps_gaps_and_refuses_unseen_categories():
    data = {"x": [1.0, 2, 3, 4, 5, 6], "g": ["north", "south"] * 3, "y": ["lo"] * 3 + ["hi"] * 3}
    model = unioda.fit("y ~ x + g", data, levels=["lo", "hi"])
    new = {"x": [1, np.nan, None, 6], "g": ["north"] * 4}
    assert model.predict(new).to_list() == ["lo", None, None, "hi"]
    with pytest.raises(InputError, match=r"g.*west"):
        model.predict({"x": [1], "g": ["west"]})


def test_a_model_bootstrap_refits_the_regression():
    model = unioda.fit("y ~ .", noise(np.random.default_rng(3), 120, predictors=30), permutations=0)
    assert model.training.ess > 25
    assert model.bootstrap(300).ess.estimate < 10


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, unioda; print({'scipy', 'pandas', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_robust_fit_refuses_the_errors_of_least_squares(anes96):
    with pytest.raises(InputError, match="covariance"):
        unioda.fit(PARTY, anes96, estimator="lts", covariance="HC3")
