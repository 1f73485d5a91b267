import contextlib
import io

import polars as pl
import pytest
from numpy.testing import assert_allclose

import unioda
from unioda.data.provenance import Codebook
from unioda.report import journal


@pytest.fixture(scope="module")
def labelled(anes96):
    labels = {"PID": "Party", "selfLR": "Own ideology", "vote": "Expected vote"}
    return Codebook(variable_labels=labels).attach(pl.read_csv(anes96))


def lines(result, name):
    return [" ".join(line.split()) for line in result.table(name, format="text").splitlines()]


def test_each_block_has_its_coefficients_and_its_test(labelled):
    blocks = ["age + C(vote)", "selfLR"]
    steps = unioda.hierarchical("PID", blocks, labelled, covariance="classical")
    printed, frame = lines(steps, "journal"), steps.table("journal")
    assert printed[0] == "Regression of Party"
    assert printed.count("Expected vote: 0 Ref.") == 2
    row = steps.models[1].coefficients.row(-1, named=True)
    figures = f"{row['estimate']:.2f} {row['std_error']:.3f} .24"
    assert f"Own ideology {figures} [{row['lower']:.2f}, {row['upper']:.2f}] < .001" in printed
    note = f"Model 2: R² = .674, ΔR² = .037, classical F(1, 940) = {steps.f:.2f}, p < .001."
    assert note in " ".join(printed)
    second = frame.filter(model=2, reference=False)
    assert second["estimate"].to_list() == steps.models[1].estimates.tolist()


def test_products_and_chosen_references_are_named(labelled):
    fit = unioda.ols('PID ~ center(selfLR) * C(vote, ref="1")', labelled)
    assert fit.table("journal")["label", "reference"].rows()[2:] == [
        ("Expected vote: 1", True),
        ("Expected vote: 0", False),
        ("Own ideology (centred) × Expected vote: 0", False),
    ]


@pytest.mark.parametrize("formula", ["PID ~ selfLR * age", "PID ~ selfLR + age - 1"])
def test_descriptives_are_of_the_cases_in_the_fit(labelled, formula):
    fit = unioda.ols(formula, labelled, counts="educ")
    cases = labelled.select(pl.col("PID", "selfLR", "age").repeat_by("educ").explode())
    assert_allclose(fit.descriptives["mean"], cases.mean().row(0))
    assert_allclose(fit.descriptives["sd"], cases.std().row(0))
    assert_allclose(fit.descriptives[:, 3:], cases.corr(), atol=1e-12)
    assert lines(fit, "descriptives")[5].startswith("2. Own ideology")


@pytest.mark.parametrize(
    ("value", "text"), [(0.00099, "<\u00a0.001"), (0.001, ".001"), (0.05, ".050"), (1.0, "1.000")]
)
def test_p_values_have_three_decimals_and_no_leading_zero(value, text):
    assert journal.p_value(value) == text


def test_a_correlation_that_rounds_to_one_keeps_its_digit():
    assert [journal.bounded(r) for r in (0.999, -0.5, -0.001, 10.3)] == [
        "1.00",
        "-.50",
        ".00",
        "10.30",
    ]


def test_a_table_prints_to_output_that_lacks_its_symbols(labelled):
    steps = unioda.hierarchical("PID", ["`Łódź`", "selfLR"], labelled.rename({"age": "Łódź"}))
    with contextlib.redirect_stdout(output := io.TextIOWrapper(io.BytesIO(), "cp1252")):
        print(steps.models[0])
        for format in "text", "markdown", "html":
            print(steps.table("journal", format=format))
    output.seek(0)
    printed = " ".join(output.read().split())
    for spelling in "SE b* 95% CI", "change in R²", "\\u0141ód", "&#946;", "&#321;ód":
        assert spelling in printed


def test_a_printed_f_says_which_kind_it_is():
    formula, data = "PID ~ age + C(educ)", "examples/anes96.csv"

    def words(text):
        return " ".join(str(text).split())

    default, classical = (
        unioda.ols(formula, data, covariance=one) for one in ("auto", "classical")
    )
    assert "classical F(7, 936)" in words(classical)
    assert f"assumes equal variances, has F(7, 936) = {classical.f:.2f}" in words(default)
    for text in default, default.table("journal", format="text"):
        assert "HC3 F(" in words(text)
        assert "F uses HC3 errors and effective degrees of freedom" in words(text)
    survey = unioda.ols(formula, data, clusters="popul", covariance="survey")
    assert "F is Wald's, with survey errors" in words(survey)


def test_the_regression_has_its_own_test_beside_the_permutation_test(tmp_path):
    formula, data = "PID ~ age + selfLR", "examples/anes96.csv"
    model = unioda.fit(formula, data, permutations=19, validate=None)
    model.report(tmp_path / "report.md")
    methods = (tmp_path / "report.md").read_text().partition("Methods, to adapt")[2]
    for text in str(model), methods:
        assert "if the relation is linear, gives HC3 F(" in " ".join(text.split())
    assert "Box-type approximations" in methods
    chosen = unioda.fit(formula, data, select="stepwise", permutations=19, validate=None)
    assert "own test" not in " ".join(str(chosen).split())


@pytest.mark.parametrize("estimator", ["ols", "huber", "logistic"])
def test_a_regression_says_whether_it_is_weighted(anes96, estimator, tmp_path):
    for weights in None, "income":
        options = {"estimator": estimator, "weights": weights, "permutations": 0, "validate": None}
        unioda.fit("vote ~ age", anes96, **options).save(tmp_path / f"{weights}.json")
        printed = str(unioda.load(tmp_path / f"{weights}.json").regression)
        assert ("944 cases, weighted." in printed) == bool(weights)
