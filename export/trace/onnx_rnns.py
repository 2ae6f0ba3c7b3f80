"""ONNX's LSTM, GRU and RNN for the float64 evaluator, whose own versions ignore `sequence_lens`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx.reference.op_run import OpRun

from ...core.errors import InputError
from ...core.types import Array


def sigmoid(z: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(z / 2)


Activation = Callable[[Array], Array]
ACTIVATIONS: dict[str, Activation] = {
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
}


class _Cell(NamedTuple):
    """One direction's recurrent weights and bias, and its activations, named as ONNX names them."""

    r: Array
    r_bias: Array
    activations: list[Activation]


class _Recurrent(OpRun):
    """Runs each direction over time. A subclass computes one step."""

    op_domain = ""
    default_activations: tuple[str, ...]
    state_count = 1

    def _step(self, x: Array, states: list[Array], cell: _Cell) -> list[Array]:
        """Returns the next states. `x` has been through its weights and bias."""
        raise NotImplementedError

    def _run(
        self,
        x: Array,
        w: Array,
        r: Array,
        bias: Array | None = None,
        lengths: Array | None = None,
        initial_h: Array | None = None,
        initial_c: Array | None = None,
        peepholes: Array | None = None,
        **attributes: Any,
    ) -> tuple[Array, ...]:
        steps, rows, _ = x.shape
        directions, _, units = r.shape
        activations = self._activations(attributes, directions, peepholes)
        if lengths is None:
            lengths = np.full(rows, steps)
        if bias is None:
            bias = np.zeros((directions, 2 * w.shape[1]), x.dtype)
        zeros = np.zeros((directions, rows, units), x.dtype)
        initial = [zeros if state is None else state for state in (initial_h, initial_c)]

        outputs = np.zeros((steps, *zeros.shape), x.dtype)
        finals = []
        for direction in range(directions):
            w_bias, r_bias = np.split(bias[direction], 2)
            cell = _Cell(r[direction].T, r_bias, activations[direction])
            projected = x @ w[direction].T + w_bias
            states = [state[direction] for state in initial[: self.state_count]]
            order = range(steps)
            if direction == 1 or attributes.get("direction") == "reverse":
                order = order[::-1]
            for step in order:
                is_real = (step < lengths)[:, None]
                stepped = self._step(projected[step], states, cell)
                states = list(np.where(is_real, stepped, states))
                outputs[step, direction] = np.where(is_real, states[0], 0)
            finals.append(states)
        return (outputs, *np.stack(finals, 1))[: len(self.onnx_node.output)]

    def _activations(
        self, attributes: dict[str, Any], directions: int, peepholes: Array | None
    ) -> list[list[Activation]]:
        """Returns each direction's activations, and refuses a node that is not supported."""
        names = attributes.get("activations") or self.default_activations * directions
        names = [name.lower() for name in names]
        has_options = any(attributes.get(name) for name in ("clip", "layout", "input_forget"))
        if has_options or peepholes is not None or not all(name in ACTIVATIONS for name in names):
            raise InputError(
                f"the {self.op_type} node {self.onnx_node.name} has peepholes, clipping, a "
                "batch-first layout or an unusual activation, none of which is supported"
            )
        functions = [ACTIVATIONS[name] for name in names]
        count = len(self.default_activations)
        return [functions[start : start + count] for start in range(0, directions * count, count)]


class LSTM(_Recurrent):
    default_activations = ("sigmoid", "tanh", "tanh")
    state_count = 2

    def _step(self, x: Array, states: list[Array], cell: _Cell) -> list[Array]:
        hidden, memory = states
        f, g, h = cell.activations
        gates = x + hidden @ cell.r + cell.r_bias
        input_gate, output_gate, forget_gate, candidate = np.split(gates, 4, 1)
        memory = f(forget_gate) * memory + f(input_gate) * g(candidate)
        return [f(output_gate) * h(memory), memory]


class GRU(_Recurrent):
    default_activations = ("sigmoid", "tanh")
    linear_before_reset: int

    def _step(self, x: Array, states: list[Array], cell: _Cell) -> list[Array]:
        [hidden] = states
        f, g = cell.activations
        units = len(cell.r)
        recurrent = hidden @ cell.r + cell.r_bias
        update, reset = np.split(f((x + recurrent)[:, :-units]), 2, 1)
        if self.linear_before_reset:
            from_state = reset * recurrent[:, -units:]
        else:
            from_state = (reset * hidden) @ cell.r[:, -units:] + cell.r_bias[-units:]
        return [(1 - update) * g(x[:, -units:] + from_state) + update * hidden]


class RNN(_Recurrent):
    default_activations = ("tanh",)

    def _step(self, x: Array, states: list[Array], cell: _Cell) -> list[Array]:
        [hidden] = states
        [f] = cell.activations
        return [f(x + hidden @ cell.r + cell.r_bias)]


RECURRENT_OPS = (LSTM, GRU, RNN)
