"""A fitted rule on new rows, against other programs and against plain arithmetic."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import unioda
from old_models import SAVED
from unioda.classify.forecasts import ScoreDistribution

QUICK = {"permutations": 0, "validate": None}
DESIGN = {"weights": "w", "clusters": "psu", "strata": "stratum"}


@pytest.fixture(scope="module")
def survey(anes96):
    row, age = pl.col("row"), pl.col("age")
    frame = unioda.read(anes96).with_row_index("row")
    return frame.with_columns(w=1 + age / 30, psu=row // 8, stratum=row // 160, older=age > 45)


@pytest.fixture(scope="module")
def new(survey):
    return survey[1::2]


@pytest.fixture(scope="module")
def model(survey):
    return unioda.fit("vote ~ selfLR + age", survey[::2], estimator="logistic", permutations=0)


def assert_same_figures(one, other):
    assert one.external.keys() == other.external.keys()
    for name, rows in one.external.items():
        np.testing.assert_allclose(rows, other.external[name], rtol=1e-6, err_msg=name)


def test_the_logistic_model_is_that_of_statsmodels(survey, model):
    x = sm.add_constant(survey[::2]["selfLR", "age"].to_numpy())
    peer = sm.Logit(survey[::2]["vote"].to_numpy(), x).fit(disp=False)
    table = model.table("journal")
    assert table["odds_ratio"].to_list() == pytest.approx(np.exp(peer.params[1:]))
    assert table["std_error"].to_list() == pytest.approx(peer.bse[1:])
    assert model.estimator == "logistic"
    with pytest.raises(unioda.InputError, match=r'two levels.*"ordinal"'):
        unioda.fit("PID ~ age", survey, estimator="logistic")


def test_the_figures_are_those_of_statsmodels_proc_and_dcurves(model, new):
    result = model.evaluate(new)
    y = new["vote"].to_numpy()
    chances = model.predict_proba(new)["1"].to_numpy()
    peer = sm.Logit(y, sm.add_constant(np.log(chances / (1 - chances)))).fit(disp=False)
    slope = result.calibration_slope
    assert slope.estimate == pytest.approx(peer.params[1], rel=1e-7)
    assert (slope.lower, slope.upper) == pytest.approx(peer.conf_int()[1], rel=1e-4)
    assert result.brier.estimate == pytest.approx(brier_score_loss(y, chances))
    assert result.observed_expected.estimate == pytest.approx(y.sum() / chances.sum())
    assert result.ess_interval == unioda.evaluate(y, model.predict(new)).ess_interval
    # pROC: r <- roc(vote, p); auc(r); sqrt(var(r))
    assert (result.roc().auc, result.roc().auc_std_error) == pytest.approx(
        (0.85699296154, 0.01748928288)
    )
    # dcurves 1.1.7: dca(rows, "vote", ["p"], thresholds=[0.1, 0.3, 0.7])
    curve = result.net_benefit[[9, 29, 69]]
    assert curve["threshold"].to_list() == [0.1, 0.3, 0.7]
    assert curve["net_benefit"].to_list() == pytest.approx(
        [0.352165725, 0.2518159806, 0.1327683616]
    )
    assert curve["treat_all"].to_list() == pytest.approx([0.343220339, 0.1555690073, -0.9703389831])
    false, true = result.confusion[:, 1] / result.n
    assert curve["rule"][1] == pytest.approx(true - false * 3 / 7)


def test_a_group_is_a_subpopulation_as_in_r_survey(model, new):
    # s <- subset(svydesign(~psu, strata = ~stratum, weights = ~w, data = rows), older)
    # svymean(~I((vote - p)^2), s); svyratio(~vote, ~p, s); svyglm(vote ~ qlogis(p), s, ...)
    group = model.evaluate(new, by="older", **DESIGN).groups[True]
    assert group.brier.estimate == pytest.approx(0.15537872)
    assert group.observed_expected.estimate == pytest.approx(0.9660616915)
    assert group.calibration_slope.estimate == pytest.approx(1.20979814929)
    rows = group.predictions
    error = rows.means((rows.chances[:, 1] - rows.actual) ** 2)[1].variance ** 0.5
    # Bell and McCaffrey's correction adds a little.
    assert error == pytest.approx(0.01211, rel=0.005)


def test_clusters_without_a_row_in_the_group_still_count(model, new):
    rows = new.with_columns(few=(pl.col("psu") % 10 == 0) | (pl.col("psu") == 1))
    group = model.evaluate(rows, by="few", **DESIGN).groups[True].predictions
    share = group.means(group.actual)[1]
    # The same variance comes from all the rows, with the group as one of two.
    whole = unioda.evaluate("vote", "vote", data=rows, **DESIGN).predictions
    assert share.variance == pytest.approx(
        whole.means(whole.actual, rows["few"].to_numpy())[0].variance[1]
    )
    alone = model.evaluate(rows.filter("few"), **DESIGN).predictions
    assert share.variance != pytest.approx(alone.means(alone.actual)[1].variance, rel=0.02)


def test_each_group_gets_the_figures_of_its_own_rows(model, new):
    rows = new.with_columns(
        site=pl.when(pl.col("educ") > 2).then(pl.col("educ").cast(pl.String)),
        age=pl.when(pl.col("educ") != 5).then("age"),
    )
    result = model.evaluate(rows, by="site")
    table = result.table()
    assert table["site"].to_list() == ["3", "4", "5", "6", "7", None]
    assert table.row(2, named=True)["n"] == 0
    assert result.groups["5"] is None
    assert table["n"].sum() + result.provenance.dropped == len(rows)
    alone = model.evaluate(rows.filter(site="6"))
    assert_same_figures(result.groups["6"], alone)
    assert table["auc_lower"][3] == pytest.approx(alone.roc().auc_interval.lower)
    assert_same_figures(result.overall, model.evaluate(rows))
    assert len(result.plot(measure="brier").get_yticklabels()) == 6
    json.dumps(result.to_dict(), allow_nan=False)


def test_counts_stand_for_repeated_rows_and_order_changes_nothing(model, new):
    rows = new.with_columns(times=pl.col("row") % 3 + 1)
    repeated = rows[np.arange(len(rows)).repeat(rows["times"])].reverse()
    for design in {}, {"weights": "w"}, DESIGN:
        counted = model.evaluate(rows, counts="times", **design)
        assert_same_figures(counted, model.evaluate(repeated, **design))


def test_more_levels_get_figures_for_each_level_or_above(survey, new):
    model = unioda.fit("PID ~ selfLR + age", survey[::2], estimator="ordinal", **QUICK)
    result = model.evaluate(new)
    chances = model.predict_proba(new).to_numpy()[:, 4:].sum(axis=1)
    assert list(result.brier) == [1, 2, 3, 4, 5, 6]
    assert result.brier[4].estimate == pytest.approx(brier_score_loss(new["PID"] >= 4, chances))
    row = result.table().filter(measure="auc", level=4)
    assert row["estimate"].item() == pytest.approx(roc_auc_score(new["PID"] >= 4, chances))
    assert model.evaluate(new, by="older").table("levels").height == 12


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: unioda.fit("I(2 * vote) ~ selfLR + C(educ)", rows, permutations=0, validate=3),
        lambda rows: unioda.oda("educ", "vote", data=rows, categorical=True, permutations=0),
        lambda rows: unioda.oda("DoleLR", "vote", data=rows, weights="w", **QUICK),
        lambda rows: unioda.tree(rows, "vote", ["selfLR", "ClinLR", "DoleLR"], validate=3),
    ],
)
def test_a_saved_result_is_evaluated_as_the_fitted_one(make, survey, new, tmp_path):
    fitted = make(survey[::2])
    fitted.save(tmp_path / "saved.json")
    result = fitted.evaluate(new)
    assert str(unioda.load(tmp_path / "saved.json").evaluate(new)) == str(result)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    y = new["vote"]
    weights = new["w"] if fitted.sampling else None
    chances = fitted.predict_proba(new)[:, 1]
    assert result.brier.estimate == pytest.approx(
        brier_score_loss(y, chances, sample_weight=weights)
    )
    hits = y == fitted.predict(new).sign()
    assert result.accuracy == pytest.approx(100 * np.average(hits, weights=weights))
    if fitted.rule.mapping:
        assert result.roc().auc == pytest.approx(roc_auc_score(y, chances))


def test_internal_validation_stands_beside_the_new_rows(model, new, tmp_path):
    table = model.evaluate(new).table()
    assert table.filter(measure="auc")["internal"].item() == model.roc().auc
    assert 0.8 < table.filter(measure="calibration_slope")["internal"].item() < 1.1
    model.evaluate(new).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Internal validation" in page
    assert "decision curve" in page
    assert "left out" not in page


@pytest.mark.parametrize("name", ["1", "2-ordinal", "2-analysis"])
def test_an_older_file_says_what_it_lacks(name, new):
    result = unioda.load(SAVED / f"version-{name}.json").evaluate(new)
    assert result.shift is None
    assert result.brier is not None
    assert any("shift is unknown" in note for note in result.notes)
    assert any("predicted level alone" in note for note in result.notes) == (name == "1")


def test_a_bare_rule_has_accuracy_and_auc_alone(survey, new):
    result = unioda.cutpoints("selfLR", "vote", data=survey[::2]).evaluate(new)
    assert result.roc().auc == pytest.approx(roc_auc_score(new["vote"], new["selfLR"]))
    assert result.brier is result.net_benefit is result.shift is None


def test_shift_is_the_population_stability_index():
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    rows = pl.DataFrame({"x": x, "y": x + random.normal(size=len(x)) > 0})
    rule = unioda.oda("x", "y", data=rows, **QUICK)
    edges = np.quantile(x, np.arange(1, 10) / 10)
    moved = np.bincount(np.searchsorted(edges, x + 0.5)) / len(x)
    expected = (moved - 0.1) @ np.log(moved / 0.1)
    assert rule.evaluate(rows.with_columns(pl.col("x") + 0.5)).shift == pytest.approx(
        expected, rel=0.03
    )
    again = rule.evaluate(rows)
    assert again.shift == 0
    assert "the same rows" in again.notes[-1]


def test_the_saved_ranges_hold_no_score_and_keep_tied_scores_apart():
    scores = np.random.default_rng(0).lognormal(0, 3, 300)
    edges = ScoreDistribution.of(scores, None, 300).edges
    assert len(edges) == 9
    assert all(float(f"{edge:.4g}") == pytest.approx(edge, rel=1e-12) for edge in edges)
    assert not np.isin(edges, scores).any()
    flag = ScoreDistribution.of(np.repeat([0.0, 1.0], [5, 95]), None, 100)
    assert flag.shares.tolist() == [0.05, 0.95]
    assert ScoreDistribution.of(np.ones(50), None, 50).shares.tolist() == [1]


def test_a_few_heavily_weighted_rows_get_few_ranges(survey):
    rule = unioda.oda("age", "vote", data=survey[:40], weights=np.full(40, 1e4), **QUICK)
    assert len(rule.score_distribution.edges) == 1


@pytest.mark.parametrize(
    "estimator",
    [Ridge(), DecisionTreeRegressor(max_depth=3), KNeighborsRegressor(5, weights="distance")],
)
def test_a_scikit_learn_score_shows_no_shift_where_there_is_none(estimator, survey, new):
    model = unioda.fit("vote ~ selfLR + age + income", survey[::2], estimator=estimator, **QUICK)
    assert model.evaluate(new).shift < 0.1


def test_a_logistic_model_takes_two_words_in_sorted_order(survey, model):
    rows = survey[::2].with_columns(pl.col("vote").replace_strict({0: "no", 1: "yes"}))
    worded = unioda.fit("vote ~ selfLR + age", rows.reverse(), estimator="logistic", **QUICK)
    assert worded.regression.estimates == pytest.approx(model.regression.estimates)
    assert "reference level is no." in " ".join(worded.table("journal", format="text").split())


def test_a_group_without_events_or_overlap_has_only_the_figures_it_can(model, new):
    groups = model.evaluate(new, by="vote").groups
    assert groups[0].calibration_slope is None
    assert groups[0].roc().auc is None
    ratio = groups[0].observed_expected
    assert ratio.estimate == ratio.lower == 0 < ratio.upper < 0.1


def test_probabilities_that_are_far_out_still_get_their_slope(model, new):
    rows = new.with_columns(selfLR=4 - 6 * (pl.col("selfLR") - 4))
    logits = model.scores(rows)
    peer = sm.Logit(rows["vote"].to_numpy(), sm.add_constant(logits)).fit(disp=False)
    assert model.evaluate(rows).calibration_slope.estimate == pytest.approx(
        peer.params[1], rel=1e-5
    )


def test_bad_new_rows_are_refused_with_a_remedy(survey, new):
    model = unioda.fit("vote ~ selfLR + C(educ)", survey[::2], weights="w", **QUICK)
    with pytest.raises(unioda.InputError, match="weights=False"):
        model.evaluate(new.drop("w"))
    assert model.evaluate(new.drop("w"), weights=False).cases is None
    odd = new.with_columns(educ=pl.col("educ").replace(7, 8))
    with pytest.raises(unioda.InputError, match="never saw"):
        model.evaluate(odd)
    assert model.evaluate(odd, unseen="null").dropped == (new["educ"] == 7).sum()
    coded = new.with_columns(vote=pl.when(pl.col("row") < 10).then(9).otherwise("vote"))
    with pytest.raises(unioda.InputError, match="missing="):
        model.evaluate(coded)
    assert model.evaluate(coded, missing={"vote": 9}).provenance.dropped_by == {"vote": 5}
