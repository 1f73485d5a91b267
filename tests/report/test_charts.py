import base64
import io
import re
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import unioda
from unioda import InputError


@pytest.fixture
def ax():
    return Figure().add_subplot()


def figure_texts(page):
    """The text in each figure of a report."""
    images = map(base64.b64decode, re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page))
    return [set(ElementTree.parse(io.BytesIO(image)).getroot().itertext()) for image in images]


def test_the_rows_inside_the_boxes_are_the_correct_ones(model, ax):
    assert model.plot(ax=ax) is ax
    score, row = ax.collections[0].get_offsets().T
    for boxes, side in zip(ax.containers, (model, model.standard), strict=True):
        inside = [
            ((row.round() == level) & (score > box.get_x()) & (score <= box.get_bbox().x1)).sum()
            for level, box in enumerate(boxes)
        ]
        assert inside == side.training.correct.tolist()


def test_counts_put_one_dot_for_each_case(ax):
    result = unioda.oda([1, 2, 3], [0, 0, 1], counts=[5, 1, 30], permutations=0, validate=None)
    values = result.plot(ax=ax).collections[0].get_offsets()[:, 0].round()
    assert np.unique(values, return_counts=True)[1].tolist() == [5, 1, 30]


def test_bars_and_diamonds_are_the_sensitivities(model, ax):
    model.plot("sensitivity", ax=ax)
    for bars, line, side in zip(ax.containers, ax.lines, (model.standard, model), strict=False):
        assert bars.datavalues.tolist() == list(side.training.sensitivity)
        assert line.get_xdata().tolist() == list(side.validation.sensitivity)


def test_the_confusion_figure_has_actual_levels_in_rows(model, ax):
    model.plot("confusion", ax=ax)
    cells = {text.get_position()[::-1]: float(text.get_text()) for text in ax.texts}
    assert cells == dict(np.ndenumerate(model.training.confusion))
    assert ax.yaxis_inverted(), "The first level is at the top, as in the table."


def test_the_permutation_figure_marks_the_observed_ess(model, ax):
    model.plot("permutations", ax=ax)
    assert ax.containers[0].datavalues.sum() == len(model.significance.null_ess)
    assert ax.lines[-1].get_xdata()[0] == model.training.ess


@pytest.mark.parametrize("sign", [1, -1])
def test_the_dot_on_an_roc_curve_has_the_held_out_figures(survey, ax, sign):
    result = unioda.oda(sign * survey["age"], survey["vote"], permutations=0)
    _, curve, dot = result.plot("roc", ax=ax).lines
    specificity, sensitivity = result.validation.sensitivity
    assert sensitivity != pytest.approx(result.training.sensitivity[1])
    assert dot.get_xydata()[0] == pytest.approx([100 - specificity, sensitivity])
    x, y = curve.get_data()
    assert abs(np.trapezoid(y, x)) / 1e4 == pytest.approx(result.roc().auc)


def test_each_resampled_cut_lies_on_its_own_row(model, ax):
    spread = model.bootstrap(30)
    cut, row = spread.plot(ax=ax).collections[0].get_offsets().T
    np.testing.assert_array_equal(cut[row.round() == 2], spread.draws[:, 2])


def test_an_interaction_line_is_the_mean_prediction_over_the_rows(survey, ax):
    fit = unioda.ols("PID ~ age * C(vote) + I(age**2) + C(educ) + age:selfLR + selfLR", survey)
    fit.plot("interaction", term="age:C(vote)", ax=ax)
    for vote, line in enumerate(ax.lines):
        for age, drawn in line.get_xydata()[::8]:
            assert drawn == pytest.approx(
                fit.scores(survey.with_columns(age=age, vote=vote)).mean()
            )
    assert len(ax.lines) == 2


def test_the_smoother_follows_a_curve_that_the_model_lacks(ax):
    x = np.linspace(-1, 1, 20_000)
    fit = unioda.ols("y ~ x", pl.DataFrame({"x": x, "y": x + x**2}))
    along, trend = fit.plot(ax=ax, against="x").lines[0].get_data()
    assert np.corrcoef(along**2, trend)[0, 1] > 0.99
    assert len(ax.collections[0].get_offsets()) < 6000


def test_leverage_maps_number_the_wild_row():
    x = np.random.default_rng(0).normal(size=(2, 60))
    data = pl.DataFrame({"x": x[0], "y": x[0] + x[1] / 10})
    data[17, "x"] = 12
    for call in unioda.ols, unioda.leverage_points:
        ax = call("y ~ x", data).plot("leverage", ax=Figure().add_subplot())
        assert ax.texts[0].get_text() == "17"


def test_the_subsets_curve_rings_the_best_model(survey, ax):
    subsets = unioda.best_subsets("PID ~ selfLR + ClinLR + DoleLR + age + educ", survey, keep=2)
    unioda.plot_subsets(subsets, criterion="adjusted_r2", ax=ax)
    best = subsets.sort("adjusted_r2").select("size", "adjusted_r2").row(-1)
    assert tuple(ax.lines[-1].get_xydata()[0]) == best
    with pytest.raises(InputError, match="best_subsets"):
        unioda.plot_subsets(survey)


def test_without_axes_a_new_figure_is_made(model):
    plt.switch_backend("agg")
    figure = model.plot().figure
    assert plt.gcf() is figure
    plt.close(figure)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"kind": "score"}, "mean 'scores'"), ({"axs": 1}, "mean 'ax'"), ({"ax": [1]}, "not list")],
)
def test_mistaken_arguments_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.plot(**arguments)


def test_the_page_stands_alone_and_labels_stay_text(hostile, tmp_path):
    hostile.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert not re.search(r"<script|<img src=x|href=|src=\"(?!data:)|\x1b", page)
    labels = {"<script>", "=1+1", "$x$", "50%_a", r"\x1b[2J", r"$\broken{$"}
    assert [labels <= texts for texts in figure_texts(page)[:3]] == [True] * 3


def test_a_regressions_page_has_its_figures(hostile, tmp_path):
    hostile.regression.report(tmp_path / "page.html")
    texts = figure_texts((tmp_path / "page.html").read_text("utf-8"))
    assert len(texts) == 4
    assert "`$a_$`" in texts[-1]


def test_the_methods_paragraph_says_what_ran(model, tmp_path):
    model.report(tmp_path / "paper.txt")
    text = " ".join((tmp_path / "paper.txt").read_text("utf-8").split())
    assert "stratified 10-fold cross-validation (10 repeats)" in text
    assert "999 random permutations of the outcome (seed 0), with the regression" in text
    assert "ESS was 11.35 with rounding and 24.92 with optimised cutpoints" in text


def test_without_matplotlib_the_extra_is_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    model.report(tmp_path / "page.html")
    assert "Figures are left out" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(InputError, match="'plot' extra"):
        model.plot()


def test_the_suffix_chooses_the_format(model, tmp_path):
    for name, format in ("t.md", "markdown"), ("t.TEX", "latex"), ("t.csv", "csv"):
        model.report(tmp_path / name, table="cuts")
        written = (tmp_path / name).read_text("utf-8-sig")
        expected = model.table("cuts", format=format).replace("tab:cuts", "tab:t-cuts")
        assert written.strip() == expected.strip()
    with pytest.raises(InputError, match=r"\.html"):
        model.report(tmp_path / "t.odt")
    with pytest.raises(InputError, match="Cannot write"):
        model.report(tmp_path / "absent" / "t.md")
