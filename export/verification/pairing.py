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

    Layers pair by order, except that an optimiser may reorder those that stand side by side. If the counts differ,
    those that agree in value are paired first, and the rest by order in the gaps between them, so that one lost layer
    does not fail all that follow.
    """
    sources = reference.layers
    if len(subject.layers) == len(sources):
        in_series = all(
            before.y is after.x or before.y.feeds(after.x) for before, after in pairwise(sources)
        )
        return [
            layer.y.key
            for layer in (subject.layers if in_series else _in_source_order(reference, subject))
        ]

    outputs: list[Value | None] = [None] * len(sources)
    candidates = [layer.y for layer in subject.layers] + find_other_blends(
        subject.trace, subject.layers
    )
    candidates.sort(key=lambda value: value.position)
    matched = [(index, candidates.index(y)) for index, y in _matching_layers(reference, subject)]
    for (start, first), (stop, last) in zip(
        [(-1, -1), *matched], [*matched, (len(sources), len(candidates))], strict=True
    ):
        if start >= 0:
            outputs[start] = candidates[first]
        unpaired = list(range(start + 1, stop))
        sizes = {sources[index].y.size for index in unpaired}
        found = [value for value in candidates[first + 1 : last] if value.size in sizes]
        if start < 0 and unpaired:  # Extra blends at the front belong to the stem.
            found = found[-len(unpaired) :]
        for index, value in zip(unpaired, found, strict=False):
            outputs[index] = value if value.size == sources[index].y.size else None
    return [value.key if value else None for value in outputs]


def find_counterparts(
    reference: ModelStructure, subject: ModelStructure, keys: list[str | None]
) -> list[Counterpart]:
    known: dict[str | None, Counterpart] = {value.key: value for value in subject.trace.values}
    known |= {layer.y.key: layer for layer in subject.layers}
    found = [known.get(key) for key in keys]
    for index, (layer, after) in enumerate(
        zip(reference.layers[:-1], reference.layers[1:], strict=True)
    ):
        if (
            found[index] is None
            and after.x is layer.y
            and isinstance(next_layer := found[index + 1], HighwayLayer)
        ):
            found[index] = next_layer.x  # The next layer's input is all that remains of this one.
    return found


def _in_source_order(reference: ModelStructure, subject: ModelStructure) -> list[HighwayLayer]:
    """Pairs the layers whose gates agree on real rows, then those whose inputs do, and the rest by order."""
    paired: dict[int, int] = {}
    for part in (lambda layer: layer.gate.pre_activation, lambda layer: layer.x):
        wanted, found = (
            _sorted_values(each, list(map(part, each.layers))) for each in (reference, subject)
        )
        for index, values in enumerate(wanted):
            free = (
                n
                for n, other in enumerate(found)
                if n not in paired.values() and other.shape == values.shape
            )
            match = next(
                (n for n in free if np.allclose(found[n], values, 1e-3, 1e-3, equal_nan=True)), None
            )
            if match is not None:
                paired.setdefault(index, match)
    rest = (n for n in range(len(subject.layers)) if n not in paired.values())
    return [
        subject.layers[paired[index] if index in paired else next(rest)]
        for index in range(len(subject.layers))
    ]


def _sorted_values(structure: ModelStructure, values: list[Value]) -> list[Array]:
    """Sorted, they compare equal however the elements are laid out."""
    computed = structure.program.run(structure.rows, values, {})
    return [np.sort(np.abs(computed[value]), None) for value in values]


def _matching_layers(reference: ModelStructure, subject: ModelStructure) -> list[tuple[int, Value]]:
    """Returns the subject's layers that compute a reference layer's gate when given its input.

    Each is the reference layer's index and the subject layer's output, in increasing order.
    """
    if not subject.layers:
        return []
    sources, surplus = reference.layers, len(subject.layers) - len(reference.layers)
    expected = reference.program.run(
        reference.rows, [v for n in sources for v in (n.x, n.gate.pre_activation)], {}
    )
    matches: list[list[int]] = [[] for _ in subject.layers]
    for shift in range(min(0, -surplus), max(0, -surplus) + 1):
        pairs = {
            i: i + shift
            for i, layer in enumerate(subject.layers)
            if 0 <= i + shift < len(sources) and sources[i + shift].x.size == layer.x.size
        }
        force = {layer.x: np.zeros(layer.x.shape) for layer in subject.layers}
        force |= {subject.layers[i].x: expected[sources[index].x] for i, index in pairs.items()}
        computed = subject.program.run(
            subject.rows, [layer.gate.pre_activation for layer in subject.layers], force
        )
        for i, index in pairs.items():
            z, exact = (
                computed[subject.layers[i].gate.pre_activation],
                expected[sources[index].gate.pre_activation],
            )
            if np.allclose(np.abs(z).ravel(), np.abs(exact).ravel(), rtol=1e-3, atol=1e-3):
                matches[i].append(index)

    matched: list[tuple[int, Value]] = []
    for layer, indices in zip(subject.layers, matches, strict=True):
        # Layers that share their weights match anywhere, and so tell nothing.
        if len(indices) == 1 and (not matched or indices[0] > matched[-1][0]):
            matched.append((indices[0], layer.y))
    return matched
