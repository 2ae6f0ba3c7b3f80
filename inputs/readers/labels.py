"""Reads labels, which are always text, and maps them to class indices."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...core.errors import InputError
from ...core.types import Array, Shape
from ..encodings.cells import match_key, normalize
from .csv_files import CsvRows, find_column

NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
NO_LABELS = (
    "a CSV file needs a column of them (--label COLUMN), images a folder for each class, an .npz y, "
    "and IDX images a labels file"
)


def check_label_count(shape: Shape, count: int, where: str) -> None:
    if shape[:1] != (count,):
        raise InputError(
            f"{where} has shape {shape}, but there are {count} rows to label; "
            "every array needs the batch on its first axis, even if the model works time first"
        )


def labels_from_array(values: Array, shape: Shape, where: str) -> Array:
    """Returns one label a row, from whole numbers, text or one-hot rows. They are rows of an array of that shape."""
    if values.size == len(values):
        values = values.reshape(len(values))
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    else:
        raise InputError(f"{where} has shape {shape}; it needs one label a row, or one-hot rows")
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


class LabelColumn:
    """Reads a CSV column as labels, with each class under its commonest spelling in the whole file.

    Single letters keep their case, since `a` and `A` may be different classes.
    """

    def __init__(self, name: str | None) -> None:
        self._name, self._counts = name, Counter[str]()

    def observe(self, rows: CsvRows) -> None:
        self._counts.update(self._cells(rows))

    def labels(self, rows: CsvRows) -> Array | None:
        """Returns these rows' labels, if the file has the column. Every row must have been observed."""
        cells = self._cells(rows)
        return np.array([self._label_of.get(cell, cell) for cell in cells], object) if cells else None

    def _cells(self, rows: CsvRows) -> Sequence[str]:
        return rows.columns[name] if (name := find_column(self._name, rows.columns)) else ()

    @cached_property
    def _label_of(self) -> dict[str, str]:
        spellings, label_of = {"?": ""}, {}
        for cell, _ in self._counts.most_common():
            text = normalize(cell)
            label_of[cell] = spellings.setdefault(text if len(text) == 1 else match_key(text), text)
        return label_of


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
