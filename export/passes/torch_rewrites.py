"""Equivalent forms of the PyTorch operations that torch.onnx would refuse, or would fix at the example's length."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...core.errors import InputError
from ..trace.torch_internals import FakeTensor

GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}
"""ONNX's order of an RNN's gates, as indices into PyTorch's."""
POOLS = {
    pool: (rank, is_max)
    for rank, is_max, pools in (
        (1, True, (functional.max_pool1d, torch.max_pool1d)),
        (2, True, (functional.max_pool2d, torch.max_pool2d)),
        (1, False, (functional.avg_pool1d,)),
        (2, False, (functional.avg_pool2d,)),
    )
    for pool in pools
}


def run_as_onnx_nodes(
    rnn: nn.RNNBase, rows: Tensor, lengths: Tensor | None, state: Any
) -> tuple[Tensor, Any]:
    """A `RunRnn` that exports as one LSTM, GRU or RNN node a layer, which takes any length."""
    if rnn.proj_size:
        raise InputError(
            "an LSTM with proj_size has no ONNX form; use a Linear after an LSTM without it"
        )
    op_type, directions, units = rnn.mode.partition("_")[0], 1 + rnn.bidirectional, rnn.hidden_size
    attributes: dict[str, Any] = {
        "hidden_size": units,
        "direction": "bidirectional" if rnn.bidirectional else "forward",
    }
    attributes |= {"linear_before_reset": 1} if op_type == "GRU" else {}
    attributes |= {"activations": ["Relu"] * directions} if rnn.mode == "RNN_RELU" else {}
    initial, state_count = (
        [] if state is None else list(state) if op_type == "LSTM" else [state],
        1 + (op_type == "LSTM"),
    )

    def weights(name: str, layer: int) -> Tensor:
        parts = [
            getattr(rnn, f"{name}_l{layer}{suffix}") for suffix in ("", "_reverse")[:directions]
        ]
        return torch.stack(
            [
                torch.cat([part[n * units : (n + 1) * units] for n in GATE_ORDER[op_type]])
                for part in parts
            ]
        )

    finals = []
    for layer in range(rnn.num_layers):
        bias = (
            torch.cat([weights("bias_ih", layer), weights("bias_hh", layer)], 1)
            if rnn.bias
            else None
        )
        inputs = [rows, weights("weight_ih", layer), weights("weight_hh", layer), bias]
        inputs += [
            None if lengths is None else lengths.int(),
            *(s[layer * directions :][:directions] for s in initial),
        ]
        final_shape = (directions, rows.size(1), units)
        outputs, *final = torch.onnx.ops.symbolic_multi_out(
            op_type,
            inputs,
            attributes,
            dtypes=[rows.dtype] * (1 + state_count),
            shapes=[(rows.size(0), *final_shape), *[final_shape] * state_count],
        )
        rows = outputs.transpose(1, 2).flatten(2)
        finals.append(final)
    states = tuple(torch.cat(by_layer) for by_layer in zip(*finals, strict=True))
    return rows, states if op_type == "LSTM" else states[0]


@contextlib.contextmanager
def keeping_sizes_free(module: nn.Module) -> Iterator[None]:
    """Replaces the calls whose export would hold for only one length or batch size."""
    to_list = FakeTensor.tolist
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(
                FakeTensor, "tolist", lambda t: t if _has_one_value_a_row(t) else to_list(t)
            )
        )
        for namespace in (
            getattr(part.forward, "__globals__", {"len": len}) for part in module.modules()
        ):
            if "len" not in namespace:  # Python's own insists on an int.
                namespace["len"] = lambda sized: (
                    sized.size(0) if isinstance(sized, Tensor) else len(sized)
                )
                stack.callback(namespace.pop, "len")
        stack.enter_context(_Rewrites())
        yield


def _has_one_value_a_row(tensor: Tensor) -> bool:
    """Such as lengths, which are made a list or an array only to be packed. A loop over them is still refused."""
    return tensor.dim() == 1 and isinstance(tensor.size(0), torch.SymInt)


