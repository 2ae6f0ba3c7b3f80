"""`InputDescription`: what is known of a source's inputs. Each step that finds out more returns a new one."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ...bundle.format.manifest import Input, make_signature
from ...core.batch import Batch
from ...core.input_spec import VARIABLE
from ...core.sequences import SequenceAxis
from ...core.signature import Signature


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

    def describe_axis(self, axis: SequenceAxis) -> str:
        """Names an axis as `--variable` does."""
        name, at = axis.members[0]
        return f"{next(each.parameter for each in self.inputs if each.name == name)}:{at}"

    def with_input(self, name: str, **changes: Any) -> Self:
        return replace(self, inputs=tuple(n.model_copy(update=changes) if n.name == name else n for n in self.inputs))

    def with_axis(self, index: int, **changes: Any) -> Self:
        """Changes an axis, and the shapes of the inputs that have it."""
        axis = self.axes[index].model_copy(update=changes)
        changed = replace(self, axes=(*self.axes[:index], axis, *self.axes[index + 1 :]))
        for name, at in axis.members if axis.is_variable else ():
            shape = changed.signature.specs[name].shape
            # A short row need have no large value.
            changed = changed.with_input(name, shape=(*shape[: at - 1], VARIABLE, *shape[at:]), least_peak=0.0)
        return changed

    def with_warning(self, warning: str) -> Self:
        return replace(self, warnings=(*self.warnings, warning))
