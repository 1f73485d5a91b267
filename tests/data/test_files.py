import gzip
import random
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from unioda import InputError, oda, ols, read
from unioda.data.design import build_design
from unioda.data.files import delimited
from unioda.data.levels import encode_outcome

ROWS = [(1, 1234.5, "Île, sud"), (2, None, "None"), (3, 0.125, None)]
PLAIN = 'y,wage,place\n1,1234.5,"Île, sud"\n2,,None\n3,0.125,\n'
HEADER, BODY = PLAIN.split("\n", 1)


@pytest.fixture(params=["small", "large"])
def saved(request, tmp_path, monkeypatch):
    """Saves a file. As "large", even a tiny one is examined in many blocks."""
    if request.param == "large":
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 16)
        monkeypatch.setattr(delimited, "HEAD_LINES", 8)

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def workbook(path, *sheets):
    with xlsxwriter.Workbook(path) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


FORMS = {
    "plain": ("", HEADER + "\n", BODY),
    "windows": ("\ufeff", HEADER + "\r\n", BODY.replace("\n", "\r\n")),
    "old mac": ("", HEADER + "\r", BODY.replace("\n", "\r")),
    "title": ("Wave 3, final\n\n", HEADER + "\n", BODY),
    "export details": ("Exported by,Ann\nRows,3\n\n", HEADER + "\n", BODY),
    "group names": (",Money,Home\n", HEADER + "\n", BODY),
    "blank rows": ("", HEADER + "\n", BODY.replace("\n2", "\n\n,,\n  \n2")),
    "trailing commas": ("", HEADER + ",\n", BODY.replace("\n", ",\n")),
    "padded": ("", "y , wage , place\n", '1 , 1234.5, "Île, sud" \n2, , None \n3,0.125 ,\n'),
    "padded with NUL": ("", HEADER + "\n", BODY.replace("None", "None\0")),
    "kin of NA": ("", HEADER + "\n", BODY.replace(",,", ",#DIV/0!,").replace(",\n", ",NA\n")),
    "tabs": ("", "y\twage\tplace\n", "1\t1,234.5\tI\u0302le,\xa0sud\n2\t.\tNone\n3\t1.25e-1\t\n"),
    "semicolons": ("sep=;\n", "y;wage;place\n", "1;1.234,5;Île, sud\n2;;None\n3;0,125;\n"),
    "qualtrics": (
        "",
        HEADER + '\n"How do you\nfeel?",Your wage,Where?\n' + '"{""ImportId"":""Q""}",' * 2 + "x\n",
        BODY,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_alike_however_it_was_saved(saved, form):
    above, header, body = FORMS[form]
    frame = read(saved(above + header + body * 5))
    assert frame.schema == {"y": pl.Int64, "wage": pl.Float64, "place": pl.String}
    assert frame.rows() == ROWS * 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_an_accent_is_read_wherever_it_first_appears(saved, encoding):
    path = saved(("a,b\n" + "1,x\n" * 50 + "2,Müller aus Köln\n").encode(encoding))
    assert read(path).row(-1) == (2, "Müller aus Köln")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "пол,возраст\nмуж,30\n"),
        ("shift_jis", "性別,年齢\n男,30\n"),
        ("gb18030", "性别,年龄\n男,30\n"),
        ("cp1250", "miasto,imię\nŁódź,30\n"),
        ("cp1252", "région,âge\nCôte-d'Or et Rhône,30\n"),
    ],
)
def test_a_code_page_is_found_and_named_in_the_notes(saved, encoding, text):
    path = saved((text + "x,31\nx,35\n").encode(encoding))
    (group, age), (label, _) = (line.split(",") for line in text.splitlines())
    assert read(path).row(0, named=True) == {group: label, age: 30}
    for data in path, read(path):
        assert "encoding was guessed" in build_design(f"`{age}` ~ 1", data).provenance.notes[0]
    assert not read(path, encoding=encoding).codebook.notes
    with pytest.raises(InputError, match="not utf-8"):
        read(path, encoding="utf-8")


