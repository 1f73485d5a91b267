"""The three searches for a tree: "grow", "exact" and "cta".

Each is a class whose `plan` checks the user's request against the size of the data and the time
budget, and whose `run` calls the core. A plan is made once, and is then run on the training rows
and again in each fold. Costs are rough nanoseconds of one core.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from unioda import _core
from unioda.analyses.tree.structure import MAX_DEPTH, Member, Node, TreeAttribute
from unioda.arrays import Codes, Counts, Floats, Numbers
from unioda.checks import check_choice, check_flag, check_share, check_whole
from unioda.classify.objectives import ESS, read_objective
from unioda.classify.search import Search
from unioda.errors import InputError, nearest, option, option_name
from unioda.resample import budget
from unioda.resample.options import MAX_PERMUTATIONS, Resampling

GROWN_DEPTH = 10
LEAST_GROWN_DEPTH = 3
TUNING_FOLDS = 5
USUAL_LEAF = 30
NODE_PERMUTATIONS = 999
MAX_NODE_PERMUTATIONS = 100_000
# A node's test takes at least the first of these numbers of cases, by default at most the second,
# and never more than the third.
FEWEST_TESTED = 1_000
USUAL_TESTED = 200_000
MAX_TESTED = 5_000_000
PILOT_ROWS = 128
PILOT_ATTRIBUTES = 32

EXACT_DEPTH = 3
MAX_EXACT_DEPTH = 6
MAX_CATEGORIES = 14
MAX_ENTRIES = 50_000_000
"""The most entries in an exact search's sorted tables. There is one for each row, attribute order
and gain, and each takes 40 bytes."""
MINUTE = 6e10

CTA_DEFAULTS: dict[str, Any] = {
    "iterations": 5_000,
    "loo": "stable",
    "prune": 0.05,
    "prune_priors": None,
    "enumerate": True,
    "min_classified": 0,
    "force": {},
    "skip": (),
    "direction": "any",
}

Columns = list[tuple[Floats, int | None]]
"""The attributes of a tree, as a pair for each: its numeric values, and its number of categories or
None if the values have an order."""


class TreeSample(NamedTuple):
    """The rows that a search trains on. The core reads these fields by name."""

    columns: Columns
    levels: int
    codes: Codes
    weights: Floats | None
    counts: Counts | None
    strata: Numbers | None
    clusters: Numbers | None

    @property
    def n(self) -> int:
        return len(self.codes) if self.counts is None else int(self.counts.sum())


class GrowthCosts(NamedTuple):
    """The work, for each row, of the steps that grow a tree."""

    sorting: float
    splitting: float
    """For all the nodes at one depth."""
    preparing: float
    """For a node's test, before its permutations."""
    permutation: float

    @classmethod
    def of(cls, sample: TreeSample, rules: Search) -> Self:
        """Counts the work in pilots on random rows of the sample's shape. Rows of the sample itself
        would make the plan depend on their order."""
        random = np.random.default_rng(0)
        rows = max(PILOT_ROWS, sample.levels)
        attributes = min(len(sample.columns), PILOT_ATTRIBUTES)
        columns: Columns = [(random.random(rows), None) for _ in range(attributes)]
        codes = (np.arange(rows) % sample.levels).astype(np.uint16)
        weights = None if sample.weights is None else 1 + random.random(rows)
        pilot = TreeSample(columns, sample.levels, codes, weights, None, None, None)
        runner = _core.Runner(1)

        def work(depth: int, batches: int) -> float:
            plan = Grow(depth, 1, 1.0, batches * _core.LANES, 1.0, 0, 0)
            grow = partial(_core.grow_tree, runner, replace(rules, min_size=1), plan, pilot)
            return budget.counted(runner, grow)[1] / rows * len(sample.columns) / attributes

        stump = work(1, 0)
        splitting = work(2, 0) - stump
        tested = work(1, 1)
        batch = work(1, 2) - tested
        return cls(stump - splitting, splitting, tested - stump - batch, batch / _core.LANES)

    def of_test(self, permutations: int) -> float:
        return self.preparing + permutations * self.permutation if permutations else 0


