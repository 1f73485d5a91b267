"""Runs a screen's plan, and turns its counts of exceedances into p-values."""

from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from unioda import _core
from unioda.analyses.batch import tasks
from unioda.analyses.batch.plan import Plan, Survey
from unioda.analyses.batch.tasks import Screen
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.objectives import ESS, Tables
from unioda.resample import budget
from unioda.resample.adjust import STEP_DOWN, STOP_AFTER, Adjustment
from unioda.resample.options import Resampling
from unioda.resample.significance import p_value


class Finding(NamedTuple):
    cuts: list[float]
    lows: list[float]
    """The lowest score of each segment, or the number of each category."""
    classes: list[int]
    formula: tuple[float, bool] | None
    """A p-value that needs no permutations, and whether it is exact."""
    tested: int
    exceedances: list[int]
    chance_ess: float | None


@dataclass(frozen=True, eq=False)
class Tallies:
    """The first two axes of each array are the group and the attribute."""

    findings: dict[tuple[int, int], Finding | str]
    """Text says why there is none."""
    figures: Floats
    """ESS and then the objective, each on training and then on held-out rows."""
    analysed: Flags
    formula_p: Floats
    """NaN where the p-value is sampled."""
    tested: Ints
    shared: Ints
    """Under each weighing, the exceedances among the shared permutations."""
    drawn: Ints
    exceedances: Ints
    """The same with any further ones, which end at their last allowed exceedance if `stopped`."""
    stopped: Flags
    families: list[_core.Family]

    @classmethod
    def of(cls, screen: Screen, plan: Plan, seed: int) -> Self:
        shape, reading = plan.work.shape, screen.shared.reading
        goal, levels = reading.search(None, "ascending").goal, len(reading.outcome.levels)
        each = (*shape, screen.shared.weighings)
        findings: dict[tuple[int, int], Finding | str] = {}
        figures, formula_p = np.full((*shape, 2, 2), np.nan), np.full(shape, np.nan)
        analysed, tested, shared = (
            np.zeros(shape, np.bool_),
            np.zeros(shape, np.int64),
            np.zeros(each, np.int64),
        )
        families = [_core.Family(plan.permutations) for _ in range(each[-1])]

        def request(group: int, numbers: Ints) -> tuple[int, tuple[object, ...]]:
            splittings = (
                [plan.splittings[group][at] for at in numbers.tolist()] if plan.splittings else []
            )
            return plan.most_tested, (
                splittings,
                plan.lattice_budget,
                plan.permutations,
                _seed(seed, group),
            )

        for group, numbers, (found, cells, spans) in screen.run(tasks.analyse, plan.work, request):
            for number, one in zip(numbers.tolist(), found, strict=True):
                findings[group, number] = finding = one if isinstance(one, str) else Finding(*one)
                if isinstance(finding, Finding):
                    analysed[group, number], tested[group, number] = True, finding.tested
                    formula_p[group, number] = finding.formula[0] if finding.formula else np.nan
                    shared[group, number] = finding.exceedances or 0
            weights, cases = np.moveaxis(cells.reshape(-1, 2, 2, levels, levels), 2, 0)
            # A level that an attribute's complete rows lack is none of its own.
            tables = Tables(weights, cases, reading.outcome.values, cases[:, :1].sum(axis=-1) > 0)
            figures[group, numbers[analysed[group, numbers]]] = np.stack(
                [ESS.of(tables), goal.of(tables)], axis=1
            )
            for family, own in zip(families, spans, strict=True):
                family.merge(own)
        drawn = np.full(each, plan.permutations)
        return cls(
            findings,
            figures,
            analysed,
            formula_p,
            tested,
            shared,
            drawn,
            shared.copy(),
            np.zeros(each, np.bool_),
            families,
        )

    @property
    def p_values(self) -> Floats:
        sampled = p_value(self.exceedances, self.drawn, self.stopped).max(axis=-1)
        return np.where(np.isnan(self.formula_p), sampled, self.formula_p)

    def adjusted(self, adjustment: Adjustment, plan: Plan) -> Floats:
        """Over every attribute that was analysed, in all groups."""
        own, adjusted = self.analysed, np.full(self.analysed.shape, np.nan)
        p_values, joint = self.p_values[own], None
        if adjustment.method == STEP_DOWN and plan.permutations:
            pairs = zip(self.families, self.shared[own].T.tolist(), strict=True)
            joint = np.max(
                [family.adjust(p_values.tolist(), shared) for family, shared in pairs], axis=0
            )
        if adjustment.method is not None:
            adjusted[own] = adjustment.apply(p_values, joint)
        return adjusted

    def test_leaders(
        self,
        screen: Screen,
        survey: Survey,
        plan: Plan,
        adjustment: Adjustment,
        options: Resampling,
    ) -> None:
        """Carries on each test that has few exceedances, as Besag and Clifford's does."""
        stop, drawn = options.stop_after or STOP_AFTER, plan.permutations
        # A leader's effect is strong, so the bound settles its permutations cheaply.
        sizes = np.minimum(survey.cases, plan.most_tested)
        costs = np.minimum(
            2 * survey.testing(plan.most_tested), 500 + 0.3 * screen.shared.weighings**2 * sizes
        )
        for round_number in count():
            most = self.exceedances.max(axis=-1)
            leading = self.analysed & np.isnan(self.formula_p) & (most < stop)
            unbeaten = leading & (most == 0)
            total = adjustment.wanted(
                int(self.analysed.sum()), drawn, int(unbeaten.sum()), costs[unbeaten].sum()
            )
            total = (
                total
                if drawn
                else budget.FEWEST_PERMUTATIONS
                if adjustment.method
                else budget.USUAL_PERMUTATIONS
            )
            if total is None or not leading.any():
                return
            # A test with some exceedances is likely to reach the rest of them early.
            likely = np.minimum(total, stop * max(drawn, 1) / np.maximum(most, 1e-9))

            def request(
                group: int, numbers: Ints, more: int = total - drawn, at: int = round_number
            ) -> tuple[int, tuple[object, ...]]:
                stops = (stop - self.exceedances[group, numbers]).tolist()
                return plan.most_tested, (stops, more, _seed(options.seed, group), at)

            for group, numbers, found in screen.run(
                tasks.test_alone, costs * likely * leading, request, 1
            ):
                self.tested[group, numbers] = [cases for cases, _ in found]
                more, exceeding = np.moveaxis(np.array([tallies for _, tallies in found]), -1, 0)
                self.drawn[group, numbers] += more
                self.exceedances[group, numbers] += exceeding
                self.stopped[group, numbers] = self.exceedances[group, numbers] == stop
            drawn = total


def _seed(seed: int, group: int) -> int:
    """Groups have no rows in common, so they must not have their permutations in common either."""
    return (seed + (group << 32)) % 2**64
