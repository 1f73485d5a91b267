"""--by on the commands that are run once for each group, and --sql on the regressions."""

import re

import numpy as np
import polars as pl
import pytest

import engines
import unioda

QUICK = ("--permutations=0", "--validate=none")
COMMANDS = {
    "cutpoints": ("--outcome=y", "--scores=x", "--weights=w"),
    "bands": ("--outcome=y", "--score=x", "--n-bands=2", *QUICK),
    "tree": ("--outcome=y", "--search=exact", "--depth=2", *QUICK),
    "regress": ("y ~ .",),
    "select": ("y ~ .", "--method=backward"),
}


@pytest.fixture
def frame(cli):
    random = np.random.default_rng(0)
    x = random.normal(size=120)
    frame = pl.DataFrame(
        {
            "y": np.digitize(x + random.normal(size=120), [0]),
            "x": pl.Series(x).scatter([3, 4, 50], None),
            "w": random.integers(0, 4, 120),
            "site": random.permutation(["north", "south", None] * 40).tolist(),
        }
    )
    frame.write_parquet("all.parquet")
    return frame


@pytest.mark.parametrize("command", COMMANDS)
def test_a_group_gets_the_result_of_its_rows_alone(cli, frame, command):
    groups = cli(command, "all.parquet", *COMMANDS[command], "--by=site", "--json").json
    assert [group.pop("group")["site"] for group in groups] == ["north", "south", None]
    for site, group in zip(["north", "south", None], groups, strict=True):
        frame.filter(pl.col("site").eq_missing(site)).drop("site").write_parquet("one.parquet")
        assert group == cli(command, "one.parquet", *COMMANDS[command], "--json").json


def test_a_group_is_a_subpopulation_of_the_design(cli, frame):
    frame = frame.with_columns(cluster=np.arange(120) // 3, stratum=np.arange(120) // 30)
    frame.write_parquet("all.parquet")
    design = {"clusters": "cluster", "strata": "stratum", "covariance": "survey"}
    flags = [f"--{name}={value}" for name, value in design.items()]
    cli("regress", "all.parquet", "y ~ x", "--by=site", *flags, "-o", "terms.parquet")
    errors = pl.read_parquet("terms.parquet").filter(site="north")["std_error"].to_list()
    is_north = frame["site"].eq_missing("north")
    domain = unioda.ols("y ~ x", frame, weights=is_north.cast(pl.Float64), **design)
    alone = unioda.ols("y ~ x", frame.filter(is_north), **design)
    assert errors == pytest.approx(domain.coefficients["std_error"].to_list())
    assert errors != pytest.approx(alone.coefficients["std_error"].to_list())


def test_each_group_is_validated_on_its_hold_out_rows(cli, frame):
    frame[:90].write_parquet("train.parquet")
    frame[90:].write_parquet("test.parquet")
    flags = "--outcome=y", "--attributes=x", "--search=exact", "--depth=1", "--permutations=0"
    north = cli("tree", "train.parquet", *flags, "--validate=test.parquet", "--by=site", "--json")
    held = frame[90:].filter(site="north")
    assert np.sum(north.json[0]["validation"]["confusion"]) == held.height


def test_a_group_that_is_refused_leaves_the_others(cli, frame):
    frame.with_columns(y=pl.when(site="north").then(0).otherwise("y")).write_csv("all.csv")
    command = ("cutpoints", "all.csv", "--outcome=y", "--scores=x", "--by=site")
    finished = cli(*command, "-o", "cuts.csv")
    assert "No result for site = north. The outcome 'y' has only one level" in finished.err
    assert re.findall("#### site = (.*)", finished.out) == ["south", "(missing)"]
    assert pl.read_csv("cuts.csv")["site"].to_list() == ["south", "south", None, None]
    assert "objective" in cli(*command, "--objective=best").refusal
    assert "--save does not apply to --by" in cli(*command, "--save=rule.json").refusal


def test_best_subsets_give_one_table_of_the_groups(cli, frame):
    rows = cli("select", "all.parquet", "y ~ .", "--by=site", "--json").json
    expected = unioda.best_subsets("y ~ x + w", frame.filter(site="south")).to_dicts()
    assert [row for row in rows if row.pop("site") == "south"] == expected


def test_too_many_groups_are_refused(cli):
    pl.DataFrame({"y": [0, 1] * 501, "x": range(1002)}).write_csv("rows.csv")
    assert "1,000 groups" in cli("regress", "rows.csv", "y ~ x", "--by=x").refusal


@pytest.mark.parametrize(
    "command",
    [
        ("regress", "--diagnostics"),
        ("regress", "--estimator=huber", "--resamples=0"),
        ("select", "--method=forward"),
        ("select", "--method=build-model"),
    ],
)
def test_a_regression_prints_sql_for_its_fitted_values(cli, frame, command):
    arguments = (command[0], "all.parquet", "y ~ x", *command[1:])
    values = engines.select("sqlite", cli(*arguments, "--sql=sqlite").out, frame)
    result = cli(*arguments, "--json").json
    intercept, slope = (row["estimate"] for row in result.get("regression", result)["coefficients"])
    assert values == pytest.approx((intercept + slope * frame["x"]).to_list())
