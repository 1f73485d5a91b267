"""The functions that print, tabulate, plot and write any result. The methods of `Presentable` call
them."""

import importlib.util
import inspect
import io
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, takewhile
from typing import Any

import polars as pl

from unioda.checks import check_choice
from unioda.errors import InputError, require
from unioda.interface import MEANINGS
from unioda.presentable import Presentable
from unioda.report import blocks, latex, markup, page, text
from unioda.report.blocks import Block, Chart, Charts, Figure, Heading, Paragraph, Table, Verdict
from unioda.report.drawing import Axes
from unioda.writing import as_path, write_file

# Importing these modules registers the layouts and the charts of every type of result.
for _module in (
    "analysis",
    "balance",
    "bands",
    "evaluation",
    "frames",
    "regression_charts",
    "robust",
    "rule_charts",
    "selection",
    "tree",
):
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
SPELLINGS |= {"≤ ": "<=", "≥ ": ">=", "–": "-"}
"""The plain spelling of each symbol, for a terminal that lacks the symbol. A spelling that is used
in a table keeps the width of its cell."""
SUFFIXES = (".html", ".htm", ".docx", ".xlsx", ".md", ".tex", ".txt", ".csv")
DOCUMENTS = {".html": "page", ".htm": "page", ".docx": "word", ".xlsx": "workbook"}
"""The module that writes each kind of document which is not plain text."""
IMAGE_FORMATS = {".html": "svg", ".htm": "svg", ".docx": "png"}
MOST_FIGURES = 4
PAGE_INCHES = (6.2, 8.0)
"""The room for a figure on A4 or Letter paper, within margins of an inch and above a caption."""
_OPTIONS = "|".join([*MEANINGS, "depth", "encoding", "resamples"])
CODE = re.compile(rf"\b({_OPTIONS})=|\b[a-z_]+\(\)|(?<!\S)--[a-z]")
"""Matches an option, a call or a flag, by which a sentence is known to be advice on code."""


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
    offered = blocks.charts(result)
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


def report(results: list[Any], path: Any, name: str | None, figures: Any) -> None:
    """Writes whole results, or only the table `name`, in the format of the path's suffix."""
    target = as_path(path)
    suffix = target.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"End the name {target.name!r} with one of {', '.join(SUFFIXES)}.")
    if not all(isinstance(result, Presentable | pl.DataFrame) for result in results):
        raise InputError("The option also= takes results, such as a Model, and polars frames.")
    if len(results) > 1 and (name or suffix == ".csv"):
        raise InputError("One table comes from one result. Leave also out, or write a document.")
    if figures and suffix not in IMAGE_FORMATS:
        raise InputError(f"A {suffix} file has no figures. Write .html or .docx instead.")
    if suffix == ".csv":
        # Without the byte order mark, Excel takes the file for a legacy encoding.
        return write_file(
            target, markup.csv(_find_table(results[0], name).frame).encode("utf-8-sig")
        )
    if suffix in (".docx", ".xlsx"):
        require("docx" if suffix == ".docx" else "xlsxwriter", "files")
    if suffix not in IMAGE_FORMATS or (name and figures is None):
        figures = []
    parts: list[Any] = []
    charts = _chosen_charts(results, figures)
    for place, (result, chosen) in enumerate(zip(results, charts, strict=True), 1):
        title, *summary = blocks.summary(result)
        assert isinstance(title, Heading)
        drawn = _figures(chosen, IMAGE_FORMATS.get(suffix, ""))
        body = (
            [_find_table(result, name), *drawn]
            if name
            else _in_order(summary, blocks.details(result), drawn)
        )
        body = _with_journal_table(body)
        if place > 1:
            # Sheets and LaTeX labels go by the tables' names, which two results may share.
            body = [
                replace(x, name=f"{x.name}_{place}") if isinstance(x, Table) else x for x in body
            ]
        parts += [replace(title, is_title=True), *body]
    if not name and suffix != ".xlsx":
        # LaTeX numbers its tables itself.
        parts = list(_for_readers(parts, numbers_tables=suffix != ".tex"))
    return write_file(target, _content(parts, bool(name), suffix, target.stem))


def _chosen_charts(results: list[Any], figures: Any) -> Iterator[Charts]:
    """Yields each result's charts that the option `figures` asks for, in the order of a report."""
    offers = [{} if figures == [] else blocks.charts(result) for result in results]
    named = None
    if figures is not None and figures != "all":
        known = dict.fromkeys(chain(*offers))
        given = figures if isinstance(figures, list | tuple) else [figures]
        named = [check_choice("figure", kind, known) for kind in given]
    for offered in offers:
        kinds = (
            sorted(offered, key=lambda kind: not offered[kind].leads) if named is None else named
        )
        if figures is None:
            kinds = [kind for kind in kinds if offered[kind].reported][:MOST_FIGURES]
        yield {kind: offered[kind] for kind in kinds if kind in offered}


