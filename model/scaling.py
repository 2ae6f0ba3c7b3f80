"""What a network does to raw values first. It is exported with the model, so a client cannot get it wrong."""

import warnings
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..core.types import Array

MAX_RAMPS_A_COLUMN, MAX_RAMPS = 64, 2048
ROWS_A_RAMP = 30
MAX_ROWS_FOR_RAMPS = 100_000


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, rows: Tensor) -> None:
        """An image's pixels share one scale. The features of a flat row each have their own."""
        if rows.dim() > 2:
            spread, mean = torch.std_mean(rows)
        else:
            spread, mean = torch.std_mean(rows, 0)
            # A feature that is rarely set has a tiny deviation, which would make its rare values huge.
            spread = spread.maximum((rows.amax(0) - rows.amin(0)) / 10)
        self.mean.copy_(mean)
        # Training learns nothing from a constant feature, so it is ignored if it ever varies.
        self.scale.copy_(torch.where(spread > 0, 1 / spread, 0))

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) * self.scale


class Ramps(nn.Module):
    """Features that each climb from -1 to 1 over a stretch of one column.

    They let a network react to a narrow band of a table's column, as a decision tree can.
    """

    column: Tensor
    middle: Tensor
    slope: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("column", torch.zeros(count, dtype=torch.long))
        self.register_buffer("middle", torch.zeros(count))
        self.register_buffer("slope", torch.ones(count))

    @classmethod
    def fitted(cls, x: Array, y: Array) -> Self:
        """The stretches end where a small tree on that column alone would split."""
        from sklearn.tree import DecisionTreeClassifier

        chosen = np.random.default_rng(0).permutation(len(x))[:MAX_ROWS_FOR_RAMPS]
        x, y, stretches = x[chosen], y[chosen], []
        graded = [(column, values) for column, values in enumerate(x.T) if len(np.unique(values)) > 2]
        for column, values in graded:
            leaves = max(min(len(x) // ROWS_A_RAMP, MAX_RAMPS_A_COLUMN, MAX_RAMPS // len(graded)), 2)
            tree = DecisionTreeClassifier(max_leaf_nodes=leaves, min_samples_leaf=10, random_state=0)
            with warnings.catch_warnings(action="ignore"):  # Of many classes, which the caller has allowed.
                nodes = tree.fit(values[:, None], y).tree_
            ends = np.unique([values.min(), *nodes.threshold[nodes.feature >= 0], values.max()])
            stretches += [(column, (low + high) / 2, 2 / (high - low)) for low, high in pairwise(ends)]
        ramps = cls(len(stretches))
        for buffer, numbers in zip(ramps.buffers(), zip(*stretches, strict=True), strict=False):
            buffer.copy_(torch.tensor(numbers))
        return ramps

    def forward(self, x: Tensor) -> Tensor:
        return ((x.index_select(1, self.column) - self.middle) * self.slope).clamp(-1, 1)