def test_compressed_and_spaced_files_are_read(saved):
    assert read(saved(gzip.compress((PLAIN + BODY * 4).encode()), "a.csv.gz")).rows() == ROWS * 5
    assert read(saved("a  b\n" + " 1  2\n" * 12, "a.txt")).rows() == [(1, 2)] * 12


def test_a_late_fraction_is_kept(saved, tmp_path):
    values = [1, None] * 750 + [2.5]
    text = "id,x\n" + "".join(f"{i},{value or ''}\n" for i, value in enumerate(values))
    book = workbook(tmp_path / "a.xlsx", [("id", "x"), *enumerate(values)])
    for path in (saved(text), book):
        assert read(path)["x"].to_list() == values
        assert read(path, columns=["x"])["x"].to_list() == values


def test_a_row_of_na_is_a_case_and_so_is_a_gap_in_a_lone_column(saved):
    assert read(saved("a,b\n" + "1,2\nNA,NA\n" * 9))["a"].to_list() == [1, None] * 9
    assert read(saved("a\n" + "1\n\n2\n" * 9 + "\n"))["a"].to_list() == [1, None, 2] * 9


def test_a_stray_word_is_named_until_it_is_declared(saved):
    path = saved("y;x;z\n" + "".join(f"{i % 2};{i},5;{i}\n" for i in range(20)) + "1;Refused;3\n")
    for call in (lambda: read(path), lambda: build_design("y ~ x", path)):
        with pytest.raises(InputError, match=r"'x' .* row 21 has 'Refused'"):
            call()
    assert read(path, missing=["Refused"])["x"][-2:].to_list() == [19.5, None]
    assert read(path, text=["x"])["x"][0] == "0,5"
    assert build_design("y ~ z", path).n == 21


def test_a_short_scale_may_end_in_a_word(saved):
    assert read(saved("n,b\n0,1\n1,1\n2,1\n3+,1\n"))["n"].to_list() == ["0", "1", "2", "3+"]


def test_a_doubtful_decimal_mark_is_asked_for(saved):
    path = saved("a;b\n1.250;1\n800;2\n")
    with pytest.raises(InputError, match=r"1\.250 could be"):
        read(path)
    assert read(path, decimal=",")["a"].to_list() == [1250, 800]
    assert read(saved("a;b\n1.250;0,5\n800;2\n"))["a"].to_list() == [1250, 800]


def test_letter_case_matters_only_where_it_tells_columns_apart(saved):
    path = saved("AGE,sex,Sex\n" + "1,2,3\n" * 12)
    assert read(path, columns=["age", "Sex"]).to_dicts() == [{"age": 1, "Sex": 3}] * 12
    with pytest.raises(InputError, match="no column 'SEX'"):
        read(path, columns=["SEX"])


