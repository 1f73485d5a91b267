"""Large-sample standard errors of the M-estimators."""

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.regression.robust.cases import Cases
from unioda.regression.robust.methods import BISQUARE, HUBER, MM, S, bisquare_rho

WITH_FORMULA = ("huber", "bisquare", "mm")


def standard_errors(name: str, cases: Cases, fit: _core.RobustFit, residuals: Floats) -> Floats:
    """Huber's formula; a sandwich under weights; for MM, a sandwich that allows for the scale."""
    n, rank = len(residuals), len(fit.estimable)
    x, back = _conditioned(cases, fit.estimable)
    ratios = residuals / fit.scale
    if name == "huber":
        psi = np.clip(ratios, -HUBER, HUBER)
        slope = (psi == ratios).astype(np.float64)
    else:
        psi, slope = _bisquare(ratios, MM if name == "mm" else BISQUARE)

    if name != "mm" and cases.weights is None:
        inflation = (1 + rank * slope.var(ddof=1) / (n * slope.mean() ** 2)) / slope.mean()
        covariance = _inverse(x.T @ x) * (psi @ psi / (n - rank) * inflation**2)
    else:
        weights = np.ones(n) if cases.weights is None else cases.weights / cases.weights.mean()
        psi, slope = psi * weights, slope * weights
        meat = (x.T * psi**2) @ x
        if fit.start is not None and not fit.zero_scale:
            # Croux, Dhaene and Hoorelbeke's terms for the error in the scale.
            first = np.clip(cases.residuals(fit.start) / fit.scale, -S, S)
            excess = weights * (bisquare_rho(first, S) - 0.5)
            response = np.mean(weights * _bisquare(first, S)[0] * first) * 6 / S**2
            drift = x.T @ (slope * ratios) / (n * response)
            shared = np.outer(drift, x.T @ (psi * excess))
            meat += np.sum(excess**2 + excess) * np.outer(drift, drift) - shared - shared.T
        bread = _inverse((x.T * slope) @ x)
        covariance = bread @ meat @ bread

    errors = np.full(cases.x.shape[1], np.nan)
    variances = np.einsum("ij,jk,ik->i", back, covariance, back)
    errors[fit.estimable] = np.where(variances > 0, fit.scale * np.sqrt(variances), np.nan)
    return errors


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
