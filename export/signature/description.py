"""`InputDescription`: what is known of a source's inputs. Each step that finds out more returns a new one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...bundle.format.manifest import Input, make_signature
from ...core.batch import Batch
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.signature import Signature
from .fillers import as_pad_id, find_filler


@dataclass(frozen=True)
class InputDescription:
    rows: Batch
    """Real rows, all of one shape."""
    inputs: tuple[Input, ...]
    axes: tuple[SequenceAxis, ...] = ()
    owners: dict[str, str] = field(default_factory=dict)
    """For each mask and each input of lengths, the input whose padding it tells."""
    warnings: tuple[str, ...] = ()

    @cached_property
    def signature(self) -> Signature:
        return make_signature(self.inputs, self.axes)

    @cached_property
    def apparent_pad_ids(self) -> dict[str, int]:
        """The value that seems to pad each sequence of ids or of frames, where no pad id is known."""
        found = {}
        for each in self.inputs:
            rows, is_variable = self.rows.arrays[each.name], VARIABLE in each.shape
            is_sequence = (each.is_all_ids and each.shape) or (
                is_variable and not np.isin(rows, (0, 1)).all()
            )
            if is_sequence and each.role == "values" and each.pad_id is None:
                along = 1 + each.shape.index(VARIABLE) if is_variable else 1
                pad_id = as_pad_id(find_filler(rows, along, are_ids=each.is_all_ids))
                if pad_id is not None:
                    found[each.name] = pad_id
        return found

    def describe_axis(self, axis: SequenceAxis) -> str:
        """Names an axis as `--variable` does."""
        name, at = axis.members[0]
        return f"{next(each.parameter for each in self.inputs if each.name == name)}:{at}"

    def with_input(self, name: str, **changes: Any) -> Self:
        return replace(
            self,
            inputs=tuple(
                n.model_copy(update=changes) if n.name == name else n for n in self.inputs
            ),
        )

    def with_axis(self, index: int, **changes: Any) -> Self:
        """Changes an axis, and the shapes of the inputs that have it."""
        axis = self.axes[index].model_copy(update=changes)
        changed = replace(self, axes=(*self.axes[:index], axis, *self.axes[index + 1 :]))
        for name, at in axis.members if axis.is_variable else ():
            shape = changed.signature.specs[name].shape
            # A short row need have no large value.
            changed = changed.with_input(
                name, shape=(*shape[: at - 1], VARIABLE, *shape[at:]), least_peak=0.0
            )
        return changed

    def with_warning(self, warning: str) -> Self:
        return replace(self, warnings=(*self.warnings, warning))
