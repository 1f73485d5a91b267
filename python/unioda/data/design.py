"""Builds the design matrix and the response from a formula and data, in memory or in chunks."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from unioda.arrays import Flags, Floats, Ints
from unioda.data import columns
from unioda.data.cases import Cases, check_source, complete_cases, named_columns, option_column
from unioda.data.columns import categories, keep, unnamed, value_labels
from unioda.data.formula import Expression, Formula, Product, learning_calls, parse_formula
from unioda.data.frames import Data, as_frame, check_aligned
from unioda.data.gaps import median, observed, with_fill
from unioda.data.matching import match_labels
from unioda.data.missing import Missing, apply_missing, missing_codes, missing_columns
from unioda.data.number_text import check_stray_words
from unioda.data.provenance import Provenance, RowOrder, codebook_of, row_order, without_index
from unioda.data.spec import (
    Columns,
    Factor,
    Spec,
    Term,
    Values,
    labels,
    numbers,
    with_medians,
    with_seconds,
)
from unioda.data.strays import check_quantity
from unioda.data.transforms import Distribution, learn, taught
from unioda.data.units import SIMPLE_RANDOM, Sampling, Units
from unioda.dates import date_kind, dates_as_text
from unioda.errors import InputError, nearest

MAX_CATEGORIES = 1_000
MAX_POOLED = 100_000
MOST_UNPOOLED = 30
"""With more categories than this, the flexible score pools a factor."""
MAX_CELLS = 2**32
STREAM_ROWS = 500_000

_Distributions = dict[Any, Distribution]


class TermCells(NamedTuple):
    """The cell of each row in one term that has a categorical factor, where a cell is a numbered
    combination of categories. `columns` has the term's positions in the design matrix."""

    name: str
    columns: tuple[int, ...]
    cells: Ints


