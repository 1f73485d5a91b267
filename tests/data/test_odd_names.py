"""polars reads a name such as ^x$ as a pattern. Here it is a name like any other, in every role."""

import numpy as np
import polars as pl
import pytest

import unioda
from unioda.analyses.streaming import sources

QUICK = {"permutations": 19, "validate": 2, "threads": 1}
FORMULA = "`^y$` ~ `^x$` + `^g$` + `^t$`"
CODES = {"missing": {"^t$": ["no"]}}
DESIGN = {"weights": "^w$", "clusters": "^c$", "strata": "^s$"}
CALLS = {
    "fit": (unioda.fit, {"formula": FORMULA, **CODES, **DESIGN, **QUICK}),
    "ordinal": (unioda.fit, {"formula": FORMULA, "estimator": "ordinal", **CODES, **QUICK}),
    "flexible": (unioda.fit, {"formula": FORMULA, "estimator": "flexible", **CODES, **QUICK}),
    "oda": (unioda.oda, {"attribute": "^g$", "outcome": "^y$", **DESIGN, **QUICK}),
    "tree": (unioda.tree, {"outcome": "^y$", "attributes": ["^x$", "^g$"], **DESIGN, **QUICK}),
    "screen": (unioda.screen, {"outcome": "^y$", "by": "^s$", **CODES, **QUICK}),
    "ols": (unioda.ols, {"formula": FORMULA, **CODES, **DESIGN}),
    "robust": (unioda.robust, {"formula": "`^x$` ~ `^w$`", "estimator": "lts", "id": "^c$"}),
}


@pytest.fixture(scope="module")
def data():
    random, rows = np.random.default_rng(0), np.arange(120)
    x = random.normal(size=120)
    columns = {
        "^y$": 1 * (x + random.normal(size=120) > 0),
        "^x$": np.where(rows == 3, np.nan, x),
        "^g$": pl.Series(random.choice(list("abc"), 120), dtype=pl.Enum(list("abc"))),
        "^t$": random.choice(["1", "2", "3", "no"], 120),
        "^w$": random.random(120) + 0.5,
        "^c$": rows % 20,
        "^s$": np.array(["p", "q"])[rows % 2],
    }
    return pl.DataFrame(columns)


def plain(value):
    """The same options or frame, with x in place of ^x$."""
    if isinstance(value, pl.DataFrame):
        return pl.DataFrame([series.alias(plain(series.name)) for series in value])
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.replace("^", "").replace("$", "") if isinstance(value, str) else value


@pytest.mark.parametrize("name", CALLS)
def test_a_call_answers_as_it_does_for_plain_names(data, name, tmp_path):
    call, options = CALLS[name]
    expected = call(data=plain(data), **plain(options))
    for source in data, data.to_pandas():
        result = call(data=source, **options)
        if name == "screen":
            assert result["ess"].equals(expected["ess"])
            continue
        result.report(tmp_path / "report.md")
        assert result.predict(source).to_numpy() == pytest.approx(
            expected.predict(plain(data)).to_numpy(), nan_ok=True
        )


def test_a_stream_answers_as_it_does_for_plain_names(data, monkeypatch):
    monkeypatch.setattr(sources, "COLLECTED_VALUES", 1)
    options = CALLS["fit"][1] | {"validate": None}
    expected = unioda.fit(data=plain(data).lazy(), **plain(options))
    assert unioda.fit(data=data.lazy(), **options).rule.cutpoints == expected.rule.cutpoints
