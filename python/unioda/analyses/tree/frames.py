"""A tree's nodes, leaves and family as frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unioda import _core
from unioda.analyses.tree.conditions import Step, steps
from unioda.analyses.tree.learner import TreeLearner, descend
from unioda.analyses.tree.structure import Node, Structure, TreeAttribute
from unioda.arrays import Floats
from unioda.classify.intervals import extended_to_training
from unioda.classify.performance import Performance
from unioda.classify.predictions import Predictions
from unioda.data.levels import Outcome


def performance(root: Node, outcome: Outcome, weighted: bool) -> Performance:
    """A tree's accuracy on those training rows that it classifies."""
    weights, cases = root.confusion()
    return Performance.of(outcome, weights, cases if weighted else None, leaves=len(root.leaves))


def nodes(
    root: Node, attributes: Sequence[TreeAttribute], outcome: Outcome, assigned: bool
) -> pl.DataFrame:
    """A frame with a row for each node of a tree, each before its branches.

    `assigned` says that each branch predicts the level that its parent's rule gives it, as in CTA.
    """
    shown = list(steps(root, attributes))
    splits = [step.node.split for step in shown]
    totals = np.array(root.weights)
    columns: dict[str, tuple[list[Any], Any]] = {
        "node": ([step.number for step in shown], pl.Int64),
        "parent": ([step.number // 2 or None for step in shown], pl.Int64),
        "depth": ([step.number.bit_length() - 1 for step in shown], pl.Int64),
        "condition": ([step.condition for step in shown], pl.String),
        "n": ([sum(step.node.cases) for step in shown], pl.Int64),
        "cases": ([step.node.cases for step in shown], pl.List(pl.Int64)),
        "leaf": ([split is None for split in splits], pl.Boolean),
        "attribute": ([split and attributes[split.attribute].name for split in splits], pl.String),
        "cut": ([split and split.cut for split in splits], pl.Float64),
        "ess": ([_split_ess(step.node, totals, assigned) for step in shown], pl.Float64),
        "p_value": ([step.node.p_value for step in shown], pl.Float64),
    }
    frame = pl.DataFrame([pl.Series(name, *column) for name, column in columns.items()])
    return frame.insert_column(6, _levels(shown, outcome))


def _split_ess(node: Node, totals: Any, assigned: bool) -> float | None:
    """Returns the ESS of a node's split, taken as a rule that separates two groups of outcome
    levels: those that favour the first branch, and the rest. `totals` has each level's weight at
    the root. A leaf gets None."""
    if node.split is None:
        return None
    first, second = [branch.weights for branch in node.branches] / np.where(totals > 0, totals, 1)
    if assigned:
        group = np.arange(len(first)) == node.branches[0].level
    else:
        group = first * second.sum() > second * first.sum()
    sizes = [(first + second)[levels].sum() for levels in (group, ~group)]
    if not all(sizes):
        return 0.0
    return round(100 * float(first[group].sum() / sizes[0] - first[~group].sum() / sizes[1]), 12)


def _levels(shown: Sequence[Step], outcome: Outcome) -> pl.Series:
    return outcome.decode(np.array([step.node.level for step in shown])).alias("level")


def filled_weights(leaves: Sequence[Node]) -> Floats:
    """The weight of each level (columns) in each leaf (rows). As in CTA, a leaf that lacks a level
    gets one imaginary case of it, with the leaf's mean weight."""
    cases = np.array([leaf.cases for leaf in leaves])
    weights = np.array([leaf.weights for leaf in leaves])
    return np.where(cases == 0, (weights.sum(axis=1) / cases.sum(axis=1))[:, None], weights)


def leaves(
    root: Node, attributes: Sequence[TreeAttribute], outcome: Outcome, limits: Floats | None
) -> pl.DataFrame:
    """A frame with a row for each leaf of a tree, which CTA calls the staging table. The leaves
    stand in rising order of their mean level. `limits` are those of `leaf_limits`."""
    shown = [step for step in steps(root, attributes) if step.node.split is None]
    cases = np.array([step.node.cases for step in shown])
    weights = np.array([step.node.weights for step in shown])
    shares = weights / weights.sum(axis=1, keepdims=True)
    predicted = np.array([step.node.level for step in shown])
    filled = filled_weights([step.node for step in shown])
    odds = filled[:, 1] / filled[:, 0] if len(outcome.levels) == 2 else [None] * len(shown)
    lower, upper = np.full((2, len(shown)), np.nan) if limits is None else limits.T
    frame = pl.DataFrame(
        [
            pl.Series("node", [step.number for step in shown]),
            pl.Series("path", [step.path for step in shown]),
            _levels(shown, outcome),
            pl.Series("n", cases.sum(axis=1)),
            pl.Series("cases", cases.tolist()),
            pl.Series("shares", (100 * shares).tolist()),
            pl.Series("predictive_value", 100 * shares[np.arange(len(shown)), predicted]),
            pl.Series("odds", odds, pl.Float64),
            pl.Series("lower", lower, nan_to_null=True),
            pl.Series("upper", upper, nan_to_null=True),
        ]
    )
    order = np.argsort(shares @ outcome.values, kind="stable")
    return frame[order].insert_column(0, pl.Series("stage", range(1, len(shown) + 1)))


def leaf_limits(root: Node, learner: TreeLearner, kept: float) -> Floats:
    """The 95% limits, in percent, of each leaf's share of the second of two levels, or of its
    predicted level if there are more. There is a row for each of `root.leaves`.

    The splits were chosen to set the leaves apart, so Wilson's limits alone would cover too seldom.
    They are extended toward the parent's share, as far as the leaf would move if it retained only
    the fraction `kept` of its distance from that share. With more than two levels the leaf's level
    was chosen as well, and the root's share takes the place of the parent's.
    """
    nodes = dict(root.numbered())
    is_binary = len(root.cases) == 2
    targets = np.array([1 if is_binary else leaf.level for leaf in root.leaves.values()])
    parents = np.array([nodes[(is_binary and k // 2) or 1].weights for k in root.leaves])
    above = parents[np.arange(len(targets)), targets] / parents.sum(axis=1)
    reached, levels = descend(root, learner.columns, _core.Runner())
    known = np.flatnonzero(levels >= 0)
    numbers = np.array(list(root.leaves))
    places = numbers.argsort()[np.sort(numbers).searchsorted(reached[known])]
    actual = learner.rows.codes[known]
    training = Predictions(actual, actual, learner.rows.units, index=known)
    figures = training.shares(actual == targets[places], places, len(targets))
    shares = figures[:, 0]
    limits = extended_to_training(figures[:, 1:], shares, above + kept * (shares - above))
    return np.asarray(100 * limits.clip(0, 1))


def family(structure: Structure, outcome: Outcome) -> pl.DataFrame:
    """A frame with the size, training accuracy and rules of each tree that a search found."""
    records = []
    for place, (root, min_size, tuning_ess) in enumerate(structure.family):
        training = performance(root, outcome, False)
        sizes = [sum(leaf.cases) for leaf in root.leaves.values()]
        ends = (step for step in steps(root, structure.attributes) if step.node.split is None)
        rules = (f"{step.path}: {outcome.levels[step.node.level]}" for step in ends)
        records.append(
            {
                "leaves": len(sizes),
                "min_size": min_size,
                "smallest_leaf": min(sizes),
                "ess": training.ess,
                "accuracy": training.accuracy,
                "d": training.d,
                "tuning_ess": tuning_ess,
                "chosen": place == structure.chosen,
                "rules": list(rules),
            }
        )
    floats = dict.fromkeys(["ess", "d", "tuning_ess"], pl.Float64)
    return pl.DataFrame(records, schema_overrides=floats)
