"""`tree`: one outcome from a tree of splits on many attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda.analyses.attribute import complete
from unioda.analyses.tree import cta, exact, frames, grow
from unioda.analyses.tree.inputs import Inputs, read_inputs, row_keys
from unioda.analyses.tree.learner import Method, Sample, TreeLearner, for_core
from unioda.analyses.tree.result import SEARCHES, Tree, follow
from unioda.analyses.tree.structure import MAX_DEPTH, Structure
from unioda.checks import check_choice, check_share, check_whole
from unioda.classify.objectives import ESS, return_notes
from unioda.classify.rule import Rule
from unioda.classify.search import Best, Rows, make_search, needs_order
from unioda.data.columns import Missing, keep, missing_columns
from unioda.data.frames import Data, as_frame, column
from unioda.data.units import Sampling
from unioda.errors import InputError
from unioda.interface import from_options, public
from unioda.options import TreeOptions
from unioda.resample.holdout import NewCases, hold_out
from unioda.resample.learner import Answers
from unioda.resample.options import Resampling
from unioda.resample.pipeline import assess
from unioda.runtime import running


@public
def tree(
    data: Data,
    outcome: Any,
    attributes: str | Sequence[str] | None = None,
    *,
    search: str = "grow",
    depth: int | None = None,
    max_leaves: int | None = None,
    alpha: float = 0.05,
    search_options: Mapping[str, Any] | None = None,
    categorical: bool | Sequence[str] | None = None,
    **options: Unpack[TreeOptions],
) -> Tree:
    """A classification tree, with a test and the held-out accuracy of the whole search.

    Parameters
    ----------
    outcome : str or array
        The column to predict, or each row's class.
    attributes : str or list, optional
        The columns to split on. By default, all that have no other role.
    search : str
        "grow" takes the best significant split at each node, and chooses the size on held-out
        rows. "exact" finds the best of all trees of a depth. "cta" follows the CTA program.
    depth : int, optional
        The most splits on the way to a leaf. By default 10 for "grow" and 3 for "exact", or less
        if the budget needs it, and 50 for "cta".
    max_leaves : int, optional
        The most leaves, under "grow" and "exact". It picks a smaller member of `Tree.family`.
    min_size : int or float
        The fewest cases in a leaf, or below 1 their least share of all the cases.
    alpha : float
        The level that admits a split, under "grow" and "cta".
    search_options : mapping, optional
        The statements of "cta": "loo" ("stable", a level or None), "prune" (a level or None),
        "prune_priors", "enumerate", "min_classified", "iterations", "direction", "force" (a mapping
        from node to attribute) and "skip" (a list of nodes).
    categorical : bool or list, optional
        The attributes whose values have no order. By default, only unordered text.
    objective : str or matrix
        What the tree maximises: "ess", "accuracy", "mae", "return", or a matrix of gains with a row
        for each actual level and a column for each prediction.
    permutations : "auto" or int
        Under "grow", how many each node's test draws, and 0 admits every split. Otherwise "auto"
        tests the root alone, a number repeats the whole search so often, and 0 skips the test.

    Returns
    -------
    Tree
        Its nodes, leaves and family, its accuracy on training and held-out rows, and its test.

    Examples
    --------
    >>> found = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "ClinLR", "DoleLR"])
    >>> found.nodes["attribute"][0], found.validation.ess > 60
    ('selfLR', True)
    """
    objective = options["objective"]
    permutations = options["permutations"]
    missing = options["missing"]
    statements = _search_options(
        check_choice("search", search, SEARCHES), search_options, max_leaves
    )
    depth = None if depth is None else check_whole("depth", depth, 1, MAX_DEPTH)
    most = 2**MAX_DEPTH
    if max_leaves is not None:
        most = check_whole("max_leaves", max_leaves, 2, most)
    alpha = check_share("alpha", alpha)
    direction = statements.get("direction", "any")
    resampling = from_options(Resampling, options)
    sampling = from_options(Sampling, options)
    ordered = needs_order(objective, direction)
    if isinstance(objective, str) and objective == "kappa":
        raise InputError(
            'Kappa is no sum over the leaves of a tree. Use "mae", or a matrix of gains.'
        )
    inputs = read_inputs(
        data, outcome, attributes, categorical, missing, sampling, options["levels"], ordered
    )
    # Only CTA searches class orders, so for the others no limit on the classes applies.
    rules = make_search(
        inputs.outcome,
        objective,
        direction if search == "cta" else "ascending",
        False,
        options["min_size"],
    )
    rules = replace(rules.for_cases(inputs.rows.n), fitted=True)
    columns = for_core(inputs.attributes, inputs.columns)
    sample = Sample.of(columns, rules.classes, inputs.rows)

    method: Method
    notes: list[str] = []
    if search == "grow":
        method, notes = grow.Grow.plan(sample, depth, most, alpha, permutations, resampling.seed)
    elif search == "exact":
        size = exact.Size.of(sample, inputs.attributes, rules, is_stump=depth == 1 or most == 2)
        method, notes = exact.Exact.plan(size, depth, most)
    else:
        names = [attribute.name for attribute in inputs.attributes]
        method = cta.Cta.plan(sample, rules, names, statements, depth, alpha, resampling.seed)
    learner = TreeLearner(rules, inputs.rows, columns, method)
    repeats_search = search != "grow" and permutations not in ("auto", 0)
    with running("Finding a tree", options["threads"], options["progress"]) as runner:
        found = learner.find(sample, runner)
        learner = replace(learner, known_cost=found.cost)
        structure = Structure(inputs.attributes, tuple(found.family), found.chosen, found.stages)
        held_out = None
        if resampling.validation == "holdout":
            cases = _new_cases(structure, inputs, resampling.validate, missing, sampling)
            held_out = hold_out(cases, inputs.rows)
        if not repeats_search:
            resampling = replace(resampling, permutations=0)
        assessment = assess(learner, resampling, runner, inputs.kept, held_out)
        root_test = found.root_test
        if root_test is None and permutations == "auto":
            root_test = grow.test_root(sample, resampling.seed, runner)
        significance = assessment.significance
        if root_test:
            tests = learner.scheme(runner).weighings(replace(rules, goal=ESS))
            significance = grow.significance(root_test, sample, resampling.seed, tests)

    root, bare = structure.root, inputs.outcome.take(slice(0))
    training = frames.performance(root, bare, sampling.weights is not None)
    if unclassified := inputs.rows.n - int(training.unweighted.totals.sum()):
        notes.append(
            f"Cases unclassified for a missing value, and out of every table: {unclassified:,}."
        )
    if search == "cta" and rules.goal is ESS:
        notes += return_notes(training, "With weights, CTA's rule", 'search="grow"')
    mapping = {number: bare.levels[leaf.level] for number, leaf in root.leaves.items()}
    best = Best(Rule(bare, mapping=mapping, ess=training.ess), training, [])
    fields = assessment.fields(rules, best, inputs.provenance, sampling, notes)
    fields.update(significance=significance, n=inputs.rows.n)
    return Tree(
        **fields,
        attribute="leaf",
        direction="categorical",
        learner=learner.release(),
        search=search,
        structure=structure,
        test="root" if root_test else "search" if significance else None,
        depth_limit=method.depth,
        alpha=alpha if search == "cta" or (search == "grow" and permutations != 0) else None,
    )


def _search_options(search: str, given: Any, max_leaves: int | None) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError('search_options must be a mapping, such as {"loo": None}.')
    if search != "cta" and given:
        raise InputError(f'search={search!r} takes no search_options. They are for search="cta".')
    if search == "cta" and max_leaves is not None:
        raise InputError(
            "CTA's rules have no max_leaves. Pass the min_size of a tree in its family."
        )
    return cta.read_options(given or {}) if search == "cta" else {}


def _new_cases(
    structure: Structure, inputs: Inputs, data: Any, missing: Missing, sampling: Sampling
) -> NewCases:
    """The hold-out rows, with the tree's predictions for them."""
    names = [inputs.outcome.name, *(attribute.name for attribute in inputs.attributes)]
    frame = as_frame(
        data, [*names, *sampling.for_holdout().columns, *missing_columns(missing)], missing=missing
    )
    (classes,), cases = complete({"outcome": names[0]}, frame, missing, sampling)
    read = [own.read(keep(column(frame, own.name), cases.rows)) for own in inputs.attributes]
    rows = Rows.of(
        row_keys([values for values, _ in read]), inputs.outcome.encode(classes), cases.units
    )
    _, levels, unseen = follow(structure, dict(enumerate(read)), len(classes))
    is_unseen = np.any([np.zeros(len(classes), np.bool_), *unseen.values()], axis=0)
    return NewCases(rows, Answers(levels, unseen=is_unseen), cases.dropped)
