"""The layout of a regression."""

from collections.abc import Iterator

from unioda.regression.linear import LinearModel
from unioda.regression.result import Regression
from unioda.report import cells, journal
from unioda.report.blocks import Block, Heading, Paragraph, Table, details, notes, summary
from unioda.report.classification import losses

SHARE = cells.fixed(3)
CRITERION = cells.fixed(1)
F_TEST: dict[str, tuple[str, cells.Format]] = {
    "f": ("F", cells.number),
    "p_value": ("p", cells.p_value),
}
CHANGE = {"r2_change": ("R² change", SHARE)} | F_TEST


@summary.register
def _(result: Regression) -> list[Block]:
    kind = "Least squares" if result.estimator == "ols" else f"Robust fit ({result.estimator})"
    return [Heading(f"{kind}: {result.formula}"), Paragraph(cases(result)), *regression(result)]


@details.register
def _(result: Regression) -> list[Block]:
    printed = [journal.coefficients(result), *journal.descriptives(result)]
    if result.geometry is None:
        return [*printed]
    sources = {
        "source": ("Source", cells.label),
        "df": ("df", cells.number),
        "sum_of_squares": ("Sum of squares", cells.number),
        "mean_square": ("Mean square", cells.number),
    }
    terms = {"term": ("Term", cells.label), "df": ("df", cells.number)}
    note = journal.f_kind(result)
    return [
        Table.of(
            "anova", "Analysis of variance", result.anova, sources | F_TEST, note=f_note(result)
        ),
        Table.of(
            "terms", "Each term, given the others", result.term_tests, terms | CHANGE, note=note
        ),
        *printed,
    ]


def f_note(result: LinearModel) -> str:
    """What kind of F is printed, for a reader who expects another."""
    if result.f is None:
        return ""
    return f"{journal.f_kind(result)} {journal.classical_f(result)}".strip()


def cases(result: LinearModel) -> str:
    if not result.n:
        return "The number of cases is not known."
    sentences = [journal.sample(result), *losses(result.dropped, result.provenance)]
    return " ".join([*sentences, *result.provenance.notes])


def regression(result: Regression) -> list[Block]:
    """The coefficients and the fit, for any result that holds a regression."""
    lines = filter(None, [*fit_lines(result), f_note(result)])
    return [coefficients(result), *map(Paragraph, lines), *notes(cautions(result))]


def coefficients(result: Regression) -> Table:
    frame = result.coefficients
    shown = {
        "term": ("Term", cells.label),
        "estimate": ("Estimate", cells.number),
        "std_error": ("SE", cells.number),
        "t": ("t", cells.fixed(2)),
        "p_value": ("p*" if result.selection else "p", cells.p_value),
        "lower": ("2.5%", cells.number),
        "upper": ("97.5%", cells.number),
        "std_estimate": ("Beta", SHARE),
    }
    shown = {k: v for k, v in shown.items() if k == "term" or frame[k].null_count() < len(frame)}
    remarks = []
    if result.covariance:
        remarks.append(journal.errors(result))
    if result.selection:
        remarks.append(
            f"*Unadjusted: the terms were chosen on these rows ({result.selection}), so p-values "
            "are too small and intervals too narrow."
        )
    note = " ".join(remarks)
    return Table.of("coefficients", "Coefficients", frame, shown, note=note, main=True)


def fit_lines(result: Regression) -> Iterator[str]:
    test = journal.f_name(
        result, result.f_df1 or result.df_model, result.f_df2 or result.df_residual
    )
    lines: list[list[tuple[str, float | None, cells.Format]]] = [
        [
            ("R", result.r, SHARE),
            ("R²", result.r2, SHARE),
            ("adjusted R²", result.adjusted_r2, SHARE),
            (test, result.f, cells.number),
            ("p", result.p_value, cells.p_value),
        ],
        [
            ("SEE", result.see, cells.number),
            ("SEE%", result.see_percent, CRITERION),
            ("AIC", result.aic, CRITERION),
            ("BIC", result.bic, CRITERION),
        ],
        [
            ("PRESS", result.press, cells.number),
            ("R² PRESS", result.r2_press, SHARE),
            ("SEE PRESS", result.see_press, cells.number),
        ],
        [
            ("Loss", result.loss, cells.number),
            ("breakdown point", result.breakdown, lambda share: cells.percent(100 * share)),
        ],
    ]
    for line in lines:
        if known := [f"{name} = {show(value)}" for name, value, show in line if value is not None]:
            yield ", ".join(cells.unbroken(figure.replace("= <", "< ")) for figure in known)


def cautions(result: Regression) -> list[str]:
    """The notes on the fit. Those on reading the data go with the count of cases."""
    return [note for note in result.notes if note not in result.provenance.notes]
