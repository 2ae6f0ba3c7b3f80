"""Builds the nodes that tell which of a layer's positions are real, and which are padding.

They take the same steps as `GateLayout.real`, which the reference takes in numpy. Until the last
step, true is 1.0 and false is 0.0.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...core.input_spec import InputSpec
from ...core.sequences import SequenceAxis
from ...core.signature import Signature
from ...core.windows import Windows
from ..gates.layout import Alignment, GateLayout
from ..trace.onnx_edits import Builder


class Padding(NamedTuple):
    is_real: ir.Value
    """[rows, *grid, 1], or 1 along an axis that it does not vary on."""
    positions: ir.Value
    """[rows, 1]: how many positions are real, counting such an axis as 1."""


class PaddingNodes:
    def __init__(self, build: Builder, signature: Signature) -> None:
        self._build = build
        self._signature = signature
        self._paddings: dict[tuple[tuple[Alignment, ...], int], Padding] = {}
        self.size = cache(self._size)

    def of(self, gate: ir.Value, layout: GateLayout) -> Padding:
        """Returns the padding of a [rows, *grid, columns] gate. Layers aligned alike share one."""
        key = (layout.alignments, len(layout.grid))
        if key not in self._paddings:
            build = self._build
            real = self._real(gate, layout.alignments)
            count = build("ReduceSum", build("Flatten", real), [1], keepdims=1)
            real = build("Unsqueeze", real, [*layout.unaligned_axes, 1 + len(layout.grid)])
            self._paddings[key] = Padding(build("Greater", real, 0.0), build("Max", count, 1.0))
        return self._paddings[key]

    def is_real_along(self, axis: SequenceAxis) -> ir.Value:
        """Returns what `SequenceAxis.real` does, as [rows, positions, 1]."""
        marked = [self._marked(self._signature.specs[name], [axis]) for name in axis.markers]
        real = self._build("Unsqueeze", self._combine("Max", marked), [2])
        return self._build("Greater", real, 0.0)

    def input_size(self, name: str, axis: int) -> ir.Value:
        return self.size(self._build.values[name], axis)

    def _size(self, value: ir.Value, axis: int) -> ir.Value:
        """Returns a tensor's size along an axis, as a vector of one number."""
        return self._build("Shape", value, start=axis, end=axis + 1)

    def _real(self, gate: ir.Value, alignments: tuple[Alignment, ...]) -> ir.Value:
        """Returns [rows, *aligned axes], from the inputs and the gate's shape."""
        build = self._build
        axes = [self._signature.axes[alignment.sequence_axis] for alignment in alignments]
        by_markers = []
        for markers in dict.fromkeys(alignment.markers for alignment in alignments):
            marked = [self._marked(self._signature.specs[name], axes) for name in markers]
            by_markers.append(self._combine("Max", marked))
        real = self._combine("Min", by_markers)

        for index, alignment in enumerate(alignments, 1):
            size = self.size(gate, 1 + alignment.grid_axis)
            max_length = axes[index - 1].max_length
            if alignment.windows:
                real = self._real_windows(
                    real,
                    alignment.windows,
                    axis=index,
                    rank=1 + len(axes),
                    count=size,
                    max_length=max_length,
                )
            if alignment.is_reversed:
                backwards = build("Slice", -1 - np.arange(max_length), [0], size)
                real = build("Gather", real, backwards, axis=index)
        return real

    def _marked(self, marker: InputSpec, axes: list[SequenceAxis]) -> ir.Value:
        """Returns what one marker says is real, as `real_positions` does."""
        build = self._build
        array = build.values[marker.name]
        number = float if marker.dtype == "float32" else int
        # onnxruntime compares few of the other types.
        if marker.dtype not in ("int64", "float32"):
            array = build("Cast", array, to=ir.DataType.INT64)

        # `places` says where each of the axes is in `real`, if it is there at all.
        if marker.role == "lengths":
            [own] = [axis for axis in axes if marker.name in axis.lengths]
            length = self.input_size(*own.members[0])
            steps = build("Slice", np.arange(own.max_length, dtype=number), [0], length)
            real = build("Less", steps, build("Reshape", array, [-1, 1]))
            places = [1 if axis is own else None for axis in axes]
            rank = 2
        else:
            assert marker.pad_id is not None
            real = build("Not", build("Equal", array, number(marker.pad_id)))
            places = [axis.axis_of(marker.name) for axis in axes]
            rank = 1 + len(marker.shape)
        return self._along_axes(self._as_float(real), places, rank)

    def _along_axes(self, real: ir.Value, places: list[int | None], rank: int) -> ir.Value:
        """Keeps the rows and the axes at these places, in order. A place of None gets size 1."""
        build = self._build
        kept = [at for at in places if at]
        others = [at for at in range(1, rank) if at not in kept]
        if others:
            real = build("ReduceMax", real, others, keepdims=0)
        if kept != sorted(kept):
            order = [1 + sorted(kept).index(at) for at in kept]
            real = build("Transpose", real, perm=[0, *order])
        missing = [index for index, at in enumerate(places, 1) if not at]
        if missing:
            real = build("Unsqueeze", real, missing)
        return real

    def _real_windows(
        self,
        real: ir.Value,
        windows: Windows,
        *,
        axis: int,
        rank: int,
        count: ir.Value,
        max_length: int,
    ) -> ir.Value:
        """Returns which of the layer's `count` positions are real, as `Windows.real` does."""
        build = self._build
        most = windows.count(max_length)
        positions = build("Slice", np.arange(most, dtype=float), [0], count)
        positions = build("Unsqueeze", positions, [at for at in range(rank) if at != axis])

        is_leading_padding = self._as_float(build("Less", build("CumSum", real, axis), 0.5))
        leading = build("ReduceSum", is_leading_padding, [axis], keepdims=1)
        last = build("ReduceMax", positions, [axis], keepdims=1)
        first = build("Ceil", build("Div", leading, float(windows.stride)))
        first = build("Min", first, last)

        deciding = build("Slice", windows.deciding_positions(most), [0], count)
        is_before_end = build("Gather", build("Max", real, is_leading_padding), deciding, axis=axis)
        is_later = build("Mul", self._as_float(build("Greater", positions, first)), is_before_end)
        counted = build("Add", self._as_float(build("Equal", positions, first)), is_later)
        return build("Mul", counted, build("ReduceMax", real, [axis], keepdims=1))

    def _as_float(self, condition: ir.Value) -> ir.Value:
        return self._build("Cast", condition, to=ir.DataType.FLOAT)

    def _combine(self, op_type: str, values: list[ir.Value]) -> ir.Value:
        if len(values) == 1:
            return values[0]
        return self._build(op_type, *values)
