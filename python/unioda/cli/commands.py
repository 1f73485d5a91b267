"""The commands, each a function whose docstring is its --help."""

import functools
from collections.abc import Callable
from inspect import Parameter as Argument
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

import unioda
from unioda.analyses.evaluation import saved_missing
from unioda.checks import check_choice, check_whole
from unioda.cli.flags import NAMES, NUMBERS, WHOLE, WHOLE_OR_WORD, add_flags
from unioda.cli.mirroring import PLAIN_READING, Command, Reading, mirrors, refuse_flags
from unioda.cli.output import (
    Dialect,
    ModelOutput,
    ReportOutput,
    SqlOutput,
    TableOutput,
    as_sql,
    followed_by,
    tell,
)
from unioda.data.files import read_file
from unioda.errors import InputError
from unioda.options import DEFAULTS, RunOptions
from unioda.writing import as_path

Formula = Annotated[str, Parameter(help='The model, such as "y ~ a + b". Put it in quotes.')]


_CATEGORICAL = Annotated[bool, Parameter(negative="--ordered")]
_PRINTED_TABLE = TableOutput()


@mirrors(unioda.fit, by=NAMES, trim=float, bootstrap=WHOLE, diagnostics=bool)
def fit(formula: Formula, /, *, output: ModelOutput, **options: Any) -> Any:
    """Fit a regression, then the cuts on its scores that classify best.

    For example:

        unioda fit survey.csv "PID ~ selfLR + age + C(educ)"
        unioda fit survey.sav "rating ~ ." --missing 99 --report rating.html
        unioda fit trial.xlsx "pain ~ dose" --levels None,Mild,Severe --save m.json
        unioda fit survey.csv "PID ~ selfLR + age" --by region -o regions.csv

    Args:
        by: Columns whose groups are fitted apart, for a table with a row for each group.
        trim: The share that a robust method trims or winsorizes.
        bootstrap: Add the spread of the cuts over this many bootstrap samples, such as 1000.
        diagnostics: Add checks of a least-squares fit's assumptions and unusual rows.
    """
    if "trim" in options:
        options["estimator_options"] = {"trim": options.pop("trim")}
    if _is_grouped(unioda.fit_many, output, options):
        return unioda.fit_many(formula, **options)
    resamples = options.pop("bootstrap", 0)
    diagnostics = options.pop("diagnostics", False)
    _check_diagnostics(diagnostics, options.get("estimator", "ols"))
    model = output.save_if_asked(unioda.fit(formula, **options))
    further = {"diagnostics": model.regression.diagnostics()} if diagnostics else {}
    return followed_by(model, **further, **_bootstrap(model, resamples, options))


def _is_grouped(batch: Callable[..., Any], output: ModelOutput, options: dict[str, Any]) -> bool:
    """Whether --by asks for the call `batch`. Flags that do not suit the answer are refused."""
    if not options.get("by"):
        options.pop("by", None)
        return False
    unknown = sorted(options.keys() - signature(batch).parameters.keys())
    refuse_flags(["save", "report", "sql", *unknown], options | vars(output), "--by")
    return True


def _check_diagnostics(wanted: bool, estimator: str) -> None:
    if wanted and estimator != "ols":
        raise InputError(f"--diagnostics are of least squares, not of --estimator {estimator}.")


def _bootstrap(result: Any, resamples: int, options: dict[str, Any]) -> dict[str, Any]:
    """Bootstraps a result for `--bootstrap`, and returns the bootstrap under the key "bootstrap".
    The mapping is empty if `resamples` is 0."""
    if not resamples:
        return {}
    resamples = check_whole("--bootstrap", resamples, 1, 2**53)
    running = {name: options[name] for name in options.keys() & {"seed", "threads", "progress"}}
    return {"bootstrap": result.bootstrap(resamples, **running)}


@mirrors(unioda.oda, by=NAMES, categorical=_CATEGORICAL, bootstrap=WHOLE)
def oda(*, outcome: str, attribute: str, output: ModelOutput, **options: Any) -> Any:
    """Find the rule on one attribute that classifies best (UniODA).

    For example:

        unioda oda survey.csv --outcome vote --attribute selfLR
        unioda oda sites.csv --outcome eroded --attribute soil --categorical

    Args:
        outcome: The column to predict.
        attribute: The column to predict it from.
        by: Columns whose groups are analysed apart, for a table with a row for each group.
        categorical: Treat the attribute's values as unordered. Text is, by default.
        bootstrap: Add the spread of the cuts over this many bootstrap samples, such as 1000.
    """
    if _is_grouped(unioda.screen, output, options):
        return unioda.screen(outcome=outcome, attributes=attribute, **options)
    resamples = options.pop("bootstrap", 0)
    analysis = output.save_if_asked(unioda.oda(attribute, outcome, **options))
    return followed_by(analysis, **_bootstrap(analysis, resamples, options))


