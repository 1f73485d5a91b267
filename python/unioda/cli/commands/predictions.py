"""The commands that apply a rule, or measure one that is given."""

from pathlib import Path
from typing import Literal

import polars as pl

import unioda
from unioda.cli.commands.shared import OUTPUT, READING, ROWS, TABLE, Names
from unioda.cli.options import (
    Codes,
    Reading,
    Rows,
    given,
    labels,
    names,
    numbers,
)
from unioda.cli.output import Output, TableOutput, tell
from unioda.data.columns import Missing
from unioda.data.files import Request, read_file
from unioda.errors import InputError


def predict(
    model: Path,
    file: Path,
    /,
    *,
    keep: Names = (),
    scores: bool = False,
    probabilities: bool = False,
    unseen: Literal["error", "null"] = "error",
    reading: Reading = READING,
    output: TableOutput = TABLE,
) -> None:
    """Apply a saved model to new rows: one answer for each, in their order.

    For example:

        unioda predict model.json new.csv --keep id --output predictions.csv

    Args:
        model: A file written by `--save`, from `unioda fit`, `oda` or `tree`.
        file: The new rows.
        keep: Columns to copy beside the predictions, such as an identifier.
        scores: Add the regression's scores.
        probabilities: Add the chance of each level, as p_LEVEL.
        unseen: With null, a category that the model never saw gets no prediction and no error.
    """
    output.check(model, file)
    loaded = unioda.load(model)
    kept = tuple(dict.fromkeys(names(keep) or ()))
    request = reading.request(file, _missing_codes(loaded))
    added = _predictions(loaded, request, unseen, scores=scores, probabilities=probabilities)
    if clash := {series.name for series in added}.intersection(kept):
        raise InputError(f"--keep {clash.pop()} clashes with a column that predict adds.")
    # Read apart and as text, so that an identifier such as 007 comes back as it was written.
    as_written = request._replace(columns=kept, text=kept, missing=None)
    copied = read_file(as_written) if kept else pl.DataFrame()
    if lost := added[0].null_count():
        cause = "lack a predictor" if unseen == "error" else "cannot be scored"
        tell(f"{lost:,} of {len(added[0]):,} rows {cause} and have no prediction.")
    output.show(pl.DataFrame([*copied, *added]))


def _missing_codes(loaded: unioda.Analysis | unioda.Rule) -> Missing:
    """The reader needs them too, to find the numbers in a column that has words for no answer."""
    if isinstance(loaded, unioda.Model):
        return loaded.regression.spec.missing
    if isinstance(loaded, unioda.Tree):
        return {own.name: own.missing for own in loaded.structure.attributes}
    rule = loaded if isinstance(loaded, unioda.Rule) else loaded.rule
    return rule.missing


def _predictions(
    loaded: unioda.Analysis | unioda.Rule,
    request: Request,
    unseen: str,
    *,
    scores: bool,
    probabilities: bool,
) -> list[pl.Series]:
    if scores and not isinstance(loaded, unioda.Model):
        raise InputError("--scores needs a model from `unioda fit`, which has a regression.")
    if isinstance(loaded, unioda.Rule):
        if probabilities:
            raise InputError("--probabilities needs more than a bare rule. Save `unioda oda`.")
        values = read_file(request._replace(columns=(loaded.attribute,))).to_series()
        return [loaded.predict(values, unseen=unseen).alias("predicted")]
    frame = read_file(request._replace(columns=loaded.variables or None))
    added = [loaded.predict(frame, unseen=unseen).alias("predicted")]
    if scores and isinstance(loaded, unioda.Model):
        added.append(pl.Series("score", loaded.scores(frame, unseen=unseen), nan_to_null=True))
    if probabilities:
        added += [one.alias(f"p_{one.name}") for one in loaded.predict_proba(frame, unseen=unseen)]
    return added


def evaluate(
    file: Path,
    /,
    *,
    outcome: str,
    predicted: str,
    cutpoints: Codes = None,
    direction: Literal["ascending", "descending"] | None = None,
    levels: Codes = None,
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: Output = OUTPUT,
) -> None:
    """Measure the accuracy of given predictions, or of scores with given cuts.

    For example:

        unioda evaluate ratings.csv --outcome truth --predicted rater
        unioda evaluate trial.csv --outcome disease --predicted marker --cutpoints 4.5

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        outcome: The column of actual levels.
        predicted: The column of predicted levels, or with --cutpoints of scores.
        cutpoints: The cuts on the scores, with commas between.
        direction: Whether the levels rise (the default) or fall with the scores.
        levels: The outcome's levels from low to high, such as None,Mild,Severe.
    """
    output.check(file)
    found = unioda.evaluate(
        outcome,
        predicted,
        data=reading.data(file, rows.missing_codes()),
        **given(cutpoints=cutpoints and numbers(cutpoints, "--cutpoints"), direction=direction),
        **given(levels=levels and labels(levels)),
        **rows.arguments(),
    )
    output.show(found)
