"""Regression tables in the style of journals (APA), and the sentences that go under them."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from unioda.data.formula import INTERCEPT
from unioda.data.spec import Factor
from unioda.regression.comparison import Comparison
from unioda.regression.linear import LinearModel
from unioda.regression.ordinal import OrdinalRegression
from unioda.regression.result import Regression
from unioda.report import cells
from unioda.report.blocks import Table, TableColumn

MOST_CORRELATED = 30
"""The most variables whose correlations fit in a table on one page."""
REFERENCE = "Ref."
FIGURES = ("estimate", "std_error", "std_estimate", "lower", "upper", "p_value")
SCHEMA: dict[str, Any] = {
    "term": pl.String,
    "label": pl.String,
    "reference": pl.Boolean,
    **dict.fromkeys(FIGURES, pl.Float64),
}
ODDS = ("odds_ratio", "odds_lower", "odds_upper")
ERRORS = {
    "classical": "Errors are classical, and assume equal variances",
    "HC3": "Errors allow for unequal variances (HC3)",
    "CR3": "Errors allow for the sampling design (CR3, the jackknife)",
    "survey": "Errors allow for the sampling design (Taylor linearisation)",
}


def bounded(value: float, decimals: int = 2) -> str:
    """Writes a figure that cannot pass 1, such as a correlation, without its leading zero."""
    text = f"{value:z.{decimals}f}"
    return text.replace("0.", ".", 1) if abs(value) < 1 else text


def p_value(value: float) -> str:
    """Writes a p-value as journals do, such as ".031" or "< .001"."""
    return cells.unbroken("< .001") if value < 0.001 else bounded(value, 3)


def f_name(fit: LinearModel, df1: float | None, df2: float | None) -> str:
    """The name of an F test with its kind and degrees of freedom, such as "HC3 F(5.5, 685)"."""
    name = f"F({cells.cell(df1, cells.degrees)}, {cells.cell(df2, cells.degrees)})"
    return f"{fit.covariance} {name}" if fit.covariance else name


def f_kind(fit: LinearModel) -> str:
    """A sentence on how a regression's F tests are made."""
    if fit.covariance == "classical":
        return "F is the classical ratio of mean squares."
    if fit.term_dfs is None:
        return f"F is Wald's, with {fit.covariance} errors."
    return (
        f"F uses {fit.covariance} errors and effective degrees of freedom, which can be fractions "
        "(Brunner, Dette & Munk, 1997)."
    )


def classical_f(fit: LinearModel) -> str:
    """A sentence with the classical F test, which other programs print in place of HC3's.

    It is empty unless the regression has HC3 errors.
    """
    if fit.covariance != "HC3" or not (fit.f and fit.df_model and fit.df_residual and fit.see):
        return ""
    f = (fit.r or 0) ** 2 * (fit.tss or 0) / fit.df_model / fit.see**2
    test = cells.unbroken(f"F({fit.df_model}, {fit.df_residual}) = {f:.2f}")
    return f"The classical test, which assumes equal variances, has {test}."


def errors(fit: LinearModel) -> str:
    """A sentence on how a regression's standard errors were estimated."""
    if isinstance(fit, OrdinalRegression) and fit.covariance == "classical":
        return "Errors come from the likelihood's observed information."
    start = ERRORS.get(fit.covariance or "", f"Errors are {fit.covariance}")
    is_effective = fit.dfs is not None and fit.covariance in ("HC3", "CR3")
    return f"{start}, with effective degrees of freedom." if is_effective else f"{start}."


def sample(fit: LinearModel) -> str:
    """A sentence on the sample, such as "940 cases in 31 clusters, weighted"."""
    weighted = ", weighted" if fit.provenance.weighted else ""
    return f"{cells.sample_size(fit.n, fit.clusters, fit.strata)}{weighted}."


def _label(factor: Factor, choice: int | None, labels: Mapping[str, str]) -> str:
    """The label that readers see for one factor of a term, from the data's variable labels.

    `choice` is the position of the level, or of the column in a basis such as a spline.
    """
    node = factor.expression
    is_wrapped = node.kind == "call" and node.word in ("C", "center", "missing")
    inner = node.parts[0] if is_wrapped else node
    name = labels.get(inner.word, inner.word) if inner.kind == "column" else inner.text
    if factor.is_indicator:
        return f"{name}: missing"
    if factor.levels is not None:
        return f"{name}: {cells.label(factor.levels[choice or 0])}"
    if choice is not None:
        return f"{name} [{choice + 1}]"
    return name if factor.uncentred == factor.name else f"{name} (centred)"


