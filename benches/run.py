"""Runs every benchmark, or those named, each in its own process: `python benches/run.py grid`."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
DATA = {"clustered", "ordinal_outcomes", "populations", "raw_outcomes", "surveys"}
HELPERS = DATA | {"baseline", "harness", "run", "stock_classifiers"}
NOT_TIMINGS = HELPERS | {"accuracy", "calibration", "smooth", "sweep", "tree_accuracy"}
# The baseline is timed on one thread. Scripts that time a peer's linear algebra leave it all cores.
ONE_BLAS_THREAD = {"attributes", "batch", "grid", "permutations"}


def main(names: list[str]) -> None:
    for name in names or sorted({path.stem for path in HERE.glob("*.py")} - NOT_TIMINGS):
        print(f"\n== {name}", flush=True)
        threads = {"OPENBLAS_NUM_THREADS": "1"} if name in ONE_BLAS_THREAD else {}
        subprocess.run([sys.executable, HERE / f"{name}.py"], env=os.environ | threads, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
