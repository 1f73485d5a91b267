from collections.abc import Callable
from typing import Self, final

from unioda.arrays import Floats

__version__: str
DEBUG_BUILD: bool

@final
class Runner:
    def __new__(
        cls, threads: int = 0, report: Callable[[int, int], None] | None = None
    ) -> Self: ...

@final
class Estimator:
    def cost(self, rows: int, columns: int) -> float: ...
    def coefficients(
        self, runner: Runner, x: Floats, y: Floats, weights: Floats | None
    ) -> Floats: ...

# Least squares and selection

# Robust regression

# Search and resampling
