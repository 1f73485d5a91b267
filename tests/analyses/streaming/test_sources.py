import numpy as np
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
    survey.drop("a").write_parquet(folder / "two.parquet")
    refused(folder, "cannot be read")
    (folder / "two.parquet").write_bytes(b"PAR1 cut short")
    refused(folder, "cannot be read")
    refused(folder / "two.parquet", "two.parquet: The file cannot be read")
