"""The proportional-odds logit: its fit, its standard errors, and a test of its assumption.

The core finds the maximum of the likelihood. `Likelihood` takes the derivatives there, and hands
them to `sandwich` for a variance that suits the sampling design.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.polynomial.legendre import legvander

from unioda import _core
from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.design import Design
from unioda.data.formula import INTERCEPT
from unioda.data.levels import Outcome
from unioda.errors import InputError, quoted
from unioda.regression import sandwich
from unioda.regression.linear import Geometry
from unioda.regression.plain import defined, number_frame, plain_fields
from unioda.regression.reduced import reduce
from unioda.regression.result import Regression
from unioda.regression.survey import Survey, by_unit, tally, total_covariance
from unioda.regression.training import Training

MAX_PARAMETERS = 2_000
_CHECK = {"term": pl.String, **dict.fromkeys(["df1", "df2", "f", "p_value"], pl.Float64)}
MOST_CONTRASTS = 5
"""The highest degree of the curve that a slope may follow over the thresholds in the test of
proportional odds. With up to seven levels, that leaves each threshold a separate slope."""
LEAST_CHANCE = 1e-12


def at_most(thresholds: Floats, scores: Floats) -> Floats:
    """Returns the ordinal logit's cumulative probabilities P(outcome ≤ level), with a row for each
    of the linear predictors `scores` and a column for each level but the last."""
    return _logistic(thresholds - scores[:, None])


def _logistic(z: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-z)))


class Likelihood:
    """The likelihood of an ordinal logit at the `maximum` that `_core.ordinal_fit` returned.

    Its parameters are the thresholds, and then the slopes of the kept columns once those are
    standardised, so that no product of two columns can overflow.
    """

    def __init__(self, design: Design, training: Training, maximum: Mapping[str, Any]) -> None:
        self.design = design
        self.training = training
        self.thresholds: Floats = maximum["thresholds"]
        self.slopes: Floats = maximum["slopes"]
        """The slope of each design column, on that column's scale."""
        self.kept = np.flatnonzero(maximum["kept"])
        """The positions of the design columns that have a slope, which are all but the intercept
        and the collinear columns."""
        self.means: Floats = maximum["means"][self.kept]
        self.spreads: Floats = maximum["spreads"][self.kept]
        cuts = len(self.thresholds)
        self.precisions = np.append(np.zeros(cuts), maximum["precisions"][self.kept])
        """For each parameter, the precision of its normal prior. Only the slope of a column that
        predicts some levels perfectly (separation) has a prior, and every other entry is 0."""
        is_used = np.append(np.ones(cuts, np.bool_), maximum["kept"])
        information = maximum["information"].reshape(len(is_used), -1)[np.ix_(is_used, is_used)]
        self.inverse: Floats = np.linalg.inv(information)
        """The inverse of the observed information."""
        units = design.units
        self.survey = Survey([tally(units)]) if units.is_complex else None
        self.df = self.survey.df if self.survey else design.n - len(self.inverse)

    def _standardised(self) -> Floats:
        return (self.design.x[:, self.kept] - self.means) / self.spreads

    def _derivatives(self, classes: Any) -> tuple[Floats, Floats]:
        """Returns two derivatives of the log-likelihood of one case in each row, if the case's
        outcome is the level at the position `classes`, given for each row or once for all.

        The first is the gradient with respect to the thresholds. The second is the curvature with
        respect to the linear predictor.
        """
        scores = self.design.x @ self.slopes
        classes = np.asarray(classes, np.intp)
        edges = np.concatenate([[-np.inf], self.thresholds, [np.inf]])
        above = _logistic(scores - edges[classes + 1])
        below = _logistic(edges[classes] - scores)
        with np.errstate(over="ignore"):
            from_gap = (1 / np.expm1(np.diff(edges)))[classes]
        gradients = np.zeros((len(scores), len(edges)))
        rows = np.arange(len(scores))
        gradients[rows, classes + 1] = above + from_gap
        gradients[rows, classes] = -below - from_gap
        return gradients[:, 1:-1], above * (1 - above) + below * (1 - below)

    def _gradients(self, x: Floats, classes: Any, contrasts: Floats) -> Floats:
        """Returns the gradient of the log-likelihood of one case in each row: first with respect to
        the thresholds, and then to the slopes of the standardised predictors `x` under each
        contrast.

        A contrast is a row that says how much of a slope applies at each threshold. The fitted
        model has one contrast, which is all ones.
        """
        by_threshold = self._derivatives(classes)[0]
        return np.hstack([by_threshold, *(x * -(by_threshold @ c)[:, None] for c in contrasts)])

    def _chances(self) -> tuple[Floats, Floats]:
        """Returns two matrices with a row for each row of the design: the fitted probability of
        each outcome level, and the logistic density at each threshold."""
        below = at_most(self.thresholds, self.design.x @ self.slopes)
        return np.maximum(np.diff(below, prepend=0, append=1), LEAST_CHANCE), below * (1 - below)

    def _information(self, x: Floats, contrasts: Floats) -> Floats:
        """Returns the expected Fisher information matrix, with the precision of any priors added.

        The parameters are the thresholds and then, for each row of `contrasts`, a slope for each
        standardised predictor in `x`, as in `_gradients`.
        """
        chances, densities = self._chances()
        masses = self.training.masses[:, None]
        # A level's chance depends on two thresholds, so a row's information on them is tridiagonal.
        diagonal = masses * densities**2 * (1 / chances[:, :-1] + 1 / chances[:, 1:])
        beside = -masses * densities[:, :-1] * densities[:, 1:] / chances[:, 1:-1]
        band = np.diag(beside.sum(axis=0), 1)
        blocks = [[np.diag(diagonal.sum(axis=0)) + band + band.T]]
        for contrast in contrasts:
            product = diagonal * contrast
            product[:, :-1] += beside * contrast[1:]
            product[:, 1:] += beside * contrast[:-1]
            blocks[0].append(-product.T @ x)
            blocks.append([blocks[0][-1].T, *((x.T * (product @ c)) @ x for c in contrasts)])
        information = np.block(blocks)
        information[np.diag_indices(len(self.precisions))] += self.precisions
        return information

    def _total_covariance(self, values: Floats) -> Floats:
        """The covariance of the weighted total of the cases' values, under the sampling design."""
        weighted = values * self.training.weights[:, None]
        return total_covariance(weighted, self.design, self.survey)

    def errors(self, covariance: str, runner: _core.Runner) -> tuple[Floats, Floats | None]:
        """Returns the standard errors of the thresholds and then of every design column's slope,
        and a matching array of degrees of freedom.

        A column without a slope has an error of NaN. The degrees of freedom are None if
        `covariance` is "classical".
        """
        cuts = len(self.thresholds)
        errors = np.full(cuts + len(self.slopes), np.nan)
        matrix = self.inverse
        dfs = None
        if covariance != "classical":
            x = self._standardised()
            if covariance == "CR3":
                matrix = self._jackknife(x, runner)
            else:
                gradients = self._gradients(x, self.training.classes, np.ones((1, cuts)))
                matrix = self.inverse @ self._total_covariance(gradients) @ self.inverse
            dfs = np.zeros(len(errors))
            dfs[cuts + self.kept] = self._effective_df(x)
        uncentre = np.eye(len(matrix))
        uncentre[:cuts, cuts:] = self.means / self.spreads
        standardised = np.sqrt(np.maximum(np.einsum("ij,ij->i", uncentre @ matrix, uncentre), 0))
        errors[:cuts] = standardised[:cuts]
        errors[cuts + self.kept] = standardised[cuts:] / self.spreads
        return errors, dfs

    def _jackknife(self, x: Floats, runner: _core.Runner) -> Floats:
        """Returns the CR3 (cluster jackknife) covariance of the thresholds and standardised slopes.
        The fit without each cluster is approximated by one step of Fisher scoring.

        Such a step is a least-squares fit with a row for each level of each case, so the core's
        sums for least squares serve here too.
        """
        assert self.survey is not None
        fitted = np.ones((1, len(self.thresholds)))
        upper = np.asfortranarray(np.linalg.cholesky(self._information(x, fitted)).T)
        zeros = np.zeros(len(upper))
        geometry = Geometry([*range(len(upper))], zeros, upper, zeros, np.eye(len(upper)), 1.0)

        def rows_by_level() -> Iterator[sandwich.SolvedRows]:
            for level, roots in enumerate(np.sqrt(self._chances()[0].T)):
                rows = np.asfortranarray(self._gradients(x, level, fitted) * roots[:, None])
                y = (self.training.classes == level) / roots
                yield sandwich.SolvedRows(geometry, rows, y, 0.0, self.training.masses, None, [])

        units = self.design.units
        spread = sandwich.jackknife_covariance(
            rows_by_level(), len(upper), units, self.survey, runner
        )
        return geometry.inverse @ spread @ geometry.inverse.T

    def _effective_df(self, x: Floats) -> Floats:
        """Each slope's degrees of freedom, by Satterthwaite's formula over the sampling units."""
        if not len(self.kept):
            return np.empty(0)
        cuts = len(self.thresholds)
        curvatures = self._derivatives(self.training.classes)[1]
        information = self.training.masses * curvatures
        influence = (x - information @ x / information.sum()) @ self.inverse[cuts:, cuts:]
        by_case = influence**2 * (self.training.weights**2 * curvatures)[:, None]
        shares, counts = by_unit(by_case, self.design, self.survey)
        equal_units = (counts @ shares) ** 2 / (counts @ shares**2)
        df = (equal_units - 1) * (self.survey.df_share if self.survey else 1)
        return np.where(df < 0.5, 0, df)

    def proportional_odds(self, terms: Mapping[str, Sequence[int]]) -> list[tuple[Any, ...]]:
        """Tests, for each term, whether its slopes are the same at every threshold.

        `terms` maps a term's name to its design columns. Each row of the result has the name, two
        degrees of freedom, F and p.

        This is the score test of a slope for each threshold (Peterson and Harrell 1990), with the
        design effects of Rao, Scott and Skinner (1998). They are estimated in a simple sample too,
        since one case in a rare cell would otherwise be enough to reject.
        """
        cuts = len(self.thresholds)
        fitted = len(self.inverse)
        if cuts < 2 or not len(self.kept) or self.df <= 0:
            return []
        x = self._standardised()
        degree = min(cuts - 1, MOST_CONTRASTS)
        contrasts = np.asarray(legvander(np.linspace(-1, 1, cuts), degree).T, np.float64)
        information = self._information(x, contrasts)
        gradients = self._gradients(x, self.training.classes, contrasts)
        # What fitting the thresholds and the common slopes has already absorbed is taken out.
        absorbed = np.linalg.solve(information[:fitted, :fitted], information[:fitted, fitted:])
        left = information[fitted:, fitted:] - information[fitted:, :fitted] @ absorbed
        gradients = gradients[:, fitted:] - gradients[:, :fitted] @ absorbed
        tests = []
        for name, columns in terms.items():
            starts = np.arange(degree) * len(self.kept)
            places = np.add.outer(starts, self.kept.searchsorted(columns)).ravel()
            sizes, axes = np.linalg.eigh(left[np.ix_(places, places)])
            is_informed = sizes > 1e-9 * self.design.n
            if is_informed.any():
                whitening = axes[:, is_informed] / np.sqrt(sizes[is_informed])
                tests.append((name, *self._score_test(gradients[:, places] @ whitening)))
        return tests

    def _score_test(self, gradients: Floats) -> tuple[float, float, float, float]:
        """Runs a score test of whether the gradients of the log-likelihood total zero over the
        cases.

        `gradients` has a row for each row of the design, transformed so that the information matrix
        is the identity. Returns the numerator and denominator degrees of freedom, F and the
        p-value.
        """
        totals = self.training.masses @ gradients
        effects = self._total_covariance(gradients)
        # A rare cell that happens to be empty hides its variance, so none below a simple random
        # sample's is believed.
        expected = max(float(np.trace(effects)), len(totals))
        df1 = min(expected**2 / max(float(np.sum(effects**2)), 1), len(totals))
        f = float(totals @ totals) / expected
        return df1, df1 * self.df, f, _core.f_tail(f, df1, df1 * self.df)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OrdinalRegression(Regression):
    """The proportional-odds logit of `fit` with `estimator="ordinal"` or `"logistic"`, available as
    `model.regression`. The equation is logit P(outcome ≤ level) = threshold − x·slopes.

    The score is x·slopes less the mean threshold. With two levels this is logistic regression,
    and the score is the log odds.

    Attributes
    ----------
    coefficients : polars.DataFrame
        Each slope with its error, test and 95% interval, and as an `odds_ratio` of a higher level
        between `odds_lower` and `odds_upper`.
    thresholds : polars.DataFrame
        The `estimate` and `std_error` of the threshold above each `level` but the last.
    proportional_odds : polars.DataFrame
        For each term, a test of whether its slope is the same at every threshold.
    proportional_odds_p : float
        The least of those p-values times their number. None for two levels.
    separated : tuple of str
        The columns that predict some levels perfectly. Their slopes get a prior, and no test.
    log_likelihood, aic, bic : float
        None under weights, clusters or strata.

    Examples
    --------
    >>> model = unioda.fit("PID ~ selfLR", "examples/anes96.csv", estimator="ordinal",
    ...                    permutations=0, validate=None)
    >>> round(model.regression.coefficients["odds_ratio"][0], 1)
    2.6
    """

    thresholds: pl.DataFrame = field(default_factory=pl.DataFrame)
    separated: tuple[str, ...] = ()
    log_likelihood: float | None = None
    _likelihood: Likelihood | None = None
    """The training rows and the maximum of their likelihood. None for a loaded model."""
    _proportional_odds: pl.DataFrame | None = None
    """The value of `proportional_odds`, kept for a fit that has no rows to compute it from."""

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        frame = super().coefficients.filter(pl.col("term") != INTERCEPT).drop("std_estimate")
        odds = {"odds_ratio": "estimate", "odds_lower": "lower", "odds_upper": "upper"}
        return frame.with_columns(**{new: pl.col(old).exp() for new, old in odds.items()})

    @cached_property
    def proportional_odds(self) -> pl.DataFrame:
        if self._likelihood is None:
            kept = self._proportional_odds
            return pl.DataFrame([] if kept is None else kept.to_dicts(), _CHECK)
        left_out = {*self.collinear, *self.separated}
        terms = {
            term.name: [j for j in term.columns if self.spec.columns[j] not in left_out]
            for term in self.spec.terms
        }
        return pl.DataFrame(self._likelihood.proportional_odds(terms), _CHECK, orient="row")

    @property
    def proportional_odds_p(self) -> float | None:
        p_values = self.proportional_odds["p_value"].drop_nulls().to_list()
        return min(1.0, len(p_values) * min(p_values)) if p_values else None

    @property
    def _score_thresholds(self) -> Floats:
        """The thresholds less their mean, which puts them on the same scale as the model's
        score."""
        return np.asarray(self.thresholds["estimate"] + self.estimates[0])

    def chances(self, scores: Floats) -> Floats:
        """Returns the probability of each outcome level at each of the model's `scores`, with a row
        for each score and a column for each level."""
        # With a row for each level, every step runs along the scores, which is far quicker.
        below = _logistic(self._score_thresholds[:, None] - scores)
        return np.vstack([below[:1], below[1:] - below[:-1], 1 - below[-1:]]).T

    def standard_cuts(self) -> tuple[list[float], list[int]]:
        """Returns the rule that predicts the most probable level: the scores at which that level
        changes, and the position of the predicted level in each interval that those scores mark
        off."""
        return _core.most_probable(self._score_thresholds.tolist())

    def without_rows(self) -> Self:
        return replace(self, _likelihood=None, _proportional_odds=self.proportional_odds)

    def to_dict(self) -> dict[str, Any]:
        names = ("thresholds", "separated", "log_likelihood", "proportional_odds")
        return super().to_dict() | plain_fields(self, *names)


