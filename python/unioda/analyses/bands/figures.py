"""The table that describes given bands in some rows: their sizes, and their rates, means or
survival."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.bands.inputs import BandOutcome, Observations
from unioda.arrays import Floats, Ints
from unioda.classify.predictions import Predictions
from unioda.classify.rule import Rule
from unioda.data.provenance import Provenance
from unioda.data.units import Units
from unioda.presentable import Presentable
from unioda.regression.plain import number_frame, plain_fields

RANGE_COLUMNS = ("band", "above", "up_to", "n")
RATIO_COLUMNS = ("hazard_ratio", "ratio_lower", "ratio_upper")
FIGURES = {
    "binary": ("events", "rate", "lower", "upper", "woe"),
    "measured": ("mean", "lower", "upper"),
    "survival": ("events", "median", "lower", "upper", *RATIO_COLUMNS),
}
"""For each kind of outcome, the columns of the bands' table that follow `RANGE_COLUMNS`."""
CURVE_COLUMNS = ("band", "time", "survival", "at_risk")
MEDIANS_SLACK = 1.1
"""How much less a median's interval is widened than the others. Its limits fall on the times of
events, which already makes it cautious."""


@dataclass(frozen=True, eq=False, repr=False)
class BandFigures(Presentable):
    """What some bands are like in their training rows, in held-out rows or in new rows.

    Attributes
    ----------
    basis : str
        Those rows, in words.
    value : float or None
        The objective's value in those rows, with the means of the training rows as predictions.
        It is negative if they predict worse than no bands do.
    bands : polars.DataFrame
        A row for each band: `band`, its range (`above`, `up_to`) and its cases (`n`). For two
        classes, `events`, `rate` (a percentage) and `woe`, the weight of evidence. For a
        measurement, `mean`. For survival, `events`, `median` and `hazard_ratio`. `lower` and
        `upper` are the 95% limits of the rate, mean or median, and `ratio_lower` and `ratio_upper`
        those of the hazard ratio.
    curves : polars.DataFrame or None
        For survival, each `band`'s Kaplan-Meier curve: `time`, `survival` (a percentage) and the
        cases `at_risk`. It lists the rows' times, so it is not saved.
    provenance : Provenance or None
        The cases that were dropped from new rows. None if the figures come from the training rows.

    Examples
    --------
    >>> result = unioda.bands("selfLR", "vote", data="examples/anes96.csv", n_bands=3)
    >>> result.validation.bands["rate"].round().to_list()
    [7.0, 28.0, 71.0]
    """

    outcome: BandOutcome
    rule: Rule
    objective: str
    basis: str
    value: float | None
    bands: pl.DataFrame
    curves: pl.DataFrame | None = None
    provenance: Provenance | None = None

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "basis", "value", "bands", "curves")


def describe(
    rule: Rule,
    observed: Observations,
    outcome: BandOutcome,
    runner: _core.Runner,
    stratum_sizes: Floats | None = None,
    corrections: Floats | None = None,
    widening: float = 1.0,
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Returns the table of the bands in some rows, and for survival their curves.

    `corrections` has an amount to add to the mean of each band, or to its ratio of observed to
    expected events. Intervals are stretched by `widening`. Missing scores form a last band.
    `stratum_sizes` are those of the whole sample, if the rows are a subpopulation.
    """
    rows, values = observed
    kind = outcome.kind
    ranges = len(rule.classes)
    is_missing = np.isnan(rows.scores)
    size = ranges + bool(is_missing.any())
    bands = np.where(is_missing, np.uint16(ranges), rule.classify(rows.scores))
    shifts = np.zeros(size)
    if corrections is not None:
        shifts[:ranges] = np.nan_to_num(corrections)
    cells = np.bincount(2 * bands + rows.codes, rows.counts, 2 * size).astype(np.int64)
    cases = cells[::2] + cells[1::2]
    edges = np.array([np.nan, *rule.cutpoints, np.nan, np.nan])
    columns: list[Any] = [np.arange(1, size + 1), edges[:size], edges[1 : size + 1], cases]
    columns += [] if kind == "measured" else [cells[1::2]]
    curves = None
    design = Predictions(
        rows.codes, bands, rows.units, widening=widening, stratum_sizes=stratum_sizes
    )
    if kind == "survival":
        events = design.for_core(rows.codes > 0, bands)
        stretch = max(widening / MEDIANS_SLACK, 1), widening
        figures, steps = _core.band_survival(runner, values, events, shifts.tolist(), stretch)
        columns.extend(figures.reshape(size, -1).T)
        band, time, survival, at_risk = steps.reshape(-1, 4).T
        parts = band.astype(np.int64) + 1, time, 100 * survival, at_risk.astype(np.int64)
        curves = number_frame(dict(zip(CURVE_COLUMNS, parts, strict=True)))
    else:
        if kind == "binary" and rows.weights is None and not rows.units.is_complex:
            # The cells of the table then stand for all the rows.
            bands, codes = np.divmod(np.flatnonzero(cells).astype(np.uint16), 2)
            design = Predictions(codes, bands, Units(counts=cells[cells > 0]), widening=widening)
            values = codes.astype(np.float64)
        columns += (_rates if kind == "binary" else _means)(design, values + shifts[bands], cases)
    names = (*RANGE_COLUMNS, *FIGURES[kind])
    return number_frame(dict(zip(names, columns, strict=True))), curves


@np.errstate(all="ignore")
def _rates(design: Predictions, values: Any, cases: Ints) -> list[Floats]:
    """Returns each band's rate and its limits, in percent, and its weight of evidence."""
    rate, lower, upper = design.shares(values, design.predicted, len(cases)).T
    overall = np.average(design.actual, weights=design.units.masses)
    # A band of one class counts half a case of the other, which keeps its evidence finite.
    mixed = np.where(rate <= 0, 0.5 / cases, np.where(rate >= 1, 1 - 0.5 / cases, rate))
    woe = np.log(mixed / (1 - mixed) * (1 - overall) / overall)
    return [100 * rate, 100 * lower, 100 * upper, np.where(np.isinf(woe), np.nan, woe)]


def _means(design: Predictions, values: Any, cases: Ints) -> list[Floats]:
    """Returns each band's mean and its limits."""
    unit = abs(values).max() or 1
    means = design.means(values / unit, design.predicted, len(cases))[0]
    student = np.array([_core.t_critical(0.05, n - 1) if n > 1 else np.nan for n in cases.tolist()])
    margins = np.maximum(means.critical, design.widening * student) * np.sqrt(means.variance)
    return [unit * (means.estimate + shift) for shift in (0, -margins, margins)]
