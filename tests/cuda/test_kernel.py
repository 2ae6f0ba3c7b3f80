"""The CUDA kernel with no GPU: compiled by NVRTC, and run on host threads by the CUDA provider.

This shows its arithmetic, its indexing and its barriers. It shows nothing of a GPU's own arithmetic
or speed.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from highwaynet.bundle.runtime.devices import CHIPS
from highwaynet.export.passes.fusing import MAX_FUSED_WIDTH
from tests.support import stacks, zoo
from tests.support.processes import environment, highway, serving
from tests.support.tools import NATIVE

pytestmark = pytest.mark.native

ALL_CHIPS = sorted({chip for chips in CHIPS.values() for chip in chips})
SHAPES = [(1, 2), (7, 3), (33, 2), (50, 2), (85, 3), (129, 2), (MAX_FUSED_WIDTH, 3)]
LOAD_FUSED = [sys.executable, Path(__file__).with_name("load_fused.py")]


def on_cuda(path, standin, **settings):
    return serving(path, env=standin, device="cuda", max_batch=12, **settings)


def assert_right_answers(server, module):
    """Sizes go up and down, and each batch has other rows, so that a stale buffer would show."""
    for count in (1, 12, 3, 5, 1):
        rows = zoo.rows_for((zoo.FEATURES,), count, seed=count)
        logits, gates = zoo.truth(module, rows)
        predictions = server.predict(rows, gates="full").json()["predictions"]
        for name, expected in (
            ("probabilities", special.softmax(logits, 1)),
            ("gates", np.swapaxes(gates, 0, 1)),
            ("gate_means", np.mean(gates, 2).T),
        ):
            np.testing.assert_allclose([each[name] for each in predictions], expected, atol=1e-6)


@pytest.mark.parametrize("chip", ALL_CHIPS)
def test_it_compiles_for_each_chip_and_spills_no_register(chip):
    from highwaynet.bundle.runtime.native.cuda_kernel import compile_kernels

    for width, maps, activation in (
        (50, 2, 1),
        (MAX_FUSED_WIDTH, 3, chip % len(stacks.ACTIVATIONS)),
    ):
        cubin = compile_kernels(width, maps, activation, chip)
        assert cubin.code.startswith(b"\x7fELF")
        assert cubin.row_kernel in cubin.code and cubin.tile_kernel in cubin.code
        assert re.findall(r"for '(\w+)'", cubin.log) == [f"sm_{chip}"] * 2
        spills = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill", cubin.log)
        assert spills == [("0", "0")] * 2
        assert "warning" not in cubin.log


def test_it_gives_float64s_numbers_on_host_threads(standin):
    """On the stand-in, up to 4 rows have a block each, and more go 8 to a block."""
    with stacks.in_process(
        [sys.executable, "-m", "tests.cuda.run_kernel"], environment() | standin
    ) as kernel:
        for (width, maps), activation in zip(SHAPES, stacks.ACTIVATIONS, strict=True):
            for rows in (1, 4, 5, 8, 9, 19):
                stacks.check_kernel(kernel, rows, rows, width, 3, maps, activation)


def test_a_server_captures_it_passes_the_probe_and_answers_rightly(model, standin):
    module, path = model
    with on_cuda(path, standin) as server:
        details = server.get("/v1/models/m").json()
        expected = {"device": "cuda:0", "fused": 2, "cuda_graphs": True, "warnings": []}
        assert {key: details[key] for key in expected} == expected
        assert_right_answers(server, module)
        assert "onnxruntime" not in server.log, "the provider's own warning looks like a failure"


def test_it_runs_fused_where_capture_fails(model, standin):
    module, path = model
    with on_cuda(path, standin | {"STANDIN_REFUSES_CAPTURE": "1"}) as server:
        details = server.get("/v1/models/m").json()
        assert (details["fused"], details["cuda_graphs"]) == (2, False)
        assert_right_answers(server, module)


def test_no_graph_is_captured_before_a_larger_one(model, standin):
    module, path = model
    with on_cuda(path, standin | {"STANDIN_CAPTURE_SPOILS": "smaller"}) as server:
        assert server.get("/v1/models/m").json()["warnings"] == []
        assert_right_answers(server, module)


def engine_on_cuda(path, env, *seconds):
    result = highway(path, *seconds, command=LOAD_FUSED, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_graphs_that_fail_the_probe_give_way_to_uncaptured_runs(model, standin):
    module, path = model
    with on_cuda(path, standin | {"STANDIN_CAPTURE_SPOILS": "all"}) as server:
        details = server.get("/v1/models/m").json()
        assert (details["fused"], details["cuda_graphs"]) == (2, False)
        [warning] = details["warnings"]
        assert warning.startswith("runs on CUDA uncaptured")
        assert "fused.onnx on cuda:0 failed its probe at batch size 2" in warning
        assert_right_answers(server, module)


def test_with_cuda_graphs_off_nothing_is_captured(model, standin):
    module, path = model
    with on_cuda(path, standin | {"STANDIN_REFUSES_CAPTURE": "1"}, cuda_graphs="off") as server:
        details = server.get("/v1/models/m").json()
        assert (details["cuda_graphs"], details["warnings"]) == (False, [])
        assert_right_answers(server, module)


def test_a_planted_fault_fails_the_probe_and_the_portable_graph_takes_over(
    model, standin, tmp_path
):
    source = (NATIVE / "stack.cu").read_text()
    (tmp_path / "stack.cu").write_text(
        source.replace("total / WIDTH", "total / (WIDTH + (ROWS > 1))")
    )
    shutil.copy(NATIVE / "stack.h", tmp_path)
    faulty = {"STANDIN_KERNEL_SOURCE": str(tmp_path), "STANDIN_KERNEL_CACHE": str(tmp_path)}
    fused, device, warnings = engine_on_cuda(model[1], standin | faulty)
    assert (fused, device) == (0, "cuda:0")
    assert "fused.onnx on cuda:0 failed its probe at batch size 8: gate_means is off" in warnings[0]


@pytest.mark.parametrize(("seconds", "layers"), [((0.5, 0.9), 2), ((1.2, 0.5), 0), ((0.5, 1.2), 0)])
def test_wide_layers_run_fused_only_if_that_is_no_slower(seconds, layers, model, standin):
    fused, _, warnings = engine_on_cuda(model[1], standin, *seconds)
    assert fused == layers
    assert ["timed as faster" in warning for warning in warnings] == ([] if layers else [True])


def test_without_the_binding_it_stays_on_cuda_unfused(model, standin, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['cuda.bindings'] = None")
    fused, device, warnings = engine_on_cuda(model[1], standin | {"PYTHONPATH": str(tmp_path)})
    assert (fused, device) == (0, "cuda:0")
    assert "install highwaynet's `cuda` extra" in warnings[0]
