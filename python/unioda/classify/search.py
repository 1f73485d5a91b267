"""The user's options as a search for the Rust core, and its answer as a rule."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.checks import check_choice, check_flag, check_whole
from unioda.classify.performance import Performance
from unioda.classify.rule import Rule
from unioda.data.columns import Label, check_labels, positions
from unioda.data.levels import Outcome
from unioda.errors import InputError

OBJECTIVES = ("ess", "accuracy", "kappa", "mae", "return")
DIRECTIONS = ("ascending", "descending", "any")
MAX_FREE_CLASSES = 14
WEIGHT_RANGE = (1e-100, 1e100)

Objective: TypeAlias = str | Sequence[Sequence[float]] | NDArray[Any]
Direction: TypeAlias = str | Sequence[Any] | Mapping[Any, Any]


@dataclass(frozen=True)
class Search:
    """Checked options. The core reads these fields by name."""

    classes: int
    objective: str
    numbers: Sequence[float]
    """The levels' values from 0 to 1, or a gain matrix whose largest entry has size 1."""
    shape: str
    """One of `DIRECTIONS`, "given", "categorical" or "mapping"."""
    given: Sequence[int]
    """The class of each segment, or of each category."""
    degenerate: bool
    min_size: int
    samples: int = 1
    fitted: bool = False

    @property
    def is_categorical(self) -> bool:
        return self.shape in ("categorical", "mapping")


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows as contiguous arrays. The core reads these fields by name."""

    scores: Floats
    """For a categorical attribute, the number of each row's category. `best_rule` alone also
    takes single precision."""
    codes: Codes
    weights: Floats | None = None
    counts: NDArray[np.uint64] | None = None
    samples: Codes | None = None

    @classmethod
    def of(
        cls,
        scores: Floats,
        codes: Codes,
        weights: Floats | None = None,
        counts: Ints | None = None,
        samples: Codes | None = None,
    ) -> Self:
        if weights is not None and not (
            WEIGHT_RANGE[0] <= weights.min() and weights.max() <= WEIGHT_RANGE[1]
        ):
            raise InputError("Weights must lie between 1e-100 and 1e100, or be 0. Rescale them.")
        return cls(
            np.require(scores, requirements=("C", "A")),
            np.require(codes, requirements=("C", "A")),
            None if weights is None else np.require(weights, requirements=("C", "A")),
            None if counts is None else counts.astype(np.uint64),
            samples,
        )

    @property
    def n(self) -> int:
        return len(self.codes) if self.counts is None else int(self.counts.sum())

    @property
    def masses(self) -> Floats | None:
        """Weights times counts; None if both are."""
        if self.counts is None:
            return self.weights
        return self.counts.astype(np.float64) * (1 if self.weights is None else self.weights)

    def cases(self, index: Ints) -> Self:
        """One case of each of these rows."""
        weights = None if self.weights is None else self.weights[index]
        samples = None if self.samples is None else self.samples[index]
        return type(self)(self.scores[index], self.codes[index], weights, None, samples)


def needs_order(objective: Objective, direction: Direction) -> bool:
    """Whether these options mean anything only if the outcome's levels have an order."""
    words = [option for option in (objective, direction) if isinstance(option, str)]
    for option, value, choices in (
        ("objective", objective, OBJECTIVES),
        ("direction", direction, DIRECTIONS),
    ):
        if isinstance(value, str):
            check_choice(option, value, choices)
    return any(word in ("kappa", "mae", "ascending", "descending") for word in words)


def make_search(
    outcome: Outcome,
    objective: Objective,
    direction: Direction,
    degenerate: bool,
    min_size: int,
    categories: Sequence[Label] | None = None,
) -> Search:
    """`categories` are those of a categorical attribute."""
    min_size = check_whole("min_size", min_size, 1, 2**53)
    if categories is not None and min_size > 1:
        raise InputError(
            "min_size applies to cuts. Merge the attribute's small categories instead."
        )
    name, numbers = _objective(objective, outcome)
    shape, given = (
        _order(direction, outcome)
        if categories is None
        else _mapping(direction, outcome, categories)
    )
    if shape == "any" and len(outcome.levels) > MAX_FREE_CLASSES:
        raise InputError(
            f"Any class order is searched for up to {MAX_FREE_CLASSES} classes, and "
            f"{outcome.name!r} has {len(outcome.levels):,}. Give a direction, such as "
            'direction="ascending".'
        )
    degenerate = check_flag("degenerate", degenerate)
    return Search(len(outcome.levels), name, numbers, shape, given, degenerate, min_size)


