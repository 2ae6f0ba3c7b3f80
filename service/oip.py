"""The Open Inference Protocol's datatypes, tensors and metadata, whatever carries them."""

import math
import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version as installed_version
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ..bundle.outputs import (
    CONFIDENCE,
    GRAPH_OUTPUTS,
    LABEL,
    LABELS,
    OUTPUTS,
    TAGGER_OUTPUTS,
    TOKENS,
    outputs_of,
    row_shape,
)
from ..bundle.ranking import best_first
from ..bundle.selection import ModelOutputs
from ..core.arrays import describe, fits
from ..core.encoding import TableColumns
from ..core.errors import listed, quoted
from ..core.input_spec import InputSpec
from ..core.signature import INPUT, Signature
from ..core.types import Array
from ..inputs.encodings.text import USUAL_COLUMN
from .errors import BadRequest
from .loader import ModelVersion
from .repository import Repository

PLATFORM = "onnxruntime_onnx"
BYTES = "BYTES"
LENGTH_BYTES = 4
"""In binary, each string starts with its length."""
NUMPY_NAMES = {
    "BOOL": "bool",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "INT8": "int8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "UINT8": "uint8",
    "UINT16": "uint16",
    "UINT32": "uint32",
    "UINT64": "uint64",
}
DATATYPES = {dtype: datatype for datatype, dtype in NUMPY_NAMES.items()} | {"str": BYTES}
"""The protocol's name for the `dtype` of an input or an output."""
DEFAULT_OUTPUTS = (*GRAPH_OUTPUTS, LABEL, CONFIDENCE)
"""For a request that names none. Clients may read them by position, so a new one goes last."""
TAGGER_DEFAULT_OUTPUTS = (*GRAPH_OUTPUTS, LABELS, CONFIDENCE, TOKENS)
STOCK_INPUT_NAME = re.compile(r"input[-_]*[0-9]*", re.IGNORECASE)
"""What clients call a tensor that they have no name for."""


def is_lone_input(name: str, signature: Signature) -> bool:
    """Returns whether a request's only tensor is named as all of a model's input."""
    if name == signature.inputs[0].parameter or STOCK_INPUT_NAME.fullmatch(name):
        return True
    return signature.encoding.has_tokens and name in (USUAL_COLUMN, text_input(signature))


def text_input(signature: Signature) -> str:
    """Returns the name of a text model's tensor of strings."""
    return columns_of(signature).inputs[0] or USUAL_COLUMN


def columns_of(signature: Signature) -> TableColumns:
    columns = signature.encoding.table_columns
    assert columns, "a table or a text has its columns"
    return columns


def input_names(given: list[str], signature: Signature) -> list[str]:
    """Returns the inputs that a request's tensors are named for, which must be each one once."""
    if len(given) == len(signature.inputs) == 1 and STOCK_INPUT_NAME.fullmatch(given[0]):
        return list(signature.specs)
    names = []
    for name in map(signature.input_name, given):
        if name not in signature.specs:
            raise BadRequest(f"an input is named {quoted(name)}; {_takes(signature)}")
        if name in names:
            raise BadRequest(f'"inputs" must hold exactly one tensor named "{name}"')
        names.append(name)
    if len(names) < len(signature.specs):
        missing = listed([name for name in signature.specs if name not in names], 20)
        raise BadRequest(f'"inputs" has no tensor named {missing}; {_takes(signature)}')
    return names


def _takes(signature: Signature) -> str:
    takes = f"the model takes {listed(list(signature.specs), 20)}"
    if signature.encoding.has_tokens:
        return f"{takes} as ids, or {quoted(text_input(signature))} as {BYTES}"
    if signature.encoding.has_cells:
        return f"{takes}, or a tensor for each column"
    return takes


def describe_input(name: str) -> str:
    return "the input" if name == INPUT else f"input {quoted(name)}"


def check_datatype(datatype: str, spec: InputSpec) -> None:
    if datatype == BYTES or (datatype == "BOOL" and not spec.takes_booleans):
        raise BadRequest(
            f"{describe_input(spec.name)} has the datatype {quoted(datatype)}; "
            f"use {DATATYPES[spec.dtype]}, or another type of number"
        )


def check_shape(shape: list[int], spec: InputSpec) -> None:
    """Checks the shape of an input that has a fixed one. Encoding checks any other."""
    has_rows = len(shape) > 1 or not spec.shape
    if not (spec.is_variable or (has_rows and fits(tuple(shape[1:]), spec.shape))):
        raise BadRequest(
            f"{describe_input(spec.name)} has shape {shape}; "
            f"the model takes rows of {describe(spec.shape)} values, batch first"
        )


def binary_size(datatype: str, shape: list[int]) -> int:
    return math.prod(shape) * np.dtype(NUMPY_NAMES[datatype]).itemsize


def unpack_numbers(content: memoryview, datatype: str, shape: list[int]) -> Array:
    """Returns a copy of the tensor that `content` starts with, since that may be unaligned."""
    if datatype == "BOOL":  # As bytes, so that one that is neither 0 nor 1 is refused.
        datatype = "UINT8"
    dtype = np.dtype(NUMPY_NAMES[datatype]).newbyteorder("<")
    return np.frombuffer(content, dtype, math.prod(shape)).reshape(shape).copy()


def pack_numbers(tensor: Array) -> bytes:
    return tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).tobytes()


def unpack_strings(content: memoryview, count: int, where: str) -> list[bytes]:
    """Returns the strings of a BYTES tensor, which must have `count` of them."""
    strings: list[bytes] = []
    end = 0
    while end < len(content) and len(strings) < count:
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(content[end:start], "little")
        if end > len(content):
            raise BadRequest(
                f"string {len(strings)} of {where} runs past binary_data_size; "
                "each starts with its length in 4 bytes"
            )
        strings.append(bytes(content[start:end]))
    if len(strings) < count or end < len(content):
        found = len(strings) if len(strings) < count else "more"
        raise BadRequest(f"the shape of {where} takes {count} strings, and it has {found}")
    return strings


