"""Blocks as Markdown and LaTeX, and frames as CSV."""

import csv as stdlib_csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

import polars as pl

from unioda.data.columns import is_text
from unioda.data.files import is_forked
from unioda.report.blocks import Block, Heading, Paragraph, Table, spans
from unioda.report.cells import NO_BREAK, harmless

# Markup anywhere in a line, and what starts a list or a rule at its beginning.
MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|$&~#^@{}]|:(?=//)|(?<=www)\.")
MARKDOWN_OPENERS = re.compile(r"^(\d*)([-+=.)])(?=[-=\s]|$)")

LATEX_SYMBOLS = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    # After the \\ that ends a row, these would be read as its options.
    | {char: f"{{{char}}}" for char in "[]*"}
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
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "−": "$-$",
        "α": r"$\alpha$",
    }
)
LATEX_SHRINK_IF_WIDE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
LATEX_PAGE_ROWS = 40
LATEX_WRAPPED_LENGTH = 40

# What a spreadsheet would run as a formula, unless it is a plain number.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
LARGEST_PLAIN_CSV = 10_000
"""Rows. Polars writes long frames much faster, but its writer hangs in a forked process."""


def markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for index, block in enumerate(blocks):
        match block:
            case Heading(text):
                parts.append(f"{'##' if index else '#'} {_markdown_text(text)}")
            case Paragraph(text):
                parts.append(_markdown_paragraph(text))
            case Table():
                parts += [f"**{_markdown_text(block.title)}**", _markdown_table(block)]
                parts += [_markdown_paragraph(block.note)] if block.note else []
    return "\n\n".join(parts)


def _markdown_text(text: str) -> str:
    return MARKDOWN_MARKS.sub(r"\\\g<0>", harmless(text).strip())


def _markdown_paragraph(text: str) -> str:
    return MARKDOWN_OPENERS.sub(r"\1\\\2", _markdown_text(text))


def _markdown_table(table: Table) -> str:
    headers = [": ".join(filter(None, (column.group, column.header))) for column in table.columns]
    rows = [list(map(_markdown_text, row)) for row in [headers, *table.rows()]]
    rows.insert(1, [":--" if column.is_text else "--:" for column in table.columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def latex(blocks: Sequence[Block]) -> str:
    """A fragment for a manuscript that loads booktabs, graphicx and, past 40 rows, longtable."""
    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(rf"\subsection*{{{_latex_text(text)}}}")
            case Paragraph(text):
                parts.append(_latex_text(text))
            case Table():
                parts.append("\n".join(_latex_table(block)))
    return "\n\n".join(parts)


def _latex_text(text: str) -> str:
    escaped = harmless(text).translate(LATEX_SYMBOLS)
    escaped = re.sub(r"(?<![^\s(~])-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def _latex_table(table: Table) -> list[str]:
    def line(texts: Sequence[str]) -> str:
        return " & ".join(texts) + r" \\"

    rows = table.rows()
    head = [r"\toprule"]
    if groups := spans(table.columns):
        merged = r"\multicolumn{{{}}}{{c}}{{{}}}".format
        head.append(line([merged(len(under), _latex_text(group)) for group, under in groups]))
        ruled = [under for group, under in groups if group]
        head.append("".join(rf"\cmidrule(lr){{{at.start + 1}-{at.stop}}}" for at in ruled))
    head += [line([_latex_text(column.header) for column in table.columns]), r"\midrule"]
    body = [*(line(list(map(_latex_text, row))) for row in rows), r"\bottomrule"]
    caption = rf"\caption{{{_latex_text(table.title)}}}"
    note = [rf"\par\smallskip{{\footnotesize {_latex_text(table.note)}\par}}"] if table.note else []
    columns = _latex_columns(table, rows)
    if len(rows) > LATEX_PAGE_ROWS:
        start = [rf"\begin{{longtable}}{{{columns}}}", line([caption])]
        return [
            *start,
            *head,
            r"\endfirsthead",
            *head,
            r"\endhead",
            *body,
            r"\end{longtable}",
            *note,
        ]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}%"]
    fitted = [LATEX_SHRINK_IF_WIDE, *tabular, "}"]
    return [r"\begin{table}[htbp]", r"\centering", caption, *fitted, *note, r"\end{table}"]


def _latex_columns(table: Table, rows: list[list[str]]) -> str:
    def kind(index: int) -> str:
        if not table.columns[index].is_text:
            return "r"
        wraps = any(len(row[index]) > LATEX_WRAPPED_LENGTH for row in rows)
        return r"p{0.35\linewidth}" if wraps else "l"

    return "".join(map(kind, range(len(table.columns))))


def csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    header, columns = _csv_lines([map(_disarmed, frame.columns)]), list(map(_as_text, frame))
    if frame.height > LARGEST_PLAIN_CSV and not is_forked():
        return header + pl.DataFrame(columns).write_csv(include_header=False)
    # Polars spells the values, so that they are the same whichever writer is used.
    texts = (column.cast(pl.String).to_list() for column in columns)
    return header + _csv_lines(zip(*texts, strict=True))


def _csv_lines(rows: Iterable[Iterable[str | None]]) -> str:
    # The writer quotes a carriage return only if its own line ending has one.
    lines: list[str] = []
    stdlib_csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(rows)
    return "".join(f"{line[:-2]}\n" for line in lines)


def _disarmed(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text


def _as_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        texts = [", ".join(map(str, items)) if items else None for items in column.to_list()]
    elif is_text(column):
        texts = column.to_list()
    else:
        return column
    safe = {text: text and _disarmed(text) for text in set(texts)}
    return pl.Series(column.name, list(map(safe.get, texts)), pl.String)
