"""A PyTorch module as a Program, recorded operation by operation. Hooks alone would miss a functional sigmoid."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import Array, Shape
from .dataflow import Op, OutputNames, Trace, Value, constant, fill_value_of
from .forward import Call, copy_module
from .torch_internals import (
    OperatorMode,
    WeakIdKeyDictionary,
    outside_operator_modes,
    tree_map_only,
    view_base,
)
from .torch_rnns import RnnPatches, run_in_pytorch
from .user_code import DATA_BRANCH, RefusedOperation, user_code_errors

OPS = {
    name: op
    for op, names in {
        Op.RESHAPE: "view squeeze unsqueeze clone alias detach",
        Op.TRANSPOSE: "t transpose permute",
        Op.SIGMOID: "sigmoid",
        Op.SOFTMAX: "softmax",
        Op.LOG_SOFTMAX: "log_softmax",
        Op.LOG: "log log1p logit",
        Op.EXP: "exp",
        Op.MATMUL: "mm bmm addmm baddbmm",
        Op.CONV: "convolution",
        Op.MUL: "mul",
        Op.SELECT: "where",
        Op.AFFINE: "slice select split split_with_sizes unbind mean sum div native_batch_norm avg_pool2d "
        "constant_pad_nd",
        Op.CAST: "to",
    }.items()
    for name in names.split()
}
FULL_PRECISION = (torch.float32, torch.float64)
OVERLAPPING_VIEWS = ("expand", "unfold", "as_strided")
RANDOM_OPS = (
    "bernoulli",
    "native_dropout",
    "normal",
    "uniform",
    "rand",
    "randn",
    "rand_like",
    "randn_like",
)


class TorchProgram:
    """Runs a private copy of a module, on the CPU and in eval mode, at one precision throughout."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, call: Call) -> None:
        self.module, self._dtype, self.call = (
            copy_module(module).to("cpu", dtype).eval(),
            dtype,
            call,
        )
        self.rnn_patches = RnnPatches(self.module)

    def trace(self, rows: Batch) -> Trace:
        recorder = _Recorder(self._dtype)
        hooks = []
        for name, module in self.module.named_modules():
            hooks.append(
                module.register_forward_pre_hook(lambda *_, name=name: recorder.scopes.append(name))
            )
            hooks.append(module.register_forward_hook(lambda *_: recorder.leave_scope()))
        try:
            outputs = self._call(recorder, rows)
        finally:
            for hook in hooks:
                hook.remove()
        return Trace(
            recorder.values, {names: recorder.value_of(tensor) for names, tensor in outputs.items()}
        )

    def scores(self, rows: Batch, *, patch_rnns: bool = True) -> Array:
        [output] = self._call(_Interceptor(self._dtype), rows, patch_rnns=patch_rnns).values()
        return output.detach().numpy()

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        mode = _WatchAndForce(
            self._dtype,
            {value.key for value in watch},
            {value.key: force[value] for value in force},
        )
        with contextlib.suppress(_AllWatched):
            self._call(mode, rows)
        return {value: mode.watched[value.key] for value in watch}

    def line_of(self, operator: str, rows: Batch) -> str:
        """Names the user's line that first runs an operator. It is empty if none does."""
        try:
            self._call(_StopAt(self._dtype, operator), rows)
        except InputError as line:
            return str(line)
        return ""

    def _call(
        self, mode: "_Interceptor", rows: Batch, *, patch_rnns: bool = True
    ) -> dict[OutputNames, Tensor]:
        tensors = []
        for name, array in rows.arrays.items():
            # Through a vector, since the strides of an axis of size 1 change which operations PyTorch runs.
            tensor = torch.tensor(
                array.ravel(), dtype=self._dtype if array.dtype.kind == "f" else None
            )
            tensor = tensor.reshape(array.shape).clone()
            tensors.append(mode.on_result(name, tensor, "input", (), {}))
        patches = self.rnn_patches.applied(mode.run_rnn) if patch_rnns else contextlib.nullcontext()
        failure = f"the model cannot run on rows of {rows.describe_shapes()} values"
        with user_code_errors(failure), torch.no_grad(), patches, mode:
            return self.call.outputs(self.module, tensors)


class _AllWatched(BaseException):
    """Ends a run early. It is not an Exception, which the model's own code might catch."""


