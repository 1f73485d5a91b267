from itertools import product

import pytest
from scipy import stats

import unioda


@pytest.mark.parametrize(
    ("ess", "sizes", "tests"), [(50, (12, 12), 1), (60, (9, 17), 3), (100, (4, 4), 1)]
)
def test_power_is_the_chance_that_fishers_test_rejects(ess, sizes, tests):
    expected = 0
    for a, b in product(range(sizes[0] + 1), range(sizes[1] + 1)):
        p_value = stats.fisher_exact([[a, sizes[0] - a], [b, sizes[1] - b]]).pvalue
        if unioda.sidak(min(p_value, 1), tests) <= 0.05:
            expected += stats.binom.pmf([a, b], sizes, [0.5 + ess / 200, 0.5 - ess / 200]).prod()
    assert unioda.power(ess, sizes, tests=tests) == pytest.approx(expected)


@pytest.mark.parametrize("ess", [25, 50, 90])
def test_the_sample_size_is_the_first_with_enough_power(ess):
    size = unioda.sample_size(ess, power=0.9)
    assert [unioda.power(ess, n) >= 0.9 for n in range(1, size + 1)] == [False] * (size - 1) + [
        True
    ]


def test_sidak_keeps_tiny_p_values():
    assert unioda.sidak(0.05, 2) == pytest.approx(0.0975)
    assert unioda.sidak(1e-30, 10) == pytest.approx(1e-29, rel=1e-9, abs=0)
