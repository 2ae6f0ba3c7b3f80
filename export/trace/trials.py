"""Runs a model on rows that it may not take, and compares two such runs."""

from collections.abc import Callable

import numpy as np

from ...core.batch import Batch
from ...core.types import Array


def try_scores(scores: Callable[[Batch], Array], rows: Batch) -> Array | Exception:
    try:
        result = scores(rows)
    except Exception as error:  # Whatever the user's code or onnxruntime raises.
        return error
    return (
        result
        if np.isfinite(result).all() and result.size
        else ValueError("its output is empty or not finite")
    )


def same_scores(one: Array | Exception, other: Array | Exception) -> bool:
    """Compares two runs in float64."""
    if isinstance(one, Exception) or isinstance(other, Exception) or one.size != other.size:
        return False
    return bool(np.abs(one.ravel() - other.ravel()).max() <= 1e-9 * max(1, np.abs(one).max()))
