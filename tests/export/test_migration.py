"""Files that earlier releases wrote. `old_models.py` made those of version 1."""

import json

import numpy as np
import polars as pl
import pytest

import unioda
from old_models import MODELS, SAVED, labelled_survey
from unioda.export.migration import WEIGHTED_TEST
from unioda.export.results import KINDS

ANSWERS = json.loads((SAVED / "version-1-answers.json").read_text())
VERSION_2_LEVELS = json.loads((SAVED / "version-2-answers.json").read_text())
each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def survey(anes96, tmp_path_factory):
    return labelled_survey(anes96, tmp_path_factory.mktemp("survey"))


def assert_within(old, new, place=""):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key], f"{place}.{key}")
    elif place.endswith(".notes"):
        # A result now also lists the notes that it once only printed.
        assert {*old} <= {*new}, place
    elif isinstance(old, list):
        assert len(old) == len(new), place
        for value, own in zip(old, new, strict=True):
            assert_within(value, own, place)
    else:
        assert new == (pytest.approx(old, rel=1e-9) if type(old) is float else old), place


@each_model
def test_an_old_model_predicts_as_it_did(name, survey):
    model, expected = unioda.load(SAVED / f"version-1-{name}.json"), ANSWERS[name]
    np.testing.assert_array_equal(model.scores(survey)[::8], np.array(expected["scores"], float))
    assert model.predict(survey)[::8].to_list() == expected["levels"]
    exported = unioda.read(survey).select(model.to_polars()).to_series()
    assert exported[::8].to_list() == expected["levels"]


@each_model
def test_an_old_model_keeps_every_figure_and_can_be_saved_again(name, tmp_path):
    path = SAVED / f"version-1-{name}.json"
    model, old = unioda.load(path), json.loads(path.read_text())["model"]
    old["notes"] += [WEIGHTED_TEST] * (name == "weighted")
    assert_within(old, KINDS["model"].write(model))
    model.save(tmp_path / "new.json")
    assert str(unioda.load(tmp_path / "new.json")) == str(model)
    model.report(tmp_path / "report.md")
    assert model.rule.printed_cutpoints[0] in (tmp_path / "report.md").read_text("utf-8")


def test_an_old_gain_is_in_ess_and_old_levels_keep_their_values():
    assert unioda.load(SAVED / "version-1-weighted.json").gain.measure == "ess"
    model = unioda.load(SAVED / "version-1-labelled.json")
    assert model.training.values == tuple(range(1, 8))
    assert isinstance(model.predict({"selfLR": 4, "school": "High"}).dtype, pl.Enum)


@pytest.mark.parametrize("name", VERSION_2_LEVELS)
def test_a_file_of_version_2_opens_whole_and_predicts_as_it_did(name, anes96):
    path = SAVED / f"version-2-{name}.json"
    result, old = unioda.load(path), json.loads(path.read_text())["model"]
    assert_within(old, {"kind": old["kind"]} | KINDS[old["kind"]].write(result))
    predicted = pl.read_csv(anes96).select(result.to_polars()).to_series()
    assert predicted[::16].to_list() == VERSION_2_LEVELS[name]
