"""Names for the array types that signatures use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Singles = NDArray[np.float32]
# A NumPy array on the CPU, a torch tensor on CUDA. Structs are held as bytes: see `as_bytes`.
Buffer = Any
