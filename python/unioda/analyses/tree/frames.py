"""A tree's nodes, leaves and family as frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from unioda.analyses.tree.conditions import Step, steps
from unioda.analyses.tree.structure import Attribute, Node, Structure
from unioda.classify.performance import Performance
from unioda.data.levels import Outcome


def performance(root: Node, outcome: Outcome, weighted: bool) -> Performance:
    """On the training rows that the tree classifies."""
    weights, cases = root.confusion()
    return Performance.of(outcome, weights, cases if weighted else None, leaves=len(root.leaves))


def nodes(
    root: Node, attributes: Sequence[Attribute], outcome: Outcome, assigned: bool
) -> pl.DataFrame:
    """If `assigned`, each branch's level is that of its parent's rule, as under CTA."""
    found = list(steps(root, attributes))
    splits = [step.node.split for step in found]
    totals = np.array(root.weights)
    columns: dict[str, tuple[list[Any], Any]] = {
        "node": ([step.number for step in found], pl.Int64),
        "parent": ([step.number // 2 or None for step in found], pl.Int64),
        "depth": ([step.number.bit_length() - 1 for step in found], pl.Int64),
        "condition": ([step.condition for step in found], pl.String),
        "n": ([sum(step.node.cases) for step in found], pl.Int64),
        "cases": ([step.node.cases for step in found], pl.List(pl.Int64)),
        "leaf": ([split is None for split in splits], pl.Boolean),
        "attribute": ([split and attributes[split.attribute].name for split in splits], pl.String),
        "cut": ([split and split.cut for split in splits], pl.Float64),
        "ess": ([_split_ess(step.node, totals, assigned) for step in found], pl.Float64),
        "p_value": ([step.node.p_value for step in found], pl.Float64),
    }
    frame = pl.DataFrame([pl.Series(name, *column) for name, column in columns.items()])
    return frame.insert_column(6, _levels(found, outcome))


def _split_ess(node: Node, totals: Any, assigned: bool) -> float | None:
    """How well a split parts the levels that it favours in its first branch from the others."""
    if node.split is None:
        return None
    first, second = (np.array(branch.weights) for branch in node.branches)
    first, second = (own / np.where(totals > 0, totals, 1) for own in (first, second))
    if assigned:
        group = np.arange(len(first)) == node.branches[0].level
    else:
        group = first * second.sum() > second * first.sum()
    sizes = [(first + second)[own].sum() for own in (group, ~group)]
    if not all(sizes):
        return 0.0
    return round(100 * float(first[group].sum() / sizes[0] - first[~group].sum() / sizes[1]), 12)


def _levels(found: Sequence[Step], outcome: Outcome) -> pl.Series:
    return outcome.decode(np.array([step.node.level for step in found])).alias("level")


def leaves(root: Node, attributes: Sequence[Attribute], outcome: Outcome) -> pl.DataFrame:
    """The staging table, in rising order of the mean level, which for two is the second's share."""
    found = [step for step in steps(root, attributes) if step.node.split is None]
    cases = np.array([step.node.cases for step in found])
    weights = np.array([step.node.weights for step in found])
    shares = weights / weights.sum(axis=1, keepdims=True)
    own = np.array([step.node.level for step in found])
    # As in CTA, a leaf without one of two levels gets one imaginary case of it.
    filled = np.where(cases == 0, (weights.sum(axis=1) / cases.sum(axis=1))[:, None], weights)
    odds = filled[:, 1] / filled[:, 0] if len(outcome.levels) == 2 else [None] * len(found)
    frame = pl.DataFrame(
        [
            pl.Series("node", [step.number for step in found]),
            pl.Series("path", [step.path for step in found]),
            _levels(found, outcome),
            pl.Series("n", cases.sum(axis=1)),
            pl.Series("cases", cases.tolist()),
            pl.Series("shares", (100 * shares).tolist()),
            pl.Series("predictive_value", 100 * shares[np.arange(len(found)), own]),
            pl.Series("odds", odds, pl.Float64),
        ]
    )
    order = np.argsort(shares @ outcome.values, kind="stable")
    return frame[order].insert_column(0, pl.Series("stage", range(1, len(found) + 1)))


def family(structure: Structure, outcome: Outcome) -> pl.DataFrame:
    records = []
    for place, (root, min_size, tuning_ess) in enumerate(structure.family):
        training, sizes = performance(root, outcome, False), root.leaves.values()
        ends = (step for step in steps(root, structure.attributes) if step.node.split is None)
        rules = (f"{step.path}: {outcome.levels[step.node.level]}" for step in ends)
        records.append(
            {
                "leaves": len(sizes),
                "min_size": min_size,
                "smallest_leaf": min(sum(leaf.cases) for leaf in sizes),
                "ess": training.ess,
                "accuracy": training.accuracy,
                "d": training.d,
                "tuning_ess": tuning_ess,
                "chosen": place == structure.chosen,
                "rules": list(rules),
            }
        )
    return pl.DataFrame(
        records, schema_overrides=dict.fromkeys(["ess", "d", "tuning_ess"], pl.Float64)
    )
