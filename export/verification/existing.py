"""Verifies an existing ONNX file or bundle against its source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from torch import nn

from ...bundle.format.manifest import Manifest
from ...bundle.format.report import Report
from ...bundle.format.store import FUSED, MODEL, Bundle, read_bundle
from ...bundle.runtime.devices import Device, choose_device
from ...bundle.runtime.native.library import fusing_enabled
from ...bundle.runtime.predictor import probe_report
from ...core.defaults import DecimalMark
from ...core.errors import InputError, first_line
from ...core.input_spec import VARIABLE
from ...core.types import StrPath
from ...inputs.encodings.image import ImageEncoding
from ...inputs.read_options import ReadOptions
from ..options import InputOptions, Names, Numbers
from ..signature.finder import describe_inputs
from ..sources.data import Data, DataSource
from ..sources.onnx_files import OnnxFile
from ..sources.source import is_onnx_file, open_source
from ..sources.tokenizing import Tokenizing
from ..trace.normalising import with_input_shapes
from ..trace.onnx_program import OnnxProgram
from ..trace.scores import choose_output
from .gate_padding import padding_problem
from .graph import (
    has_bundle_outputs,
    verification_device,
    verify_answers,
    verify_fused,
    verify_graph,
)
from .reference import Reference


def verify(
    target: StrPath,
    *,
    source: StrPath | nn.Module | None = None,
    weights: StrPath | None = None,
    data: Data | None = None,
    label: str | None = None,
    drop: Sequence[str] = (),
    text: str | None = None,
    categorical: Sequence[str] = (),
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    image_size: int | None = None,
    no_header: bool = False,
    sheet: str | None = None,
    shape: str | Sequence[int] | None = None,
    skip_unreadable: bool = False,
    tokenizer: StrPath | None = None,
    variable: Numbers = (),
    min_length: int | None = None,
    max_length: int | None = None,
    pad_id: Numbers = (),
    mask: Names = (),
    lengths: Names = (),
    output: int | str | None = None,
    device: str = "auto",
) -> Report:
    """Compares an ONNX file or a bundle with its source, layer by layer. A failure is in the report, not raised.

    With no source, a bundle's probe is replayed, and a file is compared with its own graph in float64. The inputs and
    the output are described as for `export`. A bundle knows its own, which are used unless any is given.
    """
    target_device, path, bundle = verification_device(device), Path(target), None
    options = InputOptions.parse(variable, min_length, max_length, pad_id, mask, lengths, output)
    fusing_enabled()  # A bad setting is refused here, before the slow work.
    if weights and source is None:
        raise InputError("--weights needs --source, the code that builds the model")
    if source is not None and is_onnx_file(source):
        raise InputError("--source is a checkpoint or file.py:factory, not another ONNX file")
    if not is_onnx_file(path):
        bundle = read_bundle(path)
        if source is None and data is None:
            return probe_report(bundle, choose_device(device))
        path = bundle.path / MODEL
        if options == InputOptions():
            options = InputOptions.of_bundle(
                bundle.manifest, _output_of(bundle, is_own_graph=source is None)
            )

    file = OnnxFile(path)
    warnings = [f"the file fixes its batch size at {file.fixed_batch}"] if file.fixed_batch else []
    if (
        bundle and source is None
    ):  # The data has the source's names for the inputs, and the graph the bundle's.
        file.input_names = tuple(each.parameter for each in bundle.manifest.inputs)
    tokenizing = Tokenizing.of_bundle(bundle.manifest, options) if bundle else None
    reading = ReadOptions(
        label=label,
        drop=drop,
        categorical=categorical,
        decimal=decimal,
        encoding=encoding,
        image_size=image_size,
        text=text,
        no_header=no_header,
        sheet=sheet,
        shape=shape,
        skip_unreadable=skip_unreadable,
    )
    rows = DataSource(
        data, reading, Tokenizing.of_file(Path(tokenizer), options) if tokenizer else tokenizing
    )
    if bundle and isinstance(bundle.signature.encoding, ImageEncoding):
        rows = replace(rows, images=bundle.signature.encoding)
    with open_source(file if source is None else source, weights, rows, options.output) as opened:
        reference = Reference(opened, describe_inputs(opened, options))
        if bundle:
            _limit_lengths(reference, bundle.manifest)
        report = verify_graph(
            reference, OnnxProgram(_graph_for(file, reference), target_device), warnings
        )
        if bundle is None:
            return report
        if problem := padding_problem(reference):
            report = report.with_problems(problem)
        if bundle.manifest.fused:
            report = _with_fused_graph(report, reference, bundle, target_device)
        if source is None or not report.passed:
            return report
        return verify_answers(report, reference, bundle.manifest, bundle.path, target_device)


def _output_of(bundle: Bundle, *, is_own_graph: bool) -> str | None:
    """Returns the name of the scores, unless the bundle knows only what an ONNX file called them."""
    if is_own_graph:
        return "probabilities"
    return bundle.manifest.source_output if bundle.report.source_compared else None


def _with_fused_graph(
    report: Report, reference: Reference, bundle: Bundle, device: Device
) -> Report:
    try:
        fused = onnx.load_from_string(bundle.read_fused())
        return verify_fused(report, reference, fused, bundle.manifest.fused, device)
    except Exception as error:  # From protobuf, the unrolling or onnxruntime.
        return report.with_problems(f"{FUSED} cannot be verified: {first_line(error)}")


def _limit_lengths(reference: Reference, manifest: Manifest) -> None:
    """A bundle need be right only at the lengths that it takes."""
    for index, axis in enumerate(reference.inputs.axes):
        for stored in (
            each for each in manifest.axes if each.members == axis.members and axis.is_variable
        ):
            shortest, longest = (
                max(axis.min_length, stored.min_length),
                min(axis.max_length, stored.max_length),
            )
            reference.inputs = reference.inputs.with_axis(
                index, min_length=shortest, max_length=longest
            )


def _graph_for(file: OnnxFile, reference: Reference) -> onnx.ModelProto:
    """Returns the file's graph, with the reference's inputs and only the output that holds its scores."""
    source, specs = reference.source, reference.inputs.signature.specs
    rows = file.fit_rows(
        file.in_input_order(reference.rows, source.parameters), "the source's input"
    )
    for axis in reference.inputs.signature.variable_axes:
        file.refuse_fixed_axis(axis, rows)
    shapes = {
        name: specs[name].shape if VARIABLE in specs[name].shape else a.shape[1:]
        for name, a in rows.arrays.items()
    }
    graph = with_input_shapes(file.runnable_graph(rows), shapes)
    if has_bundle_outputs(graph) or len(graph.graph.output) == 1:
        return graph
    trace = OnnxProgram(graph, Device(None), all_outputs=True).trace(
        trial := rows.repeated(max(2, len(shapes)))
    )
    wanted = source.output if any(source.output in names for names in trace.outputs) else None
    return file.with_output(graph, choose_output(trace, len(trial), wanted)[0])
