"""The result of `bands`, which predicts, exports, bootstraps and evaluates its bands."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.attribute import complete
from unioda.analyses.bands.figures import BandFigures, describe
from unioda.analyses.bands.inputs import BandOutcome, Observations
from unioda.analyses.bands.learner import Banding, BandLearner, BandSearch
from unioda.checks import check_whole
from unioda.classify.chances import attribute_scores
from unioda.classify.predictor import Predictor, predict_in_batches
from unioda.classify.rule import Rule
from unioda.data.cases import Cases
from unioda.data.columns import present
from unioda.data.frames import as_column, as_frame, column, is_table
from unioda.data.levels import Outcome
from unioda.data.missing import Missing, apply_missing
from unioda.data.provenance import Provenance
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import public
from unioda.regression.plain import defined, plain_fields
from unioda.resample import bootstrap, budget
from unioda.resample.bootstrap import Bootstrap
from unioda.resample.significance import Significance
from unioda.runtime import check_seed, running
from unioda.symbolic import Symbol, is_missing, where


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bands(Predictor):
    """Ranges of a score that differ as much as they can in a rate, a mean or survival.

    The bands are numbered from 1 as the score rises, and a score on a cut goes to the lower band.
    If some training rows had no score, they form one more band after the others.

    `table("bands")` describes the bands in the training rows, where the search exaggerates their
    differences. `table("held_out")` has the figures to report.

    Attributes
    ----------
    cutpoints : tuple of float
        The cuts, from the lowest.
    n_bands : int
        The number of ranges, without any band for missing scores.
    value : float
        Among the training rows with a score, the share of variance that the bands explain (0 to
        1), or with `objective="iv"` their information value.
    direction : str or None
        Whether the rate, mean or hazard is "ascending" or "descending" as the score rises. None
        for one band.
    training, validation : BandFigures
        The bands in the training rows, and in held-out rows. None without validation.
    significance : Significance or None
        The permutation test, in which each permutation repeats the whole search.
    n, dropped : int
        The cases used, and those dropped for a missing outcome.
    provenance : Provenance
        The cases lost by variable, those of weight zero, and the labels of the variables.
    sampling : dict
        For each of weights, counts, clusters and strata in use, its column, or None for an array.
    notes : tuple of str
        Sentences on whatever was left out or cut short. Each is printed.

    Examples
    --------
    >>> result = unioda.bands("selfLR", "vote", data="examples/anes96.csv", n_bands=3)
    >>> result.cutpoints, result.direction, round(result.value, 2)
    ((3.5, 4.5), 'ascending', 0.34)
    """

    outcome: BandOutcome
    rule: Rule
    """The cuts, with the way to read the score. Its last level stands for a missing score."""
    search: BandSearch
    banding: Banding
    """The search's answer. It lacks the gaps, which are training scores."""
    is_chosen: bool
    """Whether the number of bands was chosen on held-out rows."""
    training: BandFigures
    validation: BandFigures | None = None
    significance: Significance | None
    provenance: Provenance
    sampling: dict[str, str | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    learner: BandLearner | None = None

    cutpoints = property(lambda self: self.rule.cutpoints)
    n_bands = property(lambda self: len(self.rule.classes))
    value = property(lambda self: self.banding.value)
    attribute = property(lambda self: self.rule.attribute)
    variables = property(lambda self: (self.rule.attribute,))
    n = property(lambda self: self.search.cases + self.provenance.incomplete)
    dropped = property(lambda self: self.provenance.dropped)

    @property
    def direction(self) -> str | None:
        first, *_, last = self.banding.means * 2
        return None if self.n_bands == 1 else "ascending" if first < last else "descending"

    @property
    def _outcome(self) -> Outcome:
        return self.rule.outcome

    def symbolic(self) -> Symbol:
        if not self.provenance.incomplete:
            return self.rule.symbolic()
        is_blank = is_missing(self.attribute, self.rule.missing, self.rule.scale)
        return where(is_blank, self.n_bands, self.rule.symbolic())

    @public
    def predict(self, data: Any, *, unseen: str = "error") -> Any:
        """Returns the number of each row's band. A missing score gets the band for missing scores,
        or null if the training rows had none.

        Parameters
        ----------
        data : path, frame, mapping, array or scalar
            New rows with the score's column, or bare scores.
        unseen : str
            What happens to an infinite score, or to text that is not on the score's scale: "error"
            raises an error, and "null" gives a missing answer.

        Returns
        -------
        polars.Series or int
            One score gives one plain number, or None.

        Examples
        --------
        >>> result = unioda.bands("selfLR", "vote", data="examples/anes96.csv", n_bands=3)
        >>> result.predict([2, 4, 7]).to_list()
        [1, 2, 3]
        """
        if is_table(data):
            missing = {self.attribute: self.rule.missing}

            def of_rows(rows: Any) -> Any:
                frame = as_frame(rows, self.variables, missing=missing)
                return self.predict(column(frame, self.attribute), unseen=unseen)

            return predict_in_batches(data, self.variables, of_rows)
        if isinstance(data, str) or not isinstance(data, Iterable):
            return self.predict([data], unseen=unseen).item()
        series = apply_missing(as_column(data, self.attribute), self.rule.missing)
        bands = self.rule.predict(series, unseen=unseen)
        if self.provenance.incomplete and (known := present(series)) is not None:
            bands = bands.scatter(np.flatnonzero(~known), self.n_bands + 1)
        return bands

    @public
    def bootstrap(
        self,
        resamples: int | Literal["auto"] = "auto",
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Searches bootstrap samples for as many bands again, and returns the spread of the cuts.

        Parameters
        ----------
        resamples : int or "auto"
            How many bootstrap samples are drawn. "auto" draws 1,000, or fewer if those would take
            over about ten seconds.

        Returns
        -------
        Bootstrap
            With `cutpoints` and `draws`. Bands have no `sensitivity` or `ess`.

        Examples
        --------
        >>> result = unioda.bands("selfLR", "vote", data="examples/anes96.csv", n_bands=2)
        >>> result.bootstrap(200).cutpoints.select("lower", "upper").rows()
        [(4.5, 4.5)]
        """
        if self.learner is None or self.n_bands == 1:
            raise InputError("The bootstrap needs a cut, and rows, which loaded bands lack.")
        cautions = bootstrap.check_design(self.learner.rows)
        seed = check_seed(seed)
        with running("Bootstrapping", threads, progress) as runner:
            draw = partial(replace(self.learner).study(runner).bootstrap, runner, self.n_bands)
            count, notes = budget.afford_resamples(
                resamples, lambda: budget.counted(runner, partial(draw, 1, seed))[1]
            )
            most = bootstrap.MAX_DRAWS // self.n_bands
            count = check_whole("resamples", count, budget.FEWEST_RESAMPLES, most)
            draws = draw(count, seed).reshape(count, -1)
        if fewer := np.isnan(draws[:, 0]).sum():
            cautions.append(f"Resamples left out because fewer bands did as well: {fewer:,}.")
        cuts = bootstrap.spread_of_cuts(draws, self.cutpoints)
        return Bootstrap(count, cuts, pl.DataFrame(), None, draws, (*notes, *cautions))

    def read_new(
        self, data: Any, sampling: Sampling, missing: Missing, unseen: str = "error"
    ) -> tuple[Observations, Cases]:
        """Reads new rows as the training rows were read. `data` is a table, or an array for each of
        the score, the outcome and any event."""
        names = [self.attribute, *self.outcome.columns]
        given: list[Any] = names
        if isinstance(data, tuple | list):
            if len(data) != len(names) or sampling.given:
                raise InputError(f"Give the hold-out rows as a frame with the columns {names}.")
            given = list(map(as_column, data, names))
            data = None
        roles = dict(zip(("score", "outcome", "event"), given, strict=False))
        (series, *outcomes), cases = complete(roles, data, missing, sampling, optional="score")
        scores = attribute_scores(self.rule, series, unseen)
        return self.outcome.observations(scores, outcomes, cases), cases

    def figures_of(
        self, new: Observations, cases: Cases, basis: str, runner: _core.Runner
    ) -> BandFigures:
        """Describes the bands in rows that played no part in choosing them."""
        value = None
        if len((scored := new.scored()).values):
            study = BandLearner.of(scored, self.outcome, self.search).study(runner)
            value = defined(study.value_of(self.banding))
        table, curves = describe(self.rule, new, self.outcome, runner)
        about = self.outcome, self.rule, self.search.objective, basis
        return BandFigures(*about, value, table, curves, cases.provenance)

    def to_dict(self) -> dict[str, Any]:
        names = ("attribute", "n_bands", "cutpoints", "direction", "value", "n", "dropped")
        figures = ("training", "validation", "significance", "sampling", "provenance", "notes")
        about = {"outcome": self.outcome.name, "event": self.outcome.event}
        return about | {"objective": self.search.objective} | plain_fields(self, *names, *figures)
