import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError

BARE = {"permutations": 0, "validate": None}


def test_dates_split_as_their_day_numbers_do(patients):
    days = patients.select("state", day=(100 * pl.col("age")).cast(pl.Int32))
    dates = days.with_columns(pl.col("day").cast(pl.Date))
    by_day, by_date = (unioda.tree(data, "state", **BARE) for data in (days, dates))
    assert by_date.predict(dates).equals(by_day.predict(days))
    assert by_date.leaves.height > 1
    text = dates.with_columns(pl.col("day").cast(pl.String))
    assert unioda.tree(text, "state", **BARE).nodes.equals(by_date.nodes)


def test_a_heading_is_found_in_any_case_when_all_columns_are_read(tmp_path):
    path = tmp_path / "capitals.csv"
    path.write_text("Y,Dose\n" + "0,1\n1,2\n0,1\n1,3\n" * 10)
    assert unioda.tree(path, "y", **BARE).variables == ("Dose",)
    assert unioda.fit("y ~ .", path, **BARE).variables == ("Dose",)
    assert unioda.screen(path, "y", **BARE)["attribute"].to_list() == ["Dose"]


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_stump_on_many_categories_has_the_ess_of_oda(seed):
    random = np.random.default_rng(seed)
    site = random.integers(40, size=600)
    data = {"site": site, "y": random.random(600) < random.random(40)[site], "w": 1 + site % 3}
    how = {"categorical": True, "weights": "w", **BARE}
    stump = unioda.tree(data, "y", search="exact", depth=1, **how)
    assert stump.training.ess == pytest.approx(
        unioda.oda("site", "y", data=data, **how).training.ess
    )
    with pytest.raises(InputError, match="depth=1 and no min_size"):
        unioda.tree(data, "y", search="exact", depth=1, min_size=5, **how)
