"""What the methods of `Presentable` do."""

import importlib.util
import inspect
import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from unioda.checks import check_choice
from unioda.errors import InputError, require
from unioda.report import layouts as layouts
from unioda.report import markup, page, text
from unioda.report.blocks import Block, Chart, Heading, Paragraph, Table, charts, details, summary
from unioda.writing import as_path, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCREEN_ROWS = 40
RENDERERS: dict[str, Callable[[Sequence[Block]], str]] = {
    "text": text.render,
    "markdown": markup.markdown,
    "latex": markup.latex,
    "html": page.fragment,
}
SUFFIXES = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".tex": "latex",
    ".txt": "text",
    ".csv": "csv",
}
NO_FIGURES = "Figures are left out: they need matplotlib, which comes with the 'plot' extra."


def as_text(result: object) -> str:
    return text.render(summary(result), SCREEN_ROWS)


def as_html(result: object) -> str:
    return page.fragment(summary(result), SCREEN_ROWS)


def table(result: object, name: str | None, format: str | None) -> pl.DataFrame | str:
    found = _find_table(result, name)
    if format is None:
        return found.frame
    if check_choice("format", format, [*RENDERERS, "csv"]) == "csv":
        return markup.csv(found.frame)
    return RENDERERS[format]([found])


def _find_table(result: object, name: str | None) -> Table:
    blocks = [*summary(result), *details(result)]
    tables = {block.name: block for block in blocks if isinstance(block, Table)}
    if not tables:
        raise InputError(f"A {type(result).__name__} has no tables. Use to_dict() instead.")
    if name is None:
        return max(tables.values(), key=lambda candidate: candidate.main)
    return tables[check_choice("table", name, tables)]


def plot(result: object, kind: str | None, ax: "Axes | None", options: dict[str, Any]) -> "Axes":
    offered = charts(result)
    if not offered:
        raise InputError(f"This {type(result).__name__} has nothing to plot.")
    chosen = next(iter(offered)) if kind is None else check_choice("kind", kind, offered)
    return draw(offered[chosen], ax, options)


def draw(chart: Chart, ax: "Axes | None", options: dict[str, Any]) -> "Axes":
    known = ["ax", *list(inspect.signature(chart.draw).parameters)[1:]]
    for option in options:
        check_choice("option", option, known)
    require("matplotlib", "plot")
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=chart.size, layout="constrained").add_subplot()
    elif not isinstance(ax, Axes):
        raise InputError(f"ax must be one set of matplotlib axes, not {type(ax).__name__}.")
    chart.draw(ax, **options)
    return ax


def report(result: object, path: str | os.PathLike[str], name: str | None) -> None:
    target = as_path(path)
    format = SUFFIXES.get(target.suffix.lower())
    if format is None:
        raise InputError(f"End the name {target.name!r} with one of {', '.join(SUFFIXES)}.")
    if format == "csv":
        # Without the byte order mark, Excel takes the file for a legacy encoding.
        write_file(target, markup.csv(_find_table(result, name).frame).encode("utf-8-sig"))
        return
    if format == "html":
        content = _page(result, name)
    elif name is None:
        content = RENDERERS[format]([*summary(result), *details(result)])
    else:
        content = RENDERERS[format]([_find_table(result, name)])
    write_file(target, f"{content}\n".encode())


def _page(result: object, name: str | None) -> str:
    first, *rest = summary(result)
    title = first.text if isinstance(first, Heading) else type(result).__name__
    body = rest if isinstance(first, Heading) else [first, *rest]
    if name is not None:
        return page.document(title, [_find_table(result, name)], [], [])
    offered, figures = charts(result), []
    if offered and not importlib.util.find_spec("matplotlib"):
        offered, body = {}, [*body, Paragraph(NO_FIGURES)]
    for kind, chart in offered.items():
        try:
            figures.append((chart.caption, _image(chart)))
        except InputError as error:
            body.append(Paragraph(f"The {kind} figure is left out. {error}"))
    return page.document(title, body, figures, details(result))


def _image(chart: Chart) -> bytes:
    """Draws without pyplot, so that no window opens and the user's own figures stay as they are."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # With a fixed salt and no date, one result always gives the same page.
    settings: Any = {"svg.hashsalt": "unioda", "svg.fonttype": "none", "text.usetex": False}
    with rc_context(settings), warnings.catch_warnings():
        # The browser draws the text, with fonts for scripts that matplotlib's own font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=chart.size, layout="constrained")
        chart.draw(figure.add_subplot())
        image = io.BytesIO()
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return image.getvalue()
