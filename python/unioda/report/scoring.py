"""How a model describes whatever gave it its scores. Each kind of score registers its account."""

from dataclasses import dataclass, field
from functools import singledispatch

import polars as pl

from unioda.analyses.model import Model
from unioda.data.formula import INTERCEPT
from unioda.regression.result import Regression
from unioda.report import cells, journal, regression
from unioda.report.blocks import Block, Column, Paragraph, Table

MOST_TERMS = 30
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
SELECTIONS = {"best_subsets": "best subsets", "stepwise": "stepwise selection"}
BOX_TYPE = (
    "Brunner, E., Dette, H., & Munk, A. (1997). Box-type approximations in nonparametric factorial "
    "designs. Journal of the American Statistical Association, 92, 1494-1502."
)


@dataclass(frozen=True, kw_only=True)
class Account:
    """The words and tables for one model's scores."""

    method: str
    """Completes "fitted by"."""
    noun: str = "regression"
    """What is redone in each fold and permutation."""
    standard: str = "rounding"
    """The rule that the optimised cuts have to beat, as in "a gain over rounding"."""
    standard_rule: str = "Standard regression assigns each fitted score to the nearest level."
    errors: str = ""
    """A sentence on the standard errors, for the methods paragraph."""
    test: str = ""
    """A sentence with the score's own test, to stand beside the permutation test."""
    sources: list[str] = field(default_factory=list)
    """The references that `errors` cites."""


@singledispatch
def account(scorer: object, model: Model) -> Account:
    return Account(method=model.estimator, noun="model")


@singledispatch
def score_summary(scorer: object, model: Model) -> list[Block]:
    """What is printed above the cuts."""
    return [Paragraph(f"Fitted by {account(scorer, model).method}.")]


@singledispatch
def score_details(scorer: object, model: Model) -> list[Block]:
    """What the model's report adds."""
    return []


@account.register
def _(fit: Regression, model: Model) -> Account:
    method = ESTIMATORS.get(model.estimator, model.estimator)
    if model.select is not None:
        method += f", with terms chosen by {SELECTIONS.get(model.select, model.select)}"
    errors = ""
    if fit.covariance:
        errors = journal.errors(fit).replace("Errors", "The coefficients' standard errors", 1)
    test = ""
    if fit.f is not None:
        errors += f" {journal.f_kind(fit)}"
        # After a selection the regression's p takes no account of the search, and would mislead.
        if not fit.selection:
            test = (
                "The regression's own test, which is often more powerful if the relation is "
                f"linear, gives {journal.overall_test(fit)}."
            )
    sources = [BOX_TYPE] * (fit.f is not None and fit.term_dfs is not None)
    return Account(method=method, errors=errors, test=test, sources=sources)


@score_summary.register
def _(fit: Regression, model: Model) -> list[Block]:
    line = next(regression.fit_lines(fit), "")
    method = Paragraph(f"Fitted by {account(fit, model).method}{line and f': {line}'}.")
    return [*equation(model), method, *map(Paragraph, filter(None, [regression.f_note(fit)]))]


@score_details.register
def _(fit: Regression, model: Model) -> list[Block]:
    return [
        regression.coefficients(fit),
        *map(Paragraph, regression.fit_lines(fit)),
        *long_equation(model),
        journal.coefficients(fit),
        *journal.descriptives(fit),
    ]


def _terms(model: Model) -> dict[str, str]:
    """The printed coefficient of each design column that counts."""
    pairs = zip(model.regression.spec.columns, model.printed_estimates, strict=True)
    return {name: text for name, text in pairs if float(text)}


def equation(model: Model) -> list[Block]:
    """With the printed cuts, it classifies every training row as the model does."""
    terms, definitions = _terms(model), model.regression.spec.definitions
    if len(terms) > MOST_TERMS:
        return [Paragraph(f"The equation has {len(terms):,} terms, which table('equation') lists.")]
    words: list[str] = []
    for name, text in terms.items():
        signed = f"{'-' if text.startswith('-') else '+'} {text.lstrip('-')}" if words else text
        words.append(cells.unbroken(signed) + (cells.NO_BREAK + name) * (name != INTERCEPT))
    return [Paragraph(f"score = {' '.join(words) or 0}"), *_defined(definitions)]


def _defined(definitions: dict[str, str]) -> list[Block]:
    return [Paragraph(f"where {name} = {text}") for name, text in definitions.items()]


def long_equation(model: Model) -> list[Block]:
    """The equation as a table, if it is too long to print."""
    if len(terms := _terms(model)) <= MOST_TERMS:
        return []
    frame = pl.DataFrame({"term": list(terms), "estimate": list(map(float, terms.values()))})
    columns = [Column("Term", list(terms), cells.label), Column("Times", list(terms.values()))]
    table = Table("equation", "The equation of the score", frame, columns)
    return [table, *_defined(model.regression.spec.definitions)]