def _labels(fit: LinearModel) -> Iterator[tuple[str, str, bool]]:
    """Yields, for each row of a journal's table of coefficients, the design column's name, the
    label that readers see, and whether the row is a reference category.

    There is a row for each design column. A categorical main effect starts with its reference.
    """
    labels = fit.provenance.variable_labels
    if fit.spec.intercept:
        yield INTERCEPT, INTERCEPT, False
    for term in fit.spec.terms:
        if term.baselines == (True,):
            yield term.factors[0].column_name(0), _label(term.factors[0], 0, labels), True
        for column, parts in zip(term.columns, term.parts(), strict=True):
            label = " × ".join(_label(*part, labels) for part in parts)
            yield fit.spec.columns[column], label, False


def _frame(fit: LinearModel) -> pl.DataFrame:
    """The unrounded values of the table of coefficients. Reference categories have nulls."""
    by_term = {row[0]: row[1:] for row in fit.coefficients.select("term", *FIGURES).rows()}
    rows = [(*named, *by_term.get(named[0], [None] * len(FIGURES))) for named in _labels(fit)]
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _figure(value: float) -> str:
    """Writes a number with two decimals, or with more if it needs them to show two digits."""
    return f"{value:z,.2f}" if not value or 0.1 <= abs(value) < 1e12 else f"{value:#.2g}"


def _cells(row: Mapping[str, Any]) -> list[str]:
    """The texts of one coefficient's cells: B, SE, β, the interval and p."""
    if row["reference"]:
        return [REFERENCE, "", "", "", ""]
    lower, upper = (cells.cell(row[end], _figure) for end in ("lower", "upper"))
    return [
        cells.cell(row["estimate"], _figure),
        cells.cell(row["std_error"], _figure),
        "" if row["std_estimate"] is None else bounded(row["std_estimate"]),
        cells.UNDEFINED if row["lower"] is None else cells.unbroken(f"[{lower}, {upper}]"),
        cells.cell(row["p_value"], p_value),
    ]


def _table(frame: pl.DataFrame, rows: list[list[str]], title: str, note: list[str]) -> Table:
    """Makes a journal table from unrounded values, rows of text and the sentences of a note."""
    columns = [TableColumn("Predictor", [row[0] for row in rows], cells.label)]
    for index, header in enumerate(["B", "SE", "β", "95% CI", "p"], 1):
        columns.append(TableColumn(header, [row[index] for row in rows]))
    if frame["reference"].any():
        note.append(f"{REFERENCE} marks a reference category.")
    return Table("journal", title, frame, columns, " ".join(dict.fromkeys(filter(None, note))))


def _test(fit: LinearModel, name: str, r2: float | None, *test: float | None) -> str:
    """A phrase such as "R² = .31, HC3 F(2, 97) = 21.79, p < .001", with the parts that exist.

    `name` is what to call `r2`. `test` holds F, its two degrees of freedom and its p-value.
    """
    f, df1, df2, p = test
    parts = [] if r2 is None else [f"{name} = {bounded(r2, 3)}"]
    if f is not None and p is not None:
        parts.append(f"{f_name(fit, df1, df2)} = {f:.2f}")
        parts.append(f"p = {p_value(p)}" if p >= 0.001 else f"p {p_value(p)}")
    return ", ".join(map(cells.unbroken, parts))


def _caveats(fit: LinearModel) -> Iterator[str]:
    """Sentences for a table's note on the errors, the F test and any selection of terms."""
    if fit.covariance:
        yield errors(fit)
    if fit.f is not None:
        yield f_kind(fit)
    if fit.selection:
        yield "The terms were chosen on these cases, and the p-values make no allowance for that."


def _title(fit: LinearModel, noun: str = "Regression") -> str:
    """The title of a regression's journal table, which names the outcome by its label."""
    return f"{noun} of {fit.provenance.label(fit.spec.response.text.strip('`'))}"


