import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.analyses import scores
from unioda.analyses.batch import sharing
from unioda.resample import budget

FEW = {"permutations": 200, "validate": 3}


def survey(seed=0, n=240):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, n))

    def rating(signal):
        return np.digitize(signal + random.normal(size=n), [-1, 0, 1]) + 1

    return pl.DataFrame(
        {
            "p": rating(a),
            "q": rating(0.2 * b),
            "r": np.where(random.random(n) < 0.1, 9, rating(a - b)),
            "a": 1000 + a,
            "b": np.where(random.random(n) < 0.1, np.nan, b),
            "twice": 2 * (1000 + a),
            "kind": random.choice(list("xyz"), n),
            "site": random.choice(["north", "south"], n),
            "w": random.uniform(0.5, 30, n),
            "times": random.integers(0, 3, n),
        }
    )


def assert_is_fit(record, model):
    assert record["error"] is None
    assert (record["n"], record["dropped"]) == (model.n, model.dropped)
    assert record["terms"] == list(model.regression.terms)
    assert record["classes"] == list(model.rule.classes)
    # A shared factorisation rounds differently.
    assert record["cutpoints"] == pytest.approx(model.rule.cutpoints, abs=1e-9)
    assert record["r2"] == pytest.approx(model.regression.r2, abs=1e-10)
    assert record["ess"] == model.training.ess
    assert record["validated_ess"] == model.validation.ess
    assert record["standard_validated_ess"] == model.standard.validation.ess
    assert record["gain_lower"] == model.gain.lower
    assert record["p_value"] == model.significance.p_value


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w"},
        {"counts": "times", "objective": "mae"},
        {"weights": survey()["w"].to_numpy(), "counts": "times"},
        {"estimator": "huber", "permutations": 30},
        {"select": "stepwise", "permutations": 30},
        {"validate": survey(1)},
    ],
    ids=",".join,
)
def test_each_row_is_what_fit_finds(options):
    data, options = survey(), FEW | {"missing": {"r": [9]}} | options
    sides = ["~ a + b + twice + kind", "0 + a + b"]
    found = unioda.fit_many(sides, data, outcomes=["p", "q", "r"], adjust=None, **options)
    assert found["outcome"].to_list() == ["p", "q", "r"] * 2
    for record in found.to_dicts():
        assert_is_fit(record, unioda.fit(record["formula"], data, **options))


def test_groups_have_their_own_rows_weights_and_hold_out():
    data, held = survey(), survey(1)
    options = {"permutations": 99, "adjust": None}
    found = unioda.fit_many(
        "p ~ a", data, by=["site", "kind"], weights="w", validate=held, **options
    )
    assert found.height == 6
    for record in found.to_dicts():
        key = {name: record[name] for name in ("site", "kind")}
        rows = data.filter(**key)
        model = unioda.fit("p ~ a", rows, weights="w", validate=held.filter(**key), permutations=99)
        assert_is_fit(record, model)
    named, given = (
        unioda.fit_many("p ~ a", data, by="site", weights=own, **options)
        for own in ("w", data["w"])
    )
    assert named.equals(given)


def test_outcomes_with_the_same_rows_share_one_design_and_one_factorisation(monkeypatch):
    calls = []
    for module, name in ((sharing, "build_design"), (scores, "least_squares")):
        call = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *given, call=call, **more: calls.append(call) or call(*given, **more),
        )
    formulas = ["p ~ a + b", "r ~ a + b", "q ~ a+b", "p ~ a"]
    unioda.fit_many(formulas, survey(), missing=[9], **FEW)
    assert len(calls) == 2 * 3


def test_a_dot_leaves_out_the_other_outcomes_and_the_groups():
    data = survey().select("p", "r", "a", "kind", "site", "w")
    options = {"by": "site", "weights": "w", "missing": {"r": [9], "site": ["?"]}} | FEW
    found = unioda.fit_many("~ .", data, outcomes=["p", "r"], **options)
    assert found["terms"].to_list() == [["a", "kind"]] * 4


def test_a_pandas_categorical_stays_categorical():
    import pandas as pd

    data = pd.DataFrame(survey().to_dict(as_series=False)).astype({"times": "category"})
    record = unioda.fit_many("p ~ a + times", data, by="site", adjust=None, **FEW).to_dicts()[0]
    assert_is_fit(record, unioda.fit("p ~ a + times", data[data.site == "north"], **FEW))


