import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import unioda
from unioda import InputError


def ratings(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    y = np.digitize(a + 2 * abs(b) + rng.normal(size=rows), [0.5, 2.5])
    return pl.DataFrame({"y": y, "a": a, "b": b, "n": rng.integers(1, 4, rows)})


def fit(formula, data=None, **options):
    return unioda.fit(formula, ratings() if data is None else data, permutations=0, **options)


@pytest.mark.parametrize("options", [{}, {"objective": "mae"}, {"counts": "n"}])
def test_the_better_model_wins_from_either_side(options):
    line, curve = fit("y ~ a + b", **options), fit("y ~ a + s(b)", **options)
    forward, backward = unioda.compare(line, curve), unioda.compare(curve, line)
    assert (forward.better, backward.better) == (1, 0)
    assert (forward.lower, forward.upper) == pytest.approx((-backward.upper, -backward.lower))
    assert "Model 1 does better" in str(backward)


@pytest.mark.parametrize("options", [{}, {"clusters": np.arange(300) // 10}, {"counts": "n"}])
def test_the_same_model_in_other_words_differs_by_nothing(options):
    found = unioda.compare(fit("y ~ a", **options), fit("y ~ I(3 - a)", **options))
    assert (found.estimate, found.better) == (0, None)
    # All that is left is the half case by which two rules could differ unseen.
    assert -2.5 < found.lower < 0 < found.upper < 2.5


def test_both_are_held_out_on_the_same_entries():
    data = ratings(80).with_columns(pl.col("a", "b").round())
    rival = fit("y ~ b", data, estimator=LinearRegression(), counts="n", validate=3)
    found = unioda.compare(fit("y ~ a", data, estimator="ordinal", counts="n", validate=3), rival)
    one, other = found.validations
    np.testing.assert_array_equal(one.predictions.index, other.predictions.index)
    assert found.estimate == pytest.approx(other.ess - one.ess)


def test_on_hold_out_data_it_is_the_paired_difference_of_the_two_predictions():
    new = ratings(2000, 1)
    models = [fit(formula, validate=new, objective="accuracy") for formula in ("y ~ a", "y ~ s(b)")]
    one, other = (100.0 * (model.predict(new) == new["y"]).to_numpy() for model in models)
    found, error = unioda.compare(*models), np.std(other - one, ddof=1) / 2000**0.5
    assert found.estimate == pytest.approx(np.mean(other - one))
    assert found.upper - found.estimate == pytest.approx(1.96 * error, rel=0.01)


def test_models_with_different_gaps_meet_on_the_rows_they_share():
    data = ratings().with_columns(b=pl.when(pl.int_range(300) >= 50).then("b"))
    found = unioda.compare(fit("y ~ a", data), fit("y ~ s(b)", data))
    whole = unioda.compare(fit("y ~ a", data[50:]), fit("y ~ s(b)", data[50:]))
    assert found.estimate == pytest.approx(whole.estimate)
    assert "250 cases" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objective": "kappa"}, "different objectives"),
        ({"data": ratings(seed=1)}, "differ in their rows"),
        ({"weights": "n"}, "sampling design"),
        ({"validate": ratings(seed=1)}, "same rows"),
    ],
)
def test_unlike_models_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        unioda.compare(fit("y ~ a"), fit("y ~ b", **options))


SORTED = [ratings().with_row_index().sort("y", key) for key in "ab"]


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ s(a)", "y ~ b"])
@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas, pl.DataFrame.to_dict])
def test_rows_sorted_differently_within_each_level_are_refused(formula, convert):
    first = fit("y ~ a", convert(SORTED[0]))
    with pytest.raises(InputError, match=r"order of them.*id="):
        unioda.compare(first, fit(formula, convert(SORTED[1])))
    assert unioda.compare(first, fit(formula, convert(SORTED[0]))).notes == ()


def test_files_sorted_differently_are_refused(tmp_path):
    for name, data in zip("ab", SORTED, strict=True):
        data.write_csv(tmp_path / f"{name}.csv")
    with pytest.raises(InputError, match="order of them"):
        unioda.compare(fit("y ~ a", tmp_path / "a.csv"), fit("y ~ a + b", tmp_path / "b.csv"))


def test_hold_out_rows_sorted_differently_are_refused():
    new = [ratings(seed=1).sort("y", key) for key in "ab"]
    with pytest.raises(InputError, match="order of them"):
        unioda.compare(fit("y ~ a", validate=new[0]), fit("y ~ b", validate=new[1]))


@pytest.mark.parametrize("options", [{}, {"clusters": "site"}, {"counts": "n"}])
def test_rows_are_matched_by_their_ids(options):
    one, other = (data.with_columns(site=pl.col("index") % 30) for data in SORTED)
    first = fit("y ~ a", one, id="index", **options)
    matched, alike = (
        unioda.compare(first, fit("y ~ a + s(b)", data, id="index", **options))
        for data in (other, one)
    )
    assert (matched.lower, matched.upper) == pytest.approx((alike.lower, alike.upper))


