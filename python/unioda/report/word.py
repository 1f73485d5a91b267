"""Blocks as a Word document, with tables ruled as journals print them."""

import io
import re
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from unioda.report.blocks import Block, Figure, Finding, Heading, Paragraph, Table, spans
from unioda.report.cells import NO_BREAK, harmless, words
from unioda.report.panels import Page, Panel

DIGIT = 5.1
"""The points that a digit takes in a table's font."""
PAPER = Page(room=86, gap=2)
"""Between margins of an inch, on A4 or Letter."""
WIDEST_FIGURE = 6.2
MOST_ROWS = 2_000
"""A word processor bogs down in longer tables."""
STYLES = {
    # The size in points, whether it is bold, and the points before and after.
    "Normal": (10.5, False, 0, 8),
    "Heading 1": (15, True, 0, 10),
    "Heading 2": (12, True, 16, 6),
    "Caption": (10, True, 12, 4),
    "Table Text": (9, False, 1.5, 1.5),
    "Table Note": (8.5, False, 4, 12),
}


def document(title: str, blocks: Sequence[Block | Figure]) -> bytes:
    """A whole document. Its figures are PNG images."""
    file = _blank()
    _write(file.add_paragraph(style="Heading 1"), title)
    for block in blocks:
        match block:
            case Heading(text):
                _write(file.add_paragraph(style="Heading 2"), text)
            case Paragraph(text):
                _write(file.add_paragraph(), text).bold = isinstance(block, Finding) or None
            case Table():
                _write(file.add_paragraph(style="Caption"), block.title)
                for index, panel in enumerate(PAPER.panels(block.columns, block.rows(MOST_ROWS))):
                    if index:
                        file.add_paragraph(style="Table Text")  # Word joins tables that touch.
                    _add_panel(file, panel)
                _write(file.add_paragraph(style="Table Note"), block.footnote(MOST_ROWS))
            case Figure(caption, image, width):
                file.add_picture(io.BytesIO(image), Inches(min(width, WIDEST_FIGURE)))
                file.paragraphs[-1].paragraph_format.keep_with_next = True
                _write(file.add_paragraph(style="Table Note"), caption)
    file.save(content := io.BytesIO())
    return content.getvalue()


def _blank() -> Any:
    file: Any = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    file.sections[0].left_margin = file.sections[0].right_margin = Inches(1)
    for name, (size, bold, before, after) in STYLES.items():
        style = file.styles[name] if name in file.styles else file.styles.add_style(name, 1)
        # The template's theme fonts would outrank a font that is given by name.
        style.element.get_or_add_rPr().clear()
        font, spacing = style.font, style.paragraph_format
        font.name, font.size, font.bold, font.color.rgb = "Arial", Pt(size), bold, RGBColor(0, 0, 0)
        spacing.space_before, spacing.space_after = Pt(before), Pt(after)
        spacing.line_spacing, spacing.keep_with_next = 1.1, bold
    return file


def _element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


def _write(paragraph: Any, text: str) -> Any:
    """Adds text whose lines end only between words, and returns its run."""
    run = paragraph.add_run()
    joined = " ".join(word.replace(" ", NO_BREAK) for word in words(harmless(text)))
    for piece in filter(None, re.split("(-)", joined)):
        if piece == "-":
            run.element.append(_element("noBreakHyphen"))
        else:
            run.add_text(piece)
    return run


def _add_panel(file: Any, panel: Panel) -> None:
    groups = spans(panel.columns)
    head = [[""] * len(panel.columns)] * bool(groups) + [[one.header for one in panel.columns]]
    texts = [*head, *panel.rows]
    table = file.add_table(0, len(panel.columns))
    table.autofit = False
    for column, width in zip(table.columns, panel.widths, strict=True):
        column.width = Pt(DIGIT * (width + PAPER.gap) + 1)
    style = file.styles["Table Text"].style_id
    for place, line in enumerate(texts):
        row = table.add_row()
        is_head, is_last = place < len(head), place == len(texts) - 1
        row._tr.get_or_add_trPr().extend(map(_element, ["cantSplit", *["tblHeader"] * is_head]))
        cells, ruled = row.cells, [place == len(head) - 1 or is_last] * len(line)
        sides = [
            WD_ALIGN_PARAGRAPH.LEFT if column.is_text else WD_ALIGN_PARAGRAPH.RIGHT
            for column in panel.columns
        ]
        if groups and not place:
            cells = [cells[under[0]].merge(cells[under[-1]]) for _, under in groups]
            line = [group for group, _ in groups]
            ruled, sides = list(map(bool, line)), [WD_ALIGN_PARAGRAPH.CENTER] * len(line)
        for cell, text, side, below in zip(cells, line, sides, ruled, strict=True):
            paragraph = cell.paragraphs[0]
            # By its identifier, since a search among the styles for every cell is slow.
            paragraph._p.style, paragraph.alignment = style, side
            paragraph.paragraph_format.keep_with_next = is_head or len(texts) <= 20
            _write(paragraph, text)
            if edges := ["top"] * (not place) + ["bottom"] * below:
                borders = _element("tcBorders")
                borders.extend(_element(edge, val="single", sz="6") for edge in edges)
                cell._tc.get_or_add_tcPr().append(borders)
            if is_head:
                cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
