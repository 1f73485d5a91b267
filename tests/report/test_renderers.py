import csv
import io
import os
from html.parser import HTMLParser

import polars as pl
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from unioda import InputError
from unioda.report import cells, latex, markup, page, text
from unioda.report.blocks import Heading, Paragraph, Table, TableColumn

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "[bold]",
    "$x$",
    "50%_a",
    "a|b",
    "*c* `d` &amp; \\",
    "![e](f)",
    "1. g",
    "- h",
    "---",
    "# i",
]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def table_of(labels):
    frame = pl.DataFrame({"label": labels, "value": range(len(labels))})
    return Table.of("example", "Example", frame)


def everywhere(label):
    column = TableColumn(label, [label], cells.label)
    table = Table("example", label, pl.DataFrame(), [column], note=label)
    return [Heading(label), Paragraph(label), table]


@pytest.mark.parametrize("label", HOSTILE)
def test_labels_stay_text_in_html_and_markdown(label):
    rendered = MarkdownIt("js-default", {"html": True}).render(markup.markdown(everywhere(label)))
    for source in page.fragment(everywhere(label)), rendered:
        parsed = Page(source)
        assert "".join(parsed.texts).count(label) == 6
        assert not parsed.tags & {"script", "em", "code", "img", "a", "li", "hr"}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("50%_a", r"50\%\_a"),
        ("$x$", r"\$x\$"),
        ("[bold]", "{[}bold{]}"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("a & b <c", r"a \& b \textless{}c"),
        ("-1 to 2--3", "$-$1 to 2-{}-3"),
    ],
)
def test_labels_stay_text_in_latex(label, expected):
    assert latex.render(everywhere(label)).count(expected) == 6


def test_csv_disarms_formulas_and_keeps_numbers():
    labels = ["=1+1", "+a", "-a", "@a", " =a", "-1.5", 'a,"b"\nc', None]
    frame = pl.DataFrame({"=name": labels, "value": [-0.1 - 0.2] * 8})
    header, *rows = csv.reader(io.StringIO(markup.csv(frame)))
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+a", "'-a", "'@a", "' =a", *labels[5:7], ""]
    assert {float(row[1]) for row in rows} == {-0.1 - 0.2}


def test_a_forked_child_is_told_to_spawn(monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(InputError, match="spawn"):
        markup.csv(pl.DataFrame({"a": [1]}))


def test_a_carriage_return_cannot_start_a_new_csv_row():
    assert markup.csv(pl.DataFrame({"a": ["x\r=1"], "b": [True]})) == 'a,b\n"x\r=1",true\n'


def test_control_characters_never_reach_the_terminal():
    printed = text.render(everywhere("a\x1b[2J\r\n\x9b\u202eb"))
    assert printed.count(r"a\x1b[2J\r\n\x9b\u202eb") == 6
    assert printed.replace("\n", "").isprintable()


def test_long_labels_wrap_and_lose_nothing():
    lines = text.render([table_of(["word " * 40, "x" * 200, "同" * 90])]).splitlines()
    assert max(map(cell_len, lines)) == 80
    body = "".join(lines[3:])
    assert (body.count("word"), body.count("x"), body.count("同")) == (40, 200, 90)


def test_wide_characters_keep_the_columns_aligned():
    lines = text.render([table_of(["同意", "e\u0301"])]).splitlines()
    assert lines[4:6] == ["同意       0", "e\u0301          1"]


def test_a_wide_table_is_split_into_panels():
    frame = pl.DataFrame({"row": ["only"]} | {f"c{index}": [100 + index] for index in range(40)})
    printed = text.render([Table.of("wide", "Wide", frame)])
    assert max(map(len, printed.splitlines())) <= 80
    assert printed.count("only") == 3
    assert all(str(100 + index) in printed for index in range(40))


def test_a_long_table_is_cut_short_on_screen_and_says_so():
    table = table_of([f"level {index}" for index in range(1000)])
    printed = text.render([table], most_rows=40)
    assert len(printed.splitlines()) < 30
    assert "level 999" in printed
    assert "all 1,000 rows" in printed
    assert text.render([table]).count("level") == 1000


def test_an_empty_table_keeps_its_header():
    table = Table.of("none", "None", pl.DataFrame(schema={"term": pl.String, "t": pl.Float64}))
    for render in text.render, markup.markdown, latex.render, page.fragment:
        assert "term" in render([table])
    assert markup.csv(table.frame) == "term,t\n"


def test_narrow_columns_widen_for_the_header_above_them():
    columns = [TableColumn(name, [1], group="Predicted") for name in "ab"]
    assert "Predicted" in text.render([Table("narrow", "Narrow", pl.DataFrame(), columns)])
