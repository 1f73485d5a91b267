"""The printed summary, the report and the diagram of a `Tree`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unioda.analyses.analysis import Analysis
from unioda.analyses.tree import frames
from unioda.analyses.tree.conditions import Step, steps
from unioda.analyses.tree.result import Tree
from unioda.analyses.tree.structure import MAX_DEPTH, Node
from unioda.checks import check_whole
from unioda.report import analysis, blocks, cells, classification, drawing, methods, verdicts
from unioda.report.blocks import Chart, Heading, Layout, Table, TableColumn, Verdict
from unioda.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, Axes

INDENT = f"|{cells.NO_BREAK * 2}"
UNADJUSTED = (
    "These p-values are unadjusted, as CTA's are: they ignore how many attributes were tried, so "
    "noise often passes them. Rely on the test of association and the held-out figures."
)
MOST_DRAWN_ENDS = 12
MOST_DRAWN_DEPTH = 4
COLOURS = (SKY, ORANGE, GREEN, PURPLE, BLUE, RED)
# The sizes of a node's box and of its bar, as shares of a column's width and a row's height.
BOX_WIDTH = 0.88
BOX_HEIGHT = 0.9
BAR_HEIGHT = 0.1
LINE_LETTERS = 110
"""About how many letters of the diagram's type fit across a page."""


def _steps(tree: Tree, root: Node | None = None) -> list[Step]:
    """The nodes of a tree, or of another `root` from its search, with their conditions in words."""
    return list(
        steps(root or tree.structure.root, tree.structure.attributes, tree.provenance.label)
    )


def _leaf_count(tree: Tree) -> str:
    count = len(tree.structure.root.leaves)
    return "one leaf" if count == 1 else f"{count:,} leaves"


def _search_phrase(tree: Tree) -> str:
    """Returns a phrase that says how the tree was searched for, to follow the words "a tree
    that"."""
    goal = methods.goal(tree)
    if tree.search == "exact":
        size = f"at most {_leaf_count(tree)}"
        return f"{goal} among all trees with a depth of at most {tree.depth_limit} and {size}"
    if tree.search == "cta":
        return "follows the rules of Yarnold and Soltysik's classification tree analysis (CTA)"
    admitted = "" if tree.alpha is None else f" whose adjusted p is at most {tree.alpha:g}"
    return f"takes at each node the best split{admitted}, at the size that {goal} on held-out rows"


def _nodes_table(tree: Tree, root: Node, name: str, title: str) -> Table:
    """The nodes under `root` as a table, with each condition indented by its depth."""
    is_cta = tree.search == "cta"
    frame = frames.nodes(root, tree.structure.attributes, tree.rule.outcome, is_cta)
    rows = frame.to_dicts()

    def of_splits(key: str) -> list[object]:
        return ["" if row["leaf"] else row[key] for row in rows]

    conditions = [INDENT * _depth(step) + step.condition for step in _steps(tree, root)]
    columns = [
        TableColumn("Node", frame["node"], str),
        TableColumn("Condition", conditions, cells.label),
        TableColumn("Cases", frame["n"], cells.count),
        TableColumn("Predicts", [row["level"] if row["leaf"] else "" for row in rows], cells.label),
    ]
    if root.split is not None:
        columns.append(TableColumn("Split ESS", of_splits("ess"), cells.points))
    if root.p_value is not None:
        header = "Unadjusted p" if is_cta else "Adjusted p"
        columns.append(TableColumn(header, of_splits("p_value"), cells.p_value))
    note = UNADJUSTED if is_cta and name == "nodes" and root.p_value is not None else ""
    return Table(name, title, frame, columns, note, main=name == "nodes")


def stage_tables(tree: Tree) -> Iterator[Table]:
    """Tables of the trees that a CTA search made on the way to its final tree."""
    names = ("unpruned", "pruned", "enumerated")
    for name, root in zip(names, tree.structure.stages[:-1], strict=False):
        ess = cells.cell(frames.performance(root, tree.rule.outcome, False).ess, cells.points)
        yield _nodes_table(tree, root, name, f"The {name} tree, with a training ESS of {ess}")


