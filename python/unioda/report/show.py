"""The functions that print, tabulate, plot and write any result. The methods of `Presentable` call
them."""

import importlib.util
import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from unioda.checks import check_choice
from unioda.errors import InputError, require
from unioda.report import blocks, latex, markup, page, text
from unioda.report.blocks import Block, Chart, Figure, Heading, Paragraph, Table, Verdict, charts
from unioda.report.drawing import Axes
from unioda.writing import as_path, write_file

# Importing these modules registers the layouts and the charts of every type of result.
for _module in "analysis", "regression_charts", "robust", "rule_charts", "selection", "tree":
    importlib.import_module(f"unioda.report.{_module}")

SCREEN_ROWS = 40
NO_FIGURES = "Figures are left out: they need matplotlib, which comes with the 'plot' extra."
RENDERERS: dict[str, Callable[[Sequence[Block]], str]] = {
    "text": text.render,
    "markdown": markup.markdown,
    "latex": latex.render,
    "html": page.fragment,
}
SPELLINGS = {"  β ": " b* ", "ΔR²": "change in R²", "R²": "R2", "  ∞": "inf"}
"""The plain spelling of each symbol, for a terminal that lacks the symbol. A spelling that is used
in a table keeps the width of its cell."""
SUFFIXES = (".html", ".htm", ".docx", ".xlsx", ".md", ".tex", ".txt", ".csv")


def as_text(result: object) -> str:
    """A result's summary as the text that `print` shows."""
    return _printable(text.render(blocks.summary(result), SCREEN_ROWS))


def _printable(content: str, format: str = "text") -> str:
    """Rewrites text in the characters that standard output has, which on Windows may be few.

    HTML and Markdown lose nothing by that. In plain text, the package's symbols are spelled out.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if format in ("html", "markdown"):
        return content.encode(encoding, "xmlcharrefreplace").decode(encoding)
    for symbol, spelling in SPELLINGS.items():
        if symbol.encode(encoding, "ignore").decode(encoding) != symbol:
            content = content.replace(symbol, spelling)
    return content.encode(encoding, "backslashreplace").decode(encoding)


def as_html(result: object) -> str:
    """A result's summary as the HTML that a notebook shows."""
    return page.fragment(blocks.summary(result), SCREEN_ROWS)


def table(result: object, name: str | None, format: str | None) -> pl.DataFrame | str:
    """One of a result's tables, as a frame or, if `format` is given, as text in that format."""
    chosen = _find_table(result, name)
    if format is None:
        return chosen.frame
    if check_choice("format", format, [*RENDERERS, "csv"]) == "csv":
        return markup.csv(chosen.frame)
    content = RENDERERS[format]([chosen])
    return content if format == "latex" else _printable(content, format)


def _find_table(result: object, name: str | None) -> Table:
    """The result's table with this name, or its main table if the name is None."""
    tables: dict[str, Table] = {}
    # The details can take longer to work out, so they are left alone if the summary will do.
    for layout in blocks.summary, blocks.details:
        tables |= {block.name: block for block in layout(result) if isinstance(block, Table)}
        if name in tables or (name is None and any(x.main for x in tables.values())):
            break
    if not tables:
        raise InputError(f"A {type(result).__name__} has no tables. Use to_dict() instead.")
    if name is None:
        return max(tables.values(), key=lambda candidate: candidate.main)
    return tables[check_choice("table", name, tables)]


def plot(result: object, kind: str | None, ax: Axes | None, options: dict[str, Any]) -> Axes:
    """Draws the result's chart of this kind, or its first chart, and returns the axes."""
    offered = charts(result)
    if not offered:
        raise InputError(f"This {type(result).__name__} has nothing to plot.")
    chosen = next(iter(offered)) if kind is None else check_choice("kind", kind, offered)
    return draw(offered[chosen], ax, options)


def draw(chart: Chart, ax: Axes | None, options: dict[str, Any]) -> Axes:
    """Checks a chart's options and draws it on `ax`, or on a new figure. Returns the axes."""
    known = ["ax", *list(inspect.signature(chart.draw).parameters)[1:]]
    for option in options:
        check_choice("option", option, known)
    require("matplotlib", "plot")
    import matplotlib.axes

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=chart.size, layout="constrained").add_subplot()
    elif not isinstance(ax, matplotlib.axes.Axes):
        raise InputError(f"ax must be one set of matplotlib axes, not {type(ax).__name__}.")
    chart.draw(ax, **options)
    return ax


