"""Measures a bundle's gates on a data set, and the effect of lesioning each layer."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx

from ..bundle.data import fitting_rows
from ..bundle.format.store import Bundle
from ..bundle.label_matching import true_classes
from ..bundle.outputs import GATES
from ..bundle.runtime.devices import Device
from ..bundle.runtime.predictor import Predictor
from ..bundle.runtime.run_limit import RunLimit
from ..bundle.runtime.settings import EngineSettings
from ..bundle.scoring import answer, labelled_rows
from ..core.batch import Batch
from ..core.errors import InputError, valid_unicode
from ..core.grouping import group_rows
from ..core.signature import Signature
from ..core.types import Array
from ..export.gates.structure import ModelStructure
from ..export.trace.dataflow import Value
from ..export.trace.onnx_program import OnnxProgram
from ..inputs.readers.dataset import Examples
from ..inputs.readers.merged_warnings import MergedWarnings
from .accumulators import (
    GateAccumulator,
    LesionAccumulator,
    Performance,
    WordAccumulator,
)
from .evaluation import measure
from .file_names import FileNames
from .findings import ClassRouting, Inspection, LayerInspection, Sample
from .instrumented import IdleUnitFinder, LesionableModel
from .mistakes import find_mistakes

BATCH_ROWS = 256
SESSIONS = 3
"""The model's own, and those of its two edited copies."""

OnProgress = Callable[[str, float], None]
"""Is given a task's name, and the share of it that is done."""


def inspect(
    bundle: Bundle,
    examples: Examples,
    *,
    max_rows: int,
    sample: int,
    device: Device,
    on_progress: OnProgress,
    show_rows: bool = False,
) -> Inspection:
    """Measures up to `max_rows` random examples. `sample` is the row whose own gates are given.

    With `show_rows`, the result holds the content of the wrong rows that it lists, and for few
    texts their rare words.
    """
    if not 0 <= sample < len(examples):
        raise InputError(f"--sample is {sample}; {examples.name} has rows 0 to {len(examples) - 1}")
    indices = np.sort(examples.sample(max_rows))
    # The default must work on any data.
    if sample == 0 and sample in examples.blank:
        sample = int(indices[0])
    classes = bundle.manifest.labels
    names = FileNames(examples.name)
    labels, truth, warnings = _read_labels(examples, classes, indices)
    if len(examples.blank):
        warnings.append(f"left out {len(examples.blank):,} with no text")

    intact = Performance(loss=None, accuracy=None, changed=0)
    evaluation = None
    mistakes = None
    if (truth[indices] >= 0).any():
        labelled = indices[labels[indices] != ""]
        batches = _in_batches(labelled, fitting_rows(bundle.manifest), "Evaluating", on_progress)
        chunks = ((examples, rows) for rows in batches)
        all_labels = filter(None, labels.tolist())
        answers = answer(bundle, device, chunks, examples.name, all_labels)
        evaluation = measure(answers)
        intact = Performance(loss=evaluation.log_loss, accuracy=evaluation.accuracy, changed=0)
        mistakes = find_mistakes(answers, examples, bundle.signature, show_rows=show_rows)

    pair = examples.batch(bundle.signature, np.array([sample, sample]))
    scored_rows = evaluation.rows if evaluation else 0
    inspector = _Inspector(bundle, pair, device, scored_rows, show_rows=show_rows)
    row_warnings = MergedWarnings(bundle.signature)
    for rows in _in_batches(indices, BATCH_ROWS, "Lesioning", on_progress):
        batch = examples.batch(bundle.signature, rows)
        row_warnings.add(batch)
        inspector.add(batch, truth[rows])
    warnings.extend(map(names.message, row_warnings.merged()))

    sample_answer = inspector.model.predict(pair[:1], gates="full")
    sample_label = classes[truth[sample]] if truth[sample] >= 0 else None
    layers = inspector.layers(sample_answer.gates or ())
    return Inspection(
        model=bundle.name,
        version=bundle.version,
        data=valid_unicode(examples.name),
        data_name=names.data,
        rows=len(indices),
        total_rows=len(examples),
        sampled=len(indices) < len(examples) - len(examples.blank),
        labelled=evaluation is not None,
        warnings=warnings,
        intact=intact,
        evaluation=evaluation,
        mistakes=mistakes,
        sample=Sample(row=sample, label=sample_label, predicted=sample_answer.labels[0]),
        layers=layers,
        ranking=_ranking([layer.lesion for layer in layers]),
        classes=inspector.routing(),
    )


