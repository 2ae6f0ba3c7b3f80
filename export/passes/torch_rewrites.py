"""Other forms of the operations that torch.onnx would refuse, or fix at the example's length."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import SymInt, Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...core.errors import InputError
from ..trace.torch_internals import FakeTensor

GATE_ORDER = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}
"""ONNX's order of an RNN's gates, as indices into PyTorch's."""
MAX_POOLS = {
    functional.max_pool1d: 1,
    functional.max_pool2d: 2,
    torch.max_pool1d: 1,
    torch.max_pool2d: 2,
}
POOLS = MAX_POOLS | {functional.avg_pool1d: 1, functional.avg_pool2d: 2}
"""How many axes each pools."""
ADAPTIVE_MAX_POOLS = {
    functional.adaptive_max_pool1d: 1,
    functional.adaptive_max_pool2d: 2,
    functional.adaptive_max_pool3d: 3,
}
ADAPTIVE_POOLS = ADAPTIVE_MAX_POOLS | {
    functional.adaptive_avg_pool1d: 1,
    functional.adaptive_avg_pool2d: 2,
    functional.adaptive_avg_pool3d: 3,
}
ADAPTIVE_POOLS_WITH_INDICES = {
    functional.adaptive_max_pool1d_with_indices: 1,
    functional.adaptive_max_pool2d_with_indices: 2,
    functional.adaptive_max_pool3d_with_indices: 3,
}
AREA_POOLS = {rank: pool for pool, rank in ADAPTIVE_POOLS.items() if pool not in ADAPTIVE_MAX_POOLS}
"""What `interpolate` runs in its mode "area", by how many axes it resizes."""
CHUNKS = (Tensor.chunk, torch.chunk)
SPLITS = (Tensor.split, torch.split)
SQUEEZES = (Tensor.squeeze, Tensor.squeeze_, torch.squeeze)
REMAINDERS = (Tensor.__mod__, Tensor.remainder, torch.remainder)


def run_as_onnx_nodes(
    rnn: nn.RNNBase, rows: Tensor, lengths: Tensor | None, state: Any
) -> tuple[Tensor, Any]:
    """A `RunRnn` that exports as one LSTM, GRU or RNN node a layer, which takes any length."""
    op_type = rnn.mode.partition("_")[0]
    directions = len(_suffixes(rnn))
    state_count = 2 if op_type == "LSTM" else 1
    initial = [state] if isinstance(state, Tensor) else list(state or ())
    if lengths is not None:
        lengths = lengths.int()
    units = rnn.hidden_size
    if rnn.proj_size and initial:
        # More units hold the first, projected state. With no weights, they are 0 after one step.
        units += rnn.proj_size
        hidden, memory = initial
        initial = [
            functional.pad(hidden, (rnn.hidden_size, 0)),
            functional.pad(memory, (0, rnn.proj_size)),
        ]

    finals = []
    for layer in range(rnn.num_layers):
        own_initial = [part[layer * directions :][:directions] for part in initial]
        state_shape = (directions, rows.size(1), units)
        outputs, *final = torch.onnx.ops.symbolic_multi_out(
            op_type,
            [rows, *_onnx_weights(rnn, op_type, layer, units), lengths, *own_initial],
            _onnx_attributes(rnn, units),
            dtypes=[rows.dtype] * (1 + state_count),
            shapes=[(rows.size(0), *state_shape), *[state_shape] * state_count],
        )
        if rnn.proj_size:
            projection = _by_direction(rnn, "weight_hr", layer).mT
            hidden, memory = (part[..., : rnn.hidden_size] for part in final)
            outputs = outputs[..., : rnn.hidden_size] @ projection
            final = [hidden @ projection, memory]
        rows = outputs.transpose(1, 2).flatten(2)
        finals.append(final)
    states = tuple(torch.cat(by_layer) for by_layer in zip(*finals, strict=True))
    if op_type == "LSTM":
        return rows, states
    return rows, states[0]


def _suffixes(rnn: nn.RNNBase) -> list[str]:
    """Returns what the names of each direction's weights end in."""
    return ["", "_reverse"] if rnn.bidirectional else [""]