def _staging_table(tree: Tree) -> Table:
    """The table of a tree's leaves, each with the conditions that lead to it and its outcomes."""
    frame = tree.leaves
    paths = {step.number: step.path for step in _steps(tree)}
    columns = [
        TableColumn("Stage", frame["stage"], str),
        TableColumn("Conditions", [paths[number] for number in frame["node"]], cells.label),
        TableColumn("Predicts", frame["level"], cells.label),
    ]
    levels = tree.training.levels
    is_binary = len(levels) == 2
    group = f"{tree.provenance.label(tree.outcome)} = {cells.label(levels[1])}"
    group = group if is_binary else "Correct"
    rows = frame.select("cases", "shares", "level").rows()
    counted = [(cases, shares, 1 if is_binary else levels.index(x)) for cases, shares, x in rows]
    fractions = [classification.fraction(cases[level], sum(cases)) for cases, _, level in counted]
    columns.append(TableColumn("Cases", fractions, group=group))
    columns.append(
        TableColumn("Share", [x[level] for _, x, level in counted], cells.percent, group)
    )
    columns += classification.limits_column([frame["lower"], frame["upper"]], group)
    note = "These rows chose the splits, so new rows will differ less between the leaves."
    if frame["lower"].count():
        note += " The intervals, which start from Wilson's, are extended to allow for that."
    if is_binary:
        columns.append(TableColumn("Odds", frame["odds"], cells.ratio, group))
        note += " For its odds, a leaf that lacks a level is given one case of it."
    if tree.training.cases is not None:
        note += f" {classification.WEIGHTED}"
    return Table("leaves", "Staging table, training rows", frame, columns, note)


def family_table(tree: Tree) -> Table:
    """The table of the trees of other sizes from which the search chose."""
    frame = tree.family
    shown = ["leaves", "min_size"] if tree.search == "cta" else ["leaves"]
    shown += ["smallest_leaf", "ess", "accuracy", "d"]
    note = (
        "D is how many more leaves of this strength a perfect tree would need, so less is better."
    )
    if frame["tuning_ess"].count():
        shown.append("tuning_ess")
        note += " Tuning ESS chose the size, and so flatters the chosen tree."
    title = "Trees of other sizes, training rows"
    return Table.of("family", title, frame, [*shown, "chosen"], note)


@cells.prose
def _test(tree: Tree) -> Iterator[str]:
    """Sentences with a tree's test of association, and how much of the search it repeated."""
    yield verdicts.test_result(tree.significance)
    if tree.test == "search":
        yield "The whole search was repeated in each permutation."
    elif tree.test == "root":
        yield "This is the test of the first split alone, adjusted over the attributes."
        if tree.search != "grow":
            yield "A number for permutations repeats the whole search."


def _verdict(tree: Tree) -> str:
    """The verdict on a tree, which says so plainly if the search kept no split."""
    if tree.structure.root.split is not None:
        return verdicts.of_rule(tree)
    verdict = "No split was kept, so the tree does no better than chance."
    # The test of association can pass although the rules of the search admit no split.
    if (test := tree.significance) and test.p_value <= verdicts.ALPHA:
        verdict += " The attributes are associated with the outcome"
        verdict += f" ({cells.p_equals(test.p_value)}), but no split met the rules of the search."
    return verdict


@blocks.summary.register
def _tree_summary(tree: Tree) -> Layout:
    tried = cells.counted(len(tree.structure.attributes), "attribute")
    yield Heading(f"Classification tree: {tree.provenance.label(tree.outcome)} from {tried}")
    yield f"{analysis.rows_used(tree, tree.unclassified)} The tree {_search_phrase(tree)}."
    yield _nodes_table(tree, tree.structure.root, "nodes", "Tree")
    yield replace(classification.sensitivity_table(tree.training, tree.validation), main=False)
    yield analysis.accuracy_table(tree)
    yield _test(tree)
    yield from blocks.notes(tree.notes)
    yield Verdict(_verdict(tree))


