"""`Regression`, the result of any linear fit, with the tables and checks that it offers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from unioda import _core
from unioda.data.frames import Data
from unioda.data.provenance import Provenance
from unioda.data.spec import Spec
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.diagnostics import Diagnostics, diagnose
from unioda.regression.interaction import interaction
from unioda.regression.linear import Aliases, Geometry, LinearModel
from unioda.regression.plain import number_frame, numbers, plain, plain_fields
from unioda.regression.reduced import reduce, with_intercept
from unioda.regression.sandwich import F_COLUMNS, term_test
from unioda.regression.stability import Stability, assess

_FIGURES = (
    *("r", "r2", "adjusted_r2", "f", "f_df1", "f_df2", "p_value", "see", "see_percent", "press"),
    *("r2_press", "see_press", "aic", "bic", "rss", "tss", "loss", "breakdown"),
)
_COUNTS = ("n", "dropped", "clusters", "strata", "df_model", "df_residual")
_WORDS = ("estimator", "covariance", "selection")
_SENTENCES = ("collinear", "notes")
_ARRAYS = ("estimates", "std_errors", "dfs", "term_dfs", "bounds", "std_estimates")
_OBJECTS = ("spec", "geometry", "aliases", "provenance")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(LinearModel):
    """A linear model. A figure that does not apply to it, or is undefined, is None.

    Attributes
    ----------
    coefficients : polars.DataFrame
        `term`, `estimate`, `std_error`, `t`, `p_value`, the 95% `lower` and `upper`, the beta
        `std_estimate`, and the `df` of t.
    n, dropped, clusters, strata : int
        The cases used, those dropped for a missing value, and the clusters and strata they are in.
    covariance : str
        Where the errors come from, such as "HC3" or "CR3".
    r, r2, adjusted_r2 : float
        The multiple correlation, its square, and that square adjusted for the coefficients.
    f, f_df1, f_df2, p_value : float
        The test that every slope is zero.
    see, see_percent : float
        The standard error of estimate, and its percentage of the outcome's mean.
    press, r2_press, see_press : float
        The sum of squared errors when each case or cluster is left out, and its R² and SEE.
    aic, bic, rss, tss : float
        The information criteria, and the residual and total sums of squares.
    loss, breakdown : float
        What a robust estimator minimised, and the share of wild rows that it withstands.
    collinear : tuple of str
        Design columns left out because earlier ones explain them.
    selection : str
        How the terms were chosen on these same rows. The p-values make no allowance for that.
    provenance : Provenance
        The variables' labels, and why cases were dropped.
    notes : tuple of str
        Cautions about this fit.

    Examples
    --------
    >>> line = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv")
    >>> line.n, round(line.r2, 3), line.terms
    (944, 0.385, ('selfLR', 'age'))
    """

    @property
    def anova(self) -> pl.DataFrame:
        """Sums of squares for the regression, the residual and their total."""
        df = np.array([self.df_model or 0, self.n - len(self.least_squares_geometry().kept)])
        df = np.append(df, df.sum())
        squares = np.array([(self.r or 0) ** 2 * (self.tss or 0), self.rss, self.tss], np.float64)
        return number_frame(
            {
                "source": ["regression", "residual", "total"],
                "df": df,
                "sum_of_squares": squares,
                "mean_square": squares / np.where(df, df, np.nan),
                "f": np.array([self.f, None, None], np.float64),
                "p_value": np.array([self.p_value, None, None], np.float64),
            }
        )

    @property
    def term_tests(self) -> pl.DataFrame:
        """The F test of dropping each whole term that is no part of an interaction."""
        self.least_squares_geometry()
        interactions = [term for term in self.spec.terms if len(term.factors) > 1]
        rows = []
        for term in self.spec.terms:
            if not any(product.contains(term) for product in interactions):
                rank, test = term_test(self, term)
                rows.append((term.name, rank, *test))
        schema = {"term": pl.String, "df": pl.Int64, **F_COLUMNS}
        return pl.DataFrame(plain(rows), schema, orient="row")

    @property
    def descriptives(self) -> pl.DataFrame:
        """The `mean`, `sd` and correlations of the outcome and each main effect's columns.

        They use the fit's cases and weights. Column `r_2` correlates each row with the second.
        """
        sample = self.held_rows()
        mains = [term.name for term in self.spec.terms if len(term.factors) == 1]
        design = sample.design.select(mains).with_units(clusters=None, strata=None)
        reduced = reduce([(with_intercept(design), sample.y)], _core.Runner())
        order = [-1, *range(1, len(reduced.means) - 1)]
        centred = reduced.centred[:, order]
        with np.errstate(all="ignore"):
            unit = centred / np.linalg.norm(centred, axis=0)
        correlations = np.clip(unit.T @ unit, -1, 1)
        names = [self.spec.response.text, *design.spec.columns[design.spec.intercept :]]
        return number_frame(
            {"variable": names, "mean": reduced.means[order], "sd": reduced.sds[order]}
            | {f"r_{number}": column for number, column in enumerate(correlations, 1)}
        )

    @public
    def interaction(self, term: str) -> pl.DataFrame:
        """The lines of an interaction plot, averaged over the other predictors.

        Parameters
        ----------
        term : str
            Such as "a:b", for predictions along a at several values of b.

        Returns
        -------
        polars.DataFrame
            For each `x` on each `line`, the `predicted` mean with its 95% `lower` and `upper`.

        Examples
        --------
        >>> model = unioda.ols("PID ~ selfLR * C(vote)", "examples/anes96.csv")
        >>> model.interaction("selfLR:C(vote)")["line"].unique().sort().to_list()
        ['0', '1']
        """
        return interaction(self, term)

    def diagnostics(self) -> Diagnostics:
        """Checks of the assumptions and of unusual rows, each with a plain reading.

        Returns
        -------
        Diagnostics

        Examples
        --------
        >>> checks = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").diagnostics()
        >>> checks.check("vif")["concern"]
        False
        """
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
    ) -> Stability:
        """How much of R² survives on cases that the model was not fitted to.

        Parameters
        ----------
        data : path, frame or mapping, optional
            An independent sample.
        share : float
            The share of the cases, or of the clusters, that the random split holds out.
        weights, counts : str or array, optional
            Those of the independent sample. By default, the columns that the fit used.

        Returns
        -------
        Stability

        Examples
        --------
        >>> unioda.ols("PID ~ selfLR + age", "examples/anes96.csv").stability().stable
        True
        """
        return assess(self, data, share, seed, Sampling(weights, counts))

    def to_dict(self) -> dict[str, Any]:
        """Plain data without any rows, which `from_dict` restores."""
        names = (*_WORDS, *_COUNTS, *_FIGURES, *_SENTENCES, *_ARRAYS, *_OBJECTS)
        return plain_fields(self, "formula", "coefficients", *names)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Restores what `to_dict` gave, in this release or an earlier one."""
        try:
            spec = Spec.from_dict(saved["spec"])
            width = len(spec.columns)
            shapes = dict.fromkeys(["std_errors", "std_estimates", "dfs"], (width,))
            others = {"term_dfs": (len(spec.terms),), "bounds": (width, 2)}
            parts: dict[str, Any] = {
                name: None if saved.get(name) is None else numbers(saved[name], shape)
                for name, shape in (shapes | others).items()
            }
            for names, kinds in (_FIGURES, (int, float)), (_COUNTS, (int,)), (_WORDS, (str,)):
                parts |= {name: _saved_value(saved, name, kinds) for name in names}
            for name in _SENTENCES:
                if not isinstance(saved[name], list) or {*map(type, saved[name])} - {str}:
                    raise TypeError(f"{name} is not a list of text")
                parts[name] = tuple(saved[name])
            if saved["geometry"] is not None:
                parts["geometry"] = Geometry.from_dict(saved["geometry"], width)
            if saved.get("aliases") is not None:
                count = len(parts["collinear"])
                parts["aliases"] = Aliases.from_dict(saved["aliases"], width, count)
            return cls(
                spec=spec,
                estimates=numbers(saved["estimates"], (width,), complete=True),
                provenance=Provenance.from_dict(saved.get("provenance")),
                **parts,
            )
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"The saved regression is damaged: {error}") from error


def _saved_value(saved: Mapping[str, Any], name: str, kinds: tuple[type, ...]) -> Any:
    value = saved.get(name)
    if value is None and name not in ("n", "dropped", "estimator"):
        return None
    if type(value) not in kinds or (name in _COUNTS and not 0 <= saved[name] < 2**63):
        raise TypeError(f"{name} cannot be {value!r:.40}")
    return float(numbers(value, (), complete=True)) if name in _FIGURES else value
