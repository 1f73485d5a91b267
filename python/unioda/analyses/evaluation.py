"""The method `evaluate` of whatever predicts: how well it does on new rows, as a whole or by
group."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.analysis import Analysis, classify_scores
from unioda.analyses.bands.figures import BandFigures, describe
from unioda.analyses.bands.result import Bands
from unioda.analyses.batch.groups import Groups, read_by
from unioda.analyses.model import Model
from unioda.analyses.tree.result import Tree
from unioda.arrays import Codes, Floats, Ints, Numbers
from unioda.classify.chances import attribute_scores, calibration
from unioda.classify.forecasts import FORECAST_MEASURES, WHOLE_FIGURES, Figures
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import BATCH_ROWS, evaluate_result, predict_in_batches
from unioda.classify.roc import MEASURES as ROC_MEASURES
from unioda.classify.roc import MOST_LEVELS, direction_of
from unioda.classify.rule import Rule
from unioda.classify.search import Rows
from unioda.data.cases import Cases, check_source, complete_cases
from unioda.data.columns import keep, null_rows, present
from unioda.data.frames import Data, as_frame, check_aligned
from unioda.data.missing import Missing, apply_missing, missing_codes, missing_columns
from unioda.data.provenance import NO_PROVENANCE, Origin, Provenance, codebook_of, row_order
from unioda.data.spec import labels
from unioda.data.units import Sampling, Units
from unioda.errors import InputError, option
from unioda.interface import from_options
from unioda.presentable import Presentable
from unioda.regression.plain import defined, number_frame, plain, plain_fields
from unioda.runtime import running

MOST_GROUPS = 10_000
ENDS = ("", "_lower", "_upper")
"""The endings of the three columns that a measure has in a table of groups."""
TRAINING_AGAIN = (
    "These rows are classified exactly as the training rows were. If they are the same rows, the "
    "figures are optimistic and the intervals do not hold."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Performance):
    """The `Performance` of a fitted rule on new rows, from its method `evaluate`. `table()` has
    every figure, beside that of the rule's own (internal) validation.

    Attributes
    ----------
    source : Rule or Analysis
        What made the predictions.
    outcome : str
        The name of the outcome.
    n : int
        The cases used.

    Examples
    --------
    >>> survey = unioda.read("examples/anes96.csv")
    >>> model = unioda.oda("selfLR", "vote", data=survey[::2], permutations=0)
    >>> result = model.evaluate(survey[1::2])
    >>> result.n, round(result.roc().auc, 2), result.shift < 0.1
    (472, 0.86, True)
    """

    source: Rule | Analysis
    external: Figures
    """The `key_figures` of these rows, and the shift of their scores."""
    _notes: tuple[str, ...]

    @property
    def n(self) -> int:
        return round(float(self.unweighted.totals.sum()))

    @property
    def outcome(self) -> str:
        return self.source._outcome.name

    @property
    def shift(self) -> float | None:
        return defined(self.external["shift"][0, 0])

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._notes, *super().notes)

    @property
    def forecast_figures(self) -> Figures:
        return self.external

    def calibration(self) -> pl.DataFrame:
        """Returns a table that compares the predicted probabilities with how often each level
        occurred in these rows.

        Returns
        -------
        polars.DataFrame
            As from `Analysis.calibration`.

        Examples
        --------
        >>> survey = unioda.read("examples/anes96.csv")
        >>> model = unioda.oda("selfLR", "vote", data=survey[::2], permutations=0)
        >>> model.evaluate(survey[1::2]).calibration().columns
        ['level', 'predicted', 'observed', 'lower', 'upper']
        """
        if self.predictions is None or (chances := self.predictions.chances) is None:
            raise InputError("There are no probabilities to check. Evaluate a result of oda().")
        return calibration(chances, chances, self.predictions, self.levels)

    def to_dict(self) -> dict[str, Any]:
        names = ("n", "brier", "calibration_slope", "observed_expected", "shift", "net_benefit")
        return super().to_dict() | plain_fields(self, *names, "external")


@dataclass(frozen=True, eq=False)
class NewRows:
    """New rows that have an outcome and a prediction, ready to be evaluated."""

    source: Rule | Analysis
    rule: Rule
    rows: Rows
    provenance: Provenance = NO_PROVENANCE
    notes: tuple[str, ...] = ()
    origin: Origin | None = None
    stratum_sizes: Floats | None = None

    def evaluation(self) -> Evaluation:
        rows = self.rows
        result = self.source if isinstance(self.source, Analysis) else None
        has_events = len(self.rule.levels) <= MOST_LEVELS
        predicted = classify_scores(self.rule, rows.scores)
        chances = result.probabilities(rows.scores, predicted) if result and has_events else None
        scores: Floats | None = rows.scores
        if not direction_of(self.rule):
            scores = None if chances is None else chances @ np.arange(len(self.rule.levels))
        predictions = Predictions(
            rows.codes,
            predicted,
            rows.units,
            scores,
            rule=self.rule,
            chances=chances,
            origin=self.origin,
            stratum_sizes=self.stratum_sizes,
        )
        measured = Performance.of_predictions(
            self.rule.outcome, predictions, predictions=predictions
        )
        trained = result and result.score_distribution
        shift = trained.shift(rows.scores, rows.units.masses, rows.n) if trained else None
        figures = measured.key_figures(measured.roc() if has_events else None)
        notes = self.notes
        if result and np.array_equal(measured.confusion, result.training.confusion):
            notes += (TRAINING_AGAIN,)
        return Evaluation(
            **{
                name: getattr(measured, name) for name in ("levels", "values", "confusion", "cases")
            },
            dropped=self.provenance.dropped,
            provenance=self.provenance,
            predictions=predictions,
            leaves=result.training.leaves if result else None,
            source=self.source,
            external=figures | {"shift": np.array([[shift, None, None]], np.float64)},
            _notes=notes,
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupEvaluation(Presentable):
    """How well a fitted rule does in each group of some new rows, from `evaluate(data, by=...)`.

    `table()` has a row for each group, with every figure and its 95% limits. With more than two
    levels, `table("levels")` has the figures for each "this level or above". `plot()` draws a
    forest plot, and takes a `measure` and a `level`.

    Attributes
    ----------
    by : tuple of str
        The columns that define the groups.
    groups : dict
        The `Evaluation` of each group, by its value, or by a tuple of values for several columns.
        It is None for a group that has no complete row.
    overall : Evaluation
        All the groups together.
    provenance : Provenance
        The cases that were dropped, by variable.
    notes : tuple of str
        Sentences on whatever is left out.

    Examples
    --------
    >>> survey = unioda.read("examples/anes96.csv")
    >>> model = unioda.oda("selfLR", "vote", data=survey[::2], permutations=0)
    >>> result = model.evaluate(survey[1::2], by="educ")
    >>> result.table().height, result.groups[7].n
    (7, 62)
    """

    groups: dict[Any, Evaluation | None]
    _keys: list[pl.Series]
    _new: NewRows

    by = property(lambda self: tuple(key.name for key in self._keys))
    provenance = property(lambda self: self._new.provenance)
    notes = property(lambda self: self._new.notes)

    @cached_property
    def overall(self) -> Evaluation:
        return self._new.evaluation()

    def frame(self, by_level: bool = False) -> pl.DataFrame:
        """Returns the figures with a row for each group or, if `by_level`, for each group and
        event. With two levels there is one event, and the first form has its figures too."""
        known = next(filter(None, self.groups.values()))
        events = known.event_levels
        repeats = len(events) if by_level else 1
        sizes = [group.n if group else 0 for group in self.groups.values()]
        columns = {key.name: key for key in self._keys} | {"n": np.array(sizes)}
        places = np.arange(len(sizes)).repeat(repeats)
        columns = {name: values[places] for name, values in columns.items()}
        if by_level:
            columns["level"] = events[np.tile(np.arange(repeats), len(sizes))]
        for name, example in known.external.items():
            if (name not in WHOLE_FIGURES) == by_level or (len(events) == 1 and not by_level):
                groups = self.groups.values()
                parts = [one.external[name] if one else example * np.nan for one in groups]
                names = [name + end for end in ENDS[: 1 if name == "shift" else None]]
                columns |= dict(zip(names, np.vstack(parts).T, strict=False))
        return number_frame(columns)

    def to_dict(self) -> dict[str, Any]:
        tables = {"groups": plain(self.frame()), "levels": plain(self.frame(by_level=True))}
        return plain_fields(self, "by", "provenance", "notes") | tables


def saved_missing(result: Any, further: Missing = None) -> dict[str, list[Any]]:
    """Returns, for each column that a result reads, the codes for no answer that it was fitted with
    and any `further` ones."""
    saved: Any
    if isinstance(result, Model):
        saved = result.regression.spec.missing
    elif isinstance(result, Tree):
        saved = {attribute.name: attribute.missing for attribute in result.structure.attributes}
    else:
        rule = result if isinstance(result, Rule) else result.rule
        saved = {rule.attribute: rule.missing}
        saved |= result.outcome.missing if isinstance(result, Bands) else {}
    names = [*chain(*_columns(result)), *missing_columns(further)]
    codes = {name: [*missing_codes(saved, name), *missing_codes(further, name)] for name in names}
    return {name: listed for name, listed in codes.items() if listed}


def _columns(source: Rule | Analysis | Bands) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the names of the columns behind a result's outcome, and those of its predictors."""
    if isinstance(source, Model):
        return source.regression.spec.response.variables, source.variables
    if isinstance(source, Bands):
        return tuple(source.outcome.columns), source.variables
    predictors = (source.attribute,) if isinstance(source, Rule) else source.variables
    return (source._outcome.name,), predictors


