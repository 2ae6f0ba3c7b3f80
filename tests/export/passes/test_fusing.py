"""Which layers the export fuses, which it leaves, and that the fused graph is verified."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.export.passes.fusing import MAX_FUSED_WIDTH
from highwaynet.export.release import building
from highwaynet.model import Highway
from highwaynet.model.layers import ACTIVATIONS
from tests.support import zoo
from tests.support.bundles import with_fused_weights
from tests.support.zoo import FEATURES, WIDTH, Apply, Layer, square

SOURCE_KINDS = ["file", pytest.param("module", marks=pytest.mark.slow)]


def exported(module, shape, folder, source_kind="file"):
    return zoo.export_as(source_kind, module, shape, folder)


def stacks_of(result):
    """The layers, the maps and the activation of each HighwayStack node."""
    graph = onnx.load(result.path / "fused.onnx").graph
    shapes = {weight.name: weight.dims for weight in graph.initializer}
    nodes = [node for node in graph.node if node.op_type == "HighwayStack"]
    return [
        (shapes[node.input[1]][0], shapes[node.input[1]][2], node.attribute[0].s.decode())
        for node in nodes
    ]


def operators_of(result):
    return {node.op_type for node in onnx.load(result.path / "fused.onnx").graph.node}


def assert_answers_as_float64(module, shape, result):
    model = load(result.path, device="cpu")
    assert (model.fused, model.warnings) == (result.report.fused, ())
    assert not [warning for warning in result.report.warnings if "fused" in warning]
    for count in (1, 70):
        rows = zoo.rows_for(shape, count, seed=count)
        logits, gates = zoo.truth(module, rows)
        answer = model.predict(rows, gates="full")
        np.testing.assert_allclose(answer.logits, logits, rtol=0, atol=2e-5)
        if gates:  # Only the zoo's layers state theirs.
            np.testing.assert_allclose(np.hstack(answer.gates), np.hstack(gates), rtol=0, atol=2e-5)
            means = np.stack([gate.mean(1) for gate in gates], 1)
            np.testing.assert_allclose(model.predict(rows).gate_means, means, rtol=0, atol=2e-5)


@pytest.mark.parametrize("source_kind", SOURCE_KINDS)
def test_every_activation_with_either_carry(source_kind, tmp_path):
    """The old exporter writes GELU and SiLU as several nodes each."""
    kinds = [
        (activation, carry) for activation in ACTIVATIONS for carry in ("coupled", "independent")
    ]
    module = zoo.seeded(
        lambda: zoo.dense(*(Highway(WIDTH, activation=a, carry=c, gate_bias=0) for a, c in kinds))
    )
    result = exported(module, (FEATURES,), tmp_path, source_kind)
    assert stacks_of(result) == [
        (1, 2 if carry == "coupled" else 3, activation) for activation, carry in kinds
    ]
    assert_answers_as_float64(module, (FEATURES,), result)


class Normalised(Layer):
    """Its maps are several affine steps each, and one has no bias."""

    def __init__(self):
        super().__init__()
        self.a = nn.Sequential(
            nn.Linear(WIDTH, 2, bias=False), nn.Linear(2, WIDTH), nn.BatchNorm1d(WIDTH)
        )
        self.a[2].running_mean.normal_()

    def forward(self, x):
        t = self.seen(torch.sigmoid((self.b(x) - x) / 2 - 1))
        return t * self.a(x).relu() + (1 - t) * x


class Sliced(Layer):
    """One map by hand, with an expanded bias, and cut in two by slices."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(WIDTH, 2 * WIDTH), None

    def forward(self, x):
        both = x @ self.a.weight.t() + self.a.bias.expand(x.size(0), -1)
        t, z = self.seen(both[:, :WIDTH].sigmoid()), both[:, WIDTH:]
        return t * torch.max(z, torch.zeros_like(z)) + (1 - t) * x


class FlatGate(Layer):
    """Only its gate is computed with the positions folded into the batch axis."""

    def forward(self, x):
        t = self.seen(self.b(x.reshape(-1, WIDTH)).sigmoid().view_as(x), (1,))
        return t * self.a(x).relu() + (1 - t) * x


@pytest.mark.parametrize("source_kind", SOURCE_KINDS)
def test_layers_of_one_kind_make_one_node_however_each_is_written(source_kind, tmp_path):
    layers = (
        Sliced(),
        zoo.CarryPolarity(),
        zoo.GateComputedTwice(),
        Normalised(),
        Layer(blend="lerp"),
    )
    module = zoo.seeded(lambda: zoo.dense(*layers[:2], nn.Dropout(), *layers[2:]))
    result = exported(module, (FEATURES,), tmp_path, source_kind)
    assert stacks_of(result) == [(5, 2, "relu")]
    assert operators_of(result) == {"Gemm", "Relu", "HighwayStack", "Reshape", "Softmax"}
    assert_answers_as_float64(module, (FEATURES,), result)


