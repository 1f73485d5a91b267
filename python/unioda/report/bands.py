"""The printed summary, the report and the figures of bands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from unioda._core import __version__
from unioda.analyses.bands.figures import MEDIANS_SLACK, RATIO_COLUMNS, BandFigures
from unioda.analyses.bands.learner import ALPHA
from unioda.analyses.bands.result import Bands
from unioda.classify.intervals import WIDENING
from unioda.report import blocks, cells, classification, drawing, methods, verdicts
from unioda.report.blocks import Chart, Charts, Heading, Layout, Table, TableColumn, Verdict
from unioda.report.cells import label, prose
from unioda.report.drawing import GREY, INK, Axes
from unioda.report.measures import INTERVAL

MEASURES = {"binary": "rate", "measured": "mean", "survival": "hazard"}
ESTIMATES: dict[str, tuple[str, str, cells.Format]] = {
    "binary": ("rate", "Rate, %", cells.fixed(1)),
    "measured": ("mean", "Mean", cells.number),
    "survival": ("median", "Median", cells.number),
}
"""For each kind of outcome, the column, header and format of the figure that has an interval."""
CORRECTED = (
    "These are the training figures less the optimism that held-out rows showed. Cases and events "
    "are those of all the rows."
)
EXAGGERATED = "The search exaggerates the differences here, so the intervals are too narrow."
MOST_CURVES = 10
MOST_STEPS = 2000


def _ranges(figures: BandFigures) -> list[str]:
    """The range of scores in each row of the bands' table, in words."""
    ranges = [*classification.segments(figures.rule), "missing"]
    return [ranges[band - 1] for band in figures.bands["band"]]


def _event(figures: BandFigures) -> str:
    """A sentence on what counts as an event. It is empty for a measurement."""
    outcome = figures.outcome
    if outcome.kind == "measured":
        return ""
    level = 1 if outcome.levels is None else outcome.levels.levels[1]
    return f"An event is {outcome.columns[-1]} = {label(level)}."


def _table(figures: BandFigures, name: str, title: str, note: str = "") -> Table:
    frame = figures.bands
    key, header, show = ESTIMATES[figures.outcome.kind]
    groups = frame.columns[: frame.columns.index("band")]
    columns = [TableColumn(group, frame[group], label) for group in groups]
    columns += [TableColumn("Band", frame["band"], label)]
    columns += [TableColumn(figures.rule.attribute, _ranges(figures), label)]
    counts = {"n": "Cases", "events": "Events"}
    columns += [TableColumn(text, frame[count]) for count, text in counts.items() if count in frame]
    absent = "NR" if figures.outcome.event else cells.UNDEFINED
    estimates, lower, upper = (
        [absent if value is None else show(value) for value in frame[name]]
        for name in (key, "lower", "upper")
    )
    limits = list(map("{} to {}".format, lower, upper))
    columns += [TableColumn(header, estimates), TableColumn(INTERVAL, limits)]
    notes = [note, _event(figures)]
    if "woe" in frame:
        columns.append(TableColumn("WoE", frame["woe"], cells.fixed(2)))
        notes.append("WoE, the weight of evidence, is the band's log odds less that of all cases.")
    if "hazard_ratio" in frame:
        ratios = [cells.ratio_interval(*row) for row in frame.select(RATIO_COLUMNS).rows()]
        columns.append(TableColumn("Hazard ratio", ratios))
        notes.append("NR means that survival did not fall to a half. A dash marks no estimate.")
    if figures.rule.cutpoints and not (figures.rule.scale or figures.rule.is_whole):
        notes.append("A value equal to a cut goes to the lower band.")
    return Table(name, title, frame, columns, " ".join(filter(None, notes)))


def _value(figures: BandFigures) -> str:
    """The objective's value as text: an information value, or a percentage of variance."""
    if figures.objective == "iv" or figures.value is None:
        return cells.cell(figures.value, cells.fixed(3))
    return cells.percent(100 * figures.value)


def _objective(figures: BandFigures) -> str:
    if figures.objective == "iv":
        return "the information value"
    return f"the share of variance explained{' in log-rank scores' * bool(figures.outcome.event)}"


def _is_corrected(result: Bands) -> bool:
    """Whether the held-out figures come from folds, and not from separate rows."""
    return result.validation is not None and result.validation.provenance is None


