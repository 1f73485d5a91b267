"""The public call `tree`, which predicts an outcome by a tree of splits on many attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from unioda import _core
from unioda.analyses.tree import frames
from unioda.analyses.tree.inputs import TreeInputs, read_holdout, read_inputs
from unioda.analyses.tree.learner import TreeLearner, tree_sample
from unioda.analyses.tree.result import SEARCHES, Tree
from unioda.analyses.tree.searches import (
    CTA_DEFAULTS,
    Cta,
    Exact,
    Grow,
    TreeFamily,
    TreeRequest,
    test_root,
)
from unioda.analyses.tree.structure import MAX_DEPTH, Structure
from unioda.checks import check_choice, check_share, check_whole
from unioda.classify.objectives import ESS, kind_of, return_notes
from unioda.classify.rule import Rule
from unioda.classify.search import Best, make_search, needs_order
from unioda.data.frames import Data
from unioda.data.provenance import Origin, row_order
from unioda.data.units import Sampling
from unioda.errors import InputError, option, option_name
from unioda.interface import from_options, public
from unioda.options import TreeOptions
from unioda.resample import budget
from unioda.resample.holdout import hold_out
from unioda.resample.options import Resampling
from unioda.resample.pipeline import Assessment, assess
from unioda.resample.significance import Tally, sampled, with_design
from unioda.resample.validation import HeldOut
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
    """Fits a classification tree, tests its association with the outcome, and estimates the
    accuracy of the whole search on held-out rows.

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
    >>> result = unioda.tree("examples/anes96.csv", "vote", ["selfLR", "ClinLR", "DoleLR"])
    >>> result.nodes["attribute"][0], result.validation.ess > 60
    ('selfLR', True)
    """
    request = _check_request(search, depth, max_leaves, alpha, search_options, options)
    sampling = from_options(Sampling, options)
    missing = options["missing"]
    ordered = needs_order(options["objective"], request.statements["direction"])
    inputs = read_inputs(
        data, outcome, attributes, categorical, missing, sampling, options["levels"], ordered
    )
    learner, notes = _plan(request, inputs, options)
    with running("Finding a tree", options["threads"], options["progress"]) as runner:
        family, work = budget.counted(runner, lambda: learner.find(learner.sample, runner))
        structure = Structure(
            inputs.attributes, tuple(family.members), family.chosen, family.stages
        )
        held_out = None
        if request.resampling.validation == "holdout":
            cases = read_holdout(options["validate"], structure, inputs.outcome, missing, sampling)
            held_out = hold_out(cases, inputs.rows)
        origin = Origin(inputs.kept, row_order(data), tuple(one.name for one in inputs.attributes))
        learner = replace(learner, known_cost=work, origin=origin)
        assessment = _assess(request, learner, family, inputs, held_out, runner)
    return _result(request, learner, structure, inputs, assessment, sampling, notes)


def _check_request(
    search: str, depth: Any, max_leaves: Any, alpha: float, statements: Any, options: TreeOptions
) -> TreeRequest:
    """Makes every check of the options of `tree` that needs no data, and returns the options that
    shape the search as a `TreeRequest`."""
    check_choice("search", search, SEARCHES)
    if statements is not None and not isinstance(statements, Mapping):
        raise InputError('search_options must be a mapping, such as {"loo": None}.')
    if search != "cta" and statements:
        chosen = option("search", search, python=f"search={search!r}")
        raise InputError(
            f"{chosen} takes no search_options. They are for {option('search', 'cta')}."
        )
    if search == "cta" and max_leaves is not None:
        raise InputError(
            f"CTA's rules have no {option_name('max_leaves')}. Pass the {option_name('min_size')} "
            "of a tree in its family."
        )
    for name in statements or {}:
        check_choice("search_options key", name, CTA_DEFAULTS)
    if (goal := kind_of(options["objective"])).is_ratio:
        raise InputError(
            f"A tree cannot maximise {goal.label}, which is no sum over the leaves. Use "
            '"ess", "mae" or a matrix of gains.'
        )
    most = 2**MAX_DEPTH
    return TreeRequest(
        search,
        None if depth is None else check_whole("depth", depth, 1, MAX_DEPTH),
        most if max_leaves is None else check_whole("max_leaves", max_leaves, 2, most),
        check_share("alpha", alpha),
        CTA_DEFAULTS | dict(statements or {}),
        from_options(Resampling, options),
    )


def _plan(
    request: TreeRequest, inputs: TreeInputs, options: TreeOptions
) -> tuple[TreeLearner, list[str]]:
    """Plans the requested search for a tree. Returns the `TreeLearner` that runs it, and notes on
    whatever was cut short to fit the time budget."""
    # Only CTA searches class orders, so for the others no limit on the classes applies.
    direction = request.statements["direction"] if request.search == "cta" else "ascending"
    rules = make_search(inputs.outcome, options["objective"], direction, False, options["min_size"])
    rules = replace(rules.for_cases(inputs.rows.n), fitted=True)
    sample = tree_sample(inputs.columns, rules.classes, inputs.rows)
    method: Grow | Exact | Cta
    notes: list[str] = []
    if request.search == "grow":
        method, notes = Grow.plan(request, sample, rules)
    elif request.search == "exact":
        method, notes = Exact.plan(request, sample, inputs.attributes, rules)
    else:
        method = Cta.plan(request, sample, inputs.attributes, rules)
    return TreeLearner(rules, inputs.rows, inputs.columns, method), notes


def _assess(
    request: TreeRequest,
    learner: TreeLearner,
    family: TreeFamily,
    inputs: TreeInputs,
    held_out: HeldOut | None,
    runner: _core.Runner,
) -> Assessment:
    """Validates a tree's whole search, and tests either that search or the first split alone."""
    resampling = request.resampling
    if request.repeats_search:
        return assess(learner, resampling, runner, inputs.kept, held_out)
    assessment = assess(learner, replace(resampling, permutations=0), runner, inputs.kept, held_out)
    root_test = family.root_test
    if root_test is None and resampling.permutations == "auto":
        root_test = test_root(learner.sample, learner.search, resampling.seed, runner)
    if root_test is None:
        return assessment
    exceedances, permutations, cases = root_test
    test = sampled(Tally(permutations, exceedances, np.empty(0)), resampling.seed, False)
    tests = learner.scheme(runner).weight_roles(replace(learner.search, goal=ESS))
    learner.cache.clear()
    subsample = cases if cases < inputs.rows.n else None
    return assessment._replace(significance=with_design(test, inputs.rows, subsample, tests))


