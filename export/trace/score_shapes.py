"""The shapes that scores may have, and the advice for any other."""

import math

from ...core.errors import InputError
from ...core.types import Shape
from .dataflow import Trace, Value

SHAPES = "a classifier gives (rows, classes), and a tagger (rows, positions, classes)"
SPANS = "Models that give spans are not supported"
RETURN_SCORES = (
    "return logits or probabilities. If it is a tagger that ends in a CRF, return its emissions, "
    "for the client to decode"
)
ONE_SCORE_A_POSITION = (
    "If it tags each position with one of two classes, wrap it in a module that returns "
    f"scores[..., None]. If it points to a position, it gives a span. {SPANS}"
)
TIME_FIRST = (
    "It seems to take its input time first, which is not supported; give the data batch first, and "
    "wrap the model in a module that transposes it"
)


def check_output_shape(trace: Trace, rows: int) -> None:
    """Refuses an output that is not one vector of scores for each row, or for each position."""
    output = trace.output
    if not output.is_float:
        raise InputError(f"the model's output is not a tensor of scores; {RETURN_SCORES}")
    if not output.depends_on_input:
        raise InputError(
            "the model's scores cannot be followed back to its input; they may pass through numpy "
            "or a Python list, where an export needs tensors throughout"
        )
    if not (is_classifier_shape(output.shape, rows) or is_tagger_shape(trace, output, rows)):
        raise InputError(
            f"the model gives shape {output.shape} for {rows} rows; {SHAPES}. "
            + _advice(trace, rows)
        )


def is_classifier_shape(shape: Shape, rows: int) -> bool:
    if rows == 1:
        return True
    return shape[:1] == (rows,) and math.prod(shape) // rows in (1, *shape[1:])


def is_tagger_shape(trace: Trace, output: Value, rows: int) -> bool:
    """The positions may be folded into the batch axis, as a loss takes them."""
    if len(output.shape) == 3:
        return output.shape[0] == rows
    if len(output.shape) != 2:
        return False
    positions, rest = divmod(output.shape[0], rows)
    if rest or positions < 2:
        return False
    # They may be cut to the longest row. A classifier that takes time first gives that many too.
    return positions in input_lengths(trace) or output.shape[0] not in _sequence_lengths(trace)


def input_lengths(trace: Trace) -> set[int]:
    """Returns the size of each of the inputs' axes but the batch."""
    return {size for value in trace.inputs.values() for size in value.shape[1:]}


def _sequence_lengths(trace: Trace) -> set[int]:
    return {value.shape[1] for value in trace.inputs.values() if len(value.shape) > 1}


def _advice(trace: Trace, rows: int) -> str:
    shape = trace.output.shape
    lengths = _sequence_lengths(trace)
    if len(shape) == 4 and shape[2] == shape[3] and rows in shape[:2] and lengths & {*shape[:2]}:
        return (
            "If these are a CRF's scores for pairs of labels, return its emissions, for the client "
            "to decode"
        )
    if lengths.intersection(shape[:1]) and rows not in shape[1:-1]:
        return TIME_FIRST
    if lengths.intersection(shape[:1]):
        return (
            "Wrap it in a module that returns scores.transpose(0, 1). If they come from the data "
            "of a packed sequence, unpack that first, with pad_packed_sequence(batch_first=True)"
        )
    if len(shape) == 3 and shape[:2] == (2, rows) and shape[2] in lengths:
        return f"These seem to be the start and the end of a span. {SPANS}"
    if shape[:1] == (rows,):
        return "Scores along several axes of positions, as for each pixel, are not supported"
    return "Keep the batch axis first, and in a tagger keep every position, even the padding"
