"""What every benchmark shares: timing, peers and the table of ratios."""

import importlib.util
import math
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from unioda import _core

ROOT = Path(__file__).parent.parent
STATUS = Path("/proc/self/status")

if _core.DEBUG_BUILD:
    sys.exit("This is a debug build. Install a release build before timing it.")


def best_time(job: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of several runs in seconds, after one to warm up. Slow jobs run only once."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        if times[0] > 5:
            return times[0]
    return min(times[1:])


def least_time(job: Callable[[], object], repeats: int) -> float:
    """The least processor time of several runs, in seconds, over all threads."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def megabytes(field: str) -> float:
    """This process's memory now (VmRSS) or at its peak (VmHWM). NaN on any system but Linux."""
    found = re.search(rf"{field}:\s+(\d+)", STATUS.read_text()) if STATUS.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else math.nan


@contextmanager
def peak_memory() -> Iterator[Callable[[], float]]:
    """Gives a function for the most megabytes that the block has taken so far."""
    before = megabytes("VmRSS")
    if STATUS.exists():
        STATUS.with_name("clear_refs").write_text("5")  # Resets the peak.
    yield lambda: max(megabytes("VmHWM") - before, 0.0)


def baseline() -> ModuleType | None:
    """The NumPy and Numba baseline, or None where Numba is not installed."""
    if not importlib.util.find_spec("numba"):
        print("skipped: the baseline needs numba")
        return None
    return importlib.import_module("baseline")


def run_r(package: str, code: str) -> list[float] | None:
    """The numbers that a line of R prints, or None where R or the package is absent."""
    rscript = shutil.which("Rscript")
    load = f"suppressMessages(library({package}))"
    if not rscript or subprocess.run([rscript, "-e", load], capture_output=True).returncode:
        print(f"skipped: R with the package {package} is not installed")
        return None
    done = subprocess.run(
        [rscript, "-e", f"{load}; {code}"], capture_output=True, text=True, check=True
    )
    return [float(word) for word in done.stdout.split()]


def row(job: str, ours: float, peer: str = "", theirs: float | None = None, note: str = "") -> None:
    """One line of results. The ratio is the peer's time over ours."""
    against = "" if theirs is None else f"{theirs / ours:8.1f}x {peer} ({theirs:.4g} s)"
    print(f"{job:<58}{ours:10.4g} s {against} {note}".rstrip(), flush=True)
