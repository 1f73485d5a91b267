"""What a result prints as a note is in its `notes`."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import unioda
from unioda.report import show  # noqa: F401
from unioda.report.blocks import Paragraph, summary
from unioda.sklearn import OptimalCutpoints

QUICK = {"permutations": 0}
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(1, 6, 300)
X = Y + RANDOM.normal(size=300)
DATA = pl.DataFrame({"y": Y, "x": X, "twice": 2 * X, "arm": Y > 2, "top": Y == 5}).with_columns(
    swapped=pl.col("y").replace({2: 3, 3: 2}), gaps=pl.when(pl.col("y") > 1).then("x")
)
RESULTS = {
    "not the order": lambda: unioda.oda("swapped", "y", data=DATA, **QUICK),
    "other way": lambda: unioda.oda(-X, Y, direction="ascending", **QUICK),
    "equally well": lambda: unioda.cutpoints([1, 2, 3, 4], [0, 1, 0, 1]),
    "never predicts": lambda: unioda.fit("y ~ arm", DATA, **QUICK),
    "collinear": lambda: unioda.fit("y ~ x + twice", DATA, **QUICK),
    "Left out": lambda: unioda.ols("y ~ x + twice", DATA),
    "Separation": lambda: unioda.fit("y ~ x + top", DATA, estimator="ordinal", **QUICK),
    "larger branch": lambda: unioda.tree(DATA, "arm", ["gaps"], **QUICK),
}


@pytest.mark.parametrize("words", RESULTS)
def test_the_printed_notes_are_the_notes(words):
    result = RESULTS[words]()
    texts = [block.text for block in summary(result) if isinstance(block, Paragraph)]
    assert [text for text in texts if text.startswith("Note")] == [
        f"Note: {note}" for note in result.notes
    ]
    assert any(words in note for note in result.notes)


@pytest.mark.parametrize(
    ("sign", "options"),
    [
        (-1, {}),
        (1, {"direction": "descending"}),
        (1, {"direction": [5, 4, 3, 2, 1]}),
        (-1, {"weights": Y}),
        (-1, {"counts": Y, "objective": "mae"}),
    ],
)
def test_scores_that_run_the_other_way_are_named(sign, options):
    rule = unioda.cutpoints(sign * X, Y, **options)
    assert "run the other way" in str(rule)
    assert not unioda.cutpoints(-sign * X, Y, **options).is_reversed


def test_noise_is_seldom_said_to_run_the_other_way():
    noise = np.random.default_rng(1).normal(size=(200, 300))
    assert sum(unioda.cutpoints(scores, Y).is_reversed for scores in noise) <= 2


def test_an_estimator_warns_of_scores_that_run_the_other_way():
    backward = LinearRegression().fit(X[:, None], -Y)
    with pytest.warns(UserWarning, match="run the other way"):
        OptimalCutpoints(backward, cv="prefit").fit(X[:, None], Y)
