"""The search for bands, as a learner that the shared permutation test can run."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from unioda import _core
from unioda.analyses.bands.inputs import BandOutcome, Observations
from unioda.arrays import Floats, Ints
from unioda.checks import check_choice, check_whole
from unioda.classify.objectives import ESS
from unioda.classify.search import Rows, Search, read_min_size
from unioda.data.units import Units
from unioda.errors import InputError, option
from unioda.resample.learner import Learner, Splitting
from unioda.resample.options import Resampling
from unioda.resample.validation import usual_splitting

MOST_BANDS = 100
AUTO_BANDS = 6
"""The most bands that `n_bands="auto"` considers."""
ALPHA = 0.05
"""The p-value above which `n_bands="auto"` gives one band."""
OBJECTIVES = ("variance", "iv")
DIRECTIONS = ("monotone", "ascending", "descending")
CASE_BY_CASE = Search(ESS, np.arange(2.0), "monotone", (0, 1), True, 1, fitted=True)
"""The settings that make the shared permutation test give each case a row of its own."""


class BandSearch(NamedTuple):
    """The bands that a search may choose. The Rust core reads these fields by name."""

    most: int
    objective: str
    direction: str
    min_size: int
    """The fewest cases in a band, out of `cases` in all. A fold keeps that share."""
    cases: int


class Banding(NamedTuple):
    """The bands that a search has chosen."""

    cuts: list[float]
    gaps: list[tuple[float, float]]
    """The training scores just below and above each cut."""
    means: list[float]
    """The mean outcome in each band, or for survival the mean log-rank score."""
    centre: float
    """That mean over all the bands."""
    value: float


def band_search(
    outcome: BandOutcome, n_bands: Any, objective: Any, direction: Any, min_size: Any, cases: int
) -> BandSearch:
    """Checks the user's options, and returns the search that they ask for on so many `cases`."""
    if not (isinstance(n_bands, str) and n_bands == "auto"):
        check_whole("n_bands", n_bands, 1, MOST_BANDS, ', unless it is "auto",')
    if check_choice("objective", objective, OBJECTIVES) == "iv" and outcome.kind != "binary":
        raise InputError(
            f"Information value needs an outcome with two classes, and {outcome.name!r} is a "
            f"{'time' if outcome.event else 'measurement'}. Leave {option('objective', 'iv')} out."
        )
    fewest, share = read_min_size(min_size)
    fewest = max(fewest, math.ceil(round(share * cases, 9)))
    most = AUTO_BANDS if isinstance(n_bands, str) else int(n_bands)
    direction = check_choice("direction", direction, DIRECTIONS)
    return BandSearch(most, objective, direction, fewest, cases)


def fewest_bands(p_value: float | None, permutations: int) -> int | None:
    """Returns the fewest bands that held-out rows may choose after a test, or None if the test
    found nothing. A test with too few permutations to find anything does not count."""
    if p_value is None or ALPHA * (permutations + 1) < 1:
        return 1
    return 2 if p_value <= ALPHA else None


def fold_splitting(options: Resampling, rows: Rows) -> Splitting | None:
    """Returns the folds that the options ask for, or None if they ask for none or there is only one
    sampling unit."""
    if not options.splits_rows or (rows.cluster_count or rows.n) < 2:
        return None
    return usual_splitting(options, rows.n, rows.cluster_count)


@dataclass(frozen=True, eq=False)
class BandLearner(Learner):
    """Rows that have a score, with their outcomes and the search for their bands."""

    values: Floats
    is_survival: bool
    bands: BandSearch

    @classmethod
    def of(cls, scored: Observations, outcome: BandOutcome, bands: BandSearch) -> Self:
        return cls(CASE_BY_CASE, scored.rows, scored.values, outcome.event is not None, bands)

    def fit(self, fewest: int | None, runner: _core.Runner) -> Banding:
        """Returns the best bands, of which held-out rows choose the number from `fewest` up. If
        that is None there is one band."""
        study = self.study(runner)
        return Banding(*study.best(runner, 1 if fewest is None else study.choose(runner, fewest)))

    def on_rows(self, index: Ints, units: Units, runner: _core.Runner) -> Self:
        return replace(super().on_rows(index, units, runner), values=self.values[index])

    def scheme(self, runner: _core.Runner) -> _core.Scheme:
        # The weights are part of the residuals that the study permutes, so one test serves them.
        if "scheme" not in self.cache:
            rows = replace(self.rows, units=replace(self.rows.units, weights=None))
            self.cache["scheme"] = _core.Scheme(runner, rows, False)
        return super().scheme(runner)

    def study(self, runner: _core.Runner) -> Any:
        """Returns the core's `BandStudy` of these rows, which is built once."""
        if "study" not in self.cache:
            inputs = self.bands, self.rows, self.values, self.is_survival
            self.cache["study"] = _core.BandStudy(runner, *inputs)
        return self.cache["study"]