def test_a_column_that_was_rescaled_or_filled_is_still_in_order():
    gaps = ratings().with_columns(a=pl.when(pl.int_range(300) % 9 > 0).then("a"))
    filled = gaps.with_columns(pl.col("a").fill_null(0) * 10)
    assert unioda.compare(fit("y ~ a", gaps), fit("y ~ a", filled)).estimate == 0


def test_columns_that_no_formula_uses_may_hold_anything():
    odd = ratings().with_columns(
        wide=pl.col("n").cast(pl.Int128),
        far=pl.lit(2**30).cast(pl.Date),
        nested=pl.struct("a", "b"),
        nothing=None,
    )
    extras = {"z": np.ones(300) * 1j, "one": np.array(1), "grid": np.ones((300, 2)), "word": "a"}
    assert fit("y ~ a", odd).rule == fit("y ~ a", ratings().to_dict() | extras).rule


def test_two_given_cuts_differ_in_auc_as_by_delong(anes96):
    # pROC: roc.test(roc(vote, selfLR), roc(vote, income))$conf.int
    cuts = {"income": 17, "selfLR": 4.5}
    both = unioda.compare(
        *(unioda.evaluate("vote", x, data=anes96, cutpoints=cuts[x]) for x in cuts)
    )
    lead = both.auc_difference
    assert (lead.lower, lead.upper) == pytest.approx((0.1883193406, 0.2772002098), abs=2e-4)
    assert both.better == 1
    assert "lead in AUC" in str(both)


def rivals(data, **design):
    quick = {"permutations": 0, "validate": 3, **design}
    return {
        "model": unioda.fit("y ~ a + s(b)", data, **quick),
        "rule": unioda.oda("a", "y", data=data, direction="ascending", **quick),
        "tree": unioda.tree(data, "y", ["a", "b"], search="exact", depth=2, **quick),
        "given": unioda.evaluate("y", "b", data=data, cutpoints=[-0.5, 0.5], **design),
    }


@pytest.mark.parametrize("design", [{}, {"counts": "n", "clusters": np.arange(150) // 5}])
def test_any_two_results_meet_on_the_same_held_out_rows(design):
    data = ratings(150).with_columns(b=pl.when(pl.int_range(150) >= 10).then("b"))
    results = rivals(data, **design)
    for one, other in ("rule", "model"), ("tree", "rule"), ("given", "model"), ("tree", "given"):
        both = unioda.compare(results[one], results[other])
        first, second = both.validations
        np.testing.assert_array_equal(first.predictions.index, second.predictions.index)
        # Only the tree and the rule on `a` keep the rows that lack `b`.
        complete = data if {one, other} == {"tree", "rule"} else data[10:]
        shared = complete["n"].sum() if design else len(complete)
        assert (first.totals.sum(), second.totals.sum()) == pytest.approx((shared, shared))
        assert both.estimate == pytest.approx(second.ess - first.ess)
        assert both.auc_difference.estimate == pytest.approx(both.aucs[1] - both.aucs[0])
    assert second.ess == pytest.approx(results["given"].ess)
    assert both.aucs[1] == pytest.approx(results["given"].roc().auc)


def test_a_rule_and_the_regression_on_its_attribute_are_the_same_in_every_fold():
    data = ratings()
    rule = unioda.oda("a", "y", data=data, direction="ascending", permutations=0)
    both = unioda.compare(rule, fit("y ~ a", data))
    one, other = both.validations
    np.testing.assert_array_equal(one.predictions.predicted, other.predictions.predicted)
    assert (both.estimate, other.corrected) == (0, True)


def test_loaded_models_are_compared_through_their_evaluations(tmp_path):
    new = ratings(500, 1).with_columns(b=pl.when(pl.int_range(500) >= 20).then("b"))
    line, curve = fit("y ~ a"), fit("y ~ a + s(b)")
    curve.save(tmp_path / "curve.json")
    loaded = unioda.load(tmp_path / "curve.json")
    with pytest.raises(InputError, match="evaluate"):
        unioda.compare(line, loaded)
    both = unioda.compare(line.evaluate(new), loaded.evaluate(new))
    assert both.estimate == pytest.approx(curve.evaluate(new).ess - line.evaluate(new[20:]).ess)
    assert "480 cases" in both.notes[0]
    by_outcome = new.sort("y", maintain_order=True)
    with pytest.raises(InputError, match="order of them"):
        unioda.compare(line.evaluate(by_outcome), line.evaluate(by_outcome.sort("y", "a")))
