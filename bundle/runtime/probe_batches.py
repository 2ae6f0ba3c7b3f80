"""Chooses the batches in which a probe is replayed. Each is a `Probe`, with the outputs to ask for.

The engine would split a large batch of mixed lengths into the same few runs at each size. So each
size has two batches of one shape each, and mixed lengths are replayed once.

Each size can show a fault in the code for that size, and its two batches a stale buffer.
The mixed ones can show a fault at another length, or in added padding.
"""

import math

import numpy as np

from ...core.grouping import MaxRows, row_lengths
from ...core.types import Shape
from ..format.probe import Probe
from ..format.store import Bundle
from ..outputs import GATES, GRAPH_OUTPUTS
from .unusual_check import SCORE


def batches_of_size(bundle: Bundle, size: int, sizes: list[int], max_rows: MaxRows) -> list[Probe]:
    """Returns two batches that differ in every row, for one of the `sizes` that are probed.

    Where lengths vary, one has the shortest rows, and the other the longest. Some of those end in
    padding, if the model allows it. Either is left out if a smaller size fills its largest run.
    """
    lengths = row_lengths(bundle.signature, bundle.probe.batch)
    if not lengths:
        return bundle.probe.differing_batches(size)
    extremes = (min(lengths, key=math.prod), max(lengths, key=math.prod))
    previous_size = max((other for other in sizes if other < size), default=0)
    return [
        rows_of_lengths(bundle, own).repeated(size)
        for own in extremes
        if previous_size < max_rows(own)
    ]


def mixed_batches(bundle: Bundle, max_batch: int) -> list[Probe]:
    """Returns all the rows, for the engine to group by length as it does a request's.

    They come with every output, and again with no positions, which lets it pad them. They are in
    reverse, so that a shape that has run before has other rows in each place.
    """
    order = np.arange(len(bundle.probe.batch))[::-1]
    starts = range(0, len(order), max_batch)
    batches = [bundle.probe.rows(order[start : start + max_batch]) for start in starts]
    return [*batches, *map(without_gates, batches)]


def without_gates(probe: Probe) -> Probe:
    """Returns the rows with neither their gates nor their gates by position."""
    kept = {*GRAPH_OUTPUTS, SCORE} - {GATES}
    return probe.outputs([name for name in probe.answers if name in kept])


def rows_of_lengths(bundle: Bundle, wanted: Shape) -> Probe:
    lengths = row_lengths(bundle.signature, bundle.probe.batch)
    return bundle.probe.rows(np.flatnonzero([own == wanted for own in lengths]))
