import random

import pytest

from unioda import InputError
from unioda.data.formula import parse_factor, parse_formula, quote


def terms(formula, columns=()):
    products, intercept = parse_formula(formula).expand(columns)
    return ["1"] * intercept + [":".join(part.text for part in term) for term in products]


# The expected terms are those of R's terms().
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a + b + a", "1 a b"),
        ("a * b", "1 a b a:b"),
        ("a * b * c", "1 a b c a:b a:c b:c a:b:c"),
        ("b:a + a + c", "1 a c b:a"),
        ("a:b + b:a", "1 a:b"),
        ("(a + b + c)**2", "1 a b c a:b a:c b:c"),
        ("(a + b + c)^2 - a:b", "1 a b c a:c b:c"),
        ("(a + b):c", "1 a:c b:c"),
        ("a * b:c", "1 a b:c a:b:c"),
        ("a - 1", "a"),
        ("0 + a", "a"),
        ("-1 + a", "a"),
        ("1", "1"),
        ("a - (b - 1)", "1 a"),
        ("a - (b + 1)", "a"),
        ("a - (0)", "1 a"),
        ("a - (b - (c - 1))", "a"),
        ("a - 1 - (b - 1)*c", "1 a"),
        ("s(a, 3) + poly(b, degree=2)", "1 s(a, df=3) poly(b, 2)"),
        ("factor(a, ref='x\"y') + C(b, -1)", '1 C(a, ref="x""y") C(b, ref="-1")'),
        (". - b", "1 a c"),
        (".**2", "1 a b c a:b a:c b:c"),
        ("Sepal.Length + `two words` + âge", "1 Sepal.Length `two words` âge"),
        ("np.log(a) + factor(b) + I(c^2)", "1 log(a) C(b) I(c**2)"),
    ],
)
def test_terms_expand_as_in_r(right, expected):
    assert " ".join(terms(f"y ~ {right}", ["y", "a", "b", "c"])) == expected


@pytest.mark.parametrize(
    "text", ["-a**2", "2**a**2", "a - 1 - 2", "a / 2 * 3", "a**-1", "(a + 1) * -2", "1e-1*a + .5"]
)
def test_arithmetic_follows_python(text):
    assert parse_factor(f"I({text})").evaluate(lambda _: 3.0) == eval(text, {"a": 3.0})


@pytest.mark.parametrize("name", ["a b", "50%_a", "tick`mark", "1st", "", ".", "Intercept", "~"])
def test_any_name_can_be_quoted(name):
    assert parse_formula(f"y ~ {quote(name)}").variables == ("y", name)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("a + b", "needs an outcome"),
        ("y ~", "ends after"),
        ("y ~ two words", "backticks"),
        ("y ~ (a", r"needs '\)'"),
        ("y ~ lgo(a)", "Did you mean 'log'"),
        ("y ~ a**2", r"I\(a\*\*2\)"),
        ("y ~ a / b", r"I\(a / b\)"),
        ("y ~ 2*a", "interaction"),
        ("y ~ a + 2", "cannot be a term"),
        ("y ~ y + a", "both sides"),
        ("y + z ~ a", "one outcome"),
        ("y ~ log(C(a))", "inside a function"),
        ("y ~ log(s(a))", "inside a function"),
        ("y ~ s(center(a))", "inside a function"),
        ("y ~ I(a + center(2))", "uses no column"),
        ("s(y) ~ a", "one outcome"),
        ("y ~ poly(a)", "needs a degree"),
        ("y ~ poly(a, 11)", "from 1 to 10"),
        ("y ~ s(a, k=5)", "df=4"),
        ("y ~ poly(a, 2, raw=TRUE)", "second arguments"),
        ("y ~ I(2)", "uses no column"),
        ("y ~ __import__('os')", "no function"),
        ("y ~ I(a.sum())", "no function"),
        pytest.param("y ~ " + "(" * 5000 + "a", "nested", id="brackets"),
        pytest.param("y ~ " + "-" * 5000 + "a", "nested", id="signs"),
        pytest.param("y ~ " + "*".join(f"x{i}" for i in range(40)), "at most 12|5,000", id="wide"),
        (None, "must be text"),
    ],
)
def test_a_bad_formula_names_its_fault(formula, cause):
    with pytest.raises(InputError, match=cause):
        terms(formula)


def test_thousands_of_terms_need_no_recursion():
    assert len(terms("y ~ " + " + ".join(f"x{i}" for i in range(4000)))) == 4001


def test_random_text_parses_and_reads_back_or_is_refused():
    pieces = [*"abc+-*:/^().`~012 ", "**", "C(", "I(", "log(", "1e9", "²", "٣", "`a b`", "(a+b)"]
    pieces += ["s(a", "poly(a,2)", "C(a,", "'x')", ",", '"', "center("]
    draw, parsed = random.Random(0), 0
    for _ in range(20_000):
        text = "y~" + "".join(draw.choices(pieces, k=draw.randint(1, 7)))
        try:
            products, _ = parse_formula(text).expand(["a", "b"])
        except InputError:
            continue
        parsed += 1
        assert all(parse_factor(part.text) == part for term in products for part in term), text
    assert parsed > 500


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ a + (1|site)", "no random effects"),
        ("y ~ I(a > 3)", "no comparisons"),
        ("y ~ C(g, Treatment(2))", 'ref="a"'),
        ("survey.sav", "If that is the file"),
    ],
)
def test_a_habit_from_another_package_gets_its_own_hint(formula, hint):
    with pytest.raises(InputError, match=hint):
        parse_formula(formula)
