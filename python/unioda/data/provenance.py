"""What a source says about its columns, and what became of its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import polars as pl

from unioda.data.labels import Label
from unioda.errors import InputError, quoted

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

_SAVED_INDEX = re.compile(r"__index_level_[0-9]+__|Unnamed: 0(\.[0-9]+)?|")


@dataclass(frozen=True)
class Codebook:
    """What a file holds beside its table. It travels as the attribute `codebook` of a frame.

    Attributes
    ----------
    variable_labels : dict
        The description of each column that has one.
    annotations : dict
        For a column that stays numeric, the label of each code, such as 999 = Refused.
    weight : str or None
        The column by which SPSS had been told to weight the cases.
    index : tuple of str
        The columns that pandas saved as its index.
    notes : tuple of str
        Whatever had to be guessed in reading the file.
    """

    variable_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, Mapping[float, str]] = field(default_factory=dict)
    weight: str | None = None
    index: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def attach(self, frame: Frame) -> Frame:
        vars(frame)["codebook"] = self
        return frame


NO_CODEBOOK = Codebook()


def codebook_of(frame: object) -> Codebook:
    found: Codebook = getattr(frame, "__dict__", {}).get("codebook", NO_CODEBOOK)
    return found


def index_columns(names: Sequence[str], codebook: Codebook) -> list[str]:
    """The row names that pandas or R saved with a table, which "all other columns" leaves out."""
    # A first column without a heading is read as column_1.
    headless = names[:1] if list(names[:1]) == ["column_1"] and "column_2" not in names else []
    return [n for n in names if n in headless or n in codebook.index or _SAVED_INDEX.fullmatch(n)]


def without_index(
    names: Sequence[str], named: Collection[str], codebook: Codebook
) -> tuple[list[str], list[str]]:
    """The names without a saved index that the user has not `named`, and a note on it."""
    index = [name for name in index_columns(names, codebook) if name not in named]
    notes = [f"The saved row index is left out: {quoted(index)}."] if index else []
    return [name for name in names if name not in index], notes


@dataclass(frozen=True)
class Provenance:
    """How the cases of an analysis came from its data.

    The cases analysed, those dropped and those of weight zero add up to the data's rows, or to
    its cases under `counts`.

    Attributes
    ----------
    dropped_by : dict
        The cases dropped for a missing value, each under the first variable that it lacks.
    zero_weight : int
        The cases that took no part because their weight is zero.
    variable_labels : dict
        The file's description of each variable in use that has one.
    value_labels : dict
        For each labelled variable in use, the code of each label.
    notes : tuple of str
        Whatever was guessed or left out in reading the data.

    Examples
    --------
    >>> data = {"y": [1, 2, 4, 3, None], "x": [1, None, 3, 5, 6]}
    >>> unioda.evaluate("y", "x", data=data).provenance.dropped_by
    {'y': 1, 'x': 1}
    """

    dropped_by: Mapping[str, int] = field(default_factory=dict)
    zero_weight: int = 0
    variable_labels: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[str, Label]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def dropped(self) -> int:
        return sum(self.dropped_by.values())

    def label(self, name: str) -> str:
        """The variable's label, or else its name."""
        return self.variable_labels.get(name, name)

    def without_losses(self) -> Self:
        """For a sample of the rows, to which the losses of the whole do not apply."""
        return replace(self, dropped_by={}, zero_weight=0)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """That of one or more chunks of the same data."""
        first, *others = parts
        dropped_by = Counter(first.dropped_by)
        for other in others:
            dropped_by.update(other.dropped_by)
        zero_weight = sum(part.zero_weight for part in (first, *others))
        return replace(first, dropped_by=dict(dropped_by), zero_weight=zero_weight)

    def to_dict(self) -> dict[str, Any]:
        return {
            "dropped_by": dict(self.dropped_by),
            "zero_weight": self.zero_weight,
            "variable_labels": dict(self.variable_labels),
            "value_labels": {name: dict(codes) for name, codes in self.value_labels.items()},
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any] | None) -> Self:
        """None gives an empty record, for a model that was saved without one."""
        if saved is None:
            return cls()
        try:
            loaded = cls(**{**saved, "notes": tuple(saved["notes"])})
            codes = [code for own in loaded.value_labels.values() for code in own.values()]
            valid = (
                all(type(n) is int for n in (*loaded.dropped_by.values(), loaded.zero_weight))
                and all(type(t) is str for t in (*loaded.variable_labels.values(), *loaded.notes))
                and all(isinstance(code, Label) for code in codes)
            )
        except (AttributeError, KeyError, TypeError):
            valid = False
        if not valid:
            raise InputError("The saved account of the data is damaged.")
        return loaded


NO_PROVENANCE = Provenance()
