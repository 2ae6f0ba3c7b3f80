"""The batch sizes that are probed and captured."""

from itertools import pairwise

import pytest

from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.sessions import batch_sizes


@pytest.mark.parametrize("limit", [1, 2, 3, 128, 129, 256, 1000, 16_384, 2**20])
def test_cuda_has_at_most_eight_sizes_from_one_row_to_the_limit(limit):
    sizes = batch_sizes(Device(0), limit)
    assert (sizes[0], sizes[-1], sizes) == (1, limit, sorted(set(sizes)))
    assert len(sizes) <= 8
    assert limit > 16_384 or all(larger <= 4 * smaller for smaller, larger in pairwise(sizes))
