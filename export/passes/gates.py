"""Builds the nodes that average a gate over each row's real positions, and over its units."""

from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...bundle.format.manifest import NO_GATE
from ...core.input_spec import InputSpec
from ...core.sequences import SequenceAxis
from ...core.signature import Signature
from ...core.types import Array
from ...core.windows import Windows
from ..gates.layout import Alignment, GateLayout
from ..trace.onnx_edits import Builder


class _Padding(NamedTuple):
    is_real: ir.Value
    """[rows, *grid, 1], or 1 along an axis that it does not vary on."""
    positions: ir.Value
    """[rows, 1]: how many positions are real, counting such an axis as 1."""


class GateNodes:
    """The same steps as `GateLayout.by_row` and `GateLayout.real`, which the reference takes in numpy."""

    def __init__(self, build: Builder, inputs: dict[str, ir.Value], signature: Signature) -> None:
        self._build, self._inputs, self._signature = build, inputs, signature
        self._size = cache(lambda value, axis: build("Shape", value, start=axis, end=axis + 1))
        self._paddings: dict[tuple[tuple[Alignment, ...], int], _Padding] = {}

    def by_row(self, gate: ir.Value, layout: GateLayout) -> ir.Value:
        """Returns the gate as [rows, *grid, units]."""
        build, at = self._build, layout.batch_axis
        if layout.folded_axes:
            rows = self._size(next(iter(self._inputs.values())), 0)
            split = (
                [self._size(self._inputs[layout.fold_split[0]], layout.fold_split[1])]
                if layout.fold_split
                else []
            )
            parts = [*split, [-1], rows] if layout.rows_last else [rows, *split, [-1]]
            before = [build("Shape", gate, end=at)] if at else []
            after = [build("Shape", gate, start=at + 1)] if at + 1 < layout.rank else []
            gate = build("Reshape", gate, build("Concat", *before, *parts, *after, axis=0))
        if (order := layout.order) != sorted(order):
            gate = build("Transpose", gate, perm=order)
        ones = list(range(1 + len(layout.grid), len(order) - 1))
        return build("Squeeze", gate, ones) if ones else gate

    def mean_over_positions(self, gate: ir.Value, layout: GateLayout) -> ir.Value:
        """Turns [rows, *grid, columns] into [rows, columns]."""
        build, grid = self._build, list(range(1, 1 + len(layout.grid)))
        if not layout.alignments:
            return build("ReduceMean", gate, grid, keepdims=0) if grid else gate
        is_real, count = self._padding(gate, layout)
        if layout.unaligned_axes:
            gate = build("ReduceMean", gate, layout.unaligned_axes, keepdims=1)
        # Where, not Mul, since a model may leave NaN at its padding.
        return build(
            "Div", build("ReduceSum", build("Where", is_real, gate, 0.0), grid, keepdims=0), count
        )

    def by_position(self, means: ir.Value, layout: GateLayout, layers: int) -> list[ir.Value]:
        """Turns T's means over units, as [rows, *grid, layers], into [rows, *grid] for each layer."""
        build = self._build
        means = build("Clip", means, 0.0, 1.0)
        if layout.alignments:
            means = build("Where", self._padding(means, layout).is_real, means, NO_GATE)
        parts = (
            build.node(
                "Split", [means], {"axis": -1, "num_outputs": layers}, outputs=layers
            ).outputs
            if layers > 1
            else [means]
        )
        return [build("Squeeze", part, [-1]) for part in parts]

    def _padding(self, gate: ir.Value, layout: GateLayout) -> _Padding:
        """Layers with the same alignments share one. `gate` is [rows, *grid, columns], and is read for its shape."""
        if (key := (layout.alignments, len(layout.grid))) in self._paddings:
            return self._paddings[key]
        build, axes = (
            self._build,
            [self._signature.axes[alignment.sequence_axis] for alignment in layout.alignments],
        )
        terms = [
            self._combine(
                "Max", [self._real(self._signature.specs[name], axes) for name in markers]
            )
            for markers in dict.fromkeys(alignment.markers for alignment in layout.alignments)
        ]
        real = self._combine("Min", terms)
        for index, (alignment, axis) in enumerate(zip(layout.alignments, axes, strict=True), 1):
            size = self._size(gate, 1 + alignment.grid_axis)
            if alignment.windows:
                real = self._real_windows(
                    real, alignment.windows, (index, len(axes) + 1), size, axis.max_length
                )
            if alignment.is_reversed:
                backwards = build("Slice", -1 - np.arange(axis.max_length), [0], size)
                real = build("Gather", real, backwards, axis=index)
        count = build("ReduceSum", build("Flatten", real), [1], keepdims=1)
        real = build("Unsqueeze", real, [*layout.unaligned_axes, 1 + len(layout.grid)])
        self._paddings[key] = _Padding(build("Greater", real, 0.0), build("Max", count, 1.0))
        return self._paddings[key]

    def _real_windows(
        self,
        real: ir.Value,
        windows: Windows,
        axis_and_rank: tuple[int, int],
        count: ir.Value,
        max_length: int,
    ) -> ir.Value:
        """As `Windows.real` does, with 1.0 for true. `count` holds how many positions the layer has."""
        build = self._build
        axis, rank = axis_and_rank

        def as_float(condition: ir.Value) -> ir.Value:
            return build("Cast", condition, to=ir.DataType.FLOAT)

        most = windows.count(max_length)
        positions = build("Slice", np.arange(most, dtype=float), [0], count)
        positions = build("Unsqueeze", positions, [at for at in range(rank) if at != axis])
        is_leading_padding = as_float(build("Less", build("CumSum", real, axis), 0.5))
        leading = build("ReduceSum", is_leading_padding, [axis], keepdims=1)
        last = build("ReduceMax", positions, [axis], keepdims=1)
        first = build("Min", build("Ceil", build("Div", leading, float(windows.stride))), last)
        deciding = build("Slice", windows.deciding_positions(most), [0], count)
        is_before_end = build("Gather", build("Max", real, is_leading_padding), deciding, axis=axis)
        is_later = build("Mul", as_float(build("Greater", positions, first)), is_before_end)
        counted = build("Add", as_float(build("Equal", positions, first)), is_later)
        return build("Mul", counted, build("ReduceMax", real, [axis], keepdims=1))

    def _real(self, marker: InputSpec, axes: list[SequenceAxis]) -> ir.Value:
        """As `real_positions` does, with 1.0 for true."""
        build, array = self._build, self._inputs[marker.name]
        is_float = marker.dtype == "float32"
        if marker.dtype not in ("int64", "float32"):  # onnxruntime compares few of the other types.
            array = build("Cast", array, to=ir.DataType.INT64)
        if marker.role == "lengths":
            [axis] = [axis for axis in axes if marker.name in axis.lengths]
            steps = np.arange(axis.max_length, dtype=float if is_float else int)
            steps_of_row = self._first(steps, self._inputs[axis.members[0][0]], axis.members[0][1])
            real = build("Less", steps_of_row, build("Reshape", array, [-1, 1]))
            found, rank = [1 if other is axis else None for other in axes], 2
        else:
            assert marker.pad_id is not None
            real = build(
                "Not", build("Equal", array, float(marker.pad_id) if is_float else marker.pad_id)
            )
            found, rank = [axis.axis_of(marker.name) for axis in axes], 1 + len(marker.shape)
        real, kept = build("Cast", real, to=ir.DataType.FLOAT), [at for at in found if at]
        if others := [at for at in range(1, rank) if at not in kept]:
            real = build("ReduceMax", real, others, keepdims=0)
        if kept != sorted(kept):
            real = build("Transpose", real, perm=[0, *(1 + sorted(kept).index(at) for at in kept)])
        missing = [index for index, at in enumerate(found, 1) if not at]
        return build("Unsqueeze", real, missing) if missing else real

    def _first(self, constant: Array, like: ir.Value, axis: int) -> ir.Value:
        """Returns as many of a vector's values as a tensor has along an axis."""
        return self._build("Slice", constant, [0], self._size(like, axis))

    def _combine(self, op_type: str, values: list[ir.Value]) -> ir.Value:
        return self._build(op_type, *values) if len(values) > 1 else values[0]
