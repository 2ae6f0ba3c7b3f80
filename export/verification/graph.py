"""Verifies a graph against a reference: each layer alone, then the whole graph from end to end."""

import math
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from ...bundle.format.manifest import OUTPUTS, POSITIONS, Manifest
from ...bundle.format.probe import max_error
from ...bundle.format.report import Check, Report
from ...bundle.format.store import FUSED
from ...bundle.runtime.devices import Device, choose_device
from ...bundle.runtime.native.library import OperatorUnavailable, check_operator, fusing_enabled
from ...bundle.runtime.ort_setup import ort
from ...core.batch import Batch
from ...core.types import Array
from ..gates.finder import HighwayLayer
from ..gates.layout import mean_over_real
from ..passes.unrolling import unroll_stacks
from ..signature.rows import RowMaker
from ..trace.head import MIN_PROBABILITY
from ..trace.onnx_program import OnnxProgram
from .answers import check_answers
from .fused_program import FusedProgram
from .layerwise import LayerwiseVerification
from .pairing import Counterpart
from .raw_rows import raw_rows
from .reference import SOURCE_OUTPUT, Reference, ReferenceOutputs
from .tolerances import OUTPUT_FLOOR, output_tolerance

MAX_GATE_ROUNDING = 1e-3


def verification_device(request: str) -> Device:
    """Returns the device to verify on.

    `auto` is the CPU, since cuDNN may choose a convolution too inexact for one layer's tolerance. The probe covers
    whichever device serves the model.
    """
    return choose_device("cpu" if request == "auto" else request)


def has_bundle_outputs(model: onnx.ModelProto) -> bool:
    return tuple(output.name for output in model.graph.output[: len(OUTPUTS)]) == OUTPUTS


def verify_graph(reference: Reference, subject: OnnxProgram, warnings: list[str]) -> Report:
    """Runs every check of `subject`, and returns the report."""
    head = reference.head.in_bundle() if has_bundle_outputs(subject.model) else reference.head
    layerwise = LayerwiseVerification(reference, subject, head)
    inputs = reference.inputs
    is_source = not reference.source.file
    warnings = [*warnings, *reference.warnings(), *layerwise.warnings()]
    if not is_source:
        warnings.append(
            "no source was compared: a fault that the original file already had cannot be seen"
        )
    if (rounding := reference.targets[0].rounding["gates"]) > MAX_GATE_ROUNDING:
        warnings.append(
            f"the model is badly conditioned: float32 alone moves its gates by {rounding:.1g}, "
            "so the checks from end to end are loose"
        )
    averaging = _averaging_checks(reference, subject, layerwise.counterparts)
    lengths = zip(*(reference.lengths_of(target.rows) for target in reference.targets), strict=True)
    libraries = {name: version(name) for name in ("highwaynet", "torch", "onnx", "onnxscript")}
    return Report(
        reference=reference.source.description,
        source_compared=is_source,
        device=str(subject.device),
        rows=len(reference.rows),
        batch_sizes=layerwise.batch_sizes,
        lengths={
            inputs.describe_axis(axis): tuple(sorted(set(own)))
            for axis, own in zip(inputs.signature.variable_axes, lengths, strict=True)
        },
        layers=tuple(
            n.model_copy(update={"checks": n.checks + averaging.get(n.index, ())})
            for n in layerwise.layers()
        ),
        wiring=tuple(layerwise.wiring()),
        outputs=tuple(_end_to_end_checks(reference, subject, layerwise.batch_sizes)),
        problems=tuple(layerwise.problems()),
        sigmoids=tuple(layerwise.structure.sigmoids),
        warnings=tuple(warnings),
        versions=libraries | {"onnxruntime": ort.__version__},
    )


def verify_fused(
    report: Report, reference: Reference, fused: onnx.ModelProto, layers: int, device: Device
) -> Report:
    """Runs the same checks on the fused graph, and adds them to the portable graph's report.

    `layers` is how many layers it fuses.
    """
    try:
        if not fusing_enabled():
            raise OperatorUnavailable("HIGHWAY_FUSED is off")
        check_operator(device)
        subject: OnnxProgram = FusedProgram(fused, device)
        warnings = []
    except OperatorUnavailable as reason:
        subject = OnnxProgram(unroll_stacks(fused, with_kernel=False), device)
        warnings = [
            f"{FUSED} was verified as standard operators, and its kernel is left to the probe: {reason}"
        ]
    both = report.including(verify_graph(reference, subject, warnings), FUSED)
    return both.model_copy(update={"fused": layers})


def verify_answers(
    report: Report, reference: Reference, manifest: Manifest, bundle: Path, device: Device
) -> Report:
    """Adds the last check to a report: the stored bundle's answers, against those of the source itself."""
    rows = raw_rows(reference.source, manifest, reference.rows)
    request = "cpu" if device.gpu is None else f"cuda:{device.gpu}"
    return check_answers(report, reference.source.own_model(), rows, bundle, request)


