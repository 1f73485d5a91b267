"""Runs the manual's examples, and puts what they print and draw into the site.

The ```python blocks of a page run in order, as one program, in a temporary folder that has a copy
of `examples/`. As in a notebook, a block shows the value of its last expression. A ```py block is
shown but not run. Code between `<!-- check` and `-->` is run but not shown, to assert what the
prose says of the output.

To try some pages without building the site: python docs/tools/examples.py docs/fit.md
"""

import ast
import base64
import contextlib
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import polars as pl
from docutils import nodes
from markdown_it import MarkdownIt
from matplotlib.artist import Artist
from sphinx.application import Sphinx
from sphinx.transforms import SphinxTransform

EXAMPLE_DATA = Path(__file__).parents[2] / "examples"
CHECK = re.compile(r"<!-- check\n(.*)-->\s*", re.DOTALL)
FRAME_STYLE: dict[str, Any] = {
    "tbl_formatting": "NOTHING",
    "tbl_hide_column_data_types": True,
    "tbl_hide_dataframe_shape": True,
    "tbl_cell_numeric_alignment": "RIGHT",
    "tbl_cols": 12,
    "tbl_rows": 16,
    "tbl_width_chars": 110,
    "fmt_str_lengths": 60,
    "fmt_table_cell_list_len": 8,
}


@dataclass
class Output:
    """What one block printed, and each figure that it drew, as PNG."""

    text: str
    figures: list[bytes]


@contextlib.contextmanager
def page_program() -> Iterator[dict[str, Any]]:
    """Enters a temporary folder for the examples of one page, and yields their shared variables."""
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(EXAMPLE_DATA, "examples")
        with pl.Config(**FRAME_STYLE):
            yield {"__name__": "__main__"}


def run_block(code: str, page: str, fence_line: int, variables: dict[str, Any]) -> Output:
    """Runs one block. A traceback names the page and its line, counted from the opening fence."""
    block = ast.parse("\n" * fence_line + code, page)
    last = block.body[-1]
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed):
        if isinstance(last, ast.Expr):
            exec(compile(ast.Module(block.body[:-1], []), page, "exec"), variables)
            value = eval(compile(ast.Expression(last.value), page, "eval"), variables)
            if value is not None and not isinstance(value, Artist):
                print(repr(value))
        else:
            exec(compile(block, page, "exec"), variables)
    figures = []
    for number in plt.get_fignums():
        image = io.BytesIO()
        plt.figure(number).savefig(image, format="png", dpi=120)
        figures.append(image.getvalue())
    plt.close("all")
    return Output(printed.getvalue().rstrip(), figures)


def as_nodes(output: Output) -> Iterator[nodes.Node]:
    if output.text:
        yield nodes.literal_block(output.text, output.text, language="none", classes=["output"])
    for figure in output.figures:
        uri = "data:image/png;base64," + base64.b64encode(figure).decode()
        yield nodes.image(uri=uri, alt="The figure that the code above draws", classes=["output"])


def code_of(block: nodes.Element) -> str:
    """The code of an example or a check, and otherwise empty text."""
    if isinstance(block, nodes.raw):
        return checked_code(block.astext())
    is_example = isinstance(block, nodes.literal_block) and block.get("language") == "python"
    return block.astext() if is_example else ""


def checked_code(html: str) -> str:
    check = CHECK.fullmatch(html)
    return check[1] if check else ""


class ShowOutputs(SphinxTransform):
    """Follows each example of a Markdown page with its output. One that raises ends the build."""

    default_priority = 500

    def apply(self, **options: Any) -> None:
        page = self.document["source"]
        blocks = [block for block in self.document.findall(nodes.Element) if code_of(block)]
        if not blocks or not page.endswith(".md"):
            return
        with page_program() as variables:
            for block in blocks:
                output = run_block(code_of(block), page, block.line or 0, variables)
                block.parent.insert(block.parent.index(block) + 1, list(as_nodes(output)))


def setup(app: Sphinx) -> None:
    app.add_transform(ShowOutputs)


def print_outputs(page: Path) -> None:
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    with page_program() as variables:
        for token in tokens:
            code = token.content if token.info == "python" else checked_code(token.content)
            if code and token.map:
                fence_line = token.map[0] + 1
                output = run_block(code, str(page), fence_line, variables)
                print(f"--- {page.name}:{fence_line}", output.text, sep="\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print_outputs(Path(name).resolve())