def overall_df(fit: LinearModel) -> tuple[float | None, float | None]:
    """The two degrees of freedom of the F test that every slope is zero."""
    return fit.f_df1 or fit.df_model, fit.f_df2 or fit.df_residual


def coefficients(fit: LinearModel) -> Table:
    """The journal table of one regression's coefficients."""
    frame = _frame(fit)
    rows = [[row["label"], *_cells(row)] for row in frame.to_dicts()]
    overall = _test(fit, "R²", fit.r2, fit.f, *overall_df(fit), fit.p_value)
    note = [sample(fit) if fit.n else "", overall and f"{overall}.", *_caveats(fit)]
    return _table(frame, rows, _title(fit), note)


def odds_ratios(fit: OrdinalRegression) -> Table:
    """The journal table of a logit: each predictor's odds ratio with its interval, and its p."""
    names = pl.DataFrame(list(_labels(fit))[1:], dict(list(SCHEMA.items())[:3]), orient="row")
    figures = fit.coefficients.select("term", "estimate", "std_error", *ODDS, "p_value")
    frame = names.join(figures, "term", "left", maintain_order="left")
    ratios = []
    p_values = []
    for is_reference, p, *odds in frame.select("reference", "p_value", *ODDS).rows():
        ratios.append(REFERENCE if is_reference else cells.ratio_interval(*odds))
        p_values.append("" if is_reference else cells.cell(p, cells.p_value))
    columns = [TableColumn("Predictor", frame["label"], cells.label)]
    columns += [TableColumn("Odds ratio (95% CI)", ratios), TableColumn("p", p_values)]
    sense = "An odds ratio above 1 favours higher levels."
    if fit.thresholds.height == 1:
        sense = f"The outcome's reference level is {cells.label(fit.thresholds['level'][0])}."
    note = [sample(fit), sense, "Each odds ratio is adjusted for the other terms.", *_caveats(fit)]
    if frame["reference"].any():
        note.append(f"{REFERENCE} marks a reference category.")
    title = _title(fit, logit_name(fit).capitalize())
    return Table("journal", title, frame, columns, " ".join(note))


def logit_name(fit: OrdinalRegression) -> str:
    return "logistic regression" if fit.thresholds.height == 1 else "ordinal logit"


def hierarchy(result: Comparison) -> Table:
    """The journal table of several regressions, one under another, with tests of what each adds."""
    frames = []
    rows = []
    fits = []
    note = []
    added = {row["full"]: row for row in result.tests.to_dicts()}
    for number, fit in enumerate(result.models, 1):
        frames.append(_frame(fit).select(pl.lit(number, pl.Int64).alias("model"), pl.all()))
        rows.append([f"Model {number}", *[""] * 5])
        rows += [[cells.NO_BREAK * 2 + row["label"], *_cells(row)] for row in frames[-1].to_dicts()]
        parts = [_test(fit, "R²", fit.r2, *[None] * 4)]
        if step := added.get(number):
            test = (step[name] for name in ("r2_change", "f", "f_df1", "f_df2", "p_value"))
            parts.append(_test(fit, "ΔR²", *test))
        fits.append(f"Model {number}: {', '.join(filter(None, parts))}." if any(parts) else "")
        note += [sample(fit), *_caveats(fit)]
    return _table(pl.concat(frames), rows, _title(result.models[0]), [*fits, *note])


def descriptives(fit: Regression) -> list[Table]:
    """A list with the table of means, standard deviations and correlations of the variables.

    The list is empty if the regression has no rows, or too many variables for a page.
    """
    width = sum(term.width for term in fit.spec.terms if len(term.factors) == 1)
    if fit.sample is None or width >= MOST_CORRELATED:
        return []
    frame = fit.descriptives
    labels = {name: label for name, label, _ in _labels(fit)}
    names = [labels.get(x) or fit.provenance.label(x.strip("`")) for x in frame["variable"]]
    numbered = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    columns = [TableColumn("Variable", numbered, cells.label)]
    columns += [TableColumn("M", frame["mean"], _figure), TableColumn("SD", frame["sd"], _figure)]
    for number in range(1, len(frame)):
        below = [""] * number + frame[f"r_{number}"].to_list()[number:]
        columns.append(TableColumn(str(number), below, bounded))
    title = "Means, standard deviations and correlations"
    return [Table("descriptives", title, frame, columns, sample(fit))]
