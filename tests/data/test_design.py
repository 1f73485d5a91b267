import json

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import unioda
from unioda import InputError
from unioda.data.design import build_design, design_from_spec, learn_spec
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.export.codec import decode


@pytest.fixture(scope="module")
def table():
    draw = np.random.default_rng(0)
    return {
        "y": draw.integers(1, 6, 200),
        "a": draw.random(200) + 1,
        "b": draw.normal(size=200),
        "g": draw.choice(["north", "south", "east"], 200),
        "h": draw.integers(0, 3, 200) * 5,
        "t": draw.random(200) > 0.5,
    }


FORMULAS = [
    "y ~ a + b + g + t",
    "y ~ a * g + C(h)",
    "y ~ g * C(h) * t",
    "y ~ a:g",
    "y ~ a:g + a:C(h)",
    "y ~ g + g:C(h)",
    "y ~ a + g + C(h) - 1",
    "y ~ (a + b + g)**2",
    "y ~ np.log(a) + I(b**2 / a) + np.sqrt(a):t",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_columns_equal_patsys(table, formula):
    ours = build_design(formula, table).x
    theirs = np.asarray(patsy.dmatrices(formula, table)[1])
    assert ours.flags.f_contiguous
    assert sorted(map(tuple, ours.T.round(12))) == sorted(map(tuple, theirs.T.round(12)))


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_saved_or_streamed_spec_rebuilds_the_matrix(table, formula):
    design = build_design(formula, table)
    spec = decode(json.loads(json.dumps(design.spec.to_dict())), Spec)
    assert spec == design.spec == learn_spec(formula, pl.LazyFrame(table))
    few = pl.DataFrame(table)[:2]
    assert_array_equal(spec.matrix(few.drop("y"))[0], design.x[:2])
    assert_array_equal(design_from_spec(spec, few).x, design.x[:2])


def test_every_kind_of_table_gives_one_design(table, tmp_path):
    frame = pl.DataFrame(table).with_columns(pl.when(pl.col("b") < 1).then(pl.col("g", "h")))
    frame.write_csv(tmp_path / "t.csv")
    frame.write_parquet(tmp_path / "t.parquet")
    lists = frame.to_dict(as_series=False)
    pandas = pd.DataFrame(lists)
    expected = build_design("y ~ . + C(h) - h", frame)
    assert expected.dropped == (table["b"] >= 1).sum()
    for data in (frame.lazy(), lists, pandas, pandas.convert_dtypes(), *tmp_path.iterdir()):
        design = build_design("y ~ . + C(h) - h", data)
        assert design.spec == expected.spec
        assert_array_equal(design.x, expected.x)


def test_declared_categories_keep_their_order():
    order = ["low", "mid", "never", "high"]
    values = ["high", "low", "mid"] * 2
    columns = ("Intercept", "g[mid]", "g[high]")
    enum = {"y": range(6), "g": pl.Series(values, dtype=pl.Enum(order))}
    pandas = pd.DataFrame({"y": range(6), "g": pd.Categorical(values, order)})
    for data in (enum, pandas):
        design = build_design("y ~ g", data)
        assert design.spec.columns == columns
        assert design.x[:3, 1:].tolist() == [[0, 1], [0, 0], [1, 0]]


def test_missing_rows_are_counted_and_weightless_ones_take_no_part():
    data = {
        "y": [1, 2, 99, 1, 2, 1, 2],
        "x": [1, 2, 3, np.nan, 99, None, 7],
        "n": [1, 2, 5, 3, 1, 0, 0],
    }
    design = build_design(
        "y ~ .", data, missing={"y": [99], "x": []}, sampling=Sampling(counts="n")
    )
    assert design.spec.columns == ("Intercept", "x")
    assert (design.rows.tolist(), design.n, design.dropped) == ([0, 1, 4], 4, 8)
    assert build_design("y ~ x", data, missing=[99]).dropped == 4


def test_prediction_keeps_a_place_for_incomplete_rows():
    spec = build_design("y ~ x", {"y": [1, 2, 3], "x": [1, 2, 4]}, missing=[-9]).spec
    x, complete = spec.matrix({"x": [1, np.nan, None, -9, 4]})
    assert complete.tolist() == [True, False, False, False, True]
    assert x[complete].tolist() == [[1, 1], [1, 4]]


def test_an_unseen_category_is_named_or_takes_the_given_means(table):
    design = build_design("y ~ a + g", table)
    new = {"y": [1, 2], "a": [5, 6], "g": ["west", "south"]}
    with pytest.raises(InputError, match=r"'g' has the category 'west'"):
        design.spec.matrix(new)
    means = design.x.mean(axis=0)
    held = design_from_spec(design.spec, new, unseen=means)
    assert held.x.tolist() == [[1, 5, *means[2:]], [1, 6, 0, 1]]
    assert held.term_cells()[0].cells.tolist() == [-1, 2]


def test_rows_and_terms_can_be_taken(table):
    design = build_design("y ~ a * g + b", table, sampling=Sampling(weights="a"))
    part = design.take(np.array([5, 2])).select(["a:g", "b"])
    assert part.spec.columns == ("Intercept", "b", "a:g[north]", "a:g[south]")
    assert part.x.flags.f_contiguous
    assert_array_equal(part.x, part.spec.matrix(table)[0][[5, 2]])
    assert_array_equal(part.weights, table["a"][[5, 2]])
    assert part.response.to_list() == table["y"][[5, 2]].tolist()


def test_cells_tell_combinations_of_categories_apart(table):
    (term,) = build_design("y ~ a + g:t", table).term_cells()
    assert len(set(zip(term.cells, table["g"], table["t"], strict=True))) == 6
    assert len(set(term.cells)) == 6


@pytest.mark.parametrize(
    ("formula", "change", "options", "cause"),
    [
        ("y ~ agee", {}, {}, "Did you mean 'age'"),
        ("y ~ age", {}, {"missing": {"agee": [1]}}, "Did you mean 'age'"),
        ("y ~ age", {"y": [], "age": []}, {}, "no rows"),
        ("y ~ age", {"age": [None] * 4}, {}, "'age' is missing in 4 of 4"),
        ("y ~ age", {"age": [1, 2]}, {}, "lengths must be equal"),
        ("y ~ age", {"age": [None, 2, np.inf, 4]}, {}, "'age' is infinite in row 3"),
        ("y ~ log(age)", {}, {}, r"log\(age\) is .* row 1, where age is 0"),
        ("y ~ age", {"age": ["1", "2", "old", "4"]}, {}, r"row 3 has 'old'.*C\(age\)"),
        ("y ~ age", {"age": [1, "2", 3, 4]}, {}, "int and str"),
        ("y ~ age", {"age": ["a"] * 4}, {}, "only one category"),
        ("y ~ age", {"age": np.arange(4).astype("M8[D]")}, {}, "type Datetime"),
        ("y ~ C(age) + log1p(age)", {}, {}, "more terms than rows"),
        ("y ~ age", {}, {"weights": [1, -1, 1, 1]}, "Row 2 has -1"),
        ("y ~ age", {}, {"weights": [1, 1]}, "2 weights for 4 rows"),
        ("y ~ age", {}, {"weights": [0] * 4}, "weight or count of zero"),
        ("y ~ age", {}, {"weights": [1, np.inf, 1, 1]}, "infinite"),
        ("y ~ age", {}, {"counts": [1, 1.5, 1, 1]}, "whole numbers"),
        ("y ~ 0", {}, {}, "no predictors"),
    ],
)
def test_bad_data_names_its_fault(formula, change, options, cause):
    sampling = Sampling(options.get("weights"), options.get("counts"))
    with pytest.raises(InputError, match=cause):
        build_design(
            formula,
            {"y": [1, 2, 1, 2], "age": [0, 1, 2, 3]} | change,
            sampling,
            missing=options.get("missing"),
        )


@pytest.mark.parametrize("form", ["{}", "${}", "{}%", "2024-01-{}"])
def test_figures_held_as_text_never_become_many_categories(form):
    data = {"y": range(200), "x": [form.format(i % 30) for i in range(200)]}
    with pytest.raises(InputError, match=r"'x' .*numbers.*C\(x\)"):
        build_design("y ~ x", data)
    assert build_design("y ~ C(x)", data).x.shape == (200, 30)


def test_any_missing_code_can_be_saved_as_json():
    data = {"y": [1, 2, 3, 4], "x": [1, 2, np.inf, 4]}
    spec = build_design("y ~ x", data, missing=[np.inf, np.nan, None]).spec
    loaded = decode(json.loads(json.dumps(spec.to_dict(), allow_nan=False)), Spec)
    assert loaded.matrix(data)[1].tolist() == [True, True, False, True]


def test_a_word_declared_missing_frees_the_numbers():
    design = build_design("y ~ x", {"y": range(4), "x": ["1", "no", "3.5", "2"]}, missing=["no"])
    assert design.x[:, 1].tolist() == [1, 3.5, 2]


@pytest.mark.parametrize(
    "damage",
    [
        {"response": "exec(y)"},
        {"factors": {"g": ["a", "a"]}},
        {"factors": {"g": [[1], [2]]}},
        {"terms": [{"factors": ["z"], "baselines": [True]}]},
        {"terms": 3},
        {"intercept": "yes"},
        {"missing": None},
    ],
)
def test_a_damaged_spec_is_refused(table, damage):
    saved = unioda.ols("y ~ g", table).to_dict()
    with pytest.raises(InputError, match="damaged"):
        unioda.Regression.from_dict(saved | {"spec": saved["spec"] | damage})


def test_a_dropped_row_keeps_its_place_in_the_sampling_design():
    data = {
        "y": [1, 2, 3, None, 5, 6, 7],
        "x": [1, 3, 2, 4, 5, 7, 6],
        "site": ["a", "a", "b", "c", None, "b", "d"],
        "w": [1, 1, 1, 1, 1, 1, 0],
        "name": [*"pqrstu", None],
    }
    design = build_design("y ~ .", data, Sampling(weights="w", clusters="site"), id="name")
    assert design.spec.columns == ("Intercept", "x")
    assert design.provenance.dropped_by == {"y": 1, "site": 1}
    assert design.units.left_out.clusters.to_list() == ["c", "d"]
    assert design.take(np.array([3, 0])).ids.to_list() == ["u", "p"]
