"""The user's own splits of the training rows: a scikit-learn splitter, or lists of positions."""

from typing import Any

import numpy as np

from unioda.arrays import Ints
from unioda.classify.search import Rows
from unioda.errors import InputError
from unioda.resample.learner import Splitting
from unioda.resample.options import MAX_FOLDS, PredefinedSplits

DIVIDED_CLUSTER = (
    "Some of the given splits train and test on rows of one cluster, so the held-out figures do "
    "not speak for new clusters."
)


def given_splitting(validate: Any, rows: Rows, kept: Ints | None) -> tuple[Splitting, list[str]]:
    """Checks the user's splitter or list of (train, test) splits. Returns them as a `Splitting`,
    and a list with a note if any split divides a cluster.

    A splitter sees the complete rows, with clusters as groups. Listed positions refer to the user's
    data, in which `kept` has the positions of the complete rows. `kept` is None if no row was
    dropped.

    A splitter sees the complete rows, with clusters as groups. Listed positions are those of the
    user's data, where the complete rows are at `kept`. That is None if no row was dropped.
    """
    if kept is None:
        kept = np.arange(len(rows.codes))
        for split in validate if isinstance(validate, list | tuple) else ():
            if (last := max(_positions(side).max(initial=0) for side in split)) >= len(kept):
                raise InputError(
                    f"A split names row {last:,}, and the data has only {len(kept):,} rows."
                )
    if isinstance(validate, list | tuple):
        splits = within(validate, kept)
    else:
        try:
            made = validate.split(np.zeros((len(rows.codes), 1)), rows.codes, rows.clusters)
            splits = [tuple(_positions(side) for side in split) for split in made]
        except (TypeError, ValueError) as error:
            hint = " Name the groups in clusters=." if "groups" in str(error) else ""
            raise InputError(f"validate cannot split these rows: {error}{hint}") from error
    if not 0 < len(splits) <= MAX_FOLDS:
        raise InputError(f"validate must give from 1 to {MAX_FOLDS:,} splits, not {len(splits):,}.")
    for number, (train, test) in enumerate(splits, 1):
        if not (len(train) and len(test)) or max(train.max(), test.max()) >= len(rows.codes):
            raise InputError(f"Split {number} needs complete rows of the data on both its sides.")
        if np.isin(test, train).any():
            raise InputError(
                f"Split {number} tests on rows that it also trains on. Keep the two apart."
            )
    pairs = tuple((train.astype(np.uint32), test.astype(np.uint32)) for train, test in splits)
    clusters = rows.clusters
    divides_a_cluster = clusters is not None and any(
        np.isin(clusters[test], clusters[train]).any() for train, test in pairs
    )
    return Splitting("given", len(pairs), splits=pairs), [DIVIDED_CLUSTER] * divides_a_cluster


def within(splits: Any, kept: Ints) -> list[tuple[Ints, ...]]:
    """Converts (train, test) splits from row positions in the whole data to positions among the
    `kept` rows. Rows that were not kept are left out."""
    if isinstance(splits, PredefinedSplits) and kept.max(initial=0) >= splits.height:
        raise InputError(
            f"The PredefinedSplit has {splits.height:,} rows, and the data has more. Give it a "
            "fold for every row, complete or not."
        )
    return [tuple(_among(kept, _positions(side)) for side in split) for split in splits]


def _positions(side: Any) -> Ints:
    positions = np.asarray(side)
    if positions.ndim == 1 and positions.dtype == np.bool_:
        return np.flatnonzero(positions)
    if positions.ndim != 1 or (
        len(positions) and (positions.dtype.kind not in "iu" or positions.min() < 0)
    ):
        raise InputError(
            "Each split in validate is a pair of lists of row positions, counted from 0."
        )
    return positions.astype(np.int64)


def _among(kept: Ints, positions: Ints) -> Ints:
    """Returns the index in the sorted array `kept` of each of the row `positions`. A position that
    is not in `kept` is left out."""
    places = np.minimum(np.searchsorted(kept, positions), len(kept) - 1)
    present: Ints = places[kept[places] == positions]
    return present
