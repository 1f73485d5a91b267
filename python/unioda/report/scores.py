"""The parts of a model's summary and report that describe the fit behind its scores, and the
printed forms of those fits by themselves.

The fit is a linear regression, an ordinal logit, a flexible score or a scikit-learn estimator.
`wording`, `in_summary` and `in_details` each have a branch for every kind.
"""

from dataclasses import dataclass, replace
from itertools import starmap

import polars as pl

from unioda.analyses.model import Model
from unioda.data.formula import INTERCEPT
from unioda.regression.flexible import FlexibleScore
from unioda.regression.foreign import INNER_FOLDS, ForeignScore
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.report import blocks, cells, journal, regression
from unioda.report.blocks import Heading, Layout, Table, TableColumn
from unioda.report.glossary import entries

ALPHA = 0.05
MOST_TERMS = 30
"""An equation with more terms than this is given as a table."""
ESTIMATORS = {
    "ols": "least squares",
    "theil_sen": "the Theil-Sen method",
    "winsorized": "Winsorized correlation",
    "lad": "least absolute values",
    "lts": "least trimmed squares",
    "lta": "least trimmed absolute values",
    "lms": "least median of squares",
    "huber": "Huber's M-estimator",
    "bisquare": "the bisquare M-estimator",
    "mm": "the MM-estimator",
    "adjusted_m": "the adjusted M-estimator",
    "deepest": "deepest regression",
}
FLEXIBLE_METHOD = (
    "a multinomial logit with a curve for each predictor and products of the strongest, "
    "penalised by marginal likelihood and read as one score"
)
OUT_OF_FOLD = (
    f"The cuts and the training figures use scores from {INNER_FOLDS} inner folds, each scored by "
    "a fit to the others. New rows are scored by a fit to all the rows."
)
BOX_TYPE = (
    "Brunner, E., Dette, H., & Munk, A. (1997). Box-type approximations in nonparametric factorial "
    "designs. Journal of the American Statistical Association, 92, 1494-1502."
)


@dataclass
class ScoreWording:
    """The phrases with which a model's summary and methods paragraph describe its score."""

    method: str
    """The name of the fitting method, such as "least squares", to follow the words "fitted by"."""
    noun: str
    """What the fit is called, such as "regression"."""
    standard: str = "rounding"
    """The name of the baseline rule that the optimised cuts are compared with, to follow the words
    "a gain over"."""
    standard_rule: str = "The standard rule assigns each score to the nearest level."
    errors: str = ""
    """Sentences on the standard errors, for the methods paragraph."""
    test: str = ""
    """A sentence with the regression's F test, to stand beside the permutation test."""
    source: str = ""
    """The reference that `errors` cites, if any."""


def wording(model: Model) -> ScoreWording:
    """The phrases that describe the fit which gave a model its scores."""
    fit: object = model.regression
    if isinstance(fit, FlexibleScore):
        return ScoreWording(FLEXIBLE_METHOD, "flexible score")
    if isinstance(fit, ForeignScore):
        method = f"{fit.estimator}, with cuts on {INNER_FOLDS}-fold out-of-fold scores"
        return ScoreWording(method, fit.estimator)
    assert isinstance(fit, Regression)
    if isinstance(fit, OrdinalRegression):
        noun = journal.logit_name(fit)
        words = ScoreWording(noun.replace("ordinal", "the proportional-odds"), noun)
        words.standard = "the most probable level"
        words.standard_rule = "The standard rule assigns each case to its most probable level."
    else:
        words = ScoreWording(ESTIMATORS.get(model.estimator, model.estimator), "regression")
        words.standard_rule = "Standard regression assigns each fitted score to the nearest level."
    if model.select is not None:
        selections = {"best_subsets": "best subsets", "stepwise": "stepwise selection"}
        words.method += f", with terms chosen by {selections.get(model.select, model.select)}"
    if fit.covariance:
        words.errors = journal.errors(fit).replace("Errors", "The coefficients' standard errors", 1)
    if fit.f is not None:
        words.errors += f" {journal.f_kind(fit)}"
        words.source = "" if fit.term_dfs is None else BOX_TYPE
        # After a selection the regression's p takes no account of the search, and would mislead.
        if not fit.selection:
            f = cells.unbroken(f"{journal.f_name(fit, *journal.overall_df(fit))} = {fit.f:.2f}")
            words.test = "The regression's own test, which is often more powerful if the relation "
            words.test += f"is linear, gives {f}, {cells.p_equals(fit.p_value)}."
    return words


def in_summary(model: Model) -> Layout:
    """Yields the paragraphs and tables that describe a model's score in its printed summary, above
    the table of cuts."""
    match model.regression:
        case FlexibleScore() as fit:
            yield _importance(fit, main=False)
        case ForeignScore():
            yield OUT_OF_FOLD
        case OrdinalRegression() as fit:
            yield from _equation(model)
            yield replace(_odds_ratios(fit), main=False)
            yield _proportional_odds(fit)
        case Regression() as fit:
            yield from _equation(model)
            line = next(regression.fit_lines(fit), "")
            yield f"Fitted by {wording(model).method}{line and f': {line}'}."
            yield regression.f_note(fit)


def in_details(model: Model) -> Layout:
    """Yields the further paragraphs and tables on a model's score that its full report has beyond
    the summary."""
    fit = model.regression
    if isinstance(fit, OrdinalRegression):
        yield from blocks.details(fit)
        yield from _equation_table(model)
    elif isinstance(fit, Regression):
        yield regression.coefficients(fit)
        yield from regression.fit_lines(fit)
        yield from _equation_table(model)
        yield journal.coefficients(fit)
        yield from journal.descriptives(fit)


