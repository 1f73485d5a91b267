"""Runs all the passes of a streamed fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from unioda import _core
from unioda.analyses.streaming.chunks import Chunk
from unioda.analyses.streaming.passes import Passes, Steps, Streamed, in_same_order, run
from unioda.analyses.streaming.reader import Reader
from unioda.analyses.streaming.sources import Stream
from unioda.analyses.streaming.subsample import Subsample, sample_size
from unioda.analyses.streaming.tenth import choose_tenth
from unioda.data.design import Design
from unioda.resample.validation import HeldOut
from unioda.runtime import Bar

if TYPE_CHECKING:
    from unioda.analyses.fitting import FitPlan


@dataclass(frozen=True, eq=False)
class StreamedFit(Streamed):
    """The regression and the cuts of all the rows, with what tests and validates them."""

    sample: Chunk
    """Random cases, on which the test runs."""
    held_out: HeldOut | None
    notes: list[str]


def read_stream(
    formula: str, stream: Stream, plan: "FitPlan", runner: _core.Runner, progress: bool | None
) -> StreamedFit | Design:
    """Fits the stream in a few passes. One that turns out to be small is collected instead."""
    resampling, sampling = plan.resampling, plan.sampling
    with Bar("Reading", progress) as bar:
        reading = _core.Runner(runner.threads, bar)
        reader = Reader(stream, formula, plan.missing, sampling, resampling.executor, reading)
        reader.expected_passes = reader.passes + 5 + (sampling.weights is not None)
        census = reader.census(plan.levels)
        if (clusters := census.cells.clusters) is not None:
            replace(census.cells, clusters=clusters.alias(sampling.clusters)).check_clusters()
        wanted = sample_size(reader.spec)
        if census.rows <= wanted and (design := reader.collect()) is not None:
            return design
        search = plan.search(census.outcome, int(census.totals.sum()))
        passes = Passes(census.outcome, search, census.rows, _core.Runner(runner.threads))
        subsample = Subsample.of(census, wanted, resampling.seed)
        sides: list[Steps[Any]] = [passes.whole(subsample, plan.covariance)]
        tenth = None
        if resampling.splits_rows:
            tenth = choose_tenth(census, resampling.seed, runner)
            sides.append(in_same_order(passes.without_tenth()))
        whole, *validated = run(sides, partial(reader.read, census.outcome, tenth))
    assert passes.sample is not None
    note = (
        f"The data was read in {reader.passes} passes, a chunk at a time. The regression "
        "and the cuts use every row."
    )
    held_out = validated[0] if validated else None
    return StreamedFit(
        **vars(whole), sample=passes.sample, held_out=held_out, notes=[note, *reader.notes]
    )
