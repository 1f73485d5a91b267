"""Divides a batch of models into tasks, and fits each task."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from unioda import _core
from unioda.analyses.batch.groups import Record, take
from unioda.analyses.batch.sharing import Designs, Planned, SharedLeastSquares
from unioda.analyses.fitting import FitPlan, fit_design
from unioda.analyses.model import Model
from unioda.arrays import Ints
from unioda.classify.objectives import ESS, read_objective
from unioda.data.columns import Missing
from unioda.data.formula import parse_formula
from unioda.data.frames import as_frame
from unioda.errors import InputError
from unioda.regression.sandwich import subpopulation
from unioda.resample.adjust import STOP_AFTER, Adjustment
from unioda.resample.executors import Executor, run_tasks
from unioda.resample.options import Resampling
from unioda.resample.splits import within

SHARING = 16
"""Formulas in one task. It is fixed, so that who shares with whom never depends on the executor."""


@dataclass(frozen=True, eq=False)
class Batch:
    """What every task needs. It goes to each worker once."""

    table: pl.DataFrame
    missing: Missing
    options: FitPlan
    held: list[pl.DataFrame] | None
    """Each group's hold-out rows."""
    keeps_models: bool
    whole: pl.DataFrame | None
    """The tally of all clusters and strata, where each group is a subpopulation."""


class _Task(NamedTuple):
    """Formulas with the same design, in one group."""

    group: int
    rows: Ints | None
    formulas: list[Planned]
    further: Resampling | None
    """For running just the test again, at greater length."""


@dataclass(frozen=True, eq=False)
class Fits:
    """The models are numbered by group, and then by formula."""

    formulas: list[Planned]
    groups: list[Ints]
    executor: Executor | None
    runner: _core.Runner

    def run(self, batch: Batch, numbers: Any, further: Resampling | None = None) -> list[Record]:
        sharing: dict[Any, list[int]] = {}
        for number in numbers:
            group, at = divmod(number, len(self.formulas))
            sharing.setdefault((group, self.formulas[at].design), []).append(number)
        size = 1 if further else SHARING
        parts = [own[at : at + size] for own in sharing.values() for at in range(0, len(own), size)]

        def tasks() -> Iterator[_Task]:
            for part in parts:
                group = part[0] // len(self.formulas)
                rows = self.groups[group] if len(self.groups) > 1 else None
                formulas = [self.formulas[number % len(self.formulas)] for number in part]
                yield _Task(group, rows, formulas, further)

        found: dict[int, Record] = {}
        costs = [1000 * len(part) for part in parts]
        with closing(run_tasks(_fit, batch, tasks(), costs, self.executor, self.runner)) as results:
            for part, records in zip(parts, results, strict=True):
                found.update(zip(part, records, strict=True))
        return [found[number] for number in numbers]

    def test_leaders(self, batch: Batch, records: list[Record], adjustment: Adjustment) -> None:
        """Carries on each sampled test that has few exceedances, as Besag and Clifford's does."""
        test = batch.options.resampling
        stop = test.stop_after or STOP_AFTER
        tests = sum("p_value" in record for record in records)
        while True:
            hits = {
                at: own["exceedances"] for at, own in enumerate(records) if "exceedances" in own
            }
            leaders = [at for at in hits if hits[at] < stop]
            if not leaders:
                return
            drawn = min(records[at]["permutations"] for at in leaders)
            total = adjustment.wanted(tests, drawn, [*hits.values()].count(0), math.inf)
            if total is None:
                return
            short = [at for at in leaders if records[at]["permutations"] < total]
            again = self.run(batch, short, replace(test, stop_after=stop, at_least=total))
            for at, record in zip(short, again, strict=True):
                del records[at]["exceedances"]
                if model := records[at].get("model"):
                    record["model"] = replace(model, significance=record["significance"])
                records[at] |= record


def _fit(batch: Batch, task: _Task, runner: _core.Runner) -> list[Record]:
    options, rows = batch.options, task.rows

    sampling, resampling = options.sampling, options.resampling
    if rows is not None:
        sampling = replace(
            sampling, **{option: own.gather(rows) for option, own in sampling.arrays.items()}
        )
    if task.further:
        resampling = replace(task.further, validate=None)
    elif batch.held is not None:
        resampling = replace(resampling, validate=batch.held[task.group])
    elif rows is not None and isinstance(resampling.validate, list):
        resampling = replace(resampling, validate=within(resampling.validate, rows))
    # A shared factorisation gives no standard errors, which a model that is kept must have.
    shares_work = options.estimator == "ols" and not (options.select or batch.keeps_models)
    method = SharedLeastSquares(options.covariance) if shares_work else None
    options = replace(options, sampling=sampling, resampling=resampling)
    designs = Designs(batch.missing, sampling)
    names = list(dict.fromkeys(name for formula in task.formulas for name in formula.columns))
    table = as_frame(batch.table, names)
    if rows is not None:
        table = take(table, rows)
    records = []
    for formula in task.formulas:
        record = {"formula": formula.text, "outcome": parse_formula(formula.text).response.text}
        try:
            design = designs.build(formula.text, as_frame(table, formula.columns))
            if batch.whole is not None:
                design = replace(design, units=subpopulation(design.units, batch.whole))
            model = fit_design(formula.text, design, options, runner, method)
            records.append(
                _tested(model) | ({} if task.further else record | _described(model, options))
            )
            if batch.keeps_models:
                records[-1] |= (
                    {"significance": model.significance} if task.further else {"model": model}
                )
        except InputError as error:
            records.append(record | {"error": str(error)})
    return records


def _described(model: Model, options: FitPlan) -> Record:
    record: Record = {
        "outcome": model.outcome,
        "n": model.n,
        "dropped": model.dropped,
        "terms": list(model.regression.terms),
        "r2": model.regression.r2,
        "cutpoints": list(model.rule.cutpoints),
        "classes": list(model.rule.classes),
        "notes": [*model.notes],
    }
    sides = {
        "": model.training,
        "validated_": model.validation,
        "standard_": model.standard.training,
        "standard_validated_": model.standard.validation,
    }
    for measure in {ESS, read_objective(options.objective, len(model.rule.levels))}:
        record |= {
            side + measure.column: own and own.measure(measure) for side, own in sides.items()
        }
    record["validation"] = model.validation and model.validation.description
    if gain := model.gain:
        record |= {"gain": gain.estimate, "gain_lower": gain.lower, "gain_upper": gain.upper}
        record |= {"gain_measure": gain.measure, "gain_holds": gain.holds}
    return record


def _tested(model: Model) -> Record:
    if (test := model.significance) is None:
        return {}
    return {
        "p_value": test.p_value,
        "chance_ess": test.chance_ess,
        "permutations": test.permutations,
        "tested": test.tested,
    } | ({} if test.exact or not test.permutations else {"exceedances": test.exceedances})
