"""Held-out ESS and kappa of each estimator and of stock classifiers, on the same folds.

`python benches/accuracy.py [folder]` keeps the peers' results in the folder, for the next run.
After the prepared outcomes come those that are taken as they come, and a category of pure noise.
"""

import sys
import time
import warnings

import numpy as np
import polars as pl
from joblib import Memory
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import unioda
from ordinal_outcomes import HALVES, Study
from raw_outcomes import RAW_HALVES, RAW_PEERS, RawStudy, flexible_figures, peer_figures
from stock_classifiers import PEERS, ess, kappa
from unioda.data.design import build_design

FOLDS, REPEATS = 5, 2
ESTIMATORS = ("ols", "ordinal", "flexible")


def splits(y: np.ndarray, repeat: int) -> list[tuple[np.ndarray, np.ndarray]]:
    with warnings.catch_warnings(action="ignore"):  # One level has a single case.
        return list(StratifiedKFold(FOLDS, shuffle=True, random_state=repeat).split(y, y))


def peer(name: str, x: np.ndarray, y: np.ndarray, repeat: int) -> tuple[float, float, float]:
    predicted, start = np.empty(len(y)), time.process_time()
    for train, test in splits(y, repeat):
        predicted[test] = PEERS[name](x[train], y[train], x[test])
    return ess(y, predicted), kappa(y, predicted), (time.process_time() - start) / FOLDS


def own(name: str, formula: str, frame: pl.DataFrame, repeat: int) -> tuple[float, float, float]:
    """Each figure comes from the objective of that name. The time is that of one fit."""
    folds = splits(frame["y"].to_numpy() - 1, repeat)
    options = {"estimator": name, "permutations": 0, "threads": 1}
    for_ess, for_kappa = (
        unioda.fit(formula, frame, objective=objective, validate=folds, **options).validation
        for objective in ("ess", "kappa")
    )
    start = time.process_time()
    unioda.fit(formula, frame[folds[0][0]], validate=None, **options)
    return for_ess.ess, 100 * for_kappa.kappa, time.process_time() - start


def measured(study: Study, cache: Memory) -> dict[str, np.ndarray]:
    """Each method's ESS, kappa and seconds."""
    frame = study.frame()
    terms = [f"C({name})" if kind == pl.String else name for name, kind in frame.schema.items()]
    formula = f"y ~ {' + '.join(terms[1:])}"
    x, y, repeats = build_design(formula, frame).x[:, 1:], frame["y"].to_numpy() - 1, range(REPEATS)
    runs = {name: [cache.cache(peer)(name, x, y, at) for at in repeats] for name in PEERS}
    runs |= {name: [own(name, formula, frame, at) for at in repeats] for name in ESTIMATORS}
    return {name: np.mean(figures, axis=0) for name, figures in runs.items()}


def report(half: str, results: dict[str, dict[str, np.ndarray]]) -> None:
    figures = {
        name: np.array([one[name] for one in results.values()]) for name in (*PEERS, *ESTIMATORS)
    }
    print(f"\n{half + ' half':<30}{'ESS':>7}{'kappa':>7}{'ms':>8}")
    for name, values in figures.items():
        mean_ess, mean_kappa, seconds = values.mean(axis=0)
        print(f"{name:<30}{mean_ess:7.1f}{mean_kappa:7.1f}{1000 * seconds:8.1f}")
    best = max(PEERS, key=lambda name: figures[name][:, 0].mean())
    for place, (measure, rival) in enumerate(
        [("ESS", best), ("kappa", "boosting with tuned cuts")]
    ):
        leads = figures["flexible"][:, place] - figures[rival][:, place]
        error = leads.std(ddof=1) / np.sqrt(len(leads))
        print(f"flexible less {rival}, {measure}: {leads.mean():.2f} (standard error {error:.2f})")
        print(f"  median {np.median(leads):.2f}")
        losses = [
            f"{name} {lead:.1f}" for name, lead in zip(results, leads, strict=True) if lead < 0
        ]
        print(f"  behind on {len(losses)} of {len(leads)}: {'; '.join(losses)}")
    leads = figures["flexible"][:, 0] - figures["ols"][:, 0]
    losses = [f"{name} {lead:.1f}" for name, lead in zip(results, leads, strict=True) if lead < 0]
    print(f"behind least squares in ESS on {len(losses)}: {'; '.join(losses)}", flush=True)


def report_raw(half: str, studies: list[RawStudy], cache: Memory) -> None:
    """Prints ESS, kappa and seconds for each outcome as it comes, and how far flexible leads."""
    names = [*RAW_PEERS, "flexible"]
    print(f"\n{half + ' half, as it comes':<36}" + "".join(f"{name:>21}" for name in names))

    def show(label: str, figures: np.ndarray) -> None:
        print(f"{label:<36}" + "".join(f"{value:7.2f}" for value in figures.flat), flush=True)

    results = []
    for study in studies:
        peers = [cache.cache(peer_figures)(name, study) for name in RAW_PEERS]
        results.append(np.array([*peers, flexible_figures(study)]))
        show(study.name, results[-1])
    show("mean", np.mean(results, axis=0))
    leads = np.array([figures[-1] - figures for figures in results])
    show("lead of flexible", leads.mean(axis=0))
    show("its standard error", leads.std(axis=0, ddof=1) / np.sqrt(len(leads)))


def report_noise(effect: float, samples: int, rows: int = 2000, categories: int = 1000) -> None:
    """Prints how often a large category is found significant, and its mean held-out ESS. `effect`
    is the SD of the categories' effects, beside noise with an SD of 1."""
    rng = np.random.default_rng(0)
    options = {"estimator": "flexible", "permutations": 19, "threads": 1}
    # One permutation that does as well settles the verdict, and one split is enough for a mean.
    options |= {"stop_after": 1, "validate": [np.split(np.arange(rows), [rows * 3 // 4])]}
    rejected = []
    held_out = []
    for seed in range(samples):
        group = rng.permutation(rows) % categories
        latent = rng.normal(0, effect, categories)[group] + rng.normal(size=rows)
        data = {"y": np.digitize(latent, [-0.5, 0.5]), "group": group}
        model = unioda.fit("y ~ C(group)", data, seed=seed, **options)
        rejected.append(model.significance.p_value <= 0.05)
        held_out.append(model.validation.ess)
    print(
        f"{categories} categories in {rows} rows, effect {effect}: {np.mean(rejected):.1%} of "
        f"{samples} rejected, held-out ESS {np.mean(held_out):.2f} (SD {np.std(held_out):.2f})"
    )


def main(folder: str | None = None) -> None:
    cache = Memory(folder, verbose=0)
    with threadpool_limits(1):
        for half, studies in HALVES.items():
            report(half, {study.name: measured(study, cache) for study in studies})
        for half, raw_studies in RAW_HALVES.items():
            report_raw(half, raw_studies, cache)
        report_noise(0.0, 1000)
        report_noise(0.5, 100)


if __name__ == "__main__":
    main(*sys.argv[1:])
