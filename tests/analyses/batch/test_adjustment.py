"""What a screen's adjustment finds, and what its frame says."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from statsmodels.stats.multitest import multipletests

import unioda
from unioda.analyses.batch import attributes, plan
from unioda.resample import budget


def test_rare_flags_do_not_hide_a_real_attribute():
    y = np.arange(4000) < 40
    flags = {f"flag{at}": 1.0 * (np.arange(4000) == 39 * at + 1) for at in range(100)}
    data = {"y": y, "x": np.random.default_rng(0).normal(size=4000) + y} | flags
    real = unioda.screen(data, "y", permutations=2000, validate=None).row(0, named=True)
    assert real["p_value"] < 1e-5
    assert real["p_adjusted"] <= 101 * real["p_value"]


def test_one_attribute_needs_no_adjustment_even_with_samples():
    random, y = np.random.default_rng(1), np.arange(120) % 2
    data = {"y": y, "x": random.normal(size=120) + 0.5 * y, "s": np.arange(120) // 40}
    found = unioda.screen(data, "y", samples="s", permutations=999, validate=None)
    assert found["p_adjusted"][0] == found["p_value"][0] < 0.2


@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"objective": "kappa"}, {"clusters": "c"}]
)
@pytest.mark.parametrize("levels", [2, 4])
def test_the_default_never_finds_less_than_holm(levels, options):
    random, y = np.random.default_rng(2), np.arange(200) % levels
    common = random.normal(size=200)
    data = {
        f"x{at}": common + 0.3 * random.normal(size=200) + at / 15 / levels * y for at in range(20)
    }
    design = {"w": random.lognormal(0, 0.3, 200), "c": random.permutation(200) // 4}
    found = unioda.screen(
        data | design | {"y": y}, "y", list(data), permutations=999, validate=None, **options
    )
    holm = multipletests(found["p_value"], method="holm")[1]
    assert (found["p_value"] <= found["p_adjusted"]).all()
    assert (found["p_adjusted"].to_numpy() <= holm * (1 + 1e-12)).all()
    assert (found["p_adjusted"].to_numpy() < 0.7 * holm).any()


def test_columns_follow_the_objective_and_leaders_are_marked(anes96):
    options = {"objective": "kappa", "permutations": 199}
    alone = unioda.oda("selfLR", "PID", data=anes96, direction="ascending", **options)
    found = unioda.screen(anes96, "PID", ["selfLR", "TVnews"], direction="ascending", **options)
    assert found.select("kappa", "validated_kappa").row(0) == pytest.approx(
        (alone.training.kappa, alone.validation.kappa)
    )
    assert ["flatters" in " ".join(notes) for notes in found["notes"]] == [True, False]
    row = unioda.fit_many("PID ~ selfLR + age", anes96, models=True, **options).row(0, named=True)
    model = row["model"]
    assert (row["gain_measure"], row["validated_kappa"]) == ("kappa", model.validation.kappa)
    assert row["gain"] == pytest.approx(row["validated_kappa"] - row["standard_validated_kappa"])
    assert model.to_dict() == unioda.fit("PID ~ selfLR + age", anes96, **options).to_dict()


def test_two_large_classes_need_neither_a_subsample_nor_shared_permutations(monkeypatch):
    monkeypatch.setattr(plan, "UNSHARED_CASES", 1000)
    monkeypatch.setattr(budget, "TEST_BUDGET", 1e6)
    random = np.random.default_rng(3)
    y = random.random(60_000) < 0.3
    x = random.normal(size=60_000) + 0.05 * y
    found = unioda.screen({"y": y, "x": x, "tied": x.round()}, "y", adjust=None, validate=None)
    assert found["tested"].to_list() == [60_000] * 2
    peer = stats.ks_2samp(x[y], x[~y], method="asymp").pvalue
    assert found["p_value"][0] == pytest.approx(peer, rel=0.05)
    assert (found["permutations"][0], found["p_value"][1] < 0.001) == (0, True)


def test_a_large_file_is_read_in_groups_of_columns(tmp_path, monkeypatch):
    random = np.random.default_rng(4)
    data = pl.DataFrame(random.normal(size=(300, 9))).with_columns(
        y=random.integers(0, 3, 300), g=np.arange(300) % 2, kind=random.choice(list("abcd"), 300)
    )
    data.write_parquet(path := tmp_path / "wide.parquet")
    options = {"by": "g", "permutations": 99}
    expected, widths, read = unioda.screen(data, "y", **options), [], attributes.as_frame
    monkeypatch.setattr(attributes, "VALUES_AT_ONCE", 900)
    monkeypatch.setattr(
        attributes,
        "as_frame",
        lambda *args, **more: widths.append(len(args[1])) or read(*args, **more),
    )
    assert_frame_equal(unioda.screen(path, "y", **options), expected)
    with ThreadPoolExecutor(2) as executor:
        assert_frame_equal(unioda.screen(path, "y", executor=executor, **options), expected)
    assert max(widths) == 3
