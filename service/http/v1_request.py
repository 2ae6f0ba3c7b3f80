"""The body of a predict request: JSON, an image file, or a form of image files."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bundle.selection import ModelOutputs
from ...core.defaults import GATE_DETAILS
from ...core.encoding import Instances
from ...core.errors import InputError, listed, quoted
from ...core.locations import INSTANCES, NamedRowLocator
from ...core.signature import Signature
from ..admission import Ticket
from ..errors import BadRequest
from ..request import InferenceRequest
from .json_body import check_complexity, parse_object
from .multipart import Part, form_boundary, split_form
from .query import read_query
from .replies import JSON_VALUE_BYTES
from .request import RequestContext
from .v1_columns import split_rows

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
BODY = NamedRowLocator("images", lambda _: "the body")
OPTIONS = ("gates", "top_k")
"""These may be in JSON, in a form or in the query."""
JSON_FIELDS = frozenset({"instances", "inputs", "signature_name", *OPTIONS})
WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
MAX_FORM_FIELDS = 100  # Beside its files.
MAX_FIELD_BYTES = 100  # That are read, of a field that is no file.
PREDICTION_OVERHEAD_BYTES = 100  # About what its keys, its label and its confidence take.
NAMED_INSTANCE = '{"INPUT": [0, 1, ...], ...}'

Fields = dict[str, Any]


@dataclass(eq=False, slots=True)
class DecodedRequest(InferenceRequest):
    is_columnar: bool
    """Whether the rows came as `inputs`, and so are answered as `outputs`."""


def may_need_thread(body: bytes, context: RequestContext) -> bool:
    """A body that is not JSON may be an image or a form."""
    return body[:1] != b"{"


async def decode_request(
    outputs: ModelOutputs, body: bytes, context: RequestContext, ticket: Ticket
) -> DecodedRequest:
    fields: Fields = {}
    warnings: tuple[str, ...] = ()
    boundary = None if body[:1] == b"{" else form_boundary(body)
    if body.startswith(IMAGE_PREFIXES):
        instances = Instances([body], locator=BODY)
    elif boundary:
        instances, fields, warnings = await _decode_form(body, boundary, outputs.signature, ticket)
    else:
        instances, fields = _decode_json(body, outputs.signature, ticket)

    if context.query:
        warnings += _apply_query(context.query, fields)
    if fields.get("gates") is None:
        fields["gates"] = "mean"
    gates = fields["gates"]
    if gates not in GATE_DETAILS:
        raise BadRequest(f'"gates" is {quoted(gates)}; use "none", "mean", "full" or "positions"')
    try:
        selection = outputs.for_gates("v1", gates, fields.get("top_k"))
    except InputError as error:
        raise BadRequest(str(error)) from None
    return DecodedRequest(
        data=instances,
        rows=len(instances.items),
        selection=selection,
        reply_row_bytes=PREDICTION_OVERHEAD_BYTES + selection.total_width * JSON_VALUE_BYTES,
        position_bytes=JSON_VALUE_BYTES,
        is_columnar=fields.get("inputs") is not None,
        warnings=warnings,
    )


def _apply_query(query: bytes, fields: Fields) -> tuple[str, ...]:
    """Adds the query's options to the fields that the body lacks, and returns warnings."""
    texts, warnings = read_query(query, OPTIONS)
    for name, text in texts.items():
        value = _option_value(text)
        if fields.get(name) is None:
            fields[name] = value
        elif fields[name] != value:
            in_body = f'"{name}": {quoted(fields[name])}'
            warnings += (f"ignored {quoted(value)} in the query, since the body has {in_body}",)
    return warnings


def _option_value(text: str) -> str | int:
    """Returns an option from a query or a form as JSON would have it."""
    return int(text) if WHOLE_NUMBER.fullmatch(text) else text


def _decode_json(body: bytes, signature: Signature, ticket: Ticket) -> tuple[Instances, Fields]:
    check_complexity(body, signature, ticket.settings.max_rows)
    example = _example(signature)
    fields, check_each = parse_object(body, example, signature.flat_values)
    if not JSON_FIELDS.issuperset(fields):
        unknown = next(name for name in fields if name not in JSON_FIELDS)
        raise BadRequest(
            f"the body has a field {quoted(unknown)}; "
            'it takes "instances" or "inputs", "gates", "top_k" and "signature_name"'
        )
    # Any name will do, since a model has only one signature.
    signature_name = fields.get("signature_name")
    if signature_name is not None and type(signature_name) is not str:
        raise BadRequest(f'"signature_name" is {quoted(signature_name)}; it must be text')
    instances = fields.get("instances")
    inputs = fields.get("inputs")
    if inputs is None:
        if type(instances) is np.ndarray or (type(instances) is list and instances):
            return Instances(instances, check_each, INSTANCES), fields
        raise BadRequest(f'"instances" must be an array of at least one instance; send {example}')
    if instances is not None:
        raise BadRequest(
            'the body has both "instances" and "inputs"; send the rows under one of them'
        )
    rows, locator = split_rows(inputs, signature, ticket)
    return Instances(rows, check_each, locator), fields


async def _decode_form(
    body: bytes, boundary: bytes, signature: Signature, ticket: Ticket
) -> tuple[Instances, Fields, tuple[str, ...]]:
    """Returns a form's files as rows, whatever their fields' names, its fields, and warnings."""
    if not signature.encoding.media_types:
        raise BadRequest(
            f'the body is a form, and model "{signature.model}" takes no images; '
            f"send {_example(signature)}"
        )
    ticket.reserve(len(body))  # Its parts are copies.
    max_parts = ticket.settings.max_rows + MAX_FORM_FIELDS
    files = []
    texts = {}
    for part in await asyncio.to_thread(split_form, body, boundary, max_parts):
        if part.filename == "" and not part.content:  # An input with no file chosen.
            continue
        if _is_file(part):
            files.append(part)
        else:
            texts[part.name] = part.content[:MAX_FIELD_BYTES].decode(errors="replace")
    if not files:
        found = f", only text in {listed(list(texts), 3)}" if texts else ""
        raise BadRequest(
            f"the form has no file{found}; attach an image, as curl -F upload=@FILE does"
        )

    def name_file(row: int) -> str:
        return f"the form's file {row + 1} ({quoted(files[row].filename or files[row].name)})"

    contents = [part.content for part in files]
    instances = Instances(contents, locator=NamedRowLocator("images", name_file))
    fields = {name: _option_value(text) for name, text in texts.items() if name in OPTIONS}
    ignored = [name for name in texts if name not in fields]
    if not ignored:
        return instances, fields, ()
    warning = f'ignored {listed(ignored, 5)}: a form has only its files, "gates" and "top_k"'
    return instances, fields, (warning,)


def _is_file(part: Part) -> bool:
    # `requests` gives a file name to every field in its `files`, and some clients give none.
    if part.filename is not None and part.name not in OPTIONS:
        return True
    # Every format of image has a NUL, even one that cannot be read, and no text has.
    return b"\0" in part.content


def _example(signature: Signature) -> str:
    """Returns a body for a message."""
    instance = signature.encoding.example_json
    if len(signature.inputs) > 1 and not signature.encoding.has_tokens:
        instance = NAMED_INSTANCE
    return f'{{"instances": [{instance}]}}'
