"""The main call: a regression, optimal cuts on its scores, and an honest account of both."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unioda import _core
from unioda.analyses.analysis import findings
from unioda.analyses.model import Model, Standard
from unioda.analyses.refitting import Recipe, Refitting
from unioda.analyses.streaming.chunks import Reader
from unioda.analyses.streaming.passes import Passes, sample_size
from unioda.analyses.streaming.scoring import hold_out_tenth
from unioda.analyses.streaming.sources import Source, Stream, open_source
from unioda.arrays import Floats
from unioda.classify.performance import Performance, measure
from unioda.classify.rule import Rule, standard_rule
from unioda.classify.search import (
    Best,
    Objective,
    Rows,
    Search,
    make_search,
    needs_order,
    read_found,
)
from unioda.data.cases import named_columns
from unioda.data.columns import Missing, missing_columns
from unioda.data.design import Design, build_design, design_from_spec
from unioda.data.levels import Outcome, encode_outcome
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.result import Regression, fitted
from unioda.resample.executors import Executor
from unioda.resample.results import Significance
from unioda.resample.significance import Permutations, TestOptions, permutation_test
from unioda.resample.validation import HeldOut, Validate, cross_validate, is_holdout, judged
from unioda.runtime import Bar, running

MOST_FOLDED_ROWS = 2_000_000
"""With more, least squares is validated by default as a stream is."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FitOptions:
    """The options of `fit` that bear on its result, checked as far as they can be without data."""

    recipe: Recipe
    test: TestOptions
    objective: Objective = "ess"
    levels: Any = None
    degenerate: bool = False
    min_size: int = 1
    weights: Any = None
    counts: Any = None
    validate: Validate = "auto"

    def __post_init__(self) -> None:
        is_holdout(self.validate)
        needs_order(self.objective, "ascending")

    def search(self, outcome: Outcome) -> Search:
        search = make_search(outcome, self.objective, "ascending", self.degenerate, self.min_size)
        return replace(search, fitted=True)

    @property
    def resamples_to_validate(self) -> bool:
        return self.validate is not None and not is_holdout(self.validate)

    def unstreamable(self) -> str | None:
        """The first option that needs all the rows in memory."""
        recipe, validate = self.recipe, self.validate
        obstacles = {
            f"estimator={recipe.estimator!r}": recipe.estimator != "ols",
            f"select={recipe.select!r}": recipe.select is not None,
            "An array of weights": not isinstance(self.weights, str | None),
            "An array of counts": not isinstance(self.counts, str | None),
            "Cross-validation": self.resamples_to_validate and validate != "auto",
        }
        return next((option for option, applies in obstacles.items() if applies), None)


