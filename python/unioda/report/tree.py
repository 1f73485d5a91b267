"""The layout of a `Tree`."""

from dataclasses import replace

from unioda.analyses.analysis import Analysis
from unioda.analyses.tree import frames
from unioda.analyses.tree.result import Tree
from unioda.analyses.tree.structure import Node
from unioda.report import analysis, cells, measures, methods, verdicts
from unioda.report import classification as parts
from unioda.report.blocks import (
    Block,
    Chart,
    Column,
    Finding,
    Heading,
    Paragraph,
    Table,
    charts,
    details,
    notes,
    summary,
)
from unioda.report.tree_diagram import diagram

INDENT = f"|{cells.NO_BREAK * 2}"
STAGES = ("unpruned", "pruned", "enumerated")
ROOT_TEST = "This is the test of the first split alone, adjusted over the attributes."
UNADJUSTED = (
    "These p-values are unadjusted, as CTA's are: they ignore how many attributes were tried, so "
    "noise often passes them. Rely on the test of association and the held-out figures."
)
D = "D is how many more leaves of this strength a perfect tree would need, so less is better."


def _leaves(tree: Tree) -> str:
    count = len(tree.structure.root.leaves)
    return "one leaf" if count == 1 else f"{count:,} leaves"


def _way(tree: Tree) -> str:
    """What the search does, to follow "a tree that"."""
    goal = methods.goal(tree)
    if tree.search == "exact":
        size = f"at most {_leaves(tree)}"
        return f"{goal} among all trees with a depth of at most {tree.depth_limit} and {size}"
    if tree.search == "cta":
        return "follows the rules of Yarnold and Soltysik's classification tree analysis (CTA)"
    admitted = "" if tree.alpha is None else f" whose adjusted p is at most {tree.alpha:g}"
    return f"takes at each node the best split{admitted}, at the size that {goal} on held-out rows"


def _outline(tree: Tree, root: Node, name: str, title: str) -> Table:
    frame = frames.nodes(root, tree.structure.attributes, tree.rule.outcome, tree.search == "cta")
    rows = list(frame.iter_rows(named=True))

    def of_splits(key: str) -> list[object]:
        return ["" if row["leaf"] else row[key] for row in rows]

    columns = [
        Column("Node", frame["node"], str),
        Column("Rows", [INDENT * row["depth"] + row["condition"] for row in rows], cells.label),
        Column("Cases", frame["n"], cells.count),
        Column("Predicts", [row["level"] if row["leaf"] else "" for row in rows], cells.label),
    ]
    sentences = []
    if root.split is not None:
        columns.append(Column("Split ESS", of_splits("ess"), cells.points))
    if root.p_value is not None:
        header = "Unadjusted p" if tree.search == "cta" else "Adjusted p"
        show = _sampled_p if tree.search == "cta" else cells.p_value
        columns.append(Column(header, of_splits("p_value"), show))
        sentences += [UNADJUSTED] * (tree.search == "cta" and name == "nodes")
    return Table(name, title, frame, columns, " ".join(sentences), main=name == "nodes")


def _sampled_p(p_value: float) -> str:
    """CTA's p is a plain share of the permutations, and can be zero."""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def stage_tables(tree: Tree) -> list[Block]:
    """The trees that CTA prints before its last one."""
    tables: list[Block] = []
    for name, root in zip(STAGES, tree.structure.stages[:-1], strict=False):
        ess = cells.cell(frames.performance(root, tree.rule.outcome, False).ess, cells.points)
        tables.append(_outline(tree, root, name, f"The {name} tree, with a training ESS of {ess}"))
    return tables


def _staging(tree: Tree) -> Table:
    frame, levels = tree.leaves, tree.training.levels
    columns = [
        Column("Stage", frame["stage"], str),
        Column("Rows", frame["path"], cells.label),
        Column("Cases", frame["n"], cells.count),
        Column("Predicts", frame["level"], cells.label),
    ]
    note = "Leaves are in rising order of their mean level."
    if len(levels) == 2:
        second = cells.label(levels[1])
        columns.append(Column("Share", frame["shares"].list.last(), cells.percent, second))
        columns.append(Column("Odds", frame["odds"], cells.number, second))
        note = "For its odds, a leaf that lacks a level is given one case of it."
    else:
        columns.append(Column("Correct", frame["predictive_value"], cells.percent))
    caution = "These rows chose the splits, so new rows will differ less between the leaves."
    return Table("leaves", "Staging table, training rows", frame, columns, f"{note} {caution}")