def test_a_model_that_fails_gets_its_reason_and_the_rest_go_on():
    data = survey().with_columns(flat=1, yes=pl.col("p") > 2)
    found = unioda.fit_many(["flat ~ a", "p ~ a", "b ~ a", "yes ~ a", "a ~ a"], data, **FEW)
    errors = found["error"].to_list()
    assert "one level" in errors[0]
    assert "looks continuous" in errors[2]
    assert "both sides" in errors[4]
    assert found["p_adjusted"].to_list() == [None, 2 / 201, None, 2 / 201, None]
    assert found["classes"].to_list()[1::2] == [["1", "2", "3", "4"], ["False", "True"]]


@pytest.mark.parametrize("adjust", ["holm", "sidak", "fdr"])
def test_a_large_batch_shares_the_budget_and_its_leaders_get_more(adjust, monkeypatch):
    monkeypatch.setattr(budget, "TEST_BUDGET", 5e6)
    random = np.random.default_rng(2)
    data = survey().with_columns(**{f"n{at}": random.normal(size=240) for at in range(19)})
    formulas = ["p ~ a", *(f"p ~ n{at}" for at in range(19))]
    found = unioda.fit_many(formulas, data, adjust=adjust, validate=None)
    assert found["permutations"].median() < 1000
    assert found["permutations"][0] >= 2 * 20 / 0.05
    assert found["p_adjusted"][0] <= 0.025 < found["p_adjusted"][1:].min()


@pytest.mark.parametrize(
    ("formulas", "options", "message"),
    [
        ([], {}, "nothing to fit"),
        (["p ~ a", "p ~ knid"], {}, "Did you mean 'kind'"),
        (["p ~ a", "p ~ (a"], {}, "formula"),
        ("p ~ a", {"outcomes": ["q"]}, "right side alone"),
        ("p ~ a", {"adjust": "westfall-young"}, "not known"),
        ("p ~ a", {"by": "sight"}, "Did you mean 'site'"),
        ("p ~ a", {"weights": [1, 2]}, "lengths must be equal"),
        ("p ~ a", {"min_size": 0}, "min_size"),
        ("p ~ a", {"estimator": "hubber"}, "Did you mean 'huber'"),
        ("p ~ a", {"executor": "dask"}, "Dask Client"),
    ],
)
def test_bad_options_are_refused_at_once(formulas, options, message):
    with pytest.raises(InputError, match=message):
        unioda.fit_many(formulas, survey(), **options)


@pytest.mark.parametrize("estimator", ["ols", "huber"])
@pytest.mark.parametrize("design", [{"clusters": "site", "strata": "region"}, {"strata": "region"}])
def test_a_group_is_a_subpopulation_of_the_design(design, estimator):
    rng = np.random.default_rng(0)
    site, (x, noise) = np.arange(480) // 20, rng.normal(size=(2, 480))
    y = np.digitize(x * (site // 8) + noise, [-0.5, 0.5])
    data = pl.DataFrame({"y": y, "x": x, "site": site, "region": site // 8, "half": site % 2})
    options = {"estimator": estimator, "permutations": 0, "validate": None, **design}
    model = unioda.fit_many("y ~ x", data, by="half", models=True, **options)["model"][1]
    zero_outside = unioda.fit("y ~ x", data, weights="half", **options)
    alone = unioda.fit("y ~ x", data.filter(half=1), **options)
    error = model.regression.std_errors[1]
    assert error == pytest.approx(zero_outside.regression.std_errors[1], rel=1e-6)
    assert error > 1.01 * alone.regression.std_errors[1]


def test_a_worker_is_sent_only_its_group():
    sizes = []

    class Measuring(ThreadPoolExecutor):
        def submit(self, function, tasks, job, shared, *rest):
            sizes.extend(len(pickle.dumps((task, shared))) for task in tasks)
            return super().submit(function, tasks, job, shared, *rest)

    data = survey(n=8000).select("p", "q", group=np.arange(8000) % 10)
    options = {"by": "group", "weights": np.ones(8000), "permutations": 0, "validate": None}
    with Measuring(1) as executor:
        table = unioda.fit_many("p ~ q", data, executor=executor, **options)
    assert table.equals(unioda.fit_many("p ~ q", data, **options))
    assert max(sizes) < data.estimated_size() / 5
