import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError

QUICK = {"permutations": 0, "validate": None}


def words(result):
    """The printed result on one line, after a check of its width."""
    assert max(map(len, str(result).splitlines())) <= 80
    return " ".join(str(result).split())


def test_a_model_prints_both_rules_side_by_side(model):
    printed = words(model)
    for expected in [
        "944 cases, 7 levels, no cases dropped",
        "score = -0.30139 + 0.91506 selfLR - 0.46485 ClinLR",
        "R² = 0.498",
        "0 up to 0.500 up to 1.823 1 0.500 to 1.500 1.823 to 2.054",
        "6 above 5.500 above 4.517",
        "0 22/200 11.0%",
        "136/200 68.0%",
        "Ends 123/705 17.4%",
        f"ESS 11.35 24.92 {model.standard.validation.ess:.2f} {model.validation.ess:.2f}",
        f"Correct overall 21.4% {model.training.accuracy:.1f}%",
        f"Mean absolute error 1.273 {model.training.mae:.3f}",
        "p = 0.001 (0 of 999 permutations",
    ]:
        assert expected in printed


def test_chance_stands_under_the_optimised_training_ess(model):
    lines = str(model).splitlines()
    at = next(index for index, line in enumerate(lines) if line.startswith("ESS by chance  "))
    assert lines[at].endswith(f"{model.significance.chance_ess:.2f}")
    assert lines[at - 1][: len(lines[at])].endswith("24.92")


def test_twenty_four_levels_print_whole_and_claim_no_gain(survey):
    model = unioda.fit("income ~ educ + age + I(age**2) + PID", survey, permutations=0)
    assert "no clear gain" in words(model)
    assert len(re.findall(r"^\d+ +\d+/\d+ ", str(model), re.MULTILINE)) == 24


def test_a_thousand_levels_do_not_flood_the_screen():
    level = np.repeat(np.arange(1000), 3)
    data = pl.DataFrame({"y": level, "x": level + np.random.default_rng(0).normal(size=3000)})
    model = unioda.fit("y ~ x", data, **QUICK)
    assert "table('cuts') has all 1,000 rows" in words(model)
    for result in model, model.rule, model.training:
        assert str(result).count("\n") < 100
        assert result._repr_html_().count("<tr>") < 70
    assert model.table("confusion").shape == (1000, 1001)


def test_what_was_skipped_dropped_or_left_out_is_said(survey):
    data = survey.with_columns(twice=2 * pl.col("age"))
    model = unioda.fit("PID ~ age + twice", data, missing={"age": [19]}, levels=range(8), **QUICK)
    printed = words(model)
    assert "3 cases dropped for missing values: 3 for age." in printed
    assert "collinear with earlier terms: twice" in printed
    assert "Levels without rows are left out: 7" in printed
    assert "No permutation test was run" in printed
    assert printed.endswith("any gain over rounding is untested.")


def test_a_hold_out_without_a_level_gives_the_reason(survey):
    model = unioda.fit("PID ~ age", survey, validate=survey.filter(PID=3), permutations=0)
    assert "Held-out ESS is undefined: a level without rows" in words(model)


def test_a_model_that_kept_no_term_prints(survey):
    data = pl.DataFrame({"y": [1, 2, 3] * 8, "x": [0] * 12 + [1] * 12})
    model = unioda.fit("y ~ x", data, select="stepwise", permutations=19, validate=2)
    assert "score = 2 Fitted by least squares, with terms chosen by stepwise" in words(model)
    assert words(model).count("never") >= 2


def test_close_cuts_print_apart():
    rule = unioda.cutpoints([0, 5.001, 5.002, 5.003, 5.004, 10], [1, 1, 2, 2, 3, 3])
    assert "up to 5.0015 1 5.0015 to 5.0035 2 above 5.0035 3" in words(rule)


