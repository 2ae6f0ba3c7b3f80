"""Builds a bundle's manifest."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ...bundle.format.manifest import Example, Instance, Layer, Manifest
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.grouping import group_rows
from ...core.types import Array
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import TextEncoding
from ..signature.description import InputDescription
from ..trace.dataflow import Op
from ..trace.onnx_program import SHAPE_OPS, OnnxProgram, input_names
from ..trace.onnx_rnns import RECURRENT_OPS
from ..verification.reference import Reference


@dataclass(frozen=True)
class ModelMetadata:
    """The parts of a manifest that the user chooses. `examples` is how many rows to include."""

    labels: tuple[str, ...]
    examples: int


def make_manifest(reference: Reference, metadata: ModelMetadata, program: OnnxProgram) -> Manifest:
    inputs, answers = reference.inputs, reference.targets[0].exact
    offsets = list(accumulate((layout.width for layout in reference.layouts), initial=0))
    by_layer = zip(
        reference.structure.layers, reference.layouts, reference.carry_kinds(), strict=True
    )
    return Manifest(
        inputs=inputs.inputs,
        axes=inputs.axes,
        source_output=reference.source.output,
        labels=metadata.labels,
        layers=tuple(
            Layer(
                name=reference.names[index],
                width=layout.width,
                offset=offsets[index],
                carry=carry,
                projected=layer.projected,
                gate="softmax" if layer.gate.activation.op is Op.SOFTMAX else "sigmoid",
                positions=layout.grid,
                mean_gate=answers["gate_means"][:, index].mean(),
            )
            for index, (layer, layout, carry) in enumerate(by_layer)
        ),
        integer_nodes=_integer_nodes(program, reference),
        recurrent=any(
            node.op_type == op.__name__ for node in program.model.graph.node for op in RECURRENT_OPS
        ),
        examples=_pick_examples(inputs, answers["probabilities"].argmax(1), metadata, program),
    )


def _pick_examples(
    inputs: InputDescription, classes: Array, metadata: ModelMetadata, program: OnnxProgram
) -> tuple[Example, ...]:
    """Returns one example of each class, then a second of each, and so on."""
    rank_in_class, examples = (
        [(classes[:row] == classes[row]).sum() for row in range(len(classes))],
        [],
    )
    for row in np.lexsort((classes, rank_in_class))[: metadata.examples]:
        index, instance = classes[row], _as_instance(inputs, inputs.rows[row : row + 1])
        if isinstance(
            instance, str
        ):  # A text has no padding, and may not get the very ids that it was decoded from.
            try:
                [(_, alone)] = group_rows(
                    inputs.signature, inputs.signature.encode([instance]), max_padding=0
                )
            except InputError:
                continue
            index = program.outputs(alone)["logits"].argmax()
        examples.append(Example(instance=instance, label=metadata.labels[index]))
    return tuple(examples)


def _as_instance(inputs: InputDescription, row: Batch) -> Instance:
    if isinstance(encoding := inputs.inputs[0].encoding, TextEncoding) and (
        text := inputs.signature.text
    ):
        return encoding.loaded_tokenizer.decode(text.real_ids(row.arrays))
    if isinstance(table := inputs.inputs[0].encoding, TableEncoding):
        return dict(table.decode(row.array[0]))
    # Through text, a float32 keeps its shortest decimal form.
    arrays = {
        name: a[0, ...].astype(str).astype(float) if a.dtype.kind == "f" else a[0, ...]
        for name, a in row.arrays.items()
    }
    instance: Instance = inputs.signature.as_instance(arrays)
    return instance


def _integer_nodes(program: OnnxProgram, reference: Reference) -> tuple[str, ...]:
    """Returns the names of the nodes that compute on integers, or on nothing but shapes and constants.

    The server cannot work this out, since it has no onnx and onnxruntime reports no types.
    """
    tensors, from_data, names = (
        program.tensors(reference.structure.rows),
        set(reference.rows.arrays),
        [],
    )
    for node in program.model.graph.node:
        if reads_data := node.op_type not in SHAPE_OPS and not from_data.isdisjoint(
            input_names(node)
        ):
            from_data.update(filter(None, node.output))
        operands = [tensors[name] for name in (*node.input, *node.output) if name]
        if not reads_data or all(
            isinstance(each, np.ndarray) and each.dtype.kind in "biu" for each in operands
        ):
            names.append(node.name)
    return tuple(names)
