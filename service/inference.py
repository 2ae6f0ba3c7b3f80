"""Inference, for any protocol: admit a request, encode its data, and queue it.

A protocol's route calls `admit` before it reads a body, and `infer` with the requests that it has
decoded. A lone request is a list of one.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence

from opentelemetry.trace import Span

from ..bundle.outputs import Output, row_shape
from ..bundle.predictions import Predictions, assemble
from ..bundle.ranking import MAX_QUICK_SCORES
from ..bundle.selection import fixed_size
from ..core.batch import Batch
from ..core.errors import InputError, InputTooLarge
from ..core.grouping import row_lengths
from ..core.input_spec import VARIABLE
from ..core.signature import MAX_QUICK_INSTANCES, Data, Signature
from .admission import Ticket
from .errors import BadRequest, TooLarge
from .jobs import Inbox, Result
from .loader import ModelVersion
from .merging import merge
from .request import InferenceRequest, Request
from .tracing import describe_run

STRING_BYTES = 64
"""Of a short Python string, which is more than it takes in a reply."""

Outcome = Predictions | Exception
"""The predictions for some requests' rows, or why there are none. A refusal is a RequestError."""


async def admit(model: ModelVersion, body_bytes: int, ticket: Ticket) -> None:
    """Waits until the model can take the request, or raises RequestError."""
    await ticket.admit(model.slots, body_bytes)
    model.batcher.check_room(1)


class Room:
    """What a model can take of a group at once. A request that does not fit must go alone."""

    def __init__(self, model: ModelVersion, ticket: Ticket) -> None:
        self._signature = model.signature
        self._requests = model.slots.available
        self._rows = model.batcher.free_rows
        self._bytes = ticket.free_bytes

    def is_full(self) -> bool:
        return min(self._requests, self._rows, self._bytes) <= 0

    def take(self, request: InferenceRequest, body_bytes: int) -> bool:
        """Returns False if the request is past a limit, or needs work on another thread."""
        signature = self._signature
        if request.selection.with_positions or signature.is_slow_to_encode(request.data):
            return False
        size = body_bytes + request.rows * _row_bytes(signature, request)
        if request.rows > self._rows or size > self._bytes:
            return False
        self._requests -= 1
        self._rows -= request.rows
        self._bytes -= size
        return True


async def infer(
    model: ModelVersion,
    requests: Sequence[Request],
    ticket: Ticket,
    *,
    has_left: Callable[[Request], bool] | None = None,
    at_once: bool = False,
    span: Span | None = None,
) -> AsyncIterator[tuple[list[Request], Outcome]]:
    """Yields the requests as they finish, with their outcome. None affects another's.

    Those that are yielded together want the same outputs, and the predictions have their rows in
    that order. Cancelling drops the rows that have not run. A caller that is not cancelled when
    a client leaves gives `has_left`. `at_once` says that no other task has rows for the same batch.
    A lone request's `span` is given its rows and its times.
    """
    batcher = model.batcher
    inbox = Inbox(has_left)
    jobs = []
    queued = 0
    try:
        merged = merge(model, requests, ticket.settings)
        while merged:
            alike, data = merged.pop(0)
            try:
                jobs.append(batcher.add(alike, await _encode(model, alike, data, ticket), inbox))
                queued += len(alike)
            except Exception as error:
                yield alike, error
            del data  # As Python objects it is ten times the batch, and the wait may be long.
        if queued:
            batcher.start(at_once=at_once)
        while queued:
            result = await inbox.take()
            queued -= len(result.requests)
            if span:
                describe_run(span, result)
            outcome = await _assemble(model, result)
            if model.prediction_log:
                model.prediction_log.add(model.engine, result)
            if not queued:
                ticket.release_slots()
            yield result.requests, outcome
    finally:
        if queued:
            for job in jobs:
                batcher.withdraw(job)


