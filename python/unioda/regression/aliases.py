"""How the columns of a design depend on one another, and so what its fit can estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from unioda.arrays import Flags, Floats
from unioda.regression.plain import numbers, plain_fields
from unioda.regression.reduced import Reduced


@dataclass(frozen=True, eq=False)
class Aliases:
    """The combinations of design columns that are zero in every training row."""

    TOLERANCE: ClassVar[float] = 1e-8

    vectors: Floats
    """One combination in each column, scaled so that its terms are about 1 in a training row."""
    sizes: Floats
    """The root mean square of each design column, or 1 if it is all zeros."""

    @classmethod
    def of(cls, reduced: Reduced, kept: Sequence[int]) -> Self | None:
        """None if every column was kept."""
        width = len(reduced.spec.columns)
        if len(kept) == width:
            return None
        others = np.setdiff1d(np.arange(width), kept)
        upper, sizes = reduced.upper[:, :-1], reduced.norms[:-1] / np.sqrt(reduced.n)
        q, r = np.linalg.qr(upper[:, list(kept)])
        vectors = np.eye(width)[:, others]
        vectors[list(kept)] = -np.linalg.solve(r, q.T @ upper[:, others])
        # A column may be left out for being only nearly collinear. Its own rows must still pass.
        leftover = np.linalg.norm(upper @ vectors, axis=0)
        vectors[0] -= reduced.shift[:-1] @ vectors
        scales = np.maximum(sizes @ np.abs(vectors), 2 * leftover / cls.TOLERANCE)
        return cls(vectors / np.where(scales > 0, scales, 1), np.where(sizes > 0, sizes, 1))

    def broken_by(self, x: Floats) -> Flags:
        """For each row and combination, whether it is not zero there. A row of NaN breaks none."""
        allowed = self.TOLERANCE * (1 + np.abs(x) @ np.abs(self.vectors))
        broken: Flags = np.abs(x @ self.vectors) > allowed
        return broken

    def contrasts(self, columns: Sequence[int]) -> Floats:
        """A row for each combination of just these coefficients that can be estimated."""
        sizes = self.sizes[list(columns)]
        axes, lengths, _ = np.linalg.svd(self.vectors[list(columns)] * sizes[:, None])
        contrasts: Floats = axes[:, np.count_nonzero(lengths > self.TOLERANCE) :].T * sizes
        return contrasts

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, "vectors", "sizes")

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], width: int, count: int) -> Self:
        shapes = {"vectors": (width, count), "sizes": (width,)}
        return cls(*(numbers(saved[name], shape, complete=True) for name, shape in shapes.items()))
