"""A table may hold a column in another type than the fit saw. Every engine gives the same level."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import unioda
from engines import DIALECTS, select
from unioda import InputError

BARE = {"permutations": 0, "validate": None}
KINDS = {
    "model": lambda data: unioda.fit("y ~ C(v)", data, **BARE),
    "rule": lambda data: unioda.oda("v", "y", data=data, categorical=True, **BARE),
    "tree": lambda data: unioda.tree(data, "y", categorical=True, search="exact", **BARE),
}
DAYS = pl.Series([datetime(2024, 3, 30), datetime(2024, 3, 31), datetime(2024, 4, 1)])
PARIS = DAYS.dt.replace_time_zone("Europe/Paris")
DOSES = pl.Series([0.1, 0.2, 0.3])
# The values in training, the same values in the table, and the table's SQL type if it is special.
FORMS = {
    "times": (DAYS, DAYS, None),
    "times held as dates": (DAYS, DAYS.dt.date(), None),
    "dates held as times": (DAYS.dt.date(), DAYS, None),
    "dates in text held as dates": (DAYS.dt.to_string("%F"), DAYS.dt.date(), None),
    "zoned times": (PARIS, PARIS, None),
    "zoned times in another zone": (PARIS, PARIS.dt.convert_time_zone("Asia/Tokyo"), None),
    "singles": (DOSES.cast(pl.Float32), DOSES.cast(pl.Float32), None),
    "singles held as doubles": (DOSES.cast(pl.Float32), DOSES, None),
    "doubles held as singles": (DOSES, DOSES.cast(pl.Float32), None),
    "padded text": (["a ", "bb", "c "], ["a ", "bb", "c "], "CHAR(2)"),
    "text held as doubles": (["1", "2", "3.5"], [1.0, 2.0, 3.5], None),
    "numbers held as text": ([1.0, 2.0, 3.5], ["1.0", " 2", "3.50 "], None),
    "Booleans held as text": ([False, True], ["False", "TRUE"], None),
    "text held as Booleans": (["False", "True"], [False, True], None),
}


@pytest.fixture(params=[*DIALECTS, "polars", "predict", "rows"])
def levels_of(request):
    def compute(result, table, types=None):
        if request.param == "predict":
            return result.predict(table, unseen="null").to_list()
        if request.param == "rows":
            return [result.predict(row, unseen="null").item() for row in table.iter_slices(1)]
        if request.param == "polars":
            return table.select(result.to_polars()).to_series().to_list()
        return select(request.param, result.to_sql(request.param), table, types)

    return compute


def with_levels(values):
    """Each value has a level of its own, in twenty rows."""
    return pl.concat([pl.DataFrame({"v": values, "y": range(len(values))})] * 20)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_a_category_is_known_in_any_type(levels_of, kind, form):
    fitted, held, declared = FORMS[form]
    if kind == "rule" and pl.Series(fitted).dtype.is_temporal():
        fitted = pl.Series(fitted).cast(pl.String)
    table = pl.DataFrame({"v": pl.Series(held).extend_constant(None, 1)})
    levels = levels_of(KINDS[kind](with_levels(fitted)), table, declared and {"v": declared})
    assert levels[:-1] == list(range(len(held)))
    assert (levels[-1] is None) == (kind != "tree")


def test_a_number_in_text_is_not_another_category_of_text(levels_of):
    model = KINDS["model"](with_levels(["1", "1.0", "2"]))
    assert levels_of(model, pl.DataFrame({"v": ["1", "1.0", "02", "2"]})) == [0, 1, None, 2]


def stump(values, **options):
    """The first value has level 0, the second level 1, and a missing value level 2."""
    data = with_levels(pl.Series(values).extend_constant(None, 1))
    return unioda.tree(data, "y", search="exact", **BARE, **options)


@pytest.mark.parametrize(
    ("fitted", "held"),
    [
        ([False, True], ["False", "True", ""]),
        ([0.5, 1.5], ["0.5 ", " 1.5", "NA"]),
        ([0.5, 1.5], ["0.5", "1.5", "99.0"]),
        ([0.5, 1.5], [0.5, 1.5, np.nan]),
        (["1", "2"], [1.0, 2.0, 99.0]),
        (["1", "2"], [1.0, 2.0, np.nan]),
        ([date(2024, 1, 1), date(2024, 2, 1)], ["2023-05-06", "2024-01-20T08:00:00", None]),
        ([date(2024, 1, 1), date(2024, 2, 1)], [datetime(1960, 1, 9), datetime(2030, 1, 1), None]),
        (PARIS[:2], PARIS[:2].dt.convert_time_zone("UTC").extend_constant(None, 1)),
    ],
)
def test_only_a_missing_value_takes_the_missing_branch(levels_of, fitted, held):
    tree = stump(fitted, missing={"v": [99, "NA"]})
    assert levels_of(tree, pl.DataFrame({"v": held})) == [0, 1, 2]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fitted", [[0.5, 1.5], [date(2024, 1, 1), date(2024, 2, 1)]])
def test_text_that_a_tree_cannot_read_gives_null(dialect, fitted):
    tree, table = stump(fitted), pl.DataFrame({"v": ["soon", "1,5", None]})
    assert select(dialect, tree.to_sql(dialect), table) == [None, None, 2]
    assert table.select(tree.to_polars()).to_series().to_list() == [None, None, 2]
    with pytest.raises(InputError, match="'soon'"):
        tree.predict(table)


def test_infinity_gives_a_tree_no_level(levels_of):
    tree, table = stump([0.5, 1.5]), pl.DataFrame({"v": [np.inf, -np.inf, 2.0]})
    assert levels_of(tree, table) == [None, None, 1]
    with pytest.raises(InputError, match="infinite in row 1"):
        tree.predict(table)


def test_a_constant_prediction_has_a_level_for_every_row(levels_of):
    data = pl.DataFrame({"y": [0, 1, 1, 2] * 10, "v": 1.0})
    flexible = unioda.fit("y ~ v", data, estimator="flexible", degenerate=True, **BARE)
    for result in flexible, unioda.tree(data, "y", **BARE):
        assert levels_of(result, data[:5]) == [result.predict(data)[0]] * 5


def test_dates_in_a_saved_tree_stay_dates(tmp_path):
    tree = stump([date(2024, 1, 1), date(2024, 1, 4)])
    assert "v <= 2024-01-02" in tree.leaves["path"][0]
    tree.save(tmp_path / "tree.json")
    loaded = unioda.load(tmp_path / "tree.json")
    assert loaded.predict({"v": [date(2024, 1, 2), date(2024, 1, 3)]}).to_list() == [0, 1]
