"""Runs the operator in the CUDA provider on the stand-in. It speaks as run_kernel.c does."""

import sys

import numpy as np

from highwaynet.bundle.runtime.devices import choose_device
from tests.support import stacks


def read(*shape):
    return np.frombuffer(sys.stdin.buffer.read(4 * int(np.prod(shape))), np.float32).reshape(shape)


while header := sys.stdin.buffer.read(stacks.HEADER.size):
    rows, layers, width, maps, activation, with_gates = stacks.HEADER.unpack(header)
    x = read(rows, width)
    weights = read(layers, width + 1, maps, width)
    name = list(stacks.ACTIVATIONS)[activation]
    device = choose_device("cuda")
    y, gates, means = stacks.in_onnxruntime(x, weights, name, bool(with_gates), device=device)
    for output in (y, gates, means) if with_gates else (y, means):
        sys.stdout.buffer.write(output.tobytes())
    sys.stdout.buffer.flush()
