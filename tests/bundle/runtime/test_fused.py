"""When the fused graph runs, and that otherwise the portable one does, with a warning."""

import ctypes
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from highwaynet.bundle import load
from highwaynet.bundle.runtime.native import library
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.conftest import FIXTURES
from tests.support import zoo
from tests.support.bundles import with_fused_graph, with_fused_weights
from tests.support.embedded import embedded
from tests.support.processes import eventually, running
from tests.support.tools import NATIVE

ROWS = zoo.rows_for((2, 3), 70)
# name: (the file, its text, the text with the fault, the first batch size that shows it)
FAULTS = {
    "sigmoid": ("vector_math.h", "0.166671145f", "(0.166671145f + 0.01f * FAULT)", 1),
    "three rows": (
        "unit_lanes.h",
        "sums[r][s] = bias",
        "sums[r][s] = r == 2 && FAULT ? splat(0) : bias",
        3,
    ),
    "no gates": (
        "unit_lanes.h",
        "(activation, COUPLED_MAPS,",
        "(FAULT ? ELU : activation, COUPLED_MAPS,",
        1,
    ),
    "full blocks": ("row_lanes.h", "/ (float)width", "/ (float)(width + FAULT)", "(16|32|64)"),
}
SCORER_FAULT = (
    "mahalanobis.h",
    "- sum_lanes(explained)",
    "- sum_lanes(explained) * (r && FAULT ? 0.9f : 1)",
    None,
)
UNBUILT = """
from highwaynet.bundle.runtime.native import library
from highwaynet.cli import main
library.find_spec = lambda name: None
main()
"""


def assert_portable_answers(model, net, words):
    assert model.fused == 0
    [warning] = model.warnings
    assert warning.startswith("runs unfused") and words in warning
    np.testing.assert_allclose(model.predict(ROWS).probabilities, net.expected(ROWS)[0], atol=1e-5)


def test_it_is_the_default_and_can_be_turned_off(net, tmp_path, monkeypatch):
    fused = load(net.path)
    monkeypatch.setenv("HIGHWAY_FUSED", "off")
    portable = load(net.path)
    assert (fused.fused, fused.warnings, portable.fused, portable.warnings) == (3, (), 0, ())
    for model in (fused, portable):
        np.testing.assert_allclose(
            np.stack(model.predict(ROWS, gates="full").gates, 1), net.expected(ROWS)[1], atol=1e-5
        )
    monkeypatch.setenv("HIGHWAY_FUSED", "no")
    with pytest.raises(InputError, match="HIGHWAY_FUSED is 'no': input should be 'auto' or 'off'"):
        load(net.path)
    with pytest.raises(InputError, match="HIGHWAY_FUSED"):
        export(net.module, out=tmp_path / "m", data=ROWS)


def test_a_format_1_bundle_runs_unfused_with_no_warning():
    model = load(FIXTURES / "format-1/bundle")
    assert (model.fused, model.warnings) == (0, ())


@pytest.fixture(scope="module")
def faulty_library(tmp_path_factory):
    """The operator with every fault planted. PLANTED_FAULT names the one that acts."""
    folder = shutil.copytree(NATIVE, tmp_path_factory.mktemp("faulty") / "native")
    for name, (file, text, faulty, _) in (FAULTS | {"scorer": SCORER_FAULT}).items():
        source = (folder / file).read_text()
        assert source.count(text) == 1
        (folder / file).write_text(
            source.replace(text, faulty.replace("FAULT", f'!strcmp(PLANTED, "{name}")'))
        )
    flags = ["-shared", "-fPIC", "-include", "stdlib.h", '-DPLANTED=getenv("PLANTED_FAULT")']
    subprocess.run(["cc", *flags, *folder.glob("*.c"), "-o", folder / "faulty.so"], check=True)
    (loaded := ctypes.CDLL(str(folder / "faulty.so"))).highway_cpu_kernel.restype = ctypes.c_char_p
    return loaded


@pytest.mark.parametrize("fault", FAULTS)
def test_the_probe_catches_a_planted_fault(fault, faulty_library, net, monkeypatch):
    monkeypatch.setattr(library, "load_library", lambda: faulty_library)
    monkeypatch.setenv("PLANTED_FAULT", "none")
    assert load(net.path).fused == 3
    monkeypatch.setenv("PLANTED_FAULT", fault)
    assert_portable_answers(load(net.path), net, "fused.onnx on cpu failed its probe")
    [problem] = verify(net.path).faults()
    assert re.match(
        f"fused.onnx on cpu failed its probe at batch size {FAULTS[fault][3]}:", problem
    )


