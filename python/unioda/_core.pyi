from collections.abc import Callable, Sequence
from typing import Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from unioda.analyses.batch.panel import Job, Panel
from unioda.arrays import Codes, Flags, Floats, Ints
from unioda.classify.search import Rows, Search
from unioda.resample.procedure import Predictors

__version__: str
DEBUG_BUILD: bool

@final
class Runner:
    def __new__(
        cls, threads: int = 0, report: Callable[[int, int], None] | None = None
    ) -> Self: ...
    @property
    def threads(self) -> int: ...
    @property
    def report(self) -> Callable[[int, int], None] | None: ...

@final
class Estimator:
    def cost(self, rows: int, columns: int) -> float: ...
    def after(self, selection: Estimator, intercept: bool) -> Estimator: ...
    def coefficients(
        self, runner: Runner, x: Floats, y: Floats, weights: Floats | None
    ) -> Floats: ...

@final
class Learner:
    def cost(self, rows: int, columns: int) -> float: ...

def code_whole_numbers(runner: Runner, values: object) -> tuple[list[int], Codes] | None: ...

# Least squares and selection

FULL_LEVERAGE: float

def qr_triangle(
    runner: Runner, x: Floats, y: Floats, weights: Floats | None, shift: list[float]
) -> Floats: ...
def qr_solve(
    upper: Floats, norms: list[float]
) -> tuple[list[int], Floats, Floats, float, Floats]: ...
def qr_basis(runner: Runner, x: Floats, geometry: object) -> Floats: ...
def qr_deleted(
    runner: Runner, chunk: object, variance: float | None
) -> tuple[float, float, Floats, Floats]: ...

@final
class ClusterSums:
    def __new__(cls, count: int, rank: int, hypotheses: int) -> Self: ...
    def add(self, runner: Runner, chunk: object, numbers: NDArray[np.uint32]) -> None: ...
    def state(self) -> Floats: ...
    def absorb(self, state: Floats) -> None: ...
    def finish(self, runner: Runner) -> Floats: ...

def times(runner: Runner, x: Floats, coefficients: list[float]) -> Floats: ...
def f_tail(f: float, numerator: float, denominator: float) -> float: ...
def t_critical(alpha: float, df: float) -> float: ...

_Reduced = tuple[Floats, list[float], float, float]
_Model = tuple[float, int]

@final
class Selection:
    def __new__(cls, forced: list[int], terms: list[tuple[int, int, list[int]]]) -> Self: ...
    def subsets(
        self, runner: Runner, reduced: _Reduced, penalty: float, keep: int, max_size: int
    ) -> list[list[int]]: ...
    def stepwise(
        self, runner: Runner, reduced: _Reduced, plan: object
    ) -> tuple[_Model, list[tuple[int, bool, int, float, float, _Model]]]: ...
    def choose(self, runner: Runner, reduced: _Reduced, plan: object | None) -> list[int]: ...
    def estimator(self, plan: object | None, intercept: bool) -> Estimator: ...

# Robust regression

@final
class RobustFit:
    coefficients: list[float]
    converged: bool
    exact: bool
    scale: float
    zero_scale: bool
    count: int | None
    start: list[float] | None
    dropped: list[int]
    estimable: list[int]

@final
class Robust:
    TUNING: tuple[float, float, float, float]
    def __new__(cls, settings: object) -> Self: ...
    def estimator(self) -> Estimator: ...
    def fit(self, runner: Runner, x: Floats, y: Floats, weights: Floats | None) -> RobustFit: ...
    def bootstrap(
        self, runner: Runner, x: Floats, y: Floats, weights: Floats | None, resamples: int
    ) -> Floats: ...
    def distances(self, runner: Runner, x: Floats) -> tuple[Floats, float, list[int], int]: ...
    @staticmethod
    def ranked_slopes(
        runner: Runner, x: Floats, y: Floats, ranks: tuple[int, int]
    ) -> list[float] | None: ...

# Search and resampling

ESS_UNIT: float

@final
class Found:
    cuts: list[float]
    margin: float
    segments: list[tuple[float, float, int]]
    weights: Floats
    cases: Floats

def best_rule(runner: Runner, search: Search, rows: Rows) -> Found: ...

@final
class Narrowing:
    def __new__(
        cls,
        runner: Runner,
        search: Search,
        pilot: Rows,
        rows: int,
        *,
        eased: bool = False,
        buckets: int | None = None,
        most_sorted: int = ...,
    ) -> Self: ...
    def add(self, runner: Runner, rows: Rows) -> None: ...
    def end_pass(self, runner: Runner) -> Found | None: ...

def distinct_rows(runner: Runner, rows: Rows, most: int) -> list[tuple[int, int]] | None: ...
def segment_numbers(scores: Floats, cuts: Sequence[float], margin: float) -> Codes: ...

_Predictions: TypeAlias = tuple[NDArray[np.uint32], NDArray[np.uint64], Codes, Codes, Flags]

@final
class Study:
    def __new__(
        cls, runner: Runner, search: Search, rows: Rows, predictors: Predictors | None
    ) -> Self: ...
    def costs(self, runner: Runner) -> tuple[float, float, int | None]: ...
    def measured(self) -> int: ...
    def permute(
        self, runner: Runner, numbers: tuple[int, int], seed: int, every: bool, stop_at: int | None
    ) -> tuple[int, int, int, int, Floats]: ...
    def two_class_p(self, runner: Runner) -> float: ...
    def cross_validate(
        self, runner: Runner, folds: int, repeats: int, used: int, seed: int
    ) -> _Predictions: ...
    def leave_one_out(self, runner: Runner) -> _Predictions: ...
    def bootstrap(self, runner: Runner, resamples: int, seed: int) -> tuple[Floats, Floats]: ...

# Screening

_Chance: TypeAlias = tuple[int, int, float, float | None]
_Finding: TypeAlias = tuple[
    list[float], list[float], list[int], float, float | None, float | None, _Chance | None
]

@final
class Family:
    def __new__(cls, permutations: int) -> Self: ...
    def merge(self, owners: NDArray[np.uint32], lows: Floats, highs: Floats) -> None: ...
    def against(self, standings: Floats) -> list[int]: ...

def screen_costs(runner: Runner, panel: Panel) -> tuple[Ints, Floats, Floats]: ...
def screen_attributes(
    runner: Runner, panel: Panel, jobs: Sequence[Job], fold_seed: int, permutations: int, seed: int
) -> tuple[list[_Finding | str], tuple[NDArray[np.uint32], Floats, Floats]]: ...
def screen_further(
    runner: Runner, panel: Panel, stops: Sequence[int], permutations: int, seed: int
) -> list[tuple[int, int]]: ...
