"""A data set in memory, whatever it was read from."""

from dataclasses import dataclass

import numpy as np

from .errors import InputError
from .rows import Array


@dataclass(frozen=True)
class Examples:
    """Rows, with each row's label where the source has labels."""

    x: Array
    y: Array | None = None


@dataclass(frozen=True)
class Dataset:
    """`test` is the source's own test split. Where it has none, every example is in `train`."""

    name: str
    train: Examples
    test: Examples | None = None

    @property
    def unseen(self) -> Array:
        """The rows to predict or to verify with."""
        return (self.test or self.train).x


def as_labels(values: Array, count: int, where: str) -> Array:
    """One label a row, as integers or text, from any of the usual ways to store them."""
    if values.ndim == 0 or len(values) != count:
        raise InputError(f"{where} has shape {values.shape}, but there are {count} rows to label")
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
        return values.astype(np.int64)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "replace")
    if values.dtype.kind not in "buiU":
        raise InputError(f"{where} holds {values.dtype.name} values; a label is a whole number or text")
    return values
