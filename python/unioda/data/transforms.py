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
from unioda.errors import InputError

MOST_HELD_VALUES = 2**20
"""Of the chunks of a stream that have gone by."""

Learned = Mapping[str, Sequence[float]]
"""By the text of each call: what it subtracts, what it divides by, then knots or a recurrence."""


@dataclass(eq=False)
class Distribution:
    """The values of one expression and their masses, gathered a chunk at a time."""

    values: Floats = field(default_factory=lambda: np.empty(0))
    masses: Floats = field(default_factory=lambda: np.empty(0))
    cases: int = 0

    def merge(self, other: "Distribution") -> None:
        own = self.condensed() if len(self.values) > MOST_HELD_VALUES else self
        self.values = np.concatenate([own.values, other.values])
        self.masses = np.concatenate([own.masses, other.masses])
        self.cases += other.cases

    def distinct(self) -> tuple[Floats, Floats]:
        values, index = np.unique(self.values, return_inverse=True)
        return values, np.bincount(index, self.masses).astype(np.float64)

    def condensed(self) -> "Distribution":
        """Among many values, each run becomes two that have its mean and variance."""
        values, masses = self.distinct()
        if len(values) > MOST_HELD_VALUES // 4:
            runs = np.arange(len(values)) * (MOST_HELD_VALUES // 8) // len(values)
            totals = np.bincount(runs, masses)
            means = np.bincount(runs, masses * values) / totals
            spreads = np.sqrt(np.bincount(runs, masses * (values - means[runs]) ** 2) / totals)
            values = np.concatenate([means - spreads, means + spreads])
            masses = np.tile(totals / 2, 2)
        return Distribution(values, masses, self.cases)


def learn(call: Expression, seen: Distribution) -> tuple[float, ...]:
    """The numbers that `call` remembers. Weights and counts both bear on them."""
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
    reach = float(np.abs(seen.values - mean).max())
    length = reach * math.sqrt(masses @ ((seen.values - mean) / reach) ** 2)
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
    """Evenly spaced quantiles that stop short of the extremes. Ties can leave fewer."""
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
    """For each further orthonormal polynomial, the shift and the length in Stieltjes's method."""
    steps: list[float] = []
    before, current, length = np.ones(len(first)) / masses.sum(), first, 1.0
    for _ in range(degree - 1):
        shift = float(masses @ (first * current**2))
        following = (first - shift) * current - length * before
        length = math.sqrt(masses @ following**2)
        before, current = current, following / length
        steps += [shift, length]
    return [float(masses.sum()), *steps]


def taught(node: Expression, learned: Learned) -> Expression:
    """The expression with what each of its calls has learned."""
    if node.kind == "call" and node.word in LEARNING:
        numbers = tuple(map(float, learned[node.text]))
        if not _is_sound(node, numbers):
            raise ValueError(f"The numbers of {node.text} are out of range.")
        return replace(node, learned=numbers)
    return replace(node, parts=tuple(taught(part, learned) for part in node.parts))


def _is_sound(call: Expression, numbers: tuple[float, ...]) -> bool:
    if len(numbers) < 2 or not all(map(math.isfinite, numbers)) or numbers[1] <= 0:
        return False
    rest = list(numbers[2:])
    if call.word == "s":
        return 3 <= len(rest) <= int(call.setting or 4) + 1 and rest == sorted(set(rest))
    if call.word == "poly":
        return len(rest) == 2 * int(call.setting or 1) - 1 and min(rest[::2]) > 0
    return not rest


def arithmetic(node: Expression) -> Expression:
    """The expression without calls that learn. A spline or polynomial gives its first column."""
    parts = tuple(map(arithmetic, node.parts))
    if not node.learned:
        return replace(node, parts=parts)
    shift, divisor = node.learned[:2]
    shifted = _plus(_grouped(parts[0]), -shift)
    return _grouped(shifted if divisor == 1 else _chain(shifted, "/", divisor))


def further_columns(call: Expression, first: Expression) -> list[Expression]:
    """The columns of a spline or polynomial after the first, as arithmetic on the first."""
    if not call.has_columns:
        return []
    return (_spline if call.word == "s" else _polynomials)(call.learned[2:], first)


def _spline(knots: Sequence[float], x: Expression) -> list[Expression]:
    """Truncated cubes, combined so as to be straight beyond the outer knots, in the units of x."""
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
    columns = []
    before, current, length = Polynomial([1 / recurrence[0]]), Polynomial([0, 1]), 1.0
    for shift, next_length in zip(recurrence[1::2], recurrence[2::2], strict=True):
        following = Polynomial([-shift, 1]) * current - length * before
        before, current, length = current, following / next_length, next_length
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
    if not isinstance(part, Expression):
        size = Expression("number", repr(abs(part)))
        part = size if part >= 0 else Expression("negate", parts=(size,))
    return Expression("group", parts=(part,)) if part.kind in ("chain", "negate") else part