class TreeRequest(NamedTuple):
    """The options of `tree` that shape its search, after the checks that need no data."""

    search: str
    depth: int | None
    max_leaves: int
    alpha: float
    statements: Mapping[str, Any]
    """The `search_options` for `search="cta"`, with a default filled in for each one that the user
    left out."""
    resampling: Resampling

    @property
    def repeats_search(self) -> bool:
        """True if the permutation test repeats the whole search in each permutation, and False if
        it tests at most the first split."""
        return self.search != "grow" and self.resampling.permutations not in ("auto", 0)


class TreeFamily(NamedTuple):
    """The trees that one run of a search found."""

    members: list[Member]
    chosen: int
    """The position in `members` of the tree that makes the predictions."""
    stages: tuple[Node, ...] = ()
    root_test: tuple[int, int, int] | None = None
    """The counts from the test of the first split: the permutations that did as well as the data,
    all the permutations, and the cases tested. None if the search made no such test."""


@dataclass(frozen=True)
class Grow:
    """A search that takes the best significant split at each node, and then prunes the tree to the
    size that does best on held-out rows. The core reads these fields by name."""

    depth: int
    max_leaves: int
    alpha: float
    permutations: int
    tested_share: float
    """The share of a large node's cases on which its split is tested."""
    tuning_folds: int
    seed: int

    @classmethod
    def plan(
        cls, request: TreeRequest, sample: TreeSample, rules: Search
    ) -> tuple[Self, list[str]]:
        """Plans the most thorough search that the time budget allows. Returns the plan, and a list
        with a note on whatever was cut short."""
        _, depth, max_leaves, alpha, _, resampling = request
        is_auto = resampling.permutations == "auto"
        fewest = max(budget.FEWEST_PERMUTATIONS, math.ceil(4 / alpha) - 1)
        count = max(NODE_PERMUTATIONS, fewest) if is_auto else int(resampling.permutations)
        if count > MAX_NODE_PERMUTATIONS or 0 < count < 1 / alpha - 1:
            raise InputError(
                f"A tree's tests take up to {MAX_NODE_PERMUTATIONS:,} permutations, and need at "
                f"least {math.ceil(1 / alpha) - 1:,} to reach "
                f"{option('alpha', float(f'{alpha:g}'))}. Change one of the two."
            )
        share = min(1.0, (USUAL_TESTED if is_auto else MAX_TESTED) / sample.n)
        seed = resampling.seed
        plan = cls(depth or GROWN_DEPTH, max_leaves, alpha, count, share, TUNING_FOLDS, seed)
        cost = partial(cls.cost, sample=sample, costs=GrowthCosts.of(sample, rules))
        # One fit may cost as much as the whole of validation, which then affords fewer folds.
        limit = budget.VALIDATION_BUDGET
        if is_auto and cost(plan) > limit / budget.FOLDS:
            plan = replace(plan, permutations=fewest)
        if cost(plan) > limit:
            plan = replace(plan, tuning_folds=1)
        least_tested = 20 * FEWEST_TESTED
        while is_auto and cost(plan) > limit and plan.tested_share * sample.n > least_tested:
            plan = replace(plan, tested_share=plan.tested_share / 2)
        while depth is None and cost(plan) > limit and plan.depth > LEAST_GROWN_DEPTH:
            plan = replace(plan, depth=plan.depth - 1)

        savings = []
        if plan.permutations and (share := plan.tested_share) < 1:
            savings.append(f"each large node was tested on {100 * share:.2g}% of its cases")
        if plan.tuning_folds < TUNING_FOLDS:
            savings.append("the size was chosen on one held-out fifth of the rows")
        if depth is None and plan.depth < GROWN_DEPTH:
            savings.append(f"the depth was held to {plan.depth}")
        return plan, [f"To finish in seconds: {'; '.join(savings)}."] if savings else []

    def cost(self, sample: TreeSample, costs: GrowthCosts) -> float:
        """Estimates the nanoseconds to grow and prune a tree, whose depth is guessed from the
        number of cases."""
        depth = min(self.depth, max(1, math.log2(sample.n / USUAL_LEAF)))
        sizes = (sample.n / 2**level for level in range(math.ceil(depth)))
        shares = (min(1, max(self.tested_share, FEWEST_TESTED / size)) for size in sizes)
        folds = self.tuning_folds * (1 - 1 / TUNING_FOLDS)
        in_folds = costs.of_test(min(self.permutations, math.ceil(4 / self.alpha)))
        testing = sample.n * sum(shares) * (costs.of_test(self.permutations) + folds * in_folds)
        return len(sample.codes) * (costs.sorting + (1 + folds) * depth * costs.splitting) + testing

    def run(
        self, rules: Search, sample: TreeSample, runner: _core.Runner, whole: bool
    ) -> TreeFamily:
        """Grows and prunes a tree on the sample. The result has a tree for each pruned size if
        `whole`, and otherwise only the tree of the chosen size."""
        subtrees, chosen, test = _core.grow_tree(runner, rules, self, sample)
        if not whole:
            subtrees = [subtrees[chosen]]
            chosen = 0
        members = []
        for plain, mean_sensitivity in subtrees:
            root = Node.of(plain)
            present = int(np.count_nonzero(root.cases))
            ess = None
            if mean_sensitivity is not None and rules.goal is ESS and present > 1:
                ess = round(100 * (present * mean_sensitivity - 1) / (present - 1), 9) + 0.0
            members.append(Member(root, rules.min_size, ess))
        return TreeFamily(members, chosen, root_test=test)


