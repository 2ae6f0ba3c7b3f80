"""Finds out whether a gate's mean could count padding: some that no flag names, or that the model moves."""

from collections.abc import Iterator

from ...core.errors import listed
from ..gates.layout import GateLayout
from ..signature.unnamed_padding import unnamed_padding
from .padding_trial import PaddingTrial
from .reference import Reference

COUNT_ALL = "If no value is padding, say so with --pad-id none"


def padding_problem(reference: Reference) -> str | None:
    """Returns why the gates could count padding, if they could."""
    return next(_problems(reference), None)


def _problems(reference: Reference) -> Iterator[str]:
    structure = reference.structure
    with_positions = [
        layer.x
        for layer, layout in zip(structure.layers, reference.layouts, strict=True)
        if layout.grid
    ]
    if not with_positions:
        return
    read_by_gates = [
        name
        for name, value in structure.trace.inputs.items()
        if any(value is x or value.feeds(x) for x in with_positions)
    ]
    yield from unnamed_padding(reference.source, reference.inputs, read_by_gates)
    for index in reference.unmatched:
        yield (
            f"the positions of layer {index} match those of no input, as when two texts are joined or a text's start "
            f"is cut off, so its gates would count padding; join or cut after the layer. {COUNT_ALL}"
        )
    for index, layout in enumerate(reference.layouts):
        if stacked := _stacked_inputs(layout):
            yield (
                f"layer {index} runs on {listed(stacked, 5)} stacked, so its gates would count the padding of the "
                f"shorter; call the layer on each. {COUNT_ALL}"
            )
    for axis_index, axis in enumerate(reference.inputs.axes):
        if not axis.markers or axis.batching == "trimmed" or axis.usual_length < 2:
            continue
        trial = PaddingTrial(reference, axis_index)
        for index, layout in enumerate(reference.layouts):
            if layout.grid and trial.counts_padding(index):
                yield (
                    f"the model shifts, rolls or picks the positions of {reference.inputs.describe_axis(axis)} before "
                    f"layer {index}, or they cannot be followed there, so its gates would count padding; move them "
                    f"after the layer. {COUNT_ALL}"
                )


def _stacked_inputs(layout: GateLayout) -> tuple[str, ...]:
    """Returns the padded inputs that a layer runs on stacked, as after `cat([a, b], 0)`.

    The sign is an axis of its positions that has no more of them than there are such inputs.
    """
    sizes = [layout.grid[axis - 1] for axis in layout.unaligned_axes]
    return next(
        (
            each.markers
            for each in layout.alignments
            if any(1 < n <= len(each.markers) for n in sizes)
        ),
        (),
    )
