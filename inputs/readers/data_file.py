"""`Source`: one split of a data set, which is read a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .dataset import Examples


@dataclass(frozen=True)
class Source:
    """Its structure has been checked. A bad value raises InputError only when its chunk is read or encoded."""

    name: str
    length: int
    """The number of rows, which is at least 1."""
    chunks: Callable[[int], Iterator[Examples]]
    """Reads all the rows in order, that many at a time. How many never changes what a row is read as."""
    row_bytes: int = 0
    """About how much memory reading a row takes, before it is encoded."""

    def __len__(self) -> int:
        return self.length

    def read(self) -> Examples:
        """Returns all the rows as one chunk."""
        [examples] = self.chunks(self.length)
        return examples
