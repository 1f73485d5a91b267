"""The options that several public calls share, each declared once.

A call takes a group of them as `**options: Unpack[Group]`. `interface.public` then lists them in
the call's signature and help, and fills in their defaults. The command line makes its flags from
the same declarations. An option's meaning stands in the docstring of its group. The help of a flag
leaves out everything from the words "In Python" on.
"""

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from unioda.classify.objectives import Goal
    from unioda.data.missing import Missing
    from unioda.resample.executors import Executor
    from unioda.resample.options import Permutations, Validate

DEFAULTS = {
    "objective": "ess",
    "min_size": 1,
    "degenerate": False,
    "permutations": "auto",
    "validate": "auto",
    "seed": 0,
    "estimator": "ols",
    "covariance": "auto",
    "incomplete": "auto",
}
"""The default of every other shared option is None."""


class RuleOptions(TypedDict, total=False):
    """What makes one rule or tree better than another.

    Parameters
    ----------
    objective : str or matrix
        What the rule maximises: "ess", "accuracy", "kappa", "mae", "return" or, for the second of
        two levels, "f1". In Python, it may be a matrix of gains with a row for each actual level
        and a column for each prediction.
    levels : list, optional
        The outcome's levels from low to high. Needed for text that carries no order.
    min_size : int or float
        The fewest cases in a segment, or below 1 their least share of the cases that are cut.
    """

    objective: "Goal"
    levels: Any
    min_size: float


class CutOptions(RuleOptions, total=False):
    """Which cuts a search may choose.

    Parameters
    ----------
    degenerate : bool
        Whether a level may go unpredicted.
    at_least : mapping, optional
        Percentages that the rule must reach in "sensitivity", "predictive_value", "share" (of all
        cases, for which the level is predicted) or, with two levels, "specificity". A bare number
        is for the second of two levels, and otherwise for every level. In Python, write
        `{"sensitivity": 90}`, or by level `{"sensitivity": {"severe": 90}}`.
    at_most : mapping, optional
        Percentages that the rule must not exceed, in the same measures and form.
    """

    degenerate: bool
    at_least: Any
    at_most: Any


class RowOptions(TypedDict, total=False):
    """Which rows count, and for how much.

    Parameters
    ----------
    missing : list or mapping, optional
        Codes that mean no answer, for every column or by column.
    weights : str or array, optional
        The column of sampling weights, where each row is one case. In Python, it may be an array.
    counts : str or array, optional
        The column that says how many cases each row stands for. In Python, it may be an array.
    """

    missing: "Missing"
    weights: Any
    counts: Any


class SamplingOptions(RowOptions, total=False):
    """How the rows were sampled.

    Parameters
    ----------
    clusters : str or array, optional
        The column that labels rows that are not independent, such as a person, a site or a
        sampling unit.
    strata : str or array, optional
        The column that labels the groups within which sampling or assignment happened.
    """

    clusters: Any
    strata: Any


class ResamplingOptions(TypedDict, total=False):
    """How a result is tested and validated.

    Parameters
    ----------
    permutations : "auto" or int
        How many permutations the test draws. "auto" plans about ten seconds, a number is run in
        full, and 0 skips the test.
    validate : "auto", "loo", int, splitter, list, data or None
        How rows are held out: in folds, one at a time, or as separate hold-out data. In Python,
        it may also be a scikit-learn splitter or a list of (train, test) positions, and None
        skips validation.
    seed : int
        Seeds the permutations and folds. One seed gives one answer, whatever the threads or the
        machine.
    executor : Executor or dask Client, optional
        A `concurrent.futures` executor or a Dask client that shares the work.
    """

    permutations: "Permutations"
    validate: "Validate"
    seed: int
    executor: "Executor | None"


class RunOptions(TypedDict, total=False):
    """How long work is run.

    Parameters
    ----------
    threads : int, optional
        How many cores to use. By default, all of them.
    progress : bool, optional
        Whether to show a bar after a second. By default, on a terminal or in a notebook.
    """

    threads: int | None
    progress: bool | None


class CutpointsOptions(RunOptions, RowOptions, CutOptions, total=False):
    """The shared options of `cutpoints`."""


class TreeOptions(RunOptions, ResamplingOptions, SamplingOptions, RuleOptions, total=False):
    """The shared options of `tree`."""


class AnalysisOptions(TreeOptions, CutOptions, total=False):
    """The shared options of `oda` and `screen`.

    Parameters
    ----------
    stop_after : int, optional
        End the test once this many permutations have done as well as the data.
    """

    stop_after: int | None


class DesignOptions(RunOptions, SamplingOptions, total=False):
    """The shared options of calls that take a sampling design, and no choice of standard errors."""


class RegressionOptions(DesignOptions, total=False):
    """The shared options of the regression toolbox.

    Parameters
    ----------
    covariance : str
        Where standard errors come from. "auto" allows for unequal variances, weights, clusters and
        strata. "classical" assumes equal variance, as R's lm does. "HC3" and "survey" are those of
        the sandwich and survey packages, and "CR3" is the default under a design.
    """

    covariance: str


class BatchFitOptions(AnalysisOptions, total=False):
    """The shared options of `fit_many`.

    Parameters
    ----------
    estimator : str or scikit-learn estimator
        "ols"; "logistic", for two levels; "ordinal", the proportional-odds logit; "flexible", a
        score that finds curves and interactions by itself; or a robust method such as "huber" or
        "lts". In Python, it may be any scikit-learn regressor, or classifier with probabilities,
        which is tested only on request.
    estimator_options : mapping, optional
        Options of the estimator, by name.
    select : str, optional
        How terms are chosen: "best_subsets" or "stepwise".
    force : str or list, optional
        Terms that a selection must keep.
    incomplete : str
        Whether to "drop" or "keep" the rows that lack a predictor. If they are kept, a missing
        number gets its median and an indicator, and a missing category a level of its own. "auto"
        keeps them for "flexible" and scikit-learn estimators, and otherwise drops them.
    """

    estimator: Any
    estimator_options: Any
    select: str | None
    force: Any
    incomplete: str


class FitOptions(BatchFitOptions, RegressionOptions, total=False):
    """The shared options of `fit`."""


class NamedParameters:
    """Parameters that each call names in its own signature, with the meaning that they share.

    Parameters
    ----------
    formula : str
        The model, such as "y ~ age + C(region)".
    data : path, frame or mapping
        A file, a folder or pattern of Parquet files, a polars, pandas or Arrow table, or a mapping
        from names to columns.
    direction : str, list or mapping
        The order of the classes as scores rise: "ascending", "descending", "monotone" (the better
        of those two), "any", or the classes in order. In Python, it may be a mapping from category
        to class.
    categorical : bool, optional
        Whether the attribute's values have no order. By default, only unordered text.
    confidence : float, optional
        With two levels, the percentage of samples in which a required sensitivity or specificity
        must hold in the population, such as 95.
    samples : str or array, optional
        The column that names each row's sample, to find the one rule that does best in its worst
        sample.
    id : str or array, optional
        The column with your own name for each row, by which flagged rows are shown.
    by : str or list, optional
        Columns whose groups are analysed apart.
    """
