"""The colours and helpers that all figures share.

Figures draw on the axes that they are given, and change no global setting of matplotlib.
"""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unioda.arrays import Floats, Ints
from unioda.report import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    # matplotlib is optional and slow to import, and annotations are all that need this name.
    Axes = Any

# From Okabe and Ito's palette, whose colours stay distinct under colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
INK = "#222222"
GREY = "#888888"
HUES = (BLUE, ORANGE, GREEN, RED, PURPLE)
DASHES = ("-", "--", "-.", ":")

MOST_TICKS = 30
MOST_POINTS = 5000
LEGEND_LETTERS = 72


def literal(value: object, longest: int = 60, lines: int = 1) -> str:
    """Prepares a user's label so that matplotlib shows it as plain text, never as mathematics.

    The label is wrapped to `lines` lines of `longest` characters, and loses its middle if it needs
    more.
    """
    text = cells.harmless(cells.label(value))
    if len(text) > (room := longest * lines):
        # Labels of one scale tend to differ at their start or at their end.
        text = f"{text[: room - room // 3 - 1]}…{text[-(room // 3) :]}"
    return textwrap.fill(text, longest).replace("$", r"\$")


def name_axes(ax: Axes, x: object, y: object) -> None:
    """Gives both axes their titles, and removes the top and right sides of the frame."""
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y, 40))
    ax.spines[["top", "right"]].set_visible(False)


def ticks(labels: Sequence[object], longest: int = 24) -> tuple[range, list[str]]:
    """The positions and texts of the ticks for a list of labels, thinned if there are many."""
    places = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    lines = 2 if len(labels) <= 12 else 1
    return places, [literal(labels[place], longest, lines) for place in places]


def label_rows(ax: Axes, labels: Sequence[object]) -> None:
    """Writes the labels along the vertical axis, at 0, 1, 2 and so on."""
    ax.set_yticks(*ticks(labels))
    ax.set_ylim(-0.6, len(labels) - 0.4)


def label_columns(ax: Axes, labels: Sequence[object], first: int = 0) -> None:
    """Writes the labels along the horizontal axis from `first` on, slanted if they are long."""
    indices, texts = ticks(labels, 18)
    places = [first + index for index in indices]
    ax.set_xticks(places, texts)
    if max(map(len, texts)) * len(texts) > 60:
        ax.set_xticks(places, texts, rotation=45, ha="right", rotation_mode="anchor")


def size_for_rows(rows: int) -> tuple[float, float]:
    """The width and height in inches of a figure that has this many labelled rows."""
    return 6.2, float(np.clip(1.2 + 0.26 * rows, 2.4, 7.5))


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Puts a legend of (artist, text) entries above the axes, where it hides no data."""
    handles, texts = zip(*entries, strict=True)
    room = [len(text) + 7 for text in texts]
    columns = len(texts) if sum(room) <= LEGEND_LETTERS else max(1, LEGEND_LETTERS // max(room))
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "alignment": "left"}
    style: dict[str, Any] = {"frameon": False, "fontsize": "small", "borderpad": 0}
    drawn = ax.legend(handles, texts, title=title, ncols=columns, **place, **style)
    # Dots that are faint in a crowd have to be plain to see on their own.
    for handle in drawn.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(alpha=1, sizes=[18])


def thinned(rows: int, most: int = MOST_POINTS) -> Ints:
    """The indices of the rows to draw: all of them, or a repeatable random choice of `most`."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def dots(ax: Axes, x: Floats, y: Floats, colour: str = INK, marker: str = "o") -> Any:
    """Draws a scatter plot whose dots get smaller and fainter as their number grows.

    Many dots are drawn as pixels, which keeps the file small.
    """
    crowding = np.sqrt(max(len(x), 1))
    size = np.clip(250 / crowding, 4, 24)
    opacity = float(np.clip(15 / crowding, 0.25, 0.8))
    style: dict[str, Any] = {"color": colour, "marker": marker, "linewidths": 0, "zorder": 3}
    return ax.scatter(x, y, size, alpha=opacity, rasterized=len(x) > 1000, **style)


def series(name: str, index: int) -> str:
    """Returns the name by which `plot` knows one chart in a numbered series. The indices 0, 1 and 2
    of "effect" give "effect", "effect2" and "effect3"."""
    return f"{name}{index + 1}" if index else name


def jitter(length: int, seed: int = 1) -> Floats:
    """Repeatable random offsets that spread dots over a little more than half of a unit."""
    return np.random.default_rng(seed).uniform(-0.28, 0.28, length)
