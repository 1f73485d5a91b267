import numpy as np
import pytest
from scipy import stats

from unioda._core import fisher_p


@pytest.mark.parametrize(
    "table",
    [[[3, 1], [1, 3]], [[0, 5], [5, 0]], [[4, 0], [6, 0]], [[90_500, 90_000], [60_000, 61_000]]],
)
def test_fishers_p_equals_scipys(table):
    assert fisher_p(np.array(table)) == pytest.approx(
        stats.fisher_exact(table, alternative="greater").pvalue
    )
