"""Finds highway layers by dataflow, without using names or weights."""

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
from .fingerprints import PRIME, Fingerprints, LinearInGate

AMBIGUOUS = (
    "it blends two maps of one tensor, and neither is that tensor or the only linear one, so nothing tells T from "
    "1 - T; give H an activation, and the projection none"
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


@dataclass(frozen=True)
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
        paths = deque([[self.y]])
        while paths:
            if (value := (path := paths.popleft())[0]) is self.carried:
                return [step for step in path[1:] if step.op in LAYOUT_OPS]
            if value.op in ARITHMETIC:
                paths.extend(
                    [v, *path] for v in value.inputs if v.position >= self.carried.position
                )
        return []

    def views_of_x(self) -> list[Value]:
        """Returns the reshapes and transposes that x goes through before it is carried or projected, in order."""
        if not self.projected:
            return self.views_of_carried()
        return [step for step in reversed(affine_chain(self.carried)) if step.origin is self.x][1:]


def find_layers(trace: Trace) -> tuple[list[HighwayLayer], list[SigmoidReport]]:
    """Returns the layers in order, and for each sigmoid, why it was or was not taken as a gate.

    A softmax is reported only if it blends two tensors, since most belong to attention or to the head.
    """
    fingerprints = Fingerprints(trace)
    sigmoids = [value for value in trace.values if value.op in GATE_OPS]
    found: dict[Value, HighwayLayer] = {}
    reasons: dict[Value, str] = {}
    for sigmoid in sigmoids:
        layer = _layer_gated_by(sigmoid, fingerprints)
        if isinstance(layer, str):
            reasons[sigmoid] = layer
        elif found.setdefault(layer.y, layer).transform is not layer.transform:
            raise InputError(
                f"cannot tell T from H in {layer.y.scope or 'a layer'}: both are sigmoids, and the carry gate is "
                "independent of both. Use another activation for H, or C = 1 - T"
            )
    layers = sorted(found.values(), key=lambda layer: layer.y.position)

    roles: dict[Value, str] = {}
    for index, layer in enumerate(layers):
        reasons[layer.transform] = f"it is the activation of H in layer {index}"
        for gate, role in ((layer.carry, "carry"), (layer.gate, "transform")):
            same = fingerprints[gate.activation]
            for sigmoid in fingerprints.gates(1 - same if gate.flipped else same):
                roles[sigmoid] = f"the {role} gate of layer {index}"
            roles.setdefault(gate.activation, f"1 minus the {role} gate of layer {index}")
    reasons[trace.output.origin] = "it is the model's final activation"
    reports = [
        SigmoidReport(
            name=sigmoid.scope or sigmoid.key,
            taken=sigmoid in roles,
            reason=roles.get(sigmoid) or reasons.get(sigmoid, "it repeats another gate"),
        )
        for sigmoid in sigmoids
        if sigmoid.op is Op.SIGMOID or sigmoid in roles or reasons.get(sigmoid) == AMBIGUOUS
    ]
    return layers, reports


def _layer_gated_by(sigmoid: Value, fingerprints: Fingerprints) -> HighwayLayer | str:
    """Returns the layer that a sigmoid gates, or the reason why it gates none."""
    if not sigmoid.depends_on_input:
        return "it does not depend on the input"
    linear_values = list(fingerprints.linear_values(sigmoid))
    blends = [
        layer
        for linear in linear_values
        for layer in _candidate_layers(sigmoid, linear, fingerprints)
    ]
    layers = [layer for layer in blends if _all_come_from(layer.x, layer)]
    layers = layers or [replace(blend, x=x) for blend in blends if (x := _projected_input(blend))]
    for layer in layers:
        parts = (
            layer.carried,
            layer.transform,
            layer.gate.activation,
            layer.carry.activation,
            layer.y,
        )
        if len({value.size for value in parts}) == 1:
            return layer
    if layers:
        return "it is broadcast over a blend, where a highway layer has one gate a unit"
    if any(map(_is_ambiguous, blends)):
        return AMBIGUOUS
    if blends:
        return "it blends two tensors, but neither is the one that it and the other come from"
    return _rejection_reason(sigmoid, linear_values, fingerprints)


def _all_come_from(x: Value, blend: HighwayLayer) -> bool:
    return all(
        x.feeds(tensor)
        for tensor in (blend.transform, blend.gate.activation, blend.carry.activation)
    )


def _common_input(blend: HighwayLayer, carried: Value) -> Value | None:
    """Returns the tensor that `carried` is a learnt affine map of, if H and the gates come from it too."""
    if any(side.feeds(blend.gate.activation) for side in (blend.carried, blend.transform)):
        return None  # The gate chooses between two tensors that it has seen.
    return next((x for x in projected_from(carried) if _all_come_from(x, blend)), None)


def _projected_input(blend: HighwayLayer) -> Value | None:
    """Returns x, if the blend is `T*H(x) + C*P(x)`. Only H's activation tells it from P."""
    x = _common_input(blend, blend.carried)
    return None if x in affine_chain(blend.transform) else x


def _is_ambiguous(blend: HighwayLayer) -> bool:
    """Returns whether both sides are maps of one tensor, and both or neither have an activation."""
    inner = [operand for operand in blend.carried.inputs if operand.depends_on_input]
    return any(_common_input(blend, value) for value in (blend.carried, *inner))


def _candidate_layers(
    sigmoid: Value, linear: LinearInGate, fingerprints: Fingerprints
) -> Iterator[HighwayLayer]:
    """Yields each way to read a value as a highway blend, with the sigmoid as T and then as 1 - T."""
    y = fingerprints.find(fingerprints[linear.value]) or linear.value
    for flipped, at_zero, at_one in (
        (False, linear.at_zero, linear.at_one),
        (True, linear.at_one, linear.at_zero),
    ):
        gate = Gate(sigmoid, flipped)
        if (carried := fingerprints.find(at_zero, linear.value)) is None:
            continue
        if transform := fingerprints.find(at_one, linear.value):
            yield HighwayLayer(carried, transform, gate, carried, gate.complement(), y)
        elif (transform := fingerprints.find(at_one - at_zero, linear.value)) and not carried.feeds(
            sigmoid
        ):
            for x, carry in _gated_factors(carried, fingerprints):
                # Rejects a match that takes T for a sigmoid H, or whose sum belongs to a later block.
                if carry.activation is not transform and not sigmoid.feeds(x):
                    yield HighwayLayer(x, transform, gate, x, carry, y)


def _gated_factors(product: Value, fingerprints: Fingerprints) -> Iterator[tuple[Value, Gate]]:
    """Yields each way to read a value as `x * gate`."""
    for x, factor in (product.inputs, product.inputs[::-1]) if product.op is Op.MUL else ():
        for flipped, fingerprint in (
            (False, fingerprints[factor]),
            (True, 1 - fingerprints[factor]),
        ):
            for sigmoid in fingerprints.gates(fingerprint)[:1]:
                yield x.origin, Gate(sigmoid, flipped)


def _rejection_reason(
    sigmoid: Value, linear_values: list[LinearInGate], fingerprints: Fingerprints
) -> str:
    slopes = [
        (linear, fingerprints.find((linear.at_one - linear.at_zero) % PRIME))
        for linear in linear_values
    ]
    if not (products := [(linear, factor) for linear, factor in slopes if factor]):
        return "it multiplies no other tensor"
    if products[0][1] is sigmoid.inputs[0].origin:
        return "it multiplies its own input, as in SiLU"
    if any(linear.at_zero and fingerprints.find(linear.at_zero) for linear, _ in products):
        return "it scales one side of a sum, and the other side is not weighted by 1 minus it or by a carry gate"
    return "it scales a tensor and nothing is carried, as in GLU or squeeze-and-excite"


def find_other_blends(trace: Trace, layers: list[HighwayLayer]) -> list[Value]:
    """Returns the sums of products that are not highway layers. In a faulty file, some are broken layers."""
    layer_outputs, weighted, blends = {layer.y for layer in layers}, set(), []
    for value in trace.values:
        if value.op not in ARITHMETIC or value in layer_outputs:
            continue
        joins = sum(operand.depends_on_input for operand in value.inputs) > 1
        if joins and value.op is Op.MUL:
            weighted.add(value)
        elif not weighted.isdisjoint(value.inputs):
            if joins and (
                value is trace.output.origin
                or any(u.op not in ARITHMETIC for u in value.users() if u.depends_on_input)
            ):
                blends.append(value)
            else:
                weighted.add(value)
    return blends