@pytest.mark.parametrize("kind", [Layer, zoo.TimeDistributed, FlatGate])
def test_layers_over_positions_make_one_node(kind, tmp_path):
    module = zoo.seeded(lambda: zoo.over_time(kind(), kind(), kind()))
    result = exported(module, (4, FEATURES), tmp_path)
    assert stacks_of(result) == [(3, 2, "relu")]
    assert "Sigmoid" not in operators_of(result)
    assert_answers_as_float64(module, (4, FEATURES), result)


def test_a_stack_ends_where_something_else_reads_it(tmp_path):
    skip = Apply(lambda x, a, b, c: c(y := b(a(x))) + y, Layer(), Layer(), Layer())
    side_by_side = Apply(lambda x, a, b: a(x) + b(x), Layer(), Layer())
    module = zoo.seeded(lambda: zoo.dense(skip, side_by_side))
    result = exported(module, (FEATURES,), tmp_path)
    assert [layers for layers, _, _ in stacks_of(result)] == [2, 1, 1, 1]
    assert_answers_as_float64(module, (FEATURES,), result)


class Custom(Layer):
    def __init__(self, h=lambda x, f: f(x).relu(), z=lambda x, f: f(x), after=lambda y, t: y):
        super().__init__()
        self.h, self.z, self.after = h, z, after

    def forward(self, x):
        t = self.seen(self.z(x, self.b).sigmoid(), (1,))
        return self.after(t * self.h(x, self.a) + (1 - t) * x, t)


@pytest.mark.slow
def test_what_only_resembles_a_dense_layer_is_left_with_its_reason(tmp_path):
    torch.manual_seed(0)
    by_position = torch.randn(WIDTH, WIDTH)
    left = [
        (Custom(h=lambda x, f: f(x).clamp(0, 1e6)), "its H is not"),
        (Custom(h=lambda x, f: nn.functional.leaky_relu(f(x), 1e-4)), "its H is not"),
        (Custom(h=lambda x, f: nn.functional.elu(f(x), 1.01)), "its H is not"),
        (Custom(h=lambda x, f: nn.functional.gelu(f(x), approximate="tanh")), "its H is not"),
        (Custom(h=lambda x, f: f(f(x).relu()).relu()), "its H is not"),
        (Custom(h=lambda x, f: f(x).relu() * by_position[0]), "its H is not"),
        (Custom(h=lambda x, f: f(x).flip(1).relu()), "its H is not"),
        (Custom(z=lambda x, f: f(x) + by_position), "through its Add node"),
        (Custom(z=lambda x, f: f(x) * x), "through its Mul node"),
        (
            Custom(z=lambda x, f: f(nn.functional.layer_norm(x, [WIDTH]))),
            "through its LayerNormalization node",
        ),
        (Custom(h=lambda x, f: f(x.transpose(1, 2)).relu()), "transposes"),
        (Custom(after=lambda y, t: y.tanh() + t), "read its inner tensors"),
    ]
    module = zoo.seeded(lambda: zoo.over_time(Custom(), *(layer for layer, _ in left), Custom()))
    result = exported(module, (WIDTH, FEATURES), tmp_path)
    first, *reasons, last = (layer.why_unfused for layer in result.report.layers)
    assert (first, last, result.report.fused) == (None, None, 2)
    for reason, (_, words) in zip(reasons, left, strict=True):
        assert words in reason
    assert_answers_as_float64(module, (WIDTH, FEATURES), result)


@pytest.mark.slow
def test_wide_layers_are_left_to_onnxruntime(tmp_path):
    def build(widths):
        parts = [
            [nn.Linear(WIDTH, width), Layer(width), nn.Linear(width, WIDTH)] for width in widths
        ]
        return zoo.dense(*(layer for part in parts for layer in part))

    module = zoo.seeded(lambda: build([1, MAX_FUSED_WIDTH + 1, MAX_FUSED_WIDTH]))
    result = exported(module, (FEATURES,), tmp_path)
    assert [layer.why_unfused is None for layer in result.report.layers] == [True, False, True]
    assert_answers_as_float64(module, (FEATURES,), result)

    result = exported(zoo.seeded(lambda: build([MAX_FUSED_WIDTH + 1])), (FEATURES,), tmp_path)
    assert not (result.path / "fused.onnx").exists()
    assert (load(result.path).fused, load(result.path).warnings) == (0, ())


