"""`fit_many`: many formulas, outcomes or groups.

The models are divided into tasks, each of which has formulas with the same design in one group. A
task builds that design once (`sharing.py`), and gives each model to `fit_design`.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.batch.groups import Groups, Record, add_adjusted, read_by, read_names, take
from unioda.analyses.batch.sharing import BatchFormula, SharedDesign, SharedLeastSquares
from unioda.analyses.fitting import FitPlan, fit_design
from unioda.analyses.model import Model
from unioda.arrays import Flags, Floats, Ints
from unioda.checks import check_choice, check_flag
from unioda.classify.objectives import ESS, kind_of, read_objective
from unioda.classify.requirements import UNMET, read_bounds
from unioda.classify.search import read_min_size
from unioda.data.cases import check_amounts, check_source, complete_cases
from unioda.data.columns import check_columns
from unioda.data.formula import parse_formula, quote
from unioda.data.frames import Data, as_column, as_frame, check_aligned, check_lengths
from unioda.data.missing import missing_columns
from unioda.data.provenance import codebook_of, index_columns
from unioda.errors import InputError
from unioda.interface import public
from unioda.options import BatchFitOptions
from unioda.regression.survey import subpopulation, tally
from unioda.resample.adjust import FROM_P_VALUES, STOP_AFTER, Adjustment
from unioda.resample.executors import Executor, check_executor, run_tasks
from unioda.resample.options import Resampling
from unioda.resample.splits import within
from unioda.runtime import running

TASK_FORMULAS = 16
"""The most formulas in a task. It is fixed, so that no executor changes which ones share work."""

COLUMNS: dict[str, Any] = {
    "formula": pl.String,
    "outcome": pl.String,
    "n": pl.Int64,
    "dropped": pl.Int64,
    "terms": pl.List(pl.String),
    "r2": pl.Float64,
    "cutpoints": pl.List(pl.Float64),
    "classes": None,  # A list of the outcomes' type, or of text if their types differ.
    "ess": pl.Float64,
    "chance_ess": pl.Float64,
    "validated_ess": pl.Float64,
    "standard_ess": pl.Float64,
    "standard_validated_ess": pl.Float64,
    "gain_measure": pl.String,
    "gain": pl.Float64,
    "gain_lower": pl.Float64,
    "gain_upper": pl.Float64,
    "gain_holds": pl.Boolean,
    "p_value": pl.Float64,
    "p_adjusted": pl.Float64,
    "permutations": pl.Int64,
    "tested": pl.Int64,
    "validation": pl.String,
    "notes": pl.List(pl.String),
    "error": pl.String,
}


@public
def fit_many(
    formulas: str | Sequence[str],
    data: Data,
    *,
    outcomes: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    adjust: str | None = "holm",
    alpha: float = 0.05,
    models: bool = False,
    **options: Unpack[BatchFitOptions],
) -> pl.DataFrame:
    """Runs `fit` on each formula within each group of `by`, and adjusts the p-values for the number
    of models.

    Parameters
    ----------
    formulas : str or list of str
        With `outcomes`, only their right sides, such as "~ age + income".
    outcomes : str or list of str, optional
        Columns to which each formula is fitted in turn.
    adjust : str or None
        "holm", "sidak", "fdr" or None.
    alpha : float
        The significance level that an adjusted p-value must be able to reach. The models with the
        smallest p-values get further permutations if they need them for that.
    models : bool
        Whether to add the column `model`, with each `Model` itself.

    Returns
    -------
    polars.DataFrame
        A row for each formula in each group. A model that cannot be fitted has its reason in
        `error`. An objective other than ESS adds columns of its own name.

    Examples
    --------
    >>> table = unioda.fit_many("~ selfLR + age", "examples/anes96.csv", outcomes=["PID", "vote"])
    >>> table["outcome"].to_list(), (table["p_adjusted"] <= 0.05).all()
    (['PID', 'vote'], True)
    """
    missing = options["missing"]
    # The frame shows no standard errors, so least squares gets the cheapest, unless they choose
    # its terms.
    is_complex = not (options["clusters"] is options["strata"] is None)
    is_plain = options["estimator"] == "ols" and options["select"] is None and not is_complex
    covariance = "classical" if is_plain and not check_flag("models", models) else "auto"
    plan = FitPlan.of({**options, "covariance": covariance, "executor": None})
    read_min_size(plan.min_size)
    check_flag("degenerate", plan.degenerate)
    list(read_bounds(plan.at_least, plan.at_most))
    check_executor(options["executor"])
    check_aligned(data, *plan.sampling.arrays.values())
    method = None if adjust is None else check_choice("adjust", adjust, FROM_P_VALUES)
    adjustment = Adjustment(method, alpha, options["stop_after"] or STOP_AFTER)
    by = read_by(by, COLUMNS)
    frame, wanted, checked = _read(data, _formulas(formulas, outcomes), by, plan)
    groups = Groups(frame, by, missing)
    check_amounts("weights", plan.sampling.arrays.get("weights"), None, frame.height)
    check_amounts("counts", plan.sampling.arrays.get("counts"), None, frame.height)
    arrays = {name: as_column(values, name) for name, values in plan.sampling.arrays.items()}
    check_lengths([frame.to_series(), *arrays.values()])
    sampling = replace(plan.sampling, **arrays)
    count = len(checked) * len(groups.rows)
    resampling = replace(plan.resampling, share=1 / count)
    held = all_units = None
    if resampling.validation == "holdout":
        sampling.for_holdout()
        held = groups.read_holdout(resampling.validate, wanted)
        resampling = replace(resampling, validate=None)
    if by and is_complex:
        # Rows that lack their key are left out here, but the tally still counts their units.
        cases = complete_cases([frame[by[0]]], frame, sampling, missing=missing, allow_empty=True)
        all_units = tally(cases.units)
    plan = replace(plan, sampling=sampling, resampling=resampling)
    batch = _Batch(frame, plan, held, models, all_units)
    with running("Fitting", options["threads"], options["progress"]) as runner:
        fits = _Fits(batch, checked, groups.rows, options["executor"], runner)
        records = fits.run(range(count))
        fits.refine(records, adjustment)
    add_adjusted(records, adjustment, None)
    types = COLUMNS | {"classes": pl.List(_unify_classes(records))}
    if models:
        types["model"] = pl.Object
    return groups.frame(records, types, kind_of(plan.objective))


def _formulas(formulas: Any, outcomes: Any) -> list[str]:
    """Returns the full text of each formula to fit. If `outcomes` are given, `formulas` are right
    sides, and each is paired with every outcome."""
    texts = read_names("formulas", formulas)
    if outcomes is not None:
        names = read_names("outcomes", outcomes)
        sides = [text.strip().removeprefix("~").strip() for text in texts]
        if any("~" in text and "`" not in text for text in sides):
            raise InputError(
                "With outcomes=, give each formula's right side alone, as in '~ a + b'."
            )
        texts = [f"{quote(name)} ~ {side}" for side in sides for name in names]
    if not texts:
        raise InputError("There is nothing to fit. Give at least one formula and one outcome.")
    return texts


def _read(
    data: Data, texts: list[str], by: list[str], plan: FitPlan
) -> tuple[pl.DataFrame, list[str] | None, list[BatchFormula]]:
    """Reads the data for these formulas. It returns the frame, the columns that were asked for
    (or None for all, if a formula has a dot), and the formulas checked against that frame."""
    parsed = list(map(parse_formula, texts))
    outcomes = [name for formula in parsed for name in formula.response.variables]
    sampled = plan.sampling.columns
    extras = [*sampled, *missing_columns(plan.missing), *by]
    wanted = None
    if all(formula.variables is not None for formula in parsed):
        wanted = [name for formula in parsed for name in formula.variables or ()] + extras
    frame = as_frame(data, wanted, missing=plan.missing, named=[*outcomes, *extras])
    check_columns(extras, frame.columns)
    check_source(frame, plan.sampling, plan.missing)
    taken = {*by, *outcomes, *sampled, *index_columns(frame.columns, codebook_of(frame))}
    spare = [name for name in frame.columns if name not in taken]
    formulas = [BatchFormula.of(text, frame, spare, sampled, plan.missing) for text in texts]
    return frame, wanted, formulas


class _Batch(NamedTuple):
    """The data and options of `fit_many`, for all its groups or for one of them."""

    table: pl.DataFrame
    plan: FitPlan
    held: list[pl.DataFrame] | None
    """Each group's hold-out rows."""
    keeps_models: bool
    all_units: pl.DataFrame | None
    """A table of the clusters and strata in the whole data, so that each group of `by` can be
    analysed as a subpopulation. None without `by`, or without clusters and strata."""

    def of_group(self, group: int, rows: Ints, names: list[str]) -> "_Batch":
        """Returns the batch of one group, which has the named columns at the positions `rows`."""
        arrays = {name: values.gather(rows) for name, values in self.plan.sampling.arrays.items()}
        resampling = self.plan.resampling
        if isinstance(resampling.validate, list):
            resampling = replace(resampling, validate=within(resampling.validate, rows))
        sampling = replace(self.plan.sampling, **arrays)
        return self._replace(
            table=take(as_frame(self.table, names), rows),
            plan=replace(self.plan, sampling=sampling, resampling=resampling),
            held=self.held and [self.held[group]],
        )


