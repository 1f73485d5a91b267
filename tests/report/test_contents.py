"""What a report leads with, what it leaves out, and how it writes its figures."""

import re

import docx
import numpy as np
import openpyxl
import polars as pl
import pytest
from docx.shared import Inches

import unioda
from unioda import InputError
from unioda.report import blocks, cells

QUICK = {"permutations": 0, "validate": None}


@pytest.fixture(scope="module")
def binary(survey):
    data = survey.with_columns(age=pl.when(pl.col("income") > 9).then("age"))
    formula = "vote ~ selfLR + age + C(educ)"
    return unioda.fit(formula, data, estimator="ordinal", permutations=19, validate=3)


def paragraphs(result, folder):
    result.report(folder / "paper.txt")
    return [" ".join(x.split()) for x in (folder / "paper.txt").read_text("utf-8").split("\n\n")]


def test_two_levels_open_with_the_auc_sensitivity_and_specificity(binary, tmp_path):
    title, finding, table, *rest = paragraphs(binary, tmp_path)
    assert title.rstrip(" =").endswith(": vote from selfLR, age and educ")
    stated = [float(x) for x in re.findall(r"\d+\.\d+", finding)]
    cuts = binary.roc().cuts.select("measure", "estimate", "lower", "upper")
    rows = [cuts.filter(measure=name).row(0)[1:] for name in ("auc", "sensitivity", "specificity")]
    assert stated == pytest.approx(np.ravel(rows), rel=1e-3)
    assert table.startswith("Table 1. Diagnostic accuracy")
    assert "gain" not in finding
    assert any("gain over the most probable level" in text for text in rest)


def test_a_finding_on_noise_says_that_it_may_be_noise(tmp_path):
    result = unioda.oda([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], validate=None)
    finding = paragraphs(result, tmp_path)[1]
    assert finding.startswith("In the training cases, which flatter the rule,")
    assert finding.endswith("does not rule out noise (p = 0.600).")


def test_two_levels_have_no_measure_that_repeats_the_accuracy(binary, model):
    for words in "Ends", "at the ends", "absolute error":
        assert words in str(model)
        assert words not in str(binary)


def test_advice_on_code_is_printed_and_stays_out_of_a_report(binary, tmp_path):
    advice = 'incomplete="keep" would use them too.'
    assert advice in " ".join(str(binary).split())
    text = " ".join(paragraphs(binary, tmp_path))
    assert "of the cases lack a predictor." in text
    assert not re.search(r"\w=|\w\(\)|[a-z]_[a-z]|~", text)


def test_figures_and_tables_are_numbered_and_fit_the_page(binary, tmp_path):
    binary.report(tmp_path / "paper.docx")
    file = docx.Document(tmp_path / "paper.docx")
    labels = [re.match(r"(Table|Figure) (\d+)\.", one.text) for one in file.paragraphs]
    for kind, total in ("Figure", 4), ("Table", len(file.tables)):
        assert [int(x[2]) for x in labels if x and x[1] == kind] == list(range(1, total + 1))
    assert all(x.width <= Inches(6.2) and x.height <= Inches(8) for x in file.inline_shapes)


def test_a_report_has_its_coefficients_once_in_journal_style(survey, tmp_path):
    fit = unioda.ols("PID ~ selfLR + age", survey)
    title, _, table, *rest = paragraphs(fit, tmp_path)
    assert title.startswith("Least squares: PID on selfLR and age")
    assert table.startswith("Table 1. Regression of PID")
    assert not any("Coefficients" in text or "Regression of" in text for text in rest)


