"""Names for the array types that pass between the layers."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.uint16]
"""For each row, the position of its level, counted from 0."""
Numbers = NDArray[np.uint32]
"""For each row, the number of its group, counted from 0."""
Counts = NDArray[np.uint64]
