"""Recognises a step of an LSTM or a GRU that is written out, or that an exporter has unrolled.

Such a step blends its state as a highway layer does. It differs in that its gates also read a new
input, and in having one more gate: an LSTM's output gate, or a GRU's reset gate.
"""

from ..trace.dataflow import AFFINE_OPS, Op, Value, affine_chain, walk_back


def is_rnn_step(state: Value, gate: Value, candidate: Value, new_state: Value) -> bool:
    """The arguments are what a highway layer would call x, T, H and y."""
    has_other_gate = _has_output_gate(new_state) or _has_reset_gate(candidate, state)
    return has_other_gate and _reads_more_than(state, gate)


def _has_output_gate(memory: Value) -> bool:
    """Returns whether the model computes `o * tanh(memory)`, with an o that comes from earlier."""
    for activated in filter(_is_activation, memory.users()):
        for product in activated.users():
            gates = _gates_in(product)
            if any(not memory.feeds(gate) for gate in gates):
                return True
    return False


def _has_reset_gate(candidate: Value, state: Value) -> bool:
    """Returns whether it is `tanh(a + r * U(state))`, or `tanh(a + U(r * state))`."""
    total = candidate.origin
    if _is_activation(total):
        [total] = total.varying_inputs
    total = affine_chain(total)[-1]
    if total.op is not Op.ADD:
        return False
    for term in total.varying_inputs:
        product = affine_chain(term)[-1]
        has_state = any(state in affine_chain(factor) for factor in product.varying_inputs)
        if has_state and _gates_in(product):
            return True
    return False


def _is_activation(value: Value) -> bool:
    return value.op not in AFFINE_OPS and value.only_varying_input is not None


def _gates_in(product: Value) -> list[Value]:
    """Returns the factors of a product that are sigmoids. Any other value has none."""
    if product.op is not Op.MUL:
        return []
    factors = [factor.origin for factor in product.varying_inputs]
    return [factor for factor in factors if factor.op is Op.SIGMOID]


def _reads_more_than(state: Value, gate: Value) -> bool:
    """Returns whether the model's input reaches the gate by a path that avoids the state."""
    sources = walk_back([gate], stop_at=lambda value: value is state)
    return any(value.op is Op.INPUT and value is not state for value in sources)
