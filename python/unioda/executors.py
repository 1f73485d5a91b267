"""Runs a list of tasks here, on a `concurrent.futures` executor, or on a Dask cluster."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from unioda import _core
from unioda.errors import InputError

SHORTEST_TASK, LONGEST_TASK = 1e8, 2e9
"""Nanoseconds. Shorter tasks are mostly overhead, and longer ones are slow to cancel."""
TASKS_PER_WORKER = 4
KEPT_SECONDS = 30.0
"""How long an idle worker keeps the data that its tasks share."""
INLINE_BYTES = 1 << 20
"""Larger tasks go to Dask's workers as data, and not as part of its graph."""
SMALL_BYTES = 1 << 10
"""Shared data this small go with every task."""
RESENDS = 5

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Done = TypeVar("Done")
Job: TypeAlias = Callable[[Shared, Task, _core.Runner], Done]


class Executor(Protocol):
    """A `concurrent.futures.Executor` or a `distributed.Client`."""

    @property
    def submit(self) -> Callable[..., Any]: ...


def check_executor(executor: object) -> None:
    if executor is None or _is_dask(executor):
        return
    from concurrent import futures

    if not isinstance(executor, futures.Executor):
        raise InputError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor(), or a "
            f"Dask Client, not {type(executor).__name__}."
        )


def _is_dask(executor: object) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and isinstance(executor, distributed.Client)


def _slots(executor: Any) -> int:
    """How many tasks can run at once."""
    if _is_dask(executor):
        return max(1, sum(executor.nthreads().values()))
    # The executors' interface has no word for this, but they all keep it under one name.
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def task_cost(total: float, executor: Executor) -> float:
    """The nanoseconds of work to put in each task."""
    return min(max(total / (TASKS_PER_WORKER * _slots(executor)), SHORTEST_TASK), LONGEST_TASK)


def run_tasks(
    job: Job[Shared, Task, Done],
    shared: Shared,
    tasks: Iterable[Task],
    costs: Sequence[float],
    executor: Executor | None,
    runner: _core.Runner,
) -> Generator[Done, None, None]:
    """The result of `job` for each task, in order. Closing the generator cancels the rest.

    `shared` is sent once to each worker. `tasks` are made only as they are needed. Their `costs`
    move the progress bar.
    """
    total, done = sum(costs), 0.0

    def show(more: float) -> None:
        if runner.report:
            runner.report(int(done + more), int(total))

    if executor is None:
        for task, cost in zip(tasks, costs, strict=True):
            yield job(shared, task, _part_of(runner, cost, show))
            done += cost
            show(0)
        return
    link = _link(executor, job, shared, runner.threads)
    waiting, results, due = enumerate(tasks), {}, 0
    try:
        while due < len(costs):
            while len(link.running) < link.window and (numbered := next(waiting, None)):
                link.start(*numbered)
            for number, result in link.finished():
                results[number], done = result, done + costs[number]
            show(0)
            while due in results:
                yield results.pop(due)
                due += 1
    finally:
        link.cancel()


def _part_of(runner: _core.Runner, cost: float, show: Callable[[float], None]) -> _core.Runner:
    return _core.Runner(runner.threads, lambda done, total: show(cost * done / max(total, 1)))


class _Lacking:
    """A worker's answer to a task whose shared data it does not have."""


class _Sent(NamedTuple):
    number: int
    task: Any
    attempt: int


