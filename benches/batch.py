"""Screening thousands of attributes, and fitting many outcomes to one design."""

from functools import partial

import numpy as np
import polars as pl

import unioda
from harness import baseline, best_time, row

ATTRIBUTES, ROWS, CLASSES, PERMUTATIONS = 2_000, 1_000, 5, 1_000
BASELINE_SHARE = 10
"""The baseline's loop is timed on one attribute in this many."""


def screening(random: np.random.Generator) -> None:
    x, y = random.normal(size=(ATTRIBUTES, ROWS)), random.integers(CLASSES, size=ROWS)
    x[:20] += 0.2 * y
    data = pl.DataFrame({"y": y} | {f"x{number}": own for number, own in enumerate(x)})
    screen = partial(
        unioda.screen, outcome="y", direction="ascending", permutations=PERMUTATIONS, threads=1
    )
    theirs = None
    if peer := baseline():

        def loop() -> None:
            for scores in x[::BASELINE_SHARE]:
                peer.optimal_ess(scores, y)
                peer.fixed_score_null(scores, y, PERMUTATIONS)

        peer.optimal_ess(x[0], y), peer.fixed_score_null(x[0], y, 1)
        theirs = BASELINE_SHARE * best_time(loop, 1)
    raw = best_time(lambda: screen(data, validate=None, adjust=None))
    row("screen: 2,000 x 1,000, 1,000 permutations, one thread", raw, "baseline", theirs)
    bare, drawn = best_time(lambda: screen(data, validate=None)), screen(data, validate=None)
    more = drawn["permutations"].sum() / (ATTRIBUTES * PERMUTATIONS)
    row("  adjusted, which pursues the leaders", bare, note=f"({more:.1f} times the permutations)")
    validated = best_time(lambda: screen(data), 2)
    row("  with default validation", validated, note=f"({validated / bare:.1f} times as long)")
    x = np.where(random.random(x.shape) < 0.1, np.nan, x)
    gaps = pl.DataFrame({"y": y} | {f"x{number}": own for number, own in enumerate(x)})
    row("  with a tenth of each missing", best_time(lambda: screen(gaps, validate=None), 1))
    row("  on all cores", best_time(lambda: screen(data, validate=None, threads=None), 2))


def two_classes(random: np.random.Generator) -> None:
    from scipy.stats import ks_2samp

    x, y = random.normal(size=(600, 200_000)), random.random(200_000) < 0.5
    x[:20] += np.linspace(0.02, 0.1, 20)[:, None] * y
    data, found = pl.DataFrame({"y": y} | {f"x{at}": own for at, own in enumerate(x)}), {}

    def ours() -> None:
        found["ours"] = (unioda.screen(data, "y", validate=None)["p_adjusted"] <= 0.05).sum()

    def loop() -> None:
        found["theirs"] = sum(len(x) * ks_2samp(own[y], own[~y]).pvalue <= 0.05 for own in x)

    times = best_time(ours, 2), best_time(loop, 1)
    note = f"finds {found['ours']} and {found['theirs']} of 20"
    row("screen: two classes, 200,000 x 600", times[0], "ks_2samp, Bonferroni", times[1], note)


def many_outcomes(random: np.random.Generator) -> None:
    x = random.normal(size=(30, 200_000))
    predictors = {f"x{number}": own for number, own in enumerate(x)}
    latent = x[:16] + random.normal(size=x[:16].shape)
    outcomes = {f"y{at}": np.digitize(own, [-1.5, -0.5, 0.5, 1.5]) for at, own in enumerate(latent)}
    data = pl.DataFrame(predictors | outcomes)
    formulas = [f"{name} ~ {' + '.join(predictors)}" for name in outcomes]
    bare = {"permutations": 0, "validate": None}
    row(
        "fit_many: 16 outcomes, 200,000 x 30, no resampling",
        best_time(lambda: unioda.fit_many(formulas, data, **bare), 2),
        "fit in a loop",
        best_time(lambda: [unioda.fit(formula, data, **bare) for formula in formulas], 2),
    )


def main() -> None:
    screening(np.random.default_rng(0))
    two_classes(np.random.default_rng(2))
    many_outcomes(np.random.default_rng(1))


if __name__ == "__main__":
    main()
