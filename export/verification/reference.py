"""The float64 reference model that an export is compared with."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...bundle.format.manifest import NO_GATE, OUTPUTS, Carry, positions_output
from ...bundle.format.probe import max_error
from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array, Shape
from ..gates.finder import AMBIGUOUS
from ..gates.head_finder import find_head
from ..gates.layout import mean_over_real
from ..gates.layout_finder import LayoutFinder
from ..gates.structure import ModelStructure, gate_values
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..sources.source import Source
from ..trace.control_flow import check_no_branch
from ..trace.dataflow import Op, Program, Value
from ..trace.trials import same_scores, try_scores

MAX_ROWS = 64
MAX_ELEMENTS = 20_000_000  # In all of a batch's tensors together.
SOURCE_OUTPUT = "output"


@dataclass(frozen=True)
class ReferenceOutputs:
    """The bundle's outputs for rows of one shape as the reference computes them, and the source's own as `output`."""

    rows: Batch
    exact: dict[str, Array]
    rounding: dict[str, float]
    """Each output's maximum error when the same source runs in float32."""
    has_logits: bool
    """If not, the logits are the logarithms of the source's probabilities."""


class Reference:
    """A source in float64, and in float32 too, which shows how much error is only rounding."""

    def __init__(self, source: Source, inputs: InputDescription) -> None:
        self.source, self.inputs = source, inputs
        self._structures: dict[tuple[Program, tuple[Shape, ...]], ModelStructure] = {}
        small = self.exact(self.rows.repeated(max(2, len(inputs.inputs))))
        if not small.layers:
            rejected = "".join(
                f"\n  {sigmoid.name}: {sigmoid.reason}" for sigmoid in small.sigmoids[:10]
            )
            raise InputError(
                "the model has no highway gate: no sigmoid T blends a tensor x with an H computed from it, as in "
                f"H*T + x*(1-T).{' These sigmoids were rejected:' if rejected else ' It has no sigmoid.'}{rejected}"
            )
        self.structure = small
        self.names = small.layer_names()
        if not source.file:
            check_no_branch(source.exact, small.rows, RowMaker(inputs).synthetic(len(small.rows)))
        self.head = find_head(source.exact, self.rows)
        elements = sum(value.size for value in small.trace.values if value.depends_on_input) // len(
            small.rows
        )
        self.batch_size = min(max(MAX_ELEMENTS // elements, 8), MAX_ROWS)
        finder = LayoutFinder(self.exact, inputs, self.batch_size)
        self.layouts = finder.layouts
        self.unmatched = finder.unmatched
        """The layers whose positions vary with padded inputs, and match none's."""
        self._require_real_positions()
        self._check_rows_are_independent()

    @property
    def rows(self) -> Batch:
        return self.inputs.rows

    def exact(self, rows: Batch) -> ModelStructure:
        """Returns the structure in float64, on rows of these shapes."""
        return self._structure(self.source.exact, rows)

    def rounded(self, rows: Batch) -> ModelStructure:
        return self._structure(self.source.rounded, rows)

    def _structure(self, program: Program, rows: Batch) -> ModelStructure:
        if (key := (program, rows.shapes)) not in self._structures:
            self._structures[key] = ModelStructure(program, rows)
        return self._structures[key].on(rows)

    def lengths_of(self, rows: Batch) -> Shape:
        return tuple(axis.size(rows.arrays) for axis in self.inputs.signature.variable_axes)

    @cached_property
    def runs_one_row(self) -> bool:
        """Some models that call a bare `squeeze()` do not. The export does, and gives the row's answer in a batch."""
        one, twice = (
            try_scores(self.source.exact.scores, self.rows[np.zeros(count, int)])
            for count in (1, 2)
        )
        return isinstance(twice, Exception) or same_scores(one, twice[:1])

    @cached_property
    def targets(self) -> list[ReferenceOutputs]:
        """The outputs on the real rows, and then on a few of them at other lengths along each variable axis."""
        maker, axes = RowMaker(self.inputs), self.inputs.signature.variable_axes
        batches = [self.rows]
        for axis in axes:
            others = {other: min(other.usual_length, other.min_length + 2) for other in axes}
            between = min(2 * axis.usual_length + 1, (axis.usual_length + axis.max_length) // 2)
            for length in sorted({axis.min_length, axis.min_length + 1, between, axis.max_length}):
                rows = self.rows.repeated(2 if length == axis.max_length else 3, start=len(batches))
                batches.append(maker.resized(rows, others | {axis: length}, padded=True))
        return list(map(self.outputs, batches))

    def outputs(self, rows: Batch) -> ReferenceOutputs:
        exact, rounded = (
            self._outputs(program, rows) for program in (self.source.exact, self.source.rounded)
        )
        rounding = {name: max_error(rounded[name], exact[name]) for name in exact}
        if not all(np.isfinite(rounding[name]) for name in OUTPUTS):
            raise InputError(
                f"the model itself gives NaN or infinity on rows of {rows.describe_shapes()} values; check its "
                "weights, the data's scale, and any mean over positions that may all be padding"
            )
        return ReferenceOutputs(rows, exact, rounding, self.head.has_logits)

    def carry_kinds(self) -> list[Carry]:
        """Returns each layer's kind of carry. It compares values, since a gate computed twice looks like two gates."""
        small = self.structure
        gates = [gate.activation for layer in small.layers for gate in (layer.gate, layer.carry)]
        computed = small.program.run(small.rows, gates, {})
        totals = (
            gate_values(layer.gate, computed).ravel() + gate_values(layer.carry, computed).ravel()
            for layer in small.layers
        )
        return [
            "coupled" if np.nanmax(np.abs(total - 1)) < 1e-12 else "independent" for total in totals
        ]

    def warnings(self) -> list[str]:
        """Returns what a reader of the gates should know of the source."""
        warnings = [
            *self.source.warnings,
            *(self.source.examples.warnings if self.source.examples else ()),
            *self.inputs.warnings,
        ]
        warnings += [
            f"{s.name} is not reported as a gate: {s.reason}"
            for s in self.structure.sigmoids
            if s.reason == AMBIGUOUS
        ]
        for index, (layer, layout) in enumerate(
            zip(self.structure.layers, self.layouts, strict=True)
        ):
            if (gate := layer.gate.activation).op is Op.SOFTMAX and gate.axes == (
                layout.unit_axis,
            ):
                warnings.append(
                    f"the gate of layer {index} is a softmax over its {layout.width} units, so its mean is constant; "
                    'ask for "gates": "full" to see it move'
                )
        return warnings

    def batch_outputs(
        self, structure: ModelStructure, force: dict[Value, Array] | None = None
    ) -> dict[str, Array]:
        """Returns the outputs for a structure's own rows. `force` is as for `Program.run`."""
        rows = structure.rows
        output = structure.trace.output
        scores = self.head.tensor(structure.trace)
        watched = [output, scores, *(layer.gate.activation for layer in structure.layers)]
        computed = structure.program.run(rows, watched, force or {})
        gates, positions = [], {}
        for index, (layer, layout) in enumerate(zip(structure.layers, self.layouts, strict=True)):
            gate = layout.by_row(gate_values(layer.gate, computed), rows)
            gates.append(
                mean_over_real(
                    gate, real := layout.real(rows, self.inputs.signature, gate.shape[:-1])
                )
            )
            if layout.grid:
                positions[positions_output(index)] = np.where(
                    real, gate.mean(-1, np.float64), NO_GATE
                )
        with np.errstate(invalid="ignore", over="ignore"):
            logits, probabilities = self.head.logits_and_probabilities(computed[scores])
            outputs = (
                logits,
                probabilities,
                np.stack([g.mean(1) for g in gates], 1),
                np.hstack(gates),
            )
        own = {SOURCE_OUTPUT: computed[output].reshape(len(rows), -1)}
        return dict(zip(OUTPUTS, outputs, strict=True)) | positions | own

    def _outputs(self, program: Program, rows: Batch) -> dict[str, Array]:
        size = (
            self.batch_size
            if rows.shapes[0][1:] == self.rows.shapes[0][1:]
            else min(len(rows), self.batch_size)
        )
        batches = [
            self.batch_outputs(self._structure(program, rows.repeated(size, start)))
            for start in range(0, len(rows), size)
        ]
        return {
            name: np.concatenate([batch[name] for batch in batches])[: len(rows)]
            for name in batches[0]
        }

    def _require_real_positions(self) -> None:
        """Makes the signature refuse a row that is all padding for some layer, and drops the data's own."""
        inputs, alignments = (
            self.inputs,
            [alignment for layout in self.layouts for alignment in layout.alignments],
        )
        for index, axis in enumerate(inputs.axes):
            groups = tuple(
                dict.fromkeys(each.markers for each in alignments if each.sequence_axis == index)
            )
            windows = [
                (each.markers, each.windows) for each in alignments if each.sequence_axis == index
            ]
            windows = [pair for pair in dict.fromkeys(windows) if pair[1]]
            inputs = inputs.with_axis(index, nonempty=groups, windows=tuple(windows))
            for markers in groups:
                if not (
                    has_real := axis.real(inputs.rows.arrays, inputs.signature.specs, markers).any(
                        1
                    )
                ).any():
                    raise InputError(
                        f'every row of "{markers[0]}" is all padding; check --pad-id and --mask'
                    )
                inputs = replace(inputs, rows=inputs.rows[np.flatnonzero(has_real)])
        self.inputs = inputs

    def _check_rows_are_independent(self) -> None:
        """Refuses a model whose rows affect each other, since a server batches different clients' rows together."""
        large = self.rows.repeated(self.batch_size)
        chosen = np.array([3, 1])
        apart, together = (self.batch_outputs(self.exact(rows)) for rows in (large[chosen], large))
        scores = "logits" if self.head.has_logits else "probabilities"
        for name, causes in (
            (
                scores,
                "a softmax, a norm or a reshape that crosses the batch axis, or an RNN that takes time first",
            ),
            (
                "gates",
                "a softmax with no dim, or rows that are sorted by length before a highway layer",
            ),
        ):
            if not np.allclose(
                apart[name], together[name][chosen], rtol=1e-6, atol=1e-6, equal_nan=True
            ):
                raise InputError(
                    f"a row's {name} depend on the other rows of its batch; look for {causes}"
                )