@blocks.details.register
def _tree_details(tree: Tree) -> Layout:
    accuracy = analysis.held_out_roc(tree)
    yield from analysis.opening(tree, accuracy) if tree.variables else [Heading("Details")]
    yield from (_staging_table(tree), family_table(tree), *stage_tables(tree))
    yield from analysis.confusion_tables(tree)
    opening = _methods_opening(tree)
    findings = list(_findings(tree))
    if tree.test == "root":
        # The opening and the findings have described this test, so the shared sentences must not.
        tree = replace(tree, significance=None)
    yield from methods.section(tree, opening, "the whole search for the tree", findings, accuracy)


@cells.prose
def _methods_opening(tree: Tree) -> Iterator[str]:
    """The first sentences of a tree's methods paragraph, on its search and any root test."""
    names = [tree.provenance.label(attribute.name) for attribute in tree.structure.attributes]
    yield f"We predicted {tree.provenance.label(tree.outcome)} from {cells.listed(names, 20)}"
    yield f"by a classification tree that {_search_phrase(tree)}."
    if tree.test == "root" and (test := tree.significance):
        yield "Association was tested at the first split, with the p-value adjusted over the"
        yield f"attributes by {test.permutations:,} shared permutations of the outcome"
        yield f"(seed {test.seed})."
        if test.weighings > 1:
            yield "That was done with the weights following the outcome and with them staying"
            yield "with the attributes, and the larger p-value was kept."


def _findings(tree: Tree) -> Iterator[str]:
    """Sentences on a tree's size and accuracy, for the results of a paper."""
    yield f"The tree had {_leaf_count(tree)}."
    if lacking := tree.unclassified:
        yield f"It classified {tree.n - lacking:,} of the {tree.n:,} cases. The other {lacking:,}"
        yield "lacked an attribute on their path, and do not count in its accuracy."
    yield f"In training, {tree.goal.label} was {methods.stated(tree, tree.training)}."
    if tree.validation:
        yield f"On held-out cases it was {methods.stated(tree, tree.validation)}."
    if tree.test == "root" and tree.significance:
        yield f"The test of association gave {cells.p_equals(tree.significance.p_value)}."


def _depth(step: Step) -> int:
    """The depth of a node. The root has the number 1, and node n has children 2n and 2n + 1."""
    return step.number.bit_length() - 1


def _ends(drawn: Sequence[Step]) -> list[Step]:
    """The drawn nodes whose children are not drawn: leaves, and branches that are cut off."""
    numbers = {step.number for step in drawn}
    return [step for step in drawn if 2 * step.number not in numbers]


def _drawn_nodes(tree: Tree, depth: int | None) -> list[Step]:
    """The nodes of a tree down to `depth`, or by default as deep as fits on a page."""
    nodes = _steps(tree)

    def down_to(limit: int) -> list[Step]:
        return [step for step in nodes if _depth(step) <= limit]

    if depth is not None:
        return down_to(check_whole("depth", depth, 0, MAX_DEPTH))
    trials = map(down_to, range(MOST_DRAWN_DEPTH, -1, -1))
    return next(drawn for drawn in trials if len(_ends(drawn)) <= MOST_DRAWN_ENDS)


def _level_colours(tree: Tree) -> list[Any]:
    """A colour for each level: distinct hues for a few unordered levels, and otherwise a ramp."""
    from matplotlib import colormaps

    count = len(tree.training.levels)
    if count == 2 or (count <= len(COLOURS) and not tree.training.values):
        return list(COLOURS[:count])
    return list(colormaps["viridis"](np.linspace(0, 1, count)))


def _node_lines(tree: Tree, step: Step, is_end: bool) -> Iterator[str]:
    """The lines in a node's box, under its condition: its cases, and its prediction or p-value."""
    node = step.node
    levels = tree.training.levels
    level = 1 if len(levels) == 2 else node.level
    if step.number == 1 and tree.unclassified:
        yield f"{tree.n - tree.unclassified:,} classified"
    share = cells.percent(100 * node.weights[level] / sum(node.weights))
    named = "" if len(levels) == 2 else f"{cells.label(levels[level])}: "
    yield f"{named}{node.cases[level]:,} of {sum(node.cases):,} ({share})"
    if node.split is None:
        yield f"Predicts {cells.label(levels[node.level])}"
    elif is_end:
        yield f"{len(node.leaves):,} leaves"
    elif node.p_value is not None:
        yield cells.p_equals(node.p_value)


