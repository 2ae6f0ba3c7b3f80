"""Deciding which part of a file stands for each layer of the reference."""

import numpy as np

from ..gates.finder import HighwayLayer, find_other_blends
from ..gates.structure import Anatomy
from ..trace.dataflow import Value

Counterpart = HighwayLayer | Value | None
"""A sound layer; or only its output, where a fault has changed its structure; or nothing."""


def pair_layers(reference: Anatomy, subject: Anatomy) -> list[str | None]:
    """For each layer of the reference, the key of its output in the subject.

    Layers pair by order. If the counts differ, those that agree in value are paired first, and the rest by
    order in the gaps between them, so that one lost layer does not put the blame on all that follow.
    """
    wanted = reference.layers
    if len(subject.layers) == len(wanted):
        return [layer.y.key for layer in subject.layers]

    outputs: list[Value | None] = [None] * len(wanted)
    candidates = [layer.y for layer in subject.layers] + find_other_blends(subject.trace, subject.layers)
    candidates.sort(key=lambda value: value.position)
    anchors = [(index, candidates.index(y)) for index, y in _anchors(reference, subject)]
    for (start, low), (stop, high) in zip(
        [(-1, -1), *anchors], [*anchors, (len(wanted), len(candidates))], strict=True
    ):
        if start >= 0:
            outputs[start] = candidates[low]
        gap = list(range(start + 1, stop))
        sizes = {wanted[index].y.size for index in gap}
        found = [value for value in candidates[low + 1 : high] if value.size in sizes]
        if start < 0 and gap:  # Blends to spare at the front are the stem's.
            found = found[-len(gap) :]
        for index, value in zip(gap, found, strict=False):
            outputs[index] = value if value.size == wanted[index].y.size else None
    return [value.key if value else None for value in outputs]


def counterparts(reference: Anatomy, subject: Anatomy, keys: list[str | None]) -> list[Counterpart]:
    known: dict[str | None, Counterpart] = {value.key: value for value in subject.trace.values}
    known |= {layer.y.key: layer for layer in subject.layers}
    found = [known.get(key) for key in keys]
    for index, (layer, after) in enumerate(zip(reference.layers[:-1], reference.layers[1:], strict=True)):
        if found[index] is None and after.x is layer.y and isinstance(follower := found[index + 1], HighwayLayer):
            found[index] = follower.x  # Whatever the next layer reads is all there is of this one.
    return found


def _anchors(reference: Anatomy, subject: Anatomy) -> list[tuple[int, Value]]:
    """The subject's layers that, fed the input of a reference layer, compute its gate. In rising order."""
    if not subject.layers:
        return []
    wanted, surplus = reference.layers, len(subject.layers) - len(reference.layers)
    expected = reference.program.run(reference.rows, [v for n in wanted for v in (n.x, n.gate.pre_activation)], {})
    matches: list[list[int]] = [[] for _ in subject.layers]
    for shift in range(min(0, -surplus), max(0, -surplus) + 1):
        trial = {
            own: own + shift
            for own, layer in enumerate(subject.layers)
            if 0 <= own + shift < len(wanted) and wanted[own + shift].x.size == layer.x.size
        }
        force = {layer.x: np.zeros(layer.x.shape) for layer in subject.layers}
        force |= {subject.layers[own].x: expected[wanted[index].x] for own, index in trial.items()}
        seen = subject.program.run(subject.rows, [layer.gate.pre_activation for layer in subject.layers], force)
        for own, index in trial.items():
            z, exact = (seen[subject.layers[own].gate.pre_activation], expected[wanted[index].gate.pre_activation])
            if np.allclose(np.abs(z).ravel(), np.abs(exact).ravel(), rtol=1e-3, atol=1e-3):
                matches[own].append(index)

    anchors: list[tuple[int, Value]] = []
    for layer, indices in zip(subject.layers, matches, strict=True):
        # Layers that share their weights match anywhere, and so tell nothing.
        if len(indices) == 1 and (not anchors or indices[0] > anchors[-1][0]):
            anchors.append((indices[0], layer.y))
    return anchors
