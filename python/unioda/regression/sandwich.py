"""The second pass of least squares: PRESS, the covariance of the effects, and effective sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.errors import InputError
from unioda.regression.geometry import Geometry
from unioda.regression.reduced import Reduced, Solution
from unioda.regression.survey import Stratified, Survey

COVARIANCES = ("auto", "classical", "HC3", "CR3", "survey")
FEWEST_DF = 1.5
"""Below this, a variance rests on one or two units."""


def check_covariance(covariance: object, is_complex: bool) -> str:
    """The kind of errors that the option stands for, with or without clusters or strata."""
    name = check_choice("covariance", covariance, COVARIANCES)
    if is_complex and name in ("classical", "HC3"):
        raise InputError(
            f"covariance={name!r} takes the cases for independent, so it cannot honour clusters= "
            "or strata=. Leave it out, or use 'survey' for the errors of R's svyglm."
        )
    if is_complex:
        return "CR3" if name == "auto" else name
    return "HC3" if name in ("auto", "CR3") else name


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a solved regression. The core reads these fields by name."""

    geometry: Geometry
    x: Floats
    y: Floats
    y_shift: float
    weights: Floats | None
    counts: Floats | None
    hypotheses: list[Floats]

    def scores(self, runner: _core.Runner, *, deleted: bool) -> Floats:
        """Each case's pull on the effects or, if `deleted`, what they lose without it."""
        z = self.geometry.coordinates(self.x, runner)
        weights = 1 if self.weights is None else self.weights
        residuals = self.y - self.y_shift - z @ self.geometry.effects
        if deleted:
            leverage = weights * np.einsum("ij,ij->i", z, z)
            residuals /= np.where(leverage > _core.FULL_LEVERAGE, np.inf, 1 - leverage)
        z *= (weights * residuals)[:, None]
        return z


@dataclass(frozen=True, eq=False)
class Sums:
    press: float
    unpredicted: int
    """The cases that PRESS leaves out, because the other cases or clusters cannot predict them."""
    spread: Floats
    """The covariance of the effects."""
    effective: Floats
    """For each hypothesis, how many equal sampling units would hold as much of its variance."""


class Sandwich:
    """The sums of the second pass, which can be gathered in parts and then merged.

    Each hypothesis is a matrix of orthonormal directions of the effects. If the chunks have more
    terms than the fit, `columns` says where the fitted ones are.
    """

    def __init__(
        self,
        reduced: Reduced,
        solution: Solution,
        covariance: str,
        hypotheses: Sequence[Floats],
        columns: list[int] | None = None,
    ) -> None:
        self._reduced, self._solution, self._covariance = reduced, solution, covariance
        self._hypotheses = [np.asfortranarray(directions) for directions in hypotheses]
        kept, survey = solution.geometry.kept, reduced.survey
        placed = kept if columns is None else [columns[column] for column in kept]
        self._geometry = replace(solution.geometry, kept=placed)
        self._by_case: list[Any] = [0.0] * 4
        self._clusters = self._new_clusters() if survey and survey.clusters else None
        sizes = survey.sizes if survey else np.array([float(reduced.n + reduced.dropped)])
        is_stratified = covariance in ("survey", "CR3") and not self._clusters
        self._stratified = Stratified(sizes, len(kept)) if is_stratified else None

    def _new_clusters(self) -> _core.ClusterSums:
        count = len(self._survey.cases)
        return _core.ClusterSums(count, len(self._geometry.kept), len(self._hypotheses))

    @property
    def _survey(self) -> Survey:
        assert self._reduced.survey is not None
        return self._reduced.survey

    def add(self, design: Design, y: Floats, runner: _core.Runner) -> None:
        if not len(y):
            return
        reduced, units = self._reduced, design.units
        weights = None if units.weights is None else units.weights / reduced.mean_weight
        counts = None if units.counts is None else units.counts.astype(np.float64)
        shift = reduced.shift[-1]
        chunk = Chunk(self._geometry, design.x, y, shift, weights, counts, self._hypotheses)
        if self._clusters:
            self._clusters.add(runner, chunk, self._survey.numbers(units))
            return
        variance = self._solution.variance if self._covariance == "HC3" else None
        self._add_by_case(_core.qr_deleted(runner, chunk, variance))
        if self._stratified:
            strata = (
                reduced.survey.numbers(units) if reduced.survey else np.zeros(len(y), np.uint32)
            )
            scores = chunk.scores(runner, deleted=self._covariance == "CR3")
            self._stratified.add(scores, strata, counts)

    def _add_by_case(self, sums: Sequence[Any]) -> None:
        self._by_case = [total + more for total, more in zip(self._by_case, sums, strict=True)]

    def merge(self, other: Self) -> None:
        self._add_by_case(other._by_case)
        if self._clusters and other._clusters:
            self._clusters.absorb(other._clusters.state())
        if self._stratified and other._stratified:
            self._stratified.merge(other._stratified)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clusters": self._clusters and self._clusters.state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["_clusters"] is not None:
            self._clusters = self._new_clusters()
            self._clusters.absorb(state["_clusters"])

    def sums(self, runner: _core.Runner) -> Sums:
        if self._clusters:
            return self._of_clusters(self._clusters.finish(runner))
        press, self_fitted, meat, shares = self._by_case
        spread = self._stratified.covariance() if self._stratified else self._geometry.spread
        if self._covariance == "HC3":
            spread = meat + np.tril(meat, -1).T
        return Sums(press, int(self_fitted), spread, _effective(*shares.reshape(-1, 2).T))

    def _of_clusters(self, summaries: Floats) -> Sums:
        survey, rank = self._survey, len(self._geometry.kept)
        summaries = summaries.reshape(len(survey.cases), -1)
        press, shares = summaries[:, :1], summaries[:, 1 + 2 * rank :]
        spread = cluster_covariance(summaries, survey, rank, self._covariance)
        unpredicted = int(survey.cases @ np.isnan(press[:, 0]))
        effective = _effective(shares.sum(axis=0), np.sum(shares**2, axis=0))
        return Sums(float(np.nansum(press)), unpredicted, spread, effective)


def cluster_covariance(summaries: Floats, survey: Survey, rank: int, kind: str) -> Floats:
    """The "CR3" or "survey" covariance of `rank` effects, from the core's row for each cluster."""
    first = 1 + rank if kind == "CR3" else 1
    totals = summaries[:, first : first + rank]
    if kind == "CR3" and survey.strata is None:
        return totals.T @ totals
    stratified = Stratified(survey.sizes, rank)
    stratified.add(totals, survey.stratum_numbers)
    return stratified.covariance()


def _effective(shares: Floats, squared_shares: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return shares**2 / squared_shares


def effective_df(reduced: Reduced, effective: Floats) -> Floats:
    """Satterthwaite's degrees of freedom for variances that rest on so many effective units."""
    survey = reduced.survey
    # Each stratum's mean takes one of the degrees of freedom.
    share = survey.df / max(survey.units - 1, 1) if survey else 1
    df: Floats = np.clip(np.nan_to_num(effective, nan=1) - 1, 0, reduced.n - 1) * share
    return df