def _result(
    request: TreeRequest,
    learner: TreeLearner,
    structure: Structure,
    inputs: TreeInputs,
    assessment: Assessment,
    sampling: Sampling,
    notes: list[str],
) -> Tree:
    """The public result for a fitted tree, with its training accuracy and its notes."""
    outcome = inputs.outcome.take(slice(0))
    training = frames.performance(structure.root, outcome, sampling.weights is not None)
    if unclassified := inputs.rows.n - int(training.unweighted.totals.sum()):
        notes.append(
            f"Cases unclassified for a missing value, and out of every table: {unclassified:,}."
        )
    if request.search == "cta" and learner.search.goal is ESS:
        notes += return_notes(training, "With weights, CTA's rule", 'search="grow"')
    mapping = {number: outcome.levels[leaf.level] for number, leaf in structure.root.leaves.items()}
    best = Best(Rule(outcome, mapping=mapping, ess=training.ess), training, [])
    # The shared note on a subsample speaks of chance ESS, which the test of a root lacks.
    noted = assessment if request.repeats_search else assessment._replace(significance=None)
    fields = noted.fields(learner.search, best, inputs.provenance, sampling, notes)
    fields.update(significance=assessment.significance, n=inputs.rows.n)
    tests_splits = request.search == "grow" and request.resampling.permutations != 0
    return Tree(
        **fields,
        attribute="leaf",
        direction="categorical",
        learner=learner,
        search=request.search,
        structure=structure,
        test=("search" if request.repeats_search else "root") if assessment.significance else None,
        depth_limit=learner.method.depth,
        alpha=request.alpha if tests_splits or request.search == "cta" else None,
    )
