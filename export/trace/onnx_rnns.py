"""ONNX's LSTM, GRU and RNN for the float64 evaluator, whose own versions ignore `sequence_lens`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from ...core.errors import InputError
from ...core.types import Array

Activation = Callable[[Array], Array]
ACTIVATIONS: dict[str, Activation] = {
    "sigmoid": lambda z: 0.5 + 0.5 * np.tanh(z / 2),
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
}


class _Recurrent(OpRun):
    """Runs each direction over time. A subclass computes one step."""

    op_domain = ""
    default_activations: tuple[str, ...]
    state_count = 1

    def _step(
        self, x: Array, states: list[Array], r: Array, r_bias: Array, f: Sequence[Activation]
    ) -> list[Array]:
        """Returns the next states. `x` has been through its weights and bias; `r` is the first state's weights."""
        raise NotImplementedError

    def _run(
        self, x: Array, w: Array, r: Array, *optional: Any, **attributes: Any
    ) -> tuple[Array, ...]:
        bias, lengths, *initial = (*optional, *[None] * 5)[:5]
        names = [
            name.lower()
            for name in attributes.get("activations") or self.default_activations * len(w)
        ]
        unusual = (
            any(attributes.get(name) for name in ("clip", "layout", "input_forget"))
            or initial[2] is not None
        )
        if unusual or not ACTIVATIONS.keys() >= set(names):
            raise InputError(
                f"the {self.op_type} node {self.onnx_node.name} has peepholes, clipping, a batch-first layout or an "
                "unusual activation, none of which is supported"
            )
        steps, rows, units = *x.shape[:2], r.shape[-1]
        lengths = np.full(rows, steps) if lengths is None else lengths
        bias = np.zeros((len(w), 2 * w.shape[1]), x.dtype) if bias is None else bias
        outputs, finals = np.zeros((steps, len(w), rows, units), x.dtype), []
        for direction, (w_bias, r_bias) in enumerate(bias.reshape(len(w), 2, -1)):
            functions = [
                ACTIVATIONS[name] for name in names[direction * len(self.default_activations) :]
            ]
            states = [
                np.zeros((rows, units), x.dtype) if s is None else s[direction] for s in initial
            ]
            states, projected = states[: self.state_count], x @ w[direction].T + w_bias
            backward = direction == 1 or attributes.get("direction") == "reverse"
            for step in reversed(range(steps)) if backward else range(steps):
                is_real = (step < lengths)[:, None]
                following = self._step(projected[step], states, r[direction].T, r_bias, functions)
                states = [
                    np.where(is_real, new, old) for new, old in zip(following, states, strict=True)
                ]
                outputs[step, direction] = np.where(is_real, states[0], 0)
            finals.append(states)
        return (outputs, *np.stack(finals, 1))[: len(self.onnx_node.output)]


class LSTM(_Recurrent):
    default_activations, state_count = ("sigmoid", "tanh", "tanh"), 2

    def _step(
        self, x: Array, states: list[Array], r: Array, r_bias: Array, f: Sequence[Activation]
    ) -> list[Array]:
        input_gate, output_gate, forget_gate, candidate = np.split(x + states[0] @ r + r_bias, 4, 1)
        cell = f[0](forget_gate) * states[1] + f[0](input_gate) * f[1](candidate)
        return [f[0](output_gate) * f[2](cell), cell]


class GRU(_Recurrent):
    default_activations = ("sigmoid", "tanh")
    linear_before_reset: int

    def _step(
        self, x: Array, states: list[Array], r: Array, r_bias: Array, f: Sequence[Activation]
    ) -> list[Array]:
        [h], units = states, len(r)
        recurrent = h @ r + r_bias
        update, reset = np.split(f[0]((x + recurrent)[:, :-units]), 2, 1)
        if self.linear_before_reset:
            from_state = reset * recurrent[:, -units:]
        else:
            from_state = (reset * h) @ r[:, -units:] + r_bias[-units:]
        return [(1 - update) * f[1](x[:, -units:] + from_state) + update * h]


class RNN(_Recurrent):
    default_activations = ("tanh",)

    def _step(
        self, x: Array, states: list[Array], r: Array, r_bias: Array, f: Sequence[Activation]
    ) -> list[Array]:
        return [f[0](x + states[0] @ r + r_bias)]


RECURRENT_OPS = (LSTM, GRU, RNN)
