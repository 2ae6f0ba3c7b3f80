"""The body of a predict request: JSON, an image file, or a form of image files."""

import asyncio
from dataclasses import dataclass
from typing import Any, get_args
from urllib.parse import parse_qs

import numpy as np

from ...core.defaults import GateDetail
from ...core.errors import listed, quoted
from ...core.locations import INSTANCES, NamedRowLocator
from ...core.signature import Instances, Signature
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import TextEncoding
from ..admission import Ticket
from ..errors import BadRequest
from ..inference import InferenceRequest
from ..loader import ModelVersion
from .json_body import check_complexity, parse_object
from .multipart import Part, form_boundary, split_form
from .replies import JSON_VALUE_BYTES
from .request import RequestContext
from .v1_columns import INPUTS, split_rows

IMAGE_PREFIXES = (
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"RIFF",
    b"GIF8",
    b"BM",
    b"II*\0",
    b"MM\0*",
    b"II+\0",
    b"MM\0+",
)
BODY = NamedRowLocator("images", ["the body"])
JSON_FIELDS = frozenset({"instances", "inputs", "signature_name", "gates"})
MAX_FORM_FIELDS = 100  # Beside its files.
GATE_DETAILS = get_args(GateDetail)
PREDICTION_OVERHEAD_BYTES = 100  # About what its keys and its label take.
EXAMPLE = '{"instances": [[0, 1, ...]]}'
EXAMPLE_FOR: dict[type, str] = {
    TableEncoding: '{"instances": [{"COLUMN": 1, ...}]}',
    TextEncoding: '{"instances": ["Some text", ...]}',
}
NAMED_EXAMPLE = '{"instances": [{"INPUT": [0, 1, ...], ...}]}'

Fields = dict[str, Any]


@dataclass(slots=True)
class DecodedRequest(InferenceRequest):
    is_columnar: bool
    """Whether the rows came as `inputs`, and so are answered as `outputs`."""
    warnings: tuple[str, ...]


async def decode_request(
    model: ModelVersion, body: bytes, context: RequestContext, ticket: Ticket
) -> DecodedRequest:
    fields: Fields = {}
    warnings: tuple[str, ...] = ()
    if body.startswith(IMAGE_PREFIXES):
        instances = Instances([body], locator=BODY)
    elif body[:1] != b"{" and (boundary := form_boundary(body)):
        instances, fields, warnings = await _decode_form(body, boundary, model.signature, ticket)
    else:
        instances, fields = _decode_json(body, model.signature, ticket)

    in_query = None
    if context.query:
        in_query = parse_qs(context.query.decode("latin-1")).get("gates", [None])[-1]
    gates = fields.get("gates", in_query or "mean")
    if gates not in GATE_DETAILS:
        raise BadRequest(f'"gates" is {quoted(gates)}; use "none", "mean", "full" or "positions"')
    if in_query and in_query != gates:
        ignored = f'ignored {quoted(in_query)} in the query, since the body has "gates": "{gates}"'
        warnings = (*warnings, ignored)
    return DecodedRequest(
        data=instances,
        rows=len(instances.items),
        outputs=dict.fromkeys(model.engine.outputs.names("v1", gates), JSON_VALUE_BYTES),
        reply_row_overhead=PREDICTION_OVERHEAD_BYTES,
        is_columnar=fields.get("inputs") is not None,
        warnings=warnings,
    )


def _decode_json(body: bytes, signature: Signature, ticket: Ticket) -> tuple[Instances, Fields]:
    check_complexity(body, signature, ticket.settings.max_rows)
    fields, check_each = parse_object(body, example := _example(signature), signature.flat_values)
    if not JSON_FIELDS.issuperset(fields):
        unknown = next(name for name in fields if name not in JSON_FIELDS)
        raise BadRequest(
            f'the body has a field {quoted(unknown)}; it takes "instances" or "inputs", "gates" and "signature_name"'
        )
    if (name := fields.get("signature_name")) is not None and type(
        name
    ) is not str:  # A model has only one.
        raise BadRequest(f'"signature_name" is {quoted(name)}; it must be text')
    instances, inputs = fields.get("instances"), fields.get("inputs")
    if inputs is None:
        if type(instances) is np.ndarray or (type(instances) is list and instances):
            return Instances(instances, check_each, INSTANCES), fields
        raise BadRequest(f'"instances" must be an array of at least one instance; send {example}')
    if instances is not None:
        raise BadRequest(
            'the body has both "instances" and "inputs"; send the rows under one of them'
        )
    rows, locator = (
        (inputs, INPUTS) if type(inputs) is np.ndarray else split_rows(inputs, signature, ticket)
    )
    return Instances(rows, check_each, locator), fields


async def _decode_form(
    body: bytes, boundary: bytes, signature: Signature, ticket: Ticket
) -> tuple[Instances, Fields, tuple[str, ...]]:
    """Each file is a row, whatever its field is called."""
    if not isinstance(signature.encoding, ImageEncoding):
        raise BadRequest(
            f'the body is a form, and model "{signature.model}" takes no images; send {_example(signature)}'
        )
    ticket.reserve(len(body))  # Its parts are copies.
    parts = await asyncio.to_thread(
        split_form, body, boundary, ticket.settings.max_rows + MAX_FORM_FIELDS
    )
    parts = [
        part for part in parts if part.content or part.filename != ""
    ]  # Not an input with no file chosen.
    files = [part for part in parts if _is_file(part)]
    fields = {
        part.name: part.content[:100].decode(errors="replace")
        for part in parts
        if not _is_file(part)
    }
    if not files:
        found = f", only text in {listed(list(fields), 3)}" if fields else ""
        raise BadRequest(
            f"the form has no file{found}; attach an image, as curl -F upload=@FILE does"
        )
    names = [
        f"the form's file {n} ({quoted(part.filename or part.name)})"
        for n, part in enumerate(files, 1)
    ]
    instances = Instances(
        [part.content for part in files], locator=NamedRowLocator("images", names)
    )
    ignored = [name for name in fields if name != "gates"]
    warnings = (
        [f'ignored {listed(ignored, 5)}: a form has only its files and "gates"'] if ignored else []
    )
    return instances, {"gates": fields["gates"]} if "gates" in fields else {}, tuple(warnings)


def _is_file(part: Part) -> bool:
    """Some clients give a file no file name, and `requests` gives one to every field that is in its `files`."""
    if part.filename is not None and part.name != "gates":
        return True
    return (
        part.content.startswith(IMAGE_PREFIXES) and b"\0" in part.content
    )  # Text may start with "BM" too.


def _example(signature: Signature) -> str:
    return EXAMPLE_FOR.get(
        type(signature.encoding), NAMED_EXAMPLE if signature.inputs[1:] else EXAMPLE
    )
