"""The result of `tree`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.analysis import Analysis
from unioda.analyses.tree import frames
from unioda.analyses.tree.learner import TreeLearner, for_core, reach
from unioda.analyses.tree.structure import Structure
from unioda.arrays import Flags, Floats, Ints
from unioda.classify.chances import Chances
from unioda.classify.predictions import Predictions
from unioda.classify.predictor import check_unseen, predict_in_batches
from unioda.data.frames import Data, as_frame, column, is_table
from unioda.errors import InputError, nearest, quoted
from unioda.interface import public
from unioda.symbolic import Symbol

SEARCHES = ("grow", "exact", "cta")


class Reached(NamedTuple):
    nodes: Ints
    levels: Ints
    """Minus one for a row that is left unclassified."""
    unseen: Mapping[int, Flags]
    """By attribute, the rows that were asked for it and have a category that training lacked."""


def follow(structure: Structure, columns: Mapping[int, tuple[Floats, Flags]], rows: int) -> Reached:
    """`columns` has at least the attributes in use. An unseen category goes as a missing value."""
    root, unused = structure.root, np.zeros(rows)
    values = [
        columns[place][0] if place in columns else unused
        for place in range(len(structure.attributes))
    ]
    nodes, levels = reach(root, for_core(structure.attributes, values), rows, _core.Runner())
    unseen = {}
    for place, (_, is_unseen) in columns.items():
        if is_unseen.any():
            asking = set[int]()
            for number, node in root.numbered():
                if number // 2 in asking or (node.split and node.split.attribute == place):
                    asking.add(number)
            unseen[place] = is_unseen & np.isin(nodes, list(asking))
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
        `shares` of every level, and with two levels the `odds` of the second.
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

    Examples
    --------
    >>> found = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "ClinLR", "age"], depth=1)
    >>> found.leaves["path"].to_list()
    ['selfLR <= 4.5', 'selfLR > 4.5']
    """

    search: str
    structure: Structure
    test: str | None
    depth_limit: int
    alpha: float | None

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that the tree splits on, which are all that `predict` needs."""
        return tuple(self.structure.attributes[place].name for place in self.structure.root.used)

    @property
    def unclassified(self) -> int:
        """The training cases that CTA leaves without a level, as they lack a value that it asks."""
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
        structure = self.structure
        return frames.nodes(
            structure.root, structure.attributes, self.rule.outcome, self.search == "cta"
        )

    @cached_property
    def leaves(self) -> pl.DataFrame:
        return frames.leaves(self.structure.root, self.structure.attributes, self.rule.outcome)

    @cached_property
    def family(self) -> pl.DataFrame:
        return frames.family(self.structure, self.rule.outcome)

    @property
    def scored(self) -> None:
        return None

    def symbolic(self) -> Symbol:
        return self.structure.root.symbolic(self.structure.attributes)

    def _predict(self, data: Any, unseen: str) -> pl.Series:
        return self.rule.outcome.decode(self._reach(data, check_unseen(unseen))[1])

    def _training_predictions(self) -> Predictions | None:
        if not isinstance(self.learner, TreeLearner):
            return None
        rows = self.learner.rows
        _, levels = reach(
            self.structure.root, self.learner.columns, len(rows.codes), _core.Runner()
        )
        known = np.flatnonzero(levels >= 0)
        return Predictions(
            rows.codes[known], levels[known].astype(np.uint16), rows.units, index=known
        )

    @public
    def predict_leaf(self, data: Data, *, unseen: str = "error") -> pl.Series:
        """The leaf of each row.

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
        >>> found = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "age"], depth=1)
        >>> found.predict_leaf({"selfLR": [2, 6]}).to_list()
        [2, 3]
        """
        lenient = check_unseen(unseen)

        def leaves(part: Any) -> pl.Series:
            nodes, levels = self._reach(part, lenient)
            return pl.Series("node", nodes).scatter(np.flatnonzero(levels < 0), None)

        return predict_in_batches(data, self.variables, leaves)

    @cached_property
    def chances(self) -> Chances:
        """Those of each leaf, in the order of the leaves' numbers."""
        leaves = [leaf for _, leaf in sorted(self.structure.root.leaves.items())]
        table, cases = (
            np.array([leaf.weights for leaf in leaves]),
            sum(sum(leaf.cases) for leaf in leaves),
        )
        return replace(Chances.of_confusion(table.T, cases), basis="score")

    @property
    def held_out_scores(self) -> None:
        """Each fold has leaves of its own."""
        return None

    def _scores(self, data: Any, unseen: str) -> Floats:
        nodes, levels = self._reach(data, check_unseen(unseen))
        places = np.searchsorted(sorted(self.structure.root.leaves), nodes)
        return np.where(levels < 0, np.nan, places)

    def _reach(self, data: Any, lenient: bool) -> tuple[Ints, Ints]:
        if not is_table(data):
            raise InputError(f"A tree predicts from a file or frame with {quoted(self.variables)}.")
        used = {place: self.structure.attributes[place] for place in self.structure.root.used}
        codes = {own.name: own.missing for own in used.values()}
        frame = as_frame(data, list(codes) or None, missing=codes)
        columns = {
            place: attribute.read(column(frame, attribute.name), lenient=lenient)
            for place, attribute in used.items()
        }
        nodes, levels, unseen = follow(self.structure, columns, frame.height)
        for place, rows in unseen.items():
            if rows.any() and not lenient:
                name, value = used[place].name, frame[used[place].name][int(rows.argmax())]
                cause = f"the category {value!r}, which the tree has not seen."
                if used[place].dates:
                    zone = " with a time zone" * (used[place].dates == "zoned")
                    cause = f"{str(value)!r}, where the tree needs a date or time{zone}."
                hint = nearest(value, used[place].labels)
                raise InputError(
                    f"{name!r} has {cause} {hint} "
                    'Pass unseen="null" to leave such rows without an answer.'
                )
            levels[rows] = -1
        return nodes, levels

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("search", "test", "depth_limit", "alpha")}
        tables = {name: getattr(self, name).to_dicts() for name in ("nodes", "leaves", "family")}
        return super().to_dict() | plain | tables | {"structure": self.structure.to_dict()}