def test_root(
    sample: TreeSample, rules: Search, seed: int, runner: _core.Runner
) -> tuple[int, int, int]:
    """Runs the permutation test that would admit a grown tree's first split, on as many cases as
    the time budget allows. Returns the number of permutations that did as well as the data, the
    number run, and the number of cases tested."""
    limit = budget.TEST_BUDGET / 4
    costs = GrowthCosts.of(sample, rules)
    is_small = sample.n * costs.of_test(NODE_PERMUTATIONS) <= limit
    count = NODE_PERMUTATIONS if is_small else budget.FEWEST_PERMUTATIONS
    cases = min(USUAL_TESTED, max(FEWEST_TESTED, int(limit / costs.of_test(count))))
    return _core.test_tree_root(runner, sample, count, cases, seed)


@dataclass(frozen=True)
class Exact:
    """A search for the best of all the trees that have at most this depth and so many leaves."""

    depth: int
    max_leaves: int

    @classmethod
    def plan(
        cls,
        request: TreeRequest,
        sample: TreeSample,
        attributes: Sequence[TreeAttribute],
        rules: Search,
    ) -> tuple[Self, list[str]]:
        """Plans an exact search at the depth asked for, or by default at the greatest depth up to 3
        that the time budget allows. Returns the plan, and a list with a note if the budget lowered
        the depth. A search past the limits of depth, memory or time is refused."""
        is_stump = request.depth == 1 or request.max_leaves == 2
        cuts, entries = _exact_size(sample, attributes, rules, is_stump)
        is_ordered = sample.columns[0][1] is None
        has_one_order = len(attributes) == 1 and is_ordered and not attributes[0].incomplete

        def cost(depth: int) -> float:
            if has_one_order:
                # The search then only cuts that order in segments.
                return entries * 4.0**depth
            return entries * (60 + (cuts ** (depth - 2) * (10 + cuts / 10) if depth > 1 else 0))

        depth = wanted = min(request.depth or EXACT_DEPTH, request.max_leaves - 1)
        while request.depth is None and depth > 1 and cost(depth) > budget.TEST_BUDGET:
            depth -= 1
        if depth > MAX_EXACT_DEPTH or entries > MAX_ENTRIES or cost(depth) > 60 * MINUTE:
            raise InputError(
                f"An exact search of depth {depth} on these rows and attributes is past the limit "
                f"of depth {MAX_EXACT_DEPTH}, 2 GB and about an hour on one core. Use "
                f"{option('search', 'grow')}, or a lower depth, fewer attributes or rounded values."
            )
        note = f"To finish in seconds, the depth was held to {depth}. Give depth= to go deeper."
        return cls(depth, request.max_leaves), [note] if depth < wanted else []

    def run(
        self, rules: Search, sample: TreeSample, runner: _core.Runner, whole: bool
    ) -> TreeFamily:
        """Finds the best tree of each size, and chooses the largest that is allowed."""
        trees = _core.exact_trees(runner, rules, self.depth, sample)
        roots = [root for root in map(Node.of, trees) if len(root.leaves) <= self.max_leaves]
        return TreeFamily([Member(root, rules.min_size) for root in roots], len(roots) - 1)


