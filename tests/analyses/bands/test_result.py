"""What `bands` accepts, and what its result can do."""

import json
import pickle

import numpy as np
import polars as pl
import pytest

import unioda
from engines import DIALECTS, select
from unioda import InputError

QUICK = {"permutations": 99, "validate": 3}
OUTCOMES = {
    "binary": {"outcome": "ill", "objective": "iv"},
    "measured": {"outcome": "time"},
    "survival": {"outcome": "time", "event": "died"},
}


@pytest.fixture(scope="module")
def patients():
    random = np.random.default_rng(0)
    marker = random.normal(size=300).round(2)
    time = random.exponential(size=300) * np.exp(-marker)
    columns = {
        "time": time,
        "died": random.random(300) < 0.7,
        "ill": np.where(time < 1, "yes", "no"),
    }
    marker[:20] = [np.nan] * 10 + [-99] * 10
    return pl.DataFrame({"marker": marker, **columns}, nan_to_null=True)


@pytest.fixture(scope="module", params=OUTCOMES)
def result(request, patients):
    options = OUTCOMES[request.param] | QUICK
    return unioda.bands("marker", data=patients, n_bands=3, missing=[-99], **options)


def test_missing_scores_have_a_band_of_their_own(result, patients):
    bands = result.predict(patients)
    assert bands[:20].to_list() == [4] * 20
    assert np.bincount(bands)[1:].tolist() == result.table("bands")["n"].to_list()
    assert (result.n, result.dropped, result.significance.tested) == (300, 0, 280)
    assert [result.predict(score) for score in (None, result.cutpoints[0], 9)] == [4, 1, 3]
    assert result.predict([np.inf], unseen="null").to_list() == [None]


def test_a_missing_score_gets_null_if_training_had_none():
    assert unioda.bands([1, 2, 3, 4], [0, 0, 1, 1], n_bands=2).predict([None, 4]).to_list() == [
        None,
        2,
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("n_bands", [1, 3])
def test_exports_agree_with_predict(patients, dialect, n_bands):
    grades = ["low", "mid", "high"]
    grade = pl.col("marker").sign().replace_strict([-1, 0, 1], grades, return_dtype=pl.Enum(grades))
    data = patients.with_columns(grade=grade)
    for score in "marker", "grade":
        result = unioda.bands(score, "ill", data=data, n_bands=n_bands, missing=[-99], **QUICK)
        expected = result.predict(data).to_list()
        assert len(set(expected)) == result.n_bands + 1 > min(n_bands, 2)
        assert select(dialect, result.to_sql(dialect), data) == expected
        assert data.with_columns(result.to_polars())["band"].to_list() == expected


def test_saved_bands_print_predict_and_evaluate_alike(result, patients, tmp_path):
    result.save(tmp_path / "bands.json")
    for copy in unioda.load(tmp_path / "bands.json"), pickle.loads(pickle.dumps(result)):
        assert str(copy) == str(result)
        assert copy.table().equals(result.table())
        assert copy.predict(patients).equals(result.predict(patients))
        assert str(copy.evaluate(patients)) == str(result.evaluate(patients))
    assert result.evaluate(patients).value == pytest.approx(result.value)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["n_bands"] == 3


def test_a_report_leads_with_the_held_out_bands(result, tmp_path):
    result.report(tmp_path / "bands.html")
    page = (tmp_path / "bands.html").read_text("utf-8")
    assert page.index("The bands, held out") < page.index("The bands in the training rows")
    assert ("numbers at risk" in page) == (result.outcome.kind == "survival")


def test_the_bootstrap_is_narrow_at_a_step_and_wide_in_noise():
    x, noise = np.random.default_rng(1).random((2, 300))
    step, flat = (
        unioda.bands(x, y, n_bands=2, **QUICK).bootstrap(100).cutpoints.row(0, named=True)
        for y in ((x > 0.5) + noise, noise)
    )
    assert 0.47 < step["lower"] <= step["estimate"] <= step["upper"] < 0.53
    assert flat["upper"] - flat["lower"] > 0.5


def test_the_bootstrap_refuses_strata_of_one_case():
    result = unioda.bands([1, 2, 3, 4], [1, 2, 4, 8], strata=[1, 2, 3, 4], n_bands=2, **QUICK)
    with pytest.raises(InputError, match="the data itself"):
        result.bootstrap()


def test_other_codes_for_the_event_give_the_same_bands(patients):
    died = patients["died"].to_numpy()
    columns = patients["marker"][20:], patients["time"][20:]
    expected = unioda.bands(*columns, event=died[20:], n_bands=2, **QUICK).table()
    words = np.where(died, "dead", "well")
    for event, levels in (died + 1, None), (words, ["well", "dead"]):
        result = unioda.bands(*columns, event=event[20:], levels=levels, n_bands=2, **QUICK)
        assert result.table().equals(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": [5, -1, 3, 2], "event": [1, 0, 1, 1]}, "cannot be negative"),
        ({"event": [0, 1, 2, 1]}, "It needs two"),
        ({"event": [2, 2, 2, 2]}, "It needs two"),
        ({"event": [0, 0, 0, 0]}, "no events"),
        ({"event": ["a", "b", "a", "b"]}, "no order"),
        ({"outcome": [1, 1, 1, 1]}, "only one level"),
        ({"outcome": [1, 2, np.inf, 4]}, "infinite"),
        ({"outcome": ["a", "b", "c", "a"]}, "no order"),
        ({"score": ["a", "b", "c", "a"]}, "categories with no order"),
        ({"score": [np.nan] * 4}, "missing in every row"),
        ({"objective": "iv"}, "two classes"),
        ({"n_bands": 0}, "from 1 to 100"),
        ({"direction": "any"}, "not known"),
        ({"validate": ([1, 2, 3, 4], [1, 2, 4, 8])}, "are the training rows"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(InputError, match=message):
        unioda.bands(**{"score": [1, 2, 3, 4], "outcome": [1, 2, 4, 8]} | options)
