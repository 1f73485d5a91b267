import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import unioda
from unioda import InputError
from unioda.resample import budget

ATTRIBUTES = ["strong", "gappy", "rating", "colour", "grade", "partial"]


def survey(seed=0, n=150):
    random = np.random.default_rng(seed)
    y = random.integers(1, 5, n)
    grades = ["low", "fair", "good", "high", "top"]
    return pl.DataFrame(
        {
            "y": y,
            "strong": y + random.normal(size=n),
            "gappy": np.where(random.random(n) < 0.3, np.nan, random.normal(size=n)),
            "rating": np.clip(y + random.integers(-3, 4, n), 0, 7),
            "colour": [[None, *"abcdef"][at] for at in random.integers(7, size=n)],
            "grade": pl.Series(
                [[None, *grades][at] for at in random.integers(6, size=n)], dtype=pl.Enum(grades)
            ),
            "partial": np.where(y == 4, np.nan, random.normal(size=n).round(1)),
            "w": random.uniform(0.2, 3, n),
            "times": random.integers(0, 4, n),
            "site": random.choice(["north", "south"], n),
        }
    ).with_columns(pl.when(pl.int_range(n) % 29 > 0).then("y"))


def noise(random, attributes, n, classes=3):
    """Correlated columns with ties, each missing from none to most of its values."""
    x = 0.7 * random.normal(size=n) + 0.7 * random.normal(size=(attributes, n))
    x[::2] = np.round(2 * x[::2])
    x[random.random(x.shape) < np.linspace(0, 0.75, attributes)[:, None]] = np.nan
    y = random.choice(classes, n, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    return {"y": y} | {f"x{number}": own for number, own in enumerate(x)}


def assert_is_oda(record, analysis):
    rule = analysis.rule
    assert record["error"] is None
    assert (record["n"], record["dropped"]) == (analysis.n, analysis.dropped)
    if rule.mapping:
        assert dict(zip(record["categories"], record["classes"], strict=True)) == {
            str(category): level for category, level in rule.mapping.items()
        }
    else:
        assert (record["cutpoints"], record["classes"]) == ([*rule.cutpoints], [*rule.classes])
    assert record["ess"] == pytest.approx(analysis.training.ess, abs=1e-9)
    assert record["validated_ess"] == pytest.approx(analysis.validation.ess, abs=1e-9)
    assert record["validation"] == analysis.validation.description


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"direction": "ascending"},
        {"direction": [2, 1, 4, 3], "levels": [1, 2, 3, 4], "degenerate": True, "seed": 7},
        {"objective": "kappa", "validate": 3},
        {"objective": "mae", "counts": "times"},
        {"objective": "accuracy", "min_size": 4, "validate": "loo"},
        {"weights": "w"},
        {"weights": "w", "objective": "return"},
        {"samples": "site", "direction": "descending", "validate": 2},
        {"validate": survey(1), "missing": {"rating": [7]}},
    ],
    ids=lambda options: ",".join(options),
)
def test_each_row_is_what_oda_finds(options):
    data, draws = survey(n=80 if "samples" in options else 150), 300
    cuts_only = {"direction", "min_size"} & options.keys()
    names = [name for name in ATTRIBUTES if not (cuts_only and name == "colour")]
    for record in unioda.screen(data, "y", names, permutations=draws, **options).to_dicts():
        alone = unioda.oda(record["attribute"], "y", data=data, permutations=draws, **options)
        assert_is_oda(record, alone)
        # Two estimates of one p-value, from different permutations.
        p = (record["p_value"] + alone.significance.p_value) / 2
        assert abs(record["p_value"] - p) <= 4 * np.sqrt(p * (1 - p) / draws / 2) + 1 / draws
        assert record["p_adjusted"] >= record["p_value"]
        if record["chance_ess"] is not None:
            assert record["chance_ess"] == pytest.approx(alone.significance.chance_ess, abs=1.5)


def test_groups_are_analysed_apart_and_a_missing_key_is_a_group():
    data = survey(n=300).with_columns(pl.when(pl.col("w") < 2.3).then("site"))
    found = unioda.screen(data, "y", ["strong", "colour"], by="site", permutations=99)
    assert found["site"].to_list() == ["north", "north", "south", "south", None, None]
    for record in found.to_dicts():
        rows = data.filter(pl.col("site").eq_missing(record["site"]))
        assert_is_oda(record, unioda.oda(record["attribute"], "y", data=rows, permutations=0))


