"""Puts each layer's gates by position in the forms that users get them in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.types import Array
from ..format.manifest import (
    NO_GATE,
    OUTPUTS,
    POSITIONS,
    TOKENS,
    UNUSUAL,
    Manifest,
    positions_output,
)


def graph_outputs(manifest: Manifest, wanted: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the graph's outputs that the wanted ones are made from."""
    if UNUSUAL in wanted and not manifest.usual_input:
        raise InputError(
            "the bundle has no statistics to tell unusual rows by; export it again, with more data"
        )
    if TOKENS in wanted:
        wanted = tuple(name for name in wanted if name != TOKENS)
    if POSITIONS not in wanted:
        return wanted
    if manifest.layers[0].positions is None:
        raise InputError(
            "the bundle is of format 1, which has no gates by position; export the model again"
        )
    by_layer = [name for name in manifest.output_shapes if name not in OUTPUTS]
    return tuple(
        dict.fromkeys([*(name for name in wanted if name != POSITIONS), "gate_means", *by_layer])
    )


def real_gates(outputs: Mapping[str, Array], row: int) -> list[Any]:
    """Returns each layer's T at a row's real positions: a number, a vector, or a list of those for a grid."""
    return [_without_padding(gates) for gates in _by_layer(outputs, row)]


def gate_tensor(outputs: Mapping[str, Array]) -> Array:
    """Returns [rows, layers, positions]. A grid is flattened, and NO_GATE is wherever a layer has no real position."""
    rows = [_by_layer(outputs, row) for row in range(len(outputs["gate_means"]))]
    tensor = np.full(
        (len(rows), len(rows[0]), max(g.size for layers in rows for g in layers)),
        NO_GATE,
        np.float32,
    )
    for row, layers in enumerate(rows):
        for layer, gates in enumerate(layers):
            tensor[row, layer, : gates.size] = gates.ravel()
    return tensor


def _by_layer(outputs: Mapping[str, Array], row: int) -> list[Array]:
    """A dense layer has one position, whose gate is the layer's mean."""
    return [
        outputs[name][row] if (name := positions_output(layer)) in outputs else mean
        for layer, mean in enumerate(outputs["gate_means"][row])
    ]


def _without_padding(gates: Array) -> Any:
    if gates.ndim < 2:
        return gates[gates != NO_GATE] if gates.ndim else gates
    return [_without_padding(part) for part in gates if (part != NO_GATE).any()]
