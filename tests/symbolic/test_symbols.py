"""Every way of writing a graph out, against NumPy on the same numbers."""

import itertools

import numpy as np
import polars as pl
import pytest

from engines import DIALECTS, select
from unioda import InputError
from unioda.symbolic import category, cut, is_null, lookup, number, text, where
from unioda.symbolic.frame import as_polars
from unioda.symbolic.row import RowFunction
from unioda.symbolic.sql import as_sql

VALUES = [-800.0, -2.0, -0.5, 0.0, 0.5, 3.0, 800.0, np.nan, None]
PAIRS = pl.DataFrame(list(itertools.product(VALUES, VALUES[1:6])), ["a", "b"], orient="row")


@pytest.fixture(params=[*DIALECTS, "polars", "row"])
def compute(request):
    def by_row(root, frame):
        found = map(RowFunction(root), frame.iter_rows(named=True))
        return [None if value is NotImplemented else value for value in found]

    def by_polars(root, frame):
        expression = as_polars(root, lambda _, series: series.cast(pl.String).cast(pl.Float64))
        return frame.lazy().select(expression).collect().to_series().to_list()

    def by_sql(root, frame):
        return select(request.param, as_sql(root, request.param), frame)

    return {"row": by_row, "polars": by_polars}.get(request.param, by_sql)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: 1 - a * b - (a - b) + -a / 3,
        lambda a, b: a / b,
        lambda a, b: np.log(a) + np.log2(b),
        lambda a, b: np.log10(a) + np.log1p(b),
        lambda a, b: np.sqrt(a) + abs(b),
        lambda a, b: np.exp(a),
        lambda a, b: a**2 + a**3 + b**-1,
        lambda a, b: a**0.5,
        lambda a, b: a**b + 0 * a,
        lambda a, b: 2**b,
        lambda a, b: np.maximum(a, 0) - np.minimum(a, b),
    ],
)
def test_arithmetic_is_numpy_s_and_null_where_that_is_undefined(compute, function):
    with np.errstate(all="ignore"):
        expected = function(*PAIRS.to_numpy().T)
    expected[~np.isfinite(expected)] = np.nan
    found = np.array(compute(function(number("a"), number("b")), PAIRS), float)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


def test_a_null_condition_gives_null_unless_it_is_asked_for(compute):
    frame, a = pl.DataFrame({"a": [0.0, 1.5, 3.0, None, np.nan]}), number("a")
    assert compute(where(a <= 1, 2, where(a <= 2, 1, 2)), frame) == [2, 1, 2, None, None]
    assert compute(where(is_null(a), 0, where(a <= 1, 2, 1)), frame) == [2, 1, 1, 0, 0]


def test_a_cut_parts_neighbouring_doubles(compute):
    cuts = np.sort(np.random.default_rng(0).normal(size=60) * 10.0 ** np.arange(-45, 15))
    scores = np.concatenate([cuts, np.nextafter(cuts, np.inf), [np.inf, -np.inf]])
    found = compute(cut(number("a"), cuts, range(61)), pl.DataFrame({"a": scores}))
    assert found == [*range(60), *range(1, 61), None, None]


@pytest.mark.parametrize("name", ["a b", 'x"y', "`", "select", "^a.*$", "*", "é'; --"])
def test_names_and_labels_stay_text(compute, name):
    labels = ["it's", "\\", "'); DROP TABLE cases; --", "ü"]
    frame = pl.DataFrame({name: [*labels, "Ü", "", None], "ab": "ü"})
    found = compute(lookup(category(name, labels), labels[::-1]), frame)
    assert found == [*labels[::-1], None, None, None]


def test_missing_codes_are_null(compute):
    frame = pl.DataFrame({"a": [1, 99, -9], "b": np.float32([99.9, 1, 2]), "c": ["x", "NA", ""]})
    assert compute(number("a", [99, "-9", "NA"]), frame) == [1, None, None]
    assert compute(number("b", [99.9]), frame) == [None, 1, 2]
    assert compute(text("c", ["NA"]), frame) == ["x", None, None]


def test_booleans_and_whole_numbers_are_doubles(compute):
    frame = pl.DataFrame({"a": [True, False, None], "b": [2, 3, 4]})
    assert compute(number("a") / number("b"), frame) == [0.5, 0, None]
    assert compute(category("a", [False, True]), frame) == [1, 0, None]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_text_in_place_of_a_number_is_never_zero(dialect):
    frame = pl.DataFrame({"a": ["1.5", "", "NA", "0", "n/a"]})
    assert select(dialect, as_sql(number("a", ["NA"]), dialect), frame) == [
        1.5,
        None,
        None,
        0,
        None,
    ]


def test_shared_parts_are_written_once_and_hide_no_column(compute):
    def twisted(a):
        value = a
        for _ in range(40):
            value = np.maximum(value * 0.5, a - value)
        return value

    frame = pl.DataFrame({f"Part{at}": [1.0, 2.0, 7.0] for at in range(250)})
    root = twisted(sum(map(number, frame.columns)) / 256)
    assert compute(root, frame) == twisted(frame.to_numpy().sum(axis=1) / 256).tolist()


def test_a_sum_of_many_terms_is_added_in_order(compute):
    factors = np.random.default_rng(0).normal(size=1200).tolist()
    found = compute(sum(factor * number("a") for factor in factors), pl.DataFrame({"a": [0.3]}))
    assert found == [np.cumsum(0.3 * np.array(factors))[-1]]


def test_a_column_that_sqlite_lacks_is_an_error():
    with pytest.raises(Exception, match="no such column"):
        select("sqlite", as_sql(text("absent"), "sqlite"), PAIRS)


def test_an_unknown_dialect_is_refused():
    with pytest.raises(InputError, match="Did you mean 'postgres'"):
        as_sql(number("a"), "postgresql")