@mirrors(unioda.cutpoints, smooth=bool)
def cutpoints(*, outcome: str, scores: str, output: ModelOutput, **options: Any) -> Any:
    """Find the best cuts on any model's scores, with no test and no validation.

    For example:

        unioda cutpoints graded.csv --outcome grade --scores judge --smooth
        unioda cutpoints risks.csv --outcome fraud --scores risk --sql postgres

    Args:
        outcome: The column of actual levels.
        scores: The column of scores.
        smooth: Find steadier cuts, for a few hundred cases or fewer.
    """
    return output.save_if_asked(unioda.cutpoints(scores, outcome, **options))


@mirrors(
    unioda.bands, event=str, n_bands=WHOLE_OR_WORD, objective=str, direction=str, bootstrap=WHOLE
)
def bands(*, outcome: str, score: str, output: ModelOutput, **options: Any) -> Any:
    """Cut a score into risk groups, for a rate, a mean or survival.

    For example:

        unioda bands loans.csv --score income --outcome default --objective iv --sql postgres
        unioda bands trial.csv --score marker --outcome days --event died --report groups.docx

    Args:
        outcome: The column of two classes, of measurements or, with --event, of times.
        score: The column to cut.
        event: The column that is 1 where the time ended in the event, and 0 where it was censored.
        n_bands: The most bands, or auto for the fewest that do as well on held-out rows.
        objective: variance, or for two classes iv, the information value.
        direction: ascending, descending, or monotone for the better of the two.
        bootstrap: Add the spread of the cuts over this many bootstrap samples, such as 1000.
    """
    resamples = options.pop("bootstrap", 0)
    result = output.save_if_asked(unioda.bands(score, outcome, **options))
    return followed_by(result, **_bootstrap(result, resamples, options))


@mirrors(unioda.balance, attributes=NAMES, categorical=NAMES)
def balance(*, group: str, output: ReportOutput, **options: Any) -> Any:
    """Describe each attribute by group, with standardised differences.

    For example:

        unioda balance trial.csv --group arm --report table1.docx
        unioda balance cohort.sav --group treated --attributes age,sex --weights w

    Args:
        group: The column that divides the cases, such as their treatment.
        attributes: The columns to compare, with commas between. By default, all the others.
        categorical: Numeric attributes to treat as categories, with commas between.
    """
    return unioda.balance(group=group, **options)


@mirrors(
    unioda.screen,
    attributes=NAMES,
    categorical=NAMES,
    n_bands=WHOLE_OR_WORD,
    event=str,
    adjust=str,
    alpha=float,
)
def screen(*, outcome: str, output: TableOutput, **options: Any) -> Any:
    """Run oda on many attributes, with p-values adjusted for their number.

    For example:

        unioda screen survey.csv --outcome vote
        unioda screen genes.parquet --outcome relapse --by site -o screen.parquet

    Args:
        outcome: The column to predict.
        attributes: The columns to try, with commas between. By default, all the others.
        categorical: Numeric attributes to treat as unordered, with commas between.
        n_bands: Run bands in place of oda, with at most this many, or auto.
        event: Run bands for survival. The outcome is a time, and this column is 1 for the event.
        adjust: westfall-young, holm, sidak, fdr or none.
        alpha: The level that holm, sidak and fdr need enough permutations to reach.
    """
    if options.get("adjust") == "none":
        options["adjust"] = None
    return unioda.screen(outcome=outcome, **options)


@mirrors(
    unioda.tree,
    attributes=NAMES,
    search=str,
    depth=WHOLE,
    max_leaves=WHOLE,
    alpha=float,
    categorical=NAMES,
)
def tree(*, outcome: str, output: ModelOutput, **options: Any) -> Any:
    """Find a classification tree.

    For example:

        unioda tree survey.csv --outcome vote --report tree.html
        unioda tree trial.sav --outcome relapse --search exact --depth 3 --min-size 20

    Args:
        outcome: The column to predict.
        attributes: The columns to split on, with commas between. By default, all the others.
        search: grow, exact or cta.
        depth: The most splits on the way to a leaf.
        max_leaves: The most leaves.
        alpha: The level that admits a split.
        categorical: Numeric attributes to treat as unordered, with commas between.
    """
    return output.save_if_asked(unioda.tree(outcome=outcome, **options))


