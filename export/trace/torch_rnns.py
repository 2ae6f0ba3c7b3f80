"""Takes over PyTorch's RNNs and packed sequences, so that each RNN is one operation on padded rows.

Packed data has a shape that depends on the lengths, which neither a trace nor torch.export can
follow. While the patches are in place, a PackedSequence holds the padded rows, time first, as its
`data`, and their lengths as its `batch_sizes`. Unpacking gives the rows back at their full length,
where PyTorch cuts them to the longest. A cell runs as an RNN over one position.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from .torch_internals import tree_map_only

RunRnn = Callable[[nn.RNNBase, Tensor, Tensor | None, Any], tuple[Tensor, Any]]
"""Returns an RNN's outputs and last state, given time-first rows, their lengths and a state."""

_FORWARDS: dict[type[nn.RNNBase], Any] = {kind: kind.forward for kind in (nn.LSTM, nn.GRU, nn.RNN)}
_RNN_OF_CELL: dict[type[nn.RNNCellBase], Any] = {nn.LSTMCell: nn.LSTM, nn.GRUCell: nn.GRU}
_PACK = nn.utils.rnn.pack_padded_sequence
_UNPACK = nn.utils.rnn.pad_packed_sequence


class RnnPatches:
    """The patches for one module's RNNs, cells, and calls that pack and unpack."""

    def __init__(self, module: nn.Module) -> None:
        self._rnn_of: dict[nn.RNNCellBase, nn.RNNBase] = {
            cell: rnn_kind(cell.input_size, cell.hidden_size, bias=cell.bias, device="meta")
            for cell in module.modules()
            for cell_kind, rnn_kind in _RNN_OF_CELL.items()
            if isinstance(cell, cell_kind)
        }
        has_rnn = any(isinstance(part, nn.RNNBase) for part in module.modules())
        self.needed = has_rnn or bool(self._rnn_of)
        self._places = _places_of_packing(module) if self.needed else []

    @contextlib.contextmanager
    def applied(self, run: RunRnn) -> Iterator[None]:
        """Makes every RNN and cell go through `run`."""

        def forward(
            rnn: nn.RNNBase, input: Tensor | PackedSequence, hx: Any = None
        ) -> tuple[Any, Any]:
            if isinstance(input, PackedSequence):
                outputs, state = run(rnn, input.data, input.batch_sizes, hx)
                return PackedSequence(outputs, input.batch_sizes), state
            if rnn.batch_first and input.dim() == 3:
                outputs, state = run(rnn, input.transpose(0, 1), None, hx)
                return outputs.transpose(0, 1), state
            return run(rnn, input, None, hx)

        def step(cell: nn.RNNCellBase, input: Tensor, hx: Any = None) -> Any:
            rnn = self._rnn_of[cell]
            _share_weights(cell, rnn)
            rows = input[None]
            _, state = run(rnn, rows, None, tree_map_only(Tensor, lambda part: part[None], hx))
            return tree_map_only(Tensor, lambda part: part[0], state)

        with contextlib.ExitStack() as stack:
            if self._rnn_of:
                for cell_kind in _RNN_OF_CELL:
                    stack.enter_context(mock.patch.object(cell_kind, "forward", step))
            if self.needed:
                for rnn_kind in _FORWARDS:
                    stack.enter_context(mock.patch.object(rnn_kind, "forward", forward))
            for namespace, name, function in self._places:
                namespace[name] = _pack if function is _PACK else _unpack
                stack.callback(namespace.__setitem__, name, function)
            yield


def run_in_pytorch(
    rnn: nn.RNNBase, rows: Tensor, lengths: Tensor | None, state: Any
) -> tuple[Tensor, Any]:
    """A `RunRnn` that uses PyTorch's own RNN and packing."""
    forward = next(function for kind, function in _FORWARDS.items() if isinstance(rnn, kind))
    if lengths is None:
        with mock.patch.object(rnn, "batch_first", False):
            return forward(rnn, rows, state)  # type: ignore[no-any-return]
    longest = int(lengths.max())
    if longest > len(rows):
        raise ValueError(
            f"a packed row has length {longest}, and there are only {len(rows)} positions"
        )
    packed, state = forward(rnn, _PACK(rows, lengths, enforce_sorted=False), state)
    return _UNPACK(packed, total_length=len(rows))[0], state


def _places_of_packing(module: nn.Module) -> list[tuple[dict[str, Any], str, Any]]:
    """Returns each namespace and name under which PyTorch's pack or unpack was imported."""
    namespaces = [getattr(loaded, "__dict__", {}) for loaded in list(sys.modules.values())]
    namespaces += [getattr(part.forward, "__globals__", {}) for part in module.modules()]
    distinct = {id(namespace): namespace for namespace in namespaces if namespace is not globals()}
    return [
        (namespace, name, function)
        for namespace in distinct.values()
        for name, function in list(namespace.items())
        if function is _PACK or function is _UNPACK
    ]


def _share_weights(cell: nn.RNNCellBase, rnn: nn.RNNBase) -> None:
    names = ["weight_ih", "weight_hh"]
    if cell.bias:
        names += ["bias_ih", "bias_hh"]
    for name in names:
        # Once deleted, it may be set to any tensor, as it is under pruning or torch.export.
        delattr(rnn, f"{name}_l0")
        setattr(rnn, f"{name}_l0", getattr(cell, name))


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    if not isinstance(lengths, Tensor):
        lengths = torch.as_tensor(lengths, dtype=torch.int64)
    if batch_first:
        input = input.transpose(0, 1)
    return PackedSequence(input, lengths.long())


def _unpack(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    rows = sequence.data
    lengths = sequence.batch_sizes
    if total_length is not None and total_length != rows.size(0):
        other_axes = [0, 0] * (rows.dim() - 1)
        rows = nn.functional.pad(rows, [*other_axes, 0, total_length - rows.size(0)])
    is_padding = torch.arange(rows.size(0))[:, None] >= lengths
    feature_axes = [None] * (rows.dim() - 2)
    rows = rows.masked_fill(is_padding[(..., *feature_axes)], padding_value)
    if batch_first:
        rows = rows.transpose(0, 1)
    return rows, lengths
