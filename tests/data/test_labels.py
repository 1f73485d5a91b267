"""Files from SPSS, Stata and SAS keep their codes, their labels and their types."""

import struct
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import unioda
from unioda import InputError
from unioda.data.files.labelled import catalog_labels
from unioda.data.levels import Outcome
from unioda.export.codec import decode, encode

BARE = {"permutations": 0, "validate": None}
X = [1, 2, 2, 4, 5, 6, 9, 8]


@pytest.fixture
def saved(tmp_path):
    def save(columns, suffix="sav", **options):
        path = tmp_path / f"survey.{suffix}"
        getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame(columns), path, **options)
        return path

    return save


def three_ways(path):
    frame = unioda.read(path)
    frame.write_parquet(copy := path.with_suffix(".parquet"))
    return path, frame, copy


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("y", "labels"),
    [
        ([0, 0, 1, 0, 1, 0, 1, 1], {0: "No", 1: "Yes"}),
        ([0, 0, 2, 2, 5, 5, 10, 10], {0: "Never", 10: "Always"}),
        ([0, 0, 1, 2, 2, 3, 10, 10], {0: "Never", 10: "Always"}),
    ],
)
def test_a_labelled_outcome_counts_as_its_codes(saved, suffix, y, labels):
    expected = np.polyfit(X, y, 1)[::-1]
    for data in three_ways(saved({"y": y, "x": X}, suffix, variable_value_labels={"y": labels})):
        assert unioda.ols("y ~ x", data).estimates == pytest.approx(expected)
        model = unioda.fit("y ~ x", data, **BARE)
        assert model.regression.estimates == pytest.approx(expected)
        assert model.rule.levels[0] == labels[0]
        assert model.rule.outcome.level_codes == tuple(sorted(set(y)))
        assert unioda.ols("x ~ I(y * 2)", data).estimates[1] == pytest.approx(
            np.polyfit(y, X, 1)[0] / 2
        )


def test_predictions_have_the_labelled_type_and_are_judged_by_codes(saved):
    y = [0, 0, 2, 2, 5, 5, 10, 10]
    frame = unioda.read(saved({"y": y, "x": X}, variable_value_labels={"y": {0: "a", 10: "z"}}))
    model = unioda.fit("y ~ x", frame, **BARE)
    predicted = model.predict(frame)
    assert predicted.dtype == frame["y"].dtype
    assert decode(encode(model.rule.outcome), Outcome).decode([0]).dtype == predicted.dtype
    codes = unioda.fit("y ~ x", {"y": y, "x": X}, **BARE).predict(frame)
    expected = np.abs(codes.to_numpy() - y).mean()
    for pair in (frame["y"], predicted), (frame["y"], codes), (y, predicted):
        assert unioda.evaluate(*pair).mae == pytest.approx(expected)


def test_text_counts_as_its_place_whether_or_not_every_level_has_rows():
    scale = list("abcde")
    actual, predicted = list("aabbddee"), list("abadbded")
    enums = (pl.Series(side, dtype=pl.Enum(scale)) for side in (actual, predicted))
    assert unioda.evaluate(*enums).kappa == pytest.approx(0.7027, abs=5e-5)
    expected = np.polyfit(X, [1, 1, 2, 2, 4, 4, 5, 5], 1)[::-1]
    model = unioda.fit("y ~ x", {"y": actual, "x": X}, levels=scale, **BARE)
    assert model.regression.estimates == pytest.approx(expected)
    ordered = {"y": pl.Series(actual, dtype=pl.Enum(scale)), "x": X}
    assert unioda.ols("y ~ x", ordered).estimates == pytest.approx(expected)


@pytest.mark.parametrize(("code", "label"), [(8, "Keine Angabe"), (6, "Don't know"), (-1, "k.A.")])
def test_an_undeclared_label_for_no_answer_is_asked_about(saved, code, label):
    labels = {**{n: f"Point {n}" for n in range(1, 6)}, code: label}
    path = saved({"y": [1, 2, 3, 4, 5, code, 2, 4], "x": X}, variable_value_labels={"y": labels})
    for data in three_ways(path):
        with pytest.raises(InputError, match=rf"missing=\[{code}\].*levels="):
            unioda.fit("y ~ x", data, **BARE)
        with pytest.raises(InputError, match=rf"missing=\[{code}\]"):
            unioda.ols("y ~ x", data)
        assert unioda.fit("y ~ x", data, missing={"y": [code]}, **BARE).n == 7
        assert unioda.fit("y ~ x", data, levels=sorted(labels), **BARE).n == 8


