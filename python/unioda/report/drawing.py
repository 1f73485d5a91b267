"""What all figures share. They draw on the axes given and change no global setting."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unioda.arrays import Floats, Ints
from unioda.report import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette, whose colours stay distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#222222", "#888888"

MOST_TICKS = 30
MOST_POINTS = 5000
LEGEND_LETTERS = 72


def literal(value: object, longest: int = 60, lines: int = 1) -> str:
    """A user's label, wrapped or cut short, in the form that matplotlib shows as plain text."""
    text = cells.harmless(cells.label(value))
    if len(text) > (room := longest * lines):
        # Labels of one scale tend to differ at their start or at their end.
        text = f"{text[: room - room // 3 - 1]}…{text[-(room // 3) :]}"
    return textwrap.fill(text, longest).replace("$", r"\$")


def name_axes(ax: "Axes", x: object, y: object) -> None:
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y, 40))
    ax.spines[["top", "right"]].set_visible(False)


def ticks(labels: Sequence[object], longest: int = 24) -> tuple[range, list[str]]:
    """Positions and texts for an axis of labels, thinned if they would collide."""
    places = range(0, len(labels), -(-len(labels) // MOST_TICKS))
    lines = 2 if len(labels) <= 12 else 1
    return places, [literal(labels[place], longest, lines) for place in places]


def label_rows(ax: "Axes", labels: Sequence[object]) -> None:
    ax.set_yticks(*ticks(labels))
    ax.set_ylim(-0.6, len(labels) - 0.4)


def label_columns(ax: "Axes", labels: Sequence[object], first: int = 0) -> None:
    indices, texts = ticks(labels, 18)
    places = [first + index for index in indices]
    ax.set_xticks(places, texts)
    if max(map(len, texts)) * len(texts) > 50:
        ax.set_xticks(places, texts, rotation=45, ha="right", rotation_mode="anchor")


def size_for_rows(rows: int) -> tuple[float, float]:
    return 7.0, float(np.clip(1.6 + 0.4 * rows, 3.0, 7.5))


def legend(ax: "Axes", entries: Sequence[tuple[Any, str]], title: str | None = None) -> None:
    """Above the axes, where it hides no data."""
    handles, texts = zip(*entries, strict=True)
    room = [len(text) + 7 for text in texts]
    columns = len(texts) if sum(room) <= LEGEND_LETTERS else max(1, LEGEND_LETTERS // max(room))
    drawn = ax.legend(
        handles,
        texts,
        title=title,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderpad=0,
        alignment="left",
    )
    # Dots that are faint in a crowd have to be plain to see on their own.
    for handle in drawn.legend_handles:
        if handle is not None and hasattr(handle, "set_sizes"):
            handle.set(alpha=1, sizes=[18])


def thinned(rows: int, most: int = MOST_POINTS) -> Ints:
    """All rows, or a random choice of them that is always the same."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def dots(ax: "Axes", x: Floats, y: Floats, colour: str = INK, marker: str = "o") -> Any:
    """Smaller and fainter as they grow in number. Many are drawn as pixels, for a small file."""
    crowding = np.sqrt(max(len(x), 1))
    return ax.scatter(
        x,
        y,
        s=np.clip(250 / crowding, 4, 24),
        alpha=float(np.clip(15 / crowding, 0.25, 0.8)),
        color=colour,
        marker=marker,
        linewidths=0,
        rasterized=len(x) > 1000,
        zorder=3,
    )


def jitter(length: int, seed: int = 1) -> Floats:
    """Offsets that spread dots over a little more than half of a unit."""
    return np.random.default_rng(seed).uniform(-0.28, 0.28, length)
