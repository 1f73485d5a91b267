"""Files that releases wrote. `old_models.py` made those of version 1, and `released_models.py`
those of version 3."""

import json

import numpy as np
import polars as pl
import pytest

import released_models
import unioda
from old_models import MODELS, SAVED, labelled_survey
from unioda.export.codec import encode
from unioda.export.migration import WEIGHTED_TEST
from unioda.export.saving import KINDS, VERSION, checksum

ANSWERS = json.loads((SAVED / "version-1-answers.json").read_text())
VERSION_2_LEVELS = json.loads((SAVED / "version-2-answers.json").read_text())
VERSION_3_LEVELS = json.loads((SAVED / "version-3-answers.json").read_text())
each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def survey(anes96, tmp_path_factory):
    return labelled_survey(anes96, tmp_path_factory.mktemp("survey"))


def merged(*forms):
    """The keys of all the forms, at every depth. Where they differ, the last one counts."""
    if not all(isinstance(form, dict) for form in forms):
        return forms[-1]
    keys = {key for form in forms for key in form}
    return {key: merged(*(form[key] for form in forms if key in form)) for key in keys}


def old_form(result):
    """All that an earlier release would have written: `to_dict()`, and the fields that it omits."""
    fields = encode(result)
    if isinstance(result, unioda.Rule):
        return {
            "kind": "rule",
            "scale": fields["outcome"],
            "rule": merged(fields, result.to_dict()),
        }
    form = merged(fields, result.to_dict())
    form["rule"]["mapping"] = fields["rule"]["mapping"]
    return form | {"kind": type(result).__name__.lower(), "scale": fields["rule"]["outcome"]}


def assert_within(old, new, place=""):
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key], f"{place}.{key}")
    elif place == ".printed_estimates" and old is None:
        assert not new, place
    elif place.endswith(".notes"):
        # A result now also lists the notes that it once only printed.
        assert {*old} <= {*new}, place
    elif isinstance(old, list):
        assert len(old) == len(new), place
        for value, item in zip(old, new, strict=True):
            assert_within(value, item, place)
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
    old = json.loads(json.dumps(old).replace("Other [code 99]", "Other"))
    old["notes"] += [WEIGHTED_TEST] * (name == "weighted")
    assert_within(old, old_form(model))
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
    assert_within(old, old_form(result))
    predicted = pl.read_csv(anes96).select(result.to_polars()).to_series()
    assert predicted[::16].to_list() == VERSION_2_LEVELS[name]


@pytest.mark.parametrize("name", VERSION_3_LEVELS)
def test_a_file_of_version_3_opens_whole_and_predicts_as_it_did(name, anes96, tmp_path):
    path = SAVED / f"version-3-{name}.json"
    result, old = unioda.load(path), json.loads(path.read_text())["model"]
    assert type(result) is KINDS[old.pop("kind")]
    assert_within(old, encode(result))
    data = released_models.survey(anes96)
    assert data.select(result.to_polars()).to_series()[::16].to_list() == VERSION_3_LEVELS[name]
    assert result.evaluate(data).table().height
    result.report(tmp_path / "report.md")


def test_each_kind_of_result_has_a_file_of_the_present_version():
    files = [json.loads(path.read_text()) for path in SAVED.glob(f"version-{VERSION}-*.json")]
    assert {saved["model"]["kind"] for saved in files if "model" in saved} == set(KINDS)


def test_a_label_that_was_tagged_with_its_code_matches_in_both_spellings(tmp_path):
    old = unioda.load(SAVED / "version-1-labelled.json")
    old.save(tmp_path / "new.json")
    rows = pl.DataFrame({"selfLR": 4, "school": ["Other", "Other [code 99]"]})
    expected = old.regression.estimates[[0, 1, -1]] @ [1, 4, 1]
    for model in old, unioda.load(tmp_path / "new.json"):
        np.testing.assert_allclose(model.scores(rows), expected)
        assert rows.select(model.to_polars()).to_series().equals(model.predict(rows))


def test_two_codes_with_one_label_stay_apart(tmp_path):
    text = (SAVED / "version-1-labelled.json").read_text().replace("Master", "Other [code 98]")
    saved = json.loads(text)
    (tmp_path / "old.json").write_text(json.dumps(saved | {"sha256": checksum(saved["model"])}))
    terms = unioda.load(tmp_path / "old.json").regression.coefficients["term"]
    assert terms[-2:].to_list() == ["school[Other (98)]", "school[Other (99)]"]
