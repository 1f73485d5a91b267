"""Blocks as HTML, for a notebook or as a page that needs no other file."""

import base64
import html
from collections.abc import Iterable, Sequence

from unioda.report.blocks import Block, Column, Heading, Paragraph, Table, spans
from unioda.report.cells import harmless

# Colours are inherited, so that a notebook's dark theme stays readable.
STYLE = """
.unioda p { max-width: 46rem; overflow-wrap: anywhere; }
.unioda .scroll { overflow-x: auto; margin: 1.4em 0; }
.unioda table { border-collapse: collapse; margin: 0; font-variant-numeric: tabular-nums;
  border-top: 1.5px solid; border-bottom: 1.5px solid; table-layout: auto; }
.unioda .title { font-weight: 600; margin: 0 0 0.4em; }
.unioda thead tr:last-child { border-bottom: 1px solid; }
.unioda th, .unioda td { padding: 0.2em 0.7em; text-align: right; }
.unioda td { white-space: nowrap; }
.unioda th { font-weight: 600; vertical-align: bottom; }
.unioda .text { text-align: left; white-space: normal; }
.unioda .group { text-align: center; }
.unioda .group div { border-bottom: 1px solid #8888; }
.unioda tbody tr:nth-child(even) { background: #8881; }
.unioda .dense table { font-size: 0.75em; }
.unioda .dense :is(th, td) { padding: 0.15em 0.3em; }
.unioda .note { font-size: 0.88em; opacity: 0.8; margin: 0.4em 0 0; }
"""
PAGE_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff;
  max-width: 50rem; margin: 2.5rem auto; padding: 0 1rem; }
h1 { font-size: 1.5em; line-height: 1.25; overflow-wrap: anywhere; }
h2 { font-size: 1.2em; margin-top: 2em; border-bottom: 1px solid #8884; }
figure { margin: 2em 0; }
figure, tr { break-inside: avoid; }
figcaption { font-size: 0.88em; max-width: 46rem; }
img { max-width: 100%; }
"""
ROOMY_COLUMNS = 13
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# The last two classes keep a notebook from typesetting a label such as $x$.
CLASSES = "unioda tex2jax_ignore mathjax_ignore"


def fragment(blocks: Sequence[Block], most_rows: int | None = None) -> str:
    body = "\n".join(_block(block, "h4", most_rows) for block in blocks)
    return f'<div class="{CLASSES}"><style>{STYLE}</style>\n{body}\n</div>'


def document(
    title: str, blocks: Sequence[Block], figures: Iterable[tuple[str, bytes]], end: Sequence[Block]
) -> str:
    """A page of `blocks`, then `figures` (captions with SVG images), then the `end` blocks."""
    pictures = [_figure(caption, image) for caption, image in figures]
    lines = [
        "<!doctype html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        f"<title>{_escape(title)}</title>",
        f'<style>{PAGE_STYLE}{STYLE}</style></head><body class="unioda">',
        f"<h1>{_escape(title)}</h1>",
        *(_block(block, "h2") for block in blocks),
        *(["<h2>Figures</h2>", *pictures] if pictures else []),
        *(_block(block, "h2") for block in end),
        "</body></html>",
    ]
    return "\n".join(lines)


def _escape(text: str) -> str:
    return html.escape(harmless(text))


def _figure(caption: str, image: bytes) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
    text = _escape(caption)
    return f'<figure><img alt="{text}" src="{source}"><figcaption>{text}</figcaption></figure>'


def _block(block: Block, heading_tag: str, most_rows: int | None = None) -> str:
    match block:
        case Heading(text):
            return f"<{heading_tag}>{_escape(text)}</{heading_tag}>"
        case Paragraph(text):
            return f"<p>{_escape(text)}</p>"
        case Table():
            return _table(block, most_rows)


def _table(table: Table, most_rows: int | None) -> str:
    columns, title, note = table.columns, _escape(table.title), table.footnote(most_rows)
    upper = "".join(
        f'<th class="group" colspan="{len(under)}">{group and f"<div>{_escape(group)}</div>"}</th>'
        for group, under in spans(columns)
    )
    dense = " dense" if len(columns) > ROOMY_COLUMNS else ""
    lines = [
        f'<div class="scroll{dense}"><p class="title">{title}</p>',
        f'<table aria-label="{title}"><thead>',
        upper and f"<tr>{upper}</tr>",
        _row("th", columns, [column.header for column in columns]),
        "</thead><tbody>",
        *(_row("td", columns, row) for row in table.rows(most_rows)),
        "</tbody></table>",
        note and f'<p class="note">{_escape(note)}</p>',
        "</div>",
    ]
    return "\n".join(filter(None, lines))


def _row(tag: str, columns: Sequence[Column], texts: Sequence[str]) -> str:
    opened = (f'<{tag} class="text">' if column.is_text else f"<{tag}>" for column in columns)
    pairs = zip(opened, texts, strict=True)
    return f"<tr>{''.join(f'{start}{_escape(text)}</{tag}>' for start, text in pairs)}</tr>"