def test_hold_out_rows_are_matched_to_their_group():
    data, held = survey(), survey(1).filter(site="south")
    north, south = unioda.screen(
        data, "y", "strong", by="site", validate=held, permutations=0
    ).to_dicts()
    assert "hold-out" in north["error"]
    assert north["ess"] > 0
    rows = data.filter(site="south")
    assert_is_oda(south, unioda.oda("strong", "y", data=rows, validate=held, permutations=0))


def test_a_bad_column_gets_its_reason_and_the_rest_go_on():
    data = survey().select("y", "strong", constant=1.5, empty=None, wild=np.inf * pl.col("w"))
    data = data.with_columns(
        binary=pl.col("strong") > 2,
        lone=pl.when(y=1).then("strong"),
        day=pl.date(2020, 1, 1),
        typo=pl.Series(["?", *map(str, range(149))]),
    )
    found = unioda.screen(data, "y", permutations=99)
    errors = dict(zip(found["attribute"], found["error"], strict=True))
    assert errors.pop("strong") is None
    expected = ["constant", "empty", "infinite", "degenerate=True", "one level", "Date", "'?'"]
    assert all(word in error for word, error in zip(expected, errors.values(), strict=True))
    assert found["p_adjusted"].to_list() == [0.01] + [None] * 7
    assert unioda.screen(data, "y", "day").schema == found.schema


def test_a_group_without_outcomes_gets_a_reason():
    data = survey().with_columns(pl.when(site="south").then("y"))
    found = unioda.screen(data, "y", "strong", by="site", counts="times")
    assert "empty" in found["error"][0]
    assert found["error"][1] is None


def test_classes_keep_the_labels_of_the_outcome():
    words = ["no", "maybe", "yes"]
    data = pl.DataFrame({"y": pl.Series(words, dtype=pl.Enum(words)).gather([0, 0, 1, 1, 2, 2])})
    data = data.with_columns(x=pl.int_range(6), code=pl.Series([5, 5, 9, 9, 7, 7]))
    found = unioda.screen(data, "y", categorical=["code"], permutations=0, validate=None)
    assert found["classes"].to_list() == [words, ["no", "yes", "maybe"]]
    assert found["categories"].to_list() == [None, ["5", "7", "9"]]
    assert found["p_value"].null_count() == found["validated_ess"].null_count() == 2


def test_two_classes_get_the_exact_p_value():
    data = survey().with_columns(pl.col("y") > 2)
    for record in unioda.screen(data, "y", ["strong", "gappy"], permutations=99).to_dicts():
        alone = unioda.oda(record["attribute"], "y", data=data, validate=None)
        assert record["p_value"] == alone.significance.p_value


@pytest.mark.parametrize("adjust", ["westfall-young", "holm"])
def test_the_family_wise_error_on_noise_is_five_percent(adjust):
    runs, random = (1000 if adjust == "westfall-young" else 300), np.random.default_rng(3)
    options = {"direction": "ascending", "degenerate": True, "validate": None, "threads": 1}
    least = np.array(
        [
            unioda.screen(
                noise(random, 12, 60), "y", permutations=99, seed=seed, adjust=adjust, **options
            )["p_adjusted"].min()
            for seed in range(runs)
        ]
    )
    margin = 3 * np.sqrt(0.05 * 0.95 / runs)
    assert np.mean(least <= 0.05) < 0.05 + margin
    if adjust == "westfall-young":
        assert np.mean(least <= 0.05) > 0.05 - margin
        # With 99 permutations the ranks are coarse, which errs on the safe side.
        assert 0.37 < np.mean(least <= 0.5) < 0.53


def test_copies_of_an_attribute_cost_nothing_and_independent_ones_cost_sidak():
    random = np.random.default_rng(5)
    y = random.integers(3, size=200)
    x = random.normal(size=200) + 0.2 * y
    options = {"direction": "ascending", "permutations": 20_000, "validate": None}
    copies = unioda.screen({"y": y, "a": x, "b": x, "c": np.exp(x)}, "y", **options)
    assert copies["p_adjusted"].to_list() == pytest.approx(copies["p_value"].to_list(), rel=0.02)
    others = {f"n{number}": random.normal(size=200) for number in range(9)}
    best = (
        unioda.screen({"y": y, "a": x} | others, "y", **options).sort("p_value").row(0, named=True)
    )
    assert 0.001 < best["p_value"] < 0.1
    assert best["p_adjusted"] == pytest.approx(unioda.sidak(best["p_value"], 10), rel=0.25)


