"""A PyTorch module as a Program, recorded operation by operation. Hooks alone would miss a functional sigmoid."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.errors import InputError
from ...core.types import Array, Shape
from .dataflow import Op, Trace, Value, constant, fill_value_of
from .torch_internals import OperatorMode, WeakIdKeyDictionary, tree_leaves, tree_map_only, view_base

INPUT_KEY = "input"
OPS = {
    name: op
    for op, names in {
        Op.RESHAPE: "view squeeze unsqueeze clone alias detach",
        Op.TRANSPOSE: "t transpose permute",
        Op.SIGMOID: "sigmoid",
        Op.SOFTMAX: "softmax log_softmax",
        Op.LOG_OR_EXP: "log exp",
        Op.MATMUL: "mm bmm addmm baddbmm",
        Op.CONV: "convolution",
        Op.MUL: "mul",
        Op.SELECT: "where",
    }.items()
    for name in names.split()
}
FULL_PRECISION = (torch.float32, torch.float64)
RANDOM_OPS = ("bernoulli", "native_dropout", "normal", "uniform", "rand", "randn", "rand_like", "randn_like")


class TorchProgram:
    """Runs a private copy of a module, on the CPU and in eval mode, at one precision throughout."""

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        self.module, self._dtype = copy.deepcopy(module).to("cpu", dtype).eval(), dtype

    def trace(self, rows: Array) -> Trace:
        recorder = _Recorder(self._dtype)
        hooks = []
        for name, module in self.module.named_modules():
            hooks.append(module.register_forward_pre_hook(lambda *_, name=name: recorder.scopes.append(name)))
            hooks.append(module.register_forward_hook(lambda *_: recorder.leave_scope()))
        try:
            output = self._call(recorder, rows)
        finally:
            for hook in hooks:
                hook.remove()
        return Trace(recorder.values, recorder.value_of(output))

    def run(self, rows: Array, watch: Collection[Value], force: Mapping[Value, Array]) -> dict[Value, Array]:
        mode = _WatchAndForce(self._dtype, {value.key for value in watch}, {value.key: force[value] for value in force})
        self._call(mode, rows)
        return {value: mode.watched[value.key] for value in watch}

    def _call(self, mode: "_Interceptor", rows: Array) -> Tensor:
        x = mode.on_result(INPUT_KEY, torch.tensor(rows, dtype=self._dtype), "input", (), {})
        with torch.no_grad(), mode:
            outputs = [leaf for leaf in tree_leaves(self.module(x)) if isinstance(leaf, Tensor)]
        if not outputs or not outputs[0].is_floating_point():
            raise InputError("the model's first output is not a tensor of scores; return logits or probabilities")
        return outputs[0]


class _Interceptor(OperatorMode):
    """Numbers every operation's results, the same way on every run, and passes each to `on_result`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._count = dtype, 0

    def on_result(self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        raise NotImplementedError

    def before_operator(self, name: str, args: Any) -> None:
        pass

    def call_operator(self, name: str, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.before_operator(name, args)
        # A forward may say `x.float()`, or hold a tensor that `module.to()` does not know of.
        if kwargs.get("dtype") in FULL_PRECISION:
            kwargs["dtype"] = self._dtype
        results = operator(*map(self._cast, args), **kwargs)

        def number_result(tensor: Tensor) -> Tensor:
            self._count += 1
            return self.on_result(str(self._count), tensor, name, args, kwargs)

        return number_result(results) if isinstance(results, Tensor) else tree_map_only(Tensor, number_result, results)

    def _cast(self, argument: Any) -> Any:
        if type(argument) is list:
            return list(map(self._cast, argument))
        needs_cast = isinstance(argument, Tensor) and argument.dtype in FULL_PRECISION and argument.dtype != self._dtype
        return argument.to(self._dtype) if needs_cast else argument


class _WatchAndForce(_Interceptor):
    """Copies out the watched results, and replaces the forced ones."""

    def __init__(self, dtype: torch.dtype, watch: set[str], force: dict[str, Array]) -> None:
        super().__init__(dtype)
        self._watch, self._force = watch, force
        self.watched: dict[str, Array] = {}

    def on_result(self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        if key in self._watch:
            self.watched[key] = tensor.detach().numpy().copy()
        if key not in self._force:
            return tensor
        # PyTorch ignores what an in-place operation returns. Any other result may be a view of something shared.
        target = tensor if name.endswith("_") else torch.empty_like(tensor)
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
        if name in ("embedding", "embedding_bag") and self.value_of(args[1]).depends_on_input:
            raise InputError("the model takes token ids, which is not supported; export what follows the embedding")
        if name.removesuffix("_") in RANDOM_OPS:
            raise InputError(
                f"the model draws random numbers ({name}) in eval mode; a functional dropout needs "
                "training=self.training"
            )

    def on_result(self, key: str, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        if tensor.is_floating_point() and tensor.dtype.itemsize < 4:
            raise InputError(f"the model computes in {tensor.dtype}; low precision is not supported, only float32")
        value = self._to_value(name.removesuffix("_"), args, kwargs, tensor)
        value.key, self._latest[tensor] = key, value
        if name.endswith("_") and (base := view_base(tensor)) is not None:  # Writing to a view changes its base.
            self._latest[base] = self._add(Op.OTHER, tuple(base.shape), self.value_of(base), value)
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
            case "addcmul":
                product = self._add(Op.MUL, shape, operand(1), operand(2))
                return self._add(Op.ADD, shape, operand(0), scaled(product, "value"))
            case "lerp":
                step = self._add(Op.MUL, shape, operand(2), self._add(Op.SUB, shape, operand(1), operand(0)))
                return self._add(Op.ADD, shape, operand(0), step)
            case "to" | "expand" if result.is_floating_point() and result.numel() == args[0].numel():
                return self._add(Op.RESHAPE, shape, self.value_of(args[0]))
            case _ if name.endswith("_like") or name.startswith("new_"):  # These read only a shape.
                return self._add(Op.OTHER, shape)

        op = OPS.get(name, Op.OTHER)
        if op in (Op.MUL, Op.SELECT):
            return self._add(op, shape, *map(operand, range(len(args))))
        leaves = [leaf for given in (*args, *kwargs.values()) for leaf in (given if type(given) is list else [given])]
        inputs = [self.value_of(leaf) for leaf in leaves if isinstance(leaf, Tensor)]
        if op is Op.MATMUL:  # A bias comes first in the call, and goes last here.
            inputs = inputs[-2:] + inputs[:-2]
        value = self._add(op, shape, *inputs)
        if op is Op.TRANSPOSE:
            value.axes = _permutation(name, args, len(shape))
        elif op is Op.SOFTMAX:
            value.axes = (args[1] % len(shape),)
        return value

    def _add(self, op: Op, shape: Shape, *inputs: Value) -> Value:
        self.values.append(
            Value("", op, inputs, shape, any(value.depends_on_input for value in inputs), self.scopes[-1])
        )
        return self.values[-1]


def _permutation(name: str, args: Any, rank: int) -> Shape:
    if name == "permute":
        return tuple(axis % rank for axis in args[1])
    order = list(range(rank))
    if rank > 1:
        a, b = args[1:] or (0, 1)
        order[a], order[b] = order[b], order[a]
    return tuple(order)
