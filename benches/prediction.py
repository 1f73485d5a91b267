"""Predicting one row against scikit-learn's `Ridge`, and many rows in each way that there is."""

import importlib.util
import timeit
from collections.abc import Callable
from functools import partial

import unioda
from harness import best_time, peak_memory, row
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


def main() -> None:
    one_row(10)
    one_row(100)
    many_rows()


if __name__ == "__main__":
    main()
