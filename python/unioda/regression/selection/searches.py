"""The two automatic ways to choose terms: the best subset of each size, and a stepwise walk.

Each is a public call. `Selector` offers both to `fit`, which repeats the choice in every
permutation and fold. The searches themselves run in the core.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice, check_share, check_whole
from unioda.data.design import Design, build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.errors import InputError, option
from unioda.interface import from_options, public
from unioda.options import DesignOptions, RegressionOptions
from unioda.presentable import Presentable
from unioda.regression.least_squares import response
from unioda.regression.plain import defined, plain_fields
from unioda.regression.result import Regression
from unioda.regression.sandwich import COVARIANCES
from unioda.regression.selection.pool import Candidates, Names, Pool, Terms, in_order
from unioda.regression.training import Training
from unioda.runtime import running

METHODS = ("best_subsets", "stepwise")
ALPHA = 0.20
MAX_CANDIDATES = 50
MAX_LOGIT_CANDIDATES = 20
MAX_KEEP = 100
ALWAYS_QUICK = 20
"""Best subsets accepts up to this many candidate terms however few the cases are. More terms need
`CASES_PER_COLUMN` cases for each design column, because with few cases nearly every subset fits
well, so that bounds rule out almost none of them."""
CASES_PER_COLUMN = 1.5
FIGURES = ("rss", "r2", "adjusted_r2", "aic", "bic")
PATH: dict[str, Any] = {
    "step": pl.Int64,
    "action": pl.String,
    "term": pl.String,
    "df": pl.Int64,
    **dict.fromkeys(["f", "p_value", *FIGURES], pl.Float64),
}


@public
def best_subsets(
    formula: str,
    data: Data,
    *,
    force: Names = None,
    max_size: int | None = None,
    keep: int = 1,
    criterion: str = "rss",
    **options: Unpack[DesignOptions],
) -> pl.DataFrame:
    """Finds the `keep` best regressions of each size among all subsets of the formula's terms.

    Every model is fitted to the rows that are complete for all the terms.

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
    sampling = from_options(Sampling, options)
    design = build_design(formula, data, sampling, missing=options["missing"])
    candidates = Candidates.of(design.spec, force)
    most = len(candidates.free)
    if max_size is not None:
        forced = len(candidates.forced)
        most = check_whole("max_size", max_size, max(1, forced), 10_000) - forced
    check_candidates(design)
    _check_searchable(candidates, design.n)
    with running("Best subsets", options["threads"], options["progress"]) as runner:
        pool = Pool.of(design, response(design), "auto", runner)
        models = search_subsets(pool, candidates, criterion, keep, most)
        frame = pool.criteria([names for names in models if names])
    cases = {"n": design.n, "dropped": design.dropped}
    return frame.hstack([pl.Series(name, [count] * len(frame)) for name, count in cases.items()])


def check_candidates(design: Design) -> None:
    if not design.spec.terms:
        raise InputError("The formula has no terms to choose from. List the candidates after ~.")


def search_subsets(
    pool: Pool, candidates: Candidates, criterion: str, keep: int, most: int
) -> list[Terms]:
    """Searches all subsets of the candidate terms, and returns the term names of the `keep` best
    models of each size by `criterion`. Sizes run from the forced terms alone up to `most` further
    terms."""
    penalty = _penalty(criterion, pool.reduced.n)
    subsets = candidates.core().subsets(pool.runner, pool.for_core, penalty, keep, most)
    return [candidates.names(chosen) for chosen in subsets]


def _penalty(criterion: str, cases: int) -> float:
    """Returns the penalty for each coefficient in an information criterion whose other part is n ln
    RSS. The penalty is 2 for "aic", ln n for "bic", and 0 for any other criterion."""
    return {"aic": 2.0, "bic": math.log(cases)}.get(criterion, 0.0)


def _check_searchable(candidates: Candidates, cases: int) -> None:
    if reason := too_large(candidates, cases):
        raise InputError(f"{reason} Use stepwise, or fewer candidates.")


def too_large(candidates: Candidates, cases: int) -> str | None:
    """A sentence that says why a search of all subsets would take too long, or else None."""
    count = len(candidates.free)
    columns = len(candidates.spec.columns)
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


@dataclass(frozen=True)
class WalkRules:
    """The settings of a stepwise selection: where it starts, and how terms enter and leave. The
    Rust core reads these fields by name.

    Terms enter and leave by their p-values against `alpha`. If `alpha` is None, each move is the
    one that most lowers an information criterion with this `penalty` for each coefficient.
    """

    alpha: float | None = ALPHA
    penalty: float = 0.0
    adds: bool = True
    removes: bool = True
    starts_full: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Presentable):
    """The result of `stepwise`: the chosen regression, and the steps that added or removed terms.

    Attributes
    ----------
    regression : Regression
        The chosen model, whose `terms` and `formula` are here too.
    path : polars.DataFrame
        The start and each move, with the term's F test and the model's figures after it.
    direction, criterion, alpha, forced
        The rules of the walk.

    Examples
    --------
    >>> walk = unioda.stepwise("PID ~ age + selfLR + ClinLR", "examples/anes96.csv")
    >>> walk.path["term"].to_list()
    [None, 'selfLR', 'ClinLR', 'age']
    """

    regression: Regression
    path: pl.DataFrame
    direction: str
    criterion: str
    alpha: float | None
    forced: tuple[str, ...]

    @property
    def terms(self) -> tuple[str, ...]:
        return self.regression.terms

    @property
    def formula(self) -> str:
        return self.regression.formula

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "formula", "terms", *vars(self))


