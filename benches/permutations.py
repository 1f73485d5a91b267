"""The headline: permutation tests and the default fit, beside the NumPy and Numba baseline."""

from functools import partial
from types import ModuleType

import numpy as np
import polars as pl

import unioda
from harness import baseline, best_time, row

PERMUTATIONS = 25_000
TEST_ALONE = {"permutations": PERMUTATIONS, "validate": None}


def one_shape(peer: ModuleType, name: str, x: np.ndarray, y: np.ndarray) -> None:
    data = pl.DataFrame(x).with_columns(y=y)
    fixed = partial(unioda.oda, x[:, 0], y, direction="ascending", **TEST_ALONE)
    refitted = partial(unioda.fit, "y ~ .", data, **TEST_ALONE)
    peer_fixed = best_time(partial(peer.fixed_score_null, x[:, 0], y, PERMUTATIONS))
    peer_refitted = best_time(partial(peer.refit_null, x, y, PERMUTATIONS))
    for job, call, theirs in ("fixed", fixed, peer_fixed), ("refitted", refitted, peer_refitted):
        one, two = (best_time(partial(call, threads=threads), 7) for threads in (1, 2))
        note = f"two threads {one / two:.2f}x"
        row(f"{name}: {job} test, one thread", one, "baseline", theirs, note)
    whole = best_time(partial(unioda.fit, "y ~ .", data), 7)
    row(f"{name}: default fit", whole, "baseline's refitted test", peer_refitted)


def main() -> None:
    if peer := baseline():
        random = np.random.default_rng(0)
        for name, shape in peer.PAPER_SHAPES.items():
            one_shape(peer, name, *peer.simulate(*shape, random))


if __name__ == "__main__":
    main()
