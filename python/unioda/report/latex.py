"""Renders a LaTeX fragment that needs booktabs, graphicx and, past 40 rows, longtable."""

import re
from collections.abc import Iterable, Sequence

from unioda.report.blocks import Block, Heading, Paragraph, Table, spans
from unioda.report.cells import NO_BREAK, harmless, words
from unioda.report.panels import Page, TablePanel

GREEK = {"α": "alpha", "β": "beta", "χ": "chi", "Δ": "Delta", "κ": "kappa", "λ": "lambda"}
GREEK |= {"μ": "mu", "ρ": "rho", "σ": "sigma", "θ": "theta"}
SIGNS = {"≤": "le", "≥": "ge", "≠": "ne", "≈": "approx", "∞": "infty", "√": "surd"}
SYMBOLS = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    # After the \\ that ends a row, these would be read as its options.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {char: f"$\\{name}$" for char, name in (GREEK | SIGNS).items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        NO_BREAK: "~",
        "²": r"\textsuperscript{2}",
        "−": "$-$",
    }
)
# Names are never hyphenated, so lines end where they may.
RAGGED = r"\raggedright\hyphenpenalty=10000 \exhyphenpenalty=10000 "
SHRINK_IF_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
PAGE_ROWS = 40
# The lines that a page holds in two sizes of type.
SMALL_LINES = 32
TINY_LINES = 48
LONGEST_WORD = 36
FLOATING = Page(room=92)
"""The width that a floating LaTeX table may take. A table wider than the line is shrunk to fit, and
this width keeps the shrinking to a fifth at most."""
RUNNING = Page(room=72, gap=3)
"""The width that a longtable may take. It is narrower than that of a float, since a table that runs
over pages cannot shrink."""


def render(blocks: Sequence[Block], prefix: str = "") -> str:
    """Returns headings, paragraphs and tables as LaTeX. A table's label is `tab:`, then `prefix`,
    then the table's name."""
    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(rf"{{{RAGGED}\subsection*{{{_prose(text)}}}}}")
            case Paragraph(text):
                parts.append(rf"{{{RAGGED}{_prose(text)}\par}}\medskip")
            case Table():
                label = re.sub(r"[^A-Za-z0-9]+", "-", prefix + block.name).strip("-")
                parts.append("\n".join(_table(block, label)))
    return "\n\n".join(parts)


def _escape(text: str) -> str:
    """Escapes text so that LaTeX prints it as it is, with true minus signs before numbers."""
    escaped = harmless(text).translate(SYMBOLS)
    escaped = re.sub(r"(?<![^\s(~])-(?=~?\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def _prose(text: str) -> str:
    """Escapes running text, and lets lines end only between words or inside very long ones."""

    def breakable(word: str) -> str:
        if word == "~":
            return r"$\sim$"
        if len(word) <= LONGEST_WORD:
            return _escape(word).replace(" ", "~")
        pieces = (word[start : start + 8] for start in range(0, len(word), 8))
        return r"\allowbreak{}".join(map(_escape, pieces))

    return " ".join(map(breakable, words(harmless(text))))


def _table(table: Table, label: str) -> list[str]:
    """The LaTeX lines of a table: a float if it fits on a page, and otherwise a longtable."""
    rows = table.rows()
    caption = rf"\caption{{{_prose(table.title)}}}\label{{tab:{label}}}"
    small_print = rf"\par\smallskip{{\footnotesize{RAGGED}{_prose(table.note)}\par}}"
    note = [small_print] if table.note else []
    if len(rows) <= PAGE_ROWS:
        panels = FLOATING.panels(table.columns, rows)
        if max(map(_height, panels)) <= TINY_LINES:
            return _floats(panels, caption, label, note)
    lines: list[str] = []
    for panel in RUNNING.panels(table.columns, rows):
        columns, head, body = _panel(panel, RUNNING)
        # Every longtable takes a number, and the later panels belong to the first.
        title = [] if lines else [_line([caption])]
        if lines:
            lines.append(r"\addtocounter{table}{-1}")
        lines += [rf"\begin{{longtable}}{{{columns}}}", *title, *head, r"\endfirsthead"]
        lines += [*head, r"\endhead", *body, r"\end{longtable}"]
    return [r"{\footnotesize", *lines, *note, "}"]


def _height(panel: TablePanel) -> int:
    """Returns the number of printed lines in a panel (the columns of a table that fit side by
    side), counting four for its headers."""
    return 4 + sum(max(map(len, map(FLOATING.wrap, row, panel.widths))) for row in panel.rows)


def _floats(panels: list[TablePanel], caption: str, label: str, note: list[str]) -> list[str]:
    """Returns the LaTeX lines of a floating table that was split by columns into `panels`. The
    panels share one float, or get one each if together they overfill a page."""
    together = sum(map(_height, panels)) <= SMALL_LINES
    size = r"\small" if max(map(_height, panels)) <= SMALL_LINES else r"\scriptsize"
    start = [r"\begin{table}[htbp]", r"\centering"]
    end = r"\end{table}"
    lines = [*start, caption, rf"\smallskip{size}"]
    between = [end, *start, rf"Table~\ref{{tab:{label}}}, continued\par\smallskip{size}"]
    for index, panel in enumerate(panels):
        if index:
            lines += [r"\par\medskip"] if together else between
        columns, head, body = _panel(panel, FLOATING)
        lines += [SHRINK_IF_WIDE, rf"\begin{{tabular}}{{{columns}}}", *head, *body]
        lines += [r"\end{tabular}%", "}"]
    return [*lines, *note, end]


def _line(texts: Iterable[str]) -> str:
    """Joins the cells of one row of a LaTeX table, and ends the row."""
    return " & ".join(texts) + r" \\"


def _panel(panel: TablePanel, page: Page) -> tuple[str, list[str], list[str]]:
    """Returns the LaTeX column specification, header lines and body lines of a panel, which is as
    many of a table's columns as fit side by side."""

    def cell(text: str, room: int, side: str, anchor: str = "b") -> str:
        """One escaped cell. Text wider than `room` is stacked in a small table of lines."""
        lines = list(map(_escape, page.wrap(text, room)))
        if len(lines) == 1:
            return lines[0]
        stacked = r" \\ ".join(lines)
        return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"

    sides = "".join("l" if column.is_text else "r" for column in panel.columns)
    head = [r"\toprule"]
    if groups := spans(panel.columns):
        merged = []
        for group, under in groups:
            room = page.total([panel.widths[index] for index in under])
            merged.append(rf"\multicolumn{{{len(under)}}}{{c}}{{{cell(group, room, 'c')}}}")
        rules = (rf"\cmidrule(lr){{{run[0] + 1}-{run[-1] + 1}}}" for group, run in groups if group)
        head += [_line(merged), "".join(rules)]
    headers = [column.header for column in panel.columns]
    head += [_line(map(cell, headers, panel.widths, sides)), r"\midrule"]
    body = [_line(map(cell, row, panel.widths, sides, "t" * len(sides))) for row in panel.rows]
    return sides, head, [*body, r"\bottomrule"]
