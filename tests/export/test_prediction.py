"""SQL, polars, single rows and lazy frames, each against `predict` on a whole frame."""

import pickle

import numpy as np
import polars as pl
import pytest

import unioda
from engines import DIALECTS, select
from old_models import labelled_survey
from unioda import InputError
from unioda.classify import predictor

BARE = {"permutations": 0, "validate": None}
LEVELS = ["it's low", "mid\\dle", 'the "top"']
ODD = 'my "x`'


def sample(rows, seed):
    random = np.random.default_rng(seed)
    x, z, g = random.normal(size=rows), random.integers(1, 9, rows), random.integers(3, size=rows)
    latent = x + z / 4 + g / 2 + random.normal(size=rows)
    return pl.DataFrame(
        {
            "y": pl.Series(np.array(LEVELS)[np.digitize(latent, [1, 2.3])], dtype=pl.Enum(LEVELS)),
            ODD: x,
            "z": np.where(random.random(rows) < 0.05, 99, z),
            "g": np.array(["a'", "b", "NA"])[g],
            "flag": random.random(rows) < 0.4,
            "rank": pl.Series(np.array(["lo", "hi"])[z // 5], dtype=pl.Enum(["lo", "hi"])),
        }
    ).with_columns(twice=2 * pl.col("z"))


TRAINING = sample(400, 0)
NEW = pl.concat([TRAINING, sample(200, 1)]).drop("y")
NEW[3, ODD], NEW[4, ODD], NEW[5, ODD] = None, float("nan"), float("inf")
NEW[6, "g"], NEW[7, "g"], NEW[8, "g"], NEW[9, "flag"] = "new", "", None, None
NEW[10, "z"], NEW[11, "z"], NEW[12, "twice"], NEW[13, "rank"] = 0, -3, 1, None
X, MISSING = '`my "x```', {"missing": {"z": [99], "twice": [198]}}


def fitted(formula, **options):
    return lambda: unioda.fit(f"y ~ {formula}", TRAINING, **BARE, **MISSING | options)


def analysed(attribute, **options):
    return lambda: unioda.oda(attribute, "y", data=TRAINING, degenerate=True, **BARE, **options)


RESULTS = {
    "cuts": analysed(ODD),
    "codes": analysed("z", missing={"z": [99]}),
    "text": analysed("g", missing={"g": ["NA"]}),
    "numbers as categories": analysed("z", categorical=True),
    "booleans": analysed("flag"),
    "ordered text": analysed("rank"),
    "linear": fitted(f"{X} + z + g + flag + rank"),
    "tied scores": fitted("z + g - 1"),
    "interactions": fitted(f"{X} * g * flag + C(z) + z:{X}"),
    "functions": fitted(f"log(z) + I({X} ** 2 / z) + sqrt(abs({X})) + C(I(z * 2))"),
    "learned terms": fitted(f"s({X}) * g + poly(z, 3) + scale(z):flag"),
    "collinear": fitted(f"z + twice + {X}"),
    "robust": fitted(f"z + {X}", estimator="huber"),
    "ordinal": fitted(f"z + g + {X}", estimator="ordinal"),
    "flexible": fitted(f"z + g + {X}", estimator="flexible"),
    "no predictor": fitted("1 + flag", select="stepwise", degenerate=True),
}


@pytest.fixture(scope="module", params=RESULTS)
def case(request):
    result = RESULTS[request.param]()
    expected = result.predict(NEW, unseen="null")
    assert expected.null_count() < NEW.height / 2
    return result, expected


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_predicts_as_predict_does(case, dialect):
    result, expected = case
    assert select(dialect, result.to_sql(dialect), NEW) == expected.to_list()


def test_polars_predicts_as_predict_does(case):
    result, expected = case
    found = NEW.lazy().with_columns(result.to_polars()).collect(engine="streaming")["y"]
    assert found.equals(expected, check_dtypes=True)


def test_one_row_gets_the_answer_that_it_gets_among_others(case):
    result, expected = case
    for at, row in enumerate(NEW[:40].iter_rows(named=True)):
        for given in row, NEW[at], {name: [value] for name, value in row.items()}:
            found = result.predict(given, unseen="null")
            assert found.equals(expected[at : at + 1], check_dtypes=True, check_names=True)
    assert result.predict(NEW[:1].to_pandas()).equals(expected[:1])
    assert pickle.loads(pickle.dumps(result)).predict(NEW[0]).equals(expected[:1])


def test_a_lazy_frame_and_parquet_are_read_in_batches(case, monkeypatch, tmp_path):
    result, expected = case
    monkeypatch.setattr(predictor, "BATCH_ROWS", 250)
    NEW.write_parquet(tmp_path / "new.parquet")
    for given in NEW.lazy(), tmp_path:
        assert result.predict(given, unseen="null").equals(expected, check_dtypes=True)
    assert result.predict(NEW.lazy().head(0)).equals(expected[:0], check_dtypes=True)


@pytest.mark.parametrize(
    ("name", "row", "cause"),
    [
        ("text", 6, "has not seen"),
        ("linear", 6, "never saw"),
        ("cuts", 5, "infinite"),
        ("functions", 10, "undefined"),
        ("collinear", 12, "estimated"),
    ],
)
def test_a_row_that_cannot_be_scored_is_an_error_unless_null_is_asked_for(name, row, cause):
    result = RESULTS[name]()
    for rows in NEW[row], NEW[[0, row]]:
        with pytest.raises(InputError, match=cause):
            result.predict(rows)
        assert result.predict(rows, unseen="null")[-1] is None
    with pytest.raises(InputError, match='unseen="skip"'):
        result.predict(NEW[0], unseen="skip")


def test_an_error_in_a_later_batch_says_where_its_rows_start(monkeypatch):
    monkeypatch.setattr(predictor, "BATCH_ROWS", 4)
    with pytest.raises(InputError, match=r"after row 4: .* row 2\b"):
        RESULTS["cuts"]().predict(NEW.lazy())


def test_one_value_gives_one_plain_level():
    cuts, text = RESULTS["codes"]().rule, RESULTS["text"]()
    values = [1, np.int8(8), np.float32(4), 99, None, float("nan")]
    assert list(map(cuts.predict, values)) == cuts.predict(values).to_list()
    assert text.rule.predict("b") == text.rule.mapping["b"]
    assert text.predict(["b", "a'"]).to_list() == [text.rule.mapping[key] for key in ("b", "a'")]
    assert text.rule.predict("new", unseen="null") is None


def test_a_rule_reads_any_column_and_puts_a_score_on_a_cut_below_it():
    rule = unioda.cutpoints([0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 1.5, 1.5]).for_column("risk")
    frame = pl.DataFrame({"risk": [rule.cutpoints[0], np.nextafter(rule.cutpoints[0], 1)]})
    assert frame.select(rule.to_polars()).to_series().to_list() == [0.5, 1.5]
    assert select("sqlite", rule.to_sql("sqlite"), frame) == [0.5, 1.5]


@pytest.mark.parametrize("formula", ["selfLR + school", "selfLR + sqrt(voted)", None])
def test_a_labelled_column_is_read_as_labels_or_as_codes(anes96, tmp_path, formula):
    path = labelled_survey(anes96, tmp_path)
    labels, codes = unioda.read(path), unioda.read(path, labels=False)
    how = {"missing": {"school": [99]}, "degenerate": True, **BARE}
    if formula:
        result = unioda.fit(f"party ~ {formula}", labels, **how)
    else:
        result = unioda.oda("school", "party", data=labels, **how)
    expected = result.predict(labels)
    for frame in labels, codes:
        assert result.predict(frame).equals(expected)
        assert frame.select(result.to_polars()).to_series().equals(expected, check_dtypes=True)
    assert select("sqlite", result.to_sql("sqlite"), codes) == expected.to_list()
