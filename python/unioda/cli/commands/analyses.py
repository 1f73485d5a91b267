"""The commands that find a rule."""

from pathlib import Path
from typing import Annotated, Any

import polars as pl
from cyclopts import Parameter

import unioda
from unioda.checks import check_whole
from unioda.cli.commands.shared import (
    OUTPUT,
    READING,
    ROWS,
    RUNNING,
    SEARCH,
    TABLE,
    TREE_SEARCH,
    Names,
    Saved,
    check_diagnostics,
    diagnostics_of,
)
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
    names,
)
from unioda.cli.output import Json, Output, TableOutput, check_targets
from unioda.report import cells
from unioda.report.blocks import Table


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
    search: Search = SEARCH,
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: Output = OUTPUT,
    running: Running = RUNNING,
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
    check_diagnostics(diagnostics, estimator)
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
    checks = diagnostics_of(model.regression, diagnostics)
    output.show(model, **checks, **_bootstrap(model, bootstrap, search, running))


def _bootstrap(
    result: unioda.Analysis, resamples: int | None, search: Search, running: Running
) -> dict[str, Any]:
    if not resamples:
        return {}
    resamples = check_whole("--bootstrap", resamples, 1, 2**53)
    return {"bootstrap": result.bootstrap(resamples, seed=search.seed or 0, **running.arguments())}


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
    search: Search = SEARCH,
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: Output = OUTPUT,
    running: Running = RUNNING,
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
    search: Search = SEARCH,
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: TableOutput = TABLE,
    running: Running = RUNNING,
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
    search: TreeSearch = TREE_SEARCH,
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: Output = OUTPUT,
    running: Running = RUNNING,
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


def run(file: Path, /, *, json: Json = False, running: Running = RUNNING) -> None:
    """Run a MegaODA or CTA command file.

    For example:

        unioda run analysis.pgm

    Args:
        file: The command file. Its data files are looked for beside it.
        json: Print the results as JSON.
    """
    from unioda.cli.run import run_file

    run_file(file, json=json, options=running.arguments())