def _exact_size(
    sample: TreeSample, attributes: Sequence[TreeAttribute], rules: Search, is_stump: bool
) -> tuple[float, int]:
    """The number of cuts that an exact search tries at one node, and the number of entries in its
    sorted tables. It assumes that every attribute is noise, which rules out the fewest cuts."""
    rows = len(sample.codes)
    candidate_cuts = 0.0
    orders = 0
    sorts_categories = is_stump and sample.levels == 2 and rules.min_size <= 1
    for attribute, (values, categories) in zip(attributes, sample.columns, strict=True):
        if categories is None:
            pilot = np.sort(values[:: 1 + rows // 20_000])
            gaps = int(np.count_nonzero(pilot[1:] > pilot[:-1])) + attribute.incomplete
            # Missing values may go to either branch, which takes a second order.
            sides = 2 if attribute.incomplete else 1
            # On noise, bisection tries about 2.5 sqrt(rows) cuts, however many there are.
            candidate_cuts += sides * min(gaps, 2.5 * math.sqrt(rows))
            orders += sides
        elif sorts_categories:
            candidate_cuts += categories
            orders += 1
        elif (groups := categories + attribute.incomplete) > MAX_CATEGORIES:
            raise InputError(
                f"An exact search tries every subset of up to {MAX_CATEGORIES} categories, and "
                f"{attribute.name!r} has {groups:,}. Merge some, or use "
                f"{option('search', 'grow')}. Two classes with {option('depth', 1)} and no "
                f"{option_name('min_size')} have no such limit."
            )
        else:
            candidate_cuts += 2 ** (groups - 1) - 1
            orders += math.comb(groups - 1, (groups - 1) // 2)
    is_diagonal = rules.goal.gains is None and rules.objective != "mae"
    return max(candidate_cuts, 1), rows * orders * (1 if is_diagonal else sample.levels - 1)


@dataclass(frozen=True)
class Cta:
    """A search for a tree that follows the rules of Yarnold and Soltysik's program for
    classification tree analysis (CTA). The Rust core reads these fields by name."""

    depth: int
    alpha: float
    iterations: int
    stable: bool
    loo_level: float | None
    forced: list[tuple[int, int | None]]
    """Pairs of a node's number and the position of the attribute that the node must split on. None
    in place of the position means that the node must not split."""
    prune: float | None
    prune_priors: bool
    min_classified: int | None
    """The fewest cases that an enumerated tree must classify, or None if none are enumerated."""
    seed: int

    @classmethod
    def plan(
        cls,
        request: TreeRequest,
        sample: TreeSample,
        attributes: Sequence[TreeAttribute],
        rules: Search,
    ) -> Self:
        """Checks each of the request's `search_options`, and returns the CTA search that they
        describe. A search that would take more than ten minutes is refused."""
        grow = option("search", "grow")
        if sample.levels != 2:
            raise InputError(f"CTA's rules are for two classes, not {sample.levels:,}. Use {grow}.")
        if rules.objective not in ("ess", "accuracy"):
            raise InputError(f'CTA maximises "ess" or "accuracy". For others, use {grow}.')
        given = request.statements
        enumerates = check_flag("enumerate", given["enumerate"])
        if enumerates and given["prune"] is None:
            raise InputError(
                'CTA enumerates pruned trees. Give "prune" a level, or set "enumerate" to False.'
            )
        least = check_whole("min_classified", given["min_classified"], 0, 2**53)
        loo = given["loo"]
        priors = rules.goal is ESS if given["prune_priors"] is None else given["prune_priors"]
        plan = cls(
            depth=request.depth or MAX_DEPTH,
            alpha=request.alpha,
            iterations=check_whole("iterations", given["iterations"], 1, MAX_PERMUTATIONS),
            stable=isinstance(loo, str) and bool(check_choice("loo", loo, ["stable"])),
            loo_level=None if loo is None or isinstance(loo, str) else check_share("loo", loo),
            forced=_forced_nodes(given["force"], given["skip"], [a.name for a in attributes]),
            prune=None if given["prune"] is None else check_share("prune", given["prune"]),
            prune_priors=check_flag("prune_priors", priors),
            min_classified=least if enumerates else None,
            seed=request.resampling.seed,
        )
        if plan.cost(sample) > 10 * MINUTE:
            raise InputError(
                "CTA's rules would take more than ten minutes on these rows and attributes. Use "
                f'{grow}, or a lower depth, or set "enumerate" to False in search_options.'
            )
        return plan

    def cost(self, sample: TreeSample) -> float:
        """Estimates the nanoseconds for one run of the CTA search, assuming that every node finds a
        split."""
        attributes = len(sample.columns)
        is_counted = sample.weights is None and sample.n <= 20_000
        roots = 1 if self.min_classified is None else min(attributes, 10)
        depth = min(self.depth, max(1, math.log2(sample.n / 20)))
        testing = sample.n * (math.sqrt(sample.n) if is_counted else self.iterations / 40)
        return 1e6 + roots * depth * attributes * (100 * len(sample.codes) + testing)

    def run(
        self, rules: Search, sample: TreeSample, runner: _core.Runner, whole: bool
    ) -> TreeFamily:
        """Runs the CTA search on the sample, and returns the trees found. If `whole`, these include
        the trees for ever larger minimum sizes of a leaf."""
        if rules.goal is ESS and sample.weights is not None:
            # With weights, CTA fits each rule to the weight classified rightly over the count.
            rules = replace(rules, goal=read_objective("return", 2))
        runs = _core.cta_runs(runner, rules, self, sample, whole)
        members = [Member(Node.of(stages[-1]), min_size) for min_size, stages in runs]
        return TreeFamily(members, 0, tuple(map(Node.of, runs[0][1])))


def _forced_nodes(force: Any, skip: Any, names: Sequence[str]) -> list[tuple[int, int | None]]:
    """CTA's "skip" and "force" statements as pairs of a node's number and the position of the
    attribute that it must split on. A skipped node has None."""
    if not isinstance(force, Mapping) or not isinstance(skip, list | tuple | set):
        raise InputError('"force" maps node numbers to attributes, and "skip" lists node numbers.')
    for name in force.values():
        if name not in names:
            raise InputError(
                f'"force" names {name!r}, which is no attribute. {nearest(name, names)}'
            )
    nodes: list[tuple[Any, int | None]] = [(node, None) for node in skip]
    nodes += [(node, names.index(name)) for node, name in force.items()]
    return [(check_whole("A node's number", node, 1, 2**MAX_DEPTH), place) for node, place in nodes]
