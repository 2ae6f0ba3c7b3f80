"""`Windows`: how a layer's positions follow its input's after a convolution, a pool or a slice."""

import numpy as np
from pydantic import Field

from .record import Record
from .types import Array


class Windows(Record):
    """A layer's position j is a window that starts at about `stride * j` of the input."""

    stride: int = 1
    offset: int = Field(
        default=0,
        description="Position j exists in a row that has a position `stride * j + offset`.",
    )
    limit: int | None = Field(
        default=None, description="The most positions, if the model drops a long input's end."
    )
    reach: tuple[int, int] = Field(
        default=(0, 0), description="The first and last that j reads, from `stride * j`."
    )

    def count(self, length: int) -> int:
        """Returns how many positions the layer has, for an input of this length."""
        count = (length - self.offset - 1) // self.stride + 1
        return count if self.limit is None else min(count, self.limit)

    def deciding_positions(self, count: int) -> Array:
        """Returns the input's position that tells whether each of the layer's is past the end."""
        positions: Array = (self.stride * np.arange(count) + self.offset).clip(0)
        return positions

    def real(self, input_real: Array, axis: int, count: int) -> Array:
        """Returns which of the layer's positions a row would have without its padding.

        The first counts in any case, so that a row shorter than a kernel still has a mean.
        """
        real = np.moveaxis(input_real, axis, -1)
        is_leading_padding = real.cumsum(-1) == 0
        leading = is_leading_padding.sum(-1, keepdims=True)
        first = np.minimum(np.ceil(leading / self.stride), count - 1)
        deciding = self.deciding_positions(count)
        is_before_end = (real | is_leading_padding).take(deciding, -1, mode="clip")
        positions = np.arange(count)
        counted = (positions == first) | ((positions > first) & is_before_end)
        counted &= real.any(-1, keepdims=True)
        return np.asarray(np.moveaxis(counted, -1, axis))

    def sees_real(self, input_real: Array) -> Array:
        """Returns whether each row has a counted window that reads a real position.

        `input_real` is [rows, length].
        """
        length = input_real.shape[1]
        starts = self.stride * np.arange(self.count(length))
        before = np.pad(input_real.cumsum(1), ((0, 0), (1, 0)))
        first = (starts + self.reach[0]).clip(0, length)
        stop = (starts + self.reach[1] + 1).clip(0, length)
        reads_real = before[:, stop] > before[:, first]
        return np.asarray((reads_real & self.real(input_real, 1, len(starts))).any(1))
