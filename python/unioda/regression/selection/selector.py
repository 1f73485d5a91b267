"""Selection as part of `fit`, which repeats it in every permutation and fold."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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
    covariance: str
    has_clusters: bool
    has_strata: bool

    @classmethod
    def of(cls, method: str, design: Design, force: Names = None, covariance: str = "auto") -> Self:
        check_choice("select", method, METHODS)
        candidates = Candidates.of(design.spec, force)
        if method == "best_subsets":
            check_searchable(candidates, design.n)
        units = design.units
        return cls(
            method, candidates, covariance, units.clusters is not None, units.strata is not None
        )

    @property
    def _plan(self) -> Plan | None:
        return Plan() if self.method == "stepwise" else None

    def core(self) -> _core.Estimator:
        """It takes the matrix of `columns`, and gives 0 for those that it leaves out."""
        is_sandwich = self._plan is not None and self.covariance != "classical"
        return self.candidates.core().estimator(
            self._plan,
            self.candidates.spec.intercept,
            self.covariance if is_sandwich else None,
            self.has_clusters,
            self.has_strata,
        )

    def columns(self, design: Design) -> Floats:
        """The columns of all candidates, and then the numbers of any clusters and strata."""
        units = design.units
        numbers = [one for one in (units.cluster_numbers, units.stratum_numbers) if one is not None]
        return np.asfortranarray(np.vstack([design.x.T, *numbers]).T) if numbers else design.x

    def fit(self, design: Design, y: Floats, *, runner: _core.Runner | None = None) -> Regression:
        """The regression on the chosen terms. Its `sample.design` has their columns alone."""
        pool = Pool.of(design, y, self.covariance, runner or _core.Runner())
        how = self.method.replace("_", " ")
        return pool.chosen(self.choose(pool), how, pool.repeating(self.choose))

    def choose(self, pool: Pool) -> Terms:
        rows = pool.sandwich_rows if self._plan else None
        # A permutation or a fold knows nothing of dropped rows, and must repeat this very choice.
        rows = rows and rows._replace(sizes=None)
        chosen = self.candidates.core().choose(pool.runner, pool.for_core, self._plan, rows)
        return self.candidates.names(chosen)
