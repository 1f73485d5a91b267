"""Real databases for the tests of exported SQL.

PostgreSQL takes part if UNIODA_POSTGRES holds the connection string of a server for tests.
"""

import os
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest

POSTGRES = os.environ.get("UNIODA_POSTGRES")
DIALECTS = [
    "sqlite",
    "duckdb",
    pytest.param(
        "postgres", marks=pytest.mark.skipif(not POSTGRES, reason="UNIODA_POSTGRES is not set")
    ),
]


def select(dialect, expression, frame):
    """The value of an expression in each row of a table that holds the frame."""
    frame = frame.with_row_index("row number")
    query = f'SELECT {expression} FROM cases ORDER BY "row number"'
    if dialect == "duckdb":
        with duckdb.connect(config={"threads": 1}) as database:
            database.from_arrow(frame.to_arrow()).create("cases")
            return [value for (value,) in database.execute(query).fetchall()]
    if dialect == "postgres":
        import psycopg

        database, mark = psycopg.connect(POSTGRES), "%s"
    else:
        database, mark = sqlite3.connect(":memory:"), "?"
    columns = (f'"{name.replace(chr(34), 2 * chr(34))}"' for name in frame.columns)
    declared = ", ".join(map("{} {}".format, columns, map(_type, frame.dtypes)))
    with closing(database), closing(database.cursor()) as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE cases ({declared})")
        marks = ", ".join([mark] * frame.width)
        cursor.executemany(f"INSERT INTO cases VALUES ({marks})", frame.rows())
        return [value for (value,) in cursor.execute(query).fetchall()]


def _type(dtype):
    if dtype.is_numeric():
        return "BIGINT" if dtype.is_integer() else "DOUBLE PRECISION"
    return "BOOLEAN" if dtype == pl.Boolean else "TEXT"