@public
def fit(
    formula: str,
    data: Source,
    *,
    estimator: str = "ols",
    estimator_options: Mapping[str, Any] | None = None,
    select: str | None = None,
    force: Any = None,
    objective: Objective = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: int = 1,
    weights: Any = None,
    counts: Any = None,
    covariance: str = "auto",
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Model:
    """Regresses an ordered outcome on predictors, and finds the best ascending cuts on the scores.

    The regression, and any choice of predictors, is repeated in every permutation and fold.
    `data` may also be a lazy frame, or a folder, pattern or list of Parquet files. If those are
    large, they are read in a few passes and never held in memory.
    """
    options = FitOptions(
        recipe=Recipe.of(estimator, estimator_options, select, force, covariance, seed),
        test=TestOptions(permutations, stop_after, seed, executor),
        objective=objective,
        levels=levels,
        degenerate=degenerate,
        min_size=min_size,
        weights=weights,
        counts=counts,
        validate=validate,
    )
    extras = [*named_columns(weights, counts), *missing_columns(missing)]
    source = open_source(data, formula, extras, options.unstreamable())
    with running("Fitting", threads, progress) as runner:
        if isinstance(source, Stream):
            return _fit_stream(formula, source, missing, options, runner, progress)
        design = build_design(formula, source, Sampling(weights, counts), missing=missing)
        return fit_design(formula, design, options, runner)


def fit_design(formula: str, design: Design, options: FitOptions, runner: _core.Runner) -> Model:
    """`fit`, from a design in memory."""
    outcome = encode_outcome(design.response, options.levels)
    methods = options.recipe.methods(design)
    procedure = Refitting.of(options.search(outcome), design, outcome, methods, runner)
    regression = procedure.regression
    kept_nothing = options.recipe.select is not None and not regression.terms
    found = _best_rule(procedure, kept_nothing, runner)
    best = read_found(found, outcome, design.weights is not None)
    answers = standard_rule(outcome, best.rule.margin).classify(procedure.rows.scores)
    rounded = measure(outcome, outcome.codes, answers, design.weights, design.counts)
    held_out = None
    if is_holdout(options.validate):
        means = np.average(procedure.chosen_design.x, axis=0, weights=procedure.rows.masses)
        held_out = _hold_out(regression, best.rule, means, options)
    significance = permutation_test(procedure, options.test, runner)
    if options.resamples_to_validate:
        seed, is_plain = int(options.test.seed), not (methods.robust or methods.selector)
        if options.validate == "auto" and is_plain and len(design.x) > MOST_FOLDED_ROWS:
            held_out = hold_out_tenth(design, outcome, procedure.search, seed, runner)
        else:
            held_out = cross_validate(procedure, options.validate, seed, runner)
    if kept_nothing and significance:
        significance = _never_significant(significance)
    model = _model(formula, options, regression, best, rounded, held_out, significance)
    notes = (*design.provenance.notes, *model.notes)
    return replace(model, provenance=design.provenance, notes=notes, procedure=procedure.release())


def _fit_stream(
    formula: str,
    stream: Stream,
    missing: Missing,
    options: FitOptions,
    runner: _core.Runner,
    progress: bool | None,
) -> Model:
    split, seed = options.resamples_to_validate, int(options.test.seed)
    with Bar("Reading", progress) as bar:
        reader = Reader(stream, formula, missing, options.weights, options.counts, bar)
        reader.expected_passes += 5 + split + (options.weights is not None)
        outcome, sizes, rows = reader.survey(options.levels)
        search = options.search(outcome)
        few_rows = reader.collect() if rows <= sample_size(reader.spec) else None
        if few_rows is None:
            passes = Passes(reader, outcome, search, seed, runner)
            streamed = passes.run(sizes, rows, options.recipe.covariance, split=split)
    if few_rows is not None:
        return fit_design(formula, few_rows, options, runner)
    regression, best, held_out = streamed.regression, streamed.best, streamed.held_out
    if is_holdout(options.validate):
        held_out = _hold_out(regression, best.rule, streamed.means, options)
    model = _model(formula, options, regression, best, streamed.rounded, held_out, None)
    notes = [
        f"The data was read in {reader.passes} passes, a chunk at a time. The "
        "regression and the cuts use every row."
    ]
    significance = None
    if options.test.permutations != 0:
        sample = streamed.sample
        sampled, methods = (
            replace(outcome, codes=sample.codes),
            options.recipe.methods(sample.design),
        )
        procedure = Refitting.of(search, sample.design, sampled, methods, runner)
        significance = permutation_test(procedure, options.test, runner)
        assert significance is not None
        significance = replace(significance, subsample=significance.subsample or sample.design.n)
        notes.append(
            f"The test used a random {significance.subsample:,} of the rows, and chance ESS is "
            "for that many."
        )
    return replace(model, significance=significance, notes=(*model.notes, *notes))


def _model(
    formula: str,
    options: FitOptions,
    regression: Regression,
    best: Best,
    rounded: Performance,
    held_out: HeldOut | None,
    significance: Significance | None,
) -> Model:
    outcome = best.rule.outcome
    validation = held_out.validation(outcome) if held_out else None
    gain = held_out.gain(len(outcome.levels)) if held_out else None
    return Model(
        formula=formula,
        estimator=options.recipe.estimator,
        select=options.recipe.select,
        outcome=outcome.name,
        attribute="score",
        objective=options.search(outcome).objective,
        direction="ascending",
        regression=regression,
        rule=replace(best.rule, dropped=regression.dropped),
        training=best.training,
        validation=validation,
        standard=Standard(
            replace(standard_rule(outcome, best.rule.margin), ess=rounded.ess),
            rounded,
            held_out.validation(outcome, standard=True) if held_out else None,
        ),
        gain=judged(gain, held_out.method, significance) if held_out and gain else None,
        significance=significance,
        n=regression.n,
        dropped=regression.dropped,
        notes=findings(outcome, best.training, validation, significance),
    )


def _best_rule(procedure: Refitting, kept_nothing: bool, runner: _core.Runner) -> _core.Found:
    search = replace(procedure.search, degenerate=True) if kept_nothing else procedure.search
    try:
        return _core.best_rule(runner, search, procedure.rows)
    except InputError as error:
        # A robust fit to a rating scale can be flat, and its notes say why.
        raise InputError(" ".join([str(error), *procedure.regression.notes])) from None


def _never_significant(significance: Significance) -> Significance:
    return replace(
        significance, p_value=1.0, p_interval=(1.0, 1.0), exceedances=significance.permutations
    )


def _hold_out(regression: Regression, rule: Rule, means: Floats, options: FitOptions) -> HeldOut:
    """Only weights and counts that are named columns carry over to the hold-out data."""
    data: Any = options.validate
    if isinstance(data, tuple | list):
        raise InputError("Hold-out data for fit() is a file or a frame with the formula's columns.")
    weights, counts = (
        name if isinstance(name, str) else None for name in (options.weights, options.counts)
    )
    design = design_from_spec(regression.spec, data, Sampling(weights, counts), unseen=means)
    scores = fitted(design.x, regression.estimates)
    rows = Rows.of(scores, rule.outcome.encode(design.response), design.weights, design.counts)
    unseen = np.zeros(len(scores), np.bool_)
    for term in design.term_cells():
        unseen |= term.cells < 0
    rounded = standard_rule(rule.outcome, rule.margin).classify(scores)
    return HeldOut.of_holdout(rows, rule.classify(scores), rounded, unseen, design.dropped)
