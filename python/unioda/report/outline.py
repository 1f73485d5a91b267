"""The order of a report: the finding and its figure, then the evidence, then the details."""

import importlib.util
import io
import warnings
from collections.abc import Sequence
from typing import Any

from unioda.errors import InputError
from unioda.report.blocks import Block, Chart, Figure, Finding, Heading, Paragraph, summary

NO_FIGURES = "Figures are left out: they need matplotlib, which comes with the 'plot' extra."


def parts(result: object) -> tuple[str, list[Block], list[Block]]:
    """The title of a result's summary, its findings, and the rest."""
    blocks, title = summary(result), type(result).__name__
    if isinstance(blocks[0], Heading):
        title, blocks = blocks[0].text, blocks[1:]
    findings: list[Block] = [block for block in blocks if isinstance(block, Finding)]
    return title, findings, [block for block in blocks if not isinstance(block, Finding)]


def illustrated(
    findings: Sequence[Block],
    evidence: Sequence[Block],
    details: Sequence[Block],
    charts: dict[str, Chart],
    image_format: str,
) -> list[Block | Figure]:
    """The first figure follows the findings, if there are any, and the others the evidence."""
    if charts and not importlib.util.find_spec("matplotlib"):
        charts, evidence = {}, [*evidence, Paragraph(NO_FIGURES)]
    figures: list[Block | Figure] = []
    for kind, chart in sorted(charts.items(), key=lambda item: not item[1].leads):
        try:
            figures.append(Figure(chart.caption, _image(chart, image_format), chart.size[0]))
        except InputError as error:
            figures.append(Paragraph(f"The {kind} figure is left out. {error}"))
    opening = [*findings, *figures[:1], Heading("Evidence")] if findings else []
    others = figures[bool(findings) :]
    return [*opening, *evidence, *([Heading("Figures"), *others] if others else []), *details]


def _image(chart: Chart, image_format: str) -> bytes:
    """Draws without pyplot, so that no window opens and the user's own figures stay as they are."""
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
        image, metadata = io.BytesIO(), {"Date": None, "Creator": None}
        figure.savefig(image, format=image_format, dpi=150 if is_svg else 300, metadata=metadata)
    return image.getvalue()
