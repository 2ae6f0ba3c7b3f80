"""Picks the last check's rows: each as a client sends it, and as the user's code prepares it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...bundle.format.manifest import Input, Manifest
from ...core.batch import Batch
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.text import MAX_CHARACTERS_PER_TOKEN, TextEncoding, as_text
from ...inputs.readers.dataset import TextRecords
from ...inputs.readers.image_files import ImageFiles
from ..sources.source import Source
from ..sources.tokenizing import SPECIAL_TOKENS_NAME
from .answers import RawRow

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
        axis = next(axis for axis in manifest.axes if (inputs[0].name, 1) in axis.members)
        texts = [records.texts[index] for index in indices]
        return list(_tokenized(texts, inputs, axis, text))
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


def _tokenized(
    texts: list[str], inputs: list[Input], axis: SequenceAxis, encoding: TextEncoding
) -> Iterator[RawRow]:
    """Has the `tokenizers` library itself cut and pad each text, as it does in the user's code."""
    from tokenizers import Tokenizer

    first, *others = inputs
    tokenizer: Any = Tokenizer.from_str(encoding.tokenizer_json or "")
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    direction = (tokenizer.truncation or {}).get("direction", "right")
    tokenizer.enable_truncation(encoding.max_length, direction=direction)

    # The flags and the data override the file's padding.
    padding = tokenizer.padding or {}
    side = "left" if encoding.pads_start else "right"
    chosen = {"pad_id": first.pad_id or 0, "direction": side}
    if first.pad_id is None or (axis.is_variable and encoding.pad_multiple == 1):
        tokenizer.no_padding()
    else:
        length = None if axis.is_variable else axis.max_length
        tokenizer.enable_padding(**padding | chosen | {"length": length})

    for text in texts:
        kept = text[: encoding.max_length * MAX_CHARACTERS_PER_TOKEN]
        encoded = tokenizer.encode(kept)
        if len(encoded) < axis.min_length:
            encoded.pad(axis.min_length, pad_type_id=padding.get("pad_type_id", 0), **chosen)
        values = [encoded.ids, *(_field(encoded, each) for each in others)]
        arrays = {
            each.parameter: np.array(own, each.dtype).reshape(each.shape)
            for each, own in zip(inputs, values, strict=True)
        }
        yield RawRow(kept, arrays)


def _field(encoded: Any, each: Input) -> Any:
    """Returns what the library gives for an input beside the ids."""
    if each.role == "lengths":
        return sum(encoded.attention_mask)
    if each.role == "mask":
        return [is_real != each.pad_id for is_real in encoded.attention_mask]
    if SPECIAL_TOKENS_NAME.fullmatch(each.parameter):
        return encoded.special_tokens_mask
    return encoded.type_ids
