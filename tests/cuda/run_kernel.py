"""Runs the operator in the real CUDA provider on the stand-in. It speaks as the CPU tests' run_kernel.c does."""

import sys

import numpy as np

from highwaynet.bundle.runtime.devices import choose_device
from tests.support import stacks


def read(*shape):
    return np.frombuffer(sys.stdin.buffer.read(4 * int(np.prod(shape))), np.float32).reshape(shape)


while header := sys.stdin.buffer.read(stacks.HEADER.size):
    rows, layers, width, maps, activation, with_gates = stacks.HEADER.unpack(header)
    x, weights, name = (
        read(rows, width),
        read(layers, width + 1, maps, width),
        list(stacks.ACTIVATIONS)[activation],
    )
    y, gates, means = stacks.in_onnxruntime(
        x, weights, name, bool(with_gates), device=choose_device("cuda")
    )
    sys.stdout.buffer.write(
        y.tobytes() + (gates.tobytes() if with_gates else b"") + means.tobytes()
    )
    sys.stdout.buffer.flush()
