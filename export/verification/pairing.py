"""Pairs each layer of the reference with the part of a file that computes it."""

from itertools import pairwise

import numpy as np

from ...core.types import Array
from ..gates.finder import HighwayLayer, find_other_blends
from ..gates.structure import ModelStructure
from ..trace.dataflow import Value

Counterpart = HighwayLayer | Value | None
"""An intact layer; or only its output, where a fault has changed its structure; or nothing."""


def pair_layers(reference: ModelStructure, subject: ModelStructure) -> list[str | None]:
    """Returns, for each layer of the reference, the key of its output in the subject.

    Layers pair by order, except that an optimiser may reorder those that stand side by side.
    """
    if len(subject.layers) != len(reference.layers):
        return _pair_unequal(reference, subject)
    neighbours = pairwise(reference.layers)
    if all(before.y is after.x or before.y.feeds(after.x) for before, after in neighbours):
        return [layer.y.key for layer in subject.layers]
    return [layer.y.key for layer in _in_source_order(reference, subject)]


def find_counterparts(
    reference: ModelStructure, subject: ModelStructure, keys: list[str | None]
) -> list[Counterpart]:
    known: dict[str | None, Counterpart] = {value.key: value for value in subject.trace.values}
    known |= {layer.y.key: layer for layer in subject.layers}
    found = [known.get(key) for key in keys]
    for index, (layer, after) in enumerate(pairwise(reference.layers)):
        following = found[index + 1]
        if found[index] is None and after.x is layer.y and isinstance(following, HighwayLayer):
            # The next layer's input is all that remains of this one.
            found[index] = following.x
    return found


def _in_source_order(reference: ModelStructure, subject: ModelStructure) -> list[HighwayLayer]:
    """Pairs the layers whose gates agree, then those whose inputs do, and the rest by order."""
    paired: dict[int, int] = {}
    for part in (lambda layer: layer.gate.pre_activation, lambda layer: layer.x):
        wanted = _sorted_values(reference, list(map(part, reference.layers)))
        found = _sorted_values(subject, list(map(part, subject.layers)))
        for index, values in enumerate(wanted):
            for at, other in enumerate(found):
                if index in paired or at in paired.values() or other.shape != values.shape:
                    continue
                if np.allclose(other, values, rtol=1e-3, atol=1e-3, equal_nan=True):
                    paired[index] = at
    indices = range(len(subject.layers))
    unpaired = [index for index in indices if index not in paired]
    free = [at for at in indices if at not in paired.values()]
    paired.update(zip(unpaired, free, strict=True))
    return [subject.layers[paired[index]] for index in indices]


def _sorted_values(structure: ModelStructure, values: list[Value]) -> list[Array]:
    """Returns their magnitudes sorted, which are equal however the elements are laid out."""
    computed = structure.program.run(structure.rows, values, {})
    return [np.sort(np.abs(computed[value]), None) for value in values]


def _pair_unequal(reference: ModelStructure, subject: ModelStructure) -> list[str | None]:
    """Pairs the layers that agree in value, and the rest by order in the gaps between them.

    One lost layer then does not fail all that follow.
    """
    sources = reference.layers
    candidates = [layer.y for layer in subject.layers]
    candidates += find_other_blends(subject.trace, subject.layers)
    candidates.sort(key=lambda value: value.position)
    matched = [(index, candidates.index(y)) for index, y in _matching_layers(reference, subject)]
    bounds = [(-1, -1), *matched, (len(sources), len(candidates))]

    keys: list[str | None] = [None] * len(sources)
    for (start, first), (stop, last) in pairwise(bounds):
        unpaired = range(start + 1, stop)
        sizes = {sources[index].y.size for index in unpaired}
        found = [value for value in candidates[first + 1 : last] if value.size in sizes]
        if start >= 0:
            keys[start] = candidates[first].key
        elif unpaired:
            # Extra blends at the front belong to the stem.
            found = found[-len(unpaired) :]
        for index, value in zip(unpaired, found, strict=False):
            if value.size == sources[index].y.size:
                keys[index] = value.key
    return keys


def _matching_layers(reference: ModelStructure, subject: ModelStructure) -> list[tuple[int, Value]]:
    """Returns the subject's layers that compute a reference layer's gate when given its input.

    Each is the reference layer's index and the subject layer's output, in increasing order.
    """
    if not subject.layers:
        return []
    sources = reference.layers
    watched = [value for layer in sources for value in (layer.x, layer.gate.pre_activation)]
    expected = reference.program.run(reference.rows, watched, {})
    gates = [layer.gate.pre_activation for layer in subject.layers]

    matches: list[list[int]] = [[] for _ in subject.layers]
    missing = len(sources) - len(subject.layers)
    for shift in range(min(0, missing), max(0, missing) + 1):
        pairs = []
        force = {layer.x: np.zeros(layer.x.shape) for layer in subject.layers}
        for at, layer in enumerate(subject.layers):
            index = at + shift
            if 0 <= index < len(sources) and sources[index].x.size == layer.x.size:
                pairs.append((at, index))
                force[layer.x] = expected[sources[index].x]
        computed = subject.program.run(subject.rows, gates, force)
        for at, index in pairs:
            actual = np.abs(computed[gates[at]]).ravel()
            exact = np.abs(expected[sources[index].gate.pre_activation]).ravel()
            if np.allclose(actual, exact, rtol=1e-3, atol=1e-3):
                matches[at].append(index)

    matched: list[tuple[int, Value]] = []
    for layer, indices in zip(subject.layers, matches, strict=True):
        # Layers that share their weights match anywhere, and so tell nothing.
        if len(indices) == 1 and (not matched or indices[0] > matched[-1][0]):
            matched.append((indices[0], layer.y))
    return matched
