"""Reads a table too large for memory (a stream) in as many passes as its fit needs.

The first passes learn the columns' types, the formula's terms and the outcome's levels. The rest
are those of `passes.py`. In every pass each part is summed up by itself, here or on a worker.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from unioda import _core
from unioda.analyses.streaming import draws
from unioda.analyses.streaming.gatherers import DesignChunk, Gatherer, stack
from unioda.analyses.streaming.passes import StreamedFit, Work, in_same_order, together
from unioda.analyses.streaming.sources import Part, Stream
from unioda.data.cases import check_source
from unioda.data.columns import tidy
from unioda.data.design import Design, design_from_spec, learn_spec
from unioda.data.files.parquet import ParquetSet
from unioda.data.levels import Outcome
from unioda.data.missing import Missing, missing_codes
from unioda.data.number_text import check_stray_words
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.resample.executors import Executor, run_tasks
from unioda.runtime import Bar

if TYPE_CHECKING:
    from unioda.analyses.fitting import FitPlan

CHUNK_ROWS = 250_000
"""The most rows in a chunk, which is the piece of a streamed table that is held in memory at
once."""
CHUNK_VALUES = 8_000_000
"""The most values, counted as rows times columns, in the design matrix of one chunk of rows."""

ReadPart: TypeAlias = Callable[[Part, _core.Runner], Iterator[Any]]
"""A function that yields the chunks of a part, as frames or as designs."""


def read_stream(
    formula: str, stream: Stream, plan: "FitPlan", runner: _core.Runner, progress: bool | None
) -> StreamedFit | Design:
    """Fits a regression and its cuts to a streamed table in a few passes, and returns the
    `StreamedFit`. If the complete rows turn out to be few, returns their `Design` instead, for the
    caller to fit in memory."""
    seed = plan.resampling.seed
    with Bar("Reading", progress) as bar:
        reader = Reader(stream, plan.resampling.executor, _core.Runner(runner.threads, bar))
        spec = reader.learn(formula, plan.sampling, plan.missing, plan.keeps_incomplete)
        reader.expected_passes = reader.passes + (5 if plan.sampling.weights is None else 6)
        size = min(CHUNK_ROWS, CHUNK_VALUES // len(spec.columns))
        designs = partial(_designs, reader.frames(size), spec, plan.sampling)
        counts = list(reader.summaries(designs, draws.count_cases))
        census = draws.Census(counts, spec.response.text, plan.levels)
        if (clusters := census.cells.clusters) is not None:
            replace(census.cells, clusters=clusters.alias(plan.sampling.clusters)).check_clusters()
        wanted = min(draws.SAMPLE_CASES, draws.SAMPLE_VALUES // len(spec.columns))
        if census.rows <= wanted:
            return stack([design for part in reader.summaries(designs, list) for design in part])
        search = plan.search(census.outcome, int(census.sizes.sum()))
        fit = StreamedFit(census.outcome, search, census.rows, _core.Runner(runner.threads))
        sides = [fit.fit_all(draws.Subsample.of(census, wanted, seed), plan.covariance)]
        tenth: draws.Tenth | None = None
        if plan.resampling.splits_rows:
            sides.append(in_same_order(fit.validate()))
            if clusters is None:
                tenth = draws.LevelTenth(census.sizes, seed)
            else:
                tenth = draws.ClusterTenth(census, seed, runner)
        for works in together(sides):
            reader.gather(designs, census.outcome, tenth, works)
    note = (
        f"The data was read in {reader.passes} passes, a chunk at a time. The regression "
        "and the cuts use every row."
    )
    fit.notes = [note, *reader.notes]
    return fit


class Reader:
    """Makes passes over a stream, and tells `runner` the rows read and expected over all of them.

    The executor's workers read the parts only if they can open the files. Otherwise the parts are
    read here, and a note says why.
    """

    def __init__(self, stream: Stream, executor: Executor | None, runner: _core.Runner) -> None:
        self._parts = stream.parts
        # A worker is sent the stream with each batch of parts, and does not need the other parts.
        self._stream = replace(stream, parts=())
        self._runner = runner
        self._executor = executor if isinstance(stream.source, ParquetSet) else None
        self.passes = 0
        self.expected_passes = 7
        self.notes: list[str] = []
        if self._executor is not None:
            trial = run_tasks(_try_part, stream, stream.parts[:1], [1], executor, _core.Runner())
            (obstacle,) = trial
            if obstacle is not None:
                self._executor = None
                self.notes = [f"The files were read here, and not by the workers: {obstacle}"]

    def learn(self, formula: str, sampling: Sampling, missing: Missing, keeps: bool) -> Spec:
        """Learns the formula's terms and categories, in as many passes as they need.

        If the fit `keeps` incomplete rows, it also learns what stands in for a missing value.
        """
        self._convert_numbers(missing)
        types = self._stream.types(self._parts[0])
        check_source(pl.DataFrame(schema=types), sampling, missing)
        read = partial(self.summaries, self.frames(CHUNK_ROWS))
        frame = self._stream.frame(self._parts[0])
        spec = learn_spec(
            formula, frame, sampling, missing=missing, read=read, keeps_incomplete=keeps
        )
        for name, factor in spec.factors.items():
            node = factor.expression
            if node.kind == "column" and types[node.word] == pl.String:
                check_stray_words(pl.Series(node.word, factor.categories), f"write C({name})")
        return spec

    def frames(self, size: int) -> ReadPart:
        """Returns a function that reads one part of the streamed table as frames of about `size`
        rows."""
        return partial(_frames, self._stream, size)

    def summaries(self, read: ReadPart, summarise: Callable[[Any], Any]) -> Iterator[Any]:
        """Makes one pass, and yields what `summarise` makes of each part's chunks."""
        return self._each_part(_summarise_part, (read, summarise))

    def gather(
        self, designs: ReadPart, outcome: Outcome, tenth: draws.Tenth | None, works: Sequence[Work]
    ) -> None:
        """Makes one pass over the streamed table, and fills the gatherer (running sums) of each job
        in `works`. `tenth` says which cases are held out, for the jobs that take only training or
        only held-out cases."""
        empties = [(work.empty, work.cases) for work in works]
        if all(work.cases == "all" for work in works):
            tenth = None
        with closing(self._each_part(_gather_part, (designs, outcome, tenth, empties))) as parts:
            for gatherers in parts:
                for work, filled in zip(works, gatherers, strict=True):
                    work.merge(filled)

    def _each_part(self, job: Callable[..., Any], shared: Any) -> Generator[Any, None, None]:
        costs = [part.rows for part in self._parts]
        before = sum(costs) * self.passes
        self.passes += 1
        planned = sum(costs) * max(self.passes, self.expected_passes)

        def show(done: int, _: int) -> None:
            if self._runner.report:
                self._runner.report(before + done, planned)

        runner = _core.Runner(self._runner.threads, show)
        return run_tasks(job, shared, self._parts, costs, self._executor, runner)

    def _convert_numbers(self, missing: Missing) -> None:
        """Makes a text column numeric, in every chunk, if all but its missing codes are numbers."""
        words = {
            name: [str(tidy(code)) for code in codes]
            for name, dtype in self._stream.types(self._parts[0]).items()
            if dtype == pl.String and (codes := missing_codes(missing, name))
        }
        if not words:
            return
        parts = self.summaries(self.frames(CHUNK_ROWS), partial(_text_facts, words))
        rows = [row for part in parts for row in part]
        table = pl.DataFrame(rows, ["name", "coded", "numeric", "whole"], orient="row")
        conversions = []
        for (name,), facts in table.group_by("name", maintain_order=True):
            if facts["coded"].any() and facts["numeric"].all():
                text = pl.selectors.by_name(name).as_expr()
                numbers = pl.when(~text.is_in(words[name])).then(text).cast(float, strict=False)
                dtype = pl.Int64 if facts["whole"].all() else pl.Float64
                conversions.append(numbers.cast(dtype).alias(name))
        self._stream = replace(self._stream, conversions=conversions)


