"""Declared categories and the codes behind value labels, held in a column's own type.

A labelled column is a polars `Enum` of its labels. A polars column has no metadata, so one last
category, which no row has, lists the codes: `<codes {"No": 0, "Yes": 1}>`. It survives filters,
joins, Parquet and pandas, while the rows show and compare as plain labels.
"""

import functools
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import polars as pl

from unioda.errors import InputError

Label: TypeAlias = bool | int | float | str

_KEY = re.compile(r"<(codes|unordered) (\{.*\})>", re.DOTALL)


@dataclass(frozen=True)
class Scale:
    """A column's declared categories, in order."""

    labels: tuple[str, ...]
    codes: tuple[Label, ...] = ()
    """The code of each label, if they have codes."""
    ordered: bool = True

    @property
    def dtype(self) -> pl.Enum:
        if self.ordered and not self.codes:
            return pl.Enum(self.labels)
        kind = "codes" if self.ordered else "unordered"
        return pl.Enum([*self.labels, f"<{kind} {json.dumps(self.code_of, ensure_ascii=False)}>"])

    @functools.cached_property
    def code_of(self) -> dict[str, Label]:
        return dict(zip(self.labels, self.codes, strict=False))

    @property
    def is_numeric(self) -> bool:
        return bool(self.codes) and not any(isinstance(code, str) for code in self.codes)

    @property
    def is_bare(self) -> bool:
        """Whether the categories are just numbers, as those of a pandas categorical can be."""
        return self.is_numeric and self.labels == tuple(map(str, self.codes))

    @property
    def values(self) -> tuple[float, ...]:
        """What each category counts as: its code, or else its place from 1."""
        if self.is_numeric and list(self.codes) == sorted(self.codes):
            return tuple(map(float, self.codes))
        return tuple(map(float, range(1, len(self.labels) + 1)))

    def without(self, labels: Collection[str]) -> Self:
        kept = tuple(label for label in self.labels if label not in labels)
        codes = tuple(self.code_of[label] for label in kept) if self.codes else ()
        return replace(self, labels=kept, codes=codes)

    @classmethod
    def parse(cls, categories: Collection[str], name: str) -> Self:
        """From all the categories of the column `name`, with any key to its codes among them."""
        key = next(filter(None, map(_KEY.fullmatch, categories)), None)
        if key is None:
            return cls(tuple(categories))
        labels = tuple(label for label in categories if label != key[0])
        try:
            code_of = json.loads(key[2])
            codes = tuple(code_of[label] for label in labels) if code_of else ()
            if not all(isinstance(code, Label) for code in codes):
                raise ValueError(codes)
        except (KeyError, ValueError, RecursionError):
            raise InputError(
                f"The labels of column {name!r} no longer match its codes. After renaming or "
                f"adding categories, remove the category that starts with '<{key[1]}'."
            ) from None
        return cls(labels, codes, key[1] == "codes")


def scale_of(series: pl.Series) -> Scale | None:
    """The declared categories of an Enum; None for any other column."""
    dtype = series.dtype
    if not isinstance(dtype, pl.Enum):
        return None
    return Scale.parse(dtype.categories.to_list(), series.name)


def value_labels(series: pl.Series) -> dict[str, Label]:
    """The code of each label; empty unless the column is labelled."""
    scale = scale_of(series)
    return {} if scale is None or scale.is_bare else scale.code_of
