"""`search="cta"`: the options of the CTA program's rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from unioda import _core
from unioda.analyses.tree.learner import Found, Sample
from unioda.analyses.tree.structure import MAX_DEPTH, Member, Node
from unioda.checks import check_choice, check_flag, check_share, check_whole
from unioda.classify.objectives import ESS, read_objective
from unioda.classify.search import Search
from unioda.errors import InputError, nearest
from unioda.resample.options import MAX_PERMUTATIONS

DEFAULTS: dict[str, Any] = {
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
MAX_COST = 6e11
"""Ten minutes on one core."""


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        check_choice("search_options key", name, DEFAULTS)
    return DEFAULTS | dict(given)


@dataclass(frozen=True)
class Cta:
    """The core reads these fields by name."""

    depth: int
    alpha: float
    iterations: int
    stable: bool
    loo_level: float | None
    forced: list[tuple[int, int | None]]
    """Nodes with the attribute that each must take, or None for a leaf."""
    prune: float | None
    prune_priors: bool
    min_classified: int | None
    """None unless the root is varied."""
    seed: int

    @classmethod
    def plan(
        cls,
        sample: Sample,
        search: Search,
        names: Sequence[str],
        options: Mapping[str, Any],
        depth: int | None,
        alpha: float,
        seed: int,
    ) -> Self:
        if sample.levels != 2:
            raise InputError(
                f'CTA\'s rules are for two classes, not {sample.levels:,}. Use search="grow".'
            )
        if search.objective not in ("ess", "accuracy"):
            raise InputError('CTA maximises "ess" or "accuracy". For others, use search="grow".')
        loo, prune, priors = options["loo"], options["prune"], options["prune_priors"]
        enumerates = check_flag("enumerate", options["enumerate"])
        if enumerates and prune is None:
            raise InputError(
                'CTA enumerates pruned trees. Give "prune" a level, or set "enumerate" to False.'
            )
        least = check_whole("min_classified", options["min_classified"], 0, 2**53)
        plan = cls(
            depth=depth or MAX_DEPTH,
            alpha=alpha,
            iterations=check_whole("iterations", options["iterations"], 1, MAX_PERMUTATIONS),
            stable=isinstance(loo, str) and bool(check_choice("loo", loo, ["stable"])),
            loo_level=None if loo is None or isinstance(loo, str) else check_share("loo", loo),
            forced=_forced(options["force"], options["skip"], names),
            prune=None if prune is None else check_share("prune", prune),
            prune_priors=search.goal is ESS
            if priors is None
            else check_flag("prune_priors", priors),
            min_classified=least if enumerates else None,
            seed=seed,
        )
        if plan.cost(sample) > MAX_COST:
            raise InputError(
                "CTA's rules would take more than ten minutes on these rows and attributes. Use "
                'search="grow", or a lower depth, or set "enumerate" to False in search_options.'
            )
        return plan

    def cost(self, sample: Sample) -> float:
        """Rough nanoseconds for one run, if every node has a split."""
        attributes, is_counted = len(sample.columns), sample.weights is None and sample.n <= 20_000
        roots = 1 if self.min_classified is None else min(attributes, 10)
        levels = min(self.depth, max(1, math.log2(sample.n / 20)))
        testing = sample.n * (math.sqrt(sample.n) if is_counted else self.iterations / 40)
        return 1e6 + roots * levels * attributes * (100 * len(sample.codes) + testing)

    def run(self, search: Search, sample: Sample, runner: _core.Runner, *, whole: bool) -> Found:
        if search.goal is ESS and sample.weights is not None:
            # With weights, CTA fits each rule to the weight classified rightly over the count.
            search = replace(search, goal=read_objective("return", 2))
        runs = _core.cta_runs(runner, search, self, sample, whole)
        family = [Member(Node.of(stages[-1]), min_size) for min_size, stages, _ in runs]
        _, stages, cost = runs[0]
        return Found(family, 0, 1e6 + cost, tuple(map(Node.of, stages)))


def _forced(force: Any, skip: Any, names: Sequence[str]) -> list[tuple[int, int | None]]:
    if not isinstance(force, Mapping) or not isinstance(skip, list | tuple | set):
        raise InputError('"force" maps node numbers to attributes, and "skip" lists node numbers.')
    for name in force.values():
        if name not in names:
            raise InputError(
                f'"force" names {name!r}, which is no attribute. {nearest(name, names)}'
            )
    nodes = [
        *((node, None) for node in skip),
        *((node, names.index(name)) for node, name in force.items()),
    ]
    return [(check_whole("A node's number", node, 1, 2**MAX_DEPTH), own) for node, own in nodes]
