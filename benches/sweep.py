"""Every call with its defaults, at ten times a usual size along each axis in turn.

A default plans about ten seconds on two cores, which is 20 s of processor time. Each cell gives the
processor time and the extra memory, and is broken off at `LIMIT`. Name calls or axes to run only
those: `python benches/sweep.py tree screen rows`. It needs a Unix timer.
"""

import signal
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import unioda
from harness import peak_memory, row

BUDGET = 20
LIMIT = 40
BARE: dict[str, Any] = {"permutations": 0, "validate": None}


class Size(NamedTuple):
    """The usual size. Only the cells of their own axes use the categories and the groups."""

    rows: int = 10_000
    columns: int = 15
    levels: int = 7
    categories: int = 30
    groups: int = 100


class Problem:
    """A table that is ten times the usual size along one axis, and the words that name its parts.

    Three of the numeric columns bear on the outcome `y`, and so does the category `kind`. `flag` is
    the upper half of `y`.
    """

    def __init__(self, axis: str) -> None:
        size = Size(**{axis: 10 * Size._field_defaults[axis]})
        rows = max(size.rows, 50 * size.groups) if axis == "groups" else size.rows
        random = np.random.default_rng(0)
        x = random.normal(size=(size.columns, rows))
        kind = random.integers(size.categories, size=rows)
        latent = 0.3 * (x[:3].sum(axis=0) + kind % 2) + random.normal(size=rows)
        ranks = latent.argsort().argsort()
        self.numbers = [f"x{place}" for place in range(size.columns)]
        self.data = pl.DataFrame(dict(zip(self.numbers, x, strict=True))).with_columns(
            y=ranks * size.levels // rows,
            flag=ranks * 2 // rows,
            kind=pl.Series(kind).cast(pl.String) + "k",
            group=np.arange(rows) % size.groups,
            weight=random.uniform(0.5, 2, rows),
        )
        self.attribute = "kind" if axis == "categories" else "x0"
        self.attributes = self.numbers + ["kind"] * (axis == "categories")
        self.formula = f"y ~ {' + '.join(self.attributes)}"
        self.by = "group" if axis == "groups" else None
        self.design = {"clusters": "group"} if self.by else {}

    def fit(self, **options: Any) -> Any:
        return unioda.fit(self.formula, self.data, **self.design, **options)

    def oda(self, outcome: str = "y", **options: Any) -> Any:
        direction = {"direction": "ascending"} if self.attribute == "x0" else {}
        options = direction | self.design | options
        return unioda.oda(self.attribute, outcome, data=self.data, **options)

    def tree(self, outcome: str = "y", **options: Any) -> Any:
        return unioda.tree(self.data, outcome, self.attributes, **self.design, **options)

    def regress(self, call: Callable[..., Any], **options: Any) -> Any:
        return call(self.formula, self.data, **self.design, **options)


ALL = Size._fields
ONE_ATTRIBUTE = ("rows", "levels", "categories", "groups")
ONE_SCORE = ("rows", "levels")
ANY_OUTCOME = ("rows", "columns", "categories", "groups")
NO_DESIGN = ("rows", "columns", "categories")
SHARES = {"at_least": {"share": 0.5}}

