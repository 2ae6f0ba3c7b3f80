"""Chooses which of a model's outputs holds its class scores, and checks its shape."""

import math

from ...core.errors import InputError, quoted
from ...core.types import Shape
from .dataflow import (
    FINAL_ACTIVATIONS,
    WEIGHTED_OPS,
    Op,
    OutputNames,
    Trace,
    Value,
    projected_from,
    walk_back,
)

TAGGER_SHAPE = "a tagger gives (rows, positions, classes)"
SPANS = "Models that give spans are not supported"
ONE_SCORE_A_POSITION = (
    "If it tags each position with one of two classes, wrap it in a module that returns "
    f"scores[..., None]. If it points to a position, it gives a span. {SPANS}"
)
RETURN_SCORES = (
    "return logits or probabilities. If it is a tagger that ends in a CRF, return its emissions, "
    "for the client to decode"
)
TIME_FIRST = (
    "It seems to take its input time first, which is not supported; give the data batch first, and "
    "wrap the model in a module that transposes it"
)

Outputs = dict[OutputNames, Value]


def choose_output(trace: Trace, rows: int, wanted: str | None) -> tuple[str, list[str]]:
    """Returns the output's index or name, and a warning if others could also be scores."""
    outputs = trace.outputs
    choices = _describe(outputs)
    span = _ends_of_a_span(trace, rows)
    if wanted is not None:
        for names in outputs:
            if wanted in names and names in span:
                raise _span_refusal(span)
            if wanted in names:
                return names[-1], []
        raise InputError(
            f"--output is {quoted(wanted)}; counting from 0, the model's tensors are: {choices}"
        )

    floats = {names: value for names, value in outputs.items() if value.is_float}
    if not floats:
        raise InputError(f"the model gives no tensor of scores; {RETURN_SCORES}")
    if len(outputs) == 1:
        return next(iter(outputs))[-1], []

    computed = {names: value for names, value in floats.items() if value.depends_on_input}
    by_row = {n: value for n, value in computed.items() if is_classifier_shape(value.shape, rows)}
    by_position = {
        n: value for n, value in computed.items() if _is_tagger_shape(trace, value, rows)
    }
    if span and by_row.keys() <= span.keys():
        raise _span_refusal(span)

    candidates = by_row
    chosen = _evident_scores(by_row, len(floats))
    if chosen is None or any(names[-1] == "logits" for names in by_position):
        candidates = {n: value for n, value in computed.items() if n in by_row or n in by_position}
        chosen = _evident_scores(candidates, len(floats))
    if chosen in span:
        raise _span_refusal(span)
    if chosen is None:
        message = (
            f"cannot tell which output holds the class scores; pass --output with one of: {choices}"
        )
        if not candidates:
            message += f". None has the shape (rows, classes), and {TAGGER_SHAPE}"
        raise InputError(message)

    name = chosen[-1]
    for other_names, other in candidates.items():
        if _is_other_reading(other, candidates[chosen]):
            raise InputError(
                f"output {other_names[-1]} is computed from output {name} by more than a softmax "
                "or a sigmoid, so the two would be served with other probabilities; pass --output "
                f"with one of: {choices}"
            )
    warnings = []
    has_tags_too = any(
        projected_from(_logits_of(by_position[n])) for n in by_position.keys() - {chosen}
    )
    if (len(candidates) > 1 or has_tags_too) and name != "logits":
        warnings.append(f"output {name} was taken for the class scores; --output chooses another")
    return _with_own_sigmoids(chosen, candidates, rows)[-1], warnings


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
    if not (is_classifier_shape(output.shape, rows) or _is_tagger_shape(trace, output, rows)):
        raise InputError(
            f"the model gives shape {output.shape} for {rows} rows; a classifier gives "
            f"(rows, classes), and {TAGGER_SHAPE}. {_advice_on_shape(trace, rows)}"
        )


def last_activation(output: Value) -> Value | None:
    """Returns the softmax or sigmoid that gives the output, with at most a log or exp after it."""
    last = output.origin
    if last.op in (Op.LOG, Op.EXP):
        last = last.inputs[0].origin
    return last if last.op in FINAL_ACTIVATIONS else None


def _logits_of(output: Value) -> Value:
    """Returns the tensor before the output's last activation, or the output if it has none."""
    activation = last_activation(output)
    if activation:
        return activation.inputs[0].origin
    return output.origin


def _describe(outputs: Outputs) -> str:
    descriptions = [
        f"{' or '.join(dict.fromkeys(names))} (shape {value.shape})"
        for names, value in outputs.items()
    ]
    return ", ".join(descriptions[:10])


def is_classifier_shape(shape: Shape, rows: int) -> bool:
    if rows == 1:
        return True
    return shape[:1] == (rows,) and math.prod(shape) // rows in (1, *shape[1:])


def _is_tagger_shape(trace: Trace, output: Value, rows: int) -> bool:
    """The positions may be folded into the batch axis, as a loss takes them."""
    if len(output.shape) == 3:
        return output.shape[0] == rows
    folded = [rows * length for length in _input_lengths(trace) if length > 1]
    return len(output.shape) == 2 and output.shape[0] in folded


