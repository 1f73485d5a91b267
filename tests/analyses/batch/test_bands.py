"""`screen` with `n_bands` or `event`."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError

MARKERS = ["strong", "gappy", "noise", "twin"]


@pytest.fixture(scope="module")
def patients():
    random = np.random.default_rng(0)
    strong, other, noise = random.normal(size=(3, 200))
    time = random.exponential(size=200) * np.exp(-strong + 0.5 * other)
    gappy = np.where(np.arange(200) % 5, other.round(1), np.nan)
    columns = dict(zip(MARKERS, [strong, gappy, noise, noise], strict=True))
    columns |= {
        "word": ["a", "b"] * 100,
        "w": random.integers(1, 4, 200),
        "site": np.arange(200) % 20,
    }
    return pl.DataFrame(
        columns | {"time": time, "died": random.random(200) < 0.7}, nan_to_null=True
    )


@pytest.mark.parametrize(
    "options",
    [
        {"event": "died"},
        {"n_bands": 3, "min_size": 1, "weights": "w", "direction": "ascending"},
        {"event": "died", "n_bands": 2, "counts": "w"},
        {"event": "died", "n_bands": 4, "clusters": "site"},
    ],
)
def test_each_attribute_gets_the_bands_of_its_own_call(patients, options):
    options |= {"permutations": 499, "validate": 3}
    table = unioda.screen(patients, "time", MARKERS[:3], **options)
    for row in table.to_dicts():
        alone = unioda.bands(row["attribute"], "time", data=patients, **options)
        assert (tuple(row["cutpoints"]), row["direction"]) == (alone.cutpoints, alone.direction)
        assert (row["value"], row["validated_value"]) == pytest.approx(
            (alone.value, alone.validation.value)
        )
        assert (row["n"], row["dropped"]) == (
            alone.significance.tested,
            alone.provenance.incomplete,
        )
        assert row["p_value"] == pytest.approx(alone.significance.p_value, rel=0.5, abs=0.01)


def test_family_wise_p_values_equal_the_step_down_over_every_arrangement():
    scores = np.random.default_rng(1).normal(size=(3, 8))
    scores[0, :3] += 1.5
    data = dict(zip("abc", scores, strict=True))
    options = {"n_bands": 3, "min_size": 2, "validate": None}

    def values(events):
        outcome = np.isin(range(8), events)
        return unioda.screen(data, outcome, permutations=0, **options)["value"].to_numpy()

    null = np.array([values(events) for events in combinations(range(8), 3)])
    rising = np.argsort(null[0])
    shares = (np.maximum.accumulate(null[:, rising], axis=1) >= null[0, rising] - 1e-9).mean(axis=0)
    table = unioda.screen(data, np.arange(8) < 3, permutations=20_000, **options)
    expected = np.maximum.accumulate(shares[::-1])[::-1]
    np.testing.assert_allclose(table["p_adjusted"][rising], expected, atol=0.03)


def test_threads_and_row_order_change_nothing_and_text_gets_an_error(patients):
    options = {"event": "died", "permutations": 199, "validate": 2}
    names = [*MARKERS, "word"]
    table = unioda.screen(patients, "time", names, threads=1, **options)
    assert table.equals(unioda.screen(patients.reverse(), "time", names, threads=3, **options))
    assert (table["p_adjusted"] <= 0.05).to_list() == [True, True, False, False, None]
    assert "no order" in table["error"][-1]


def test_holm_gets_the_permutations_that_it_needs_in_every_group(patients):
    options = {"n_bands": 2, "by": "word", "adjust": "holm", "permutations": 19}
    table = unioda.screen(patients, patients["time"].log(), MARKERS, **options)
    found = table.filter(pl.col("p_adjusted") <= 0.05, attribute="strong")
    assert found["word"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    "options", [{"categorical": True}, {"validate": [([0], [1])]}, {"objective": "kappa"}]
)
def test_options_that_bands_lack_are_refused(patients, options):
    with pytest.raises(InputError, match=r"bands|not known"):
        unioda.screen(patients, "time", MARKERS, event="died", **options)


def test_a_group_too_small_for_the_folds_gets_an_error_of_its_own(patients):
    data = patients.with_columns(late=pl.int_range(200) >= 196)
    table = unioda.screen(data, "time", "strong", n_bands=2, by="late", validate=5, permutations=0)
    assert table["n_bands"].to_list() == [2, None]
    assert "needs as many cases" in table["error"][1]
