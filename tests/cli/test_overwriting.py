"""No command and no call writes over its data, however the data is named."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import unioda

QUICK = ["--permutations", "0"]
WRITERS = {
    "predict": lambda data, target: ["predict", "m.json", data, "-o", target],
    "screen": lambda data, target: ["screen", data, "--outcome", "vote", *QUICK, "-o", target],
    "select": lambda data, target: ["select", data, "vote ~ age", "-o", target],
    "tree": lambda data, target: ["tree", data, "--outcome", "vote", *QUICK, "--save", target],
    "fit": lambda data, target: ["fit", data, "vote ~ age", *QUICK, "--save", target],
    "hold-out": lambda data, target: [
        *("oda", "a.csv", "--outcome", "vote", "--attribute", "age", *QUICK),
        *("--validate", data, "--save", target),
    ],
}


@pytest.fixture
def files(cli, anes96):
    """A folder with a linked partition. Returns a function that gives every file's content."""
    shutil.copy(anes96, "a.csv")
    rows = pl.read_csv("a.csv", columns=["vote", "age"], n_rows=200)
    for folder in "set", "far":
        os.mkdir(folder)
        rows.write_parquet(f"{folder}/a.parquet")
    rows.write_parquet("set/000000_0")
    os.symlink("../far", "set/linked")
    unioda.oda("age", "vote", data=rows, permutations=0).save("m.json")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize(
    ("data", "target"),
    [
        ("set", "set/a.parquet"),
        ("set", "set/000000_0"),
        ("set", "far/a.parquet"),
        ("set", "far/new.parquet"),
        ("set/*.parquet", "far/../set/a.parquet"),
        ("set/*.parquet", "set/new.parquet"),
        ("s*", "set/new.parquet"),
    ],
)
def test_a_command_neither_overwrites_nor_adds_to_its_data(cli, files, command, data, target):
    before = files()
    assert "overwrite" in cli(*WRITERS[command](data, target)).refusal
    assert files() == before


@pytest.mark.parametrize(
    ("command", "data", "target"),
    [
        ("predict", "set", "set/predictions.csv"),
        ("predict", "set/a*.parquet", "set/predictions.parquet"),
        ("hold-out", "set/*.parquet", "set/model.json"),
    ],
)
def test_output_that_will_not_be_read_as_data_may_lie_beside_it(cli, files, command, data, target):
    for _ in range(2):
        assert cli(*WRITERS[command](data, target)).code == 0


def test_a_python_call_does_not_overwrite_what_was_read(files):
    before = files()
    adults = unioda.read("a.csv").filter(pl.col("age") > 20)
    result = unioda.oda("age", "vote", data=adults, validate="set", permutations=0)
    for write, target in (result.report, "a.csv"), (result.save, "far/a.parquet"):
        with pytest.raises(unioda.InputError, match="read as data"):
            write(target)
    assert files() == before


def test_a_report_that_was_read_back_may_be_written_again(files):
    for formula, terms in ("vote ~ age", 2), ("vote ~ age + educ", 3):
        unioda.ols(formula, "a.csv").report("table.csv")
        assert unioda.read("table.csv").height == terms
