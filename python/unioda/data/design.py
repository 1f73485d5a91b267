"""From a formula and data to a design matrix and its response."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data.cases import (
    Cases,
    amount_codes,
    check_source,
    complete_cases,
    named_columns,
    row_ids,
)
from unioda.data.columns import (
    Label,
    Missing,
    apply_missing,
    as_floats,
    categories,
    check_finite,
    check_stray_words,
    dates_as_text,
    is_text,
    keep,
    missing_codes,
    missing_columns,
    plain,
    positions,
    scale_of,
    unnamed,
    value_labels,
)
from unioda.data.formula import Expression, Formula, Product, learning_calls, parse_formula
from unioda.data.frames import Data, as_frame, check_aligned, check_columns, column
from unioda.data.provenance import (
    NO_PROVENANCE,
    Codebook,
    Provenance,
    RowOrder,
    codebook_of,
    row_order,
    without_index,
)
from unioda.data.spec import Columns, Factor, Spec, Term, Values, gather, labels, taught_from
from unioda.data.strays import check_quantity
from unioda.data.transforms import Distribution
from unioda.data.units import SIMPLE_RANDOM, Sampling, Units
from unioda.errors import InputError

MAX_CATEGORIES = 1_000
MAX_CELLS = 2**32
STREAM_ROWS = 500_000


class TermCells(NamedTuple):
    """A term with a categorical part, and for each row the combination of categories it is in."""

    name: str
    columns: tuple[int, ...]
    cells: Ints


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec
    x: Floats
    """Fortran order, with the intercept first if there is one."""
    response: pl.Series
    units: Units
    kept: Ints | None
    """Positions in the user's data; None when they are all of its rows."""
    dropped: int
    codes: Values = field(repr=False)
    """For each categorical factor, each row's level."""
    provenance: Provenance = NO_PROVENANCE
    sampling: Sampling = SIMPLE_RANDOM
    """The options from which `units` came."""
    ids: pl.Series | None = None
    """The user's own name for each row."""
    order: RowOrder = field(default_factory=dict, repr=False)

    @property
    def weights(self) -> Floats | None:
        return self.units.weights

    @property
    def counts(self) -> Ints | None:
        return self.units.counts

    def with_units(self, **changes: Any) -> Self:
        """The same rows with other weights, counts, clusters or strata."""
        return replace(self, units=replace(self.units, **changes))

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.x)) if self.kept is None else self.kept

    @property
    def n(self) -> int:
        """The number of cases."""
        return len(self.x) if self.counts is None else int(self.counts.sum())

    def response_floats(self) -> Floats:
        """The response as numbers. A label counts as its code, or else its place in the scale."""
        check_quantity(self.response, self.spec.missing)
        response = plain(self.response)
        if (scale := scale_of(response)) is not None and scale.ordered:
            found, index = categories(response)
            value_of: dict[Label, float] = dict(zip(scale.labels, scale.values, strict=True))
            return np.array([value_of[label] for label in found], np.float64).take(index)
        values = as_floats(self.response)
        check_finite(values, self.response.name, self.kept)
        return values

    def take(self, rows: Ints | Flags) -> Self:
        """Some of the rows, with the same columns."""
        index: Any = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        return replace(
            self,
            x=self.x.T.take(index, axis=1).T,
            response=keep(self.response, index),
            ids=None if self.ids is None else keep(self.ids, index),
            units=self.units.take(index),
            kept=self.rows[index],
            codes={name: codes[index] for name, codes in self.codes.items()},
        )

    def select(self, names: Collection[str]) -> Self:
        """The same rows, with only the named terms and any intercept."""
        spec = self.spec.select(names)
        chosen = [c for term in self.spec.terms if term.name in names for c in term.columns]
        return replace(self, spec=spec, x=self.x.T[[0] * spec.intercept + chosen].T)

    def fill_unseen(self, means: Floats, seen: Mapping[str, Ints] | None = None) -> Flags:
        """Gives each term its training `means` in the rows of a category that training lacked.

        Those are the rows without a cell, or whose cell is not among those `seen` of its term.
        It changes `x` in place, and returns which rows it changed.
        """
        unseen = np.zeros(len(self.x), np.bool_)
        for name, columns, cells in self.term_cells():
            rows = np.flatnonzero(cells < 0 if seen is None else ~np.isin(cells, seen[name]))
            self.x[rows[:, None], columns], unseen[rows] = means[list(columns)], True
        return unseen

    def term_cells(self) -> list[TermCells]:
        """Cell numbers run from 0. A hold-out row with an unseen category has -1."""
        result = []
        for term in self.spec.terms:
            if term.categorical:
                cells = np.zeros(len(self.x), np.int64)
                for factor in term.factors:
                    if factor.levels is not None:
                        codes = self.codes[factor.name]
                        cells = cells * len(factor.levels) + codes
                        cells[(codes < 0) | (cells < 0)] = -1
                result.append(TermCells(term.name, term.columns, cells))
        return result


