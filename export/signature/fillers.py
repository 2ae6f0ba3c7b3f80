"""Finds the value that real rows are plainly padded with, from the data alone."""

import numpy as np

from ...core.types import Array

COMMON_SHARE = 0.2
MIN_POSITIONS = 4
TIMES_CHANCE = 5


def find_filler(rows: Array, axis: int, *, are_ids: bool) -> Array | None:
    """Returns the distinct values of a position that fills one end far more than by chance."""
    by_position = np.moveaxis(rows, axis, 1).reshape(len(rows), rows.shape[axis], -1)
    for from_end in (by_position[:, ::-1], by_position):
        outermost, counts = np.unique(from_end[:, 0], axis=0, return_counts=True)
        commonest = outermost[counts.argmax()]
        if _pads(np.all(from_end == commonest, 2), are_ids):
            return np.asarray(np.unique(commonest))
    return None


def as_pad_id(filler: Array | None) -> int | None:
    """Returns the filler if it is one whole number."""
    if filler is not None and len(filler) == 1 and filler[0] % 1 == 0:
        return int(filler[0])
    return None


def _pads(is_value: Array, are_ids: bool) -> bool:
    """`is_value` is [rows, positions], with the end that may be padded first."""
    is_value = is_value[~is_value.all(1)]
    is_in_run = is_value.cumprod(1).astype(bool)
    runs = is_in_run.sum(1)
    elsewhere = is_value[~is_in_run]
    if not elsewhere.size:
        return False
    # One in each row may mark its start or its end.
    markers = len(runs) if runs.min() == 1 else 0
    if runs.sum() - markers <= TIMES_CHANCE * len(runs) * elsewhere.mean():
        return False

    varies = runs.min() < runs.max()
    # An image has a border on both sides.
    is_border = (is_value[:, -1] & ~is_in_run[:, -1]).mean() > COMMON_SHARE
    if not are_ids and (is_border or not varies):
        return False
    if (runs > 1).mean() > COMMON_SHARE:
        return True
    return bool(varies and runs.sum() >= MIN_POSITIONS and (runs.max() > 1 or not elsewhere.any()))
