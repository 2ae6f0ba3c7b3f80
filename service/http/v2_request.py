"""The Open Inference Protocol's infer request, with the binary tensor extension."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bundle.format.manifest import OUTPUTS, POSITIONS, TOKENS, UNUSUAL
from ...core.arrays import describe, fits
from ...core.datatypes import BYTES, DATATYPE_NAMES, DATATYPES, LENGTH_BYTES
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import InputSpec
from ...core.nested_lists import MAX_NESTING, flatten, pack, to_array
from ...core.signature import INPUT, Instances, Signature
from ...core.types import Array
from ..errors import BadRequest, TooLarge
from ..inference import InferenceRequest
from .json_body import check_complexity, parse_object
from .replies import JSON_VALUE_BYTES

HEADER_LENGTH = b"inference-header-content-length"
BINARY_VALUE_BYTES = 4
TENSOR = '{"name": "input", "datatype": "FP32", "shape": [1, N], "data": [...]}'
EXAMPLE = f'{{"inputs": [{TENSOR}]}}'
UNSUPPORTED = (
    "classification",
    "shared_memory_region",
)  # Refused, since ignoring them gives a wrong reply.


@dataclass(slots=True)
class TensorRequest(InferenceRequest):
    id: str | None


def decode_request(
    body: bytes, header_length: bytes | None, signature: Signature, max_rows: int
) -> TensorRequest:
    """Raises a RequestError, and nothing else, for any body that is not a request for this model."""
    length = len(body)
    if header_length is not None:
        if not (
            header_length.isdigit() and len(header_length) < 20 and int(header_length) <= length
        ):
            raise BadRequest(
                f"Inference-Header-Content-Length must be a number up to the body's {length} bytes"
            )
        length = int(header_length)
    check_complexity(text := body[:length], signature, max_rows)
    request, check_each = parse_object(text, EXAMPLE)
    if not isinstance(identifier := request.get("id"), str | None) or (
        identifier and identifier != identifier.encode(errors="replace").decode()
    ):
        raise BadRequest(f'"id" is {quoted(identifier)}; it must be text')
    outputs, binary = _requested_outputs(request, signature), memoryview(body)[length:]
    sizes = {
        name: BINARY_VALUE_BYTES if is_binary else JSON_VALUE_BYTES
        for name, is_binary in outputs.items()
    }
    try:
        if tensor := _text_tensor(request, signature):
            texts, used = _decode_texts(tensor, binary, max_rows)
            decoded = TensorRequest(Instances(texts), len(texts), sizes, 0, identifier)
        else:
            arrays, used = {}, 0
            for name, tensor in _named_tensors(
                request, signature
            ).items():  # Their bytes follow in this order.
                arrays[name], size = _decode_tensor(
                    tensor, binary[used:], signature.specs[name], check_each
                )
                used += size
            decoded = TensorRequest(arrays, max(map(len, arrays.values())), sizes, 0, identifier)
    except InputError as error:
        raise BadRequest(str(error)) from None
    if used < len(binary):
        raise BadRequest(
            f"{len(binary) - used} bytes follow the JSON beyond what any binary_data_size accounts for"
        )
    return decoded


def _text_tensor(request: dict[str, Any], signature: Signature) -> dict[str, Any] | None:
    """Returns the one tensor of strings that a text model takes in place of its inputs, if the request has it."""
    inputs = request.get("inputs")
    if not (
        signature.text and type(inputs) is list and inputs and type(tensor := inputs[0]) is dict
    ):
        return None
    if tensor.get("datatype") != BYTES:
        return None
    names = list(
        dict.fromkeys(
            [signature.text.encoding.column, "text", INPUT, signature.inputs[0].parameter]
        )
    )
    if len(inputs) > 1 or tensor.get("name") not in names:
        raise BadRequest(
            f"texts go in one {BYTES} tensor, with no other, named one of {listed(names, 5)}"
        )
    return tensor


def _decode_texts(
    tensor: dict[str, Any], binary: memoryview, max_rows: int
) -> tuple[list[str], int]:
    """Returns the strings, and how many of the bytes that follow the JSON they took."""
    shape, size = _shape(tensor, "the texts"), _binary_size(tensor, "the texts")
    if shape[1:] not in ([], [1]):
        raise BadRequest(
            f"the texts have shape {shape}; the model takes one text a row, as [rows] or [rows, 1]"
        )
    if size is None:
        texts = flatten(tensor["data"], "data")[1]
    elif type(size) is not int or not 0 <= size <= len(binary):
        raise BadRequest(
            f"binary_data_size is {quoted(size)}, and {len(binary)} bytes follow the JSON"
        )
    else:
        texts = _unpack_strings(binary[:size], max_rows)
    if len(texts) != shape[0]:
        raise BadRequest(f"there are {len(texts)} texts, which does not fit their shape {shape}")
    for index, text in enumerate(texts):
        if type(text) is not str:
            raise BadRequest(f"data[{index}] is {quoted(text)}, which is not a string")
    return texts, size or 0


def _unpack_strings(content: memoryview, max_rows: int) -> list[str]:
    texts, end = list[str](), 0
    while end < len(content):
        if len(texts) == max_rows:
            raise TooLarge(f"the request has more rows than the limit of {max_rows}; send several")
        start = end + LENGTH_BYTES
        if (end := start + int.from_bytes(content[end:start], "little")) > len(content):
            raise BadRequest(
                f"text {len(texts)} runs past binary_data_size; each starts with its length in 4 bytes"
            )
        try:
            texts.append(str(content[start:end], "utf-8"))
        except UnicodeError:
            raise BadRequest(f"text {len(texts)} is not UTF-8") from None
    return texts


def _shape(tensor: dict[str, Any], where: str) -> list[int]:
    shape = tensor.get("shape")
    if (
        type(shape) is not list
        or not 0 < len(shape) <= MAX_NESTING
        or any(type(n) is not int or not 0 < n < 2**32 for n in shape)
    ):
        raise BadRequest(f"the shape of {where} must be an array of whole numbers above 0")
    return shape


def _binary_size(tensor: dict[str, Any], where: str) -> Any:
    """Returns the tensor's `binary_data_size`, or None if it has an array of `data` instead."""
    size = _parameters(tensor, where).get("binary_data_size")
    if size is None and type(tensor.get("data")) is not list:
        raise BadRequest(f'{where} needs "data", an array, or parameters.binary_data_size')
    if size is not None and "data" in tensor:
        raise BadRequest(f'{where} has both "data" and binary_data_size; send one')
    return size


