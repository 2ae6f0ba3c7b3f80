"""The float64 reference model that an export is compared with."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from operator import getitem
from typing import Self

import numpy as np

from ...bundle.format.probe import max_error
from ...bundle.outputs import (
    GATE_MEANS,
    GATES,
    GRAPH_OUTPUTS,
    LOGITS,
    NO_GATE,
    PROBABILITIES,
    SCORES,
    positions_output,
)
from ...core.batch import Batch, ragged
from ...core.defaults import Carry
from ...core.errors import InputError
from ...core.types import Array, Shape
from ..gates.finder import AMBIGUOUS
from ..gates.head import MIN_PROBABILITY, Head
from ..gates.head_finder import find_head
from ..gates.layout import GateLayout, mean_over_real
from ..gates.layout_finder import find_layouts
from ..gates.structure import ModelStructure, gate_values
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..sources.source import Source
from ..trace.control_flow import check_no_branch, check_no_item_of_batch
from ..trace.dataflow import Op, Program, Value
from ..trace.trials import same_scores, try_scores
from .tolerances import output_tolerance

MIN_BATCH = 8
MAX_BATCH = 64
MAX_ELEMENTS = 20_000_000
"""In all of a batch's tensors together."""
SOURCE_OUTPUT = "output"


@dataclass(frozen=True)
class ReferenceOutputs:
    """What the bundle should give for rows of one shape, with the source's own as `output`."""

    rows: Batch
    exact: dict[str, Array]
    rounding: dict[str, float]
    """Each output's maximum error when the same source runs in float32."""
    has_logits: bool
    """If not, the logits are the logarithms of the source's probabilities."""

    def tolerance(self, name: str) -> float:
        """Returns the error that an output is allowed from end to end."""
        if name == LOGITS and not self.has_logits:
            # They get what the probabilities' tolerance explains. The head's check is on those.
            allowed = self.tolerance(PROBABILITIES)
            least = float(self.exact[PROBABILITIES].min())
            return math.log((least + allowed) / max(least - allowed, MIN_PROBABILITY))
        scale = np.abs(self.exact[name])
        if name == PROBABILITIES and self.has_logits:
            # A probability's error is that of its logit, however small the probability.
            scale = np.abs(self.exact[LOGITS])
        largest = float(scale[np.isfinite(scale)].max(initial=0))
        return output_tolerance(largest, self.rounding[name])


