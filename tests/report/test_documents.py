"""Reports as a browser, TeX, Word and Excel take them."""

import re
import shutil
import subprocess
import sys

import docx
import openpyxl
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import unioda
from unioda import InputError
from unioda.report import blocks, workbook
from unioda.report.blocks import Table

HIDDEN_PIXELS = """() => [document.documentElement, ...document.querySelectorAll('.scroll')]
    .map(box => box.scrollWidth - box.clientWidth)"""
LINES = """() => [...document.querySelectorAll('h1, p')].flatMap(block => {
    const lines = new Map(), range = new Range();
    const texts = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) for (let at = 0; at < texts.currentNode.length; at++) {
        range.setStart(texts.currentNode, at);
        range.setEnd(texts.currentNode, at + 1);
        const top = range.getClientRects()[0]?.top;
        lines.set(top, (lines.get(top) ?? '') + range.toString());
    }
    return [...lines.values()].map(line => line.trim());
})"""


@pytest.fixture(scope="module")
def window():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("no browser: install chromium")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as browser:
        yield browser.new_page(viewport={"width": 1000, "height": 800}, offline=True)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr(blocks, "charts", lambda result: {})


def written(result, path, **options):
    result.report(path, **options)
    return path


@pytest.mark.usefixtures("without_figures")
def test_no_table_hides_a_column_in_a_browser(window, awkward, tmp_path):
    for name, result in awkward.items():
        page = written(result, tmp_path / "page.html").read_text("utf-8")
        for content in page, result._repr_html_():
            window.set_content(content)
            hidden = window.evaluate(HIDDEN_PIXELS)
            assert hidden == [0] * max(len(hidden), 2), name


def test_no_line_ends_inside_a_name_or_after_a_minus_sign(window, weighted):
    window.set_content(weighted._repr_html_())
    for width in range(420, 780, 45):
        window.evaluate(f"document.body.style.width = '{width}px'")
        lines = window.evaluate(LINES)
        assert any("`left-right self-placement`" in line for line in lines)
        assert [line for line in lines if line.endswith("-") or line.count("`") % 2] == []


def test_prose_stays_left_in_a_notebook_that_sets_it_right(window, model):
    style = "<style>.jp-RenderedHTMLCommon :is(p, td) { text-align: right }</style>"
    window.set_content(f'{style}<div class="jp-RenderedHTMLCommon">{model._repr_html_()}</div>')
    sides = "boxes => boxes.map(box => getComputedStyle(box).textAlign)"
    assert set(window.eval_on_selector_all("p, td.text", sides)) == {"left"}


def test_a_page_opens_with_the_finding_and_its_figure(model, tmp_path):
    page = written(model, tmp_path / "page.html").read_text("utf-8")
    order = re.findall(r"<(h1|h2|figure|table|p)\b", page)
    assert order[:4] == ["h1", "p", "figure", "h2"]
    assert re.search('<p class="finding">On .* the effect is .* The gain holds up', page)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no TeX: install pdflatex")
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_tex_sets_every_report_with_labels_and_no_overfull_line(awkward, size, tmp_path):
    for name, result in awkward.items():
        result.report(tmp_path / f"{name}.tex")
    inputs = "".join(rf"\input{{{name}}}\clearpage" for name in awkward)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{size}]{{article}}\usepackage{{booktabs,graphicx,longtable}}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"Overfull.*|Float too large.*", log) == []
    labels = re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "paper.aux").read_text())
    assert {"tab:weighted-cuts", "tab:hostile-cuts", "tab:long-sensitivity"} <= set(labels)
    assert len(set(labels)) == len(labels)


def test_word_gets_the_finding_the_figures_and_real_tables(hostile, tmp_path):
    file = docx.Document(written(hostile, tmp_path / "paper.docx"))
    title, finding = (" ".join(paragraph.text.split()) for paragraph in file.paragraphs[:2])
    assert title == blocks.summary(hostile)[0].text
    assert finding.endswith(" ".join(blocks.summary(hostile)[-1].text.split()))
    assert len(file.inline_shapes) == 3
    levels = [row.cells[0].text for row in file.tables[0].rows[1:]]
    assert levels == [level.replace("\x1b", r"\x1b") for level in hostile.rule.levels]


def test_word_sets_a_header_above_its_columns(model, tmp_path):
    (table,) = docx.Document(written(model, tmp_path / "t.docx", table="confusion")).tables
    texts = [[cell.text for cell in row.cells] for row in table.rows]
    assert texts[0] == ["", *["Predicted"] * 7]
    assert [list(map(int, row[1:])) for row in texts[2:]] == model.training.confusion.tolist()


def test_excel_gets_each_table_unrounded(hostile, tmp_path):
    book = openpyxl.load_workbook(written(hostile, tmp_path / "tables.xlsx"))
    assert book.sheetnames[:4] == ["Summary", "cuts", "sensitivity", "accuracy"]
    header, *rows = list(book["accuracy"].values)[1:-2]
    expected = hostile.table("accuracy")
    assert list(header) == expected.columns
    assert rows == [pytest.approx(row) for row in expected.rows()]


def test_text_stays_text_in_excel(tmp_path):
    labels = ["=1+1", "{=1+1}", "007", "mailto:a", "<r><t>a</t></r>", "@a", " a "]
    frame = pl.DataFrame({"=name": labels, "code": [2**60 + 1] * 7, "ratio": [float("inf")] * 7})
    path = tmp_path / "labels.xlsx"
    path.write_bytes(workbook.document("Labels", [Table.of("labels", "=A1", frame)]))
    sheet = openpyxl.load_workbook(path)["labels"]
    assert [cell.value for cell in sheet["A"]] == ["=A1", "=name", *labels]
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"]} == {("s", None)}
    assert (sheet["B3"].value, sheet["C3"].value) == (str(2**60 + 1), "inf")


def test_what_a_worksheet_cannot_hold_is_refused():
    for values in range(2**20), ["a" * 40_000]:
        with pytest.raises(InputError, match=r"\.csv"):
            workbook.document("", [Table.of("large", "", pl.DataFrame({"value": values}))])


@pytest.mark.parametrize(("module", "name"), [("docx", "a.docx"), ("xlsxwriter", "a.xlsx")])
def test_without_its_library_the_extra_is_named(module, name, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="'files' extra"):
        unioda.cutpoints([1, 2], [0, 1]).report(tmp_path / name)
