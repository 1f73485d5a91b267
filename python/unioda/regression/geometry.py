"""What a least-squares fit keeps of its design: enough for any standard error, and no rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats
from unioda.regression.plain import numbers, plain_fields


@dataclass(frozen=True, eq=False)
class Geometry:
    """The triangle R of the design's QR. A row x has the coordinates z = R⁻ᵀ(x − shift)."""

    kept: list[int]
    """The design columns that are not collinear."""
    shift: Floats
    """Zeros, unless the first column is an intercept to take up the difference."""
    upper: Floats
    """In Fortran order, under weights that average 1."""
    effects: Floats
    """The coefficients of z."""
    spread: Floats
    """Their covariance."""
    mean_weight: float
    """What the user's weights were divided by."""

    def coordinates(self, x: Floats, runner: _core.Runner | None = None) -> Floats:
        return _core.qr_basis(runner or _core.Runner(), x, self)

    @cached_property
    def inverse(self) -> Floats:
        """The matrix that turns effects into the kept columns' coefficients."""
        size = len(self.kept)
        unshifted = replace(self, kept=[*range(size)], shift=np.zeros(size))
        inverse = unshifted.coordinates(np.eye(size, order="F"))
        inverse[:1] -= self.shift @ inverse
        return inverse

    def variances(self, coordinates: Floats) -> Floats:
        """The sampling variance of each row's product with the effects."""
        products: Floats = np.einsum("ij,ij->i", coordinates @ self.spread, coordinates)
        return np.maximum(products, 0)

    def by_column(self, values: Floats, width: int) -> Floats:
        """The kept columns' values among all the design's, with NaN for the others."""
        placed = np.full(width, np.nan)
        placed[self.kept] = values
        return placed

    def std_errors(self, width: int) -> Floats:
        return self.by_column(np.sqrt(self.variances(self.inverse)), width)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self, *(field.name for field in fields(self)))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any], columns: int) -> Self:
        kept, size = saved["kept"], len(saved["kept"])
        if kept != sorted(set(kept)) or any(
            type(j) is not int or not 0 <= j < columns for j in kept
        ):
            raise ValueError("the kept columns are not among the design's")
        upper = numbers(saved["upper"], (size, size), complete=True)
        mean_weight = float(numbers(saved["mean_weight"], (), complete=True))
        if not np.diagonal(upper).all() or mean_weight <= 0:
            raise ValueError("the design's triangle is singular")
        return cls(
            kept,
            numbers(saved["shift"], (size,), complete=True),
            np.asfortranarray(upper),
            numbers(saved["effects"], (size,), complete=True),
            numbers(saved["spread"], (size, size)),
            mean_weight,
        )
