import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda._core import fisher_p


def figures(performance):
    cases = performance.unweighted
    return {
        "confusion": cases.confusion.tolist(),
        "pac": list(cases.sensitivity),
        "pv": list(cases.predictive_value),
        "overall_pac": cases.accuracy,
        "mean_pac": np.mean(cases.sensitivity),
        "ess": cases.ess,
        "esp": cases.esp,
        "weighted_ess": performance.ess,
        "weighted_esp": performance.esp,
        "weighted_correct": performance.correct.tolist(),
    }


@pytest.mark.parametrize("number", range(26))
def test_published_results_are_reproduced(reference, number):
    case = json.loads((reference / "oda" / "cases.json").read_text())[number]
    options, expected = case["options"], dict(case["expected"])
    found = unioda.oda(
        case["attribute"],
        case["outcome"],
        data=reference / "oda" / case["data"],
        categorical=options["categorical"],
        direction=options["direction"] or "any",
        degenerate=options["degenerate"],
        objective="return" if options["weights"] else "ess" if options["priors"] else "accuracy",
        weights=options["weights"],
        missing=options["missing"],
        validate="loo",
        permutations=25_000,
    )
    assert found.n == expected.pop("n", found.n)
    if "mapping" in expected:
        assert {str(k): v for k, v in found.rule.mapping.items()} == expected.pop("mapping")
    if "cutpoints" in expected:
        assert found.rule.cutpoints == pytest.approx(expected.pop("cutpoints"), abs=5e-4)
        assert list(found.rule.classes) == expected.pop("classes")
    p_value, runs = found.significance.p_value, expected.pop("monte_carlo_iterations", 25_000)
    assert p_value <= expected.pop("monte_carlo_p_below", 1)
    theirs = expected.pop("monte_carlo_p", p_value)
    variance = p_value * (1 - p_value) * (1 / runs + 1 / 25_000)
    assert abs(p_value - theirs) <= 4 * variance**0.5 + 1e-12
    ours = figures(found.training) | {f"loo_{k}": v for k, v in figures(found.validation).items()}
    if "loo_fisher_p" in expected.keys() - case.get("known_mismatch", []):
        exact = fisher_p(found.validation.unweighted.confusion)
        assert exact == pytest.approx(expected.pop("loo_fisher_p"), abs=1e-6)
    tolerance = 0.0051 if "MegaODA" in case["source"] else 0.1
    for name in expected.keys() - case.get("known_mismatch", []):
        assert np.array(ours[name]) == pytest.approx(np.array(expected[name]), abs=tolerance), name


@pytest.mark.parametrize(
    ("totals", "correct", "ess"),
    [
        ([12, 13, 20, 36, 79, 183, 444], [0, 0, 1, 11, 31, 113, 254], 15.6),
        ([12, 13, 20, 36, 79, 183, 444], [8, 11, 1, 13, 29, 84, 270], 39.3),
        ([16, 61, 316, 269, 112], [0, 1, 146, 166, 0], 2.4),
        ([16, 61, 316, 269, 112], [9, 15, 76, 21, 84], 21.9),
        ([42, 45, 52, 60, 70, 92, 89, 69, 60, 50], [0, 0, 1, 4, 21, 44, 19, 0, 0, 0], 0.86),
        ([42, 45, 52, 60, 70, 92, 89, 69, 60, 50], [14, 17, 17, 3, 14, 15, 7, 14, 14, 2], 11.18),
    ],
)
def test_the_ess_values_of_yarnold_bryant_and_soltysik_follow_from_their_counts(
    totals, correct, ess
):
    levels = list(range(len(totals)))
    counts = [*correct, *np.subtract(totals, correct)]
    found = unioda.evaluate(levels * 2, levels + levels[1:] + [0], counts=counts)
    assert found.ess == pytest.approx(ess, abs=0.05)