def test_a_reversed_scale_gets_a_hint():
    scores, outcome = [1, 2, 3, 4], [2, 2, 1, 1]
    assert "looks reversed" in words(unioda.cutpoints(scores, outcome))
    assert "looks reversed" in words(unioda.oda(scores, outcome, direction="ascending", **QUICK))
    assert "reversed" not in words(unioda.oda(scores, outcome, **QUICK))


def test_an_analysis_states_what_its_p_assumes():
    printed = words(unioda.oda([1, 2, 3, 4], [1, 2, 1, 2], direction="ascending", validate=None))
    assert "Exact test of association: p = 0.667 (4 of 6 arrangements" in printed
    assert "not fitted to these outcomes. For the scores of a regression, use fit()" in printed


def test_ordered_and_unordered_categories_print_by_name():
    names = ["none", "low", "mid", "high"]
    outcome = ["no", "no", "no", "yes"]
    ordered = unioda.oda(pl.Series(names, dtype=pl.Enum(names)), outcome, **QUICK)
    assert "none to mid no high yes" in words(ordered)
    free = unioda.oda(names, outcome, **QUICK)
    assert dict(free.table("rule").rows()) == dict(zip(names, outcome, strict=True))
    assert "kappa" not in words(free) + words(free.training)


def test_samples_and_weights_are_shown(survey):
    data = survey.with_columns(old=pl.col("age") > 50)
    result = unioda.oda("selfLR", "vote", data=data, samples="old", weights="educ", **QUICK)
    assert result.table("samples")["ess"].to_list() == [one.ess for one in result.samples.values()]
    assert f"ESS without weights {result.training.unweighted.ess:.2f}" in words(result)


def test_a_bootstrap_keeps_its_digits_far_from_zero(survey):
    result = unioda.oda(survey["age"] / 1000 + 5000, survey["vote"], **QUICK)
    spread = result.bootstrap(50)
    assert f"{result.rule.cutpoints[0]:.4f}" in words(spread)
    assert f"{spread.ess.estimate:.2f} (95% interval" in words(spread)


def test_the_novometric_verdict_follows_the_intervals(model):
    found = model.novometric(200)
    assert words(found).endswith("interval lies wholly above that of chance.")
    assert "does not lie" in words(replace(found, model=found.chance))


def test_tables_hold_the_unrounded_values(model):
    assert model.table()["optimised_sensitivity"].to_list() == list(model.training.sensitivity)
    assert model.table("cuts")["optimised_up_to"].to_list() == [*model.rule.cutpoints, None]
    assert model.table("accuracy").row(0)[:3] == (
        "ess",
        model.standard.training.ess,
        model.rule.ess,
    )
    np.testing.assert_array_equal(model.table("confusion").drop("actual"), model.training.confusion)
    assert pl.read_csv(model.table(format="csv").encode()).equals(model.table())


def test_a_table_has_the_same_columns_whatever_was_run(model, survey):
    bare = unioda.fit("PID ~ age", survey, **QUICK)
    for name in "cuts", "sensitivity", "accuracy":
        assert bare.table(name).schema == model.table(name).schema


def test_a_mistaken_table_or_format_gets_the_nearest_name(model):
    with pytest.raises(InputError, match="Did you mean 'cuts'"):
        model.table("cut")
    with pytest.raises(InputError, match="Did you mean 'latex'"):
        model.table(format="LaTex")


def test_hostile_labels_stay_text(hostile):
    assert "\x1b" not in str(hostile)
    assert "[bold] 2.500 to 3.500" in words(hostile)
    assert not re.search("<script|<img", hostile._repr_html_())
    assert "\n'=1+1," in hostile.table(format="csv")
    assert r"50\%\_a &" in hostile.table(format="latex")
    assert r"| \$x\$ |" in hostile.table(format="markdown")


def test_printing_loads_no_heavy_library(anes96):
    code = (
        "import sys, unioda; str(unioda.fit('PID ~ age', sys.argv[1], permutations=9));"
        "heavy = {'docx', 'matplotlib', 'pandas', 'rich.console', 'scipy', 'sklearn'};"
        "print(heavy & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code, anes96], capture_output=True, text=True)
    assert done.stdout == "set()\n"