def test_labels_that_were_renamed_without_their_codes_are_refused(saved):
    path = saved({"y": [0, 1] * 4, "x": X}, variable_value_labels={"y": {0: "No", 1: "Yes"}})
    frame = unioda.read(path).to_pandas()
    frame["y"] = frame["y"].cat.rename_categories({"No": "Non"})
    with pytest.raises(InputError, match="no longer match its codes"):
        unioda.ols("y ~ x", frame)


def test_variable_labels_reach_the_result(saved):
    path = saved({"y": [0, 1] * 4, "x": X, "z": X}, column_labels={"x": "Age", "z": "Unused"})
    for data in path, unioda.read(path):
        for result in unioda.fit("y ~ x", data, **BARE), unioda.oda("x", "y", data=data, **BARE):
            assert result.provenance.variable_labels == {"x": "Age"}


def test_a_code_is_compared_at_the_stored_precision(tmp_path):
    x = np.array([1.5, 2, 3, 4, 99.9, 6], "f4")
    pd.DataFrame({"y": X[:6], "x": x}).to_stata(path := tmp_path / "a.dta", write_index=False)
    for data in three_ways(path):
        assert unioda.ols("y ~ x", data, missing=[99.9]).dropped == 1


def test_a_file_saved_under_weight_by_asks_for_its_weights(saved):
    columns = {"name": ["a long name of 3 records"] * 8, "y": [0, 1] * 4, "w": X, "x": X[::-1]}
    path = saved(columns, column_labels={"y": "Vote"}, missing_ranges={"y": [9]})
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 76, 5)
    path.write_bytes(content)
    for data in path, unioda.read(path):
        for call in (
            lambda data: unioda.ols("y ~ x", data),
            lambda data: unioda.oda("x", "y", data=data),
            lambda data: unioda.screen(data, "y", ["x"]),
            lambda data: unioda.fit_many("y ~ x", data),
        ):
            with pytest.raises(InputError, match=r"weights='w'.*counts='w'"):
                call(data)
        assert unioda.ols("y ~ x", data, counts="w").n == sum(X)
    assert unioda.ols("y ~ x", unioda.read(path, weighted=False)).n == 8


def test_labels_on_strings_are_kept_without_an_order(saved):
    labels = {"g": {"f": "Female", "m": "Male", "x": "Refused"}}
    path = saved({"y": [0, 1] * 4, "g": list("fmfmfmfx")}, variable_value_labels=labels)
    for data in three_ways(path):
        result = unioda.oda("g", "y", data=data, missing=["x"], **BARE)
        assert result.rule.mapping == {"Female": 0, "Male": 1}


def test_a_sas_format_finds_its_labels_whatever_its_width():
    catalog = {"GROUP": {1: "a"}, "$SEX": {"f": "b"}}
    found = catalog_labels({"g": "GROUP8.", "s": "$sex1", "x": "BEST12"}, catalog)
    assert found == {"g": {1: "a"}, "s": {"f": "b"}, "x": None}


@pytest.mark.parametrize("suffix", ["sav", "dta", "xport"])
def test_dates_and_times_keep_their_type(tmp_path, suffix):
    row = (date(2020, 2, 29), datetime(1950, 1, 2, 3, 4, 5), time(6, 7, 8))
    path = tmp_path / f"a.{suffix.replace('xport', 'xpt')}"
    getattr(pyreadstat, f"write_{suffix}")(pd.DataFrame([row], columns=list("abc")), path)
    assert unioda.read(path).rows() == [row]


def test_odd_dates_and_long_durations_do_not_stop_the_table(saved):
    stata = saved({"day": [0.0, 9999999]}, "dta", variable_format={"day": "%td"})
    assert unioda.read(stata)["day"].to_list() == [0, 9999999]
    assert unioda.read(stata, missing=[9999999])["day"].to_list() == [date(1960, 1, 1), None]
    spss = saved(
        {"day": [86400.0, -1], "took": [25 * 3600.0, 60]},
        variable_format={"day": "DATE11", "took": "TIME8"},
        missing_ranges={"day": [{"lo": -1.7e308, "hi": 0}]},
    )
    expected = [(date(1582, 10, 15), timedelta(hours=25)), (None, timedelta(minutes=1))]
    assert unioda.read(spss).rows() == expected


def test_an_encoding_is_known_by_any_of_its_names(saved):
    path = saved({"g": ["cafe"]})
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert unioda.read(path, encoding="latin-1").rows() == [("café",)]