async def _encode(
    model: ModelVersion, requests: Sequence[InferenceRequest], data: Data, ticket: Ticket
) -> Batch:
    """Returns like requests' rows for the model, if they and their reply are within the limits."""
    signature = model.signature
    first = requests[0]
    rows = 0
    for request in requests:
        rows += request.rows
        del request.data
    is_slow = signature.is_slow_to_encode(data)
    encoded_bytes = signature.max_encoded_bytes(data) if is_slow else 0
    ticket.check_rows(rows, first.reply_row_bytes)
    ticket.reserve(rows * _row_bytes(signature, first) + encoded_bytes)
    try:
        if is_slow:
            batch = await asyncio.to_thread(
                signature.encode, data, check_images=ticket.check_images
            )
        else:
            batch = signature.encode(data, check_images=ticket.check_images)
    except InputTooLarge as error:
        raise TooLarge(str(error)) from None
    except InputError as error:
        raise BadRequest(str(error)) from None
    if batch.warnings:  # Rows that would get one are never merged.
        first.warnings += tuple(map(str, batch.warnings))

    if signature.variable_axes:
        ticket.reserve(max(0, _ragged_bytes(signature, batch) - encoded_bytes))
    answers = rows
    if model.manifest.tagged_axis is not None:
        answers = sum(model.manifest.axes[model.manifest.tagged_axis].row_sizes(batch.arrays))
        ticket.reserve(answers * first.selection.working_position_bytes)
    if first.selection.top_k:
        first.is_slow_to_assemble = answers * len(model.manifest.labels) > MAX_QUICK_SCORES
    if first.selection.with_positions:
        first.is_slow_to_assemble |= is_slow or rows > MAX_QUICK_INSTANCES
        added = 0
        for output in first.selection.with_positions:
            value_bytes = STRING_BYTES if output.dtype == "str" else first.position_bytes
            added += _max_row_values(output, model, batch, first.selection.top_k) * value_bytes
        ticket.check_rows(rows, first.reply_row_bytes + added)
        ticket.reserve(rows * added)
    if model.prediction_log:
        model.prediction_log.draw(requests, data, signature)
    return batch


async def _assemble(model: ModelVersion, result: Result) -> Outcome:
    requests, batch, arrays, _ = result
    first = requests[0]
    if isinstance(arrays, Exception):
        return arrays
    if first.is_slow_to_assemble:
        return await asyncio.to_thread(
            assemble, model.engine.outputs, first.selection, batch, arrays
        )
    return assemble(model.engine.outputs, first.selection, batch, arrays)


def _row_bytes(signature: Signature, request: InferenceRequest) -> int:
    """Returns the least memory that a row holds, in its input, its outputs and its reply."""
    return signature.min_row_bytes + request.selection.working_bytes + request.reply_row_bytes


def _ragged_bytes(signature: Signature, batch: Batch) -> int:
    total = 0
    for spec in signature.inputs:
        if spec.is_variable:
            total += sum([row.nbytes for row in batch.arrays[spec.name]])
    return total


def _max_row_values(output: Output, model: ModelVersion, batch: Batch, top_k: int) -> int:
    """Estimates the size of a row of an output with positions, as if each layer had the most."""
    by_axis = zip(*row_lengths(model.signature, batch), strict=True)
    longest = sorted(map(max, by_axis), reverse=True)
    if output.is_held_by_layer:
        positions = 0
        for layer in model.manifest.layers:
            shape = layer.positions or ()
            variable = math.prod(longest[: shape.count(VARIABLE)])
            positions = max(positions, fixed_size(shape) * variable)
    elif model.manifest.tagged_axis is not None:
        positions = max(model.manifest.axes[model.manifest.tagged_axis].row_sizes(batch.arrays))
    else:
        positions = max([*longest, *[axis.min_length for axis in model.signature.axes]], default=1)
    return positions * fixed_size(row_shape(output, model.manifest, top_k)) * output.item_values
