"""Predicts a chunk of examples, and sets aside each row that is at fault.

An InputError that has a place is that row's fault, whatever the kind of data. Any other is the
whole file's, and is raised.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ..core.batch import Batch
from ..core.errors import InputError
from ..core.types import Array
from ..inputs.readers.dataset import Examples
from .format.store import Bundle
from .predictions import Predictions

Result = TypeVar("Result")


@dataclass(frozen=True)
class PredictedChunk:
    predictions: Predictions
    """Of every row, so that their form never depends on which fail. A bad row's mean nothing."""
    faults: dict[int, str]
    """Why each bad row could not be predicted, by its index in the chunk."""
    is_bad: Array
    good_rows: list[Batch]
    """The others, with their warnings."""


def predict_chunk(
    examples: Examples, bundle: Bundle, predict: Callable[[Batch], Predictions]
) -> PredictedChunk:
    faults = dict(examples.faults)
    encode = partial(examples.batch, bundle.signature)

    def run(batch: Batch, indices: Array) -> Predictions:
        try:
            return predict(batch)
        except InputError as error:
            raise examples.located(error, indices) from None

    def encode_all() -> tuple[list[Batch], Batch]:
        good_rows = _without_faults(encode, examples, faults)
        # A row of the probe takes each bad one's place, so the others run as in a clean file.
        return good_rows, _filled(good_rows, _mask(faults, len(examples)), bundle.probe.batch[:1])

    good_rows, batch = encode_all()
    try:
        predictions = predict(batch)
    except InputError:
        _without_faults(lambda indices: run(batch[indices], indices), examples, faults)
        good_rows, batch = encode_all()
        predictions = run(batch, np.arange(len(batch)))
    return PredictedChunk(predictions, faults, _mask(faults, len(examples)), good_rows)


def _without_faults(
    attempt: Callable[[Array], Result], examples: Examples, faults: dict[int, str]
) -> list[Result]:
    """Returns the results of all but the bad rows, in parts and in order, and adds to `faults`.

    An attempt that fails names one row. The rest are tried again in halves, so a bad row costs two
    more attempts, and no row is in more than about log2(rows) of them.
    """
    results = []
    pending = [np.flatnonzero(~_mask(faults, len(examples)))]
    while pending:
        indices = pending.pop()
        if not len(indices):
            continue
        try:
            results.append(attempt(indices))
        except InputError as error:
            if error.place is None:
                raise
            index = error.place.row - examples.start
            assert index in indices, "a place counts over all the source's rows"
            # The error itself would keep its frames, and a whole image in them.
            faults[index] = str(error)
            others = indices[indices != index]
            middle = len(others) // 2
            pending += [others[middle:], others[:middle]]
    return results


def _mask(faults: dict[int, str], rows: int) -> Array:
    is_bad = np.zeros(rows, bool)
    is_bad[list(faults)] = True
    return is_bad


def _filled(good_rows: list[Batch], is_bad: Array, stand_in: Batch) -> Batch:
    """Joins the good rows, with `stand_in` at the place of each bad one."""
    if not is_bad.any():
        return Batch.concatenate(good_rows)
    positions = np.where(is_bad, 0, np.cumsum(~is_bad))
    return Batch.concatenate([stand_in, *good_rows])[positions]
