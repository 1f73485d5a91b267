"""Robust fits beside the fastest R packages, on the same rows, with both losses.

robslopes may live in another R than the one on PATH: set UNIODA_ROBSLOPES_BIN to its `bin` folder.
Our times are for the whole call, from a frame to the result. R starts from a ready matrix.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl

import unioda
from harness import best_time, row, run_r
from unioda.arrays import Floats
from unioda.regression.robust.methods import MM, bisquare_rho, huber_rho
from unioda.regression.robust.result import RobustRegression
from unioda.regression.robust.spec import ESTIMATORS

Loss = Callable[[Floats, RobustRegression], float]
"""Takes the residuals of either side, and our fit for its `h` or scale."""


def contaminated(rows: int, predictors: int) -> pl.DataFrame:
    """Normal data with a tenth of the outcomes shifted."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(predictors, rows))
    y = x.sum(axis=0) + rng.normal(size=rows) + 10 * (rng.random(rows) < 0.1)
    return pl.DataFrame({"y": y} | {f"x{j}": column for j, column in enumerate(x)})


def peer(package: str, call: str, data: pl.DataFrame) -> tuple[float, Floats] | None:
    """The best of three times, and the coefficients, of an R call on `y`, `x` and `x1`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data"
        data.to_numpy().T.tofile(path)
        numbers = run_r(
            package,
            f"d <- matrix(readBin('{path.as_posix()}', 'double', {data.height * data.width}), "
            f"{data.height}); y <- d[, 1]; x <- d[, -1]; x1 <- cbind(1, x); set.seed(1); "
            f"t <- Inf; for (i in 1:3) t <- min(t, system.time(b <- {call})[[3]]); "
            "cat(sprintf('%.17g', c(t, b)))",
        )
    return None if numbers is None else (numbers[0], np.array(numbers[1:]))


def race(
    estimator: str, data: pl.DataFrame, package: str, call: str, loss: Loss | None, **options: int
) -> None:
    def fit() -> RobustRegression:
        return unioda.robust("y ~ .", data, estimator=estimator, resamples=0, **options)

    job = f"{estimator}, {data.height:,} rows x {data.width - 1}"
    seconds, ours = best_time(fit), fit()
    if (theirs := peer(package, call, data)) is None:
        return row(job, seconds)
    if loss is None:
        note = f"slopes differ by {abs(ours.estimates[1] - theirs[1][1]):.1e}"
    else:
        y, x = data["y"].to_numpy(), data.drop("y").to_numpy()
        mine, other = (loss(y - b[0] - x @ b[1:], ours) for b in (ours.estimates, theirs[1]))
        note = f"loss ours/theirs = {mine / other:.9f}"
    return row(job, seconds, package, theirs[0], note)


def main() -> None:
    line, medium, large = contaminated(10**6, 1), contaminated(10**5, 5), contaminated(10**6, 5)
    folders = [os.environ.get("UNIODA_ROBSLOPES_BIN"), os.environ["PATH"]]
    with mock.patch.dict(os.environ, PATH=os.pathsep.join(filter(None, folders))):
        call = "unlist(TheilSen(x, y, verbose = FALSE)[c('intercept', 'slope')])"
        race("theil_sen", line, "robslopes", call, None)
    for alpha in 0.5, 0.8:
        half = (medium.height + medium.width + 1) // 2
        race(
            "lts",
            medium,
            "robustbase",
            f"ltsReg(x, y, alpha = {alpha}, mcd = FALSE)$raw.coefficients",
            lambda residuals, fit: np.sort(residuals**2)[: fit.h].sum(),
            h=int(2 * half - medium.height + 2 * (medium.height - half) * alpha),
        )
    race(
        "mm",
        medium,
        "robustbase",
        "lmrob.fit(x1, y, lmrob.control())$coefficients",
        lambda residuals, fit: bisquare_rho(residuals / fit.scale, MM).sum(),
    )
    race(
        "huber",
        large,
        "MASS",
        "rlm(x1, y)$coefficients",
        lambda residuals, fit: huber_rho(residuals / fit.scale).sum(),
    )
    race(
        "lad",
        large,
        "quantreg",
        "suppressWarnings(rq.fit(x1, y, method = 'pfn'))$coefficients",
        lambda residuals, _: np.abs(residuals).sum(),
    )
    small = contaminated(1000, 5)
    for name in ESTIMATORS:
        seconds = best_time(lambda e=name: unioda.robust("y ~ .", small, estimator=e, resamples=0))
        row(f"{name}, 1,000 rows x 5", seconds)


if __name__ == "__main__":
    main()