class _Inspector:
    """Runs batches through the intact model and its lesions, and keeps the totals."""

    def __init__(
        self, bundle: Bundle, pair: Batch, device: Device, labelled_rows: int, *, show_rows: bool
    ) -> None:
        """`pair` is the sample row, twice. With no labelled rows, a class is a prediction."""
        self._bundle = bundle
        self._labelled_rows = labelled_rows
        self._limit = RunLimit(bundle, EngineSettings.read(), SESSIONS)
        self.model = Predictor(bundle, device)
        graph = onnx.load_from_string(bundle.model)
        program = OnnxProgram(graph, Device(None))
        self._structure = ModelStructure(program, _without_padding(bundle.signature, pair))
        self._lesionable = LesionableModel(graph, self._structure, device)

        layers = bundle.manifest.layers
        units = layers[-1].units.stop
        self._lesions = [LesionAccumulator() for _ in layers]
        self._words = [WordAccumulator(allows_rare=show_rows) for _ in layers]
        self._gates = GateAccumulator(len(bundle.manifest.labels), units)
        self._idle = IdleUnitFinder(graph, self._structure, units, device)

    def add(self, batch: Batch, truth: Array) -> None:
        predictions = self.model.predict(batch, gates="full")
        predicted = predictions.logits.argmax(1)
        self._gates.add(predictions.arrays[GATES], truth if self._labelled_rows else predicted)
        if self._bundle.signature.encoding.has_tokens:
            self._add_words(batch)
        for own, rows in group_rows(self._bundle.signature, batch, 0, self._limit.max_rows):
            self._idle.add(rows)
            for index, lesion in enumerate(self._lesions):
                logits = self._lesionable.logits(rows, index)
                lesion.add(logits, predicted[own], truth[own])

    def _add_words(self, batch: Batch) -> None:
        found = self.model.predict(batch, gates="positions")
        for tokens, by_layer in zip(found.tokens or (), found.gate_positions or (), strict=True):
            for words, gates in zip(self._words, by_layer, strict=True):
                words.add(tokens, gates)

    def layers(self, sample_gates: Sequence[Array]) -> list[LayerInspection]:
        biases = _gate_biases(self._structure)
        outputs = _sample_outputs(self._structure)
        mean = self._gates.mean
        inspections = []
        for index, layer in enumerate(self._bundle.manifest.layers):
            opening, shutting = self._words[index].extremes()
            inspections.append(
                LayerInspection(
                    name=layer.name,
                    gate_bias=_rounded(biases[index]) if biases[index].any() else None,
                    mean_gate=_rounded(mean[layer.units]),
                    sample_gates=_rounded(sample_gates[index][0]),
                    sample_outputs=_rounded(outputs[index]),
                    shut_units=np.flatnonzero(self._idle.shut[layer.units]).tolist(),
                    saturated_units=np.flatnonzero(self._idle.saturated[layer.units]).tolist(),
                    lesion=self._lesions[index].result(self._labelled_rows),
                    opening_words=opening,
                    shutting_words=shutting,
                    min_word_rows=self._words[index].min_rows,
                )
            )
        return inspections

    def routing(self) -> list[ClassRouting]:
        manifest = self._bundle.manifest
        mean = self._gates.mean
        classes = []
        for index, label in enumerate(manifest.labels):
            rows = int(self._gates.rows[index])
            if rows:
                difference = self._gates.sums[index] / rows - mean
                routing = [_rounded(difference[layer.units]) for layer in manifest.layers]
                classes.append(ClassRouting(label=label, rows=rows, routing=routing))
        return classes


def _read_labels(
    examples: Examples, classes: Sequence[str], inspected: Array
) -> tuple[Array, Array, list[str]]:
    """Returns each row's label or "", its index in `classes` or -1, and any warnings."""
    labelled = np.isin(np.arange(len(examples)), labelled_rows(examples, classes))
    labels = np.where(labelled, "" if examples.labels is None else examples.labels, "")
    truth, warnings = true_classes(labels, classes, examples.name)
    if labelled.any() and (truth[inspected] < 0).all():
        warnings.append(
            "none of the rows picked has one of the model's labels; "
            "raise --rows to measure accuracy"
        )
    return labels, truth, warnings


def _in_batches(indices: Array, size: int, task: str, on_progress: OnProgress) -> Iterator[Array]:
    for start in range(0, len(indices), size):
        rows = indices[start : start + size]
        yield rows
        on_progress(task, (start + len(rows)) / len(indices))


def _ranking(lesions: list[Performance]) -> list[int]:
    """Orders the layers by the predictions that their lesions change, and then by the loss."""
    effects = [(lesion.changed, lesion.loss or 0) for lesion in lesions]
    return sorted(range(len(lesions)), key=lambda index: effects[index], reverse=True)


def _without_padding(signature: Signature, pair: Batch) -> Batch:
    """Returns two equal rows as arrays, cut to their real length where the model takes that."""
    _, rows = next(group_rows(signature, pair, max_padding=0))
    arrays = rows.arrays
    for axis in signature.variable_axes:
        if axis.batching == "padded":
            length = axis.real_lengths(arrays, signature.specs).max()
            arrays = axis.crop(arrays, max(length, axis.min_length))
    return Batch(arrays)


def _gate_biases(structure: ModelStructure) -> list[Array]:
    """Returns each layer's pre-activation of T at x = 0, by unit.

    That is its bias, even where the bias is fused with H's or folded with a BatchNorm.
    """
    zeros = {layer.x: np.zeros(layer.x.shape) for layer in structure.layers}
    wanted = [layer.gate.pre_activation for layer in structure.layers]
    biases = _means_by_unit(structure, wanted, zeros)
    for layer, bias in zip(structure.layers, biases, strict=True):
        if layer.gate.flipped:
            bias *= -1
    return biases


def _sample_outputs(structure: ModelStructure) -> list[Array]:
    return _means_by_unit(structure, [layer.y for layer in structure.layers], {})


def _means_by_unit(
    structure: ModelStructure, values: list[Value], replaced: dict[Value, Array]
) -> list[Array]:
    """Computes values on the sample row, and averages each over all axes but its units'."""
    computed = structure.program.run(structure.rows, values, replaced)
    means = []
    for value in values:
        units_first = np.moveaxis(computed[value], structure.unit_axes.get(value, -1), 0)
        means.append(units_first.reshape(len(units_first), -1).mean(1, np.float64))
    return means


def _rounded(values: Array) -> list[float]:
    rounded: list[float] = values.astype(np.float64).round(6).tolist()
    return rounded