def test_names_that_the_fused_graph_needs_are_given_up(tmp_path):
    module = zoo.seeded(lambda: zoo.dense(Layer(), Layer()))
    file = zoo.save_with_old_exporter(module, (FEATURES,), tmp_path / "m.onnx")
    model = onnx.load(file)
    names = {model.graph.node[0].output[0]: "with_gates", model.graph.node[1].output[0]: "gates"}
    for node in model.graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    onnx.save(model, file)
    result = export(file, out=tmp_path / "m", data=zoo.rows_for((FEATURES,)))
    assert result.report.fused == 2
    assert_answers_as_float64(module, (FEATURES,), result)


def test_each_fused_layer_is_held_to_the_portable_ones_tolerance(net):
    report = verify(net.path, source=net.module, data=zoo.rows_for((2, 3)))
    assert (report.passed, report.fused) == (True, 3)
    for checks in (*(layer.checks for layer in report.layers), report.outputs):
        by_name = {check.quantity: check for check in checks}
        assert all(f"{name} in fused.onnx" in by_name for name in by_name if "fused" not in name)
    assert by_name["gates in fused.onnx"].tolerance == by_name["gates"].tolerance


@pytest.mark.parametrize(("part", "quantity"), [(0, "H"), (1, "gate pre-activation")])
def test_one_wrong_bias_in_the_fused_weights_is_named(part, quantity, net, tmp_path):
    def nudge(weights):
        weights[1, -1, part, 4] += 0.01
        return weights

    bundle = with_fused_weights(net.path, tmp_path / "m", nudge)
    report = verify(bundle, source=net.module, data=zoo.rows_for((2, 3)))
    assert [layer.passed for layer in report.layers] == [True, False, True]
    assert f"{quantity} in fused.onnx is off by 0.01 at unit 4" in report.faults()[0]


@pytest.mark.parametrize("fault", ["wrong weights", "an exception"])
def test_a_fault_in_fusing_costs_only_the_fused_graph(fault, tmp_path, monkeypatch):
    def faulty(*arguments):
        [stack], reasons = find_stacks(*arguments)
        if fault == "an exception":
            raise KeyError("unforeseen")
        layers = [replace(layer, activation="tanh") for layer in stack.layers]
        return [replace(stack, layers=layers)], reasons

    find_stacks = building.find_stacks
    monkeypatch.setattr(building, "find_stacks", faulty)
    result = exported(zoo.seeded(lambda: zoo.dense(Layer(), square())), (FEATURES,), tmp_path)
    assert (result.report.passed, result.report.fused) == (True, 0)
    assert "fused.onnx was left out" in result.report.warnings[-1]
    assert not (result.path / "fused.onnx").exists()
    assert load(result.path).warnings == ()


@pytest.mark.slow
def test_a_large_model_whose_layers_are_little_of_its_work_is_not_stored_twice(tmp_path):
    def build():
        wide = nn.Sequential(
            nn.Linear(4, 600), nn.ReLU(), nn.Linear(600, 600), nn.ReLU(), nn.Linear(600, 4)
        )
        return nn.Sequential(wide, Highway(4), nn.Flatten(), nn.Linear(4 * 60, 3))

    result = export(zoo.seeded(build), out=tmp_path / "m", data=zoo.rows_for((60, 4), 4))
    assert "fusing gains nothing" in result.report.layers[0].why_unfused
    assert not (result.path / "fused.onnx").exists()


def is_folded(mean, operation, folder):
    """Checks a scaled model's answers, and returns whether its fused graph lacks the scaling."""
    spreads = torch.linspace(1, 3, FEATURES)
    scaling = Apply(lambda x: operation(x - mean, spreads))
    module = zoo.seeded(lambda: nn.Sequential(scaling, zoo.dense(Layer())))
    rows = zoo.rows_for((FEATURES,)) + np.float32(mean)
    file = zoo.save_with_old_exporter(module, (FEATURES,), folder / "m.onnx")
    result = export(file, out=folder / "m", data=rows)
    model = load(result.path)
    assert model.fused == 1
    logits, _ = zoo.truth(module, rows)
    np.testing.assert_allclose(model.predict(rows).logits, logits, rtol=0, atol=2e-5)
    return operators_of(result).isdisjoint({"Sub", "Mul", "Div"})


@pytest.mark.parametrize("operation", [torch.mul, torch.div])
def test_a_scaling_is_folded_into_the_next_layer(operation, tmp_path):
    assert is_folded(0.5, operation, tmp_path)


def test_a_mean_that_would_cost_digits_is_still_subtracted_first(tmp_path):
    assert not is_folded(8, torch.mul, tmp_path)


def test_a_folded_scaling_that_fails_verification_does_not_lose_the_fusing(tmp_path, monkeypatch):
    monkeypatch.setattr("highwaynet.export.passes.scaling.MAX_GROWTH", 1e9)
    assert not is_folded(2000, torch.mul, tmp_path)
