"""`search="grow"`: its plan within the budget, and the test of the root that all searches share."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unioda import _core
from unioda.analyses.tree.learner import Found, RootTest, Sample
from unioda.analyses.tree.structure import Member, Node
from unioda.classify.objectives import ESS
from unioda.classify.search import Search
from unioda.errors import InputError
from unioda.resample import budget
from unioda.resample.options import Permutations
from unioda.resample.significance import Significance, Tally, sampled

USUAL_DEPTH, LEAST_DEPTH = 10, 3
USUAL_PERMUTATIONS, MAX_PERMUTATIONS = 999, 100_000
TUNING_FOLDS = 5
FEWEST_TESTED, USUAL_TESTED, MAX_TESTED = 1_000, 200_000, 5_000_000
"""Cases in a node's test: at least, at most by default, and at most at all."""
FIT_BUDGET = budget.VALIDATION_BUDGET
"""For one fit. Validation then costs no more than it does."""


def _test_cost(sample: Sample, permutations: int) -> float:
    """Rough nanoseconds for each case of a node's test."""
    attributes = len(sample.columns)
    per_batch = 6 + attributes * (0.7 + (0.4 if sample.levels <= 5 else 0.9) * sample.levels)
    per_batch = per_batch if sample.weights is None else 2 * (per_batch + 60)
    return (30 * attributes + permutations / _core.LANES * per_batch) * (permutations > 0)


@dataclass(frozen=True)
class Grow:
    """The core reads these fields by name."""

    depth: int
    max_leaves: int
    alpha: float
    permutations: int
    tested_share: float
    tuning_folds: int
    seed: int

    @classmethod
    def plan(
        cls,
        sample: Sample,
        depth: int | None,
        max_leaves: int,
        alpha: float,
        permutations: Permutations,
        seed: int,
    ) -> tuple[Self, list[str]]:
        """Does less until a fit is within the budget, and says in what way."""
        is_auto, fewest = (
            permutations == "auto",
            max(budget.FEWEST_PERMUTATIONS, math.ceil(4 / alpha) - 1),
        )
        count = max(USUAL_PERMUTATIONS, fewest) if permutations == "auto" else permutations
        if count > MAX_PERMUTATIONS or 0 < count < 1 / alpha - 1:
            raise InputError(
                f"A tree's tests take up to {MAX_PERMUTATIONS:,} permutations, and need at least "
                f"{math.ceil(1 / alpha) - 1:,} to reach alpha={alpha:g}. Change one of the two."
            )
        share = min(1.0, (USUAL_TESTED if is_auto else MAX_TESTED) / sample.n)
        plan = cls(depth or USUAL_DEPTH, max_leaves, alpha, count, share, TUNING_FOLDS, seed)
        if is_auto and plan.cost(sample) > FIT_BUDGET / budget.FOLDS:
            plan = replace(plan, permutations=fewest)
        if plan.cost(sample) > FIT_BUDGET:
            plan = replace(plan, tuning_folds=1)
        while (
            is_auto
            and plan.cost(sample) > FIT_BUDGET
            and plan.tested_share * sample.n > 20 * FEWEST_TESTED
        ):
            plan = replace(plan, tested_share=plan.tested_share / 2)
        while depth is None and plan.cost(sample) > FIT_BUDGET and plan.depth > LEAST_DEPTH:
            plan = replace(plan, depth=plan.depth - 1)
        return plan, plan._savings(depth)

    def _savings(self, depth: int | None) -> list[str]:
        savings = []
        if self.permutations and self.tested_share < 1:
            savings.append(
                f"each large node was tested on {100 * self.tested_share:.2g}% of its cases"
            )
        if self.tuning_folds < TUNING_FOLDS:
            savings.append("the size was chosen on one held-out fifth of the rows")
        if depth is None and self.depth < USUAL_DEPTH:
            savings.append(f"the depth was held to {self.depth}")
        return [f"To finish in seconds: {'; '.join(savings)}."] if savings else []

    def cost(self, sample: Sample, levels: float | None = None) -> float:
        """Rough nanoseconds for a fit in which the average row meets so many nodes."""
        values = len(sample.codes) * len(sample.columns)
        levels = levels or min(self.depth, max(1, math.log2(sample.n / 30)))
        sizes = (sample.n / 2**level for level in range(math.ceil(levels)))
        tested = sum(
            sample.n * min(1, max(self.tested_share, FEWEST_TESTED / size)) for size in sizes
        )
        growing = levels * values * (6 + sample.levels + 6 * (sample.weights is not None))
        folds = 0.8 * self.tuning_folds
        in_folds = _test_cost(sample, min(self.permutations, math.ceil(4 / self.alpha)))
        testing = tested * (_test_cost(sample, self.permutations) + folds * in_folds)
        return 1e6 + 40 * values + (1 + folds) * growing + testing

    def run(self, search: Search, sample: Sample, runner: _core.Runner, *, whole: bool) -> Found:
        subtrees, chosen, test, levels = _core.grow_tree(runner, search, self, sample)
        if not whole:
            subtrees, chosen = subtrees[chosen : chosen + 1], 0
        present = int(np.count_nonzero(subtrees[0][0][2]))

        def ess(mean_sensitivity: float | None) -> float | None:
            if mean_sensitivity is None or search.goal is not ESS or present < 2:
                return None
            return round(100 * (present * mean_sensitivity - 1) / (present - 1), 9) + 0.0

        family = [Member(Node.of(root), search.min_size, ess(score)) for root, score in subtrees]
        cost = self.cost(sample, min(levels, self.depth))
        return Found(family, chosen, cost, root_test=test and RootTest(*test))


def test_root(sample: Sample, seed: int, runner: _core.Runner) -> RootTest:
    """The test that admits a grown tree's first split, on as many cases as the budget allows."""
    share = budget.TEST_BUDGET / 4
    is_small = sample.n * _test_cost(sample, USUAL_PERMUTATIONS) <= share
    count = USUAL_PERMUTATIONS if is_small else budget.FEWEST_PERMUTATIONS
    cases = min(USUAL_TESTED, max(FEWEST_TESTED, int(share / _test_cost(sample, count))))
    return RootTest(*_core.test_tree_root(runner, sample, count, cases, seed))


def significance(test: RootTest, sample: Sample, seed: int, tests: int) -> Significance:
    """`tests` is 2 where the weights were permuted in both ways, and the larger p was kept."""
    found = sampled(Tally(test.permutations, test.exceedances, np.empty(0)), seed, False)
    clusters = None if sample.clusters is None else int(sample.clusters.max()) + 1
    return replace(
        found,
        subsample=test.cases if test.cases < sample.n else None,
        tested=test.cases,
        weighings=tests,
        clusters=clusters,
        stratified=sample.strata is not None,
    )