@evaluate_result.register
def _evaluate(
    source: Rule | Analysis, data: Data, by: Any, unseen: str, options: Mapping[str, Any]
) -> Evaluation | GroupEvaluation:
    measures = (*WHOLE_FIGURES, *ROC_MEASURES, *FORECAST_MEASURES)
    by = read_by(by, ["n", "level", *(name + end for name in measures for end in ENDS)])
    frame, sampling, inherited = _read(source, data, by, options)
    rule = source if isinstance(source, Rule) else source.rule
    if isinstance(source, Tree) and rule.mapping:
        # A tree's score is the position of a row's leaf in the order of the leaves' numbers.
        rule = replace(rule, mapping=dict(sorted(rule.mapping.items())))
    outcomes, predictors = _columns(source)

    if isinstance(source, Rule):
        scores = attribute_scores(rule, frame[rule.attribute], unseen)
    else:
        parts = frame.lazy() if frame.height > BATCH_ROWS else frame
        scores = predict_in_batches(
            parts, predictors, lambda part: pl.Series(source._scores(part, unseen))
        ).to_numpy()
    cases = _scored_cases(frame, outcomes, predictors, scores, sampling)
    cases.units.check_clusters()
    if isinstance(source, Model):
        columns = {name: frame[name] for name in outcomes}
        actual = labels(source.regression.spec.response, columns, cases.rows)
    else:
        actual = keep(frame[outcomes[0]], cases.rows)
    scores = scores if cases.rows is None else scores[cases.rows]
    rows = Rows.of(scores, rule.outcome.encode(actual), cases.units)
    notes = (*cases.provenance.notes, *_notes(source, inherited))
    origin = Origin(cases.rows, row_order(frame, data), predictors)
    new = NewRows(source, rule, rows, cases.provenance, notes, origin)
    if not by:
        return new.evaluation()
    groups, numbers, units = _subpopulations(frame, by, cases, sampling, options["missing"])
    with running("Evaluating", options["threads"], options["progress"]) as runner:
        evaluations = list(_by_group(new, units, numbers, groups.size, runner))
    keys = groups.keys[0] if len(by) == 1 else zip(*groups.keys, strict=True)
    by_key = dict(zip(keys, evaluations, strict=True))
    return GroupEvaluation(groups=by_key, _keys=groups.keys, _new=new)


