"""The forms in which a table reaches a call."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    write: Callable
    """From a frame and an empty folder, to the `data` of a call."""
    kind: str = "path"
    """Either "path", "frame" for what scikit-learn takes, or "object"."""
    stored: Callable = lambda frame: frame
    """From a frame to what this source can hold of it. The call must agree with that frame."""
    has_types: bool = True
    keeps_order: bool = True
    streamed: bool = False


def _plain_types(frame, keep=cs.empty()):  # noqa: B008
    """Categories and dates as text, and Float32 as the decimals that it prints."""
    return frame.with_columns(
        ((cs.enum() | cs.categorical() | cs.temporal()) - keep).cast(pl.String),
        (cs.by_dtype(pl.Float32) - keep).cast(pl.String).cast(pl.Float64),
    )


def _midnights(frame):
    """pandas and workbooks have one type for dates and datetimes."""
    return frame.cast({pl.Date: pl.Datetime})


def _codes(series):
    """The code of each label, if the column has value labels."""
    last = series.dtype.categories[-1] if series.dtype == pl.Enum else ""
    return json.loads(last[len("<codes ") : -1]) if last.startswith("<codes") else None


def _spss_types(frame):
    labelled = cs.by_name([series.name for series in frame if _codes(series)])
    frame = _plain_types(frame, keep=labelled | cs.date())
    return frame.with_columns(cs.boolean().cast(pl.Int64))


def _labelled_file(write, name):
    def labelled_file(frame, folder):
        codes = {series.name: _codes(series) for series in frame if _codes(series)}
        coded = frame.with_columns(
            pl.col(column).cast(pl.String).replace_strict(code) for column, code in codes.items()
        )
        labels = {column: {n: text for text, n in code.items()} for column, code in codes.items()}
        write(coded, str(folder / name), variable_value_labels=labels)
        return folder / name

    return labelled_file


def _file(method, name, **options):
    def file(frame, folder):
        getattr(frame, method)(folder / name, **options)
        return folder / name

    return file


def _parquet_files(frame, folder, names):
    paths = [folder / name for name in names]
    for path, part in zip(paths, frame.iter_slices(len(frame) // len(paths)), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        part.write_parquet(path)
    return paths


def _folder(*names, given="."):
    def folder_of_files(frame, folder):
        _parquet_files(frame, folder, names)
        return folder / given

    return folder_of_files


def _folder_with_link(frame, folder):
    _parquet_files(frame, folder, ["table/part=1/a.parquet", "elsewhere/a.parquet"])
    (folder / "table/part=2").symlink_to(folder / "elsewhere", target_is_directory=True)
    return folder / "table"


def _partitions(frame, folder):
    """As pyarrow and Spark write them, with `v` in the names of the folders alone."""
    pq.write_to_dataset(frame.to_arrow(), folder, partition_cols=["v"])
    return folder


def _partition_types(frame):
    return _plain_types(frame, keep=cs.exclude("v"))


def _polars_partitions(frame, folder):
    frame.write_parquet(folder, partition_by="v")
    return folder


def _pandas(frame):
    """The order of a pandas categorical is a declared one, and by default pandas sorts it."""
    unordered = dict.fromkeys(frame.select(cs.categorical()).columns, "category")
    return frame.cast({pl.Categorical: pl.String}).to_pandas().astype(unordered)


def _arrow_chunks(frame, _):
    """Each chunk declares only the categories that it uses, and the first lacks the middle one."""
    has_middle = pl.any_horizontal(pl.col("y", "v").cast(pl.String).eq_missing("mid"))
    chunks = []
    for part in frame.remove(has_middle), frame.filter(has_middle):
        columns = {}
        for series in part:
            columns[series.name] = series.to_arrow()
            if series.dtype == pl.Enum:
                declared = series.dtype.categories.to_list()
                used = [label for label in declared if label != "mid" or chunks]
                places = series.cast(pl.String).cast(pl.Enum(used)).to_physical().to_arrow()
                columns[series.name] = pa.DictionaryArray.from_arrays(places, used, ordered=True)
        chunks.append(pa.table(columns))
    return pa.concat_tables(chunks)


_TEXT = {"stored": _plain_types, "has_types": False}
_TWO_FILES = _folder("a.parquet", "b.parquet")

SOURCES = [
    Source("polars", lambda frame, _: pl.concat(frame.iter_slices(40), rechunk=False), "frame"),
    Source("lazy frame", lambda frame, _: frame.lazy(), "object"),
    Source(
        "pandas",
        lambda frame, _: _pandas(frame).set_axis(range(len(frame), 0, -1)),
        "frame",
        stored=_midnights,
    ),
    Source(
        "nullable pandas",
        lambda frame, _: _pandas(frame).convert_dtypes(),
        "frame",
        stored=_midnights,
    ),
    Source("Arrow chunks", _arrow_chunks, "object", keeps_order=False),
    Source(
        "dict of lists",
        lambda frame, _: frame.to_dict(as_series=False),
        "object",
        stored=lambda frame: _plain_types(frame, keep=cs.temporal()),
    ),
    Source("CSV", _file("write_csv", "table.csv"), **_TEXT),
    Source(
        "European CSV", _file("write_csv", "table.csv", separator=";", decimal_comma=True), **_TEXT
    ),
    Source(
        "workbook",
        _file("write_excel", "table.xlsx"),
        has_types=False,
        stored=lambda frame: _midnights(_plain_types(frame, keep=cs.date())),
    ),
    Source("SPSS", _labelled_file(pyreadstat.write_sav, "table.sav"), stored=_spss_types),
    Source("Arrow file", _file("write_ipc", "table.arrow")),
    Source("Parquet file", _file("write_parquet", "table.parquet")),
    Source("Parquet folder", _folder("000000_0", "a.parquet", "b.parquet.gzip")),
    Source("Parquet pattern", _folder("a.parquet", "b.parquet/part-0.parquet", given="*.parquet")),
    Source("linked partition", _folder_with_link),
    Source("partitions", _partitions, stored=_partition_types, keeps_order=False),
    Source("polars partitions", _polars_partitions, keeps_order=False),
    Source("streamed lazy frame", lambda frame, _: frame.lazy(), "object", streamed=True),
    Source("streamed folder", _TWO_FILES, streamed=True),
]
