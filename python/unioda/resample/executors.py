"""Runs a list of tasks here, on a `concurrent.futures` executor, or on a Dask cluster.

The executor decides where a task runs, and what happens when a worker is lost. This module only
gathers small tasks into batches, and keeps a few batches ahead of the workers.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent import futures
from functools import cached_property, partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from unioda import _core
from unioda.errors import InputError

SHORTEST_TASK, LONGEST_TASK = 1e8, 2e9
"""Nanoseconds. Shorter tasks are mostly overhead, and longer ones are slow to cancel."""
TASKS_PER_WORKER = 4
BATCH_SECONDS = 0.5
"""Small tasks are gathered until they are expected to take this long."""
BYTES_PER_SECOND = 2e7
"""A batch that carries the shared data lasts another second for each this many bytes of them."""
INLINE_BYTES, PART_BYTES = 1_000_000, 8_000_000
"""Data beyond the first size stay on a Dask cluster. Dask warns of parts beyond the second."""

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Done = TypeVar("Done")
Job: TypeAlias = Callable[[Shared, Task, _core.Runner], Done]


class Executor(Protocol):
    """A `concurrent.futures.Executor` or a `distributed.Client`."""

    @property
    def submit(self) -> Callable[..., Any]: ...


def check_executor(executor: object) -> None:
    if not (executor is None or _is_dask(executor) or isinstance(executor, futures.Executor)):
        raise InputError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), or a "
            f"Dask Client, not {type(executor).__name__}."
        )


def _is_dask(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def _workers(executor: Any) -> int:
    """How many tasks can run at once. Only Dask tells, so any other is taken to have each core."""
    return (sum(executor.nthreads().values()) if _is_dask(executor) else os.cpu_count()) or 1


def task_cost(total: float, executor: Executor) -> float:
    """The nanoseconds of work to put in each task."""
    return min(max(total / (TASKS_PER_WORKER * _workers(executor)), SHORTEST_TASK), LONGEST_TASK)


def run_tasks(
    job: Job[Shared, Task, Done],
    shared: Shared,
    tasks: Iterable[Task],
    costs: Sequence[float],
    executor: Executor | None,
    runner: _core.Runner,
) -> Generator[Done, None, None]:
    """The result of `job` for each task, in order. Closing the generator cancels the rest.

    `tasks` are made only as they are needed. Their `costs`, in any unit, move the progress bar
    and decide how many tasks travel together.
    """
    total = sum(costs)

    def show(done: float) -> None:
        if runner.report:
            runner.report(int(done), int(total))

    if executor is not None:
        yield from _in_batches(_Link(executor, job, shared, runner.threads), tasks, costs, show)
        return

    def show_within(before: float, cost: float, steps: int, planned: int) -> None:
        show(before + cost * steps / max(planned, 1))

    done = 0.0
    for task, cost in zip(tasks, costs, strict=True):
        yield job(shared, task, _core.Runner(runner.threads, partial(show_within, done, cost)))
        done += cost
        show(done)


def _in_batches(
    link: "_Link", tasks: Iterable[Any], costs: Sequence[float], show: Callable[[float], None]
) -> Generator[Any, None, None]:
    """The first tasks go singly. The time that they take sets the size of later batches."""
    below = np.concatenate([[0.0], np.cumsum(costs)])
    unsent, sent, due, done, batch_cost = iter(tasks), 0, 0, 0.0, 0.0
    pending: dict[Any, tuple[int, int]] = {}
    arrived: dict[int, list[Any]] = {}
    try:
        while due < len(costs):
            while sent < len(costs) and link.has_room(pending):
                # Batches shrink towards the end, so that the workers finish together.
                cost = min(batch_cost, (below[-1] - below[sent]) / (2 * link.workers))
                end = max(sent + 1, int(below.searchsorted(below[sent] + cost)))
                pending[link.submit(list(islice(unsent, end - sent)))] = sent, end
                sent = end
            for future in link.finished():
                start, end = pending.pop(future)
                arrived[start], seconds = future.result()
                done += below[end] - below[start]
                batch_cost = (below[end] - below[start]) * link.seconds / max(seconds, 1e-6)
            show(done)
            while due in arrived:
                results = arrived.pop(due)
                due += len(results)
                yield from results
    finally:
        link.closed.set()
        for future in pending:
            future.cancel()


class _Parcel:
    """A value that is pickled once, however often it is sent, and unpickled where it is used."""

    def __init__(self, *parts: bytes) -> None:
        self.pickled = b"".join(parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.pickled,)

    def __sizeof__(self) -> int:
        """Dask weighs this against the gain of moving a task to an idle worker."""
        return len(self.pickled)

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self.pickled)


class _Link:
    """Sends the batches of one job to an executor."""

    def __init__(self, executor: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        self.job, self.threads, self.workers = job, threads or 1, _workers(executor)
        self.on_dask = _is_dask(executor)
        self.send = partial(executor.submit, pure=False) if self.on_dask else executor.submit
        self.ended: SimpleQueue[Any] = SimpleQueue()
        self.in_process = isinstance(executor, futures.ThreadPoolExecutor)
        self.closed = threading.Event()
        self.shared = shared if self.in_process else self._packed(shared)
        carried = len(self.shared.pickled) if isinstance(self.shared, _Parcel) else 0
        self.seconds = BATCH_SECONDS + carried / BYTES_PER_SECOND

    def has_room(self, pending: Collection[Any]) -> bool:
        """Whether to send another batch, so that each worker has one waiting."""
        if self.on_dask:
            return len(pending) < 2 * self.workers
        # Running batches do not count, so a pool with more workers than cores still fills up.
        return sum(not future.running() for future in pending) < self.workers

    def submit(self, tasks: list[Any]) -> Any:
        if self.in_process:
            runner = _core.Runner(self.threads, self._check)
            future = self.send(_run_batch, self.job, self.shared, tasks, runner)
        else:
            future = self.send(
                _run_parcels, self.job, self.shared, self._packed(tasks), self.threads
            )
        future.add_done_callback(self.ended.put)
        return future

    def finished(self) -> list[Any]:
        """The future of a batch, if one ends within a moment."""
        try:
            return [self.ended.get(timeout=0.1)]
        except Empty:
            return []

    def _check(self, done: int, total: int) -> None:
        if self.closed.is_set():
            raise InterruptedError

    def _packed(self, value: Any) -> Any:
        """A parcel, or the Dask future of a large one.

        Dask can compute a future again when its worker is lost, which it cannot do for data
        that were scattered.
        """
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        if not self.on_dask or len(pickled) <= INLINE_BYTES:
            return _Parcel(pickled)
        parts = (pickled[at : at + PART_BYTES] for at in range(0, len(pickled), PART_BYTES))
        return self.send(_Parcel, *(self.send(bytes, part) for part in parts))


def _run_parcels(job: Job[Any, Any, Any], shared: _Parcel, tasks: _Parcel, threads: int) -> Any:
    return _run_batch(job, shared.value, tasks.value, _core.Runner(threads))


def _run_batch(
    job: Job[Any, Any, Any], shared: Any, tasks: list[Any], runner: _core.Runner
) -> tuple[list[Any], float]:
    """The results of a batch, and the seconds that they took."""
    started = time.perf_counter()
    return [job(shared, task, runner) for task in tasks], time.perf_counter() - started
