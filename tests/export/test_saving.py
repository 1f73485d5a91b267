import copy
import json
import os
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.export import saving

FORMULA = "PID ~ selfLR * age + log(income) + C(educ)"
VERSION_1 = Path(__file__).parent / "saved" / "version-1.json"
WORDS = ["<script>", "=1+1", "[bold]", "$x$", "50%_a", "naïve\n同意", "1"]


@pytest.fixture(scope="module")
def survey(anes96):
    return pl.read_csv(anes96)


@pytest.fixture(scope="module")
def model(survey):
    return unioda.fit(FORMULA, survey, permutations=99)


def reloaded(model, folder):
    model.save(folder / "model.json")
    return unioda.load(folder / "model.json")


def signed(saved, path):
    """Writes altered content under a fresh checksum, so that it reaches the deeper checks."""
    path.write_text(json.dumps(saved | {"sha256": saving.checksum(saved["model"])}))
    return path


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "age", "objective": "kappa"},
        {"counts": "income", "validate": None, "permutations": 0},
        {"estimator": "huber", "validate": 3},
        {"estimator": "ordinal", "permutations": 0},
        {"estimator": "flexible", "permutations": 0},
        {"weights": "age", "clusters": "popul", "objective": "mae"},
        {"strata": "TVnews", "min_size": 0.05, "objective": np.eye(7)},
        {"select": "stepwise", "validate": "loo"},
        {"degenerate": True, "objective": "accuracy", "missing": {"selfLR": [7]}},
    ],
    ids=str,
)
def test_a_loaded_model_prints_and_predicts_as_the_original(survey, tmp_path, options):
    model = unioda.fit(FORMULA, survey, **{"permutations": 19, "validate": 2} | options)
    loaded = reloaded(model, tmp_path)
    assert str(loaded) == str(model)
    assert loaded.validation is None or loaded.validation.intervals.equals(
        model.validation.intervals
    )
    assert (loaded.gain, loaded.significance) == (model.gain, model.significance)
    assert (loaded.rule, loaded.standard.rule) == (model.rule, model.standard.rule)
    assert loaded.rule.printed_cutpoints == model.rule.printed_cutpoints
    assert loaded.predict(survey).equals(model.predict(survey), check_dtypes=True)
    np.testing.assert_array_equal(loaded.scores(survey), model.scores(survey))
    first = (tmp_path / "model.json").read_bytes()
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == first


@pytest.mark.parametrize(
    "outcome",
    [
        pl.col("PID").cast(pl.UInt8),
        pl.col("PID") / 2,
        pl.col("PID") > 3,
        pl.col("PID").replace_strict(range(7), WORDS, return_dtype=pl.Enum(WORDS)),
    ],
    ids=["bytes", "halves", "boolean", "enum"],
)
def test_labels_keep_their_types(survey, tmp_path, outcome):
    data = survey.with_columns(outcome)
    model = unioda.fit("PID ~ selfLR + age", data, permutations=0, validate=None)
    loaded = reloaded(model, tmp_path)
    assert repr(loaded.rule.classes) == repr(model.rule.classes)
    assert loaded.predict(data).dtype == data["PID"].dtype
    assert loaded.predict(data).equals(model.predict(data))


def test_a_new_process_predicts_alike(model, anes96, tmp_path):
    model.save(tmp_path / "model.json")
    code = "import sys, unioda; print(unioda.load(sys.argv[1]).scores(sys.argv[2]).tolist())"
    command = [sys.executable, "-c", code, tmp_path / "model.json", anes96]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == model.scores(anes96).tolist()


@pytest.mark.parametrize(
    ("attribute", "options"),
    [
        ("age", {"missing": {"age": [91]}, "direction": "monotone", "weights": "income"}),
        ("educ", {"categorical": True, "samples": "old"}),
        ("old", {"categorical": True, "degenerate": True}),
        ("word", {"clusters": "popul"}),
        ("ranked", {"validate": "loo"}),
    ],
)
def test_an_analysis_and_its_rule_load_as_what_they_were(survey, tmp_path, attribute, options):
    word = pl.col("PID").replace_strict(range(7), WORDS)
    data = survey.with_columns(
        old=pl.col("age") > 50,
        word=word,
        ranked=word.cast(pl.Enum(WORDS)),
        vote=pl.col("vote").replace_strict([0, 1], ["b", "a"]),
    )
    if options.get("direction"):
        options = options | {"levels": ["b", "a"]}
    analysis = unioda.oda(attribute, "vote", data=data, permutations=19, **options)
    for result in analysis, analysis.rule:
        loaded = reloaded(result, tmp_path)
        assert type(loaded) is type(result)
        assert (str(loaded), repr(loaded.to_dict())) == (str(result), repr(result.to_dict()))
        assert loaded.predict(data[attribute]).equals(result.predict(data[attribute]))
        assert loaded.to_sql("duckdb") == result.to_sql("duckdb")


def test_the_file_holds_no_rows(model, survey, tmp_path):
    model.save(tmp_path / "small.json")
    text = (tmp_path / "small.json").read_text()
    assert not [score for score in model.scores(survey).tolist() if repr(score) in text]
    unioda.fit(FORMULA, pl.concat([survey] * 20), permutations=99).save(tmp_path / "large.json")
    assert (tmp_path / "large.json").stat().st_size < 1.2 * len(text)


