"""Builds a bundle's manifest."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ..bundle.format.manifest import Example, Input, Layer, Manifest
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.encodings.table import TableEncoding
from ..inputs.encodings.tensor import TensorEncoding
from .trace.onnx_program import SHAPE_OPS, OnnxProgram
from .verification.reference import Reference, ReferenceOutputs


@dataclass(frozen=True)
class ModelMetadata:
    """The parts of a manifest that cannot be read from the graph. `examples` is how many rows to include."""

    labels: tuple[str, ...]
    encoding: Encoding
    examples: int


def make_manifest(
    reference: Reference, targets: ReferenceOutputs, metadata: ModelMetadata, program: OnnxProgram
) -> Manifest:
    rows, widths = reference.rows, [layout.width for layout in reference.layouts]
    if isinstance(metadata.encoding, TableEncoding) and rows.ndim > 2:  # The model reshapes the columns.
        metadata = replace(metadata, encoding=TensorEncoding())
    columns = (
        reference.names,
        widths,
        accumulate(widths, initial=0),
        reference.carry_kinds(),
        targets.exact["gate_means"].mean(0),
    )
    return Manifest(
        input=Input(
            shape=rows.shape[1:],
            encoding=metadata.encoding,
            usual_range=(rows.min(), rows.max()),
            least_peak=np.abs(rows).reshape(len(rows), -1).max(1).min(),
        ),
        labels=metadata.labels,
        layers=tuple(
            Layer(name=name, width=width, offset=offset, carry=carry, mean_gate=mean)
            for name, width, offset, carry, mean in zip(*columns, strict=False)
        ),
        integer_nodes=_integer_nodes(program, reference),
        examples=_pick_examples(rows, targets.exact["probabilities"].argmax(1), metadata),
    )


def _pick_examples(rows: Array, classes: Array, metadata: ModelMetadata) -> tuple[Example, ...]:
    """Returns one example of each class, then a second of each, and so on."""
    rank_in_class = [(classes[:row] == classes[row]).sum() for row in range(len(rows))]
    encoding = metadata.encoding
    return tuple(
        Example(
            instance=encoding.decode(rows[row])
            if isinstance(encoding, TableEncoding)
            else tuple(map(float, rows[row].ravel().astype(str))),
            label=metadata.labels[classes[row]],
        )
        for row in np.lexsort((classes, rank_in_class))[: metadata.examples]
    )


def _integer_nodes(program: OnnxProgram, reference: Reference) -> tuple[str, ...]:
    """Returns the names of the nodes that only read shapes or compute on integers.

    The server cannot work this out, since it has no onnx and onnxruntime reports no types.
    """
    graph, tensors = program.model.graph, program.tensors(reference.sample(2))
    integer_tensors = {
        name for name, tensor in tensors.items() if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biu"
    }
    return tuple(
        node.name
        for node in graph.node
        if node.op_type in SHAPE_OPS or integer_tensors.issuperset(filter(None, (*node.input, *node.output)))
    )