@dataclass(frozen=True, eq=False)
class Design:
    """The complete rows of the data as a model sees them: a design matrix and a response."""

    spec: Spec
    x: Floats
    """The design matrix in Fortran order, with the intercept first if there is one."""
    response: pl.Series
    units: Units
    kept: Ints | None
    """The position in the user's data of each row of the design. None means that the design has
    every row of the data."""
    dropped: int
    """The number of cases that were dropped for a missing value."""
    codes: Values = field(repr=False)
    """For each categorical factor by name, the position of each row's category among the factor's
    levels."""
    provenance: Provenance
    sampling: Sampling = SIMPLE_RANDOM
    """The weights, counts, clusters and strata options as the user gave them, from which `units`
    was read."""
    ids: pl.Series | None = None
    """The user's name for each row, if the `id` option was given."""
    order: RowOrder = field(default_factory=dict, repr=False)

    @property
    def weights(self) -> Floats | None:
        return self.units.weights

    @property
    def counts(self) -> Ints | None:
        return self.units.counts

    def with_units(self, **changes: Any) -> Self:
        """Returns the same design with other weights, counts, clusters or strata."""
        return replace(self, units=replace(self.units, **changes))

    @property
    def rows(self) -> Ints:
        """The position of each row in the user's data."""
        return np.arange(len(self.x)) if self.kept is None else self.kept

    @property
    def n(self) -> int:
        """The number of cases, which is the sum of the counts or else the number of rows."""
        return len(self.x) if self.counts is None else int(self.counts.sum())

    def response_floats(self) -> Floats:
        """Returns the response as numbers. A label counts as its code or place in the scale."""
        check_quantity(self.response, self.spec.missing)
        response = columns.plain(self.response)
        if (scale := columns.scale_of(response)) is not None and scale.ordered:
            is_ascending = scale.is_numeric and list(scale.codes) == sorted(scale.codes)
            counted_as = scale.codes if is_ascending else range(1, len(scale.labels) + 1)
            value_of = dict(zip(scale.labels, counted_as, strict=True))
            levels, index = categories(response)
            return np.array([value_of[str(level)] for level in levels], np.float64).take(index)
        values = columns.as_floats(self.response)
        columns.check_finite(values, self.response.name, self.kept)
        return values

    def take(self, rows: Ints | Flags) -> Self:
        """Returns the design of some of the rows, given by position or by a mask."""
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
        """Returns the design of the same rows with only the named terms and any intercept."""
        spec = self.spec.select(names)
        chosen = [0] if spec.intercept else []
        chosen += [
            place for term in self.spec.terms if term.name in names for place in term.columns
        ]
        return replace(self, spec=spec, x=self.x.T[chosen].T)

    def fill_unseen(self, means: Floats, seen: Mapping[str, Ints] | None = None) -> Flags:
        """Replaces the design columns of categories that training never saw with training means.

        `means` has the training mean of every design column. A row's columns for a term are
        replaced if the row has an unknown category or, when `seen` is given, if its combination of
        categories (numbered as in `term_cells`) is not listed there under the term's name. The
        method changes `x` in place, and returns flags for the rows that it changed.
        """
        unseen = np.zeros(len(self.x), np.bool_)
        for name, places, cells in self.term_cells():
            rows = np.flatnonzero(cells < 0 if seen is None else ~np.isin(cells, seen[name]))
            self.x[rows[:, None], places] = means[list(places)]
            unseen[rows] = True
        return unseen

    def term_cells(self) -> list[TermCells]:
        """Returns each row's combination of categories, for every term with a categorical factor.

        The combinations are numbered from 0. A hold-out row with an unseen category has -1.
        """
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
    keeps_incomplete: bool = False,
    flexible: bool = False,
) -> Design:
    """Builds the design matrix and the response of a formula from the complete rows of the data.

    `id` names the rows. A `wide` design, from which terms will be chosen, may have more columns
    than cases. A `traced` design keeps a fingerprint of the order of the rows, by which `compare`
    checks that two models had their rows in the same order.
    With `keeps_incomplete`, rows that lack a predictor stay in, as `gaps.py` describes.
    A design for the `flexible` score reads dates as numbers, and pools large categories.
    """
    parsed = parse_formula(formula)
    extras = [*sampling.columns, *named_columns(id)]
    named = parsed.variables
    wanted = None if named is None else [*named, *extras, *missing_columns(missing)]
    frame = as_frame(data, wanted, missing=missing, named=[*parsed.response.variables, *extras])
    check_aligned(data, id, *sampling.given.values())
    check_source(frame, sampling, missing)
    plan = _Plan(parsed, frame, sampling, missing, extras, keeps_incomplete)
    if flexible:
        plan.learn_dates(frame)
    given, cases = plan.read(frame, allow_empty=False)
    crossed = {node.text for product in plan.products if len(product) > 1 for node in product}
    if keeps_incomplete:
        plan.learn_gaps(plan.observe([frame]))
    variables = with_medians(given, plan.medians)
    if plan.learning_calls:
        plan.learn(plan.distributions([(variables, cases)]))
    values: dict[str, Any] = {}
    factors = {}
    for name, expression in plan.expressions.items():
        if _is_categorical(expression, given):
            if expression.kind == "column":
                check_stray_words(given[expression.word], f"write C({name})")
            series = plan.category_labels(expression, given, cases.rows)
            may_pool = flexible and _is_bare(expression) and name not in crossed
            factors[name], values[name] = _categorical(expression, series, plan.labels, may_pool)
        else:
            for variable in expression.variables:
                series = keep(given[variable], cases.rows)
                check_quantity(series, missing, cases.codebook.annotations.get(variable))
            factors[name] = Factor(expression)
            values[name] = numbers(expression, variables, cases.rows)
    spec = replace(plan.spec(factors), dates=plan.dates)
    values |= {factor.name: factor.values(given, cases.rows) for factor in plan.indicators}
    _check_size(spec, frame.height if cases.rows is None else len(cases.rows), cases.units, wide)
    if sampling.clusters is not None:
        cases.units.check_clusters()
    return replace(
        _assemble(spec, variables, cases, values),
        provenance=replace(cases.provenance, notes=(*cases.provenance.notes, *plan.notes)),
        sampling=sampling,
        ids=None if id is None else keep(option_column("id", id, frame, frame.height), cases.rows),
        order=row_order(frame, data) if traced else {},
    )


