"""What an executor adds to many small models, in processor time over all its processes."""

import importlib.util
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import polars as pl

import unioda
from harness import megabytes, row
from large import BARE, table

GROUPS, ROWS = 1_000, 40


def large_groups(client: Any, rows: int = 6_000_000, groups: int = 20) -> None:
    """Prints the peak memory of the workers while they fit a large table's groups."""
    data = table(rows, 10).with_columns(group=pl.int_range(rows) % groups)
    start = time.perf_counter()
    fits = unioda.fit_many("y ~ .", data, by="group", executor=client, **BARE)
    assert fits["n"].sum() == rows
    peak = max(client.run(megabytes, "VmHWM").values())
    note = (
        f"a worker's peak is {peak:,.0f} MB, and the table has {data.estimated_size() / 1e6:,.0f}"
    )
    row(
        f"fit_many on Dask, {rows:,} x 10 in {groups} groups",
        time.perf_counter() - start,
        note=note,
    )


def main() -> None:
    random = np.random.default_rng(0)
    y = np.tile(np.arange(ROWS) % 3, GROUPS)
    data = pl.DataFrame({"y": y, "x": y + random.normal(size=len(y))}).with_columns(
        group=pl.int_range(pl.len()) // ROWS
    )
    options: dict[str, Any] = {"by": "group", "permutations": 0, "validate": None, "threads": 1}

    def seconds(executor: Any = None, elsewhere: Any = float) -> float:
        unioda.fit_many("y ~ x", data[: 20 * ROWS], executor=executor, **options)
        before = time.process_time() + elsewhere()
        unioda.fit_many("y ~ x", data, executor=executor, **options)
        return time.process_time() + elsewhere() - before

    alone, job = seconds(), f"fit_many, {GROUPS:,} groups of {ROWS}, processor time"
    with ThreadPoolExecutor(2) as threads:
        row(f"{job}, threads", seconds(threads), "no executor", alone)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        spent = seconds(pool, lambda: pool.submit(time.process_time).result())
        row("  a process", spent, "no executor", alone)
    if not importlib.util.find_spec("distributed"):
        print("skipped: distributed is not installed")
        return
    from distributed import Client

    with Client(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1.2GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as client:
        spent = seconds(client, lambda: sum(client.run(time.process_time).values()))
        row("  Dask, two workers", spent, "no executor", alone)
        large_groups(client)


if __name__ == "__main__":
    main()
