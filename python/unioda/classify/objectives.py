"""The objectives that a rule can optimise, and the formula of each one's measure.

The formulas take one confusion table or a stack of them, whose last two axes are the actual and
the predicted level. An undefined measure is NaN. The core's side of each objective is in
`src/search/objective.rs`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.errors import InputError, option

if TYPE_CHECKING:
    from unioda.classify.performance import Performance

Goal: TypeAlias = str | Sequence[Sequence[float]] | NDArray[Any]
"""The values that the option `objective` takes: the name of an objective, or a matrix of gains."""


class Tables(NamedTuple):
    """A confusion table, or a stack of them, in two forms: `weights` sums the weights in each cell,
    and `cases` counts the cases."""

    weights: Floats
    cases: Floats
    values: Any
    """The number that stands for each outcome level on its scale, such as 1 to 5 for a rating."""
    among: Any = True
    """A mask of the levels that enter a mean over levels, for tables that lack some level. True
    means all the levels."""


@dataclass(frozen=True, eq=False)
class Objective:
    """What a search optimises, with the formula of its measure and of that measure's error."""

    name: str
    label: str
    """The name of the objective's measure in running text, such as "mean absolute error"."""
    measure: Callable[[Tables, Any], Any]
    """The function that computes the objective's value, in the user's units, from confusion tables
    and `gains`."""
    slopes: Callable[[Tables, Any], Floats]
    """The function that linearises the measure for its confidence interval. It gives each cell of
    one confusion table a number, whose mean over the cases has the same sampling error as the
    measure."""
    by_level: bool = False
    """Whether the numbers from `slopes` are averaged within each actual level and then summed, in
    place of one mean over all the cases."""
    needs_order: bool = False
    sign: int = 1
    """The objective's direction: 1 if a greater value is better, and -1 if a smaller one is."""
    weighs_outcomes: bool = False
    """Whether a weight is what a correct prediction earns, and says nothing about sampling."""
    is_ratio: bool = False
    """Whether it is a ratio of two sums over the cases, which no gain for each case can express."""
    gains: Floats | None = None

    @property
    def goal(self) -> str:
        return f"{'maximises' if self.sign > 0 else 'minimises'} {self.label}"

    @property
    def column(self) -> str:
        """The name of the column that holds this objective's value in a frame of results."""
        return "mean_gain" if self.name == GAIN_MATRIX.name else self.name

    def of(self, tables: Tables) -> Any:
        return self.measure(tables, self.gains)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.name, self.gains)


