"""Passes over a stream, one design at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda.analyses.streaming.sources import Stream
from unioda.arrays import Codes, Floats, Ints
from unioda.data.cases import MAX_CASES
from unioda.data.columns import (
    Label,
    Missing,
    categories,
    check_stray_words,
    missing_codes,
    positions,
    tidy,
)
from unioda.data.design import Design, design_from_spec, learn_spec
from unioda.data.files.parquet import reading
from unioda.data.levels import MAX_LEVELS, Outcome, encode_outcome
from unioda.data.provenance import Provenance
from unioda.data.units import Sampling, Units
from unioda.errors import InputError

CHUNK_ROWS = 250_000
CHUNK_VALUES = 8_000_000


class Reader:
    def __init__(
        self,
        stream: Stream,
        formula: str,
        missing: Missing,
        weights: str | None,
        counts: str | None,
        report: Callable[[int, int], None],
    ) -> None:
        """`report` is told the rows read and expected, over all passes."""
        self._rows, self._report = stream.rows, report
        self._sampling = Sampling(weights, counts)
        with reading():
            self._frame = _with_numbers(stream.frame, missing)
            self.spec = learn_spec(formula, self._frame, self._sampling, missing=missing)
        self.passes = self.expected_passes = int(any(term.categorical for term in self.spec.terms))
        types = self._frame.collect_schema()
        for name, factor in self.spec.factors.items():
            node = factor.expression
            if node.kind == "column" and types[node.word] == pl.String:
                check_stray_words(pl.Series(node.word, factor.levels), f"write C({name})")

    def designs(self) -> Iterator[Design]:
        """One pass. A design may have no rows."""
        size, start = min(CHUNK_ROWS, CHUNK_VALUES // len(self.spec.columns)), 0
        self.passes += 1
        planned = self._rows * max(self.passes, self.expected_passes)
        with reading():
            for chunk in self._frame.collect_batches(chunk_size=size):
                try:
                    design = design_from_spec(
                        self.spec, chunk.rechunk(), self._sampling, allow_empty=True
                    )
                except InputError as error:
                    where = f" (Rows are counted after the first {start:,}.)" if start else ""
                    raise InputError(f"{error}{where}") from None
                yield replace(design, kept=design.rows + start)
                start += chunk.height
                self._report((self.passes - 1) * self._rows + start, planned)

    def survey(self, levels: Any) -> tuple[Outcome, Ints, int]:
        """The outcome without rows, the cases of each level, and the number of complete rows."""
        sizes: dict[Label, int] = {}
        seen, rows = None, 0
        for design in self.designs():
            found, index = categories(design.response)
            if not sizes.keys() >= set(found):
                new = design.response.unique()
                seen = new if seen is None else seen.append(new).unique()
            for label, size in zip(found, np.bincount(index, design.counts).tolist(), strict=True):
                sizes[label] = sizes.get(label, 0) + int(size)
            rows += len(index)
            if len(sizes) > MAX_LEVELS:
                break
        if seen is None:
            raise InputError("The data has no rows without a missing value.")
        if sum(sizes.values()) > MAX_CASES:
            raise InputError(f"The counts add up to more than {MAX_CASES:,} cases.")
        # With each value only once, an uneven scale would look like measurements.
        outcome = encode_outcome(pl.concat([seen, seen]), levels).take(slice(0))
        order = np.argsort(np.array(positions(list(sizes), outcome.levels)))
        return outcome, np.array(list(sizes.values()), np.int64)[order], rows

    def collect(self) -> Design:
        return stack(list(self.designs()))


def _with_numbers(frame: pl.LazyFrame, missing: Missing) -> pl.LazyFrame:
    """Text that is all numbers but for its missing codes becomes numeric, in every chunk alike."""
    for name, dtype in frame.collect_schema().items():
        if dtype == pl.String and (codes := missing_codes(missing, name)):
            text = pl.selectors.by_name(name).as_expr()
            coded = text.is_in([str(tidy(code)) for code in codes])
            absent = coded | (text == "")
            number = text.cast(pl.Float64, strict=False)
            facts = frame.select(
                coded=coded.any(),
                numeric=(absent | number.is_not_null()).all(),
                whole=(absent | (number == number.floor())).all(),
            )
            has_codes, numeric, whole = facts.collect(engine="streaming").row(0)
            if has_codes and numeric:
                numbers = pl.when(~coded).then(number).cast(pl.Int64 if whole else pl.Float64)
                frame = frame.with_columns(numbers.alias(name))
    return frame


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
        design = replace(self.design.take(rows).with_units(counts=counts), dropped=0)
        return type(self)(design, self.codes[rows], self.y[rows])

    def draw(self, chances: Floats | float, random: np.random.Generator) -> Ints:
        """How many of each row's cases are drawn. It does not matter where chunks end."""
        if self.design.counts is None:
            return (random.random(len(self.y)) < chances).astype(np.int64)
        return random.binomial(self.design.counts, chances)


def stack(designs: list[Design]) -> Design:
    def joined(parts: list[Any]) -> Any:
        return None if parts[0] is None else np.concatenate(parts)

    first = designs[0]
    return replace(
        first,
        x=np.asfortranarray(joined([design.x for design in designs])),
        response=pl.concat([design.response for design in designs]),
        units=Units.stack([design.units for design in designs]),
        kept=joined([design.rows for design in designs]),
        provenance=Provenance.total(design.provenance for design in designs),
        dropped=sum(design.dropped for design in designs),
        codes={name: joined([design.codes[name] for design in designs]) for name in first.codes},
    )