@prose
def _verdict(result: Bands) -> Iterator[str]:
    """What the test and the held-out figures show, and no more than that."""
    measure = MEASURES[result.outcome.kind]
    test = result.significance
    if test and test.p_value > ALPHA:
        yield f"There is no clear sign that the {measure} changes with {result.attribute}"
        yield f"({cells.p_equals(test.p_value)})."
        yield "These cuts may be chance." if result.n_bands > 1 else "One band is enough."
    elif result.n_bands == 1:
        yield "There is one band, so nothing is compared."
    else:
        figures = result.validation or result.training
        trend = "rises" if result.direction == "ascending" else "falls"
        yield f"The {measure} {trend} with {result.attribute}"
        yield f"({cells.p_equals(test.p_value)})." if test else "in these rows, with no test."
        ends = figures.bands[[0, result.n_bands - 1]]
        where = "Held out," if result.validation else "In the training rows, which exaggerate it,"
        if result.outcome.event:
            first, last = ends.select(RATIO_COLUMNS).rows()
            if first[0] == 1 and last[1] is not None:
                yield f"{where} the hazard ratio of band {result.n_bands} to band 1 is"
                yield f"{cells.ratio_interval(*last)}."
        else:
            show = cells.percent if measure == "rate" else cells.number
            low, high = (cells.cell(value, show) for value in ends[measure])
            yield f"{where} it is {low} in band 1 and {high} in band {result.n_bands}."


@blocks.summary.register
def _bands_summary(result: Bands) -> Layout:
    outcome, attribute = map(result.provenance.label, (result.outcome.name, result.attribute))
    yield Heading(f"Optimal bands: {outcome} from {attribute}")
    sizes = f"{cells.counted(result.n, 'case')} in {cells.counted(result.n_bands, 'band')}"
    has_missing_band = result.training.bands.height > result.n_bands
    sentences = [f"{sizes}{', and one more for missing scores' * has_missing_band}."]
    sentences += classification.cases_left_out(result.dropped, result.provenance)
    if design := [f"{role} ({name})" if name else role for role, name in result.sampling.items()]:
        sentences.append(f"The analysis allows for {cells.listed(design)}.")
    yield " ".join(sentences)
    training = result.training
    held_out = result.validation
    values = f"{_objective(training).capitalize()} is {_value(training)} in the training rows"
    if held_out and (result.n_bands > 1 or held_out.provenance):
        note = f"Held out: {held_out.basis}. {CORRECTED * _is_corrected(result)}".rstrip()
        yield _table(held_out, "held_out", "The bands, held out", note)
        values += f", and {_value(held_out)} held out"
    note = EXAGGERATED * (result.n_bands > 1)
    yield _table(training, "bands", "The bands in the training rows", note)
    yield f"{values}."
    yield verdicts.test_result(result.significance)
    yield from blocks.notes(result.notes)
    yield Verdict(_verdict(result))


@prose
def _methods(result: Bands) -> Iterator[str]:
    """A paragraph of methods for a paper."""
    search = result.search
    order = {"monotone": "rise or fall", "ascending": "rise", "descending": "fall"}
    yield f"We divided {result.provenance.label(result.attribute)} into at most {search.most} bands"
    yield f"of at least {cells.counted(search.min_size, 'case')}, by an exact search over all cuts"
    yield f"that maximised {_objective(result.training)}. The {MEASURES[result.outcome.kind]}"
    yield f"had to {order[search.direction]} from each band to the next."
    if result.is_chosen:
        yield "We took the fewest bands whose cross-validated squared error was within one standard"
        yield "error of the least."
    if result.provenance.incomplete:
        yield "Cases without a score formed a band of their own, and took no part in the search."
    if result.significance:
        yield from methods.test_methods(result.significance, "the whole search")
        within = ", within strata" * ("strata" in result.sampling)
        yield f"The statistic was the greatest sum of squares between bands{within}."
        if result.outcome.kind != "binary" or "weights" in result.sampling:
            yield "Permuted residuals were rescaled to keep their variance's trend along the score."
    if result.outcome.event:
        yield "Survival was estimated by the Kaplan–Meier method, and hazard ratios by Cox's model."
    if result.validation and _is_corrected(result):
        yield "The bands' figures were corrected for optimism by cross-validation"
        yield f"({result.validation.basis}; Burman, 1989, Biometrika 76, 503–514),"
        medians = f" (for medians, {WIDENING / MEDIANS_SLACK:.1f})" * bool(result.outcome.event)
        yield f"and their intervals widened by a factor of {WIDENING}{medians}."
    elif result.validation:
        yield f"The bands were then described in {result.validation.basis}."
    yield f"All computations used unioda {__version__}."


@blocks.details.register
def _bands_details(result: Bands) -> Layout:
    if result.validation and result.n_bands == 1 and _is_corrected(result):
        yield replace(_table(result.validation, "held_out", "The bands, held out"), reported=False)
    yield Heading("Methods, to adapt for a paper")
    yield _methods(result)


