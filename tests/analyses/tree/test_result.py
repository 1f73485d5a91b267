import json
import pickle
import re
import sqlite3

import duckdb
import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.export.saving import checksum


@pytest.fixture(scope="module", params=["grow", "exact", "cta"])
def fitted(request, patients):
    """A tree on data with a missing code, and those data."""
    data = patients.with_columns(pl.col("age").fill_null(999))
    if request.param == "cta":
        data = data.with_columns(state=pl.col("state") == "worse")
    return unioda.tree(
        data, "state", search=request.param, missing={"age": [999]}, validate=3
    ), data


def test_the_tables_agree_with_the_predictions(fitted):
    found, data = fitted
    reached = data.with_columns(found.predict_leaf(data), level=found.predict(data)).drop_nulls(
        "node"
    )
    sizes = reached.group_by("node", "level").len("n").sort("node")
    assert sizes.rows() == found.leaves.select("node", "level", "n").sort("node").rows()
    assert (
        found.nodes.filter("leaf").select("node", "level", "n").sort("node").rows() == sizes.rows()
    )
    expected = unioda.evaluate("state", "level", data=reached, levels=found.training.levels)
    assert (found.training.confusion == expected.confusion).all()
    chances = found.predict_proba(data).drop_nans().drop_nulls().to_numpy()
    leaves = reached.join(found.leaves, on="node", maintain_order="left")
    # The chances add two cases to each leaf.
    gaps = abs(chances - np.array(leaves["shares"].to_list()) / 100).max(axis=1)
    assert (gaps <= 2 / (leaves["n"].to_numpy() + 2)).all()


def meets(data, condition):
    """Reads one printed condition, as a person would."""
    text = condition.strip("()")
    if found := re.fullmatch(r"(\w+) is (missing|present)", text):
        return data[found[1]].is_null() == (found[2] == "missing")
    text, or_missing = text.removesuffix(" or missing"), text.endswith(" or missing")
    if found := re.fullmatch(r"(\w+) (=|in|not in) \{?(.*?)\}?", text):
        values, labels = data[found[1]].cast(str), found[3].split(", ")
        if " to " in found[3]:
            scale = data[found[1]].dtype.categories.to_list()
            low, high = map(scale.index, found[3].split(" to "))
            labels = scale[low : high + 1]
        passes = values.is_in(labels) != (found[2] == "not in")
    else:
        low, name, sign, cut = re.fullmatch(r"(?:(\S+) < )?(\w+) (<=|>) (\S+)", text).groups()
        passes = ((data[name] > float(cut)) == (sign == ">")) & (data[name] > float(low or "-inf"))
    return passes.fill_null(or_missing)


def test_the_printed_paths_send_every_row_to_its_leaf(fitted):
    found, data = fitted
    reached, plain = found.predict_leaf(data), data.with_columns(pl.col("age").replace(999, None))
    for node, path in found.leaves.select("node", "path").iter_rows():
        passes = np.all([meets(plain, condition) for condition in path.split(" and ")], axis=0)
        assert (passes == reached.eq_missing(node).to_numpy()).all(), path


def test_sql_and_polars_predict_alike_with_missing_and_unseen_values(fitted):
    found, data = fitted
    odd = data.with_columns(site=pl.lit("z"), stage=pl.col("stage").shift(1))
    new = pl.concat([data, odd]).drop("state").with_columns(pl.col("stage").cast(str))
    expected = found.predict(new, unseen="null")
    assert expected[600:].null_count() > expected[:600].null_count()
    assert new.select(found.to_polars()).to_series().equals(expected)
    assert (
        duckdb.sql(f"SELECT {found.to_sql('duckdb')} FROM new").pl().to_series().to_list()
        == expected.to_list()
    )
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE new (age, site, stage, noise)")
    database.executemany("INSERT INTO new VALUES (?, ?, ?, ?)", new.rows())
    answers = database.execute(f"SELECT {found.to_sql('sqlite')} FROM new").fetchall()
    database.close()
    assert [answer for (answer,) in answers] == expected.to_list()
    for place in range(0, 1200, 29):
        assert found.predict(new[place], unseen="null").item() == expected[place]
    with pytest.raises(InputError, match="'site' has the category 'z'"):
        found.predict(new)


