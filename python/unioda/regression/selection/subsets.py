"""The best subset of each size."""

import math
from typing import Any

import polars as pl

from unioda.checks import check_choice, check_whole
from unioda.data.columns import Missing
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.least_squares import response
from unioda.regression.selection.pool import Candidates, Names, Pool, check_candidates
from unioda.runtime import running

MAX_CANDIDATES = 50
MAX_KEEP = 100
# With few cases nearly every subset fits well, and bounds prune almost nothing.
ALWAYS_QUICK = 20
CASES_PER_COLUMN = 1.5


@public
def best_subsets(
    formula: str,
    data: Data,
    *,
    force: Names = None,
    max_size: int | None = None,
    keep: int = 1,
    criterion: str = "rss",
    missing: Missing = None,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pl.DataFrame:
    """The `keep` best models for each number of terms, on the rows complete for all of them.

    Parameters
    ----------
    max_size : int, optional
        The most terms in a model.
    keep : int
        How many models to give of each size.
    criterion : str
        What ranks the models of one size: "rss", "aic" or "bic". These differ only where terms
        have unequal numbers of columns.

    Returns
    -------
    polars.DataFrame
        `size`, `terms`, `rss`, `cp`, `aic`, `bic`, `r2`, `adjusted_r2`, `press`, `df`, `formula`,
        `n` and `dropped`.

    Examples
    --------
    >>> best = unioda.best_subsets("PID ~ age + selfLR + ClinLR", "examples/anes96.csv")
    >>> best["formula"].to_list()[:2]
    ['PID ~ selfLR', 'PID ~ selfLR + ClinLR']
    """
    check_choice("criterion", criterion, ["rss", "aic", "bic"])
    keep = check_whole("keep", keep, 1, MAX_KEEP)
    design = build_design(
        formula, data, Sampling(weights, counts, clusters, strata), missing=missing
    )
    candidates = Candidates.of(design.spec, force)
    if max_size is not None:
        max_size = check_whole("max_size", max_size, max(1, len(candidates.forced)), 10_000)
    check_candidates(design)
    check_searchable(candidates, design.n)
    with running("Best subsets", threads, progress) as runner:
        pool = Pool.of(design, response(design), "auto", runner)
        found = search(pool, candidates, criterion=criterion, keep=keep, max_size=max_size)
        frame = pool.criteria([names for names in found if names])
    cases = {"n": design.n, "dropped": design.dropped}
    return frame.hstack([pl.Series(name, [count] * len(frame)) for name, count in cases.items()])


def search(
    pool: Pool,
    candidates: Candidates,
    *,
    criterion: str,
    keep: int = 1,
    max_size: int | None = None,
) -> list[tuple[str, ...]]:
    """The terms of the best models by size, starting with the forced terms alone."""
    most = len(candidates.free) if max_size is None else max_size - len(candidates.forced)
    cost = penalty(criterion, pool.reduced.n)
    found = candidates.core().subsets(pool.runner, pool.for_core, cost, keep, most)
    return [candidates.names(chosen) for chosen in found]


def penalty(criterion: str, cases: int) -> float:
    """What each coefficient adds to n ln RSS."""
    return {"aic": 2.0, "bic": math.log(cases)}.get(criterion, 0.0)


def check_searchable(candidates: Candidates, cases: int) -> None:
    if reason := too_large(candidates, cases):
        raise InputError(f"{reason} Use stepwise, or fewer candidates.")


def too_large(candidates: Candidates, cases: int) -> str | None:
    """Why an exact search would not end in reasonable time, if it would not."""
    count, columns = len(candidates.free), len(candidates.spec.columns)
    if count > MAX_CANDIDATES:
        return (
            f"Best subsets takes up to {MAX_CANDIDATES} candidate terms, and there are {count:,}."
        )
    if count > ALWAYS_QUICK and cases < CASES_PER_COLUMN * columns:
        return (
            f"Best subsets of more than {ALWAYS_QUICK} terms needs {CASES_PER_COLUMN} cases for "
            f"each coefficient, and there are {cases:,} for {columns:,}."
        )
    return None
