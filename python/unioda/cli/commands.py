"""One function for each command. Its docstring is its --help."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

import unioda
from unioda.checks import check_choice, check_whole
from unioda.cli.options import (
    Codes,
    Reading,
    Rows,
    Running,
    Search,
    TreeSearch,
    Whole,
    direction_argument,
    given,
    labels,
    names,
    numbers,
)
from unioda.cli.output import Json, Output, TableOutput, check_targets, tell
from unioda.data.columns import Missing
from unioda.data.files import Request, read_file
from unioda.errors import InputError
from unioda.report import cells
from unioda.report.blocks import Table
from unioda.report.selection import subsets

Names = Annotated[tuple[str, ...], Parameter(n_tokens=1)]
Saved = Annotated[Path | None, Parameter(group="Output")]

# Shared as defaults, which is safe because they are frozen.
_READING, _ROWS, _SEARCH, _RUNNING = Reading(), Rows(), Search(), Running()
_TREE_SEARCH = TreeSearch()
_OUTPUT, _TABLE = Output(), TableOutput()


def fit(
    file: Path,
    formula: str,
    /,
    *,
    estimator: str | None = None,
    trim: float | None = None,
    select: str | None = None,
    force: Names = (),
    covariance: str | None = None,
    bootstrap: Whole = None,
    diagnostics: bool = False,
    id: str | None = None,
    save: Saved = None,
    search: Search = _SEARCH,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: Output = _OUTPUT,
    running: Running = _RUNNING,
) -> None:
    """Fit a regression, then the cuts on its scores that classify best.

    For example:

        unioda fit survey.csv "PID ~ selfLR + age + C(educ)"
        unioda fit survey.sav "rating ~ ." --missing 99 --report rating.html
        unioda fit trial.xlsx "pain ~ dose" --levels None,Mild,Severe --save m.json

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        formula: Such as "y ~ a + b". Put it in quotes.
        estimator: ols (the default), ordinal, flexible, or a robust one such as huber, mm or lts.
        select: Choose among the predictors by this method, such as stepwise.
        force: Terms that the selection must keep, with commas between.
        trim: The share that a robust method trims or winsorizes.
        covariance: auto (the default) suits the sampling design. Or classical, HC3, CR3, survey.
        bootstrap: Add the spread of the cuts over this many bootstrap samples, such as 1000.
        diagnostics: Add checks of a least-squares fit's assumptions and unusual rows.
        id: The column by which the diagnostics name rows.
        save: Write the model to this JSON file, for `unioda predict`.
    """
    check_targets([save], [file, search.holdout])
    output.check(file, search.holdout, save)
    _check_diagnostics(diagnostics, estimator)
    model = unioda.fit(
        formula,
        reading.data(file, rows.missing_codes()),
        **given(estimator=estimator, select=select, force=names(force), covariance=covariance),
        **given(id=id),
        estimator_options=given(trim=trim) or None,
        **search.arguments(reading, rows),
        **running.arguments(),
    )
    if save is not None:
        model.save(save)
    checks = _diagnostics(model.regression, diagnostics)
    output.show(model, **checks, **_bootstrap(model, bootstrap, search, running))


def _check_diagnostics(wanted: bool, estimator: str | None) -> None:
    if wanted and estimator not in (None, "ols"):
        raise InputError(f"--diagnostics are of least squares, not of --estimator {estimator}.")


def _diagnostics(regression: Any, wanted: bool) -> dict[str, Any]:
    return {"diagnostics": regression.diagnostics()} if wanted else {}


def _bootstrap(
    result: unioda.Analysis, resamples: int | None, search: Search, running: Running
) -> dict[str, Any]:
    if not resamples:
        return {}
    resamples = check_whole("--bootstrap", resamples, 1, 2**53)
    return {"bootstrap": result.bootstrap(resamples, seed=search.seed or 0, **running.arguments())}


def predict(
    model: Path,
    file: Path,
    /,
    *,
    keep: Names = (),
    scores: bool = False,
    probabilities: bool = False,
    unseen: Literal["error", "null"] = "error",
    reading: Reading = _READING,
    output: TableOutput = _TABLE,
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
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: Output = _OUTPUT,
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


def oda(
    file: Path,
    /,
    *,
    outcome: str,
    attribute: str,
    direction: Codes = None,
    categorical: Annotated[bool | None, Parameter(negative="--ordered")] = None,
    samples: str | None = None,
    bootstrap: Whole = None,
    save: Saved = None,
    search: Search = _SEARCH,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: Output = _OUTPUT,
    running: Running = _RUNNING,
) -> None:
    """Find the rule on one attribute that classifies best (UniODA).

    For example:

        unioda oda survey.csv --outcome vote --attribute selfLR
        unioda oda sites.csv --outcome eroded --attribute soil --categorical

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        outcome: The column to predict.
        attribute: The column to predict it from.
        direction: any (the default), ascending, descending, monotone, or an order such as 2,1,3.
        categorical: Treat the attribute's values as unordered. Text is, by default.
        samples: The column that names each row's sample, for one rule that serves them all.
        bootstrap: Add the spread of the cuts over this many bootstrap samples, such as 1000.
        save: Write the result to this JSON file, for `unioda predict`.
    """
    check_targets([save], [file, search.holdout])
    output.check(file, search.holdout, save)
    analysis = unioda.oda(
        attribute,
        outcome,
        data=reading.data(file, rows.missing_codes()),
        **given(direction=direction_argument(direction), categorical=categorical, samples=samples),
        **search.arguments(reading, rows),
        **running.arguments(),
    )
    if save is not None:
        analysis.save(save)
    output.show(analysis, **_bootstrap(analysis, bootstrap, search, running))


def screen(
    file: Path,
    /,
    *,
    outcome: str,
    attributes: Names = (),
    by: Names = (),
    direction: Codes = None,
    categorical: Names = (),
    samples: str | None = None,
    adjust: str | None = None,
    alpha: float | None = None,
    search: Search = _SEARCH,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: TableOutput = _TABLE,
    running: Running = _RUNNING,
) -> None:
    """Run oda on many attributes, with p-values adjusted for their number.

    For example:

        unioda screen survey.csv --outcome vote
        unioda screen genes.parquet --outcome relapse --by site -o screen.parquet

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        outcome: The column to predict.
        attributes: The columns to try, with commas between. By default, all the others.
        by: Screen separately within the groups of these columns.
        direction: any (the default), ascending, descending, monotone, or the classes in order.
        categorical: Numeric attributes to treat as unordered, with commas between.
        samples: The column that names each row's sample, for rules that serve them all.
        adjust: westfall-young (the default), holm, sidak, fdr or none.
        alpha: The level that holm, sidak and fdr need enough permutations to reach.
    """
    output.check(file, search.holdout)
    adjustment = {"adjust": None} if adjust == "none" else given(adjust=adjust)
    table = unioda.screen(
        reading.data(file, rows.missing_codes()),
        outcome,
        names(attributes),
        **given(by=names(by), direction=direction_argument(direction)),
        **given(categorical=names(categorical), samples=samples, alpha=alpha),
        **adjustment,
        **search.arguments(reading, rows),
        **running.arguments(),
    )
    output.show(table, _screened)


def _screened(frame: pl.DataFrame) -> Table:
    """The columns that fit a terminal, led by those of any groups."""
    names = frame.columns[: frame.columns.index("attribute") + 1]
    shown: cells.Shown = {
        **{name: (name, cells.label) for name in names},
        "n": ("n", cells.count),
        "ess": ("ESS", cells.fixed(2)),
        "chance_ess": ("By chance", cells.fixed(2)),
        "validated_ess": ("Held out", cells.fixed(2)),
        "p_value": ("p", cells.p_value),
        "p_adjusted": ("Adjusted p", cells.p_value),
        **({"error": ("Error", cells.label)} if frame["error"].count() else {}),
    }
    return Table.of("screen", "Attributes", frame, shown, note="--output also saves the rules.")


def tree(
    file: Path,
    /,
    *,
    outcome: str,
    attributes: Names = (),
    method: Annotated[str | None, Parameter(name="--search")] = None,
    depth: Whole = None,
    max_leaves: Whole = None,
    alpha: float | None = None,
    categorical: Names = (),
    save: Saved = None,
    search: TreeSearch = _TREE_SEARCH,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: Output = _OUTPUT,
    running: Running = _RUNNING,
) -> None:
    """Find a classification tree.

    For example:

        unioda tree survey.csv --outcome vote --report tree.html
        unioda tree trial.sav --outcome relapse --search exact --depth 3 --min-size 20

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        outcome: The column to predict.
        attributes: The columns to split on, with commas between. By default, all the others.
        method: grow (the default), exact or cta.
        depth: The most splits on the way to a leaf.
        max_leaves: The most leaves.
        alpha: The level that admits a split. The default is 0.05.
        categorical: Numeric attributes to treat as unordered, with commas between.
        save: Write the tree to this JSON file, for `unioda predict`.
    """
    check_targets([save], [file, search.holdout])
    output.check(file, search.holdout, save)
    found = unioda.tree(
        reading.data(file, rows.missing_codes()),
        outcome,
        names(attributes),
        **given(search=method, depth=depth, max_leaves=max_leaves, alpha=alpha),
        **given(categorical=names(categorical)),
        **search.arguments(reading, rows),
        **running.arguments(),
    )
    if save is not None:
        found.save(save)
    output.show(found)


def regress(
    file: Path,
    formula: str,
    /,
    *,
    estimator: str = "ols",
    covariance: str | None = None,
    trim: float | None = None,
    resamples: Whole = None,
    seed: Whole = None,
    diagnostics: bool = False,
    id: str | None = None,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: Output = _OUTPUT,
    running: Running = _RUNNING,
) -> None:
    """Fit a regression alone, by least squares or a robust method.

    For example:

        unioda regress survey.csv "income ~ educ + age + I(age**2)"
        unioda regress survey.csv "income ~ educ + age" --estimator lts

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        formula: Such as "y ~ a + b". Put it in quotes.
        estimator: ols (the default), or a robust one such as huber, mm, lad, lts or theil_sen.
        covariance: auto (the default) suits the sampling design. Or classical, HC3, CR3, survey.
        trim: The share that a robust method trims or winsorizes.
        resamples: Bootstrap samples for a robust method's intervals; 0 for none.
        seed: Seeds a robust method. The default is 0.
        diagnostics: Add checks of a least-squares fit's assumptions and unusual rows.
        id: The column by which unusual rows are named.
    """
    output.check(file)
    robust_only = given(trim=trim, resamples=resamples, seed=seed)
    call: Callable[..., Any] = unioda.ols
    options = given(covariance=covariance, id=id)
    _check_diagnostics(diagnostics, estimator)
    if estimator == "ols":
        _refuse_options(robust_only, "--estimator ols")
    else:
        call, options = unioda.robust, options | {"estimator": estimator, **robust_only}
    data = reading.data(file, rows.missing_codes())
    regression = call(formula, data, **options, **rows.arguments(), **running.arguments())
    output.show(regression, **_diagnostics(regression, diagnostics))


def _refuse_options(options: dict[str, Any], choice: str) -> None:
    for name in options:
        raise InputError(f"--{name.replace('_', '-')} does not apply to {choice}.")


def select(
    file: Path,
    formula: str,
    /,
    *,
    method: str = "best_subsets",
    criterion: str | None = None,
    force: Names = (),
    max_size: Whole = None,
    keep: Whole = None,
    alpha: float | None = None,
    id: str | None = None,
    report: Annotated[Path | None, Parameter(group="Output")] = None,
    rows: Rows = _ROWS,
    reading: Reading = _READING,
    output: TableOutput = _TABLE,
    running: Running = _RUNNING,
) -> None:
    """Choose among the predictors of a formula.

    For example:

        unioda select survey.csv "PID ~ ." --max-size 4
        unioda select survey.csv "PID ~ ." --method stepwise --criterion bic

    Args:
        file: CSV, TSV, Parquet, Excel, SPSS, Stata or SAS, or a folder of Parquet files.
        formula: Every candidate term, such as "y ~ .". Put it in quotes.
        method: best_subsets (the default), stepwise, forward, backward or build_model.
        criterion: rss, aic or bic for best subsets; p, aic or bic for the stepwise methods.
        force: Terms that every model holds, with commas between.
        max_size: The most terms in a subset.
        keep: How many subsets of each size to list.
        alpha: The p-value below which a term stays.
        id: The column by which unusual rows are named.
        report: Write a stepwise or build_model result to this .html, .docx, .xlsx or other file.
    """
    directions = {"stepwise": "both", "forward": "forward", "backward": "backward"}
    method = method.replace("-", "_")
    check_choice("--method", method, ["best_subsets", *directions, "build_model"])
    output.check(file)
    whole = Output(json=output.json, report=report)
    whole.check(file, output.output)
    options = given(
        criterion=criterion, force=names(force), max_size=max_size, keep=keep, alpha=alpha
    )
    options |= given(id=id) | rows.arguments() | running.arguments()
    data = reading.data(file, rows.missing_codes())
    if method == "best_subsets":
        _refuse_options(given(report=report, id=id), "--method best_subsets")
        output.show(unioda.best_subsets(formula, data, **options), subsets)
        return
    result: Any
    if method in directions:
        result = unioda.stepwise(formula, data, direction=directions[method], **options)
    else:
        result = unioda.build_model(formula, data, **options)
    whole.show(result)
    if output.output is not None:
        TableOutput(output=output.output).show(result.table())


def run(file: Path, /, *, json: Json = False, running: Running = _RUNNING) -> None:
    """Run a MegaODA or CTA command file.

    For example:

        unioda run analysis.pgm

    Args:
        file: The command file. Its data files are looked for beside it.
        json: Print the results as JSON.
    """
    from unioda.cli.run import run_file

    run_file(file, json=json, options=running.arguments())


ALL: tuple[Callable[..., None], ...] = (
    fit,
    predict,
    oda,
    screen,
    tree,
    evaluate,
    regress,
    select,
    run,
)
