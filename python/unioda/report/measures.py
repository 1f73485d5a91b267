"""The measures of a rule's overall accuracy, as phrases and as a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from unioda.classify.intervals import WHOLE_MEASURES, Interval
from unioda.classify.objectives import F1, GAIN_MATRIX, Objective
from unioda.classify.performance import Performance
from unioda.report import cells
from unioda.report.blocks import Table, TableColumn
from unioda.report.glossary import MEASURES

INTERVAL = "95% interval"
SCALE = "ESS is mean sensitivity, scaled so that guessing scores 0 and perfection 100."
ORDERED = ("ends", "mae", "kappa")
"""The measures that need the levels to have an order."""


def figures(
    performance: Performance | None, names: Sequence[str], objective: Objective | None = None
) -> dict[str, float | None]:
    """Returns a mapping from each measure in `names`, and from any `objective`, to its value in
    `performance`. The mapping is empty if `performance` is None.

    Measures that need an order are left out if the levels have none. Weighted rows also get their
    ESS without weights.
    """
    if performance is None:
        return {}
    left_out: Sequence[str] = () if performance.values else ORDERED
    if performance.values and len(performance.levels) == 2:
        # With two levels, these only repeat the share that is correct overall.
        left_out = ("ends", "mae")
    values = {name: getattr(performance, name) for name in names if name not in left_out}
    if performance.cases is not None:
        values["weightless_ess"] = performance.unweighted.ess
    if objective and (objective.gains is not None or objective.name != GAIN_MATRIX.name):
        values[objective.column] = performance.measure(objective)
    return values


def bounds(performance: Performance | None) -> dict[str, tuple[float, float]]:
    """The lower and upper 95% limits of each overall measure that has an interval, by name."""
    if performance is None or performance.limits is None:
        return {}
    pairs = list(zip(WHOLE_MEASURES, performance.limits.tolist(), strict=False))
    if performance.f1_limits:
        pairs.append(("f1", performance.f1_limits))
    return {name: (lower, upper) for name, (lower, upper) in pairs if lower <= upper}


def with_interval(interval: Interval, unit: str = "", show: cells.Format = cells.points) -> str:
    """An estimate as a phrase, such as "4.20 points (95% interval 1.10 to 7.30)"."""
    limits = cells.limits(interval.lower, interval.upper, show)
    return f"{show(interval.estimate)}{unit} ({INTERVAL} {limits})"


def stated(performance: Performance, objective: Objective) -> str:
    """The objective's value and any interval as a phrase, which is empty if it is not known."""
    value = figures(performance, (), objective).get(objective.column)
    if value is None:
        return ""
    show = MEASURES[objective.column][1]
    limits = bounds(performance).get(objective.column)
    return with_interval(Interval(value, *limits), show=show) if limits else show(value)


def difference(interval: Interval, objective: Objective) -> str:
    """A difference in an objective as a phrase. Differences in percentages are given in points."""
    show = MEASURES[objective.column][1]
    if show in (cells.points, cells.percent):
        return with_interval(interval, " points")
    return with_interval(interval, show=show)


def change(gain: Interval, objective: Objective) -> str:
    """Writes a gain, in which above 0 is better, as a phrase for the change in the objective's own
    value. A fall in an error is therefore negative."""
    lower, upper = sorted(objective.sign * end for end in (gain.lower, gain.upper))
    return difference(Interval(objective.sign * gain.estimate, lower, upper), objective)


class MeasureColumn(NamedTuple):
    """One column of the table of overall accuracy: its header, and each measure's value by name. A
    column without values is not printed."""

    header: str
    figures: Mapping[str, float | None]
    group: str = ""


def table(sources: Mapping[str, MeasureColumn], assessed: Performance | None, note: str) -> Table:
    """The table of overall accuracy, with a row for each measure and a column for each source.

    The intervals are those of `assessed`, which is the performance behind the last source.
    """
    names = [name for name in MEASURES if any(name in x.figures for x in sources.values())]
    values = {"measure": pl.Series(names)}
    columns = [TableColumn("Measure", [MEASURES[name][0] for name in names], cells.label)]
    for key, source in sources.items():
        values[key] = cells.floats(map(source.figures.get, names))
        if source.figures:
            texts = [cells.cell(source.figures.get(name, ""), MEASURES[name][1]) for name in names]
            columns.append(TableColumn(source.header, texts, group=source.group))
    limits = bounds(assessed)
    for end, key in enumerate(("lower", "upper")):
        values[key] = cells.floats(limits[n][end] if n in limits else None for n in names)
    if limits:
        texts = [cells.limits(*limits[n], MEASURES[n][1]) if n in limits else "" for n in names]
        columns.append(TableColumn(INTERVAL, texts, group=columns[-1].group))
    return Table("accuracy", "Overall accuracy", pl.DataFrame(values), columns, note)


def positive(objective: Objective, levels: Sequence[object]) -> str:
    """The words that follow "F1" to name its positive level. Other objectives need none."""
    return f" for level {cells.label(levels[-1])}" if objective is F1 else ""
