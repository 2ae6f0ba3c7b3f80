"""The body of an Open Inference Protocol request: JSON, which binary tensors may follow."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bundle.outputs import GATES, GRAPH_OUTPUTS, ModelOutputs
from ...core.arrays import fits
from ...core.encoding import Instances
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import InputSpec
from ...core.locations import Locator
from ...core.nested_lists import MAX_NESTING, flatten, pack, to_array
from ...core.signature import INPUT, Signature
from ...core.types import Array, Shape
from .. import oip
from ..admission import Ticket
from ..errors import BadRequest
from ..request import InferenceRequest
from .json_body import check_complexity, parse_object
from .replies import JSON_VALUE_BYTES
from .request import RequestContext

HEADER_LENGTH = b"inference-header-content-length"
MAX_LENGTH_DIGITS = 19
WINDOW_BITS = {b"gzip": 31, b"deflate": 15}
"""The encodings of a reply, with the number that zlib knows each by."""
VALUE_BYTES = {True: 4, False: JSON_VALUE_BYTES}
"""Of a number in the reply, by whether it is binary."""
TENSOR = '{"name": "input", "datatype": "FP32", "shape": [1, N], "data": [...]}'
EXAMPLE = f'{{"inputs": [{TENSOR}]}}'
UNSUPPORTED = ("classification", "shared_memory_region")
"""Parameters that are refused, since ignoring them gives a wrong reply."""
SURROGATE = re.compile("[\ud800-\udfff]")
DATA = Locator("data")

Json = dict[str, Any]


@dataclass(eq=False, slots=True)
class TensorRequest(InferenceRequest):
    id: str | None
    is_binary: dict[str, bool]
    """For each output, in the order of the request."""
    compression: bytes | None
    """Of the reply."""


def wanted_compression(context: RequestContext) -> bytes | None:
    """A list of encodings is only a library's default. A client that names just one wants it."""
    encoding = context.headers.get(b"accept-encoding")
    return encoding if encoding in WINDOW_BITS else None


async def decode_request(
    outputs: ModelOutputs, body: bytes, context: RequestContext, ticket: Ticket
) -> TensorRequest:
    """Raises a RequestError, and nothing else, for a body that is not a request for this model."""
    signature = outputs.signature
    max_rows = ticket.settings.max_rows
    length = _json_length(context.headers.get(HEADER_LENGTH), len(body))
    text = body[:length]
    binary = memoryview(body)[length:]
    check_complexity(text, signature, max_rows)
    request, check_each = parse_object(text, EXAMPLE)
    identifier = request.get("id")
    if identifier is not None and (type(identifier) is not str or SURROGATE.search(identifier)):
        raise BadRequest(f'"id" is {quoted(identifier)}; it must be text')
    is_binary = _requested_outputs(request, outputs)
    tensors = request.get("inputs")
    if type(tensors) is not list or set(map(type, tensors)) != {dict}:
        names = listed(list(signature.specs), 20)
        raise BadRequest(
            f'"inputs" must hold exactly one tensor for each of {names}, as in {TENSOR}'
        )

    data: Instances | dict[str, Array]
    try:
        selection = outputs.select(is_binary)
        if signature.encoding.has_tokens and tensors[0].get("datatype") == oip.BYTES:
            texts, unused = _decode_texts(tensors, binary, signature, max_rows)
            data = Instances(texts)
            rows = len(texts)
        else:
            data, unused = _decode_tensors(tensors, binary, signature, check_each)
            rows = max(map(len, data.values()))
    except InputError as error:
        raise BadRequest(str(error)) from None
    if unused:
        raise BadRequest(
            f"{len(unused)} bytes follow the JSON beyond what any binary_data_size accounts for"
        )
    row_bytes = 0
    for name, width in selection.widths.items():
        row_bytes += width * VALUE_BYTES[is_binary[name]]
    position_sizes = [
        VALUE_BYTES[is_binary[output.name]]
        for output in selection.with_positions
        if output.dtype != "str"
    ]
    return TensorRequest(
        data=data,
        rows=rows,
        selection=selection,
        reply_row_bytes=row_bytes,
        position_bytes=max(position_sizes, default=0),
        warnings=(),
        id=identifier,
        is_binary=is_binary,
        compression=wanted_compression(context),
    )


def _json_length(header: bytes | None, body_length: int) -> int:
    if header is None:
        return body_length
    if header.isdigit() and len(header) <= MAX_LENGTH_DIGITS and int(header) <= body_length:
        return int(header)
    raise BadRequest(
        f"Inference-Header-Content-Length must be a number up to the body's {body_length} bytes"
    )


def _requested_outputs(request: Json, model: ModelOutputs) -> dict[str, bool]:
    """Returns the outputs that are asked for, in order, and whether each is to be binary."""
    all_binary = _parameters(request, "the request").get("binary_data_output") is True
    asked = request.get("outputs")
    if asked in (None, []):
        return dict.fromkeys(GRAPH_OUTPUTS, all_binary)
    if type(asked) is not list or set(map(type, asked)) != {dict}:
        raise BadRequest(f'"outputs" must be an array of objects, as in [{{"name": "{GATES}"}}]')
    outputs = {}
    for output in asked:
        name = output.get("name")
        oip.check_output_name(name, model)
        is_binary = _parameters(output, f"output {name}").get("binary_data", all_binary)
        outputs[name] = is_binary is True
    return outputs


