"""Runs a list of tasks here, on a `concurrent.futures` executor, or on a Dask cluster."""

import os
import pickle
import sys
import threading
from abc import ABC, abstractmethod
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
PARCEL_BYTES = 8_000_000
"""Dask warns of a task that holds much more."""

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
    again: bool


class _Link(ABC):
    """The tasks that are under way on an executor."""

    def __init__(self, executor: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        self.executor, self.job, self.shared, self.threads = executor, job, shared, threads
        self.window = _slots(executor)
        self.running: dict[Any, _Sent] = {}
        self._ended: SimpleQueue[Any] = SimpleQueue()

    @abstractmethod
    def submit(self, sent: _Sent) -> Any:
        """The future of this task."""

    def result(self, future: Any) -> Any:
        return future.result()

    def stranded(self) -> list[Any]:
        """Tasks that may never end unless they are sent again."""
        return []

    def start(self, number: int, task: Any, again: bool = False) -> None:
        sent = _Sent(number, task, again)
        future = self.submit(sent)
        self.running[future] = sent
        future.add_done_callback(self._ended.put)

    def finished(self) -> list[tuple[int, Any]]:
        """A task's number and result, if one ends within a moment."""
        try:
            future = self._ended.get(timeout=0.1)
        except Empty:
            future = None
        if future in self.running and (result := self.result(future)) is not _Lacking:
            return [(self.running.pop(future).number, result)]
        for lost in [future] if future in self.running else self.stranded():
            sent = self.running.pop(lost)
            lost.cancel()
            self.start(sent.number, sent.task, again=True)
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
        shared = [self.shared] if sent.again or sent.number < self.window else None
        task = [_packed(sent.task)]
        return self.executor.submit(_work, self.job, self.key, shared, task, self.threads)


class _Dask(_Processes):
    """The data are results of tasks, which the scheduler can make again if their workers stop.

    Scattered data could not be made again, and scattering can hang if a worker stops meanwhile.
    """

    def __init__(self, client: Any, job: Job[Any, Any, Any], shared: Any, threads: int) -> None:
        super().__init__(client, job, shared, threads or max(client.nthreads().values(), default=1))
        self.window *= 2
        self.shared = self._parcels(self.shared, {})
        self.places: dict[int, str | None] = {}

    def submit(self, sent: _Sent) -> Any:
        # Left to itself, Dask would queue every task where the data already are.
        place: dict[str, Any] = {}
        self.places[sent.number] = None
        if workers := self.executor.nthreads():
            busy = [self.places.get(other.number) for other in self.running.values()]
            idlest = min(workers, key=lambda worker: busy.count(worker) / workers[worker])
            self.places[sent.number] = idlest
            place = {"workers": [idlest], "allow_other_workers": True}
        task = _packed(sent.task)
        own = [task] if len(task) <= PARCEL_BYTES else self._parcels(task, place)
        return self.executor.submit(
            _work, self.job, self.key, self.shared, own, self.threads, pure=False, **place
        )

    def result(self, future: Any) -> Any:
        patience = 0.5
        while True:
            try:
                return future.result(timeout=patience)
            except TimeoutError:
                # The result may have been lost with its worker before it could be fetched.
                if future in self.stranded():
                    return _Lacking
                patience *= 2

    def stranded(self) -> list[Any]:
        """Dask never starts a task again if its chosen worker stopped when no other was left."""
        workers = {*self.executor.nthreads()}
        places = {future: self.places[sent.number] for future, sent in self.running.items()}
        return [future for future, at in places.items() if workers and at and at not in workers]

    def _parcels(self, packed: bytes, place: dict[str, Any]) -> list[Any]:
        parts = (packed[at : at + PARCEL_BYTES] for at in range(0, len(packed), PARCEL_BYTES))
        return [self.executor.submit(bytes, part, pure=False, **place) for part in parts]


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
    job: Job[Any, Any, Any], key: str, packed: list[bytes] | None, task: list[bytes], threads: int
) -> Any:
    if kept := _kept.get(key):
        shared, timer = kept
        timer.cancel()
    elif packed is None:
        return _Lacking
    else:
        shared = pickle.loads(b"".join(packed))
    try:
        return job(shared, pickle.loads(b"".join(task)), _core.Runner(threads))
    finally:
        timer = threading.Timer(KEPT_SECONDS, _kept.pop, (key, None))
        timer.daemon = True
        _kept[key] = shared, timer
        timer.start()
