"""The result of any regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_share
from unioda.data.cases import check_weights, named_columns
from unioda.data.design import Design
from unioda.data.frames import Data, as_frame
from unioda.data.spec import Spec
from unioda.errors import InputError
from unioda.interface import public
from unioda.presentable import Presentable
from unioda.regression.geometry import Geometry, numbers, plain

if TYPE_CHECKING:
    from unioda.regression.diagnostics import Diagnostics
    from unioda.regression.stability import Stability

CONFIDENCE = 0.95

_FIGURES = (
    *("r", "r2", "adjusted_r2", "f", "p_value", "see", "see_percent", "press", "r2_press"),
    *("see_press", "aic", "bic", "rss", "tss", "loss", "breakdown"),
)
_COUNTS = ("n", "dropped", "df_model", "df_residual")
_WORDS = ("estimator", "covariance", "selection")
_SENTENCES = ("collinear", "notes")


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a regression was fitted to."""

    design: Design
    y: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Presentable):
    """A linear model. A figure that does not apply to it, or is undefined, is None."""

    spec: Spec
    estimates: Floats
    """One for each design column, and 0 where the column is left out."""
    n: int
    dropped: int
    estimator: str = "ols"
    collinear: tuple[str, ...] = ()
    """Design columns left out because earlier ones explain them."""
    std_errors: Floats | None = None
    bounds: Floats | None = None
    """Lower and upper limits for each column, where they are not those of Student's t."""
    std_estimates: Floats | None = None
    covariance: str | None = None
    """Where the errors come from, such as "classical" or "HC3"."""
    selection: str | None = None
    """How the terms were chosen on these same rows. The p-values make no allowance for that."""
    df_model: int | None = None
    df_residual: int | None = None
    r: float | None = None
    r2: float | None = None
    adjusted_r2: float | None = None
    f: float | None = None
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
    """What a robust estimator minimised."""
    breakdown: float | None = None
    """The share of wild rows that a robust estimator withstands."""
    notes: tuple[str, ...] = ()
    geometry: Geometry | None = None
    sample: Sample | None = None
    """None for a loaded or streamed regression."""

    @property
    def formula(self) -> str:
        return self.spec.formula

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.spec.terms)

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        """One row for each design column that was kept, with 95% intervals."""
        unknown = np.full(len(self.estimates), np.nan)
        errors = unknown if self.std_errors is None else self.std_errors
        df = self.df_residual or 0
        with np.errstate(all="ignore"):
            t = self.estimates / errors if df else unknown
        margin = errors * (_core.t_critical(1 - CONFIDENCE, df) if df else np.nan)
        lower, upper = self.estimates - margin, self.estimates + margin
        if self.bounds is not None:
            lower, upper = self.bounds.T
        columns = {
            "estimate": self.estimates,
            "std_error": errors,
            "t": t,
            "p_value": np.array([_core.f_tail(value * value, 1, df) for value in t.tolist()]),
            "lower": lower,
            "upper": upper,
            "std_estimate": unknown if self.std_estimates is None else self.std_estimates,
        }
        names = np.array(self.spec.columns, dtype=object)
        kept = np.array([name not in self.collinear for name in names], dtype=bool)
        return number_frame(
            {"term": pl.Series(names[kept].tolist(), dtype=pl.String)}
            | {name: values[kept] for name, values in columns.items()}
        )

    def scores(self, data: Data) -> Floats:
        """The predicted value of each row, and NaN where a predictor is missing."""
        x, complete = self.spec.matrix(data)
        return np.where(complete, fitted(x, self.estimates), np.nan)

    @public
    def predict(
        self, data: Data, *, level: float = CONFIDENCE, weights: Any = None
    ) -> pl.DataFrame:
        """For each row, the `predicted` value and two intervals.

        `lower` and `upper` bound a new case, and `mean_lower` and `mean_upper` the mean of such
        cases, whose error is `std_error`. A new case has the average weight, unless `weights`
        gives its precision on the scale of the weights in the fit.
        """
        check_share("level", level)
        needed = [*self.spec.variables, *named_columns(weights)]
        frame = as_frame(data, needed or None, missing=self.spec.missing)
        x, complete = self.spec.matrix(frame)
        precision = check_weights(weights, frame, frame.height, self.spec.missing)
        predicted = np.where(complete, fitted(x, self.estimates), np.nan)
        error = reach = np.full(len(x), np.nan)
        critical = np.nan
        if self.geometry and self.see is not None and self.df_residual:
            variance = self.geometry.variances(self.geometry.coordinates(x))
            with np.errstate(all="ignore"):
                scale = 1 if precision is None else self.geometry.mean_weight / precision
                error, reach = np.sqrt(variance), np.sqrt(variance + self.see**2 * scale)
            critical = _core.t_critical(1 - level, self.df_residual)
        return number_frame(
            {
                "predicted": predicted,
                "lower": predicted - critical * reach,
                "upper": predicted + critical * reach,
                "mean_lower": predicted - critical * error,
                "mean_upper": predicted + critical * error,
                "std_error": np.where(complete, error, np.nan),
            }
        )

    @property
    def anova(self) -> pl.DataFrame:
        """Sums of squares for the regression, the residual and their total."""
        from unioda.regression import tables

        return tables.anova(self)

    @property
    def term_tests(self) -> pl.DataFrame:
        """The partial F test of each whole term that is no part of an interaction."""
        from unioda.regression import tables

        return tables.term_tests(self)

    def interaction(self, term: str) -> pl.DataFrame:
        """The lines of an interaction plot, averaged over the other predictors."""
        from unioda.regression.interaction import interaction

        return interaction(self, term)

    def diagnostics(self) -> "Diagnostics":
        """Checks of the assumptions and of unusual rows, each with a plain reading."""
        from unioda.regression.diagnostics import diagnose

        return diagnose(self)

    @public
    def stability(
        self,
        data: Data | None = None,
        *,
        share: float = 0.5,
        seed: int = 0,
        weights: Any = None,
        counts: Any = None,
    ) -> "Stability":
        """Shrinkage of R² by PRESS, by holding out a random `share`, and on independent `data`.

        `weights` and `counts` are those of the independent sample.
        """
        from unioda.regression.stability import assess

        return assess(self, data, share, seed, weights, counts)

    def least_squares_geometry(self) -> Geometry:
        if self.geometry is None:
            raise InputError(
                "This needs a least-squares fit to a known number of cases. Use ols()."
            )
        return self.geometry

    def fitted_rows(self) -> tuple[Sample, Geometry]:
        geometry = self.least_squares_geometry()
        if self.sample is None:
            raise InputError("This needs the rows, which this regression does not hold. Use ols().")
        return self.sample, geometry

    def without_rows(self) -> Self:
        """The same regression, holding none of the data."""
        return replace(self, sample=None)

    def to_dict(self) -> dict[str, Any]:
        arrays = ("estimates", "std_errors", "bounds", "std_estimates")
        names = (*_WORDS, *_COUNTS, *_FIGURES, *_SENTENCES, *arrays)
        return {
            "formula": self.formula,
            "coefficients": plain(self.coefficients.to_dicts()),
            **{name: plain(getattr(self, name)) for name in names},
            "spec": self.spec.to_dict(),
            "geometry": self.geometry and self.geometry.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        try:
            spec = Spec.from_dict(saved["spec"])
            width = len(spec.columns)
            shapes = {"std_errors": (width,), "std_estimates": (width,), "bounds": (width, 2)}
            parts: dict[str, Any] = {
                name: None if saved[name] is None else numbers(saved[name], shape)
                for name, shape in shapes.items()
            }
            for names, kinds in (_FIGURES, (int, float)), (_COUNTS, (int,)), (_WORDS, (str,)):
                parts |= {name: _saved_value(saved, name, kinds) for name in names}
            for name in _SENTENCES:
                if not isinstance(saved[name], list) or {*map(type, saved[name])} - {str}:
                    raise TypeError(f"{name} is not a list of text")
                parts[name] = tuple(saved[name])
            if saved["geometry"] is not None:
                parts["geometry"] = Geometry.from_dict(saved["geometry"], width)
            return cls(
                spec=spec, estimates=numbers(saved["estimates"], (width,), complete=True), **parts
            )
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"The saved regression is damaged: {error}") from error


def _saved_value(saved: Mapping[str, Any], name: str, kinds: tuple[type, ...]) -> Any:
    value = saved[name]
    if value is None and name not in ("n", "dropped", "estimator"):
        return None
    if type(value) not in kinds or (name in _COUNTS and not 0 <= value < 2**63):
        raise TypeError(f"{name} cannot be {value!r:.40}")
    return float(numbers(value, (), complete=True)) if name in _FIGURES else value


def fitted(x: Floats, estimates: Floats, runner: _core.Runner | None = None) -> Floats:
    """`x @ estimates`, with equal bits for equal rows."""
    return _core.times(runner or _core.Runner(), x, estimates.tolist())


def number_frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    """A frame with nulls for the NaNs of its arrays."""
    return pl.DataFrame(dict(columns), nan_to_null=True)