def _onnx_attributes(rnn: nn.RNNBase, units: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {"hidden_size": units, "direction": "forward"}
    if rnn.bidirectional:
        attributes["direction"] = "bidirectional"
    if rnn.mode == "GRU":
        attributes["linear_before_reset"] = 1
    if rnn.mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * len(_suffixes(rnn))
    return attributes


def _onnx_weights(rnn: nn.RNNBase, op_type: str, layer: int, units: int) -> list[Tensor | None]:
    """Returns the inputs W, R and B of one layer's node. Units beyond the RNN's own get zeros."""
    size = rnn.hidden_size

    def in_onnx_order(gates: Tensor) -> Tensor:
        parts = []
        for gate in GATE_ORDER[op_type]:
            parts.append(gates[:, gate * size : (gate + 1) * size])
            if units > size:
                parts.append(torch.zeros_like(gates[:, : units - size]))
        return torch.cat(parts, 1)

    recurrent = _by_direction(rnn, "weight_hh", layer)
    if rnn.proj_size:
        # ONNX has no projection, so its state is the one from before it.
        from_unprojected = recurrent @ _by_direction(rnn, "weight_hr", layer)
        recurrent = torch.cat([from_unprojected, recurrent], 2)[..., :units]
    bias = None
    if rnn.bias:
        biases = [_by_direction(rnn, name, layer) for name in ("bias_ih", "bias_hh")]
        bias = torch.cat(list(map(in_onnx_order, biases)), 1)
    return [in_onnx_order(_by_direction(rnn, "weight_ih", layer)), in_onnx_order(recurrent), bias]


def _by_direction(rnn: nn.RNNBase, name: str, layer: int) -> Tensor:
    return torch.stack([getattr(rnn, f"{name}_l{layer}{suffix}") for suffix in _suffixes(rnn)])


@contextlib.contextmanager
def keeping_sizes_free(module: nn.Module) -> Iterator[None]:
    """Replaces the calls whose export would hold for only one length or batch size."""
    own_tolist = FakeTensor.tolist

    def tolist(tensor: FakeTensor) -> Any:
        if _has_one_value_a_row(tensor):
            return tensor
        return own_tolist(tensor)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(FakeTensor, "tolist", tolist))
        for part in module.modules():
            namespace = getattr(part.forward, "__globals__", {})
            if "len" not in namespace:
                namespace["len"] = _symbolic_len
                stack.callback(namespace.pop, "len")
        stack.enter_context(_Rewrites())
        yield


def _symbolic_len(sized: Any) -> Any:
    """Stands in for Python's `len`, which insists on an int."""
    return sized.size(0) if isinstance(sized, Tensor) else len(sized)


def _has_one_value_a_row(tensor: Tensor) -> bool:
    """Returns whether a tensor may be lengths, which are made a list or array only to be packed.

    A loop over them is still refused.
    """
    return tensor.dim() == 1 and isinstance(tensor.size(0), SymInt)


