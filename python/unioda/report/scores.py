"""The layouts and figures of the ordinal logit, the flexible score and a scikit-learn estimator."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from unioda.analyses.model import Model
from unioda.checks import check_choice
from unioda.regression.flexible import FlexibleScore
from unioda.regression.foreign import INNER_FOLDS, ForeignScore
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.report import cells, drawing, journal
from unioda.report.blocks import (
    Block,
    Chart,
    Heading,
    Paragraph,
    Table,
    charts,
    details,
    notes,
    summary,
)
from unioda.report.regression import cases, cautions
from unioda.report.scoring import (
    Account,
    account,
    equation,
    long_equation,
    score_details,
    score_summary,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ALPHA = 0.05
MOST_CHARTS = 8
MOST_BARS = 20
ROUNDING = "The standard rule assigns each score to the nearest level."
TERM: cells.Shown = {"term": ("Term", cells.label)}


def odds_ratios(fit: OrdinalRegression) -> Table:
    shown: cells.Shown = TERM | {
        "estimate": ("Estimate", cells.number),
        "std_error": ("SE", cells.number),
        **({"df": ("df", journal.degrees)} if fit.dfs is not None else {}),
        "p_value": ("p", cells.p_value),
        "odds_ratio": ("Odds ratio", cells.ratio),
        "odds_lower": ("2.5%", cells.ratio),
        "odds_upper": ("97.5%", cells.ratio),
    }
    note = f"An odds ratio above 1 favours higher levels. {journal.errors(fit)}"
    return Table.of("coefficients", "Coefficients", fit.coefficients, shown, note=note, main=True)


def assumption(fit: OrdinalRegression) -> list[Block]:
    """What the check of proportional odds found, if there is one to make."""
    if (p_value := fit.proportional_odds_p) is None:
        return []
    if p_value > ALPHA:
        return [
            Paragraph(f"No slope clearly differs between the levels ({cells.p_equals(p_value)}).")
        ]
    tests = fit.proportional_odds
    drifting = tests.filter(pl.col("p_value") * tests.height <= ALPHA)["term"].to_list()
    return [
        Paragraph(
            f"The odds are not proportional ({cells.p_equals(p_value)}): the effect of "
            f"{cells.listed(drifting)} differs between the levels, and its odds ratio is "
            "an average. The flexible score does not assume it."
        )
    ]


@summary.register
def _(fit: OrdinalRegression) -> list[Block]:
    return [
        Heading(f"Ordinal logit: {fit.formula}"),
        Paragraph(cases(fit)),
        odds_ratios(fit),
        *assumption(fit),
        *notes(cautions(fit)),
    ]


@details.register
def _(fit: OrdinalRegression) -> list[Block]:
    shown: cells.Shown = {
        "level": ("Above", cells.label),
        "estimate": ("Estimate", cells.number),
        "std_error": ("SE", cells.number),
    }
    note = "The log odds of a level or a lower one are its threshold less the terms' sum."
    blocks: list[Block] = [Table.of("thresholds", "Thresholds", fit.thresholds, shown, note=note)]
    if fit.proportional_odds.height:
        shown = TERM | {
            "df1": ("df", journal.degrees),
            "f": ("F", cells.number),
            "p_value": ("p", cells.p_value),
        }
        note = "Each tests for a slope that differs by threshold. These p are not adjusted."
        title = "Proportional odds"
        blocks.append(Table.of("proportional_odds", title, fit.proportional_odds, shown, note=note))
    if fit.log_likelihood is not None:
        figures = {"Log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}
        blocks.append(Paragraph(", ".join(f"{k} = {v:.1f}" for k, v in figures.items()) + "."))
    return blocks


@account.register
def _(fit: OrdinalRegression, model: Model) -> Account:
    return replace(
        account.dispatch(Regression)(fit, model),
        method="the proportional-odds logit",
        noun="ordinal logit",
        standard="the most probable level",
        standard_rule="The standard rule assigns each case to its most probable level.",
    )


@score_summary.register
def _(fit: OrdinalRegression, model: Model) -> list[Block]:
    return [*equation(model), replace(odds_ratios(fit), main=False), *assumption(fit)]


@score_details.register
def _(fit: OrdinalRegression, model: Model) -> list[Block]:
    return [*details(fit), *long_equation(model)]


def _draw_odds(fit: OrdinalRegression, ax: "Axes") -> None:
    frame = fit.coefficients.reverse()
    ratios, lower, upper = (frame[f"odds_{one}"].to_numpy() for one in ("ratio", "lower", "upper"))
    ax.hlines(range(frame.height), lower, upper, color=drawing.BLUE)
    ax.plot(ratios, range(frame.height), "o", color=drawing.BLUE)
    ax.axvline(1, color=drawing.GREY, ls=":")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(lambda value, _: cells.ratio(value))
    if ax.get_xlim()[1] < 3 * ax.get_xlim()[0]:
        # So short a range has at most one power of ten, and the minor ticks carry the scale.
        ax.xaxis.set_minor_formatter(lambda value, _: cells.ratio(value))
    drawing.label_rows(ax, frame["term"].to_list())
    drawing.name_axes(ax, "Odds ratio of a higher level", "")


@charts.register
def _(fit: OrdinalRegression) -> dict[str, Chart]:
    if not (rows := fit.coefficients.height):
        return {}
    caption = "The odds ratio for one unit of each column, with its 95% interval."
    return {"odds_ratios": Chart(caption, partial(_draw_odds, fit), drawing.size_for_rows(rows))}


def importance(fit: FlexibleScore) -> list[Block]:
    if not fit.importance.height:
        return [Paragraph("To see what each predictor does, give each a main effect.")]
    shown = TERM | {name: (name.title(), cells.number) for name in ("lowest", "highest", "spread")}
    note = (
        "The outcome's expected value as one predictor varies, averaged over the others. The score "
        "tuned its own penalties on these rows, so its terms have no p-values."
    )
    title = "What each predictor does"
    return [Table.of("importance", title, fit.importance, shown, note=note, main=True)]


@summary.register
def _(fit: FlexibleScore) -> list[Block]:
    heading = Heading(f"Flexible score: {fit.formula}")
    return [heading, Paragraph(f"{cells.counted(fit.n, 'case')}."), *importance(fit)]


@account.register
def _(fit: FlexibleScore, model: Model) -> Account:
    return Account(
        method=(
            "a multinomial logit with a curve for each predictor and products of the strongest, "
            "penalised by marginal likelihood and read as one score"
        ),
        noun="flexible score",
        standard_rule=ROUNDING,
    )


@score_summary.register
def _(fit: FlexibleScore, model: Model) -> list[Block]:
    return [replace(one, main=False) if isinstance(one, Table) else one for one in importance(fit)]


def _expected(fit: FlexibleScore) -> str:
    return f"Expected {fit.spec.response.text}"


def _draw_ranges(fit: FlexibleScore, ax: "Axes") -> None:
    frame = fit.importance.head(MOST_BARS).reverse()
    ax.hlines(range(frame.height), frame["lowest"], frame["highest"], color=drawing.SKY, lw=2)
    for place, term in enumerate(frame["term"]):
        points = fit.effects.filter(term=term)
        sizes = 8 + 120 * points["share"].to_numpy()
        ax.scatter(points["expected"], [place] * points.height, sizes, drawing.BLUE, zorder=3)
    drawing.label_rows(ax, frame["term"].to_list())
    drawing.name_axes(ax, _expected(fit), "")


def _draw_effect(fit: FlexibleScore, ax: "Axes", *, term: str) -> None:
    points = fit.effects.filter(term=check_choice("term", term, fit.importance["term"].to_list()))
    is_numeric = points["label"].has_nulls()
    along = points["x"].to_list() if is_numeric else list(range(points.height))
    ax.plot(along, points["expected"], "o-" if is_numeric else "o", color=drawing.BLUE, ms=4)
    if not is_numeric:
        drawing.label_columns(ax, points["label"].to_list())
    # One scale for all the predictors keeps a faint effect from looking strong.
    ax.update_datalim([(along[0], end) for end in fit.effects["expected"].sort()[[0, -1]]])
    ax.autoscale_view()
    drawing.name_axes(ax, term, _expected(fit))


@charts.register
def _(fit: FlexibleScore) -> dict[str, Chart]:
    if not (terms := fit.importance["term"].to_list()):
        return {}
    caption = "How far each predictor moves the expected outcome. Larger dots hold more cases."
    size = drawing.size_for_rows(min(len(terms), MOST_BARS))
    offered = {"effects": Chart(caption, partial(_draw_ranges, fit), size)}
    for number, term in enumerate(terms[:MOST_CHARTS], 1):
        offered["effect" if number == 1 else f"effect{number}"] = Chart(
            f"The expected outcome along {term}, averaged over the other predictors.",
            partial(_draw_effect, fit, term=term),
            (7.0, 3.2),
        )
    return offered


OUT_OF_FOLD = (
    f"The cuts and the training figures use scores from {INNER_FOLDS} inner folds, each scored by "
    "a fit to the others. New rows are scored by a fit to all the rows."
)


@summary.register
def _(fit: ForeignScore) -> list[Block]:
    return [Heading(f"{fit.estimator}: {fit.formula}"), Paragraph(OUT_OF_FOLD)]


@account.register
def _(fit: ForeignScore, model: Model) -> Account:
    method = f"{fit.estimator}, with cuts on {INNER_FOLDS}-fold out-of-fold scores"
    return Account(method=method, noun=fit.estimator, standard_rule=ROUNDING)


@score_summary.register
def _(fit: ForeignScore, model: Model) -> list[Block]:
    return [Paragraph(OUT_OF_FOLD)]
