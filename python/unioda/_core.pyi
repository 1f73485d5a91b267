from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from unioda.analyses.batch.tasks import Panel
from unioda.analyses.tree.searches import Columns, Cta, Grow, TreeSample
from unioda.analyses.tree.structure import Node
from unioda.arrays import Codes, Counts, Floats, Ints, Numbers
from unioda.classify.search import Rows, Search
from unioda.resample.learner import Draws, FoldPredictions, Predictors, Splitting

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
    @property
    def work(self) -> int: ...

@final
class Estimator:
    def after(self, selection: Estimator, intercept: bool) -> Estimator: ...
    def coefficients(
        self, runner: Runner, x: Floats, y: Floats, weights: Floats | None
    ) -> Floats: ...

@final
class Learner: ...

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
    def __new__(cls, forced: list[int], terms: list[tuple[int, int, list[int], bool]]) -> Self: ...
    def subsets(
        self, runner: Runner, reduced: _Reduced, penalty: float, keep: int, max_size: int
    ) -> list[list[int]]: ...
    def stepwise(
        self, runner: Runner, reduced: _Reduced, plan: object, rows: object | None
    ) -> tuple[_Model, list[tuple[int, bool, int, float, float, _Model]]]: ...
    def choose(
        self, runner: Runner, reduced: _Reduced, plan: object | None, rows: object | None
    ) -> list[int]: ...
    def estimator(
        self,
        plan: object | None,
        intercept: bool,
        sandwich: str | None,
        has_clusters: bool,
        has_strata: bool,
    ) -> Estimator: ...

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
    def bootstrap(self, runner: Runner, cases: object, resamples: int) -> Floats: ...
    def distances(self, runner: Runner, x: Floats) -> tuple[Floats, float, list[int], int]: ...
    @staticmethod
    def ranked_slopes(
        runner: Runner, x: Floats, y: Floats, ranks: tuple[int, int]
    ) -> list[float] | None: ...

# Search and resampling

LANES: int
MOST_KINDS: int

@final
class Optimum:
    cuts: list[float]
    ties: list[list[float]]
    margin: float
    segments: list[tuple[float, float, int]]
    weights: Floats
    cases: Floats

def best_rule(runner: Runner, search: Search, rows: Rows) -> Optimum: ...
def eased_rule(runner: Runner, search: Search, rows: Rows) -> tuple[Optimum, bool]: ...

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
    def tally(self) -> Tally: ...
    def merge(self, runner: Runner, tally: Tally) -> None: ...
    def end_pass(self, runner: Runner) -> Optimum | None: ...

@final
class Tally:
    def __new__(cls, bytes: bytes) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes]: ...
    def add(self, runner: Runner, rows: Rows) -> None: ...

def search_cost(search: Search, blocks: float, rows: float) -> float: ...
def segment_numbers(scores: Floats, cuts: Sequence[float], margin: float) -> Codes: ...
def align_scores(fold: Floats, full: Floats, held: list[int]) -> Floats: ...
def correct_optimism(training: Floats, pooled: Floats, on_all_rows: Floats) -> Floats: ...
def group_means(columns: tuple[Any, ...], size: int) -> Floats: ...
def reaches(value: float, observed: float) -> bool: ...

_Cases: TypeAlias = tuple[Numbers, Counts]

@final
class Scheme:
    def __new__(cls, runner: Runner, rows: Rows, collapses: bool) -> Self: ...
    def weight_roles(self, search: Search) -> int: ...
    def exchangeable(self, most: int, seed: int) -> Numbers | None: ...
    def folds(self, splitting: Splitting) -> list[_Cases]: ...
    def resample(self, seed: int, number: int) -> tuple[_Cases, _Cases]: ...
    def permutations(
        self, weight_role: int, seed: int, batch: int
    ) -> tuple[Numbers, Codes, Floats]: ...

@final
class Study:
    def __new__(cls, scheme: Scheme, search: Search, predictors: Predictors | None) -> Self: ...
    @property
    def refits_singly(self) -> bool: ...
    def fold_cost(self, runner: Runner) -> int: ...
    def test_costs(
        self, runner: Runner, weight_role: int, seed: int
    ) -> tuple[float, float, int, int | None]: ...
    def permute(self, runner: Runner, draws: Draws) -> tuple[int, int, Floats]: ...
    def formula_p(self, runner: Runner, budget: float) -> tuple[float, bool] | None: ...
    def validate(self, runner: Runner, splitting: Splitting) -> FoldPredictions: ...
    def bootstrap(
        self, runner: Runner, resamples: int, seed: int
    ) -> tuple[Floats, Numbers, Counts]: ...