def _printed_terms(model: Model) -> dict[str, str]:
    """The printed coefficient of each design column, by name, unless the coefficient is zero."""
    pairs = zip(model.regression.spec.columns, model.printed_estimates, strict=True)
    return {name: text for name, text in pairs if float(text)}


def _definitions(model: Model) -> list[str]:
    """A line that defines each derived column of the score's equation."""
    return [f"where {name} = {text}" for name, text in model.regression.spec.definitions.items()]


def _equation(model: Model) -> list[str]:
    """The equation of a model's score, as lines of text.

    Together with the printed cuts, it classifies every training row as the model does.
    """
    terms = _printed_terms(model)
    if len(terms) > MOST_TERMS:
        return [f"The equation has {len(terms):,} terms, which table('equation') lists."]
    words: list[str] = []
    for name, text in terms.items():
        signed = f"{'-' if text.startswith('-') else '+'} {text.lstrip('-')}" if words else text
        words.append(cells.unbroken(signed) + ("" if name == INTERCEPT else cells.NO_BREAK + name))
    return [f"score = {' '.join(words) or 0}", *_definitions(model)]


def _equation_table(model: Model) -> Layout:
    """The equation of a model's score as a table, if it has too many terms for the summary."""
    if len(terms := _printed_terms(model)) > MOST_TERMS:
        frame = pl.DataFrame({"term": list(terms), "estimate": list(map(float, terms.values()))})
        columns = [TableColumn("Term", list(terms), cells.label)]
        columns.append(TableColumn("Times", list(terms.values())))
        yield Table("equation", "The equation of the score", frame, columns)
        yield from _definitions(model)


def _odds_ratios(fit: OrdinalRegression) -> Table:
    """The table of an ordinal logit's coefficients, with odds ratios and their intervals."""
    frame = fit.coefficients
    shown = entries("term", "estimate", "std_error")
    if fit.dfs is not None:
        shown["df"] = ("df", cells.degrees)
    columns = [TableColumn(header, frame[key], show) for key, (header, show) in shown.items()]
    ratios = frame.select("odds_ratio", "odds_lower", "odds_upper").rows()
    columns.append(TableColumn("Odds ratio (95% CI)", list(starmap(cells.ratio_interval, ratios))))
    columns.append(TableColumn("p", frame["p_value"], cells.p_value))
    note = f"An odds ratio above 1 favours higher levels. {journal.errors(fit)}"
    if fit.selection:
        note += " The terms were chosen on these rows, and the p-values make no allowance for that."
    return Table("coefficients", "Coefficients", frame, columns, note, main=True, reported=False)


def _proportional_odds(fit: OrdinalRegression) -> str:
    """Sentences on whether an ordinal logit's odds are proportional, if that can be tested."""
    if (p_value := fit.proportional_odds_p) is None:
        return ""
    if p_value > ALPHA:
        return f"No slope clearly differs between the levels ({cells.p_equals(p_value)})."
    tests = fit.proportional_odds
    drifting = tests.filter(pl.col("p_value") * tests.height <= ALPHA)["term"].to_list()
    return (
        f"The odds are not proportional ({cells.p_equals(p_value)}): the effect of "
        f"{cells.listed(drifting)} differs between the levels, and its odds ratio is "
        "an average. The flexible score does not assume it."
    )


@blocks.summary.register
def _ordinal_summary(fit: OrdinalRegression) -> Layout:
    yield Heading(f"{journal.logit_name(fit).capitalize()}: {fit.formula}")
    yield regression.cases(fit)
    yield _odds_ratios(fit)
    yield _proportional_odds(fit)
    yield from regression.cautions(fit)


@blocks.details.register
def _ordinal_details(fit: OrdinalRegression) -> Layout:
    yield journal.odds_ratios(fit)
    shown = {"level": ("Above", cells.label), **entries("estimate", "std_error")}
    note = "The log odds of a level or a lower one are its threshold less the terms' sum."
    thresholds = Table.of("thresholds", "Thresholds", fit.thresholds, shown, note)
    # A single threshold only repeats the equation's constant, with the opposite sign.
    yield replace(thresholds, reported=fit.thresholds.height > 1)
    if fit.proportional_odds.height:
        shown = {**entries("term"), "df1": ("df", cells.degrees), **entries("f", "p_value")}
        note = "Each tests for a slope that differs by threshold. These p are not adjusted."
        yield Table.of("proportional_odds", "Proportional odds", fit.proportional_odds, shown, note)
    if fit.log_likelihood is not None:
        criteria = f"AIC = {fit.aic:.1f}, BIC = {fit.bic:.1f}"
        yield f"Log-likelihood = {fit.log_likelihood:.1f}, {criteria}."


def _importance(fit: FlexibleScore, main: bool) -> Table | str:
    """Returns the table of how far each predictor moves a flexible score. If no predictor has a
    main effect, returns a sentence of advice instead."""
    if not fit.importance.height:
        return "To see what each predictor does, give each a main effect."
    ranges = {name: (name.title(), cells.number) for name in ("lowest", "highest", "spread")}
    shown = entries("term") | ranges
    note = "The outcome's expected value as one predictor varies, averaged over the others. "
    note += "The score tuned its own penalties on these rows, so its terms have no p-values."
    title = "What each predictor does"
    return Table.of("importance", title, fit.importance, shown, note, main=main)


@blocks.summary.register
def _flexible_summary(fit: FlexibleScore) -> Layout:
    yield Heading(f"Flexible score: {fit.formula}")
    yield f"{cells.counted(fit.n, 'case')}."
    yield _importance(fit, main=True)


@blocks.summary.register
def _foreign_summary(fit: ForeignScore) -> Layout:
    yield Heading(f"{fit.estimator}: {fit.formula}")
    yield OUT_OF_FOLD
