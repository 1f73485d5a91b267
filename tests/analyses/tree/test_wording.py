"""A tree says what was tested, kept and classified."""

import numpy as np
import polars as pl

import unioda

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=312)
DATA = pl.DataFrame({"x": X, "y": (X / 2 + RANDOM.normal(size=312) > 0).astype(int)})
WEIGHTS = RANDOM.uniform(1, 2, 312)
CTA = {"search": "cta", "search_options": {"loo": None}, "depth": 1, "validate": None}


def test_a_weighted_tree_counts_both_of_its_tests():
    for weights, tests in (None, 1), (WEIGHTS, 2):
        assert (
            unioda.tree(DATA, "y", weights=weights, validate=None).significance.weighings == tests
        )


def test_a_tree_without_a_split_claims_no_effect():
    tree = unioda.tree(DATA, "y", min_size=156, **CTA)
    text = " ".join(str(tree).split())
    assert (tree.leaves.height, tree.significance.p_value) == (1, 0.001)
    assert "No split was kept" in text
    assert "does better than chance" not in text


def test_a_return_that_one_level_dominates_is_explained():
    how = {"permutations": 0, "validate": None}
    for factor in 1, 3:
        how["weights"] = WEIGHTS * np.where(DATA["y"], factor, 1)
        for result in (
            unioda.tree(DATA, "y", **CTA | how),
            unioda.tree(DATA, "y", objective="return", **how),
            unioda.oda("x", "y", data=DATA, objective="return", **how),
            unioda.fit("y ~ x", DATA, objective="return", **how),
        ):
            assert ("favours 1 at the cost of ESS" in " ".join(result.notes)) == (factor == 3)


def test_cta_gives_its_classified_cases_in_the_heading_methods_and_figure(tmp_path):
    tree = unioda.tree(DATA.with_columns(x=pl.Series(X).scatter(range(68), None)), "y", **CTA)
    tree.report(tmp_path / "tree.md")
    text = " ".join((tmp_path / "tree.md").read_text().split())
    assert "312 cases, of which 244 are classified" in text
    assert "classified 244 of the 312 cases" in text
    assert "no cases dropped" not in text
    drawn = [label.get_text() for ax in tree.plot().figure.axes for label in ax.texts]
    assert any("244 classified" in label and "of 312" in label for label in drawn)