def design_from_spec(
    spec: Spec,
    data: Data,
    sampling: Sampling = SIMPLE_RANDOM,
    *,
    allow_empty: bool = False,
    unseen: Floats | None = None,
) -> Design:
    """Builds the design of new rows, such as a hold-out sample, with the columns of a known `spec`.

    An unseen category is an error, unless `unseen` gives a value for each design column (the
    training means) for its term to take. `Design.term_cells` then marks those rows.
    """
    names = spec.response.variables + spec.variables
    frame = as_frame(data, [*names, *sampling.columns], missing=spec.missing)
    needed = names if spec.medians is None else spec.response.variables
    variables, cases = _read_variables(names, needed, frame, spec.missing, sampling, allow_empty)
    values = spec.values(
        with_seconds(variables, spec.dates), cases.rows, lenient=unseen is not None
    )
    design = _assemble(spec, variables, cases, values)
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
    keeps_incomplete: bool = False,
) -> Spec:
    """Returns the `Spec` (the terms, categories and learned numbers of a formula) that
    `build_design` would find for the data, without holding the rows in memory.

    One pass over the data finds the categories of any categorical predictors, and another serves
    any calls that learn from the rows, such as `center(x)`. `read` makes a pass: it applies a
    function to the chunks of each part of the data, in this process or on workers. If the fit
    `keeps_incomplete` rows, a first pass finds the medians and the missing values.
    """
    empty = codebook_of(data).attach(pl.DataFrame(schema=data.collect_schema()))
    plan = _Plan(
        parse_formula(formula), empty, sampling, missing, sampling.columns, keeps_incomplete
    )
    read = read or (lambda function: [function(data.collect_batches(chunk_size=STREAM_ROWS))])
    if keeps_incomplete:
        plan.learn_gaps(_merge_distributions(read(plan.observe)))
    if plan.learning_calls and (values := _merge_distributions(read(plan.stream_distributions))):
        plan.learn(values)
    seen = _merge_categories(read(plan.stream_categories)) if plan.categorical(empty) else {}
    factors = {name: Factor(expression) for name, expression in plan.expressions.items()}
    for name in plan.categorical(empty):
        if name not in seen or not len(seen[name]):
            raise InputError("The data has no rows without a missing value.")
        factors[name], _ = _categorical(plan.expressions[name], seen[name], plan.labels)
    return plan.spec(factors)


