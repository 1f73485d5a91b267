"""Rows of a design with their outcome, and the work that a pass does on them."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Codes, Floats, Ints
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.data.units import Units

Side: TypeAlias = Literal["all", "training", "held"]


@dataclass(frozen=True, eq=False)
class Chunk:
    design: Design
    codes: Codes
    y: Floats

    @classmethod
    def of(cls, design: Design, outcome: Outcome) -> Self:
        codes = outcome.encode(design.response)
        return cls(design, codes, outcome.values.take(codes))

    def take(self, rows: Ints, counts: Ints | None) -> Self:
        """Some rows, with new counts."""
        design = self.design.take(rows).with_units(counts=counts)
        design = replace(design, dropped=0, provenance=design.provenance.without_losses())
        return type(self)(design, self.codes[rows], self.y[rows])

    def split(self, held: Ints) -> tuple[Self, Self]:
        """The training cases and the `held` ones.

        The first keeps every row, some with a count of zero, so that nothing large is copied.
        """
        units, rows = self.design.units, np.flatnonzero(held)
        training = Units(units.weights, (1 if units.counts is None else units.counts) - held)
        return replace(self, design=replace(self.design, units=training)), self.take(
            rows, held[rows]
        )


class Gatherer(Protocol):
    """Sums up some chunks. It can be pickled, empty or filled."""

    def add(self, chunk: Chunk, runner: _core.Runner) -> None: ...


class Work(NamedTuple):
    """One job of a pass."""

    empty: Gatherer
    """Each part of the data fills a copy of this, wherever that part is read."""
    merge: Callable[[Any], object]
    """Takes the filled copies, in the order of the parts."""
    cases: Side = "all"


def gather(
    chunks: Iterable[Chunk],
    held_cases: Callable[[Chunk], Ints] | None,
    empties: Sequence[tuple[Gatherer, str]],
    runner: _core.Runner,
) -> list[Gatherer]:
    """Fills a copy of each gatherer with the cases that it asks for, from one part's chunks."""
    gatherers = [(copy.deepcopy(empty), cases) for empty, cases in empties]
    for chunk in chunks:
        sides = {"all": chunk}
        if held_cases and any(cases != "all" for _, cases in empties):
            sides["training"], sides["held"] = chunk.split(held_cases(chunk))
        for gatherer, cases in gatherers:
            gatherer.add(sides[cases], runner)
    return [gatherer for gatherer, _ in gatherers]


def stack(designs: Sequence[Design]) -> Design:
    first = designs[0]
    return replace(
        first,
        x=np.asfortranarray(np.concatenate([design.x for design in designs])),
        response=pl.concat([design.response for design in designs]),
        units=Units.stack([design.units for design in designs]),
        kept=np.concatenate([design.rows for design in designs]),
        provenance=Provenance.total(design.provenance for design in designs),
        dropped=sum(design.dropped for design in designs),
        codes={name: np.concatenate([one.codes[name] for one in designs]) for name in first.codes},
    )


def group_labels(units: Units) -> dict[str, pl.Series]:
    """The strata and clusters that the rows have, as columns for a frame."""
    given = {"strata": units.strata, "clusters": units.clusters}
    return {name: labels for name, labels in given.items() if labels is not None}
