"""The names and formats of the measures of accuracy, and their table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from unioda.classify.intervals import WHOLE_MEASURES, Interval
from unioda.classify.objectives import GAIN_MATRIX, OBJECTIVES, Objective
from unioda.classify.performance import Performance
from unioda.report import cells
from unioda.report.blocks import Column, Table

INTERVAL = "95% interval"
SCALE = "ESS is mean sensitivity, scaled so that guessing scores 0 and perfection 100."
ORDERED = ("ends", "mae", "kappa")
SHOWN: cells.Shown = {
    "ess": ("ESS", cells.points),
    "chance_ess": ("ESS by chance", cells.points),
    "weightless_ess": ("ESS without weights", cells.points),
    "esp": ("ESP", cells.points),
    "d": ("D", cells.fixed(2)),
    "ends": ("Correct at the ends", cells.percent),
    "accuracy": ("Correct overall", cells.percent),
    "mae": ("Mean absolute error", cells.fixed(3)),
    "kappa": ("Quadratic kappa", cells.fixed(3)),
}
SHOWN |= {
    one.column: (one.label.capitalize(), cells.number)
    for one in OBJECTIVES.values()
    if one.column not in SHOWN
}

Figures = Mapping[str, float | None]


def figures(
    performance: Performance, names: Sequence[str], objective: Objective | None = None
) -> dict[str, float | None]:
    """Those of the named measures that the levels allow, and that of the objective."""
    unknown = () if performance.values else ORDERED
    found = {name: getattr(performance, name) for name in names if name not in unknown}
    if performance.cases is not None:
        found["weightless_ess"] = performance.unweighted.ess
    if objective and (objective.gains is not None or objective.name != GAIN_MATRIX.name):
        found[objective.column] = performance.measure(objective)
    return found


def bounds(performance: Performance | None) -> dict[str, tuple[float, float]]:
    """The limits of those measures of the whole table that have some."""
    if performance is None or performance.limits is None:
        return {}
    pairs = zip(WHOLE_MEASURES, performance.limits.tolist(), strict=False)
    return {name: (lower, upper) for name, (lower, upper) in pairs if lower <= upper}


def with_interval(interval: Interval, unit: str = "", show: cells.Format = cells.points) -> str:
    limits = cells.limits(interval.lower, interval.upper, show)
    return f"{show(interval.estimate)}{unit} ({INTERVAL} {limits})"


def stated(performance: Performance, objective: Objective) -> str:
    """The objective's value with any interval, or nothing if it is not known."""
    value, show = (
        figures(performance, (), objective).get(objective.column),
        SHOWN[objective.column][1],
    )
    if value is None:
        return ""
    limits = bounds(performance).get(objective.column)
    return with_interval(Interval(value, *limits), show=show) if limits else show(value)


def difference(interval: Interval, objective: Objective) -> str:
    """A difference in an objective, which for a percentage is in points."""
    show = SHOWN[objective.column][1]
    if show in (cells.points, cells.percent):
        return with_interval(interval, " points")
    return with_interval(interval, show=show)


def change(gain: Interval, objective: Objective) -> str:
    """A gain as the change in the objective's own measure, so that of an error is negative."""
    lower, upper = sorted(objective.sign * end for end in (gain.lower, gain.upper))
    return difference(Interval(objective.sign * gain.estimate, lower, upper), objective)


class Side(NamedTuple):
    """One column of the table of measures."""

    group: str
    header: str
    figures: Figures | None


def table(sides: Mapping[str, Side], judged: Performance | None, note: str) -> Table:
    """A row for each measure. The intervals are those of `judged`, which is the last side."""
    known, limits = [side.figures or {} for side in sides.values()], bounds(judged)
    names = [name for name in SHOWN if any(name in one for one in known)]
    values = [[one.get(name) for name in names] for one in known]
    values += [[limits.get(name, (None, None))[end] for name in names] for end in (0, 1)]
    numbers = map(pl.Series, [*sides, "lower", "upper"], values, [pl.Float64] * len(values))
    frame = pl.DataFrame([pl.Series("measure", names), *numbers])
    columns = [Column("Measure", [SHOWN[name][0] for name in names], cells.label)]
    for group, header, found in sides.values():
        if found is not None:
            texts = [cells.cell(found.get(name, ""), SHOWN[name][1]) for name in names]
            columns.append(Column(header, texts, group=group))
    if limits:
        texts = [cells.limits(*limits[n], SHOWN[n][1]) if n in limits else "" for n in names]
        columns.append(Column(INTERVAL, texts, group=columns[-1].group))
    return Table("accuracy", "Overall accuracy", frame, columns, note)