def _named_tensors(request: dict[str, Any], signature: Signature) -> dict[str, dict[str, Any]]:
    """Returns the request's tensors by name, having checked that they are exactly the model's inputs."""
    inputs, names = request.get("inputs"), list(signature.specs)
    if type(inputs) is not list or not inputs or any(type(tensor) is not dict for tensor in inputs):
        raise BadRequest(
            f'"inputs" must hold exactly one tensor for each of {listed(names, 20)}, as in {TENSOR}'
        )
    tensors = {}
    for tensor in inputs:
        if (name := signature.input_name(tensor.get("name"))) not in names:
            raise BadRequest(
                f"an input is named {quoted(name)}; the model takes {listed(names, 20)}"
            )
        if name in tensors:
            raise BadRequest(f'"inputs" must hold exactly one tensor named "{name}"')
        tensors[name] = tensor
    if missing := [name for name in names if name not in tensors]:
        raise BadRequest(
            f'"inputs" has no tensor named {listed(missing, 20)}; the model takes {listed(names, 20)}'
        )
    return tensors


def _decode_tensor(
    tensor: dict[str, Any], binary: memoryview, spec: InputSpec, check_each: bool
) -> tuple[Array, int]:
    """Returns the tensor's rows, and how many of the bytes that follow the JSON it took."""
    where = "the input" if spec.name == INPUT else f'input "{spec.name}"'
    if (
        type(datatype := tensor.get("datatype")) is not str
        or datatype not in DATATYPES
        or (datatype == "BOOL" and not spec.takes_booleans)
    ):
        raise BadRequest(
            f"{where} has the datatype {quoted(datatype)}; use {DATATYPE_NAMES[spec.dtype]}, or another type of number"
        )
    given = _shape(tensor, where)
    if not spec.is_variable and (
        not fits(tuple(given[1:]), spec.shape) or (spec.shape and len(given) < 2)
    ):
        raise BadRequest(
            f"{where} has shape {given}; the model takes rows of {describe(spec.shape)} values, batch first"
        )
    count, size = math.prod(given), _binary_size(tensor, where)

    if size is None:
        nesting, values = flatten(tensor["data"], "data")
        if len(values) != count or (
            not fits(nesting, tuple(given)) and nesting != (given[0], count // given[0])
        ):
            raise BadRequest(
                f"the data of {where} has shape {list(nesting)}, which does not fit its shape {given}"
            )
        if spec.dtype != "float32" or spec.takes_booleans:
            return to_array(values, tuple(given), spec.name, booleans=spec.takes_booleans).reshape(
                given
            ), 0
        return np.frombuffer(
            pack(values, tuple(given), spec.name, check_each=check_each), "<f4"
        ).reshape(given), 0

    dtype = DATATYPES[datatype]
    if not size == (needed := count * dtype.itemsize) <= len(binary):
        raise BadRequest(
            f"shape {given} of {datatype} takes {needed} bytes, binary_data_size is {quoted(size)}, "
            f"and {len(binary)} bytes follow the JSON for {where}"
        )
    # Bytes stand for booleans, so that one that is neither 0 nor 1 is refused. The JSON may leave them unaligned.
    return np.frombuffer(binary, np.uint8 if datatype == "BOOL" else dtype, count).reshape(
        given
    ).copy(), needed


def _requested_outputs(request: dict[str, Any], signature: Signature) -> dict[str, bool]:
    """Returns the outputs that are asked for, in order, and whether each is to be binary."""
    all_binary = _parameters(request, "the request").get("binary_data_output") is True
    if (asked := request.get("outputs")) in (None, []):
        return dict.fromkeys(OUTPUTS, all_binary)
    if type(asked) is not list or any(type(output) is not dict for output in asked):
        raise BadRequest('"outputs" must be an array of objects, as in [{"name": "gates"}]')
    outputs, names = {}, (*OUTPUTS, POSITIONS, UNUSUAL, *[TOKENS] * bool(signature.text))
    for output in asked:
        if (name := output.get("name")) not in names:
            raise BadRequest(f"there is no output {quoted(name)}; the model has {', '.join(names)}")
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
