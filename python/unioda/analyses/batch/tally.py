"""Runs a screen's plan, and turns its counts of exceedances into p-values."""

from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from unioda import _core
from unioda.analyses.batch.panel import Chance, Finding, Panel, Pursuit, Screening, analyse, pursue
from unioda.analyses.batch.plan import Plan, pieces
from unioda.arrays import Flags, Floats, Ints
from unioda.resample.adjust import FROM_P_VALUES, STOP_AFTER, Adjustment, step_down
from unioda.resample.executors import run_tasks
from unioda.resample.significance import TestOptions

Verdict = Finding | str
"""An attribute's finding, or why it has none."""


def run_plan(
    plan: Plan, test: TestOptions, runner: _core.Runner
) -> tuple[list[Verdict], _core.Family]:
    """A verdict for each attribute of each group in turn."""
    work = plan.work()
    parts = list(pieces(work, test.executor))
    tasks = (
        Screening(
            _part(plan, group, numbers, test),
            [plan.jobs[group][at] for at in numbers.tolist()],
            int(test.seed),
            plan.permutations,
            _seed(test, group),
        )
        for group, numbers in parts
    )
    costs = [work[part].sum() for part in parts]
    verdicts: list[Verdict] = []
    family = _core.Family(plan.permutations)
    with closing(run_tasks(analyse, None, tasks, costs, test.executor, runner)) as results:
        for found, spans in results:
            verdicts += [one if isinstance(one, str) else Finding(*one) for one in found]
            family.merge(*spans)
    return verdicts, family


def _part(plan: Plan, group: int, numbers: Ints, test: TestOptions) -> Panel:
    panel = plan.panels[group].some(numbers.tolist())
    return panel if test.executor is None else panel.compact()


def _seed(test: TestOptions, stream: int) -> int:
    """Groups have no rows in common, so they must not have their permutations in common either."""
    return (int(test.seed) + stream) % 2**64


@dataclass(frozen=True, eq=False)
class Tallies:
    """One entry for each verdict."""

    analysed: Flags
    exact_p: Floats
    """NaN where the p-value is sampled."""
    standings: Floats
    drawn: Ints
    exceedances: Ints
    stopped: Flags
    """Whether further permutations ended at their last allowed exceedance."""

    @classmethod
    def of(cls, verdicts: list[Verdict], permutations: int) -> Self:
        findings = [None if isinstance(one, str) else one for one in verdicts]
        untested = Chance(0, 0, -np.inf, None)
        chances = [Chance(*one.chance) if one and one.chance else untested for one in findings]
        return cls(
            np.array([one is not None for one in findings]),
            np.array([one and one.exact_p for one in findings], np.float64),
            np.array([one.standing for one in chances]),
            np.array([permutations * (one.cases > 0) for one in chances], np.int64),
            np.array([one.exceedances for one in chances], np.int64),
            np.zeros(len(verdicts), np.bool_),
        )

    @property
    def p_values(self) -> Floats:
        sampled = (self.exceedances + ~self.stopped) / (self.drawn + ~self.stopped)
        return np.where(np.isnan(self.exact_p), sampled, self.exact_p)

    def adjusted(self, adjustment: Adjustment, family: _core.Family) -> Floats:
        """Over every attribute that was analysed, in all groups."""
        own, adjusted = self.analysed, np.full(len(self.analysed), np.nan)
        if adjustment.method in FROM_P_VALUES:
            adjusted[own] = adjustment.apply(self.p_values[own])
        elif adjustment.method is not None:
            drawn = int(self.drawn.max())
            adjusted[own] = step_down(family, self.standings[own], self.p_values[own], drawn)
        return adjusted

    def pursue_leaders(
        self, plan: Plan, adjustment: Adjustment, test: TestOptions, runner: _core.Runner
    ) -> None:
        """Carries on each test that has few exceedances, as Besag and Clifford's does."""
        stop, drawn = test.stop_after or STOP_AFTER, plan.permutations
        # Drawing labels for one attribute alone costs about as much as scoring them.
        costs, groups = 2 * plan.costs.permutation, len(plan.panels)
        for first_stream in count(0, groups):
            leading = (self.drawn > 0) & np.isnan(self.exact_p) & (self.exceedances < stop)
            unbeaten = leading & (self.exceedances == 0)
            total = adjustment.wanted(
                int(self.analysed.sum()), drawn, int(unbeaten.sum()), costs.ravel()[unbeaten].sum()
            )
            if total is None or not leading.any():
                return
            # A test with some exceedances is likely to reach the rest of them early.
            likely = np.minimum(total, stop * drawn / np.maximum(self.exceedances, 1e-9))
            work = costs * (likely * leading).reshape(costs.shape)
            parts = list(pieces(work, test.executor, 1))
            places = [group * work.shape[1] + numbers for group, numbers in parts]
            tasks = [
                (group, numbers, (stop - self.exceedances[own]).tolist())
                for (group, numbers), own in zip(parts, places, strict=True)
            ]
            pursuits = (
                Pursuit(
                    _part(plan, group, numbers, test),
                    stops,
                    total - drawn,
                    _seed(test, first_stream + group),
                )
                for group, numbers, stops in tasks
            )
            shares = [work[part].sum() for part in parts]
            with closing(run_tasks(pursue, None, pursuits, shares, test.executor, runner)) as done:
                for own, counts in zip(places, done, strict=True):
                    more, exceeding = np.array(counts).T
                    self.drawn[own] += more
                    self.exceedances[own] += exceeding
                    self.stopped[own] = self.exceedances[own] == stop
            drawn = total
