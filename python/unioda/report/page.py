"""Renders a report's blocks (headings, paragraphs, tables and figures) as HTML, for a notebook or
as a page that needs no other file."""

import base64
import html
import re
from collections.abc import Sequence

from unioda.report.blocks import Block, Figure, Heading, Paragraph, Table, Verdict, spans
from unioda.report.cells import harmless, words
from unioda.report.panels import LONGEST_NAME, Page, TablePanel, typeset_width

# Colours are inherited, so that a notebook's dark theme stays readable. Jupyter has rules of its
# own for paragraphs and cells, which the doubled class outweighs.
STYLE = """
.unioda.unioda :is(p, h1, h2, h4) { text-align: left; overflow-wrap: anywhere; hyphens: manual; }
.unioda p { max-width: 46rem; }
.unioda .whole { white-space: nowrap; }
.unioda .finding { font-weight: 600; }
.unioda .scroll { overflow-x: auto; margin: 1.4em 0; }
.unioda.unioda table { border-collapse: collapse; margin: 0; font-variant-numeric: tabular-nums;
  border-top: 1.5px solid; border-bottom: 1.5px solid; table-layout: auto; font-size: 14px; }
.unioda.unioda table + table { margin-top: 0.8em; }
.unioda.unioda .title { font-weight: 600; margin: 0 0 0.4em; }
.unioda thead tr:last-child { border-bottom: 1px solid; }
.unioda.unioda :is(th, td) { padding: 0.2em 0.6em; text-align: right; max-width: none; }
.unioda.unioda td { white-space: nowrap; vertical-align: top; }
.unioda.unioda th { font-weight: 600; vertical-align: bottom; }
.unioda.unioda .text { text-align: left; }
.unioda.unioda .long { white-space: normal; overflow-wrap: anywhere; min-width: 12em; }
.unioda.unioda .group { text-align: center; }
.unioda .group div { border-bottom: 1px solid #8888; }
.unioda tbody tr:nth-child(even) { background: #8881; }
.unioda.unioda .note { font-size: 0.88em; opacity: 0.8; margin: 0.4em 0 0; }
"""
PAGE_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
  max-width: 58rem; margin: 2.5rem auto; padding: 0 1rem; }
h1 { font-size: 1.5em; line-height: 1.25; }
* + h1 { margin-top: 3em; }
h2 { font-size: 1.2em; margin-top: 2em; border-bottom: 1px solid #8884; }
.finding { border-left: 4px solid #0072b2; background: #0072b20f; padding: 0.6em 1em; }
figure { margin: 1.5em 0; }
figure, tr { break-inside: avoid; }
figcaption { font-size: 0.88em; max-width: 46rem; }
img { max-width: 100%; }
"""
BROWSER = Page(room=98)
"""The width that a table may take in HTML: what fits a window 1,000 pixels wide, in the broadest of
the common fonts."""
LONGEST_WORD = 45
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# The last two classes keep a notebook from typesetting a label such as $x$.
CLASSES = "unioda tex2jax_ignore mathjax_ignore"
# A browser may end a line at other signs than a space, such as a hyphen or a bracket.
PLAIN_WORD = re.compile(r"\(?\w*[.,:;)]*", re.ASCII)


def fragment(blocks: Sequence[Block], most_rows: int | None = None) -> str:
    """Returns headings, paragraphs and tables as a fragment of HTML for a notebook. A table of more
    than `most_rows` rows loses its middle rows."""
    body = "\n".join(_block(block, "h4", most_rows) for block in blocks)
    return f'<div class="{CLASSES}"><style>{STYLE}</style>\n{body}\n</div>'


def document(title: str, blocks: Sequence[Block | Figure]) -> bytes:
    """The bytes of a whole HTML page with this title. Its figures must be SVG images."""
    lines = [
        "<!doctype html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{_escape(title)}</title>",
        f'<style>{PAGE_STYLE}{STYLE}</style></head><body class="unioda">',
        f"<h1>{_prose(title)}</h1>",
        *(_block(block, "h2") for block in blocks),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode()


def _escape(text: str) -> str:
    return html.escape(harmless(text))


def _prose(text: str) -> str:
    """Escapes text as HTML, marked up so that a browser ends lines only between words."""
    return " ".join(
        html.escape(word)
        if PLAIN_WORD.fullmatch(word) or typeset_width(word) > LONGEST_WORD
        else f'<span class="whole">{html.escape(word)}</span>'
        for word in words(harmless(text))
    )


def _block(block: Block | Figure, heading_tag: str, most_rows: int | None = None) -> str:
    """Returns the HTML of one heading, paragraph, table or figure. A heading gets the element
    `heading_tag`, such as h2."""
    match block:
        case Heading(text, is_title):
            heading_tag = "h1" if is_title else heading_tag
            return f"<{heading_tag}>{_prose(text)}</{heading_tag}>"
        case Verdict(text):
            return f'<p class="finding">{_prose(text)}</p>'
        case Paragraph(text):
            return f"<p>{_prose(text)}</p>"
        case Table():
            return _table(block, most_rows)
        case Figure(caption, image, _, label):
            source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
            picture = f'<img alt="{_escape(caption)}" src="{source}">'
            words_below = f"<figcaption><b>{label}</b> {_prose(caption)}</figcaption>"
            return f"<figure>{picture}{words_below}</figure>"


def _table(table: Table, most_rows: int | None) -> str:
    """Returns the HTML of a table with its title and note. A table too wide for a browser is split
    by columns into several."""
    note = table.footnote(most_rows)
    panels = BROWSER.panels(table.columns, table.rows(most_rows))
    lines = [
        f'<div class="scroll"><p class="title">{_prose(table.title)}</p>',
        *(_panel(panel, table.title) for panel in panels),
        note and f'<p class="note">{_prose(note)}</p>',
        "</div>",
    ]
    return "\n".join(filter(None, lines))


def _panel(panel: TablePanel, title: str) -> str:
    """Returns the HTML table element for one panel, which is as many of a table's columns as fit
    side by side. Screen readers announce the element by `title`."""
    upper = "".join(
        f'<th class="group" colspan="{len(under)}">{group and f"<div>{_prose(group)}</div>"}</th>'
        for group, under in spans(panel.columns)
    )
    headers = (_cell("th", column.is_text, column.header) for column in panel.columns)
    is_text = [column.is_text for column in panel.columns]
    rows = (map(_cell, ["td"] * len(row), is_text, row) for row in panel.rows)
    lines = [
        f'<table aria-label="{_escape(title)}"><thead>',
        upper and f"<tr>{upper}</tr>",
        f"<tr>{''.join(headers)}</tr></thead><tbody>",
        *(f"<tr>{''.join(row)}</tr>" for row in rows),
        "</tbody></table>",
    ]
    return "\n".join(filter(None, lines))


def _cell(tag: str, is_text: bool, text: str) -> str:
    """The HTML of one "th" or "td" cell. Labels are flush left, and long ones may wrap."""
    long = typeset_width(harmless(text)) > LONGEST_NAME
    classes = f"{'text' if is_text else ''} {'long' if long else ''}".strip()
    start = f'<{tag} class="{classes}">' if classes else f"<{tag}>"
    return f"{start}{_prose(text) if long or tag == 'th' else _escape(text)}</{tag}>"