@evaluate_result.register
def _evaluate_bands(
    source: Bands, data: Data, by: Any, unseen: str, options: Mapping[str, Any]
) -> BandFigures:
    by = read_by(by, source.training.bands.columns)
    frame, sampling, _ = _read(source, data, by, options)
    new, cases = source.read_new(frame, sampling, None, unseen)
    with running("Evaluating", options["threads"], options["progress"]) as runner:
        figures = source.figures_of(new, cases, "new rows", runner)
        if not by:
            return figures
        groups, _, units = _subpopulations(frame, by, cases, sampling, options["missing"])
        new = new._replace(rows=replace(new.rows, units=units))
        tables = []
        for number, (index, _) in enumerate(groups.among(cases.rows)):
            if len(index):
                sizes = units.sizes_around(index)
                table = describe(source.rule, new.take(index), source.outcome, runner, sizes)[0]
                keys = [keep(key, np.full(table.height, number)) for key in groups.keys]
                tables.append(pl.DataFrame([*keys, *table]))
    return replace(figures, bands=pl.concat(tables), curves=None)


def _subpopulations(
    frame: pl.DataFrame, by: list[str], cases: Cases, sampling: Sampling, missing: Missing
) -> tuple[Groups, Numbers, Units]:
    """Returns the groups of the columns `by`, the group of each of the `cases`, and the design of
    which each group is a subpopulation."""
    groups = Groups(frame, by, missing)
    if groups.size > MOST_GROUPS:
        raise InputError(
            f"{option('by')} gives {groups.size:,} groups, and the limit is {MOST_GROUPS:,}. "
            "Merge some, as by turning dates into months."
        )
    # A group that is one cluster cannot show how clusters vary, so its figures are for that cluster
    # alone. The overall figures still allow for the clusters.
    units = cases.units
    units = replace(units, clusters=None) if sampling.names.get("clusters") in by else units
    return groups, groups.numbers if cases.rows is None else groups.numbers[cases.rows], units