def test_the_probe_catches_a_fault_in_the_check_for_unusual_rows(faulty_library, monkeypatch):
    monkeypatch.setattr(library, "load_library", lambda: faulty_library)
    bundle = FIXTURES / "format-2-statistics/bundle"
    monkeypatch.setenv("PLANTED_FAULT", "none")
    assert load(bundle).fused
    monkeypatch.setenv("PLANTED_FAULT", "scorer")
    model = load(bundle)
    assert model.fused == 0
    assert "unusual/score is off by" in model.warnings[0]


def test_verification_runs_the_kernel_layer_by_layer(faulty_library, net, monkeypatch):
    monkeypatch.setattr(library, "load_library", lambda: faulty_library)
    monkeypatch.setenv("PLANTED_FAULT", "sigmoid")
    for layer in verify(net.path, source=net.module, data=ROWS).layers:
        assert [check.quantity for check in layer.checks if not check.passed] == ["T in fused.onnx"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda weights: weights[:, :-1], "HighwayStack: the weights have shape [3, 6, 2, 6]"),
        (lambda weights: weights.ravel(), "HighwayStack: the weights have 1 axes"),
        (lambda weights: weights[:, 1:, :, 1:], "HighwayStack: the last axis of x has size 6"),
        (lambda weights: np.ones((3, 301, 2, 300), np.float32), "the weights have width 300"),
        (lambda weights: weights[:2], "failed its probe"),
        (lambda weights: weights[::-1], "failed its probe"),
    ],
)
def test_wrong_weights_are_an_error_and_the_portable_graph_runs(change, words, net, tmp_path):
    path = with_fused_weights(net.path, tmp_path / "m", change)
    assert_portable_answers(load(path), net, words)
    assert words in verify(path).faults()[0]
    assert not verify(path, source=net.module, data=ROWS).passed


def test_a_missing_damaged_or_unreadable_file_is_named(net, tmp_path, monkeypatch):
    bundle = net.copy_to(tmp_path / "net" / "1")
    (bundle / "fused.onnx").write_bytes((bundle / "fused.onnx").read_bytes()[:-1])
    assert_portable_answers(load(bundle), net, ": fused.onnx has been edited or damaged")
    with monkeypatch.context() as patch:
        patch.setenv("HIGHWAY_FUSED", "off")
        assert "fused.onnx has been edited or damaged" in verify(bundle).faults()[0]
    assert not verify(bundle, source=net.module, data=ROWS).passed
    (bundle / "fused.onnx").unlink()
    assert_portable_answers(load(bundle), net, ": fused.onnx cannot be read")
    assert_portable_answers(
        load(with_fused_graph(net.path, tmp_path / "m", b"not ONNX")), net, "fused.onnx cannot run"
    )


def test_an_export_with_no_kernel_still_writes_a_graph_that_others_can_run_fused(
    net, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("HIGHWAY_CPU_KERNEL", "none")
        result = export(net.path / "model.onnx", out=tmp_path / "m", data=ROWS)
        assert "fused.onnx was verified as standard operators" in result.report.warnings[-1]
        assert_portable_answers(load(result.path), net, "this processor runs no such kernel")
        assert verify(result.path).passed
    assert load(result.path).fused == 3


def test_a_server_says_which_graph_serves_and_why(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with_fused_weights(net.path, tmp_path / "faulty", lambda weights: weights * np.float32(1.01))
    with embedded(tmp_path) as server:
        sound, faulty = (server.get(f"/v1/models/{name}").json() for name in ("net", "faulty"))
        assert (sound["fused"], sound["warnings"]) == (3, [])
        assert (faulty["fused"], faulty["ready"]) == (0, True)
        [warning] = faulty["warnings"]
        assert "failed its probe" in warning and str(tmp_path) not in warning
        assert [event["model"] for event in server.events(warning)] == ["faulty"]
        reply = server.predict(ROWS, "/v1/models/faulty:predict", gates="full").json()
        gates = [prediction["gates"] for prediction in reply["predictions"]]
        np.testing.assert_allclose(gates, net.expected(ROWS)[1], atol=1e-5)
    with embedded(tmp_path, fused="off") as client:
        unfused = client.get("/v1/models/net").json()
    assert (unfused["fused"], unfused["warnings"]) == (0, [])


def test_a_server_with_no_operator_says_so_once(net, tmp_path):
    for name in ("a", "b"):
        net.copy_to(tmp_path / name / "1")
    with running("serve", tmp_path, command=[sys.executable, "-c", UNBUILT]) as server:
        net.copy_to(tmp_path / "a" / "2")
        eventually(lambda: server.get("/v1/models/a").json()["version"] == "2")
        for name in ("a", "b"):
            [warning] = server.get(f"/v1/models/{name}").json()["warnings"]
            assert "the fused operator was not built" in warning
        assert server.log.count("unfused") == 1
