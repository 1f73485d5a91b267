"""The functions of a formula that learn from the training rows: center, scale, poly and s.

Each learns a few numbers. With those it is plain arithmetic, which can be printed or exported.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import Polynomial

from unioda.arrays import Floats
from unioda.data.formula import LEARNING, Expression
from unioda.data.units import Units
from unioda.errors import InputError

MOST_HELD_VALUES = 2**20
"""The most values of a streamed column that a `Distribution` holds before it condenses them into
fewer values with the same mean and variance."""

Learned = Mapping[str, Sequence[float]]
"""The numbers that each formula call such as `scale(x)` has computed from the training rows, by the
call's text.

A call's numbers are what it subtracts, what it divides by, and then a spline's knots or the
coefficients of a polynomial's recurrence.
"""


@dataclass(eq=False)
class Distribution:
    """The values that the argument of a call such as `center(x)` takes in the training rows,
    gathered a chunk at a time. `masses` has each value's weight times its count."""

    values: Floats = field(default_factory=lambda: np.empty(0))
    masses: Floats = field(default_factory=lambda: np.empty(0))
    cases: int = 0
    gaps: int = 0
    """The number of rows in which the value was missing."""

    @classmethod
    def of(cls, values: Floats, units: Units) -> "Distribution":
        masses = np.ones(len(values)) if units.masses is None else units.masses
        return cls(values, masses, len(values) if units.counts is None else int(units.counts.sum()))

    def merge(self, other: "Distribution") -> None:
        """Appends the values of `other` to this distribution, in place. The values already held are
        first condensed if there are more than `MOST_HELD_VALUES`."""
        earlier = self.condensed() if len(self.values) > MOST_HELD_VALUES else self
        self.values = np.concatenate([earlier.values, other.values])
        self.masses = np.concatenate([earlier.masses, other.masses])
        self.cases += other.cases
        self.gaps += other.gaps

    def distinct(self) -> tuple[Floats, Floats]:
        """Returns the distinct values in ascending order, and for each the total of its rows'
        weights times counts."""
        values, index = np.unique(self.values, return_inverse=True)
        return values, np.bincount(index, self.masses).astype(np.float64)

    def condensed(self) -> "Distribution":
        """Returns a smaller distribution with the same mean and variance, and nearly the same
        quantiles.

        Equal values are joined. If many remain, each run of neighbours becomes two values that have
        the run's mean and variance.
        """
        values, masses = self.distinct()
        if len(values) > MOST_HELD_VALUES // 4:
            runs = np.arange(len(values)) * (MOST_HELD_VALUES // 8) // len(values)
            totals = np.bincount(runs, masses)
            means = np.bincount(runs, masses * values) / totals
            spreads = np.sqrt(np.bincount(runs, masses * (values - means[runs]) ** 2) / totals)
            values = np.concatenate([means - spreads, means + spreads])
            masses = np.tile(totals / 2, 2)
        return replace(self, values=values, masses=masses)


def learn(call: Expression, seen: Distribution) -> tuple[float, ...]:
    """Returns the numbers that a call such as `scale(x)` must remember from `seen`, the weighted
    training values of its argument. They are what the call subtracts, what it divides by, and then
    any spline knots or polynomial recurrence."""
    if not seen.cases:
        raise InputError("The data has no rows without a missing value.")
    if call.word == "s":
        return (0.0, 1.0, *_knots(call, *seen.distinct()))
    masses = seen.masses / seen.masses.sum() * seen.cases
    mean = float(masses @ seen.values) / seen.cases
    if call.word == "center":
        return mean, 1.0
    degree = int(call.setting or 1)
    few = np.ptp(seen.values) == 0 if degree == 1 else len(np.unique(seen.values)) <= degree
    _need_values(call, degree + 1, few)
    farthest = float(np.abs(seen.values - mean).max())
    length = farthest * math.sqrt(masses @ ((seen.values - mean) / farthest) ** 2)
    if call.word == "scale":
        return mean, length / math.sqrt(seen.cases - 1)
    return (mean, length, *_recurrence((seen.values - mean) / length, masses, degree))


def _need_values(call: Expression, least: int, are_few: object) -> None:
    if are_few:
        raise InputError(
            f"{call.text} needs at least {least} different values in the complete rows. "
            f"Use {call.parts[0].text} itself, or leave it out."
        )


def _knots(call: Expression, values: Floats, masses: Floats) -> list[float]:
    """Places a spline's knots at evenly spaced quantiles that stop short of the extremes.

    Ties among the values can leave fewer knots than were asked for.
    """
    _need_values(call, 3, len(values) < 3)
    count = int(call.setting or 4) + 1
    outer = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    # The allowance keeps the rounding of a sum of weights from choosing between two values.
    shares = np.linspace(outer, 1 - outer, count) - 1e-12
    knots = np.unique(values[np.searchsorted(masses.cumsum() / masses.sum(), shares)])
    if len(knots) < 3:
        knots = np.unique(values[(shares * len(values)).astype(int)])
    return [float(knot) for knot in knots]


def _recurrence(first: Floats, masses: Floats, degree: int) -> list[float]:
    """Finds the three-term recurrence of the polynomials that are orthonormal under the row weights
    `masses`, by Stieltjes's method. `first` has the values of the polynomial of degree 1.

    The result lists the total weight, and then a shift and a length for each polynomial from degree
    2 up to `degree`.
    """
    steps: list[float] = []
    before = np.ones(len(first)) / masses.sum()
    current = first
    length = 1.0
    for _ in range(degree - 1):
        shift = float(masses @ (first * current**2))
        following = (first - shift) * current - length * before
        length = math.sqrt(masses @ following**2)
        before, current = current, following / length
        steps += [shift, length]
    return [float(masses.sum()), *steps]


def taught(node: Expression, learned: Learned) -> Expression:
    """Returns a copy of the expression in which each call such as `center(x)` holds its numbers
    from the training rows, taken from `learned`. Unusable numbers raise `ValueError`."""
    if node.kind == "call" and node.word in LEARNING:
        numbers = tuple(map(float, learned[node.text]))
        if not _is_sound(node, numbers):
            raise ValueError(f"The numbers of {node.text} are out of range.")
        return replace(node, learned=numbers)
    return replace(node, parts=tuple(taught(part, learned) for part in node.parts))


def _is_sound(call: Expression, numbers: tuple[float, ...]) -> bool:
    """Tells whether `numbers` are valid as what a call such as `s(x)` learned from its training
    rows: finite, as many as the call needs, and in range. They may come from a damaged file."""
    if len(numbers) < 2 or not all(map(math.isfinite, numbers)) or numbers[1] <= 0:
        return False
    rest = list(numbers[2:])
    if call.word == "s":
        return 3 <= len(rest) <= int(call.setting or 4) + 1 and rest == sorted(set(rest))
    if call.word == "poly":
        return len(rest) == 2 * int(call.setting or 1) - 1 and min(rest[::2]) > 0
    return not rest


def arithmetic(node: Expression) -> Expression:
    """Returns an expression with each call that learned from the training rows rewritten as plain
    arithmetic, so that `scale(x)` becomes, say, `(x - 3.2) / 1.5`.

    For a spline or a polynomial this gives the first column.
    """
    parts = tuple(map(arithmetic, node.parts))
    if not node.learned:
        return replace(node, parts=parts)
    shift, divisor = node.learned[:2]
    shifted = _plus(_grouped(parts[0]), -shift)
    return _grouped(shifted if divisor == 1 else _chain(shifted, "/", divisor))


def further_columns(call: Expression, first: Expression) -> list[Expression]:
    """Returns an expression for each design column of a spline or polynomial after its first.

    Each is arithmetic on `first`, the expression for the first column. Any other `call` gives an
    empty list.
    """
    if not call.has_columns:
        return []
    return (_spline if call.word == "s" else _polynomials)(call.learned[2:], first)


def _spline(knots: Sequence[float], x: Expression) -> list[Expression]:
    """Writes the nonlinear columns of a restricted cubic spline, in the units of x.

    Each is a sum of truncated cubes that is straight beyond the outer knots.
    """
    *inner, late, last = knots
    span = last - knots[0]

    def cube(knot: float, factor: float) -> Expression:
        beyond = Expression("call", "pos", (_chain(_plus(x, -knot), "/", span),))
        return _chain(factor * span, "*", _chain(beyond, "**", 3))

    return [
        _chain(
            _chain(cube(knot, 1), "-", cube(late, (last - knot) / (last - late))),
            "+",
            cube(last, (late - knot) / (last - late)),
        )
        for knot in inner
    ]


def _polynomials(recurrence: Sequence[float], first: Expression) -> list[Expression]:
    """Writes the orthonormal polynomials of degree 2 and more in Horner's form."""
    columns = []
    before = Polynomial([1 / recurrence[0]])
    current = Polynomial([0, 1])
    length = 1.0
    for shift, next_length in zip(recurrence[1::2], recurrence[2::2], strict=True):
        following = Polynomial([-shift, 1]) * current - length * before
        before, current = current, following / next_length
        length = next_length
        *lower, highest = map(float, current.coef)
        horner = _grouped(highest)
        for coefficient in reversed(lower):
            horner = _plus(_chain(horner, "*", first), coefficient)
        columns.append(horner)
    return columns


def _plus(node: Expression, number: float) -> Expression:
    return _chain(node, "-" if number < 0 else "+", abs(number)) if number else node


def _chain(left: Expression | float, sign: str, right: Expression | float) -> Expression:
    return Expression("chain", parts=(_grouped(left), _grouped(right)), operators=(sign,))


def _grouped(part: Expression | float) -> Expression:
    """Returns a number or an expression as an operand, in brackets if it needs them."""
    if not isinstance(part, Expression):
        size = Expression("number", repr(abs(part)))
        part = size if part >= 0 else Expression("negate", parts=(size,))
    return Expression("group", parts=(part,)) if part.kind in ("chain", "negate") else part
