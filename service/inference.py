"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with what it decoded. Both raise RequestError.
"""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..bundle.format.manifest import POSITIONS
from ..bundle.runtime.positions import graph_outputs
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import Data
from .admission import Ticket
from .batcher import Outputs
from .errors import BadRequest, TooLarge
from .repository import ModelVersion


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
    """Returns the graph's outputs for the request's rows, and any warnings about its data."""
    signature, widths = model.signature, model.output_widths
    reply_bytes = request.reply_row_overhead + sum([widths.get(n, 0) * size for n, size in request.outputs.items()])
    ticket.check_rows(request.rows, reply_bytes)
    ticket.reserve(request.rows * (signature.min_row_bytes + reply_bytes))
    try:
        names = graph_outputs(model.manifest, tuple(request.outputs))
        if signature.is_slow_to_encode(request.data):
            batch = await asyncio.to_thread(signature.encode, request.data, "instances", ticket.check_images)
        else:
            batch = signature.encode(request.data, "instances", ticket.check_images)
    except InputError as error:
        raise (TooLarge if isinstance(error, InputTooLarge) else BadRequest)(str(error)) from None
    del request.data  # As Python objects it is ten times the size of the batch, and the wait may be long.
    if signature.variable_axes:
        ticket.reserve(sum([row.nbytes for s in signature.inputs if s.is_variable for row in batch.arrays[s.name]]))
    if POSITIONS in request.outputs:
        position_bytes = _max_position_values(model, batch) * request.outputs[POSITIONS]
        ticket.check_rows(request.rows, reply_bytes + position_bytes)
        ticket.reserve(request.rows * position_bytes)
    outputs = await model.batcher.run(batch, names)
    ticket.release_slots()
    return outputs, batch.warnings


def _max_position_values(model: ModelVersion, batch: Batch) -> int:
    """Estimates how many gates by position a row can have, as if every layer had the most positions."""
    longest = sorted(map(max, zip(*row_lengths(model.signature, batch), strict=True)), reverse=True)
    shapes = [layer.positions or () for layer in model.manifest.layers]
    return len(shapes) * max(abs(math.prod(shape)) * math.prod(longest[: shape.count(VARIABLE)]) for shape in shapes)