@blocks.summary.register
def _figures_summary(figures: BandFigures) -> Layout:
    yield Heading(f"Bands of {figures.rule.attribute} in {figures.basis}")
    if lost := figures.provenance:
        yield " ".join(classification.cases_left_out(lost.dropped, lost))
    yield _table(figures, "bands", "The bands")
    yield f"{_objective(figures).capitalize()} is {_value(figures)}."


def _draw_bands(figures: BandFigures, training: BandFigures | None, ax: Axes) -> None:
    """Draws each band's rate, mean or hazard ratio with its interval, beside any `training`."""
    key, header, _ = ESTIMATES[figures.outcome.kind]
    names = RATIO_COLUMNS if figures.outcome.event else (key, "lower", "upper")
    estimate, lower, upper = figures.bands.select(names).to_numpy().T
    places = np.arange(len(estimate))
    ax.vlines(places, lower, upper, color=drawing.BLUE)
    (dots,) = ax.plot(places, estimate, "o", color=drawing.BLUE)
    if training is not None:
        trained = training.bands[names[0]].to_numpy()
        (rings,) = ax.plot(np.arange(len(trained)) + 0.1, trained, "o", mfc="none", color=GREY)
        drawing.legend(ax, [(dots, "Held out, with 95% interval"), (rings, "Training")])
    if figures.outcome.event:
        header = "Hazard ratio"
        ax.axhline(1, color=GREY, ls=":", lw=1)
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    drawing.label_columns(ax, _ranges(figures))
    ax.set_xlim(-0.5, len(places) - 0.5)
    drawing.name_axes(ax, figures.rule.attribute, header)


def _draw_survival(figures: BandFigures, curves: pl.DataFrame, ax: Axes) -> None:
    """Draws each band's Kaplan-Meier curve, with its numbers at risk below the time axis."""
    end = curves["time"].to_numpy().max() or 1
    ax.set(xlim=(0, end), ylim=(0, 102))
    times = np.array([time for time in ax.get_xticks() if 0 <= time <= end])

    def write(text: str, x: float, line: int, colour: str, ha: str = "center") -> None:
        offset = (-18 * (ha == "right"), -42 - 11 * line)
        place = {"xytext": offset, "xycoords": "axes fraction", "textcoords": "offset points"}
        ax.annotate(text, (x, 0), color=colour, fontsize="small", ha=ha, **place)  # type: ignore[arg-type]

    write("At risk", 0, 0, INK, "right")
    entries = []
    for band, words in enumerate(_ranges(figures), 1):
        steps = curves.filter(band=band)
        time, survival, at_risk = (steps[name].to_numpy() for name in steps.columns[1:])
        shown = np.unique(np.linspace(0, len(time) - 1, min(len(time), MOST_STEPS)).round())
        colour = drawing.HUES[(band - 1) % len(drawing.HUES)]
        dashes = drawing.DASHES[(band - 1) % len(drawing.DASHES)]
        x, y = time[shown.astype(int)], survival[shown.astype(int)]
        (line,) = ax.step([0, *x], [100, *y], where="post", color=colour, ls=dashes)
        entries.append((line, f"{band}: {drawing.literal(words, 24)}"))
        write(f"Band {band}", 0, band, colour, "right")
        for moment, cases in zip(
            times, np.append(at_risk, 0)[time.searchsorted(times)], strict=True
        ):
            write(f"{cases:,}", moment / end, band, colour)
    drawing.name_axes(ax, figures.outcome.name, "Without the event, %")
    drawing.legend(ax, entries, drawing.literal(figures.rule.attribute))


@blocks.charts.register
def _figures_charts(figures: BandFigures, training: BandFigures | None = None) -> Charts:
    if figures.bands.columns[0] != "band":
        return {}
    basis = (
        "corrected by held-out rows"
        if training and not figures.provenance
        else f"in {figures.basis}"
    )
    measure = MEASURES[figures.outcome.kind] + " ratio" * bool(figures.outcome.event)
    caption = f"The {measure} of each band with its 95% interval, {basis}."
    offered = {"bands": Chart(caption, partial(_draw_bands, figures, training))}
    if figures.curves is None or (bands := figures.bands.height) > MOST_CURVES:
        return offered
    caption = f"Kaplan–Meier curves of the bands, {basis}, with the numbers at risk."
    draw = partial(_draw_survival, figures, figures.curves)
    return {"survival": Chart(caption, draw, (6.2, 4 + 0.16 * bands))} | offered


@blocks.charts.register
def _bands_charts(result: Bands) -> Charts:
    if result.validation is None:
        return _figures_charts(result.training)
    return _figures_charts(result.validation, result.training)
