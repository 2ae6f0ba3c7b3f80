"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with the requests that it has
decoded. A lone request is a list of one.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..bundle.outputs import Output, Selection, row_shape
from ..bundle.predictions import Predictions, assemble
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import MAX_QUICK_INSTANCES, Data, Signature
from .admission import Ticket
from .errors import BadRequest, TooLarge
from .jobs import BatchJob, Inbox, Outputs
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
    warnings: tuple[str, ...]
    """For the reply. `infer` adds those about the data."""
    batch: Batch = field(init=False)
    """It takes the place of `data`, once that is encoded."""
    is_slow: bool = field(init=False)
    """Whether it is encoded on a thread."""


Request = TypeVar("Request", bound=InferenceRequest)
Outcome = Predictions | Exception
"""The predictions for some requests' rows, or why there are none. A refusal is a RequestError."""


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
) -> AsyncIterator[tuple[list[Request], Outcome]]:
    """Yields the requests as they finish, with their outcome.

    Each is checked, encoded and queued by itself, so none affects another. Those that are yielded
    together want the same outputs, and the predictions have their rows in that order. `at_once`
    says that no other task has rows for the same batch. Cancelling drops those that have not run.
    """
    batcher = model.batcher
    inbox = Inbox()
    queued: dict[BatchJob, Request] = {}
    try:
        for request in requests:
            try:
                await _encode(model, request)
                queued[_queue(model, request, inbox)] = request
            except Exception as error:
                yield [request], error
        if queued:
            batcher.start(at_once=at_once)
        while queued:
            jobs, arrays = await inbox.take()
            finished = list(map(queued.pop, jobs))
            yield finished, await _assemble(model, finished, arrays)
    finally:
        for job in queued:
            batcher.withdraw(job)


async def _encode(model: ModelVersion, request: InferenceRequest) -> None:
    """Encodes a request's rows for the model, if it and its reply are within the limits."""
    signature = model.signature
    selection = request.selection
    ticket = request.ticket
    is_slow = request.is_slow = signature.is_slow_to_encode(request.data)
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
    request.batch = batch
    if batch.warnings:
        request.warnings += tuple(map(str, batch.warnings))

    if signature.variable_axes:
        ticket.reserve(max(0, _ragged_bytes(signature, batch) - encoded_bytes))
    if selection.with_positions:
        added = 0
        for output in selection.with_positions:
            value_bytes = STRING_BYTES if output.dtype == "str" else request.position_bytes
            added += _max_row_values(output, model, batch) * value_bytes
        ticket.check_rows(request.rows, request.reply_row_bytes + added)
        ticket.reserve(request.rows * added)


def _queue(model: ModelVersion, request: InferenceRequest, inbox: Inbox) -> BatchJob:
    selection = request.selection
    # A tensor with positions is padded to its longest row, which must be the request's own.
    kind = object() if selection.with_positions else (inbox, selection.names)
    return model.batcher.add(request.batch, request.ticket, inbox, selection.from_engine, kind)


async def _assemble(
    model: ModelVersion, requests: Sequence[InferenceRequest], arrays: Outputs | Exception
) -> Outcome:
    if isinstance(arrays, Exception):
        return arrays
    first = requests[0]
    batch = Batch.concatenate([request.batch for request in requests])
    arguments = (model.engine.outputs, first.selection, batch, arrays)
    if first.selection.with_positions and (first.is_slow or first.rows > MAX_QUICK_INSTANCES):
        predictions = await asyncio.to_thread(assemble, *arguments)
    else:
        predictions = assemble(*arguments)
    for request in requests:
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