def _text_facts(words: dict[str, list[str]], chunks: Iterator[pl.DataFrame]) -> list[Any]:
    """Checks whether text columns are really numbers with missing codes. `words` maps each column's
    name to its missing codes.

    Returns a tuple for each chunk and column: the name, whether the column holds any of its codes,
    whether its other values are numbers, and whether they are whole.
    """
    facts = []
    for chunk in chunks:
        for name, codes in words.items():
            text = chunk[name].alias("").drop_nulls().unique()
            numbers = text.filter(~text.is_in([*codes, ""])).cast(pl.Float64, strict=False)
            is_whole = (numbers % 1 == 0).all()
            facts.append((name, text.is_in(codes).any(), not numbers.has_nulls(), is_whole))
    return facts


def _try_part(stream: Stream, part: Part, runner: _core.Runner) -> str | None:
    """Tries to open the files of one part of a stream. Returns the reason why this process cannot
    read them, or None if it can."""
    try:
        stream.types(part, "A file")
    except InputError as error:
        return str(error)
    return None


def _frames(stream: Stream, size: int, part: Part, runner: _core.Runner) -> Iterator[pl.DataFrame]:
    """Yields a part's chunks of `size` rows, and reports the rows read after each."""
    done = 0
    for frame in stream.chunks(part, size):
        yield frame
        done += frame.height
        if runner.report:
            runner.report(done, part.rows)


def _designs(
    frames: ReadPart, spec: Spec, sampling: Sampling, part: Part, runner: _core.Runner
) -> Iterator[Design]:
    """Yields the design of each of a part's chunks. A design may have no rows."""
    start = part.start
    for frame in frames(part, runner):
        try:
            design = design_from_spec(spec, frame, sampling, allow_empty=True)
        except InputError as error:
            where = f" (Rows are counted after the first {start:,}.)" if start else ""
            raise InputError(f"{error}{where}") from None
        yield replace(design, kept=design.rows + start)
        start += frame.height


def _summarise_part(shared: tuple[ReadPart, Any], part: Part, runner: _core.Runner) -> Any:
    read, summarise = shared
    return summarise(read(part, runner))


def _gather_part(shared: tuple[Any, ...], part: Part, runner: _core.Runner) -> list[Gatherer]:
    """Reads one part of a stream, and returns a filled copy of each empty gatherer (running sums).
    Each gatherer is shown the cases that it asks for: all, training or held-out ones."""
    designs, outcome, tenth, empties = shared
    held_cases = tenth.in_part(part.number) if tenth else None
    gatherers = [(deepcopy(empty), cases) for empty, cases in empties]
    # Progress is counted in rows, so the steps within a chunk report none.
    quiet = _core.Runner(runner.threads)
    for design in designs(part, runner):
        chunk = DesignChunk.of(design, outcome)
        sides = {"all": chunk} | (chunk.split(held_cases(chunk)) if held_cases else {})
        for gatherer, cases in gatherers:
            gatherer.add(sides[cases], quiet)
    return [gatherer for gatherer, _ in gatherers]
