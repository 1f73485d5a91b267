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
"""What a user may pass as `objective`."""


class Tables(NamedTuple):
    """One confusion table or a stack of them, in weights and in cases."""

    weights: Floats
    cases: Floats
    values: Any
    """Each level's place on the scale."""
    among: Any = True
    """Which levels count, where some of the tables lack a level."""


@dataclass(frozen=True, eq=False)
class Objective:
    """What a search optimises, with the formula of its measure and of that measure's error."""

    name: str
    label: str
    """What a sentence calls its measure."""
    measure: Callable[[Tables, Any], Any]
    """Its value in the user's units, from the tables and `gains`."""
    slopes: Callable[[Tables, Any], Floats]
    """For each cell of one table, a number whose mean errs as the measure does."""
    by_level: bool = False
    """Whether that mean is taken within each actual level, and then summed."""
    needs_order: bool = False
    sign: int = 1
    """Minus one if less is better."""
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
        """The name of its measure in a frame of results."""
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
    """The mean of a percentage for each level, on a scale where chance is 0 and perfection 100."""
    among = np.broadcast_to(among, percentages.shape)
    above = _ratio(percentages.sum(axis=-1, where=among) - 100, among.sum(axis=-1) - 1)
    # Without rounding, a rule exactly at chance could come out at 1e-15 and count as above it.
    return np.round(above, 12) + 0.0


def _mean_of(gains: Floats, confusion: Floats) -> Any:
    """The mean over the cases of a figure for each cell."""
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    return (shares * gains).sum(axis=(-2, -1))


def distances(values: Any) -> Floats:
    """How far apart each pair of levels lies on the scale."""
    return np.asarray(abs(np.subtract.outer(values, values)))


def _disagreement(confusion: Floats, values: Any) -> tuple[Floats, Floats, Any, Any]:
    """Squared distances and shares for each cell, and the mean square as seen and by chance."""
    squares = (distances(values) / (np.ptp(values) or 1)) ** 2
    shares = _ratio(confusion, confusion.sum(axis=(-2, -1), keepdims=True))
    chance = ((shares.sum(axis=-1) @ squares) * shares.sum(axis=-2)).sum(axis=-1)
    return squares, shares, (shares * squares).sum(axis=(-2, -1)), chance


def _kappa(confusion: Floats, values: Any) -> Any:
    """Cohen's kappa with quadratic weights."""
    *_, seen, chance = _disagreement(confusion, values)
    return 1 - _ratio(seen, chance)


def _kappa_slopes(confusion: Floats, values: Any) -> Floats:
    """How kappa moves with the share of each cell of one table."""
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
"""The ratio between two levels' mean weights from which "return" gets a note."""
NAMES = tuple(name for name in OBJECTIVES if name != GAIN_MATRIX.name)
"""Those that a user asks for by name."""


def _rebuilt(name: str, gains: Floats | None) -> Objective:
    return OBJECTIVES[name] if gains is None else replace(OBJECTIVES[name], gains=gains)


def kind_of(goal: Goal) -> Objective:
    """The objective that the user means, as far as it can be told without the levels."""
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
    """Says why a rule that maximises the return neglects a level whose weights are small."""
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
