"""The export pipeline: converts the source, finds its gates, adds the outputs, verifies, measures, and writes."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx
from torch import nn

from ..bundle.format.manifest import Accuracy
from ..bundle.format.report import Report
from ..bundle.format.store import FUSED, Bundle, check_model_folder, write_bundle
from ..bundle.format.versions import PIN
from ..bundle.runtime.devices import Device
from ..bundle.runtime.native.library import fusing_enabled
from ..bundle.runtime.predictor import probe_report
from ..core.defaults import DecimalMark
from ..core.errors import CheckError, InputError, first_line
from ..core.types import StrPath
from ..inputs.read_options import ReadOptions
from .gates.structure import ModelStructure
from .options import InputOptions, Names, Numbers
from .passes.conversion import convert_module
from .passes.fusing import find_stacks
from .passes.outputs import build_bundle_graph
from .release.accuracy import AccuracyLimits, assess
from .release.labelled_rows import LabelledRows, choose_rows
from .release.manifest import ModelMetadata, make_manifest
from .release.unusual import add_statistics
from .signature.finder import describe_inputs
from .signature.text import finish_text_encoding
from .sources.data import MAX_ROWS, Data, DataSource
from .sources.source import Source, open_source
from .sources.tokenizing import Tokenizing
from .trace.onnx_program import OnnxProgram
from .trace.torch_program import TorchProgram
from .verification.assumptions import check_class_order, check_pixels
from .verification.gate_padding import padding_problem
from .verification.graph import verification_device, verify_answers, verify_fused, verify_graph
from .verification.padding import with_batching
from .verification.probe import make_probe
from .verification.reference import Reference

MAX_SIMPLIFIED_TOLERANCE_USED = (
    0.5  # Above this share of the tolerance, the source's own blends are kept.
)


@dataclass(frozen=True)
class ExportResult:
    path: Path
    """The new version's folder."""
    report: Report
    accuracy: Accuracy | None = None
    """Its `value`, from 0 to 1, with the number of `rows` and their `source`. None if no rows had labels."""
    notes: tuple[str, ...] = ()
    """What else was found, for a person to read."""


class VerificationError(CheckError):
    """The export does not compute what its source does, or is less accurate than was asked, and was not written."""

    def __init__(self, report: Report, failure: str = "failed verification") -> None:
        super().__init__(f"the export {failure}, and was not written: {report.faults()[0]}")
        self.report = report