class _Link:
    """The tasks that are under way on an executor."""

    def __init__(self, executor: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        self.executor, self.job, self.shared, self.threads = executor, job, shared, threads
        self.window = _slots(executor)
        self.running: dict[Any, _Sent] = {}
        self._ended: SimpleQueue[Any] = SimpleQueue()

    def submit(self, sent: _Sent) -> Any:
        raise NotImplementedError

    def result(self, future: Any, sent: _Sent) -> Any:
        return future.result()

    def start(self, number: int, task: Any, attempt: int = 0) -> None:
        sent = _Sent(number, task, attempt)
        future = self.submit(sent)
        self.running[future] = sent
        future.add_done_callback(self._ended.put)

    def finished(self) -> list[tuple[int, Any]]:
        """A task's number and result, if one ends within a moment."""
        try:
            future = self._ended.get(timeout=0.1)
        except Empty:
            return []
        sent = self.running.pop(future)
        if (result := self.result(future, sent)) is not _Lacking:
            return [(sent.number, result)]
        self.start(sent.number, sent.task, sent.attempt + 1)
        return []

    def cancel(self) -> None:
        for future in self.running:
            future.cancel()


class _Threads(_Link):
    """Workers in this process, which share its data and one pool of the core's threads."""

    cancelled = False

    def submit(self, sent: _Sent) -> Any:
        runner = _core.Runner(self.threads or self.window, self._check)
        return self.executor.submit(self.job, self.shared, sent.task, runner)

    def _check(self, done: int, total: int) -> None:
        if self.cancelled:
            raise InterruptedError

    def cancel(self) -> None:
        self.cancelled = True
        super().cancel()


class _Processes(_Link):
    """Workers that cannot be addressed one by one.

    The first task for each carries the shared data. No task is ever queued, so one that finds a
    worker without the data goes back, with the data, to that same idle worker.
    """

    def __init__(self, executor: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        super().__init__(executor, job, _packed(shared), threads or 1)
        self.key = os.urandom(16).hex()

    def submit(self, sent: _Sent) -> Any:
        shared = self.shared if sent.attempt or sent.number < self.window else None
        task = _packed(sent.task)
        return self.executor.submit(_work, self.job, self.key, shared, task, self.threads)


class _Dask(_Processes):
    """Dask runs a stopped worker's tasks again, unless their data were lost with it."""

    def __init__(self, client: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        super().__init__(client, job, shared, threads or max(client.nthreads().values(), default=1))
        self.window *= 2
        self.scattered: Any = None

    def submit(self, sent: _Sent) -> Any:
        shared, task = self.shared, _packed(sent.task)
        if len(shared) > SMALL_BYTES:
            if getattr(self.scattered, "status", None) != "finished":
                self.scattered = self._scatter(shared, broadcast=True)
            shared = self.scattered
        own = self._scatter(task, broadcast=False) if len(task) > INLINE_BYTES else task
        return self.executor.submit(
            _work, self.job, self.key, shared, own, self.threads, pure=False
        )

    def _scatter(self, packed: bytes, broadcast: bool) -> Any:
        try:
            return self.executor.scatter(packed, broadcast=broadcast, hash=False)
        except OSError:
            # A worker stopped as they were on their way, so they go with the task instead.
            return packed

    def result(self, future: Any, sent: _Sent) -> Any:
        from concurrent.futures import CancelledError

        try:
            return future.result()
        except CancelledError:
            if sent.attempt >= RESENDS:
                raise
            return _Lacking


def _link(executor: Executor, job: Job[Any, Any, Any], shared: Any, threads: int) -> _Link:
    from concurrent.futures import ThreadPoolExecutor

    if isinstance(executor, ThreadPoolExecutor):
        return _Threads(executor, job, shared, threads)
    return (_Dask if _is_dask(executor) else _Processes)(executor, job, shared, threads)


def _packed(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


_kept: dict[str, tuple[Any, threading.Timer]] = {}
"""In a worker: the shared data of recent calls, and the timers that will drop them."""


def _work(
    job: Job[Any, Any, Any], key: str, packed: bytes | None, task: bytes, threads: int
) -> Any:
    if kept := _kept.get(key):
        shared, timer = kept
        timer.cancel()
    elif packed is None:
        return _Lacking
    else:
        shared = pickle.loads(packed)
    try:
        return job(shared, pickle.loads(task), _core.Runner(threads))
    finally:
        timer = threading.Timer(KEPT_SECONDS, _kept.pop, (key, None))
        timer.daemon = True
        _kept[key] = shared, timer
        timer.start()