def _content(parts: list[Any], is_one_table: bool, suffix: str, stem: str) -> bytes:
    """The bytes of a document whose first part is its title. `stem` is the file's name, which
    prefixes LaTeX labels."""
    title, *body = parts
    if suffix in DOCUMENTS:
        # Imported only now, since Word and Excel need optional libraries.
        writer = importlib.import_module(f"unioda.report.{DOCUMENTS[suffix]}")
        return bytes(writer.document(title.text, body))
    parts = body if is_one_table else parts
    if suffix == ".tex":
        return f"{latex.render(parts, f'{stem}-')}\n".encode()
    return f"{RENDERERS['markdown' if suffix == '.md' else 'text'](parts)}\n".encode()


def _in_order(summary: list[Block], details: list[Block], figures: list[Any]) -> list[Any]:
    """Arranges a report: the finding with the leading figure, the rest of the summary, the other
    figures, and the details."""
    opening: list[Block] = [block for block in summary if isinstance(block, Verdict)]
    if details and isinstance(finding := details[0], Verdict):
        opening = list(takewhile(lambda block: not isinstance(block, Heading), details))
        details = details[len(opening) :]
        # The summary's own verdict stays in its place, unless the opening has already said it.
        unsaid = (x for x in summary if isinstance(x, Verdict) and x.text not in finding.text)
        summary = [*summary, *(Paragraph(verdict.text) for verdict in unsaid)]
    evidence = [block for block in summary if not isinstance(block, Verdict)]
    if not opening:
        return [*evidence, *figures, *details]
    return [*opening, *figures[:1], Heading("Results"), *evidence, *figures[1:], *details]


def _with_journal_table(parts: list[Any]) -> list[Any]:
    """Moves a regression's table in journal style to the place of its plain coefficients, which it
    would otherwise repeat."""
    names = [part.name if isinstance(part, Table) else None for part in parts]
    if "coefficients" in names and "journal" in names[(first := names.index("coefficients")) :]:
        journal = parts.pop(names.index("journal"))
        parts[first : first + 1] = [journal, replace(parts[first], reported=False)]
    return parts


def _for_readers(parts: list[Any], numbers_tables: bool) -> Iterator[Block | Figure]:
    """Numbers a report's tables and figures, and leaves out what is meant for the analyst alone."""
    tables = count(1)
    figures = count(1)
    for part in parts:
        if isinstance(part, Figure):
            yield replace(part, label=f"Figure {next(figures)}.")
        elif isinstance(part, Paragraph):
            yield replace(part, text=_without_advice(part.text))
        elif not isinstance(part, Table):
            yield part
        elif part.reported:
            title = f"Table {next(tables)}. {part.title}" if numbers_tables else part.title
            yield replace(part, title=title, note=_without_advice(part.note))


def _without_advice(text: str) -> str:
    """Drops the sentences that say what to type. The first always stays, as it gives the fact."""
    fact, *others = re.split(r"(?<=\.) ", text)
    return " ".join([fact, *(sentence for sentence in others if not CODE.search(sentence))])


def _figures(chosen: Charts, image_format: str) -> list[Figure | Paragraph]:
    """Draws charts for a document. A paragraph stands for any that cannot be drawn."""
    if chosen and not importlib.util.find_spec("matplotlib"):
        return [Paragraph(NO_FIGURES)]
    figures: list[Figure | Paragraph] = []
    for kind, chart in chosen.items():
        # A chart that is too large gets less room, so that its letters keep their size.
        width, height = map(min, chart.size, PAGE_INCHES)
        try:
            image = _image(replace(chart, size=(width, height)), image_format)
            figures.append(Figure(chart.caption, image, width))
        except InputError as error:
            figures.append(Paragraph(f"The {kind} figure is left out. {error}"))
    return figures


def _image(chart: Chart, image_format: str) -> bytes:
    """Draws a chart as the bytes of an "svg" or "png" image.

    This avoids pyplot, so that no window opens and the user's figures stay as they are.
    """
    import matplotlib.figure

    # With a fixed salt and no date, one result always gives the same page.
    settings: Any = {"svg.hashsalt": "unioda", "svg.fonttype": "none", "text.usetex": False}
    settings["font.size"] = 9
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
