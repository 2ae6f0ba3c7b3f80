"""A queue in which cheap work does not wait behind costly work, and neither starves the other."""

import math
from collections import OrderedDict, defaultdict
from typing import Generic, TypeVar

Item = TypeVar("Item")
Lane = OrderedDict[Item, None]
"""First in, first out. Any item can also be removed in constant time."""


class Lanes(Generic[Item]):
    """Has a lane for each power of four of cost. The lanes that have work take turns."""

    def __init__(self) -> None:
        self._lanes: defaultdict[int, Lane[Item]] = defaultdict(OrderedDict)
        self._last_turns: defaultdict[int, int] = defaultdict(int)
        self._turns = 0

    def lane_for(self, cost: float) -> Lane[Item]:
        _, power_of_two = math.frexp(cost)
        return self._lanes[power_of_two // 2]

    def waiting(self) -> list[Lane[Item]]:
        return [lane for lane in self._lanes.values() if lane]

    def take_turn(self) -> Lane[Item]:
        """Returns the waiting lane whose last turn was longest ago. At least one must have work."""
        waiting = [(self._last_turns[power], power) for power, lane in self._lanes.items() if lane]
        _, power = min(waiting)
        self._turns += 1
        self._last_turns[power] = self._turns
        return self._lanes[power]
