"""Trees: the exact search beside ConTree and STreeD, CTA's demo, and a million rows.

The peers are `pycontree` and `pystreed`. Each time is that of the public call on one thread, and a
peer that reaches another optimum stops the run.
"""

import importlib.util
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn import datasets

import unioda
from harness import best_time, peak_memory, row

BARE: dict[str, Any] = {"permutations": 0, "validate": None, "threads": 1}


def simulated(rows: int, attributes: int, classes: int = 2) -> tuple[Any, Any]:
    shares = np.arange(2, classes + 2)[::-1]
    return datasets.make_classification(
        rows,
        attributes,
        n_informative=5,
        n_classes=classes,
        weights=shares / shares.sum(),
        flip_y=0.1,
        random_state=0,
    )


def frame(x: Any, y: Any) -> pl.DataFrame:
    return pl.DataFrame(x).with_columns(y=y)


def problems() -> Iterator[tuple[str, Any, Any]]:
    yield "breast cancer, 569 x 30", *datasets.load_breast_cancer(return_X_y=True)
    for rows, classes in ((500, 2), (2000, 2), (2000, 4), (10_000, 2)):
        yield f"{classes} classes, {rows:,} x 10", *simulated(rows, 10, classes)
    random = np.random.default_rng(0)
    yield "noise, 500 x 10", random.normal(size=(500, 10)), random.integers(2, size=500)


def has(package: str) -> bool:
    if not (found := importlib.util.find_spec(package) is not None):
        print(f"skipped: {package} is not installed")
    return found


def against_contree() -> None:
    from pycontree import ConTree

    for name, x, y in problems():
        for depth in (2, 3):
            search = partial(unioda.tree, frame(x, y), "y", search="exact", depth=depth, **BARE)
            peer = ConTree(max_depth=depth)
            theirs, ours = (
                best_time(partial(peer.fit, x, y)),
                best_time(partial(search, objective="accuracy")),
            )
            correct = search(objective="accuracy").training.correct.sum()
            assert correct == (peer.predict(x) == y).sum(), name
            note = f"ESS takes {best_time(search) / ours:.2f} times as long"
            row(f"exact accuracy, depth {depth}, {name}", ours, "ConTree", theirs, note)


def against_streed() -> None:
    """STreeD takes binary attributes, so it gets one for every cut."""
    from pystreed import STreeDClassifier

    iris, wine = datasets.load_iris(return_X_y=True), datasets.load_wine(return_X_y=True)
    x, y = simulated(300, 8, 3)
    for name, (values, classes), depth, min_size in (
        ("iris", iris, 3, 1),
        ("wine", wine, 2, 1),
        ("rounded, 300 x 8", (x.round(), y), 3, 1),
        ("rounded, 300 x 8, leaves of 25", (x.round(), y), 3, 25),
        ("rounded, 300 x 8", (x.round(), y), 4, 1),
    ):
        cuts = np.column_stack(
            [own <= cut for own in values.T for cut in np.unique(own)[:-1]]
        ).astype(int)
        peer = STreeDClassifier("balanced-accuracy", max_depth=depth, min_leaf_node_size=min_size)
        theirs = best_time(partial(peer.fit, cuts, classes), 1)
        search = partial(
            unioda.tree,
            frame(values, classes),
            "y",
            search="exact",
            depth=depth,
            min_size=min_size,
            **BARE,
        )
        ess = unioda.evaluate(classes, peer.predict(cuts)).ess
        assert abs(search().training.ess - ess) < 1e-9, name
        row(
            f"exact ESS, depth {depth}, {name}",
            best_time(search),
            "STreeD",
            theirs,
            f"ESS {ess:.4f}",
        )


def cta() -> None:
    """On the demo that comes with CTA if it is at hand, or else on data of its size."""
    demo = Path(os.environ.get("UNIODA_REFERENCE", "")) / "cta/demo_1/CTA_DEMO.CSV"
    if demo.exists():
        name, data = "its demo", pl.read_csv(demo, has_header=False, new_columns=list("yabcde"))
    else:
        x, y = simulated(200, 7)
        name, data = "200 x 5", frame(x[:, :5].round(), y)
    job = partial(unioda.tree, data, "y", search="cta", **BARE)
    row(f"CTA with its family, {name}", best_time(job, 10))


def a_million_rows() -> None:
    for classes in (2, 5):
        data = frame(*simulated(1_000_000, 20, classes))
        with peak_memory() as peak:
            start, cpu = time.perf_counter(), time.process_time()
            found = unioda.tree(data, "y", threads=2)
            seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
            note = f"{cpu:.1f} CPU s, {peak():,.0f} MB, "
            note += f"{found.leaves.height} leaves, held-out ESS {found.validation.ess:.1f}"
        row(f"grow by default, two threads, {classes} classes, 1,000,000 x 20", seconds, note=note)


if __name__ == "__main__":
    if has("pycontree"):
        against_contree()
    if has("pystreed"):
        against_streed()
    cta()
    a_million_rows()
