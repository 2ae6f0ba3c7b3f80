"""Making a bundle's manifest."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ..bundle.format.manifest import Example, Input, Layer, Manifest
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.encodings.table import TableEncoding
from ..inputs.encodings.tensor import TensorEncoding
from .trace.onnx_program import READ_ONLY_A_SHAPE, OnnxProgram
from .verification.reference import Answers, Reference


@dataclass(frozen=True)
class Description:
    """What a graph cannot tell."""

    labels: tuple[str, ...]
    encoding: Encoding
    examples: int


def make_manifest(reference: Reference, answers: Answers, description: Description, shipped: OnnxProgram) -> Manifest:
    rows, widths = reference.rows, [layout.width for layout in reference.layouts]
    if isinstance(description.encoding, TableEncoding) and rows.ndim > 2:  # Its columns are pixels, or the like.
        description = replace(description, encoding=TensorEncoding())
    columns = (
        reference.names,
        widths,
        accumulate(widths, initial=0),
        reference.carries(),
        answers.exact["gate_means"].mean(0),
    )
    return Manifest(
        input=Input(
            shape=rows.shape[1:],
            encoding=description.encoding,
            usual_range=(rows.min(), rows.max()),
            least_peak=np.abs(rows).reshape(len(rows), -1).max(1).min(),
        ),
        labels=description.labels,
        layers=tuple(
            Layer(name=name, width=width, offset=offset, carry=carry, mean_gate=mean)
            for name, width, offset, carry, mean in zip(*columns, strict=False)
        ),
        integer_nodes=_integer_nodes(shipped, reference),
        examples=_examples(rows, answers.exact["probabilities"].argmax(1), description),
    )


def _examples(rows: Array, classes: Array, description: Description) -> tuple[Example, ...]:
    """One of each class, then a second of each, and so on."""
    turn = [(classes[:row] == classes[row]).sum() for row in range(len(rows))]
    encoding = description.encoding
    return tuple(
        Example(
            instance=encoding.decode(rows[row])
            if isinstance(encoding, TableEncoding)
            else tuple(map(float, rows[row].ravel().astype(str))),
            label=description.labels[classes[row]],
        )
        for row in np.lexsort((classes, turn))[: description.examples]
    )


def _integer_nodes(shipped: OnnxProgram, reference: Reference) -> tuple[str, ...]:
    """The server cannot work this out, since it has no onnx and onnxruntime reports no types."""
    graph, tensors = shipped.model.graph, shipped.tensors(reference.sample(2))
    whole = {name for name, tensor in tensors.items() if isinstance(tensor, np.ndarray) and tensor.dtype.kind in "biu"}
    return tuple(
        node.name
        for node in graph.node
        if node.op_type in READ_ONLY_A_SHAPE or whole.issuperset(filter(None, (*node.input, *node.output)))
    )
