import json
import shutil

import numpy as np
import polars as pl
import pytest

import unioda
from unioda.resample import budget

RUNS = ["demo_1", "demo_8", "myeloma_1", "myeloma_30", "myeloma_56"]
STAGES = ["unpruned", "pruned", "enumerated"]
START = "OPEN rows.txt;\nVARS Y A B; CLASS Y; ATTRIBUTE A B;\n"


@pytest.fixture(autouse=True)
def _quick_validation(monkeypatch):
    monkeypatch.setattr(budget, "VALIDATION_BUDGET", 0)


def splits(node, attributes, number=1):
    """Each split as CTA lists it."""
    if node["split"] is None:
        return []
    branches = node["branches"]
    own = {
        "node": number,
        "attribute": attributes[node["split"]["attribute"]]["name"],
        "cut": node["split"]["cut"],
        "sizes": [sum(branch["cases"]) for branch in branches],
        "correct": [branch["cases"][branch["level"]] for branch in branches],
    }
    below = [
        one for side in (0, 1) for one in splits(branches[side], attributes, 2 * number + side)
    ]
    return sorted([own, *below], key=lambda split: split["node"])


@pytest.mark.parametrize("name", RUNS)
def test_ctas_own_runs_give_its_trees(cli, reference, tmp_path, name):
    cases = json.loads((reference / "cta" / "cases.json").read_text())
    case = next(case for case in cases if case["name"] == name)
    folder = shutil.copytree(reference / "cta" / name, tmp_path / name)
    (found,) = cli("run", folder / "cta.pgm", "--json").json
    structure, differing = found["structure"], []
    for stage, root in zip(STAGES, structure["stages"], strict=True):
        printed = (case["expected"][stage] or {"nodes": []})["nodes"]
        keys = ("node", "attribute", "cut", "sizes", "correct")
        expected = [{key: node[key] for key in keys} for node in printed]
        differing += [stage] * (splits(root, structure["attributes"]) != expected)
    # CTA rejects one attribute whose p is 0.043, which the documentation explains.
    assert set(differing) <= set(case.get("known_mismatch", []))
    if final := case["expected"]["enumerated"]:
        assert (found["training"]["cases"] or found["training"]["confusion"]) == final["confusion"]
        assert found["training"]["d"] == pytest.approx(final["derived"]["d"], abs=0.01)
        nodes = {node["node"]: node for node in found["nodes"]}
        for node in final["nodes"]:
            assert nodes[node["node"]]["ess"] == pytest.approx(node["ess"], abs=0.005)
            assert nodes[node["node"]]["p_value"] == pytest.approx(node["p"], abs=0.01)
    if name == "myeloma_1":
        assert [member["min_size"] for member in found["family"]] == [1, 30]


@pytest.fixture
def rows(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(6, size=(150, 2))
    table = np.column_stack([x.sum(axis=1) + random.normal(size=150) > 5, x])
    np.savetxt(tmp_path / "rows.txt", table, "%d")
    return pl.DataFrame(table, schema=["Y", "A", "B"])


def run(cli, tmp_path, statements, *flags):
    (tmp_path / "tree.pgm").write_text(f"{START}{statements}\nGO;")
    return cli("run", "tree.pgm", *flags)


@pytest.mark.parametrize(
    ("statements", "options", "rules"),
    [
        ("MINDENOM 20;", {"min_size": 20}, {}),
        ("MAXLEVEL 1; FORCENODE 1 B;", {"depth": 1}, {"force": {1: "B"}}),
        ("FORCENODE B 1; SKIPNODE 2;", {}, {"force": {1: "B"}, "skip": [2]}),
        ("MC ITER 500 CUTOFF .00001 STOP 99.9; LOO .01;", {"alpha": 1e-5}, {"loo": 0.01}),
        (
            "PRIORS OFF; PRUNE .05 NOPRIORS; ENUMERATE ROOT MINOBS 9;",
            {"objective": "accuracy"},
            {"prune": 0.05, "enumerate": True},
        ),
        ("MAXLEVEL 2; DIR < 1 0;", {}, {"direction": [1, 0]}),
    ],
)
def test_statements_become_options(cli, tmp_path, rows, statements, options, rules):
    rules = {"loo": None, "prune": None, "enumerate": False} | rules
    expected = unioda.tree(rows, "Y", search="cta", search_options=rules, validate=None, **options)
    assert run(cli, tmp_path, statements, "--json").json[0]["nodes"] == expected.nodes.to_dicts()


def test_the_output_file_has_each_stage_and_marks_the_p_values(cli, tmp_path, rows):
    finished = run(cli, tmp_path, "OUTPUT out.txt; PRUNE 0.05; ENUMERATE;")
    written = (tmp_path / "out.txt").read_text()
    assert finished.out.strip() in written
    assert all(
        words in written for words in ("unpruned tree", "pruned tree", "Unadjusted p", "Held out")
    )


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        ("USEFISHER;", "line 3, USEFISHER: this is not supported"),
        ("MINDENOM 2;\nHOLDOUT rows.txt;", "line 4, HOLDOUT: this is not supported"),
        ("MC CUTOFF .05 SIDAK 3;", "line 3, MC: its option SIDAK"),
        ("ENUMERATE;", "line 4, GO: ENUMERATE needs PRUNE"),
        ("PRUNE 5;", "line 3, PRUNE: 5 is not a level"),
        ("FORCENODE 1 Z;", "FORCENODE names Z"),
        ("SKIPNODE 0;", "line 3, SKIPNODE: it counts from 1"),
    ],
)
def test_a_bad_statement_is_refused_by_name_and_line(cli, tmp_path, rows, statements, words):
    assert words in run(cli, tmp_path, statements).refusal


def test_the_tree_command_finds_and_saves_the_tree_of_the_call(cli, anes96, tmp_path):
    options = ("--attributes", "selfLR,ClinLR", "--search", "exact", "--depth", 2, "--validate", 3)
    found = cli("tree", anes96, "--outcome", "vote", *options, "--save", "tree.json", "--json").json
    expected = unioda.tree(
        anes96, "vote", ["selfLR", "ClinLR"], search="exact", depth=2, validate=3
    )
    assert found["nodes"] == expected.nodes.to_dicts()
    assert unioda.load(tmp_path / "tree.json").predict(anes96).equals(expected.predict(anes96))


def test_the_tree_command_offers_only_the_options_that_trees_take(cli):
    flags = "--min-size", "--degenerate", "--stop-after"
    assert [flag in cli("tree", "--help").out for flag in flags] == [True, False, False]
    assert all(flag in cli("oda", "--help").out for flag in flags)
