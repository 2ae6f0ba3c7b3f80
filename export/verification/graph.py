"""Verifies a graph against a reference: each layer alone, then the whole graph from end to end."""

from importlib.metadata import version

import numpy as np
import onnx

from ...bundle.format.manifest import OUTPUTS
from ...bundle.format.probe import max_error
from ...bundle.format.report import Check, Report
from ...bundle.format.store import FUSED
from ...bundle.runtime.devices import Device, choose_device
from ...bundle.runtime.native.library import OperatorUnavailable, check_operator, fusing_enabled
from ...bundle.runtime.ort_setup import ort
from ..passes.unrolling import unroll_stacks
from ..trace.onnx_program import OnnxProgram
from .fused_program import FusedProgram
from .layerwise import LayerwiseVerification
from .reference import SOURCE_OUTPUT, Reference, ReferenceOutputs
from .tolerances import output_tolerance

MAX_GATE_ROUNDING = 1e-3


def verification_device(request: str) -> Device:
    """Returns the device to verify on.

    `auto` is the CPU, since cuDNN may choose a convolution too inexact for one layer's tolerance. The probe covers
    whichever device serves the model.
    """
    return choose_device("cpu" if request == "auto" else request)


def verify_graph(reference: Reference, targets: ReferenceOutputs, subject: OnnxProgram, warnings: list[str]) -> Report:
    """Runs every check of `subject`, and returns the report. `targets` are the reference's outputs on its rows."""
    layerwise = LayerwiseVerification(reference, subject)
    warnings = [*warnings, *layerwise.warnings()]
    if not reference.is_source:
        warnings.append("no source was compared: a fault that the original file already had cannot be seen")
    if targets.rounding["gates"] > MAX_GATE_ROUNDING:
        warnings.append(
            f"the model is badly conditioned: float32 alone moves its gates by {targets.rounding['gates']:.1g}, "
            "so the checks from end to end are loose"
        )
    libraries = {name: version(name) for name in ("highwaynet", "torch", "onnx", "onnxscript")}
    return Report(
        reference=reference.description,
        source_compared=reference.is_source,
        device=str(subject.device),
        rows=len(reference.rows),
        batch_sizes=layerwise.batch_sizes,
        layers=tuple(layerwise.layers()),
        wiring=tuple(layerwise.wiring()),
        outputs=tuple(_end_to_end_checks(reference, targets, subject, layerwise.batch_sizes)),
        problems=tuple(layerwise.problems()),
        sigmoids=tuple(layerwise.structure.sigmoids),
        warnings=tuple(warnings),
        versions=libraries | {"onnxruntime": ort.__version__},
    )


def verify_fused(
    report: Report, reference: Reference, targets: ReferenceOutputs, fused: onnx.ModelProto, layers: int, device: Device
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
        warnings = [f"{FUSED} was verified as standard operators, and its kernel is left to the probe: {reason}"]
    both = report.including(verify_graph(reference, targets, subject, warnings), FUSED)
    return both.model_copy(update={"fused": layers})


def end_to_end_tolerance(targets: ReferenceOutputs, name: str) -> float:
    # A probability's error is that of its logit, however small the probability.
    scale = np.abs(targets.exact["logits" if name == "probabilities" else name])
    return output_tolerance(float(scale[np.isfinite(scale)].max(initial=0)), targets.rounding[name])


def _end_to_end_checks(
    reference: Reference, targets: ReferenceOutputs, subject: OnnxProgram, sizes: tuple[int, ...]
) -> list[Check]:
    """Checks the unmodified graph's outputs.

    onnxruntime fuses nodes only when no tensor between them is watched, so the layerwise runs do not cover this.
    """
    output_names = [output.name for output in subject.model.graph.output]
    compared = {name: name for name in OUTPUTS} if tuple(output_names) == OUTPUTS else {SOURCE_OUTPUT: output_names[0]}
    tolerances = {name: end_to_end_tolerance(targets, name) for name in compared}
    total = len(reference.rows)
    batches = [np.arange(size) % total for size in sizes[:-1]]
    batches += [np.arange(start, start + sizes[-1]) % total for start in range(0, total, sizes[-1])]

    checks: dict[str, Check] = {}
    for indices in batches:
        outputs = subject.outputs(reference.rows[indices])
        for name, output_name in compared.items():
            actual, expected = outputs[output_name].reshape(len(indices), -1), targets.exact[name][indices]
            error = max_error(actual, expected)
            if name not in checks or error > checks[name].error:
                unit = int(np.abs(actual - expected).max(0).argmax()) if np.isfinite(error) else None
                checks[name] = Check(
                    quantity=name,
                    error=error,
                    tolerance=tolerances[name],
                    unit=unit,
                    inputs="real",
                    batch_size=len(indices),
                )
    return list(checks.values())
