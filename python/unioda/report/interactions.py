"""What a regression predicts along one factor, for several values of another."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.data.spec import Factor, Spec, Term
from unioda.errors import check_choice
from unioda.regression.reduced import row_weights
from unioda.regression.result import CONFIDENCE, Regression, Sample, fitted
from unioda.report import cells, drawing
from unioda.report.blocks import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CHARTS = 6
MOST_LINES = 24
MOST_BANDS = 4
AVERAGED_ROWS = 2000
GRID_POINTS = 25
COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.RED, drawing.PURPLE, drawing.INK)
DASHES = ("-", "--", "-.", ":")


def _main_effects(spec: Spec) -> dict[str, Term]:
    return {term.name: term for term in spec.terms if len(term.factors) == 1}


def _followers(spec: Spec, factor: Factor) -> list[Factor]:
    """The other factors, such as I(age**2), that move when this one does."""
    own = set(factor.expression.variables)
    others = (other for name, other in spec.factors.items() if name != factor.name)
    return [other for other in others if own & set(other.expression.variables)]


def _can_vary(spec: Spec, factor: Factor) -> bool:
    plain = factor.levels is None and factor.expression.kind == "column"
    return all(
        plain and other.levels is None and len(other.expression.variables) == 1
        for other in _followers(spec, factor)
    )


def _pairs(spec: Spec) -> list[tuple[Factor, Factor]]:
    """The two-factor interactions that can be drawn, with the better horizontal axis first."""
    # The factors' values are read back from the columns of their main effects.
    if spec.factors.keys() - _main_effects(spec).keys():
        return []
    pairs = []
    for term in spec.terms:
        if len(term.factors) == 2 and all(_can_vary(spec, factor) for factor in term.factors):
            first, second = sorted(term.factors, key=lambda one: -len(one.levels or ()) or -np.inf)
            pairs += [(first, second)] if second not in _followers(spec, first) else []
    return pairs


def _values(spec: Spec, x: Floats) -> dict[str, Any]:
    values = {}
    for name, term in _main_effects(spec).items():
        block = x[:, list(term.columns)]
        places = np.arange(term.width) + term.baselines[0]
        values[name] = block @ places if term.categorical else block[:, 0]
    return values


def _settings(factor: Factor, values: Floats, mass: Floats) -> list[tuple[float, str]]:
    """The value and name of each line: every level, or the mean and one SD to each side."""
    if factor.levels is not None:
        return [(at, cells.label(level)) for at, level in enumerate(factor.levels[:MOST_LINES])]
    if len(distinct := np.unique(values)) <= 3:
        return [(value, cells.number(value)) for value in distinct.tolist()]
    mean = float(np.average(values, weights=mass))
    spread = float(np.sqrt(np.average((values - mean) ** 2, weights=mass)))
    steps = {"mean - SD": mean - spread, "mean": mean, "mean + SD": mean + spread}
    inside = {name: value for name, value in steps.items() if distinct[0] <= value <= distinct[-1]}
    return [(value, f"{cells.number(value)} ({name})") for name, value in inside.items()]


def _set(spec: Spec, factor: Factor, value: float) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        moved = {
            other.name: other.expression.evaluate(lambda _: np.asarray(value))
            for other in _followers(spec, factor)
        }
    return moved | {factor.name: value}


def _draw(
    result: Regression, sample: Sample, default: str, ax: "Axes", *, term: str | None = None
) -> None:
    """`term` names the horizontal axis first."""
    spec, design = result.spec, sample.design
    choices = {f"{a.name}:{b.name}": (a, b) for pair in _pairs(spec) for a, b in (pair, pair[::-1])}
    along, across = choices[check_choice("term", term or default, choices)]
    rows = drawing.thinned(len(design.x), AVERAGED_ROWS)
    weights = row_weights(design)
    mass = np.ones(len(rows)) if weights is None else weights[rows]
    values = _values(spec, design.x[rows])
    if along.levels is None:
        grid = np.linspace(values[along.name].min(), values[along.name].max(), GRID_POINTS)
    else:
        grid = np.arange(len(along.levels), dtype=np.float64)
        drawing.label_columns(ax, along.levels)
    entries, settings = [], _settings(across, values[across.name], mass)
    for index, (setting, name) in enumerate(settings):
        fixed = values | _set(spec, across, setting)
        filled = (spec.fill(fixed | _set(spec, along, point), len(rows)) for point in grid)
        means = np.asfortranarray([np.average(x, axis=0, weights=mass) for x in filled])
        predicted, colour = fitted(means, result.estimates), COLOURS[index % len(COLOURS)]
        dashes = DASHES[(index + index // 12) % len(DASHES)]
        (line,) = ax.plot(
            grid, predicted, color=colour, ls=dashes, marker="o" if along.levels else ""
        )
        if len(settings) <= MOST_BANDS and (reach := _reach(result, means)) is not None:
            ax.fill_between(
                grid, predicted - reach, predicted + reach, color=colour, alpha=0.12, lw=0
            )
        entries.append((line, drawing.literal(name, 24)))
    drawing.name_axes(ax, along.name, f"Predicted {spec.response.text}")
    some = f", first {MOST_LINES} levels" if len(across.levels or ()) > MOST_LINES else ""
    drawing.legend(ax, entries, drawing.literal(across.name) + some)


def _reach(result: Regression, x: Floats) -> Floats | None:
    """Half the width of the interval for each row's mean, where the fit has one."""
    if result.geometry is None or not result.df_residual:
        return None
    variances = result.geometry.variances(result.geometry.coordinates(x))
    return np.sqrt(variances) * _core.t_critical(1 - CONFIDENCE, result.df_residual)


def interaction_charts(result: Regression, sample: Sample) -> dict[str, Chart]:
    offered = {}
    for number, (along, across) in enumerate(_pairs(result.spec)[:MOST_CHARTS], 1):
        offered["interaction" if number == 1 else f"interaction{number}"] = Chart(
            f"The prediction along {along.name} for values of {across.name}, averaged over the "
            "other predictors. Any bands are 95% intervals.",
            partial(_draw, result, sample, f"{along.name}:{across.name}"),
        )
    return offered
