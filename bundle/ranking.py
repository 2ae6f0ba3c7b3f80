"""Ranks each row's classes, for `top_k` and for V2's classification extension."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from ..core.errors import InputError, quoted
from ..core.types import Array

RANKED_CLASS = np.dtype([("label", object), ("index", np.int64), ("probability", np.float32)])
MAX_QUICK_SCORES = 20_000
"""Ranking these takes a few milliseconds."""


def count_ranks(wanted: object, classes: int, name: str) -> int:
    """Returns how many classes to give a user who asks for `wanted`, or raises InputError."""
    if isinstance(wanted, bool) or not isinstance(wanted, Integral) or int(wanted) < 1:
        raise InputError(f"{name} is {quoted(wanted)}; use a whole number, of at least 1")
    return min(int(wanted), classes)


def best_first(scores: Array, count: int) -> Array:
    """Returns the indices of each row's highest scores. The first of equals wins, as in argmax."""
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def top_classes(probabilities: Array, labels: Array, count: int) -> Array:
    """Returns [rows, count] of `RANKED_CLASS`."""
    indices = best_first(probabilities, count)
    top = np.empty(indices.shape, RANKED_CLASS)
    top["label"] = labels[indices]
    top["index"] = indices
    top["probability"] = np.take_along_axis(probabilities, indices, axis=1)
    return top


def as_objects(top: Array, *, keep_float32: bool) -> list[list[Any]]:
    """Returns each row's classes as dicts. In JSON, a float32 has fewer digits than a float."""
    if top.dtype == object:  # A tagger's rows each hold their positions' classes.
        return [as_objects(row, keep_float32=keep_float32) for row in top]
    probabilities = top["probability"] if keep_float32 else top["probability"].tolist()
    rows = zip(top["label"].tolist(), top["index"].tolist(), probabilities, strict=True)
    return [_row_objects(zip(*row, strict=True)) for row in rows]


def _row_objects(classes: Iterable[tuple[Any, ...]]) -> list[dict[str, Any]]:
    return [
        {"label": label, "index": index, "probability": probability}
        for label, index, probability in classes
    ]