def _ratio(part: Any, whole: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(part, whole)


def sensitivities(confusion: Floats) -> Any:
    """The percentage of each actual level that is predicted correctly."""
    return 100 * _ratio(confusion.diagonal(0, -2, -1), confusion.sum(axis=-1))


def above_chance(percentages: Floats, among: Any = True) -> Any:
    """Averages one percentage for each level, and rescales the mean so that chance is 0 and
    perfection 100. Applied to sensitivities, this gives ESS. `among` masks the levels that
    count."""
    among = np.broadcast_to(among, percentages.shape)
    above = _ratio(percentages.sum(axis=-1, where=among) - 100, among.sum(axis=-1) - 1)
    # Without rounding, a rule exactly at chance could come out at 1e-15 and count as above it.
    return np.round(above, 12) + 0.0


def _mean_of(gains: Floats, confusion: Floats) -> Any:
    """Returns the mean gain of the cases in a confusion table, where `gains` has the gain of a case
    in each cell."""
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    return (shares * gains).sum(axis=(-2, -1))


def distances(values: Any) -> Floats:
    """Returns the matrix of absolute differences between each pair of the levels' numeric
    `values`."""
    return np.asarray(abs(np.subtract.outer(values, values)))


def _disagreement(confusion: Floats, values: Any) -> tuple[Floats, Floats, Any, Any]:
    """Returns the parts of quadratic kappa: each cell's squared distance between levels (scaled to
    at most 1), each cell's share of the table's total, the observed mean squared distance, and the
    mean expected by chance."""
    squares = (distances(values) / (np.ptp(values) or 1)) ** 2
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    chance = ((shares.sum(axis=-1) @ squares) * shares.sum(axis=-2)).sum(axis=-1)
    return squares, shares, (shares * squares).sum(axis=(-2, -1)), chance


def _kappa(confusion: Floats, values: Any) -> Any:
    """Cohen's kappa with quadratic weights."""
    *_, seen, chance = _disagreement(confusion, values)
    return 1 - _ratio(seen, chance)


def _kappa_slopes(confusion: Floats, values: Any) -> Floats:
    """Returns the derivative of quadratic kappa with respect to each cell's share of one confusion
    table."""
    squares, shares, seen, chance = _disagreement(confusion, values)
    margins = np.add.outer(squares @ shares.sum(axis=0), shares.sum(axis=1) @ squares)
    slopes: Floats = _ratio(_ratio(seen, chance) * margins - squares, chance)
    return slopes


def _f1(tables: Tables, _: None) -> Any:
    """The harmonic mean of the second level's sensitivity and predictive value."""
    actual = tables.weights[..., 1, :].sum(axis=-1)
    predicted = tables.weights[..., :, 1].sum(axis=-1)
    return _ratio(2 * tables.weights[..., 1, 1], actual + predicted)


def _f1_slopes(tables: Tables, _: None) -> Floats:
    """How F1 moves with the share of each cell of one table."""
    positives = np.array([[0, 1], [1, 2]])
    change = np.diag([0, 2]) - _f1(tables, None) * positives
    return np.asarray(_ratio(change, _mean_of(positives, tables.weights)))


def _hits(tables: Tables) -> Floats:
    return np.eye(tables.weights.shape[-1])


def _mean_return(tables: Tables, _: None) -> Any:
    with np.errstate(invalid="ignore"):
        returns = tables.weights.diagonal(0, -2, -1) / tables.cases.sum(axis=-1)
    return returns.mean(axis=-1, where=tables.among)


ESS = Objective(
    "ess",
    "ESS",
    lambda tables, _: above_chance(sensitivities(tables.weights), tables.among),
    lambda tables, _: 100 * _hits(tables) / (len(tables.weights) - 1),
    by_level=True,
)
ACCURACY = Objective(
    "accuracy",
    "accuracy",
    lambda tables, _: 100 * _mean_of(_hits(tables), tables.weights),
    lambda tables, _: 100 * _hits(tables),
)
KAPPA = Objective(
    "kappa",
    "quadratic kappa",
    lambda tables, _: _kappa(tables.weights, tables.values),
    lambda tables, _: _kappa_slopes(tables.weights, tables.values),
    needs_order=True,
    is_ratio=True,
)
F1 = Objective("f1", "F1", _f1, _f1_slopes, is_ratio=True)
MAE = Objective(
    "mae",
    "mean absolute error",
    lambda tables, _: _mean_of(distances(tables.values), tables.weights),
    lambda tables, _: distances(tables.values),
    needs_order=True,
    sign=-1,
)
RETURN = Objective(
    "return",
    "mean return",
    _mean_return,
    lambda tables, _: _hits(tables) / len(tables.weights),
    by_level=True,
    weighs_outcomes=True,
)
GAIN_MATRIX = Objective(
    "gain matrix",
    "mean gain",
    lambda tables, gains: _mean_of(gains, tables.weights),
    lambda _, gains: gains,
)

OBJECTIVES = {one.name: one for one in (ESS, ACCURACY, KAPPA, F1, MAE, RETURN, GAIN_MATRIX)}
UNEVEN_RETURN = 1.5
"""The ratio of the largest to the smallest mean weight of a level at which the objective "return"
gets a warning note."""
NAMES = tuple(name for name in OBJECTIVES if name != GAIN_MATRIX.name)
"""The names of the objectives that a user can ask for by name, which is all but the gain matrix."""


def _rebuilt(name: str, gains: Floats | None) -> Objective:
    return OBJECTIVES[name] if gains is None else replace(OBJECTIVES[name], gains=gains)


def kind_of(goal: Goal) -> Objective:
    """Returns the `Objective` that the user's option names. A matrix gives `GAIN_MATRIX` without
    its gains, since those can be checked only once the levels are known."""
    return (
        OBJECTIVES[check_choice("objective", goal, NAMES)] if isinstance(goal, str) else GAIN_MATRIX
    )


def read_objective(goal: Goal, levels: int) -> Objective:
    kind = kind_of(goal)
    if kind is F1 and levels != 2:
        raise InputError(
            f"{option('objective', 'f1')} is for two levels, and the outcome has {levels:,}. "
            "Merge levels, or choose another objective."
        )
    if kind is not GAIN_MATRIX:
        return kind
    try:
        gains = np.array(goal, np.float64)
    except (TypeError, ValueError):
        gains = np.empty(0)
    if gains.shape != (levels, levels) or not np.isfinite(gains).all():
        raise InputError(
            f"objective must be one of {', '.join(NAMES)}, or a {levels} by {levels} matrix of "
            "finite gains, with a row for each actual level and a column for each prediction."
        )
    return replace(kind, gains=gains)


def return_notes(
    training: "Performance", rule: str = "The rule", remedy: str = 'objective="ess"'
) -> list[str]:
    """Returns a list with a note that warns that the objective "return" neglects a level whose
    weights are small. The list is empty unless the levels' mean weights differ by a factor of
    `UNEVEN_RETURN` or more."""
    cases = training.unweighted.totals
    if training.cases is None or not cases.all():
        return []
    means = training.confusion.sum(axis=1) / cases
    if means.max() < UNEVEN_RETURN * means.min():
        return []
    heavy, light = (training.levels[place] for place in (means.argmax(), means.argmin()))
    return [
        f"{rule} counts each weight as the return of a correct prediction. The mean weight of "
        f"level {heavy!r} is {means.max() / means.min():,.1f} times that of {light!r}, so it "
        f"favours {heavy!r} at the cost of ESS. For sampling weights, use {remedy}, or divide "
        "each level's weights by their mean."
    ]
