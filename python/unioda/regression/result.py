"""`Regression`, the result of any linear fit, with the tables and checks that it offers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, cast

import numpy as np
import polars as pl

from unioda import _core
from unioda.data.frames import Data
from unioda.data.units import Sampling
from unioda.interface import public
from unioda.regression.diagnostics import Diagnostics, diagnose
from unioda.regression.hypotheses import F_COLUMNS, term_test
from unioda.regression.interaction import interaction
from unioda.regression.linear import LinearModel, rows_of
from unioda.regression.plain import number_frame, plain, plain_fields
from unioda.regression.reduced import reduce, with_intercept
from unioda.regression.stability import Stability, assess


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(LinearModel):
    """A fitted linear regression, with its coefficients, tests and measures of fit.

    A figure that does not apply to the estimator, or is undefined, is None.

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
    formula, terms, estimator
        The model's formula, the names of its terms, and the name of the method that fitted it.
    std_errors, std_estimates, bounds : numpy.ndarray or None
        Each design column's standard error, beta and bootstrap limits, collinear columns included.
    df_model, df_residual : int
        The degrees of freedom of the model and of its residuals.
    anova : polars.DataFrame
        The regression, residual and total sums of squares.
    term_tests : polars.DataFrame
        The F test and the change in R² of dropping each term that is no part of an interaction.
        As in R's `drop1`, a term that others explain has `df` 0 and no test.
    descriptives : polars.DataFrame
        The means, standard deviations and correlations of the outcome and the main effects.

    Examples
    --------
    >>> line = unioda.ols("PID ~ selfLR + age", "examples/anes96.csv")
    >>> line.n, round(line.r2, 3), line.terms
    (944, 0.385, ('selfLR', 'age'))
    """

    # `unioda.export.saving` sets this when the package is imported, since it is a higher layer.
    _restore: ClassVar[Callable[[Any, type], Any]]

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
        """A table with the F test of dropping each whole term from the model. A term that is part
        of an interaction in the model is not tested."""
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
        """A table of the `mean`, `sd` and correlations of the outcome and of each main effect's
        design columns, with one row for each of those variables.

        The figures use the fit's cases and weights. Column `r_2` holds each variable's correlation
        with the variable in the second row, and so on.
        """
        sample = rows_of(self)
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
        """Returns the predicted means that make up the lines of an interaction plot, averaged over
        the other predictors.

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
        """Checks the regression's assumptions and looks for unusual rows. Each check comes with a
        sentence that explains its result.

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
        """Measures how much of the regression's R² survives on cases that it was not fitted to.

        Parameters
        ----------
        data : path, frame or mapping, optional
            An independent sample.
        share : float
            The share of the cases, or of the clusters, that the random split holds out.
        weights, counts : str or array, optional
            The weights and counts of the independent sample. By default, the columns that the fit
            used.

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
        """Returns the regression as plain data for JSON, without any rows of the training data.
        `from_dict` restores the regression from the result."""
        names = [field.name for field in fields(LinearModel) if field.name != "sample"]
        return plain_fields(self, "formula", "coefficients", *names)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Rebuilds a regression from the result of `to_dict`, as written by this release or an
        earlier one."""
        return cast(Self, cls._restore(saved, cls))
