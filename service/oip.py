"""The Open Inference Protocol's datatypes, tensors and metadata, whatever carries them."""

import math
from collections.abc import Iterable
from importlib.metadata import version as installed_version
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from ..bundle.outputs import ModelOutputs, outputs_of, row_shape
from ..core.arrays import describe, fits
from ..core.errors import listed, quoted
from ..core.input_spec import InputSpec
from ..core.signature import INPUT, Signature
from ..core.types import Array
from .errors import BadRequest, TooLarge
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
OUTPUT_NAMES = tuple(output.name for output in outputs_of("v2"))


def input_names(given: list[Any], signature: Signature) -> list[str]:
    """Returns the inputs that a request's tensors are named for, which must be each one once."""
    names = []
    for name in map(signature.input_name, given):
        if type(name) is not str or name not in signature.specs:
            raise BadRequest(f"an input is named {quoted(name)}; {_takes(signature)}")
        if name in names:
            raise BadRequest(f'"inputs" must hold exactly one tensor named "{name}"')
        names.append(name)
    if len(names) < len(signature.specs):
        missing = listed([name for name in signature.specs if name not in names], 20)
        raise BadRequest(f'"inputs" has no tensor named {missing}; {_takes(signature)}')
    return names


def _takes(signature: Signature) -> str:
    return f"the model takes {listed(list(signature.specs), 20)}"


def describe_input(spec: InputSpec) -> str:
    return "the input" if spec.name == INPUT else f'input "{spec.name}"'


def check_datatype(datatype: Any, spec: InputSpec) -> None:
    is_known = type(datatype) is str and datatype in NUMPY_NAMES
    if not is_known or (datatype == "BOOL" and not spec.takes_booleans):
        raise BadRequest(
            f"{describe_input(spec)} has the datatype {quoted(datatype)}; "
            f"use {DATATYPES[spec.dtype]}, or another type of number"
        )


def check_shape(shape: list[int], spec: InputSpec) -> None:
    """Checks the shape of an input that has a fixed one. Encoding checks any other."""
    has_rows = len(shape) > 1 or not spec.shape
    if not (spec.is_variable or (has_rows and fits(tuple(shape[1:]), spec.shape))):
        raise BadRequest(
            f"{describe_input(spec)} has shape {shape}; "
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


def unpack_strings(content: memoryview, max_rows: int) -> list[str]:
    texts: list[str] = []
    end = 0
    while end < len(content):
        if len(texts) == max_rows:
            raise TooLarge(f"the request has more rows than the limit of {max_rows}; send several")
        start = end + LENGTH_BYTES
        end = start + int.from_bytes(content[end:start], "little")
        if end > len(content):
            raise BadRequest(
                f"text {len(texts)} runs past binary_data_size; "
                "each starts with its length in 4 bytes"
            )
        try:
            texts.append(str(content[start:end], "utf-8"))
        except UnicodeError:
            raise BadRequest(f"text {len(texts)} is not UTF-8") from None
    return texts


def pack_strings(strings: Iterable[str]) -> bytes:
    encoded = map(str.encode, strings)
    return b"".join([len(each).to_bytes(LENGTH_BYTES, "little") + each for each in encoded])


def check_output_name(name: Any, outputs: ModelOutputs) -> None:
    """Refuses a name that is no model's output. Selecting says why a model lacks any other."""
    if name not in OUTPUT_NAMES:
        names = [output.name for output in outputs_of("v2") if outputs.has(output)]
        raise BadRequest(f"there is no output {quoted(name)}; the model has {', '.join(names)}")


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
        extensions=["binary_tensor_data", "model_configuration"],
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
        inputs=_inputs(model),
        outputs=_outputs(model),
    )


def model_config(model: ModelVersion, max_rows: int) -> ModelConfig:
    return ModelConfig(
        name=model.name,
        platform=PLATFORM,
        backend="onnxruntime",
        max_batch_size=max_rows,
        input=list(map(_tensor_config, _inputs(model))),
        output=list(map(_tensor_config, _outputs(model))),
    )


def _inputs(model: ModelVersion) -> list[TensorMetadata]:
    return [
        TensorMetadata(name=spec.name, datatype=DATATYPES[spec.dtype], shape=[-1, *spec.shape])
        for spec in model.signature.inputs
    ]


def _outputs(model: ModelVersion) -> list[TensorMetadata]:
    tensors = []
    for output in outputs_of("v2"):
        if model.engine.outputs.has(output):
            shape = [-1, *(row_shape(output, model.manifest) or [1])]
            datatype = DATATYPES[output.dtype]
            tensors.append(TensorMetadata(name=output.name, datatype=datatype, shape=shape))
    return tensors


def _tensor_config(tensor: TensorMetadata) -> TensorConfig:
    datatype = tensor.datatype.replace(BYTES, "STRING")
    return TensorConfig(
        name=tensor.name, data_type=f"TYPE_{datatype}", dims=tensor.shape[1:] or [1]
    )
