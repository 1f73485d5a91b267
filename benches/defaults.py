"""Calls that should answer at once, through the function, the estimator and the command line.

Times are processor times, so on two cores the wait is about half. A command runs in this process
on a CSV file, without Python's start-up. `python benches/defaults.py long` adds the jobs that take
up their whole budget, and the costly tests without their stop at p < .001.
"""

import io
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

import unioda
from harness import least_time, row
from learners import table
from regression import simulate
from unioda import cli
from unioda.resample import significance
from unioda.sklearn import OptimalTree, OptimizedRegression

BARE: dict[str, Any] = {"permutations": 0, "validate": None}
COSTLY = "ordinal", "flexible", "huber"


def command(name: str, data: pl.DataFrame, *arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        data.write_csv(path := Path(folder, "rows.csv"))

        def run() -> None:
            assert cli.main([name, str(path), *arguments]) == 0

        return least_time(run, 2)


def fitted(estimator: Any, data: pl.DataFrame) -> float:
    return least_time(partial(estimator.fit, data.drop("y"), data["y"]), 3)


def once(job: str, call: Callable[[], Any], describe: Callable[[Any], str]) -> None:
    start = time.process_time()
    result = call()
    row(job, time.process_time() - start, note=describe(result))


def resampling(result: Any) -> str:
    return f"{result.significance.permutations:,} permutations; {result.validation.description}"


def quick() -> None:
    data = table(2200, 5)
    for name in COSTLY:
        call = partial(unioda.fit, "y ~ .", data, estimator=name)
        once(f"default fit, 2,200 x 5, {name}", call, resampling)
        row("  OptimizedRegression", fitted(OptimizedRegression(estimator=name), data))
        row("  unioda fit", command("fit", data, "y ~ .", f"--estimator={name}"))
    once("default tree, 2,200 x 5", partial(unioda.tree, data, "y"), resampling)
    row("  OptimalTree", fitted(OptimalTree(), data))
    row("  unioda tree", command("tree", data, "--outcome=y"))

    data = table(4000, 1)
    exact: dict[str, Any] = {"search": "exact", "depth": 3, "min_size": 200}
    search = partial(unioda.tree, data, "y", **exact)
    row("exact depth 3, 4,000 x 1, leaves of 200", least_time(partial(search, **BARE), 3))
    once("  with its default test and validation", search, resampling)
    row("  OptimalTree", fitted(OptimalTree(**exact), data))
    flags = "--search=exact --depth=3 --min-size=200 --permutations=0 --validate=none"
    row("  unioda tree", command("tree", data, "--outcome=y", *flags.split()))

    data = simulate(1000, 40, 10)
    subsets = partial(unioda.best_subsets, "y ~ .", data, threads=1)
    row("best subsets of 40 with 10 real", least_time(subsets, 20))
    row("  unioda select", command("select", data, "y ~ .", "--threads=1"))


def waits_for_ctrl_c(call: Callable[[], object], after: float) -> float:
    """Returns the processor time from a Ctrl-C, pressed `after` so many seconds, to the end."""
    pressed = []

    def press() -> None:
        pressed.append(time.process_time())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(after, press).start()
    try:
        call()
    except KeyboardInterrupt:
        return time.process_time() - pressed[0]
    raise AssertionError("The call ended before Ctrl-C.")


def long() -> None:
    flexible = partial(unioda.fit, "y ~ .", estimator="flexible")
    once("default flexible, 2,200 x 150", partial(flexible, table(2200, 150)), resampling)
    widest = partial(flexible, table(2200, 900), permutations=999)
    waits = [waits_for_ctrl_c(widest, after) for after in (0.5, 1.5, 4)]
    row("  longest wait for Ctrl-C with 900 columns", max(waits))

    tree = unioda.tree(table(3000, 10), "y", search="exact", **BARE)
    once("bootstrap of an exact tree, 3,000 x 10", tree.bootstrap, lambda it: it.notes[0])

    groups = table(500_000, 5).with_columns(pl.col("y") // 3, group=pl.int_range(500_000) % 10_000)
    screen = partial(unioda.screen, groups, "y", by="group")
    once("screen, 5 attributes in 10,000 groups of 50", screen, lambda it: it["validation"][0])

    with patch.object(significance, "COSTLY_TEST", math.inf):
        for name in COSTLY:
            call = partial(unioda.fit, "y ~ .", table(2200, 5), estimator=name)
            once(f"default fit without the stop, 2,200 x 5, {name}", call, resampling)


if __name__ == "__main__":
    quick()
    if "long" in sys.argv[1:]:
        long()