def test_names_are_made_unique(saved):
    assert read(saved(",a,a,2020\n0,1,2,3\n1,1,2,3\n")).columns == [
        "column_1",
        "a_1",
        "a_2",
        "2020",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("1.5,2\n3,4\n", "row of column names"),
        ("a,b\n" + "1,x\n" * 20 + "2,x,y\n", "Line 22 has 3 cells"),
        ("a,b\n" + "1,x\n" * 20 + '2,"x\n3,y\n', "line 22 .* quotation mark"),
        ("a,b\n" + "1,2\n" * 20 + '"', "line 22 .* quotation mark"),
        ("g,a\n" + "x,1\n" * 20 + "Total,20\n", "'Total'"),
        ("```csv\na,b\n" + "x,1\n" * 20 + "```\n", "Markdown"),
        ("a,b\n" + "".join(f"{n},7,\n" for n in range(1, 20)), "row names"),
        (bytes(range(256)), "not look like text"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(content), columns=["a"])


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "xlsx", "sav", "dta", "sas7bdat", "gz"])
def test_a_damaged_or_absent_file_is_named(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    with pytest.raises(InputError, match="no such file"):
        read(path)
    path.write_text(PLAIN)
    with pytest.raises(InputError, match=rf"data\.{suffix}: .*cannot be read"):
        read(path)


def test_a_workbook_keeps_every_digit_and_skips_its_notes(tmp_path):
    rows = [["Survey"], [], ["y", "x"], [1, 1 / 3], ["2", "NA"], [3, 1e-12]]
    path = workbook(tmp_path / "a.xlsx", [["Notes"], ["none"]], rows, [["k", "v"], [7, 8]])
    assert read(path).rows() == [(1, 1 / 3), (2, None), (3, 1e-12)]
    assert read(path, sheet="Sheet3").rows() == [(7, 8)]


LABELS = {1: "Low", 2: "Middle", 3: "High", 99: "Refused"}


def spss(path, **options):
    table = pd.DataFrame({"y": [1, 1, 2, 2, 3, 3, 99], "age": [20, 31, 42, 53, 64, 75, 86]})
    labels = {"y": LABELS, "age": {98: "Unsure", 99: "Refused"}}
    pyreadstat.write_sav(table, path, variable_value_labels=labels, **options)
    return path


def test_declared_missing_codes_are_missing_and_labels_give_the_order(tmp_path):
    design = build_design("y ~ age", spss(tmp_path / "a.sav", missing_ranges={"y": [99]}))
    outcome = encode_outcome(design.response)
    assert (design.n, design.dropped, design.spec.columns) == (6, 1, ("Intercept", "age"))
    assert (outcome.levels, outcome.unused) == (("Low", "Middle", "High"), ())


def test_a_label_cannot_hide_an_undeclared_code(tmp_path):
    path = spss(tmp_path / "a.sav")
    for data in (path, read(path)):
        with pytest.raises(InputError, match=r"Refused.*missing=\[99\]"):
            encode_outcome(build_design("y ~ age", data).response)
        for missing in ([99], ["Refused"]):
            design = build_design("y ~ age", data, missing=missing)
            assert encode_outcome(design.response).levels == ("Low", "Middle", "High")
    assert build_design("y ~ age", path, missing={"y": [3, 99]}).n == 4
    assert read(path, labels=False)["y"].to_list() == [1, 1, 2, 2, 3, 3, 99]


def test_a_scale_labelled_at_its_ends_keeps_its_middle(tmp_path):
    table = pd.DataFrame({"y": [3, 1, 2, np.nan], "g": ["a", "", "b", "c"]})
    pyreadstat.write_dta(table, tmp_path / "a.dta", variable_value_labels={"y": {1: "z", 3: "a"}})
    frame = read(tmp_path / "a.dta")
    assert encode_outcome(frame["y"].drop_nulls()).levels == ("z", "2", "a")
    assert frame["g"].to_list() == ["a", None, "b", "c"]


def test_a_sas_transport_file_is_read(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"y": [1, 2], "x": [0.5, None]}), tmp_path / "a.xpt")
    assert read(tmp_path / "a.xpt").rows() == [(1, 0.5), (2, None)]


def test_damaged_text_is_read_or_refused(saved):
    pieces = [*',;\t"\n\r 1.e-\0é', "NA", "Total", "sep=;\n", '""', "1,000", "true"]
    draw, read_count = random.Random(0), 0
    for _ in range(150):
        text = list("".join(draw.choice(list(FORMS.values()))) * 2)
        for _ in range(draw.randint(1, 4)):
            at = draw.randrange(len(text) + 1)
            text[at : at + draw.randint(0, 9)] = draw.choice(pieces)
        try:
            read_count += read(saved("".join(text)), text=["y"]).height > 0
        except InputError:
            continue
    assert read_count > 10


