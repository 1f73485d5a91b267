"""Passes over a stream. Each part is summed up by itself, here or on a worker."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import polars as pl

from unioda import _core
from unioda.analyses.streaming.census import Census, count_cases
from unioda.analyses.streaming.chunks import Chunk, Gatherer, Work, gather, stack
from unioda.analyses.streaming.sources import Part, Stream
from unioda.analyses.streaming.tenth import Tenth
from unioda.data.cases import check_source
from unioda.data.columns import Missing, check_stray_words, missing_codes, tidy
from unioda.data.design import Design, design_from_spec, learn_spec
from unioda.data.files.parquet import ParquetSet, reading
from unioda.data.levels import Outcome
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.resample.executors import Executor, run_tasks

CHUNK_ROWS = 250_000
CHUNK_VALUES = 8_000_000

Done = TypeVar("Done")


class Reader:
    def __init__(
        self,
        stream: Stream,
        formula: str,
        missing: Missing,
        sampling: Sampling,
        executor: Executor | None,
        runner: _core.Runner,
    ) -> None:
        """`runner` is told the rows read and expected, over all passes."""
        self._stream, self._runner = stream, runner
        self._executor: Executor | None = None
        self.passes, self.expected_passes, self.notes = 0, 7, list[str]()
        if executor is not None and isinstance(stream.source, ParquetSet):
            self._share_with(executor)
        self._convert_numbers(missing)
        with reading():
            frame = self._stream.frame(stream.parts[0])
            types = frame.collect_schema()
        check_source(pl.DataFrame(schema=types), sampling, missing)
        self.spec = learn_spec(formula, frame, sampling, missing=missing, read=self._summaries)
        for name, factor in self.spec.factors.items():
            node = factor.expression
            if node.kind == "column" and types[node.word] == pl.String:
                check_stray_words(pl.Series(node.word, factor.levels), f"write C({name})")
        self._designs = _Designs(self.spec, sampling)
        self._size = min(CHUNK_ROWS, CHUNK_VALUES // len(self.spec.columns))

    def census(self, levels: Any) -> Census:
        parts = self._each_part(partial(_of_designs, count_cases, self._designs), self._size)
        return Census.of(list(parts), self.spec.response.text, levels)

    def collect(self) -> Design:
        parts = self._each_part(partial(_of_designs, list, self._designs), self._size)
        return stack([design for designs in parts for design in designs])

    def read(self, outcome: Outcome, tenth: Tenth | None, works: Sequence[Work]) -> None:
        """One pass, which does all the `works`."""
        empties = [(work.empty, work.cases) for work in works]
        job = partial(_gather, self._designs, outcome, tenth, empties)
        with closing(self._each_part(job, self._size)) as parts:
            for gatherers in parts:
                for work, filled in zip(works, gatherers, strict=True):
                    work.merge(filled)

    def _summaries(self, summarise: Callable[[Iterator[pl.DataFrame]], Done]) -> Iterator[Done]:
        """One pass, with a summary of the raw chunks of each part."""
        return self._each_part(partial(_of_frames, summarise), CHUNK_ROWS)

    def _each_part(self, job: "_Job[Done]", size: int) -> Generator[Done, None, None]:
        stream, before = self._stream, self.passes * self._stream.rows
        self.passes += 1
        planned = stream.rows * max(self.passes, self.expected_passes)

        def show(done: int, _: int) -> None:
            if self._runner.report:
                self._runner.report(before + done, planned)

        shared, costs = (replace(stream, parts=()), job, size), [part.rows for part in stream.parts]
        runner = _core.Runner(self._runner.threads, show)
        return run_tasks(_read_part, shared, stream.parts, costs, self._executor, runner)

    def _share_with(self, executor: Executor) -> None:
        """Workers that were forked, or that cannot see the files, still serve for the test."""
        parts = self._stream.parts[:1]
        (obstacle,) = run_tasks(_try_part, self._stream, parts, [1], executor, _core.Runner())
        if obstacle is None:
            self._executor = executor
        else:
            self.notes.append(f"The files were read here, and not by the workers: {obstacle}")

    def _convert_numbers(self, missing: Missing) -> None:
        """Text that is all numbers but for its missing codes becomes numeric, in every chunk."""
        with reading():
            types = self._stream.frame(self._stream.parts[0]).collect_schema()
        words = {
            name: [str(tidy(code)) for code in codes]
            for name, dtype in types.items()
            if dtype == pl.String and (codes := missing_codes(missing, name))
        }
        if not words:
            return
        rows = [row for part in self._summaries(partial(_text_facts, words)) for row in part]
        facts = pl.DataFrame(rows, ["name", "coded", "numeric", "whole"], orient="row")
        conversions = []
        for (name,), own in facts.group_by("name", maintain_order=True):
            if own["coded"].any() and own["numeric"].all():
                text = pl.selectors.by_name(name).as_expr()
                numbers = pl.when(~text.is_in(words[name])).then(
                    text.cast(pl.Float64, strict=False)
                )
                conversions.append(
                    numbers.cast(pl.Int64 if own["whole"].all() else pl.Float64).alias(name)
                )
        self._stream = replace(self._stream, conversions=conversions)


def _text_facts(words: dict[str, list[str]], chunks: Iterator[pl.DataFrame]) -> list[Any]:
    """Whether each column has its codes, and is otherwise numbers, and whole ones."""
    facts = []
    for chunk, (name, codes) in ((chunk, item) for chunk in chunks for item in words.items()):
        text = chunk[name].alias("").drop_nulls().unique()
        numbers = text.filter(~text.is_in([*codes, ""])).cast(pl.Float64, strict=False)
        facts.append(
            (name, text.is_in(codes).any(), not numbers.has_nulls(), (numbers % 1 == 0).all())
        )
    return facts


_Job = Callable[[Part, Iterator[pl.DataFrame], _core.Runner], Done]


def _read_part(shared: tuple[Stream, _Job[Done], int], part: Part, runner: _core.Runner) -> Done:
    stream, job, size = shared

    def frames() -> Iterator[pl.DataFrame]:
        done = 0
        for frame in stream.chunks(part, size):
            yield frame
            if runner.report:
                runner.report(done := done + frame.height, part.rows)

    # Progress is counted in rows, so the steps within a chunk report none.
    return job(part, frames(), _core.Runner(runner.threads))


def _try_part(stream: Stream, part: Part, runner: _core.Runner) -> str | None:
    try:
        with reading("A file"):
            stream.frame(part).collect_schema()
    except InputError as error:
        return str(error)
    return None


def _of_frames(
    function: Callable[[Iterator[pl.DataFrame]], Done],
    part: Part,
    frames: Iterator[pl.DataFrame],
    runner: _core.Runner,
) -> Done:
    return function(frames)


@dataclass(frozen=True)
class _Designs:
    spec: Spec
    sampling: Sampling

    def of(self, part: Part, frames: Iterator[pl.DataFrame]) -> Iterator[Design]:
        """A design for each chunk. It may have no rows."""
        start = part.start
        for frame in frames:
            try:
                design = design_from_spec(self.spec, frame, self.sampling, allow_empty=True)
            except InputError as error:
                where = f" (Rows are counted after the first {start:,}.)" if start else ""
                raise InputError(f"{error}{where}") from None
            yield replace(design, kept=design.rows + start)
            start += frame.height


def _of_designs(
    function: Callable[[Iterator[Design]], Done],
    designs: _Designs,
    part: Part,
    frames: Iterator[pl.DataFrame],
    runner: _core.Runner,
) -> Done:
    return function(designs.of(part, frames))


def _gather(
    designs: _Designs,
    outcome: Outcome,
    tenth: Tenth | None,
    empties: Sequence[tuple[Gatherer, str]],
    part: Part,
    frames: Iterator[pl.DataFrame],
    runner: _core.Runner,
) -> list[Gatherer]:
    chunks = (Chunk.of(design, outcome) for design in designs.of(part, frames))
    return gather(chunks, tenth.in_part(part.number) if tenth else None, empties, runner)
