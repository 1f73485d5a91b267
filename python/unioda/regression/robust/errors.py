"""Standard errors of the M-estimators."""

from dataclasses import replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.arrays import Flags, Floats
from unioda.data.design import Design
from unioda.regression.least_squares import design_remarks, least_squares
from unioda.regression.linear import fitted
from unioda.regression.result import Regression
from unioda.regression.robust.cases import Cases
from unioda.regression.robust.methods import BISQUARE, HUBER, MM, S, bisquare_rho
from unioda.regression.survey import take_subpopulation

WITH_FORMULA = ("huber", "bisquare", "mm")
LEAST_CURVATURE = 0.1
"""The loss can be flat along a coefficient that rests on few rows. It counts as this curved."""


def uses_formula(name: str, covariance: str) -> bool:
    """Whether a fit's errors come from `inference`. Otherwise only a bootstrap can give any.

    The bisquare loss has local minima, among which a fit can jump from one sample to the next. No
    formula at one minimum shows that, so "bisquare" and "mm" use theirs only on request.
    """
    return name == "huber" or (name in WITH_FORMULA and covariance != "auto")


def inference(
    name: str, cases: Cases, fit: _core.RobustFit, covariance: str, runner: _core.Runner
) -> dict[str, Any]:
    """The fields of a `Regression` that hold its errors."""
    if covariance == "classical":
        errors, df = _classical(name, cases, fit), len(cases.y) - len(fit.estimable)
        return {"std_errors": errors, "covariance": covariance, "df_residual": df}
    # At its solution an M-estimate is least squares under the weights psi(u)/u. So it has that
    # fit's sandwich, with all its allowance for leverage and design, between other slices of bread.
    design = cases.design
    residuals = cases.outcome - fitted(design.x, np.array(fit.coefficients))
    ratios = residuals / fit.scale
    psi, slope = _psi(name, ratios)
    weights = np.divide(psi, ratios, out=np.ones(len(psi)), where=ratios != 0)
    used = weights > 0
    sampled = 1 if design.weights is None else design.weights / design.weights.max()
    working = working_fit(
        design.with_units(weights=sampled * weights),
        residuals,
        used,
        fit.estimable,
        covariance,
        runner,
    )
    geometry, rows = working.least_squares_geometry(), working.held_rows().design
    z = geometry.coordinates(rows.x, runner)
    masses = (sampled * slope * (1 if design.counts is None else design.counts))[used]
    curvatures, axes = np.linalg.eigh((z.T * masses) @ z / geometry.mean_weight)
    bread = (axes / np.maximum(curvatures, LEAST_CURVATURE)) @ axes.T
    errors = replace(geometry, spread=bread @ geometry.spread @ bread).std_errors(
        len(fit.coefficients)
    )
    return {
        "std_errors": errors,
        "notes": tuple(design_remarks(working)),
        **{name: getattr(working, name) for name in ("covariance", "dfs", "df_residual")},
    }


def working_fit(
    design: Design,
    y: Floats,
    used: Flags,
    columns: list[int],
    covariance: str,
    runner: _core.Runner,
) -> Regression:
    """Least squares on the rows and columns that a robust fit rests on."""
    part = design if used.all() else take_subpopulation(design, used)
    if len(columns) < part.x.shape[1]:
        part = replace(part, x=part.x * np.isin(np.arange(part.x.shape[1]), columns))
    return least_squares(part, y[used], covariance=covariance, runner=runner)


def _classical(name: str, cases: Cases, fit: _core.RobustFit) -> Floats:
    """Huber's formula, as in `rlm`, or for MM the sandwich of `lmrob`."""
    n, rank = len(cases.y), len(fit.estimable)
    x, back = _conditioned(cases, fit.estimable)
    ratios = cases.residuals(fit.coefficients) / fit.scale
    psi, slope = _psi(name, ratios)
    if name != "mm":
        inflation = (1 + rank * slope.var(ddof=1) / (n * slope.mean() ** 2)) / slope.mean()
        covariance = _inverse(x.T @ x) * (psi @ psi / (n - rank) * inflation**2)
    else:
        meat = (x.T * psi**2) @ x
        if fit.start is not None and not fit.zero_scale:
            # Croux, Dhaene and Hoorelbeke's terms for the error in the scale.
            first = np.clip(cases.residuals(fit.start) / fit.scale, -S, S)
            excess = bisquare_rho(first, S) - 0.5
            response = np.mean(_bisquare(first, S)[0] * first) * 6 / S**2
            drift = x.T @ (slope * ratios) / (n * response)
            shared = np.outer(drift, x.T @ (psi * excess))
            meat += np.sum(excess**2 + excess) * np.outer(drift, drift) - shared - shared.T
        bread = _inverse((x.T * slope) @ x)
        covariance = bread @ meat @ bread

    errors = np.full(cases.x.shape[1], np.nan)
    variances = np.einsum("ij,jk,ik->i", back, covariance, back)
    errors[fit.estimable] = np.where(variances > 0, fit.scale * np.sqrt(variances), np.nan)
    return errors


def _psi(name: str, ratios: Floats) -> tuple[Floats, Floats]:
    """The estimator's psi and its derivative."""
    if name != "huber":
        return _bisquare(ratios, MM if name == "mm" else BISQUARE)
    psi = np.clip(ratios, -HUBER, HUBER)
    return psi, (psi == ratios).astype(np.float64)


def _bisquare(ratios: Floats, tuning: float) -> tuple[Floats, Floats]:
    """Tukey's psi and its derivative."""
    room = 1 - np.clip(ratios / tuning, -1, 1) ** 2
    return ratios * room * room, room * (5 * room - 4)


def _conditioned(cases: Cases, columns: list[int]) -> tuple[Floats, Floats]:
    """The columns about their medians, and the map from their coefficients to the original ones."""
    x, back = cases.x.T[columns].T, np.eye(len(columns))
    if cases.design.spec.intercept:
        centres = np.median(x[:: 1 + len(x) // 1000, 1:], axis=0)
        x[:, 1:] -= centres
        back[0, 1:] = -centres
    return x, back


def _inverse(matrix: Floats) -> Floats:
    """NaN throughout if the matrix is singular."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(sizes, sizes)
    try:
        return np.asarray(np.linalg.inv(matrix / scales) / scales)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)
