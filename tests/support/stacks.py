"""The HighwayStack operator in float64, and the checks that hold a kernel to it.

A kernel is a function of (x, weights, activation, with_gates). It returns y, the gates and their
means.
"""

import struct
import subprocess
from contextlib import contextmanager

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy import special

from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.native.library import register_operator
from highwaynet.bundle.runtime.ort_setup import ort, session_options

# In the order of their numbers in stack.h.
ACTIVATIONS = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "elu": lambda z: np.where(z < 0, np.expm1(np.minimum(z, 0)), z),
    "gelu": lambda z: z * special.ndtr(z),
    "silu": lambda z: z * special.expit(z),
    "sigmoid": special.expit,
}
SUM_ERROR, ROUNDING, FLUSHED = 1e-6, 3e-7, 1e-35
ROW_SCALES = [1, 1, 1, 10, 100, 1e30, 1e-3, 1e-30, 1e-42, 0]
HEADER = struct.Struct("6i")


def random_case(seed, rows, width, layers, maps):
    """Each row has its own scale. Half of the cases have no biases, so tiny rows stay tiny."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width)) * random.choice(ROW_SCALES, (rows, 1))
    weights = random.normal(0, width**-0.5, (layers, width + 1, maps, width))
    weights[:, width] = random.normal(0, 2, (layers, maps, width)) * random.integers(2)
    return x.astype(np.float32), weights.astype(np.float32)


def check_layer(x, weights, activation, y, gate):
    """Every number is within what float32's rounding of that very number explains."""
    inputs = np.hstack([x, np.ones((len(x), 1))]).astype(np.float64)
    weights = weights.astype(np.float64)
    z = [inputs @ matrix for matrix in weights.swapaxes(0, 1)]
    z_error = [SUM_ERROR * (np.abs(inputs) @ np.abs(matrix)) for matrix in weights.swapaxes(0, 1)]

    def sigmoid(z, error):
        value = special.expit(z)
        spread = special.expit(z + error) - special.expit(z - error)
        return value, spread + 2 * ROUNDING * value + FLUSHED

    h = ACTIVATIONS[activation](z[0])
    h_error = 1.2 * z_error[0] + ROUNDING * (np.abs(h) + np.abs(z[0]))
    t, t_error = sigmoid(z[1], z_error[1])
    c, c_error = sigmoid(z[2] if len(z) == 3 else -z[1], z_error[-1])
    y_error = h_error * (t + t_error) + np.abs(h) * t_error + np.abs(x) * c_error + FLUSHED
    assert (np.abs(gate - t) <= t_error).all()
    assert (np.abs(y - (h * t + x * c)) <= y_error).all()
    assert ((gate >= 0) & (gate <= 1)).all()


def check_kernel(kernel, seed, rows, width, layers, maps, activation):
    """Holds each layer alone to float64, and the whole stack to its layers, bit for bit."""
    x, weights = random_case(seed, rows, width, layers, maps)
    y, gates, means = x, [], []
    for layer in weights:
        before = y
        y, gate, mean = kernel(before, layer[None], activation, True)
        check_layer(before, layer, activation, y, gate)
        exact_mean = gate.mean(1, dtype=np.float64, keepdims=True)
        np.testing.assert_allclose(mean, exact_mean, rtol=SUM_ERROR, atol=FLUSHED)
        gates.append(gate)
        means.append(mean)
    expected = [y, np.hstack(gates), np.hstack(means)]

    # In another order, to show that a row depends on neither its place nor a NaN beside it.
    order = np.random.default_rng(seed).permutation(rows)
    x, expected = x[order], [array[order] for array in expected]
    if seed % 2 and rows:
        row = order[0]
        x[row, seed % width] = np.nan
        for array in expected:
            array[row] = np.nan
    with_gates = seed % 3 > 0
    y, gates, means = kernel(x, weights, activation, with_gates)
    np.testing.assert_array_equal(y, expected[0])
    np.testing.assert_array_equal(means, expected[2])
    if with_gates:
        np.testing.assert_array_equal(gates, expected[1])


def stack_model(
    weights,
    activation="relu",
    inputs=("x", "weights", "with_gates"),
    outputs=("y", "gates", "means"),
):
    node = helper.make_node(
        "HighwayStack", inputs, outputs, domain="highwaynet", activation=activation
    )
    graph = helper.make_graph(
        [node],
        "stack",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, None),
            helper.make_tensor_value_info("with_gates", TensorProto.BOOL, None),
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs if name],
        [numpy_helper.from_array(weights, "weights")],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("highwaynet", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def open_stack(model, device=Device(None), threads=1):  # noqa: B008
    options = session_options(threads)
    register_operator(options, device)
    return ort.InferenceSession(
        model.SerializeToString(), options, [device.provider], enable_fallback=0
    )


def in_onnxruntime(x, weights, activation, with_gates, **options):
    session = open_stack(stack_model(weights, activation), **options)
    return session.run(None, {"x": x, "with_gates": np.array(with_gates)})


@contextmanager
def in_process(command, env):
    """The kernel behind a program that speaks as tests/bundle/runtime/native/run_kernel.c does."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
    ) as process:

        def read(rows, columns):
            content = process.stdout.read(4 * rows * columns)
            assert len(content) == 4 * rows * columns, (
                "the program died; its report is on standard error"
            )
            return np.frombuffer(content, np.float32).reshape(rows, columns)

        def kernel(x, weights, activation, with_gates):
            layers, _, maps, width = weights.shape
            rows = len(x)
            number = list(ACTIVATIONS).index(activation)
            header = HEADER.pack(rows, layers, width, maps, number, with_gates)
            process.stdin.write(header + x.tobytes() + weights.tobytes())
            process.stdin.flush()
            return (
                read(rows, width),
                read(rows, layers * width) if with_gates else None,
                read(rows, layers),
            )

        yield kernel
    assert process.returncode == 0