@pytest.mark.parametrize(("adjust", "peer"), [("holm",) * 2, ("sidak",) * 2, ("fdr", "fdr_bh")])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_leaders_get_enough_permutations_to_be_significant(adjust, peer):
    from statsmodels.stats.multitest import multipletests

    data = noise(np.random.default_rng(1), 300, 90)
    data["x0"] = data["x0"] + 3 * data["y"]
    found = unioda.screen(
        data, "y", direction="ascending", permutations=99, adjust=adjust, validate=None
    )
    assert found["p_adjusted"][0] < 0.05 < found["p_adjusted"][1:].min()
    assert found["permutations"][0] > 300 / 0.05
    assert found["permutations"].median() == 99
    expected = multipletests(found["p_value"].to_numpy(), method=peer)[1]
    assert found["p_adjusted"].to_numpy() == pytest.approx(expected)


def test_a_small_budget_takes_permutations_then_rows_and_then_refuses(monkeypatch):
    data = noise(np.random.default_rng(2), 4, 6000)
    data["x0"] = data["x0"] + data["y"]

    def within(allowed):
        monkeypatch.setattr(budget, "TEST_BUDGET", allowed)
        monkeypatch.setattr(budget, "VALIDATION_BUDGET", allowed / 1000)
        return unioda.screen(data, "y", direction="ascending").row(0, named=True)

    fewer, sampled = within(3e7), within(2e5)
    assert 199 < fewer["permutations"] < 25_000
    assert fewer["tested"] == fewer["n"] == 6000
    assert 1000 <= sampled["tested"] < sampled["n"]
    assert sampled["p_adjusted"] <= 4 / 200
    assert (sampled["cutpoints"], sampled["ess"]) == (fewer["cutpoints"], fewer["ess"])
    assert sampled["validation"] == "one held-out tenth of the rows"
    with pytest.raises(InputError, match="permutations=0"):
        within(1e2)


@pytest.mark.parametrize("weights", [None, "w"])
def test_many_rows_get_the_same_rule_without_a_sort(weights, monkeypatch):
    monkeypatch.setattr(budget, "VALIDATION_BUDGET", 1)
    data, options = survey(n=90_000), {"direction": "ascending", "weights": weights}
    found = unioda.screen(data, "y", ["strong", "rating", "partial"], permutations=0, **options)
    for record in found.to_dicts():
        alone = unioda.oda(record["attribute"], "y", data=data, permutations=0, **options)
        # The tenth that is held out is another than oda's.
        assert record["validated_ess"] == pytest.approx(alone.validation.ess, abs=3)
        assert_is_oda(record | {"validated_ess": alone.validation.ess}, alone)


def test_huge_counts_are_tested_on_a_subsample(monkeypatch):
    monkeypatch.setattr(budget, "TEST_BUDGET", 1e8)
    table = {"x": [1, 1, 2, 2], "y": [0, 1, 0, 1], "cases": np.array([3, 1, 1, 3]) * 10**11}
    found = unioda.screen(table, "y", counts="cases").row(0, named=True)
    assert (found["n"], found["ess"]) == (8 * 10**11, 50)
    assert found["validated_ess"] == pytest.approx(50, abs=0.01)
    assert found["p_value"] <= 1 / 200
    with pytest.raises(InputError, match="subsample"):
        unioda.screen(table, "y", counts="cases", permutations=99)


def test_a_file_a_pandas_frame_and_an_array_outcome_agree(anes96):
    import pandas as pd

    options = {"direction": "ascending", "permutations": 99}
    from_file = unioda.screen(anes96, "PID", ["selfLR", "age"], **options)
    frame = pd.read_csv(anes96)
    found = unioda.screen(frame[["selfLR", "age"]], frame["PID"].to_numpy(), **options)
    assert_frame_equal(found, from_file)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": ["strnog"]}, "Did you mean 'strong'"),
        ({"attributes": ["y"]}, "another role"),
        ({"attributes": []}, "no attributes"),
        ({"attributes": [3]}, "list of text"),
        ({"outcome": [1, 2, 1]}, "lengths must be equal"),
        ({"by": "n"}, "its own column"),
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"adjust": "bonferroni"}, "not known"),
        ({"alpha": 5}, "between 0 and 1"),
        ({"min_size": 0}, "min_size"),
        ({"direction": [1, 2]}, "each level"),
        ({"categorical": ["color"]}, "Did you mean 'colour'"),
        ({"stop_after": 5, "adjust": None}, "adjust="),
        ({"permutations": 10**7}, "1,000,000"),
        ({"executor": 4}, "ProcessPoolExecutor"),
        ({"permutatons": 4}, "Did you mean 'permutations'"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        unioda.screen(survey(), **{"outcome": "y"} | options)
