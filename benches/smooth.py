"""Smooth cuts beside exact cuts and stretched scores, on small samples of real outcomes.

Least squares and the cuts are fitted to a random sample that has every level, and judged on all the
other rows. `python benches/smooth.py [samples]` sets the samples of each size from each outcome.
"""

import sys

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import unioda
from ordinal_outcomes import HALVES, Study
from stock_classifiers import ess, kappa
from unioda.data.design import build_design

SIZES = (100, 300)
LEAST_HELD_OUT = 100
LEAST_IN_LEVEL = 10
"""A rarer level is left out, because the held-out rows could not measure its sensitivity."""
METHODS = ("stretched", "exact", "smooth")


def population(study: Study) -> tuple[np.ndarray, np.ndarray]:
    frame = study.frame().filter(pl.len().over("y") >= LEAST_IN_LEVEL)
    terms = [f"C({name})" if kind == pl.String else name for name, kind in frame.schema.items()]
    return build_design(f"y ~ {' + '.join(terms[1:])}", frame).x, frame["y"].to_numpy()


def one_sample(x: np.ndarray, y: np.ndarray, size: int, seed: int) -> list[list[float]]:
    """The held-out ESS and kappa of each method. Cuts are chosen for the measure in question."""
    order = np.random.default_rng(seed).permutation(len(y))
    firsts = np.unique(y[order], return_index=True)[1]
    train, test = np.split(np.append(order[firsts], np.delete(order, firsts)), [size])
    scores = x @ np.linalg.lstsq(x[train], y[train])[0]
    spread = (scores[test] - y[train].mean()) * y[train].std() / scores[train].std()
    levels = np.unique(y)
    stretched = levels[abs((y[train].mean() + spread)[:, None] - levels).argmin(axis=1)]
    figures = [[ess(y[test], stretched), kappa(y[test], stretched)]]
    for smooth in False, True:
        figures.append([])
        for measure in ess, kappa:
            options = {"objective": measure.__name__, "smooth": smooth, "threads": 1}
            rule = unioda.cutpoints(scores[train], y[train], **options)
            figures[-1].append(measure(y[test], rule.predict(scores[test]).to_numpy()))
    return figures


def report(title: str, figures: np.ndarray) -> None:
    """`figures` has an axis for the outcomes, one for the methods and one for the measures."""
    print(f"\n{title}, {len(figures)} outcomes\n{'':<24}{'ESS':>14}{'100 kappa':>14}")
    for method, means in zip(METHODS, figures.mean(axis=0), strict=True):
        print(f"{method:<24}{means[0]:14.2f}{means[1]:14.2f}")
    for place, rival in enumerate(METHODS[:-1]):
        leads = figures[:, -1] - figures[:, place]
        errors = leads.std(axis=0, ddof=1) / np.sqrt(len(leads))
        pairs = zip(leads.mean(axis=0), errors, strict=True)
        cells = "".join(f"{lead:+7.2f} ({error:.2f})" for lead, error in pairs)
        print(f"{'smooth less ' + rival:<24}{cells}   behind on {(leads < 0).sum(axis=0)}")


def main(samples: str = "20") -> None:
    halves = {half: list(map(population, studies)) for half, studies in HALVES.items()}
    for size in SIZES:
        figures = {
            half: [
                np.mean([one_sample(x, y, size, seed) for seed in range(int(samples))], axis=0)
                for x, y in populations
                if len(y) >= size + LEAST_HELD_OUT
            ]
            for half, populations in halves.items()
        }
        report(f"{size} cases, both halves", np.concatenate(list(figures.values())))
        report(f"{size} cases, confirmation half", np.array(figures["confirmation"]))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