def family_table(tree: Tree) -> Table:
    frame = tree.family
    shown: cells.Shown = {"leaves": ("Leaves", cells.count)}
    if tree.search == "cta":
        shown["min_size"] = ("Least size", cells.count)
    shown |= {"smallest_leaf": ("Smallest leaf", cells.count)}
    shown |= {name: measures.SHOWN[name] for name in ("ess", "accuracy", "d")}
    note = D
    if frame["tuning_ess"].count():
        shown["tuning_ess"] = ("Tuning ESS", cells.points)
        note += " Tuning ESS chose the size, and so flatters the chosen tree."
    shown["chosen"] = ("Chosen", lambda is_chosen: "yes" * is_chosen)
    return Table.of("family", "Trees of other sizes, training rows", frame, shown, note=note)


def _test(tree: Tree) -> str:
    if tree.test != "root":
        again = " The whole search was repeated in each permutation." * (tree.test == "search")
        return verdicts.test_result(tree.significance) + again
    more = " A number for permutations repeats the whole search." * (tree.search != "grow")
    return f"{verdicts.test_result(tree.significance)} {ROOT_TEST}{more}"


def _verdict(tree: Tree) -> str:
    """The test of association can pass where the search's own rules admit no split."""
    if tree.structure.root.split is not None:
        return verdicts.of_rule(tree)
    verdict = "No split was kept, so the tree does no better than chance."
    if (test := tree.significance) is None or test.p_value > verdicts.ALPHA:
        return verdict
    return (
        f"{verdict} The attributes are associated with the outcome "
        f"({cells.p_equals(test.p_value)}), but no split met the rules of the search."
    )


@summary.register
def _(tree: Tree) -> list[Block]:
    tried = cells.counted(len(tree.structure.attributes), "attribute")
    return [
        Heading(f"Classification tree: {tree.outcome} from {tried}"),
        Paragraph(f"{analysis.rows_used(tree, tree.unclassified)} The tree {_way(tree)}."),
        _outline(tree, tree.structure.root, "nodes", "Tree"),
        replace(parts.sensitivity_table(tree.training, tree.validation), main=False),
        analysis.accuracy_table(tree),
        Paragraph(_test(tree)),
        *notes(tree.notes),
        Finding(_verdict(tree)),
    ]


@details.register
def _(tree: Tree) -> list[Block]:
    tables = [_staging(tree), family_table(tree), *stage_tables(tree)]
    return [Heading("Details"), *tables, *analysis.confusion_tables(tree), *_methods(tree)]


def _methods(tree: Tree) -> list[Block]:
    names = [tree.provenance.label(attribute.name) for attribute in tree.structure.attributes]
    opening = f"We predicted {tree.provenance.label(tree.outcome)} from {cells.listed(names, 20)} "
    opening += f"by a classification tree that {_way(tree)}."
    label = tree.goal.label
    findings = [
        f"The tree had {_leaves(tree)}.",
        f"In training, {label} was {methods.stated(tree, tree.training)}.",
    ]
    if tree.unclassified:
        findings.insert(
            1,
            f"It classified {tree.n - tree.unclassified:,} of the {tree.n:,} cases. The other "
            f"{tree.unclassified:,} lacked an attribute on their path, and do not count in its "
            "accuracy.",
        )
    if tree.validation:
        findings.append(f"On held-out cases it was {methods.stated(tree, tree.validation)}.")
    if tree.test == "root" and (test := tree.significance):
        opening += (
            " Association was tested at the first split, with the p-value adjusted over the "
            f"attributes by {test.permutations:,} shared permutations of the outcome "
            f"(seed {test.seed})."
        )
        if test.weighings > 1:
            opening += (
                " That was done with the weights following the outcome and with them staying "
            )
            opening += "with the attributes, and the larger p-value was kept."
        findings.append(f"The test of association gave {cells.p_equals(test.p_value)}.")
        tree = replace(tree, significance=None)
    return methods.section(tree, opening, "the whole search for the tree", findings, [])


@charts.register
def _(tree: Tree) -> dict[str, Chart]:
    return {"tree": diagram(tree)} | charts.dispatch(Analysis)(tree)
