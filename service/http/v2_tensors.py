"""The Open Inference Protocol's infer request and reply, with the binary tensor extension."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bundle.format.manifest import OUTPUTS
from ...core.arrays import describe, fits
from ...core.errors import InputError, quoted
from ...core.nested_lists import MAX_NESTING, flatten, pack
from ...core.signature import InputSpec, Signature
from ...core.types import Array
from ..batcher import Outputs
from ..errors import BadRequest
from ..inference import InferenceRequest
from ..repository import ModelVersion
from .json_body import check_complexity, parse_object
from .replies import JSON_HEADER, JSON_VALUE_BYTES, Reply, array_items, dumps

HEADER_LENGTH = b"inference-header-content-length"
BINARY_VALUE_BYTES = 4
EXAMPLE = '{"inputs": [{"name": "input", "datatype": "FP32", "shape": [1, N], "data": [...]}]}'
DATATYPES = {f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)} | {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind in (("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
}
UNSUPPORTED = ("classification", "shared_memory_region")  # Refused, since ignoring them gives a wrong reply.


@dataclass(slots=True)
class TensorRequest(InferenceRequest):
    id: str | None


def decode_request(body: bytes, header_length: bytes | None, signature: Signature, max_rows: int) -> TensorRequest:
    """Raises a RequestError, and nothing else, for any body that is not a request for this model."""
    length = len(body)
    if header_length is not None:
        if not (header_length.isdigit() and len(header_length) < 20 and int(header_length) <= length):
            raise BadRequest(f"Inference-Header-Content-Length must be a number up to the body's {length} bytes")
        length = int(header_length)
    check_complexity(text := body[:length], signature, max_rows)
    request, check_each = parse_object(text, EXAMPLE)
    if not isinstance(identifier := request.get("id"), str | None) or (
        identifier and identifier != identifier.encode(errors="replace").decode()
    ):
        raise BadRequest(f'"id" is {quoted(identifier)}; it must be text')
    inputs = request.get("inputs")
    if type(inputs) is not list or len(inputs) != 1 or type(inputs[0]) is not dict:
        raise BadRequest(f'"inputs" must hold exactly one tensor; send {EXAMPLE}')
    outputs = _requested_outputs(request)
    try:
        rows = _decode_tensor(inputs[0], memoryview(body)[length:], signature.input, check_each)
    except InputError as error:
        raise BadRequest(str(error)) from None
    sizes = {name: BINARY_VALUE_BYTES if is_binary else JSON_VALUE_BYTES for name, is_binary in outputs.items()}
    return TensorRequest({signature.input.name: rows}, len(rows), sizes, 0, identifier)


def _decode_tensor(tensor: dict[str, Any], binary: memoryview, spec: InputSpec, check_each: bool) -> Array:
    if (name := tensor.get("name")) != spec.name:
        raise BadRequest(f'the input is named {quoted(name)}; the model\'s is "{spec.name}"')
    if type(datatype := tensor.get("datatype")) is not str or datatype not in DATATYPES:
        raise BadRequest(f"the input's datatype is {quoted(datatype)}; use FP32, or another type of number")
    given = tensor.get("shape")
    if (
        type(given) is not list
        or len(given) > MAX_NESTING
        or any(type(n) is not int or not 0 < n < 2**32 for n in given)
    ):
        raise BadRequest("the input's shape must be an array of whole numbers above 0")
    if not fits(tuple(given[1:]), shape := spec.shape) or len(given) < 2:
        raise BadRequest(f"the input's shape is {given}; the model takes rows of {describe(shape)} values, batch first")
    count, size = math.prod(given), _parameters(tensor, "the input").get("binary_data_size")

    if size is None:
        if binary:
            raise BadRequest(f"{len(binary)} bytes follow the JSON, and the input has no binary_data_size")
        if type(data := tensor.get("data")) is not list:
            raise BadRequest('the input needs "data", an array, or parameters.binary_data_size')
        nesting, values = flatten(data, "data")
        if len(values) != count or (not fits(nesting, tuple(given)) and nesting != (given[0], count // given[0])):
            raise BadRequest(f"the input's data has shape {list(nesting)}, which does not fit its shape {given}")
        return np.frombuffer(pack(values, tuple(given), name, check_each=check_each), "<f4").reshape(given)

    dtype = DATATYPES[datatype]
    if "data" in tensor:
        raise BadRequest('the input has both "data" and binary_data_size; send one')
    if not size == len(binary) == count * dtype.itemsize:
        raise BadRequest(
            f"shape {given} of {datatype} takes {count * dtype.itemsize} bytes, binary_data_size is {quoted(size)}, "
            f"and {len(binary)} bytes follow the JSON"
        )
    return np.frombuffer(binary, dtype).reshape(given).copy()  # The JSON before it may leave it unaligned.


def _requested_outputs(request: dict[str, Any]) -> dict[str, bool]:
    """Returns the outputs that are asked for, in order, and whether each is to be binary."""
    all_binary = _parameters(request, "the request").get("binary_data_output") is True
    if (listed := request.get("outputs")) in (None, []):
        return dict.fromkeys(OUTPUTS, all_binary)
    if type(listed) is not list or any(type(output) is not dict for output in listed):
        raise BadRequest('"outputs" must be an array of objects, as in [{"name": "gates"}]')
    outputs = {}
    for output in listed:
        if (name := output.get("name")) not in OUTPUTS:
            raise BadRequest(f"there is no output {quoted(name)}; the model has {', '.join(OUTPUTS)}")
        outputs[name] = _parameters(output, f"output {name}").get("binary_data", all_binary) is True
    return outputs


def _parameters(owner: dict[str, Any], where: str) -> dict[str, Any]:
    if (parameters := owner.get("parameters")) is None:
        return {}
    if type(parameters) is not dict:
        raise BadRequest(f"the parameters of {where} must be an object")
    for name in UNSUPPORTED:
        if parameters.get(name):
            raise BadRequest(f"{where} asks for {name}, which is not supported")
    return parameters


async def encode_reply(model: ModelVersion, request: TensorRequest, outputs: Outputs, warnings: Sequence[str]) -> Reply:
    head: dict[str, Any] = {"model_name": model.name, "model_version": model.version}
    if request.id is not None:
        head["id"] = request.id
    if warnings:
        head["parameters"] = {"warning": "; ".join(warnings)}
    text, tensors = [dumps(head)[:-1], b',"outputs":['], []
    for index, (name, value_bytes) in enumerate(request.outputs.items()):
        result = outputs[name]
        text += [b"," if index else b"", dumps({"name": name, "datatype": "FP32", "shape": result.shape})[:-1]]
        if value_bytes == BINARY_VALUE_BYTES:
            tensors.append(result.astype("<f4", copy=False).tobytes())
            text.append(b',"parameters":{"binary_data_size":%d}}' % result.nbytes)
        else:  # With no "parameters" at all, or Triton's C++ client demands a binary_data_size in it.
            text += [b',"data":[', *await array_items(result.size, 1, result.ravel().__getitem__), b"]}"]
    text.append(b"]}")
    if not tensors:
        return Reply(text, [JSON_HEADER])
    headers = [(b"content-type", b"application/octet-stream"), (HEADER_LENGTH, b"%d" % sum(map(len, text)))]
    return Reply(text + tensors, headers)