def end_to_end_tolerance(targets: ReferenceOutputs, name: str) -> float:
    if name == "logits" and not targets.has_logits:
        # They are allowed what the probabilities' tolerance explains. The head's check compares their exponentials.
        allowed = end_to_end_tolerance(targets, "probabilities")
        least = float(targets.exact["probabilities"].min())
        return math.log((least + allowed) / max(least - allowed, MIN_PROBABILITY))
    # A probability's error is that of its logit, however small the probability.
    scale = np.abs(
        targets.exact["logits" if name == "probabilities" and targets.has_logits else name]
    )
    return output_tolerance(float(scale[np.isfinite(scale)].max(initial=0)), targets.rounding[name])


def _averaging_checks(
    reference: Reference, subject: OnnxProgram, counterparts: list[Counterpart]
) -> dict[int, tuple[Check, ...]]:
    """Checks, by layer, that a bundle's `gates` are the graph's own T averaged over the real positions.

    An error in an earlier layer does not reach this check, so it names the layer whose mean counts padding.
    """
    if not (has_bundle_outputs(subject.model) and any(layout.grid for layout in reference.layouts)):
        return {}
    rows = Batch.concatenate([reference.rows.repeated(4), RowMaker(reference.inputs).synthetic(4)])
    tensors, checks, stop = subject.tensors(rows), dict[int, tuple[Check, ...]](), 0
    for index, (layer, layout) in enumerate(zip(counterparts, reference.layouts, strict=True)):
        start, stop = stop, stop + layout.width
        if layout.grid and isinstance(layer, HighwayLayer) and layer.gate.activation.key in tensors:
            shape = reference.exact(rows).layers[index].gate.activation.shape
            if (activation := tensors[layer.gate.activation.key]).size != math.prod(shape):
                continue
            gate = layout.by_row(
                (1 - activation if layer.gate.flipped else activation).reshape(shape), rows
            )
            expected = mean_over_real(
                gate, layout.real(rows, reference.inputs.signature, gate.shape[:-1])
            )
            check = _check(
                "T's mean over real positions",
                tensors["gates"][:, start:stop],
                expected,
                OUTPUT_FLOOR,
            )
            checks[index] = (check.model_copy(update={"lengths": reference.lengths_of(rows)}),)
    return checks


def _end_to_end_checks(
    reference: Reference, subject: OnnxProgram, sizes: tuple[int, ...]
) -> list[Check]:
    """Checks the unmodified graph's outputs.

    onnxruntime fuses nodes only when no tensor between them is watched, so the layerwise runs do not cover this.
    """
    names = [output.name for output in subject.model.graph.output]
    compared = (
        {name: name for name in names}
        if has_bundle_outputs(subject.model)
        else {SOURCE_OUTPUT: names[0]}
    )
    real, total = reference.targets[0], len(reference.rows)
    batches = [(real, np.arange(size) % total) for size in sizes[:-1]]
    batches += [
        (real, np.arange(start, start + sizes[-1]) % total) for start in range(0, total, sizes[-1])
    ]
    batches += [
        (other, np.arange(size)) for other in reference.targets[1:] for size in (1, len(other.rows))
    ]

    checks: dict[str, Check] = {}
    for target, indices in batches:
        try:
            outputs = subject.outputs(target.rows[indices])
        except (
            Exception
        ):  # onnxruntime's errors share no narrower base. With no output, every check fails.
            outputs = dict.fromkeys(names, np.full(len(indices), np.nan))
        for name in compared.keys() & target.exact.keys():
            # A few rows give a poor estimate of the source's own rounding.
            tolerance = max(end_to_end_tolerance(each, name) for each in (real, target))
            quantity = POSITIONS if name.startswith(POSITIONS) else name
            check = _check(
                quantity, outputs[compared[name]], target.exact[name][indices], tolerance
            )
            if quantity not in checks or check.share > checks[quantity].share:
                checks[quantity] = check.model_copy(
                    update={"lengths": reference.lengths_of(target.rows)}
                )
    return [checks[name] for name in (*OUTPUTS, POSITIONS, SOURCE_OUTPUT) if name in checks]


def _check(quantity: str, actual: Array, expected: Array, tolerance: float) -> Check:
    actual, expected = actual.reshape(len(expected), -1), expected.reshape(len(expected), -1)
    error = max_error(actual, expected)
    unit = int(np.abs(actual - expected).max(0).argmax()) if np.isfinite(error) else None
    return Check(
        quantity=quantity,
        error=error,
        tolerance=tolerance,
        unit=unit,
        inputs="real",
        batch_size=len(actual),
    )
