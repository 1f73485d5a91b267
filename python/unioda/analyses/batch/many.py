"""`fit_many`: many formulas, outcomes or groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from unioda.analyses.batch.fits import Batch, Fits
from unioda.analyses.batch.groups import Groups, Record, check_by, listed, take, with_objective
from unioda.analyses.batch.sharing import Planned
from unioda.analyses.fitting import FitPlan
from unioda.checks import check_choice, check_flag
from unioda.classify.objectives import kind_of
from unioda.classify.search import read_min_size
from unioda.data.cases import check_amounts, check_source, complete_cases
from unioda.data.columns import Missing, missing_columns
from unioda.data.formula import parse_formula, quote
from unioda.data.frames import (
    Data,
    as_column,
    as_frame,
    check_aligned,
    check_columns,
    check_lengths,
)
from unioda.data.provenance import codebook_of, index_columns
from unioda.errors import InputError
from unioda.interface import public
from unioda.options import BatchFitOptions
from unioda.regression.sandwich import tally
from unioda.resample.adjust import FROM_P_VALUES, Adjustment
from unioda.resample.executors import check_executor
from unioda.runtime import running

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
    """`fit` on each formula, within each group of `by`, with p-values adjusted for them all.

    Parameters
    ----------
    formulas : str or list of str
        With `outcomes`, only their right sides, such as "~ age + income".
    outcomes : str or list of str, optional
        Columns to which each formula is fitted in turn.
    adjust : str or None
        "holm", "sidak", "fdr" or None.
    alpha : float
        The leading models get further permutations, if an adjusted p could not otherwise reach it.
    models : bool
        Whether to add the column `model`, with each `Model` itself.

    Returns
    -------
    polars.DataFrame
        A row for each formula in each group. A model that cannot be fitted has its reason in
        `error`. An objective other than ESS adds columns of its own name.

    Examples
    --------
    >>> found = unioda.fit_many("~ selfLR + age", "examples/anes96.csv", outcomes=["PID", "vote"])
    >>> found["outcome"].to_list(), (found["p_adjusted"] <= 0.05).all()
    (['PID', 'vote'], True)
    """
    missing = options["missing"]
    executor = options["executor"]
    # The frame shows no standard errors, so least squares gets the cheapest, unless they choose
    # its terms.
    is_complex = not (options["clusters"] is options["strata"] is None)
    is_plain = options["estimator"] == "ols" and options["select"] is None and not is_complex
    covariance = "classical" if is_plain and not check_flag("models", models) else "auto"
    plan = FitPlan.of({**options, "covariance": covariance, "executor": None})
    sampling = plan.sampling
    read_min_size(plan.min_size)
    check_flag("degenerate", plan.degenerate)
    check_executor(executor)
    check_aligned(data, *sampling.arrays.values())
    method = None if adjust is None else check_choice("adjust", adjust, FROM_P_VALUES)
    adjustment, by = Adjustment(method, alpha), check_by(by, COLUMNS)
    outcomes = None if outcomes is None else listed("outcomes", outcomes)
    texts = _formulas(formulas, outcomes)
    amounts = sampling.columns
    extras = [*amounts, *missing_columns(missing)]
    parsed = list(map(parse_formula, texts))
    outcomes = [name for formula in parsed for name in formula.response.variables]
    named = [formula.variables for formula in parsed]
    wanted = (
        None if None in named else [*(name for own in named for name in own or ()), *extras, *by]
    )
    frame = as_frame(data, wanted, missing=missing, named=[*outcomes, *extras, *by])
    check_columns([*extras, *by], frame.columns)
    codebook = codebook_of(frame)
    check_source(frame, sampling, missing)
    taken = {*by, *(outcomes or ()), *amounts, *index_columns(frame.columns, codebook)}
    spare = [name for name in frame.columns if name not in taken]
    planned = [Planned.of(text, frame, spare, amounts, missing) for text in texts]
    groups = Groups.of(frame, by, missing)
    check_amounts("weights", sampling.arrays.get("weights"), None, frame.height)
    check_amounts("counts", sampling.arrays.get("counts"), None, frame.height)
    arrays = {option: as_column(own, option) for option, own in sampling.arrays.items()}
    check_lengths([frame.to_series(), *arrays.values()])
    resampling, held = (
        replace(plan.resampling, share=1 / (len(planned) * len(groups.rows))),
        None,
    )
    if resampling.validation == "holdout":
        sampling.for_holdout()
        resampling, held = (
            replace(resampling, validate=None),
            _hold_out(plan.resampling.validate, wanted, groups, missing),
        )
    plan = replace(plan, sampling=replace(sampling, **arrays), resampling=resampling)
    whole = None
    if by and is_complex:
        # Rows that lack their key are left out here, but the tally still counts their units.
        whole = tally(
            complete_cases(
                [frame[by[0]]], frame, plan.sampling, missing=missing, allow_empty=True
            ).units
        )
    batch = Batch(frame, missing, plan, held, models, whole)
    with running("Fitting", options["threads"], options["progress"]) as runner:
        fits = Fits(planned, groups.rows, executor, runner)
        records = fits.run(batch, range(len(planned) * len(groups.rows)))
        if method is not None:
            fits.test_leaders(batch, records, adjustment)
    if method is not None and (tested := [record for record in records if "p_value" in record]):
        adjusted = adjustment.apply(np.array([record["p_value"] for record in tested]))
        for record, p_adjusted in zip(tested, adjusted.tolist(), strict=True):
            record["p_adjusted"] = p_adjusted
    schema = with_objective(COLUMNS, kind_of(plan.objective)) | {
        "classes": pl.List(_common_type(records))
    }
    return groups.frame(records, schema | ({"model": pl.Object} if models else {}))


def _formulas(formulas: Any, outcomes: Sequence[str] | None) -> list[str]:
    texts = listed("formulas", formulas)
    if outcomes is not None:
        sides = [text.strip().removeprefix("~").strip() for text in texts]
        if any(text.partition("~")[1] and "`" not in text for text in sides):
            raise InputError(
                "With outcomes=, give each formula's right side alone, as in '~ a + b'."
            )
        texts = [f"{quote(name)} ~ {side}" for side in sides for name in outcomes]
    if not texts:
        raise InputError("There is nothing to fit. Give at least one formula and one outcome.")
    return texts


def _hold_out(data: Any, wanted: Any, groups: Groups, missing: Missing) -> list[pl.DataFrame]:
    frame = as_frame(data, wanted, missing=missing)
    return [take(frame, rows) for rows in groups.matching(frame, missing)]


def _common_type(records: Sequence[Record]) -> Any:
    """The type that holds every class. Where that is text, the classes are turned into it."""
    kinds = {type(label) for record in records for label in record.get("classes", ())}
    kind: Any = kinds.pop() if len(kinds) == 1 else float if kinds == {int, float} else str
    for record in records:
        if "classes" in record:
            record["classes"] = list(map(kind, record["classes"]))
    return {bool: pl.Boolean, int: pl.Int64, float: pl.Float64, str: pl.String}[kind]
