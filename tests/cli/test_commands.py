import io
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import unioda
from unioda.cli import commands

FORMULA = "PID ~ selfLR + ClinLR + DoleLR + age + educ + income"
FEW = {"permutations": 99, "validate": 5}
QUICK = ("--permutations", "99", "--validate", "5")


def plain(result):
    return json.loads(json.dumps(result.to_dict()))


def test_the_program_prints_the_analysis_without_heavy_imports(anes96):
    command = [sys.executable, "-X", "importtime", "-m", "unioda", "fit", anes96, FORMULA]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "24.92" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "polars" in imported
    assert imported.isdisjoint({"scipy", "pandas", "matplotlib", "sklearn"})


def test_fit_passes_its_options_on(cli, anes96):
    options = "--missing PID=3 --missing age=-9,36 --weights TVnews --objective mae --seed 4"
    expected = unioda.fit(
        FORMULA,
        anes96,
        missing={"PID": [3], "age": [-9, 36]},
        weights="TVnews",
        objective="mae",
        seed=4,
        permutations=99,
        validate=5,
    )
    assert cli("fit", anes96, FORMULA, *options.split(), *QUICK, "--json").json == plain(expected)


def test_text_levels_and_reading_options_reach_the_fit_and_the_hold_out(cli):
    rows = "".join(f"{x}.000;{y}\n" for x, y in enumerate(["нет", "да, но", "да"] * 4, 1))
    Path("a.csv").write_bytes(f"x;y\n{rows}".encode("cp1251"))
    Path("b.csv").write_bytes(f"x;y\n{rows.replace('.000', '.001')}".encode("cp1251"))
    options = ["--encoding", "cp1251", "--decimal", ",", "--levels", 'нет,"да, но",да']
    result = cli("fit", "a.csv", "y ~ x", *options, "--validate", "b.csv", "--json").json
    assert result["training"]["levels"] == ["нет", "да, но", "да"]
    assert result["validation"]["confusion"] == result["training"]["confusion"]


def test_a_saved_model_predicts_a_row_for_each_row(cli, anes96):
    fitted = cli(
        "fit", anes96, "PID ~ selfLR + age", *QUICK, "--save", "m.json", "--report", "r.md"
    )
    assert fitted.code == 0
    assert "selfLR" in Path("r.md").read_text()
    Path("new.csv").write_text("id,selfLR,age\n007,1,30\n=1+1,,30\n9,7,30\n")
    model = unioda.load("m.json")
    done = cli("predict", "m.json", "new.csv", "--keep", "id", "--scores")
    table = pl.read_csv(io.StringIO(done.out))
    assert table["id"].to_list() == ["007", "'=1+1", "9"]
    assert table["predicted"].to_list() == model.predict("new.csv").to_list() == [0, None, 6]
    assert table["score"].null_count() == 1
    assert "1 of 3 rows" in done.err


def test_oda_passes_its_options_on(cli, anes96):
    named = ("--outcome", "vote", "--attribute", "educ", *QUICK, "--json")
    options = {"data": anes96, "permutations": 99, "validate": 5}
    for flags, more in (
        (["--categorical"], {"categorical": True}),
        (["--direction", "1,0"], {"direction": [1, 0]}),
    ):
        expected = unioda.oda("educ", "vote", **options, **more)
        assert cli("oda", anes96, *named, *flags).json == plain(expected)


def test_screen_writes_one_table_in_every_format(cli, anes96):
    expected = unioda.screen(anes96, "vote", ["age", "PID"], permutations=99)
    command = ("screen", anes96, "--outcome", "vote", "--attributes", "age,PID", *QUICK[:2])
    for name, read in (
        ("a.csv", pl.read_csv),
        ("a.parquet", pl.read_parquet),
        ("a.json", pl.read_json),
    ):
        assert cli(*command, "-o", name)[:2] == (0, "")
        assert read(name)["attribute", "ess"].equals(expected["attribute", "ess"])
    assert cli(*command, "--json").json == expected.to_dicts()


def test_a_terminal_gets_a_table_and_a_pipe_gets_csv(cli, anes96, monkeypatch):
    command = ("screen", anes96, "--outcome", "vote", "--by", "educ", "--adjust", "none", *QUICK)
    assert cli(*command).out.startswith("educ,attribute,")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = cli(*command).out.splitlines()
    assert any("selfLR" in line for line in lines)
    assert max(map(len, lines)) <= 80