def build_design(
    formula: str,
    data: Data,
    sampling: Sampling = SIMPLE_RANDOM,
    *,
    missing: Missing = None,
    id: Any = None,
    wide: bool = False,
    traced: bool = False,
) -> Design:
    """Learns the columns from the rows that are complete, and builds them.

    `id` names the rows. A `wide` design, from which terms will be chosen, may outnumber its rows.
    A `traced` one keeps a trace of the order of the rows, for `compare`.
    """
    parsed = parse_formula(formula)
    extras = [*sampling.columns, *named_columns(id)]
    named = parsed.variables
    wanted = None if named is None else [*named, *extras, *missing_columns(missing)]
    frame = as_frame(data, wanted, missing=missing, named=[*parsed.response.variables, *extras])
    check_aligned(data, id, *sampling.arrays.values())
    check_source(frame, sampling, missing)
    codebook = codebook_of(frame)
    plan = _Plan(parsed, frame.columns, missing, extras, codebook)
    columns, cases = _usable(plan.variables, frame, plan.missing, sampling)
    plan.adopt(taught_from(plan.nodes, gather(plan.nodes, columns, cases)))
    values: dict[str, Any] = {}
    factors = {}
    for name, expression in plan.expressions.items():
        if _is_categorical(expression, columns):
            if expression.kind == "column":
                check_stray_words(columns[expression.word], f"write C({name})")
            series = dates_as_text(labels(expression, columns, cases.rows))
            found, index = categories(series)
            factors[name] = factor = _categorical(expression, found, value_labels(series))
            if expression.setting is not None:
                index = np.array(positions(found, factor.levels or ()), np.int32)[index]
            values[name] = index
        else:
            for variable in expression.variables:
                series = keep(columns[variable], cases.rows)
                check_quantity(series, missing, codebook.annotations.get(variable))
            factors[name] = Factor(expression)
            values[name] = factors[name].values(columns, cases.rows)
    spec = plan.spec(factors.__getitem__)
    design_rows = frame.height if cases.rows is None else len(cases.rows)
    cases_total = design_rows if cases.units.counts is None else int(cases.units.counts.sum())
    _check_size(spec, design_rows, math.inf if wide else cases_total)
    cases.units.check_clusters()
    design = _assemble(spec, columns, cases, values)
    notes = (*design.provenance.notes, *plan.notes)
    provenance, ids = replace(design.provenance, notes=notes), row_ids(id, frame, cases.rows)
    order = row_order(frame, data) if traced else {}
    return replace(design, provenance=provenance, sampling=sampling, ids=ids, order=order)


def design_from_spec(
    spec: Spec,
    data: Data,
    sampling: Sampling = SIMPLE_RANDOM,
    *,
    allow_empty: bool = False,
    unseen: Floats | None = None,
) -> Design:
    """A further chunk or a hold-out sample, with the columns of an existing design.

    An unseen category is an error, unless `unseen` gives a value for each design column (the
    training means) for its term to take. `term_cells` then marks those rows.
    """
    variables = list(dict.fromkeys(spec.response.variables + spec.variables))
    frame = as_frame(data, [*variables, *sampling.columns], missing=spec.missing)
    columns, cases = _usable(variables, frame, spec.missing, sampling, allow_empty)
    values = {
        name: factor.values(columns, cases.rows, lenient=unseen is not None)
        for name, factor in spec.factors.items()
    }
    design = _assemble(spec, columns, cases, values)
    if unseen is not None:
        design.fill_unseen(unseen)
    return design


