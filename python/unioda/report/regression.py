"""The printed summaries and reports of a regression, of its diagnostics and stability, and of
regressions side by side."""

from collections.abc import Iterator

from unioda.regression.comparison import Comparison
from unioda.regression.diagnostics import Diagnostics
from unioda.regression.linear import LinearModel
from unioda.regression.power import MEDIUM_F2
from unioda.regression.result import Regression
from unioda.regression.stability import ENOUGH_CASES, GUIDE, Stability
from unioda.report import blocks, cells, journal
from unioda.report.blocks import Block, Heading, Layout, Table, TableColumn
from unioda.report.classification import cases_left_out
from unioda.report.glossary import entries

SHARE = cells.fixed(3)
MOST_UNUSUAL_ROWS = 10
STABILITY_METHODS = {
    "press": "PRESS",
    "folds": "Five folds",
    "split": "Split sample",
    "independent": "Independent sample",
}


def f_note(fit: LinearModel) -> str:
    """Sentences on which kind of F test is printed, for a reader who expects another kind."""
    return "" if fit.f is None else f"{journal.f_kind(fit)} {journal.classical_f(fit)}".strip()


def cases(fit: LinearModel) -> str:
    """Sentences on the cases that a regression used and left out, and on how they were read."""
    if not fit.n:
        return "The number of cases is not known."
    left_out = cases_left_out(fit.dropped, fit.provenance)
    return " ".join([journal.sample(fit), *left_out, *fit.provenance.notes])


def subject(fit: LinearModel) -> str:
    """A phrase such as "pain on dose and age", for a regression's heading."""
    names = [fit.provenance.label(name) for name in fit.spec.variables]
    outcome = fit.provenance.label(fit.spec.response.text.replace("`", ""))
    return f"{outcome} on {cells.listed(names) or 'no predictor'}"


def cautions(fit: Regression) -> list[Block]:
    """Returns a paragraph for each of a regression's notes. Notes on how the data were read are
    left out, since the function `cases` prints them."""
    return blocks.notes([note for note in fit.notes if note not in fit.provenance.notes])


def coefficients(fit: Regression) -> Table:
    """The table of a regression's coefficients, without any column that has no values."""
    frame = fit.coefficients
    figures = ("estimate", "std_error", "t", "p_value", "lower", "upper", "std_estimate")
    known = [name for name in figures if frame[name].count()]
    shown = entries("term", *known, p_value="p*" if fit.selection else "p")
    note = journal.errors(fit) if fit.covariance else ""
    if fit.selection:
        note += f" *Unadjusted: the terms were chosen on these rows ({fit.selection}), so p-values"
        note += " are too small and intervals too narrow."
    return Table.of("coefficients", "Coefficients", frame, shown, note.strip(), main=True)


def fit_lines(fit: Regression) -> Iterator[str]:
    """Lines that give a regression's known measures of fit, such as "R = 0.5, R² = 0.25"."""

    def figure(name: str, value: float | None, show: cells.Format = cells.number) -> str:
        return "" if value is None else f"{name} = {show(value)}".replace("= <", "< ")

    test = journal.f_name(fit, *journal.overall_df(fit))
    strength = [figure("R", fit.r, SHARE), figure("R²", fit.r2, SHARE)]
    strength.append(figure("adjusted R²", fit.adjusted_r2, SHARE))
    strength += [figure(test, fit.f), figure("p", fit.p_value, cells.p_value)]
    error = [figure("SEE", fit.see), figure("SEE%", fit.see_percent, cells.fixed(1))]
    error += [figure("AIC", fit.aic, cells.fixed(1)), figure("BIC", fit.bic, cells.fixed(1))]
    press = [figure("PRESS", fit.press), figure("R² PRESS", fit.r2_press, SHARE)]
    press.append(figure("SEE PRESS", fit.see_press))
    breakdown = figure("breakdown point", fit.breakdown, lambda share: cells.percent(100 * share))
    for line in strength, error, press, [figure("Loss", fit.loss), breakdown]:
        if any(line):
            yield ", ".join(map(cells.unbroken, filter(None, line)))


def estimates_and_fit(fit: Regression) -> Layout:
    """The coefficients, measures of fit and notes, for any result that holds a regression."""
    yield coefficients(fit)
    yield from fit_lines(fit)
    yield f_note(fit)
    yield from cautions(fit)


@blocks.summary.register
def _regression_summary(fit: Regression) -> Layout:
    kind = "Least squares" if fit.estimator == "ols" else f"Robust fit ({fit.estimator})"
    yield Heading(f"{kind}: {subject(fit)}")
    yield cases(fit)
    yield from estimates_and_fit(fit)


@blocks.details.register
def _regression_details(fit: Regression) -> Layout:
    if fit.geometry is not None:
        shown = ["source", "df", "sum_of_squares", "mean_square", "f", "p_value"]
        yield Table.of("anova", "Analysis of variance", fit.anova, shown, f_note(fit))
        shown = ["term", "df", "r2_change", "f", "p_value"]
        title = "Each term, given the others"
        yield Table.of("terms", title, fit.term_tests, shown, journal.f_kind(fit))
    yield journal.coefficients(fit)
    yield from journal.descriptives(fit)


