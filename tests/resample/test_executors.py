import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from dask import config
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import unioda
from echo import echo
from unioda import _core
from unioda.resample import executors

START_METHOD = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    y = random.integers(4, size=400)
    x = random.normal(size=(70, 400)) + 0.03 * y
    x[0] += y
    x[1::3] = x[1::3].round()
    x[::2][random.random(x[::2].shape) < 0.2] = np.nan
    columns = {"y": y, "z": np.clip(y + random.integers(-2, 3, 400), 0, 3)}
    columns |= {"site": random.choice(["a", "b"], 400), "kind": random.choice(list("pqrst"), 400)}
    return pl.DataFrame(columns | {f"x{number}": own for number, own in enumerate(x)})


@pytest.fixture(autouse=True)
def short_tasks(monkeypatch):
    monkeypatch.setattr(executors, "SHORTEST_TASK", 1e5)


@pytest.fixture(scope="module")
def processes():
    # A forked worker must not need the thread pools that it inherits without their threads.
    unioda.oda([1, 2, 3, 4], [1, 1, 2, 2], threads=1)
    pl.DataFrame({"a": range(100_000)}).group_by(pl.col("a") % 7).len()
    with ProcessPoolExecutor(2, multiprocessing.get_context(START_METHOD)) as pool:
        pool.submit(int).result()
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


@pytest.fixture(scope="module")
def dask():
    with (
        # Otherwise the cluster closes for good a worker that is slow to come back.
        config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # With no dashboard, the scheduler would still claim port 8787 for its health routes.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["processes", "threads", "dask"])
def executor(request):
    return request.getfixturevalue(request.param)


def watch(executor, monkeypatch, then=lambda sent: None):
    """The list of the functions that have been sent to the executor."""
    sent, submit = [], executor.submit

    def record(call, *given, **how):
        future = submit(call, *given, **how)
        sent.append(call)
        then(sent)
        return future

    monkeypatch.setattr(executor, "submit", record)
    return sent


@pytest.mark.parametrize("options", [{}, {"by": "site", "adjust": "fdr", "direction": "ascending"}])
def test_a_screen_is_the_same_whatever_runs_it(data, executor, options):
    options = {"permutations": 150, "validate": 3, "alpha": 0.5} | options
    alone = unioda.screen(data, "y", threads=1, **options)
    assert alone["p_adjusted"].n_unique() > 2
    for how in ({"threads": 2}, {"executor": executor}):
        assert_frame_equal(unioda.screen(data, "y", **how, **options), alone, check_exact=True)


def test_many_fits_are_the_same_whatever_runs_them(data, executor):
    formulas = ["~ x0 + kind", "~ x1 + x2", "~ x3 + x5"]
    options = {"outcomes": ["y", "z"], "by": "site", "permutations": 199, "validate": 2}
    alone = unioda.fit_many(formulas, data, threads=1, **options)
    assert alone["error"].null_count() == 12
    for how in ({"threads": 2}, {"executor": executor}):
        found = unioda.fit_many(formulas, data, **how, **options)
        assert_frame_equal(found, alone, check_exact=True)


@pytest.mark.parametrize(
    "test",
    [
        lambda data, **how: unioda.oda("x3", "y", data=data, permutations=6000, **how),
        lambda data, **how: unioda.oda("x3", "y", data=data, stop_after=900, **how),
        lambda data, **how: unioda.oda("x3", "y", data=data[:10], permutations=10**5, **how),
        lambda data, **how: unioda.fit("y ~ x3 + kind", data, permutations=6000, **how),
        lambda data, **how: unioda.fit(
            "y ~ x3 + x5", data, estimator="huber", permutations=99, **how
        ),
    ],
    ids=["sampled", "stopped early", "enumerated", "refitted", "robust"],
)
def test_a_permutation_test_is_the_same_whatever_runs_it(data, executor, test, monkeypatch):
    started = watch(executor, monkeypatch)
    alone = test(data, validate=None).significance
    spread = test(data, validate=None, executor=executor).significance
    assert len(started) > 1
    assert spread == alone
    assert np.array_equal(spread.null_ess, alone.null_ess)


def test_small_tasks_travel_in_batches_and_return_in_order(executor, monkeypatch):
    sent, tasks = watch(executor, monkeypatch), range(3000)
    found = executors.run_tasks(echo, "shared", tasks, [1] * len(tasks), executor, _core.Runner())
    assert list(found) == [("shared", task) for task in tasks]
    assert len(sent) < 30 * os.cpu_count()


def test_a_pool_with_more_workers_than_cores_is_filled():
    workers = 3 * os.cpu_count()
    together = threading.Barrier(workers)
    with ThreadPoolExecutor(workers) as pool:
        found = executors.run_tasks(
            lambda *_: together.wait(20), None, range(workers), [1] * workers, pool, _core.Runner()
        )
        assert sorted(found) == list(range(workers))


def test_large_data_travel_once_to_a_dask_cluster(data, dask, monkeypatch):
    monkeypatch.setattr(executors, "INLINE_BYTES", 2000)
    sent = watch(dask, monkeypatch)
    unioda.oda("x3", "y", data=data, permutations=50_000, validate=None, executor=dask)
    assert sent.count(bytes) == 1
    assert len(sent) > 3


def test_a_failure_in_a_worker_reaches_the_caller(executor):
    tasks = executors.run_tasks(divmod, 1, [2], [1], executor, _core.Runner())
    with pytest.raises(TypeError, match="divmod"):
        list(tasks)


def test_an_interrupted_call_stops_the_tasks_in_its_threads(data, monkeypatch):
    monkeypatch.setattr(executors, "SHORTEST_TASK", 1e12)
    monkeypatch.setattr(executors, "LONGEST_TASK", 1e12)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(unioda.runtime.Bar, "__call__", interrupt)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            unioda.screen(data, "y", permutations=10**6, executor=pool)
        assert pool.submit(threading.active_count).result(timeout=20)


@pytest.mark.parametrize(("call", "stopped"), [("screen", 1), ("oda", 1), ("oda", 2)])
def test_results_survive_stopped_dask_workers(data, dask, call, stopped, monkeypatch):
    monkeypatch.setattr(executors, "INLINE_BYTES", 2000)
    monkeypatch.setattr(executors, "PART_BYTES", 20_000)
    monkeypatch.setattr(executors, "TASKS_PER_WORKER", 8)

    def run(**how):
        if call == "screen":
            return unioda.screen(data, "y", by="site", permutations=400, **how).to_dicts()
        return unioda.oda("x3", "y", data=data, permutations=50_000, **how).significance

    dask.wait_for_workers(2)
    victims = sorted(dask.run(os.getpid).values())[:stopped]

    def stop_workers(sent):
        if len(sent) == 7:
            for victim in victims:
                os.kill(victim, 9)

    watch(dask, monkeypatch, stop_workers)
    assert run(executor=dask) == run()
    dask.wait_for_workers(2)
    assert not {*victims} & {*dask.run(os.getpid).values()}