def learn_spec(
    formula: str,
    data: pl.LazyFrame,
    sampling: Sampling = SIMPLE_RANDOM,
    *,
    missing: Missing = None,
    read: Callable[[Callable[[Iterator[pl.DataFrame]], Any]], Iterable[Any]] | None = None,
) -> Spec:
    """The spec that `build_design` would find, without holding the rows in memory.

    It takes one pass for any categorical predictors, and one for any functions that learn. `read`
    makes a pass: it applies a function to the chunks of each part of the data, wherever it likes.
    """
    empty = pl.DataFrame(schema=data.collect_schema())
    plan = _Plan(
        parse_formula(formula), empty.columns, missing, sampling.columns, codebook_of(data)
    )
    read = read or (lambda function: [function(data.collect_batches(chunk_size=STREAM_ROWS))])
    if any(learning_calls(plan.nodes)):
        learned = _merged(read(partial(_distributions, plan, sampling)))
        plan.adopt(taught_from(plan.nodes, learned))
    typed = {name: column(empty, name) for name in plan.variables}
    names = [name for name, node in plan.expressions.items() if _is_categorical(node, typed)]
    seen = _united(read(partial(_distinct, plan, sampling, names))) if names else {}

    def factor(name: str) -> Factor:
        if name not in names:
            return Factor(plan.expressions[name])
        if (found := seen.get(name)) is None or not len(found):
            raise InputError("The data has no rows without a missing value.")
        return _categorical(plan.expressions[name], categories(found)[0], value_labels(found))

    return plan.spec(factor)


def _distributions(
    plan: "_Plan", sampling: Sampling, chunks: Iterable[pl.DataFrame]
) -> dict[Expression, Distribution]:
    usable = (_usable(plan.variables, chunk, plan.missing, sampling, True) for chunk in chunks)
    seen = _merged(gather(plan.nodes, columns, cases) for columns, cases in usable)
    return {call: distribution.condensed() for call, distribution in seen.items()}


def _merged(parts: Iterable[dict[Expression, Distribution]]) -> dict[Expression, Distribution]:
    total: dict[Expression, Distribution] = {}
    for part in parts:
        for call, distribution in part.items():
            if total.setdefault(call, distribution) is not distribution:
                total[call].merge(distribution)
    return total


def _distinct(
    plan: "_Plan", sampling: Sampling, names: Sequence[str], chunks: Iterable[pl.DataFrame]
) -> dict[str, pl.Series]:
    """The categories of the named factors."""
    usable = (_usable(plan.variables, chunk, plan.missing, sampling, True) for chunk in chunks)
    return _united(
        {name: dates_as_text(labels(plan.expressions[name], columns, cases.rows)) for name in names}
        for columns, cases in usable
    )


def _united(parts: Iterable[dict[str, pl.Series]]) -> dict[str, pl.Series]:
    total: dict[str, pl.Series] = {}
    for part in parts:
        for name, series in part.items():
            seen = [unnamed(total.get(name, series.clear())), unnamed(series).unique()]
            total[name] = pl.concat(seen).unique().alias(series.name)
            _check_categories(name, len(total[name]))
    return total


class _Plan:
    """A formula expanded against the data's column names, before any row is looked at."""

    def __init__(
        self,
        formula: Formula,
        names: Sequence[str],
        missing: Missing,
        extras: Sequence[str],
        codebook: Codebook,
    ) -> None:
        named = formula.response.variables + formula.right.variables
        check_columns([*named, *extras, *missing_columns(missing)], names)
        self.formula, self.response = formula, formula.response
        self.notes: list[str] = []
        if formula.variables is None:
            names, self.notes = without_index(names, [*named, *extras], codebook)
        self.products, self.intercept = formula.expand([n for n in names if n not in extras])
        if not (self.products or self.intercept):
            raise InputError("The formula has no predictors and no intercept. Add a predictor.")
        self.expressions = {node.text: node for product in self.products for node in product}
        self.variables = list(dict.fromkeys(name for node in self.nodes for name in node.variables))
        coded = [*self.variables, *(extras if amount_codes(missing) else ())]
        self.missing = {
            name: codes
            for name in coded
            if (codes := missing_codes(missing, name)) or name in missing_columns(missing)
        }

    @property
    def nodes(self) -> list[Expression]:
        return [self.response, *self.expressions.values()]

    def adopt(self, taught: Sequence[Expression]) -> None:
        """Takes `nodes` back with what they have learned from the rows."""
        self.response, *nodes = taught
        self.expressions = {node.text: node for node in nodes}

    def spec(self, factor: Callable[[str], Factor]) -> Spec:
        factors = {name: factor(name) for name in self.expressions}
        terms = _code_terms(self.products, factors, self.intercept)
        blank = Spec(self.formula.text, self.response, self.intercept, (), self.missing)
        return blank.with_terms(terms)


