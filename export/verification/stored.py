"""Verifies a graph that was stored earlier: a user's ONNX file, or one of a bundle's."""

import onnx

from ...bundle.format.manifest import Manifest
from ...bundle.format.report import Report
from ...bundle.format.store import FUSED, Bundle
from ...bundle.runtime.devices import Device
from ...core.errors import first_line
from ..sources.data import trial_rows
from ..sources.onnx_files import OnnxFile, with_output
from ..trace.onnx_edits import with_input_shapes
from ..trace.onnx_program import OnnxProgram
from ..trace.scores import choose_output
from .graph import has_bundle_outputs, verify_fused, verify_graph
from .reference import Reference


def verify_file(file: OnnxFile, reference: Reference, device: Device) -> Report:
    warnings = []
    if file.fixed_batch:
        warnings.append(f"the file fixes its batch size at {file.fixed_batch}")
    return verify_graph(reference, OnnxProgram(_graph_for(file, reference), device), warnings)


def verify_stored_fused(
    report: Report, reference: Reference, bundle: Bundle, device: Device
) -> Report:
    try:
        fused = onnx.load_from_string(bundle.read_fused())
        return verify_fused(report, reference, fused, bundle.manifest.fused, device)
    except Exception as error:
        # From protobuf, the unrolling or onnxruntime.
        return report.with_problems(f"{FUSED} cannot be verified: {first_line(error)}")


def within_lengths(reference: Reference, manifest: Manifest) -> Reference:
    """Returns the reference at only the lengths that a bundle takes."""
    inputs = reference.inputs
    stored_axes = {axis.members: axis for axis in manifest.axes}
    for index, axis in enumerate(inputs.axes):
        if not axis.is_variable:
            continue
        stored = stored_axes.get(axis.members, axis)
        shortest = max(axis.min_length, stored.min_length)
        longest = min(axis.max_length, stored.max_length)
        inputs = inputs.with_axis(index, min_length=shortest, max_length=longest)
    return reference.with_inputs(inputs)


def _graph_for(file: OnnxFile, reference: Reference) -> onnx.ModelProto:
    """Returns the file's graph, with the reference's inputs and only the output of its scores."""
    source = reference.source
    signature = reference.inputs.signature
    rows = file.in_input_order(reference.rows, source.parameters)
    rows = file.fit_rows(rows, "the source's input")
    for axis in signature.variable_axes:
        file.refuse_fixed_axis(axis, rows)
    shapes = {name: array.shape[1:] for name, array in rows.arrays.items()}
    shapes |= {spec.name: spec.shape for spec in signature.inputs if spec.is_variable}
    graph = with_input_shapes(file.runnable_graph(rows), shapes)
    if has_bundle_outputs(graph) or len(graph.graph.output) == 1:
        return graph

    trial = trial_rows(rows)
    trace = OnnxProgram(graph, Device(None), all_outputs=True).trace(trial)
    has_source_output = any(source.output in names for names in trace.outputs)
    output, _ = choose_output(trace, len(trial), source.output if has_source_output else None)
    return with_output(graph, output)