def test_regress_chooses_the_estimator(cli, anes96):
    command = ("regress", anes96, "income ~ age", "--json")
    assert cli(*command).json == plain(unioda.ols("income ~ age", anes96))
    expected = unioda.robust("income ~ age", anes96, estimator="huber")
    assert cli(*command, "--estimator", "huber").json == plain(expected)


def test_select_chooses_the_method(cli, anes96):
    subsets = unioda.best_subsets(FORMULA, anes96, max_size=2, force=["age"])
    command = ("select", anes96, FORMULA, "--json")
    assert cli(*command, "--max-size", "2", "--force", "age").json == subsets.to_dicts()
    backward = unioda.stepwise(FORMULA, anes96, direction="backward", criterion="bic")
    assert cli(*command, "--method", "backward", "--criterion", "bic").json == plain(backward)
    assert cli(*command, "--method", "build-model").json == plain(
        unioda.build_model(FORMULA, anes96)
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "a.csv", "PID ~ agee"], "Did you mean 'age'"),
        (["fit", "absent.csv", "PID ~ age"], "no such file"),
        (["fit", "a.csv", "PID ~ `a\nb\x1b[31m`"], "no column"),
        (["fit", "a.csv"], "FORMULA"),
        (["fit", "a.csv", "PID ~ age", "--permutation", "5"], "--permutations"),
        (["fit", "a.csv", "PID ~ age", "--permutations", "many"], "permutations"),
        (["fit", "a.csv", "PID ~ age", "--validate", "lo"], "auto, loo"),
        (["fit", "a.csv", "PID ~ age", "--missing", "9", "--missing", "age=9"], "every --missing"),
        (["fit", "a.csv", "PID ~ age", "--report", "r.doc"], ".html"),
        (["fit", "a.csv", "PID ~ age", "--save", "nowhere/m.json"], "folder"),
        (["fit", "a.csv", "PID ~ age", "--save", "./a.csv"], "overwrite"),
        (["fit", "a.csv", "PID ~ age", "--save", "r.txt", "--report", "r.txt"], "overwrite"),
        (["regress", "a.csv", "PID ~ age", "--report", "link.csv"], "overwrite"),
        (["regress", "a.csv", "PID ~ age", "--trim", "0.1"], "--trim"),
        (["select", "a.csv", "PID ~ .", "-o", "a.csv"], "overwrite"),
        (["select", "a.csv", "PID ~ .", "--method", "stepwize"], "stepwise"),
        (["predict", "a.csv", "a.csv"], "not a saved model"),
        (["fitt"], "fit"),
    ],
)
def test_bad_input_is_one_line_and_leaves_the_files_alone(cli, anes96, arguments, cause):
    os.link(shutil.copy(anes96, "a.csv"), "link.csv")
    line = cli(*arguments).refusal
    assert cause in line
    assert "\x1b" not in line
    assert sorted(os.listdir()) == ["a.csv", "link.csv"]
    assert Path("a.csv").read_bytes() == anes96.read_bytes()


@pytest.mark.parametrize("name", [command.__name__ for command in commands.ALL])
def test_help_shows_an_example(cli, name):
    done = cli(name, "--help")
    assert done.code == 0
    assert f"unioda {name} " in done.out.partition("For example")[2]


def test_the_version_is_the_packages(cli):
    assert cli("--version").out.strip() == unioda.__version__


def test_words_left_over_bring_a_hint_on_quotes_and_commas(cli, anes96):
    assert "in quotes" in cli("fit", anes96, "PID", "~", "age").refusal
    assert "commas" in cli("fit", anes96, FORMULA, "--missing", "98", "99").refusal


def test_fit_takes_a_covariance_and_screen_takes_samples(cli, anes96):
    bare = ("--permutations", "0", "--validate", "none", "--json")
    fitted = cli("fit", anes96, "PID ~ age", "--covariance", "HC3", *bare).json
    assert fitted["regression"]["covariance"] == "HC3"
    unioda.read(anes96).with_columns(older=pl.col("age") // 50).write_csv("ages.csv")
    roles = ("--outcome", "vote", "--attributes", "income", "--samples", "older")
    alone = unioda.oda("income", "vote", data="ages.csv", samples="older", permutations=0)
    assert cli("screen", "ages.csv", *roles, *bare).json[0]["cutpoints"] == [*alone.rule.cutpoints]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--missing --json", "needs a value before --json"),
        ("--levels --json", "needs a value before --json"),
        ("--seed 1.5", "--seed must be a whole number"),
        ("--stop-after 2.5", "--stop-after must be a whole number"),
        ("--stop-after 0", "--stop-after must be"),
        ("--objective kapa", "--objective kapa is not known"),
    ],
)
def test_a_bad_value_names_its_flag(cli, anes96, options, cause):
    assert cause in cli("fit", anes96, FORMULA, *options.split()).refusal


