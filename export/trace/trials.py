"""Runs a model on rows that it may not take, and compares two such runs."""

from collections.abc import Callable

import numpy as np

from ...core.batch import Batch
from ...core.types import Array


def try_scores(scores: Callable[[Batch], Array], rows: Batch) -> Array | Exception:
    """Returns the scores, or else whatever the user's code or onnxruntime raises."""
    try:
        result = scores(rows)
    except Exception as error:
        return error
    if result.size == 0 or not np.isfinite(result).all():
        return ValueError("its output is empty or not finite")
    return result


def same_scores(one: Array | Exception, other: Array | Exception) -> bool:
    """Returns whether two runs in float64 both succeeded, and differ only by rounding."""
    if isinstance(one, Exception) or isinstance(other, Exception) or one.size != other.size:
        return False
    difference = np.abs(one.ravel() - other.ravel()).max()
    return bool(difference <= 1e-9 * max(1, np.abs(one).max()))
