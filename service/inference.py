"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with what it decoded. Both raise RequestError.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..bundle.format.manifest import POSITIONS, TOKENS
from ..bundle.runtime.positions import graph_outputs
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import MAX_QUICK_INSTANCES, Data
from .admission import Ticket
from .batcher import Outputs
from .errors import BadRequest, TooLarge
from .repository import ModelVersion

TOKEN_BYTES = 64  # As a Python string, which is more than it takes in a reply.


@dataclass(slots=True)
class InferenceRequest:
    data: Data
    rows: int
    outputs: Mapping[str, int]
    """The outputs that are wanted, and how many bytes a value of each will take in the reply."""
    reply_row_overhead: int
    """How many bytes the reply spends on a row, beside its values."""


async def admit(model: ModelVersion, body_bytes: int, ticket: Ticket) -> None:
    """Waits until the model can take the request, or refuses it."""
    await ticket.admit(model.slots, body_bytes)
    model.batcher.check_room(1)


async def infer(
    model: ModelVersion, request: InferenceRequest, ticket: Ticket
) -> tuple[Outputs, Sequence[str]]:
    """Returns the graph's outputs for the request's rows, and any warnings about its data."""
    signature, widths = model.signature, model.output_widths
    reply_bytes = request.reply_row_overhead + sum(
        [widths.get(n, 0) * size for n, size in request.outputs.items()]
    )
    ticket.check_rows(request.rows, reply_bytes)
    ticket.reserve(request.rows * (signature.min_row_bytes + reply_bytes))
    is_slow, text_bytes = signature.is_slow_to_encode(request.data), 0
    try:
        names = graph_outputs(model.manifest, tuple(request.outputs))
        if is_slow:
            ticket.reserve(text_bytes := signature.max_text_bytes(request.data))
            batch = await asyncio.to_thread(
                signature.encode, request.data, "instances", ticket.check_images
            )
        else:
            batch = signature.encode(request.data, "instances", ticket.check_images)
    except InputError as error:
        raise (TooLarge if isinstance(error, InputTooLarge) else BadRequest)(str(error)) from None
    del (
        request.data
    )  # As Python objects it is ten times the size of the batch, and the wait may be long.
    if signature.variable_axes:
        row_bytes = sum(
            [row.nbytes for s in signature.inputs if s.is_variable for row in batch.arrays[s.name]]
        )
        ticket.reserve(max(0, row_bytes - text_bytes))
    if POSITIONS in request.outputs or TOKENS in request.outputs:
        position_bytes = _max_position_bytes(model, batch, request.outputs)
        ticket.check_rows(request.rows, reply_bytes + position_bytes)
        ticket.reserve(request.rows * position_bytes)
    outputs = await model.batcher.run(batch, names)
    if signature.text and TOKENS in request.outputs:
        is_quick = not is_slow and len(batch) <= MAX_QUICK_INSTANCES
        tokens = signature.text.tokens
        outputs[TOKENS] = tokens(batch) if is_quick else await asyncio.to_thread(tokens, batch)
    ticket.release_slots()
    return outputs, batch.warnings


def _max_position_bytes(model: ModelVersion, batch: Batch, value_bytes: Mapping[str, int]) -> int:
    """Estimates the size of a row's gates by position and its tokens, as if every layer had the most positions."""
    longest = sorted(map(max, zip(*row_lengths(model.signature, batch), strict=True)), reverse=True)
    shapes = [layer.positions or () for layer in model.manifest.layers]
    positions = max(
        abs(math.prod(shape)) * math.prod(longest[: shape.count(VARIABLE)]) for shape in shapes
    )
    tokens = model.signature.text.axis.min_length if model.signature.text else 0
    token_bytes = max([tokens, *longest]) * TOKEN_BYTES * (TOKENS in value_bytes)
    return len(shapes) * positions * value_bytes.get(POSITIONS, 0) + token_bytes
