"""Chooses which of a model's outputs holds its class scores."""

from ...core.errors import InputError, quoted
from .affine import projected_from
from .dataflow import Op, OutputNames, Trace, Value
from .head import before_activation, has_classifier_shape, last_activation


def choose_output(trace: Trace, rows: int, wanted: str | None) -> tuple[str, list[str]]:
    """Returns the output's index or name, and a warning if it was chosen from several that could be scores."""
    outputs = trace.outputs
    choices = ", ".join(
        f"{' or '.join(dict.fromkeys(names))} (shape {value.shape})"
        for names, value in list(outputs.items())[:10]
    )
    if wanted is not None:
        chosen = next((names for names in outputs if wanted in names), None)
        if chosen is None:
            raise InputError(
                f"--output is {quoted(wanted)}; counting from 0, the model's tensors are: {choices}"
            )
        return chosen[-1], []
    if not any(value.is_float for value in outputs.values()):
        raise InputError("the model gives no tensor of scores; return logits or probabilities")
    if len(outputs) == 1:
        return next(iter(outputs))[-1], []
    candidates = {
        names: value
        for names, value in outputs.items()
        if value.is_float and value.depends_on_input and has_classifier_shape(value, rows)
    }
    if (
        chosen := _evident_scores(candidates, sum(value.is_float for value in outputs.values()))
    ) is None:
        per_position = (
            ""
            if candidates
            else ". None has one row of scores a row: an output for each position is refused"
        )
        raise InputError(
            f"cannot tell which output holds the class scores; pass --output with one of: {choices}{per_position}"
        )
    warning = f"output {chosen[-1]} was taken for the class scores; --output chooses another"
    warnings = [warning] * (len(candidates) > 1 and chosen[-1] != "logits")
    for names, value in candidates.items():
        if _is_other_reading(value, candidates[chosen]):
            raise InputError(
                f"output {names[-1]} is computed from output {chosen[-1]} by more than a softmax or a sigmoid, so the "
                f"two would be served with other probabilities; pass --output with one of: {choices}"
            )
    return _with_own_sigmoids(chosen, candidates, rows)[-1], warnings


def _is_other_reading(output: Value, scores: Value) -> bool:
    """Returns whether an output may be the model's own probabilities for these scores, as with a temperature."""
    is_derived = output.size == scores.size and scores.origin.feeds(output.origin)
    return (
        is_derived
        and before_activation(output).origin is not scores.origin
        and not _has_own_weights(output, scores)
    )


def _with_own_sigmoids(
    chosen: OutputNames, candidates: dict[OutputNames, Value], rows: int
) -> OutputNames:
    """Returns the output that is a sigmoid of several chosen logits, if any. Alone, they would get a softmax."""
    logits = candidates[chosen].origin
    for names, value in candidates.items():
        activation = last_activation(value)
        if (
            activation
            and activation.op is Op.SIGMOID
            and activation.inputs[0].origin is logits
            and value.size > rows
        ):
            return names
    return chosen


def _evident_scores(candidates: dict[OutputNames, Value], float_outputs: int) -> OutputNames | None:
    """Returns the output called `logits`, or else the only one that a last Linear or convolution gives.

    All the others must be features that it is computed from. If it comes first, they may also be derived from those,
    with no weights of their own.
    """
    if named := [names for names in candidates if names[-1] == "logits"]:
        return named[0]
    distinct: dict[Value, OutputNames] = {}  # Logits and their softmax are one candidate.
    for names, value in candidates.items():
        distinct.setdefault(before_activation(value).origin, names)
    if len(distinct) == 1 and len(candidates) == float_outputs:
        return next(iter(candidates))
    mapped = [logits for logits in distinct if projected_from(logits)]
    last = [logits for logits in mapped if not any(logits.feeds(other) for other in distinct)]
    if len(last) != 1:
        return None
    is_first = last[0] is next(iter(distinct)) and not any(
        _has_own_weights(other, last[0]) for other in distinct
    )
    from_features = len(mapped) == 1 and all(
        other.feeds(last[0]) for other in distinct if other is not last[0]
    )
    return distinct[last[0]] if is_first or from_features else None


def _has_own_weights(output: Value, scores: Value) -> bool:
    """Returns whether weights that `scores` does not use go into another output, as they do into a second head."""
    pending, seen = [output], {scores}
    while pending:
        if (value := pending.pop()) in seen or value.feeds(scores):
            continue
        seen.add(value)
        if any(
            n.is_float and n.size > 1 and n.fill_value is None and not n.depends_on_input
            for n in value.inputs
        ):
            return True
        pending += [n for n in value.inputs if n.depends_on_input]
    return False
