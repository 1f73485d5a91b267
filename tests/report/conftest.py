import numpy as np
import polars as pl
import pytest

import unioda


@pytest.fixture(scope="package")
def survey(anes96):
    return pl.read_csv(anes96)


@pytest.fixture(scope="package")
def model(survey):
    formula = "PID ~ selfLR + ClinLR + DoleLR + age + educ + income"
    return unioda.fit(formula, survey, permutations=999)


@pytest.fixture(scope="package")
def hostile(survey):
    """A model whose levels and column names are markup in one format or another."""
    levels = ["<script>", "=1+1", "[bold]", "$x$", "50%_a", "\x1b[2J", r"$\broken{$"]
    outcome = pl.col("PID").replace_strict(range(7), levels, return_dtype=pl.Enum(levels))
    data = survey.select(outcome.alias("<img src=x>"), pl.col("selfLR").alias("$a_$"), "age")
    return unioda.fit("`<img src=x>` ~ `$a_$` * age", data, permutations=19, validate=2)


@pytest.fixture(scope="package")
def weighted(survey):
    """A model with long level names and the weights of a national survey."""
    sides = ["Strong Democrat", "Weak Democrat", "Independent, leaning Democrat", "Independent"]
    sides += ["Independent, leaning Republican", "Weak Republican", "Strong Republican"]
    data = survey.with_columns(
        party=pl.col("PID").replace_strict(range(7), sides, return_dtype=pl.Enum(sides)),
        weight=np.random.default_rng(0).lognormal(12, 0.5, len(survey)),
    ).rename({"selfLR": "left-right self-placement"})
    formula = "party ~ `left-right self-placement` + ClinLR + DoleLR + age + I(age**2) + C(educ)"
    return unioda.fit(formula, data, weights="weight", permutations=99, validate=3)


@pytest.fixture(scope="package")
def awkward(survey, weighted, hostile):
    """Results whose tables are wide, long or full of long words."""
    names = [f"WWW_{'a_very_long_name_' * (level % 5)}{level}" for level in range(45)]
    levels = pl.Series(names * 2, dtype=pl.Enum(names))
    return {
        "weighted": weighted,
        "hostile": hostile,
        "wide": unioda.evaluate(
            survey["income"], survey["income"].reverse(), weights=survey["age"]
        ),
        "long": unioda.evaluate(levels, levels.reverse()),
        "prose": weighted.regression.diagnostics(),
    }
