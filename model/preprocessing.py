"""The modules that preprocess raw values. They are exported with the model, so a client cannot get them wrong."""

import warnings
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..core.types import Array

MAX_RAMPS_PER_COLUMN, MAX_RAMPS = 64, 2048
ROWS_PER_RAMP = 30
MAX_ROWS_FOR_RAMPS = 100_000


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def fit(self, rows: Tensor) -> None:
        """Sets the mean and scale. An image's pixels share them, and a flat row's features each have their own."""
        if rows.dim() > 2:
            std, mean = torch.std_mean(rows)
        else:
            std, mean = torch.std_mean(rows, 0)
            # A feature that is rarely set has a tiny deviation, which would make its rare values huge.
            std = std.maximum((rows.amax(0) - rows.amin(0)) / 10)
        self.mean.copy_(mean)
        # Training learns nothing from a constant feature, so it is ignored if it ever varies.
        self.scale.copy_(torch.where(std > 0, 1 / std, 0))

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) * self.scale


class PiecewiseLinear(nn.Module):
    """A piecewise-linear encoding: features, called ramps, that each rise from -1 to 1 over one bin of a column.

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
    def fit(cls, x: Array, y: Array) -> Self:
        """Returns ramps whose bins end where a small decision tree on that column alone would split."""
        from sklearn.tree import DecisionTreeClassifier

        indices = np.random.default_rng(0).permutation(len(x))[:MAX_ROWS_FOR_RAMPS]
        x, y, bins = x[indices], y[indices], []
        non_binary = [
            (column, values) for column, values in enumerate(x.T) if len(np.unique(values)) > 2
        ]
        for column, values in non_binary:
            leaves = max(
                min(len(x) // ROWS_PER_RAMP, MAX_RAMPS_PER_COLUMN, MAX_RAMPS // len(non_binary)), 2
            )
            tree = DecisionTreeClassifier(
                max_leaf_nodes=leaves, min_samples_leaf=10, random_state=0
            )
            with warnings.catch_warnings(
                action="ignore"
            ):  # It warns of many classes, which the caller has allowed.
                nodes = tree.fit(values[:, None], y).tree_
            edges = np.unique([values.min(), *nodes.threshold[nodes.feature >= 0], values.max()])
            bins += [(column, (low + high) / 2, 2 / (high - low)) for low, high in pairwise(edges)]
        ramps = cls(len(bins))
        for buffer, numbers in zip(ramps.buffers(), zip(*bins, strict=True), strict=False):
            buffer.copy_(torch.tensor(numbers))
        return ramps

    def forward(self, x: Tensor) -> Tensor:
        return ((x.index_select(1, self.column) - self.middle) * self.slope).clamp(-1, 1)
