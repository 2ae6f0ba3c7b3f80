"""`InputDescription`: what is known of a source's inputs. Each step returns a new one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ...bundle.format.manifest import Input, make_signature
from ...core.batch import Batch
from ...core.errors import InputError, listed, quoted
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.signature import INPUT, Signature
from ...core.types import Array
from ..sources.data import trial_rows
from .fillers import as_pad_id, find_filler


class Tagging(NamedTuple):
    """Where a tagger's scores are."""

    axis: int
    """The index of the sequence axis that they follow."""
    scores: int
    """How many a position has."""


@dataclass(frozen=True)
class InputDescription:
    rows: Batch
    """Real rows, all of one shape."""
    inputs: tuple[Input, ...]
    axes: tuple[SequenceAxis, ...] = ()
    owners: dict[str, str] = field(default_factory=dict)
    """For each mask and each input of lengths, the input whose padding it tells."""
    tagging: Tagging | None = None
    warnings: tuple[str, ...] = ()

    @cached_property
    def signature(self) -> Signature:
        return make_signature(self.inputs, self.axes)

    @property
    def trial_rows(self) -> Batch:
        return trial_rows(self.rows)

    @cached_property
    def apparent_pad_ids(self) -> dict[str, int]:
        """The value that seems to pad each sequence of ids or frames that has no known pad id."""
        found = {}
        for each in self.inputs:
            if each.role != "values" or each.pad_id is not None:
                continue
            rows = self.rows.arrays[each.name]
            is_variable = VARIABLE in each.shape
            is_frames = is_variable and not np.isin(rows, (0, 1)).all()
            if is_frames or (each.is_all_ids and each.shape):
                along = 1 + each.shape.index(VARIABLE) if is_variable else 1
                pad_id = as_pad_id(find_filler(rows, along, are_ids=each.is_all_ids))
                if pad_id is not None:
                    found[each.name] = pad_id
        return found

    @property
    def tagged_axis(self) -> SequenceAxis | None:
        return self.axes[self.tagging.axis] if self.tagging else None

    def has_answer(self, rows: Batch) -> Array:
        """Returns which of a tagger's [rows, positions] are real. A classifier's rows all are."""
        axis = self.tagged_axis
        if axis is None:
            return np.ones(len(rows), bool)
        return axis.real(rows.arrays, self.signature.specs)

    def answers(self, scores: Callable[[Batch], Array]) -> Callable[[Batch], Array]:
        """Makes a tagger's function of scores give only the real positions', row after row."""
        tagging = self.tagging
        if tagging is None:
            return scores

        def at_real_positions(rows: Batch) -> Array:
            by_position = scores(rows).reshape(len(rows), -1, tagging.scores)
            # The model may cut a batch to its longest row.
            return by_position[np.nonzero(self.has_answer(rows))]

        return at_real_positions

    def name_of(self, given: str, flag: str) -> str:
        """Returns the bundle's name for an input that a flag names as the source does."""
        names = {each.parameter: each.name for each in self.inputs}
        if given in names:
            return names[given]
        if len(names) == 1 and given in ("", "x", INPUT):
            return INPUT
        named = f"names {quoted(given)}" if given else "names no input"
        raise InputError(
            f"{flag} {named}; the model's inputs in the data are {listed(list(names), 20)}"
        )

    def describe_axis(self, axis: SequenceAxis) -> str:
        """Names an axis as `--variable` does."""
        name, at = axis.members[0]
        return f"{self.signature.specs[name].parameter}:{at}"

    def with_input(self, name: str, **changes: Any) -> Self:
        inputs = {each.name: each for each in self.inputs}
        inputs[name] = inputs[name].model_copy(update=changes)
        return replace(self, inputs=tuple(inputs.values()))

    def with_axis(self, index: int, **changes: Any) -> Self:
        """Changes an axis, and the shapes of the inputs that have it."""
        axes = list(self.axes)
        axes[index] = axes[index].model_copy(update=changes)
        changed = replace(self, axes=tuple(axes))
        if axes[index].is_variable:
            for name, at in axes[index].members:
                shape = list(changed.signature.specs[name].shape)
                shape[at - 1] = VARIABLE
                # A short row need have no large value.
                changed = changed.with_input(name, shape=tuple(shape), least_peak=0.0)
        return changed

    def with_warning(self, warning: str) -> Self:
        return replace(self, warnings=(*self.warnings, warning))
