"""Picks the rows for the last check, each both as a client sends it and as the user's own code would prepare it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...bundle.format.manifest import Input, Manifest
from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import MAX_CHARACTERS_PER_TOKEN, TextEncoding
from ...inputs.readers.dataset import TextRecords
from ...inputs.readers.image_files import ImageFiles
from ..sources.source import Source
from ..sources.tokenizing import SPECIAL_TOKENS_NAME
from .answers import RawRow

ROWS = 32


def raw_rows(source: Source, manifest: Manifest, fitted: Batch) -> list[RawRow]:
    """`fitted` has the real rows at a length that the bundle takes, for data whose own length it does not."""
    inputs = _as_source_takes(manifest.inputs, source)
    read = source.read
    if read is None or fitted.shapes[0][1:] != source.rows.shapes[0][1:]:
        rows = _as_arrays(
            {source.parameters[name]: array for name, array in fitted.arrays.items()}, inputs
        )
    else:
        rows = _as_arrays(_unrounded(read.arrays, source), inputs)
    if read is None:
        return rows

    records = read.examples.records
    indices = read.indices[:ROWS]
    served = inputs[0].encoding
    if isinstance(records, TextRecords) and isinstance(served, TextEncoding):
        axis = next(axis for axis in manifest.axes if (inputs[0].name, 1) in axis.members)
        return list(_tokenized([records.texts[index] for index in indices], inputs, axis, served))
    if isinstance(records, ImageFiles) and isinstance(served, ImageEncoding):
        return [
            RawRow(records.paths[index], row.arrays)
            for index, row in zip(indices, rows, strict=True)
        ]
    if isinstance(read.encoding, TableEncoding) and isinstance(served, TableEncoding):
        names = [column.name for column in read.encoding.columns]
        if set(names) == {column.name for column in served.columns}:
            return [RawRow(_as_record(names, row.instance), row.arrays) for row in rows]
    return rows


def _as_record(names: list[str], values: Any) -> dict[str, Any]:
    """Returns a row by column. A table's cells are numbers, even where the model takes booleans."""
    cells = np.ravel(values)
    if cells.dtype == bool:
        cells = cells.astype(int)
    return dict(zip(names, cells.tolist(), strict=True))


def _as_source_takes(inputs: Sequence[Input], source: Source) -> list[Input]:
    """Gives a bundle's inputs the source's parameters and types, which differ if it was exported from a file."""
    names = [each.name for each in inputs]
    own_names = names if set(names) == source.parameters.keys() else list(source.parameters)
    return [
        each.model_copy(
            update={
                "parameter": source.parameters[name],
                "dtype": source.rows.arrays[name].dtype.name,
            }
        )
        for each, name in zip(inputs, own_names, strict=True)
    ]


def _unrounded(as_read: dict[str, Array], source: Source) -> dict[str, Array]:
    """Returns the data in the shapes and the kinds of number that the source takes.

    A bundle's floats are float32, so fractions are rounded to it. Whole numbers may be ids, and keep their digits.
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
        rows.append(RawRow(by_input if len(inputs) > 1 else by_input[inputs[0].name], row))
    return rows


def _tokenized(
    texts: list[str], inputs: list[Input], axis: SequenceAxis, encoding: TextEncoding
) -> Iterator[RawRow]:
    """The `tokenizers` library itself cuts and pads each text, and gives its fields, as it does in the user's code."""
    from tokenizers import Tokenizer

    first, *others = inputs
    tokenizer: Any = Tokenizer.from_str(encoding.tokenizer_json or "")
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    direction = (tokenizer.truncation or {}).get("direction", "right")
    tokenizer.enable_truncation(encoding.max_length, direction=direction)
    padding = tokenizer.padding or {}
    side = "left" if encoding.pads_start else "right"
    if first.pad_id is None or (axis.is_variable and encoding.pad_multiple == 1):
        tokenizer.no_padding()
    else:  # The flags and the data override the file's.
        length = None if axis.is_variable else axis.max_length
        tokenizer.enable_padding(
            **padding | {"pad_id": first.pad_id, "length": length, "direction": side}
        )

    for text in texts:
        kept = text[: encoding.max_length * MAX_CHARACTERS_PER_TOKEN]
        encoded = tokenizer.encode(kept)
        if len(encoded) < axis.min_length:
            encoded.pad(
                axis.min_length,
                direction=side,
                pad_id=first.pad_id or 0,
                pad_type_id=padding.get("pad_type_id", 0),
            )
        arrays = {
            each.parameter: np.array(_field(encoded, each), each.dtype).reshape(each.shape)
            for each in others
        }
        yield RawRow(
            kept,
            {first.parameter: np.array(encoded.ids, first.dtype).reshape(first.shape)} | arrays,
        )


def _field(encoded: Any, each: Input) -> Any:
    """Returns what the library gives for an input beside the ids."""
    if each.role == "lengths":
        return sum(encoded.attention_mask)
    if each.role == "mask":
        return [is_real != each.pad_id for is_real in encoded.attention_mask]
    if SPECIAL_TOKENS_NAME.fullmatch(each.parameter.lower()):
        return encoded.special_tokens_mask
    return encoded.type_ids
