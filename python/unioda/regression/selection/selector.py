"""Selection as part of `fit`, which repeats it in every permutation and fold."""

from dataclasses import dataclass
from typing import Self

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.regression.result import Regression
from unioda.regression.selection.pool import Candidates, Names, Pool, Terms
from unioda.regression.selection.steps import Plan
from unioda.regression.selection.subsets import check_searchable

METHODS = ("best_subsets", "stepwise")


@dataclass(frozen=True)
class Selector:
    """The subset with the least AIC, or a walk in both directions by p < .20."""

    method: str
    candidates: Candidates

    @classmethod
    def of(cls, method: str, design: Design, force: Names = None) -> Self:
        check_choice("select", method, METHODS)
        candidates = Candidates.of(design.spec, force)
        if method == "best_subsets":
            check_searchable(candidates, design.n)
        return cls(method, candidates)

    @property
    def _plan(self) -> Plan | None:
        return Plan() if self.method == "stepwise" else None

    def core(self) -> _core.Estimator:
        """It takes the columns of all candidates, and gives 0 for those it leaves out."""
        intercept = self.candidates.spec.intercept
        return self.candidates.core().estimator(self._plan, intercept)

    def fit(
        self,
        design: Design,
        y: Floats,
        *,
        covariance: str = "auto",
        runner: _core.Runner | None = None,
    ) -> Regression:
        """The regression on the chosen terms. Its `sample.design` has their columns alone.

        Its errors and PRESS follow the sampling design. The choice goes by weighted sums of squares
        alone, as it does in every permutation and fold.
        """
        pool = Pool.of(design, y, covariance, runner or _core.Runner())
        how = self.method.replace("_", " ")
        return pool.chosen(self.choose(pool), how, pool.repeating(self.choose))

    def choose(self, pool: Pool) -> Terms:
        chosen = self.candidates.core().choose(pool.runner, pool.for_core, self._plan)
        return self.candidates.names(chosen)
