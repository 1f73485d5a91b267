"""Standard errors of the M-estimators, by formula."""

from dataclasses import replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.data.design import Design
from unioda.regression.least_squares import design_remarks, least_squares
from unioda.regression.linear import fitted, rows_of
from unioda.regression.result import Regression
from unioda.regression.robust.cases import RobustCases
from unioda.regression.robust.methods import S, bisquare_rho, psi_and_slope
from unioda.regression.survey import take_subpopulation

LEAST_CURVATURE = 0.1
"""The least curvature that the loss is taken to have in any direction. It can really be flat along
a coefficient that rests on few rows, which would make that coefficient's error infinite."""


def formula_errors(
    name: str, cases: RobustCases, fit: _core.RobustFit, covariance: str, runner: _core.Runner
) -> dict[str, Any]:
    """Computes an M-estimate's standard errors and degrees of freedom by formula, without a
    bootstrap. Returns them in a dict whose keys are fields of `Regression`."""
    if covariance == "classical":
        errors = _classical_errors(name, cases, fit)
        df = len(cases.y) - len(fit.estimable)
        return {"std_errors": errors, "covariance": covariance, "df_residual": df}
    # At its solution an M-estimate is least squares under the weights psi(u)/u. The middle of the
    # sandwich is that of this weighted fit, which allows for leverage and the sampling design. The
    # outer matrices use the derivative of psi.
    design = cases.design
    residuals = cases.outcome - fitted(design.x, np.array(fit.coefficients))
    scaled = residuals / fit.scale
    psi, slope = psi_and_slope(name, scaled)
    weights = np.divide(psi, scaled, out=np.ones(len(psi)), where=scaled != 0)
    used = weights > 0
    sampling_weights = 1 if design.weights is None else design.weights / design.weights.max()
    weighted = design.with_units(weights=sampling_weights * weights)
    working = working_fit(weighted, residuals, used, fit.estimable, covariance, runner)
    geometry = working.least_squares_geometry()
    z = geometry.coordinates(rows_of(working).design.x, runner)
    masses = (sampling_weights * slope * (1 if design.counts is None else design.counts))[used]
    curvatures, axes = np.linalg.eigh((z.T * masses) @ z / geometry.mean_weight)
    bread = (axes / np.maximum(curvatures, LEAST_CURVATURE)) @ axes.T
    geometry = replace(geometry, spread=bread @ geometry.spread @ bread)
    return {
        "std_errors": geometry.std_errors(len(fit.coefficients)),
        "notes": tuple(design_remarks(working)),
        **{field: getattr(working, field) for field in ("covariance", "dfs", "df_residual")},
    }


def working_fit(
    design: Design, y: Floats, used: Flags, columns: list[int], kind: str, runner: _core.Runner
) -> Regression:
    """Returns a least-squares fit to only those rows and columns that a robust fit rests on. The
    robust fit takes its covariance or its degrees of freedom from the result.

    `used` flags the rows, `columns` has the positions of the design columns, and `kind` is the
    `covariance` option. Rows that are not `used` still count as part of the sampling design.
    """
    part = design if used.all() else take_subpopulation(design, used)
    if len(columns) < part.x.shape[1]:
        part = replace(part, x=part.x * np.isin(np.arange(part.x.shape[1]), columns))
    return least_squares(part, y[used], covariance=kind, runner=runner)


def _classical_errors(name: str, cases: RobustCases, fit: _core.RobustFit) -> Floats:
    """Returns the standard error of each coefficient of an M-estimate as R gives it: by Huber's
    formula as in `rlm`, or for MM by the sandwich of `lmrob`. A coefficient that could not be
    estimated gets NaN."""
    x = cases.x.T[fit.estimable].T
    n, rank = x.shape
    # Columns are taken about their medians for precision, and `uncentre` undoes that at the end.
    uncentre = np.eye(rank)
    if cases.design.spec.intercept:
        centres = np.median(x[:: 1 + n // 1000, 1:], axis=0)
        x[:, 1:] -= centres
        uncentre[0, 1:] = -centres
    scaled = cases.residuals(fit.coefficients) / fit.scale
    psi, slope = psi_and_slope(name, scaled)
    if name != "mm":
        inflation = (1 + rank * slope.var(ddof=1) / (n * slope.mean() ** 2)) / slope.mean()
        covariance = _inverse(x.T @ x) * (psi @ psi / (n - rank) * inflation**2)
    else:
        meat = (x.T * psi**2) @ x
        if fit.start is not None and not fit.zero_scale:
            # These are Croux, Dhaene and Hoorelbeke's terms for the error in the scale.
            initial = np.clip(cases.residuals(fit.start) / fit.scale, -S, S)
            excess = bisquare_rho(initial, S) - 0.5
            scale_slope = np.mean(psi_and_slope("s", initial)[0] * initial) * 6 / S**2
            drift = x.T @ (slope * scaled) / (n * scale_slope)
            shared = np.outer(drift, x.T @ (psi * excess))
            meat += np.sum(excess**2 + excess) * np.outer(drift, drift) - shared - shared.T
        bread = _inverse((x.T * slope) @ x)
        covariance = bread @ meat @ bread

    errors = np.full(cases.x.shape[1], np.nan)
    variances = np.einsum("ij,jk,ik->i", uncentre, covariance, uncentre)
    errors[fit.estimable] = np.where(variances > 0, fit.scale * np.sqrt(variances), np.nan)
    return errors


def _inverse(matrix: Floats) -> Floats:
    """The inverse of a symmetric matrix, or NaN throughout if it is singular."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(sizes, sizes)
    try:
        return np.asarray(np.linalg.inv(matrix / scales) / scales)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)