BARE = {"permutations": 0, "validate": 2}


def older(data):
    return data.with_columns(pl.col("age") + 0.5)


@pytest.mark.parametrize(
    "analyse",
    [
        lambda data: unioda.fit("vote ~ age", data, estimator="ordinal", **BARE),
        lambda data: unioda.fit("vote ~ age", data, estimator="flexible", **BARE),
        lambda data: unioda.fit("PID ~ age", data, estimator="huber", **BARE),
        lambda data: unioda.fit("vote ~ age", data, permutations=0, validate=older(data)),
        lambda data: unioda.oda("age", "vote", data=data, samples="educ", **BARE),
        lambda data: unioda.tree(data, "vote", ["selfLR"], depth=1, **BARE),
    ],
    ids=["ordinal", "flexible", "robust", "holdout", "samples", "tree"],
)
def test_no_kind_of_file_grows_with_the_rows(survey, tmp_path, analyse):
    analyse(survey).save(tmp_path / "small.json")
    analyse(pl.concat([survey] * 4)).save(tmp_path / "large.json")
    growth = (tmp_path / "large.json").stat().st_size - (tmp_path / "small.json").stat().st_size
    assert growth < survey.height


def test_a_loaded_model_reports_but_cannot_be_bootstrapped(model, tmp_path):
    loaded = reloaded(model, tmp_path)
    loaded.report(tmp_path / "page.html", figures="all")
    assert (tmp_path / "page.html").read_text("utf-8").count("<figure>") == 3
    with pytest.raises(InputError, match="training rows"):
        loaded.bootstrap()


def test_reformatting_the_file_does_no_harm(tmp_path):
    text = json.dumps(json.loads(VERSION_1.read_text()), indent=2, sort_keys=True)
    (tmp_path / "model.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert str(unioda.load(tmp_path / "model.json")) == str(unioda.load(VERSION_1))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not JSON"),
        (lambda text: "", "not JSON"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[1, 2]", "not a saved model"),
        (lambda text: json.dumps(json.loads(text)["model"]), "not a saved model"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "version 4.*Upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "no known format version"),
        (lambda text: text.replace('"cutpoints": [1', '"cutpoints": [0', 1), "has changed"),
    ],
)
def test_a_damaged_or_later_file_is_refused(tmp_path, damage, message):
    (tmp_path / "model.json").write_text(damage(VERSION_1.read_text()))
    with pytest.raises(InputError, match=f"model.json.*{message}"):
        unioda.load(tmp_path / "model.json")


@pytest.mark.parametrize("path", ["absent.json", ".", 3, None])
def test_a_bad_path_is_refused(path):
    with pytest.raises(InputError):
        unioda.load(path)


def test_a_saved_formula_cannot_run_code(tmp_path):
    mark = tmp_path / "ran"
    text = VERSION_1.read_text().replace("log(income)", f"open('{mark.as_posix()}', 'w')")
    with pytest.raises(InputError, match="damaged"):
        unioda.load(signed(json.loads(text), tmp_path / "model.json"))
    assert not mark.exists()


def places(node):
    """Every (container, key) in the saved content. Of a list, only the ends."""
    keys = node if isinstance(node, dict) else {0, len(node) - 1} if node else ()
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


STRANGE = [None, True, -1, 0, 0.5, 1e308, -1e308, 10**400, float("nan"), "", "x", [], {}, [[1]]]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("version", [1, 3])
def test_altered_content_is_refused_or_works(model, survey, tmp_path, version):
    model.save(tmp_path / "new.json")
    source = VERSION_1 if version == 1 else tmp_path / "new.json"
    original, chance, refused = json.loads(source.read_text()), random.Random(0), 0
    for _ in range(250):
        saved = copy.deepcopy(original)
        container, key = chance.choice(list(places(saved["model"])))
        if chance.random() < 0.15:
            del container[key]
        else:
            container[key] = chance.choice(STRANGE)
        try:
            loaded = unioda.load(signed(saved, tmp_path / "model.json"))
            assert len(loaded.predict(survey.head(5))) == 5
            assert loaded.table("confusion").height == 7
        except InputError:
            refused += 1
    assert 80 < refused < 210


def test_a_failed_save_leaves_the_old_file_whole(model, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(InputError, match="No space left"):
        model.save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_a_link_and_the_permissions(model, tmp_path):
    (tmp_path / "real.json").touch(0o600)
    (tmp_path / "link.json").symlink_to("real.json")
    model.save(tmp_path / "link.json")
    assert unioda.load(tmp_path / "real.json").rule.cutpoints == model.rule.cutpoints
    assert (tmp_path / "real.json").stat().st_mode & 0o777 == 0o600


def test_results_pickle(model, survey):
    analysis = unioda.oda("selfLR", "vote", data=survey, permutations=19)
    robust = unioda.fit("PID ~ selfLR + age", survey, estimator="huber", permutations=0, validate=2)
    parts = [model.rule, model.validation, model.regression, model.novometric(100)]
    for result in model, analysis, robust, analysis.bootstrap(20), *parts:
        assert str(pickle.loads(pickle.dumps(result))) == str(result)
    for result in model, analysis, robust:
        twin = pickle.loads(pickle.dumps(result))
        assert twin.predict(survey).equals(result.predict(survey))
        assert str(twin.bootstrap(20)) == str(result.bootstrap(20))
