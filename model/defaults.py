"""Default hyperparameters, by the kind of network and of data, the depth, and the number of rows."""

import math
from dataclasses import dataclass, replace

from .loop import Schedule

WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Defaults:
    depth: int
    width: int
    max_batch_size: int
    target_steps: int
    """The default number of epochs gives about this many steps."""
    max_learning_rate: float = 0.01
    dropout: float = 0
    """The dropout rate of the input features, or of a text's pooled features."""
    label_smoothing: float = 0
    min_epochs: int = 10

    def schedule(
        self,
        rows: int,
        depth: int,
        epochs: int | None,
        batch_size: int | None,
        learning_rate: float | None,
    ) -> Schedule:
        """Returns the schedule, with a default for each argument that is None."""
        batch_size = batch_size or min(max(rows // 100, 32), self.max_batch_size)
        epochs = epochs or min(
            max(round(self.target_steps * batch_size / rows), self.min_epochs), 100
        )
        # Adam moves every layer by about the same step, and a deep stack adds those steps up.
        learning_rate = learning_rate or min(self.max_learning_rate, 0.05 / math.sqrt(depth))
        return Schedule(epochs, batch_size, learning_rate, WEIGHT_DECAY, self.label_smoothing)


DENSE = Defaults(depth=10, width=50, max_batch_size=512, target_steps=1000)
TABLE = Defaults(
    depth=4, width=128, max_batch_size=512, target_steps=3000, max_learning_rate=0.003, dropout=0.15
)
CONV = Defaults(depth=9, width=16, max_batch_size=64, target_steps=4000)
CHARACTERS = Defaults(
    depth=3,
    width=256,
    max_batch_size=64,
    target_steps=3200,
    max_learning_rate=0.003,
    dropout=0.5,
    label_smoothing=0.1,
    min_epochs=3,
)
PRETRAINED = replace(CHARACTERS, target_steps=2400, dropout=0.2)


def default_gate_bias(depth: int) -> float:
    """Returns a bias at which all layers' gates add up to about 2, so the signal's path is as short at any depth."""
    return -max(1.0, math.log(max(depth, 2) / 2))
