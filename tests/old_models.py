"""The models behind the files of format version 1 in `export/saved/`.

To write those files, run this from the repository's root with release 0.1.0 installed.
"""

import json
import tempfile
from pathlib import Path

import polars as pl
import pyreadstat

import unioda

SAVED = Path(__file__).parent / "export" / "saved"
PARTIES = ["Strong D", "Weak D", "Lean D", "Neither", "Lean R", "Weak R", "Strong R"]
SCHOOLING = {1: "Primary", 2: "Some high", 3: "High", 4: "Some college", 5: "College", 6: "Master"}
MODELS = {
    "labelled": ("party ~ selfLR + school", {}),
    "labelled-binary": ("voted ~ selfLR + age", {"validate": "loo"}),
    "weighted": ("PID ~ selfLR + age", {"weights": "income", "objective": "kappa"}),
    "robust": ("PID ~ selfLR + log(age)", {"estimator": "huber", "missing": {"selfLR": [7]}}),
    "selected": ("PID ~ selfLR + DoleLR + TVnews", {"select": "stepwise", "counts": "educ"}),
    "collinear": ("vote ~ age + I(2 * age) + selfLR", {"objective": [[2, 0], [0, 1]]}),
}


def labelled_survey(source, folder):
    """An SPSS file with labelled outcomes from 0, and a predictor that has a far code."""
    table = pl.read_csv(source).with_columns(
        party="PID", voted="vote", school=pl.col("educ").replace(7, 99)
    )
    labels = {
        "party": dict(enumerate(PARTIES)),
        "voted": {0: "Clinton", 1: "Dole"},
        "school": SCHOOLING | {99: "Other"},
    }
    path = Path(folder) / "survey.sav"
    pyreadstat.write_sav(table.to_pandas(), str(path), variable_value_labels=labels)
    return path


if __name__ == "__main__":
    assert unioda.__version__ == "0.1.0"
    answers = {}
    with tempfile.TemporaryDirectory() as folder:
        survey = labelled_survey("examples/anes96.csv", folder)
        for name, (formula, options) in MODELS.items():
            model = unioda.fit(formula, survey, **{"permutations": 19, "validate": 2} | options)
            model.save(SAVED / f"version-1-{name}.json")
            answers[name] = {
                "levels": model.predict(survey)[::8].to_list(),
                "scores": pl.Series(model.scores(survey)[::8]).fill_nan(None).to_list(),
            }
    (SAVED / "version-1-answers.json").write_text(json.dumps(answers) + "\n")
