"""Turns the user's options into a search for the best rule that the Rust core can run, and turns
the core's answer into a `Rule`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from unioda import _core
from unioda.arrays import Codes, Counts, Floats, Ints, Numbers
from unioda.checks import check_choice, check_flag, check_whole
from unioda.classify.objectives import ESS, F1, Goal, Objective, kind_of, read_objective
from unioda.classify.performance import Performance
from unioda.classify.requirements import Requirement
from unioda.classify.rule import Rule
from unioda.data.columns import Label, check_labels
from unioda.data.levels import Outcome
from unioda.data.matching import positions
from unioda.data.units import Units
from unioda.errors import InputError, option, option_name

DIRECTIONS = ("ascending", "descending", "monotone", "any")
MAX_FREE_CLASSES = 14
WEIGHT_RANGE = (1e-100, 1e100)
EQUAL_UNITS = Units()
_contiguous = partial(np.require, requirements=("C", "A"))
# Scores that run the other way leave the best rule with an ESS near zero. Only then is their trend
# measured, on so many rows, and it counts if its t is below this.
REVERSED_ESS = 10
TREND_ROWS = 5_000
REVERSED_T = -3

Direction: TypeAlias = str | Sequence[Any] | Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Search:
    """The settings of a search for the best rule: the objective, the allowed order of the classes,
    and the least size of a segment. The Rust core reads the fields and properties by name."""

    goal: Objective
    values: Floats
    """The number that stands for each outcome level on its scale, such as 1 to 5 for a rating."""
    shape: str
    """The form of the rule: one of `DIRECTIONS`, "given" for cuts with the user's order of classes,
    "categorical" for the best class of each category, or "mapping" for the user's class of each
    category."""
    given: Sequence[int]
    """The position of the level that each segment predicts, lowest segment first, or that each
    category predicts. It is empty if the shape is "categorical"."""
    degenerate: bool
    min_size: int
    min_share: float = 0.0
    """The least share of all the cases that a segment must hold, if the user gave `min_size` as a
    share. Otherwise it is 0."""
    samples: int = 1
    fitted: bool = False
    requirements: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        if self.requirements and (self.is_categorical or self.samples > 1):
            raise InputError(
                f"{option_name(self.requirements[0].bound)} applies to cuts on one sample, and not "
                f"to categories or {option('samples')}. Give an ordered attribute, or leave it out."
            )

    @property
    def classes(self) -> int:
        return len(self.values)

    @property
    def objective(self) -> str:
        return self.goal.name

    @cached_property
    def numbers(self) -> list[float]:
        """The numbers that the Rust core needs to evaluate the objective. They are the flattened
        matrix of gains, scaled so that its largest absolute value is 1, or else `values` rescaled
        to run from 0 to 1."""
        if (gains := self.goal.gains) is not None:
            return list((gains / (abs(gains).max() or 1)).ravel())
        halves = self.values / 2
        return list((halves - halves.min()) / np.ptp(halves))

    @property
    def is_categorical(self) -> bool:
        return self.shape in ("categorical", "mapping")

    def for_cases(self, cases: int) -> Self:
        """Returns the search for a sample of so many `cases`, with any `min_share` converted to a
        `min_size` in cases."""
        return (
            replace(self, min_size=max(1, math.ceil(round(self.min_share * cases, 9))))
            if self.min_share
            else self
        )


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that a search runs on, none with a missing value: their scores, outcome levels
    (`codes`) and sampling design (`units`), as contiguous arrays. The Rust core reads the fields
    and properties by name."""

    scores: Floats
    """Each row's score or, for a categorical attribute, the number of its category. The scores are
    doubles, and only `best_rule` also takes single precision."""
    codes: Codes
    units: Units = EQUAL_UNITS
    samples: Codes | None = None

    @classmethod
    def of(
        cls, scores: Floats, codes: Codes, units: Units = EQUAL_UNITS, samples: Codes | None = None
    ) -> Self:
        if (weights := units.weights) is not None:
            least, most = units.weight_range or (weights.min(), weights.max())
            if not WEIGHT_RANGE[0] <= least <= most <= WEIGHT_RANGE[1]:
                raise InputError(
                    "Weights must lie between 1e-100 and 1e100, or be 0. Rescale them."
                )
        if samples is not None and units.clusters is not None:
            raise InputError(
                f"{option('samples')} cannot be combined with {option('clusters')}. Give the "
                f"samples as {option('strata')}, for the rule that is best in all of them together."
            )
        return cls(_contiguous(scores), _contiguous(codes), units, samples)

    @cached_property
    def weights(self) -> Floats | None:
        return None if self.units.weights is None else _contiguous(self.units.weights)

    @cached_property
    def counts(self) -> Counts | None:
        return None if self.units.counts is None else self.units.counts.astype(np.uint64)

    @property
    def strata(self) -> Numbers | None:
        return self.units.stratum_numbers

    @property
    def clusters(self) -> Numbers | None:
        return self.units.cluster_numbers

    @property
    def cluster_count(self) -> int | None:
        return None if self.clusters is None else int(self.clusters.max(initial=0)) + 1

    @property
    def n(self) -> int:
        return len(self.codes) if self.units.counts is None else int(self.units.counts.sum())

    def take(self, index: Ints, units: Units) -> Self:
        """Returns the rows at the positions `index`, with `units` as their sampling design."""
        samples = None if self.samples is None else self.samples[index]
        return type(self)(self.scores[index], self.codes[index], units, samples)

    def for_test(self, search: Search) -> Self:
        """Returns the rows as a permutation test of fixed scores should take them. If the search
        maximises ESS and has no requirements, weights that depend on the class alone are dropped,
        since they cannot change the result."""
        if self.weights is None or search.goal is not ESS or search.requirements:
            return self
        usual = np.ones(search.classes)
        usual[self.codes] = self.weights
        is_usual = (usual[self.codes] == self.weights).all()
        return replace(self, units=replace(self.units, weights=None)) if is_usual else self


