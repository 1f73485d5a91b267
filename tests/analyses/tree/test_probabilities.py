"""A tree's ROC curve and calibration."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import unioda

ATTRIBUTES = ["selfLR", "ClinLR", "DoleLR"]


def grown(rows, validate):
    return unioda.tree(
        rows, "vote", ATTRIBUTES, search="exact", depth=2, permutations=0, validate=validate
    )


def test_the_auc_ranks_rows_by_the_probability_in_their_leaf(anes96):
    survey = unioda.read(anes96)
    for new, judged in (None, survey[::2]), (survey[1::2], survey[1::2]):
        tree = grown(survey[::2], new)
        chances = tree.predict_proba(judged)["1"]
        assert tree.roc().auc == pytest.approx(roc_auc_score(judged["vote"], chances))
    assert tree.calibration().equals(tree.evaluate(new).calibration())


def test_held_out_rows_get_the_probabilities_of_their_own_folds_tree(anes96):
    survey = unioda.read(anes96)
    tree = grown(survey, [(np.arange(300), np.arange(300, 944))])
    held = tree.validation.predictions
    chances = grown(survey[:300], None).predict_proba(survey[held.index]).to_numpy()
    np.testing.assert_allclose(held.chances, chances)
    bands = tree.calibration().filter(level=1)
    assert (
        bands["predicted"].is_between(chances[:, 1].min() - 1e-9, chances[:, 1].max() + 1e-9).all()
    )
    assert tree.roc().auc == pytest.approx(roc_auc_score(held.actual, chances[:, 1]), abs=0.03)
    assert "AUC" in tree.plot("roc").get_legend().get_texts()[0].get_text()
