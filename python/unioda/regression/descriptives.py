"""The means, standard deviations and correlations that a paper prints before its regression."""

import numpy as np
import polars as pl

from unioda import _core
from unioda.regression.linear import LinearModel
from unioda.regression.plain import number_frame
from unioda.regression.reduced import reduce, with_intercept


def descriptives(fit: LinearModel) -> pl.DataFrame:
    """Over the fit's own cases and weights. Column `r_2` correlates each row with the second."""
    sample = fit.held_rows()
    mains = [term.name for term in fit.spec.terms if len(term.factors) == 1]
    design = sample.design.select(mains).with_units(clusters=None, strata=None)
    reduced = reduce([(with_intercept(design), sample.y)], _core.Runner())
    order = [-1, *range(1, len(reduced.means) - 1)]
    centred = reduced.centred[:, order]
    with np.errstate(all="ignore"):
        unit = centred / np.linalg.norm(centred, axis=0)
    correlations = np.clip(unit.T @ unit, -1, 1)
    names = [fit.spec.response.text, *design.spec.columns[design.spec.intercept :]]
    return number_frame(
        {"variable": names, "mean": reduced.means[order], "sd": reduced.sds[order]}
        | {f"r_{number}": column for number, column in enumerate(correlations, 1)}
    )
