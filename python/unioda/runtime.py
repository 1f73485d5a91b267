"""Threads, seeds and progress bars for long work."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from unioda import _core
from unioda.checks import check_whole

if TYPE_CHECKING:
    from rich.progress import Progress

MAX_THREADS = 1024
QUIET_SECONDS = 1.0


def check_seed(seed: object) -> int:
    return check_whole("seed", seed, 0, 2**64 - 1)


class Bar(AbstractContextManager["Bar"]):
    """A progress bar with the time left, which appears on standard error once work has taken a
    second. Call it with the steps done and the total steps."""

    def __init__(self, label: str, progress: bool | None) -> None:
        self._label = label
        self._wanted = progress
        self._started = time.monotonic()
        self._shown: Progress | None = None

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() - self._started < QUIET_SECONDS:
            return
        if not (_watched() if self._wanted is None else self._wanted):
            return
        if self._shown is None:
            from rich.console import Console
            from rich.progress import Progress

            self._shown = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._shown.add_task(self._label, total=None)
            self._shown.start()
        self._shown.update(self._shown.task_ids[0], completed=done, total=total or None)

    def __exit__(self, *_: object) -> None:
        if self._shown is not None:
            self._shown.stop()


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def running(
    label: str, threads: int | None = None, progress: bool | None = None
) -> Iterator[_core.Runner]:
    """Yields a `_core.Runner`, the object that tells a call into Rust how many threads to use and
    where to report progress. Its progress bar is titled `label`, and closes with the context."""
    count = 0 if threads is None else check_whole("threads", threads, 1, MAX_THREADS)
    with Bar(label, progress) as bar:
        yield _core.Runner(count, bar)
