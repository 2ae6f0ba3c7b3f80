"""The last check: the user's own model and the finished bundle must agree on the same raw rows.

Every other check compares with a reference that is built from the export's reading of the model,
and so would repeat a misreading. This one uses none of that: no trace, no patch, no float64 copy,
and nothing that was found of the head.

What the model returns must be the served probabilities, their logarithms, or the served logits.
Two steps are shared, and so are not checked: an image is decoded in one way for both, and a
checkpoint is given its own encoded rows.
"""

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self
from unittest import mock

import numpy as np
import onnx
import torch
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn

from ...bundle import Predictions, load
from ...bundle.format.report import Check, Report
from ...bundle.outputs import LOGITS, PROBABILITIES
from ...bundle.places import Places
from ...bundle.runtime.ort_setup import cpu_quota, ort, session_options
from ...core.errors import first_line
from ...core.types import Array
from .tolerances import OUTPUT_FLOOR, check_output

COPIES = 2
"""A row runs beside a copy, since a model that calls `squeeze()` may take no batch of one."""
SLACK = 1e-3
DISTURBANCE = 100.0
TAKEN_FOR_LOGITS = (
    "the source's scores are plainly probabilities, and would be served as logits; if they are "
    "logits, end the model in a softmax"
)
FEWER_POSITIONS = "the source scores fewer of a row's positions than the bundle labels"
ROUNDED = (
    "the data has whole numbers that the bundle's float32 input rounds, and the source's answer is "
    "another; subtract an offset from them before the model, or give ids an input of integers"
)


class RawRow(NamedTuple):
    instance: object
    """As a client sends it."""
    arrays: Mapping[str, Array]
    """As the user's own code gives it to the model, by parameter and with no batch axis."""
    positions: Array | None = None
    """Those that a tagger's bundle answers for, once it has been asked."""


class _Answers(NamedTuple):
    """What is served: a vector for each row, or for each real position of a tagger's rows."""

    logits: Array
    probabilities: Array
    rows: int
    positions: Array | None
    """A tagger's: where each is in its row."""

    @classmethod
    def of(cls, served: Predictions) -> Self:
        rows = len(served.arrays[LOGITS])
        positions = Places.of(served, np.arange(rows)).positions
        return cls(served.by_label(LOGITS), served.by_label(PROBABILITIES), rows, positions)

    def check(self, quantity: str, served: Array, own: Array, tolerance: float) -> Check:
        check = check_output(f"the source's own {quantity}", served, own, tolerance, "raw")
        if self.positions is None or check.unit is None:
            return check
        position = int(self.positions[np.abs(served - own).max(1).argmax()])
        return check.model_copy(update={"position": (position,), "batch_size": self.rows})


@dataclass(frozen=True)
class OwnModule:
    module: nn.Module
    """A private copy, on the CPU and in eval mode."""
    output: str

    def scores(self, arrays: Mapping[str, Array]) -> Array:
        """Returns one row's scores, as `_first_copy` does."""
        tensors = {name: torch.tensor(np.stack([array] * COPIES)) for name, array in arrays.items()}
        precisions = [torch.float32, torch.float64]
        if next(self.module.parameters(), torch.zeros(())).dtype == torch.float64:
            precisions.reverse()
        try:
            result = self._call(tensors, precisions[0])
        except RuntimeError:
            # A model that casts its input may take the other precision.
            result = self._call(tensors, precisions[1])
        scores = _member(result, self.output)
        return _first_copy(scores.detach().double().numpy(), COPIES)

    def _call(self, tensors: dict[str, Tensor], dtype: torch.dtype) -> Any:
        named = dict(tensors)
        for name, tensor in tensors.items():
            if tensor.is_floating_point():
                named[name] = tensor.to(dtype, copy=True)
        positional: list[Tensor] = []
        for parameter in inspect.signature(self.module.forward).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL and not positional:
                positional.append(named.pop(next(iter(named))))
            if parameter.name not in named or parameter.kind is parameter.KEYWORD_ONLY:
                break
            positional.append(named.pop(parameter.name))
        # A transformer's fast path leaves zeros at the padding, which training never did.
        slow_path = mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False)
        with torch.no_grad(), slow_path:
            return self.module(*positional, **named)

    def disturbed(self) -> Iterator[Self]:
        """Yields the model with each tensor of weights in turn replaced by large random numbers."""
        random = torch.Generator().manual_seed(0)
        for weight in reversed(list(self.module.parameters())):
            original = weight.data
            noise = DISTURBANCE * torch.randn(weight.shape, generator=random)
            weight.data = noise.to(weight.dtype)
            try:
                yield self
            finally:
                weight.data = original


def _first_copy(scores: Array, copies: int) -> Array:
    """Returns a row's scores as a matrix, which for a tagger is [positions, classes]."""
    own: Array = scores.reshape(copies, -1)[0]
    is_matrix = scores.ndim > 1 and own.size % scores.shape[-1] == 0
    return own.reshape(-1, scores.shape[-1] if is_matrix else 1)


