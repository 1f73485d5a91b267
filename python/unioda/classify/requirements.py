"""The options `at_least`, `at_most` and `confidence`, as requirements that a rule must meet."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from unioda.arrays import Floats
from unioda.checks import check_choice
from unioda.data.columns import Label, check_labels, positions
from unioda.data.levels import Outcome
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
                is_percent = _is_within(percent, 0, 100)
                if not is_percent or (measure in RATES and 0 < percent <= 1):
                    raise InputError(
                        f"In {name}, {measure} must be a percentage up to 100, such as 90 for 90%, "
                        f"not {percent!r:.40}."
                    )
                yield bound, measure, level, float(percent)


def read_requirements(
    outcome: Outcome, at_least: Any, at_most: Any, confidence: Any = None
) -> tuple[Requirement, ...]:
    """The requirements that the user's options put on the levels of this outcome."""
    levels = outcome.levels
    requirements = []
    if confidence is not None and not _is_within(confidence, 50, 100 - 1e-9):
        raise InputError(
            f"{option_name('confidence')} must be a percentage from 50 to below 100, such as 95."
        )
    for bound, measure, level, percent in read_bounds(at_least, at_most):
        if measure == "specificity" and len(levels) != 2:
            raise InputError(
                f"A specificity needs two levels, and {outcome.name!r} has {len(levels):,}. "
                "Require a sensitivity or a predictive value."
            )
        bare = [1] if len(levels) == 2 else range(len(levels))
        for place in bare if level is None else positions([level], levels):
            if place is None:
                raise InputError(
                    f"{option_name(bound)} names {level!r}, which is not a level that "
                    f"{outcome.name!r} has: {levels}."
                )
            code = 1 - place if measure == "specificity" else place
            sure = float(confidence) if confidence and measure in RATES else None
            requirements.append(Requirement(bound, measure, levels[place], percent, code, sure))
    if confidence and not (len(levels) == 2 and any(one.confidence for one in requirements)):
        raise InputError(
            f"{option_name('confidence')} needs two levels and a required sensitivity or "
            f"specificity, such as {option('at_least', {'sensitivity': 90})}."
        )
    return tuple(requirements)


def _is_within(value: Any, least: float, most: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and least <= float(value) <= most