def report(result: object, path: str | os.PathLike[str], name: str | None) -> None:
    """Writes a whole result, or only the table `name`, in the format of the path's suffix."""
    target = as_path(path)
    if target.suffix.lower() not in SUFFIXES:
        raise InputError(f"End the name {target.name!r} with one of {', '.join(SUFFIXES)}.")
    write_file(target, _content(result, name, target.suffix.lower(), target.stem))


def _content(result: object, name: str | None, suffix: str, stem: str) -> bytes:
    """The bytes of a report's file. `stem` is the file's name, which prefixes LaTeX labels."""
    if suffix == ".csv":
        # Without the byte order mark, Excel takes the file for a legacy encoding.
        return markup.csv(_find_table(result, name).frame).encode("utf-8-sig")
    title, verdicts, evidence = _outline(result)
    further = blocks.details(result) if name is None else []
    if name is not None:
        verdicts = []
        evidence = [_find_table(result, name)]
    if suffix in (".html", ".htm", ".docx"):
        offered = charts(result) if name is None else {}
        if suffix == ".docx":
            require("docx", "files")
        image_format = "png" if suffix == ".docx" else "svg"
        content = [*_illustrated(verdicts, evidence, offered, image_format), *further]
        if suffix != ".docx":
            return page.document(title, content)
        from unioda.report import word

        return word.document(title, content)
    parts = [*verdicts, *evidence, *further]
    if suffix == ".xlsx":
        require("xlsxwriter", "files")
        from unioda.report import workbook

        return workbook.document(title, parts)
    parts = parts if name else [Heading(title), *parts]
    if suffix == ".tex":
        return f"{latex.render(parts, f'{stem}-')}\n".encode()
    return f"{RENDERERS['markdown' if suffix == '.md' else 'text'](parts)}\n".encode()


def _outline(result: object) -> tuple[str, list[Block], list[Block]]:
    """Splits a result's summary into its title, its verdicts and the evidence for them."""
    parts = blocks.summary(result)
    title = type(result).__name__
    if isinstance(parts[0], Heading):
        title = parts[0].text
        del parts[0]
    verdicts: list[Block] = [block for block in parts if isinstance(block, Verdict)]
    return title, verdicts, [block for block in parts if not isinstance(block, Verdict)]


def _illustrated(
    verdicts: list[Block], evidence: list[Block], offered: dict[str, Chart], image_format: str
) -> list[Block | Figure]:
    """Draws the `offered` charts, and returns them with the summary's paragraphs and tables in the
    order of a report.

    The verdicts come first, with the leading figure. Then come the evidence and the other figures.
    """
    if offered and not importlib.util.find_spec("matplotlib"):
        return _illustrated(verdicts, [*evidence, Paragraph(NO_FIGURES)], {}, image_format)
    figures: list[Block | Figure] = []
    for kind, chart in sorted(offered.items(), key=lambda item: not item[1].leads):
        try:
            figures.append(Figure(chart.caption, _image(chart, image_format), chart.size[0]))
        except InputError as error:
            figures.append(Paragraph(f"The {kind} figure is left out. {error}"))
    opening = [*verdicts, *figures[:1], Heading("Evidence")] if verdicts else []
    others = figures[1:] if verdicts else figures
    return [*opening, *evidence, *([Heading("Figures"), *others] if others else [])]


def _image(chart: Chart, image_format: str) -> bytes:
    """Draws a chart as the bytes of an "svg" or "png" image.

    This avoids pyplot, so that no window opens and the user's figures stay as they are.
    """
    import matplotlib.figure

    # With a fixed salt and no date, one result always gives the same page.
    settings: Any = {"svg.hashsalt": "unioda", "svg.fonttype": "none", "text.usetex": False}
    is_svg = image_format == "svg"
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        if is_svg:
            # The browser draws the text, with fonts for scripts that matplotlib's own font lacks.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = matplotlib.figure.Figure(figsize=chart.size, layout="constrained")
        chart.draw(figure.add_subplot())
        image = io.BytesIO()
        metadata = {"Date": None, "Creator": None}
        figure.savefig(image, format=image_format, dpi=150 if is_svg else 300, metadata=metadata)
    return image.getvalue()