def needs_order(objective: Goal, direction: Direction) -> bool:
    """Returns True if the objective or the direction makes sense only for an outcome whose levels
    have an order."""
    is_directed = (
        isinstance(direction, str) and check_choice("direction", direction, DIRECTIONS) != "any"
    )
    return kind_of(objective).needs_order or is_directed


def read_min_size(min_size: Any) -> tuple[int, float]:
    """Checks the option `min_size`, and returns the fewest cases in a segment and their least
    share of all the cases. A whole number n gives (n, 0), and a share s below 1 gives (1, s)."""
    if isinstance(min_size, Real) and 0 < float(min_size) < 1:
        return 1, float(min_size)
    return check_whole("min_size", min_size, 1, 2**53, ", unless it is a share below 1,"), 0.0


def make_search(
    outcome: Outcome,
    objective: Goal,
    direction: Direction,
    degenerate: bool,
    min_size: float,
    categories: Sequence[Label] | None = None,
) -> Search:
    """Checks the user's options, and builds the `Search` that they ask for.

    `categories` lists the categories of a categorical attribute, and is None for any other. Call
    `for_cases` on the result, since `min_size` may be a share of the cases.
    """
    least = read_min_size(min_size)
    if categories is not None and least != (1, 0.0):
        raise InputError(
            f"{option_name('min_size')} applies to cuts. Merge the attribute's small categories "
            "instead."
        )
    goal = read_objective(objective, len(outcome.levels))
    if goal is F1:
        outcome.check_positive("F1")
    shape, given = (
        _order(direction, outcome)
        if categories is None
        else _mapping(direction, outcome, categories)
    )
    if shape == "any" and len(outcome.levels) > MAX_FREE_CLASSES:
        raise InputError(
            f"Any class order is searched for up to {MAX_FREE_CLASSES} classes, and "
            f"{outcome.name!r} has {len(outcome.levels):,}. Give a direction, such as "
            f"{option('direction', 'ascending')}."
        )
    return Search(goal, outcome.values, shape, given, check_flag("degenerate", degenerate), *least)


def _order(direction: Direction, outcome: Outcome) -> tuple[str, list[int]]:
    """Reads the option `direction` for an ordered attribute. Returns the `Search.shape`, and the
    position of the level that each segment predicts, lowest segment first."""
    rising = list(range(len(outcome.levels)))
    if isinstance(direction, str):
        check_choice("direction", direction, DIRECTIONS)
        return direction, rising[::-1] if direction == "descending" else rising
    if isinstance(direction, Mapping):
        raise InputError(
            f"A mapping as direction needs a categorical attribute: {option('categorical', True)}."
        )
    order = _class_codes(
        [c for c in check_labels("direction", direction) if c not in outcome.unused], outcome
    )
    if sorted(order) != rising:
        raise InputError(
            f"{option_name('direction')} must list each level of {outcome.name!r} once: "
            f"{outcome.levels}."
        )
    return "given", order


