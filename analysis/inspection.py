"""Measures a bundle's gates on a data set, and the effect of lesioning each layer."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from pydantic import Field

from ..bundle.format.store import Bundle
from ..bundle.runtime.devices import Device
from ..bundle.runtime.predictor import Predictions, Predictor
from ..bundle.scoring import labelled_rows, true_classes
from ..core.batch import Batch
from ..core.errors import InputError
from ..core.grouping import group_rows
from ..core.record import Record
from ..core.signature import Signature
from ..core.types import Array
from ..export.gates.structure import ModelStructure
from ..export.trace.dataflow import Value
from ..export.trace.onnx_program import OnnxProgram
from ..inputs.readers.dataset import Examples
from ..inputs.readers.merged_warnings import MergedWarnings
from .accumulators import (
    GateAccumulator,
    Performance,
    PerformanceAccumulator,
    Word,
    WordAccumulator,
)
from .idle_units import SATURATED, SHUT, IdleUnitFinder
from .lesions import LesionableModel

BATCH_ROWS = 256


class LayerInspection(Record):
    name: str
    gate_bias: list[float] | None = Field(
        description="T's pre-activation at x = 0, unless the gate has no bias."
    )
    mean_gate: list[float]
    sample_gates: list[float]
    sample_outputs: list[float]
    shut_units: list[int] = Field(
        description=f"Those whose T is below {SHUT} at every real position of every row."
    )
    saturated_units: list[int] = Field(
        description=f"Those whose T is above {SATURATED} at all of them."
    )
    lesion: Performance = Field(description="With this layer alone made to carry.")
    opening_words: list[Word] = Field(
        description="For a text model, the tokens with the highest mean T."
    )
    shutting_words: list[Word] = Field(description="And those with the lowest.")


class ClassRouting(Record):
    label: str
    rows: int
    routing: list[list[float]] = Field(
        description="By layer and unit: the class's mean gate minus that of all rows."
    )


class Sample(Record):
    row: int
    label: str | None
    predicted: str


class Inspection(Record):
    model: str
    version: str
    data: str
    data_name: str = Field(description="`data` without its folder.")
    rows: int
    total_rows: int = Field(description="In the data, of which `rows` were inspected.")
    sampled: bool = Field(description="Whether those were picked at random.")
    labelled: bool = Field(
        description="If not, rows are put in classes by what the model predicts."
    )
    warnings: list[str]
    intact: Performance
    sample: Sample
    layers: list[LayerInspection]
    ranking: list[int] = Field(
        description="The layers' indices, from the one whose lesion does most to the least."
    )
    classes: list[ClassRouting]


def inspect(
    bundle: Bundle,
    examples: Examples,
    *,
    max_rows: int,
    sample: int,
    device: Device,
    on_progress: Callable[[float], None],
) -> Inspection:
    if not 0 <= sample < len(examples):
        raise InputError(f"--sample is {sample}; {examples.name} has rows 0 to {len(examples) - 1}")
    manifest, indices = bundle.manifest, np.sort(examples.sample(max_rows))
    if sample == 0 and sample in examples.blank:  # The default must work on any data.
        sample = int(indices[0])
    truth, labelled, warnings = _read_labels(examples, manifest.labels, indices)
    has_labels = bool((truth[indices] >= 0).any())
    model, graph = Predictor(bundle, device), onnx.load_from_string(bundle.model)
    pair = examples.batch(bundle.signature, np.array([sample, sample]))
    structure = ModelStructure(
        OnnxProgram(graph, Device(None)), _without_padding(bundle.signature, pair)
    )
    units = manifest.layers[-1].units.stop
    lesionable, idle = (
        LesionableModel(graph, structure, device),
        IdleUnitFinder(graph, structure, units, device),
    )

    gates, intact = GateAccumulator(len(manifest.labels), units), PerformanceAccumulator()
    lesions, row_warnings = (
        [PerformanceAccumulator() for _ in manifest.layers],
        MergedWarnings(bundle.signature),
    )
    words = [WordAccumulator() for _ in manifest.layers]
    if len(examples.blank):
        warnings.append(f"left out {len(examples.blank):,} with no text")
    for start in range(0, len(indices), BATCH_ROWS):
        encoded = examples.batch(bundle.signature, batch := indices[start : start + BATCH_ROWS])
        row_warnings.add(encoded)
        answer = model.predict(encoded, gates="full")
        intact_classes = answer.logits.argmax(1)
        gates.add(np.hstack(answer.gates or ()), truth[batch] if has_labels else intact_classes)
        intact.add(answer.logits, intact_classes, truth[batch], labelled[batch])
        if manifest.text:
            _add_words(words, model.predict(encoded, gates="positions"))
        for own, rows in group_rows(bundle.signature, encoded, max_padding=0):
            idle.add(rows)
            for index, accumulator in enumerate(lesions):
                accumulator.add(
                    lesionable.logits(rows, index),
                    intact_classes[own],
                    truth[batch[own]],
                    labelled[batch[own]],
                )
        on_progress((start + len(batch)) / len(indices))

    sample_answer, mean = model.predict(pair[:1], gates="full"), gates.mean
    by_layer = zip(
        manifest.layers,
        *_biases_and_outputs(structure),
        sample_answer.gates or (),
        lesions,
        map(WordAccumulator.extremes, words),
        strict=True,
    )
    return Inspection(
        model=bundle.name,
        version=bundle.version,
        data=examples.name,
        data_name=Path(examples.name).absolute().name,
        rows=len(indices),
        total_rows=len(examples),
        sampled=len(indices) < len(examples) - len(examples.blank),
        labelled=has_labels,
        warnings=warnings + row_warnings.messages(),
        intact=intact.result(),
        sample=Sample(
            row=sample,
            label=manifest.labels[i] if (i := truth[sample]) >= 0 else None,
            predicted=sample_answer.labels[0],
        ),
        layers=[
            LayerInspection(
                name=layer.name,
                gate_bias=_rounded(bias) if bias.any() else None,
                mean_gate=_rounded(mean[layer.units]),
                sample_gates=_rounded(sample_gates[0]),
                sample_outputs=_rounded(outputs),
                shut_units=np.flatnonzero(idle.shut[layer.units]).tolist(),
                saturated_units=np.flatnonzero(idle.saturated[layer.units]).tolist(),
                lesion=accumulator.result(),
                opening_words=opening,
                shutting_words=shutting,
            )
            for layer, bias, outputs, sample_gates, accumulator, (opening, shutting) in by_layer
        ],
        ranking=_ranking([accumulator.result() for accumulator in lesions]),
        classes=[
            ClassRouting(
                label=label,
                rows=count,
                routing=[_rounded(sums[n.units] / count - mean[n.units]) for n in manifest.layers],
            )
            for label, sums, count in zip(
                manifest.labels, gates.sums, gates.rows.tolist(), strict=False
            )
            if count
        ],
    )


def _read_labels(
    examples: Examples, classes: Sequence[str], inspected: Array
) -> tuple[Array, Array, list[str]]:
    """Returns each row's index in `classes` or -1, whether it has a label, and the warnings about labels."""
    labelled = np.isin(np.arange(len(examples)), labelled_rows(examples, classes))
    labels = np.where(labelled, "" if examples.labels is None else examples.labels, "")
    truth, warnings = true_classes(labels, classes, examples.name)
    if labelled.any() and (truth[inspected] < 0).all():
        warnings.append(
            "none of the rows picked has one of the model's labels; raise --rows to measure accuracy"
        )
    return truth, labelled, warnings