# Screening

_Finding: TypeAlias = tuple[
    list[float], list[float], list[int], tuple[float, bool] | None, int, list[int], float | None
]

@final
class Family:
    def __new__(cls, permutations: int) -> Self: ...
    def merge(self, spans: Numbers) -> None: ...
    def adjust(self, p_values: Sequence[float], exceedances: Sequence[int]) -> list[float]: ...

def screen_costs(runner: Runner, panel: Panel) -> tuple[Ints, Floats, Floats]: ...
def screen_attributes(
    runner: Runner,
    panel: Panel,
    splittings: Sequence[Splitting],
    lattice_budget: float | None,
    permutations: int,
    seed: int,
) -> tuple[list[_Finding | str], Floats, list[Numbers]]: ...
def screen_further(
    runner: Runner,
    panel: Panel,
    stops: Sequence[Sequence[int]],
    permutations: int,
    seed: int,
    round: int,
) -> list[tuple[int, list[tuple[int, int]]]]: ...

FLEXIBLE_SHARP_SHARE: float
FLEXIBLE_SQUARINGS: int

def ordinal_learner() -> Learner: ...
def ordinal_fit(runner: Runner, x: Floats, training: object) -> dict[str, Any]: ...
def most_probable(thresholds: list[float]) -> tuple[list[float], list[int]]: ...
def flexible_learner(
    aim: str | list[float], classes: int, pools: list[dict[str, int]]
) -> Learner: ...
def flexible_fit(
    runner: Runner,
    x: Floats,
    training: object,
    aim: str | list[float],
    pools: list[dict[str, int]] = ...,
) -> dict[str, Any]: ...
def flexible_scores(runner: Runner, x: Floats, fit: object) -> Floats: ...

# Trees

_Node: TypeAlias = tuple[int, list[float], list[int], object, float | None, list[object]]
_RootTest: TypeAlias = tuple[int, int, int]

def grow_tree(
    runner: Runner, search: Search, settings: Grow, rows: TreeSample
) -> tuple[list[tuple[_Node, float | None]], int, _RootTest | None]: ...
def test_tree_root(
    runner: Runner, rows: TreeSample, permutations: int, most_cases: int, seed: int
) -> _RootTest: ...
def exact_trees(runner: Runner, search: Search, depth: int, rows: TreeSample) -> list[_Node]: ...
def cta_runs(
    runner: Runner, search: Search, settings: Cta, rows: TreeSample, descendants: bool
) -> list[tuple[int, list[_Node]]]: ...
def reach_nodes(runner: Runner, root: Node, columns: Columns, rows: int) -> Counts: ...

_Banding: TypeAlias = tuple[list[float], list[tuple[float, float]], list[float], float, float]

@final
class BandStudy:
    def __new__(
        cls, runner: Runner, search: Any, rows: Any, values: Floats, is_survival: bool
    ) -> BandStudy: ...
    def best(self, runner: Runner, bands: int) -> _Banding: ...
    def choose(self, runner: Runner, fewest: int) -> int: ...
    def value_of(self, banding: _Banding) -> float: ...
    def test_costs(
        self, runner: Runner, test: int, seed: int, /
    ) -> tuple[float, float, int, int | None]: ...
    def permute(self, runner: Runner, draws: Any) -> tuple[int, int, Floats]: ...
    @property
    def refits_singly(self) -> bool: ...
    def formula_p(self, _runner: Runner, _budget: float) -> None: ...
    def validate(
        self, runner: Runner, splitting: Any, fitted: _Banding, fewest: int
    ) -> tuple[float, list[float], float]: ...
    def bootstrap(self, runner: Runner, bands: int, resamples: int, seed: int) -> Floats: ...
    def test_each(
        self,
        runner: Runner,
        scores: Floats,
        searches: Sequence[Any],
        permutations: int,
        stop_after: int,
        seed: int,
    ) -> list[tuple[int, int, float]]: ...
    def step_down(
        self,
        runner: Runner,
        scores: Floats,
        searches: Sequence[Any],
        permutations: int,
        top: float,
        seed: int,
    ) -> list[int]: ...
    def fit_each(
        self,
        runner: Runner,
        scores: Floats,
        searches: Sequence[Any],
        fewest: Sequence[int | None],
        values: Floats,
        splitting: Any,
    ) -> list[tuple[list[float], bool, float, float]]: ...

def band_survival(
    runner: Runner, rows: Any, bands: Numbers, corrections: list[float], widening: float
) -> tuple[Floats, Floats]: ...
