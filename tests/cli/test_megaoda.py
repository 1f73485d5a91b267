import contextlib
import math
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import unioda
from unioda.cli.megaoda.program import Settings, parse_program

FOLDERS = [
    "gully_erosion",
    "iris",
    "migraine",
    "myeloma",
    "myeloma_tree",
    "protein_type",
    "refugee_act",
]


def sections(report):
    """What MegaODA printed for each attribute."""
    for part in re.split(r"\nAttribute: +", report)[1:]:
        training, _, held_out = part.partition("Results of leave-one-out")
        yield part.split()[0], training, held_out


def figure(text, label):
    return float(re.search(re.escape(label) + r" +(\S+?)%?\s", text)[1])


def confusion(text):
    rows = re.findall(r"\d\|((?: *\d+ *\|)+)", text)
    return [[int(cell) for cell in row.split("|")[:-1]] for row in rows]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_command_file_runs_unedited_and_agrees_with_its_report(cli, reference, name):
    folder = Path(shutil.copytree(reference / "oda" / "pgm" / name, name))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (program,) = (path for path in before if path.suffix.lower() == ".pgm")
    report = folder / re.search(r"OUTPUT (\S+);", program.read_text())[1]
    results = cli("run", program, "--json").json
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    for ours, (attribute, training, held_out) in zip(
        results, sections(report.read_text()), strict=True
    ):
        assert (ours["attribute"], ours["n"]) == (attribute, figure(training, "Obs:"))
        assert ours["excluded"] + ours["dropped"] == figure(training, "Missing:") + figure(
            training, "Excluded:"
        )
        rule = ours["rule"]
        classes = [int(word) for word in re.findall(r"THEN \w+ = (\d+)", training)]
        if "Categorical: ON" in training:
            assert classes == list(rule["mapping"].values())
        else:
            cuts = [float(word) for word in re.findall(r"<= (\S+) THEN", training)]
            assert (rule["cutpoints"], rule["classes"]) == (pytest.approx(cuts), classes)
        # The one known difference: MegaODA's leave-one-out table for this attribute.
        differs = (name, attribute) == ("myeloma", "V6")
        for text, table in [(training, ours["training"]), (held_out, ours["validation"])][
            : 2 - differs
        ]:
            assert (table["cases"] or table["confusion"]) == confusion(text)
            label = "Effect strength wtd PAC" if table["cases"] else "Effect strength PAC"
            assert table["ess"] == pytest.approx(figure(text, label), abs=0.0051)
        if (
            len(classes) == 2
            and not differs
            and (fisher := re.search(r"table  p = (\S+)", held_out))
        ):
            expected = pytest.approx(float(fisher[1]), abs=1e-6)
            assert ours["uncalibrated_loo_fisher_p"] == expected
        p, theirs = ours["significance"]["p_value"], figure(training, "Estimated p:")
        assert abs(p - theirs) <= 4 * math.sqrt(2 * p * (1 - p) / 25_000) + 1e-4


DRAW = np.random.default_rng(0)
CLASS, SAMPLE, WEIGHT = DRAW.integers(1, 3, (3, 60))
SCORE = DRAW.integers(0, 6, 60) + CLASS
ROWS = "\r\n".join(
    " ".join(map(str, row)) for row in zip(CLASS, SCORE, SAMPLE, WEIGHT, strict=True)
)
START = "open DATA.txt;\nvars c s v1 to v2;\nclass c; attr s;\n"


@pytest.fixture
def run(cli):
    def run(program, *flags):
        Path("Data.TXT").write_text(ROWS)
        Path("a.pgm").write_text(program)
        return cli("run", "a.pgm", *flags)

    return run


@pytest.mark.parametrize(
    ("statements", "options"),
    [
        ("", {}),
        ("DIR > 1 2;", {"direction": [2, 1]}),
        ("CAT s;", {"categorical": True, "degenerate": True}),
        (
            "PRIORS OFF; DEGEN ON; RET v2;",
            {"objective": "accuracy", "degenerate": True, "weights": WEIGHT},
        ),
        ("WEIGHT v2; LOO;", {"objective": "return", "weights": WEIGHT, "validate": "loo"}),
        ("MISS s v1 (3); MISSING v1 (1);", {"missing": {"attribute": [3]}}),
        ("MISSING s (3) s (4);", {"missing": {"attribute": [3, 4]}}),
        ("MISSING ALL (3); MISSING s (4);", {"missing": {"attribute": [3, 4]}}),
        ("GEN v1; MC ITER 200; SEED 7;", {"samples": SAMPLE, "permutations": 200, "seed": 7}),
        ("IN s >= 3; EX v1 <> 1;", {"counts": (SCORE >= 3) & (SAMPLE == 1)}),
        ("LOO; WEIGHT v2; LOO OFF; WEIGHT OFF; PRI MAXSENS; SEC DEFAULT;", {}),
    ],
)
def test_statements_mean_what_the_python_options_do(run, statements, options):
    (ours,) = run(f"{START}{statements} GO;", "--json").json
    expected = unioda.oda(SCORE, CLASS, **{"permutations": 0, "validate": None} | options)
    assert (ours["n"], ours["training"]["confusion"]) == (
        expected.n,
        expected.training.confusion.tolist(),
    )
    assert (ours["validation"] or {}).get("ess") == getattr(expected.validation, "ess", None)
    assert (ours["significance"] or {}).get("p_value") == getattr(
        expected.significance, "p_value", None
    )