def pack_strings(strings: Iterable[str]) -> bytes:
    encoded = map(str.encode, strings)
    return b"".join([len(each).to_bytes(LENGTH_BYTES, "little") + each for each in encoded])


def classify(scores: Array, ranks: int, labels: Array) -> Array:
    """Returns the classification extension's `score:index:label` for each row's best classes."""
    indices = best_first(scores, ranks)
    best = np.take_along_axis(scores, indices, axis=1)
    pairs = zip(best.ravel().astype(str).tolist(), indices.ravel().tolist(), strict=True)
    strings = [f"{score}:{index}:{labels[index]}" for score, index in pairs]
    return np.array(strings, object).reshape(indices.shape)


def default_outputs(model: ModelOutputs) -> Iterable[str]:
    if model.manifest.is_tagger:
        return [name for name in TAGGER_DEFAULT_OUTPUTS if model.has(model.table[name])]
    return DEFAULT_OUTPUTS


@cache
def output_names(*, is_tagger: bool) -> tuple[str, ...]:
    """Returns all that a model of this kind may have, with the default ones first."""
    first = TAGGER_DEFAULT_OUTPUTS if is_tagger else DEFAULT_OUTPUTS
    outputs = outputs_of("v2", TAGGER_OUTPUTS if is_tagger else OUTPUTS)
    return tuple(dict.fromkeys([*first, *[output.name for output in outputs]]))


def _names_of(model: ModelOutputs) -> list[str]:
    names = output_names(is_tagger=model.manifest.is_tagger)
    return [name for name in names if model.has(model.table[name])]


def check_output_name(name: Any, model: ModelOutputs) -> None:
    """Refuses a name that no such model has. Selecting says why this one lacks any other."""
    if name not in output_names(is_tagger=model.manifest.is_tagger):
        names = ", ".join(_names_of(model))
        raise BadRequest(f"there is no output {quoted(name)}; the model has {names}")


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: str = "FP32"
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str = "TYPE_FP32"
    dims: list[int]


class ModelConfig(BaseModel):
    name: str
    platform: str
    backend: str
    max_batch_size: int
    input: list[TensorConfig]
    output: list[TensorConfig]


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY", "UNAVAILABLE"]
    reason: str


def server_metadata() -> ServerMetadata:
    return ServerMetadata(
        name="highwaynet",
        version=installed_version("highwaynet"),
        extensions=["binary_tensor_data", "classification", "model_configuration"],
    )


def repository_index(repository: Repository, *, only_ready: bool) -> list[IndexEntry]:
    entries = []
    for name, model in repository.models.items():
        for version in model.loaded:
            entries.append(IndexEntry(name=name, version=version, state="READY", reason=""))
        for version, reason in repository.refusal_reasons(model).items():
            if not only_ready and version not in model.loaded:
                entry = IndexEntry(name=name, version=version, state="UNAVAILABLE", reason=reason)
                entries.append(entry)
    return entries


def model_metadata(model: ModelVersion, repository: Repository) -> ModelMetadata:
    newest_first = list(repository.model(model.name).loaded)
    return ModelMetadata(
        name=model.name,
        versions=newest_first[::-1],
        platform=PLATFORM,
        inputs=input_metadata(model.signature),
        outputs=_outputs(model),
    )


def model_config(model: ModelVersion, max_rows: int) -> ModelConfig:
    return ModelConfig(
        name=model.name,
        platform=PLATFORM,
        backend="onnxruntime",
        max_batch_size=max_rows,
        input=list(map(_tensor_config, input_metadata(model.signature))),
        output=list(map(_tensor_config, _outputs(model))),
    )


def input_metadata(signature: Signature) -> list[TensorMetadata]:
    """Returns what a client holds: texts, a table's columns, or else the model's own arrays."""
    encoding = signature.encoding
    if encoding.has_tokens:
        return [TensorMetadata(name=text_input(signature), datatype=BYTES, shape=[-1, 1])]
    columns = encoding.table_columns
    if columns and encoding.has_cells and not _is_a_matrix(columns, encoding.value_names):
        number = "FP32" if signature.inputs[0].dtype == "float32" else "INT64"
        return [
            TensorMetadata(
                name=name, datatype=BYTES if name in columns.categorical else number, shape=[-1, 1]
            )
            for name in columns.inputs
        ]
    return [
        TensorMetadata(name=spec.name, datatype=DATATYPES[spec.dtype], shape=[-1, *spec.shape])
        for spec in signature.inputs
    ]


def _is_a_matrix(columns: TableColumns, value_names: tuple[str, ...]) -> bool:
    """Returns whether a table has no header, and its cells are the model's own numbers."""
    is_encoded = columns.categorical or len(value_names) != len(columns.inputs)
    return columns.are_numbered and not is_encoded


def _outputs(model: ModelVersion) -> list[TensorMetadata]:
    tensors = []
    for name in _names_of(model.engine.outputs):
        output = model.engine.outputs.table[name]
        shape = [-1, *(row_shape(output, model.manifest) or [1])]
        tensors.append(TensorMetadata(name=name, datatype=DATATYPES[output.dtype], shape=shape))
    return tensors


def _tensor_config(tensor: TensorMetadata) -> TensorConfig:
    datatype = tensor.datatype.replace(BYTES, "STRING")
    return TensorConfig(
        name=tensor.name, data_type=f"TYPE_{datatype}", dims=tensor.shape[1:] or [1]
    )
