"""Predicting one row against scikit-learn's `Ridge`, and many rows in each way that there is."""

import importlib.util
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np

import unioda
from harness import best_time, least_time, peak_memory, row
from large import BARE, table

ROWS = 2_000_000


def each(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=200, repeat=7)) / 200


def one_row(predictors: int) -> None:
    from sklearn.linear_model import Ridge

    data = table(2000, predictors)
    x, model = data.drop("y"), unioda.fit("y ~ .", data, **BARE)
    on_arrays, on_frames = (Ridge().fit(own, data["y"]) for own in (x.to_numpy(), x.to_pandas()))
    array = each(partial(on_arrays.predict, x[:1].to_numpy()))
    frame = each(partial(on_frames.predict, x[:1].to_pandas()))
    for name, given, theirs in (
        ("a dict", x.row(0, named=True), array),
        ("a polars frame", x[:1], array),
        ("a pandas frame", x[:1].to_pandas(), frame),
    ):
        peer = "Ridge on " + ("the frame" if theirs is frame else "an array")
        row(f"one row of {predictors}, {name}", each(partial(model.predict, given)), peer, theirs)
    row("  one score to the rule", each(partial(model.rule.predict, 2.5)), "Ridge", array)


def many_rows() -> None:
    data = table(ROWS, 10)
    model = unioda.fit("y ~ .", data[:5000], **BARE)
    whole = best_time(partial(model.predict, data))
    row(f"predict, {ROWS:,} x 10", whole)
    row("  to_polars", best_time(partial(data.select, model.to_polars())), "predict", whole)
    with peak_memory() as memory:
        lazy = best_time(partial(model.predict, data.lazy()))
    row("  a lazy frame", lazy, "predict", whole, f"{memory():.0f} MB more")
    if importlib.util.find_spec("duckdb"):
        import duckdb

        query = f"SELECT sum({model.to_sql('duckdb')}) FROM cases"
        duckdb.register("cases", data.to_arrow())
        row("  to_sql in DuckDB", best_time(lambda: duckdb.sql(query).fetchall()), "predict", whole)


def flexible_exports(predictors: int, rows: int = 100_000) -> None:
    """Processor times of the exports of a flexible score that was fitted to 2,200 rows."""
    data = table(rows, predictors)
    model = unioda.fit("y ~ .", data[:2200], estimator="flexible", **BARE)
    expected = model.predict(data)
    whole = least_time(partial(model.predict, data), 3)
    row(f"flexible predict, {rows:,} x {predictors}", whole)
    row(
        "  to_polars, built and run on 50 rows",
        least_time(lambda: data[:50].select(model.to_polars()), 3),
    )
    assert data.select(model.to_polars()).to_series().equals(expected)
    row(
        "  on all the rows",
        least_time(partial(data.select, model.to_polars()), 3),
        "predict",
        whole,
    )
    if importlib.util.find_spec("duckdb"):
        import duckdb

        sql = model.to_sql("duckdb")
        database = duckdb.connect(config={"threads": 1})
        database.from_arrow(data.with_columns(expected=expected).to_arrow()).create("cases")

        def agrees() -> None:
            query = f"SELECT count_if({sql} = expected) FROM cases"
            assert database.execute(query).fetchall() == [(rows,)]

        note = f"{len(sql) / 1000:.0f} KB"
        row("  to_sql in DuckDB", least_time(agrees, 2), "predict", whole, note)


def calibration(rows: int, levels: int = 2000) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    y = (x + random.normal(size=rows)).argsort().argsort() * levels // rows
    result = unioda.oda(x, y, direction="ascending", permutations=0)
    with peak_memory() as memory:
        seconds = least_time(result.calibration, 1)
    row(f"calibration, {rows:,} rows, {levels:,} levels", seconds, note=f"{memory():.0f} MB more")


def main() -> None:
    one_row(10)
    one_row(100)
    many_rows()
    flexible_exports(5)
    flexible_exports(30)
    calibration(10_000)
    calibration(100_000)


if __name__ == "__main__":
    main()
