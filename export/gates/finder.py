"""Finds highway layers by dataflow, without using names or weights.

A blend is linear in its gate. So for each sigmoid, this looks for a later value that is one of the
model's tensors when the sigmoid is 0, and another when it is 1. That blend is a highway layer if
the sigmoid and one of the two tensors are computed from the other, which is x.

Each use of shared weights is a layer. No gate inside an ONNX Loop is found.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...bundle.format.report import SigmoidReport
from ...core.errors import InputError
from ..trace.dataflow import (
    ARITHMETIC,
    GATE_OPS,
    LAYOUT_OPS,
    Op,
    Trace,
    Value,
    affine_chain,
    projected_from,
)
from .cells import is_rnn_step
from .fingerprints import Fingerprints, LinearInGate

AMBIGUOUS = (
    "it blends two maps of one tensor, and neither is that tensor or the only linear one, so "
    "nothing tells T from 1 - T; if both are linear, mark H with F.leaky_relu(h, 1), which changes "
    "no value"
)


@dataclass(frozen=True)
class Gate:
    """A gate's value is its activation, or 1 minus it if `flipped`."""

    activation: Value
    """A sigmoid, or rarely a softmax."""
    flipped: bool

    @property
    def pre_activation(self) -> Value:
        return self.activation.inputs[0]

    def complement(self) -> "Gate":
        return Gate(self.activation, not self.flipped)


@dataclass(frozen=True, kw_only=True)
class HighwayLayer:
    """y = transform * gate + carried * carry"""

    x: Value
    transform: Value
    gate: Gate
    carried: Value
    """x, or an affine projection of it."""
    carry: Gate
    y: Value

    @property
    def coupled(self) -> bool:
        return self.carry.activation is self.gate.activation

    @property
    def projected(self) -> bool:
        return self.carried is not self.x

    def views_of_carried(self) -> list[Value]:
        """Returns the reshapes and transposes that line the carried tensor up with y, in order."""
        # Searches back from y for the shortest path, with the views that each path has passed.
        paths: deque[tuple[Value, list[Value]]] = deque([(self.y, [])])
        while paths:
            value, views = paths.popleft()
            if value is self.carried:
                return views
            if value.op in LAYOUT_OPS:
                views = [value, *views]
            if value.op in ARITHMETIC and value.position > self.carried.position:
                paths.extend((operand, views) for operand in value.inputs)
        return []

    def views_of_x(self) -> list[Value]:
        """Returns the reshapes and transposes of x before it is carried or projected, in order."""
        if not self.projected:
            return self.views_of_carried()
        steps = reversed(affine_chain(self.carried))
        return [step for step in steps if step.origin is self.x and step is not self.x]


def find_layers(trace: Trace) -> tuple[list[HighwayLayer], list[SigmoidReport]]:
    """Returns the layers in order, and for each sigmoid, why it was or was not taken as a gate.

    A softmax is reported only if it blends two tensors, since most belong to attention or the head.
    """
    fingerprints = Fingerprints(trace)
    sigmoids = [value for value in trace.values if value.op in GATE_OPS]
    by_output: dict[Value, HighwayLayer] = {}
    reasons: dict[Value, str] = {}
    for sigmoid in sigmoids:
        layer = _layer_gated_by(sigmoid, fingerprints)
        if isinstance(layer, str):
            reasons[sigmoid] = layer
            continue
        if is_rnn_step(layer.x, layer.gate.activation, layer.transform, layer.y):
            reasons[sigmoid] = "it is a gate of an LSTM or GRU cell"
            continue
        first_reading = by_output.setdefault(layer.y, layer)
        if first_reading.transform is not layer.transform:
            raise InputError(
                f"cannot tell T from H in {layer.y.scope or 'a layer'}: both are sigmoids, and the "
                "carry gate is independent of both. Write H's sigmoid as (1 + tanh(z / 2)) / 2"
            )
    layers = sorted(by_output.values(), key=lambda layer: layer.y.position)

    roles = _roles(layers, fingerprints)
    for index, layer in enumerate(layers):
        reasons[layer.transform] = f"it is the activation of H in layer {index}"
    reasons[trace.output.origin] = "it is the model's final activation"
    reasons |= roles
    reports = [
        SigmoidReport(
            name=sigmoid.scope or sigmoid.key,
            taken=sigmoid in roles,
            reason=reasons.get(sigmoid, "it repeats another gate"),
        )
        for sigmoid in sigmoids
        if sigmoid.op is Op.SIGMOID or sigmoid in roles or reasons.get(sigmoid) == AMBIGUOUS
    ]
    return layers, reports


def find_other_blends(trace: Trace, layers: list[HighwayLayer]) -> list[Value]:
    """Returns the sums of products that are not highway layers, such as a faulty file's layers."""

    def ends_arithmetic(value: Value) -> bool:
        users = [user for user in value.users() if user.depends_on_input]
        return value is trace.output.origin or any(user.op not in ARITHMETIC for user in users)

    layer_outputs = {layer.y for layer in layers}
    from_products: set[Value] = set()
    blends = []
    for value in trace.values:
        if value.op not in ARITHMETIC or value in layer_outputs:
            continue
        joins_two = len(value.varying_inputs) > 1
        if joins_two and value.op is Op.MUL:
            from_products.add(value)
        elif from_products.intersection(value.inputs):
            if joins_two and ends_arithmetic(value):
                blends.append(value)
            else:
                from_products.add(value)
    return blends