def _scored_cases(
    frame: pl.DataFrame,
    outcomes: Sequence[str],
    predictors: Sequence[str],
    scores: Floats,
    sampling: Sampling,
) -> Cases:
    """Finds the rows that have an outcome and a score. A row without a score counts against a
    predictor that it lacks, if no row has a score without that predictor."""
    variables = [frame[name] for name in (*outcomes, *predictors)]
    variables.append(pl.Series("a value that could not be scored", scores))
    needed = [*outcomes, variables[-1].name]
    if (is_scored := present(variables[-1])) is not None:
        needed += [name for name in predictors if not is_scored[null_rows(frame[name])].any()]
    return complete_cases(variables, frame, sampling, needed=needed)


def _by_group(
    new: NewRows, units: Units, numbers: Numbers, size: int, runner: _core.Runner
) -> Iterator[Evaluation | None]:
    """Yields the evaluation of each of `size` groups, as a subpopulation of the design `units`.
    `numbers` has the group of each new row. A group without rows gets None."""
    columns: list[Any]
    # Rows in order of their scores are quicker to classify, to rank and to look up.
    *columns, sizes = _core.sort_within_groups(
        runner, new.rows.scores, new.rows.codes, numbers, size
    )

    def evaluate(index: Ints, scores: Floats, codes: Codes) -> Evaluation | None:
        rows = Rows(scores, codes, units.take(index))
        group = NewRows(new.source, new.rule, rows, stratum_sizes=units.sizes_around(index))
        return group.evaluation() if len(index) else None

    parts = (np.split(column, np.cumsum(sizes)[:-1]) for column in columns)
    # The loops over a group's rows release the GIL, so threads can share the groups.
    with ThreadPoolExecutor(runner.threads or os.cpu_count()) as pool:
        for done, evaluation in enumerate(pool.map(evaluate, *parts), 1):
            yield evaluation
            if runner.report:
                runner.report(done, size)


def _read(
    source: Rule | Analysis | Bands, data: Data, by: list[str], options: Mapping[str, Any]
) -> tuple[pl.DataFrame, Sampling, dict[str, Any]]:
    """Reads the columns that an evaluation needs, with null for their missing codes. Returns them,
    the sampling options, and those of the options that come from the training data."""
    trained = {} if isinstance(source, Rule) else source.sampling
    inherited = {role: name for role, name in trained.items() if options[role] is None}
    given = from_options(Sampling, {**options, **inherited}).given
    sampling = Sampling(**{role: value for role, value in given.items() if value is not False})
    check_aligned(data, *sampling.arrays.values())
    missing = saved_missing(source, options["missing"])
    names = [*chain(*_columns(source)), *by, *missing, *sampling.columns]
    try:
        frame = as_frame(data, names, missing=missing)
    except InputError as error:
        for role, name in inherited.items():
            if f"no column {name!r}" in str(error):
                raise InputError(
                    f"The rule was fitted with {role} from {name!r}, which these rows lack. Name "
                    f"their own in {option(role)}, or pass "
                    f"{option(role, 'none', python=f'{role}=False')} if they have none."
                ) from error
        raise
    frame = codebook_of(frame).attach(pl.DataFrame([apply_missing(one, missing) for one in frame]))
    check_source(frame, sampling, None)
    return frame, sampling, inherited


def _notes(source: Rule | Analysis, inherited: Mapping[str, Any]) -> Iterator[str]:
    """Yields sentences on the figures that an evaluation lacks, and why."""
    if isinstance(source, Rule):
        yield "A bare rule has no probabilities or training scores, so no calibration or shift."
        return
    if len(source.rule.levels) > MOST_LEVELS:
        yield f"With over {MOST_LEVELS} levels, there are no figures for each level or above."
    elif source.learner is None and source.chances.basis == "prediction":
        yield (
            "The rule was streamed or saved by release 0.1.0, so its probabilities follow from the "
            "predicted level alone. The calibration figures describe those."
        )
    if source.score_distribution is None:
        yield (
            "The rule was saved before release 0.3.0, without a summary of its training scores or "
            "its held-out AUC, so the shift is unknown. Fit and save it again to get them."
        )
    for role, name in inherited.items():
        if name is None:
            yield f"The rule was fitted with an array of {role}, and these rows were given none."