def test_a_table_of_counts_can_stand_in_the_file(run):
    program = "OPEN DATA; CAT ON; TABLE 2; CLASS COL; DIR < 1 2;\nDATA;\n30 10\n5, 20\nEND;\nGO;"
    (result,) = run(program, "--json").json
    assert (result["n"], result["training"]["confusion"]) == (65, [[30, 5], [10, 20]])


def test_an_infinite_category_fits_in_json(run):
    program = "VARS c s; CLASS c; ATTR s; CAT s; DATA;\n1 0\n2 Inf\n1 NA\nEND; GO;"
    (result,) = run(program, "--json").json
    assert (result["rule"]["mapping"], result["dropped"]) == ({"0": 1, "inf": 2}, 1)


def test_settings_last_from_one_go_to_the_next_until_reset(run):
    program = (
        f"{START} LOO; GO; HOLD data.txt; MC ITER 99 SIDAK 3; GO; RESET; {START} GO; QUIT; what;"
    )
    first, second, third = run(program, "--json").json
    assert first["validation"] == second["validation"] != third["validation"]
    assert second["holdout"] is None
    assert "HOLDOUT names the training rows" in second["notes"][-1]
    assert second["sidak_p"] == pytest.approx(1 - (1 - second["significance"]["p_value"]) ** 3)
    assert "uncalibrated" in run(program).out


def test_a_hold_out_file_is_classified_by_the_training_rule(run):
    Path("new.txt").write_text("1 -50 1 1\n2 -50 1 1\n2 50 1 1\n2 60 1 1\n")
    (result,) = run(f"{START} DIR < 1 2; HOLDOUT new.txt; GO;", "--json").json
    assert result["holdout"]["confusion"] == [[1, 0], [1, 2]]


def test_output_replaces_only_its_own_reports(run):
    done = run(f"{START} OUTPUT r.out; GO;")
    once = Path("r.out").read_text()
    assert once.endswith(done.out)
    run(f"{START} OUTPUT R.OUT; GO;")
    assert Path("r.out").read_text() == once
    run(f"{START} OUTPUT r.out APPEND; GO;")
    assert Path("r.out").read_text().count(done.out) == 2
    Path("r.out").write_text("an old report")
    assert "left as it is" in run(f"{START} OUTPUT r.out; GO;").err
    assert Path("r.out").read_text() == "an old report"


def test_one_bad_attribute_does_not_cost_the_others(run):
    done = run(f"{START} ATTR v1 s; IN v1 = 1; GO;")
    assert (done.code, "C from S" in done.out, "1 of 2 analyses" in done.err) == (2, True, True)


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("GO;\n\nREPORT r;", "line 6, REPORT: this is not supported"),
        ("PRIMARY RANDOM; GO;", "line 4, PRIMARY: 'RANDOM' is not supported"),
        ("MCARLO ITER 10 ADJUST; GO;", "ADJUST is not supported"),
        ("EX s=1 v1=2; GO;", "one condition"),
        ("LOO\nGO;", "line 4, LOO"),
        ("LOO;", "no GO"),
        ("ATTR v3; GO;", "V3 is not in VARS"),
        ("VARS v1 TO v999999999;", "limit"),
        ("VARS c s v1; GO;", "4 values on line 1, not 3"),
        ("OPEN other.txt; GO;", "Cannot read"),
        ("DATA;\n1 2 3 4\n1 2 x 4\nEND; GO;", "'x' on line 6"),
        ("OUTPUT data.txt; GO;", "overwrite"),
        ("OUTPUT A.PGM; GO;", "overwrite"),
        ("OUTPUT ..\\r.out; GO;", "outside"),
    ],
)
def test_a_bad_statement_is_refused_before_anything_runs(run, statements, cause):
    assert cause in run(START + statements).refusal


def test_a_scrambled_program_is_parsed_or_refused():
    program = f"{START} MISSING ALL (-9); EX v1=1; DIR < 1 2; MC ITER 9 STOP 9; CAT s TO v1; GO;"
    words = [*re.findall(r"\w+|\S", program), "TABLE", "DATA", "END", "OFF", "OUTPUT", "²", "\0"]
    draw, parsed = random.Random(0), 0
    for _ in range(5_000):
        tokens = re.findall(r"[\w.-]+|\S", program)
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(tokens))
            tokens[at : at + draw.randint(0, 2)] = draw.choices(words, k=draw.randint(0, 2))
        with contextlib.suppress(unioda.InputError):
            parsed += bool(parse_program(" ".join(tokens), Settings))
    assert 100 < parsed < 4_000
