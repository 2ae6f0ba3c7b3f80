"""Flushes subnormal numbers to zero during a run on the CPU, and at no other time.

It is a mode of each thread. onnxruntime sets it on its own threads, but not on the one that calls
it, and left on there it would change the results of the user's other code.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from .library import OperatorUnavailable, load_library


class FlushSwitch(NamedTuple):
    setting: str
    """For onnxruntime's own threads: "1" or "0"."""
    flush: Callable[[], int]
    restore: Callable[[int], object]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        before = self.flush()
        try:
            return function(*arguments)
        finally:
            self.restore(before)


@cache
def flush_switch() -> FlushSwitch:
    """Without the operator's library no thread flushes, so that all compute alike."""
    try:
        # Unlike a CDLL it keeps the GIL, which takes longer to get back than these calls take.
        library = ctypes.PyDLL(load_library()._name)
    except OperatorUnavailable:
        return FlushSwitch("0", lambda: 0, lambda before: None)
    return FlushSwitch("1", library.highway_flush_subnormals, library.highway_restore_float_mode)
