"""The words of a result say what its figures do, and no more."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import unioda
from unioda.resample.validation import Gain

QUICK = {"permutations": 0, "validate": None}


def words(result):
    return " ".join(str(result).split())


def closing(result):
    return " ".join(str(result).rpartition("\n\n")[2].split())


def methods(result, folder):
    result.report(folder / "paper.txt")
    return " ".join((folder / "paper.txt").read_text("utf-8").split("Methods, to adapt")[1].split())


def hold_out(right, wrong):
    """Rows on which the rule that cuts at 0.5 has this many of each class right and wrong."""
    return {
        "x": [0] * right + [1] * wrong + [1] * right + [0] * wrong,
        "y": [0] * (right + wrong) + [1] * (right + wrong),
    }


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        (19, 18, "Held-out rows show no clear effect: ESS is 2.70 (95% interval -"),
        (30, 10, "the effect is moderate to relatively strong: ESS is 50.00"),
        (700, 300, "the effect is moderate: ESS is 40.00"),
        (5, 35, "the rule does worse than guessing: ESS is -75.00"),
    ],
)
def test_a_strength_spans_the_interval_of_a_hold_out(right, wrong, expected):
    training = {"x": [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], "y": [0, 0, 0, 1, 1, 1]}
    result = unioda.oda("x", "y", data=training, validate=hold_out(right, wrong))
    assert expected in closing(result)
    assert f"a hold-out sample of {2 * (right + wrong):,} cases" in words(result)


def test_folds_claim_no_strength_that_the_test_leaves_open(survey):
    result = unioda.oda("selfLR", "vote", data=survey)
    assert "the effect is relatively strong" in closing(result)
    doubted = replace(result, significance=replace(result.significance, p_value=0.2))
    assert re.fullmatch("Held-out rows show no clear effect.* noise .p = 0.200..", closing(doubted))


def test_training_rows_alone_get_no_strength(survey):
    tested, untested = (
        closing(unioda.oda("selfLR", "vote", data=survey, validate=None, permutations=count))
        for count in (99, 0)
    )
    assert re.fullmatch("The rule does better than chance .* is optimistic.", tested)
    assert untested.endswith("Without a test, it may be noise.")
    noise = unioda.oda([1, 2, 3, 4, 5, 6], [0, 0, 1, 0, 1, 1], validate=None)
    assert closing(noise).startswith("There is no clear effect (p = 0.600).")


def test_given_predictions_are_judged_by_their_interval():
    assert "no clear effect" in closing(unioda.evaluate([0, 0, 1, 1], [0, 1, 1, 1]))
    assert "The effect is" in closing(unioda.evaluate([0, 0, 1, 1] * 20, [0, 1, 1, 1] * 20))


@pytest.mark.parametrize(
    ("gain", "ending"),
    [
        (
            Gain(5, 0.01, 10),
            "The gain holds up .* ESS by 5.00 points .95% interval 0.01 to 10.00..$",
        ),
        (Gain(5, 1, 9, trusted=False), "no clear gain .* may be noise"),
        (Gain(-5, -9, -1, trusted=False), "no clear gain .* may be noise"),
        (Gain(5, 0, 10), "Held-out rows show no clear gain .* 0.00 to 10.00..$"),
        (Gain(-5, -9, -1), "do worse than rounding: ESS changes by -5.00 points .* to -1.00..$"),
        (Gain(0.14, 0.1, 0.18, measure="kappa"), "on quadratic kappa by 0.140 .95% interval 0.100"),
        (
            Gain(-0.2, -0.3, -0.1, measure="mae"),
            "worse .* error changes by 0.200 .* 0.100 to 0.300",
        ),
        (None, "too few in some level to test the gain over rounding.$"),
    ],
)
def test_the_last_sentence_claims_a_gain_only_if_it_holds(model, gain, ending):
    printed = closing(replace(model, gain=gain))
    assert re.search(ending, printed)
    assert ("holds" in printed) == bool(gain and gain.holds)


@pytest.mark.parametrize(
    ("objective", "label"),
    [("kappa", "quadratic kappa"), ("mae", "mean absolute error"), (np.eye(7), "mean gain")],
)
def test_the_closing_sentence_is_in_the_objective(survey, objective, label, tmp_path):
    options = {"objective": objective, "permutations": 19, "validate": 3}
    for result in (
        unioda.fit("PID ~ selfLR + age", survey, **options),
        unioda.oda("selfLR", "PID", data=survey, direction="ascending", **options),
    ):
        assert label in closing(result)
        assert "ESS" not in closing(result)
        assert f"In training, {label} was" in methods(result, tmp_path)
        assert label.capitalize() in result.table("accuracy", format="text")


def printed_model(model, data, folder):
    """The level of each row by the equation and the cuts, as a reader would copy them."""
    model.report(folder / "model.md")
    text = (folder / "model.md").read_text("utf-8").replace("\\", "").replace("\u00a0", " ")
    columns = {name: data[name].to_numpy().astype(float) for name in data.columns}
    columns |= {"I": np.positive, "pos": lambda values: np.maximum(values, 0)}
    equation = re.search(r"^score = (.*)", text, re.MULTILINE)[1]
    for name, arithmetic in re.findall(r"^where (.*?) = (.*)", text, re.MULTILINE):
        equation = equation.replace(name, f"({arithmetic})")
    equation = re.sub(r"(?<=\d) (?=[A-Za-z(])", " * ", equation).replace(":", " * ")
    scores = eval(equation, columns)
    cuts = re.findall(r"^\| \d \| [^|]* \| (?:up|[-\d.e+]+) to ([-\d.e+]+) \|$", text, re.MULTILINE)
    return np.searchsorted(np.array(cuts, float), scores)


@pytest.mark.parametrize(
    "terms",
    [
        "year + I(year**2) + age",
        "selfLR * year + ClinLR",
        "poly(year, 2) + s(age) + center(selfLR)",
    ],
)
def test_the_printed_equation_and_cuts_classify_as_the_model_does(survey, terms, tmp_path):
    data = survey.with_columns(year=1990 + pl.col("income"))
    model = unioda.fit(f"PID ~ {terms}", data, **QUICK)
    np.testing.assert_array_equal(printed_model(model, data, tmp_path), model.predict(data))


def test_a_long_equation_is_whole_in_its_table(survey):
    model = unioda.fit("PID ~ C(income) + C(educ) + C(selfLR)", survey, **QUICK)
    assert "The equation has 36 terms, which table('equation') lists." in words(model)
    expected = model.regression.estimates
    assert model.table("equation")["estimate"].to_numpy() == pytest.approx(expected, rel=1e-3)


def test_a_tied_cut_is_said():
    assert "equally well: 1.5 could be 3.5." in words(unioda.cutpoints([1, 2, 3, 4], [1, 2, 1, 2]))
    assert "equally" not in words(unioda.cutpoints([1, 2, 3, 4], [1, 1, 2, 2]))
    scale = pl.Series(list("abcd"), dtype=pl.Enum(list("abcd")))
    tied = unioda.oda(scale, [1, 2, 1, 2], direction="ascending", **QUICK)
    assert "the one after a could come after c" in words(tied)


def test_levels_out_of_their_order_are_said():
    scores, stages = range(8), [4, 4, 2, 2, 1, 1, 3, 3]
    printed = words(unioda.oda(scores, stages, **QUICK))
    assert re.search('predicts 4, 2, 1 and 3, which is not .* direction="monotone"', printed)
    for outcome in sorted(stages), sorted(stages)[::-1], list("ddbbaacc"):
        assert "monotone" not in words(unioda.oda(scores, outcome, **QUICK))


def test_losses_are_counted_in_cases_by_variable():
    data = {"x": [1, 2, None, 4, 5, 6], "y": [0, 0, 1, None, 1, 1], "n": [1, 1, 500, 2, 1, 1]}
    result = unioda.oda("x", "y", data=data, counts="n", weights=[1, 0, 1, 1, 1, 1], **QUICK)
    expected = "502 cases dropped for missing values: 500 for x and 2 for y. 1 case with weight 0"
    assert expected in words(result)


def test_too_few_clusters_to_reach_the_level_are_said():
    site = np.repeat(range(4), 10)
    result = unioda.oda(site + np.arange(40) / 100, site // 2, clusters=site, validate=None)
    printed = words(result)
    assert "tested on 40 cases in 4 clusters, is that each cluster's outcomes are" in printed
    assert "Too few arrangements exist for this test to reach 0.05" in printed


def test_held_out_figures_print_with_their_intervals(model):
    printed, intervals = words(model), model.validation.intervals
    ess, lower, upper = intervals.filter(measure="ess").row(0)[2:]
    assert f"{ess:.2f} {lower:.2f} to {upper:.2f}" in printed
    for share, lower, upper in intervals.filter(measure="sensitivity")[:, 2:].rows():
        assert f"{share:.1f}% {lower:.1f} to {upper:.1f}" in printed


def test_weighted_tables_show_cases_and_percentages(weighted, tmp_path):
    weighted.report(tmp_path / "paper.txt")
    text = " ".join((tmp_path / "paper.txt").read_text("utf-8").split())
    training = weighted.training
    assert f"{training.cases[0, 0]:.0f}/200 {training.sensitivity[0]:.1f}%" in text
    assert f"weighted {training.sensitivity[0]:.1f}%" in text
    assert not re.search(r"(?<![.\d])\d{6}", text)


def test_the_methods_name_the_design_and_give_no_advice_on_code(survey, tmp_path):
    data = survey.with_columns(psu=pl.int_range(944) // 8, region=pl.int_range(944) // 240)
    design = {"weights": "educ", "clusters": "psu", "strata": "region"}
    model = unioda.fit(
        "PID ~ selfLR + age", data[:704], validate=data[704:], permutations=99, **design
    )
    text = methods(model, tmp_path)
    for expected in [
        "704 cases in 88 clusters and 3 strata",
        "weighted by sampling weights (educ)",
        "allowed for clusters (psu) and strata (region)",
        "standard errors allow for the sampling design",
        "a hold-out sample of 240 cases",
        "within each stratum, each cluster's outcomes are independent",
        "The p-value is the larger of two",
    ]:
        assert expected in text
    assert not re.search(r"\w\(\)|\w=|treated as independent", text)
