"""Renders a report's blocks (headings, paragraphs, tables and figures) as a Word document, with
tables ruled as journals print them."""

import io
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import docx
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH as Align
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt, RGBColor

from unioda.report.blocks import Block, Figure, Heading, Paragraph, Table, Verdict, spans
from unioda.report.cells import NO_BREAK, harmless, words
from unioda.report.panels import Page, TablePanel

DIGIT = 5.1
"""The width of one digit in a table's font, in points."""
PAPER = Page(room=86, gap=2)
"""The width that a table may take in Word, between margins of an inch on A4 or Letter paper."""
MOST_STRETCH = 1.15
"""How much wider a table is made if the page has room, in case a wider font stands in for Arial."""
MOST_ROWS = 2_000
"""The most rows of a table that a Word document shows in full. A word processor bogs down in longer
tables."""
LEAD_IN = 200
"""A paragraph with fewer letters than this stays on the page of the table that follows it."""
STYLES = {
    # The size in points, whether it is bold, and the points before and after.
    "Normal": (10.5, False, 0, 8),
    "Heading 1": (15, True, 20, 10),
    "Heading 2": (12, True, 16, 6),
    "Caption": (10, True, 12, 4),
    "Table Text": (9, False, 1.5, 1.5),
    "Table Note": (8.5, False, 4, 12),
}


def document(title: str, blocks: Sequence[Block | Figure]) -> bytes:
    """The bytes of a .docx file with this title. Its figures must be PNG images."""
    file = _blank()
    _write(file.add_paragraph(style="Heading 1"), title)
    for before, block in pairwise([None, *blocks]):
        match block:
            case Heading(text, is_title):
                _write(file.add_paragraph(style="Heading 1" if is_title else "Heading 2"), text)
            case Paragraph(text):
                _write(file.add_paragraph(), text).bold = isinstance(block, Verdict) or None
            case Table():
                if isinstance(before, Paragraph) and len(before.text) < LEAD_IN:
                    file.paragraphs[-1].paragraph_format.keep_with_next = True
                _write(file.add_paragraph(style="Caption"), block.title)
                for index, panel in enumerate(PAPER.panels(block.columns, block.rows(MOST_ROWS))):
                    if index:
                        file.add_paragraph(style="Table Text")  # Word joins tables that touch.
                    _add_panel(file, panel)
                _write(file.add_paragraph(style="Table Note"), block.footnote(MOST_ROWS))
            case Figure(caption, image, width, label):
                file.add_picture(io.BytesIO(image), Inches(width))
                file.paragraphs[-1].paragraph_format.keep_with_next = True
                paragraph = file.add_paragraph(style="Table Note")
                _write(paragraph, label).bold = True
                _write(paragraph, f" {caption}")
    file.save(content := io.BytesIO())
    return content.getvalue()


def _blank() -> Any:
    """An empty Word document with the report's margins and styles, and with no author."""
    file: Any = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    file.sections[0].left_margin = file.sections[0].right_margin = Inches(1)
    for name, (size, bold, before, after) in STYLES.items():
        style = file.styles[name] if name in file.styles else file.styles.add_style(name, 1)
        # The template's theme fonts would outrank a font that is given by name.
        style.element.get_or_add_rPr().clear()
        style.font.name = "Arial"
        style.font.size = Pt(size)
        style.font.bold = bold
        style.font.color.rgb = RGBColor(0, 0, 0)
        style.paragraph_format.space_before = Pt(before)
        style.paragraph_format.space_after = Pt(after)
        style.paragraph_format.line_spacing = 1.1
        style.paragraph_format.keep_with_next = bold
        style.paragraph_format.widow_control = True
    return file


def _element(tag: str, **attributes: str) -> Any:
    """An element of Word's XML, for the settings that python-docx does not offer."""
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


def _write(paragraph: Any, text: str) -> Any:
    """Adds text to a Word paragraph so that lines end only between words, and returns its run."""
    run = paragraph.add_run()
    joined = " ".join(word.replace(" ", NO_BREAK) for word in words(harmless(text)))
    for piece in filter(None, re.split("(-)", joined)):
        if piece == "-":
            run.element.append(_element("noBreakHyphen"))
        else:
            run.add_text(piece)
    return run


def _add_panel(file: Any, panel: TablePanel) -> None:
    """Adds one panel of a table (as many columns as fit the page) to a Word document, with rules
    above it, under its headers and below it."""
    groups = spans(panel.columns)
    head = [[column.header for column in panel.columns]]
    if groups:
        head.insert(0, [group for group, _ in groups])
    texts = [*head, *panel.rows]
    table = file.add_table(0, len(panel.columns))
    table.autofit = False
    digits = [width + PAPER.gap for width in panel.widths]
    stretch = max(1, min(MOST_STRETCH, (PAPER.room + PAPER.gap) / sum(digits)))
    for column, width in zip(table.columns, digits, strict=True):
        column.width = Pt(stretch * DIGIT * width + 1)
    style = file.styles["Table Text"].style_id
    sides = [Align.LEFT if column.is_text else Align.RIGHT for column in panel.columns]
    for place, line in enumerate(texts):
        row = table.add_row()
        is_head = place < len(head)
        flags = ["cantSplit", "tblHeader"] if is_head else ["cantSplit"]
        row._tr.get_or_add_trPr().extend(map(_element, flags))
        cells = row.cells
        if is_groups := bool(groups) and not place:
            cells = [cells[under[0]].merge(cells[under[-1]]) for _, under in groups]
        for cell, text, side in zip(cells, line, sides, strict=False):
            paragraph = cell.paragraphs[0]
            # The style is set by its identifier, since a search by name for every cell is slow.
            paragraph._p.style = style
            paragraph.alignment = Align.CENTER if is_groups else side
            paragraph.paragraph_format.keep_with_next = is_head or len(texts) <= 36
            _write(paragraph, text)
            edges = [] if place else ["top"]
            if place in (len(head) - 1, len(texts) - 1) or (is_groups and text):
                edges.append("bottom")
            if edges:
                borders = _element("tcBorders")
                borders.extend(_element(edge, val="single", sz="6") for edge in edges)
                cell._tc.get_or_add_tcPr().append(borders)
            if is_head:
                cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
