"""Reads the real rows that an export is verified with."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch

from ...bundle.format.manifest import Manifest
from ...bundle.outputs import GATE_POSITIONS, GRAPH_OUTPUTS
from ...bundle.runtime.native.library import WITH_GATES
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.locations import Locator
from ...core.options import flag_name
from ...core.signature import INPUT
from ...core.types import Array
from ...inputs.encodings import Encoding
from ...inputs.encodings.tensor import TensorEncoding
from ...inputs.encodings.text import as_text
from ...inputs.read_options import ReadOptions
from ...inputs.readers import TABLES, data_kind, read_dataset, share_options
from ...inputs.readers.dataset import (
    ArrayRecords,
    Examples,
    NamedArrays,
    Parameters,
    TextRecords,
    named_records,
)
from ...inputs.readers.image_files import ImageFiles
from ...inputs.readers.labels import check_label_count
from ...inputs.readers.tables.records import Table
from ...inputs.readers.tags import read_labels
from ..options import MAX_ROWS, Data, InputOptions
from .tokenizer_files import TokenizerFiles
from .tokenizing import Tokenizing

OTHER_IMAGE_SHAPE = (
    "If it was trained on images of another size or colour, pass --image-size, or --shape as in "
    "3x224x224"
)


class SourceRows(NamedTuple):
    """A sample of the data, in one reading of it."""

    arrays: dict[str, Array]
    """By parameter, with all the digits that the data has."""
    encoding: Encoding
    examples: Examples
    """All that they were picked from."""
    indices: Array
    implied: InputOptions = InputOptions()
    """What the tokenizers say of the inputs, if there are any."""

    @property
    def are_image_files(self) -> bool:
        return isinstance(self.examples.records, ImageFiles)


@dataclass(frozen=True)
class DataSource:
    """Where the real rows come from, and how they are read."""

    data: Data | None
    options: ReadOptions
    tokenizing: TokenizerFiles | Tokenizing | None = None
    images: tuple[Encoding, ...] = ()
    """How image files are read, if a bundle has settled that."""

    @classmethod
    def of(
        cls,
        data: Data | None,
        reading: ReadOptions,
        options: InputOptions,
        manifest: Manifest | None = None,
    ) -> Self:
        """`manifest` is that of the bundle that the rows are for, if it exists already."""
        tokenizing: TokenizerFiles | Tokenizing | None = TokenizerFiles.read(options)
        if manifest and tokenizing:
            shapes = {each.parameter: each.shape for each in manifest.inputs}
            tokenizing = tokenizing.with_shapes(shapes)
        elif manifest:
            tokenizing = Tokenizing.of_bundle(manifest, options)
        if manifest and manifest.inputs[0].encoding.has_pixels:
            return cls(data, reading, tokenizing, images=(manifest.inputs[0].encoding,))
        return cls(data, reading, tokenizing)

    def with_test(self, test: Data | None) -> tuple[Self, Self]:
        """Returns the sources of `--data` and `--test`."""
        for_data, for_test = share_options(self.options, self.data, test)
        if data_kind(self.data) in TABLES:
            # A second table needs no --drop, since its columns are matched by name.
            for_test = replace(for_test, drop=())
        return replace(self, options=for_data), replace(self, data=test, options=for_test)

    def read_examples(
        self, model_encoding: Encoding | None, parameters: Parameters | None = None
    ) -> Examples:
        if self.data is None:
            raise InputError("the model needs real rows to be verified with; pass --data")
        if isinstance(self.data, str | os.PathLike):
            return read_dataset(self.data, self.options, model_encoding, parameters).test_or_all
        for name in self.options.given():
            if name != "text":
                raise InputError(f"{flag_name(name)} is for a file, which the data is not")
        text = as_text(model_encoding)
        if text and _is_texts(self.data):
            texts = list(map(str, cast(Sequence[str], self.data)))
            return Examples("the data", TextRecords(texts, Locator("data"), text))
        given = self.data if isinstance(self.data, Mapping) else {"x": self.data}
        return _array_examples(given, parameters or Parameters(("x",)))

    def readings(self, parameters: Parameters) -> Iterator[SourceRows]:
        """Yields a sample of rows, and an encoding learnt from them, for someone else's model.

        Image files can be read in several ways, of which the model decides. Other data has one.
        """
        if self.tokenizing:
            yield self.text_rows(self.tokenizing, parameters)
            return
        examples = self.read_examples(None, parameters)
        records = examples.records
        if not isinstance(records, ImageFiles):
            yield _sample(examples, parameters)
            return
        indices = examples.sample(MAX_ROWS)
        for encoding in self.images or records.own_encodings(indices):
            arrays = {parameters.required[0]: records.encode(encoding, indices).rows}
            yield SourceRows(arrays, encoding, examples, indices)

    def text_rows(self, given: TokenizerFiles | Tokenizing, parameters: Parameters) -> SourceRows:
        """Returns a sample of rows for a text model. The data holds texts, or their ids."""
        examples = self.read_examples(given.encoding, parameters)
        records = examples.records
        if not isinstance(records, TextRecords):
            read = _sample(examples, parameters)
            shapes = {name: array.shape[1:] for name, array in read.arrays.items()}
            tokenizing = given.with_shapes(shapes).for_parameters(list(shapes))
            encoding = tokenizing.encoding_for(next(iter(read.arrays.values())))
            implied = tokenizing.implied_options(read.arrays, from_texts=False)
            return SourceRows(read.arrays, encoding, examples, read.indices, implied)

        tokenizing = given.for_parameters([*parameters.required, *parameters.optional])
        indices = examples.sample(MAX_ROWS)
        ids = tokenizing.encode(records, indices)
        longest = int(np.argmax(list(map(len, ids))))
        longest_first = np.roll(np.arange(len(ids)), -longest)
        arrays = tokenizing.arrays(ids[longest_first], parameters)
        implied = tokenizing.implied_options(arrays, from_texts=True)
        columns = records.encoding.model_dump(include={"column", "label", "unused"})
        encoding = tokenizing.encoding.model_copy(update=columns)
        return SourceRows(arrays, encoding, examples, indices[longest_first], implied)


def _is_texts(data: Any) -> bool:
    """Returns whether data is a list, an array or a series of strings."""
    is_vector = data.ndim == 1 if hasattr(data, "ndim") else isinstance(data, Sequence)
    return is_vector and set(map(type, data)) in ({str}, {np.str_})


def _array_examples(given: Mapping[str, Any], parameters: Parameters) -> Examples:
    picked = parameters.pick(list(given), "the data")
    arrays = {parameter: _on_cpu(given[name]) for parameter, name in picked.items()}
    locator = Locator("data")
    records = named_records(arrays, locator.of_array if len(given) > 1 else lambda _: locator)
    labels = None
    tags = None
    if "y" in given and "y" not in picked.values():
        # It may be any kind of target.
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            y = np.asarray(_on_cpu(given["y"]))
            check_label_count(y.shape, len(records), "data: y")
            labels, tags = read_labels(
                y, y.shape, locator.of_array("y"), may_tag=parameters.may_tag
            )
    return Examples("the data", records, labels, tags=tags)


def _on_cpu(array: Any) -> Any:
    return array.detach().cpu() if isinstance(array, torch.Tensor) else array


def _sample(examples: Examples, parameters: Parameters) -> SourceRows:
    records = examples.records
    indices = examples.sample(MAX_ROWS)
    if isinstance(records, NamedArrays):
        indices = _fullest_first(list(records.arrays.values()), indices)
        arrays = {name: array[indices] for name, array in records.arrays.items()}
        return SourceRows(arrays, TensorEncoding(), examples, indices)
    records = examples.of_one_input
    if isinstance(records, ArrayRecords) and records.rows.dtype.kind != "f":
        indices = _fullest_first([records.rows], indices)
    if isinstance(records, Table):
        encoding: Encoding = records.learn_as_numbers(indices)
    else:
        encoding = records.learn(indices)
    # A table's encoding would round its cells to float32.
    unrounded = TensorEncoding() if encoding.has_cells else encoding
    arrays = {parameters.required[0]: records.encode(unrounded, indices).rows}
    return SourceRows(arrays, encoding, examples, indices)


def _fullest_first(arrays: list[Array], indices: Array) -> Array:
    """Puts first the row with the least padding in each array."""
    fullest = []
    for array in arrays:
        if array.ndim > 1:
            by_position = array.reshape(*array.shape[:2], -1)
            values, counts = np.unique(by_position[:, -1], return_counts=True)
            is_real = (by_position != values[counts.argmax()]).any(2)
            fullest.append(int(is_real.sum(1).argmax()))
    distinct = dict.fromkeys([*fullest, *indices.tolist()])
    return np.array(list(distinct)[:MAX_ROWS])


def trial_rows(rows: Batch) -> Batch:
    """Returns a few rows with each input's fullest, since a model may need one with no padding."""
    return rows.repeated(max(2, len(rows.arrays)))


def as_inputs(arrays: Mapping[str, Array]) -> Batch:
    """Gives arrays the names that they have in a bundle. They are given by parameter."""
    if len(arrays) == 1:
        return Batch({INPUT: next(iter(arrays.values()))})
    for name in arrays:
        if name in (*GRAPH_OUTPUTS, WITH_GATES) or name.startswith(GATE_POSITIONS):
            raise InputError(
                f'an input cannot be called "{name}", which a bundle uses itself; '
                "rename the parameter"
            )
    return Batch(dict(arrays))
