"""`screen`: one outcome against many attributes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.batch.groups import Groups, Record, check_by, take
from unioda.analyses.batch.inputs import Attributes, Target, read_columns
from unioda.analyses.batch.panel import Chance, Column, Finding, Job
from unioda.analyses.batch.plan import MAX_PERMUTATIONS, Plan
from unioda.analyses.batch.tally import Tallies, run_plan
from unioda.analyses.calls import hold_out
from unioda.arrays import Floats
from unioda.checks import check_choice, check_whole
from unioda.classify.performance import Performance, Validation
from unioda.classify.rule import Rule
from unioda.classify.search import Direction, Objective, Search, make_search, needs_order
from unioda.data.cases import named_columns
from unioda.data.columns import Label, Missing, missing_codes, missing_columns
from unioda.data.frames import Data, as_frame, check_aligned
from unioda.data.levels import Outcome, encode_outcome
from unioda.errors import InputError
from unioda.interface import public
from unioda.resample.adjust import FROM_P_VALUES, Adjustment
from unioda.resample.executors import Executor
from unioda.resample.significance import Permutations, TestOptions
from unioda.resample.validation import Validate, is_holdout
from unioda.runtime import running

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
    objective: Objective = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: int = 1,
    weights: Any = None,
    counts: Any = None,
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    adjust: str | None = "westfall-young",
    alpha: float = 0.05,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """`oda` on each attribute, within each group of `by`, with p-values adjusted for them all.

    The attributes are by default all the columns that have no other role. Each keeps every row
    in which it is present. One that cannot be analysed has its reason in `error`.

    `adjust` is "westfall-young", "holm", "sidak", "fdr" or None. Under the middle three, the
    leading attributes get further permutations, so that an adjusted p can fall below `alpha`.
    """
    ordered, has_holdout = needs_order(objective, direction), is_holdout(validate)
    test = TestOptions(permutations, stop_after, seed, executor)
    adjustment, by = _adjustment(adjust, alpha, test), check_by(by, COLUMNS)
    check_aligned(data, outcome, samples, weights, counts)
    others = [*named_columns(outcome, samples, weights, counts), *by]
    frame, names = read_columns(data, attributes, others, missing)
    roles = {"outcome": outcome} | ({} if samples is None else {"samples": samples})
    encode = partial(encode_outcome, levels=levels, ordered=ordered, threads=threads)
    target = Target.of(frame, roles, missing, (weights, counts), encode)

    def search_for(categories: list[Label] | None, direction: Direction = direction) -> Search:
        search = make_search(target.outcome, objective, direction, degenerate, min_size, categories)
        return replace(search, samples=target.samples)

    # This first search refuses a bad option, which is no fault of any one attribute.
    classes = search_for(None, "ascending").classes
    usable = Attributes.of(frame, names, missing, categorical, classes, search_for)
    groups = Groups.of(frame, by, missing)
    held = None
    if has_holdout:
        held = HoldOut.of(validate, usable, target.outcome, groups, missing, (weights, counts))
    records: list[Record] = [
        {"attribute": name, "error": usable.refused.get(name)}
        for _ in groups.rows
        for name in names
    ]
    if analysed := [record for record in records if record["error"] is None]:
        panels = [usable.panel(target, group) for group in groups.rows]
        with running("Screening", threads, progress) as runner:
            plan = Plan.of(panels, test, None if held else validate, runner)
            verdicts, family = run_plan(plan, test, runner)
            tallies = Tallies.of(verdicts, plan.permutations)
            tallies.pursue_leaders(plan, adjustment, test, runner)
        totals = [int(target.cases[group].sum()) for group in groups.rows]
        sizes = plan.costs.cases.ravel().tolist()
        for place, (record, verdict) in enumerate(zip(analysed, verdicts, strict=True)):
            group, number = divmod(place, len(usable.columns))
            own = usable.columns[number]
            record |= {"n": sizes[place], "dropped": totals[group] - sizes[place]}
            if isinstance(verdict, str):
                record["error"] = verdict
                continue
            record |= _described(verdict, own, target.outcome, plan.jobs[group][number])
            if held:
                record |= held.validate(verdict, own, group)
        if plan.permutations:
            _add_tests(analysed, tallies, tallies.adjusted(adjustment, family))
    return groups.frame(records, COLUMNS | {"classes": pl.List(target.outcome.decode([0]).dtype)})


def _adjustment(adjust: str | None, alpha: float, test: TestOptions) -> Adjustment:
    if adjust is not None:
        check_choice("adjust", adjust, ("westfall-young", *FROM_P_VALUES))
    if test.permutations != "auto":
        check_whole("permutations, in a screen,", test.permutations, 0, MAX_PERMUTATIONS)
    if test.stop_after is not None and adjust not in FROM_P_VALUES:
        raise InputError(
            "In a screen, stop_after ends the further permutations that the adjustments "
            f"{', '.join(FROM_P_VALUES)} draw. Choose one of those in adjust=, or leave it out."
        )
    return Adjustment(adjust, alpha)


def _described(finding: Finding, own: Column, outcome: Outcome, job: Job) -> Record:
    record: Record = {
        "classes": [outcome.levels[code] for code in finding.classes],
        "ess": _tidy(finding.ess),
        "validated_ess": _tidy(finding.validated_ess),
        "validation": job.method and _description(job.method, job.folds, job.repeats),
    }
    if own.categories is None:
        record["cutpoints"] = finding.cuts
    else:
        record["categories"] = [str(own.categories[int(number)]) for number in finding.lows]
    if finding.chance:
        chance = Chance(*finding.chance)
        record |= {"chance_ess": chance.ess, "tested": chance.cases}
    return record


def _tidy(ess: float | None) -> float | None:
    """Rounded as `Performance.ess` is, so that a rule at chance has exactly 0."""
    return None if ess is None or ess != ess else round(ess, 12) + 0.0


@cache
def _description(method: str, folds: int = 1, repeats: int = 1) -> str:
    return Validation((), (), np.empty(0), method=method, folds=folds, repeats=repeats).description


def _add_tests(records: Sequence[Record], tallies: Tallies, adjusted: Floats) -> None:
    columns = (tallies.analysed, tallies.p_values, adjusted, tallies.drawn)
    rows = zip(records, *(values.tolist() for values in columns), strict=True)
    for record, analysed, p_value, p_adjusted, drawn in rows:
        if analysed:
            record |= {"p_value": p_value, "permutations": drawn}
            record["p_adjusted"] = p_adjusted if p_adjusted == p_adjusted else None


@dataclass(frozen=True, eq=False)
class HoldOut:
    """The user's own validation rows, for each group."""

    frames: list[pl.DataFrame]
    outcome: Outcome
    missing: Missing
    amounts: tuple[Any, Any]

    @classmethod
    def of(
        cls,
        data: Any,
        attributes: Attributes,
        outcome: Outcome,
        groups: Groups,
        missing: Missing,
        amounts: tuple[Any, Any],
    ) -> "HoldOut":
        if isinstance(data, tuple | list):
            raise InputError(
                "Hold-out data for screen() is a file or a frame with the same columns."
            )
        names = [outcome.name, *(own.name for own in attributes.columns)]
        names += [key.name for key in groups.keys]
        names += [*named_columns(*amounts), *missing_columns(missing)]
        frame = as_frame(data, names, missing=missing)
        frames = [take(frame, rows) for rows in groups.matching(frame, missing)]
        return cls(frames, outcome, missing, amounts)

    def validate(self, finding: Finding, own: Column, group: int) -> Record:
        outcome = self.outcome
        classes = tuple(outcome.levels[code] for code in finding.classes)
        codes = tuple(missing_codes(self.missing, own.name))
        rule = Rule(outcome, tuple(finding.cuts), classes, scale=own.scale, missing=codes)
        if own.categories is not None:
            categories = [own.categories[int(number)] for number in finding.lows]
            rule = replace(rule, mapping=dict(zip(categories, classes, strict=True)))
        names = [own.name, outcome.name]
        try:
            held = hold_out(rule, names, self.frames[group], self.missing, *self.amounts)
        except InputError as error:
            return {"error": f"In the hold-out data: {error}"}
        confusion = held.validation(outcome).confusion
        # A level that neither the rule nor these rows have is none of this attribute's.
        used = sorted({*np.flatnonzero(confusion.sum(axis=1)).tolist(), *finding.classes})
        ess = Performance((), (), confusion[used][:, used]).ess
        return {"validated_ess": ess, "validation": _description("holdout")}