def _draw(tree: Tree, ax: Axes, depth: int | None = None) -> None:
    """Draws a tree from left to right. Each node is a box, with a bar of its levels' shares."""
    drawn = _drawn_nodes(tree, depth)
    ends = _ends(drawn)
    columns = max(map(_depth, drawn)) + 1
    letters = int(np.clip(BOX_WIDTH * LINE_LETTERS / columns, 20, 36))
    size = 7.5 if columns <= 4 else 6.5
    # Each end has a row to itself, and a parent stands halfway between its children.
    rows = {step.number: float(row) for row, step in enumerate(ends)}
    for step in reversed(drawn):
        if step.number not in rows:
            rows[step.number] = (rows[2 * step.number] + rows[2 * step.number + 1]) / 2
    for step in drawn:
        x, y = _depth(step), rows[step.number]
        if step.number > 1:
            corner = x - (1 - BOX_WIDTH) / 2
            above = rows[step.number // 2]
            ax.plot([x - 1 + BOX_WIDTH, corner, corner, x], [above, above, y, y], color=GREY, lw=1)
        is_leaf = step.node.split is None
        ax.barh(y, BOX_WIDTH, BOX_HEIGHT, x, fill=False, ec=INK if is_leaf else GREY, zorder=3)
        lines = [drawing.literal(step.condition, letters, 2)]
        lines += [
            drawing.literal(line, letters + 4) for line in _node_lines(tree, step, step in ends)
        ]
        middle = x + BOX_WIDTH / 2, y - BAR_HEIGHT / 2
        ax.text(*middle, "\n".join(lines), ha="center", va="center", size=size, color=INK)

    weights = np.array([step.node.weights for step in drawn])
    widths = BOX_WIDTH * weights / weights.sum(axis=1, keepdims=True)
    lefts = np.array([[_depth(step)] for step in drawn]) + widths.cumsum(axis=1) - widths
    heights = [rows[step.number] + (BOX_HEIGHT - BAR_HEIGHT) / 2 for step in drawn]
    entries = []
    for place, colour in enumerate(_level_colours(tree)):
        bars = ax.barh(heights, widths[:, place], BAR_HEIGHT, lefts[:, place], color=colour)
        entries.append((bars, drawing.literal(tree.training.levels[place], 24)))
    if len(entries) <= drawing.MOST_TICKS:
        drawing.legend(ax, entries, drawing.literal(tree.provenance.label(tree.outcome)))
    ax.set(xlim=(-0.02, columns - 0.1), ylim=(len(ends) - 0.5, -0.5))
    ax.set_axis_off()


@cells.prose
def _caption(tree: Tree) -> Iterator[str]:
    """The caption of a tree's diagram."""
    levels = tree.training.levels
    event = f"{tree.provenance.label(tree.outcome)} = {cells.label(levels[1])}"
    yield "The tree, read from the left. Each box counts the training cases with"
    yield f"{event if len(levels) == 2 else 'the level that it predicts'}, and its bar shows the"
    yield "shares of all the levels."
    if tree.training.cases is not None:
        yield classification.WEIGHTED
    if tree.structure.root.p_value is not None:
        adjusted = "not adjusted" if tree.search == "cta" else "adjusted"
        yield f"A p-value is that of the box's split, {adjusted} for the attributes tried."
    if any(tree.structure.attributes[place].whole == "flag" for place in tree.structure.root.used):
        yield "For an attribute coded 0 and 1, yes means 1."
    if len(_drawn_nodes(tree, None)) < len(_steps(tree)):
        yield "A box that counts leaves stands for a branch, which the table of the tree lists."
    if tree.unclassified:
        yield f"The leaves hold {tree.n - tree.unclassified:,} of the {tree.n:,} cases."


@blocks.charts.register
def _tree_charts(tree: Tree) -> dict[str, Chart]:
    size = 6.2, 0.5 + 0.66 * len(_ends(_drawn_nodes(tree, None)))
    diagram = Chart(_caption(tree), partial(_draw, tree), size, leads=True)
    return {"tree": diagram} | blocks.charts.dispatch(Analysis)(tree)
