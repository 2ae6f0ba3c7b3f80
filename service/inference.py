"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with the requests that it has
decoded. A lone request is a list of one.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..bundle.outputs import Output, Selection, row_shape
from ..bundle.predictions import Predictions, assemble
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import Data, Signature
from .admission import Ticket
from .batcher import BatchJob, Inbox, Outputs
from .errors import BadRequest, TooLarge
from .loader import ModelVersion

STRING_BYTES = 64
"""Of a short Python string, which is more than it takes in a reply."""


@dataclass(eq=False, slots=True)
class InferenceRequest:
    ticket: Ticket
    data: Data
    rows: int
    selection: Selection
    reply_row_bytes: int
    """About what the reply spends on a row, without the outputs that have positions."""
    position_bytes: int
    """What it spends on each number of those."""


Request = TypeVar("Request", bound=InferenceRequest)
Outcome = Predictions | Exception
"""A request's predictions, or why it has none. A refusal is a RequestError."""


async def admit(model: ModelVersion, body_bytes: int, ticket: Ticket) -> None:
    """Waits until the model can take the request, or raises RequestError."""
    await ticket.admit(model.slots, body_bytes)
    model.batcher.check_room(1)


def admit_at_once(model: ModelVersion, body_bytes: int, ticket: Ticket) -> bool:
    """Does the same for a small body that has arrived, but returns False in place of waiting."""
    if not ticket.admit_at_once(model.slots, body_bytes):
        return False
    model.batcher.check_room(1)
    return True


def is_quick(model: ModelVersion, request: InferenceRequest) -> bool:
    """Returns whether `infer` will do no work for a request on another thread, but to run it."""
    return not (request.selection.with_positions or model.signature.is_slow_to_encode(request.data))


async def infer(
    model: ModelVersion, requests: Sequence[Request], *, at_once: bool = False
) -> AsyncIterator[list[tuple[Request, Outcome]]]:
    """Yields each request with its outcome, together with those that finished at the same time.

    Each is checked, encoded and queued by itself, so none affects another's outcome. `at_once` says
    that no other task has rows for the same batch. Cancelling drops the rows that have not run.
    """
    batcher = model.batcher
    inbox = Inbox()
    queued: dict[BatchJob, tuple[Request, Batch]] = {}
    finished: list[tuple[Request, Outcome]] = []
    try:
        for request in requests:
            try:
                batch = await _encode(model, request)
                job = batcher.add(batch, request.selection.from_engine, request.ticket, inbox)
                queued[job] = (request, batch)
            except Exception as error:
                finished.append((request, error))
        if finished:
            yield finished
        if queued:
            batcher.start(at_once=at_once)
        while queued:
            finished = []
            for job in await inbox.take():
                request, batch = queued.pop(job)
                finished.append((request, await _assemble(model, request, batch, job.outcome)))
            yield finished
    finally:
        for job in queued:
            batcher.withdraw(job)


async def _encode(model: ModelVersion, request: InferenceRequest) -> Batch:
    """Returns a request's rows for the model, if it and its reply are within the limits."""
    signature = model.signature
    selection = request.selection
    ticket = request.ticket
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
    return batch


async def _assemble(
    model: ModelVersion, request: InferenceRequest, batch: Batch, arrays: Outputs | Exception
) -> Outcome:
    if isinstance(arrays, Exception):
        return arrays
    outputs = model.engine.outputs
    selection = request.selection
    if selection.with_positions:
        predictions = await asyncio.to_thread(assemble, outputs, selection, batch, arrays)
    else:
        predictions = assemble(outputs, selection, batch, arrays)
    request.ticket.release_slots()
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
