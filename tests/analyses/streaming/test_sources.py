import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError
from unioda.analyses.streaming import sources

BARE = {"permutations": 0, "validate": None}


@pytest.fixture
def folder(survey, tmp_path):
    folder = tmp_path / "wave [1]"
    (folder / "_temporary").mkdir(parents=True)
    survey[:2500].write_parquet(folder / "one.parquet")
    survey[2500:].write_parquet(folder / "two.parquet")
    survey.write_parquet(folder / "_temporary" / "one.parquet")
    (folder / "notes.txt").write_text("Two files.")
    return folder


@pytest.mark.parametrize("large", [False, True])
def test_every_way_to_name_the_files_gives_the_same_cuts(survey, folder, request, large):
    if large:
        request.getfixturevalue("streams")
    survey.write_parquet(folder.parent / "parts", partition_by="g")
    expected = unioda.fit("y ~ a + g", survey, **BARE).rule.cutpoints
    for data in (
        folder,
        folder / "_temporary" / "one.parquet",
        f"{folder.parent}/wave*/*.parquet",
        [folder / "one.parquet", str(folder / "two.parquet")],
        [folder, folder / "one.parquet"],
        folder.parent / "parts",
        survey.lazy(),
    ):
        model = unioda.fit("y ~ a + g", data, **BARE)
        assert model.rule.cutpoints == pytest.approx(expected, rel=1e-12)
        assert (model.n, model.learner is None) == (survey.height, large)


def test_a_column_may_stand_only_in_the_names_of_folders(survey, tmp_path):
    for (group,), rows in survey.group_by("g"):
        (tmp_path / f"g={group}").mkdir()
        rows.drop("g").write_parquet(tmp_path / f"g={group}" / "0.parquet")
    expected = unioda.fit("y ~ a + g", survey, **BARE).regression.estimates
    assert unioda.fit("y ~ a + g", tmp_path, **BARE).regression.estimates == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"estimator": "huber"}, "estimator='huber'"),
        ({"select": "stepwise"}, "select='stepwise'"),
        ({"validate": 3}, "Cross-validation"),
        ({"weights": np.ones(6000)}, "An array of weights"),
    ],
)
def test_an_option_that_cannot_stream_collects_what_fits_and_refuses_the_rest(
    survey, streams, monkeypatch, options, named
):
    with pytest.raises(InputError, match=f"{named} needs all the rows in memory"):
        unioda.fit("y ~ a + b", survey.lazy(), **BARE | options)
    monkeypatch.setattr(sources, "MOST_COLLECTED_VALUES", 18_000)
    collected = unioda.fit("y ~ a + b", survey.lazy(), **BARE | options)
    assert collected.rule == unioda.fit("y ~ a + b", survey, **BARE | options).rule


def test_files_that_cannot_be_read_together_are_refused(survey, folder, streams):
    def refused(data, message):
        with pytest.raises(InputError, match=message):
            unioda.fit("y ~ a", data, **BARE)

    refused(f"{folder.parent}/none*.parquet", "no such file")
    refused([folder / "one.parquet", folder / "three.parquet"], "three.parquet: There is no such")
    refused([folder / "one.parquet", folder / "notes.txt"], "all Parquet")
    (folder / "two.parquet").write_bytes(b"PAR1 cut short")
    refused(folder, "cannot be read")
    refused(folder / "two.parquet", "two.parquet: The file cannot be read")


def test_an_id_and_a_saved_index_are_not_among_a_streams_other_columns(survey, streams):
    data = survey.select("y", "a", "site").with_row_index("Unnamed: 0").lazy()
    model = unioda.fit("y ~ .", data, id="site", **BARE)
    assert list(model.regression.terms) == ["a"]
    assert any("index is left out" in note for note in model.notes)


def test_parts_cover_each_row_once(survey, tmp_path, streams, monkeypatch):
    monkeypatch.setattr(sources, "PART_ROWS", 1000)
    for number, (start, end) in enumerate(pairwise([0, 0, 300, 700, 4100, 4100, 4200, 6000])):
        survey[start:end].write_parquet(tmp_path / f"{number}.parquet")
    stream = sources.open_source(tmp_path, "y ~ a", [], None)
    frames = [stream.frame(part).collect() for part in stream.parts]
    assert [len(frame) for frame in frames] == [700, 1133, 1133, 1134, 100, 900, 900]
    assert pl.concat(frames).equals(survey.select("y", "a"))


@pytest.fixture(scope="module")
def workers():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(
    "options", [{"counts": "c"}, {"weights": "w", "clusters": "site", "strata": "wave"}]
)
def test_workers_read_their_own_files_and_give_the_local_answer(
    folder, streams, monkeypatch, workers, options
):
    monkeypatch.setattr(sources, "PART_ROWS", 1500)
    formula, options = (
        "y ~ s(a) + g + figures",
        options | {"missing": ["refused"], "permutations": 40},
    )
    local = unioda.fit(formula, folder, **options)
    # The workers import the package afresh, so only this process loses its reader.
    monkeypatch.setattr(sources.Stream, "chunks", None)
    assert unioda.fit(formula, folder, executor=workers, **options).to_dict() == local.to_dict()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_that_cannot_read_leave_the_files_to_the_caller(folder, streams):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        model = unioda.fit("y ~ a", folder, executor=pool, permutations=40)
    assert model.rule == unioda.fit("y ~ a", folder, **BARE).rule
    assert any("not by the workers" in note and "spawn" in note for note in model.notes)
