"""What the methods of `Presentable` do."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from unioda.checks import check_choice
from unioda.errors import InputError, require
from unioda.report import latex, markup, outline, page, text
from unioda.report import layouts as layouts
from unioda.report.blocks import Block, Chart, Heading, Table, charts, details, summary
from unioda.writing import as_path, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCREEN_ROWS = 40
RENDERERS: dict[str, Callable[[Sequence[Block]], str]] = {
    "text": text.render,
    "markdown": markup.markdown,
    "latex": latex.render,
    "html": page.fragment,
}
SPELLINGS = {"  β ": " b* ", "ΔR²": "change in R²", "R²": "R2", "  ∞": "inf"}
"""For output that lacks these symbols. Those in a table keep the width of their cell."""
SUFFIXES = (".html", ".htm", ".docx", ".xlsx", ".md", ".tex", ".txt", ".csv")


def as_text(result: object) -> str:
    return _printable(text.render(summary(result), SCREEN_ROWS))


def _printable(content: str, format: str = "text") -> str:
    """The content in characters that standard output has, which on Windows may be few.

    HTML and Markdown lose nothing by that. Plain text spells out our own symbols.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if format in ("html", "markdown"):
        return content.encode(encoding, "xmlcharrefreplace").decode(encoding)
    for symbol, spelling in SPELLINGS.items():
        if symbol.encode(encoding, "ignore").decode(encoding) != symbol:
            content = content.replace(symbol, spelling)
    return content.encode(encoding, "backslashreplace").decode(encoding)


def as_html(result: object) -> str:
    return page.fragment(summary(result), SCREEN_ROWS)


def table(result: object, name: str | None, format: str | None) -> pl.DataFrame | str:
    found = _find_table(result, name)
    if format is None:
        return found.frame
    if check_choice("format", format, [*RENDERERS, "csv"]) == "csv":
        return markup.csv(found.frame)
    content = RENDERERS[format]([found])
    return content if format == "latex" else _printable(content, format)


def _find_table(result: object, name: str | None) -> Table:
    tables: dict[str, Table] = {}
    # The details can take longer to work out, so they are left alone if the summary will do.
    for layout in summary, details:
        tables |= {block.name: block for block in layout(result) if isinstance(block, Table)}
        if name in tables or (name is None and any(one.main for one in tables.values())):
            break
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
    if target.suffix.lower() not in SUFFIXES:
        raise InputError(f"End the name {target.name!r} with one of {', '.join(SUFFIXES)}.")
    write_file(target, _content(result, name, target.suffix.lower(), target.stem))


def _content(result: object, name: str | None, suffix: str, stem: str) -> bytes:
    if suffix == ".csv":
        # Without the byte order mark, Excel takes the file for a legacy encoding.
        return markup.csv(_find_table(result, name).frame).encode("utf-8-sig")
    title, findings, evidence = outline.parts(result)
    if name is not None:
        findings, evidence, further, figures = [], [_find_table(result, name)], [], {}
    else:
        further, figures = details(result), charts(result)
    if suffix in (".html", ".htm"):
        return page.document(
            title, outline.illustrated(findings, evidence, further, figures, "svg")
        )
    if suffix == ".docx":
        require("docx", "files")
        from unioda.report import word

        return word.document(
            title, outline.illustrated(findings, evidence, further, figures, "png")
        )
    blocks = [*findings, *evidence, *further]
    if suffix == ".xlsx":
        require("xlsxwriter", "files")
        from unioda.report import workbook

        return workbook.document(title, blocks)
    blocks = blocks if name else [Heading(title), *blocks]
    if suffix == ".tex":
        return f"{latex.render(blocks, f'{stem}-')}\n".encode()
    return f"{RENDERERS['markdown' if suffix == '.md' else 'text'](blocks)}\n".encode()
