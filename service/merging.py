"""Joins the rows of several requests, where encoding them as one can change no outcome."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..bundle.selection import Selection
from ..core.encoding import Instances
from ..core.signature import Data
from ..core.types import Array
from .loader import ModelVersion
from .request import InferenceRequest, Request
from .settings import Settings


def merge(
    model: ModelVersion, requests: Sequence[Request], settings: Settings
) -> list[tuple[list[Request], Data]]:
    """Returns each request in one list, with that list's data. Most lists have only one.

    Requests share a list if they want the same outputs, and their rows are arrays of floats that
    will get no error and no warning. So no request is ever encoded twice.
    """
    if len(requests) == 1:
        return [(list(requests), requests[0].data)]
    merged = []
    alike: dict[tuple[Selection, int], dict[Request, Array]] = defaultdict(dict)
    for request in requests:
        selection = request.selection
        rows = model.signature.as_flat_rows(request.data)
        # A tensor with positions is padded to its longest row, which must be the request's own.
        if rows is None or selection.with_positions:
            merged.append(([request], request.data))
        else:
            alike[selection, request.reply_row_bytes][request] = rows
    for arrays in alike.values():
        merged += _merge_alike(model, arrays, settings)
    return merged


def _merge_alike(
    model: ModelVersion, arrays: dict[Request, Array], settings: Settings
) -> Iterator[tuple[list[Request], Data]]:
    rows = np.concatenate(list(arrays.values()))
    is_plain = model.signature.inputs[0].are_plain(rows).tolist()
    max_rows = _max_merged_rows(model, next(iter(arrays)), settings)
    run: list[Request] = []
    run_start = 0
    stop = 0
    for request in arrays:
        start = stop
        stop += request.rows
        may_join = request.rows <= max_rows and all(is_plain[start:stop])
        if run and not (may_join and stop - run_start <= max_rows):
            yield run, Instances(rows[run_start:start])
            run = []
        if not may_join:
            yield [request], request.data
        elif run:
            run.append(request)
        else:
            run = [request]
            run_start = start
    if run:
        yield run, Instances(rows[run_start:])


def _max_merged_rows(model: ModelVersion, request: InferenceRequest, settings: Settings) -> int:
    """Returns how many rows fit in one batch, and are within the limits of one request."""
    by_reply = settings.max_reply_bytes // max(request.reply_row_bytes, 1)
    return min(model.batcher.full_batch_rows, settings.max_rows, by_reply)