class _FitTask(NamedTuple):
    """Formulas with the same design, to be fitted to the rows of one group."""

    group: _Batch | None
    """The group's rows, which travel with the task so that a worker never holds the other groups.
    None if there is only one group, which is sent to each worker once."""
    formulas: list[BatchFormula]
    longer_test: Resampling | None
    """The options for a longer permutation test of models that were fitted before, in which case
    only the test's results are wanted. None for a first fit."""


class _Fits(NamedTuple):
    """The models that `fit_many` has to fit, with the executor and runner that fit them. The models
    are numbered by group, and within a group by formula."""

    batch: _Batch
    formulas: list[BatchFormula]
    groups: list[Ints]
    executor: Executor | None
    runner: _core.Runner

    def run(self, numbers: Iterable[int], longer_test: Resampling | None = None) -> list[Record]:
        """Fits the models whose `numbers` are given in ascending order, and returns a row of
        results for each. With `longer_test`, the rows have only the results of that test."""
        width = len(self.formulas)
        by_design: dict[Any, list[int]] = {}
        for number in numbers:
            key = number // width, self.formulas[number % width].design
            by_design.setdefault(key, []).append(number)
        size = 1 if longer_test else TASK_FORMULAS
        parts = [
            alike[start : start + size]
            for alike in by_design.values()
            for start in range(0, len(alike), size)
        ]

        shared = self.batch if len(self.groups) == 1 else None

        def tasks() -> Iterator[_FitTask]:
            for part in parts:
                group = part[0] // width
                formulas = [self.formulas[number % width] for number in part]
                names = [name for formula in formulas for name in formula.columns]
                rows = None if shared else self.batch.of_group(group, self.groups[group], names)
                yield _FitTask(rows, formulas, longer_test)

        records: dict[int, Record] = {}
        costs = [1000 * len(part) for part in parts]
        results = run_tasks(_fit, shared, tasks(), costs, self.executor, self.runner)
        with closing(results):
            for part, fitted in zip(parts, results, strict=True):
                records.update(zip(part, fitted, strict=True))
        return [records[number] for number in sorted(records)]

    def refine(self, records: list[Record], adjustment: Adjustment) -> None:
        """Repeats the tests of the models with the smallest p-values, with as many permutations as
        the adjustment needs. It updates `records` in place."""

        def standing() -> tuple[Floats, Ints]:
            exceedances = np.array([record.get("exceedances", np.nan) for record in records])
            return exceedances, np.array([record.get("permutations", 0) for record in records])

        def extend(leaders: Flags, total: int) -> None:
            numbers = np.flatnonzero(leaders).tolist()
            test = replace(self.batch.plan.resampling, validate=None, fewest_permutations=total)
            test = replace(test, stop_after=adjustment.stop_after)
            for number, retested in zip(numbers, self.run(numbers, test), strict=True):
                # A test that fails this time has no exceedances, and is not tried again.
                record = records[number]
                record.update({"exceedances": np.inf} | retested)
                if "significance" in retested:
                    record["model"] = replace(record["model"], significance=record["significance"])

        adjustment.test_leaders(standing, extend)


