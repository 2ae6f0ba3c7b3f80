"""What training chooses when it is not told: by the kind of network and of data, the depth, and the number of rows."""

import math
from dataclasses import dataclass

from .fitting import Schedule

WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Recipe:
    depth: int
    width: int
    most_batch_size: int
    steps: int
    """What the number of epochs aims at."""
    most_learning_rate: float = 0.01
    dropout: float = 0
    """Of the input features."""

    def schedule(
        self, rows: int, depth: int, epochs: int | None, batch_size: int | None, learning_rate: float | None
    ) -> Schedule:
        batch_size = batch_size or min(max(rows // 100, 32), self.most_batch_size)
        epochs = epochs or min(max(round(self.steps * batch_size / rows), 10), 100)
        # Adam moves every layer by about the same step, and a deep stack adds those steps up.
        learning_rate = learning_rate or min(self.most_learning_rate, 0.05 / math.sqrt(depth))
        return Schedule(epochs, batch_size, learning_rate, WEIGHT_DECAY)


DENSE = Recipe(depth=10, width=50, most_batch_size=512, steps=1000)
TABLE = Recipe(depth=4, width=128, most_batch_size=512, steps=3000, most_learning_rate=0.003, dropout=0.15)
CONV = Recipe(depth=9, width=16, most_batch_size=64, steps=4000)


def default_gate_bias(depth: int) -> float:
    """At the start, the gates of all layers add up to about 2, so the signal's path is as short at any depth."""
    return -max(1.0, math.log(max(depth, 2) / 2))