class Structures:
    """Returns a program's structure on any rows. It traces each shape of rows only once."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._by_shapes: dict[tuple[Shape, ...], ModelStructure] = {}

    def __call__(self, rows: Batch) -> ModelStructure:
        if rows.shapes not in self._by_shapes:
            self._by_shapes[rows.shapes] = ModelStructure(self._program, rows)
        return self._by_shapes[rows.shapes].on(rows)


@dataclass(frozen=True)
class Reference:
    """A source with its gates and its head."""

    source: Source
    inputs: InputDescription
    exact: Structures
    """In float64."""
    rounded: Structures
    """In float32, which shows how much error is only rounding."""
    structure: ModelStructure
    """In float64, on a few real rows."""
    head: Head
    layouts: list[GateLayout]
    batch_size: int
    """The largest that is verified."""

    @property
    def rows(self) -> Batch:
        return self.inputs.rows

    def with_inputs(self, inputs: InputDescription) -> Self:
        return replace(self, inputs=inputs)

    def lengths_of(self, rows: Batch) -> Shape:
        return tuple(axis.size(rows.arrays) for axis in self.inputs.signature.variable_axes)

    def by_position(self, layer: int, tensor: Array, rows: Batch) -> tuple[Array, Array]:
        """Returns a layer's tensor as [rows, *positions, units], and which positions are real."""
        layout = self.layouts[layer]
        by_row = layout.by_row(tensor, rows)
        return by_row, layout.real(rows, self.inputs.signature, by_row.shape[:-1])

    def by_answer(self, scores: Array, rows: Batch, padding: float = 0) -> Array:
        """Returns scores as [rows, scores], or a tagger's as [rows, positions, scores].

        A tagger's padding gets one value, so that only its real positions are ever compared.
        """
        has_answer = self.inputs.has_answer(rows)
        return np.where(has_answer[..., None], scores.reshape(*has_answer.shape, -1), padding)

    @cached_property
    def runs_one_row(self) -> bool:
        """A model with a bare `squeeze()` may not. Its export gives the row's answer in a batch."""
        answers = self.inputs.answers(self.source.exact.scores)
        once = try_scores(answers, self.rows[np.array([0])])
        twice = try_scores(answers, self.rows[np.array([0, 0])])
        return isinstance(twice, Exception) or same_scores(once, twice[: len(twice) // 2])

    @cached_property
    def targets(self) -> list[ReferenceOutputs]:
        """The outputs on the real rows, and then on a few of them at other lengths."""
        maker = RowMaker(self.inputs)
        axes = self.inputs.signature.variable_axes
        short = {axis: min(axis.usual_length, axis.min_length + 2) for axis in axes}
        batches = [self.rows]
        for axis in axes:
            between = min(2 * axis.usual_length + 1, (axis.usual_length + axis.max_length) // 2)
            for length in sorted({axis.min_length, axis.min_length + 1, between, axis.max_length}):
                count = 2 if length == axis.max_length else 3
                rows = self.rows.repeated(count, start=len(batches))
                batches.append(maker.resized(rows, short | {axis: length}, padded=True))
        return [self.outputs(rows) for rows in batches]

    def outputs(self, rows: Batch) -> ReferenceOutputs:
        exact = self._outputs(self.exact, rows)
        rounded = self._outputs(self.rounded, rows)
        rounding = {name: max_error(rounded[name], exact[name]) for name in exact}
        if not all(np.isfinite(rounding[name]) for name in GRAPH_OUTPUTS):
            raise InputError(
                f"the model itself gives NaN or infinity on rows of {rows.describe_shapes()} "
                "values; check its weights, the data's scale, and any mean over positions that may "
                "all be padding"
            )
        return ReferenceOutputs(rows, exact, rounding, self.head.has_logits)

    def _outputs(self, structures: Structures, rows: Batch) -> dict[str, Array]:
        size = self.batch_size
        if rows.shapes[0][1:] != self.rows.shapes[0][1:]:
            size = min(len(rows), size)
        starts = range(0, len(rows), size)
        batches = [self.batch_outputs(structures(rows.repeated(size, start))) for start in starts]
        joined = Batch.concatenate([Batch(outputs) for outputs in batches])
        return joined[: len(rows)].arrays

    def batch_outputs(
        self, structure: ModelStructure, force: dict[Value, Array] | None = None
    ) -> dict[str, Array]:
        """Returns the outputs for a structure's own rows. `force` is as for `Program.run`."""
        rows = structure.rows
        output = structure.trace.output
        scores = self.head.tensor(structure.trace)
        watched = [output, scores, *(layer.gate.activation for layer in structure.layers)]
        computed = structure.program.run(rows, watched, force or {})

        gates = []
        outputs = {SOURCE_OUTPUT: self.by_answer(computed[output], rows)}
        for index, (layer, layout) in enumerate(zip(structure.layers, self.layouts, strict=True)):
            gate, real = self.by_position(index, gate_values(layer.gate, computed), rows)
            gates.append(mean_over_real(gate, real))
            if layout.grid:
                means = gate.mean(-1, np.float64)
                outputs[positions_output(index)] = np.where(real, means, NO_GATE)
        by_answer = self.by_answer(computed[scores], rows, self.head.padding_score)
        with np.errstate(invalid="ignore", over="ignore"):
            logits, probabilities = self.head.logits_and_probabilities(by_answer)
            outputs[GATE_MEANS] = np.stack([gate.mean(1) for gate in gates], 1)
        outputs[GATES] = np.hstack(gates)
        outputs[LOGITS] = logits.reshape(*by_answer.shape[:-1], -1)
        outputs[PROBABILITIES] = probabilities.reshape(outputs[LOGITS].shape)
        return outputs

    def as_served(self, outputs: dict[str, Array], rows: Batch) -> dict[str, Array]:
        """Returns a graph's outputs as the engine gives them: a tagger's scores have no padding."""
        if self.inputs.tagging is None:
            return outputs
        served = dict(outputs)
        is_real = self.inputs.has_answer(rows)
        for name in SCORES:
            served[name] = ragged(list(map(getitem, outputs[name], is_real)))
        return served

    def carry_kinds(self) -> list[Carry]:
        """Returns each layer's kind of carry, by value: a gate computed twice looks like two."""
        layers = self.structure.layers
        watched = [gate.activation for layer in layers for gate in (layer.gate, layer.carry)]
        computed = self.structure.program.run(self.structure.rows, watched, {})
        kinds: list[Carry] = []
        for layer in layers:
            gate = gate_values(layer.gate, computed).ravel()
            carry = gate_values(layer.carry, computed).ravel()
            is_coupled = np.nanmax(np.abs(gate + carry - 1)) < 1e-12
            kinds.append("coupled" if is_coupled else "independent")
        return kinds

    def warnings(self) -> list[str]:
        """Returns what a reader of the gates should know of the source."""
        warnings = [*self.source.warnings, *self.source.data_warnings, *self.inputs.warnings]
        for sigmoid in self.structure.sigmoids:
            if sigmoid.reason == AMBIGUOUS:
                warnings.append(f"{sigmoid.name} is not reported as a gate: {sigmoid.reason}")
        for index, layout in enumerate(self.layouts):
            gate = self.structure.layers[index].gate.activation
            if gate.op is Op.SOFTMAX and gate.axes == (layout.unit_axis,):
                warnings.append(
                    f"the gate of layer {index} is a softmax over its {layout.width} units, so its "
                    'mean is constant; ask for "gates": "full" to see it move'
                )
        return warnings


def make_reference(source: Source, inputs: InputDescription) -> Reference:
    """Finds a source's gates, their layouts and its head, or refuses it with InputError."""
    exact = Structures(source.exact)
    structure = exact(inputs.trial_rows)
    _check_has_gates(structure)
    if not source.file:
        other_rows = RowMaker(inputs).synthetic(len(structure.rows))
        check_no_branch(source.exact, structure.rows, other_rows)
        unpadded = RowMaker(inputs).synthetic(MIN_BATCH, padded=False)
        mixed = Batch.concatenate([inputs.rows[:MIN_BATCH], unpadded])
        counts = inputs.has_answer(mixed).reshape(len(mixed), -1).sum(1)
        check_no_item_of_batch(source.exact, mixed, inputs.answers(source.exact.scores), counts)
    head = find_head(source.exact, inputs)

    elements = sum(value.size for value in structure.trace.values if value.depends_on_input)
    per_row = elements // len(structure.rows)
    batch_size = min(max(MAX_ELEMENTS // per_row, MIN_BATCH), MAX_BATCH)
    layouts = find_layouts(exact, inputs, batch_size)
    reference = Reference(
        source=source,
        inputs=_requiring_real_positions(inputs, layouts),
        exact=exact,
        rounded=Structures(source.rounded),
        structure=structure,
        head=head,
        layouts=layouts,
        batch_size=batch_size,
    )
    _check_rows_are_independent(reference)
    return reference


def _check_has_gates(structure: ModelStructure) -> None:
    if structure.layers:
        return
    detail = "These sigmoids were rejected:" if structure.sigmoids else "It has no sigmoid."
    for sigmoid in structure.sigmoids[:10]:
        detail += f"\n  {sigmoid.name}: {sigmoid.reason}"
    raise InputError(
        "the model has no highway gate: no sigmoid T blends a tensor x with an H computed from it, "
        f"as in H*T + x*(1-T). {detail}"
    )


def _requiring_real_positions(
    inputs: InputDescription, layouts: list[GateLayout]
) -> InputDescription:
    """Makes the signature refuse a row that is all padding for some layer, and drops the data's.

    A tagger's row needs a real position too.
    """
    alignments = [alignment for layout in layouts for alignment in layout.alignments]
    for index, axis in enumerate(inputs.axes):
        along = [each for each in alignments if each.sequence_axis == index]
        groups = dict.fromkeys(each.markers for each in along)
        if inputs.tagging and inputs.tagging.axis == index and axis.markers:
            groups[axis.markers] = None
        windows = dict.fromkeys((each.markers, each.windows) for each in along if each.windows)
        inputs = inputs.with_axis(index, nonempty=tuple(groups), windows=tuple(windows))
        for markers in groups:
            has_real = axis.real(inputs.rows.arrays, inputs.signature.specs, markers).any(1)
            if not has_real.any():
                raise InputError(
                    f'every row of "{markers[0]}" is all padding; check --pad-id and --mask'
                )
            inputs = replace(inputs, rows=inputs.rows[np.flatnonzero(has_real)])
    return inputs


def _check_rows_are_independent(reference: Reference) -> None:
    """Refuses a model whose rows affect each other, since a server batches many clients' rows."""
    large = reference.rows.repeated(reference.batch_size)
    chosen = np.array([3, 1])
    apart = reference.batch_outputs(reference.exact(large[chosen]))
    together = reference.batch_outputs(reference.exact(large))
    scores = LOGITS if reference.head.has_logits else PROBABILITIES
    causes = {
        scores: "a softmax, a norm or a reshape that crosses the batch axis, or an RNN that takes "
        "time first",
        GATES: "a softmax with no dim, or rows that are sorted by length before a highway layer. "
        "Sort after the layer, or pack with enforce_sorted=False",
    }
    for name, cause in causes.items():
        if not np.allclose(apart[name], together[name][chosen], 1e-6, 1e-6, equal_nan=True):
            raise InputError(
                f"a row's {name} depend on the other rows of its batch; look for {cause}"
            )