def test_a_remedy_is_given_in_flags_that_work(cli):
    Path("a.csv").write_text("y,x,levels=\n" + "1,1,a\n2,2,b\n2,3,a\n" * 4 + "1,99,b\n")
    refusal = cli("regress", "a.csv", "y ~ x").refusal
    assert "pass --missing 99; if it is real, say so with --missing x=" in refusal
    assert cli("regress", "a.csv", "y ~ x", "--missing", "99", "--json").json["n"] == 12
    assert cli("regress", "a.csv", "y ~ x", "--missing", "x=", "--json").json["n"] == 13
    refusal = cli("fit", "a.csv", "`levels=` ~ y").refusal
    assert "The outcome 'levels='" in refusal
    assert refusal.endswith("in --levels.\n")


PROGRAM = [sys.executable, "-m", "unioda"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(("target", "cause"), [(">/dev/full", "No space"), (">&-", "is closed")])
def test_output_that_cannot_be_written_is_one_line(anes96, target, cause):
    command = ["sh", "-c", f'"$@" {target}', "sh", *PROGRAM, "regress", anes96, "PID ~ age"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_a_pipe_gets_utf8_whatever_the_code_page(tmp_path):
    (path := tmp_path / "a.csv").write_text("y,Łódź\n1,1\n2,3\n4,4\n3,2\n", "utf-8")
    settings = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*PROGRAM, "regress", path, "y ~ ."], capture_output=True, env=settings)
    assert "Łódź" in done.stdout.decode()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(
    ("command", "call"),
    [
        (["fit", "PID ~ selfLR", *QUICK], partial(unioda.fit, "PID ~ selfLR", **FEW)),
        (["regress", "PID ~ selfLR"], partial(unioda.ols, "PID ~ selfLR")),
        (
            ["oda", "--outcome", "PID", "--attribute", "age", "--direction", "monotone", *QUICK],
            partial(unioda.oda, "age", "PID", direction="monotone", **FEW),
        ),
        (
            ["evaluate", "--outcome", "vote", "--predicted", "selfLR", "--cutpoints", "4.5"],
            partial(unioda.evaluate, "vote", "selfLR", cutpoints=[4.5]),
        ),
    ],
)
def test_clusters_and_strata_reach_each_call(cli, anes96, command, call):
    design = ["--clusters", "income", "--strata", "educ", "--json"]
    expected = plain(call(data=anes96, clusters="income", strata="educ"))
    assert cli(command[0], anes96, *command[1:], *design).json == expected
    assert expected != plain(call(data=anes96))


def test_diagnostics_and_the_bootstrap_follow_the_fit(cli, anes96):
    further = ["--diagnostics", "--bootstrap", "50", "--seed", "3"]
    model = unioda.fit(FORMULA, anes96, seed=3, **FEW)
    found = cli("fit", anes96, FORMULA, *QUICK, *further, "--json").json
    assert found.pop("bootstrap") == plain(model.bootstrap(50, seed=3))
    assert found.pop("diagnostics") == plain(model.regression.diagnostics())
    assert found == plain(model)
    done = cli("fit", anes96, FORMULA, *QUICK, *further, "--report", "r.xlsx")
    assert str(model.regression.diagnostics()).strip() in done.out
    assert Path("r.xlsx").read_bytes().startswith(b"PK")
    assert "least squares" in cli("fit", anes96, FORMULA, "--estimator", "mm", *further).refusal


@pytest.mark.parametrize("command", ["regress", "fit"])
def test_unusual_rows_are_named_by_the_users_column(cli, command):
    rows = [f"case{n},{n // 8},{n}" for n in range(32)]
    Path("a.csv").write_text("\n".join(["name,y,x", *rows, "Zelda,0,70"]))
    assert "Zelda" in cli(command, "a.csv", "y ~ .", "--id", "name", "--diagnostics").out


@pytest.mark.parametrize("estimator", ["ordinal", "flexible"])
def test_other_estimators_are_saved_and_give_chances(cli, anes96, estimator):
    options = ["--estimator", estimator, "--permutations", "0", "--validate", "none"]
    assert cli("fit", anes96, "PID ~ selfLR + age", *options, "--save", "m.json").code == 0
    model = unioda.fit(
        "PID ~ selfLR + age", anes96, estimator=estimator, permutations=0, validate=None
    )
    table = pl.DataFrame(cli("predict", "m.json", anes96, "--probabilities", "--json").json)
    assert table["predicted"].to_list() == model.predict(anes96).to_list()
    assert table["p_6"].to_list() == pytest.approx(model.predict_proba(anes96)["6"].to_list())


