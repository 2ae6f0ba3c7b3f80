"""Verifies a graph against a reference: each layer alone, then the whole graph from end to end."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from ...bundle.format.manifest import Manifest
from ...bundle.format.report import Check, Report
from ...bundle.format.store import FUSED
from ...bundle.outputs import (
    GATE_POSITIONS,
    GATES,
    GRAPH_OUTPUTS,
)
from ...bundle.runtime.devices import Device, choose_device
from ...bundle.runtime.native.library import OperatorUnavailable, check_operator
from ...bundle.runtime.ort_setup import ort
from ...bundle.runtime.settings import EngineSettings
from ...core.batch import Batch
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.layout import mean_over_real
from ..gates.structure import gate_values
from ..passes.unrolling import unroll_stacks
from ..signature.rows import RowMaker
from ..sources.onnx_files import OnnxFile
from ..trace.dataflow import Value
from ..trace.onnx_program import OnnxProgram
from .answers import OwnFile, OwnModel, OwnModule, check_answers
from .layerwise import LayerwiseVerification
from .pairing import Counterpart
from .raw_rows import raw_rows
from .reference import SOURCE_OUTPUT, Reference, ReferenceOutputs
from .tolerances import OUTPUT_FLOOR, check_output

MAX_GATE_ROUNDING = 1e-3
GATE_MEAN = "T's mean over real positions"


def verification_device(request: str) -> Device:
    """Returns the device to verify on. It also refuses a bad setting, before the slow work.

    `auto` is the CPU, since cuDNN may choose a convolution too inexact for one layer's tolerance.
    The probe covers whichever device serves the model.
    """
    EngineSettings.read()
    return choose_device("cpu" if request == "auto" else request)


def has_bundle_outputs(model: onnx.ModelProto) -> bool:
    return (
        tuple(output.name for output in model.graph.output[: len(GRAPH_OUTPUTS)]) == GRAPH_OUTPUTS
    )


def verify_graph(
    reference: Reference, subject: OnnxProgram, warnings: Sequence[str] = ()
) -> Report:
    """Runs every check of `subject`, and returns the report, which starts with these warnings."""
    head = reference.head.in_bundle() if has_bundle_outputs(subject.model) else reference.head
    layerwise = LayerwiseVerification(reference, subject, head)
    averaging = _averaging_checks(reference, subject, layerwise.counterparts)
    layers = tuple(
        layer.model_copy(update={"checks": layer.checks + averaging.get(layer.index, ())})
        for layer in layerwise.layers()
    )
    lengths = {}
    for axis in reference.inputs.signature.variable_axes:
        tried = {axis.size(target.rows.arrays) for target in reference.targets}
        lengths[reference.inputs.describe_axis(axis)] = tuple(sorted(tried))
    return Report(
        reference=reference.source.description,
        source_compared=not reference.source.file,
        device=str(subject.device),
        rows=len(reference.rows),
        row_kind=reference.source.row_kind,
        batch_sizes=layerwise.batch_sizes,
        lengths=lengths,
        layers=layers,
        wiring=tuple(layerwise.wiring()),
        outputs=tuple(_end_to_end_checks(reference, subject, layerwise.batch_sizes)),
        problems=tuple(layerwise.problems()),
        sigmoids=tuple(layerwise.structure.sigmoids),
        warnings=(*warnings, *reference.warnings(), *layerwise.warnings(), *_caveats(reference)),
        versions=_library_versions(),
    )


@cache
def _library_versions() -> dict[str, str]:
    versions = {name: version(name) for name in ("highwaynet", "torch", "onnx", "onnxscript")}
    return versions | {"onnxruntime": ort.__version__}


def _caveats(reference: Reference) -> Iterator[str]:
    if reference.source.file:
        yield "no source was compared: a fault that the original file already had cannot be seen"
    rounding = reference.targets[0].rounding[GATES]
    if rounding > MAX_GATE_ROUNDING:
        yield (
            f"the model is badly conditioned: float32 alone moves its gates by {rounding:.1g}, "
            "so the checks from end to end are loose"
        )


class FusedProgram(OnnxProgram):
    """A fused graph, traced as standard operators and run with the kernel computing each T and y.

    The kernel outputs neither H nor a pre-activation. Those come from the standard operators, on
    the stack's weights.
    """

    def __init__(self, model: onnx.ModelProto, device: Device) -> None:
        super().__init__(unroll_stacks(model, with_kernel=False), device)
        self._by_layer = OnnxProgram(unroll_stacks(model, with_kernel=True), device)
        self._unmodified = OnnxProgram(model, device)

    def outputs(self, rows: Batch) -> dict[str, Array]:
        return self._unmodified.outputs(rows)

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        return self._by_layer.run(rows, watch, force)


def verify_fused(
    report: Report, reference: Reference, fused: onnx.ModelProto, layers: int, device: Device
) -> Report:
    """Adds the same checks of the fused graph, of that many `layers`, to the portable one's."""
    warnings = []
    try:
        if EngineSettings.read().fused == "off":
            raise OperatorUnavailable("HIGHWAY_FUSED is off")
        check_operator(device)
        subject: OnnxProgram = FusedProgram(fused, device)
    except OperatorUnavailable as reason:
        subject = OnnxProgram(unroll_stacks(fused, with_kernel=False), device)
        warnings.append(
            f"{FUSED} was verified as standard operators, and its kernel is left to the probe: "
            f"{reason}"
        )
    both = report.including(verify_graph(reference, subject, warnings), FUSED)
    return both.model_copy(update={"fused": layers})