CALLS: dict[str, tuple[tuple[str, ...], Callable[[Problem], Any]]] = {
    "oda": (ONE_ATTRIBUTE, lambda p: p.oda()),
    "oda-any": (("rows",), lambda p: p.oda(direction="any")),
    "oda-weights": (ONE_ATTRIBUTE, lambda p: p.oda(weights="weight")),
    "oda-kappa": (ONE_SCORE, lambda p: p.oda(objective="kappa")),
    "oda-required": (ONE_SCORE, lambda p: p.oda(**SHARES)),
    "loo": (ONE_ATTRIBUTE, lambda p: p.oda(validate="loo", permutations=0)),
    "loo-at-least": (ONE_SCORE, lambda p: p.oda(validate="loo", permutations=0, **SHARES)),
    "loo-at-most": (
        ("rows",),
        lambda p: p.oda(validate="loo", permutations=0, at_most={"share": 25}),
    ),
    "loo-weights": (
        ("rows",),
        lambda p: p.oda(
            "flag", validate="loo", permutations=0, weights="weight", at_least={"sensitivity": 90}
        ),
    ),
    "oda-bootstrap": (ONE_ATTRIBUTE, lambda p: p.oda(**BARE).bootstrap()),
    "novometric": (ONE_SCORE, lambda p: p.oda(permutations=0).novometric()),
    "cutpoints": (ONE_SCORE, lambda p: unioda.cutpoints("x0", "y", data=p.data, smooth=True)),
    "bands": (("rows", "groups"), lambda p: unioda.bands("x0", "flag", data=p.data, **p.design)),
    "fit": (ALL, lambda p: p.fit()),
    "fit-weights": (ALL, lambda p: p.fit(weights="weight")),
    "ordinal": (ALL, lambda p: p.fit(estimator="ordinal")),
    "flexible": (ALL, lambda p: p.fit(estimator="flexible")),
    "huber": (ALL, lambda p: p.fit(estimator="huber")),
    "lts": (NO_DESIGN, lambda p: p.fit(estimator="lts")),
    "select": (ALL, lambda p: p.fit(select="stepwise")),
    "fit-bootstrap": (ALL, lambda p: p.fit(**BARE).bootstrap()),
    "flexible-bootstrap": (("rows",), lambda p: p.fit(estimator="flexible", **BARE).bootstrap()),
    "evaluate": (ALL, lambda p: p.fit(**BARE).evaluate(p.data, by=p.by)),
    "roc": (ONE_SCORE, lambda p: p.fit(permutations=0).roc()),
    "calibration": (ONE_SCORE, lambda p: p.fit(permutations=0).calibration()),
    "tree": (ALL, lambda p: p.tree()),
    "exact": (("rows", "columns", "levels"), lambda p: p.tree(search="exact")),
    "cta": (NO_DESIGN, lambda p: p.tree("flag", search="cta")),
    "tree-bootstrap": (("rows", "columns"), lambda p: p.tree(**BARE).bootstrap()),
    "screen": (
        ALL,
        lambda p: unioda.screen(p.data, "y", p.attributes, by=p.by, direction="ascending"),
    ),
    "fit_many": (("groups",), lambda p: unioda.fit_many([p.formula], p.data, by=p.by)),
    "balance": (NO_DESIGN, lambda p: unioda.balance(p.data, "flag", p.attributes)),
    "ols": (ANY_OUTCOME, lambda p: p.regress(unioda.ols)),
    "diagnostics": (ANY_OUTCOME, lambda p: p.regress(unioda.ols).diagnostics()),
    "stability": (ANY_OUTCOME, lambda p: p.regress(unioda.ols).stability()),
    "stepwise": (ANY_OUTCOME, lambda p: p.regress(unioda.stepwise)),
    "best_subsets": (("rows", "categories", "groups"), lambda p: p.regress(unioda.best_subsets)),
    "build_model": (ANY_OUTCOME, lambda p: p.regress(unioda.build_model)),
    "robust": (NO_DESIGN, lambda p: p.regress(unioda.robust)),
    "robust_check": (NO_DESIGN, lambda p: p.regress(unioda.robust_check)),
    "leverage_points": (NO_DESIGN, lambda p: p.regress(unioda.leverage_points)),
}


def break_off(*_: object) -> None:
    raise KeyboardInterrupt


def run(job: str, call: Callable[[], object]) -> None:
    """Prints one cell. A time well past `LIMIT` means that the call is slow to hear Ctrl-C."""
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, LIMIT)
    with peak_memory() as memory:
        try:
            call()
            verdict = "OVER" if time.process_time() - start > BUDGET else ""
        except unioda.InputError as error:
            verdict = f"refused: {str(error)[:70]}"
        except KeyboardInterrupt:
            if signal.getitimer(signal.ITIMER_PROF)[0]:
                raise
            verdict = "BROKEN OFF"
        signal.setitimer(signal.ITIMER_PROF, 0)
        row(job, time.process_time() - start, note=f"+{memory():.0f} MB {verdict}")


def main(words: list[str]) -> None:
    signal.signal(signal.SIGPROF, break_off)
    problem = cache(Problem)
    axes = [word for word in words if word in ALL] or ALL
    for name in [word for word in words if word not in ALL] or CALLS:
        has_axes, call = CALLS[name]
        for axis in (axis for axis in axes if axis in has_axes):
            run(f"{name}, ten times the {axis}", partial(call, problem(axis)))


if __name__ == "__main__":
    main(sys.argv[1:])
