"""Runs the analyses that `screen` planned, and computes their p-values from the counts of
exceedances, which are permutations that did as well as the data."""

from typing import Any, NamedTuple

import numpy as np

from unioda import _core
from unioda.analyses.batch.plan import ScreenPlan
from unioda.analyses.batch.tasks import Screen
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.objectives import ESS, Objective, Tables
from unioda.classify.requirements import UNMET
from unioda.resample import budget
from unioda.resample.adjust import STEP_DOWN, Adjustment
from unioda.resample.significance import p_value


class ScreenedRule(NamedTuple):
    """The best rule for one attribute in one group of rows, with the counts from testing it on the
    permutations that all the attributes share."""

    cuts: list[float]
    lows: list[float]
    """For a rule with cuts, the lowest score in each segment between them. For a categorical
    attribute, the number of each category."""
    classes: list[int]
    formula: tuple[float, bool] | None
    """A p-value computed by formula, without permutations, and whether it is exact. None if no
    formula applied."""
    tested: int
    exceedances: list[int]
    chance_ess: float | None


class Tallies:
    """Analyses every attribute in every group as planned, and keeps the counts of their tests.

    The first two axes of each array are the group and the attribute. The counts have a third, for
    the one or two tests that an attribute has.

    Attributes
    ----------
    rules : dict
        The rule for each pair of group and attribute, or as text why there is none.
    figures : array
        ESS and then the objective, each on training and then on held-out rows.
    tested : array
        The cases in each test, or 0 if it was not run on permutations.
    drawn : array
        The permutations of each test, both shared and further ones.
    """

    def __init__(self, screen: Screen, plan: ScreenPlan, goal: Objective, seed: int) -> None:
        self._screen = screen
        self._plan = plan
        # Groups have no rows in common, so they must not have their permutations in common either.
        self._seeds = [(seed + (group << 32)) % 2**64 for group in range(len(screen.groups))]
        shape = plan.work.shape
        self.rules: dict[tuple[int, int], ScreenedRule | str] = {}
        self.figures = np.full((*shape, 2, 2), np.nan)
        self.tested = np.zeros(shape, np.int64)
        self.drawn = np.full((*shape, screen.weight_roles), plan.permutations)
        self._analysed = np.zeros(shape, np.bool_)
        self._unmet = np.zeros(shape, np.bool_)
        self._formula_p = np.full(shape, np.nan)
        self._shared_exceedances = np.zeros_like(self.drawn)
        self._families = [_core.Family(plan.permutations) for _ in range(screen.weight_roles)]
        self._analyse(goal)
        self._exceedances = self._shared_exceedances.copy()
        self._stopped = np.zeros(self.drawn.shape, np.bool_)

    def _analyse(self, goal: Objective) -> None:
        """Finds and validates each rule, and tests it on the shared permutations."""
        plan = self._plan
        outcome = self._screen.reader.outcome
        levels = len(outcome.levels)
        each_formula = min(budget.LATTICE_BUDGET, budget.TEST_BUDGET / plan.cases.size)
        lattice_budget = each_formula if plan.has_test else None

        def arguments(group: int, numbers: Ints) -> tuple[Any, ...]:
            table = plan.splittings
            splittings = [table[group][number] for number in numbers.tolist()] if table else []
            return splittings, lattice_budget, plan.permutations, self._seeds[group]

        results = self._screen.run(_core.screen_attributes, plan.work, arguments)
        for group, numbers, (answers, cells, spans) in results:
            for number, answer in zip(numbers.tolist(), answers, strict=True):
                key = group, number
                self.rules[key] = answer if isinstance(answer, str) else ScreenedRule(*answer)
                self._unmet[key] = isinstance(answer, str) and answer.startswith(UNMET)
                if isinstance(rule := self.rules[key], ScreenedRule):
                    self._analysed[key] = True
                    self.tested[key] = rule.tested
                    self._formula_p[key] = rule.formula[0] if rule.formula else np.nan
                    self._shared_exceedances[key] = rule.exceedances or 0
            weights, cases = np.moveaxis(cells.reshape(-1, 2, 2, levels, levels), 2, 0)
            # A level that an attribute's complete rows lack does not count in its figures.
            tables = Tables(weights, cases, outcome.values, cases[:, :1].sum(axis=-1) > 0)
            analysed = numbers[self._analysed[group, numbers]]
            self.figures[group, analysed] = np.stack([ESS.of(tables), goal.of(tables)], axis=1)
            for family, part in zip(self._families, spans, strict=True):
                family.merge(part)

    def p_values(self) -> Floats:
        """Returns the unadjusted p-values, with a row for each group and a column for each
        attribute. A p-value comes from a formula if one applied, and otherwise is the largest from
        the attribute's one or two permutation tests."""
        sampled = p_value(self._exceedances, self.drawn, self._stopped).max(axis=-1)
        return np.where(np.isnan(self._formula_p), sampled, self._formula_p)

    def joint_p_values(self, adjustment: Adjustment) -> Any:
        """Westfall and Young's adjusted p-value for each attribute that was analysed, in all the
        groups. It is None for any other adjustment, or without shared permutations."""
        if adjustment.method != STEP_DOWN or not self._plan.permutations:
            return None
        p_values = self.p_values()[self._analysed].tolist()
        counts = self._shared_exceedances[self._analysed].T.tolist()
        pairs = zip(self._families, counts, strict=True)
        return np.max([family.adjust(p_values, shared) for family, shared in pairs], axis=0)

    def refine(self, adjustment: Adjustment) -> None:
        """Runs further permutations for the attributes with the smallest p-values, as many as the
        adjustment needs for an adjusted p-value to reach alpha."""
        plan = self._plan
        stop = adjustment.stop_after
        sizes = np.minimum(plan.cases, plan.most_tested)
        # A leader's effect is strong, so the bound settles its permutations cheaply.
        by_bound = 500 + 0.3 * self._screen.weight_roles**2 * sizes
        costs = np.minimum(2 * plan.test_costs(plan.most_tested), by_bound)
        totals = [plan.permutations]

        def standing() -> tuple[Floats, Ints]:
            hits = np.where(np.isnan(self._formula_p), self._exceedances.max(axis=-1), np.inf)
            untested = np.where(self._unmet, np.inf, np.nan)
            return np.where(self._analysed, hits, untested), np.full(hits.shape, totals[-1])

        def extend(leaders: Flags, total: int) -> None:
            def arguments(group: int, numbers: Ints) -> tuple[Any, ...]:
                stops = (stop - self._exceedances[group, numbers]).tolist()
                return stops, total - totals[-1], self._seeds[group], len(totals) - 1

            # A test with some exceedances is likely to reach the rest of them early.
            hits = np.maximum(self._exceedances.max(axis=-1), 1e-9)
            work = costs * np.minimum(total, stop * max(totals[-1], 1) / hits) * leaders
            for group, numbers, tests in self._screen.run(_core.screen_further, work, arguments, 1):
                self.tested[group, numbers] = [cases for cases, _ in tests]
                drawn, exceedances = np.moveaxis(np.array([counts for _, counts in tests]), -1, 0)
                self.drawn[group, numbers] += drawn
                self._exceedances[group, numbers] += exceedances
                self._stopped[group, numbers] = self._exceedances[group, numbers] == stop
            totals.append(total)

        adjustment.test_leaders(standing, extend, costs)
