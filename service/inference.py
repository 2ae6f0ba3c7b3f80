"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with what it decoded. Both
raise RequestError.
"""

import asyncio
import math
from dataclasses import dataclass

from ..bundle.outputs import Output, Selection, row_shape
from ..bundle.predictions import Predictions, assemble
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import MAX_QUICK_INSTANCES, Data, Signature
from .admission import Ticket
from .errors import BadRequest, TooLarge
from .loader import ModelVersion

STRING_BYTES = 64
"""Of a short Python string, which is more than it takes in a reply."""


@dataclass(slots=True)
class InferenceRequest:
    data: Data
    rows: int
    selection: Selection
    reply_row_bytes: int
    """About what the reply spends on a row, without the outputs that have positions."""
    position_bytes: int
    """What it spends on each number of those."""


async def admit(model: ModelVersion, body_bytes: int, ticket: Ticket) -> None:
    """Waits until the model can take the request, or refuses it."""
    await ticket.admit(model.slots, body_bytes)
    model.batcher.check_room(1)


async def infer(model: ModelVersion, request: InferenceRequest, ticket: Ticket) -> Predictions:
    """Returns the predictions for the request's rows, which have the outputs that it wants."""
    signature = model.signature
    selection = request.selection
    is_slow = signature.is_slow_to_encode(request.data)
    encoded_bytes = signature.max_encoded_bytes(request.data) if is_slow else 0
    row_bytes = signature.min_row_bytes + request.reply_row_bytes
    ticket.check_rows(request.rows, request.reply_row_bytes)
    ticket.reserve(request.rows * row_bytes + encoded_bytes)
    try:
        if is_slow:
            batch = await asyncio.to_thread(
                signature.encode, request.data, check_images=ticket.check_images
            )
        else:
            batch = signature.encode(request.data, check_images=ticket.check_images)
    except InputTooLarge as error:
        raise TooLarge(str(error)) from None
    except InputError as error:
        raise BadRequest(str(error)) from None
    # As Python objects the data is ten times the size of the batch, and the wait may be long.
    del request.data

    if signature.variable_axes:
        ticket.reserve(max(0, _ragged_bytes(signature, batch) - encoded_bytes))
    if selection.with_positions:
        added = 0
        for output in selection.with_positions:
            value_bytes = STRING_BYTES if output.dtype == "str" else request.position_bytes
            added += _max_row_values(output, model, batch) * value_bytes
        ticket.check_rows(request.rows, request.reply_row_bytes + added)
        ticket.reserve(request.rows * added)

    outputs = model.engine.outputs
    arrays = await model.batcher.run(batch, selection.from_engine)
    if selection.with_positions and (is_slow or request.rows > MAX_QUICK_INSTANCES):
        predictions = await asyncio.to_thread(assemble, outputs, selection, batch, arrays)
    else:
        predictions = assemble(outputs, selection, batch, arrays)
    ticket.release_slots()
    return predictions


def _ragged_bytes(signature: Signature, batch: Batch) -> int:
    total = 0
    for spec in signature.inputs:
        if spec.is_variable:
            total += sum([row.nbytes for row in batch.arrays[spec.name]])
    return total


def _max_row_values(output: Output, model: ModelVersion, batch: Batch) -> int:
    """Estimates the size of a row of an output with positions, as if each layer had the most."""
    by_axis = zip(*row_lengths(model.signature, batch), strict=True)
    longest = sorted(map(max, by_axis), reverse=True)
    if output.is_held_by_layer:
        positions = 0
        for layer in model.manifest.layers:
            shape = layer.positions or ()
            variable = math.prod(longest[: shape.count(VARIABLE)])
            positions = max(positions, _fixed_size(shape) * variable)
    else:
        positions = max([*longest, *[axis.min_length for axis in model.signature.axes]], default=1)
    return positions * _fixed_size(row_shape(output, model.manifest))


def _fixed_size(shape: tuple[int, ...]) -> int:
    return math.prod(size for size in shape if size != VARIABLE)
