"""Chooses which of a model's outputs holds its class scores, and checks its shape."""

from ...core.errors import InputError, quoted
from .dataflow import FINAL_ACTIVATIONS, Op, OutputNames, Trace, Value, projected_from, walk_back

PER_POSITION = (
    "An output for each position is not supported; wrap the model in a module that pools the "
    "positions, or picks one"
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
    if wanted is not None:
        for names in outputs:
            if wanted in names:
                return names[-1], []
        raise InputError(
            f"--output is {quoted(wanted)}; counting from 0, the model's tensors are: {choices}"
        )

    floats = {names: value for names, value in outputs.items() if value.is_float}
    if not floats:
        raise InputError("the model gives no tensor of scores; return logits or probabilities")
    if len(outputs) == 1:
        return next(iter(outputs))[-1], []

    candidates = {
        names: value
        for names, value in floats.items()
        if value.depends_on_input and _has_classifier_shape(value, rows)
    }
    chosen = _evident_scores(candidates, len(floats))
    if chosen is None:
        message = (
            f"cannot tell which output holds the class scores; pass --output with one of: {choices}"
        )
        if not candidates:
            message += ". None has one row of scores a row: an output for each position is refused"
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
    if len(candidates) > 1 and name != "logits":
        warnings.append(f"output {name} was taken for the class scores; --output chooses another")
    return _with_own_sigmoids(chosen, candidates, rows)[-1], warnings


def check_output_shape(trace: Trace, rows: int) -> None:
    """Refuses an output that is not one vector of scores for each row."""
    output = trace.output
    if not output.is_float:
        raise InputError(
            "the model's output is not a tensor of scores; return logits or probabilities"
        )
    if not output.depends_on_input:
        raise InputError(
            "the model's scores cannot be followed back to its input; they may pass through numpy "
            "or a Python list, where an export needs tensors throughout"
        )
    if not _has_classifier_shape(output, rows):
        raise InputError(
            f"the model gives shape {output.shape} for {rows} rows; a classifier gives "
            f"(rows, classes). {_why_not_a_classifier(trace, rows)}"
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


def _has_classifier_shape(output: Value, rows: int) -> bool:
    if rows == 1:
        return True
    return output.shape[:1] == (rows,) and output.size // rows in (1, *output.shape[1:])


def _why_not_a_classifier(trace: Trace, rows: int) -> str:
    output = trace.output
    second_axes = [value.shape[1:2] for value in trace.inputs.values()]
    if output.shape[:1] in second_axes and rows not in output.shape[1:-1]:
        return TIME_FIRST
    if output.size > rows and output.size % rows == 0:
        return PER_POSITION
    return "Keep the batch axis first"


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
