"""The figure that checks the chances of `predict_proba` on held-out rows."""

from functools import partial
from typing import TYPE_CHECKING

from unioda.analyses.analysis import Analysis
from unioda.report import drawing
from unioda.report.blocks import Chart
from unioda.report.interactions import COLOURS, DASHES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LINES = 12
MOST_WITH_LIMITS = 4


def _draw(result: Analysis, ax: "Axes") -> None:
    frame, levels, entries = result.calibration(), result.rule.levels, []
    # With two levels, each line mirrors the other.
    shown = frame.partition_by("level", maintain_order=True)[len(levels) == 2 :][:MOST_LINES]
    for index, bands in enumerate(shown):
        x, y, lower, upper = 100 * bands.drop("level").to_numpy().T
        colour, dashes = COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS)]
        (line,) = ax.plot(x, y, color=colour, ls=dashes, marker="o", ms=4)
        if len(shown) <= MOST_WITH_LIMITS:
            ax.vlines(x, lower, upper, color=colour, alpha=0.4)
        entries.append((line, drawing.literal(bands["level"][0], 24)))
    top = min(100, max(ax.get_xlim()[1], ax.get_ylim()[1]))
    ax.plot([0, top], [0, top], color=drawing.GREY, ls=":", zorder=1)
    drawing.name_axes(ax, "Predicted chance (%)", "Share of held-out cases (%)")
    some = f", first {MOST_LINES} levels" if len(levels) > MOST_LINES else ""
    drawing.legend(ax, entries, drawing.literal(result.outcome) + some)


def calibration_chart(result: Analysis) -> dict[str, Chart]:
    if result.held_out_scores is None:
        return {}
    caption = (
        "How often each level occurred in held-out rows, in bands of the chance that predict_proba "
        "gave it. Sound chances lie along the diagonal. Any bars are 95% intervals."
    )
    return {"calibration": Chart(caption, partial(_draw, result), (5.6, 5.0))}