def test_a_split_on_presence_is_printed_and_exported():
    data = pl.DataFrame({"x": [1.0, 2, 3, 4, None, None, None, None], "y": [0] * 4 + [1] * 4})
    found = unioda.tree(data, "y", search="exact", validate=None)
    assert found.leaves["path"].to_list() == ["x is present", "x is missing"]
    new = pl.DataFrame({"x": [-1e9, 1e9, None]})
    assert found.predict(new).to_list() == new.select(found.to_polars())["y"].to_list() == [0, 0, 1]


def test_the_staging_table_rises_and_gives_a_pure_leaf_an_imaginary_case():
    data = {"x": [1] * 8 + [2] * 5, "y": [1, 1, 1, 1, 1, 1, 0, 0] + [0] * 5}
    leaves = unioda.tree(data, "y", search="exact", validate=None).leaves
    assert leaves.select("stage", "path", "cases", "odds").rows() == [
        (1, "x > 1.5", [5, 0], 1 / 5),
        (2, "x <= 1.5", [2, 6], 3),
    ]


def test_a_saved_or_pickled_tree_is_the_same_tree(fitted, tmp_path):
    found, data = fitted
    found.save(tmp_path / "tree.json")
    for again in (unioda.load(tmp_path / "tree.json"), pickle.loads(pickle.dumps(found))):
        assert (type(again), str(again)) == (unioda.Tree, str(found))
        assert again.predict(data).equals(found.predict(data))
        assert again.family.equals(found.family)


@pytest.mark.parametrize(
    "change",
    [
        {"level": 9},
        {"branches": []},
        {"cases": [1]},
        {"split": {"attribute": 1, "cut": None, "among": [True], "missing": 0}},
    ],
)
def test_an_edited_tree_is_refused(patients, tmp_path, change):
    path = tmp_path / "tree.json"
    unioda.tree(patients, "state", depth=1, validate=None).save(path)
    saved = json.loads(path.read_text())
    saved["model"]["structure"]["family"][-1]["root"] |= change
    path.write_text(json.dumps(saved | {"sha256": checksum(saved["model"])}))
    with pytest.raises(InputError, match="damaged"):
        unioda.load(path)


def test_the_report_and_the_diagram_show_every_leaf(fitted, tmp_path):
    from matplotlib.figure import Figure

    found, _ = fitted
    found.report(tmp_path / "tree.html")
    page = (tmp_path / "tree.html").read_text("utf-8")
    assert all(
        title in page for title in ("Staging table", "Trees of other sizes", "read from the left")
    )
    assert found.table().equals(found.nodes)
    texts = [text.get_text() for text in found.plot(ax=Figure().add_subplot()).texts]
    assert sum("Predicts" in text for text in texts) == found.leaves.height
    assert all(any(f" of {size} (" in text for text in texts) for size in found.nodes["n"])
    assert len(found.plot(ax=Figure().add_subplot(), depth=1).texts) == 3


def test_the_bootstrap_and_roc_repeat_the_tree(anes96):
    options = {"search": "exact", "depth": 2, "permutations": 0}
    found = unioda.tree(anes96, "vote", ["selfLR", "ClinLR"], validate=3, **options)
    spread = found.bootstrap(50).ess
    assert spread.lower < found.validation.ess < spread.upper
    untried = unioda.tree(anes96, "vote", ["selfLR", "ClinLR"], validate=None, **options)
    for tree, table in ((found, found.validation), (untried, untried.training)):
        assert f"{table.sensitivity[1]:.1f}" in str(tree.roc())