def _input_lengths(trace: Trace) -> set[int]:
    return {size for value in trace.inputs.values() for size in value.shape[1:]}


def _advice_on_shape(trace: Trace, rows: int) -> str:
    shape = trace.output.shape
    second_axes = [value.shape[1:2] for value in trace.inputs.values()]
    if shape[:1] in second_axes and rows not in shape[1:-1]:
        return TIME_FIRST
    if shape[:1] in second_axes:
        return "Wrap it in a module that returns scores.transpose(0, 1)"
    if shape[:2] == (2, rows) and len(shape) == 3 and shape[2] in _input_lengths(trace):
        return f"These seem to be the start and the end of a span. {SPANS}"
    if (
        shape[:1] == (rows,)
        and len(shape) == 4
        and shape[2] == shape[3]
        and shape[1:2] in second_axes
    ):
        return "If these are a CRF's scores for pairs of labels, return its emissions"
    if shape[:1] == (rows,):
        return "Scores along several axes of positions, as for each pixel, are not supported"
    return "Keep the batch axis first"


def _ends_of_a_span(trace: Trace, rows: int) -> Outputs:
    """Returns the outputs that each score an input's positions, if there are several."""
    ends = {}
    for names, value in trace.outputs.items():
        length = value.size // rows
        has_shape = value.is_float and is_classifier_shape(value.shape, rows) and length > 1
        if has_shape and length in _input_lengths(trace) and _scores_positions(value, rows):
            ends[names] = value
    # Logits and their softmax are one end.
    return ends if len(set(map(_logits_of, ends.values()))) > 1 else {}


def _scores_positions(output: Value, rows: int) -> bool:
    """Returns whether an output's last products each take a vector for every one of its scores.

    A classifier's take one vector for each row, and have weights for each class.
    """

    def is_product(value: Value) -> bool:
        return value.op in WEIGHTED_OPS

    def takes_each_position(product: Value) -> bool:
        length = output.size // rows
        for operand in product.varying_inputs:
            # The positions are an axis beside the rows and the features, or are folded.
            is_beside = len(operand.shape) > 2 and operand.size > output.size
            if (is_beside and length in operand.shape) or operand.shape[0] == output.size:
                return True
        return False

    products = list(filter(is_product, walk_back([output], stop_at=is_product)))
    return bool(products) and all(map(takes_each_position, products))


def _span_refusal(span: Outputs) -> InputError:
    return InputError(
        f"the model gives the start and the end of a span: outputs {_describe(span)} each have a "
        f"score for each position. {SPANS}"
    )


def _evident_scores(candidates: Outputs, float_outputs: int) -> OutputNames | None:
    """Returns the output called `logits`, or the only one that a last Linear or convolution gives.

    All the others must be features that it is computed from. If it comes first, they may also be
    derived from those, with no weights of their own.
    """
    for names in candidates:
        if names[-1] == "logits":
            return names

    # Logits and their softmax are one candidate.
    distinct: dict[Value, OutputNames] = {}
    for names, value in candidates.items():
        distinct.setdefault(_logits_of(value), names)
    if len(distinct) == 1 and len(candidates) == float_outputs:
        return next(iter(candidates))

    mapped = [logits for logits in distinct if projected_from(logits)]
    last_mapped = [logits for logits in mapped if not any(map(logits.feeds, distinct))]
    if len(last_mapped) != 1:
        return None
    [scores] = last_mapped
    others = [other for other in distinct if other is not scores]
    if len(mapped) == 1 and all(other.feeds(scores) for other in others):
        return distinct[scores]
    comes_first = scores is next(iter(distinct))
    if comes_first and not any(_has_own_weights(other, scores) for other in others):
        return distinct[scores]
    return None


def _is_other_reading(output: Value, scores: Value) -> bool:
    """Returns whether an output may be the scores' probabilities, as with a temperature."""
    return (
        output.size == scores.size
        and scores.origin.feeds(output.origin)
        and _logits_of(output) is not scores.origin
        and not _has_own_weights(output, scores)
    )


def _with_own_sigmoids(chosen: OutputNames, candidates: Outputs, rows: int) -> OutputNames:
    """Returns the output that is a sigmoid of several chosen logits, or else the chosen one.

    Alone, those logits would get a softmax.
    """
    logits = candidates[chosen].origin
    for names, value in candidates.items():
        activation = last_activation(value)
        is_sigmoid = activation is not None and activation.op is Op.SIGMOID
        if is_sigmoid and _logits_of(value) is logits and value.size > rows:
            return names
    return chosen


def _has_own_weights(output: Value, scores: Value) -> bool:
    """Returns whether an output uses weights that `scores` does not, as a second head does."""

    def is_shared(value: Value) -> bool:
        return value is scores or value.feeds(scores)

    own = [value for value in walk_back([output], stop_at=is_shared) if not is_shared(value)]
    return any(_is_weight(operand) for value in own for operand in value.inputs)


def _is_weight(value: Value) -> bool:
    is_constant = value.is_float and not value.depends_on_input
    return is_constant and value.size > 1 and value.fill_value is None
