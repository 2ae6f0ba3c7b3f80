"""Builds a bundle's manifest."""

from typing import Any

import numpy as np

from ...bundle.format.manifest import Example, Layer, Manifest
from ...bundle.outputs import (
    GATE_MEANS,
    LOGITS,
    PROBABILITIES,
)
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.grouping import group_rows
from ...core.signature import Signature
from ..trace.dataflow import Op
from ..trace.onnx_program import SHAPE_OPS, OnnxProgram, input_names
from ..trace.onnx_rnns import RECURRENT_OPS
from ..verification.reference import Reference
from .memory import measure_row_memory
from .unmeasured import without_measurements


def make_manifest(
    reference: Reference, program: OnnxProgram, labels: tuple[str, ...], examples: int
) -> Manifest:
    """Returns the manifest of a bundle's graph, with that many real rows as `examples`."""
    operators = {node.op_type for node in program.model.graph.node}
    tagging = reference.inputs.tagging
    manifest = Manifest(
        inputs=reference.inputs.inputs,
        axes=reference.inputs.axes,
        tagged_axis=tagging.axis if tagging else None,
        source_output=reference.source.output,
        labels=labels,
        layers=_layers(reference),
        integer_nodes=integer_nodes(program, reference),
        recurrent=any(op.__name__ in operators for op in RECURRENT_OPS),
        row_memory=measure_row_memory(program.model.SerializeToString(), reference.inputs),
        training_accuracy=reference.source.training_accuracy,
        examples=_pick_examples(reference, program, labels, examples),
    )
    if reference.source.row_kind == "real":
        return manifest
    return without_measurements(manifest)


def _layers(reference: Reference) -> tuple[Layer, ...]:
    names = reference.structure.layer_names()
    carry_kinds = reference.carry_kinds()
    gate_means = reference.targets[0].exact[GATE_MEANS]
    layers = []
    offset = 0
    for index, layout in enumerate(reference.layouts):
        found = reference.structure.layers[index]
        layer = Layer(
            name=names[index],
            width=layout.width,
            offset=offset,
            carry=carry_kinds[index],
            projected=found.projected,
            gate="softmax" if found.gate.activation.op is Op.SOFTMAX else "sigmoid",
            positions=layout.grid,
            mean_gate=gate_means[:, index].mean(),
        )
        layers.append(layer)
        offset += layout.width
    return tuple(layers)


def _pick_examples(
    reference: Reference, program: OnnxProgram, labels: tuple[str, ...], count: int
) -> tuple[Example, ...]:
    """Returns one example of each class, then a second of each, and so on."""
    signature = reference.inputs.signature
    best = reference.targets[0].exact[PROBABILITIES].argmax(-1)
    # A tagger's rows go by their first position.
    classes = best.reshape(len(best), -1)[:, 0]
    rank_in_class = [(classes[:row] == classes[row]).sum() for row in range(len(classes))]
    examples = []
    for row in np.lexsort((classes, rank_in_class))[:count]:
        alone = reference.rows[row : row + 1]
        instance = _as_instance(signature, alone)
        indices = best[row : row + 1]
        if isinstance(instance, str):
            # A text has no padding, and may not get the very ids that it was decoded from.
            try:
                [(_, alone)] = group_rows(signature, signature.encode([instance]), max_padding=0)
            except InputError:
                continue
            indices = program.outputs(alone)[LOGITS].argmax(-1)
        names = [labels[index] for index in indices[reference.inputs.has_answer(alone)]]
        examples.append(Example(instance=instance, label=" ".join(names)))
    return tuple(examples)


def _as_instance(signature: Signature, row: Batch) -> Any:
    decoded = signature.encoding.decode_rows(row, signature)
    if decoded:
        return decoded[0]
    arrays = {name: array[0, ...] for name, array in row.arrays.items()}
    for name, array in arrays.items():
        if array.dtype.kind == "f":
            # Through text, a float32 keeps its shortest decimal form.
            arrays[name] = array.astype(str).astype(float)
    return signature.as_instance(arrays)


def integer_nodes(program: OnnxProgram, reference: Reference) -> tuple[str, ...]:
    """Returns the names of the nodes that compute on integers, or on shapes and constants alone.

    The server cannot work this out, since it has no onnx and onnxruntime reports no types.
    """
    tensors = program.tensors(reference.structure.rows)
    integers = {
        name
        for name, tensor in tensors.items()
        if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biu"
    }
    from_data = set(reference.rows.arrays)
    names = []
    for node in program.model.graph.node:
        reads_data = node.op_type not in SHAPE_OPS and not from_data.isdisjoint(input_names(node))
        if reads_data:
            from_data.update(filter(None, node.output))
        if not reads_data or integers.issuperset(filter(None, (*node.input, *node.output))):
            names.append(node.name)
    return tuple(names)
