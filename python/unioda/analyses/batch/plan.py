"""The one budget, shared out among a screen's attributes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unioda.analyses.batch import tasks
from unioda.analyses.batch.attributes import Column
from unioda.analyses.batch.tasks import Group, Screen
from unioda.arrays import Floats, Ints
from unioda.errors import InputError
from unioda.resample import budget
from unioda.resample.budget import Costs
from unioda.resample.learner import Splitting
from unioda.resample.options import Resampling
from unioda.resample.splits import given_splitting
from unioda.resample.validation import usual_splitting

MAX_PERMUTATIONS = 1_000_000
MAX_TESTED, USUAL_TESTED = 10_000_000, 2_000_000
"""Cases in one group. Each thread holds sixteen permutations of them."""
UNSHARED_CASES = 50_000
"""Two classes with more cases than this are tested one attribute at a time, if few shared
permutations can be had. A formula then serves most of them."""


@dataclass(frozen=True, eq=False)
class Survey:
    """Each array has a row for each group and a column for each attribute."""

    columns: list[Column | str]
    cases: Ints
    permutation_costs: Floats
    fold_costs: Floats

    @classmethod
    def of(cls, screen: Screen, count: int) -> Self:
        work = np.array([[len(group.places) + 1.0] * count for group in screen.shared.groups])
        columns: list[Column | str] = [""] * count
        cases, permutation, fold = (
            np.zeros(work.shape, np.int64),
            np.zeros(work.shape),
            np.zeros(work.shape),
        )
        # The first group of any attributes comes before their others.
        for group, numbers, (own, costs) in screen.run(tasks.survey, work, lambda *_: None):
            for number, one in zip(numbers.tolist(), own, strict=False):
                columns[number] = one
            usable = [number for number in numbers.tolist() if isinstance(columns[number], Column)]
            cases[group, usable], permutation[group, usable], fold[group, usable] = costs
        return cls(columns, cases, permutation, fold)

    @property
    def usable(self) -> Any:
        return np.array([isinstance(one, Column) for one in self.columns])

    def testing(self, size: int) -> Floats:
        """The cost of one permutation of each, on no more than this many cases."""
        costs: Floats = self.permutation_costs * np.minimum(1, size / np.maximum(self.cases, 1))
        return costs


@dataclass(frozen=True, eq=False)
class Plan:
    most_tested: int
    permutations: int
    """Those that the attributes share. There may be a test without any."""
    lattice_budget: float | None
    splittings: list[list[Splitting | str]] | None
    """For each group and attribute, how rows are held out, or why they cannot be."""
    work: Floats

    @classmethod
    def of(cls, screen: Screen, survey: Survey, options: Resampling) -> Self:
        size, count = _test(screen, survey, options)
        splittings = (
            _splittings(screen.shared.groups, survey, options) if options.splits_rows else None
        )
        work = 100.0 * (survey.cases + 100) + count * survey.testing(size)
        if splittings:
            work += survey.fold_costs * [[_rounds(one) for one in own] for own in splittings]
            work *= [[isinstance(one, Splitting) for one in own] for own in splittings]
        lattice = min(budget.LATTICE_BUDGET, budget.TEST_BUDGET / survey.cases.size)
        return cls(
            size,
            count,
            None if options.permutations == 0 else lattice,
            splittings,
            work * survey.usable,
        )


def _test(screen: Screen, survey: Survey, options: Resampling) -> tuple[int, int]:
    largest = int(survey.cases.max())
    if options.permutations != "auto":
        if options.permutations and largest > MAX_TESTED:
            raise InputError(
                f"A screen permutes up to {MAX_TESTED:,} cases in a group, and there are "
                f'{largest:,}. Leave permutations at "auto", which tests a subsample.'
            )
        return MAX_TESTED, int(options.permutations)
    rows, reading = screen.shared.groups[0].rows, screen.shared.reading
    is_plain = rows.weights is None and not rows.units.is_complex and reading.samples == 1
    if is_plain and len(reading.outcome.levels) == 2 and largest > UNSHARED_CASES:
        affordable = budget.TEST_BUDGET / survey.permutation_costs.sum()
        if (
            affordable < max(budget.FEWEST_PERMUTATIONS, 2 * survey.cases.size)
            or largest > USUAL_TESTED
        ):
            return MAX_TESTED, 0
    return budget.afford_test(
        min(largest, USUAL_TESTED), lambda size: Costs(survey.testing(size).sum() + 1)
    )


def _rounds(splitting: Splitting | str) -> int:
    """How many folds' work it is. Leave-one-out takes about as long as ten."""
    if isinstance(splitting, str):
        return 0
    return {"loo": budget.FOLDS, "split": 1}.get(
        splitting.method, splitting.folds * splitting.repeats
    )


def _splittings(
    groups: list[Group], survey: Survey, options: Resampling
) -> list[list[Splitting | str]]:
    """Those of `oda`, if all the attributes can have them."""

    def of_group(group: Group, sizes: Ints) -> list[Splitting | str]:
        if options.validation == "given":
            return [
                given_splitting(options.validate, group.rows, group.places.astype(np.int64))[0]
            ] * len(sizes)
        clusters = group.rows.cluster_count
        by_size: dict[int, Splitting | str] = {}
        for cases in set(sizes.tolist()):
            try:
                by_size[cases] = usual_splitting(
                    options, max(cases, 2), clusters and max(clusters, 2)
                )
            except InputError as error:
                by_size[cases] = str(error)
        return [by_size[cases] for cases in sizes.tolist()]

    found = list(map(of_group, groups, survey.cases))
    if options.validation != "auto":
        return found
    rounds = np.array([[_rounds(one) for one in own] for own in found])
    method, repeats = budget.afford_folds(
        max(len(group.places) for group in groups),
        (survey.fold_costs * np.minimum(rounds, budget.FOLDS)).sum(),
        (survey.fold_costs * rounds).sum(),
    )
    if repeats:
        return found
    return [
        [one if isinstance(one, str) else one._replace(method=method, repeats=1) for one in own]
        for own in found
    ]
