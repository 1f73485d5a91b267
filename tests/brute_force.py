"""The definitions, by trying every rule in exact fractions. Classes are 0 to K - 1."""

from fractions import Fraction
from itertools import combinations_with_replacement, permutations, product
from typing import NamedTuple

OBJECTIVES = ("ess", "accuracy", "return", "mae", "kappa", "matrix")


class Case(NamedTuple):
    score: int
    actual: int
    weight: Fraction = Fraction(1)
    sample: int = 0


def value(cases, predicted, objective):
    """The objective in the worst sample."""
    samples = {case.sample for case in cases}
    pairs = list(zip(cases, predicted, strict=True))
    return min(_value([p for p in pairs if p[0].sample == s], objective) for s in samples)


def _value(pairs, objective):
    total = sum(case.weight for case, _ in pairs)
    if objective in ("ess", "return"):
        result = 0
        for level in {case.actual for case, _ in pairs}:
            own = [(case.weight, guess) for case, guess in pairs if case.actual == level]
            size = len(own) if objective == "return" else sum(weight for weight, _ in own)
            result += Fraction(sum(weight for weight, guess in own if guess == level)) / size
        return result
    if objective == "kappa":
        observed = sum(case.weight * (case.actual - guess) ** 2 for case, guess in pairs)
        crossed = product(pairs, pairs)
        expected = sum(a.weight * b.weight * (a.actual - g) ** 2 for (a, _), (b, g) in crossed)
        return 1 - observed * total / expected if expected else 0
    if objective == "f1":
        hits = sum(case.weight for case, guess in pairs if guess == case.actual == 1)
        positives = sum(case.weight * (case.actual + guess) for case, guess in pairs)
        return 2 * hits / positives if positives else 0
    if objective == "accuracy":
        return sum(case.weight for case, guess in pairs if guess == case.actual) / total
    if objective == "mae":
        return -sum(case.weight * abs(case.actual - guess) for case, guess in pairs) / total
    return sum(case.weight * objective[case.actual][guess] for case, guess in pairs) / total


def best_cuts(cases, objective="ess", order=None, degenerate=False, min_size=1):
    """(value, cuts, classes), or None if no rule meets the limits. No order means any."""
    scores = sorted({case.score for case in cases})
    levels = sorted({case.actual for case in cases})
    orders = permutations(levels) if order is None else [[c for c in order if c in levels]]
    place = [scores.index(case.score) for case in cases]
    best = None
    for classes in orders:
        for cuts in combinations_with_replacement(range(len(scores) + 1), len(levels) - 1):
            segment = [sum(at >= cut for cut in cuts) for at in place]
            sizes = [segment.count(number) for number in range(len(levels))]
            if any(size < min_size and not (degenerate and size == 0) for size in sizes):
                continue
            actual = [sum(case.actual == level for case in cases) for level in classes]
            mismatch = sum(abs(a - b) for a, b in zip(sizes, actual, strict=True))
            worth = value(cases, [classes[number] for number in segment], objective)
            candidate = (-worth, cuts, mismatch, tuple(classes), sizes)
            best = candidate if best is None else min(best, candidate)
    if best is None:
        return None
    inner = sorted(set(best[1]) - {0, len(scores)})
    used = tuple(level for level, size in zip(best[3], best[4], strict=True) if size)
    return -best[0], tuple((scores[at - 1] + scores[at]) / 2 for at in inner), used


def best_mapping(cases, objective="ess", degenerate=False):
    """(value, mapping), or None if there are too few categories."""
    categories = sorted({case.score for case in cases})
    levels = sorted({case.actual for case in cases})
    best = None
    for classes in product(levels, repeat=len(categories)):
        if degenerate or len(set(classes)) == len(levels):
            mapping = dict(zip(categories, classes, strict=True))
            worth = value(cases, [mapping[case.score] for case in cases], objective)
            best = (worth, mapping) if best is None or worth > best[0] else best
    return best


def random_problem(random, *, rows=9, levels=(2, 3), scores=6, samples=1):
    """Cases in which every sample has every class, and an objective."""
    count = random.choice(levels)
    weights = random.choice([[10], [10], [10, 20, 30], [1, 2, 3, 7]])
    strata = list(product(range(samples), range(count)))
    strata += random.choices(strata, k=random.randint(1, max(1, rows - len(strata))))
    cases = [
        Case(random.randrange(scores), level, Fraction(random.choice(weights), 10), sample)
        for sample, level in strata
    ]
    objective = random.choice(("f1" if count == 2 else "ess", *OBJECTIVES))
    if objective == "matrix":
        objective = [[random.randint(-3, 3) for _ in range(count)] for _ in range(count)]
    return cases, objective


def arguments(cases):
    """The same cases as arguments for `oda` and `cutpoints`."""
    weights = [float(case.weight) for case in cases]
    arrays = [case.score for case in cases], [case.actual for case in cases]
    return arrays, {"weights": None if set(weights) == {1} else weights}