def _fit(whole: _Batch | None, task: _FitTask, runner: _core.Runner) -> list[Record]:
    """Runs one task, and returns a record of the results, or of the error, for each formula."""
    batch = task.group or whole
    assert batch is not None
    sampling = batch.plan.sampling
    resampling = task.longer_test or batch.plan.resampling
    if batch.held is not None and not task.longer_test:
        resampling = replace(resampling, validate=batch.held[0])
    plan = replace(batch.plan, resampling=resampling)
    # A shared factorisation gives no standard errors, which a model that is kept must have.
    shares_work = plan.estimator == "ols" and not (plan.select or batch.keeps_models)
    method = SharedLeastSquares(plan.covariance) if shares_work else None
    shared = SharedDesign(plan.missing, sampling, plan.keeps_incomplete, plan.name == "flexible")
    records: list[Record] = []
    for text, columns, _ in task.formulas:
        try:
            design = shared.build(text, as_frame(batch.table, columns))
            if batch.all_units is not None:
                design = replace(design, units=subpopulation(design.units, batch.all_units))
            model = fit_design(text, design, plan, runner, method)
            record = _test_record(model)
            if not task.longer_test:
                record |= _model_record(model, plan)
            if batch.keeps_models and task.longer_test:
                record["significance"] = model.significance
            elif batch.keeps_models:
                record["model"] = model
        except InputError as error:
            record = {"outcome": parse_formula(text).response.text, "error": str(error)}
            if str(error).startswith(UNMET):
                # It counts among the tests that the others' p-values are adjusted for.
                record["exceedances"] = np.inf
        records.append(record | {"formula": text})
    return records


