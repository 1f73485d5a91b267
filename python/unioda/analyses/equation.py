"""The digits with which a model's equation is printed."""

import numpy as np

from unioda.arrays import Floats
from unioda.classify.rule import Rule
from unioda.regression.linear import fitted

FEWEST_DIGITS, ALL_DIGITS = 4, 17


def printed_estimates(
    estimates: Floats, x: Floats | None, rules: tuple[Rule, ...]
) -> tuple[str, ...]:
    """The coefficients with as few significant digits as classify every training row in `x` as
    the model does, under the printed cuts of each rule. Without the rows, that takes them all."""

    def rounded(digits: int) -> Floats:
        return np.array([float(f"{estimate:.{digits}g}") for estimate in estimates])

    def segments(scores: Floats, cuts: Floats) -> Floats:
        return np.searchsorted(cuts, scores).astype(np.float64)

    digits = ALL_DIGITS if x is None else FEWEST_DIGITS
    for rule in rules if x is not None else ():
        assert x is not None
        scores, printed = fitted(x, estimates), np.array(rule.printed_cutpoints, np.float64)
        wanted = segments(scores, np.add(rule.cutpoints, rule.margin))
        # A score that lies on a standard cut can fall either way, however many digits there are.
        clear = wanted == segments(scores, np.subtract(rule.cutpoints, rule.margin))
        near = np.flatnonzero(clear & (_gap(scores, printed) <= 1e-3 * (abs(x) @ abs(estimates))))
        rows, wanted = np.asfortranarray(x[near]), wanted[near]
        while (
            digits < ALL_DIGITS
            and len(near)
            and (segments(fitted(rows, rounded(digits)), printed) != wanted).any()
        ):
            digits += 1
    return tuple(
        repr(value) if digits == ALL_DIGITS else f"{value:.{digits}g}"
        for value in rounded(digits).tolist()
    )


def _gap(scores: Floats, cuts: Floats) -> Floats:
    """How far each score is from the nearest cut."""
    edges = np.concatenate([[-np.inf], cuts, [np.inf]])
    above = np.searchsorted(edges, scores)
    gaps: Floats = np.minimum(edges[above] - scores, scores - edges[above - 1])
    return gaps
