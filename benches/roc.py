"""Diagnostic accuracy with all its intervals, against pROC and scikit-learn's bare AUC."""

import numpy as np
from sklearn.metrics import roc_auc_score

import unioda
from harness import best_time, row, run_r

PROC = """
y <- rbinom({rows}, 1, 0.3); x <- y + rnorm({rows})
job <- function() {{ r <- roc(y, x, quiet = TRUE); ci.auc(r); coords(r, 0.5) }}
cat(min(replicate(3, system.time(job())[["elapsed"]])))
"""


def compare(rows: int) -> None:
    random = np.random.default_rng(0)
    ill = (random.random(rows) < 0.3).astype(int)
    marker = ill + random.normal(size=rows)
    ours = best_time(lambda: unioda.evaluate(ill, marker, cutpoints=[0.5]).roc())
    job = f"evaluate and roc, {rows:,} rows"
    row(job, ours, "roc_auc_score, no interval", best_time(lambda: roc_auc_score(ill, marker)))
    if theirs := run_r("pROC", PROC.format(rows=rows)):
        row(job, ours, "pROC, DeLong's interval only", theirs[0])


for size in 100_000, 1_000_000:
    compare(size)
