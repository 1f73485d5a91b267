"""What a least-squares fit keeps of its design: enough for any standard error, and no rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from unioda import _core
from unioda.arrays import Floats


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
        unshifted = Geometry(**{**self._parts(), "kept": [*range(size)], "shift": np.zeros(size)})
        inverse = unshifted.coordinates(np.eye(size, order="F"))
        inverse[:1] -= self.shift @ inverse
        return inverse

    def variances(self, coordinates: Floats) -> Floats:
        """The sampling variance of each row's product with the effects."""
        products: Floats = np.einsum("ij,ij->i", coordinates @ self.spread, coordinates)
        return np.maximum(products, 0)

    def directions(self, columns: Sequence[int]) -> Floats:
        """Orthonormal directions of the effects that only these design columns can supply."""
        return np.linalg.qr(self.inverse[np.isin(self.kept, columns)].T).Q

    def wald_along(self, directions: Floats) -> float:
        """F for the hypothesis that the effects have no part along these orthonormal columns."""
        spread = directions.T @ self.spread @ directions
        if not spread.size or not np.isfinite(spread).all():
            return math.nan
        variances, axes = np.linalg.eigh(spread)
        if variances[0] <= 1e-14 * variances[-1]:
            return math.nan
        return float(np.mean((self.effects @ directions @ axes) ** 2 / variances))

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in self._parts().items()}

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


def plain(value: Any) -> Any:
    """A value as strict JSON holds it: lists for arrays, and None for what is not finite."""
    if isinstance(value, np.ndarray):
        return np.where(np.isfinite(value), value.astype(object), np.array(None)).tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return defined(value) if isinstance(value, float) else value


def defined(value: float | np.floating[Any] | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def numbers(saved: Any, shape: tuple[int, ...], *, complete: bool = False) -> Floats:
    """Saved numbers of a known shape. None is NaN, unless they must be `complete`."""
    values = np.array(saved, dtype=np.float64).reshape(shape)
    if complete and not np.isfinite(values).all():
        raise ValueError("a number is missing")
    return values