def _member(result: Any, path: str) -> Tensor:
    """Returns the tensor at a path such as `logits` or `1.0` in a tuple, a dict or an object."""
    if isinstance(result, Tensor):
        return result
    if isinstance(result, list | tuple):
        result = dict(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    if not isinstance(result, Mapping):
        name, _, rest = path.partition(".")
        return _member(getattr(result, name), rest)
    starts = [key for key in result if f"{path}.".startswith(f"{key}.")]
    longest = max(starts, key=lambda key: len(str(key)))
    return _member(result[longest], path[len(f"{longest}.") :])


class OwnFile:
    """An ONNX file as it was given, in a plain session of onnxruntime."""

    def __init__(self, model: onnx.ModelProto, output: str) -> None:
        self._model = model
        self._output = output
        options = session_options(cpu_quota())
        try:
            content = model.SerializeToString()
            self._session = ort.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception:
            # Its opset may be newer than onnxruntime's, whose errors share no narrower base.
            self._session = ReferenceEvaluator(model)

    def scores(self, arrays: Mapping[str, Array]) -> Array:
        inputs = [each for each in self._model.graph.input if each.name in arrays]
        declared = inputs[0].type.tensor_type.shape.dim
        copies = COPIES
        if declared and declared[0].dim_value:
            copies = declared[0].dim_value
        feeds = {}
        for each in inputs:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            feeds[each.name] = np.stack([arrays[each.name]] * copies).astype(dtype)
        [scores] = self._session.run([self._output], feeds)
        return _first_copy(scores.astype(np.float64), copies)

    def disturbed(self) -> Iterator[Self]:
        random = np.random.default_rng(0)
        for index, weight in reversed(list(enumerate(self._model.graph.initializer))):
            if weight.data_type == onnx.TensorProto.FLOAT and weight.dims:
                noise = random.normal(0, DISTURBANCE, weight.dims).astype(np.float32)
                changed = copy.deepcopy(self._model)
                tensor = onnx.numpy_helper.from_array(noise, weight.name)
                changed.graph.initializer[index].CopyFrom(tensor)
                yield type(self)(changed, self._output)


OwnModel = OwnModule | OwnFile
"""A model as its author runs it."""


def check_answers(
    report: Report, own_model: OwnModel, rows: Sequence[RawRow], bundle: Path, device: str
) -> Report:
    """Returns the report with this check added. `bundle` is a version's folder."""
    served_model = load(bundle, device=device)
    answered = []
    own_scores = []
    cause = "its scores are not finite"
    for row in rows:
        try:
            alone = served_model.predict([row.instance], gates="none")
            scores = own_model.scores(row.arrays)
        except Exception as error:
            # A row may be all padding, or have no answer without a longer one beside it.
            cause = first_line(error)
            continue
        positions = _Answers.of(alone).positions
        if positions is None:
            scores = scores.reshape(1, -1)
        elif positions.max() < len(scores):
            scores = scores[positions]
        else:
            return report.with_problems(FEWER_POSITIONS)
        if np.isfinite(scores).all():
            answered.append(row._replace(positions=positions))
            own_scores.append(scores)
    if not answered:
        problem = f"no row could be given both to the source and to the bundle: {cause}"
        return report.with_problems(problem)
    served = served_model.predict([row.instance for row in answered], gates="none")
    return _compare(report, own_model, answered, np.vstack(own_scores), _Answers.of(served))


def _compare(
    report: Report, own_model: OwnModel, rows: list[RawRow], own: Array, served: _Answers
) -> Report:
    """Adds the check of the reading of the model's scores that is nearest to what is served."""
    # Each of the two float32 runs may be a whole tolerance from the exact answer.
    allowed = {check.quantity: 2 * check.tolerance for check in report.outputs}
    tolerance = allowed[PROBABILITIES]
    with np.errstate(over="ignore"):
        readings = [
            served.check("probabilities", served.probabilities, _two_classes(own), tolerance),
            served.check(
                "log-probabilities", served.probabilities, _two_classes(np.exp(own)), tolerance
            ),
        ]
    if not any(check.passed for check in readings):
        as_logits = _check_as_logits(served, own, allowed)
        if as_logits.passed and _are_plainly_probabilities(own, own_model, rows):
            report = report.with_problems(TAKEN_FOR_LOGITS)
        else:
            readings.append(as_logits)
    nearest = min(readings, key=lambda check: check.share)
    if not nearest.passed and any(map(_is_rounded_by_float32, rows)):
        report = report.with_problems(ROUNDED)
    return report.model_copy(update={"answers": nearest})


def _is_rounded_by_float32(row: RawRow) -> bool:
    floats = [array for array in row.arrays.values() if array.dtype.kind == "f"]
    return any((array != array.astype(np.float32)).any() for array in floats)


def _check_as_logits(served: _Answers, own: Array, allowed: Mapping[str, float]) -> Check:
    logits = own
    if own.shape[1] == 1:
        logits = np.hstack([np.zeros_like(own), own])
    floor = 2 * OUTPUT_FLOOR * float(np.abs(logits).max())
    softmax = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
    checks = [
        served.check("logits", served.logits, logits, max(allowed[LOGITS], floor)),
        served.check("logits", served.probabilities, softmax, max(allowed[PROBABILITIES], floor)),
    ]
    return max(checks, key=lambda check: check.share)


def _two_classes(probabilities: Array) -> Array:
    """Takes a single probability for that of the second class."""
    if probabilities.shape[1] > 1:
        return probabilities
    return np.hstack([1 - probabilities, probabilities])


def _are_plainly_probabilities(own: Array, own_model: OwnModel, rows: list[RawRow]) -> bool:
    """Logits may lie from 0 to 1 by chance, but do not add up to 1, nor stay for any weights."""
    if _leaves_range(own):
        return False
    if own.shape[1] > 1 and np.allclose(own.sum(1), 1, atol=SLACK):
        return True
    for disturbed in own_model.disturbed():
        for row in rows:
            # These weights may make an index invalid.
            with contextlib.suppress(Exception):
                scores = disturbed.scores(row.arrays)
                if _leaves_range(scores if row.positions is None else scores[row.positions]):
                    return False
    return True


def _leaves_range(scores: Array) -> bool:
    return bool(((scores < -SLACK) | (scores > 1 + SLACK)).any())