def checks_table(result: Diagnostics, title: str) -> Table:
    """The table of the checks on a regression's assumptions, each with its reading in words."""
    frame = result.checks
    pairs = frame.select("concern", "reading").rows()
    readings = [f"Concern: {text}" if is_concern else text for is_concern, text in pairs]
    columns = [
        TableColumn("Check", frame["measure"], cells.label),
        TableColumn("Value", frame["statistic"]),
        TableColumn("p", frame["p_value"], cells.p_value),
        TableColumn("Reading", readings, cells.label),
    ]
    note = f"The p of a largest value allows for the number looked at. {cells.FROM_ZERO}"
    return Table("checks", title, frame, columns, note)


@blocks.summary.register
def _diagnostics_summary(result: Diagnostics) -> Layout:
    yield Heading(f"Diagnostics: {result.regression.formula}")
    yield checks_table(result, "Checks")
    if flagged := int(result.rows["flagged"].sum()):
        unusual = result.unusual(MOST_UNUSUAL_ROWS)
        influence = ["studentised", "leverage", "cooks_distance", "mahalanobis"]
        shown = ["row", "id", "observed", "fitted", *influence]
        note = f"These have the most influence of {flagged:,} flagged."
        is_cut_short = flagged > MOST_UNUSUAL_ROWS
        yield Table.of("unusual", "Unusual rows", unusual, shown, note if is_cut_short else "")


@blocks.details.register
def _diagnostics_details(result: Diagnostics) -> Layout:
    yield Table.of("vif", "Variance inflation", result.vif, ["column", "vif", "gvif"])
    shown = entries("term", "statistic", "p_value", term="Square of")
    yield Table.of("curvature", "Curvature", result.curvature, shown)


@blocks.summary.register
def _stability_summary(result: Stability) -> Layout:
    yield Heading(f"Stability: {result.formula}")
    yield from shrinkage(result)


def shrinkage(result: Stability) -> Layout:
    """The table of how far R² falls on new cases, and sentences on the size of the sample."""
    frame = result.shrinkage
    columns = [
        TableColumn("Method", [STABILITY_METHODS[name] for name in frame["method"]], cells.label),
        TableColumn("n", frame["n"]),
        TableColumn("Training R²", frame["r2"], SHARE),
        TableColumn("R²", frame["validated_r2"], SHARE, "New cases"),
        TableColumn("1-SSE/SST", frame["prediction_r2"], SHARE, "New cases"),
        TableColumn("SEE", frame["see"], group="New cases"),
        TableColumn("Shrinkage", frame["shrinkage"], SHARE),
        TableColumn("Stable", frame["stable"], lambda stable: "yes" if stable else "no"),
    ]
    note = "A model is stable if R² and 1-SSE/SST on new cases stay above 0, and fall by less than"
    yield Table("shrinkage", "Shrinkage", frame, columns, f"{note} {GUIDE:.2f}.")
    if result.cases_per_predictor is not None:
        verdict = "too few" if result.cases_per_predictor < ENOUGH_CASES else "enough"
        size = f"There are {result.cases_per_predictor:,.1f} cases for each predictor, which is "
        size += f"{verdict} by the guide of {ENOUGH_CASES} to 30 independent cases."
        if result.power is not None:
            size += f" The F test has power {result.power:.2f} for a medium effect"
            size += f" (f² = {MEDIUM_F2}), and 0.80 for f² = {result.detectable_f2:.2g}."
        yield size
    yield from blocks.notes(result.notes)


def fits_compared(result: Comparison) -> Layout:
    """The formulas and measures of fit of several regressions, and the F tests between them."""
    yield from (f"Model {number}: {fit.formula}" for number, fit in enumerate(result.models, 1))
    fits = ["model", "n", "r2", "adjusted_r2", "r2_press", "see", "see_percent", "aic", "bic"]
    yield Table.of("fits", "Fit", result.fits, fits)
    if len(result.tests):
        shown: cells.Shown = {
            "reduced": ("From", lambda number: str(number or "none")),
            "full": ("To", cells.number),
            "df": ("df", cells.number),
            "f_df2": ("Error df", cells.degrees),
            **entries("r2_change", "f", "p_value"),
        }
        kinds = dict.fromkeys(journal.f_kind(fit) for fit in result.models if fit.geometry)
        yield Table.of("tests", "Partial F tests", result.tests, shown, " ".join(kinds))
    yield from blocks.notes(result.notes)


@blocks.summary.register
def _comparison_summary(result: Comparison) -> Layout:
    yield Heading("Comparison of models")
    if len({(fit.n, fit.dropped) for fit in result.models}) == 1:
        yield cases(result.models[0])
    yield from fits_compared(result)
    frame = result.coefficients
    models = {name: (name.replace("model_", "Model "), cells.number) for name in frame.columns[1:]}
    yield Table.of("coefficients", "Estimates", frame, entries("term") | models)


@blocks.details.register
def _comparison_details(result: Comparison) -> Layout:
    yield journal.hierarchy(result)
    yield from journal.descriptives(max(result.models, key=lambda fit: len(fit.estimates)))