class _Interceptor(OperatorMode):
    """Numbers every operation's results, the same way on every run, and passes each to `on_result`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._count = dtype, 0

    def on_result(
        self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]
    ) -> Tensor:
        return tensor

    def before_operator(self, name: str, args: Any) -> None:
        pass

    def call_operator(self, name: str, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.before_operator(name, args)
        # A forward may say `x.float()`, or hold a tensor that `module.to()` does not know of.
        if kwargs.get("dtype") in FULL_PRECISION:
            kwargs["dtype"] = self._dtype
        results = self._number(operator(*map(self._cast, args), **kwargs), name, args, kwargs)
        base = view_base(results) if name.endswith("_") and isinstance(results, Tensor) else None
        if base is not None:  # Writing to a view changes its base.
            self._number(base, "write_", (base, results), {})
        return results

    def run_rnn(
        self, rnn: nn.RNNBase, rows: Tensor, lengths: Tensor | None, state: Any
    ) -> tuple[Tensor, Any]:
        """Runs an RNN as one operation, so that the gates inside it are not taken for layers."""
        states = list(state) if isinstance(state, list | tuple) else [state]
        with outside_operator_modes():
            results = run_in_pytorch(
                rnn, self._cast(rows), lengths, tree_map_only(Tensor, self._cast, state)
            )
            outputs, state = self._number(results, "rnn", (rows, lengths, states), {})
        return outputs, state

    def _number(self, results: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        def number_result(tensor: Tensor) -> Tensor:
            if (
                name in OVERLAPPING_VIEWS and tensor.is_floating_point()
            ):  # So that each element can be forced.
                tensor = tensor.contiguous()
            self._count += 1
            return self.on_result(str(self._count), tensor, name, args, kwargs)

        return (
            number_result(results)
            if isinstance(results, Tensor)
            else tree_map_only(Tensor, number_result, results)
        )

    def _cast(self, argument: Any) -> Any:
        if type(argument) is list:
            return list(map(self._cast, argument))
        needs_cast = (
            isinstance(argument, Tensor)
            and argument.dtype in FULL_PRECISION
            and argument.dtype != self._dtype
        )
        return argument.to(self._dtype) if needs_cast else argument


class _StopAt(_Interceptor):
    """Refuses one operator, with a message that is only the user's line."""

    def __init__(self, dtype: torch.dtype, operator: str) -> None:
        super().__init__(dtype)
        self._operator = operator

    def before_operator(self, name: str, args: Any) -> None:
        if name == self._operator:
            raise RefusedOperation("{at}")


class _WatchAndForce(_Interceptor):
    """Copies out the watched results, and replaces the forced ones."""

    def __init__(self, dtype: torch.dtype, watch: set[str], force: dict[str, Array]) -> None:
        super().__init__(dtype)
        self._watch, self._force = watch, force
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
        # PyTorch ignores what an in-place operation returns. Any other result may be a view of something shared.
        # The copy keeps its strides, since they decide which operations PyTorch runs next.
        target = (
            tensor
            if name.endswith("_")
            else tensor.new_empty_strided(tensor.shape, tensor.stride())
        )
        return target.copy_(torch.from_numpy(self._force[key]).reshape(tensor.shape))


