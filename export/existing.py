"""`verify`: the steps that compare an existing ONNX file or bundle with its source."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from ..bundle.format.report import Report
from ..bundle.format.store import MODEL, Bundle, read_bundle
from ..bundle.outputs import PROBABILITIES
from ..bundle.runtime.devices import choose_device
from ..bundle.runtime.loader import probe_report
from ..core.errors import InputError
from ..core.options import with_options
from ..core.types import StrPath
from ..inputs.read_options import ReadOptions
from .options import NO_PAD_ID, InputOptions, SourceOptions
from .signature.finder import describe_inputs
from .sources.data import DataSource
from .sources.onnx_files import OnnxFile
from .sources.other_files import refuse_keras_files
from .sources.source import is_onnx_file, open_source
from .verification.gate_padding import padding_problem
from .verification.graph import verification_device, verify_answers
from .verification.reference import make_reference
from .verification.stored import verify_file, verify_stored_fused, within_lengths


@with_options
def verify(
    target: StrPath,
    *,
    source: StrPath | nn.Module | None = None,
    given: SourceOptions,
    options: InputOptions,
    reading: ReadOptions,
    device: str = "auto",
) -> Report:
    """Compares an ONNX file or a bundle with its source, layer by layer.

    A failure is in the report, and is not raised. With no source, a bundle's probe is replayed,
    and a file is compared with its own graph in float64. The inputs and the output are described
    as for `export`. A bundle knows its own, which are used unless any is given.
    """
    chosen_device = verification_device(device)
    options.check()
    if given.weights and source is None:
        raise InputError("--weights needs --source, the code that builds the model")
    if source is not None and is_onnx_file(source):
        raise InputError("--source is a checkpoint or file.py:factory, not another ONNX file")

    manifest = None
    if is_onnx_file(target):
        file = OnnxFile(Path(target))
    else:
        refuse_keras_files(target)
        bundle = read_bundle(Path(target))
        if source is None and given.data is None:
            return probe_report(bundle, choose_device(device))
        if options.given().keys() <= {"tokenizer"}:
            options = _as_exported(options, bundle, has_source=source is not None)
        manifest = bundle.manifest
        # The data has the source's names for the inputs, and the graph has the bundle's.
        parameters = tuple(each.parameter for each in manifest.inputs)
        file = OnnxFile(bundle.path / MODEL, parameters if source is None else ())

    data = DataSource.of(given.data, reading, options, manifest)
    model = file if source is None else source
    with open_source(model, given.weights, data, options.output) as opened:
        classes = len(manifest.labels) if manifest else None
        reference = make_reference(opened, describe_inputs(opened, options, classes=classes))
        if manifest is None:
            return verify_file(file, reference, chosen_device)

        reference = within_lengths(reference, manifest)
        report = verify_file(file, reference, chosen_device)
        problem = padding_problem(reference)
        if problem:
            report = report.with_problems(problem)
        if manifest.fused:
            report = verify_stored_fused(report, reference, bundle, chosen_device)
        if source is None or not report.passed:
            return report
        return verify_answers(report, reference, manifest, bundle.path, chosen_device)


def _as_exported(options: InputOptions, bundle: Bundle, *, has_source: bool) -> InputOptions:
    """Returns the options with all that the bundle's export was told or found of the inputs."""
    manifest = bundle.manifest
    parameters = {each.name: each.parameter for each in manifest.inputs}
    axes = [axis for axis in manifest.axes if axis.is_variable]
    lengths = [axis.max_length for axis in axes]
    if manifest.encoding.has_tokens:
        # A text's --max-length does not count a word's characters.
        lengths = [axis.max_length for axis in axes if axis.members[0][1] == 1]

    pad_ids: dict[str, int | str] = {}
    for each in manifest.inputs:
        if each.role == "values" and each.pad_id is not None:
            pad_ids[each.parameter] = each.pad_id
        elif each.role == "values" and each.unpadded:
            pad_ids[each.parameter] = NO_PAD_ID

    if not has_source:
        output: str | None = PROBABILITIES
    elif bundle.report.source_compared:
        output = manifest.source_output
    else:
        # The bundle knows only what an ONNX file called the scores.
        output = None

    return replace(
        options,
        variable=[f"{parameters[name]}:{at}" for axis in axes for name, at in axis.members],
        max_length=max(lengths, default=None),
        pad_id=pad_ids,
        mask=[each.parameter for each in manifest.inputs if each.role == "mask"],
        lengths=[each.parameter for each in manifest.inputs if each.role == "lengths"],
        output=output,
    )
