"""A rule that turns scores or categories into levels."""

from dataclasses import dataclass
from typing import Any

from unioda.presentable import Presentable


@dataclass(frozen=True, repr=False)
class Rule(Presentable):
    """Cuts and the class of each segment, or the class of each category.

    A score equal to a cut goes to the lower segment.
    """

    levels: tuple[Any, ...]
    """All levels of the outcome, whether or not the rule predicts them."""
    cutpoints: tuple[float, ...] = ()
    classes: tuple[Any, ...] = ()
    """The level that each segment predicts, lowest segment first."""
    mapping: dict[Any, Any] | None = None
    gaps: tuple[tuple[float, float], ...] = ()
    """The training scores just below and above each cut."""
    ess: float | None = None
    """On the training rows."""

    @property
    def printed_cutpoints(self) -> tuple[str, ...]:
        """The cuts with as few digits as classify every training row like the exact cuts."""
        gaps = self.gaps or [(cut, cut) for cut in self.cutpoints]
        return tuple(map(_shortest, self.cutpoints, gaps))

    def to_dict(self) -> dict[str, Any]:
        return {
            "levels": list(self.levels),
            "cutpoints": list(self.cutpoints),
            "classes": list(self.classes),
            "mapping": self.mapping and dict(self.mapping),
            "ess": self.ess,
        }


def _shortest(cut: float, gap: tuple[float, float]) -> str:
    for digits in range(4, 17):
        text = f"{cut:.{digits}g}"
        if gap[0] < float(text) < gap[1] or float(text) == cut:
            return text
    return repr(cut)
