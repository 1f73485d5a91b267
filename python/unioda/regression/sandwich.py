"""Sandwich covariances of a fit, which allow for weights, clusters and strata.

A sandwich estimator measures the variance of a fit from how much each sampling unit pulls on it. A
sampling unit is a cluster, or a case where there are no clusters. `Sandwich` gathers the covariance
of a least-squares fit in a pass over the rows, for the tests in `hypotheses`. The ordinal logit
gets its own from `jackknife_covariance` or `survey.total_covariance`.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.data.units import Units
from unioda.errors import InputError, option
from unioda.regression.linear import Geometry
from unioda.regression.survey import StratifiedSums, Survey

if TYPE_CHECKING:
    from unioda.regression.reduced import Reduced, Solution

COVARIANCES = ("auto", "classical", "HC3", "CR3", "survey")
FEWEST_DF = 1.5
"""The fewest degrees of freedom with which a variance is trusted for a test. With fewer, the
variance rests on only one or two cases or clusters."""


def check_covariance(covariance: object, is_complex: bool) -> str:
    """Checks the `covariance` option, and returns the kind of standard errors that it stands for.

    "auto" and "CR3" mean CR3 in a complex sample, which is one with clusters or strata, and HC3 in
    any other. Kinds that would ignore the clusters or strata are refused.
    """
    name = check_choice("covariance", covariance, COVARIANCES)
    if is_complex and name in ("classical", "HC3"):
        raise InputError(
            f"{option('covariance', name)} takes the cases for independent, so it cannot honour "
            f"{option('clusters')} or {option('strata')}. Leave it out, or use 'survey' for the "
            "errors of R's svyglm."
        )
    if name in ("auto", "CR3"):
        return "CR3" if is_complex else "HC3"
    return name


class SolvedRows(NamedTuple):
    """A chunk of the rows of a least-squares problem, with the solution of the whole problem, from
    which sandwich errors are computed. The Rust core reads these fields by name."""

    geometry: Geometry
    x: Floats
    y: Floats
    y_shift: float
    weights: Floats | None
    counts: Floats | None
    hypotheses: list[Floats]

    def influence(self, runner: _core.Runner, *, deleted: bool) -> Floats:
        """Returns the influence of one case of each row on the fit's coefficients, in the
        orthonormal coordinates of `Geometry`.

        The influence is the row's coordinates times its weighted residual. If `deleted`, it is
        instead the exact amount by which leaving the case out would lower those coefficients.
        """
        z = self.geometry.coordinates(self.x, runner)
        weights = 1 if self.weights is None else self.weights
        residuals = self.y - self.y_shift - z @ self.geometry.effects
        if deleted:
            leverage = weights * np.einsum("ij,ij->i", z, z)
            residuals /= np.where(leverage > _core.FULL_LEVERAGE, np.inf, 1 - leverage)
        z *= (weights * residuals)[:, None]
        return z


def _cluster_covariance(summaries: Floats, survey: Survey, rank: int, kind: str) -> Floats:
    """Returns the "CR3" or "survey" covariance of a fit's `rank` effects, which are its
    coefficients in the orthonormal coordinates of `Geometry`.

    `summaries` has a row from the Rust core for each cluster. The row holds the cluster's sum of
    squared leave-out errors (PRESS), its influence on the effects, what the effects lose when the
    cluster is left out, and then its contribution to the variance of each hypothesis.
    """
    first = 1 + rank if kind == "CR3" else 1
    totals = summaries[:, first : first + rank]
    if kind == "CR3" and survey.strata is None:
        return totals.T @ totals
    stratified = StratifiedSums(survey, rank)
    stratified.add(totals, None)
    return stratified.covariance()


def jackknife_covariance(
    chunks: Iterable[SolvedRows], rank: int, units: Units, survey: Survey, runner: _core.Runner
) -> Floats:
    """Returns the CR3 covariance, which comes from leaving out each cluster in turn, of a fit's
    `rank` coefficients in the orthonormal coordinates of `Geometry`.

    Each of the chunks has one row for every row of `units`.
    """
    sums = _core.ClusterSums(len(survey.cases), rank, 0)
    for rows in chunks:
        sums.add(runner, rows, survey.numbers(units))
    summaries = sums.finish(runner).reshape(len(survey.cases), -1)
    return _cluster_covariance(summaries, survey, rank, "CR3")


class SandwichSums(NamedTuple):
    """The results of a `Sandwich` pass over all the rows of a least-squares fit: PRESS (the sum of
    squared leave-out errors), the covariance, and degrees of freedom for tests."""

    press: float
    unpredicted: int
    """The number of cases that PRESS leaves out, because the other cases or clusters cannot predict
    them."""
    spread: Floats
    """The covariance matrix of the fit's coefficients in the orthonormal coordinates of
    `Geometry`."""
    dfs: Floats
    """Satterthwaite's degrees of freedom for the variance of each hypothesis."""


