"""How many rows one run may have. The server and every command use this rule, on both devices."""

from functools import lru_cache

from ...core.types import Shape
from ..format.row_memory import RowMemory
from ..format.store import Bundle
from .settings import EngineSettings

CACHED_SHAPES = 4096


class RunLimit:
    def __init__(self, bundle: Bundle, settings: EngineSettings, sessions: int = 1) -> None:
        """A session keeps the memory of its largest run, so several share the limit."""
        memory = bundle.manifest.row_memory or RowMemory.assumed(bundle.signature)
        self.row_bytes = lru_cache(CACHED_SHAPES)(memory.at)
        """Takes a row's lengths along the variable axes."""
        self._max_bytes = settings.max_run_bytes // sessions
        self._max_batch = settings.max_batch

    def max_rows(self, lengths: Shape) -> int:
        """Returns how many rows of these lengths may run together. One row always may.

        Below `max_batch` it is a power of two, so that runs come in few shapes.
        """
        fitting = max(self._max_bytes // self.row_bytes(lengths), 1)
        if fitting >= self._max_batch:
            return self._max_batch
        return 1 << (fitting.bit_length() - 1)
