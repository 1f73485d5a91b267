import multiprocessing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import unioda
from unioda import InputError


@pytest.fixture
def frame():
    columns = {"y": [1, 3, 2, 5, 4, 7], "x": range(6), "g": list("ababab"), "w": [3, 1, 2, 6, 5, 4]}
    return pd.DataFrame(columns)


def test_one_case_is_predicted_from_single_values_or_a_row(frame):
    fit = unioda.ols("y ~ x + g", frame)
    for case in {"x": 3, "g": "b"}, frame.iloc[3]:
        assert fit.scores(case).tolist() == [fit.scores(frame)[3]]
    assert np.isnan(fit.scores({"x": None, "g": "b"})).tolist() == [True]


def test_weights_whose_index_is_in_another_order_are_refused(frame):
    with pytest.raises(InputError, match="same index in different orders"):
        unioda.ols("y ~ x", frame, weights=frame["w"].sort_values())
    expected = unioda.ols("y ~ x", frame, weights="w").rss
    for weights in frame["w"], frame["w"].set_axis(range(10, 16)):
        assert unioda.ols("y ~ x", frame, weights=weights).rss == expected


def test_a_column_that_is_the_index_says_so(frame):
    with pytest.raises(InputError, match="reset_index"):
        unioda.ols("y ~ g", frame.set_index("g"))


BARE = {"permutations": 0, "validate": None}
SCALE = ["low", "mid", "high"]


@pytest.fixture
def rated():
    y = pd.Categorical(["high", "low", "mid", "low", "high", "mid"] * 2, SCALE, ordered=True)
    return pd.DataFrame({"y": y, "x": [9, 1, 4, 2, 7, 6, 8, 3, 5, 5, 6, 2]})


@pytest.fixture(
    params=[
        "arrow",
        "batches",
        "duckdb",
        "parquet",
        "pyarrow",
        "feather",
        "folder",
        "pattern",
        "list",
    ]
)
def source(request, rated, tmp_path):
    """Gives the table afresh, since a stream can be read only once."""
    table = pa.Table.from_pandas(rated)
    for part in 0, 1:
        rated[6 * part :][:6].to_parquet(tmp_path / f"{part}.parquet", index=False)
    (whole := tmp_path / "_whole").mkdir()
    rated.to_parquet(whole / "a.parquet")
    rated.to_feather(whole / "a.feather")
    pyarrow.parquet.write_table(table.replace_schema_metadata(), whole / "b.parquet")
    query = "select y::text::enum('low', 'mid', 'high') as y, x from t"
    return {
        "arrow": lambda: table,
        "batches": lambda: table.to_reader(5),
        "duckdb": lambda: duckdb.connect().from_arrow(table).query("t", query),
        "parquet": lambda: whole / "a.parquet",
        "pyarrow": lambda: whole / "b.parquet",
        "feather": lambda: whole / "a.feather",
        "folder": lambda: tmp_path,
        "pattern": lambda: str(tmp_path / "*.parquet"),
        "list": lambda: [tmp_path / "0.parquet", tmp_path / "1.parquet"],
    }[request.param]


def test_every_call_opens_every_source_with_its_ordered_categories(source, rated):
    model, analysis = unioda.fit("y ~ x", rated, **BARE), unioda.oda("x", "y", data=rated, **BARE)
    assert unioda.ols("y ~ x", source()).rss == pytest.approx(model.regression.rss)
    assert unioda.fit("y ~ x", source(), **BARE).rule.levels == tuple(SCALE)
    assert unioda.screen(source(), "y", **BARE)["ess"].to_list() == [analysis.training.ess]
    assert unioda.fit_many("y ~ x", source(), **BARE)["ess"].to_list() == [model.training.ess]
    for result in model, analysis:
        assert result.predict(source()).equals(result.predict(rated))


def test_a_mapping_of_series_in_different_orders_is_refused(frame):
    with pytest.raises(InputError, match="same index in different orders"):
        unioda.ols("y ~ x", {"y": frame["y"], "x": frame["x"][::-1]})


def test_unordered_numeric_categoricals_are_categories_in_every_call():
    data = pd.DataFrame({"y": [1, 2, 1] * 3, "g": pd.Categorical([1, 2, 3] * 3, [3, 1, 2])})
    assert unioda.ols("y ~ g", data).spec.columns == ("Intercept", "g[1]", "g[2]")
    for attribute in "g", data["g"]:
        assert unioda.oda(attribute, "y", data=data, **BARE).rule.mapping == {1: 1, 2: 2, 3: 1}
    assert unioda.screen(data, "y", **BARE)["ess"].to_list() == [100]
    assert unioda.fit_many("y ~ g", data, **BARE)["ess"].to_list() == [100]
    assert unioda.fit("g ~ y", data, degenerate=True, **BARE).predict(data).dtype == pl.Int64


def test_sparse_columns_are_read_and_pandas_na_is_missing(frame):
    expected = unioda.ols("y ~ x", frame).rss
    assert unioda.ols("y ~ x", frame.astype({"x": pd.SparseDtype(int, 0)})).rss == expected
    listed = unioda.ols("y ~ x", {"y": [*frame["y"], 1], "x": [*frame["x"], pd.NA]})
    assert (listed.rss, listed.dropped) == (expected, 1)


@pytest.mark.parametrize("form", ["csv", "parquet", "named", "pandas", "read"])
def test_a_saved_index_is_not_among_the_other_columns(frame, tmp_path, form):
    table, path = frame[["y", "w"]].sort_values("w"), tmp_path / "t.csv"
    table.to_csv(path)
    data = {"csv": path, "pandas": pd.read_csv(path), "read": unioda.read(path)}.get(form)
    if data is None:
        data = path.with_suffix(".parquet")
        table.rename_axis("id" if form == "named" else None).to_parquet(data)
    model = unioda.fit("y ~ .", data, **BARE)
    assert list(model.regression.terms) == ["w"]
    assert "index is left out" in model.notes[0]
    assert unioda.screen(data, "y", direction="ascending", **BARE)["attribute"].to_list() == ["w"]


def test_a_table_with_a_log_of_deleted_rows_is_refused(frame, tmp_path):
    frame.to_parquet(tmp_path / "part.parquet")
    (tmp_path / "_delta_log").mkdir()
    for data in tmp_path, tmp_path / "*.parquet":
        with pytest.raises(InputError, match="scan_delta"):
            unioda.ols("y ~ x", data)


def test_only_folders_within_a_set_give_columns(frame, tmp_path):
    root = tmp_path / "x=30" / "set"
    root.parent.mkdir()
    frame.to_parquet(root, partition_cols=["g"], index=False)
    for data in root, root / "*" / "*.parquet":
        assert sorted(unioda.read(data).select("x", "g").rows()) == list(enumerate("ababab"))


def _attempt(data):
    try:
        return unioda.ols("y ~ x + g", data, missing=[7]).rss
    except InputError as error:
        return "spawn" in str(error)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_takes_frames_and_refuses_what_would_hang(frame, tmp_path):
    long = pl.concat([pl.DataFrame(frame)] * 2000, rechunk=False)
    long.write_csv(tmp_path / "t.csv")
    long.write_parquet(tmp_path / "t.parquet")
    sources = [long, long.lazy(), tmp_path / "t.csv", tmp_path / "t.parquet", long.to_arrow()]
    expected = [_attempt(long), True, True, True, True]
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(list(map(_attempt, sources))))
    child.start()
    try:
        assert receiver.poll(20)
        assert receiver.recv() == expected
    finally:
        child.kill()