@pytest.mark.parametrize("kind", ["oda", "tree", "rule"])
def test_any_saved_result_predicts(cli, anes96, kind):
    if kind == "rule":
        unioda.cutpoints("selfLR", "vote", data=anes96, missing={"selfLR": [4]}).save("m.json")
    else:
        attribute = "--attribute" if kind == "oda" else "--attributes"
        options = ["--outcome", "vote", attribute, "selfLR", "--missing", "selfLR=4", *QUICK]
        assert cli(kind, anes96, *options, "--save", "m.json").code == 0
    Path("new.csv").write_text("id,selfLR\na,1\nb,7\n")
    assert cli("predict", "m.json", "new.csv", "--keep", "id").out == "id,predicted\na,0\nb,1\n"
    assert "--scores needs" in cli("predict", "m.json", "new.csv", "--scores").refusal


def test_an_unseen_category_may_go_unpredicted(cli, anes96):
    cli("fit", anes96, "PID ~ selfLR + C(educ)", *QUICK, "--save", "m.json")
    Path("new.csv").write_text("selfLR,educ\n7,3\n7,20\n")
    assert "never saw" in cli("predict", "m.json", "new.csv").refusal
    rows = cli("predict", "m.json", "new.csv", "--unseen", "null", "--json").json
    assert rows == [{"predicted": 6}, {"predicted": None}]


def test_cutpoints_gives_the_rule_of_the_python_call_and_saves_it(cli, anes96):
    flags = ("--outcome", "educ", "--scores", "income", "--objective", "kappa", "--smooth")
    rule = unioda.cutpoints("income", "educ", data=anes96, objective="kappa", smooth=True)
    assert cli("cutpoints", anes96, *flags, "--json", "--save", "rule.json").json == plain(rule)
    predicted = [row["predicted"] for row in cli("predict", "rule.json", anes96, "--json").json]
    assert predicted == rule.predict(unioda.read(anes96)["income"]).to_list()


@pytest.mark.parametrize(
    "command",
    [
        ("fit", FORMULA, *QUICK),
        ("cutpoints", "--outcome=vote", "--scores=selfLR"),
        ("oda", "--outcome=vote", "--attribute=age", *QUICK),
        ("tree", "--outcome=vote", "--attributes=selfLR,age", "--depth=2", *QUICK),
    ],
)
def test_sql_is_printed_alone(cli, anes96, command):
    command = (command[0], anes96, *command[1:], "--sql", "sqlite")
    printed = cli(*command, "--save", "model.json").out
    assert printed == unioda.load("model.json").to_sql("sqlite") + "\n"
    assert printed == cli("sql", "model.json", "--dialect", "sqlite").out
    assert "--sql and --json" in cli(*command, "--json").refusal


def test_sql_on_a_terminal_cannot_move_the_cursor(cli, monkeypatch):
    unioda.cutpoints([1, 2], ["a", "b\x1b[2J"], levels=["a", "b\x1b[2J"]).save("rule.json")
    assert "\x1b" in cli("sql", "rule.json", "--dialect", "duckdb").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in cli("sql", "rule.json", "--dialect", "duckdb").out


def test_by_gives_a_row_for_each_group(cli, anes96, monkeypatch):
    fit = ("fit", anes96, "PID ~ selfLR", "--by", "vote", *QUICK)
    assert cli(*fit, "--json").json == unioda.fit_many(fit[2], anes96, by="vote", **FEW).to_dicts()
    oda = ("oda", anes96, "--outcome=PID", "--attribute=educ", "--categorical", "--by=vote", *QUICK)
    expected = unioda.screen(anes96, "PID", "educ", by="vote", categorical=True, **FEW)
    assert cli(*oda, "--json").json == expected.to_dicts()
    assert cli(*fit, "-o", "groups.csv").out == ""
    assert pl.read_csv("groups.csv")["vote"].to_list() == [0, 1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert cli(*fit).out.count("PID ~ selfLR") == 2


def test_flags_for_one_model_and_for_groups_do_not_mix(cli, anes96):
    fit = ("fit", anes96, FORMULA)
    for flag in "--save=m.json", "--report=m.md", "--sql=duckdb", "--bootstrap=9", "--id=age":
        refusal = cli(*fit, "--by=vote", flag).refusal
        assert f"{flag.partition('=')[0]} does not apply to --by" in refusal
    assert "without --by" in cli(*fit, "-o", "groups.csv").refusal
