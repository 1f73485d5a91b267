"""The options `at_least`, `at_most` and `confidence`, as requirements that a rule must meet."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from unioda.arrays import Floats
from unioda.checks import check_choice, check_number
from unioda.data.columns import Label, check_labels
from unioda.data.levels import Outcome
from unioda.data.matching import positions
from unioda.errors import InputError, option, option_name

RATES = ("sensitivity", "specificity")
MEASURES = (*RATES, "predictive_value", "share")
BOUNDS = ("at_least", "at_most")
UNMET = "No rule has "
"""How the core's message begins when no rule meets the requirements."""


class Requirement(NamedTuple):
    """A bound on one measure of one level. The core reads the fields and `description` by name."""

    bound: str
    """One of `BOUNDS`."""
    measure: str
    level: Label
    percent: float
    code: int
    """The position of the level whose segment decides it. For a specificity, that is the other."""
    confidence: float | None = None
    training: float | None = None
    """The value that the rule has on its training rows."""

    @property
    def description(self) -> str:
        """Such as "a sensitivity of at least 90% for 'ill'"."""
        words = f"a {self.measure} of {self.bound} {self.percent:.10g}%".replace("_", " ")
        return f"{words} for {self.level!r}"

    def value(self, confusion: Floats) -> float | None:
        """The percentage that a confusion table has in the required measure, if it is defined."""
        predicted = confusion[:, self.code].sum()
        part = predicted if self.measure == "share" else confusion[self.code, self.code]
        wholes = {"share": confusion.sum(), "predictive_value": predicted}
        whole = wholes.get(self.measure, confusion[self.code].sum())
        return float(100 * part / whole) if whole else None


def read_bounds(at_least: Any, at_most: Any) -> Iterator[tuple[str, str, Label | None, float]]:
    """The bound, measure, level and percentage of each requirement, checked as far as they can be
    without data. The level of a bare number is None."""
    for bound, given in zip(BOUNDS, (at_least, at_most), strict=True):
        name = option_name(bound)
        if not isinstance(given, Mapping | None):
            example = option(bound, {"sensitivity": 90})
            raise InputError(f"{name} maps measures to percentages, as in {example}.")
        for measure, wanted in (given or {}).items():
            check_choice(bound, measure, MEASURES)
            pairs: Any = [(None, wanted)]
            if isinstance(wanted, Mapping):
                pairs = zip(check_labels(bound, wanted), wanted.values(), strict=True)
            for level, percent in pairs:
                # A sensitivity below 1% is surely a proportion, but a share or a predictive value
                # that low is usual for a rare level.
                if 0 < check_number(bound, percent, 0, 100) <= 1 and measure in RATES:
                    raise InputError(f"{name} takes percentages: write 90 for 90%, not {percent}.")
                yield bound, measure, level, float(percent)


def read_requirements(
    outcome: Outcome, at_least: Any, at_most: Any, confidence: Any = None
) -> tuple[Requirement, ...]:
    """The requirements that the user's options put on the levels of this outcome."""
    levels = outcome.levels
    requirements = []
    if confidence is not None:
        confidence = check_number("confidence", confidence, 50, 99.9999)
    for bound, measure, level, percent in read_bounds(at_least, at_most):
        if measure == "specificity" and len(levels) != 2:
            raise InputError("A specificity needs two levels. Require a sensitivity instead.")
        if level is None and len(levels) == 2:
            outcome.check_positive(f"A required {measure.replace('_', ' ')}")
        bare = [1] if len(levels) == 2 else range(len(levels))
        for place in bare if level is None else positions([level], levels):
            if place is None:
                raise InputError(f"{option_name(bound)} names {level!r}. The levels are {levels}.")
            code = 1 - place if measure == "specificity" else place
            sure = confidence if measure in RATES else None
            requirements.append(Requirement(bound, measure, levels[place], percent, code, sure))
    if confidence and not (len(levels) == 2 and any(one.confidence for one in requirements)):
        raise InputError(
            f"{option_name('confidence')} needs two levels and a required sensitivity or "
            f"specificity, such as {option('at_least', {'sensitivity': 90})}."
        )
    return tuple(requirements)
