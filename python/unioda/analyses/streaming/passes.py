"""The passes that take a stream to a regression, its cuts and their accuracy.

Each pass does all the work that is ready for it. The usual order is:

1. the outcome's levels;
2. the regression, and a subsample;
3. the regression without a held-out tenth, and the first counts of the search;
4. PRESS, the rest of the search, and the first counts without the tenth;
5. the accuracy of rounding, and the rest of the search without the tenth;
6. predictions for the tenth.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unioda import _core
from unioda.analyses.streaming.chunks import Chunk, Reader, stack
from unioda.analyses.streaming.scoring import Cuts, Exposure, Predictions, Tenth
from unioda.arrays import Floats, Ints
from unioda.classify import predictions as classified
from unioda.classify.performance import Performance
from unioda.classify.rule import standard_rule
from unioda.classify.search import Best, Search
from unioda.data.design import Design
from unioda.data.levels import Outcome
from unioda.data.spec import Spec
from unioda.errors import InputError
from unioda.regression.least_squares import finish, solve
from unioda.regression.reduced import reduce
from unioda.regression.result import Regression, fitted
from unioda.resample.validation import HeldOut

MOST_SORTED = 60_000_000
SAMPLE_CASES = 500_000
SAMPLE_VALUES = 4_000_000
FEWEST_SAMPLED = 30
"""Of each level, if it has as many."""


def sample_size(spec: Spec) -> int:
    return min(SAMPLE_CASES, SAMPLE_VALUES // len(spec.columns))


@dataclass(frozen=True, eq=False)
class Streamed:
    regression: Regression
    best: Best
    rounded: Performance
    held_out: HeldOut | None
    sample: Chunk
    """Random cases, for the permutation test."""
    means: Floats
    """What the design's columns count as for an unseen category."""


class Passes:
    def __init__(
        self, reader: Reader, outcome: Outcome, search: Search, seed: int, runner: _core.Runner
    ) -> None:
        self._reader, self._outcome, self._search = reader, outcome, search
        self._seed, self._runner = seed, runner
        self._splits = False
        self._fingerprint: int | None = None
        self._exposure, self._trial_exposure = Exposure(), Exposure()
        self._cuts: Cuts | None = None
        self._trial: Cuts | None = None
        """The search without the held-out tenth."""
        self._rounded: Performance | None = None
        self._held_out: HeldOut | None = None

    def run(self, sizes: Ints, rows: int, covariance: str, *, split: bool) -> Streamed:
        """`sizes` are the cases of each level. With `split`, a tenth is held out."""
        runner, drawn = self._runner, list[Design]()
        reduced = reduce(self._sampling(sizes, drawn), runner)
        sample = Chunk.of(stack(drawn), self._outcome)
        drawn.clear()

        def cuts(estimates: Floats, eased: bool) -> Cuts:
            search, outcome = self._search, self._outcome
            return Cuts(
                search,
                outcome,
                estimates,
                sample,
                rows,
                runner,
                eased=eased,
                most_sorted=MOST_SORTED,
            )

        self._cuts, self._splits = cuts(solve(reduced).estimates, False), split
        if split:
            self._trial = cuts(solve(reduce(self._training(), runner)).estimates, True)
        whole = ((chunk.design, chunk.y) for chunk, _ in self._pass())
        regression = finish(reduced, whole, covariance, runner)
        while not (self._cuts.best and self._rounded) or (split and not self._held_out):
            for _ in self._pass():
                pass
        means = self._exposure.means(len(regression.estimates))
        return Streamed(regression, self._cuts.best, self._rounded, self._held_out, sample, means)

    def _sampling(self, sizes: Ints, drawn: list[Design]) -> Iterator[tuple[Design, Floats]]:
        wanted = sample_size(self._reader.spec)
        chances = np.minimum(1, np.maximum(wanted / sizes.sum(), FEWEST_SAMPLED / sizes))
        random = np.random.default_rng([self._seed, 0])
        for design in self._reader.designs():
            chunk = Chunk.of(design, self._outcome)
            times = chunk.draw(chances.take(chunk.codes), random)
            rows = np.flatnonzero(times > 0)
            drawn.append(chunk.take(rows.repeat(times[rows]), None).design)
            self._exposure.add(design)
            yield design, chunk.y

    def _training(self) -> Iterator[tuple[Design, Floats]]:
        for chunk, training in self._pass():
            design = chunk.design.with_units(counts=training)
            self._trial_exposure.add(design)
            yield design, chunk.y

    def _pass(self) -> Iterator[tuple[Chunk, Ints | None]]:
        """Each chunk, with each row's training cases if some are held out."""
        cuts, trial, runner = self._cuts, self._trial, self._runner
        assert cuts is not None
        rounding = predictions = None
        if cuts.best and not self._rounded:
            rounding = standard_rule(self._outcome, cuts.best.rule.margin)
        if trial and trial.best and not self._held_out:
            predictions = Predictions(
                trial.best.rule, trial.estimates, self._trial_exposure, runner
            )
        rounded = None
        for chunk, training, held in self._split_chunks():
            design = chunk.design
            if not cuts.best:
                cuts.add(chunk)
            if trial and not trial.best:
                trial.add(chunk, training)
            if rounding:
                answers = rounding.classify(fitted(design.x, cuts.estimates, runner))
                part = Performance.of_training(
                    self._outcome, classified.Predictions(chunk.codes, answers, design.units)
                )
                rounded = _pooled(rounded, part)
            if predictions and held is not None:
                predictions.add(chunk, held)
            yield chunk, training
        for search in cuts, trial:
            if search and not search.best:
                search.end_pass()
        self._rounded = self._rounded or rounded
        self._held_out = predictions.held_out() if predictions else self._held_out

    def _split_chunks(self) -> Iterator[tuple[Chunk, Ints | None, Ints | None]]:
        """Each chunk with its training and held-out cases, which are the same in every pass."""
        tenth, fingerprint = Tenth(self._seed), 0
        for design in self._reader.designs():
            if not len(design.x):
                continue
            chunk = Chunk.of(design, self._outcome)
            if not self._splits:
                yield chunk, None, None
                continue
            training, held = tenth.split(chunk)
            fingerprint += int(design.x[:, -1].view(np.uint64) @ held.view(np.uint64))
            fingerprint += int(chunk.codes @ held)
            yield chunk, training, held
        if self._fingerprint not in (None, fingerprint := fingerprint % 2**64):
            raise InputError(
                "The rows came in a different order when the data was read again, so no tenth of "
                "them can be held out. Write the data to Parquet first, or pass validate=None."
            )
        self._fingerprint = fingerprint


def _pooled(earlier: Performance | None, part: Performance) -> Performance:
    if earlier is None:
        return part
    cases = None if earlier.cases is None or part.cases is None else earlier.cases + part.cases
    return replace(part, confusion=earlier.confusion + part.confusion, cases=cases)
