"""`screen` with `n_bands` or `event`: the bands of many attributes, on shared permutations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.attribute import complete
from unioda.analyses.bands.inputs import BandOutcome, Observations, read_band_scores, read_outcome
from unioda.analyses.bands.learner import (
    BandLearner,
    BandSearch,
    band_search,
    fewest_bands,
    fold_splitting,
)
from unioda.analyses.batch.attributes import cases_by_row
from unioda.analyses.batch.groups import Groups, Record, add_adjusted, mark_leaders
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.objectives import ESS
from unioda.classify.performance import describe_validation
from unioda.data.columns import keep
from unioda.data.frames import column
from unioda.data.missing import apply_missing
from unioda.data.strays import check_quantity
from unioda.data.units import Sampling
from unioda.errors import InputError, option_name
from unioda.interface import from_options
from unioda.regression.plain import defined
from unioda.resample import budget
from unioda.resample.adjust import FROM_P_VALUES, STEP_DOWN, Adjustment
from unioda.resample.learner import Splitting
from unioda.resample.options import Resampling
from unioda.resample.significance import MOST_REFITTED, p_value
from unioda.resample.validation import affordable
from unioda.runtime import running

COLUMNS: dict[str, Any] = {
    "attribute": pl.String,
    **dict.fromkeys(("n", "dropped", "n_bands"), pl.Int64),
    "cutpoints": pl.List(pl.Float64),
    "direction": pl.String,
    **dict.fromkeys(("value", "validated_value", "p_value", "p_adjusted"), pl.Float64),
    **dict.fromkeys(("permutations", "tested"), pl.Int64),
    "validation": pl.String,
    "notes": pl.List(pl.String),
    "error": pl.String,
}
NO_ROWS = "No row has a score and an outcome."
PILOT_VALUES = 1_000_000
"""The most scores in the attributes whose work is counted to plan the test and the validation."""
SURE_P = 0.02
"""An attribute's own test stops once its p-value is sure to lie above this."""