class Sandwich:
    """Accumulates the sandwich covariance of a solved least-squares fit, and its sum of squared
    leave-out errors (PRESS), in one pass over the rows.

    Copies can take parts of the rows, in any process, and then be merged. Degrees of freedom are
    estimated for each of the `hypotheses`, which have the form that `f_test` takes. If the chunks
    have more terms than the fit, `columns` gives the positions of the fitted columns in the chunks'
    design matrices.
    """

    def __init__(
        self,
        reduced: "Reduced",
        solution: "Solution",
        covariance: str,
        hypotheses: Sequence[Floats],
        columns: list[int] | None = None,
    ) -> None:
        self.reduced = reduced
        self.solution = solution
        self._covariance = covariance
        self._hypotheses = [np.asfortranarray(directions) for directions in hypotheses]
        kept = solution.geometry.kept
        placed = kept if columns is None else [columns[column] for column in kept]
        self._geometry = replace(solution.geometry, kept=placed)
        self._by_case: list[Any] = [0.0] * 4
        """The running totals of the four sums that `_core.qr_deleted` returns."""
        self._clusters: _core.ClusterSums | None = None
        self._stratified: StratifiedSums | None = None
        if (survey := reduced.survey) and survey.clusters:
            self._cluster_shape = len(survey.cases), len(kept), len(hypotheses)
            self._clusters = _core.ClusterSums(*self._cluster_shape)
        elif covariance in ("survey", "CR3"):
            self._stratified = StratifiedSums(survey, len(kept), reduced.n + reduced.dropped)

    def add(self, design: Design, y: Floats, runner: _core.Runner) -> None:
        if not len(y):
            return
        reduced = self.reduced
        weights = None if design.weights is None else design.weights / reduced.mean_weight
        counts = None if design.counts is None else design.counts.astype(np.float64)
        y_shift = reduced.shift[-1]
        rows = SolvedRows(self._geometry, design.x, y, y_shift, weights, counts, self._hypotheses)
        if self._clusters and reduced.survey:
            self._clusters.add(runner, rows, reduced.survey.numbers(design.units))
            return
        variance = self.solution.variance if self._covariance == "HC3" else None
        by_case = _core.qr_deleted(runner, rows, variance)
        self._by_case = list(map(operator.add, self._by_case, by_case))
        if self._stratified:
            influence = rows.influence(runner, deleted=self._covariance == "CR3")
            self._stratified.add(influence, design.units, counts)

    def merge(self, part: Self) -> None:
        self._by_case = list(map(operator.add, self._by_case, part._by_case))
        if self._clusters and part._clusters:
            self._clusters.absorb(part._clusters.state())
        if self._stratified and part._stratified:
            self._stratified.merge(part._stratified)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clusters": self._clusters and self._clusters.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_clusters"] is not None:
            self._clusters = _core.ClusterSums(*self._cluster_shape)
            self._clusters.absorb(state["_clusters"])

    def sums(self, runner: _core.Runner) -> SandwichSums:
        survey = self.reduced.survey
        if self._clusters and survey:
            rank = len(self._geometry.kept)
            summaries = self._clusters.finish(runner).reshape(len(survey.cases), -1)
            press = float(np.nansum(summaries[:, :1]))
            unpredicted = survey.cases @ np.isnan(summaries[:, 0])
            spread = _cluster_covariance(summaries, survey, rank, self._covariance)
            shares = summaries[:, 1 + 2 * rank :]
            moments = np.array([shares.sum(axis=0), np.sum(shares**2, axis=0)])
        else:
            press, unpredicted, meat, shares = self._by_case
            spread = self._stratified.covariance() if self._stratified else self._geometry.spread
            if self._covariance == "HC3":
                spread = meat + np.tril(meat, -1).T
            moments = shares.reshape(-1, 2).T
        # A variance that units share unequally is as well known as one from fewer equal units.
        with np.errstate(all="ignore"):
            equal_units = np.nan_to_num(moments[0] ** 2 / moments[1], nan=1)
        dfs = np.clip(equal_units - 1, 0, self.reduced.n - 1) * (survey.df_share if survey else 1)
        return SandwichSums(press, int(unpredicted), spread, dfs)