@public
def stepwise(
    formula: str,
    data: Data,
    *,
    direction: str = "both",
    criterion: str = "p",
    alpha: float = ALPHA,
    start: str | None = None,
    force: Names = None,
    id: Any = None,
    **options: Unpack[RegressionOptions],
) -> Stepwise:
    """Chooses a regression's terms by adding or removing one at a time.

    Every model is fitted to the rows that are complete for all the formula's terms.

    Parameters
    ----------
    direction : str
        "both", "forward" or "backward".
    criterion : str
        "p" keeps a term whose p, by the test of `ols`, is below `alpha`. "aic" and "bic" make the
        move that lowers that figure most.
    alpha : float
        The p-value to enter and to stay.
    start : str, optional
        Where a walk in both directions starts: "empty", the default, or "full". From the empty
        model there may be more candidates than rows.

    Returns
    -------
    Stepwise

    Examples
    --------
    >>> survey = "examples/anes96.csv"
    >>> unioda.stepwise("PID ~ TVnews + selfLR + ClinLR", survey, alpha=0.01).formula
    'PID ~ selfLR + ClinLR'
    """
    check_choice("direction", direction, ["both", "forward", "backward"])
    check_choice("criterion", criterion, ["p", "aic", "bic"])
    covariance = check_choice("covariance", options["covariance"], COVARIANCES)
    alpha = check_share("alpha", alpha)
    usual = "full" if direction == "backward" else "empty"
    start = usual if start is None else check_choice("start", start, ["empty", "full"])
    if direction != "both" and start != usual:
        raise InputError(
            f"A {direction} walk from start={start!r} cannot move. "
            f"Use {option('direction', 'both')}."
        )
    sampling = from_options(Sampling, options)
    wide = start == "empty"
    design = build_design(formula, data, sampling, missing=options["missing"], id=id, wide=wide)
    candidates = Candidates.of(design.spec, force)
    rules = WalkRules(
        alpha if criterion == "p" else None,
        _penalty(criterion, design.n),
        adds=direction != "backward",
        removes=direction != "forward",
        starts_full=start == "full",
    )
    with running("Stepwise", options["threads"], options["progress"]) as runner:
        pool = Pool.of(design, response(design), covariance, runner)
        names, path = walk(pool, candidates, rules)
        reselect = pool.repeating(functools.partial(_end_of_walk, candidates, rules))
        regression = pool.chosen(names, "stepwise", reselect)
    return Stepwise(regression, path, direction, criterion, rules.alpha, candidates.forced)


def _end_of_walk(candidates: Candidates, rules: WalkRules, pool: Pool) -> Terms:
    return walk(pool, candidates, rules)[0]


def walk(pool: Pool, candidates: Candidates, rules: WalkRules) -> tuple[Terms, pl.DataFrame]:
    """Runs a stepwise selection. Returns the names of the terms that it ends with, and a frame of
    its steps."""
    model = set(candidates.names(range(len(candidates.free)) if rules.starts_full else ()))
    if rules.alpha is None and pool.design.units.is_complex and pool.tests_by_design:
        start = _figures(pool.fit(model))
        moves = _design_moves(pool, candidates, rules, frozenset(model))
    else:
        rows = pool.sandwich_rows if rules.alpha else None
        first, steps = candidates.core().stepwise(pool.runner, pool.for_core, rules, rows)
        start = pool.reduced.figures(*first)
        moves = [
            (candidates.free[place].name, df, f, p_value, pool.reduced.figures(*after))
            for place, _added, df, f, p_value, after in steps
        ]
    path = [{"step": 0, "action": "start", **start}]
    for number, (name, df, f, p_value, figures) in enumerate(moves, 1):
        move = {"step": number, "action": "remove" if name in model else "add", "term": name}
        path.append({**move, "df": df, "f": defined(f), "p_value": defined(p_value), **figures})
        model ^= {name}
    return in_order(candidates.spec, model), pl.DataFrame(path, schema=PATH)


def _figures(fit: Regression) -> dict[str, Any]:
    return {name: getattr(fit, name) for name in FIGURES}


