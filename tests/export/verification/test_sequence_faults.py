"""Faults that are planted in sequence models fail, and name their layer."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from highwaynet.export import export, verify
from tests.support.marks import slow_unless
from tests.support.sequence_zoo import ZOO, save_with_old_exporter

AXES = {
    "bag": {"ids": [1]},
    "packed": {"ids": [1]},
    "two-texts": {"context": [1], "question": [1]},
    "table": {},
}


def report_on(name, change, folder):
    case = ZOO[name]
    with torch.no_grad():
        change(faulty := case.module())
    file = save_with_old_exporter(faulty, case.data(), folder / "m.onnx", AXES[name])
    return verify(file, source=case.module(), data=case.data(), **case.options | {"max_length": 16})


def failures(report):
    return [
        (layer.index, check.quantity)
        for layer in report.layers
        for check in layer.checks
        if not check.passed
    ]


@pytest.mark.parametrize("name", [slow_unless(name == "two-texts", name) for name in AXES])
def test_a_sound_file_passes(name, tmp_path):
    assert report_on(name, lambda module: None, tmp_path).faults() == []


@pytest.mark.parametrize(
    ("name", "weight", "layer", "quantity"),
    [
        ("bag", "on_words.1.t.bias", 1, "gate pre-activation"),
        pytest.param("two-texts", "after.h.bias", 2, "H", marks=pytest.mark.slow),
        pytest.param("packed", "before.h.bias", 0, "H", marks=pytest.mark.slow),
        ("packed", "after.t.bias", 1, "gate pre-activation"),
        ("table", "entry.p.bias", 0, "P(x)"),
        pytest.param("table", "entry.h.bias", 0, "H", marks=pytest.mark.slow),
    ],
)
def test_a_fault_in_a_layer_is_located(name, weight, layer, quantity, tmp_path):
    report = report_on(name, lambda module: module.get_parameter(weight)[1].add_(0.01), tmp_path)
    assert failures(report)[0] == (layer, quantity)
    assert {index for index, _ in failures(report)} == {layer}
    assert all(check.passed for check in report.wiring)


@pytest.mark.slow
def test_a_fault_in_an_rnn_is_in_the_wiring_and_blames_no_layer(tmp_path):
    report = report_on("packed", lambda module: module.lstm.bias_hh_l1_reverse.add_(0.01), tmp_path)
    assert report.first_bad_layer is None
    assert report.faults()[0].startswith("the wiring into layer 1")


def test_a_fault_that_shows_only_at_another_length_is_found(tmp_path):
    def drop_the_end(module):
        module.forward = lambda ids: type(module).forward(module, ids[:, :12])

    report = report_on("bag", drop_the_end, tmp_path)
    assert "length 16" in report.faults()[0]


@pytest.mark.slow
def test_a_gate_mean_that_counts_padding_names_its_layers(tmp_path):
    case = ZOO["bag"]
    file = save_with_old_exporter(case.module(), case.data(), tmp_path / "m.onnx", AXES["bag"])
    path = export(file, out=tmp_path / "m", data=case.data(), pad_id=1, **case.options).path
    graph = onnx.load(path / "model.onnx")
    [test] = [
        node
        for node in graph.graph.node
        if node.op_type == "Equal" and node.name.startswith("highwaynet")
    ]
    [pad_id] = [weight for weight in graph.graph.initializer if weight.name == test.input[1]]
    pad_id.CopyFrom(numpy_helper.from_array(np.array(-5), pad_id.name))
    onnx.save(graph, tmp_path / "faulty.onnx")
    report = verify(
        tmp_path / "faulty.onnx", source=case.module(), data=case.data(), **case.options
    )
    assert failures(report) == [(layer, "T's mean over real positions") for layer in (0, 1)]
    failed = [check.quantity for check in report.outputs if not check.passed]
    assert failed == ["gate_means", "gates", "gate_positions"]
