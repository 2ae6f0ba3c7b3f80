"""Verifies an existing ONNX file or bundle against its source."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from torch import nn

from ...bundle.format.report import Report
from ...bundle.format.store import FUSED, MODEL, read_bundle
from ...bundle.runtime.devices import Device, choose_device
from ...bundle.runtime.native.library import fusing_enabled
from ...bundle.runtime.predictor import probe_report
from ...core.arrays import dimensions
from ...core.errors import InputError, first_line
from ...core.types import Array, StrPath
from ..conversion import OnnxFile
from ..sources import Data, DataSource, is_onnx_file, open_source
from ..trace.onnx_program import OnnxProgram
from .graph import verification_device, verify_fused, verify_graph
from .reference import Reference


def verify(
    target: StrPath,
    *,
    source: StrPath | nn.Module | None = None,
    weights: StrPath | None = None,
    data: Data | None = None,
    drop: Sequence[str] = (),
    device: str = "auto",
) -> Report:
    """Compares an ONNX file or a bundle with its source, layer by layer. A failure is in the report, not raised.

    With no source, a bundle's probe is replayed, and a file is compared with its own graph in float64.
    """
    target_device, path, bundle = verification_device(device), Path(target), None
    fusing_enabled()  # A bad setting is refused here, before the slow work.
    if weights and source is None:
        raise InputError("--weights needs --source, the code that builds the model")
    if not is_onnx_file(path):
        bundle = read_bundle(path)
        if source is None and data is None:
            return probe_report(bundle, choose_device(device))
        path = bundle.path / MODEL

    file = OnnxFile(path)
    warnings = [f"the file fixes its batch size at {file.fixed_batch}"] if file.fixed_batch else []

    def compare_with(reference: Reference) -> Report:
        graph = runnable_graph(file, file.reshape_rows(reference.rows, "the source's input"))
        targets = reference.outputs(reference.rows)
        report = verify_graph(reference, targets, OnnxProgram(graph, target_device), warnings)
        if bundle is None or not bundle.manifest.fused:
            return report
        try:
            fused = onnx.load_from_string(bundle.read_fused())
            return verify_fused(report, reference, targets, fused, bundle.manifest.fused, target_device)
        except Exception as error:  # From protobuf, the unrolling or onnxruntime.
            problem = f"{FUSED} cannot be verified: {first_line(error)}"
            return report.model_copy(update={"problems": (*report.problems, problem)})

    if source is None:
        file.refuse_low_precision()
        rows = file.reshape_rows(DataSource(data, drop).rows()[0], "the data")
        return compare_with(Reference.of_graph(runnable_graph(file, rows), rows))
    if not isinstance(source, nn.Module) and is_onnx_file(source):
        raise InputError("--source is a checkpoint or file.py:factory, not another ONNX file")
    with open_source(source, weights, DataSource(data, drop)) as opened:
        warnings += opened.warnings
        return compare_with(Reference.of_module(opened.module, opened.rows))


def runnable_graph(file: OnnxFile, rows: Array) -> onnx.ModelProto:
    """Returns the file's graph, after checking that it runs at two batch sizes. `rows` are in its input shape."""
    graph = file.graph(rows.shape[1:])
    program = OnnxProgram(graph, Device(None))
    try:
        for size in (1, 3):
            program.outputs(rows[[0] * size])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        if file.fixed_batch:
            raise InputError(
                f"{file.path} runs only at a batch size of {file.fixed_batch}; export it with a dynamic batch axis"
            ) from None
        raise InputError(
            f"{file.path} cannot run on rows of {dimensions(rows.shape[1:])} values: {first_line(error)}"
        ) from None
    return graph
