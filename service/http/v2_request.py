"""The body of an Open Inference Protocol request: JSON, which binary tensors may follow."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...bundle.outputs import GATES
from ...bundle.ranking import count_ranks
from ...bundle.selection import ModelOutputs, Selection
from ...core.errors import InputError, listed, quoted
from ...core.signature import Signature
from .. import oip
from ..admission import Ticket
from ..errors import BadRequest, TooLarge
from ..inference import STRING_BYTES
from ..request import InferenceRequest
from .json_body import check_complexity, parse_object
from .query import read_query
from .replies import JSON_VALUE_BYTES
from .request import RequestContext
from .v2_inputs import decode_inputs, raw_tensor
from .v2_tensors import Json, Tensor, read_parameters, read_tensors

HEADER_LENGTH = b"inference-header-content-length"
MAX_LENGTH_DIGITS = 19
MAX_EXTRA_TENSORS = 1000
"""Beside those that the model reads. A DataFrame may have other columns."""
WINDOW_BITS = {b"gzip": 31, b"deflate": 15}
"""The encodings of a reply, with the number that zlib knows each by."""
VALUE_BYTES = {True: 4, False: JSON_VALUE_BYTES}
"""Of a number in the reply, by whether it is binary."""
TENSOR = '{"name": "input", "datatype": "FP32", "shape": [1, N], "data": [...]}'
EXAMPLE = f'{{"inputs": [{TENSOR}]}}'
RAW_FIELDS: Json = {"parameters": {"binary_data_output": True}}
"""What a raw binary request stands for, beside its tensor."""
NO_TOP_K = 'ignored "top_k": this route has the parameter "classification" of an output instead'
SURROGATE = re.compile("[\ud800-\udfff]")


class Form(NamedTuple):
    """How an output is to be given."""

    is_binary: bool
    ranks: int = 0
    """If it is not 0, the classification extension gives that many classes as strings."""


@dataclass(eq=False, slots=True)
class TensorRequest(InferenceRequest):
    id: str | None
    forms: dict[str, Form]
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
    length = _json_length(context.headers.get(HEADER_LENGTH), len(body))
    if body and not length:
        fields = RAW_FIELDS
        check_each = False
        tensors = [raw_tensor(body, signature)]
    else:
        text = body[:length]
        check_complexity(text, signature, ticket.settings.max_rows)
        fields, check_each = parse_object(text, EXAMPLE)
        tensors = _tensors(fields, memoryview(body)[length:], signature)
    identifier = fields.get("id")
    if identifier is not None and (type(identifier) is not str or SURROGATE.search(identifier)):
        raise BadRequest(f'"id" is {quoted(identifier)}; it must be text')
    for_all = read_parameters(fields, "the request")
    try:
        forms = _requested_outputs(fields.get("outputs"), for_all, outputs)
        selection = outputs.select(forms)
        data, rows = await decode_inputs(
            tensors, signature, ticket, body_bytes=len(body), check_each=check_each
        )
    except InputError as error:
        raise BadRequest(str(error)) from None
    warnings: tuple[str, ...] = ()
    if context.query:
        _, warnings = read_query(context.query, ())
    if "top_k" in fields or "top_k" in for_all:
        warnings += (NO_TOP_K,)
    position_sizes = [
        VALUE_BYTES[forms[output.name].is_binary]
        for output in selection.with_positions
        if output.dtype != "str"
    ]
    return TensorRequest(
        data=data,
        rows=rows,
        selection=selection,
        reply_row_bytes=_reply_row_bytes(selection, forms),
        position_bytes=max(position_sizes, default=0),
        warnings=warnings,
        id=identifier,
        forms=forms,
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


def _tensors(request: Json, binary: memoryview, signature: Signature) -> list[Tensor]:
    given = request.get("inputs")
    if type(given) is not list or set(map(type, given)) != {dict}:
        names = listed([tensor.name for tensor in oip.input_metadata(signature)], 5)
        raise BadRequest(
            f'"inputs" must hold exactly one tensor for each of {names}, as in {TENSOR}'
        )
    limit = len(signature.inputs) + signature.encoding.max_fields() + MAX_EXTRA_TENSORS
    if len(given) > limit:
        raise TooLarge(f"the request has {len(given)} tensors, and the limit is {limit}")
    content_type = read_parameters(request, "the request").get("content_type")
    return read_tensors(given, binary, content_type)


def _requested_outputs(asked: Any, for_all: Json, model: ModelOutputs) -> dict[str, Form]:
    """Returns the outputs that are asked for, in order. `for_all` is the request's parameters."""
    if for_all.get("classification"):
        raise BadRequest('the request asks for classification; ask for it in one of its "outputs"')
    all_binary = for_all.get("binary_data_output") is True
    if asked in (None, []):
        return dict.fromkeys(oip.default_outputs(model), Form(all_binary))
    if type(asked) is not list or set(map(type, asked)) != {dict}:
        raise BadRequest(f'"outputs" must be an array of objects, as in [{{"name": "{GATES}"}}]')
    forms: dict[str, Form] = {}
    for output in asked:
        name = output.get("name")
        oip.check_output_name(name, model)
        parameters = read_parameters(output, f"output {name}")
        is_binary = parameters.get("binary_data", all_binary) is True
        form = Form(is_binary, _ranks(parameters.get("classification"), name, model))
        if forms.setdefault(name, form) != form:
            raise BadRequest(f"output {name} is asked for twice, in different forms; keep one")
    return forms


def _ranks(classification: object, name: str, model: ModelOutputs) -> int:
    if not classification:
        return 0
    if model.manifest.is_tagger:
        raise BadRequest(
            f"output {name} asks for classification, which ranks a whole row's classes, and this "
            'model is a tagger; ask for "labels", or send "top_k" to its :predict route'
        )
    if model.table[name].axes != ("classes",):
        raise BadRequest(
            f"output {name} asks for classification, which is supported only for probabilities "
            "and logits"
        )
    return count_ranks(classification, len(model.labels), f"the classification of output {name}")


def _reply_row_bytes(selection: Selection, forms: dict[str, Form]) -> int:
    total = 0
    for name, form in forms.items():
        total += selection.widths.get(name, 1) * VALUE_BYTES[form.is_binary]
        total += form.ranks * STRING_BYTES
    return total
