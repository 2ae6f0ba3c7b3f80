"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with what it decoded. Both raise RequestError.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.errors import InputError, InputTooLarge
from ..core.signature import Data
from .admission import Ticket
from .batcher import Outputs
from .errors import BadRequest, TooLarge
from .repository import ModelVersion

FLOAT32_BYTES = 4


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


async def infer(model: ModelVersion, request: InferenceRequest, ticket: Ticket) -> tuple[Outputs, Sequence[str]]:
    """Returns the outputs for the request's rows, and any warnings about its data."""
    signature = model.signature
    value_bytes = sum([model.output_widths[name] * size for name, size in request.outputs.items()])
    ticket.check_rows(request.rows, FLOAT32_BYTES * signature.row_values, value_bytes + request.reply_row_overhead)
    try:
        if signature.is_slow_to_encode(request.data):
            batch = await asyncio.to_thread(signature.encode, request.data, "instances", ticket.check_images)
        else:
            batch = signature.encode(request.data, "instances", ticket.check_images)
    except InputError as error:
        raise (TooLarge if isinstance(error, InputTooLarge) else BadRequest)(str(error)) from None
    del request.data  # As Python objects it is ten times the size of the batch, and the wait may be long.
    outputs = await model.batcher.run(batch, tuple(request.outputs))
    ticket.release_slots()
    return outputs, batch.warnings
