"""Codes for no answer either take effect or are refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import unioda
from unioda import InputError


@pytest.fixture
def spss(tmp_path):
    table = pd.DataFrame(
        {
            "trust": [1.0, 2, 3, 9] * 10,
            "age": [*range(20, 59), 999.0],
            "sex": [1.0, 2] * 5 + [2.0, 1] * 15,
            "score": np.random.default_rng(0).normal(size=40),
        }
    )
    labels = {
        "trust": {1: "Low", 2: "Some", 3: "High", 9: "No answer"},
        "age": {999: "Refused"},
        "sex": {1: "F", 2: "M"},
    }
    pyreadstat.write_sav(table, tmp_path / "survey.sav", variable_value_labels=labels)
    return tmp_path / "survey.sav"


@pytest.mark.parametrize("missing", [[9], ["9"], {"trust": [9]}])
def test_a_code_hidden_by_its_label_is_refused_with_the_label(spss, missing):
    frame = unioda.read(spss)
    for call in (
        lambda: unioda.fit("trust ~ score", frame, missing=missing),
        lambda: unioda.ols("score ~ trust", frame, missing=missing),
        lambda: unioda.oda("trust", "sex", data=frame, missing=missing),
    ):
        with pytest.raises(InputError, match=r"9 is 'No answer'.*read\(path, missing="):
            call()


def test_a_renamed_column_still_has_its_codes_checked(spss):
    with pytest.raises(InputError, match="9 is 'No answer'"):
        unioda.ols("score ~ q", unioda.read(spss).rename({"trust": "q"}), missing=[9])


def test_each_remedy_for_a_hidden_code_drops_the_rows(spss):
    frame = unioda.read(spss)
    for data, missing in (
        (spss, [9]),
        (unioda.read(spss, missing=[9]), [9]),
        (frame, ["No answer"]),
        (frame, [9, "No answer"]),
        (frame.filter(pl.col("trust") != "No answer"), [9]),
    ):
        assert unioda.ols("score ~ trust + sex", data, missing=missing).n == 30


def test_a_code_named_for_a_pandas_categorical_of_words_is_refused(spss):
    frame = pd.read_spss(spss)
    with pytest.raises(InputError, match="labels in place of codes"):
        unioda.ols("score ~ trust", frame, missing={"trust": [9]})
    assert unioda.ols("score ~ trust", frame, missing={"trust": ["No answer"]}).n == 30


def test_a_regression_predicts_the_labelled_file_that_it_was_fitted_to(spss):
    fit = unioda.ols("score ~ trust", spss, missing=[9])
    assert fit.predict(spss)["predicted"].null_count() == 10


def test_a_labelled_code_far_from_a_measurement_needs_declaring(spss):
    with pytest.raises(InputError, match="999, labelled 'Refused'"):
        unioda.ols("score ~ age", spss)
    assert unioda.ols("score ~ age", spss, missing=[999]).n == 39
    assert unioda.ols("score ~ age", unioda.read(spss)).n == 40


@pytest.mark.parametrize("codes", ["98 99", "-9,99", "98; 99", "97-99", "97:99"])
def test_several_codes_in_one_text_are_refused(anes96, codes):
    with pytest.raises(InputError, match="not one number"):
        unioda.ols("PID ~ age", anes96, missing=codes)


def test_empty_text_in_a_frame_is_missing_and_not_the_baseline():
    fit = unioda.ols("y ~ g", {"y": [1, 2, 4, 3, 9], "g": ["a", "a", "b", "b", ""]})
    assert (fit.n, fit.dropped) == (4, 1)
    assert fit.coefficients["term"].to_list() == ["Intercept", "g[b]"]
    assert np.isnan(fit.scores({"g": ["", "a"]})).tolist() == [True, False]


def test_empty_text_does_not_turn_postcodes_into_numbers():
    fit = unioda.ols("y ~ g", {"y": [1, 2, 4, 3, 9], "g": ["01", "01", "07", "07", ""]})
    assert fit.coefficients["term"].to_list() == ["Intercept", "g[07]"]


def case_counts(data, missing):
    options = {"counts": "c", "missing": missing}
    bare = options | {"permutations": 0, "validate": None}
    results = [
        unioda.ols("y ~ x", data, **options),
        unioda.fit("y ~ x", data, **bare),
        unioda.oda("x", "y", data=data, **bare),
    ]
    frames = [
        unioda.screen(data, "y", ["x"], **bare),
        unioda.fit_many("~ x", data, outcomes=["y", "z"], **bare),
    ]
    rows = [row for frame in frames for row in frame.select("n", "dropped").rows()]
    return {*rows, *((result.n, result.dropped) for result in results)}


@pytest.mark.parametrize("kind", ["frame", "spss"])
def test_codes_reach_the_counts_only_by_name(kind, tmp_path):
    data = pd.DataFrame(
        {"x": range(12), "y": [1, 2, 2] * 4, "z": [2, 1, 1] * 4, "c": [2] * 11 + [99]}
    )
    if kind == "spss":
        pyreadstat.write_sav(data, data := tmp_path / "counted.sav")
    assert case_counts(data, {"c": [99]}) == {(22, 1)}
    assert case_counts(data, [99]) == {(121, 0)}
