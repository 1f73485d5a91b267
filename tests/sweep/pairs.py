"""Chooses few cases among which every possible pair of entries meets."""

import itertools
import random


def covering(factors, is_possible):
    """Cases, each a mapping from the name of a factor to one of its entries.

    `is_possible` judges a case that may still lack some factors. A pair that no possible case
    holds is left out. The choice is greedy, and a seeded shuffle breaks its ties.
    """
    shuffler = random.Random(0)
    covered = set()

    def completions(case):
        if not is_possible(**case):
            return
        factor = next((name for name in factors if name not in case), None)
        if factor is None:
            yield case
            return
        entries = shuffler.sample(factors[factor], len(factors[factor]))
        entries.sort(key=lambda one: sum({one, other} in covered for other in case.values()))
        for entry in entries:
            yield from completions(case | {factor: entry})

    cases = []
    for first, second in itertools.combinations(factors, 2):
        pairs = list(itertools.product(factors[first], factors[second]))
        shuffler.shuffle(pairs)
        for one, other in pairs:
            if {one, other} in covered:
                continue
            if case := next(completions({first: one, second: other}), None):
                cases.append(case)
                covered.update(map(frozenset, itertools.combinations(case.values(), 2)))
    return cases