def verify_answers(
    report: Report, reference: Reference, manifest: Manifest, bundle: Path, device: Device
) -> Report:
    """Adds the last check to a report: the stored bundle's answers, against the source's own."""
    source = reference.source
    if isinstance(source.original, OnnxFile):
        own_model: OwnModel = OwnFile(source.original.as_stored(), str(source.output))
    else:
        own_model = OwnModule(source.original, str(source.output))
    rows = raw_rows(source, manifest, reference.rows)
    request = "cpu" if device.gpu is None else f"cuda:{device.gpu}"
    return check_answers(report, own_model, rows, bundle, request)


def _averaging_checks(
    reference: Reference, subject: OnnxProgram, counterparts: list[Counterpart]
) -> dict[int, tuple[Check, ...]]:
    """Checks, by layer, that a bundle's `gates` are its own T averaged over the real positions.

    No earlier layer's error reaches this check, so it names the layer whose mean counts padding.
    """
    if not (has_bundle_outputs(subject.model) and any(layout.grid for layout in reference.layouts)):
        return {}
    rows = Batch.concatenate([reference.rows.repeated(4), RowMaker(reference.inputs).synthetic(4)])
    tensors = subject.tensors(rows)
    ends = np.cumsum([layout.width for layout in reference.layouts])
    served = np.split(tensors[GATES], ends, axis=1)

    row_kind = reference.source.row_kind
    checks: dict[int, tuple[Check, ...]] = {}
    for index, (layer, layout) in enumerate(zip(counterparts, reference.layouts, strict=True)):
        if not (layout.grid and isinstance(layer, HighwayLayer)):
            continue
        activation = tensors.get(layer.gate.activation.key)
        shape = reference.exact(rows).layers[index].gate.activation.shape
        if activation is None or activation.size != math.prod(shape):
            continue
        gate = gate_values(layer.gate, {layer.gate.activation: activation})
        expected = mean_over_real(*reference.by_position(index, gate.reshape(shape), rows))
        check = check_output(GATE_MEAN, served[index], expected, OUTPUT_FLOOR, row_kind)
        checks[index] = (check.model_copy(update={"lengths": reference.lengths_of(rows)}),)
    return checks


def _end_to_end_checks(
    reference: Reference, subject: OnnxProgram, sizes: tuple[int, ...]
) -> list[Check]:
    """Returns the worst check of each of the unmodified graph's outputs.

    The layerwise runs do not cover this: onnxruntime fuses no nodes around a watched tensor.
    """
    names = [output.name for output in subject.model.graph.output]
    own_name = {SOURCE_OUTPUT: names[0]}
    if has_bundle_outputs(subject.model):
        own_name = {name: name for name in names}

    row_kind = reference.source.row_kind
    worst: dict[str, Check] = {}
    for target, indices in _batches(reference, sizes):
        rows = target.rows[indices]
        try:
            outputs = subject.outputs(rows)
            if SOURCE_OUTPUT in own_name:
                outputs[names[0]] = reference.by_answer(outputs[names[0]], rows)
        except Exception:
            # onnxruntime's errors share no narrower base. With no output, every check fails.
            outputs = dict.fromkeys(names, np.full(len(indices), np.nan))
        for name in own_name.keys() & target.exact.keys():
            # A few rows give a poor estimate of the source's own rounding.
            tolerance = max(reference.targets[0].tolerance(name), target.tolerance(name))
            actual = outputs[own_name[name]]
            expected = target.exact[name][indices]
            if name.startswith(GATE_POSITIONS):
                check = check_output(
                    GATE_POSITIONS, actual, expected[..., None], tolerance, row_kind
                )
                check = check.model_copy(update={"unit": None})
            else:
                check = check_output(name, actual, expected, tolerance, row_kind)
            quantity = check.quantity
            if quantity not in worst or check.share > worst[quantity].share:
                lengths = reference.lengths_of(target.rows)
                worst[quantity] = check.model_copy(update={"lengths": lengths})
    return [
        worst[name] for name in (*GRAPH_OUTPUTS, GATE_POSITIONS, SOURCE_OUTPUT) if name in worst
    ]


def _batches(
    reference: Reference, sizes: tuple[int, ...]
) -> Iterator[tuple[ReferenceOutputs, Array]]:
    """Yields a batch of each size, then all the real rows, and then those of other lengths."""
    real, *resized = reference.targets
    *smaller, largest = sizes
    total = len(real.rows)
    for size in smaller:
        yield real, np.arange(size) % total
    for start in range(0, total, largest):
        yield real, np.arange(start, start + largest) % total
    for target in resized:
        yield target, np.arange(1)
        yield target, np.arange(len(target.rows))