def test_evaluate_agrees_with_scikit_learn():
    from sklearn import metrics

    random = np.random.default_rng(0)
    actual, predicted, weights = *random.integers(1, 5, (2, 200)), random.uniform(size=200)
    found, options = unioda.evaluate(actual, predicted, weights=weights), {"sample_weight": weights}
    assert found.confusion == pytest.approx(metrics.confusion_matrix(actual, predicted, **options))
    assert found.ess == pytest.approx(
        100 * metrics.balanced_accuracy_score(actual, predicted, adjusted=True, **options)
    )
    assert found.kappa == pytest.approx(
        metrics.cohen_kappa_score(actual, predicted, weights="quadratic", **options)
    )
    assert found.mae == pytest.approx(metrics.mean_absolute_error(actual, predicted, **options))
    assert found.unweighted.accuracy == pytest.approx(100 * np.mean(actual == predicted))


def test_evaluate_reports_what_it_cannot_measure():
    found = unioda.evaluate([2, 2, 2, None], [2, 2, 3, 1], levels=[1, 2, 3])
    assert (found.sensitivity, found.ess, found.dropped) == (
        (None, pytest.approx(200 / 3), None),
        None,
        1,
    )
    assert unioda.evaluate(["b", "a"], ["a", "a"]).mae is None
    with pytest.raises(InputError, match="looks like scores"):
        unioda.evaluate([1, 2, 1], [1.2, 1.9, 0.7])


def test_d_and_strength_follow_from_ess():
    found = unioda.evaluate([0, 0, 1, 1], [0, 1, 1, 1])
    assert (found.ess, found.d, found.strength) == (50, 2, "relatively strong")


@pytest.mark.parametrize(
    "labels",
    [[0, 1, 2], [10, 20, 30], pl.Series(["lo", "mid", "hi"], dtype=pl.Enum(["lo", "mid", "hi"]))],
)
def test_predictions_keep_the_labels_and_the_gaps(labels):
    predicted = unioda.cutpoints([1, 2, 3], labels).predict([1, np.nan, None, 4])
    assert predicted.to_list() == [labels[0], None, None, labels[2]]
    assert predicted.dtype == pl.Series(labels).dtype


def test_text_is_categorical_and_an_enum_is_ordered():
    text = ["lo", "mid", "hi"] * 4
    outcome = ["no", "yes", "no"] * 4
    free = unioda.oda(text, outcome)
    assert free.rule.mapping == {"hi": "no", "lo": "no", "mid": "yes"}
    with pytest.raises(InputError, match="'west'"):
        free.predict(["lo", "west"])
    ordered = unioda.oda(pl.Series(text, dtype=pl.Enum(text[:3])), outcome)
    assert ordered.training.ess == 50
    assert ordered.predict(["lo", "hi", None]).to_list() == ["no", "yes", None]


def test_a_given_mapping_is_tested_as_it_stands():
    from scipy import stats

    table = pd.DataFrame({"ill": [9, 4], "well": [3, 10]}, index=["exposed", "spared"])
    found = unioda.oda(
        table, direction={"exposed": "ill", "spared": "well"}, permutations=10**8 // 1000
    )
    expected = stats.fisher_exact(table, alternative="greater").pvalue
    assert found.significance.p_value == pytest.approx(expected, abs=0.002)


def test_missing_codes_are_dropped_counted_and_remembered():
    data = {"x": [1, 2, 3, 4, -9, 6, 7], "y": [1, 1, 2, 2, 3, 3, 99]}
    found = unioda.oda("x", "y", data=data, missing={"x": [-9], "y": [99]}, levels=[1, 2, 3, 4])
    assert (found.n, found.dropped) == (5, 2)
    assert "left out: 4." in found.notes[0]
    assert pickle.loads(pickle.dumps(found)).predict(data).to_list() == [1, 1, 2, 2, None, 3, 3]


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        (lambda d: unioda.oda(pd.crosstab(d.x, d.y, margins=True)), "totals"),
        (lambda d: unioda.oda(d, "x", "y"), "by name"),
        (lambda d: unioda.oda("y ~ x", data=d), "no formula"),
        (lambda d: unioda.oda(d.x, d.y, random_state=1), "'seed'"),
        (lambda d: unioda.evaluate(d.y, d.y.sort_values()), "different orders"),
        (lambda d: unioda.evaluate(d.y, d.x / 3), "looks like scores"),
    ],
)
def test_common_slips_are_caught(slip, cause):
    with pytest.raises(InputError, match=cause):
        slip(pd.DataFrame({"x": [1, 2, 1, 2, 2], "y": [3, 1, 2, 2, 3]}))
