"""Rows and their classes, as tensors that give batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..bundle.unusual import id_features, value_features
from ..core.types import Array

BATCHES_SORTED_TOGETHER = 8
"""With more there is less padding, but a batch is less of a random sample."""

Batches = Iterator[tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Split:
    x: Tensor
    y: Tensor
    """Indices into the labels. A class that training never saw is -1, and never predicted."""

    def __len__(self) -> int:
        return len(self.y)

    def to(self, device: torch.device) -> Self:
        return replace(self, x=self.x.to(device), y=self.y.to(device))

    def rows(self, indices: Tensor) -> Tensor:
        return self.x[indices.to(self.x.device)]

    def features(self, indices: Tensor) -> Array:
        """Returns what the statistics of usual rows are made from."""
        return value_features(self.rows(indices).numpy())

    def shuffled(self, batch_size: int) -> Batches:
        order = torch.randperm(len(self)).to(self.x.device)
        return self._batches(order.split(batch_size))

    def for_evaluation(self) -> Batches:
        return self._batches(torch.arange(len(self)).split(256))

    def _batches(self, batches: Sequence[Tensor]) -> Batches:
        return ((self.rows(batch), self.y[batch]) for batch in batches)


@dataclass(frozen=True)
class SequenceSplit(Split):
    """Rows that differ in length, end to end in `x`. A batch is padded to its longest row."""

    lengths: Tensor
    padding: int

    @classmethod
    def of_rows(cls, rows: Array, y: Tensor, padding: int) -> Self:
        tokens = torch.from_numpy(np.concatenate(rows))
        lengths = torch.tensor([len(row) for row in rows])
        return cls(tokens, y, lengths, padding)

    @cached_property
    def _rows(self) -> Sequence[Tensor]:
        return torch.split(self.x, self.lengths.tolist())

    def rows(self, indices: Tensor) -> Tensor:
        rows = [self._rows[index] for index in indices.tolist()]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=self.padding)

    def features(self, indices: Tensor) -> Array:
        return id_features(self.rows(indices).numpy(), self.padding)

    def shuffled(self, batch_size: int) -> Batches:
        pools = torch.randperm(len(self)).split(batch_size * BATCHES_SORTED_TOGETHER)
        batches = [batch for pool in pools for batch in self._by_length(pool, batch_size)]
        return self._batches([batches[index] for index in torch.randperm(len(batches))])

    def for_evaluation(self) -> Batches:
        return self._batches(self._in_order_of_length())

    @torch.no_grad()
    def encoded(
        self, encode: Callable[[Tensor], Tensor], features: int, on_rows: Callable[[int], None]
    ) -> Self:
        """Returns the split with a vector in place of each token, and zeros for padding."""
        result = replace(self, x=torch.empty(len(self.x), features), padding=0)
        targets = result.x.split(self.lengths.tolist())
        for batch in self._in_order_of_length():
            for index, vectors in zip(batch.tolist(), encode(self.rows(batch)), strict=True):
                targets[index].copy_(vectors[: len(targets[index])])
            on_rows(len(batch))
        return result

    def _in_order_of_length(self) -> Sequence[Tensor]:
        return self._by_length(torch.arange(len(self)), 32)

    def _by_length(self, indices: Tensor, batch_size: int) -> Sequence[Tensor]:
        order = self.lengths[indices].argsort(stable=True)
        return torch.split(indices[order], batch_size)
