"""Codes for no answer either take effect or are refused."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import unioda
from unioda import InputError
from unioda.data.strays import check_quantity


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
def test_a_code_takes_effect_behind_its_label(spss, missing):
    frame = unioda.read(spss)
    bare = {"missing": missing, "permutations": 0, "validate": None}
    assert unioda.fit("trust ~ score", frame, **bare).n == 30
    assert unioda.ols("score ~ trust", frame, missing=missing).n == 30
    assert unioda.oda("trust", "sex", data=frame, **bare).n == 30


def test_codes_stay_with_a_column_through_polars_and_pandas(spss):
    frame = unioda.read(spss)
    for data, missing in (
        (spss, [9]),
        (unioda.read(spss, missing=[9]), [9]),
        (frame, ["No answer"]),
        (frame.rename({"trust": "q"}).with_columns(trust="q"), [9]),
        (frame.to_pandas(), {"trust": [9]}),
        (frame.filter(pl.col("trust") != "No answer"), [9]),
    ):
        assert unioda.ols("score ~ trust + sex", data, missing=missing).n == 30


def test_reading_a_file_has_no_effect_on_a_later_call(spss):
    scale = ["Low", "Some", "High", "No answer"]
    data = pl.DataFrame({"trust": pl.Series(scale * 3, dtype=pl.Enum(scale)), "y": [1, 2] * 6})
    options = {"data": data, "missing": [3], "permutations": 0, "validate": None}
    assert unioda.oda("trust", "y", **options).n == 12
    unioda.read(spss)
    assert unioda.oda("trust", "y", **options).n == 12


def test_a_code_named_for_a_pandas_categorical_of_words_is_refused(spss):
    frame = pd.read_spss(spss)
    with pytest.raises(InputError, match="labels in place of codes"):
        unioda.ols("score ~ trust", frame, missing={"trust": [9]})
    assert unioda.ols("score ~ trust", frame, missing={"trust": ["No answer"]}).n == 30


def test_a_regression_predicts_the_labelled_file_that_it_was_fitted_to(spss):
    fit = unioda.ols("score ~ trust", spss, missing=[9])
    assert fit.predict(spss)["predicted"].null_count() == 10


def test_a_labelled_code_far_from_a_measurement_needs_declaring(spss):
    for data in spss, unioda.read(spss):
        with pytest.raises(InputError, match="999 = Refused"):
            unioda.ols("score ~ age", data)
    assert unioda.ols("score ~ age", spss, missing=[999]).n == 39
    assert unioda.ols("score ~ age", spss, missing={"age": []}).n == 40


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


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 1, 2, 2, 3, 3, 99], "99"),
        ([0, 1, 0, 1, 0, 98, 99], "98, 99"),
        ([-9, 18, 19, 20, 55, 56, 90], "-9"),
        ([1.5, 2.25, 3, 2, 1, 4, 999.9], "999.9"),
    ],
)
def test_a_code_in_a_predictor_is_asked_about_in_every_call(values, codes):
    data = {"y": [1, 1, 2, 1, 2, 2, 1], "x": values}
    bare = {"permutations": 0, "validate": None}
    for call in (
        lambda **more: unioda.ols("y ~ x", data, **more),
        lambda **more: unioda.ols("x ~ y", data, **more),
        lambda **more: unioda.fit("y ~ x", data, **bare, **more),
        lambda **more: unioda.oda("x", "y", data=data, **bare, **more),
    ):
        with pytest.raises(InputError, match=rf"missing=\[{codes}\]"):
            call()
        assert call(missing={"x": []}).n == 7
    assert f"missing=[{codes}]" in unioda.screen(data, "y", **bare)["error"][0]


@pytest.mark.parametrize(
    "values",
    [
        [18, 30, 45, 61, 80, 90, 99],
        [1, 1, 2, 2, 3, 3, 140],
        [-9, -6, -2, 0, 1, 3, 8],
        [0, 99] * 3 + [0],
    ],
)
def test_a_wide_or_skewed_predictor_is_not_taken_for_codes(values):
    assert unioda.ols("y ~ x", {"y": [1, 1, 2, 1, 2, 2, 1], "x": values}).n == 7


def test_a_rare_unlabelled_level_after_a_gap_gets_a_note():
    def notes(y, **options):
        model = unioda.fit("y ~ x", {"y": y, "x": range(len(y))}, permutations=0, **options)
        return " ".join(model.notes)

    scale = [1, 2, 3, 4, 5] * 8
    assert "rare level after a gap in its scale: 8" in notes([*scale, 8, 8])
    assert "gap" not in notes([*scale, 8, 8], levels=[1, 2, 3, 4, 5, 8])
    assert "gap" not in notes([*scale, *[8] * 8])


def test_the_losses_by_variable_add_up_to_the_rows():
    data = {
        "y": [1, 1, 2, 2, 1, None, None, 2, 1, 2],
        "x": [1, 2, 3, 4, 5, 6, None, None, None, 9],
        "w": [1, 1, 2, 1, 1, 1, 1, 1, 0, None],
        "n": [1, 1, 1, 1, 1, 500, 1, 3, 7, 2],
    }
    bare = {"weights": "w", "permutations": 0, "validate": None}
    found = unioda.fit("y ~ x", data, **bare).provenance
    assert (found.dropped_by, found.zero_weight) == ({"y": 2, "x": 1, "w": 1}, 1)
    result = unioda.oda("x", "y", data=data, counts="n", **bare)
    assert result.provenance.dropped_by == {"x": 4, "y": 500, "w": 2}
    assert result.n + result.dropped + result.provenance.zero_weight == sum(data["n"])


HEIGHTS = np.linspace(1.55, 1.9, 40).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (HEIGHTS, [-95]),
        (HEIGHTS, [-99, -96, -95]),
        (HEIGHTS, [-99, -98, -97, -96, -95, 999]),
        (HEIGHTS, [95]),
        (range(18, 80), [-1]),
        (np.linspace(-3, 3, 40).tolist(), [-95]),
    ],
)
def test_a_code_is_known_by_its_distance_and_sign(values, codes):
    x = [*values, *codes]
    data = {"y": np.arange(len(x)) % 2, "x": x}
    for call in (lambda: unioda.ols("y ~ x", data), lambda: unioda.tree(data, "y")):
        with pytest.raises(InputError, match=re.escape(f"missing={codes}")):
            call()
    assert unioda.ols("y ~ x", data, missing=codes).n == len(values)


def test_the_tails_of_real_quantities_are_seldom_taken_for_codes():
    random = np.random.default_rng(0)
    queried = 0
    for _ in range(100):
        for values in random.normal(50, 20, 200), 30 * random.lognormal(0, 1.5, 200):
            try:
                check_quantity(pl.Series("x", values.round()), None)
            except InputError:
                queried += 1
    assert queried <= 10


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]", "float32", "Float64"])
def test_a_code_matches_in_single_precision_beside_a_missing_value(dtype):
    values = pd.Series([1, 2, 4, 3, None, 99.9], dtype=dtype)
    data = pd.DataFrame({"y": [1, 2, 3, 4, 5, 6], "v": values})
    assert unioda.ols("y ~ v", data, missing={"v": [99.9]}).provenance.dropped_by == {"v": 2}
