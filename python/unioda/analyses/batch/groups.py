"""The steps that `screen` and `fit_many` share.

Both divide the rows into the groups that `by` names, divide any hold-out data alike, make a record
for each analysis in each group, adjust the records' p-values together, and return one frame.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats, Ints
from unioda.classify.objectives import Objective
from unioda.classify.requirements import UNMET
from unioda.data.columns import categories, keep, plain
from unioda.data.frames import Data, as_frame, column
from unioda.data.missing import Missing, apply_missing
from unioda.data.provenance import codebook_of
from unioda.errors import InputError, option, option_name
from unioda.resample.adjust import Adjustment

Record = dict[str, Any]
"""One row of the result of `screen` or `fit_many`, as a mapping from column name to value."""


def read_names(name: str, value: Any) -> list[str]:
    """Checks the option called `name`, which takes one string or several, and returns its strings
    as a list without repeats. None gives an empty list."""
    if value is None:
        return []
    is_several = hasattr(value, "__iter__") and not hasattr(value, "columns")
    texts = list(value) if is_several and not isinstance(value, str) else [value]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(
                f"{option_name(name)} must be text or a list of text, not {type(text).__name__}."
            )
    return list(dict.fromkeys(map(str, texts)))


def read_by(by: Any, taken: Collection[str]) -> list[str]:
    """Checks the option `by`, and returns the names of the grouping columns. A name in `taken`,
    which lists the result's own columns, is refused."""
    names = read_names("by", by)
    for name in set(names) & set(taken):
        raise InputError(
            f"The result has its own column {name!r}. Rename the one in {option('by')}."
        )
    return names