def _design_moves(
    pool: Pool, candidates: Candidates, rules: WalkRules, model: frozenset[str]
) -> list[tuple[str, int, float, float, dict[str, Any]]]:
    """Runs a stepwise selection by AIC or BIC in a sample with clusters or strata, starting from
    the terms in `model`, and returns the moves made.

    In such a sample each coefficient's penalty depends on its design effect, which the Rust core's
    stepwise search does not know. A move has the name of the term added or removed, that term's df,
    F and p-value, and the new model's measures of fit.
    """

    def criterion_after(name: str | None) -> float:
        fit = pool.fit(model if name is None else model ^ {name})
        value = fit.aic if rules.penalty == _penalty("aic", fit.n) else fit.bic
        return math.inf if value is None else round(value, 7)

    visited = {model}
    moves: list[tuple[str, int, float, float, dict[str, Any]]] = []
    while True:
        leaving = candidates.removable(model)[::-1] if rules.removes else []
        entering = candidates.addable(model) if rules.adds else []
        name = min([None, *leaving, *entering], key=criterion_after)
        if name is None or model ^ {name} in visited:
            return moves
        model ^= {name}
        visited.add(model)
        moves.append((name, *pool.test(model | {name}, name), _figures(pool.fit(model))))


@dataclass(frozen=True)
class LogitSelector:
    """The choice of terms that `fit` makes under `select=` for a logit, by its likelihood.

    "best_subsets" takes the subset with the least AIC. "stepwise" walks in both directions, and
    keeps the terms whose likelihood-ratio test has a p-value below .20.
    """

    method: str
    candidates: Candidates

    @classmethod
    def of(cls, method: str, design: Design, force: Names) -> Self:
        candidates = Candidates.of(design.spec, force)
        if method == "best_subsets" and len(candidates.free) > MAX_LOGIT_CANDIDATES:
            raise InputError(
                f"Best subsets of a logit takes up to {MAX_LOGIT_CANDIDATES} candidate terms, and "
                f"there are {len(candidates.free):,}. Use stepwise, or fewer candidates."
            )
        return cls(method, candidates)

    @property
    def _alpha(self) -> float | None:
        return ALPHA if self.method == "stepwise" else None

    def core(self) -> _core.Learner:
        """The core's learner, which selects and fits anew in each permutation and fold."""
        return self.candidates.core().logit_learner(self._alpha)

    def choose(self, design: Design, training: Training, runner: _core.Runner) -> Terms:
        """The names of the terms that this method selects on the design's rows."""
        chosen = self.candidates.core().choose_for_logit(runner, design.x, training, self._alpha)
        return self.candidates.names(chosen)


@dataclass(frozen=True)
class Selector:
    """The choice of terms that `fit` makes under `select=`.

    "best_subsets" takes the subset with the least AIC. "stepwise" walks in both directions, and
    keeps the terms with a p-value below .20.
    """

    method: str
    candidates: Candidates
    covariance: str
    design_columns: tuple[bool, bool]
    """Two flags that say whether the matrix from `Selector.columns` ends with a column of cluster
    numbers, and with a column of stratum numbers."""

    @classmethod
    def of(cls, method: str, design: Design, force: Names = None, covariance: str = "auto") -> Self:
        check_choice("select", method, METHODS)
        candidates = Candidates.of(design.spec, force)
        if method == "best_subsets":
            _check_searchable(candidates, design.n)
        design_columns = design.units.clusters is not None, design.units.strata is not None
        return cls(method, candidates, covariance, design_columns)

    @property
    def _rules(self) -> WalkRules | None:
        return WalkRules() if self.method == "stepwise" else None

    def core(self) -> _core.Estimator:
        """The core's estimator, which selects and fits anew in each permutation and fold.

        The estimator takes the matrix from `Selector.columns`, and gives a coefficient of 0 to each
        column that it leaves out.
        """
        sandwich = self.covariance if self._rules and self.covariance != "classical" else None
        intercept = self.candidates.spec.intercept
        return self.candidates.core().estimator(
            self._rules, intercept, sandwich, *self.design_columns
        )

    def columns(self, design: Design) -> Floats:
        """The matrix that the core's estimator takes: the columns of all the candidates, and then
        each row's cluster and stratum numbers, if the design has them."""
        groupings = design.units.cluster_numbers, design.units.stratum_numbers
        numbers = [grouping for grouping in groupings if grouping is not None]
        return np.asfortranarray(np.vstack([design.x.T, *numbers]).T) if numbers else design.x

    def fit(self, design: Design, y: Floats, *, runner: _core.Runner | None = None) -> Regression:
        """Selects terms on the design's rows, and returns the regression of `y` on those terms. The
        result's `sample.design` has only the chosen terms' columns."""
        pool = Pool.of(design, y, self.covariance, runner or _core.Runner())
        how = self.method.replace("_", " ")
        return pool.chosen(self.choose(pool), how, pool.repeating(self.choose))

    def choose(self, pool: Pool) -> Terms:
        """The names of the terms that this method selects on the pool's rows."""
        rows = pool.sandwich_rows if self._rules else None
        # A permutation or a fold knows nothing of dropped rows, and must repeat this very choice.
        rows = rows and rows._replace(sizes=None)
        chosen = self.candidates.core().choose(pool.runner, pool.for_core, self._rules, rows)
        return self.candidates.names(chosen)
