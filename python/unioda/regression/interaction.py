"""Computes what a regression predicts as one predictor varies, at several values of another.

A factor is set to a value in the design matrix itself, with every column that depends on it. The
flexible score traces the effect of each predictor in the same way.
"""

import itertools
from typing import Any

import numpy as np
import polars as pl

from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.spec import Factor, Spec, Term
from unioda.errors import InputError
from unioda.regression.draws import subsample
from unioda.regression.linear import CONFIDENCE, LinearModel, fitted
from unioda.regression.plain import number_frame

AVERAGED_ROWS = 2000
GRID_POINTS = 25


def interaction(fit: LinearModel, term: str) -> pl.DataFrame:
    """Builds the table behind the interaction plot of the `term` "a:b".

    The table has the predicted mean and its 95% interval over a range of values of a, on one `line`
    for each of several values of b. Other predictors are averaged over up to `AVERAGED_ROWS` rows.
    """
    spec = fit.spec
    choices = {f"{a.name}:{b.name}": (a, b) for pair in pairs(spec) for a, b in (pair, pair[::-1])}
    if fit.sample is None or not choices:
        raise InputError(
            "This needs a regression that holds its rows, with an interaction of two predictors "
            "and a main effect for every predictor."
        )
    for name, factor in spec.factors.items():
        term = term.replace(name, _main(spec, factor).name) if isinstance(term, str) else term
    along, across = choices[check_choice("term", term, choices)]
    design = fit.sample.design
    rows = subsample(len(design.x), AVERAGED_ROWS)
    values = factor_values(spec, design.x[rows])
    mass = np.ones(len(rows)) if (masses := design.units.masses) is None else masses[rows]
    if along.levels is None:
        grid = np.linspace(values[along.name].min(), values[along.name].max(), GRID_POINTS)
        points = [(point, f"{point:.4g}") for point in grid.tolist()]
    else:
        points = _settings(along, values[along.name], mass)
    cells = list(itertools.product(_settings(across, values[across.name], mass), points))
    moved = (
        moved_to(spec, across, line[0]) | moved_to(spec, along, point[0]) for line, point in cells
    )
    filled = (spec.fill(values | change, len(rows)) for change in moved)
    means = np.asfortranarray([mass @ x / mass.sum() for x in filled])
    predicted = np.where(fit.estimable(means), fitted(means, fit.estimates), np.nan)
    _, margin = fit.mean_errors(means, CONFIDENCE)
    return number_frame(
        {
            "along": [along.name] * len(cells),
            "x": [float(point[0]) for _, point in cells],
            "x_label": [point[1] for _, point in cells],
            "across": [across.name] * len(cells),
            "line": [line[1] for line, _ in cells],
            "predicted": predicted,
            "lower": predicted - margin,
            "upper": predicted + margin,
        }
    )


def _main_effects(spec: Spec) -> dict[str, Term]:
    return {term.name: term for term in spec.terms if len(term.factors) == 1}


def _main(spec: Spec, factor: Factor) -> Factor:
    """The main effect that a factor stands for, such as x for center(x), or else the factor."""
    mains = _main_effects(spec)
    main = mains.get(factor.name) or mains.get(factor.uncentred)
    return main.factors[0] if main else factor


def _followers(spec: Spec, factor: Factor) -> list[Factor]:
    """Returns the model's other factors that use the same data column as `factor`, and so must
    change whenever `factor` does. I(age**2) follows age, for example."""
    variables = set(factor.expression.variables)
    others = (other for other in spec.factors.values() if _main(spec, other).name != factor.name)
    return [other for other in others if variables & set(other.expression.variables)]


def _can_vary(spec: Spec, factor: Factor) -> bool:
    """Tells whether a value of `factor` is enough to compute every other factor that uses the same
    data column, so that a plot can set `factor` to any value."""
    plain = factor.levels is None and factor.expression.kind == "column"
    return all(
        other.is_indicator
        or (plain and other.levels is None and not other.expression.variables[1:])
        for other in _followers(spec, factor)
    )


def movable(spec: Spec) -> list[Factor]:
    """Returns the main effects that a plot can set to any value, because every factor that depends
    on one, as I(age**2) does on age, can be recomputed from that value.

    The list is empty if some factor of the model has no main effect.
    """
    mains = _main_effects(spec)
    # The factors' values are read back from the columns of their main effects.
    if {_main(spec, factor).name for factor in spec.factors.values()} - mains.keys():
        return []
    return [term.factors[0] for term in mains.values() if _can_vary(spec, term.factors[0])]


def pairs(spec: Spec) -> list[tuple[Factor, Factor]]:
    """Returns the two factors of each two-way interaction that can be plotted. The first of a pair
    is the better horizontal axis: a numeric factor, or else the one with more levels."""
    products = [term for term in spec.terms if len(term.factors) == 2]
    free = movable(spec) if products else []
    traceable = []
    for term in products:
        factors = [_main(spec, factor) for factor in term.factors]
        if all(factor in free for factor in factors):
            first, second = sorted(factors, key=lambda factor: -len(factor.levels or ()) or -np.inf)
            if second not in _followers(spec, first):
                traceable.append((first, second))
    return traceable


def factor_values(spec: Spec, x: Floats) -> dict[str, Any]:
    """Recovers each factor's values, by name, from the rows `x` of a design matrix. A categorical
    factor's values are the positions of its levels. `Spec.fill` turns the result back into `x`."""
    values = {}
    for name, term in _main_effects(spec).items():
        block = x[:, list(term.columns)]
        places = np.arange(term.width) + term.baselines[0]
        values[name] = block @ places if term.categorical else block[:, 0]
    return _with_centred(spec, values)


def _with_centred(spec: Spec, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the mapping of factor names to `values`, extended with the values of each factor such
    as center(x) whose x is in the mapping."""
    centred = (f for f in spec.factors.values() if _main(spec, f).name != f.name)
    known = (factor for factor in centred if factor.uncentred in values)
    return values | {f.name: values[f.uncentred] - f.expression.learned[0] for f in known}


def _settings(factor: Factor, values: Floats, mass: Floats) -> list[tuple[float, str]]:
    """Chooses the values of a factor that an interaction plot shows, and returns each with a label.

    A categorical factor gives the position of every level, and a number with up to three distinct
    `values` gives those. Any other gives its mean and one standard deviation to each side, weighted
    by `mass`, as far as those lie within the data.
    """
    if factor.levels is not None:
        return [(place, str(level)) for place, level in enumerate(factor.levels)]
    if len(distinct := np.unique(values)) <= 3:
        return [(value, f"{value:.4g}") for value in distinct.tolist()]
    mean = float(np.average(values, weights=mass))
    spread = float(np.sqrt(np.average((values - mean) ** 2, weights=mass)))
    steps = {"mean - SD": mean - spread, "mean": mean, "mean + SD": mean + spread}
    inside = {name: value for name, value in steps.items() if distinct[0] <= value <= distinct[-1]}
    return [(value, f"{value:.4g} ({name})") for name, value in inside.items()]


def moved_to(spec: Spec, factor: Factor, value: float) -> dict[str, Any]:
    """Returns the new values, by factor name, that result from setting `factor` to `value`.

    They cover `factor` and every factor computed from it, such as its square, and are meant to
    overwrite entries in the result of `factor_values`.
    """
    given = np.asarray(value)
    with np.errstate(all="ignore"):
        moved = {
            other.name: 0.0 if other.is_indicator else other.expression.evaluate(lambda _: given)
            for other in _followers(spec, factor)
        }
    return _with_centred(spec, moved | {factor.name: value})
