"""Intercepts each operation that a module runs, and records it as a Value.

Hooks on modules would miss a functional sigmoid.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.types import Shape
from .dataflow import Op, Value, constant, fill_value_of
from .torch_internals import (
    OperatorMode,
    WeakIdKeyDictionary,
    outside_operator_modes,
    tree_leaves,
    tree_map_only,
    view_base,
)
from .torch_rnns import run_in_pytorch
from .user_code import DATA_BRANCH, RefusedOperation

OPERATORS = {
    Op.RESHAPE: "view squeeze unsqueeze clone alias detach",
    Op.TRANSPOSE: "t transpose permute",
    Op.SIGMOID: "sigmoid",
    Op.SOFTMAX: "softmax",
    Op.LOG_SOFTMAX: "log_softmax",
    Op.LOG: "log log1p logit",
    Op.EXP: "exp",
    Op.MATMUL: "mm bmm addmm baddbmm",
    Op.CONV: "convolution",
    Op.AFFINE: (
        "slice select split split_with_sizes unbind mean sum div native_batch_norm avg_pool2d "
        "constant_pad_nd"
    ),
    Op.CAST: "to",
}
OP_OF = {name: op for op, names in OPERATORS.items() for name in names.split()}
FULL_PRECISION = (torch.float32, torch.float64)
OVERLAPPING_VIEWS = ("expand", "unfold", "as_strided")
RANDOM_OPERATORS = (
    "bernoulli",
    "native_dropout",
    "normal",
    "uniform",
    "rand",
    "randn",
    "rand_like",
    "randn_like",
)


class Interceptor(OperatorMode):
    """Runs every operator at one precision, and passes each result to `on_result`.

    A result's key is its number, which is the same on every run.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._count = 0

    def before_operator(self, name: str, args: Any) -> None:
        pass

    def on_result(
        self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]
    ) -> Tensor:
        """Returns the tensor that the model gets in place of this one."""
        return tensor

    def call_operator(self, name: str, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.before_operator(name, args)
        # A forward may say `x.float()`, or hold a tensor that `module.to()` does not know of.
        if kwargs.get("dtype") in FULL_PRECISION:
            kwargs["dtype"] = self._dtype
        results = operator(*map(self._cast, args), **kwargs)
        results = self._number(results, name, args, kwargs)
        # Writing to a view changes its base.
        if name.endswith("_") and isinstance(results, Tensor):
            base = view_base(results)
            if base is not None:
                self._number(base, "write_", (base, results), {})
        return results

    def run_rnn(
        self, rnn: nn.RNNBase, rows: Tensor, lengths: Tensor | None, state: Any
    ) -> tuple[Tensor, Any]:
        """Runs an RNN as one operation, so that the gates inside it are not taken for layers."""
        with outside_operator_modes():
            cast_state = tree_map_only(Tensor, self._cast, state)
            results = run_in_pytorch(rnn, self._cast(rows), lengths, cast_state)
            outputs, state = self._number(results, "rnn", (rows, lengths, tree_leaves(state)), {})
        return outputs, state

    def _number(self, results: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        def number(tensor: Tensor) -> Tensor:
            # Each element needs its own memory, so that it can be forced.
            if name in OVERLAPPING_VIEWS and tensor.is_floating_point():
                tensor = tensor.contiguous()
            self._count += 1
            return self.on_result(str(self._count), tensor, name, args, kwargs)

        if isinstance(results, Tensor):
            return number(results)
        return tree_map_only(Tensor, number, results)

    def _cast(self, argument: Any) -> Any:
        if type(argument) is list:
            return list(map(self._cast, argument))
        is_float = isinstance(argument, Tensor) and argument.dtype in FULL_PRECISION
        if is_float and argument.dtype != self._dtype:
            return argument.to(self._dtype)
        return argument


class Recorder(Interceptor):
    """Records every result as a Value, and refuses operations that cannot be exported."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.values: list[Value] = []
        self._scopes = [""]
        self._latest = WeakIdKeyDictionary()

    def enter_scope(self, name: str, *_: Any) -> None:
        self._scopes.append(name)

    def leave_scope(self, *_: Any) -> None:
        self._scopes.pop()

    def value_of(self, operand: Any) -> Value:
        """Returns the Value that a tensor now holds, or a constant for a weight or a number."""
        if not isinstance(operand, Tensor):
            return constant(fill_value_of(np.array(operand)))
        value: Value = self._latest.get(operand) or constant(None, tuple(operand.shape))
        return value

    def before_operator(self, name: str, args: Any) -> None:
        reads_bool = name == "item" and args[0].dtype == torch.bool
        is_truth_test = reads_bool or name in ("equal", "allclose")
        if is_truth_test and self.value_of(args[0]).depends_on_input:
            raise RefusedOperation(DATA_BRANCH)
        if name.removesuffix("_") in RANDOM_OPERATORS:
            raise RefusedOperation(
                f"the model draws random numbers ({name}) in eval mode{{at}}; a functional dropout "
                "needs training=self.training"
            )

    def on_result(
        self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]
    ) -> Tensor:
        if tensor.is_floating_point() and tensor.dtype.itemsize < 4:
            raise RefusedOperation(
                f"the model computes in {tensor.dtype}; low precision is not supported{{at}}. "
                "Remove the cast or the autocast. The answers then lose that rounding"
            )
        name = name.removesuffix("_")
        shape = tuple(tensor.shape)
        value = (
            self._arithmetic(name, args, kwargs, shape)
            or self._lookup(name, args, shape)
            or self._other(name, args, kwargs, tensor)
        )
        value.key = key
        value.is_float = tensor.is_floating_point()
        self._latest[tensor] = value
        return tensor

    def _arithmetic(
        self, name: str, args: Any, kwargs: dict[str, Any], shape: Shape
    ) -> Value | None:
        """Records an elementwise operator as the sums, differences and products that it is."""

        def operand(index: int) -> Value:
            value = self.value_of(args[index])
            if isinstance(args[index], Tensor) and not value.depends_on_input:
                value.fill_value = fill_value_of(args[index].detach().numpy())
            return value

        def scaled(value: Value, keyword: str) -> Value:
            factor = kwargs.get(keyword, 1)
            if factor == 1:
                return value
            return self._add(Op.MUL, shape, value, self.value_of(factor))

        match name:
            case "add":
                return self._add(Op.ADD, shape, operand(0), scaled(operand(1), "alpha"))
            case "sub":
                return self._add(Op.SUB, shape, operand(0), scaled(operand(1), "alpha"))
            case "rsub":
                return self._add(Op.SUB, shape, operand(1), scaled(operand(0), "alpha"))
            case "mul":
                return self._add(Op.MUL, shape, operand(0), operand(1))
            case "neg":
                return self._add(Op.MUL, shape, operand(0), constant(-1.0))
            case "where":
                return self._add(Op.SELECT, shape, *map(operand, range(len(args))))
            case "addcmul":
                product = self._add(Op.MUL, shape, operand(1), operand(2))
                return self._add(Op.ADD, shape, operand(0), scaled(product, "value"))
            case "lerp":
                difference = self._add(Op.SUB, shape, operand(1), operand(0))
                step = self._add(Op.MUL, shape, operand(2), difference)
                return self._add(Op.ADD, shape, operand(0), step)
        return None

    def _lookup(self, name: str, args: Any, shape: Shape) -> Value | None:
        """Records an operator that picks rows from a constant table."""
        match name, args:
            case "embedding" | "embedding_bag", [table, indices, *_]:
                axis = 0
            case "index", [table, [Tensor() as indices]] if indices.dtype != torch.bool:
                axis = 0
            case "index_select", [table, axis, indices]:
                pass
            # As `one_hot` calls it.
            case "scatter", [table, -1, indices, 1]:
                axis = -1
            case _:
                return None
        if self.value_of(table).depends_on_input:
            return None
        value = self._add(Op.LOOKUP, shape, self.value_of(table), self.value_of(indices))
        value.table_size = table.size(axis)
        if name == "embedding" and len(args) > 2 and args[2] >= 0:
            value.pad_id = args[2]
        return value

    def _other(self, name: str, args: Any, kwargs: dict[str, Any], result: Tensor) -> Value:
        shape = tuple(result.shape)
        if name == "input":
            self.values.append(Value("", Op.INPUT, (), shape, depends_on_input=True))
            return self.values[-1]
        # These read only a shape.
        if name.endswith("_like") or name.startswith("new_"):
            return self._add(Op.OTHER, shape)

        inputs = list(map(self.value_of, _tensors_among([*args, *kwargs.values()])))
        if name == "log_sigmoid_forward":
            return self._add(Op.LOG, shape, self._add(Op.SIGMOID, shape, inputs[0]))
        if name in ("to", "expand") and _is_copy(result, args[0]):
            return self._add(Op.RESHAPE, shape, inputs[0])

        op = OP_OF.get(name, Op.OTHER)
        if op is Op.AFFINE and not inputs[0].depends_on_input:
            op = Op.OTHER
        # A bias comes first in the call, and goes last in the Value.
        if op is Op.MATMUL:
            inputs = inputs[-2:] + inputs[:-2]
        value = self._add(op, shape, *inputs)
        if op is Op.TRANSPOSE:
            value.axes = _permutation(name, args, len(shape))
        elif op in (Op.SOFTMAX, Op.LOG_SOFTMAX):
            value.axes = (args[1] % len(shape),)
        return value

    def _add(self, op: Op, shape: Shape, *inputs: Value) -> Value:
        depends_on_input = any(value.depends_on_input for value in inputs)
        self.values.append(Value("", op, inputs, shape, depends_on_input, self._scopes[-1]))
        return self.values[-1]


def _tensors_among(arguments: list[Any]) -> list[Tensor]:
    tensors = []
    for argument in arguments:
        if isinstance(argument, Tensor):
            tensors.append(argument)
        elif type(argument) is list:
            tensors += _tensors_among(argument)
    return tensors


def _is_copy(result: Tensor, source: Tensor) -> bool:
    """Returns whether a cast or an expansion kept the count and the kind of the numbers."""
    are_floats = result.is_floating_point() and source.is_floating_point()
    return result.numel() == source.numel() and (are_floats or result.dtype == source.dtype)


def _permutation(name: str, args: Any, rank: int) -> Shape:
    if name == "permute":
        return tuple(axis % rank for axis in args[1])
    order = list(range(rank))
    if rank > 1:
        one, other = args[1:] or (0, 1)
        order[one] = other % rank
        order[other] = one % rank
    return tuple(order)
