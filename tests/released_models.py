"""The results behind the files of the present format version in `export/saved/`, one of each kind.

To write those files for a release with a new format, run this from the repository's root. It leaves
the files of a version alone once they exist.
"""

import json
from functools import partial

import polars as pl

import unioda
from old_models import SAVED
from unioda.export.saving import VERSION

QUICK = {"permutations": 19, "validate": 2}


def survey(source):
    """The example survey, with a text category, a column with gaps, an area and an event."""
    row = pl.int_range(pl.len())
    return pl.read_csv(source).with_columns(
        school=pl.format("level {}", "educ"),
        town=pl.format("town {}", pl.col("popul") % 40),
        gappy=pl.when(row % 7 > 0).then("ClinLR"),
        area=row // 40,
        is_seen=row % 3 > 0,
    )


def results(data):
    fit = partial(unioda.fit, data=data, **QUICK)
    oda = partial(unioda.oda, data=data, **QUICK)
    bands = partial(unioda.bands, data=data, n_bands=3, **QUICK)
    return {
        "rule": unioda.cutpoints("selfLR", "vote", data=data, objective="f1"),
        "analysis": oda("selfLR", "vote", at_least={"sensitivity": 90}, confidence=95),
        "categories": oda("school", "vote", weights="income"),
        "incomplete": fit("PID ~ selfLR + gappy", incomplete="keep", objective="kappa"),
        "clustered": fit("vote ~ selfLR + s(age, df=3) + school", clusters="area"),
        "robust": fit("vote ~ selfLR + log(age)", estimator="huber"),
        "ordinal": fit("DoleLR ~ selfLR + age", estimator="ordinal"),
        "logistic": fit("vote ~ selfLR + TVnews + age", estimator="logistic", select="stepwise"),
        "flexible": fit("vote ~ selfLR + gappy + town", estimator="flexible"),
        "tree": unioda.tree(data, "vote", ["selfLR", "gappy", "school"], depth=2, validate=2),
        "bands": bands("gappy", "vote", objective="iv"),
        "measured-bands": bands("educ", "income", clusters="area"),
        "survival-bands": bands("TVnews", "age", event="is_seen"),
    }


if __name__ == "__main__":
    answers = SAVED / f"version-{VERSION}-answers.json"
    assert not answers.exists(), "Released files must stay as they are."
    data = survey("examples/anes96.csv")
    predictions = {}
    for name, result in results(data).items():
        result.save(SAVED / f"version-{VERSION}-{name}.json")
        predictions[name] = data.select(result.to_polars()).to_series()[::16].to_list()
    answers.write_text(json.dumps(predictions) + "\n")