@mirrors(
    unioda.evaluate,
    outcome=str,
    predicted=str,
    cutpoints=NUMBERS,
    direction=Literal["ascending", "descending"],
    unseen=Literal["error", "null"],
)
def _evaluate_given(*, output: ReportOutput, **options: Any) -> Any:
    """Measure the accuracy of a saved model on new rows, or of given predictions or cuts.

    For example:

        unioda evaluate model.json cohort.csv --report validation.docx
        unioda evaluate model.json orders.parquet --by month -o months.csv
        unioda evaluate ratings.csv --outcome truth --predicted rater
        unioda evaluate trial.csv --outcome disease --predicted marker --cutpoints 4.5

    Args:
        file: A model written by `--save`, or else the data with the predictions.
        rows: The new rows for a saved model. If they lack the model's weights, counts, clusters or
            strata, give that flag the word none.
        outcome: Without a model, the column of actual levels.
        predicted: Without a model, the column of predicted levels, or with --cutpoints of scores.
        cutpoints: The cuts on the scores, with commas between.
        direction: Whether the levels rise or fall with the scores.
        unseen: With null, rows with a category that the model never saw are dropped and counted.
    """
    refuse_flags(["unseen"], options, "given predictions")
    return unioda.evaluate(options.pop("outcome"), options.pop("predicted"), **options)


@functools.wraps(_evaluate_given, assigned=["__doc__"])
def evaluate(file: Path, rows: Path | None = None, /, **flags: Any) -> Any:
    if rows is None:
        if not flags.keys() >= {"outcome", "predicted"}:
            raise InputError("Give a saved model and a file of rows, or --outcome and --predicted.")
        return _evaluate_given(file, **flags)
    refuse_flags(["outcome", "predicted", "cutpoints", "direction", "levels"], flags, "a model")
    output = flags.pop("output", ReportOutput())
    output.check(file, rows)
    loaded = unioda.load(file)
    data = flags.pop("reading", PLAIN_READING).data(
        rows, saved_missing(loaded, flags.get("missing"))
    )
    options = {name: value != "none" and value for name, value in flags.items()}
    return output.show(loaded.evaluate(data, **options))


_, *_FLAGS = signature(_evaluate_given).parameters.values()
vars(evaluate)["__signature__"] = Signature(
    [
        Argument("file", Argument.POSITIONAL_ONLY, annotation=Path),
        Argument("rows", Argument.POSITIONAL_ONLY, annotation=Path | None, default=None),
        *(flag.replace(default=None) if flag.name == "predicted" else flag for flag in _FLAGS),
    ]
)


@mirrors(unioda.ols, estimator=str, trim=float, resamples=WHOLE, seed=WHOLE, diagnostics=bool)
def regress(formula: Formula, /, *, output: SqlOutput, **options: Any) -> Any:
    """Fit a regression alone, by least squares or a robust method.

    For example:

        unioda regress survey.csv "income ~ educ + age + I(age**2)"
        unioda regress survey.csv "income ~ educ + age" --estimator lts

    Args:
        estimator: ols (the default), or a robust one such as huber, mm, lad, lts or theil_sen.
        trim: The share that a robust method trims or winsorizes.
        resamples: Bootstrap samples for a robust method's intervals; 0 for none.
        seed: Seeds a robust method. The default is 0.
        diagnostics: Add checks of a least-squares fit's assumptions and unusual rows.
    """
    estimator = options.pop("estimator", "ols")
    diagnostics = options.pop("diagnostics", False)
    _check_diagnostics(diagnostics, estimator)
    if estimator == "ols":
        refuse_flags(["trim", "resamples", "seed"], options, "--estimator ols")
        regression: Any = unioda.ols(formula, **options)
    else:
        regression = unioda.robust(formula, estimator=estimator, **options)
    further = {"diagnostics": regression.diagnostics()} if diagnostics else {}
    return followed_by(regression, **further)


