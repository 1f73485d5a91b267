"""Design-based variance: errors and tests that allow for weights, clusters and strata.

A sandwich estimator measures the variance of a fit from how much each sampling unit pulls on it. A
sampling unit is a cluster, or a case where there are no clusters. This module has three parts:

- `Survey` describes the clusters and strata of a sample that may come in chunks.
- `Sandwich` gathers the covariance of a least-squares fit in a pass over the rows. The ordinal
  logit gets its covariance from `total_covariance` or `jackknife_covariance`.
- `f_test` tests a hypothesis with that covariance. A hypothesis is a matrix whose orthonormal
  columns are directions in which the fit's effects (see `linear.Geometry`) are zero.

Stepwise selection repeats the test of a term in the core: see `src/learn/selection/sandwich.rs`.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats, Numbers
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.data.spec import Term
from unioda.data.units import Units
from unioda.errors import InputError, option
from unioda.regression.linear import Geometry, LinearModel, category_columns

if TYPE_CHECKING:
    from unioda.regression.reduced import Reduced, Solution

COVARIANCES = ("auto", "classical", "HC3", "CR3", "survey")
FEWEST_DF = 1.5
"""The fewest degrees of freedom with which a variance is trusted for a test. With fewer, the
variance rests on only one or two cases or clusters."""
F_COLUMNS = dict.fromkeys(["r2_change", "f", "p_value", "f_df1", "f_df2"], pl.Float64)
"""The names and types of the table columns that hold the five fields of an `FTest`."""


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


def _labels(units: Units) -> pl.DataFrame:
    """Each row's stratum and cluster, with a column for whichever of the two the design has."""
    given = {"strata": units.strata, "clusters": units.clusters}
    return pl.DataFrame({name: labels for name, labels in given.items() if labels is not None})


def _summed(tallies: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tallies).group_by(pl.exclude("cases", "sampled")).sum()


def tally(units: Units) -> pl.DataFrame:
    """Returns a frame with the number of cases in each cluster, or in each stratum if there are no
    clusters.

    The column `cases` counts those that the fit uses, and `sampled` includes the dropped ones too.
    """
    parts = []
    for part in units, units.left_out:
        if part is not None:
            labels = _labels(part)
            sampled = np.ones(labels.height, np.int64) if part.counts is None else part.counts
            cases = sampled if part is units else np.zeros_like(sampled)
            parts.append(labels.with_columns(cases=cases, sampled=sampled))
    return _summed(parts)


def subpopulation(units: Units, whole: pl.DataFrame) -> Units:
    """Returns the sampling design `units` of some rows, with the rest of a larger sample recorded
    in its field `left_out`. `whole` is the larger sample's count of cases, as `tally` gives it.

    How many of a stratum's clusters or cases fall in a subpopulation is itself a matter of chance.
    So those outside the subpopulation stay in the design, as if their weights were zero.
    """
    inside = tally(replace(units, left_out=None)).with_columns(-pl.col("sampled"))
    outside = _summed([whole, inside]).filter(pl.col("sampled") > 0)
    clusters, strata = (outside.get_column(name, default=None) for name in ("clusters", "strata"))
    return replace(units, left_out=Units(None, outside["sampled"].to_numpy(), clusters, strata))


def take_subpopulation(design: Design, used: Flags) -> Design:
    """Returns the design of the rows that `used` flags. The clusters and strata of the other rows
    stay on record, so that standard errors still allow for the whole sampling design."""
    part = design.take(used)
    if not design.units.is_complex:
        return part
    return replace(part, units=subpopulation(part.units, tally(design.units)))


class Survey:
    """The clusters and strata of a whole sample, with the number of cases in each. A survey is
    built from the counts that `tally` makes of each chunk of rows.

    A group is a cluster, or a stratum if there are no clusters. Groups are numbered in the order of
    their labels, so that the order of the rows changes nothing.
    """

    def __init__(self, tallies: Sequence[pl.DataFrame]) -> None:
        self.groups = groups = _summed(tallies).sort(pl.exclude("cases", "sampled"))
        self.cases: Floats = groups["cases"].to_numpy().astype(np.float64)
        """The number of cases that the fit uses in each group."""
        self.stratum_numbers: Numbers = np.zeros(groups.height, np.uint32)
        """The stratum of each group."""
        if "strata" in groups:
            self.stratum_numbers[:] = groups["strata"].rle_id().to_numpy()
        is_used = np.bincount(self.stratum_numbers, self.cases) > 0
        self.strata = int(is_used.sum()) if "strata" in groups else None
        self.clusters = int(np.count_nonzero(self.cases)) if "clusters" in groups else None
        sampled = None if self.clusters else groups["sampled"].to_numpy()
        self.sizes: Floats = np.bincount(self.stratum_numbers, sampled).astype(np.float64)
        """The number of sampling units (clusters, or else cases) in each stratum. As in R, a unit
        with no usable row counts too."""
        self.lonely = int(np.sum((self.sizes == 1) & is_used))
        """The number of strata in use that have a single sampling unit."""
        units = self.clusters or int(self.cases.sum())
        self.df = units - (self.strata or 1)
        """The design's degrees of freedom, which are its sampling units less its strata."""
        self.df_share = self.df / max(units - 1, 1)
        """The share of the sample's degrees of freedom that is left once each stratum's mean has
        taken one. The share is 1 without strata."""
        self._latest: tuple[Units, Numbers] | None = None

    def numbers(self, units: Units) -> Numbers:
        """Returns, for each row of a chunk, the position in `groups` of the row's cluster, or of
        its stratum if there are no clusters.

        The latest answer is kept, because a selection asks about the same rows many times.
        """
        if self._latest is None or self._latest[0] is not units:
            labels = _labels(units)
            known = self.groups.select(labels.columns).with_row_index()
            numbers = labels.join(known, labels.columns, "left", maintain_order="left")["index"]
            if numbers.has_nulls():
                raise InputError("The clusters or strata changed while the data was being read.")
            self._latest = units, numbers.to_numpy().astype(np.uint32)
        return self._latest[1]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": None}