def test_typed_cells_of_a_workbook_are_never_parsed_again(tmp_path):
    day = datetime(2024, 2, 29)
    rows = [("x", "big", "day", "word"), ("2,5", 1e15, day, 1.125), (1.125, "7", "NA", "2,5")]
    rows += [("3,5", 3, day, "n"), (2.375, 4, day, "m")]
    with xlsxwriter.Workbook(
        path := tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}
    ) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    for decimal in None, ",":
        assert read(path, decimal=decimal).to_dict(as_series=False) == {
            "x": [2.5, 1.125, 3.5, 2.375],
            "big": [10**15, 7, 3, 4],
            "day": [day, None, day, day],
            "word": ["1.125", "2,5", "n", "m"],
        }


@pytest.mark.parametrize("more", [[], ["1,2,4"]])
def test_ticked_choices_stay_as_written(saved, tmp_path, more):
    ticks = ["1,3", "2", "2,10", "4", *more]
    text = saved("y,q\n" + "".join(f'{n},"{tick}"\n' for n, tick in enumerate(ticks)))
    cells = [(n, int(tick) if tick.isdigit() else tick) for n, tick in enumerate(ticks)]
    for path in text, workbook(tmp_path / "a.xlsx", [("y", "q"), *cells]):
        assert read(path)["q"].to_list() == ticks
        assert len(build_design("y ~ C(q)", path).spec.columns) == len(ticks)
        with pytest.raises(InputError, match=r"write C\(q\)"):
            build_design("y ~ q", path)


def test_quoted_decimal_commas_are_numbers_once_anything_shows_it(saved):
    assert read(saved('a,b\n"1,3","0,5"\n2,1\n')).rows() == [(1.3, 0.5), (2, 1)]
    assert read(saved('a,b\n"1,3",5\n2,1\n'), decimal=",").rows() == [(1.3, 5), (2, 1)]


@pytest.mark.parametrize("form", ["{}%", "${}", "{} €", "{}.00 / 100", "{}/80", "{} out of 80"])
def test_numbers_with_a_unit_do_not_pass_for_categories(saved, form):
    path = saved("x,y\n" + "".join(f"{form.format(5 * n)},{n % 2}\n" for n in range(1, 17)))
    with pytest.raises(InputError, match="may be numbers"):
        oda("x", "y", data=path)


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Respondent ID,Return,Region\n,Response,Response", "Respondent ID|Return|Region"),
        (
            "Respondent ID,Rate each,,,Age\n,Price,Speed,Staff,Response",
            "Respondent ID|Price|Speed|Staff|Age",
        ),
        ("ID,Now,,Then,\n,Price,Speed,Price,Staff", "ID|Now: Price|Speed|Then: Price|Staff"),
        ("V1,V2,Q1\nResponseID,ResponseSet,How are you?", "V1|V2|Q1"),
    ],
)
@pytest.mark.parametrize("answer", ["Yes", "4"])
def test_a_heading_of_two_rows_is_no_respondent(saved, tmp_path, heading, names, answer):
    names = names.split("|")
    text = heading + "".join(f"\n{n}" + f",{answer}" * (len(names) - 1) for n in range(8))
    book = workbook(tmp_path / "a.xlsx", [line.split(",") for line in text.split("\n")])
    for frame in read(saved(text)), read(book):
        assert (frame.columns, frame.height) == (names, 8)


def test_a_first_case_with_gaps_is_not_taken_for_a_heading(saved):
    assert read(saved("id,arm,result\n,a,Response\n2,b,Response\n3,a,None\n")).height == 3


@pytest.mark.parametrize("separator", " ,\t")
@pytest.mark.parametrize("last", ["b", ""])
def test_the_row_names_of_write_table_get_a_column(saved, separator, last):
    text = '"y" "x" "g"\n' + "".join(f'"{n}" {n % 2} {n}.5 "{last}"\n' for n in range(1, 13))
    frame = read(saved(text.replace(" ", separator), "a.txt"))
    assert frame.row(0, named=True) == {"column_1": 1, "y": 1, "x": 1.5, "g": last or None}