def export(
    source: StrPath | nn.Module,
    *,
    out: StrPath,
    weights: StrPath | None = None,
    data: Data | None = None,
    test: Data | None = None,
    label: str | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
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
    labels: Sequence[str] | None = None,
    variable: Numbers = (),
    min_length: int | None = None,
    max_length: int | None = None,
    pad_id: Numbers = (),
    mask: Names = (),
    lengths: Names = (),
    output: int | str | None = None,
    impute: bool = False,
    expect_layers: int | None = None,
    examples: int = 0,
    device: str = "auto",
) -> ExportResult:
    """Exports and verifies a model, and adds it to the folder `out` as its next version.

    `source` is a checkpoint, `file.py:factory`, an ONNX file, or a module, which is left as it was. `data` names
    a data set, or is an array of rows or a dict of them by parameter; only a checkpoint can do without. A file is read
    as `train` reads it, with the same options. `examples` of its rows are put in the bundle, for the explorer.

    Accuracy is measured on `test`, or else on `data` or a checkpoint's rows. Labels are in the column `label`, or in
    the array `y`. The export fails under `min_accuracy` percent, or over `max_drop` points below the served version.

    `variable` names the axes along which rows may differ, as in `{"ids": 1}` or `["ids:1"]`, from `min_length` to
    `max_length`. Padding is known from `pad_id`, which may be "none", or from the inputs that `mask` or `lengths`
    names. `output` is the index or the name of the class scores, if the model returns several tensors. With `impute`,
    an empty cell of a table is taken as its column's median.

    With `tokenizer`, a tokenizer.json, the bundle takes strings. `data` may then be a list of them, or a table
    with them in the column `text`.

    Raises InputError for a model that cannot be exported, and VerificationError for one that fails.
    """
    if not 0 <= examples <= MAX_ROWS:
        raise InputError(f"examples is {examples}; it must be from 0 to {MAX_ROWS}")
    options = replace(
        InputOptions.parse(variable, min_length, max_length, pad_id, mask, lengths, output),
        impute=impute,
    )
    limits = AccuracyLimits.parse(min_accuracy, max_drop)
    check_model_folder(out := Path(out))
    target_device = verification_device(device)
    fusing_enabled()  # A bad setting is refused here, before the slow work.
    tokenizing = None if tokenizer is None else Tokenizing.of_file(Path(tokenizer), options)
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
    own_data, test_data = DataSource(data, reading, tokenizing).with_test(test)
    with open_source(source, weights, own_data, options.output) as opened:
        reference = Reference(opened, describe_inputs(opened, options))
        names = _check_layers_and_labels(
            reference, opened.labels if labels is None else labels, expect_layers
        )
        labelled = choose_rows(opened, test_data, names, has_limits=bool(limits))
        _refuse_guesses(
            reference, labelled, names, are_named=labels is not None or opened.is_checkpoint
        )
        if isinstance(opened.rounded, TorchProgram):
            graph, reference.inputs = convert_module(opened.rounded, reference.inputs)
        else:
            graph = opened.rounded.model
        reference.inputs = finish_text_encoding(with_batching(reference))
        bundle = _build_and_verify(
            graph, reference, ModelMetadata(names, examples), target_device, out
        )
        bundle, on_statistics = add_statistics(bundle, opened)
        bundle = _with_answers_checked(bundle, reference, target_device)
    assessment = assess(bundle, labelled, limits, out)
    bundle = bundle.with_warnings(*assessment.warnings)
    if assessment.problems:
        raise VerificationError(bundle.report.with_problems(*assessment.problems), "missed a limit")
    bundle = replace(
        bundle, manifest=bundle.manifest.model_copy(update={"accuracy": assessment.accuracy})
    )
    notes = [*assessment.notes, on_statistics]
    if (out / PIN).exists():
        notes.append(
            f"{out} is pinned, so the new version is not the default until `highway pin` names it"
        )
    path = write_bundle(out, _without_data_warnings(bundle, opened))
    return ExportResult(path, bundle.report, assessment.accuracy, tuple(notes))


def _refuse_guesses(
    reference: Reference, labelled: LabelledRows | None, labels: tuple[str, ...], *, are_named: bool
) -> None:
    """Raises InputError where the served labels, answers or gates would rest on a guess."""
    if not are_named:
        check_class_order(reference.source.examples, len(labels))
        check_class_order(labelled.examples if labelled else None, len(labels))
    check_pixels(reference, labels)
    problem = padding_problem(reference)
    if problem:
        raise InputError(problem)


