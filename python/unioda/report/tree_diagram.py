"""The diagram of a tree."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unioda.analyses.tree.conditions import Step, steps
from unioda.analyses.tree.result import Tree
from unioda.analyses.tree.structure import MAX_DEPTH
from unioda.checks import check_whole
from unioda.report import cells, drawing
from unioda.report.blocks import Chart
from unioda.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ENDS = 24
MOST_DEPTH = 6
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED)
# The parts of a row, in units of one level of depth.
BOX_WIDTH, BAR_WIDTH, LABEL_WIDTH = 0.86, 0.8, 0.9


def diagram(tree: Tree) -> Chart:
    shown = _shown(tree, None)
    ends, depth = len(_ends(shown)), max(map(_depth, shown))
    size = (max(7.0, 1.55 * (depth + 1 + BAR_WIDTH + LABEL_WIDTH)), max(2.4, 0.9 + 0.62 * ends))
    caption = "The tree, read from the left. Each bar shows the levels in a leaf's training rows."
    if tree.unclassified:
        caption += f" The leaves hold {tree.n - tree.unclassified:,} of the {tree.n:,} cases."
    return Chart(caption, partial(_draw, tree), size, leads=True)


def _depth(step: Step) -> int:
    return step.number.bit_length() - 1


def _ends(shown: Sequence[Step]) -> list[Step]:
    numbers = {step.number for step in shown}
    return [step for step in shown if 2 * step.number not in numbers]


def _shown(tree: Tree, depth: int | None) -> list[Step]:
    """The nodes down to a depth, by default as far as they fit on a page."""
    found = list(steps(tree.structure.root, tree.structure.attributes))

    def down_to(limit: int) -> list[Step]:
        return [step for step in found if _depth(step) <= limit]

    if depth is not None:
        return down_to(check_whole("depth", depth, 0, MAX_DEPTH))
    trials = map(down_to, range(MOST_DEPTH, -1, -1))
    return next(shown for shown in trials if len(_ends(shown)) <= MOST_ENDS)


def _colours(tree: Tree) -> list[Any]:
    from matplotlib import colormaps

    count = len(tree.training.levels)
    if count == 2 or (count <= len(COLOURS) and not tree.training.values):
        return list(COLOURS[:count])
    return list(colormaps["viridis"](np.linspace(0, 1, count)))


def _draw(tree: Tree, ax: "Axes", depth: int | None = None) -> None:
    shown, levels = _shown(tree, depth), tree.training.levels
    ends, right = _ends(shown), max(map(_depth, shown)) + 1
    rows = {step.number: float(row) for row, step in enumerate(ends)}
    for step in reversed(shown):
        if step.number not in rows:
            rows[step.number] = (rows[2 * step.number] + rows[2 * step.number + 1]) / 2
    for step in shown:
        x, y = _depth(step), rows[step.number]
        if step.number > 1:
            corner, above = x - (1 - BOX_WIDTH) / 2, rows[step.number // 2]
            ax.plot([x - 1 + BOX_WIDTH, corner, corner, x], [above, above, y, y], color=GREY, lw=1)
        ax.barh(y, BOX_WIDTH, 0.86, x, color="white", edgecolor=GREY, lw=1, zorder=2)
        size = f"n = {sum(step.node.cases):,}"
        if step.number == 1 and tree.unclassified:
            size = f"{tree.n - tree.unclassified:,} classified\n{size}"
        text = f"{drawing.literal(step.condition, 20, 2)}\n{size}"
        ax.text(x + BOX_WIDTH / 2, y, text, ha="center", va="center", size=7.5, color=INK)
    for step in ends:
        y, left = rows[step.number], _depth(step) + BOX_WIDTH
        ax.plot([left, right], [y, y], color=GREY, lw=1, ls=":")
        text = f"Predicts {cells.label(levels[step.node.level])}"
        if step.node.split is not None:
            text = f"{len(step.node.leaves):,} leaves"
        ax.text(right + BAR_WIDTH + 0.06, y, drawing.literal(text, 20, 2), va="center", size=8)

    weights = np.array([step.node.weights for step in ends])
    widths = BAR_WIDTH * weights / weights.sum(axis=1, keepdims=True)
    lefts, entries = right + widths.cumsum(axis=1) - widths, []
    for place, (level, colour) in enumerate(zip(levels, _colours(tree), strict=True)):
        bars = ax.barh(range(len(ends)), widths[:, place], 0.5, lefts[:, place], color=colour)
        entries.append((bars, drawing.literal(level, 24)))
    if len(entries) <= drawing.MOST_TICKS:
        drawing.legend(ax, entries, drawing.literal(tree.outcome))
    ax.set(xlim=(-0.02, right + BAR_WIDTH + LABEL_WIDTH), ylim=(len(ends) - 0.5, -0.5))
    ax.set_axis_off()
