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
