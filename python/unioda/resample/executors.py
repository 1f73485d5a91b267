"""Runs a list of tasks in this process, on a `concurrent.futures` executor, or on a Dask cluster.

The executor decides where a task runs, and what happens when a worker is lost. This module only
gathers small tasks into batches, and keeps a few batches ahead of the workers.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent import futures
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

import numpy as np

from unioda import _core
from unioda.errors import InputError

SHORTEST_TASK = 1e8
"""A task of fewer nanoseconds than this is mostly overhead."""
LONGEST_TASK = 2e9
"""A task of more nanoseconds than this is slow to cancel."""
TASKS_PER_WORKER = 4
BATCH_SECONDS = 0.5
"""Small tasks are gathered until they are expected to take this long."""
BYTES_PER_SECOND = 2e7
"""The assumed speed of sending data to a worker. A batch of tasks that carries the shared data is
made a second longer for each this many bytes."""
INLINE_BYTES = 1_000_000
"""The most bytes that are sent to a Dask cluster along with a batch of tasks. Larger data are sent
once, and stay on the cluster."""
PART_BYTES = 8_000_000
"""The size of the parts in which large data are sent to a Dask cluster, because Dask warns of
larger ones."""

Done = TypeVar("Done")


class Executor(Protocol):
    """A `concurrent.futures.Executor` or a `distributed.Client`."""

    @property
    def submit(self) -> Callable[..., Any]: ...


def check_executor(executor: object) -> None:
    """Refuses a value of `executor` that is neither None nor a kind of executor that is known."""
    if not (executor is None or _is_dask(executor) or isinstance(executor, futures.Executor)):
        raise InputError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), or a "
            f"Dask Client, not {type(executor).__name__}."
        )


def _is_dask(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def _workers(executor: Any) -> int:
    """Returns how many tasks the executor can run at once. Only Dask reports that, so any other
    executor is taken to have a worker for each core."""
    return (sum(executor.nthreads().values()) if _is_dask(executor) else os.cpu_count()) or 1


def task_cost(total: float, executor: Executor) -> float:
    """Returns the nanoseconds of work to put in each task, so that the executor's workers share
    `total` nanoseconds evenly."""
    return min(max(total / (TASKS_PER_WORKER * _workers(executor)), SHORTEST_TASK), LONGEST_TASK)


def run_tasks(
    job: Callable[[Any, Any, _core.Runner], Done],
    shared: Any,
    tasks: Iterable[Any],
    costs: Sequence[float],
    executor: Executor | None,
    runner: _core.Runner,
) -> Generator[Done, None, None]:
    """Yields `job(shared, task, runner)` for each task, in order. Closing the generator cancels the
    remaining tasks.

    `tasks` are made only as they are needed. Their `costs`, in any unit, move the progress bar
    and decide how many tasks travel together.
    """
    total = sum(costs)
    shown = 0.0

    def show(before: float, cost: float = 0, steps: int = 0, planned: int = 1) -> None:
        # A job may plan further steps as it goes, which must not move the bar back.
        nonlocal shown
        shown = max(shown, before + cost * steps / max(planned, 1))
        if runner.report:
            runner.report(int(shown), int(total))

    if executor is not None:
        yield from _in_batches(_Link(executor, job, shared, runner.threads), tasks, costs, show)
        return
    done = 0.0
    for task, cost in zip(tasks, costs, strict=True):
        yield job(shared, task, _core.Runner(runner.threads, partial(show, done, cost)))
        done += cost
        show(done)


def _in_batches(
    link: "_Link", tasks: Iterable[Any], costs: Sequence[float], show: Callable[[float], None]
) -> Generator[Any, None, None]:
    """Sends the tasks to the workers in batches, and yields their results in order.

    The first tasks go singly. The time that they take sets the size of later batches.
    """
    cost_before = np.concatenate([[0.0], np.cumsum(costs)])
    unsent = iter(tasks)
    sent = yielded = 0
    done = batch_cost = 0.0
    pending: dict[Any, tuple[int, int]] = {}
    arrived: dict[int, list[Any]] = {}
    try:
        while yielded < len(costs):
            while sent < len(costs) and link.has_room(pending):
                # Batches shrink towards the end, so that the workers finish together.
                cost = min(batch_cost, (cost_before[-1] - cost_before[sent]) / (2 * link.workers))
                end = max(sent + 1, int(cost_before.searchsorted(cost_before[sent] + cost)))
                pending[link.submit(list(islice(unsent, end - sent)))] = sent, end
                sent = end
            if (future := link.finished()) is not None:
                start, end = pending.pop(future)
                arrived[start], seconds = future.result()
                cost = cost_before[end] - cost_before[start]
                done += cost
                batch_cost = cost * link.seconds / max(seconds, 1e-6)
            show(done)
            while yielded in arrived:
                results = arrived.pop(yielded)
                yielded += len(results)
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
        """The parcel's bytes, which Dask weighs against the gain of moving a task to an idle
        worker."""
        return len(self.pickled)

    @cached_property
    def value(self) -> Any:
        return pickle.loads(self.pickled)


class _Link:
    """Sends the batches of one job to an executor."""

    def __init__(self, executor: Any, job: Callable[..., Any], shared: Any, threads: int) -> None:
        self.workers = _workers(executor)
        self.closed = threading.Event()
        self._on_dask = _is_dask(executor)
        self._in_process = isinstance(executor, futures.ThreadPoolExecutor)
        self._send = partial(executor.submit, pure=False) if self._on_dask else executor.submit
        self._ended: SimpleQueue[Any] = SimpleQueue()
        shared = self._packed(shared)
        # Only a thread of this process can be told to stop in the middle of a batch.
        self._arguments = job, shared, threads or 1, self._check if self._in_process else None
        carried = len(shared.pickled) if isinstance(shared, _Parcel) else 0
        self.seconds = BATCH_SECONDS + carried / BYTES_PER_SECOND

    def has_room(self, pending: dict[Any, Any]) -> bool:
        """Returns True if another batch of tasks should be sent, so that each worker has one
        waiting. `pending` is keyed by the futures of the unfinished batches."""
        if self._on_dask:
            return len(pending) < 2 * self.workers
        # Running batches do not count, so a pool with more workers than cores still fills up.
        return sum(not future.running() for future in pending) < self.workers

    def submit(self, tasks: list[Any]) -> Any:
        """Sends a batch of tasks, and returns its future."""
        future = self._send(_run_batch, self._packed(tasks), *self._arguments)
        future.add_done_callback(self._ended.put)
        return future

    def finished(self) -> Any:
        """Waits up to a tenth of a second for a batch of tasks to end, and returns its future, or
        None if none has ended."""
        with suppress(Empty):
            return self._ended.get(timeout=0.1)

    def _check(self, done: int, total: int) -> None:
        if self.closed.is_set():
            raise InterruptedError

    def _packed(self, value: Any) -> Any:
        """Prepares a value for sending to the workers. A thread gets the value itself, and any
        other worker gets a pickled `_Parcel` or, for large data on Dask, the future of one.

        Dask can compute a future again when its worker is lost, which it cannot do for data
        that were scattered.
        """
        if self._in_process:
            return value
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        if not self._on_dask or len(pickled) <= INLINE_BYTES:
            return _Parcel(pickled)
        starts = range(0, len(pickled), PART_BYTES)
        parts = (self._send(bytes, pickled[start : start + PART_BYTES]) for start in starts)
        return self._send(_Parcel, *parts)


def _run_batch(tasks: Any, job: Any, shared: Any, threads: int, check: Any) -> tuple[Any, float]:
    """Runs a batch on a worker, and returns its results and the seconds that they took."""
    tasks, shared = (sent.value if isinstance(sent, _Parcel) else sent for sent in (tasks, shared))
    runner = _core.Runner(threads, check)
    started = time.perf_counter()
    return [job(shared, task, runner) for task in tasks], time.perf_counter() - started
