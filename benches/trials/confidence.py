"""How often a required sensitivity of 90% holds in the population, with and without `confidence`.

Scores are normal in each class, so the population's sensitivity at any cut is known.
"""

import numpy as np
from scipy.stats import norm

import unioda

SAMPLES = 4000


def holding(positives: int, shift: float, direction: str, confidence: float | None) -> float:
    """The percentage of samples in which the chosen cut finds at least 90% of the population."""
    random = np.random.default_rng(positives)
    outcome = np.repeat([0, 1], [2 * positives, positives])
    held = 0
    for _ in range(SAMPLES):
        scores = random.normal(size=len(outcome)) + shift * outcome
        try:
            rule = unioda.cutpoints(
                scores,
                outcome,
                direction=direction,
                at_least={"sensitivity": 90},
                confidence=confidence,
                threads=1,
            )
        except unioda.InputError:
            # A refusal promises nothing, so it cannot be a broken promise.
            held += 1
            continue
        below = norm.cdf(rule.cutpoints[0] - shift)
        held += (1 - below if rule.classes == (0, 1) else below) >= 0.9
    return 100 * held / SAMPLES


if __name__ == "__main__":
    print("positives  shift  direction   without  confidence=95")
    for shift, direction in (1.0, "ascending"), (1.0, "any"), (0.0, "ascending"), (0.0, "any"):
        for positives in 30, 100, 1000:
            plain, sure = (holding(positives, shift, direction, one) for one in (None, 95))
            print(f"{positives:9}  {shift:5}  {direction:<10} {plain:8.1f} {sure:14.1f}")
