"""Layouts of a regression's diagnostics and stability, and of models side by side."""

import polars as pl

from unioda.regression.comparison import Comparison
from unioda.regression.diagnostics import Diagnostics
from unioda.regression.power import MEDIUM_F2
from unioda.regression.stability import ENOUGH_CASES, GUIDE, Stability
from unioda.report import cells, journal
from unioda.report.blocks import Block, Column, Heading, Paragraph, Table, details, notes, summary
from unioda.report.regression import CHANGE, CRITERION, SHARE, cases

SHOWN_ROWS = 10
METHODS = {
    "press": "PRESS",
    "folds": "Five folds",
    "split": "Split sample",
    "independent": "Independent sample",
}


@summary.register
def _(result: Diagnostics) -> list[Block]:
    blocks: list[Block] = [
        Heading(f"Diagnostics: {result.regression.formula}"),
        check_table(result),
    ]
    if flagged := int(result.rows["flagged"].sum()):
        note = f"These have the most influence of {flagged:,} flagged." * (flagged > SHOWN_ROWS)
        blocks.append(_rows("unusual", "Unusual rows", result.unusual(SHOWN_ROWS), note))
    return blocks


def check_table(result: Diagnostics) -> Table:
    frame = result.checks
    readings = [
        f"{'Concern: ' * concern}{text}"
        for concern, text in zip(frame["concern"], frame["reading"], strict=True)
    ]
    columns = [
        Column("Check", frame["measure"], cells.label),
        Column("Value", frame["statistic"]),
        Column("p", frame["p_value"], cells.p_value),
        Column("Reading", readings, cells.label),
    ]
    note = f"The p of a largest value allows for the number looked at. {cells.FROM_ZERO}"
    return Table("checks", "Checks", frame, columns, note)


def row_names(frame: pl.DataFrame) -> cells.Shown:
    return {"row": ("Row", str)} | ({"id": ("ID", cells.label)} if "id" in frame.columns else {})


def _rows(name: str, title: str, frame: pl.DataFrame, note: str) -> Table:
    shown: dict[str, tuple[str, cells.Format]] = {
        **row_names(frame),
        "observed": ("Observed", cells.number),
        "fitted": ("Fitted", cells.number),
        "studentised": ("Studentised", cells.fixed(2)),
        "leverage": ("Leverage", SHARE),
        "cooks_distance": ("Cook's D", SHARE),
        "mahalanobis": ("Mahalanobis D²", CRITERION),
    }
    return Table.of(name, title, frame, shown, note=note)


@details.register
def _(result: Diagnostics) -> list[Block]:
    inflation: dict[str, tuple[str, cells.Format]] = {
        "column": ("Column", cells.label),
        "vif": ("VIF", cells.fixed(2)),
        "gvif": ("GVIF of its term", cells.fixed(2)),
    }
    curvature: dict[str, tuple[str, cells.Format]] = {
        "term": ("Square of", cells.label),
        "statistic": ("Test", cells.number),
        "p_value": ("p", cells.p_value),
    }
    return [
        Table.of("vif", "Variance inflation", result.vif, inflation),
        Table.of("curvature", "Curvature", result.curvature, curvature),
    ]


@summary.register
def _(result: Stability) -> list[Block]:
    return [Heading(f"Stability: {result.formula}"), *shrinkage(result)]


def shrinkage(result: Stability) -> list[Block]:
    frame = result.shrinkage
    columns = [
        Column("Method", [METHODS[method] for method in frame["method"]], cells.label),
        Column("n", frame["n"]),
        Column("Training R²", frame["r2"], SHARE),
        Column("R²", frame["validated_r2"], SHARE, "New cases"),
        Column("1-SSE/SST", frame["prediction_r2"], SHARE, "New cases"),
        Column("SEE", frame["see"], group="New cases"),
        Column("Shrinkage", frame["shrinkage"], SHARE),
        Column("Stable", frame["stable"], lambda stable: "yes" if stable else "no"),
    ]
    note = (
        "A model is stable if R² and 1-SSE/SST on new cases stay above 0, and fall by less than "
        f"{GUIDE:.2f}."
    )
    blocks: list[Block] = [Table("shrinkage", "Shrinkage", frame, columns, note)]
    if result.cases_per_predictor is not None:
        verdict = "too few" if result.cases_per_predictor < ENOUGH_CASES else "enough"
        size = (
            f"There are {result.cases_per_predictor:,.1f} cases for each predictor, which is "
            f"{verdict} by the guide of {ENOUGH_CASES} to 30 independent cases."
        )
        if result.power is not None:
            size += (
                f" The F test has power {result.power:.2f} for a medium effect "
                f"(f² = {MEDIUM_F2}), and 0.80 for f² = {result.detectable_f2:.2g}."
            )
        blocks.append(Paragraph(size))
    return [*blocks, *notes(result.notes)]


@summary.register
def _(result: Comparison) -> list[Block]:
    frame = result.coefficients
    shown: dict[str, tuple[str, cells.Format]] = {"term": ("Term", cells.label)} | {
        name: (name.replace("model_", "Model "), cells.number) for name in frame.columns[1:]
    }
    estimates = Table.of("coefficients", "Estimates", frame, shown)
    same_rows = len({(fit.n, fit.dropped) for fit in result.models}) == 1
    count = [Paragraph(cases(result.models[0]))] * same_rows
    return [Heading("Comparison of models"), *count, *compared(result), estimates]


@details.register
def _(result: Comparison) -> list[Block]:
    largest = max(result.models, key=lambda fit: len(fit.estimates))
    return [journal.blocks(result), *journal.descriptives(largest)]


def compared(result: Comparison) -> list[Block]:
    fits = {
        "model": ("Model", cells.number),
        "n": ("n", cells.number),
        "r2": ("R²", SHARE),
        "adjusted_r2": ("Adj. R²", SHARE),
        "r2_press": ("R² PRESS", SHARE),
        "see": ("SEE", cells.number),
        "see_percent": ("SEE%", CRITERION),
        "aic": ("AIC", CRITERION),
        "bic": ("BIC", CRITERION),
    }
    blocks: list[Block] = [
        *(Paragraph(f"Model {n}: {fit.formula}") for n, fit in enumerate(result.models, 1)),
        Table.of("fits", "Fit", result.fits, fits),
    ]
    if len(result.tests):
        pairs = {
            "reduced": ("From", lambda number: str(number or "none")),
            "full": ("To", cells.number),
            "df": ("df", cells.number),
            "f_df2": ("Error df", journal.degrees),
        }
        tested = (fit for fit in result.models if fit.geometry)
        note = " ".join(dict.fromkeys(map(journal.f_kind, tested)))
        blocks.append(Table.of("tests", "Partial F tests", result.tests, pairs | CHANGE, note=note))
    return [*blocks, *notes(result.notes)]
