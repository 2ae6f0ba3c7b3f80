"""Planted faults fail and name their layer. Correct rewrites pass."""

import numpy as np
import onnx
import onnxslim
import pytest
import torch

from highwaynet.export import VerificationError, export, verify
from highwaynet.export.release import building
from highwaynet.export.sources.onnx_files import OnnxFile
from tests.support import zoo
from tests.support.marks import slow_unless
from tests.support.mutations import FAULTS, SHUT_UNIT, blueprints, write_graph

DEPTH = 5
ROWS = zoo.rows_for((zoo.FEATURES,))


@pytest.fixture(scope="module")
def source():
    module = zoo.seeded(lambda: zoo.dense(*(zoo.Layer() for _ in range(DEPTH))))
    with torch.no_grad():
        for layer in module[2:-1]:
            layer.b.bias[SHUT_UNIT] = -30
            layer.a.bias[1] = 0.5
    return module


@pytest.fixture
def parts(source):
    stem, head = ([p.detach().numpy().copy() for p in source[n].parameters()] for n in (0, -1))
    return stem, blueprints((layer.a, layer.b) for layer in source[2:-1]), head


@pytest.fixture
def check(source, parts, tmp_path):
    return lambda **options: verify(
        write_graph(tmp_path / "m.onnx", *parts, **options), source=source, data=ROWS
    )


def bad_layers(report):
    return [layer.index for layer in report.layers if not layer.passed]


def faults_and_places():
    """Each fault is quick at one place, and a dropped layer, whose place matters most, at all."""
    places = [0, 2, DEPTH - 1]
    for index, fault in enumerate(FAULTS):
        for at in places:
            yield slow_unless(at == places[index % 3] or fault == "dropped layer", fault, at)


@pytest.mark.parametrize(("fault", "at"), list(faults_and_places()))
def test_a_fault_fails_its_layer_and_no_other(fault, at, parts, check):
    FAULTS[fault](parts[1], at)
    report = check()
    expected = [at]
    if fault == "exchanged layers":
        expected = [at, at + 1] if at + 1 < DEPTH else [at - 1, at]
    assert not report.passed
    assert bad_layers(report) == expected
    assert report.first_bad_layer == expected[0]
    # Nothing marks where a dropped last layer ends.
    if not (fault.startswith("dropped") and at == DEPTH - 1):
        assert any(c.error > c.tolerance and c.unit is not None for c in report.layers[at].checks)


def test_the_report_names_the_quantity_the_unit_and_the_error(parts, check):
    FAULTS["shut gate's bias off by 0.01"](parts[1], 3)
    report = check()
    [fault] = [check for check in report.layers[3].checks if not check.passed]
    assert (fault.quantity, fault.unit) == ("gate pre-activation", SHUT_UNIT)
    assert fault.error == pytest.approx(0.01, rel=0.02)
    assert all(check.passed for check in report.outputs), (
        "no check of the outputs could have seen it"
    )


def test_several_faults_are_all_reported(parts, check):
    for fault, at in (("HardSigmoid", 0), ("0.9999 for 1", 1), ("transposed weight", 3)):
        FAULTS[fault](parts[1], at)
    assert bad_layers(check()) == [0, 1, 3]


def test_a_file_with_no_sound_layer_fails_them_all(parts, check):
    for at in range(DEPTH):
        FAULTS["HardSigmoid"](parts[1], at)
    report = check()
    assert all(layer.problem and not layer.checks[0].passed for layer in report.layers)


@pytest.mark.parametrize("place", ["the stem", "the head", "the wiring into layer 2"])
def test_a_fault_outside_the_layers_fails_there_and_blames_no_layer(place, parts, check):
    if "wiring" not in place:
        parts[0 if place == "the stem" else 2][1][1] += 0.01
    report = check(between=2 if "wiring" in place else None)
    assert not report.passed
    assert [check.quantity for check in report.wiring if not check.passed] == [place]
    assert report.first_bad_layer is None


def test_a_layer_too_many_fails(parts, check):
    parts[1].append(parts[1][0])
    report = check()
    assert "a highway layer that the source lacks" in report.problems[0]
    assert bad_layers(report) == []


def test_a_dropped_softmax_fails(source, parts, tmp_path):
    with_softmax = torch.nn.Sequential(source, torch.nn.Softmax(1))
    report = verify(write_graph(tmp_path / "m.onnx", *parts), source=with_softmax, data=ROWS)
    assert report.faults()[0].startswith("end to end: output")


def test_other_names_and_an_equivalent_blend_pass(parts, check):
    assert check().passed
    for layer in parts[1]:
        layer.blend = "difference"
    assert check().passed


def test_shut_gates_are_warned_of_and_driven_open(check):
    report = check()
    assert f"never opened {DEPTH} of {DEPTH * zoo.WIDTH} gates" in report.warnings[0]
    assert report.batch_sizes[0] == 1
    for layer in report.layers:
        assert layer.real_gate_range[1] < 0.99
        assert layer.driven_gate_range[0] < 0.001 and layer.driven_gate_range[1] > 0.999


@pytest.mark.filterwarnings("ignore:::onnxslim")
@pytest.mark.parametrize(
    "name", [slow_unless(index % 3 == 0, name) for index, name in enumerate(zoo.ZOO)]
)
def test_onnxslims_output_passes(name, tmp_path):
    build, shape = zoo.ZOO[name]
    module = zoo.seeded(build)
    file = zoo.save_with_old_exporter(module, shape, tmp_path / "m.onnx")
    onnx.save(onnxslim.slim(onnx.load(file)), file)
    assert verify(file, source=module, data=zoo.rows_for(shape)).faults() == []


@pytest.mark.parametrize("fault", ["one gate bias off by 0.01", "HardSigmoid"])
def test_a_faulty_exporter_gets_no_bundle_written(fault, source, parts, tmp_path, monkeypatch):
    FAULTS[fault](parts[1], 1)
    file = OnnxFile(write_graph(tmp_path / "m.onnx", *parts))
    monkeypatch.setattr(
        building,
        "convert_module",
        lambda program, inputs: (file.runnable_graph(inputs.rows), inputs),
    )
    with pytest.raises(VerificationError, match="layer 1") as raised:
        export(source, out=tmp_path / "models" / "m", data=np.array(ROWS))
    assert raised.value.report.first_bad_layer == 1
    assert not (tmp_path / "models").exists()
