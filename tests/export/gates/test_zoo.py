"""Every form of highway layer, as a module and as an ONNX file, against the T that it states."""

import copy
import json
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export, verify
from tests.support import zoo
from tests.support.marks import slow_unless

# The others repeat these in kind, so their slower export from a module is left to the slow tests.
FAST_AS_MODULES = ("every blend", "every polarity", "conv1d", "sequence")
CASES = [(name, "file") for name in zoo.ZOO] + [
    slow_unless(name in FAST_AS_MODULES, name, "module") for name in zoo.ZOO
]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Returns a module of the zoo and its export, which is made once."""

    @cache
    def export_once(name, source_kind):
        build, shape = zoo.ZOO[name]
        module = zoo.seeded(build)
        return module, zoo.export_as(source_kind, module, shape, tmp_path_factory.mktemp("zoo"))

    return export_once


def probabilities_of(name, output):
    if name == "no stem, one logit":
        return probabilities_of("one sigmoid output", 1 / (1 + np.exp(-output[:, None])))
    if name == "one sigmoid output":
        return np.hstack([1 - output, output])
    return output if name == "shared weights" else torch.tensor(output).softmax(1).numpy()


@pytest.mark.parametrize(("name", "source_kind"), CASES)
def test_gates_match_float64_on_unseen_rows(name, source_kind, exported):
    module, result = exported(name, source_kind)
    assert result.report.source_compared == (source_kind == "module")
    warns = any("no source was compared" in warning for warning in result.report.warnings)
    assert warns == (source_kind == "file")
    model = load(result.path, device="cpu")
    assert model.fused == (0 if name.startswith("conv") else len(result.report.layers))
    for count in (1, 5, 300):
        rows = zoo.rows_for(zoo.ZOO[name][1], count, seed=count)
        output, gates = zoo.truth(module, rows)
        answer = model.predict(rows, gates="full")
        for actual, expected in zip(answer.gates, gates, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)
        means = np.stack([gate.mean(1) for gate in gates], 1)
        np.testing.assert_allclose(answer.gate_means, means, rtol=0, atol=2e-5)
        probabilities = probabilities_of(name, output)
        np.testing.assert_allclose(answer.probabilities, probabilities, rtol=0, atol=2e-5)


def test_each_look_alike_is_rejected_with_its_reason(exported):
    _, result = exported("look-alikes", "file")
    expected = [
        "gate of layer 0",
        "SiLU",
        "one side of a sum",
        "GLU",
        "neither",
        "broadcast",
        "GLU",
        "gate of layer 1",
    ]
    for verdict, words in zip(result.report.sigmoids, expected, strict=True):
        assert words in verdict.reason
        assert verdict.taken == words.startswith("gate of")


def test_the_manifest_tells_the_kinds_of_carry_apart(exported):
    _, result = exported("every polarity", "file")
    layers = json.loads((result.path / "manifest.json").read_text())["layers"]
    assert [layer["carry"] for layer in layers] == ["coupled", "coupled", "coupled", "independent"]
    assert [layer["offset"] for layer in layers] == [0, 6, 12, 18]
    assert "C" in [check.quantity for check in result.report.layers[3].checks]


def test_several_sigmoid_outputs_keep_their_own_probabilities(tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer(), end=[nn.Sigmoid()]))
    rows = zoo.rows_for((zoo.FEATURES,))
    file = zoo.save_with_old_exporter(module, rows.shape[1:], tmp_path / "m.onnx")
    answer = load(export(file, out=tmp_path / "m", data=rows).path).predict(rows)
    np.testing.assert_allclose(answer.probabilities, zoo.truth(module, rows)[0], atol=1e-6)


def registered_on(module):
    """Counts each part's hooks, weights and parts."""
    return [
        {name: len(items) for name, items in vars(part).items() if isinstance(items, dict)}
        for part in module.modules()
    ]


def test_the_callers_module_is_left_as_it_was(tmp_path):
    build, shape = zoo.ZOO["conv2d"]
    module = zoo.seeded(build).train()
    before = copy.deepcopy(module)
    rows = zoo.rows_for(shape)
    without_channel_axis = torch.tensor(rows[:, 0])
    result = export(module, out=tmp_path / "m", data=without_channel_axis)
    assert all(part.training for part in module.modules())
    assert registered_on(module) == registered_on(before)
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)

    logits, gates = zoo.truth(module.eval(), rows)
    answer = load(result.path).predict(rows, gates="full")
    np.testing.assert_allclose(answer.logits, logits, atol=1e-5)
    np.testing.assert_allclose(np.hstack(answer.gates), np.hstack(gates), rtol=0, atol=2e-5)


