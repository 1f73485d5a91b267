import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from unioda import InputError
from unioda.data.columns import categories
from unioda.data.frames import as_series
from unioda.data.levels import Outcome, encode_outcome
from unioda.export import codec


def encode(values, *args, **options):
    return encode_outcome(as_series(values, "y"), *args, **options)


@pytest.mark.parametrize(
    ("series", "values"),
    [
        (pl.Series([30, 10, 20], dtype=pl.UInt8), [10, 20, 30]),
        (pl.Series([1.5, 0.5, 1.0]), [0.5, 1, 1.5]),
        (pl.Series([3.0, 1.0, 2.0], dtype=pl.Float32), [1, 2, 3]),
        (pl.Series([True, False]), [0, 1]),
        (pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "mid", "hi"])), [1, 3]),
    ],
)
def test_labels_come_back_in_their_own_type_after_saving(series, values):
    outcome = encode(series)
    loaded = codec.decode(json.loads(json.dumps(codec.encode(outcome))), Outcome)
    assert loaded.values.tolist() == values
    decoded = loaded.decode([*outcome.codes.tolist(), -1])
    assert (decoded.dtype, decoded.to_list()) == (series.dtype, [*series, None])


def test_declared_levels_give_the_order_and_name_the_unused():
    outcome = encode(["Severe", "None", "Mild"], ["None", "Mild", "Moderate", "Severe"])
    assert outcome.levels == ("None", "Mild", "Severe")
    assert (outcome.codes.tolist(), outcome.unused) == ([2, 0, 1], ("Moderate",))
    assert encode(pd.Categorical(["b", "a"], ["b", "a"], ordered=True)).levels == ("b", "a")
    assert encode(pd.Categorical([20, 10], ordered=True)).levels == (10, 20)
    assert encode(["b", "a"], ordered=False).levels == ("a", "b")


def test_numbers_declared_out_of_order_count_as_ranks():
    outcome = encode([1, 2, 5], [5, 2, 1])
    assert (outcome.codes.tolist(), outcome.values.tolist()) == ([2, 1, 0], [1, 2, 3])


@pytest.mark.parametrize(
    ("values", "levels", "cause"),
    [
        ([1, 1, 2, 2, 3, 3, 99], None, r"missing=\[99\].*levels="),
        ([-9, 1, 2, 3, 4, 5], None, r"missing=\[-9\]"),
        ([0, 1, 99], None, r"missing=\[99\]"),
        ([1, 2, 3, 4, 5, 98, 99], None, r"missing=\[98, 99\]"),
        (np.random.default_rng(0).normal(size=30), None, "continuous"),
        (np.arange(2001), None, "limit is 2,000"),
        ([4, 4], None, "only one level"),
        ([], None, "no rows"),
        ([1, np.inf], None, "infinite"),
        ([1, None, 2], None, "missing values"),
        (["high", "low"], None, "no order"),
        (["1", "2", "3", "Refused"], None, "row 4 has 'Refused'"),
        ([1, 2, 3], [1, 2], "the value 3"),
        ([1, 2], [1, 2, 2], "each once"),
        (["a", "b"], {"a", "b"}, "no order"),
    ],
)
def test_a_bad_outcome_names_its_fault(values, levels, cause):
    with pytest.raises(InputError, match=cause):
        encode(values, levels)


def test_a_far_level_is_kept_when_declared():
    assert encode([1, 2, 3, 99], [1, 2, 3, 99]).values.tolist() == [1, 2, 3, 99]
    assert len(encode(np.arange(2000)).levels) == 2000


def test_other_rows_are_encoded_against_known_levels():
    outcome = encode([10, 20, 30])
    assert outcome.encode(pl.Series([30.0, 20.0])).tolist() == [2, 1]
    with pytest.raises(InputError, match="level 40"):
        outcome.encode(pl.Series([10, 40]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "?"])
def test_long_columns_are_coded_as_numpy_would(dtype):
    draw = np.random.default_rng(1)
    scales = [[0, 1], [1, 2, 3], [3, 7, 100], [-5, 0, 5], [0, 32767], [0, 32768], [0, 2**31]]
    scales += [[0, 1, 1.5], [-(2**63), -(2**63) + 1], [2**63 - 2, 2**63 - 1], [1, 2**32 + 1]]
    for scale in scales:
        values = np.array(scale).astype(dtype)[draw.integers(0, len(scale) - 1, 70_000)]
        values[-1] = np.array(scale).astype(dtype)[-1]
        distinct, places = np.unique(values, return_inverse=True)
        labels, codes = categories(pl.Series(values), threads=2)
        assert labels == distinct.tolist()
        assert_array_equal(codes, places)


def test_numeric_arrays_are_not_copied():
    values = np.arange(10.0)
    assert np.shares_memory(as_series(values, "x").to_numpy(), values)
