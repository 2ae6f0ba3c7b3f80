"""Takes over PyTorch's RNNs and packed sequences, so that each RNN is one operation on padded rows.

Packed data has a shape that depends on the lengths, which neither a trace nor torch.export can follow. While the
patches are in place, a PackedSequence holds the padded rows, time first, as its `data`, and their lengths as its
`batch_sizes`. Unpacking gives the rows back at their full length, where PyTorch cuts them to the longest. A cell
runs as an RNN over one position.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from .torch_internals import tree_map_only

RunRnn = Callable[[nn.RNNBase, Tensor, Tensor | None, Any], tuple[Tensor, Any]]
"""Runs an RNN on time-first rows, given their lengths and its first state, if any. Returns its outputs and state."""

_FORWARDS: dict[type[nn.RNNBase], Any] = {kind: kind.forward for kind in (nn.LSTM, nn.GRU, nn.RNN)}
_CELLS: dict[type[nn.RNNCellBase], Any] = {nn.LSTMCell: nn.LSTM, nn.GRUCell: nn.GRU}
_PACK, _UNPACK = pack_padded_sequence, pad_packed_sequence
del pack_padded_sequence, pad_packed_sequence  # Every function of these names is patched.


class RnnPatches:
    """The places where a module's code finds the functions that pack and unpack, whatever it imported them as."""

    def __init__(self, module: nn.Module) -> None:
        self._cell_rnns = {
            cell: rnn_kind(cell.input_size, cell.hidden_size, bias=cell.bias, device="meta")
            for cell in module.modules()
            for kind, rnn_kind in _CELLS.items()
            if isinstance(cell, kind)
        }
        self.needed = bool(self._cell_rnns) or any(
            isinstance(part, nn.RNNBase) for part in module.modules()
        )
        namespaces = (
            [getattr(loaded, "__dict__", {}) for loaded in list(sys.modules.values())]
            if self.needed
            else []
        )
        namespaces += [getattr(part.forward, "__globals__", {}) for part in module.modules()]
        self._places = [
            (namespace, name, function)
            for namespace in {
                id(each): each for each in namespaces if each is not globals()
            }.values()
            for name, function in list(namespace.items())
            if function is _PACK or function is _UNPACK
        ]

    @contextlib.contextmanager
    def applied(self, run: RunRnn) -> Iterator[None]:
        def forward(
            rnn: nn.RNNBase, input: Tensor | PackedSequence, hx: Any = None
        ) -> tuple[Any, Any]:
            if isinstance(input, PackedSequence):
                outputs, state = run(rnn, input.data, input.batch_sizes, hx)
                return PackedSequence(outputs, input.batch_sizes), state
            swap = rnn.batch_first and input.dim() == 3
            outputs, state = run(rnn, input.transpose(0, 1) if swap else input, None, hx)
            return outputs.transpose(0, 1) if swap else outputs, state

        def step(cell: nn.RNNCellBase, input: Tensor, hx: Any = None) -> Any:
            rnn = self._cell_rnns[cell]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if cell.bias else 2]:
                delattr(
                    rnn, f"{name}_l0"
                )  # So that it may be any tensor, as it is under pruning or torch.export.
                setattr(rnn, f"{name}_l0", getattr(cell, name))
            _, state = run(
                rnn, input[None], None, tree_map_only(Tensor, lambda part: part[None], hx)
            )
            return tree_map_only(Tensor, lambda part: part[0], state)

        with contextlib.ExitStack() as stack:
            for cell_kind in _CELLS if self._cell_rnns else ():
                stack.enter_context(mock.patch.object(cell_kind, "forward", step))
            for kind in _FORWARDS if self.needed else ():
                stack.enter_context(mock.patch.object(kind, "forward", forward))
            for namespace, name, function in self._places if self.needed else ():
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
    if (longest := int(lengths.max())) > len(rows):
        raise ValueError(
            f"a packed row has length {longest}, and there are only {len(rows)} positions"
        )
    packed, state = forward(rnn, _PACK(rows, lengths, enforce_sorted=False), state)
    return _UNPACK(packed, total_length=len(rows))[0], state


def _pack(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    lengths = (
        lengths.long()
        if isinstance(lengths, Tensor)
        else torch.as_tensor(lengths, dtype=torch.int64)
    )
    return PackedSequence(input.transpose(0, 1) if batch_first else input, lengths)


def _unpack(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    rows, lengths = sequence.data, sequence.batch_sizes
    if total_length is not None and total_length != rows.size(0):
        rows = nn.functional.pad(rows, [0, 0] * (rows.dim() - 1) + [0, total_length - rows.size(0)])
    is_padding = torch.arange(rows.size(0))[:, None] >= lengths
    rows = rows.masked_fill(is_padding[(..., *[None] * (rows.dim() - 2))], padding_value)
    return rows.transpose(0, 1) if batch_first else rows, lengths