def test_the_file_is_standard_and_holds_no_local_path(net):
    content = (net.path / "model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["input"]
    assert [value.name for value in model.graph.output] == [
        "logits",
        "probabilities",
        "gate_means",
        "gates",
    ]
    assert {node.domain for node in model.graph.node} == {""}
    assert {path.name for path in net.path.iterdir()} == {
        "model.onnx",
        "fused.onnx",
        "manifest.json",
        "probe.npz",
        "verification.json",
    }
    for path in net.path.iterdir():
        assert b".py" not in path.read_bytes()
        assert str(net.path.parent).encode() not in path.read_bytes()


def test_a_bundle_verifies_against_its_source_and_exports_again(net, other_net, tmp_path):
    rows = zoo.rows_for((2, 3))
    assert verify(net.path, source=net.module, data=rows).passed
    assert verify(net.path, source=other_net.module, data=rows).first_bad_layer == 0
    again = export(net.path / "model.onnx", out=tmp_path / "again", data=rows)
    np.testing.assert_array_equal(
        load(again.path).predict(rows).gate_means, load(net.path).predict(rows).gate_means
    )


@pytest.mark.parametrize("count", [1, 3, 40])
def test_the_probe_holds_no_real_row(count, tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer()))
    rows = zoo.rows_for((zoo.FEATURES,), count)
    file = zoo.save_with_old_exporter(module, rows.shape[1:], tmp_path / "m.onnx")
    result = export(file, out=tmp_path / "m", data=rows)
    with np.load(result.path / "probe.npz") as probe:
        assert np.abs(probe["input"][:, None] - rows).max(2).min() > 0.01


@pytest.mark.parametrize("opset", [11, 20])
def test_a_file_with_a_fixed_batch_size_or_an_old_opset_is_taken(opset, tmp_path):
    module, rows = zoo.seeded(lambda: zoo.dense(zoo.Layer())), zoo.rows_for((zoo.FEATURES,))
    file = zoo.save_with_old_exporter(
        module, rows.shape[1:], tmp_path / "m.onnx", dynamic=False, opset=opset
    )
    answer = load(export(file, out=tmp_path / "m", data=rows).path).predict(rows)
    np.testing.assert_allclose(answer.logits, zoo.truth(module, rows)[0], atol=1e-5)


ACTIVATIONS = [torch.relu, torch.tanh, nn.GELU(), nn.Identity()]
FORMS = st.tuples(st.sampled_from(list(zoo.BLENDS)), st.sampled_from(ACTIVATIONS))


@pytest.mark.parametrize("examples", [5, pytest.param(15, marks=pytest.mark.slow)])
def test_a_correct_export_raises_no_alarm(examples, tmp_path):
    @settings(max_examples=examples)
    @given(
        width=st.sampled_from([1, 2, 7, 64, 300]),
        forms=st.lists(FORMS, min_size=1, max_size=6),
        weight_gain=st.sampled_from([0.1, 1, 4]),
        gate_bias=st.sampled_from([-12, -2, 0, 6]),
        data_scale=st.sampled_from([0.001, 1, 255]),
        seed=st.integers(0, 100),
    )
    def check(width, forms, weight_gain, gate_bias, data_scale, seed):
        def build():
            layers = (zoo.Layer(width, *form) for form in forms)
            return nn.Sequential(nn.Linear(4, width), *layers, nn.Linear(width, 2))

        module = zoo.seeded(build, seed)
        with torch.no_grad():
            for layer in module[1:-1]:
                layer.a.weight *= weight_gain
                layer.b.weight *= weight_gain
                layer.b.bias += gate_bias
        file = zoo.save_with_old_exporter(module, (4,), tmp_path / "m.onnx")
        report = verify(file, source=module, data=zoo.rows_for((4,), seed=seed) * data_scale)
        assert report.faults() == []
        assert len(report.layers) == len(forms)

    check()
