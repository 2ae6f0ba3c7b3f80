"""Follows a tensor back through the affine operations that made it."""

from .dataflow import LAYOUT_OPS, WEIGHTED_OPS, Op, Value

AFFINE_OPS = LAYOUT_OPS | WEIGHTED_OPS | {Op.ADD, Op.SUB, Op.MUL, Op.AFFINE}
"""Each is affine if only one of its operands depends on the input."""


def affine_chain(value: Value) -> list[Value]:
    """Returns the value, and then each earlier one that it is an affine function of."""
    chain = [value]
    while (
        value.op in AFFINE_OPS
        and len(varying := [v for v in value.inputs if v.depends_on_input]) == 1
    ):
        chain.append(value := varying[0])
    return chain


def projected_from(value: Value) -> list[Value]:
    """Returns the tensors that the value is a learnt affine map of, the nearest first."""
    chain = affine_chain(value)
    first = next(
        (index for index, step in enumerate(chain[:-1]) if step.op in WEIGHTED_OPS), len(chain)
    )
    return [step for step in chain[first + 1 :] if step.op not in LAYOUT_OPS]
