"""A fitted linear model: its figures, what it keeps of its design, and its predictions.

`result.Regression` extends `LinearModel` with the tables and checks that users ask for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Flags, Floats, Ints
from unioda.checks import check_choice, check_share
from unioda.data.cases import check_amounts, named_columns
from unioda.data.design import Design
from unioda.data.frames import Data, as_frame
from unioda.data.provenance import NO_PROVENANCE, Provenance
from unioda.data.spec import Spec
from unioda.data.symbols import DesignSymbols
from unioda.errors import InputError, listed
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.plain import number_frame
from unioda.symbolic import Symbol, where
from unioda.symbolic.sql import as_sql

CONFIDENCE = 0.95
Z_95 = 1.959963984540054
PERFECT = "The fit is perfect, so its errors and tests reflect only rounding."


def constant_columns(spec: Spec) -> tuple[int, ...]:
    """Returns the positions of the design columns that add up to 1 in every row, and so let the
    model fit a constant.

    These columns are the intercept, or all the dummies of g in y ~ g + x - 1. The result is empty
    if the model cannot fit a constant.
    """
    if spec.intercept:
        return (0,)
    for term in spec.terms:
        if not any(term.baselines) and all(factor.levels for factor in term.factors):
            return term.columns
    return ()


def category_columns(spec: Spec) -> Flags:
    """Returns a flag for each design column, which is true if the column belongs to a categorical
    term. If there is such a term the intercept is flagged too, as it stands for the reference
    level."""
    flags = [term.categorical for term in spec.terms for _ in term.columns]
    return np.array([any(flags), *flags] if spec.intercept else flags, np.bool_)


@dataclass(frozen=True, eq=False)
class Geometry:
    """The QR factorisation and covariance of a least-squares fit, which are enough to compute any
    standard error without the rows.

    The triangle R of the design's QR factorisation turns a row x into the coordinates
    z = R⁻ᵀ(x − shift), whose columns are orthonormal. The outcome's coefficients on z are called
    the effects, as in R's `lm`.
    """

    kept: list[int]
    """The positions of the design columns that the fit kept, because they are not collinear with
    earlier columns."""
    shift: Floats
    """What was subtracted from each kept column for accuracy. It is zero without an intercept."""
    upper: Floats
    """The triangular factor R of the kept columns' QR factorisation, in Fortran order, under
    weights that average 1."""
    effects: Floats
    """The outcome's coefficients on the orthonormal coordinates."""
    spread: Floats
    """The covariance matrix of `effects`, the coefficients on the orthonormal coordinates."""
    mean_weight: float
    """The mean of the user's weights, by which they were divided so that they average 1."""

    def coordinates(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        """Transforms each row of the design matrix `x` to z = R⁻ᵀ(x − shift), and returns the
        matrix of those rows. Over the training rows, its columns are orthonormal under the
        weights."""
        return _core.qr_basis(runner or _core.Runner(), x, self)

    @cached_property
    def inverse(self) -> Floats:
        """The matrix that turns `effects`, the coefficients on the orthonormal coordinates, into
        coefficients of the kept design columns. It is R⁻¹ with the columns' shifts undone."""
        size = len(self.kept)
        unshifted = replace(self, kept=[*range(size)], shift=np.zeros(size))
        inverse = unshifted.coordinates(np.eye(size, order="F"))
        inverse[:1] -= self.shift @ inverse
        return inverse

    def variances(self, coordinates: Floats) -> Floats:
        """The sampling variance of the fitted value at each row of orthonormal coordinates."""
        products: Floats = np.einsum("ij,ij->i", coordinates @ self.spread, coordinates)
        return np.maximum(products, 0)

    def by_column(self, values: Floats, width: int) -> Floats:
        """Returns an array with an entry for each of the `width` design columns: `values` at the
        columns that the fit kept, and NaN at the collinear columns that it left out."""
        placed = np.full(width, np.nan)
        placed[self.kept] = values
        return placed

    def std_errors(self, width: int) -> Floats:
        """Returns the standard error of the coefficient of each of the `width` design columns, with
        NaN for a collinear column that the fit left out."""
        return self.by_column(np.sqrt(self.variances(self.inverse)), width)


@dataclass(frozen=True, eq=False)
class Aliases:
    """The combinations of design columns that are zero in every training row.

    Each collinear column gives one. A new row in which such a combination is not zero lies where
    the training rows say nothing, so its prediction cannot be estimated.
    """

    TOLERANCE: ClassVar[float] = 1e-8

    vectors: Floats
    """A matrix with a row for each design column. Each of its columns holds the multipliers of one
    combination that is zero in training, scaled so that the summands are about 1 in a training
    row."""
    sizes: Floats
    """The root mean square of each design column, or 1 if it is all zeros."""

    def broken_by(self, x: Floats) -> Flags:
        """Returns a matrix of flags, with a row for each row of the design matrix `x` and a column
        for each combination that was zero in training. A flag is true where the combination is not
        zero, so that the row cannot be predicted. A row with NaN has no true flag."""
        allowed = self.TOLERANCE * (1 + np.abs(x) @ np.abs(self.vectors))
        return np.asarray(np.abs(x @ self.vectors) > allowed)

    def contrasts(self, columns: Sequence[int]) -> Floats:
        """Returns a matrix whose rows are the linear combinations of coefficients that can be
        estimated despite collinearity, using only the design columns at the positions `columns`."""
        sizes = self.sizes[list(columns)]
        axes, lengths, _ = np.linalg.svd(self.vectors[list(columns)] * sizes[:, None])
        return np.asarray(axes[:, np.count_nonzero(lengths > self.TOLERANCE) :].T * sizes)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a regression was fitted to."""

    design: Design
    y: Floats
    reselect: Callable[[Ints], Design] | None = None
    """A function that repeats the selection of terms on a subsample, or None if no terms were
    selected. It takes the number of cases to use from each row, and returns the design of all the
    rows under the terms that it chose."""
    candidates: Floats | None = None
    """The design matrix of all the candidate terms among which `reselect` chooses, or None if no
    terms were selected."""

    def part(self, counts: Ints) -> "Sample":
        """Returns the subsample that takes `counts[i]` cases from row i. Rows with a count of 0 are
        left out."""
        rows = np.flatnonzero(counts)
        return Sample(self.design.take(rows).with_units(counts=counts[rows]), self.y[rows])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(Presentable):
    """The coefficients, figures and prediction methods of a fitted linear model.

    This is the base class of `Regression`, whose help describes each figure.

    Attributes
    ----------
    spec : Spec
        How the design's columns are built from data.
    estimates : numpy.ndarray
        The coefficient of each design column, which is 0 for a column left out as collinear.

    Examples
    --------
    >>> unioda.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 4, 6]}).estimates.round(6).tolist()
    [-0.5, 1.6]
    """

    spec: Spec
    estimates: Floats
    n: int
    dropped: int
    provenance: Provenance = NO_PROVENANCE
    clusters: int | None = None
    strata: int | None = None
    estimator: str = "ols"
    collinear: tuple[str, ...] = ()
    aliases: Aliases | None = None
    std_errors: Floats | None = None
    dfs: Floats | None = None
    """The degrees of freedom of each design column's t test, or None if all use `df_residual`. An
    entry of 0 means that the coefficient has no test."""
    term_dfs: Floats | None = None
    """The effective degrees of freedom of each term's F test, or None if the tests are Wald's."""
    bounds: Floats | None = None
    """The lower and upper confidence limit of each design column's coefficient, such as bootstrap
    percentiles. None means that the limits come from Student's t."""
    std_estimates: Floats | None = None
    covariance: str | None = None
    selection: str | None = None
    df_model: int | None = None
    df_residual: int | None = None
    r: float | None = None
    r2: float | None = None
    adjusted_r2: float | None = None
    f: float | None = None
    f_df1: float | None = None
    f_df2: float | None = None
    p_value: float | None = None
    see: float | None = None
    see_percent: float | None = None
    press: float | None = None
    r2_press: float | None = None
    see_press: float | None = None
    aic: float | None = None
    bic: float | None = None
    rss: float | None = None
    tss: float | None = None
    loss: float | None = None
    breakdown: float | None = None
    notes: tuple[str, ...] = ()
    geometry: Geometry | None = None
    sample: Sample | None = None
    """The rows of the fit. A loaded or streamed regression has none."""

    def __post_init__(self) -> None:
        if not self.collinear:
            return
        note = f"Left out as collinear with earlier terms: {listed(self.collinear)}."
        if note not in self.notes:
            object.__setattr__(self, "notes", (note, *self.notes))

    @property
    def formula(self) -> str:
        return self.spec.formula

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.spec.terms)

    @property
    def is_complex(self) -> bool:
        """Whether the sample has clusters or strata."""
        return bool(self.clusters or self.strata)

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """The table of coefficients, with their standard errors, t tests and 95% intervals. It has
        a row for each design column that was not left out as collinear."""
        unknown = np.full(len(self.estimates), np.nan)
        errors = unknown if self.std_errors is None else self.std_errors
        df = np.full(len(errors), self.df_residual or 0.0) if self.dfs is None else self.dfs
        df = np.where(df > 0, df, np.nan)
        with np.errstate(all="ignore"):
            t = np.where(df > 0, self.estimates / errors, np.nan)
        margin = errors * critical_values(CONFIDENCE, df)
        lower, upper = self.estimates - margin, self.estimates + margin
        if self.bounds is not None:
            lower, upper = self.bounds.T
        tests = zip(t.tolist(), df.tolist(), strict=True)
        columns = {
            "estimate": self.estimates,
            "std_error": errors,
            "t": t,
            "p_value": np.array([_core.f_tail(ratio * ratio, 1, free) for ratio, free in tests]),
            "lower": lower,
            "upper": upper,
            "std_estimate": unknown if self.std_estimates is None else self.std_estimates,
            "df": df,
        }
        names = np.array(self.spec.columns, dtype=object)
        kept = np.array([name not in self.collinear for name in names], dtype=bool)
        return number_frame(
            {"term": pl.Series(names[kept].tolist(), dtype=pl.String)}
            | {name: values[kept] for name, values in columns.items()}
        )

    @cached_property
    def _binding_aliases(self) -> Aliases | None:
        """The collinearities of the training rows that a new row must also satisfy to be predicted,
        or None if there are none. A collinearity that involves a column which marks missing values
        is set to zero, and so binds no row.

        Columns are often missing together, and a row that lacks just one of them is still scored.
        """
        if (aliases := self.aliases) is None:
            return None
        parts = (np.abs(aliases.vectors) * aliases.sizes[:, None])[self.spec.gap_columns]
        return replace(aliases, vectors=aliases.vectors * (parts <= aliases.TOLERANCE).all(axis=0))

    def estimable(self, x: Floats) -> Flags:
        """Flags the rows of the design matrix `x` whose prediction the training rows determine. A
        row fails if it breaks a collinearity that held in every training row."""
        if self._binding_aliases is None:
            return np.ones(len(x), np.bool_)
        return ~np.asarray(self._binding_aliases.broken_by(x).any(axis=1))

    def check_estimable(self, x: Floats, rows: Ints | None = None) -> None:
        """Refuses a design matrix with a row whose prediction the training rows do not determine.

        `rows` gives each row's position in the user's data, for the message.
        """
        if self._binding_aliases and (broken := self._binding_aliases.broken_by(x)).any():
            row, column = np.argwhere(broken)[0]
            raise InputError(
                f"The prediction for row {(row if rows is None else rows[row]) + 1:,} cannot be "
                f"estimated. In the training rows {self.collinear[column]} was always zero or was "
                "determined by the other terms, and in this row it is not. Refit with such rows "
                "or with fewer terms, or leave the row out."
            )

    def _predicted(self, data: Data, unseen: str) -> tuple[Floats, Floats]:
        """Returns the design matrix of new data, and the prediction for each row. A row with a
        missing predictor gets NaN, as does a row that cannot be estimated if `unseen` is "null"."""
        lenient = check_choice("unseen", unseen, ("error", "null")) == "null"
        x, complete = self.spec.matrix(data, lenient=lenient)
        if not lenient:
            self.check_estimable(x)
        elif self.aliases is not None:
            complete = complete & self.estimable(x)
        return x, np.where(complete, fitted(x, self.estimates), np.nan)

    def score_rows(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        """Returns the predicted value `x @ estimates` of each row of the design matrix `x`, which
        must have no missing values."""
        return fitted(x, self.estimates, runner)

    @public
    def scores(self, data: Data, *, unseen: str = "error") -> Floats:
        """The predicted value of each row, and NaN where a predictor is missing.

        Parameters
        ----------
        unseen : str
            What a row gets if it cannot be scored, because its category or its combination of
            predictors never occurred in training: an "error", or with "null" a missing answer.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> line = unioda.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 4, 6]})
        >>> line.scores({"x": [5, None]}).round(2).tolist()
        [7.5, nan]
        """
        return self._predicted(data, unseen)[1]

    @public
    def predict(
        self, data: Data, *, level: float = CONFIDENCE, weights: Any = None, unseen: str = "error"
    ) -> pl.DataFrame:
        """Predicts the outcome for each row of `data`, with a prediction interval for a new case
        and a confidence interval for the mean of such cases.

        Parameters
        ----------
        level : float
            The confidence level of both intervals.
        weights : str or array, optional
            Each new case's precision, on the scale of the weights in the fit. By default it has
            the average weight.
        unseen : str
            As for `scores`.

        Returns
        -------
        polars.DataFrame
            `predicted`; `lower` and `upper`, which bound a new case; and `mean_lower` and
            `mean_upper`, which bound the mean of such cases, whose error is `std_error`.

        Examples
        --------
        >>> line = unioda.ols("PID ~ selfLR", "examples/anes96.csv")
        >>> [round(value, 1) for value in line.predict({"selfLR": [4]}).row(0)[:3]]
        [2.5, -1.0, 6.0]
        """
        check_share("level", level)
        needed = [*self.spec.variables, *named_columns(weights)]
        frame = as_frame(data, needed or None, missing=self.spec.missing)
        x, predicted = self._predicted(frame, unseen)
        precision = check_amounts("weights", weights, frame, frame.height, self.spec.missing).values
        error, mean_margin = self.mean_errors(x, level)
        case_margin = np.full(len(x), np.nan)
        if self.geometry and self.see is not None:
            df = self.n - len(self.geometry.kept)
            df = min(df, max(1, self.clusters - (self.strata or 1))) if self.clusters else df
            with np.errstate(all="ignore"):
                scale = 1 if precision is None else self.geometry.mean_weight / precision
                case_error = np.sqrt(error**2 + self.see**2 * scale)
            case_margin = case_error * _core.t_critical(1 - level, df)
        return number_frame(
            {
                "predicted": predicted,
                "lower": predicted - case_margin,
                "upper": predicted + case_margin,
                "mean_lower": predicted - mean_margin,
                "mean_upper": predicted + mean_margin,
                "std_error": np.where(np.isnan(predicted), np.nan, error),
            }
        )

    @public
    def to_sql(self, dialect: str) -> str:
        """Returns one SQL expression for each row's predicted value, as `scores(unseen="null")`
        gives it.

        Parameters
        ----------
        dialect : str
            "sqlite", "duckdb" or "postgres".

        Returns
        -------
        str

        Examples
        --------
        >>> import sqlite3
        >>> line = unioda.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 4, 6]})
        >>> query = f"SELECT ROUND({line.to_sql('sqlite')}, 2) FROM (SELECT 5 AS x)"
        >>> sqlite3.connect(":memory:").execute(query).fetchall()
        [(7.5,)]
        """
        return as_sql(self.symbolic(), dialect)

    def symbolic(self) -> Symbol:
        """Returns the predicted value as a symbolic expression, for export to SQL or polars. The
        expression is null for a row whose prediction the training rows do not determine."""
        design = DesignSymbols(self.spec)
        score = design.times(self.estimates)
        for vector in (
            filter(np.any, self._binding_aliases.vectors.T) if self._binding_aliases else ()
        ):
            allowed = Aliases.TOLERANCE * (1 + design.times(vector, absolute=True))
            score = where(abs(design.times(vector)) <= allowed, score, None)
        return score

    def mean_errors(self, x: Floats, level: float) -> tuple[Floats, Floats]:
        """Returns the standard error of the predicted mean at each row of the design matrix `x`,
        and the half-width of that mean's confidence interval at `level`. Both are NaN if the fit
        has no least-squares covariance."""
        geometry = self.geometry
        if geometry is None or self.see is None:
            return np.full(len(x), np.nan), np.full(len(x), np.nan)
        errors = np.sqrt(geometry.variances(geometry.coordinates(x)))
        if self.term_dfs is None or self.dfs is None or not geometry.kept:
            df = np.array([self.df_residual or np.nan])
            return errors, errors * critical_values(level, df)
        # A row takes the degrees of freedom of the coefficients that make up most of its error.
        dfs = np.maximum(self.dfs[geometry.kept], 1)
        offsets = x[:, geometry.kept]
        variances = geometry.variances(geometry.inverse)
        if self.spec.intercept:
            offsets[:, 1:] -= (geometry.shift + geometry.upper[0] / geometry.upper[0, 0])[1:]
            variances[0] = geometry.spread[0, 0] / self.n
            dfs[0] = dfs.max()
        np.square(offsets, out=offsets)
        with np.errstate(all="ignore"):
            inverse_df = offsets @ (variances / dfs) / (offsets @ variances)
        # Interpolation spares a critical value for every row.
        grid = np.linspace(1 / dfs.max(), 1 / dfs.min(), 17)
        logs = np.log(critical_values(level, 1 / grid))
        return errors, errors * np.exp(np.interp(np.nan_to_num(inverse_df), grid, logs))

    def least_squares_geometry(self) -> Geometry:
        """Returns the fit's QR factorisation and covariance (its `Geometry`). Raises `InputError`
        if the fit has none, as when it is not least squares."""
        if self.geometry is None:
            raise InputError(
                "This needs a least-squares fit to a known number of cases. Use ols()."
            )
        return self.geometry

    def without_rows(self) -> Self:
        """Returns a copy of the regression that holds none of the training rows, and so is safe to
        pass on.

        Returns
        -------
        Regression

        Examples
        --------
        >>> unioda.ols("PID ~ selfLR", "examples/anes96.csv").without_rows().sample is None
        True
        """
        return replace(self, sample=None)


def rows_of(fit: LinearModel) -> Sample:
    """Returns the rows that a regression was fitted to. Raises `InputError` if the regression does
    not hold them, as after loading or streaming."""
    if fit.sample is None:
        raise InputError("This needs the rows, which this regression does not hold. Use ols().")
    return fit.sample


def critical_values(level: float, dfs: Floats) -> Floats:
    """Returns the two-sided critical value of Student's t at the confidence `level`, for each entry
    of `dfs`. An entry that is not above 0 gives NaN."""
    known = {df: _core.t_critical(1 - level, df) for df in set(dfs.tolist()) if df > 0}
    return np.array([known.get(df, np.nan) for df in dfs.tolist()])


def fitted(x: Floats, estimates: Floats, runner: _core.Runner | None = None) -> Floats:
    """The fitted values `x @ estimates`. Unlike NumPy's, equal rows give exactly equal values."""
    return _core.times(runner or _core.Runner(), x, estimates.tolist())


def row_columns(design: Design) -> dict[str, Any]:
    """Returns the table columns that identify a design's rows: "row", with each row's position in
    the user's data, and "id" if the user named the rows."""
    return {"row": design.rows} | ({} if design.ids is None else {"id": design.ids})