class _Recorder(_Interceptor):
    """Records every result as a Value, and refuses operations that cannot be exported."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.values: list[Value] = []
        self.scopes = [""]
        self._latest = WeakIdKeyDictionary()

    def leave_scope(self) -> None:
        self.scopes.pop()

    def value_of(self, operand: Any, *, arithmetic: bool = False) -> Value:
        if not isinstance(operand, Tensor):
            return constant(fill_value_of(np.array(operand)))
        value: Value = self._latest.get(operand) or constant(None, tuple(operand.shape))
        if arithmetic and not value.depends_on_input:
            value.fill_value = fill_value_of(operand.detach().numpy())
        return value

    def before_operator(self, name: str, args: Any) -> None:
        is_truth_test = name in ("equal", "allclose") or (
            name == "item" and args[0].dtype == torch.bool
        )
        if is_truth_test and self.value_of(args[0]).depends_on_input:
            raise RefusedOperation(DATA_BRANCH)
        if name.removesuffix("_") in RANDOM_OPS:
            raise RefusedOperation(
                f"the model draws random numbers ({name}) in eval mode{{at}}; a functional dropout needs "
                "training=self.training"
            )

    def on_result(
        self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]
    ) -> Tensor:
        if tensor.is_floating_point() and tensor.dtype.itemsize < 4:
            raise RefusedOperation(
                f"the model computes in {tensor.dtype}; low precision is not supported{{at}}"
            )
        value = self._to_value(name.removesuffix("_"), args, kwargs, tensor)
        value.key, value.is_float, self._latest[tensor] = key, tensor.is_floating_point(), value
        return tensor

    def _to_value(self, name: str, args: Any, kwargs: dict[str, Any], result: Tensor) -> Value:
        shape = tuple(result.shape)

        def operand(index: int) -> Value:
            return self.value_of(args[index], arithmetic=True)

        def scaled(value: Value, keyword: str) -> Value:
            factor = kwargs.get(keyword, 1)
            return value if factor == 1 else self._add(Op.MUL, shape, value, self.value_of(factor))

        match name:
            case "input":
                self.values.append(Value("", Op.INPUT, (), shape, depends_on_input=True))
                return self.values[-1]
            case "add" | "sub":
                return self._add(Op[name.upper()], shape, operand(0), scaled(operand(1), "alpha"))
            case "rsub":
                return self._add(Op.SUB, shape, operand(1), scaled(operand(0), "alpha"))
            case "neg":
                return self._add(Op.MUL, shape, operand(0), constant(-1.0))
            case "log_sigmoid_forward":
                return self._add(
                    Op.LOG, shape, self._add(Op.SIGMOID, shape, self.value_of(args[0]))
                )
            case "addcmul":
                product = self._add(Op.MUL, shape, operand(1), operand(2))
                return self._add(Op.ADD, shape, operand(0), scaled(product, "value"))
            case "lerp":
                step = self._add(
                    Op.MUL, shape, operand(2), self._add(Op.SUB, shape, operand(1), operand(0))
                )
                return self._add(Op.ADD, shape, operand(0), step)
            case "to" | "expand" if result.numel() == args[0].numel() and _same_kind(
                result, args[0]
            ):
                return self._add(Op.RESHAPE, shape, self.value_of(args[0]))
            case _ if name.endswith("_like") or name.startswith("new_"):  # These read only a shape.
                return self._add(Op.OTHER, shape)

        if (lookup := _lookup(name, args)) and not self.value_of(args[0]).depends_on_input:
            value = self._add(Op.LOOKUP, shape, self.value_of(args[0]), self.value_of(lookup[0]))
            value.table_size = lookup[1]
            value.pad_id = (
                args[2] if name == "embedding" and len(args) > 2 and args[2] >= 0 else None
            )
            return value
        op = OPS.get(name, Op.OTHER)
        if op in (Op.MUL, Op.SELECT):
            return self._add(op, shape, *map(operand, range(len(args))))
        leaves = [
            leaf
            for given in (*args, *kwargs.values())
            for leaf in (given if type(given) is list else [given])
        ]
        inputs = [self.value_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
        if op is Op.AFFINE and not inputs[0].depends_on_input:
            op = Op.OTHER
        if op is Op.MATMUL:  # A bias comes first in the call, and goes last here.
            inputs = inputs[-2:] + inputs[:-2]
        value = self._add(op, shape, *inputs)
        if op is Op.TRANSPOSE:
            value.axes = _permutation(name, args, len(shape))
        elif op in (Op.SOFTMAX, Op.LOG_SOFTMAX):
            value.axes = (args[1] % len(shape),)
        return value

    def _add(self, op: Op, shape: Shape, *inputs: Value) -> Value:
        self.values.append(
            Value(
                "",
                op,
                inputs,
                shape,
                any(value.depends_on_input for value in inputs),
                self.scopes[-1],
            )
        )
        return self.values[-1]


def _same_kind(one: Tensor, other: Tensor) -> bool:
    return one.dtype == other.dtype or (one.is_floating_point() and other.is_floating_point())


def _lookup(name: str, args: Any) -> tuple[Tensor, int] | None:
    """Returns the indices and the size of the table, for an operation that picks rows from its first argument."""
    match name, args:
        case ("embedding" | "embedding_bag", [table, indices, *_]) | (
            "index",
            [table, [Tensor() as indices]],
        ):
            return (indices, len(table)) if indices.dtype != torch.bool else None
        case "index_select", [table, axis, indices]:
            return indices, table.size(axis)
        case "scatter", [zeros, -1, indices, 1]:  # As `one_hot` calls it.
            return indices, zeros.size(-1)
    return None


def _permutation(name: str, args: Any, rank: int) -> Shape:
    if name == "permute":
        return tuple(axis % rank for axis in args[1])
    order = list(range(rank))
    if rank > 1:
        a, b = args[1:] or (0, 1)
        order[a], order[b] = order[b], order[a]
    return tuple(order)