def test_several_results_share_one_document(binary, survey, tmp_path):
    other = unioda.oda("selfLR", "vote", data=survey, **QUICK)
    binary.report(tmp_path / "paper.md", also=other)
    text = (tmp_path / "paper.md").read_text("utf-8")
    assert "\n# Optimal rule: vote from selfLR" in text
    numbers = [int(number) for number in re.findall(r"\*\*Table (\d+)", text)]
    assert numbers == list(range(1, len(re.findall(r"\n\| [:-]-", text)) + 1))
    binary.report(tmp_path / "tables.xlsx", also=[other])
    assert {"accuracy", "accuracy_2"} <= set(
        openpyxl.load_workbook(tmp_path / "tables.xlsx").sheetnames
    )
    for name, further in ("table.csv", other), ("paper.md", "other"):
        with pytest.raises(InputError, match="also"):
            binary.report(tmp_path / name, also=further)


def test_other_figures_come_on_request(survey, tmp_path):
    result = unioda.oda("selfLR", "vote", data=survey, permutations=19, validate=None)

    def captions(**options):
        result.report(tmp_path / "page.html", **options)
        return re.findall(r'<img alt="(\w+ \w+)', (tmp_path / "page.html").read_text("utf-8"))

    assert captions() == ["Training rows"]
    assert captions(figures=["permutations", "confusion"]) == ["The ESS", "Actual against"]
    assert captions(figures=[]) == []
    assert len(captions(figures="all")) == len(blocks.charts(result)) == 4
    with pytest.raises(InputError, match="Did you mean 'confusion'"):
        captions(figures="confusions")
    with pytest.raises(InputError, match="no figures"):
        result.report(tmp_path / "page.md", figures="all")


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((3.406, 1.205, 9.625), "3.41 (1.21 to 9.62)"),
        ((1.025, 0.99919, 1.051), "1.02 (1.00 to 1.05)"),
        ((1.00012, 1.00008, 1.00016), "1.00012 (1.00008 to 1.00016)"),
        ((0.05, 0.0004, 1.0), "0.05 (0.0004 to 1.00)"),
        ((2.0, None, None), "2.00"),
    ],
)
def test_an_odds_ratio_has_the_decimals_that_keep_its_limits_apart(figures, text):
    assert cells.ratio_interval(*figures) == cells.unbroken(text)


def test_a_small_p_is_written_as_a_bound():
    texts = [cells.p_equals(p) for p in (1e-9, 0.001, 0.0449)]
    assert texts == [cells.unbroken(text) for text in ("p < 0.001", "p = 0.001", "p = 0.045")]


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_the_cuts_of_a_whole_scale_are_its_ranges(dtype, tmp_path):
    scores = np.array([0, 8, 9, 19, 20, 21, 27], dtype)
    rule = unioda.cutpoints(scores, [1, 1, 2, 2, 3, 4, 4])
    rule.save(tmp_path / "rule.json")
    for one in rule, unioda.load(tmp_path / "rule.json"):
        assert "up to 8 1 9–19 2 20 3 21 or more 4" in " ".join(str(one).split())
    assert "8.5 to 19.5" in str(unioda.cutpoints([0.5, 8, 9, 19, 20, 21], [1, 1, 2, 2, 3, 3]))
    for lowest, words in (0, "- 0 a 1 or more b"), (-1, "up to 0 a 1 or more b"):
        count = unioda.cutpoints([lowest, 0, 1, 5], list("aabb"), levels=["a", "b"])
        assert words in " ".join(str(count).split())
    assert cells.ranges(["-3.5", "-1"], True) == ["up to -4", "-3 to -1", "0 or more"]


@pytest.mark.parametrize("suffix", [".md", ".html", ".tex", ".docx", ".xlsx"])
def test_a_frame_joins_a_report_as_a_table(binary, anes96, tmp_path, suffix):
    markers = unioda.screen(anes96, "vote", ["selfLR", "TVnews"], permutations=19)
    path = tmp_path / f"paper{suffix}"
    binary.report(path, also=[markers, markers.select("attribute", "cutpoints")], figures=[])
    if suffix == ".xlsx":
        assert {"batch_2", "table_3"} <= set(openpyxl.load_workbook(path).sheetnames)
    elif suffix != ".docx":
        assert path.read_text("utf-8").count("TVnews") == 2
        assert "Adjusted p" in path.read_text("utf-8")
