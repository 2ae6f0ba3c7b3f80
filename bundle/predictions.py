"""`Predictions`: a model's outputs for some rows, in each of the forms that users get them in."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.batch import Batch, DataWarning, ragged
from ..core.types import Array
from .outputs import IS_REAL, NO_GATE, OUTPUTS, Run
from .ranking import as_objects
from .selection import ModelOutputs, Selection

ALL_ROWS = slice(None)


def assemble(
    model: ModelOutputs, selection: Selection, batch: Batch, arrays: dict[str, Array]
) -> "Predictions":
    """Returns a batch's predictions, given the arrays that `selection.from_engine` names."""
    run = Run(arrays, model, batch, selection.top_k)
    for name, compute in selection.computed.items():
        # orjson encodes no other arrays.
        arrays[name] = np.ascontiguousarray(compute(run))
    return Predictions(arrays, model, batch.warnings)


class Predictions:
    """What a model answered for some rows.

    Each output is an attribute, which is None if it was not asked for or the model lacks it.

    A tagger's scores, and all that comes from them, are lists by row. Each item is what a
    classifier would give if the row's real positions were its rows.
    """

    logits: Array
    """[rows, classes]"""
    probabilities: Array
    """[rows, classes]"""
    confidence: Array
    """[rows], the probability of each row's label."""
    top: list[list[dict[str, Any]]] | None
    """By row, the `label`, `index` and `probability` of the best classes, with `top_k`."""
    unusual: Array | None
    """[rows], true where a row is unlike the model's data, if the bundle can tell."""
    gate_means: Array | None
    """[rows, layers], unless `gates="none"`."""
    gates: list[Array] | None
    """One [rows, width] array a layer, with `gates="full"`."""
    gate_positions: list[list[Any]] | None
    """By row and then by layer, T at each real position, with `gates="positions"`."""
    tokens: list[list[str]] | None
    """By row, a text model's token at each of those positions."""
    warnings: tuple[str, ...]
    """What was doubtful about the rows, such as a text that was cut."""
    version: str | None = None
    """The version that answered, if it was an app that chose it."""

    def __init__(
        self, arrays: dict[str, Array], model: ModelOutputs, warnings: Sequence[DataWarning]
    ) -> None:
        self.arrays = arrays
        """The outputs by name, as `Output` describes them."""
        self.warnings = tuple(map(str, warnings))
        self._table = model.table
        self._label_output = model.label_output
        self._layer_units = model.layer_units
        self._has_equal_layers = model.has_equal_layers

    @cached_property
    def labels(self) -> list[Any]:
        """Each row's label, or a tagger's list of them."""
        labels: list[Any] = self._attribute(self._label_output)
        return labels

    if not TYPE_CHECKING:  # Or a type checker would accept any attribute.

        def __getattr__(self, name):
            if name not in OUTPUTS:
                raise AttributeError(f"Predictions has no attribute {name!r}")
            setattr(self, name, self._attribute(name))
            return getattr(self, name)

    def __repr__(self) -> str:
        fields = [f"{name}={getattr(self, name)!r}" for name in self._table if name in self.arrays]
        return f"Predictions({', '.join(fields)}, warnings={self.warnings!r})"

    def _attribute(self, name: str) -> Any:
        """Returns an output in its form for Python: an array where it is one, or else a list."""
        if name not in self.arrays:
            return None
        output = self._table[name]
        if output.dtype == "class":
            return as_objects(self.arrays[name], keep_float32=False)
        if output.is_held_by_layer or output.dtype == "str":
            return self.by_row(name)
        if output.has_positions:
            return list(self.arrays[name])
        if output.axes == ("units",):
            return [self.arrays[name][:, units] for units in self._layer_units]
        return self.arrays[name]

    def by_row(self, name: str, rows: slice = ALL_ROWS) -> Any:
        """Returns a list or an array with an item for each row, in the form that JSON has.

        Units are grouped by layer, and padding is left out.
        """
        output = self._table[name]
        if output.is_held_by_layer:
            by_layer = [map(_without_padding, layer[rows]) for layer in self.arrays[name]]
            return list(map(list, zip(*by_layer, strict=True)))
        values = self.arrays[name]
        if rows is not ALL_ROWS:
            values = values[rows]
        if output.dtype == "class":
            return as_objects(values, keep_float32=True)
        if output.has_positions:
            return list(map(_as_cell, values))
        if output.dtype != "float32":
            return values.tolist()
        if output.axes != ("units",):
            return values
        if self._has_equal_layers:  # One matrix is quicker to encode than many vectors.
            return values.reshape(len(values), len(self._layer_units), -1)
        return [[row[units] for units in self._layer_units] for row in values]

    def as_tensor(self, name: str) -> Array:
        """Returns an output as one array of [rows, *axes], or of [rows, 1] if it has no axes.

        A grid's positions are flattened. Past a row's last position are empty strings or NO_GATE.
        A tagger's positions are the input's, with the same filling wherever that has padding.
        """
        output = self._table[name]
        tensor = self.arrays[name]
        if output.is_held_by_layer:
            tensor = _stack_layers(tensor)
        elif output.has_positions:
            tensor = _stack_rows(tensor, self.arrays.get(IS_REAL))
        elif not output.axes:
            tensor = tensor[:, None]
        if output.compute and output.dtype != "str":
            return tensor.astype(output.dtype, copy=False)
        return tensor

    def by_label(self, name: str) -> Array:
        """Returns an output with an item for each label: a tagger's rows are joined end to end."""
        if self._table[name].has_positions:
            return np.concatenate(list(self.arrays[name]))
        return self.arrays[name]

    def max_row_values(self, name: str) -> int:
        """Returns how many values an output has at most for one row."""
        output = self._table[name]
        if output.is_held_by_layer:
            return sum(map(_max_size, self.arrays[name]))
        if not output.axes:
            return 1
        return _max_size(self.arrays[name]) * output.item_values


