"""Least squares against statsmodels and R's survey, and best subsets against R's leaps."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import unioda
from harness import best_time, row, run_r

LEAPS = """
d <- read.csv("{path}")
seconds <- system.time(
  found <- regsubsets(y ~ ., d, nvmax = ncol(d) - 1, really.big = TRUE)
)[["elapsed"]]
cat(seconds, t(summary(found)$which[, -1]) + 0)
"""
SURVEY = """
d <- read.csv("{path}")
design <- svydesign(~cluster, strata = ~stratum, weights = ~weight, data = d)
seconds <- min(replicate(2, system.time(fit <<- svyglm({formula}, design))[["elapsed"]]))
cat(seconds, format(SE(fit), digits = 12))
"""


def simulate(rows: int, predictors: int, real: int, correlation: float = 0.0) -> pl.DataFrame:
    """Normal predictors, of which the first `real` have an effect on the outcome."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(predictors, rows)) * np.sqrt(1 - correlation)
    x += rng.normal(size=rows) * np.sqrt(correlation)
    y = rng.uniform(0.1, 0.5, real) @ x[:real] + rng.normal(size=rows)
    return pl.DataFrame({"y": y} | {f"x{j}": column for j, column in enumerate(x)})


def least_squares(rows: int, predictors: int, repeats: int) -> None:
    data = simulate(rows, predictors, 5)
    formula = f"y ~ {' + '.join(data.columns[1:])}"
    job = f"ols and its summary figures, {rows:,} x {predictors}"
    ours = best_time(lambda: unioda.ols(formula, data).coefficients, repeats)
    if not importlib.util.find_spec("statsmodels"):
        print("skipped: statsmodels is not installed")
        row(job, ours)
        return
    import pandas as pd
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    def figures(model: sm.OLS) -> tuple[object, ...]:
        # Ours also finds PRESS and the effective degrees of freedom.
        fit = model.fit(cov_type="HC3")
        return fit.pvalues, fit.conf_int(), fit.rsquared_adj, fit.f_pvalue, fit.aic

    values = data.to_numpy()
    x, y = sm.add_constant(values[:, 1:]), values[:, 0]
    frame = pd.DataFrame(values, columns=data.columns)
    np.testing.assert_allclose(unioda.ols(formula, data).estimates, sm.OLS(y, x).fit().params)
    row(job, ours, "statsmodels, arrays", best_time(lambda: figures(sm.OLS(y, x)), repeats))
    theirs = best_time(lambda: figures(smf.ols(formula, frame)), repeats)
    row(job, ours, "statsmodels, formula", theirs)


def survey(rows: int, predictors: int, clusters: int) -> None:
    """R is timed without building its design object, which ours includes."""
    data, rng = simulate(rows, predictors, 5), np.random.default_rng(1)
    formula, cluster = f"y ~ {' + '.join(data.columns[1:])}", rng.integers(clusters, size=rows)
    data = data.with_columns(cluster=cluster, stratum=cluster % 50, weight=rng.uniform(1, 9, rows))
    design = {"weights": "weight", "clusters": "cluster", "strata": "stratum"}
    design["covariance"] = "survey"
    job = f"ols with a design, {rows:,} x {predictors}, {clusters:,} clusters"
    ours = best_time(lambda: unioda.ols(formula, data, **design).coefficients)
    printed = in_r("survey", SURVEY, data, formula=formula)
    if printed is None:
        row(job, ours)
        return
    np.testing.assert_allclose(unioda.ols(formula, data, **design).std_errors, printed[1:], 1e-7)
    row(job, ours, "R svyglm", printed[0], "same errors")


def in_r(package: str, code: str, data: pl.DataFrame, **words: str) -> list[float] | None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        data.write_csv(path)
        return run_r(package, code.format(path=path.as_posix(), **words))


def subsets(label: str, data: pl.DataFrame) -> None:
    names = data.columns[1:]
    job = f"best subsets, {len(data):,} x {len(names)}, {label}"
    ours = best_time(lambda: unioda.best_subsets("y ~ .", data))
    printed = in_r("leaps", LEAPS, data)
    if printed is None:
        row(job, ours)
        return
    chosen = np.reshape(printed[1:], (len(names), len(names))) > 0
    theirs = [np.array(names)[flags].tolist() for flags in chosen]
    same = unioda.best_subsets("y ~ .", data)["terms"].to_list() == theirs
    row(job, ours, "R leaps", printed[0], "same subsets" if same else "DIFFERENT SUBSETS")


def main() -> None:
    least_squares(1_000, 20, repeats=20)
    least_squares(1_000_000, 20, repeats=2)
    for clusters in 100, 2_000, 30_000:
        survey(100_000, 10, clusters)
    subsets("noise", simulate(1_000, 40, 0))
    subsets("10 real", simulate(1_000, 40, 10))
    # The hardest kind: every predictor matters, and each can stand in for the others.
    subsets("all real, r = .5", simulate(1_000, 30, 30, 0.5))


if __name__ == "__main__":
    main()
