"""A queue in which small work does not wait behind large work, and neither can starve the other."""

from collections import OrderedDict
from typing import Generic, TypeVar

Item = TypeVar("Item")
Lane = OrderedDict[Item, None]
"""First in, first out. Any item can also be removed in constant time."""


class Lanes(Generic[Item]):
    """Two lanes, which take turns while both have work."""

    def __init__(self) -> None:
        self.small: Lane[Item] = OrderedDict()
        self.large: Lane[Item] = OrderedDict()
        self._last = self.large

    def add(self, item: Item, *, is_small: bool) -> None:
        lane = self.small if is_small else self.large
        lane[item] = None

    def take_turn(self) -> Lane[Item]:
        """Returns the lane whose turn it is. It is empty only if both are."""
        if self.large and (self._last is self.small or not self.small):
            self._last = self.large
        else:
            self._last = self.small
        return self._last
