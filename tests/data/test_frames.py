import numpy as np
import pandas as pd
import pytest

import unioda
from unioda import InputError


@pytest.fixture
def frame():
    columns = {"y": [1, 3, 2, 5, 4, 7], "x": range(6), "g": list("ababab"), "w": [3, 1, 2, 6, 5, 4]}
    return pd.DataFrame(columns)


def test_one_case_is_predicted_from_single_values_or_a_row(frame):
    fit = unioda.ols("y ~ x + g", frame)
    for case in {"x": 3, "g": "b"}, frame.iloc[3]:
        assert fit.scores(case).tolist() == [fit.scores(frame)[3]]
    assert np.isnan(fit.scores({"x": None, "g": "b"})).tolist() == [True]


def test_weights_whose_index_is_in_another_order_are_refused(frame):
    with pytest.raises(InputError, match="same index in different orders"):
        unioda.ols("y ~ x", frame, weights=frame["w"].sort_values())
    expected = unioda.ols("y ~ x", frame, weights="w").rss
    for weights in frame["w"], frame["w"].set_axis(range(10, 16)):
        assert unioda.ols("y ~ x", frame, weights=weights).rss == expected


def test_a_column_that_is_the_index_says_so(frame):
    with pytest.raises(InputError, match="reset_index"):
        unioda.ols("y ~ g", frame.set_index("g"))