def _mapping(
    direction: Direction, outcome: Outcome, categories: Sequence[Label]
) -> tuple[str, list[int]]:
    """Reads the option `direction` for a categorical attribute. Returns the `Search.shape`, and the
    position of the level that the user gave each category, or an empty list if the search is to
    choose."""
    if isinstance(direction, str) and direction == "any":
        return "categorical", []
    if isinstance(direction, str) and direction == "monotone":
        raise InputError(
            f"{option('direction', 'monotone')} needs an ordered attribute, and this one is "
            "categorical."
        )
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
    """The optimal rule, with its accuracy on all the training rows and in each sample of them."""

    rule: Rule
    training: Performance
    by_sample: list[Performance]


def read_optimum(
    optimum: _core.Optimum,
    search: Search,
    outcome: Outcome,
    weighted: bool,
    categories: Sequence[Label] | None = None,
) -> Best:
    """Converts the optimum that the Rust core found into a `Rule` in the user's labels, with its
    training accuracy."""
    shape = (-1, len(outcome.levels), len(outcome.levels))
    weights, cases = optimum.weights.reshape(shape), optimum.cases.reshape(shape)

    chose_order = search.shape == "categorical" or (search.shape == "any" and search.classes > 2)
    training, *by_sample = (
        Performance.of(outcome, table, counted if weighted else None, chose_order=chose_order)
        for table, counted in [
            (weights.sum(axis=0), cases.sum(axis=0)),
            *zip(weights, cases, strict=True),
        ]
    )
    segments = optimum.segments
    classes = tuple(outcome.levels[code] for *_, code in segments)
    table = training.confusion
    achieved = tuple(one._replace(training=one.value(table)) for one in search.requirements)
    rule = Rule(outcome.take(slice(0)), ess=training.ess, requirements=achieved)
    rule = replace(rule, objective=search.objective, value=training.measure(search.goal))
    if categories is None:
        gaps = tuple((below[1], above[0]) for below, above in pairwise(segments))
        rule = replace(
            rule,
            cutpoints=tuple(optimum.cuts),
            classes=classes,
            gaps=gaps,
            margin=optimum.margin,
            ties=tuple(map(tuple, optimum.ties)),
        )
    else:
        rule = replace(rule, mapping=dict(zip(categories, classes, strict=True)))
    return Best(rule, training, by_sample)


def best_rule(
    search: Search,
    rows: Rows,
    outcome: Outcome,
    runner: _core.Runner,
    categories: Sequence[Label] | None = None,
) -> Best:
    """Finds the optimal rule for the rows, and returns it with its training accuracy. The rule is
    marked `is_reversed` if the scores clearly run against the direction that was asked for."""
    answer = _core.best_rule(runner, search, rows)
    best = read_optimum(answer, search, outcome, rows.weights is not None, categories)
    is_directed = search.shape in ("ascending", "descending", "given")
    if is_directed and (best.training.ess or 0) < REVERSED_ESS and _runs_against(search, rows):
        return best._replace(rule=replace(best.rule, is_reversed=True))
    return best


def _runs_against(search: Search, rows: Rows) -> bool:
    """Returns True if the scores clearly fall along the order of classes in which the search
    expects them to rise, as judged by a rank correlation."""
    # The rows are drawn at random, since every so many of them could all be of one class.
    some: Any = slice(None)
    if len(rows.codes) > TREND_ROWS:
        some = np.random.default_rng(0).integers(len(rows.codes), size=TREND_ROWS)
    scores = rows.scores[some]
    ones = np.ones(len(scores))
    counts = ones if rows.units.counts is None else rows.units.counts[some]
    weights = ones if rows.weights is None else rows.weights[some] / rows.weights[some].max()
    masses = counts * weights
    pair = [np.unique(scores, return_inverse=True)[1], np.argsort(search.given)[rows.codes[some]]]
    (first, both), (_, second) = np.cov(pair, aweights=masses, ddof=0)
    df = masses.sum() ** 2 / (masses @ weights) - 2
    return bool(both < 0 and both**2 * df > REVERSED_T**2 * max(first * second - both**2, 0))
