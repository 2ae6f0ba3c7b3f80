"""The highway layer's laws."""

import pytest
import torch
from torch.autograd.functional import jacobian

from highwaynet.model import Highway
from highwaynet.model.options import default_gate_bias

CARRIES = pytest.mark.parametrize("carry", ["coupled", "independent"])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(8)


@CARRIES
def test_a_shut_gate_gives_the_input_and_an_identity_jacobian(carry, x):
    layer = Highway(8, gate_bias=-1000, carry=carry)
    assert torch.equal(layer(x), x)
    assert torch.equal(jacobian(layer, x), torch.eye(8))


@CARRIES
@pytest.mark.parametrize("activation", ["relu", "tanh", "elu", "gelu", "silu"])
def test_an_open_gate_gives_the_transform_and_its_jacobian(carry, activation, x):
    layer = Highway(8, gate_bias=1000, carry=carry, activation=activation)
    assert torch.equal(layer(x), layer.transform(x))
    assert torch.equal(jacobian(layer, x), jacobian(layer.transform, x))


def test_an_independent_carry_gate_is_not_one_minus_the_transform_gate(x):
    layer = Highway(8, gate_bias=1000, carry="independent")
    torch.nn.init.constant_(layer.carry.bias, 1000)
    assert torch.equal(layer(x), layer.transform(x) + x)


@CARRIES
def test_gradients_reach_the_first_of_100_layers(carry, x):
    def first_over_last(gate_bias):
        """The gradients on the first layer's bias, as a share of those on the last's."""
        stack = torch.nn.Sequential(
            *(Highway(50, gate_bias=gate_bias, carry=carry) for _ in range(100))
        )
        (stack(torch.randn(32, 50)) * torch.randn(32, 50)).sum().backward()
        first, last = (stack[n].transform[0].bias.grad.norm() for n in (0, -1))
        return first / last

    assert 0.01 < first_over_last(default_gate_bias(100)) < 10
    assert first_over_last(0.0) < 1e-12, "with the gates half open they vanish"
