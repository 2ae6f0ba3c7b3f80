"""A PyTorch module as a Program."""

import contextlib
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array
from .dataflow import OutputNames, Trace, Value
from .forward import Call, copy_module
from .torch_recorder import Interceptor, Recorder
from .torch_rnns import RnnPatches
from .user_code import RefusedOperation, user_code_errors


class TorchProgram:
    """Runs a private copy of a module, on the CPU and in eval mode, at one precision throughout."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, call: Call) -> None:
        self.module = copy_module(module).to("cpu", dtype).eval()
        self.call = call
        self.rnn_patches = RnnPatches(self.module)
        self._dtype = dtype

    def trace(self, rows: Batch) -> Trace:
        recorder = Recorder(self._dtype)
        with contextlib.ExitStack() as hooks:
            for name, module in self.module.named_modules():
                enter_scope = partial(recorder.enter_scope, name)
                hooks.enter_context(module.register_forward_pre_hook(enter_scope))
                hooks.enter_context(module.register_forward_hook(recorder.leave_scope))
            tensors = self._run_under(recorder, rows)
        outputs = {names: recorder.value_of(tensor) for names, tensor in tensors.items()}
        return Trace(recorder.values, outputs)

    def scores(self, rows: Batch, *, patch_rnns: bool = True) -> Array:
        [output] = self._run_under(Interceptor(self._dtype), rows, patch_rnns=patch_rnns).values()
        return output.detach().numpy()

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        mode = _WatchAndForce(self._dtype, watch, force)
        with contextlib.suppress(_AllWatched):
            self._run_under(mode, rows)
        return {value: mode.watched[value.key] for value in watch}

    def line_of(self, operator: str, rows: Batch) -> str:
        """Names the user's line that first runs an operator. It is empty if none does."""
        return self._line_that_stops(_StopAt(self._dtype, operator), rows)

    def line_of_item(self, rows: Batch) -> str:
        """Names the user's line that first makes a Python number of the data, if any does."""
        return self._line_that_stops(_StopAtItem(self._dtype), rows)

    def _line_that_stops(self, mode: Interceptor, rows: Batch) -> str:
        try:
            self._run_under(mode, rows)
        except InputError as line:
            return str(line)
        return ""

    def _run_under(
        self, mode: Interceptor, rows: Batch, *, patch_rnns: bool = True
    ) -> dict[OutputNames, Tensor]:
        tensors = [
            mode.on_result(name, self._as_tensor(array), "input", (), {})
            for name, array in rows.arrays.items()
        ]
        patches: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if patch_rnns:
            patches = self.rnn_patches.applied(mode.run_rnn)
        failure = f"the model cannot run on rows of {rows.describe_shapes()} values"
        with user_code_errors(failure), torch.no_grad(), patches, mode:
            return self.call.outputs(self.module, tensors)

    def _as_tensor(self, array: Array) -> Tensor:
        dtype = self._dtype if array.dtype.kind == "f" else None
        # Through a vector, since the stride of an axis of size 1 changes what PyTorch runs.
        return torch.tensor(array.ravel(), dtype=dtype).reshape(array.shape).clone()


class _AllWatched(BaseException):
    """Ends a run early. It is not an Exception, which the model's own code might catch."""


class _WatchAndForce(Interceptor):
    """Copies out the watched results, and replaces the forced ones."""

    def __init__(
        self, dtype: torch.dtype, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> None:
        super().__init__(dtype)
        self._watch = {value.key for value in watch}
        self._force = {value.key: array for value, array in force.items()}
        self.watched: dict[str, Array] = {}

    def on_result(
        self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]
    ) -> Tensor:
        if key in self._watch:
            self.watched[key] = tensor.detach().numpy().copy()
            if len(self.watched) == len(self._watch):
                raise _AllWatched
        if key not in self._force:
            return tensor
        forced = torch.from_numpy(self._force[key]).reshape(tensor.shape)
        # PyTorch ignores what an in-place operation returns.
        if name.endswith("_"):
            return tensor.copy_(forced)
        # Any other result may be a view of something shared. Its strides decide what runs next.
        return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(forced)


class _StopAt(Interceptor):
    """Refuses one operator, with a message that is only the user's line."""

    def __init__(self, dtype: torch.dtype, operator: str) -> None:
        super().__init__(dtype)
        self._operator = operator

    def before_operator(self, name: str, args: Any) -> None:
        if name == self._operator:
            raise RefusedOperation("{at}")


class _StopAtItem(Recorder):
    """Refuses `item` of a tensor that depends on the input, in the same way."""

    def before_operator(self, name: str, args: Any) -> None:
        if name == "item" and self.value_of(args[0]).depends_on_input:
            raise RefusedOperation("{at}")