class _Rewrites(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in POOLS and not kwargs.get("return_indices"):
            return _pool(func, *args, **kwargs)
        if func in ADAPTIVE_POOLS:
            return _adaptive_pool(func, *args, **kwargs)
        if func is functional.interpolate and kwargs["mode"] == "area" and kwargs["size"]:
            return _adaptive_pool(AREA_POOLS[args[0].dim() - 2], args[0], kwargs["size"])
        if func in ADAPTIVE_POOLS_WITH_INDICES and _needs_windows(func, *args):
            raise InputError(
                "an adaptive pool that returns its indices has no ONNX form at these lengths; "
                "leave out return_indices. A model that reads them is not supported"
            )
        if func in CHUNKS:
            return _chunk(*args, **kwargs)
        if func in SPLITS and len(args) > 1 and isinstance(args[1], SymInt):
            return _split(*args, **kwargs)
        names_axes = len(args) > 1 or kwargs.keys() - {"input"}
        if func in SQUEEZES and names_axes:
            return _squeeze(func, *args, **kwargs)
        if func is Tensor.numpy and _has_one_value_a_row(args[0]):
            return args[0]
        if func in REMAINDERS and isinstance(args[-1], SymInt):
            return args[0] % args[0].new_full((), args[-1])
        return func(*args, **kwargs)


def _squeeze(
    squeeze: Callable[..., Tensor], input: Tensor, *axes: Any, dim: Any = None, axis: Any = None
) -> Tensor:
    """Squeezes only the named axes of size 1. ONNX fails on any other, which PyTorch ignores."""
    named = np.hstack([each for each in (*axes, dim, axis) if each is not None]).tolist()
    ones = [at for at in named if input.dim() and input.size(at) == 1]
    if not ones:
        return input
    return squeeze(input, ones)


def _chunk(input: Tensor, chunks: int, dim: int = 0) -> Sequence[Tensor]:
    """Chunks a variable axis or the batch axis by slicing, since torch.onnx cannot count parts."""
    size = input.size(dim)
    if not isinstance(size, SymInt):
        return input.chunk(chunks, dim)
    return _slices(input, (size + chunks - 1) // chunks, chunks, dim)


def _split(input: Tensor, size: Any, dim: int = 0) -> Sequence[Tensor]:
    """Splits into parts of a variable size by slicing, for the same reason."""
    count = int((input.size(dim) + size - 1) // size)
    return _slices(input, size, count, dim)


def _slices(input: Tensor, size: Any, count: int, dim: int) -> tuple[Tensor, ...]:
    before = (slice(None),) * (dim % input.dim())
    parts = [slice(index * size, (index + 1) * size) for index in range(count)]
    return tuple(input[(*before, part)] for part in parts)


def _pool(
    pool: Callable[..., Tensor], input: Tensor, kernel_size: Any, *args: Any, **kwargs: Any
) -> Tensor:
    """Runs a kernel as long as the rows as a reduction, and `max_pool1d` as `max_pool2d`."""
    rank = POOLS[pool]
    # An average pool shares the first two of these, and its others are not read.
    names = ("stride", "padding", "dilation", "ceil_mode")
    options = dict(zip(names, args, strict=False)) | kwargs
    kernel = _by_axis(kernel_size, rank)
    stride = _by_axis(options.get("stride") or kernel, rank)
    padding = _by_axis(options.get("padding", 0), rank)

    whole = [axis for axis in range(-rank, 0) if _is_same_symbol(kernel[axis], input.size(axis))]
    if whole and not any(padding):
        reduce = input.amax if pool in MAX_POOLS else input.mean
        reduced = reduce(whole, keepdim=True)
        for axis in whole:
            kernel[axis] = 1
            stride[axis] = 1
        if kernel == stride == [1] * rank:
            return reduced
        return pool(reduced, kernel, stride)
    if pool in MAX_POOLS and rank == 1:
        pooled: Tensor = functional.max_pool2d(
            input.unsqueeze(-2),
            kernel_size=[1, *kernel],
            stride=[1, *stride],
            padding=[0, *padding],
            dilation=[1, *_by_axis(options.get("dilation", 1), 1)],
            ceil_mode=options.get("ceil_mode", False),
        )
        return pooled.squeeze(-2)
    return pool(input, kernel_size, *args, **kwargs)


def _adaptive_pool(
    pool: Callable[..., Tensor], input: Tensor, output_size: Any, **_: Any
) -> Tensor:
    """Pools each axis through a mask of its windows, which ONNX's pools cannot vary."""
    if not _needs_windows(pool, input, output_size):
        return pool(input, output_size)
    rank = ADAPTIVE_POOLS[pool]
    for axis, count in enumerate(_by_axis(output_size, rank), -rank):
        if count is None:
            continue
        inside = _adaptive_windows(input.size(axis), count)
        rows = input.transpose(axis, -1).unsqueeze(-2)
        if pool in ADAPTIVE_MAX_POOLS:
            pooled = torch.where(inside, rows, -torch.inf).amax(-1)
        else:
            pooled = torch.where(inside, rows, 0.0).sum(-1) / inside.sum(-1)
        input = pooled.transpose(axis, -1)
    return input


def _needs_windows(pool: Any, input: Tensor, output_size: Any) -> bool:
    """Returns whether PyTorch would fail to export an adaptive pool, or would fix its length."""
    rank = (ADAPTIVE_POOLS | ADAPTIVE_POOLS_WITH_INDICES)[pool]
    sizes = input.shape[-rank:]
    counts = _by_axis(output_size, rank)
    if counts == [1] * rank:
        return False
    if any(isinstance(size, SymInt) for size in sizes):
        return True
    is_uneven = any(count and size % count for size, count in zip(sizes, counts, strict=True))
    return is_uneven and pool not in AREA_POOLS.values()


def _adaptive_windows(length: int, count: int) -> Tensor:
    """Returns [count, length], which is true where a window overlaps a position."""
    window = torch.arange(count)[:, None]
    position = torch.arange(length)
    starts_before_its_end = window * length < (position + 1) * count
    ends_after_its_start = (window + 1) * length > position * count
    return starts_before_its_end & ends_after_its_start


def _is_same_symbol(size: Any, other: Any) -> bool:
    """Compares two sizes by their text, since `==` would make the export assume the result."""
    return isinstance(size, SymInt) and str(size) == str(other)


def _by_axis(sizes: Any, rank: int) -> list[Any]:
    """Returns a pool's option as a new list, with a size for each axis."""
    if isinstance(sizes, Sequence):
        return list(sizes) * (rank // len(sizes))
    return [sizes] * rank
