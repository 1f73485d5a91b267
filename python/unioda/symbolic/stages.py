"""Splits the expression graph of a prediction into stages for export. Parts that are repeated or
deeply nested are computed first and named, and all other parts are written in place."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from unioda.symbolic import INPUTS, Symbol, in_order

Written = TypeVar("Written")

MOST_DEPTH = 160
"""The nesting depth, counted as `NESTING` describes, beyond which part of an expression is computed
separately under a name. SQLite's parser limits how deep an expression may be."""
MANY_KEYS = 30
NESTING = 20
"""The amount that one level of brackets adds to an expression's depth, which `MOST_DEPTH` limits. A
further term of a sum adds only 1."""


def in_stages(
    root: Symbol,
    write: Callable[[Symbol, list[Written]], Written],
    refer: Callable[[str], Written],
    most_repeated: int,
) -> tuple[list[dict[str, Written]], Written]:
    """Translates the expression graph under `root` into another language, such as SQL.

    Returns a list of stages, each of which maps names to intermediate expressions, and then the
    final expression. Each stage uses only the names of earlier stages. `write` translates a node
    given its translated operands, and `refer` writes a reference to a name. A node gets a name if
    repeating it would add more than `most_repeated` nodes, or if it is nested too deeply.
    """
    nodes = in_order(root)
    uses = Counter(part for node in nodes for part in node.parts)
    for node in nodes:
        # DuckDB copies the key of a match into each of its tests, which a long one cannot afford.
        if node.operation == "cut" or (node.operation == "match" and len(node.detail) > MANY_KEYS):
            uses[node.parts[0]] += len(node.parts) - 1
    # A name must not hide a column, even in a database that ignores case.
    columns = [node.detail[0].lower() for node in nodes if node.operation in INPUTS]
    prefix = "part"
    while any(column.startswith(prefix) for column in columns):
        prefix += "_"
    stages: list[dict[str, Written]] = []
    written: dict[Symbol, Written] = {}
    sizes: dict[Symbol, int] = {}
    depths: dict[Symbol, int] = {}
    first_stage: dict[Symbol, int] = {}
    for place, node in enumerate(nodes):
        parts = node.parts
        written[node] = write(node, [written[part] for part in parts])
        sizes[node] = 1 + sum(sizes[part] for part in parts)
        if node.operation == "cut":
            sizes[node] += (len(parts) - 1) * sizes[parts[0]]
        steps = [1 if node.operation == "add" else NESTING, *[NESTING] * len(parts)]
        depths[node] = max((depths[p] + step for p, step in zip(parts, steps)), default=0)  # noqa: B905
        first_stage[node] = max((first_stage[part] for part in parts), default=0)
        repeated = (sizes[node] - 1) * (uses[node] - 1)
        if node is not root and (repeated > most_repeated or depths[node] > MOST_DEPTH):
            if first_stage[node] == len(stages):
                stages.append({})
            stages[first_stage[node]][name := f"{prefix}{place}"] = written[node]
            written[node] = refer(name)
            sizes[node] = 1
            depths[node] = 0
            first_stage[node] += 1
    return stages, written[root]