def _layer_gated_by(sigmoid: Value, fingerprints: Fingerprints) -> HighwayLayer | str:
    """Returns the layer that a sigmoid gates, or the reason why it gates none."""
    if not sigmoid.depends_on_input:
        return "it does not depend on the input"
    blends = []
    layers = []
    for linear in fingerprints.linear_values(sigmoid):
        for blend in _blends(sigmoid, linear, fingerprints):
            blends.append(blend)
            if _all_come_from(blend.x, blend):
                if _has_one_gate_a_unit(blend):
                    return blend
                layers.append(blend)
    if not blends:
        return _why_no_blend(sigmoid, fingerprints)

    if not layers:
        layers = list(filter(None, map(_as_projecting_layer, blends)))
    for layer in layers:
        if _has_one_gate_a_unit(layer):
            return layer
    if layers:
        return "it is broadcast over a blend, where a highway layer has one gate a unit"
    if any(map(_is_ambiguous, blends)):
        return AMBIGUOUS
    return "it blends two tensors, but neither is the one that it and the other come from"


def _blends(
    sigmoid: Value, linear: LinearInGate, fingerprints: Fingerprints
) -> Iterator[HighwayLayer]:
    """Yields each way to read a value as `H*T + x*C`, with the sigmoid as T and then as 1 - T."""
    y = fingerprints.find(fingerprints[linear.value]) or linear.value
    readings = (
        (Gate(sigmoid, flipped=False), linear.at_zero, linear.at_one),
        (Gate(sigmoid, flipped=True), linear.at_one, linear.at_zero),
    )
    for gate, when_shut, when_open in readings:
        shut = fingerprints.find(when_shut, before=linear.value)
        if shut is None:
            continue

        # With C = 1 - T, the value is x when T is shut, and H when it is open.
        h = fingerprints.find(when_open, before=linear.value)
        if h:
            carry = gate.complement()
            yield HighwayLayer(x=shut, transform=h, gate=gate, carried=shut, carry=carry, y=y)
            continue

        # With an independent C, it is x*C when T is shut, and opening T adds H.
        h = fingerprints.find(when_open - when_shut, before=linear.value)
        if h is None or shut.feeds(sigmoid):
            continue
        for x, carry in _gated_factors(shut, fingerprints):
            # Rejects a match that takes T for a sigmoid H, or whose sum belongs to a later block.
            if carry.activation is not h and not sigmoid.feeds(x):
                yield HighwayLayer(x=x, transform=h, gate=gate, carried=x, carry=carry, y=y)


def _gated_factors(product: Value, fingerprints: Fingerprints) -> Iterator[tuple[Value, Gate]]:
    """Yields each way to read a value as `x * gate`."""
    if product.op is not Op.MUL:
        return
    for x, factor in (product.inputs, product.inputs[::-1]):
        for flipped in (False, True):
            sigmoids = fingerprints.activations_equal_to(factor, flipped=flipped)
            if sigmoids:
                yield x.origin, Gate(sigmoids[0], flipped)


def _all_come_from(x: Value, blend: HighwayLayer) -> bool:
    """Returns whether H, T and C are all computed from x."""
    return all(map(x.feeds, (blend.transform, blend.gate.activation, blend.carry.activation)))


def _has_one_gate_a_unit(layer: HighwayLayer) -> bool:
    parts = (layer.carried, layer.transform, layer.gate.activation, layer.carry.activation)
    return all(part.size == layer.y.size for part in parts)


def _as_projecting_layer(blend: HighwayLayer) -> HighwayLayer | None:
    """Returns the blend as `T*H(x) + C*P(x)`, if it is. Only H's activation tells it from P."""
    x = _common_input(blend, blend.carried)
    if x is None or x in affine_chain(blend.transform):
        return None
    return replace(blend, x=x)


def _is_ambiguous(blend: HighwayLayer) -> bool:
    """Returns whether both sides are maps of one tensor, and both or neither have an activation."""
    sides = (blend.carried, *blend.carried.varying_inputs)
    return any(_common_input(blend, side) for side in sides)


def _common_input(blend: HighwayLayer, side: Value) -> Value | None:
    """Returns the tensor that `side` is a learnt affine map of, if H, T and C come from it too."""
    # Such a gate chooses between two tensors that it has seen.
    if blend.carried.feeds(blend.gate.activation) or blend.transform.feeds(blend.gate.activation):
        return None
    return next((x for x in projected_from(side) if _all_come_from(x, blend)), None)


def _why_no_blend(sigmoid: Value, fingerprints: Fingerprints) -> str:
    linear_values = fingerprints.linear_values(sigmoid)
    products = [linear for linear in linear_values if fingerprints.find(linear.slope)]
    if not products:
        return "it multiplies no other tensor"
    if fingerprints.find(products[0].slope) is sigmoid.inputs[0].origin:
        return "it multiplies its own input, as in SiLU"
    if any(linear.at_zero and fingerprints.find(linear.at_zero) for linear in products):
        return (
            "it scales one side of a sum, and the other side is not weighted by 1 minus it or by a "
            "carry gate"
        )
    return "it scales a tensor and nothing is carried, as in GLU or squeeze-and-excite"


def _roles(layers: list[HighwayLayer], fingerprints: Fingerprints) -> dict[Value, str]:
    """Describes each sigmoid that is a gate of these layers, or a copy of one."""
    roles = {}
    for index, layer in enumerate(layers):
        for kind, gate in (("carry", layer.carry), ("transform", layer.gate)):
            role = f"the {kind} gate of layer {index}"
            for sigmoid in fingerprints.activations_equal_to(gate.activation, flipped=gate.flipped):
                roles[sigmoid] = role
            roles.setdefault(gate.activation, f"1 minus {role}")
    return roles