class _Rewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in POOLS and not kwargs.get("return_indices"):
            return _pool(func, *args, **kwargs)
        if func in (Tensor.chunk, torch.chunk):
            return _chunk(*args, **kwargs)
        if (
            func in (Tensor.split, torch.split)
            and len(args) > 1
            and isinstance(args[1], torch.SymInt)
        ):
            return _split(*args, **kwargs)
        if func in (Tensor.squeeze, Tensor.squeeze_, torch.squeeze) and (
            args[1:] or kwargs.keys() - {"input"}
        ):
            return _squeeze(func, *args, **kwargs)
        if func is Tensor.numpy and _has_one_value_a_row(args[0]):
            return args[0]
        if func in (Tensor.__mod__, Tensor.remainder, torch.remainder) and isinstance(
            args[-1], torch.SymInt
        ):
            return args[0] % args[0].new_full((), args[-1])
        return func(*args, **kwargs)


def _squeeze(
    squeeze: Callable[..., Tensor], input: Tensor, *axes: Any, dim: Any = None, axis: Any = None
) -> Tensor:
    """Squeezes only those of the named axes whose size is 1. ONNX fails on any other, which PyTorch leaves alone."""
    named = np.hstack([each for each in (*axes, dim, axis) if each is not None]).tolist()
    ones = [at for at in named if input.dim() and input.size(at) == 1]
    return squeeze(input, ones) if ones else input


def _chunk(input: Tensor, chunks: int, dim: int = 0) -> Sequence[Tensor]:
    """Chunks by slicing along a variable axis or the batch axis, where torch.onnx cannot count the parts."""
    if not isinstance(size := input.size(dim), torch.SymInt):
        return input.chunk(chunks, dim)
    return _slices(input, (size + chunks - 1) // chunks, chunks, dim)


def _split(input: Tensor, size: Any, dim: int = 0) -> Sequence[Tensor]:
    """Does the same for parts whose size is variable."""
    return _slices(input, size, int((input.size(dim) + size - 1) // size), dim)


def _slices(input: Tensor, size: Any, count: int, dim: int) -> tuple[Tensor, ...]:
    before = (slice(None),) * (dim % input.dim())
    return tuple(input[(*before, slice(n * size, (n + 1) * size))] for n in range(count))


def _pool(
    pool: Callable[..., Tensor], input: Tensor, kernel_size: Any, *args: Any, **kwargs: Any
) -> Tensor:
    """A kernel as long as the rows becomes a reduction, and `max_pool1d` becomes `max_pool2d`."""
    rank, is_max = POOLS[pool]
    names = (
        ("stride", "padding", "dilation", "ceil_mode")
        if is_max
        else ("stride", "padding", "ceil_mode")
    )
    options = dict(zip(names, args, strict=False)) | {
        name: kwargs[name] for name in names if name in kwargs
    }
    kernel, padding = _by_axis(kernel_size, rank), _by_axis(options.get("padding", 0), rank)
    stride = _by_axis(options.get("stride") or kernel, rank)
    whole = [
        n
        for n in range(rank)
        if isinstance(kernel[n], torch.SymInt) and str(kernel[n]) == str(input.size(n - rank))
    ]
    if whole and not any(padding):
        axes = [axis - rank for axis in whole]
        input = input.amax(axes, keepdim=True) if is_max else input.mean(axes, keepdim=True)
        kernel, stride = (
            [1 if axis in whole else n for axis, n in enumerate(sizes)]
            for sizes in (kernel, stride)
        )
        return input if kernel == stride == [1] * rank else pool(input, kernel, stride)
    if not (is_max and rank == 1):
        return pool(input, kernel_size, *args, **kwargs)
    dilation = [1, *_by_axis(options.get("dilation", 1), 1)]
    pooled: Tensor = functional.max_pool2d(
        input.unsqueeze(-2),
        [1, *kernel],
        [1, *stride],
        [0, *padding],
        dilation,
        options.get("ceil_mode", False),
    )
    return pooled.squeeze(-2)


def _by_axis(sizes: Any, rank: int) -> list[Any]:
    return list(sizes) * (rank // len(sizes)) if isinstance(sizes, Sequence) else [sizes] * rank