def _decode_texts(
    tensors: list[Json], binary: memoryview, signature: Signature, max_rows: int
) -> tuple[list[str], memoryview]:
    """Returns the strings that stand in for a text model's inputs, and the bytes after them."""
    columns = signature.encoding.table_columns
    assert columns, "a text has its column"
    names = [*columns.inputs, "text", INPUT, signature.inputs[0].parameter]
    tensor = tensors[0]
    if len(tensors) > 1 or tensor.get("name") not in names:
        choices = listed(list(dict.fromkeys(names)), 5)
        raise BadRequest(f"texts go in one BYTES tensor, with no other, named one of {choices}")
    shape = _shape(tensor, "the texts")
    size = _binary_size(tensor, "the texts")
    if shape[1:] not in ([], [1]):
        raise BadRequest(
            f"the texts have shape {shape}; the model takes one text a row, as [rows] or [rows, 1]"
        )
    if size is None:
        _, texts = flatten(tensor["data"], DATA)
    elif type(size) is int and 0 <= size <= len(binary):
        texts = oip.unpack_strings(binary[:size], max_rows)
    else:
        raise BadRequest(
            f"binary_data_size is {quoted(size)}, and {len(binary)} bytes follow the JSON"
        )
    if len(texts) != shape[0]:
        raise BadRequest(f"there are {len(texts)} texts, which does not fit their shape {shape}")
    for index, text in enumerate(texts):
        if type(text) is not str:
            raise BadRequest(f"data[{index}] is {quoted(text)}, which is not a string")
    return texts, binary[size or 0 :]


def _decode_tensors(
    tensors: list[Json], binary: memoryview, signature: Signature, check_each: bool
) -> tuple[dict[str, Array], memoryview]:
    """Returns each input's rows, and the bytes after them. Binary tensors follow in their order."""
    names = oip.input_names([tensor.get("name") for tensor in tensors], signature)
    arrays = {}
    for name, tensor in zip(names, tensors, strict=True):
        spec = signature.specs[name]
        where = oip.describe_input(spec)
        datatype: Any = tensor.get("datatype")
        oip.check_datatype(datatype, spec)
        shape = _shape(tensor, where)
        oip.check_shape(shape, spec)
        size = _binary_size(tensor, where)
        if size is None:
            arrays[name] = _json_rows(tensor["data"], tuple(shape), spec, check_each)
            continue
        needed = oip.binary_size(datatype, shape)
        if size != needed or needed > len(binary):
            raise BadRequest(
                f"shape {shape} of {datatype} takes {needed} bytes, binary_data_size is "
                f"{quoted(size)}, and {len(binary)} bytes follow the JSON for {where}"
            )
        arrays[name] = oip.unpack_numbers(binary, datatype, shape)
        binary = binary[needed:]
    return arrays, binary


def _json_rows(data: list[Any], shape: Shape, spec: InputSpec, check_each: bool) -> Array:
    """The data may be flat, nested in its shape, or an array of flat rows."""
    nesting, values = flatten(data, DATA)
    flat_rows = (shape[0], math.prod(shape[1:]))
    if len(values) != math.prod(shape) or not (fits(nesting, shape) or nesting == flat_rows):
        raise BadRequest(
            f"the data of {oip.describe_input(spec)} has shape {list(nesting)}, "
            f"which does not fit its shape {list(shape)}"
        )
    locator = Locator(spec.name)
    if spec.dtype != "float32" or spec.takes_booleans:
        return to_array(values, shape, locator, booleans=spec.takes_booleans).reshape(shape)
    packed = pack(values, shape, locator, check_each=check_each)
    return np.frombuffer(packed, "<f4").reshape(shape)


def _shape(tensor: Json, where: str) -> list[int]:
    shape = tensor.get("shape")
    if (
        type(shape) is list
        and 0 < len(shape) <= MAX_NESTING
        and all(type(size) is int and 0 < size < 2**32 for size in shape)
    ):
        return shape
    raise BadRequest(f"the shape of {where} must be an array of whole numbers above 0")


def _binary_size(tensor: Json, where: str) -> Any:
    """Returns the tensor's `binary_data_size`, or None if it has an array of `data` instead."""
    size = _parameters(tensor, where).get("binary_data_size")
    if size is None and type(tensor.get("data")) is not list:
        raise BadRequest(f'{where} needs "data", an array, or parameters.binary_data_size')
    if size is not None and "data" in tensor:
        raise BadRequest(f'{where} has both "data" and binary_data_size; send one')
    return size


def _parameters(owner: Json, where: str) -> Json:
    parameters = owner.get("parameters")
    if parameters is None:
        return {}
    if type(parameters) is not dict:
        raise BadRequest(f"the parameters of {where} must be an object")
    for name in UNSUPPORTED:
        if parameters.get(name):
            raise BadRequest(f"{where} asks for {name}, which is not supported")
    return parameters
