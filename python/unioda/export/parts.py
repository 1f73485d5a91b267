"""Says which fields of a result are left out of a saved file, and checks that the fields of a
loaded result agree with one another.

When a check runs, the codec has already checked each field's type, and every object nested within
the object at hand. The compiled core trusts the sizes and positions that it is given, so a file
that was edited into nonsense must be refused here.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import singledispatch
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.analysis import Analysis
from unioda.analyses.bands.figures import FIGURES, RANGE_COLUMNS, BandFigures
from unioda.analyses.bands.inputs import BandOutcome
from unioda.analyses.bands.result import Bands
from unioda.analyses.model import Model, Standard
from unioda.analyses.tree.result import SEARCHES, Tree
from unioda.analyses.tree.structure import MAX_DEPTH, Node, Split, Structure, TreeAttribute
from unioda.arrays import Floats
from unioda.classify.chances import Chances
from unioda.classify.forecasts import WHOLE_FIGURES, ScoreDistribution
from unioda.classify.intervals import LEVEL_MEASURES, WHOLE_MEASURES
from unioda.classify.objectives import OBJECTIVES
from unioda.classify.performance import Performance, Validation
from unioda.classify.requirements import BOUNDS, MEASURES
from unioda.classify.rule import Rule
from unioda.data.formula import MAX_ORDER
from unioda.data.levels import Outcome
from unioda.data.provenance import Provenance
from unioda.data.spec import GAP_LEVEL, Term
from unioda.regression.flexible import FlexibleScore, pools_of
from unioda.regression.linear import Aliases, Geometry
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.resample.significance import Significance
from unioda.resample.validation import Gain

SAVED_CLASSES: dict[type, tuple[str, ...]] = {
    Analysis: ("learner",),
    Bands: ("learner",),
    BandFigures: ("curves",),
    BandOutcome: (),
    Rule: ("gaps",),
    Outcome: ("codes",),
    Performance: ("predictions", "training"),
    Regression: ("sample",),
    OrdinalRegression: ("_likelihood",),
    FlexibleScore: ("_design",),
    **dict.fromkeys([Aliases, TreeAttribute, Chances, Gain, Geometry], ()),
    **dict.fromkeys([Provenance, Significance, ScoreDistribution, Standard, Structure], ()),
}
"""Maps each class that a saved file may hold, with its subclasses, to the fields that are not saved
because they hold rows of data. Saving any other class is an error, so that a new holder of rows
cannot slip into a file."""

DIRECTIONS = ("ascending", "descending", "monotone", "any", "given", "categorical")
METHODS = ("folds", "loo", "given", "holdout", "split")
SAMPLING = ("weights", "counts", "clusters", "strata")
SCORERS: dict[str, type] = {
    "logistic": OrdinalRegression,
    "ordinal": OrdinalRegression,
    "flexible": FlexibleScore,
}
"""The class of each estimator whose fit is not saved as a plain `Regression`."""


def expect(condition: object, otherwise: str) -> None:
    """Raises `ValueError` with the message `otherwise` unless the condition holds. The user sees
    that message after "... is damaged:"."""
    if not condition:
        raise ValueError(otherwise)


def _expect_among(choices: Collection[Any], *values: Any) -> None:
    for value in values:
        expect(value in choices, f"{value!r:.40} is not one of {list(choices)}")


def _expect_probabilities(*values: float | None) -> None:
    expect(all(0 <= (value or 0) <= 1 for value in values), "a probability is out of range")


def _expect_shape(values: Floats | None, *shape: int, complete: bool = True) -> None:
    """Raises `ValueError` unless a loaded array has the given `shape` and, if `complete` is true,
    only finite values. None always passes."""
    if values is not None:
        expect(values.shape == shape, "a table has the wrong size")
        expect(not complete or np.isfinite(values).all(), "a number is missing")


def _rises(values: Iterable[float]) -> bool:
    return all(low < high for low, high in pairwise([-np.inf, *values, np.inf]))


def _are_distinct(labels: Collection[Any]) -> bool:
    return len(set(labels)) == len(labels)


def _are_numbers(texts: Iterable[str]) -> bool:
    return all(np.isfinite(float(text)) for text in texts)


@singledispatch
def checked(part: Any) -> Any:
    """Checks one object that has just been read from a saved file, such as a rule or a regression,
    and returns it. Raises `ValueError` if the object's fields contradict one another.

    Each class registers its own check, and this default accepts anything. A check also restores
    what JSON loses: the column types of a frame and the memory layout of a matrix.
    """
    return part


@checked.register
def _outcome(outcome: Outcome) -> Outcome:
    levels = outcome.levels
    expect(len(levels) > 1 and _are_distinct(levels), "the outcome needs distinct levels")
    _expect_shape(outcome.values, len(levels))
    expect(_rises(outcome.values), "the levels' values are out of order")
    expect(len(outcome.declared_codes) in (0, len(outcome.declared)), "labels and codes disagree")
    expect(tuple(outcome.decode(range(len(levels)))) == levels, "levels and their type disagree")
    return outcome


@checked.register
def _rule(rule: Rule) -> Rule:
    cuts = len(rule.cutpoints)
    expect(_rises(rule.cutpoints) and rule.margin >= 0, "the cuts are out of order")
    segments = cuts + 1 if rule.mapping is None else 0
    expect(len(set(rule.classes)) == len(rule.classes) == segments, "cuts and classes disagree")
    predicted = {*rule.classes, *(rule.mapping or {}).values()}
    expect(predicted and predicted <= set(rule.levels), "the classes are not among the levels")
    printed = rule.printed_cutpoints
    expect(len(printed) == cuts and _are_numbers(printed), "the printed cuts are incomplete")
    expect(len(rule.ties) in (0, cuts), "cuts and ties disagree")
    expect(len(rule.scale_codes) in (0, len(rule.mapping or rule.scale)), "a code is missing")
    _expect_among([None, *OBJECTIVES], rule.objective)
    for one in rule.requirements:
        is_known = one.bound in BOUNDS and one.measure in MEASURES and one.level in rule.levels
        expect(is_known and one.code < len(rule.levels), "a requirement is not known")
    return rule


@checked.register
def _term(term: Term) -> Term:
    expect(0 < len(term.factors) == len(term.baselines) <= MAX_ORDER, "a term is incomplete")
    for factor in term.factors:
        if factor.levels is not None or factor.expression.asks_categories:
            levels = () if factor.expression.has_columns else factor.levels or ()
            expect(1 < len(set(levels)) == len(levels), f"{factor.name} needs distinct levels")
        expect(len(factor.codes) in (0, len(factor.categories)), "levels and codes disagree")
        if factor.fill is not None:
            places = range(GAP_LEVEL, len(factor.levels or ()))
            expect(type(factor.fill) is int and factor.fill in places, "a gap has no level")
    return term


@checked.register
def _significance(test: Significance) -> Significance:
    _expect_probabilities(test.p_value, *test.p_interval, test.attainable)
    _expect_shape(test.null_ess, test.null_ess.size, complete=False)
    return test


@checked.register
def _regression(fit: Regression) -> Regression:
    width = len(fit.spec.columns)
    _expect_shape(fit.estimates, width)
    # Reports and predictions square these two.
    expect(abs(fit.r or 0) < 2 and abs(fit.see or 0) < 1e154, "R or the SEE is out of range")
    for by_column in fit.std_errors, fit.std_estimates, fit.dfs:
        _expect_shape(by_column, width, complete=False)
    _expect_shape(fit.bounds, width, 2, complete=False)
    _expect_shape(fit.term_dfs, len(fit.spec.terms), complete=False)
    if fit.aliases:
        _expect_shape(fit.aliases.vectors, width, len(fit.collinear))
        _expect_shape(fit.aliases.sizes, width)
    if (geometry := fit.geometry) is None:
        return fit
    size = len(geometry.kept)
    expect(_rises([*geometry.kept, width]), "the kept columns are not among the design's")
    # The core takes the triangle in Fortran order. JSON also loses the shape of an empty one.
    upper = np.asfortranarray(geometry.upper.reshape(size, size))
    _expect_shape(upper, size, size)
    _expect_shape(geometry.shift, size)
    _expect_shape(geometry.effects, size)
    expect(upper.diagonal().all() and geometry.mean_weight > 0, "the design is singular")
    spread = geometry.spread.reshape(size, size)
    return replace(fit, geometry=replace(geometry, upper=upper, spread=spread))


@checked.register
def _ordinal(fit: OrdinalRegression) -> Regression:
    thresholds = fit.thresholds.select("level", pl.col("estimate", "std_error").cast(pl.Float64))
    expect(_rises(thresholds["estimate"]), "the thresholds do not rise")
    _expect_probabilities(*fit.proportional_odds["p_value"])
    return _regression(replace(fit, thresholds=thresholds))


@checked.register
def _flexible(fit: FlexibleScore) -> FlexibleScore:
    expect(fit.parts["basis"].get("pools", []) == pools_of(fit.spec), "the categories disagree")
    score = fit.score_rows(np.zeros((1, len(fit.spec.columns))))
    expect(np.isfinite(score).all(), "it gives no score")
    expect(fit.effects["expected"].is_finite().all(), "an effect is not a number")
    return fit


def _check_tables(tables: Performance, outcome: Outcome) -> None:
    """Checks confusion tables and their intervals against the outcome that they classify."""
    size = len(outcome.levels)
    expect(tables.levels == outcome.levels and len(tables.values) in (0, size), "levels disagree")
    for table in tables.confusion, tables.unweighted.confusion:
        _expect_shape(table, size, size)
        with np.errstate(over="ignore"):
            expect(table.min() >= 0 and 0 < table.sum() < np.inf, "a table has impossible counts")
    measures = len(WHOLE_MEASURES) + size * len(LEVEL_MEASURES)
    _expect_shape(tables.limits, measures, 2, complete=False)
    expect(tables.leaves != 0, "a tree has no leaves")
    if isinstance(tables, Validation):
        _expect_among(METHODS, tables.method)
        _expect_probabilities(tables.fisher_p)


@checked.register
def _analysis(analysis: Analysis) -> Analysis:
    size = len(analysis.rule.levels)
    for tables in analysis.training, analysis.validation, *(analysis.samples or {}).values():
        if tables:
            _check_tables(tables, analysis.rule.outcome)
    _expect_among(OBJECTIVES, analysis.objective)
    _expect_among(DIRECTIONS, analysis.direction)
    _expect_among(SAMPLING, *analysis.sampling)
    _expect_shape(analysis.gains, size, size)
    if chances := analysis._chances:
        _expect_among(("score", "prediction"), chances.basis)
        expect(chances.knots.ndim == 1 and _rises(chances.knots), "the knots do not rise")
        _expect_shape(chances.logits, len(chances.knots), size)
    events = len(analysis.training.event_levels)
    for name, rows in (analysis._internal_figures or {}).items():
        _expect_shape(rows, 1 if name in WHOLE_FIGURES else events, 3, complete=False)
    return analysis


@checked.register
def _distribution(scores: ScoreDistribution) -> ScoreDistribution:
    expect(scores.edges.ndim == 1 and _rises(scores.edges), "the ranges of scores do not rise")
    _expect_shape(scores.shares, len(scores.edges) + 1)
    _expect_probabilities(*scores.shares)
    return scores


@checked.register
def _model(model: Model) -> Analysis:
    fit, standard, levels = model.regression, model.standard, model.rule.levels
    expect(type(model.validation) is type(standard.validation), "a validation is missing")
    expect(standard.rule.levels == levels, "the two rules have different levels")
    for tables in filter(None, [standard.training, standard.validation]):
        _check_tables(tables, model.rule.outcome)
    for rule in model.rule, standard.rule:
        expect(not (rule.mapping or rule.scale), "a model's rule has categories")
    expect(type(fit) is SCORERS.get(model.estimator, Regression), "the estimators disagree")
    if model.gain:
        _expect_among(OBJECTIVES, model.gain.measure)
    if isinstance(fit, Regression):
        printed = model.printed_estimates
        expect(len(printed) == len(fit.estimates) and _are_numbers(printed), "an estimate is lost")
    if isinstance(fit, OrdinalRegression):
        expect(fit.thresholds.height == len(levels) - 1, "thresholds and levels disagree")
    if isinstance(fit, FlexibleScore):
        expect(len(fit.parts["values"]) == len(levels), "the score and the levels disagree")
    return _analysis(model)


@checked.register
def _attribute(attribute: TreeAttribute) -> TreeAttribute:
    labels = attribute.labels
    expect(len(attribute.codes) in (0, len(labels)), "labels and codes disagree")
    expect(_are_distinct(labels) and (labels or not attribute.categorical), "a category is lost")
    _expect_among([None] if labels else [None, "local", "zoned"], attribute.dates)
    return attribute


def _check_split(split: Split, attribute: TreeAttribute) -> None:
    _expect_among((None, 0, 1), split.missing)
    if attribute.categorical:
        is_valid = split.cut is None and len(split.among or ()) == len(attribute.labels)
    elif split.cut is None:
        is_valid = split.among is None and split.missing is not None
    else:
        below, above = split.gap or (0, 0)
        is_valid = split.among is None and below <= split.cut < above
    expect(is_valid, "a split and its attribute disagree")


def _check_nodes(root: Node, attributes: tuple[TreeAttribute, ...], levels: int) -> None:
    for number, node in root.numbered():
        expect(number < 2 ** (MAX_DEPTH + 1), "the tree is too deep")
        expect(node.level < len(node.weights) == len(node.cases) == levels, "a node lacks a level")
        has_weight = min(node.weights) >= 0 and 0 < sum(node.weights) < 1e300
        expect(has_weight and 0 < max(node.cases) <= 2**53, "a node has impossible counts")
        expect(len(node.branches) == (2 if node.split else 0), "a split and its branches disagree")
        _expect_probabilities(node.p_value)
        if node.split:
            _check_split(node.split, attributes[node.split.attribute])


@checked.register
def _tree(tree: Tree) -> Analysis:
    structure, levels = tree.structure, tree.rule.levels
    for root in *(member.root for member in structure.family), *structure.stages:
        _check_nodes(root, structure.attributes, len(levels))
    leaves = {number: levels[leaf.level] for number, leaf in structure.root.leaves.items()}
    expect(tree.rule.mapping == leaves, "the leaves and their levels disagree")
    _expect_among(SEARCHES, tree.search)
    _expect_among((None, "root", "search"), tree.test)
    _expect_probabilities(tree.alpha)
    _expect_shape(tree._leaf_limits, len(leaves), 2, complete=False)
    return _analysis(tree)


@checked.register
def _band_figures(figures: BandFigures) -> BandFigures:
    outcome = figures.outcome
    _expect_among(FIGURES, outcome.kind)
    _expect_among(("variance", "iv"), figures.objective)
    expect((outcome.kind == "survival") == bool(outcome.event), "the event is not named")
    names = (*RANGE_COLUMNS, *FIGURES[outcome.kind])
    types = {name: pl.Int64 if name in ("band", "n", "events") else pl.Float64 for name in names}
    table = figures.bands.select(names).cast(types)  # type: ignore[arg-type]
    numbers = table["band"].to_list()
    cuts = figures.rule.cutpoints
    expect(len(figures.rule.levels) == len(cuts) + 2, "bands and cuts disagree")
    expect(numbers in [[*range(1, len(cuts) + end)] for end in (2, 3)], "a band is missing")
    return replace(figures, bands=table)


@checked.register
def _bands(bands: Bands) -> Bands:
    cuts = bands.cutpoints
    expect(cuts == tuple(bands.banding.cuts) == bands.training.rule.cutpoints, "the cuts disagree")
    expect(len(bands.banding.means) == len(cuts) + 1, "bands and cuts disagree")
    _expect_among(DIRECTIONS[:3], bands.search.direction)
    _expect_among(SAMPLING, *bands.sampling)
    return bands