class _Plan:
    """A formula expanded against the names of a frame's columns, on its way to becoming a `Spec`.

    What is still to be learned from the rows is the categories of its factors, and the numbers of
    calls such as `center(x)`. `extras` are columns with another role, which `.` leaves out.
    """

    def __init__(
        self,
        formula: Formula,
        frame: pl.DataFrame,
        sampling: Sampling,
        missing: Missing,
        extras: Sequence[str],
        keeps_incomplete: bool,
    ) -> None:
        names = frame.columns
        named = [*formula.response.variables, *formula.right.variables, *extras]
        columns.check_columns([*named, *missing_columns(missing)], names)
        self.text = formula.text
        self.response = formula.response
        self.sampling = sampling
        self.notes: list[str] = []
        self.dates: dict[str, bool] = {}
        if formula.variables is None:
            names, self.notes = without_index(names, named, codebook_of(frame))
        self.products, self.intercept = formula.expand([n for n in names if n not in extras])
        if not (self.products or self.intercept):
            raise InputError("The formula has no predictors and no intercept. Add a predictor.")
        self.expressions = {node.text: node for product in self.products for node in product}
        nodes = [self.response, *self.expressions.values()]
        self.learning_calls = list(dict.fromkeys(learning_calls(nodes)))
        self.variables = list(dict.fromkeys(name for node in nodes for name in node.variables))
        self.needed = self.response.variables if keeps_incomplete else self.variables
        self.labels: _Distributions = {}
        self.indicators: list[Factor] = []
        self.medians: dict[str, float] | None = None
        by_column = missing_columns(missing)
        self.missing = {
            name: codes
            for name in (*self.variables, *(name for name in extras if name in by_column))
            if (codes := missing_codes(missing, name)) or name in by_column
        }

    def observe(self, chunks: Iterable[pl.DataFrame]) -> _Distributions:
        """Returns the distribution of each predictor, with its count of missing values, over the
        usable rows of the chunks. A key pairs a column's name with whether its values are read as
        categories, since a formula may use one column both ways."""
        return _merge_distributions(
            {
                (name, as_labels): observed(keep(given[name], cases.rows), cases.units, as_labels)
                for node in self.expressions.values()
                for as_labels in [_is_categorical(node, given) and _is_bare(node)]
                for name in node.variables
            }
            for given, cases in map(self.read, chunks)
        )

    def learn_gaps(self, seen: _Distributions) -> None:
        """Settles what stands in for a missing value, from what `observe` gathered."""
        for name in (name for (name, _), values in seen.items() if not len(values.values)):
            raise InputError(f"{name!r} is missing in every row in use. Check it or leave it out.")
        numeric = {name: values for (name, as_labels), values in seen.items() if not as_labels}
        self.medians = {name: median(values) for name, values in numeric.items()}
        self.indicators = [Factor.indicator(name) for name in numeric if numeric[name].gaps]
        self.labels = {name: values for (name, as_labels), values in seen.items() if as_labels}

    def distributions(self, chunks: Iterable[tuple[Columns, Cases]]) -> _Distributions:
        """Returns, for each call that learns from the rows, such as `center(x)`, the values and
        weights of its argument over the complete rows of the chunks."""
        return _merge_distributions(
            {
                call: Distribution.of(numbers(call.parts[0], variables, cases.rows), cases.units)
                for call in self.learning_calls
            }
            for variables, cases in chunks
        )

    def learn(self, seen: _Distributions) -> None:
        """Computes the mean, knots or other numbers of each call such as `center(x)` from its
        argument's values in `seen`, and stores those numbers in the plan's expressions."""
        with np.errstate(all="ignore"):
            learned = {call.text: learn(call, values) for call, values in seen.items()}
        try:
            self.response = taught(self.response, learned)
            self.expressions = {name: taught(e, learned) for name, e in self.expressions.items()}
        except ValueError as error:
            raise InputError(f"{error} Rescale its column.") from None

    def learn_dates(self, frame: pl.DataFrame) -> None:
        """Finds the predictors that are dates and are not under `C()`, for `read` to convert."""
        nodes = [self.response, *(e for e in self.expressions.values() if e.asks_categories)]
        taken = {name for node in nodes for name in node.variables}
        for name in (name for name in self.variables if name not in taken):
            if kind := date_kind(apply_missing(frame.get_column(name), self.missing)):
                self.dates[name] = kind == "zoned"

    def categorical(self, frame: pl.DataFrame) -> list[str]:
        """Names the factors that are categorical, judging by the types of the frame's columns."""
        typed = {name: frame.get_column(name) for name in self.variables}
        return [name for name, node in self.expressions.items() if _is_categorical(node, typed)]

    def stream_distributions(self, chunks: Iterable[pl.DataFrame]) -> _Distributions:
        """Returns the values that each call such as `center(x)` sees in the chunks of one part of a
        streamed source. The values are condensed, so that a worker can send them back cheaply."""
        read = map(self.read, chunks)
        seen = self.distributions((with_medians(one, self.medians), cases) for one, cases in read)
        return {call: distribution.condensed() for call, distribution in seen.items()}

    def stream_categories(self, chunks: Iterable[pl.DataFrame]) -> dict[str, pl.Series]:
        """Gathers the distinct values of each categorical factor over one part of a stream."""
        return _merge_categories(map(self._category_values, chunks))

    def _category_values(self, chunk: pl.DataFrame) -> dict[str, pl.Series]:
        variables, cases = self.read(chunk)
        return {
            name: self.category_labels(self.expressions[name], variables, cases.rows)
            for name in self.categorical(chunk)
        }

    def category_labels(self, node: Expression, variables: Columns, rows: Ints | None) -> pl.Series:
        """Returns the category of the factor `node` in each of the rows at the positions `rows`.

        A category that is computed from numbers uses a column's median where a number is missing. A
        plain column keeps its missing values.
        """
        source = variables if _is_bare(node) else with_medians(variables, self.medians)
        return dates_as_text(labels(node, source, rows))

    def read(self, chunk: pl.DataFrame, allow_empty: bool = True) -> tuple[Columns, Cases]:
        names = self.variables
        variables, cases = _read_variables(
            names, self.needed, chunk, self.missing, self.sampling, allow_empty
        )
        return with_seconds(variables, self.dates), cases

    def spec(self, factors: dict[str, Factor]) -> Spec:
        terms = _code_terms(self.products, factors, self.intercept)
        terms += [Term((factor,), (False,)) for factor in self.indicators]
        spec = Spec(self.text, self.response, self.intercept, (), self.missing, self.medians)
        return spec.with_terms(terms)


def _merge_distributions(parts: Iterable[_Distributions]) -> _Distributions:
    total: _Distributions = {}
    for part in parts:
        for call, distribution in part.items():
            if total.setdefault(call, distribution) is not distribution:
                total[call].merge(distribution)
    return total


def _merge_categories(parts: Iterable[dict[str, pl.Series]]) -> dict[str, pl.Series]:
    total: dict[str, pl.Series] = {}
    for part in parts:
        for name, series in part.items():
            seen = [unnamed(total.get(name, series.clear())), unnamed(series).unique()]
            total[name] = pl.concat(seen).unique().alias(series.name)
            _check_categories(name, len(total[name]))
    return total


