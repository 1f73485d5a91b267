"""The ordinal logit at its maximum: each case's pull on it, and the errors and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats, Ints
from unioda.data.design import Design
from unioda.regression.survey import Stratified, Survey, tally
from unioda.regression.training import Training


def at_most(thresholds: Floats, scores: Floats) -> Floats:
    """The chance of each level or a lower one, with a row for each score."""
    return _logistic(thresholds - scores[:, None])


def _logistic(z: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-z)))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Its parameters are the thresholds and then the slopes of the kept columns, centred."""

    design: Design
    training: Training
    thresholds: Floats
    slopes: Floats
    kept: Ints
    means: Floats
    inverse: Floats
    """Of the information."""

    @classmethod
    def of(cls, design: Design, training: Training, found: Mapping[str, Any]) -> Self:
        thresholds, kept = found["thresholds"], np.flatnonzero(found["kept"])
        used = np.flatnonzero(np.append(np.ones(len(thresholds)), found["kept"]))
        size = len(thresholds) + len(found["kept"])
        information = found["information"].reshape(size, size)[np.ix_(used, used)]
        scales = np.sqrt(np.outer(information.diagonal(), information.diagonal()))
        inverse = np.linalg.inv(information / scales) / scales
        means = found["means"][kept]
        return cls(design, training, thresholds, found["slopes"], kept, means, inverse)

    @cached_property
    def survey(self) -> Survey | None:
        units = self.design.units
        return Survey.of([tally(units)]) if units.is_complex else None

    @property
    def df(self) -> int:
        return self.survey.df if self.survey else self.design.n - len(self.inverse)

    def _centred(self) -> Floats:
        return self.design.x[:, self.kept] - self.means

    def _pulls(self, x: Floats) -> tuple[Floats, Floats]:
        """For a case of each row, its log-likelihood's gradient and curvature in the score."""
        scores, classes = self.design.x @ self.slopes, self.training.classes.astype(np.intp)
        edges = np.concatenate([[-np.inf], self.thresholds, [np.inf]])
        above, below = _logistic(scores - edges[classes + 1]), _logistic(edges[classes] - scores)
        with np.errstate(over="ignore"):
            push = (1 / np.expm1(np.diff(edges)))[classes]
        by_edge, rows = np.zeros((len(x), len(edges))), np.arange(len(x))
        by_edge[rows, classes + 1], by_edge[rows, classes] = above + push, -below - push
        pulls = np.hstack([by_edge[:, 1:-1], x * (below - above)[:, None]])
        return pulls, above * (1 - above) + below * (1 - below)

    def _by_unit(self, values: Floats) -> tuple[Floats, Floats | None]:
        """From a case's values in each row, those of each sampling unit, and how many have them."""
        cases = self.training.cases.astype(np.float64)
        if not (self.survey and self.survey.clusters):
            return values, cases
        numbers, count = self.survey.numbers(self.design.units), len(self.survey.cases)
        return np.column_stack([np.bincount(numbers, cases * v, count) for v in values.T]), None

    def _variance(self, values: Floats) -> Floats:
        """The covariance of the weighted total of the cases' values, under the sampling design."""
        totals, counts = self._by_unit(values * self.training.weights[:, None])
        sizes = np.array([float(self.design.n + self.design.dropped)])
        strata = np.zeros(len(totals), np.uint32)
        if survey := self.survey:
            sizes, strata = survey.sizes, survey.stratum_numbers
            strata = strata if survey.clusters else strata[survey.numbers(self.design.units)]
        sums = Stratified(sizes, totals.shape[1])
        sums.add(totals, strata, counts)
        return sums.covariance()

    def errors(self, *, is_classical: bool) -> tuple[Floats, Floats | None]:
        """For the thresholds and all the columns, the errors and any effective df."""
        cuts, covariance = len(self.thresholds), self.inverse
        errors, dfs = np.full(cuts + len(self.slopes), np.nan), None
        if not is_classical:
            x = self._centred()
            pulls, curvatures = self._pulls(x)
            covariance = self.inverse @ self._variance(pulls) @ self.inverse
            dfs = np.zeros(len(errors))
            dfs[cuts + self.kept] = self._effective_df(x, curvatures)
        uncentre = np.eye(len(covariance))
        uncentre[:cuts, cuts:] = self.means
        variances = np.einsum("ij,ij->i", uncentre @ covariance, uncentre)
        errors[np.append(np.arange(cuts), cuts + self.kept)] = np.sqrt(np.maximum(variances, 0))
        return errors, dfs

    def _effective_df(self, x: Floats, curvatures: Floats) -> Floats:
        """Satterthwaite's, from each sampling unit's share of each slope's variance."""
        if not len(self.kept):
            return np.empty(0)
        cuts, information = len(self.thresholds), self.training.masses * curvatures
        reach = (x - information @ x / information.sum()) @ self.inverse[cuts:, cuts:]
        shares, counts = self._by_unit(reach**2 * (self.training.weights**2 * curvatures)[:, None])
        counts = np.ones(len(shares)) if counts is None else counts
        effective = (counts @ shares) ** 2 / (counts @ shares**2)
        # Each stratum's mean takes one of the degrees of freedom.
        kept = self.survey.df / max(self.survey.units - 1, 1) if self.survey else 1
        df: Floats = (effective - 1) * kept
        return np.where(df < 0.5, 0, df)

    def drift_tests(self, terms: Mapping[str, Sequence[int]]) -> list[tuple[Any, ...]]:
        """For each term's columns: its name, two degrees of freedom, F and p.

        This is a score test of slopes that change in step with the thresholds. One degree of
        freedom for each column, and a variance from the sampling design, keep it valid where a
        level is rare or the cases are not independent.
        """
        cuts = len(self.thresholds)
        if cuts < 2 or not len(self.kept):
            return []
        x, masses = self._centred(), self.training.masses
        below = at_most(self.thresholds, self.design.x @ self.slopes)
        densities = below * (1 - below)
        steps = self.thresholds - np.average(self.thresholds, weights=masses @ densities)
        drifts = ((self.training.classes[:, None] <= np.arange(cuts)) - below) @ steps
        weighted = x.T * masses
        overlap = np.hstack([weighted @ densities * steps, -(weighted * (densities @ steps)) @ x])
        # What fitting the thresholds and slopes has already absorbed is taken out.
        own = x * drifts[:, None] - self._pulls(x)[0] @ (overlap @ self.inverse).T
        totals, variance, tests = masses @ own, self._variance(own), []
        # The variance is taken about zero, as the null has it, and fitting has shrunk each case.
        cases, fitted = self.design.n, len(self.inverse) + len(self.kept)
        variance = (variance + np.outer(totals, totals) / cases) * cases / max(cases - fitted, 1)
        for name, columns in terms.items():
            places = np.searchsorted(self.kept, columns)
            part = variance[np.ix_(places, places)]
            scales = np.sqrt(np.maximum(part.diagonal(), 1e-300))
            solved, _, rank, _ = np.linalg.lstsq(
                part / np.outer(scales, scales), totals[places] / scales, rcond=1e-10
            )
            if rank and (df := self.df - int(rank) + 1) > 0:
                f = float(solved @ (totals[places] / scales)) * df / (self.df * int(rank))
                tests.append((name, int(rank), df, f, _core.f_tail(f, int(rank), df)))
        return tests
