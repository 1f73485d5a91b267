"""The main call: a regression, optimal cuts on its scores, and an honest account of both."""

from collections.abc import Mapping
from typing import Any

from unioda.analyses.model import Model
from unioda.analyses.modelling import FitOptions, fit_design
from unioda.analyses.refitting import Recipe
from unioda.analyses.streamed import fit_stream, obstacle
from unioda.analyses.streaming.sources import Stream, open_source
from unioda.classify.objectives import Goal
from unioda.data.cases import named_columns
from unioda.data.columns import Missing, missing_columns
from unioda.data.design import build_design
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.interface import public
from unioda.resample.executors import Executor
from unioda.resample.options import Permutations, Resampling, Validate
from unioda.runtime import running


@public
def fit(
    formula: str,
    data: Data,
    *,
    estimator: Any = "ols",
    estimator_options: Mapping[str, Any] | None = None,
    select: str | None = None,
    force: Any = None,
    objective: Goal = "ess",
    levels: Any = None,
    missing: Missing = None,
    degenerate: bool = False,
    min_size: float = 1,
    weights: Any = None,
    counts: Any = None,
    clusters: Any = None,
    strata: Any = None,
    id: Any = None,
    covariance: str = "auto",
    permutations: Permutations = "auto",
    stop_after: int | None = None,
    validate: Validate = "auto",
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Model:
    """Regresses an ordered outcome on predictors, and finds the best ascending cuts on the scores.

    The regression, and any choice of predictors, is repeated in every permutation and fold.
    Large lazy frames and Parquet files are read in a few passes and never held in memory.

    Parameters
    ----------
    estimator : str or scikit-learn estimator
        "ols"; "ordinal", the proportional-odds logit; "flexible", a score that finds curves and
        interactions by itself; a robust method such as "huber" or "lts"; or any scikit-learn
        regressor, or classifier with probabilities, which is tested only on request.

    Returns
    -------
    Model
        The regression and its cuts, beside rounding, on training and on held-out rows.

    Examples
    --------
    >>> model = unioda.fit("PID ~ selfLR + ClinLR + DoleLR", "examples/anes96.csv")
    >>> model.validation.ess > model.standard.validation.ess, model.gain.holds
    (True, True)
    """
    sampling = Sampling(weights, counts, clusters, strata)
    options = FitOptions(
        recipe=Recipe.of(estimator, estimator_options, select, force, covariance, seed),
        resampling=Resampling(permutations, stop_after, validate, seed, executor),
        sampling=sampling,
        objective=objective,
        levels=levels,
        degenerate=degenerate,
        min_size=min_size,
    )
    source = open_source(
        data,
        formula,
        [*sampling.columns, *missing_columns(missing)],
        obstacle(options),
        named_columns(id),
    )
    with running("Fitting", threads, progress) as runner:
        if isinstance(source, Stream):
            return fit_stream(formula, source, missing, options, runner, progress)
        return fit_design(
            formula,
            build_design(
                formula,
                source,
                sampling,
                missing=missing,
                id=id,
                wide=select == "stepwise",
                traced=True,
            ),
            options,
            runner,
        )
