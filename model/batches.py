"""Rows and their classes, as tensors that give batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ..core.types import Array

BATCHES_SORTED_TOGETHER = 8
"""With more there is less padding, but a batch is less of a random sample."""


@dataclass(frozen=True)
class Split:
    x: Tensor
    y: Tensor
    """Indices into the labels. A class that training never saw is -1, which no prediction matches."""

    def __len__(self) -> int:
        return len(self.y)

    def to(self, device: torch.device) -> Self:
        return replace(self, x=self.x.to(device), y=self.y.to(device))

    def rows(self, indices: Tensor) -> Tensor:
        return self.x[indices.to(self.x.device)]

    def shuffled(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(torch.randperm(len(self)).to(self.x.device).split(batch_size))

    def for_evaluation(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(torch.arange(len(self)).split(256))

    def _batches(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self.rows(batch), self.y[batch]) for batch in batches)


@dataclass(frozen=True)
class SequenceSplit(Split):
    """Rows that differ in length. `x` holds their tokens end to end, and a batch is padded to its longest row."""

    lengths: Tensor
    padding: int

    @classmethod
    def of_rows(cls, rows: Array, y: Tensor, padding: int) -> Self:
        return cls(
            torch.from_numpy(np.concatenate(rows)), y, torch.tensor(list(map(len, rows))), padding
        )

    @cached_property
    def _rows(self) -> Sequence[Tensor]:
        return torch.split(self.x, self.lengths.tolist())

    def rows(self, indices: Tensor) -> Tensor:
        return nn.utils.rnn.pad_sequence(
            [self._rows[index] for index in indices.tolist()], True, self.padding
        )

    def shuffled(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        pools = torch.randperm(len(self)).split(batch_size * BATCHES_SORTED_TOGETHER)
        batches = [batch for pool in pools for batch in self._by_length(pool, batch_size)]
        return self._batches([batches[index] for index in torch.randperm(len(batches))])

    def for_evaluation(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(self._by_length(torch.arange(len(self)), 32))

    @torch.no_grad()
    def encoded(
        self, encode: Callable[[Tensor], Tensor], features: int, on_rows: Callable[[int], None]
    ) -> Self:
        """Returns the split with a vector in place of each token, and zeros for padding."""
        result = replace(self, x=torch.empty(len(self.x), features), padding=0)
        targets = result.x.split(self.lengths.tolist())
        for batch in self._by_length(torch.arange(len(self)), 32):
            for index, vectors in zip(batch.tolist(), encode(self.rows(batch)), strict=True):
                targets[index].copy_(vectors[: len(targets[index])])
            on_rows(len(batch))
        return result

    def _by_length(self, indices: Tensor, batch_size: int) -> Sequence[Tensor]:
        return torch.split(indices[self.lengths[indices].argsort(stable=True)], batch_size)