class StratifiedSums:
    """Accumulates the sampling covariance of a vector of totals, in a design whose sampling units
    (clusters, or else cases) are drawn with replacement within strata.

    If `survey` is None there is one stratum, which holds `sampled` cases. A stratum with a single
    unit cannot show a variance. That unit is measured from the mean of the whole sample, which is
    zero, as under `survey.lonely.psu = "adjust"` in R.
    """

    def __init__(self, survey: Survey | None, width: int, sampled: int = 0) -> None:
        self._survey = survey
        self._sizes = survey.sizes if survey else np.array([float(sampled)])
        self._products = np.zeros((width, width))
        self._totals = np.zeros((width, len(self._sizes)))

    def add(self, values: Floats, units: Units | None, counts: Floats | None = None) -> None:
        """Adds the contributions of some sampling units to the running sums.

        `values` has a row for each cluster or, without clusters, for each row of `units`. A row
        stands for one sampling unit, or for as many equal ones as its entry in `counts`.
        """
        strata: Numbers = np.zeros(len(values), np.uint32)
        if survey := self._survey:
            strata = (
                survey.numbers(units) if units and not survey.clusters else survey.stratum_numbers
            )
        counted = values.T if counts is None else values.T * counts
        factors = self._sizes / np.maximum(self._sizes - 1, 1)
        self._products += (counted * factors[strata]) @ values
        for total, column in zip(self._totals, counted, strict=True):
            total += np.bincount(strata, column, len(total))

    def merge(self, part: Self) -> None:
        self._products += part._products
        self._totals += part._totals

    def covariance(self) -> Floats:
        shares = (self._sizes > 1) / np.maximum(self._sizes - 1, 1)
        return np.asarray(self._products - (self._totals * shares) @ self._totals.T)


def by_unit(values: Floats, design: Design, survey: Survey | None) -> tuple[Floats, Floats]:
    """Totals per-case values within each sampling unit, which is a cluster or else a single case.

    Row i of `values` holds the values of one case in row i of the design. The first result has a
    row of totals for each cluster, or is `values` unchanged if there are no clusters. The second
    says how many sampling units each of those rows stands for.
    """
    cases = np.ones(len(values)) if design.counts is None else design.counts.astype(np.float64)
    if not (survey and survey.clusters):
        return values, cases
    numbers = survey.numbers(design.units)
    totals = [np.bincount(numbers, cases * column, len(survey.cases)) for column in values.T]
    return np.column_stack(totals), np.ones(len(survey.cases))


def total_covariance(values: Floats, design: Design, survey: Survey | None) -> Floats:
    """The covariance, under the sampling design, of the total of `values` over all the cases."""
    totals, counts = by_unit(values, design, survey)
    sums = StratifiedSums(survey, totals.shape[1], design.n + design.dropped)
    sums.add(totals, design.units, counts)
    return sums.covariance()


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


class FTest(NamedTuple):
    """The F test of a hypothesis about a regression, with the fall in R² that imposing the
    hypothesis would cause. If no test is possible, every field but `r2_change` is NaN."""

    r2_change: float
    f: float = math.nan
    p_value: float = math.nan
    df1: float = math.nan
    df2: float = math.nan


def coefficient_directions(geometry: Geometry) -> Floats:
    """Returns a matrix with a unit-length row for each design column that the fit kept. A row's
    product with `geometry.effects` is proportional to that column's coefficient, so the row can
    serve as the hypothesis that the coefficient is zero."""
    inverse = geometry.inverse
    return np.asarray(inverse / np.hypot.reduce(inverse, axis=1, keepdims=True, initial=0))