class Groups:
    """The groups of a frame's rows that have equal values in the columns `by`.

    They are in order of those values, and rows with a missing value form a group after the others.
    Without any such columns there is one group.

    Attributes
    ----------
    keys : list of Series
        For each column of `by`, its value in each group.
    size : int
        The number of groups.
    numbers : array
        The position of each row's group.
    rows : list of array
        The positions of each group's rows, rising.
    """

    def __init__(self, frame: pl.DataFrame, by: Sequence[str], missing: Missing) -> None:
        if not frame.height:
            raise InputError("The data has no rows.")
        self._missing = missing
        self.numbers = np.zeros(frame.height, np.uint32)
        self.size = 1
        keys = [plain(apply_missing(column(frame, name), missing)) for name in by]
        for key in keys:
            labels, index = categories(key.to_physical() if key.dtype.is_temporal() else key)
            # In an unsigned type, the -1 of a missing value comes last.
            index = np.minimum(index.astype(np.uint32), len(labels))
            if self.size > 1:
                index = categories(pl.Series(self.numbers * np.int64(len(labels) + 1) + index))[1]
            self.numbers = index.astype(np.uint32, copy=False)
            self.size = int(index.max()) + 1
        examples = np.zeros(self.size, np.uint32)
        examples[self.numbers] = np.arange(frame.height, dtype=np.uint32)
        self.keys = [keep(key, examples.astype(np.int64)) for key in keys]

    @cached_property
    def rows(self) -> list[Ints]:
        order = np.argsort(self.numbers.astype(np.min_scalar_type(self.size)), kind="stable")
        return np.split(order, np.bincount(self.numbers).cumsum()[:-1])

    def among(self, kept: Ints | None) -> Iterator[tuple[Ints, Ints]]:
        """Yields for each group the positions of its rows among the `kept` rows, and then in the
        data. If `kept` is None, all the rows were kept."""
        numbers = np.arange(len(self.numbers))
        if kept is not None:
            numbers[:] = -1
            numbers[kept] = np.arange(len(kept))
        for members in self.rows:
            places = members[numbers[members] >= 0]
            yield numbers[places], places

    def read_holdout(self, data: Data, columns: Sequence[str] | None) -> list[pl.DataFrame]:
        """Reads these columns of the hold-out data, and returns a frame for each of the groups."""
        frame = as_frame(data, columns, missing=self._missing)
        held = Groups(frame, [key.name for key in self.keys], self._missing)
        rows = dict(zip(held._labels(), held.rows, strict=True))
        return [take(frame, rows.get(label, np.arange(0))) for label in self._labels()]

    def _labels(self) -> list[tuple[Any, ...]]:
        # NaN, which differs from itself, is a missing key like None.
        columns = [[item if item == item else None for item in key] for key in self.keys]
        return list(zip(*columns, strict=True)) if columns else [()]

    def frame(
        self, records: Sequence[Record], types: Mapping[str, Any], goal: Objective
    ) -> pl.DataFrame:
        """Builds the frame of results from `records`, which has equally many rows for each group,
        one group after another.

        The groups' keys come first, and then the columns in `types`, which are null where a record
        lacks them. Beside each column of a rule's ESS stands one for any other objective.
        """
        group_of_record = np.arange(len(self.rows)).repeat(len(records) // len(self.rows))
        columns = [keep(key, group_of_record) for key in self.keys]
        for name, dtype in types.items():
            names = [name]
            if name.split("_")[-1] == "ess" and name != "chance_ess" and goal.column != "ess":
                names.append(name.removesuffix("ess") + goal.column)
            make: Any = _lists if isinstance(dtype, pl.List) else pl.Series
            columns += [make(key, [record.get(key) for record in records], dtype) for key in names]
        return pl.DataFrame(columns)


def _lists(name: str, lists: Sequence[Any], dtype: pl.List) -> pl.Series:
    """Builds a polars column of lists from Python lists, with null for None. Polars would convert
    the lists one by one, and it is many times faster to convert all those of one length at once."""
    lengths = np.array([-1 if items is None else len(items) for items in lists])
    series = pl.Series(name, [None, []], dtype)
    places = lengths + 1
    for length in set(lengths.tolist()) - {-1, 0}:
        rows = np.flatnonzero(lengths == length)
        items = pl.Series(name, [item for row in rows.tolist() for item in lists[row]], dtype.inner)
        places[rows] = len(series) + np.arange(len(rows))
        series.append(items.reshape((len(rows), length)).cast(dtype))
    return series.rechunk().gather(places)


def take(frame: pl.DataFrame, rows: Ints) -> pl.DataFrame:
    """Returns the frame's rows at the ascending positions `rows`. It copies column by column, and
    so also works in a forked process."""
    if len(rows) == frame.height:
        return frame
    return codebook_of(frame).attach(pl.DataFrame([keep(series, rows) for series in frame]))


def add_adjusted(records: list[Record], adjustment: Adjustment, joint: Floats | None) -> None:
    """Adds the entry `p_adjusted` to each record that has a `p_value`. `joint` has any
    Westfall-Young p-values, as `Adjustment.apply` takes them.

    An analysis that could not meet the requirements was a test too, with a p-value of 1. Leaving
    it out would adjust only for those that were lucky. Shared permutations did not include it, so
    Holm's method then takes the place of `joint`.
    """
    if adjustment.method and (tested := [record for record in records if "p_value" in record]):
        unmet = [1.0 for record in records if str(record.get("error")).startswith(UNMET)]
        p_values = np.array([record["p_value"] for record in tested] + unmet)
        adjusted = adjustment.apply(p_values, None if unmet else joint)
        for record, p_adjusted in zip(tested, adjusted.tolist(), strict=False):
            record["p_adjusted"] = p_adjusted


def mark_leaders(records: list[Record], column: str, sign: float, alpha: float) -> None:
    """Adds a caution to the records that a reader will pick: those that pass the adjusted test, and
    the best on held-out rows. That one has the greatest `column` times `sign`."""
    validated = [record for record in records if record.get(column) is not None]
    best = max(validated, key=lambda record: sign * record[column], default=None)
    for record in validated if len(validated) > 1 else ():
        if record is best or (record.get("p_adjusted") or 1) <= alpha:
            record["notes"].append(
                "Picking it as one of the best of many attributes flatters its held-out figures."
            )
