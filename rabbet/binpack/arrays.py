"""Names for the kinds of numpy array that the packing and disruption code use."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Reals = NDArray[np.floating]
"""Floats of any precision."""
Ints = NDArray[np.int64]
Indexes = NDArray[np.intp]
Mask = NDArray[np.bool_]
