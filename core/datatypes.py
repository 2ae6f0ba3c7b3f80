"""The Open Inference Protocol's names for types of number."""

import numpy as np

DATATYPES = {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind, sizes in (("FP", "f", (2, 4, 8)), ("INT", "i", (1, 2, 4, 8)), ("UINT", "u", (1, 2, 4, 8)))
    for size in sizes
} | {"BOOL": np.dtype(bool)}

DATATYPE_NAMES = {dtype.name: name for name, dtype in DATATYPES.items()}
"""By numpy's name."""