def _with_answers_checked(bundle: Bundle, reference: Reference, device: Device) -> Bundle:
    """Writes the bundle to a temporary folder, and compares what is loaded from there with the source itself."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_bundle(Path(folder, "model"), _without_data_warnings(bundle, reference.source))
        report = verify_answers(bundle.report, reference, bundle.manifest, path, device)
    if not report.passed:
        raise VerificationError(report)
    return replace(bundle, report=report)


def _without_data_warnings(bundle: Bundle, source: Source) -> Bundle:
    """Returns the bundle to store. The warnings about reading `--data` stay out, since they hold paths and cells."""
    about_data = source.examples.warnings if source.examples else ()
    kept = tuple(warning for warning in bundle.report.warnings if warning not in about_data)
    return replace(bundle, report=bundle.report.model_copy(update={"warnings": kept}))


def _check_layers_and_labels(
    reference: Reference, labels: Sequence[str] | None, expect_layers: int | None
) -> tuple[str, ...]:
    """Checks `expect_layers` and `labels` against the model, before the slow work. Returns the class names."""
    if expect_layers not in (None, found := len(reference.names)):
        rejected = "".join(
            f"\n  {s.name}: {s.reason}" for s in reference.structure.sigmoids if not s.taken
        )
        raise CheckError(
            f"{expect_layers} gated layers were expected, and {found} were found"
            + (f". These sigmoids were rejected:{rejected}" if rejected else "")
        )
    classes = reference.head.classes
    names = tuple(map(str, range(classes) if labels is None else labels))
    if isinstance(labels, str) or len(names) != classes:
        raise InputError(
            f"the model has {classes} classes, so it needs a list of {classes} labels, not {labels!r:.200}"
        )
    if len(set(names)) != classes:
        raise InputError(
            f'the label "{next(n for n in names if names.count(n) > 1)}" is given to two classes'
        )
    return names


def _build_and_verify(
    graph: onnx.ModelProto, reference: Reference, metadata: ModelMetadata, device: Device, out: Path
) -> Bundle:
    original = OnnxProgram(graph, Device(None))
    structure = ModelStructure(original, reference.structure.rows)
    gate_shapes = [
        [layer.gate.activation.shape for layer in each.layers]
        for each in (structure, reference.structure)
    ]
    if gate_shapes[0] != gate_shapes[1]:
        report = verify_graph(reference, original, [])
        raise VerificationError(
            report.with_problems("the graph's gates do not have the shapes of the source's")
        )
    build = partial(
        build_bundle_graph,
        graph,
        structure,
        reference.head,
        reference.layouts,
        reference.inputs.signature,
    )
    # The simplified blend loses digits where an open gate replaces a large x with a small H. The source's does not.
    for simplify in (True, False):
        onnx.checker.check_model(model := build(simplify=simplify))
        report = verify_graph(reference, program := OnnxProgram(model, device), [])
        if report.passed and report.tolerance_used < MAX_SIMPLIFIED_TOLERANCE_USED:
            break
    if not report.passed:
        raise VerificationError(report)
    manifest = make_manifest(reference, metadata, program)
    probe = make_probe(reference, manifest.output_shapes)
    bundle = Bundle(out, out.name, "", manifest, model.SerializeToString(), probe, report)
    if problems := probe_report(bundle, device).problems:  # A server would refuse it.
        raise VerificationError(report.with_problems(*problems))

    try:
        stacks, why_unfused = find_stacks(original, structure, reference.layouts)
        layers = tuple(
            n.model_copy(update={"why_unfused": why_unfused.get(n.index)}) for n in report.layers
        )
        bundle = replace(bundle, report=report.model_copy(update={"layers": layers}))
        if stacks:
            fused = build(simplify=simplify, stacks=stacks)
            bundle = _add_fused_graph(
                bundle, fused, len(layers) - len(why_unfused), reference, device
            )
    except Exception as error:  # The portable graph has passed, and nothing that goes wrong in fusing should lose it.
        warning = f"{FUSED} was left out, so the model will run unfused: {first_line(error)}"
        return replace(bundle, report=report).with_warnings(warning)
    return bundle


def _add_fused_graph(
    bundle: Bundle, fused: onnx.ModelProto, layers: int, reference: Reference, device: Device
) -> Bundle:
    """Returns the bundle with its fused graph.

    Raises CheckError unless that graph passes the portable one's checks, and the probe.
    """
    report = verify_fused(bundle.report, reference, fused, layers, device)
    manifest = bundle.manifest.model_copy(update={"fused": layers})
    bundle = replace(
        bundle, manifest=manifest, report=report, fused_model=fused.SerializeToString()
    )
    if faults := report.faults() or probe_report(bundle, device).faults():
        raise CheckError(faults[0])
    return bundle