def _code_terms(
    products: Sequence[Product], factors: dict[str, Factor], intercept: bool
) -> list[Term]:
    """Treatment contrasts: a factor loses its first level if earlier terms span the rest."""
    terms = []
    # For each product of numeric factors, the sets of categorical ones already crossed with it.
    spanned: dict[frozenset[str], list[frozenset[str]]] = {frozenset(): [frozenset()] * intercept}
    for product in products:
        names = [node.text for node in product]
        numeric = frozenset(name for name in names if factors[name].levels is None)
        crossed = frozenset(names) - numeric
        if intercept and len(numeric) == 1:
            # Beside an intercept, x and center(x) span the same columns.
            numeric = frozenset(factors[name].uncentred for name in numeric)
        earlier = spanned.setdefault(numeric, [])
        baselines = [
            name in crossed and any(map((crossed - {name}).issubset, earlier)) for name in names
        ]
        earlier.append(crossed)
        terms.append(Term(tuple(factors[name] for name in names), tuple(baselines)))
    return terms


def _usable(
    variables: Sequence[str],
    frame: pl.DataFrame,
    missing: Missing,
    sampling: Sampling,
    allow_empty: bool = False,
) -> tuple[Columns, Cases]:
    columns = {name: apply_missing(column(frame, name), missing) for name in variables}
    cases = complete_cases(
        list(columns.values()),
        frame,
        sampling,
        missing=missing,
        allow_empty=allow_empty,
    )
    return columns, cases


def _assemble(spec: Spec, columns: Columns, cases: Cases, values: Values) -> Design:
    response = labels(spec.response, columns, cases.rows)
    codes = {name: values[name] for name, f in spec.factors.items() if f.levels is not None}
    x = spec.fill(values, len(response))
    return Design(
        spec, x, response, cases.units, cases.rows, cases.dropped, codes, cases.provenance
    )


def _is_categorical(expression: Expression, columns: Columns) -> bool:
    if expression.kind != "column":
        return expression.asks_categories
    series = columns[expression.word]
    return is_text(series) or series.dtype == pl.Boolean


def _categorical(
    expression: Expression, found: Sequence[Label], code_of: Mapping[str, Label]
) -> Factor:
    _check_categories(expression.text, len(found))
    if math.inf in found or -math.inf in found:
        raise InputError(f"{expression.text} has infinite values. Make them missing.")
    if len(found) == 1:
        raise InputError(
            f"{expression.text} has only one category, {found[0]!r}, in the rows that are "
            "complete. Remove it from the formula."
        )
    return Factor.of_categories(expression, found, code_of)


def _check_categories(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"{name} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Merge them, or remove it from the formula if it identifies rows."
        )


def _check_size(spec: Spec, rows: int, cases: float) -> None:
    width = len(spec.columns)
    if width > cases:
        widest = max(spec.terms, key=lambda term: term.width)
        blame = f" ({widest.name} makes {widest.width:,})" if widest.width > 1 else ""
        raise InputError(
            f"The model has more terms than rows: {width:,} coefficients{blame} for {cases:,} "
            "complete rows. Use fewer predictors."
        )
    if width * rows > MAX_CELLS:
        raise InputError(
            f"A design of {rows:,} rows and {width:,} columns needs "
            f"{width * rows * 8 / 2**30:,.0f} GB. Use fewer terms or merge categories."
        )
