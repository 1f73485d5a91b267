"""Interaction plots."""

from functools import partial
from typing import TYPE_CHECKING

from unioda.regression.interaction import interaction, pairs
from unioda.regression.result import Regression
from unioda.report import drawing
from unioda.report.blocks import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CHARTS = 6
MOST_LINES = 24
MOST_BANDS = 4
COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.RED, drawing.PURPLE, drawing.INK)
DASHES = ("-", "--", "-.", ":")


def _draw(result: Regression, ax: "Axes", *, term: str) -> None:
    frame = interaction(result, term)
    along, across = (result.spec.factors[frame[role][0]] for role in ("along", "across"))
    count = int((frame["x"] == frame["x"][0]).sum())
    length, entries = frame.height // count, []
    for index in range(min(count, MOST_LINES)):
        part, colour = frame.slice(index * length, length), COLOURS[index % len(COLOURS)]
        x, y, lower, upper = (
            part[name].to_numpy() for name in ("x", "predicted", "lower", "upper")
        )
        # The pairs of colour and dash would repeat after twelve lines.
        dashes = DASHES[(index + index // 12) % len(DASHES)]
        (line,) = ax.plot(x, y, color=colour, ls=dashes, marker="o" if along.levels else "")
        if count <= MOST_BANDS:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.12, lw=0)
        entries.append((line, drawing.literal(part["line"][0], 24)))
    if along.levels:
        drawing.label_columns(ax, along.levels)
    drawing.name_axes(ax, along.name, f"Predicted {result.spec.response.text}")
    some = f", first {MOST_LINES} levels" if count > MOST_LINES else ""
    drawing.legend(ax, entries, drawing.literal(across.name) + some)


def interaction_charts(result: Regression) -> dict[str, Chart]:
    offered = {}
    for number, (along, across) in enumerate(pairs(result.spec)[:MOST_CHARTS], 1):
        offered["interaction" if number == 1 else f"interaction{number}"] = Chart(
            f"The prediction along {along.name} for values of {across.name}, averaged over the "
            "other predictors. Any bands are 95% intervals.",
            partial(_draw, result, term=f"{along.name}:{across.name}"),
        )
    return offered