def ordinal_logit(
    design: Design, outcome: Outcome, covariance: str, runner: _core.Runner
) -> OrdinalRegression:
    """Fits a proportional-odds logit of the outcome's levels to the design."""
    units = design.units
    cuts = len(outcome.levels) - 1
    is_simple = units.weights is None and not units.is_complex
    usual = "CR3" if units.clusters is not None else "classical" if is_simple else "survey"
    kinds = ["auto", usual, "survey"] + ([] if units.is_complex else ["classical"])
    if check_choice("covariance", covariance, dict.fromkeys(kinds)) == "auto":
        covariance = usual
    _check_design(design, cuts)
    training = Training.of(outcome, units)
    training = replace(training, weights=training.weights * design.n / training.masses.sum())
    maximum = _core.ordinal_fit(runner, design.x, training)
    likelihood = Likelihood(design, training, maximum)
    errors, dfs = likelihood.errors(covariance, runner)
    names = np.array(design.spec.columns, dtype=object)
    kept = [0, *likelihood.kept]
    errors[cuts:][maximum["separated"]] = np.nan
    aliases = None
    if len(kept) < len(names):
        plain = design.with_units(weights=None, clusters=None, strata=None)
        aliases = reduce([(plain, outcome.values[outcome.codes])], runner).aliases(kept)
    deviance = -2 * maximum["log_likelihood"] if is_simple else np.nan
    size = len(likelihood.inverse)
    survey = likelihood.survey
    levels = pl.Series(list(outcome.levels[:-1]), strict=False)
    thresholds = {"level": levels, "estimate": likelihood.thresholds, "std_error": errors[:cuts]}
    fit = OrdinalRegression(
        spec=design.spec,
        estimates=np.append(-maximum["thresholds"].mean(), maximum["slopes"][1:]),
        n=design.n,
        dropped=design.dropped,
        provenance=design.provenance,
        clusters=survey.clusters if survey else None,
        strata=survey.strata if survey else None,
        estimator="ordinal",
        collinear=tuple(np.delete(names, kept)),
        aliases=aliases,
        std_errors=errors[cuts:],
        dfs=None if dfs is None else dfs[cuts:],
        covariance=covariance,
        df_model=len(kept) - 1,
        df_residual=max(likelihood.df, 0),
        aic=defined(deviance + 2 * size),
        bic=defined(deviance + np.log(design.n) * size),
        log_likelihood=defined(-deviance / 2),
        thresholds=number_frame(thresholds),
        separated=tuple(names[maximum["separated"]]),
        _likelihood=likelihood,
    )
    return replace(fit, notes=(*design.provenance.notes, *_notes(fit, likelihood)))


def _check_design(design: Design, cuts: int) -> None:
    if not design.spec.intercept:
        raise InputError(
            "The thresholds of an ordinal logit are its intercepts, so the formula cannot leave "
            "the intercept out. Remove the - 1 or the 0."
        )
    if (size := cuts + design.x.shape[1] - 1) > MAX_PARAMETERS:
        raise InputError(
            f"This ordinal logit has {size:,} slopes and thresholds, and the limit is "
            f"{MAX_PARAMETERS:,}. Use fewer terms, or merge levels."
        )


def _notes(fit: OrdinalRegression, likelihood: Likelihood) -> Iterator[str]:
    if fit.separated:
        yield (
            f"Separation: alone or together, these columns predict some levels perfectly, so their "
            f"slopes have no finite estimate: {quoted(fit.separated)}. A weak normal prior holds "
            "them back, and they get no error or p-value. Merge rare categories or levels."
        )
    if likelihood.survey and likelihood.survey.lonely:
        yield (
            f"Strata with a single sampling unit: {likelihood.survey.lonely:,}. That tends to "
            "overstate the errors. Merge similar strata."
        )