@pytest.mark.parametrize("row", ["{},7,\n", '"{}","7",\n'])
def test_a_separator_that_ends_every_row_shifts_nothing(saved, row):
    assert read(saved("id,b\n" + "".join(map(row.format, range(9))))).row(1) == (1, 7)


@pytest.mark.parametrize("rows", [5, 60_000])
def test_size_does_not_change_how_a_row_is_read(tmp_path, rows):
    def last(text, row):
        (path := tmp_path / "a.csv").write_text(text.format("1,b,2\n" * rows) + row)
        return read(path).row(-1)

    assert last("x,g,z\n{}", '1, "a, b", 2\n') == (1, "a, b", 2)
    assert last("x,g,z\n{}", "1,5'11\",2\n") == (1, "5'11\"", 2)
    assert last("x,g,z\n{}", '1,a,"1,234"\n') == (1, "a", 1234)
    assert last("x^2,g,z\n{}", "1,a,2,,,,\n") == (1, "a", 2)
    (path := tmp_path / "a.tsv").write_text("x\tz\n" + "1\t2\n" * rows + "1\t1,234\n")
    with pytest.raises(InputError, match="1,234 could be"):
        read(path)


def test_a_heading_that_looks_like_a_pattern_is_a_name(saved):
    path = saved("y,^b$,^g$\n1,1,a\n2,,b\n4,3,a\n3,5,b\n7,6,b\n5,9,a\n")
    assert read(path, missing=[9]).columns == ["y", "^b$", "^g$"]
    assert ols("y ~ `^b$` + `^g$`", path).n == 5
    assert oda("^b$", "^g$", data=path, permutations=0).n == 5


def test_a_compressed_file_may_be_spaced_too(saved):
    assert read(saved(gzip.compress(b"a b\n1 2\n3 4\n"), "a.txt.gz")).rows() == [(1, 2), (3, 4)]


@pytest.mark.parametrize("option", ["columns", "text", "labels", "sheet", "encoding", "missing"])
@pytest.mark.parametrize("value", [3.5j, [None, {}]])
def test_an_option_of_the_wrong_type_is_refused(saved, option, value):
    with pytest.raises(InputError):
        read(saved(PLAIN), **{option: value})
    with pytest.raises(InputError, match="names of columns"):
        read(saved(PLAIN), columns=True)


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("tags", [["#indicator+return", "#adm1 +name"], ["", "#adm1"]])
@pytest.mark.parametrize("answer", ["Yes", 4])
def test_a_row_of_tags_belongs_to_the_heading(saved, tmp_path, separator, tags, answer):
    rows = [["Return", "Region"], tags, *[[answer, "North"]] * 8]
    text = "\n".join(separator.join(map(str, row)) for row in rows)
    for path in saved(text), workbook(tmp_path / "a.xlsx", rows):
        assert read(path).to_dicts() == [{"Return": answer, "Region": "North"}] * 8


def test_hashtags_that_are_answers_stay(saved):
    assert read(saved("a,b\n#red,#big\n#blue,#small\nnone,#big\n")).height == 3


def test_the_header_settles_whether_the_rows_start_with_their_names(saved):
    body = "".join(f"{n},7,\n" for n in range(1, 20))
    assert read(saved(",a,b\n" + body))["a"][0] == 7
    assert read(saved("a,b,\n" + body))["a"][0] == 1


@pytest.mark.parametrize("ticks", [["1 888", "2", "3 999"], ["1 888", "2 777"], ["1 104", "2"]])
def test_codes_ticked_with_spaces_are_no_thousands(saved, ticks):
    path = saved("y;q\n" + "".join(f"{n};{tick}\n" for n, tick in enumerate(ticks)))
    assert read(path)["q"].to_list() == ticks
    assert read(path, decimal=",")["q"].to_list() == [int(t.replace(" ", "")) for t in ticks]


def test_amounts_may_have_spaces_between_their_thousands(saved):
    assert read(saved("y;q\n1;1 250\n2;850\n3;12 400\n"))["q"].to_list() == [1250, 850, 12400]
