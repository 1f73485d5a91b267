"""The permutation test and the bootstrap on clusters of unequal size."""

import numpy as np
import polars as pl
import pytest

import unioda
from unioda import InputError


def pupils(seed, effect, schools=40):
    random = np.random.default_rng(seed)
    school = np.arange(schools).repeat(random.integers(2, 30, schools))
    x, z, noise = random.normal(size=(3, len(school))) + random.normal(size=(3, schools))[:, school]
    return pl.DataFrame({"y": 1 * (effect * x + noise > 0), "x": x, "z": z, "school": school})


def test_the_bootstrap_refuses_strata_of_one_cluster_and_counts_a_few():
    data = pupils(0, 1, schools=8)
    options = {"data": data, "clusters": "school", "permutations": 0, "validate": None}
    with pytest.raises(InputError, match="Merge similar strata"):
        unioda.oda("x", "y", strata="school", **options).bootstrap(50)
    some = unioda.oda("x", "y", strata=data["school"].clip(0, 2), **options).bootstrap(50)
    assert any("Strata with one cluster: 2" in note for note in some.notes)