def _ranking(lesions: list[Performance]) -> list[int]:
    """Orders the layers by the predictions that their lesions change, and then by the loss."""
    return sorted(
        range(len(lesions)),
        key=lambda index: (-lesions[index].changed, -(lesions[index].loss or 0)),
    )


def _add_words(by_layer: list[WordAccumulator], answer: Predictions) -> None:
    for tokens, layers in zip(answer.tokens or (), answer.gate_positions or (), strict=True):
        for accumulator, gates in zip(by_layer, layers, strict=True):
            accumulator.add(tokens, gates)


def _without_padding(signature: Signature, pair: Batch) -> Batch:
    """Returns two equal rows as arrays, cut to their real length where the model takes that."""
    arrays = next(group_rows(signature, pair, max_padding=0))[1].arrays
    for axis in signature.variable_axes:
        if axis.batching == "padded":
            arrays = axis.crop(
                arrays, max(axis.real_lengths(arrays, signature.specs).max(), axis.min_length)
            )
    return Batch(arrays)


def _biases_and_outputs(structure: ModelStructure) -> tuple[list[Array], list[Array]]:
    """Returns each layer's gate bias and its output y, by unit.

    The bias is the pre-activation at x = 0, which also works where it is fused with H's or folded with a BatchNorm.
    """
    program, layers = structure.program, structure.layers
    zeros = {layer.x: np.zeros(layer.x.shape) for layer in layers}
    at_zero = program.run(structure.rows, [layer.gate.pre_activation for layer in layers], zeros)
    computed = program.run(structure.rows, [layer.y for layer in layers], {})

    def by_unit(value: Value, computed: dict[Value, Array]) -> Array:
        units_first = np.moveaxis(computed[value], structure.unit_axes.get(value, -1), 0)
        means: Array = units_first.reshape(len(units_first), -1).mean(1, np.float64)
        return means

    biases = [
        by_unit(n.gate.pre_activation, at_zero) * (-1 if n.gate.flipped else 1) for n in layers
    ]
    return biases, [by_unit(layer.y, computed) for layer in layers]


def _rounded(values: Array) -> list[float]:
    rounded: list[float] = values.astype(np.float64).round(6).tolist()
    return rounded
