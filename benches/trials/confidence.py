"""How often a required sensitivity of 90% holds in the population, with and without `confidence`.

Scores are normal in each class, so the population's sensitivity at any cut is known. The core is
called directly, since reading the input again for each sample would take most of the time.
"""

from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import ndtr

from unioda import InputError, _core
from unioda.classify.requirements import read_requirements
from unioda.classify.search import Rows, make_search
from unioda.data.levels import encode_outcome

SAMPLES = 4000


def holding(positives: int, shift: float, direction: str, confidence: float | None) -> float:
    """The percentage of rules whose cut finds at least 90% of the population's positives."""
    random = np.random.default_rng(positives)
    classes = np.repeat([0, 1], [2 * positives, positives])
    outcome = encode_outcome(pl.Series("ill", classes), None)
    requirements = read_requirements(outcome, {"sensitivity": 90}, None, confidence)
    search = replace(make_search(outcome, "ess", direction, False, 1), requirements=requirements)
    runner = _core.Runner(1)
    held = []
    for _ in range(SAMPLES):
        scores = random.normal(size=len(classes)) + shift * classes
        try:
            optimum = _core.best_rule(runner, search, Rows(scores, outcome.codes))
        except InputError:
            # The lowest score was a positive's, and all of them had to be found.
            continue
        below = ndtr(optimum.cuts[0] - shift)
        is_ascending = optimum.segments[0][2] == 0
        held.append((1 - below if is_ascending else below) >= 0.9)
    return 100 * float(np.mean(held))


if __name__ == "__main__":
    print("shift  direction  confidence   with 30, 100 and 300 positives")
    cases = [(1.0, "ascending", None), (1.0, "ascending", 95), (1.0, "any", 95)]
    for shift, direction, confidence in [*cases, (0.0, "ascending", 95), (0.0, "any", 95)]:
        rates = [f"{holding(size, shift, direction, confidence):6.1f}" for size in (30, 100, 300)]
        print(f"{shift:5}  {direction:<10} {confidence!s:<10}", *rates, flush=True)
