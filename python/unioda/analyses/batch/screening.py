"""`screen`: one outcome against many attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.attribute import new_cases
from unioda.analyses.batch.attributes import Column, Reading, open_columns, read_kinds
from unioda.analyses.batch.groups import Groups, Record, check_by, take, with_objective
from unioda.analyses.batch.order import in_canonical_order
from unioda.analyses.batch.plan import MAX_PERMUTATIONS, Plan, Survey
from unioda.analyses.batch.tally import Finding, Tallies
from unioda.analyses.batch.target import Target
from unioda.analyses.batch.tasks import Group, Screen, Shared
from unioda.checks import check_choice, check_whole
from unioda.classify.objectives import ESS, Goal, Objective
from unioda.classify.performance import describe_validation
from unioda.classify.rule import Rule
from unioda.classify.search import Direction, Rows, needs_order
from unioda.data.cases import named_columns
from unioda.data.columns import Missing, missing_codes, missing_columns
from unioda.data.frames import Data, as_frame, check_aligned
from unioda.data.provenance import codebook_of
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.resample.adjust import FROM_P_VALUES, STEP_DOWN, Adjustment
from unioda.resample.executors import Executor
from unioda.resample.holdout import hold_out
from unioda.resample.options import Permutations, Resampling, Validate
from unioda.runtime import running

FLATTERED = "It leads among many attributes, and that selection flatters its held-out figures."

COLUMNS: dict[str, Any] = {
    "attribute": pl.String,
    "n": pl.Int64,
    "dropped": pl.Int64,
    "cutpoints": pl.List(pl.Float64),
    "categories": pl.List(pl.String),
    "classes": None,  # A list of the outcome's own type.
    "ess": pl.Float64,
    "chance_ess": pl.Float64,
    "validated_ess": pl.Float64,
    "p_value": pl.Float64,
    "p_adjusted": pl.Float64,
    "permutations": pl.Int64,
    "tested": pl.Int64,
    "validation": pl.String,
    "notes": pl.List(pl.String),
    "error": pl.String,
}


@public
def screen(
    data: Data,
    outcome: Any,
    attributes: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    direction: Direction = "any",
    categorical: bool | Sequence[str] | None = None,
    samples: Any = None,
    objective: Goal = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: float = 1,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    adjust: str | None = STEP_DOWN,
    alpha: float = 0.05,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """`oda` on each attribute, within each group of `by`, with p-values adjusted for them all.

    Each attribute keeps every row in which it is present. The held-out figures of the leaders are
    flattered by their selection: confirm them on new rows.

    Parameters
    ----------
    outcome : str or array
        Each row's class.
    attributes : str or list of str, optional
        By default, all the columns that have no other role.
    categorical : bool or list of str, optional
        Which attributes have no order: all, none or those named. By default, unordered text.
    stop_after : int, optional
        The leading attributes get further permutations, which end at this many exceedances.
    adjust : str or None
        "westfall-young", which never finds less than "holm" does; "holm", "sidak", "fdr" or None.
    alpha : float
        The level that an adjusted p-value must be able to reach.

    Returns
    -------
    polars.DataFrame
        A row for each attribute in each group. One that cannot be analysed has its reason in
        `error`. An objective other than ESS adds columns of its own name.

    Examples
    --------
    >>> found = unioda.screen("examples/anes96.csv", "vote", ["selfLR", "age", "TVnews"])
    >>> found.filter(found["p_adjusted"] <= 0.05)["attribute"].to_list()
    ['selfLR']
    """
    ordered, sampling = (
        needs_order(objective, direction),
        Sampling(weights, counts, clusters, strata),
    )
    options = Resampling(permutations, stop_after, validate, seed, executor)
    adjustment, by = _adjustment(adjust, alpha, options), check_by(by, COLUMNS)
    check_aligned(data, outcome, samples, *sampling.arrays.values())
    others = [*named_columns(outcome, samples), *sampling.columns, *by]
    frame, names, unread = open_columns(data, attributes, others, missing)
    roles = {"outcome": outcome} | ({} if samples is None else {"samples": samples})
    target = Target.of(frame, roles, missing, sampling, levels, ordered)
    reading = Reading(
        target.outcome,
        objective,
        direction,
        degenerate,
        min_size,
        target.samples,
        missing,
        read_kinds(categorical, names),
        codebook_of(frame),
    )
    # This first search refuses a bad option, which is no fault of any one attribute.
    search = reading.search(None, "ascending")
    target, groups = (
        replace(target, rows=target.rows.for_test(search)),
        Groups.of(frame, by, missing),
    )
    columns = unread or reading.read(frame, names)
    with running("Screening", threads, progress) as runner:
        parts = [
            Group(rows, places.astype(np.uint32))
            for rows, places in map(target.within, groups.rows)
        ]
        weighings = (
            1
            if target.rows.weights is None
            else _core.Scheme(runner, target.rows, False).weighings(search)
        )
        work = Screen(Shared(reading, parts, weighings), columns, executor, runner)
        survey = Survey.of(
            replace(
                work, executor=executor if unread else None, runner=_core.Runner(runner.threads)
            ),
            len(names),
        )
        held = None
        if options.validation == "holdout":
            usable = [name for name, own in zip(names, survey.usable, strict=True) if own]
            held = HoldOut.of(options.validate, usable, work, groups, sampling)
        plan = Plan.of(work, survey, options)
        # A user's splitter names rows by their places, so those must stay.
        if plan.permutations and options.validation != "given":
            work = in_canonical_order(work, len(names))
        tallies = Tallies.of(work, plan, options.seed)
        if permutations != 0:
            tallies.test_leaders(work, survey, plan, adjustment, options)

    records, goal = [], search.goal
    p_values, adjusted = tallies.p_values.tolist(), tallies.adjusted(adjustment, plan).tolist()
    figures, drawn = _known(tallies.figures), tallies.drawn.max(axis=-1).tolist()
    for group, members in enumerate(groups.rows):
        total = int(target.cases[members].sum())
        for number, (name, own, n) in enumerate(
            zip(names, survey.columns, survey.cases[group].tolist(), strict=True)
        ):
            splitting = plan.splittings[group][number] if plan.splittings else None
            finding = (
                own
                if isinstance(own, str)
                else splitting
                if isinstance(splitting, str)
                else tallies.findings[group, number]
            )
            record: Record = {"attribute": name, "notes": [*target.provenance.notes]}
            records.append(record)
            if isinstance(own, Column):
                record |= {"n": n, "dropped": total - n}
            if isinstance(finding, str) or isinstance(own, str) or isinstance(splitting, str):
                record["error"] = finding
                continue
            record |= _described(finding, own, reading, goal, figures[group][number])
            if splitting:
                record["validation"] = describe_validation(
                    *splitting[:3], clustered=clusters is not None
                )
            if held:
                record |= held.validate(_rule(finding, own, name, reading), group, number, goal)
            if permutations != 0:
                record |= {
                    "p_value": p_values[group][number],
                    "permutations": drawn[group][number],
                    "tested": int(tallies.tested[group, number]) or n,
                }
                record["p_adjusted"] = None if adjust is None else adjusted[group][number]
    _mark_leaders(records, goal, alpha)
    schema = with_objective(COLUMNS, goal) | {"classes": pl.List(target.outcome.decode([0]).dtype)}
    return groups.frame(records, schema)


def _adjustment(adjust: str | None, alpha: float, options: Resampling) -> Adjustment:
    if adjust is not None:
        check_choice("adjust", adjust, (STEP_DOWN, *FROM_P_VALUES))
    if options.permutations != "auto":
        check_whole("permutations, in a screen,", options.permutations, 0, MAX_PERMUTATIONS)
    if options.stop_after is not None and adjust is None:
        raise InputError(
            "In a screen, stop_after ends the further permutations that an adjustment draws. "
            "Choose one in adjust=, or leave stop_after out."
        )
    return Adjustment(adjust, alpha)


def _known(figures: Any) -> Any:
    """As nested lists, with None for a figure that is undefined."""
    return np.where(np.isfinite(figures), np.asarray(figures, object), np.array(None)).tolist()


def _described(
    finding: Finding, own: Column, reading: Reading, goal: Objective, figures: Any
) -> Record:
    record: Record = {
        "classes": [reading.outcome.levels[code] for code in finding.classes],
        "chance_ess": finding.chance_ess,
    }
    for measure, (training, held_out) in zip((ESS, goal), figures, strict=True):
        record |= {measure.column: training, f"validated_{measure.column}": held_out}
    if own.categories is None:
        return record | {"cutpoints": finding.cuts}
    return record | {"categories": [str(own.categories[int(number)]) for number in finding.lows]}


def _rule(finding: Finding, own: Column, name: str, reading: Reading) -> Rule:
    classes = tuple(reading.outcome.levels[code] for code in finding.classes)
    codes = tuple(missing_codes(reading.missing, name))
    rule = Rule(
        reading.outcome,
        tuple(finding.cuts),
        classes,
        scale=own.scale,
        missing=codes,
        attribute=name,
    )
    if own.categories is None:
        return rule
    categories = [own.categories[int(number)] for number in finding.lows]
    return replace(rule, mapping=dict(zip(categories, classes, strict=True)))


def _mark_leaders(records: list[Record], goal: Objective, alpha: float) -> None:
    """Those that the adjustment passes, and the best on held-out rows, are what a reader picks."""
    column = f"validated_{goal.column}"
    validated = [record for record in records if record.get(column) is not None]
    best = max(validated, key=lambda record: goal.sign * record[column], default=None)
    for record in validated if len(validated) > 1 else ():
        if record is best or (record.get("p_adjusted") or 1) <= alpha:
            record["notes"].append(FLATTERED)


@dataclass(frozen=True, eq=False)
class HoldOut:
    """The user's own validation rows, for each group."""

    frames: list[pl.DataFrame]
    screen: Screen
    sampling: Sampling

    @classmethod
    def of(
        cls, data: Any, names: list[str], screen: Screen, groups: Groups, sampling: Sampling
    ) -> Self:
        reading = screen.shared.reading
        others = [
            reading.outcome.name,
            *(key.name for key in groups.keys),
            *sampling.for_holdout().columns,
        ]
        frame = as_frame(
            data, [*others, *names, *missing_columns(reading.missing)], missing=reading.missing
        )
        return cls(
            [take(frame, rows) for rows in groups.matching(frame, reading.missing)],
            screen,
            sampling,
        )

    def validate(self, rule: Rule, group: int, number: int, goal: Objective) -> Record:
        reading, (rows, places) = self.screen.shared.reading, self.screen.shared.groups[group]
        attribute = self.screen.attributes.some([number]).load(reading)
        own, scores = attribute.columns[0], np.asarray(attribute.scores[0])[places]
        assert isinstance(own, Column)
        known = np.flatnonzero(~np.isnan(scores))
        training = Rows(scores[known], rows.codes[known], rows.units.take(known))
        try:
            frame = self.frames[group]
            cases = new_cases(rule, own.categories, frame, reading.missing, self.sampling)
            held = hold_out(cases, training)
        except InputError as error:
            return {"error": f"In the hold-out data: {error}"}
        tables = held.predictions.tables(reading.outcome.values)
        # A level that neither the rule nor these rows have is none of this attribute's.
        tables = tables._replace(
            among=(tables.cases.sum(axis=1) > 0) | np.isin(reading.outcome.levels, rule.classes)
        )
        found = {
            f"validated_{measure.column}": _known(measure.of(tables)) for measure in (ESS, goal)
        }
        return found | {"validation": describe_validation("holdout")}
