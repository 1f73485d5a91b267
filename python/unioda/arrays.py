"""Names for the array types that pass between the layers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.uint16]
"""An array of level codes: for each row, the position of its level among the outcome's levels,
counted from 0."""
Numbers = NDArray[np.uint32]
"""An array that gives, for each row, the number of its group (such as its cluster or stratum),
counted from 0."""
Counts = NDArray[np.uint64]