def _code_terms(
    products: Sequence[Product], factors: dict[str, Factor], intercept: bool
) -> list[Term]:
    """Builds a `Term` from each product of factors, choosing its dummy columns by treatment
    contrasts as R does.

    A categorical factor loses the column of its first level if earlier terms span the rest of its
    term, since that column would be redundant.
    """
    terms = []
    # For each product of numeric factors, the sets of categorical ones already crossed with it.
    spanned: dict[frozenset[str], list[frozenset[str]]] = {}
    if intercept:
        spanned[frozenset()] = [frozenset()]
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


def _read_variables(
    names: Sequence[str],
    needed: Collection[str],
    frame: pl.DataFrame,
    missing: Missing,
    sampling: Sampling,
    allow_empty: bool = False,
) -> tuple[Columns, Cases]:
    """Returns the named columns with null for their missing codes, and the rows that are usable.

    A usable row has a value in each of the `needed` columns.
    """
    variables = {name: apply_missing(frame.get_column(name), missing) for name in names}
    series = list(variables.values())
    return variables, complete_cases(series, frame, sampling, missing, allow_empty, needed)


def _assemble(spec: Spec, variables: Columns, cases: Cases, values: Values) -> Design:
    response = labels(spec.response, variables, cases.rows)
    codes = {name: values[name] for name, factor in spec.factors.items() if factor.levels}
    x = spec.fill(values, len(response))
    dropped = cases.provenance.dropped
    return Design(spec, x, response, cases.units, cases.rows, dropped, codes, cases.provenance)


def _is_categorical(expression: Expression, variables: Columns) -> bool:
    if expression.kind != "column":
        return expression.asks_categories
    series = variables[expression.word]
    return columns.is_text(series) or series.dtype == pl.Boolean


def _is_bare(node: Expression) -> bool:
    """Whether the expression is a column, or `C()` of one."""
    return (node.parts[0] if node.asks_categories else node).kind == "column"


def _categorical(
    node: Expression, series: pl.Series, seen: _Distributions, may_pool: bool = False
) -> tuple[Factor, Any]:
    """Builds a categorical `Factor` whose levels are the distinct values of `series`. Returns the
    factor, and the position of each row's value among the levels.

    The levels keep the order of the categories, except that a baseline chosen by `ref` is first.
    If its column is among those `seen` by `_Plan.observe`, a missing value gets a level too.
    With `may_pool`, a factor with many levels is pooled.
    """
    levels, index = categories(series)
    _check_categories(node.text, len(levels), MAX_POOLED if may_pool else MAX_CATEGORIES)
    if math.inf in levels or -math.inf in levels:
        raise InputError(f"{node.text} has infinite values. Make them missing.")
    if len(levels) == 1 and columns.present(series) is None:
        raise InputError(
            f"{node.text} has only one category, {levels[0]!r}, in the rows that are "
            "complete. Remove it from the formula."
        )
    code_of = value_labels(series)
    codes = [code_of[str(level)] for level in levels] if code_of else []
    if node.setting is not None:
        (baseline,) = match_labels([node.setting], {}, levels, codes)
        if baseline is None:
            raise InputError(
                f"The baseline of {node.text} is not a category of the complete rows. "
                + nearest(node.setting, levels)
            )
        order = sorted(range(len(levels)), key=lambda place: place != baseline)
        levels = [levels[place] for place in order]
        codes = [codes[place] for place in order] if codes else []
        index = np.append(np.argsort(order), -1).astype(np.int32)[index]
    is_pooled = may_pool and len(levels) > MOST_UNPOOLED
    factor = Factor(node, tuple(levels), tuple(codes), is_pooled=is_pooled)
    if seen and _is_bare(node):
        index = np.where(index < 0, len(levels), index.astype(np.int32))
        factor = with_fill(factor, seen[node.variables[0]])
    return factor, index


def _check_categories(name: str, count: int, limit: int = MAX_CATEGORIES) -> None:
    if count > limit:
        raise InputError(
            f"{name} has {count:,} categories, and the limit is {limit:,}. "
            "Merge them, or remove it from the formula if it identifies rows."
        )


def _check_size(spec: Spec, rows: int, units: Units, wide: bool) -> None:
    """Refuses a design too large for memory or, unless it is `wide`, too large for its cases."""
    width = len(spec.columns)
    cases = rows if units.counts is None else int(units.counts.sum())
    if width > cases and not wide:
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
