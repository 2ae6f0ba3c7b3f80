"""`export`: the steps from a source to a new version of a model."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from ..bundle.format.manifest import Accuracy
from ..bundle.format.report import Report
from ..bundle.format.store import check_model_folder
from ..core.options import with_options
from ..core.types import StrPath
from ..inputs.read_options import ReadOptions
from .options import AccuracyOptions, InputOptions, ReleaseOptions, SourceOptions
from .release.building import build_bundle, convert
from .release.comparison import assess
from .release.labelled_rows import choose_rows
from .release.unmeasured import check_examples, notes_on_measurements
from .release.unusual import add_statistics
from .release.writing import check_as_served, notes_on_traffic, write_version
from .signature.finder import describe_inputs
from .signature.text import finish_text_encoding
from .sources.data import DataSource
from .sources.source import open_source
from .verification.assumptions import (
    check_layer_count,
    class_names,
    refuse_guesses,
)
from .verification.batching import with_batching
from .verification.graph import verification_device
from .verification.reference import make_reference
from .verification.text_padding import check_text_padding


@dataclass(frozen=True)
class ExportResult:
    """What `export` wrote, and what it found."""

    path: Path
    """The new version's folder."""
    report: Report
    accuracy: Accuracy | None = None
    """Its `value` from 0 to 1, the number of `rows` and their `source`. None with no labels."""
    notes: tuple[str, ...] = ()
    """What else was found, for a person to read. If it is not the default, how to promote it."""
    staged: tuple[str, ...] = ()
    """Why it is staged, so that only a pin makes it the default. Empty if it is not."""


@with_options
def export(
    source: StrPath | nn.Module,
    *,
    out: StrPath,
    given: SourceOptions,
    options: InputOptions,
    reading: ReadOptions,
    accuracy: AccuracyOptions,
    release: ReleaseOptions,
    device: str = "auto",
) -> ExportResult:
    """Exports and verifies a model, and adds it to the folder `out` as its next version.

    `source` is a checkpoint, `file.py:factory`, an ONNX file, or a module, which is left as it
    was. `data` names a data set, or is an array of rows or a dict of them by parameter; only a
    checkpoint can do without. A file is read as `train` reads it, with the same options.
    `examples` of its rows are put in the bundle, for the explorer.

    With no `data`, a checkpoint's rows come from the private file beside it. Without that too, the
    export is verified on made-up rows, and its `notes` say what was not measured.

    Accuracy is measured on `test`, or else on `data` or a checkpoint's rows. Labels are in the
    column `label`, or in the array `y`. The export fails under `min_accuracy` percent, or over
    `max_drop` points below the served version.

    A version that is clearly less accurate than the served one, or that changes the labels or what
    clients must send, is written as staged, unless `promote` is true. A drop within `max_drop` is
    not staged. `tag` has facts to store with it, as in `{"run": "4f2a"}`.

    `variable` names the axes along which rows may differ, as in `{"ids": 1}` or `["ids:1"]`, from
    `min_length` to `max_length`. Padding is known from `pad_id`, which may be "none", or from the
    inputs that `mask` or `lengths` names. `output` is the index or the name of the class scores,
    if the model returns several tensors. With `impute`, an empty cell of a table is taken as its
    column's median.

    With `tokenizer`, a tokenizer.json or a dict of them by parameter, the bundle takes strings.
    `data` may then be a list of them, or a table with them in the column `text`.

    Raises InputError for a model that cannot be exported, and VerificationError for one that fails.
    """
    options.check()
    folder = Path(out)
    check_model_folder(folder)
    chosen_device = verification_device(device)
    data, test = DataSource.of(given.data, reading, options).with_test(accuracy.test)

    with open_source(source, given.weights, data, options.output) as opened:
        check_examples(opened, release.examples)
        classes = len(release.labels) if release.labels else None
        inputs = describe_inputs(opened, options, classes=classes, impute=release.impute)
        reference = make_reference(opened, inputs)

        check_layer_count(reference, release.expect_layers)
        labels = class_names(reference, release.labels)
        is_tagger = reference.inputs.tagging is not None
        labelled = choose_rows(
            opened, test, labels, is_tagger=is_tagger, has_limits=accuracy.has_limits
        )
        test_examples = labelled.examples if labelled else None
        refuse_guesses(reference, test_examples, labels, are_named=release.labels is not None)

        graph, reference = convert(reference)
        reference = reference.with_inputs(with_batching(reference))
        check_text_padding(reference, options)
        reference = reference.with_inputs(finish_text_encoding(reference.inputs))

        bundle = build_bundle(graph, reference, labels, release.examples, chosen_device, folder)
        bundle, on_statistics = add_statistics(bundle, opened)
        bundle = check_as_served(bundle, reference, chosen_device)

    bundle, on_accuracy = assess(
        bundle, opened, labelled, accuracy, folder, promote=release.promote
    )
    path = write_version(folder, bundle.with_tags(release.tags()), opened)
    manifest = bundle.manifest
    on_traffic = notes_on_traffic(path, manifest.staged)
    notes = (*notes_on_measurements(opened), *on_accuracy, on_statistics, *on_traffic)
    return ExportResult(path, bundle.report, manifest.accuracy, notes, manifest.staged)