def _as_cell(row: Array) -> Any:
    """Returns a row of an output with positions, in a form that orjson and Arrow both take."""
    if row.dtype == object:
        return row.tolist()
    if row.ndim > 1:
        return list(row)
    return row


def _without_padding(gates: Array) -> Any:
    """Returns a layer's T at one row's real positions: a number, a vector, or a list of those."""
    if gates.ndim == 0:
        return gates
    if gates.ndim == 1:
        return gates[gates != NO_GATE]
    return [_without_padding(part) for part in gates if (part != NO_GATE).any()]


def _stack_layers(layers: Array) -> Array:
    shape = (len(layers[0]), len(layers), max(map(_max_size, layers)))
    tensor = np.full(shape, NO_GATE, np.float32)
    for index, layer in enumerate(layers):
        if layer.dtype != object:  # Its rows have one size.
            tensor[:, index, : layer[0].size] = layer.reshape(len(layer), -1)
            continue
        for row, gates in enumerate(layer):
            tensor[row, index, : gates.size] = gates.ravel()
    return tensor


def _stack_rows(rows: Array, is_real: Array | None) -> Array:
    """Puts each row's values at its real positions, which by default are its first."""
    if is_real is None:
        is_real = ragged([np.ones(len(row), bool) for row in rows])
    padding = "" if rows[0].dtype == object else NO_GATE
    shape = (len(rows), max(map(len, is_real)), *rows[0].shape[1:])
    tensor = np.full(shape, padding, rows[0].dtype)
    for index, row in enumerate(rows):
        tensor[index, np.flatnonzero(is_real[index])] = row
    return tensor


def _max_size(rows: Array) -> int:
    """Returns the size of the largest row of an array, which may be ragged."""
    if rows.dtype == object and rows.ndim == 1:
        return int(max(row.size for row in rows))
    return math.prod(rows.shape[1:])
