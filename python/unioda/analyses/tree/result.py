"""The result of `tree`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.analysis import Analysis
from unioda.analyses.tree import frames
from unioda.analyses.tree.learner import TreeLearner, descend, leaf_chances
from unioda.analyses.tree.structure import Structure
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.chances import Chances
from unioda.classify.forecasts import ScoreDistribution
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import check_unseen, predict_in_batches
from unioda.data.columns import keep, null_rows
from unioda.data.frames import Data, as_frame, column, is_table
from unioda.data.missing import Missing, apply_missing, missing_codes
from unioda.errors import InputError, nearest, option, quoted
from unioda.interface import public
from unioda.symbolic import Symbol

SEARCHES = ("grow", "exact", "cta")


class Reached(NamedTuple):
    """Where rows end up when they are sent down a tree."""

    nodes: Ints
    """The number of the node at which each row stops."""
    levels: Ints
    """The position of each row's predicted level, or -1 for a row that is left unclassified."""
    unseen: Mapping[int, Flags]
    """Maps an attribute's position to a mask of the rows that reach a split on that attribute with
    a category unseen in training."""


def follow(structure: Structure, columns: Mapping[int, tuple[Floats, Flags]], rows: int) -> Reached:
    """Sends new rows down the chosen tree. An unseen category goes the way of a missing value.

    `columns` maps the position of each attribute in use to what its `read` gave for these rows.
    """
    root = structure.root
    unused = np.zeros(rows)
    values = [
        (columns[place][0] if place in columns else unused, attribute.category_count)
        for place, attribute in enumerate(structure.attributes)
    ]
    nodes, levels = descend(root, values, _core.Runner())
    unseen = {}
    for place, (_, is_unseen) in columns.items():
        if is_unseen.any():
            below_split = set[int]()
            for number, node in root.numbered():
                if number // 2 in below_split or (node.split and node.split.attribute == place):
                    below_split.add(number)
            unseen[place] = is_unseen & np.isin(nodes, list(below_split))
    return Reached(nodes, levels, unseen)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Tree(Analysis):
    """A classification tree, with the accuracy of its whole search on held-out rows.

    Attributes
    ----------
    search : str
        "grow", "exact" or "cta".
    nodes : polars.DataFrame
        Each node before its branches. The root is 1, and the branches of k are 2k and 2k + 1. A
        node that splits has its `attribute`, `cut`, `ess` and `p_value`. That p is adjusted over
        the attributes under "grow", and is not under "cta".
    leaves : polars.DataFrame
        The staging table: each leaf's `path`, predicted `level`, `n`, the `cases` and percentage
        `shares` of every level, and with two levels the `odds` of the second. `lower` and `upper`
        are 95% limits for the share of the second of two levels, or else of the predicted one.
        They allow for the choice of the splits, and are null if no rows were held out.
    family : polars.DataFrame
        The trees of other sizes, with their `leaves`, training `ess`, `d` and `rules`.
    training, validation : Performance
        The accuracy of this tree on its own rows, and of the whole search on held-out rows.
    significance : Significance or None
        The test of association, of the kind that `test` names.
    test : str or None
        "root" for the test of the first split, adjusted over the attributes. "search" if the whole
        search was repeated in each permutation.
    depth_limit, alpha
        How deep the search could go, and the level that admitted a split, if it took tests.
    rule : Rule
        The level of each leaf, by its number.
    unclassified : int
        The cases that reach no leaf, because they lack an attribute on their path in a CTA tree.

    Examples
    --------
    >>> result = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "ClinLR", "age"], depth=1)
    >>> result.leaves["path"].to_list()
    ['selfLR <= 4.5', 'selfLR > 4.5']
    """

    search: str
    structure: Structure
    test: str | None
    depth_limit: int
    alpha: float | None
    _leaf_limits: Floats | None = None
    """The `leaf_limits` of a loaded tree, which has no rows to compute them from."""

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the tree splits on, which are all that `predict` needs."""
        return tuple(self.structure.attributes[place].name for place in self.structure.root.used)

    @property
    def unclassified(self) -> int:
        """The number of training cases that CTA leaves without a level, for a missing value."""
        return self.n - int(self.training.unweighted.totals.sum())

    def _cautions(self) -> list[str]:
        root = self.structure.root
        if root.split is None:
            return ["Every row gets the same level."]
        cautions = super()._cautions()
        used = [self.structure.attributes[place] for place in root.used]
        if self.search != "cta" and any(attribute.incomplete for attribute in used):
            cautions.append(
                "Where a node's training rows had no missing value, one takes the larger branch."
            )
        return cautions

    @cached_property
    def nodes(self) -> pl.DataFrame:
        is_cta = self.search == "cta"
        return frames.nodes(self.structure.root, self.structure.attributes, self._outcome, is_cta)

    @cached_property
    def leaves(self) -> pl.DataFrame:
        root = self.structure.root
        return frames.leaves(root, self.structure.attributes, self._outcome, self.leaf_limits)

    @cached_property
    def leaf_limits(self) -> Floats | None:
        """The limits in `leaves`, in the order of `structure.root.leaves`. They need a held-out
        ESS, whose ratio to the training ESS shows how much of the leaves' separation is real."""
        held_out = self.validation.ess if self.validation else None
        if not isinstance(self.learner, TreeLearner) or held_out is None:
            return self._leaf_limits
        trained = self.training.ess or 0
        kept = float(np.clip(held_out / trained, 0, 1)) if trained > 0 else 0.0
        return frames.leaf_limits(self.structure.root, self.learner, kept)

    @cached_property
    def family(self) -> pl.DataFrame:
        return frames.family(self.structure, self.rule.outcome)

    @property
    def scored(self) -> None:
        return None

    def symbolic(self) -> Symbol:
        return self.structure.root.symbolic(self.structure.attributes)

    def _predict(self, data: Any, unseen: str) -> pl.Series:
        return self.rule.outcome.decode(self._follow(data, check_unseen(unseen))[1])

    def _training_predictions(self) -> Predictions | None:
        if not isinstance(self.learner, TreeLearner):
            return None
        rows = self.learner.rows
        answers = self.learner.answers(self.structure.root, _core.Runner())
        known = np.flatnonzero(answers.predicted >= 0)
        predicted, _, scores, *_, chances = answers.take(known)
        codes = rows.codes[known]
        return Predictions(
            codes,
            predicted.astype(np.uint16),
            rows.units,
            scores,
            known,
            rule=self.rule,
            chances=chances,
        )

    @public
    def predict_leaf(self, data: Data, *, unseen: str = "error") -> pl.Series:
        """Returns the node number of the leaf that each row of `data` reaches.

        Parameters
        ----------
        unseen : str
            As in `predict`.

        Returns
        -------
        polars.Series
            The `node` of a row of `leaves`, or null where `predict` has no answer.

        Examples
        --------
        >>> result = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "age"], depth=1)
        >>> result.predict_leaf({"selfLR": [2, 6]}).to_list()
        [2, 3]
        """
        lenient = check_unseen(unseen)

        def leaves(part: Any) -> pl.Series:
            nodes, levels = self._follow(part, lenient)
            return pl.Series("node", nodes).scatter(np.flatnonzero(levels < 0), None)

        return predict_in_batches(data, self.variables, leaves)

    @public
    def propensity_weights(
        self, data: Data, *, missing: Missing = None, unseen: str = "error"
    ) -> pl.Series:
        """Returns a weight for each row that gives every leaf the same mix of levels. For a tree
        that predicts treatment, the weights balance the treatment groups over its leaves.

        A row's weight is its level's share of all the training cases, over its share of those in
        the row's leaf. A leaf that lacks a level is given one case of it. If the tree was fitted
        with sampling weights, the shares are weighted: multiply the two weights together.

        Parameters
        ----------
        data : path, frame or mapping
            Rows with the outcome and the columns in `variables`.
        missing : list, optional
            The outcome's codes for no answer. The attributes keep the codes of training.
        unseen : str
            As in `predict`.

        Returns
        -------
        polars.Series
            The weights, with null for a row that has no outcome or reaches no leaf.

        Examples
        --------
        >>> result = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "age"], depth=1)
        >>> result.propensity_weights({"selfLR": [2, 2], "vote": [0, 1]}).round(2).to_list()
        [0.7, 2.47]
        """
        filled = frames.filled_weights([x for _, x in sorted(self.structure.root.leaves.items())])
        weights = np.outer(filled.sum(axis=1), filled.sum(axis=0)) / filled.sum() / filled
        names = [self.outcome, *self.variables]
        codes = {one.name: one.missing for one in self.structure.attributes if one.name in names}
        codes[self.outcome] = tuple(missing_codes(missing, self.outcome))
        frame = as_frame(data, names, missing=codes)
        places = self._scores(frame, unseen)
        actual = apply_missing(column(frame, self.outcome), codes[self.outcome])
        known = np.flatnonzero(~np.isnan(places) & ~null_rows(actual))
        by_row = np.full(frame.height, np.nan)
        by_row[known] = weights[
            places[known].astype(int), self._outcome.encode(keep(actual, known))
        ]
        return pl.Series("propensity_weight", by_row, nan_to_null=True)

    @cached_property
    def chances(self) -> Chances:
        """The probability of each level in each leaf, in the order of the leaves' numbers."""
        return leaf_chances(self.structure.root)

    @cached_property
    def score_distribution(self) -> ScoreDistribution:
        """The share of the training weight in each leaf."""
        leaves = [leaf for _, leaf in sorted(self.structure.root.leaves.items())]
        weights = np.array([sum(leaf.weights) for leaf in leaves])
        return ScoreDistribution(
            np.arange(0.5, len(leaves) - 1, dtype=float), weights / weights.sum()
        )

    @property
    def held_out_scores(self) -> Floats | None:
        held = self.validation.predictions if self.validation else None
        return None if held is None else held.scores

    def _held_out_chances(self, held: Predictions, scores: Floats) -> Floats:
        # The tree of each fold has its own leaves, and so its own probabilities.
        assert held.chances is not None
        return held.chances

    def _scores(self, data: Any, unseen: str) -> Floats:
        nodes, levels = self._follow(data, check_unseen(unseen))
        places = np.searchsorted(sorted(self.structure.root.leaves), nodes)
        return np.where(levels < 0, np.nan, places)

    def _follow(self, data: Any, lenient: bool) -> tuple[Ints, Ints]:
        """Sends the user's data down the tree. Returns the number of each row's last node, and the
        position of its predicted level. A value that the tree has not seen is refused or, if
        `lenient`, gives the position -1."""
        if not is_table(data):
            raise InputError(f"A tree predicts from a file or frame with {quoted(self.variables)}.")
        used = {place: self.structure.attributes[place] for place in self.structure.root.used}
        codes = {attribute.name: attribute.missing for attribute in used.values()}
        frame = as_frame(data, list(codes) or None, missing=codes)
        columns = {
            place: attribute.read(column(frame, attribute.name), lenient=lenient)
            for place, attribute in used.items()
        }
        nodes, levels, unseen = follow(self.structure, columns, frame.height)
        for place, rows in unseen.items():
            if rows.any() and not lenient:
                attribute = used[place]
                value = frame[attribute.name][int(rows.argmax())]
                cause = f"the category {value!r}, which the tree has not seen."
                if attribute.dates:
                    zone = " with a time zone" if attribute.dates == "zoned" else ""
                    cause = f"{str(value)!r}, where the tree needs a date or time{zone}."
                raise InputError(
                    f"{attribute.name!r} has {cause} {nearest(value, attribute.labels)} "
                    f"Pass {option('unseen', 'null')} to leave such rows without an answer."
                )
            levels[rows] = -1
        return nodes, levels

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("search", "test", "depth_limit", "alpha")}
        tables = {name: getattr(self, name).to_dicts() for name in ("nodes", "leaves", "family")}
        return super().to_dict() | plain | tables | {"structure": self.structure.to_dict()}
