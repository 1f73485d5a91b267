"""`screen`: one outcome against many attributes.

A screen reads its attributes (`attributes.py`), measures their costs and shares one budget among
them (`plan.py`), and analyses them all on the same permutations (`tally.py`), in tasks that can run
anywhere (`tasks.py`). This module checks the options and turns the results into records.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.attribute import complete, new_cases, read_samples
from unioda.analyses.batch import attributes as reading
from unioda.analyses.batch import bands
from unioda.analyses.batch.groups import Groups, Record, add_adjusted, mark_leaders, read_by
from unioda.analyses.batch.plan import ScreenPlan
from unioda.analyses.batch.tally import ScreenedRule, Tallies
from unioda.analyses.batch.tasks import Group, Screen
from unioda.checks import check_choice, check_whole
from unioda.classify.objectives import ESS, Objective
from unioda.classify.performance import describe_validation
from unioda.classify.rule import Rule
from unioda.classify.search import Direction, Rows, needs_order
from unioda.data.cases import named_columns
from unioda.data.frames import Data, as_series, check_aligned, check_lengths
from unioda.data.levels import encode_outcome
from unioda.data.missing import missing_codes, missing_columns
from unioda.data.provenance import codebook_of
from unioda.data.units import Sampling
from unioda.errors import InputError, option, option_name
from unioda.interface import from_options, public
from unioda.options import AnalysisOptions
from unioda.resample.adjust import FROM_P_VALUES, STEP_DOWN, STOP_AFTER, Adjustment
from unioda.resample.holdout import hold_out
from unioda.resample.options import Resampling
from unioda.runtime import running

MAX_SHARED_PERMUTATIONS = 1_000_000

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
def screen(  # type: ignore[misc]  # It names min_size itself, for a default of its own.
    data: Data,
    outcome: Any,
    attributes: str | Sequence[str] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    direction: Direction = "any",
    categorical: bool | Sequence[str] | None = None,
    samples: Any = None,
    n_bands: int | str | None = None,
    event: Any = None,
    min_size: float | None = None,
    adjust: str | None = STEP_DOWN,
    alpha: float = 0.05,
    **options: Unpack[AnalysisOptions],
) -> pl.DataFrame:
    """Runs `oda` on each attribute (a candidate predictor) within each group of `by`, and adjusts
    the p-values for the number of tests. With `n_bands` or `event`, it runs `bands` instead.

    Each attribute keeps every row in which it is present. The held-out figures of the leaders are
    flattered by their selection: confirm them on new rows.

    Parameters
    ----------
    outcome : str or array
        Each row's class. For bands it may be a measurement, or with `event` a time.
    attributes : str or list of str, optional
        By default, all the columns that have no other role.
    categorical : bool or list of str, optional
        Which attributes have no order: all, none or those named. By default, unordered text.
    n_bands : "auto" or int, optional
        The most bands for each attribute, as in `bands`, whose objectives and directions then
        apply. Each attribute's missing values are left out.
    event : str or array, optional
        The column that is 1 where the time in `outcome` ended in the event, and 0 where it was
        censored.
    min_size : int or float, optional
        The fewest cases in a segment, or below 1 their least share. By default 1, or for bands
        0.05.
    stop_after : int, optional
        The attributes with the smallest p-values get further permutations, which end once this many
        have done as well as the data.
    adjust : str or None
        "westfall-young", "holm", "sidak", "fdr" or None. Except for bands, the first never finds
        less than "holm" does.
    alpha : float
        The level that an adjusted p-value must be able to reach.

    Returns
    -------
    polars.DataFrame
        A row for each attribute in each group. One that cannot be analysed has its reason in
        `error`. An objective other than ESS adds columns of its own name. Bands have `n_bands`,
        `direction`, `value` and `validated_value` in place of the classes and ESS.

    Examples
    --------
    >>> table = unioda.screen("examples/anes96.csv", "vote", ["selfLR", "age", "TVnews"])
    >>> table.filter(table["p_adjusted"] <= 0.05)["attribute"].to_list()
    ['selfLR']
    """
    missing = options["missing"]
    is_bands = n_bands is not None or event is not None
    options["min_size"] = (0.05 if is_bands else 1) if min_size is None else min_size
    sampling = from_options(Sampling, options)
    resampling = from_options(Resampling, options)
    adjustment = _adjustment(adjust, alpha, resampling)
    by = read_by(by, bands.COLUMNS if is_bands else COLUMNS)
    check_aligned(data, outcome, samples, event, *sampling.arrays.values())
    others = [*named_columns(outcome, samples, event), *sampling.columns, *by]
    frame, names, files = reading.open_columns(data, attributes, others, missing, whole=is_bands)

    if not isinstance(outcome, str):
        check_lengths([frame.to_series(), as_series(outcome, "outcome")])
    if is_bands:
        given = {**options, "categorical": categorical, "samples": samples}
        roles = {"outcome": outcome} | ({} if event is None else {"event": event})
        return bands.screen_bands(frame, roles, names, by, n_bands, direction, adjustment, given)
    ordered = needs_order(options["objective"], direction)
    roles = {"outcome": outcome} | ({} if samples is None else {"samples": samples})
    (classes, *grouping), cases = complete(roles, frame, missing, sampling)
    encoded = encode_outcome(classes, options["levels"], ordered=ordered)
    sample_names, sample_codes = read_samples(grouping[0], encoded) if grouping else ([""], None)
    rows = Rows.of(np.zeros(len(classes)), encoded.codes, cases.units, sample_codes)
    settings = {
        "outcome": encoded.take(slice(0)),
        "samples": len(sample_names),
        "categorical": reading.read_categorical(categorical, names),
        "codebook": codebook_of(frame),
        "files": files,
        "direction": direction,
    }
    reader = from_options(reading.AttributeReader, options | settings)
    # This first search refuses a bad option, which is no fault of any one attribute.
    search = reader.search("ascending")
    rows = rows.for_test(search)
    groups = Groups(frame, by, missing)
    columns = [
        reader.read(frame, name) if files is None else reading.ScreenedAttribute(name)
        for name in names
    ]

    with running("Screening", options["threads"], options["progress"]) as runner:
        tests = 1
        if rows.weights is not None:
            tests = _core.Scheme(runner, rows, False).weight_roles(search)
        parts = [
            Group(rows.take(index, rows.units.take(index)), places.astype(np.uint32))
            for index, places in groups.among(cases.rows)
        ]
        job = Screen(reader, columns, parts, frame.height, tests, resampling.executor, runner)
        plan = ScreenPlan(job, resampling)
        job.most_tested = plan.most_tested
        held = None
        if resampling.validation == "holdout":
            usable = [attribute.name for attribute in plan.attributes if attribute.search]
            needed = [encoded.name, *by, *sampling.for_holdout().columns, *usable]
            held = groups.read_holdout(resampling.validate, [*needed, *missing_columns(missing)])
        # A user's splitter names rows by their places, so those must stay.
        if plan.permutations and resampling.validation != "given":
            job.sort_rows(plan.usable)
        tallies = Tallies(job, plan, search.goal, resampling.seed)
        if plan.has_test:
            tallies.refine(adjustment)

    row_cases = reading.cases_by_row(frame, sampling, missing)
    totals = [int(row_cases[members].sum()) for members in groups.rows]
    records = _records(job, plan, tallies, totals, search.goal, cases.provenance.notes)
    for (group, number), rule in tallies.rules.items():
        if held and isinstance(rule, ScreenedRule):
            record = records[group * len(names) + number]
            record |= _validate(job, group, number, rule, held[group], sampling, search.goal)
    add_adjusted(records, adjustment, tallies.joint_p_values(adjustment))
    mark_leaders(records, f"validated_{search.goal.column}", search.goal.sign, alpha)
    types = COLUMNS | {"classes": pl.List(encoded.decode([0]).dtype)}
    return groups.frame(records, types, search.goal)


def _adjustment(adjust: str | None, alpha: float, options: Resampling) -> Adjustment:
    """Returns the adjustment of p-values that the user asked for, after the checks of the options
    that only `screen` needs."""
    if adjust is not None:
        check_choice("adjust", adjust, (STEP_DOWN, *FROM_P_VALUES))
    if options.permutations != "auto":
        subject = f"{option_name('permutations')}, in a screen,"
        check_whole(subject, options.permutations, 0, MAX_SHARED_PERMUTATIONS)
    if options.stop_after is not None and adjust is None:
        name = option_name("stop_after")
        raise InputError(
            f"In a screen, {name} ends the further permutations that an adjustment draws. "
            f"Choose one in {option('adjust')}, or leave {name} out."
        )
    return Adjustment(adjust, alpha, options.stop_after or STOP_AFTER)


def _records(
    job: Screen,
    plan: ScreenPlan,
    tallies: Tallies,
    totals: list[int],
    goal: Objective,
    notes: Sequence[str],
) -> list[Record]:
    """Returns a row of results for each attribute in each group. `totals` has each group's number
    of cases, and `notes` are the notes on the data. Adjusted p-values and figures on hold-out data
    are added later."""
    p_values = tallies.p_values().tolist()
    drawn = tallies.drawn.max(axis=-1).tolist()
    figures = _known(tallies.figures)
    levels = job.reader.outcome.levels
    clustered = job.groups[0].rows.units.clusters is not None
    records = []
    for group, number in np.ndindex(plan.cases.shape):
        attribute = plan.attributes[number]
        record: Record = {"attribute": attribute.name, "notes": [*notes], "error": attribute.error}
        records.append(record)
        if attribute.error is not None:
            continue
        n = int(plan.cases[group, number])
        record |= {"n": n, "dropped": totals[group] - n}
        splitting = plan.splittings[group][number] if plan.splittings else None
        rule = splitting if isinstance(splitting, str) else tallies.rules[group, number]
        if isinstance(rule, str):
            record["error"] = rule
            continue
        record["classes"] = [levels[code] for code in rule.classes]
        record["chance_ess"] = rule.chance_ess
        if attribute.categories is None:
            record["cutpoints"] = rule.cuts
        else:
            record["categories"] = [str(attribute.categories[int(low)]) for low in rule.lows]
        for measure, (training, held_out) in zip((ESS, goal), figures[group][number], strict=True):
            record |= {measure.column: training, f"validated_{measure.column}": held_out}
        if isinstance(splitting, tuple):
            record["validation"] = describe_validation(*splitting[:3], clustered=clustered)
        if plan.has_test:
            record["p_value"] = p_values[group][number]
            record["permutations"] = drawn[group][number]
            record["tested"] = int(tallies.tested[group, number]) or n
    return records


def _known(figures: Any) -> Any:
    """An array of figures as nested lists, with None for a figure that is undefined."""
    return np.where(np.isfinite(figures), np.asarray(figures, object), np.array(None)).tolist()


def _validate(
    job: Screen,
    group: int,
    number: int,
    screened: ScreenedRule,
    frame: pl.DataFrame,
    sampling: Sampling,
    goal: Objective,
) -> Record:
    """Applies one attribute's rule in one group to that group's hold-out `frame`. Returns the
    entries for its row of results: the held-out accuracy, or an `error`."""
    outcome = job.reader.outcome
    missing = job.reader.missing
    ((name, scores, categories, scale, *_),) = job.reader.load([job.attributes[number]])
    classes = tuple(outcome.levels[code] for code in screened.classes)
    codes = tuple(missing_codes(missing, name))
    rule = Rule(outcome, tuple(screened.cuts), classes, scale=scale, missing=codes, attribute=name)
    if categories is not None:
        seen = [categories[int(low)] for low in screened.lows]
        rule = replace(rule, mapping=dict(zip(seen, classes, strict=True)))
    rows, places = job.groups[group]
    scores = np.asarray(scores)[places]
    known = np.flatnonzero(~np.isnan(scores))
    training = Rows(scores[known], rows.codes[known], rows.units.take(known))
    try:
        held = hold_out(new_cases(rule, categories, frame, missing, sampling), training)
    except InputError as error:
        return {"error": f"In the hold-out data: {error}"}
    tables = held.predictions.tables(outcome.values)
    # A level that neither the rule nor these rows have does not count in the figures.
    among = (tables.cases.sum(axis=1) > 0) | np.isin(outcome.levels, classes)
    tables = tables._replace(among=among)
    record = {f"validated_{measure.column}": _known(measure.of(tables)) for measure in (ESS, goal)}
    return record | {"validation": describe_validation("holdout")}
