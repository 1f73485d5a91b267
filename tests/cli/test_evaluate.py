"""`unioda evaluate` on a saved model."""

import polars as pl
import pytest

import unioda


@pytest.fixture
def model(anes96, tmp_path):
    survey = unioda.read(anes96)
    fitted = unioda.oda("selfLR", "vote", data=survey[::2], weights="age", permutations=0)
    fitted.save(tmp_path / "model.json")
    survey[1::2].write_csv(tmp_path / "new.csv")
    return fitted


def test_it_gives_the_figures_of_the_python_call(cli, model):
    printed = cli("evaluate", "model.json", "new.csv", "--json").json
    assert printed["brier"] == model.evaluate("new.csv").brier.to_dict()
    cli("evaluate", "model.json", "new.csv", "--by=educ", "--weights=none", "-o", "groups.csv")
    expected = model.evaluate("new.csv", by="educ", weights=False).table()
    assert pl.read_csv("groups.csv")["auc"].to_list() == expected["auc"].to_list()


def test_the_two_forms_are_not_mixed(cli, model):
    assert "--outcome" in cli("evaluate", "model.json", "new.csv", "--outcome=vote").refusal
    assert "saved model" in cli("evaluate", "new.csv").refusal
    assert "not a saved model" in cli("evaluate", "new.csv", "model.json").refusal
    assert cli("evaluate", "model.json", "new.csv", "-o", "model.json").refusal
