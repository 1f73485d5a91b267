"""Real databases for the tests of exported SQL.

PostgreSQL takes part if UNIODA_POSTGRES holds the connection string of a server for tests.
"""

import os
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import psycopg
import pytest

POSTGRES = os.environ.get("UNIODA_POSTGRES")
DIALECTS = [
    "sqlite",
    "duckdb",
    pytest.param(
        "postgres", marks=pytest.mark.skipif(not POSTGRES, reason="UNIODA_POSTGRES is not set")
    ),
]
_TYPES = {
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Decimal: "NUMERIC",
    pl.Float32: "REAL",
    pl.Float64: "DOUBLE PRECISION",
}


def select(dialect, expression, frame, types=None):
    """The value of an expression in each row of a table that holds the frame.

    Each column has the SQL type that matches its own. `types` names others for SQLite and
    PostgreSQL, such as {"state": "CHAR(2)"}.
    """
    frame = frame.with_row_index("row number")
    query = f'SELECT {expression} FROM cases ORDER BY "row number"'
    if dialect == "duckdb":
        with duckdb.connect(config={"threads": 1}) as database:
            database.from_arrow(frame.to_arrow()).create("cases")
            return [value for (value,) in database.execute(query).fetchall()]
    if dialect == "postgres":
        database, mark = psycopg.connect(POSTGRES), "%s"
    else:
        database, mark = sqlite3.connect(":memory:"), "?"
        # SQLite has no type for dates, and by convention holds them as ISO text.
        frame = frame.with_columns(pl.selectors.temporal().cast(pl.String))
    columns = (f'"{name.replace(chr(34), 2 * chr(34))}"' for name in frame.columns)
    kinds = {name: _type(dtype) for name, dtype in frame.schema.items()} | (types or {})
    declared = ", ".join(map("{} {}".format, columns, kinds.values()))
    with closing(database), closing(database.cursor()) as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE cases ({declared})")
        marks = ", ".join([mark] * frame.width)
        cursor.executemany(f"INSERT INTO cases VALUES ({marks})", frame.rows())
        return [value for (value,) in cursor.execute(query).fetchall()]


def _type(dtype):
    if dtype == pl.Datetime:
        return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
    if dtype.is_integer():
        return "BIGINT"
    return _TYPES.get(dtype.base_type(), "TEXT")