def _objective(objective: Objective, outcome: Outcome) -> tuple[str, list[float]]:
    if isinstance(objective, str):
        halves = outcome.values / 2
        places = (halves - halves.min()) / np.ptp(halves)
        return check_choice("objective", objective, OBJECTIVES), places.tolist()
    size = len(outcome.levels)
    try:
        gains = np.array(objective, np.float64)
    except (TypeError, ValueError):
        gains = np.empty(0)
    if gains.shape != (size, size) or not np.isfinite(gains).all():
        raise InputError(
            f"objective must be one of {', '.join(OBJECTIVES)}, or a {size} by {size} matrix of "
            "finite gains, with a row for each actual level and a column for each prediction."
        )
    return "gain matrix", (gains / (abs(gains).max() or 1)).ravel().tolist()


def _order(direction: Direction, outcome: Outcome) -> tuple[str, list[int]]:
    rising = list(range(len(outcome.levels)))
    if isinstance(direction, str):
        check_choice("direction", direction, DIRECTIONS)
        return direction, rising[::-1] if direction == "descending" else rising
    if isinstance(direction, Mapping):
        raise InputError("A mapping as direction needs a categorical attribute: categorical=True.")
    order = _class_codes(
        [c for c in check_labels("direction", direction) if c not in outcome.unused], outcome
    )
    if sorted(order) != rising:
        raise InputError(
            f"direction must list each level of {outcome.name!r} once: {outcome.levels}."
        )
    return "given", order


def _mapping(
    direction: Direction, outcome: Outcome, categories: Sequence[Label]
) -> tuple[str, list[int]]:
    if isinstance(direction, str) and direction == "any":
        return "categorical", []
    if isinstance(direction, Mapping):
        places = positions(categories, check_labels("direction", direction))
        if None in places:
            lacking = categories[places.index(None)]
            raise InputError(f"direction gives no class for the category {lacking!r}. Add it.")
        classes = check_labels("direction", direction.values())
        return "mapping", _class_codes((classes[place or 0] for place in places), outcome)
    given = (
        _order(direction, outcome)[1]
        if isinstance(direction, str)
        else _class_codes(check_labels("direction", direction), outcome)
    )
    if len(given) != len(categories):
        raise InputError(
            f"direction names {len(given)} classes for {len(categories)} categories. Give a "
            "mapping from each category to its class, or an ordered attribute."
        )
    return "mapping", given


def _class_codes(classes: Iterable[Label], outcome: Outcome) -> list[int]:
    listed = list(classes)
    places = positions(listed, outcome.levels)
    if None in places:
        raise InputError(
            f"direction names {listed[places.index(None)]!r}, which is not a level of "
            f"{outcome.name!r}: {outcome.levels}."
        )
    return [place or 0 for place in places]


class Best(NamedTuple):
    rule: Rule
    training: Performance
    by_sample: list[Performance]


def read_found(
    found: _core.Found,
    outcome: Outcome,
    weighted: bool,
    categories: Sequence[Label] | None = None,
) -> Best:
    """The core's answer in the user's labels."""
    shape = (-1, len(outcome.levels), len(outcome.levels))
    weights, cases = found.weights.reshape(shape), found.cases.reshape(shape)

    def performance(weights: Floats, cases: Floats) -> Performance:
        return Performance.of(outcome, weights, cases if weighted else None)

    training = performance(weights.sum(axis=0), cases.sum(axis=0))
    segments = found.segments
    classes = tuple(outcome.levels[code] for *_, code in segments)
    rule = Rule(outcome.take(slice(0)), ess=training.ess)
    if categories is None:
        gaps = tuple((below[1], above[0]) for below, above in pairwise(segments))
        rule = replace(
            rule, cutpoints=tuple(found.cuts), classes=classes, gaps=gaps, margin=found.margin
        )
    else:
        rule = replace(rule, mapping=dict(zip(categories, classes, strict=True)))
    return Best(rule, training, list(map(performance, weights, cases)))