def term_directions(fit: LinearModel, term: Term) -> Floats:
    """Returns the hypothesis that a term adds nothing to a fit, in the form that `f_test` takes:
    orthonormal columns that span the directions which the fit would lose without the term."""
    geometry = fit.least_squares_geometry()
    rows = geometry.inverse[np.isin(geometry.kept, term.columns)]
    if fit.aliases is not None:
        rows = fit.aliases.contrasts(term.columns)[:, np.isin(term.columns, geometry.kept)] @ rows
    return np.linalg.qr(rows.T).Q


def complement(directions: Floats) -> Floats:
    """Returns orthonormal columns that span the orthogonal complement of the columns of
    `directions`, which must be linearly independent."""
    return np.linalg.qr(directions, mode="complete").Q[:, directions.shape[1] :]


def term_test(fit: LinearModel, term: Term) -> tuple[int, FTest]:
    """Returns the number of estimable coefficients that a term adds to the other terms of a fit,
    and the F test of dropping the term."""
    directions = term_directions(fit, term)
    df = None if fit.term_dfs is None else float(fit.term_dfs[fit.terms.index(term.name)])
    return directions.shape[1], f_test(fit, directions, df)


def f_test(fit: LinearModel, directions: Floats, effective_df: float | None) -> FTest:
    """Returns the F test of a linear hypothesis about a least-squares fit.

    The hypothesis is that the fit's effects, which are its coefficients in the orthonormal
    coordinates of `Geometry`, are zero along each orthonormal column of `directions`.

    If `effective_df` is None, the test is Wald's. Otherwise the hypothesis's sum of squares is
    divided by what chance would give it, with Box's degrees of freedom (Brunner, Dette and Munk
    1997). That test holds its level with few clusters or cases since, unlike Wald's, it inverts no
    estimated matrix.
    """
    geometry = fit.least_squares_geometry()
    r2_change = float(np.sum((geometry.effects @ directions) ** 2)) / (fit.tss or math.nan)
    if fit.dfs is not None and (fit.dfs == 0).any() and fit.is_complex:
        # The test leaves out any coefficient whose variance a complex sample cannot tell.
        rows, dfs = _tested_slopes(fit, directions, np.ones(len(fit.dfs), np.bool_))
        if not dfs.all():
            directions = np.linalg.qr(rows[dfs > 0].T).Q
            effective_df = None if effective_df is None else float(min(dfs[dfs > 0], default=0))
    effects = geometry.effects @ directions
    spread = directions.T @ geometry.spread @ directions
    variance = np.trace(spread)
    if not (count := len(effects)) or not variance > 0:
        return FTest(r2_change)
    if effective_df is None:
        variances, axes = np.linalg.eigh(spread)
        if variances[0] <= 1e-14 * variances[-1] or not fit.df_residual:
            return FTest(r2_change)
        f = float(np.mean((effects @ axes) ** 2 / variances))
        df1, df2 = float(count), float(fit.df_residual)
    elif effective_df > 0:
        # HC3 overstates a variance by about n/(n − k). Only one direction needs that margin.
        excess = (fit.n / (fit.n - len(geometry.kept))) ** (1 - 1 / count)
        f = float(effects @ effects / variance * excess)
        df1 = float(1 / np.sum((spread / variance) ** 2))
        df2 = min(effective_df, _df_by_slopes(fit, directions, variance))
    else:
        return FTest(r2_change)
    return FTest(r2_change, f, _core.f_tail(f, df1, df2), df1, df2)


def _tested_slopes(fit: LinearModel, directions: Floats, among: Flags) -> tuple[Floats, Floats]:
    """Finds the slopes that the hypothesis `directions` sets to zero. Returns their rows of
    `coefficient_directions`, and their degrees of freedom.

    `among` flags the design columns to consider.
    """
    assert fit.dfs is not None
    geometry = fit.least_squares_geometry()
    rows = coefficient_directions(geometry)
    is_tested = among[geometry.kept] & (np.sum((rows @ directions) ** 2, axis=1) > 1 - 1e-9)
    is_tested[: fit.spec.intercept] = False
    return rows[is_tested], fit.dfs[geometry.kept][is_tested]


def _df_by_slopes(fit: LinearModel, directions: Floats, variance: float) -> float:
    """Returns a cap on the denominator degrees of freedom of a joint F test, computed from the
    degrees of freedom of the numeric slopes that it tests. Infinity means no cap.

    The cap is low if a skewed predictor holds much of the hypothesis's total `variance`.
    Satterthwaite's formula would square each slope's share, as if their variances were estimated
    independently. They rest on the same residuals, so this takes the bound for full dependence.
    Categories take no part, so that their coding cannot change a test.
    """
    rows, dfs = _tested_slopes(fit, directions, ~category_columns(fit.spec))
    shares = fit.least_squares_geometry().variances(rows) / variance
    inverse = float(np.sum(shares / np.maximum(dfs, 1)))
    return 1 / inverse if inverse and directions.shape[1] > 1 else math.inf
