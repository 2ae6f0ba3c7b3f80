"""Chooses which of a model's outputs holds its class scores."""

from ...core.errors import InputError, quoted
from .dataflow import FINAL_ACTIVATIONS, Op, OutputNames, Trace, Value, projected_from, walk_back
from .score_shapes import RETURN_SCORES, SHAPES, SPANS, is_classifier_shape, is_tagger_shape
from .spans import scores_each_position

Outputs = dict[OutputNames, Value]


class UnclearOutput(InputError):
    """Some outputs have the shape of scores, so the model took its rows in the right form."""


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
        message = f"the model gives no tensor of scores; {RETURN_SCORES}"
        if len(outputs) == 2:
            message += f". Its two outputs may also be the start and the end of a span. {SPANS}"
        raise InputError(message)
    if len(outputs) == 1:
        return next(iter(outputs))[-1], []

    candidates = _candidates(trace, floats, rows)
    chosen = _evident_scores(candidates, len(floats))
    _refuse_span(trace, candidates, chosen, rows)
    if chosen is None or _is_rivalled_by_tags(trace, chosen, rows):
        message = (
            f"cannot tell which output holds the class scores; pass --output with one of: {choices}"
        )
        if not candidates:
            raise InputError(f"{message}. None has the shape of scores: {SHAPES}")
        raise UnclearOutput(message)

    name = chosen[-1]
    for other_names, other in candidates.items():
        if _is_other_reading(other, candidates[chosen]):
            raise InputError(
                f"output {other_names[-1]} is computed from output {name} by more than a softmax "
                "or a sigmoid, so the two would be served with other probabilities; pass --output "
                f"with one of: {choices}"
            )
    warnings = []
    if (len(candidates) > 1 or _other_tags(trace, chosen, rows)) and name != "logits":
        warnings.append(f"output {name} was taken for the class scores; --output chooses another")
    return _with_own_sigmoids(chosen, candidates, rows)[-1], warnings


def _candidates(trace: Trace, floats: Outputs, rows: int) -> Outputs:
    """Returns the outputs that have a classifier's shape, and a tagger's too if none is evident."""
    by_row = {}
    of_either_shape = {}
    for names, value in floats.items():
        if not value.depends_on_input:
            continue
        if is_classifier_shape(value.shape, rows):
            by_row[names] = value
        if names in by_row or is_tagger_shape(trace, value, rows):
            of_either_shape[names] = value
    return by_row if _evident_scores(by_row, len(floats)) else of_either_shape


def _other_tags(trace: Trace, chosen: OutputNames, rows: int) -> list[OutputNames]:
    """Returns each other output that may be a tagger's scores, since a last map gives it."""
    found = []
    for names, value in trace.outputs.items():
        is_by_row = is_classifier_shape(value.shape, rows)
        has_shape = value.is_float and is_tagger_shape(trace, value, rows) and not is_by_row
        if names != chosen and has_shape and projected_from(_logits_of(value)):
            found.append(names)
    return found


def _is_rivalled_by_tags(trace: Trace, chosen: OutputNames, rows: int) -> bool:
    """Returns whether a tagger's scores have as good a claim as the chosen output.

    They do if they are called `logits`, or come first and are not its features, or if it may be
    their attention.
    """
    others = _other_tags(trace, chosen, rows)
    if chosen[-1] == "logits" or not others:
        return False
    scores = trace.outputs[chosen]
    first = next(iter(trace.outputs))
    if first in others and not _logits_of(trace.outputs[first]).feeds(scores):
        return True
    is_named = any(names[-1] == "logits" for names in others)
    return is_named or scores_each_position(trace, scores, rows)


def _refuse_span(trace: Trace, candidates: Outputs, chosen: OutputNames | None, rows: int) -> None:
    """Refuses two outputs that each score the positions, unless another is evidently the scores."""
    ends: Outputs = {}
    by_position = set()
    for names, value in trace.outputs.items():
        if not scores_each_position(trace, value, rows):
            continue
        by_position.add(names)
        if all(_is_another_end(value, end) for end in ends.values()):
            ends[names] = value
    if len(ends) < 2 or (chosen and chosen not in by_position):
        return
    message = (
        f"the model seems to give the start and the end of a span: outputs {_describe(ends)} each "
        f"have a score for each position. {SPANS}"
    )
    others = {names: candidates[names] for names in candidates if names not in by_position}
    others |= {names: trace.outputs[names] for names in _other_tags(trace, (), rows)}
    if others:
        message += f". To ship another output alone, pass --output with one of: {_describe(others)}"
    raise UnclearOutput(message)


def _is_another_end(output: Value, end: Value) -> bool:
    """Logits and their probabilities are one end, whichever comes first."""
    is_derived = _is_other_reading(output, end) or _is_other_reading(end, output)
    return _logits_of(output) is not _logits_of(end) and not is_derived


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