def _model_record(model: Model, plan: FitPlan) -> Record:
    """Returns the entries that describe a model and its accuracy in its row of the result of
    `fit_many`."""
    record: Record = {
        "outcome": model.outcome,
        "n": model.n,
        "dropped": model.dropped,
        "terms": list(model.regression.terms),
        "r2": model.regression.r2,
        "cutpoints": list(model.rule.cutpoints),
        "classes": list(model.rule.classes),
        "validation": model.validation and model.validation.description,
        "notes": [*model.notes],
    }
    sides = {
        "": model.training,
        "validated_": model.validation,
        "standard_": model.standard.training,
        "standard_validated_": model.standard.validation,
    }
    for measure in {ESS, read_objective(plan.objective, len(model.rule.levels))}:
        for prefix, performance in sides.items():
            record[prefix + measure.column] = performance and performance.measure(measure)
    if gain := model.gain:
        record |= {"gain": gain.estimate, "gain_lower": gain.lower, "gain_upper": gain.upper}
        record |= {"gain_measure": gain.measure, "gain_holds": gain.holds}
    return record


def _test_record(model: Model) -> Record:
    """Returns the entries that describe a model's permutation test in its row of results, or none
    if it has no test. The extra entry `exceedances`, for `Adjustment.test_leaders`, counts the
    permutations that did as well as the data, and is infinite if the p-value was not sampled."""
    if (test := model.significance) is None:
        return {}
    names = ("p_value", "chance_ess", "permutations", "tested")
    exceedances = test.exceedances if test.permutations and not test.exact else np.inf
    return {name: getattr(test, name) for name in names} | {"exceedances": exceedances}


def _unify_classes(records: Sequence[Record]) -> Any:
    """Converts the records' classes to one type that holds them all, and returns that type."""
    kinds = {type(label) for record in records for label in record.get("classes", ())}
    kind: Any = kinds.pop() if len(kinds) == 1 else float if kinds == {int, float} else str
    for record in records:
        if "classes" in record:
            record["classes"] = list(map(kind, record["classes"]))
    return {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}[kind]
