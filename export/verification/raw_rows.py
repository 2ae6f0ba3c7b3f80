"""Picks the last check's rows: each as a client sends it, and as the user's code prepares it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...bundle.format.manifest import Input, Manifest
from ...core.batch import Batch
from ...core.types import Array
from ...inputs.encodings.text import as_text
from ...inputs.readers.dataset import TextRecords
from ...inputs.readers.image_files import ImageFiles
from ..sources.source import Source
from .answers import RawRow
from .raw_texts import tokenized

ROWS = 32


def raw_rows(source: Source, manifest: Manifest, fitted: Batch) -> list[RawRow]:
    """`fitted` has the real rows at a length that the bundle takes, which the data's may not be."""
    inputs = _as_source_takes(manifest.inputs, source)
    read = source.read
    arrays = {source.parameters[name]: array for name, array in fitted.arrays.items()}
    if read is None:
        return _as_arrays(arrays, inputs)
    if fitted.shapes[0][1:] == source.rows.shapes[0][1:]:
        arrays = _unrounded(read.arrays, source)
    rows = _as_arrays(arrays, inputs)

    records = read.examples.records
    indices = read.indices[:ROWS]
    served = inputs[0].encoding
    text = as_text(served)
    if isinstance(records, TextRecords) and text:
        texts = [records.texts[index] for index in indices]
        return tokenized(texts, inputs, manifest, text)
    if isinstance(records, ImageFiles) and served.has_pixels:
        paths = [records.paths[index] for index in indices]
        return [RawRow(path, row.arrays) for path, row in zip(paths, rows, strict=True)]
    names = read.encoding.value_names
    if names and set(names) == set(served.value_names):
        return [RawRow(_as_record(names, row.instance), row.arrays) for row in rows]
    return rows


def _as_record(names: Sequence[str], values: Any) -> dict[str, Any]:
    """Returns a row by column. A table's cells are numbers, even where the model takes booleans."""
    cells = np.ravel(values)
    if cells.dtype == bool:
        cells = cells.astype(int)
    return dict(zip(names, cells.tolist(), strict=True))


def _as_source_takes(inputs: Sequence[Input], source: Source) -> list[Input]:
    """Gives a bundle's inputs the source's parameters and types. A file may have had others."""
    names = [each.name for each in inputs]
    if set(names) != source.parameters.keys():
        names = list(source.parameters)
    changed = []
    for each, name in zip(inputs, names, strict=True):
        own = {"parameter": source.parameters[name], "dtype": source.rows.arrays[name].dtype.name}
        changed.append(each.model_copy(update=own))
    return changed


def _unrounded(as_read: dict[str, Array], source: Source) -> dict[str, Array]:
    """Returns the data in the shapes and the kinds of number that the source takes.

    Fractions are rounded to float32, as a bundle's are. Whole numbers may be ids, and are not.
    """
    arrays = {}
    for name, taken in source.rows.arrays.items():
        parameter = source.parameters[name]
        rows = as_read[parameter][:ROWS].reshape(-1, *taken.shape[1:])
        if taken.dtype.kind == "f":
            exact = rows.astype(np.float64)
            arrays[parameter] = np.where(exact % 1 == 0, exact, taken[:ROWS])
        else:
            arrays[parameter] = rows.astype(taken.dtype)
    return arrays


def _as_arrays(arrays: dict[str, Array], inputs: list[Input]) -> list[RawRow]:
    rows = []
    for index in range(min(ROWS, len(Batch(arrays)))):
        row = {parameter: array[index, ...] for parameter, array in arrays.items()}
        by_input = {each.name: row[each.parameter].tolist() for each in inputs}
        instance = by_input if len(inputs) > 1 else by_input[inputs[0].name]
        rows.append(RawRow(instance, row))
    return rows