@dataclass(eq=False)
class BandPanel:
    """The attributes of one group of rows, each with its scores, search and record."""

    observed: Observations
    outcome: BandOutcome
    scores: Floats
    searches: list[BandSearch]
    records: list[Record]
    splitting: Splitting | None
    options: Resampling
    runner: _core.Runner

    def __post_init__(self) -> None:
        # The rows are put in an order that depends on their values alone, and so are the draws.
        mixers = np.random.default_rng(0).integers(2**63, size=len(self.scores), dtype=np.uint64)
        self._order = np.argsort((2 * mixers + 1) @ (self.scores.view(np.uint64) >> 12))
        self.observed.rows.scores[self._order] = np.arange(len(self._order))
        self._learner = BandLearner.of(self.observed, self.outcome, self.searches[0])
        self._pilot = np.arange(0, len(self.scores), 1 + self.scores.size // PILOT_VALUES)
        self._bars = np.zeros(len(self.scores))
        self._stop = 1

    def _some(self, chosen: Ints, rows: Ints | None = None) -> tuple[Any, ...]:
        """Returns the core's first three arguments for the `chosen` attributes in these `rows`."""
        scores = self.scores[chosen if rows is None else np.ix_(chosen, rows)]
        searches = [self.searches[place] for place in chosen]
        return self.runner, np.ascontiguousarray(scores), searches

    def test_each(self, chosen: Ints, count: int) -> None:
        """Runs the `chosen` attributes' own tests, on at most `count` permutations."""
        arguments = self._some(chosen, self._rows)
        tests = self._study.test_each(*arguments, count, self._stop, self.options.seed)
        tested = (~np.isnan(arguments[1])).sum(axis=1).tolist()
        for place, (drawn, exceedances, bar), cases in zip(chosen, tests, tested, strict=True):
            p = p_value(exceedances, drawn, exceedances == self._stop)
            self.records[place] |= {"p_value": p, "permutations": drawn, "tested": cases}
            self.records[place]["exceedances"] = exceedances
            self._bars[place] = bar

    def _step_down(self, chosen: Ints, count: int) -> Floats:
        """Returns the family-wise p-values of the `chosen` attributes from `count` permutations.
        Their own tests must have run."""
        bars = self._bars[chosen]
        rising = np.argsort(bars, kind="stable")
        arguments = self._some(chosen[rising], self._rows)
        counts = self._study.step_down(*arguments, count, bars.max(), self.options.seed)
        joint: Floats = p_value(np.maximum.accumulate(counts[::-1])[::-1], count, False)
        return joint[np.argsort(rising)]

    def _take(self, cases: int) -> None:
        """Takes about so many `cases` for the test."""
        tested = self._learner.exchangeable(cases, self.options.seed, self.runner)
        self._study = tested.study(self.runner)
        self._rows = self._order[tested.rows.scores.astype(np.intp)]

    def _costs(self, cases: int) -> budget.Costs:
        """Counts the work of a test of so many `cases`. Preparing the attributes is done once, and
        so is charged to the first permutation."""
        self._take(cases)
        once = budget.counted(self.runner, partial(self.test_each, self._pilot, 0))[1]
        batch = budget.counted(self.runner, partial(self._step_down, self._pilot, _core.LANES))[1]
        # The attributes' own tests take about as long as the step-down.
        times = 2 * len(self.scores) / len(self._pilot)
        return budget.Costs(times * max(batch - once, 1) / _core.LANES, times * once, 1)

    def test(self, adjustment: Adjustment, groups: int) -> None:
        """Tests every attribute. The budget and the level are shared among so many `groups`."""
        everything = np.arange(len(self.scores))
        count = self.options.permutations
        if count == "auto":
            cases = min(self.observed.rows.n, MOST_REFITTED)
            count = budget.afford_test(cases, self._costs, 1 / groups)[1]
            count = max(count, int(2 * groups / adjustment.alpha))
        else:
            self._take(self.observed.rows.n)
        self._stop = max(2 * adjustment.stop_after, int(SURE_P * count))
        self.test_each(everything, count)
        if adjustment.method == STEP_DOWN:
            for record, joint in zip(self.records, self._step_down(everything, count), strict=True):
                record["p_adjusted"] = min(max(groups * joint, record["p_value"]), 1)

    def fit(self, is_auto: bool, groups: int) -> None:
        """Finds and validates every attribute's bands, after any test."""
        rows, values = self.observed
        fewest = [
            fewest_bands(record.get("p_value"), record.get("permutations", 0))
            if is_auto
            else one.most
            for record, one in zip(self.records, self.searches, strict=True)
        ]

        def run(chosen: Ints, splitting: Splitting | None) -> Any:
            limits = [fewest[place] for place in chosen]
            study = self._learner.study(self.runner)
            return study.fit_each(*self._some(chosen), limits, values, splitting)

        splitting = self.splitting
        if splitting and self.options.validation == "auto":
            # The pilot fits each attribute twice: to all the rows, and without one fold.
            fold = splitting._replace(method="split", repeats=1)
            work = budget.counted(self.runner, partial(run, self._pilot, fold))[1] / 2
            fold_cost = work * groups * len(fewest) / len(self._pilot)
            splitting = affordable(splitting, len(values), fold_cost, is_batch=True)
        is_clustered = bool(rows.cluster_count)
        basis = splitting and describe_validation(*splitting[:3], clustered=is_clustered)
        fits = run(np.arange(len(fewest)), splitting)
        for record, (cuts, descends, value, held_out) in zip(self.records, fits, strict=True):
            direction = ("descending" if descends else "ascending") if cuts else None
            record |= {"n_bands": len(cuts) + 1, "cutpoints": cuts, "direction": direction}
            record |= {"value": value, "validation": basis}
            record["validated_value"] = basis and defined(held_out)


def _lengthen(panels: Sequence[BandPanel], adjustment: Adjustment) -> None:
    """Gives the leading attributes the permutations that an adjustment of their p-values needs."""
    records = [record for panel in panels for record in panel.records]
    ends = np.cumsum([len(panel.records) for panel in panels])

    def standing() -> Any:
        return np.array([(one["exceedances"], one["permutations"]) for one in records]).T

    def extend(leaders: Flags, count: int) -> None:
        for panel, chosen in zip(panels, np.split(leaders, ends[:-1]), strict=True):
            panel.test_each(np.flatnonzero(chosen), count)

    adjustment.test_leaders(standing, extend)


def screen_bands(
    frame: pl.DataFrame,
    roles: dict[str, Any],
    names: list[str],
    by: list[str],
    n_bands: Any,
    direction: Any,
    adjustment: Adjustment,
    options: dict[str, Any],
) -> pl.DataFrame:
    """Does the work of `screen` for bands. `roles` has the outcome and any event, and `names` the
    attributes."""
    resampling = from_options(Resampling, options)
    for name in "categorical", "samples", "at_least", "at_most", "degenerate", "executor":
        if options[name] is not None and options[name] is not False:
            raise InputError(f"A screen of bands takes no {option_name(name)}. Leave it out.")
    if resampling.validation in ("holdout", "given"):
        raise InputError("A screen of bands is validated in folds. Use bands() for other rows.")
    missing = options["missing"]
    # The defaults of `screen` are those of `oda`, which stand here for those of `bands`.
    direction = "monotone" if direction == "any" else direction
    objective = "variance" if options["objective"] == "ess" else options["objective"]
    n_bands = "auto" if n_bands is None else n_bands
    sampling = from_options(Sampling, options)
    columns, cases = complete(roles, frame, missing, sampling)
    outcome = read_outcome(columns, cases, options["levels"], missing, direction)
    observed = outcome.observations(np.zeros(len(columns[0])), columns, cases)
    search = cache(
        partial(band_search, outcome, n_bands, objective, direction, options["min_size"])
    )
    search(1)  # A bad option is no fault of any one attribute.
    scores = np.full((len(names), len(observed.values)), np.nan)
    errors = {}
    for place, name in enumerate(names):
        try:
            series = keep(apply_missing(column(frame, name), missing), cases.rows)
            check_quantity(series, missing, cases.codebook.annotations.get(name))
            scores[place] = read_band_scores(series, cases.rows)[0]
        except InputError as error:
            errors[name] = str(error)

    groups = Groups(frame, by, missing)
    row_cases = cases_by_row(frame, sampling, missing)
    notes = cases.provenance.notes
    records: list[Record] = []
    panels = []
    with running("Screening", options["threads"], options["progress"]) as runner:
        for members, (index, places) in zip(groups.rows, groups.among(cases.rows), strict=True):
            part = observed.take(index)
            matrix = scores if groups.size == 1 else scores[:, index]
            sizes = np.einsum("ij,j", ~np.isnan(matrix), row_cases[places]).astype(np.int64)
            total = int(row_cases[members].sum())
            refusal = splitting = None
            try:
                splitting = fold_splitting(resampling, part.rows)
            except InputError as error:
                refusal = str(error)
            some: list[Record] = [
                {"attribute": name, "n": n, "dropped": total - n, "notes": [*notes]}
                | {"error": refusal if n else errors.get(name, NO_ROWS)}
                for name, n in zip(names, sizes.tolist(), strict=True)
            ]
            records += some
            if usable := [record for record in some if not record["error"]]:
                matrix = matrix if sizes.all() else matrix[sizes > 0]
                searches = [search(record["n"]) for record in usable]
                plan = splitting, resampling, runner
                panels.append(BandPanel(part, outcome, matrix, searches, usable, *plan))
        if resampling.permutations != 0 and panels:
            for panel in panels:
                panel.test(adjustment, len(panels))
            if adjustment.method in FROM_P_VALUES:
                _lengthen(panels, adjustment)
                add_adjusted(records, adjustment, None)
        for panel in panels:
            panel.fit(n_bands == "auto", len(panels))
    mark_leaders(records, "validated_value", 1, adjustment.alpha)
    return groups.frame(records, COLUMNS, ESS)
