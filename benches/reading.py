"""Reading files, coding outcomes, building designs, and the command line's start-up."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import unioda
from harness import ROOT, best_time, row
from unioda.data.design import build_design
from unioda.data.levels import encode_outcome

MEGABYTES = int(os.environ.get("UNIODA_CSV_MEGABYTES", "1000"))
FORMULA = "PID ~ selfLR + ClinLR + DoleLR + age + educ + income"
SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
print(smf.ols(sys.argv[2], pandas.read_csv(sys.argv[1])).fit().summary())
"""


def survey(rows: int) -> pl.DataFrame:
    draw = np.random.default_rng(0)
    return pl.DataFrame(
        {"y": draw.integers(1, 8, rows), "region": draw.choice(["north", "south", "east"], rows)}
        | {f"q{i}": draw.integers(1, 100, rows) for i in range(4)}
        | {f"x{i}": draw.normal(size=rows).round(6) for i in range(6)}
    )


def large_csv() -> None:
    header, body = survey(100_000).write_csv().encode().split(b"\n", 1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "survey.csv")
        with path.open("wb") as file:
            file.write(header + b"\n")
            file.writelines([body] * -(-MEGABYTES * 10**6 // len(body)))
        theirs = best_time(lambda: pl.read_csv(path))
        ours = best_time(lambda: unioda.read(path))
        row(f"read, {MEGABYTES:,} MB of CSV", ours, "polars read_csv", theirs)


def arrays() -> None:
    outcome = np.random.default_rng(0).integers(1, 8, 10_000_000)
    ours = best_time(lambda: encode_outcome(pl.Series(outcome)))
    theirs = best_time(lambda: np.unique(outcome, return_inverse=True), repeats=1)
    row("levels of 10 million outcomes", ours, "numpy.unique", theirs)
    frame = survey(1_000_000)
    row("design, 1 million rows and 11 predictors", best_time(lambda: build_design("y ~ .", frame)))


def whole_process() -> None:
    if not importlib.util.find_spec("statsmodels"):
        print("skipped: statsmodels is not installed")
        return
    arguments = [ROOT / "examples" / "anes96.csv", FORMULA]

    def seconds(*program: str) -> float:
        command = [sys.executable, *program, *arguments]
        job = partial(subprocess.run, command, check=True, capture_output=True, env=cached)
        job()  # Compiles the bytecode, which is slow enough to be mistaken for a long job.
        return best_time(job, 5)

    # Both sides keep their bytecode, as installed packages do.
    with tempfile.TemporaryDirectory() as folder:
        cached = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        ours, theirs = seconds("-m", "unioda", "fit"), seconds("-c", SCRIPT)
    row("unioda fit on the example, whole process", ours, "a statsmodels script", theirs)


def main() -> None:
    large_csv()
    arrays()
    whole_process()


if __name__ == "__main__":
    main()
