"""`balance`: how groups differ in each attribute, before and after weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, Unpack

import numpy as np
import polars as pl

from unioda.analyses.batch.attributes import open_columns
from unioda.analyses.batch.groups import Record
from unioda.analyses.batch.screening import screen
from unioda.analyses.tree.inputs import TreeInputs, read_inputs
from unioda.analyses.tree.structure import TreeAttribute
from unioda.arrays import Floats, Ints
from unioda.classify.search import MAX_FREE_CLASSES
from unioda.data.cases import check_amounts, named_columns
from unioda.data.frames import Data, check_aligned
from unioda.data.provenance import Provenance
from unioda.data.units import Sampling
from unioda.errors import InputError, label, option
from unioda.interface import from_options, public
from unioda.options import DesignOptions
from unioda.presentable import Presentable
from unioda.regression.plain import plain_fields

MOST_CATEGORIES = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Balance(Presentable):
    """Each attribute by group, with the size of the differences: the usual first table of a paper.

    Attributes
    ----------
    grouping : str
        The name of the column that divides the cases.
    sizes : polars.DataFrame
        Each `group` with its cases `n` and, with weights, Kish's effective number `weighted_n`.
    summaries : polars.DataFrame
        A row for each `attribute`, followed by one for each `category` of it and for its missing
        values. `kind` is "number", "flag", "categories", "category" or "missing". A group such as
        "treated" has the columns `n treated`, `mean treated` and `sd treated`. The mean of a flag
        or category is a percentage, and its n counts the cases that have it. Then come `smd`, `ess`
        and `p_value`. With weights, all but n appear again, as in `weighted_smd`.
        `table()` gives the attributes' own rows.
    provenance : Provenance
        The cases left out, and the labels of the variables.
    notes : tuple of str
        Sentences on whatever is left out.

    Examples
    --------
    >>> unioda.balance("examples/anes96.csv", "vote", ["age"]).sizes.rows()
    [(0, 551), (1, 393)]
    """

    grouping: str
    sizes: pl.DataFrame
    summaries: pl.DataFrame
    provenance: Provenance
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Returns every attribute as plain Python values."""
        return plain_fields(self, *vars(self))


@public
def balance(
    data: Data,
    group: Any,
    attributes: str | Sequence[str] | None = None,
    *,
    categorical: bool | Sequence[str] | None = None,
    levels: Any = None,
    permutations: int = 0,
    seed: int = 0,
    **options: Unpack[DesignOptions],
) -> Balance:
    """Describes each attribute by group, and measures how far the groups differ in it.

    The standardised mean difference (SMD) is the second group's mean less the first's, over the
    root of the groups' mean variance. With more groups it is the widest gap, and with categories
    that of the category which differs most. ESS says how well the best rule on the attribute tells
    the groups apart, from 0 to 100, and so also finds differences in spread or shape.

    Parameters
    ----------
    group : str or array
        Each row's group, such as its treatment. There may be up to 14.
    attributes : str or list of str, optional
        The columns to compare. By default, all that have no other role. Each keeps every row in
        which it is present.
    categorical : bool or list of str, optional
        Which attributes are categories: all, none or those named. By default, text.
    levels : list, optional
        The groups, in the order in which to show them.
    permutations : int
        How many permutations test each ESS, allowing for clusters and strata. By default there is
        no test, since balance is a property of the sample. The p-values are not adjusted.
    weights : str or array, optional
        The column of weights, such as propensity weights, for figures beside the unweighted ones.
        A row whose weight is 0 or missing counts only before weighting.

    Returns
    -------
    Balance

    Examples
    --------
    >>> table = unioda.balance("examples/anes96.csv", "vote", ["age", "selfLR"]).table()
    >>> table["smd"].round(2).to_list()
    [0.11, 1.48]
    """
    sampling = from_options(Sampling, options)
    missing = options["missing"]
    check_aligned(data, group, *sampling.arrays.values())
    roles = [*named_columns(group), *sampling.columns]
    frame, names, _ = open_columns(data, attributes, roles, missing, whole=True)
    weights = check_amounts("weights", sampling.weights, frame, frame.height, missing).values
    # Weights of 1 keep every row, and still tell the reader that a file's own weights are heeded.
    weightings: dict[str, Any] = {"": None}
    if weights is not None:
        weightings = {"": np.ones(frame.height), "weighted_": np.nan_to_num(weights)}
    unweighted = replace(sampling, weights=weightings[""])
    inputs = read_inputs(frame, group, names, categorical, missing, unweighted, levels, False)
    _check_describable(inputs)
    kept = slice(None) if inputs.kept is None else inputs.kept
    groups = {"": GroupWeights(inputs, 1.0)}
    sizes = {"group": inputs.outcome.decode(range(len(inputs.outcome.levels)))}
    sizes["n"] = pl.Series(groups[""].cases(True))
    notes = [*inputs.provenance.notes]
    if weights is not None:
        groups["weighted_"] = weighted = GroupWeights(inputs, weightings["weighted_"][kept])
        sizes["weighted_n"] = pl.Series(weighted.effective_cases())
        if weightless := weighted.cases(weighted.masses == 0).sum():
            notes.append(
                f"Cases left out after weighting, for a weight of 0 or none: {weightless:,}."
            )

    described = [
        _describe(attribute, values, groups)
        for attribute, (values, _) in zip(inputs.attributes, inputs.columns, strict=True)
    ]
    settings: Any = {"categorical": categorical, "levels": levels, "seed": seed, "degenerate": True}
    settings |= {"permutations": permutations, "validate": None, "adjust": None}
    for prefix, of_rows in weightings.items():
        screened = screen(frame, group, names, **options | settings | {"weights": of_rows})
        for records, row in zip(described, screened.to_dicts(), strict=True):
            records[0] |= {prefix + key: row[key] for key in ("ess", "p_value")}
            notes += [f"An ESS of {row['attribute']} is left out. {row['error']}"] * bool(
                row["error"]
            )
    summaries = pl.DataFrame(list(chain(*described)), infer_schema_length=None)
    summaries = summaries.with_columns(pl.col("category").cast(pl.String))
    return Balance(
        grouping=inputs.outcome.name,
        sizes=pl.DataFrame(sizes),
        summaries=summaries.cast({pl.Null: pl.Float64}).fill_nan(None),
        provenance=inputs.provenance,
        notes=tuple(dict.fromkeys(notes)),
    )


