"""Finds the value that real rows are plainly padded with, from the data alone."""

import numpy as np

from ...core.types import Array

COMMON_SHARE = 0.2
MIN_POSITIONS = 4
TIMES_CHANCE = 5


def find_filler(rows: Array, axis: int, *, are_ids: bool) -> Array | None:
    """Returns the distinct values of a position that fills the rows' end, or their start, far more than by chance."""
    by_position = np.moveaxis(rows, axis, 1).reshape(len(rows), rows.shape[axis], -1)
    for from_end in (by_position[:, ::-1], by_position):
        outermost, counts = np.unique(from_end[:, 0], axis=0, return_counts=True)
        commonest = outermost[counts.argmax()]
        if _pads(np.all(from_end == commonest, 2), are_ids):
            return np.asarray(np.unique(commonest))
    return None


def as_pad_id(filler: Array | None) -> int | None:
    """A pad id is one whole number."""
    is_one_id = filler is not None and len(filler) == 1 and filler[0] % 1 == 0
    return int(filler[0]) if filler is not None and is_one_id else None


def _pads(is_value: Array, are_ids: bool) -> bool:
    """`is_value` is [rows, positions], with the end that may be padded first."""
    is_value = is_value[~is_value.all(1)]
    is_in_run = is_value.cumprod(1).astype(bool)
    runs = is_in_run.sum(1)
    elsewhere = is_value[~is_in_run]
    if not elsewhere.size:
        return False
    markers = len(runs) if runs.min() == 1 else 0  # One in each row may mark its start or its end.
    if runs.sum() - markers <= TIMES_CHANCE * len(runs) * elsewhere.mean():
        return False
    varies = runs.min() < runs.max()
    is_border = (
        is_value[:, -1] & ~is_in_run[:, -1]
    ).mean() > COMMON_SHARE  # As an image has on both sides.
    if not are_ids and (is_border or not varies):
        return False
    is_common = (runs > 1).mean() > COMMON_SHARE
    return bool(
        is_common
        or (varies and runs.sum() >= MIN_POSITIONS and (runs.max() > 1 or not elsewhere.any()))
    )
