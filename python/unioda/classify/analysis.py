"""The result of analysing one attribute."""

from dataclasses import dataclass, field
from typing import Any

from unioda.arrays import Codes, Floats
from unioda.classify.performance import Performance, Validation
from unioda.classify.results import Significance
from unioda.classify.rule import Rule
from unioda.presentable import Presentable


@dataclass(frozen=True, eq=False)
class Scored:
    """The training rows, for plots."""

    scores: Floats
    codes: Codes
    weights: Floats | None
    """Weights times counts."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Presentable):
    """An optimal rule, with its accuracy on training and held-out rows and its p-value."""

    outcome: str
    attribute: str
    objective: str
    """Its name, or "gain matrix"."""
    direction: str
    """"ascending", "descending", "any", "given" or "categorical"."""
    rule: Rule
    training: Performance
    validation: Validation | None
    significance: Significance | None
    n: int
    dropped: int
    samples: dict[Any, Performance] | None = None
    """Training performance in each sample, when one rule serves several."""
    notes: tuple[str, ...] = ()
    """Sentences on whatever was left out, cut short or looks wrong."""
    scored: Scored | None = field(default=None)
    """None for a loaded or streamed model, which holds no rows."""

    def to_dict(self) -> dict[str, Any]:
        plain = ("outcome", "attribute", "objective", "direction", "n", "dropped")
        samples = self.samples and {name: part.to_dict() for name, part in self.samples.items()}
        return {
            **{name: getattr(self, name) for name in plain},
            "rule": self.rule.to_dict(),
            "training": self.training.to_dict(),
            "validation": self.validation and self.validation.to_dict(),
            "significance": self.significance and self.significance.to_dict(),
            "samples": samples,
            "notes": list(self.notes),
        }
