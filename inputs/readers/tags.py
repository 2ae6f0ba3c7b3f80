"""Reads a tagger's true labels: an array `y`, with one for each position of each row."""

from collections.abc import Sequence

import numpy as np

from ...core.errors import InputError
from ...core.locations import Locator
from ...core.sequences import SequenceAxis
from ...core.signature import Signature
from ...core.types import Array, Shape
from .dataset import ArrayRecords, Examples, NamedArrays, Tags
from .labels import NUMERAL, labels_from_array

NO_TAGS = "a tagger needs an .npz file whose y has a label for each position of each row"


def read_labels(
    values: Array, shape: Shape, where: Locator, *, may_tag: bool
) -> tuple[Array | None, Tags | None]:
    """Returns some rows of `y` as a label a row, and as tags. One-hot rows may be either."""
    tags = None
    if may_tag and values.ndim > 1:
        tags = Tags(values, where)
    try:
        return labels_from_array(values, shape, where), tags
    except InputError:
        if tags is None or values.size == len(values):
            raise
        return None, tags


def are_indices(tags: Array, classes: Sequence[str]) -> bool:
    """Returns whether tags are the classes' places, as a loss takes them, and not their names."""
    return tags.ndim > 2 or (tags.dtype.kind in "buif" and not any(map(NUMERAL.fullmatch, classes)))


def check_tag_count(examples: Examples, signature: Signature, axis: SequenceAxis) -> None:
    """Refuses tags that are not as many as the stored rows' positions."""
    assert examples.tags is not None
    length = axis.min_length
    records = examples.records
    if axis.is_variable and isinstance(records, NamedArrays):
        length = axis.size(dict(zip(signature.specs, records.arrays.values(), strict=True)))
    elif axis.is_variable and isinstance(records, ArrayRecords):
        length = axis.size({axis.first_input: records.rows})
    if examples.tags.values.shape[1] != length:
        raise InputError(
            f"{examples.name} has {length} positions in a row, and y has labels for "
            f"{examples.tags.values.shape[1]}; pad both alike"
        )


def true_labels(tags: Array, is_real: Array, classes: Sequence[str], where: Locator) -> Array:
    """Returns the label of each real position of some rows, as text. It is empty if there is none.

    `is_real` is ragged. What the padding holds is never read.
    """
    if tags.ndim == 3 and tags.shape[2] == 1:
        tags = tags[..., 0]
    is_one_hot = tags.ndim == 3 and tags.dtype.kind in "buif" and tags.shape[2] == len(classes)
    if tags.ndim > 2 and not is_one_hot:
        raise InputError(f"{where} has rows of shape {tags.shape[1:]}; {NO_TAGS}")
    if tags.dtype.kind not in "buifSU":
        raise InputError(f"{where} holds {tags.dtype.name} values; a label is a number or text")

    by_row = [row[np.flatnonzero(real)] for row, real in zip(tags, is_real, strict=True)]
    values = np.concatenate(by_row)
    rows = np.repeat(np.arange(len(tags)), list(map(len, by_row)))

    def refuse_any(is_bad: Array, advice: str) -> None:
        if is_bad.any():
            first = is_bad.argmax()
            raise InputError.at(where.row(int(rows[first])), f"has {values[first]}; {advice}")

    if values.dtype.kind in "SU":
        return np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
    if is_one_hot:
        is_bad = ~np.isin(values, (0, 1)).all(1) | (values.sum(1) > 1)
        refuse_any(is_bad, "a position has one label, or one-hot values")
        values = np.where(values.any(1), values.argmax(1), -1)
    refuse_any(~np.isfinite(values) | (values % 1 != 0), "a label is a whole number or text")
    numbers = values.astype(np.int64)

    if are_indices(tags, classes):
        refuse_any(numbers >= len(classes), f"the model's {len(classes)} classes count from 0")
        labels = np.array(classes)[numbers.clip(0)]
    else:
        labels = numbers.astype(str)
    # A loss ignores such positions, as PyTorch's does those of -100.
    is_ignored = (numbers < 0) & ~np.isin(numbers.astype(str), classes)
    return np.where(is_ignored, "", labels)