@mirrors(
    unioda.best_subsets, method=str, criterion=str, max_size=WHOLE, keep=WHOLE, alpha=float, id=str
)
def select(formula: Formula, /, *, output: SqlOutput, **options: Any) -> Any:
    """Choose among the predictors of a formula, which lists every candidate term.

    For example:

        unioda select survey.csv "PID ~ ." --max-size 4
        unioda select survey.csv "PID ~ ." --method stepwise --criterion bic

    Args:
        method: best_subsets (the default), stepwise, forward, backward or build_model.
        criterion: rss, aic or bic for best subsets; p (their default), aic or bic for the stepwise
            methods.
        max_size: The most terms in a subset.
        keep: How many subsets of each size to list.
        alpha: The p-value below which a term stays.
        id: The column by which unusual rows are named.
    """
    directions = {"stepwise": "both", "forward": "forward", "backward": "backward"}
    method = options.pop("method", "best_subsets").replace("-", "_")
    check_choice("method", method, ["best_subsets", *directions, "build_model"])
    if method == "best_subsets":
        refuse_flags(["report", "sql", "id"], options | vars(output), "--method best_subsets")
        return unioda.best_subsets(formula, **options)
    if method in directions:
        return unioda.stepwise(formula, direction=directions[method], **options)
    return unioda.build_model(formula, **options)


def predict(
    model: Path,
    file: Path,
    /,
    *,
    keep: NAMES = None,
    scores: bool = False,
    probabilities: bool = False,
    unseen: Literal["error", "null"] = "error",
    reading: Reading = PLAIN_READING,
    output: TableOutput = _PRINTED_TABLE,
) -> None:
    """Apply a saved model to new rows: one answer for each, in their order.

    For example:

        unioda predict model.json new.csv --keep id --output predictions.csv

    Args:
        model: A file written by `--save`, from `unioda fit`, `cutpoints`, `oda`, `tree` or `bands`.
        file: The new rows.
        keep: Columns to copy beside the predictions, such as an identifier.
        scores: Add the regression's scores.
        probabilities: Add the chance of each level, as p_LEVEL.
        unseen: With null, a category that the model never saw gets no prediction and no error.
    """
    output.check(model, file)
    loaded: Any = unioda.load(model)
    if scores and not isinstance(loaded, unioda.Model):
        raise InputError("--scores needs a model from `unioda fit`, which has a regression.")
    is_rule = isinstance(loaded, unioda.Rule)
    if probabilities and not isinstance(loaded, unioda.Analysis):
        raise InputError("--probabilities needs more than a bare rule or bands. Save `unioda oda`.")
    request = reading.request(file, saved_missing(loaded))
    columns = (loaded.attribute,) if is_rule else loaded.variables or None
    frame = read_file(request._replace(columns=columns))
    predicted = loaded.predict(frame.to_series() if is_rule else frame, unseen=unseen)
    added = [predicted.alias("predicted")]
    if scores:
        added.append(pl.Series("score", loaded.scores(frame, unseen=unseen), nan_to_null=True))
    if probabilities:
        chances = loaded.predict_proba(frame, unseen=unseen)
        added += [chance.alias(f"p_{chance.name}") for chance in chances]
    kept: tuple[str, ...] = tuple(dict.fromkeys(keep or ()))
    if clash := {series.name for series in added}.intersection(kept):
        raise InputError(f"--keep {clash.pop()} clashes with a column that predict adds.")
    # Read apart and as text, so that an identifier such as 007 comes back as it was written.
    as_written = request._replace(columns=kept, text=kept, missing=None)
    copied = read_file(as_written) if kept else pl.DataFrame()
    if lost := predicted.null_count():
        cause = "lack a predictor" if unseen == "error" else "cannot be scored"
        tell(f"{lost:,} of {len(predicted):,} rows {cause} and have no prediction.")
    output.show_table(pl.DataFrame([*copied, *added]))


def sql(model: Path, /, *, dialect: Dialect) -> None:
    """Print a saved model as one SQL expression that gives each row's level.

    For example:

        unioda sql model.json --dialect postgres

    Args:
        model: A file written by `--save`.
        dialect: The database that is to run the expression.
    """
    print(as_sql(unioda.load(model), dialect))


def run(file: Path, /, *, json: bool = False, **options: Any) -> None:
    """Run a MegaODA or CTA command file.

    For example:

        unioda run analysis.pgm

    Args:
        file: The command file. Its data files are looked for beside it.
        json: Print the results as JSON.
    """
    from unioda.cli.megaoda import run_file

    run_file(as_path(file), json=json, options=options)


add_flags(run, {name: DEFAULTS.get(name) for name in RunOptions.__annotations__}, {})

ALL: tuple[Command, ...] = (
    fit,
    predict,
    sql,
    cutpoints,
    oda,
    bands,
    screen,
    tree,
    balance,
    evaluate,
    regress,
    select,
    run,
)
