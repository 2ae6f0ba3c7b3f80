"""What the operator makes of shapes and attributes, right and wrong."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.support import stacks

X, WEIGHTS = stacks.random_case(0, 24, 5, 2, 2)
WITH_GATES = {"with_gates": np.array(True)}


@pytest.mark.parametrize("leading", [(), (24,), (2, 3, 4), (4, 0, 3)])
def test_leading_axes_are_kept(leading):
    rows = int(np.prod(leading))
    shaped = stacks.in_onnxruntime(X[:rows].reshape(*leading, 5), WEIGHTS, "relu", True)
    unshaped = stacks.in_onnxruntime(X, WEIGHTS, "relu", True)
    for actual, flat, columns in zip(shaped, unshaped, (5, 10, 2), strict=True):
        expected = flat[:rows].reshape(*leading, columns)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((), "0 axes"),
        ((6, 2, 5), "3 axes"),
        ((1, 2, 6, 2, 5), "5 axes"),
        ((1,) * 17, "more than 16 axes"),
        ((2, 5, 2, 5), r"shape \[2, 5, 2, 5\]"),
        ((2, 6, 2, 4), r"shape \[2, 6, 2, 4\]"),
        ((2, 6, 1, 5), "2 or 3"),
        ((2, 6, 4, 5), "2 or 3"),
        ((0, 6, 2, 5), "0 layers"),
        ((2, 1, 2, 0), "of width 0"),
        ((1, 514, 2, 513), "of width 513"),
    ],
)
def test_weights_of_a_wrong_shape_are_refused_at_load(shape, message):
    with pytest.raises(Exception, match=f"HighwayStack: .*{message}"):
        stacks.open_stack(stacks.stack_model(np.zeros(shape, np.float32)))


@pytest.mark.parametrize("shape", [(3, 4), (3, 6), (5, 1), ()])
def test_an_input_of_another_width_is_refused(shape):
    with pytest.raises(
        Exception, match=r"the last axis of x has size \d, and the weights have width 5"
    ):
        stacks.in_onnxruntime(np.zeros(shape, np.float32), WEIGHTS, "relu", True)


def test_a_malformed_node_is_refused():
    def run(model, **feeds):
        stacks.open_stack(model).run(None, {"x": X} | WITH_GATES | feeds)

    with pytest.raises(Exception, match='unknown activation "mish"'):
        run(stacks.stack_model(WEIGHTS, "mish"))
    with pytest.raises(Exception, match="buffer is not large enough"):
        run(stacks.stack_model(WEIGHTS, "relu" * 100))
    with pytest.raises(Exception, match="output size 2"):
        run(stacks.stack_model(WEIGHTS, outputs=["y", "gates"]))
    with pytest.raises(Exception, match="with_gates must be a scalar"):
        run(stacks.stack_model(WEIGHTS), with_gates=np.zeros(0, bool))
    with pytest.raises(Exception, match=r"tensor\(float16\)"):
        run(stacks.stack_model(WEIGHTS.astype(np.float16)))

    replaceable = stacks.stack_model(WEIGHTS)
    replaceable.graph.input.append(
        helper.make_tensor_value_info("weights", TensorProto.FLOAT, None)
    )
    with pytest.raises(Exception, match="the weights must be an initializer"):
        run(replaceable)


@pytest.mark.parametrize(
    ("rows", "width", "layers"), [(1000, 50, 20), (131, 200, 4), (50_001, 8, 2)]
)
def test_threads_share_a_large_batch(rows, width, layers):
    kernel = partial(stacks.in_onnxruntime, threads=3)
    stacks.check_kernel(kernel, 1, rows, width, layers, 2, "relu")


@pytest.mark.parametrize(
    "shapes",
    [
        [(5,), (5,), (5,), (5, 32)],
        [(2, 0), (0,), (0,), (0, 32)],
        [(2, 5), (4,), (5,), (5, 32)],
        [(2, 5), (5,), (5, 1), (5, 32)],
        [(2, 5), (5,), (5,), (5, 31)],
        [(2, 5), (5,), (5,), (4, 32)],
    ],
)
def test_the_scorer_refuses_shapes_that_disagree(shapes):
    feed = {f"input{n}": np.zeros(shape, np.float32) for n, shape in enumerate(shapes)}
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in (*feed, "score")
    )
    node = helper.make_node("Mahalanobis", list(feed), ["score"], domain="highwaynet")
    model = stacks.stack_model(WEIGHTS)
    model.graph.CopyFrom(helper.make_graph([node], "scorer", inputs, [output]))
    with pytest.raises(Exception, match="Mahalanobis takes shapes"):
        stacks.open_stack(model).run(None, feed)
