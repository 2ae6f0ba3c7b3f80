"""Reads labels, which are always text, and maps them to class indices."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..encodings.cells import match_key, normalize

NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def labels_from_array(values: Array, count: int, where: str) -> Array:
    """Returns one label a row, from whole numbers, text or one-hot rows."""
    if values.ndim == 0 or len(values) != count:
        raise InputError(
            f"{where} has shape {values.shape}, but there are {count} rows to label; "
            "every array needs the batch on its first axis, even if the model works time first"
        )
    if values.size == count:
        values = values.reshape(count)
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    else:
        raise InputError(f"{where} has shape {values.shape}; it needs one label a row, or one-hot rows")
    if values.dtype.kind == "f":
        if not (whole := np.isfinite(values) & (values == values.round())).all():
            row = int(whole.argmin())
            raise InputError(f"{where}[{row}] is {values[row]}; a label is a whole number or text")
        values = values.astype(np.int64)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "replace")
    if values.dtype.kind not in "buiU":
        raise InputError(f"{where} holds {values.dtype.name} values; a label is a whole number or text")
    return values.astype(str)


def labels_from_cells(cells: Sequence[str]) -> Array:
    """Returns a CSV column as labels, with each class under its commonest spelling.

    Single letters keep their case, since `a` and `A` may be different classes.
    """
    spellings, label_of = {"?": ""}, {}
    for cell, _ in Counter(cells).most_common():
        text = normalize(cell)
        label_of[cell] = spellings.setdefault(text if len(text) == 1 else match_key(text), text)
    return np.array([label_of[cell] for cell in cells], object)


def sorted_classes(labels: Array) -> tuple[str, ...]:
    """Returns the distinct labels: numbers in numeric order, and then text in alphabetical order."""
    found = set(labels.tolist()) - {""}
    return tuple(sorted(found, key=lambda n: (0, float(n), n) if NUMERAL.fullmatch(n) else (1, 0, n.casefold(), n)))


def class_indices(labels: Array, classes: Sequence[str]) -> Array:
    """Returns each label's index in `classes`. An unknown label gets -1, which no prediction matches."""
    texts = labels.tolist()
    exact = {name: index for index, name in enumerate(classes)}
    folded = {match_key(name): index for name, index in exact.items()}
    index_of = {text: exact.get(text, folded.get(match_key(text), -1)) for text in set(texts)}
    return np.array([index_of[text] for text in texts], np.int64)
