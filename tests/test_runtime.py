import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import runtime


def sample(rows, columns=3, classes=5, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(columns, rows))
    return {"y": random.integers(classes, size=rows)} | {f"x{at}": own for at, own in enumerate(x)}


BARE = {"permutations": 0, "validate": None}
ENDLESS = {"permutations": 10**8, "validate": None}
# Each would take from many seconds to hours.
LONG_JOBS = {
    "search": lambda **how: unioda.oda("x0", "y", data=sample(300_000, 1, 14), **BARE, **how),
    "permutations": lambda **how: unioda.oda("x0", "y", data=sample(5000), **ENDLESS, **how),
    "refitted permutations": lambda **how: unioda.fit("y ~ .", sample(5000), **ENDLESS, **how),
    "robust permutations": lambda **how: unioda.fit(
        "y ~ .", sample(300), estimator="huber", **ENDLESS, **how
    ),
    "wide flexible fit": lambda **how: unioda.fit(
        "y ~ .", sample(2000, 900), estimator="flexible", **ENDLESS, **how
    ),
    "folds": lambda **how: unioda.oda(
        "x0", "y", data=sample(9000, 1, 7), permutations=0, validate=9000, **how
    ),
    "leave-one-out": lambda **how: unioda.fit(
        "y ~ .", sample(50_000), permutations=0, validate="loo", **how
    ),
    "bootstrap": lambda **how: unioda.fit("y ~ .", sample(5000), **BARE).bootstrap(10**5, **how),
    "robust fit": lambda **how: unioda.robust("x0 ~ .", sample(3000, 9), resamples=10**4, **how),
    "best subsets": lambda **how: unioda.best_subsets("y ~ .", sample(80, 50), keep=50, **how),
    "screen": lambda **how: unioda.screen(sample(2000, 100), "y", permutations=10**6, **how),
    "screen's leaders": lambda **how: unioda.screen(
        sample(2000) | {"x0": sample(2000)["y"]},
        "y",
        permutations=9,
        adjust="holm",
        alpha=1e-7,
        **how,
    ),
    "bands": lambda **how: unioda.bands("x0", "y", data=sample(5000), **ENDLESS, **how),
    "folds of bands": lambda **how: unioda.bands(
        "x0", "y", data=sample(50_000), n_bands=4, permutations=0, validate="loo", **how
    ),
    "screen of bands": lambda **how: unioda.screen(
        sample(2000, 100), "y", n_bands=3, permutations=10**6, **how
    ),
    "fit_many": lambda **how: unioda.fit_many(["y ~ x0", "y ~ x1"], sample(5000), **ENDLESS, **how),
}


@pytest.fixture(autouse=True)
def hears_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, so long jobs would never end."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("job", LONG_JOBS)
def test_ctrl_c_stops_the_work_within_a_second(job, monkeypatch):
    """On one thread and in processor time, which other work on the machine does not stretch."""
    started, pressed = time.process_time(), []

    def press_once_under_way(*_):
        if not pressed and time.process_time() > started + 0.3:
            pressed.append(time.process_time())
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(runtime.Bar, "__call__", press_once_under_way)
    with pytest.raises(KeyboardInterrupt):
        LONG_JOBS[job](threads=1)
    assert time.process_time() - pressed[0] < 1


@pytest.fixture
def terminal(monkeypatch):
    """Bars appear at once, and standard error passes for a terminal."""
    monkeypatch.setattr(runtime, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_a_bar_shows_the_time_left_on_standard_error(terminal, capsys):
    with runtime.Bar("Screening", True) as bar:
        for done in (1, 2, 3):
            bar(done, 4)
            time.sleep(0.01)
    out, err = capsys.readouterr()
    assert not out
    assert all(part in err for part in ("Screening", "75%", "0:00:0"))


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False), (False, False)])
def test_a_batch_has_a_bar_only_if_it_is_wanted(terminal, capsys, pooled, progress, shown):
    with ThreadPoolExecutor(2) as pool:
        how = {"progress": progress, "executor": pool if pooled else None, "permutations": 99}
        unioda.screen(sample(100), "y", **how)
        unioda.fit_many("y ~ .", sample(100), **how)
    err = capsys.readouterr().err
    assert ("Screening" in err, "Fitting" in err, "100%" in err) == (shown,) * 3


def test_a_screen_s_progress_rises_through_its_groups(monkeypatch):
    shares = []
    monkeypatch.setattr(
        runtime.Bar, "__call__", lambda _, done, total: total and shares.append(done / total)
    )
    data = sample(2000, 20) | {"group": np.arange(2000) % 2}
    # An adjustment would draw further permutations, for which the bar starts again.
    unioda.screen(data, "y", by="group", permutations=200, validate=None, adjust=None, threads=1)
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)
    assert any(0 < share < 0.9 for share in shares)


def test_short_work_shows_no_bar(capsys):
    with runtime.Bar("Fitting", True) as bar:
        bar(1, 2)
    assert capsys.readouterr() == ("", "")


def analyses(seed):
    data = pl.DataFrame(sample(300, seed=seed) | {"kind": list("abc") * 100, "site": [1, 2] * 150})
    few = {"permutations": 200, "validate": 3}
    return (
        unioda.fit("y ~ x0 + kind", data, **few).to_dict(),
        unioda.oda("x1", "y", data=data, **few).to_dict(),
        unioda.screen(data, "y", by="site", degenerate=True, **few).to_dicts(),
        unioda.fit_many("y ~ x0 + kind", data, by="site", **few).to_dicts(),
    )


def test_calls_from_several_threads_do_not_disturb_each_other():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(analyses, range(6))) == list(map(analyses, range(6)))


@pytest.mark.parametrize("threads", [1, None])
def test_a_call_neither_waits_for_another_thread_s_nor_misses_ctrl_c(threads, monkeypatch):
    under_way, released = threading.Event(), threading.Event()

    def report(*_):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        under_way.set()
        if released.is_set():
            raise InterruptedError

    monkeypatch.setattr(runtime.Bar, "__call__", report)
    # If the calls did share a pool, this would end the wait and let the test fail.
    deadline = threading.Timer(30, released.set)
    deadline.start()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(LONG_JOBS["permutations"], threads=threads)
        try:
            under_way.wait()
            with pytest.raises(KeyboardInterrupt):
                LONG_JOBS["permutations"](threads=threads)
            assert not other.done()
        finally:
            released.set()
            deadline.cancel()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_calls_work_after_a_fork():
    expected = analyses(0)
    pl.DataFrame({"a": range(100_000)}).group_by(pl.col("a") % 7).len()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(analyses, (0,)).get(timeout=60) == expected
