"""Finding highway layers by dataflow. Names and weights play no part."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...bundle.format.report import SigmoidReport
from ...core.errors import InputError
from ..trace.dataflow import ARITHMETIC, Op, Trace, Value
from .algebra import PRIME, Algebra, Mix


@dataclass(frozen=True)
class Gate:
    """A gate's value is its sigmoid, or 1 minus it if `flipped`."""

    sigmoid: Value
    flipped: bool

    @property
    def pre_activation(self) -> Value:
        return self.sigmoid.inputs[0]

    def complement(self) -> "Gate":
        return Gate(self.sigmoid, not self.flipped)


@dataclass(frozen=True)
class HighwayLayer:
    """y = transform * gate + x * carry"""

    x: Value
    transform: Value
    gate: Gate
    carry: Gate
    y: Value

    @property
    def coupled(self) -> bool:
        return self.carry.sigmoid is self.gate.sigmoid


def find_layers(trace: Trace) -> tuple[list[HighwayLayer], list[SigmoidReport]]:
    """The layers in order, and what was made of each sigmoid."""
    algebra = Algebra(trace)
    sigmoids = [value for value in trace.values if value.op is Op.SIGMOID]
    found: dict[Value, HighwayLayer] = {}
    reasons: dict[Value, str] = {}
    for sigmoid in sigmoids:
        layer = _layer_of(sigmoid, algebra)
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
            same = algebra[gate.sigmoid]
            for sigmoid in algebra.sigmoids(1 - same if gate.flipped else same):
                roles[sigmoid] = f"the {role} gate of layer {index}"
            roles.setdefault(gate.sigmoid, f"1 minus the {role} gate of layer {index}")
    reasons[trace.output.origin] = "it is the model's final activation"
    verdicts = [
        SigmoidReport(
            name=sigmoid.scope or sigmoid.key,
            taken=sigmoid in roles,
            reason=roles.get(sigmoid) or reasons.get(sigmoid, "it repeats another gate"),
        )
        for sigmoid in sigmoids
    ]
    return layers, verdicts


def _layer_of(sigmoid: Value, algebra: Algebra) -> HighwayLayer | str:
    """The layer that a sigmoid gates, or the reason why it gates none."""
    if not sigmoid.varies:
        return "it does not depend on the input"
    mixes = list(algebra.mixes(sigmoid))
    reason = None
    for mix in mixes:
        for layer in _readings(sigmoid, mix, algebra):
            if not all(layer.x.feeds(made) for made in (layer.transform, layer.gate.sigmoid, layer.carry.sigmoid)):
                reason = reason or "it blends two tensors, but neither is the one that it and the other come from"
            elif (
                len({v.size for v in (layer.x, layer.transform, layer.gate.sigmoid, layer.carry.sigmoid, layer.y)}) > 1
            ):
                reason = "it is broadcast over a blend, where a highway layer has one gate a unit"
            else:
                return layer
    return reason or _look_alike(sigmoid, mixes, algebra)


def _readings(sigmoid: Value, mix: Mix, algebra: Algebra) -> Iterator[HighwayLayer]:
    """Each way to read a mix as a blend, with the sigmoid as T and then as 1 - T."""
    y = algebra.holder(algebra[mix.value]) or mix.value
    for flipped, shut, open_ in ((False, mix.shut, mix.open), (True, mix.open, mix.shut)):
        gate = Gate(sigmoid, flipped)
        if (carried := algebra.holder(shut, mix.value)) is None:
            continue
        if transform := algebra.holder(open_, mix.value):
            yield HighwayLayer(carried, transform, gate, gate.complement(), y)
        elif (transform := algebra.holder(open_ - shut, mix.value)) and not carried.feeds(sigmoid):
            for x, carry in _gated_factors(carried, algebra):
                # Or T has been read as H, where H is a sigmoid too; or the sum belongs to a later block.
                if carry.sigmoid is not transform and not sigmoid.feeds(x):
                    yield HighwayLayer(x, transform, gate, carry, y)


def _gated_factors(product: Value, algebra: Algebra) -> Iterator[tuple[Value, Gate]]:
    """Each way to read a value as `x * gate`."""
    for x, factor in (product.inputs, product.inputs[::-1]) if product.op is Op.MUL else ():
        for flipped, fingerprint in ((False, algebra[factor]), (True, 1 - algebra[factor])):
            for sigmoid in algebra.sigmoids(fingerprint)[:1]:
                yield x.origin, Gate(sigmoid, flipped)


def _look_alike(sigmoid: Value, mixes: list[Mix], algebra: Algebra) -> str:
    slopes = [(mix, algebra.holder((mix.open - mix.shut) % PRIME)) for mix in mixes]
    if not (products := [(mix, factor) for mix, factor in slopes if factor]):
        return "it multiplies no other tensor"
    if products[0][1] is sigmoid.inputs[0].origin:
        return "it multiplies its own input, as in SiLU"
    if any(mix.shut and algebra.holder(mix.shut) for mix, _ in products):
        return "it scales one side of a sum, and the other side is not weighted by 1 minus it or by a carry gate"
    return "it scales a tensor and nothing is carried, as in GLU or squeeze-and-excite"


def find_other_blends(trace: Trace, layers: list[HighwayLayer]) -> list[Value]:
    """Sums of products that are not highway layers. In a faulty file, some are what is left of one."""
    ends, weighted, blends = {layer.y for layer in layers}, set(), []
    for value in trace.values:
        if value.op not in ARITHMETIC or value in ends:
            continue
        joins = sum(operand.varies for operand in value.inputs) > 1
        if joins and value.op is Op.MUL:
            weighted.add(value)
        elif not weighted.isdisjoint(value.inputs):
            if joins and (
                value is trace.output.origin or any(u.op not in ARITHMETIC for u in value.users() if u.varies)
            ):
                blends.append(value)
            else:
                weighted.add(value)
    return blends
