"""The Open Inference Protocol's types: its names for numbers, and its binary form of strings."""

from collections.abc import Iterable

import numpy as np

DATATYPES = {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind, sizes in (
        ("FP", "f", (2, 4, 8)),
        ("INT", "i", (1, 2, 4, 8)),
        ("UINT", "u", (1, 2, 4, 8)),
    )
    for size in sizes
} | {"BOOL": np.dtype(bool)}

DATATYPE_NAMES = {dtype.name: name for name, dtype in DATATYPES.items()}
"""By numpy's name."""

BYTES = "BYTES"
LENGTH_BYTES = 4


def pack_strings(strings: Iterable[str]) -> bytes:
    """Returns a BYTES tensor in binary: each string is its length, and then its UTF-8."""
    return b"".join(
        [len(each).to_bytes(LENGTH_BYTES, "little") + each for each in map(str.encode, strings)]
    )