def _check_describable(inputs: TreeInputs) -> None:
    """Refuses too many groups or categories for a table, and dates, which have no useful mean."""
    if (size := len(inputs.outcome.levels)) > MAX_FREE_CLASSES:
        limit = f"and the limit is {MAX_FREE_CLASSES}"
        raise InputError(f"{inputs.outcome.name!r} has {size:,} groups, {limit}. Merge some.")
    for attribute in inputs.attributes:
        if attribute.dates or len(attribute.labels) > MOST_CATEGORIES:
            cause = "dates" if attribute.dates else f"over {MOST_CATEGORIES} categories"
            raise InputError(
                f"{attribute.name!r} has {cause}. Recode it, as a number or a few categories, or "
                f"name the other columns in {option('attributes')}."
            )


class GroupWeights:
    """The group of each row and its weight, from which the groups' figures are computed."""

    def __init__(self, inputs: TreeInputs, weights: Floats | float) -> None:
        self.levels = inputs.outcome.levels
        self.codes = inputs.rows.codes
        counts = inputs.rows.units.counts
        self.counts = np.ones(len(self.codes)) if counts is None else counts
        # Only ratios of weights matter, and these keep their squares in range.
        self.weights = weights / (np.max(weights) or 1)
        self.masses = self.counts * self.weights
        for level in compress(self.levels, self._totals(self.masses) == 0):
            raise InputError(f"No case of the group {level!r} has a weight. Check the weights.")

    def _totals(self, amounts: Any) -> Any:
        return np.bincount(self.codes, amounts, len(self.levels))

    def cases(self, members: Any) -> Ints:
        """The number of cases in each group among the rows flagged in `members`."""
        return np.asarray(self._totals(self.counts * members), np.int64)

    def effective_cases(self) -> Floats:
        """Kish's effective number of cases in each group."""
        return np.asarray(self._totals(self.masses) ** 2 / self._totals(self.masses * self.weights))

    @np.errstate(all="ignore")
    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean and the unbiased variance of the known `values` in each group."""
        is_known = ~np.isnan(values)
        # Measured from one of its values, a constant has a variance of exactly 0.
        origin = np.fmin.reduce(values)
        shifted = np.where(is_known, values - origin, 0)
        masses = self.masses * is_known
        totals = self._totals(masses)
        means = self._totals(masses * shifted) / totals
        squares = self._totals(masses * (shifted - means[self.codes]) ** 2)
        return means + origin, squares / (totals - self._totals(masses * self.weights) / totals)


def _describe(
    attribute: TreeAttribute, values: Floats, groups: dict[str, GroupWeights]
) -> list[Record]:
    """The rows of `Balance.summaries` for one attribute, without ESS. `groups` has the unweighted
    groups and any weighted ones, by the prefix of their columns."""

    def record(kind: str, category: str | None, column: Floats) -> Record:
        names = {"attribute": attribute.name, "category": category, "kind": kind}
        return names | _figures(column, kind not in ("number", "categories"), groups)

    is_missing = np.isnan(values)
    kind = "categories" if attribute.labels else "flag" if attribute.whole == "flag" else "number"
    whole = record(kind, None, values)
    # Categories count from 0, and the steps of an ordered scale from 1.
    categories = [
        record("category", label(name), np.where(is_missing, np.nan, values == code))
        for code, name in enumerate(attribute.labels, int(not attribute.categorical))
    ]
    for key in whole if categories else ():
        if key.removeprefix("weighted_").startswith(("mean ", "sd ")):
            whole[key] = None
        elif key in ("smd", "weighted_smd"):
            # Two categories differ equally, and the sign is then that of the second.
            whole[key] = max((x[key] for x in categories[::-1]), key=lambda x: round(abs(x), 10))
    gaps = [record("missing", "missing", is_missing * 1.0)] if is_missing.any() else []
    return [whole, *categories, *gaps]


@np.errstate(all="ignore")
def _figures(values: Floats, is_share: bool, groups: dict[str, GroupWeights]) -> Record:
    """Each group's cases, mean and standard deviation, and the standardised difference. If the
    values are all 0 or 1, `is_share` asks for percentages."""
    levels = list(map(label, groups[""].levels))
    cases = groups[""].cases(values == 1 if is_share else ~np.isnan(values)).tolist()
    record: Record = {f"n {level}": n for level, n in zip(levels, cases, strict=True)}
    for prefix, weighted in groups.items():
        means, variances = weighted.moments(values)
        if not prefix:
            # The weighted difference keeps this scale, so only a change in the means can shrink it.
            scale = np.sqrt(np.mean(means * (1 - means) if is_share else variances))
        for level, mean, sd in zip(
            levels, means.tolist(), np.sqrt(variances).tolist(), strict=True
        ):
            record[f"{prefix}mean {level}"] = 100 * mean if is_share else mean
            record[f"{prefix}sd {level}"] = None if is_share else sd
        gap = means[1] - means[0] if len(levels) == 2 else np.ptp(means)
        record[f"{prefix}smd"] = float(gap and gap / scale)
    return record
