"""Builds a bundle's graphs, and verifies each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from ...bundle.format.report import Report
from ...bundle.format.store import FUSED, Bundle
from ...bundle.outputs import (
    graph_shapes,
)
from ...bundle.runtime.devices import Device
from ...bundle.runtime.loader import probe_report
from ...core.errors import CheckError, first_line
from ..gates.structure import ModelStructure
from ..passes.conversion import convert_module
from ..passes.fusing import find_stacks
from ..passes.outputs import build_bundle_graph
from ..passes.scaling import find_scaled_layers
from ..passes.unrolling import unroll_stacks
from ..trace.onnx_program import OnnxProgram
from ..trace.torch_program import TorchProgram
from ..verification.graph import verify_fused, verify_graph
from ..verification.reference import Reference
from .manifest import integer_nodes, make_manifest
from .probe import make_probe

MAX_SIMPLIFIED_TOLERANCE_USED = 0.5
"""Above this share of the tolerance, the source's own blends and scaling are kept."""


class VerificationError(CheckError):
    """The export differs from its source or is less accurate than was asked, and is not written."""

    def __init__(self, report: Report, failure: str = "failed verification") -> None:
        super().__init__(f"the export {failure}, and was not written: {report.faults()[0]}")
        self.report = report


def convert(reference: Reference) -> tuple[onnx.ModelProto, Reference]:
    """Returns the source as a graph, and the reference at only the lengths that it holds for."""
    program = reference.source.rounded
    if not isinstance(program, TorchProgram):
        return program.model, reference
    graph, inputs = convert_module(program, reference.inputs)
    return graph, reference.with_inputs(inputs)


def build_bundle(
    graph: onnx.ModelProto,
    reference: Reference,
    labels: tuple[str, ...],
    examples: int,
    device: Device,
    folder: Path,
) -> Bundle:
    """Returns a verified bundle with that many `examples`, or raises VerificationError."""
    original = OnnxProgram(graph, Device(None))
    structure = ModelStructure(original, reference.structure.rows)
    if structure.gate_shapes != reference.structure.gate_shapes:
        problem = "the graph's gates do not have the shapes of the source's"
        raise VerificationError(verify_graph(reference, original).with_problems(problem))

    build = partial(
        build_bundle_graph, graph, structure, reference.head, reference.layouts, reference.inputs
    )
    # The simplified blend loses digits where an open gate replaces a large x with a small H.
    for simplify in (True, False):
        model = build(simplify=simplify)
        onnx.checker.check_model(model)
        program = OnnxProgram(model, device)
        report = verify_graph(reference, program)
        if _passed_easily(report):
            break
    if not report.passed:
        raise VerificationError(report)

    manifest = make_manifest(reference, program, labels, examples)
    probe = make_probe(reference, graph_shapes(manifest))
    bundle = Bundle(folder, folder.name, "", manifest, model.SerializeToString(), probe, report)
    # A server would refuse a bundle that fails its probe.
    problems = probe_report(bundle, device).problems
    if problems:
        raise VerificationError(report.with_problems(*problems))

    try:
        build_fused = partial(build, simplify=simplify)
        return _with_fused_graph(bundle, original, structure, build_fused, reference, device)
    except Exception as error:
        # The portable graph has passed, and no fault in fusing should lose it.
        warning = f"{FUSED} was left out, so the model will run unfused: {first_line(error)}"
        return bundle.with_warnings(warning)


def _passed_easily(report: Report) -> bool:
    return report.passed and report.tolerance_used < MAX_SIMPLIFIED_TOLERANCE_USED


def _with_fused_graph(
    bundle: Bundle,
    original: OnnxProgram,
    structure: ModelStructure,
    build: Callable[..., onnx.ModelProto],
    reference: Reference,
    device: Device,
) -> Bundle:
    """Fuses what layers it can, and says in the report why it cannot fuse the others.

    Raises CheckError unless the fused graph passes the portable one's checks, and the probe.
    """
    stacks, why_unfused = find_stacks(original, structure, reference.layouts)
    layers = tuple(
        layer.model_copy(update={"why_unfused": why_unfused.get(layer.index)})
        for layer in bundle.report.layers
    )
    report = bundle.report.model_copy(update={"layers": layers})
    if not stacks:
        return replace(bundle, report=report)

    count = len(layers) - len(why_unfused)
    scaled_layers = find_scaled_layers(original, structure.rows)
    for folded in (scaled_layers, []):
        fused = build(stacks=stacks, scaled_layers=folded)
        both = verify_fused(report, reference, fused, count, device)
        if not folded or _passed_easily(both):
            break
    as_standard = OnnxProgram(unroll_stacks(fused, with_kernel=False), Device(None))
    own_names = {node.name for node in fused.graph.node}
    names = own_names.intersection(integer_nodes(as_standard, reference))
    names.update(bundle.manifest.integer_nodes)
    changes = {"fused": count, "integer_nodes": tuple(sorted(names))}
    bundle = replace(
        bundle,
        manifest=bundle.manifest.model_copy(update=changes),
        report=both,
        fused_model=fused.SerializeToString(),
    )
    faults = bundle.report.faults() or probe_report(bundle, device).faults()
    if faults:
        raise CheckError(faults[0])
    return bundle
