"""The commands of the regression toolbox."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import unioda
from unioda.checks import check_choice
from unioda.cli.commands.shared import (
    OUTPUT,
    READING,
    ROWS,
    RUNNING,
    TABLE,
    Names,
    check_diagnostics,
    diagnostics_of,
)
from unioda.cli.options import (
    Reading,
    Rows,
    Running,
    Whole,
    given,
    names,
)
from unioda.cli.output import Output, TableOutput
from unioda.errors import InputError
from unioda.report.selection import subsets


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
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: Output = OUTPUT,
    running: Running = RUNNING,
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
    check_diagnostics(diagnostics, estimator)
    if estimator == "ols":
        _refuse_options(robust_only, "--estimator ols")
    else:
        call, options = unioda.robust, options | {"estimator": estimator, **robust_only}
    data = reading.data(file, rows.missing_codes())
    regression = call(formula, data, **options, **rows.arguments(), **running.arguments())
    output.show(regression, **diagnostics_of(regression, diagnostics))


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
    rows: Rows = ROWS,
    reading: Reading = READING,
    output: TableOutput = TABLE,
    running: Running = RUNNING,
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
