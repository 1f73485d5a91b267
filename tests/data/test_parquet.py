"""Folders of Parquet files, as other programs write them."""

import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import unioda
from unioda import InputError
from unioda.analyses.streaming import sources
from unioda.data.frames import as_frame

ROWS = pl.DataFrame({"y": [1, 1, 2, 1, 2, 2], "x": [1.0, 2, 3, 4, 5, 6]})


def write(path, rows=ROWS):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(path)


@pytest.fixture(params=["collected", "streamed"])
def fit(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(sources, "COLLECTED_VALUES", 1)
        monkeypatch.setattr(sources, "PART_ROWS", 6)
    return lambda formula, data: unioda.fit(formula, data, permutations=0, validate=None)


def test_a_linked_partition_is_read(fit, tmp_path):
    write(tmp_path / "set/wave=1/a.parquet")
    write(tmp_path / "far/a.parquet")
    (tmp_path / "set/wave=2").symlink_to(tmp_path / "far")
    assert fit("y ~ x + wave", tmp_path / "set").n == 12


@pytest.mark.parametrize(("goal", "cause"), [("gone", "nowhere"), (".", "twice"), ("a", "twice")])
def test_a_link_that_would_lose_or_repeat_rows_is_refused(tmp_path, goal, cause):
    write(tmp_path / "a/a.parquet")
    (tmp_path / "latest").symlink_to(tmp_path / goal)
    with pytest.raises(InputError, match=cause):
        unioda.read(tmp_path)


@pytest.mark.parametrize("pattern", ["*.parquet", "**/*.parquet", "*", "**"])
def test_a_pattern_takes_the_folders_that_it_matches(fit, tmp_path, pattern):
    for name in "a.parquet", "b.parquet/part-0.snappy.parquet", "b.parquet/_temporary/0.parquet":
        write(tmp_path / name)
    assert fit("y ~ x", tmp_path / pattern).n == 12


def test_files_count_by_their_content_and_odd_ones_are_named(fit, tmp_path):
    for name in "a.parquet", "000000_0", "b.parquet.gzip":
        write(tmp_path / name)
    (tmp_path / "genes.csv").write_text("PAR1,b\n1,2\n")
    model = fit("y ~ x", tmp_path)
    assert model.n == 18
    assert "left out: 'genes.csv'" in " ".join(model.notes)
    assert "included: '000000_0'" in " ".join(model.notes)
    for name in "000000_0", "*.gzip":
        assert unioda.read(tmp_path / name).equals(ROWS)
    assert unioda.read(tmp_path / "genes.csv").columns == ["PAR1", "b"]


@pytest.mark.parametrize("name", ["g", "_g", "^g$"])
@pytest.mark.parametrize(
    "values",
    [
        ["EU", "NA", None],
        ["1.1", "1.10"],
        ["01", "1"],
        ["007", "008"],
        [" a", "a", "a/b=c%"],
        ["nan", "inf"],
        [-1, 2, None],
        [1.0, 1.5],
        [True, False],
    ],
)
def test_partition_values_come_back_as_pyarrow_wrote_them(tmp_path, name, values):
    table = pa.table({"row": range(len(values)), name: values})
    folder = tmp_path / "above=1" / "set"
    pa.dataset.write_dataset(
        table, folder, format="parquet", partitioning=[name], partitioning_flavor="hive"
    )
    frame = unioda.read(folder).sort("row")
    assert frame.columns == ["row", name]
    assert [(type(v), v) for v in frame[name]] == [(type(v), v) for v in values]


def test_files_may_differ_in_their_columns(fit, tmp_path):
    parts = [
        ROWS.with_columns(pl.col("x").cast(pl.Int32), unused=pl.lit([1])),
        ROWS.select(pl.col("x") + 0.5, "y", pl.lit(1).alias("^z$"), unused=pl.lit("a")),
        ROWS,
    ]
    for number, rows in enumerate(parts):
        write(tmp_path / f"{number}.parquet", rows)
    whole = pl.concat([rows.select("y", "x") for rows in parts], how="vertical_relaxed")
    expected = fit("y ~ x", whole).regression.estimates
    assert fit("y ~ x", tmp_path).regression.estimates == pytest.approx(expected)
    assert fit("y ~ I(x * `^z$`)", tmp_path).provenance.dropped_by == {"^z$": 12}
    assert unioda.read(tmp_path, columns=["^z$"]).to_series().null_count() == 12


def chunks(*orders):
    """A table of ordered categories, with a chunk for each order that lists it backwards."""
    arrays = [
        pa.DictionaryArray.from_arrays(pa.array(range(len(order))[::-1]), order, ordered=True)
        for order in orders
    ]
    return pa.table({"^g$": pa.chunked_array(arrays)})


def sources_of(table, folder):
    yield table
    pq.write_table(table.slice(0, 0), folder / "empty.parquet")
    for number, batch in enumerate(table.to_batches()):
        pq.write_table(pa.table(batch), folder / f"arrow{number}.parquet")
        write(folder / f"polars{number}.parquet", as_frame(pa.table(batch)))
    yield folder / "arrow*"
    yield folder / "polars*"
    with pq.ParquetWriter(folder / "groups.parquet", table.schema) as writer:
        for batch in table.to_batches():
            writer.write_batch(batch)
    yield [folder / "empty.parquet", folder / "groups.parquet"]


@pytest.mark.parametrize(
    "orders", [(["low", "high"], ["low", "mid", "high"]), (["mid", "high"], ["low", "mid"])]
)
def test_ordered_categories_keep_their_order_over_chunks_and_files(tmp_path, orders):
    for data in sources_of(chunks(*orders), tmp_path):
        values = as_frame(data).to_series()
        assert values.dtype == pl.Enum(["low", "mid", "high"])
        assert values.to_list() == [label for order in orders for label in order[::-1]]


@pytest.mark.parametrize("orders", [(["a", "b"], ["b", "a"]), (["a", "b"], ["a", "c"])])
def test_an_order_that_is_contradicted_or_left_open_is_refused(tmp_path, orders):
    for data in sources_of(chunks(*orders), tmp_path):
        with pytest.raises(InputError, match="order the categories"):
            as_frame(data)
