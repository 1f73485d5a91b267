"""The rest of UniODA: any order, leave-one-out, kappa, the bootstrap and tables of counts."""

from functools import partial

import numpy as np

import unioda
from harness import baseline, best_time, row, run_r


def against_the_baseline(random: np.random.Generator) -> None:
    from sklearn.datasets import load_iris

    if not (peer := baseline()):
        return
    flowers, species = load_iris(return_X_y=True)
    x, y = peer.simulate(*peer.PAPER_SHAPES["vacation"], random)
    ours = best_time(
        lambda: [unioda.oda(a, species, permutations=25_000, validate="loo") for a in flowers.T]
    )
    theirs = best_time(partial(peer.fixed_score_null, x[:, 0], y, 25_000))
    row("iris: 4 attributes, any order, test and leave-one-out", ours, "one baseline test", theirs)

    x, y = peer.simulate([200_000] * 5, 1, 0.6, random)
    options = {"direction": "ascending", "permutations": 0, "validate": "loo"}
    theirs = best_time(partial(peer.optimal_ess, x[:, 0], y))
    ours = best_time(partial(unioda.oda, x[:, 0], y, **options))
    row("leave-one-out, 1,000,000 rows", ours, "one baseline search", theirs)


def kappa(random: np.random.Generator) -> None:
    from scipy.optimize import minimize

    outcome = random.choice(5, 15_000, p=[0.03, 0.2, 0.27, 0.22, 0.28])
    scores = 1.3 + 0.45 * outcome + random.normal(0, 0.55, len(outcome))

    squares, cells = np.subtract.outer(np.arange(5), np.arange(5)) ** 2, 5 * outcome

    def loss(cuts: np.ndarray) -> float:
        predicted = sum((scores > cut).view(np.int8) for cut in cuts)
        table = np.bincount(cells + predicted, minlength=25).reshape(5, 5)
        chance = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(outcome)
        return float((squares * table).sum() / (squares * chance).sum() - 1)

    local = partial(minimize, loss, [0.5, 1.5, 2.5, 3.5], method="Nelder-Mead")
    exact = partial(unioda.cutpoints, scores, outcome, objective="kappa")
    note = f"kappa {-loss(np.array(exact().cutpoints)):.5f} against {-local().fun:.5f}"
    row("kappa, 15,000 rows", best_time(exact, 9), "Nelder-Mead", best_time(local), note)


def bootstrap(random: np.random.Generator) -> None:
    outcome = np.arange(1000) % 2
    scores = outcome + random.normal(size=1000)
    ours = best_time(
        lambda: unioda.oda(
            scores, outcome, direction="ascending", permutations=0, validate=None
        ).bootstrap()
    )
    theirs = run_r(
        "cutpointr",
        "y <- rep(0:1, 500); x <- y + rnorm(1000); cat(system.time(cutpointr(x, y, pos_class = 1, "
        "direction = '>=', metric = youden, boot_runs = 1000, silent = TRUE))[['elapsed']])",
    )
    row("1,000 bootstraps of 1,000 rows", ours, "cutpointr", theirs[0] if theirs else None)


def few_scores(random: np.random.Generator) -> None:
    times = []
    for rows in 1000, 1_000_000:
        arrays = random.integers(0, 5, (2, rows))
        call = partial(unioda.oda, *arrays, direction="ascending", validate=None)
        whole, setup = (best_time(partial(call, permutations=count)) for count in (25_000, 1))
        times.append((whole, whole - setup))
    for job, small, large in zip(("whole call", "permutations alone"), *times, strict=True):
        note = f"{large / small:.1f} times as long as on 1,000 rows"
        row(f"5 distinct scores, 1,000,000 rows: {job}", large, note=note)


def main() -> None:
    for part in against_the_baseline, kappa, bootstrap, few_scores:
        part(np.random.default_rng(0))


if __name__ == "__main__":
    main()
