"""The ways to get predictions other than `predict` on a frame."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

import engines
import unioda
from sweep.calls import run_command


@dataclass(frozen=True, eq=False)
class Export:
    name: str
    answers: Callable | None
    """From a result, a frame and an empty folder, to the level of each row."""
    on_text: bool = False
    """Whether the table holds `v` as text, as it does after a careless import."""


def predict(result, frame):
    values = frame[result.attribute] if isinstance(result, unioda.Rule) else frame
    return result.predict(values, unseen="null").to_list()


def _saved(result, frame, folder):
    result.save(folder / "model.json")
    loaded = unioda.load(folder / "model.json")
    assert str(loaded) == str(result)
    return predict(loaded, frame)


def _pickled(result, frame, _):
    return predict(pickle.loads(pickle.dumps(result)), frame)


def _command(result, frame, folder):
    result.save(folder / "model.json")
    frame.write_parquet(folder / "new.parquet")
    files = [folder / "model.json", folder / "new.parquet"]
    run_command("predict", *files, "--unseen=null", "--output", folder / "levels.parquet")
    return pl.read_parquet(folder / "levels.parquet")["predicted"].to_list()


def _polars(result, frame, _):
    return frame.with_columns(level=result.to_polars())["level"].to_list()


def _sql(dialect):
    return lambda result, frame, _: engines.select(dialect, result.to_sql(dialect), frame)


def _sql_command(result, frame, folder):
    result.save(folder / "model.json")
    expression = run_command("sql", folder / "model.json", "--dialect=sqlite")
    return engines.select("sqlite", expression, frame)


_DIALECTS = ["sqlite", "duckdb", *(["postgres"] if engines.POSTGRES else [])]

EXPORTS = [
    Export("no export", None),
    Export("saved file", _saved),
    Export("pickle", _pickled),
    Export("unioda predict", _command),
    Export("unioda sql", _sql_command),
    Export("to_polars", _polars),
    Export("to_polars on text", _polars, on_text=True),
    # The command's SQL stands for SQLite.
    *(Export(dialect, _sql(dialect)) for dialect in _DIALECTS[1:]),
    *(Export(f"{dialect} on text", _sql(dialect), on_text=True) for dialect in _DIALECTS),
]
