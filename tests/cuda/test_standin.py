"""The CUDA path's placement and control flow. Nothing here says anything of a GPU's numbers or speed."""

import json
import sys
from pathlib import Path

import pytest
import torch

from highwaynet.export import export
from highwaynet.model import train
from tests import zoo
from tests.conftest import FIXTURES
from tests.processes import highway

COUNT_CALLS = [sys.executable, Path(__file__).with_name("count_calls.py")]
PLACE = """
import pathlib, sys
from highwaynet.bundle import sessions, store
sessions.CudaSession(store.read_bundle(pathlib.Path(sys.argv[1])), 4, 0, capture=True)
"""
TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def calls(bundle, env):
    result = highway(bundle, command=COUNT_CALLS, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def exported(folder, *body):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer(), *body))
    file = zoo.save_with_old_exporter(module, (zoo.FEATURES,), folder / "m.onnx")
    return export(file, out=folder / "m", data=zoo.rows_for((zoo.FEATURES,))).path


def test_100_layers_run_on_cuda_with_one_replay_a_batch(standin, tmp_path):
    trained = train("digits", out=tmp_path / "m.safetensors", depth=100, width=4, epochs=1, batch_size=2000)
    report = calls(export(trained.path, out=tmp_path / "m").path, standin)
    assert report["providers"] == ["CUDAExecutionProvider"]
    assert (report["cuda_graphs"], report["warnings"]) == (True, [])
    assert report["load"]["graph_captures"] == len([1, 2, 4, 8, 16, 32, 64, 128, 256])
    assert report["load"]["kernel_launches"] > 0
    assert report["load"]["gemm_math_mode"] != TF32_MATH
    for batch in report["batches"]:
        assert (batch["graph_replays"], batch["kernel_launches"], batch["graph_captures"]) == (1, 0, 0)
        assert batch["copies"] == 1 + batch["outputs"]
        assert not any(batch["rows"])


@pytest.mark.parametrize("fixture", ["format-1-conv", "format-1-table"])
def test_convolutions_and_tables_are_placed_on_cuda(fixture, standin):
    """Only placed, since the stand-in has no cuDNN to run a convolution with."""
    result = highway(FIXTURES / fixture / "bundle", command=[sys.executable, "-c", PLACE], env=standin)
    assert result.returncode == 0, result.stderr


def test_serve_refuses_a_device_that_computes_nothing(standin, net):
    result = highway("serve", net.path, "--port", 0, env=standin)
    assert result.returncode == 1
    assert "on cuda:0 failed its probe" in result.stderr


def test_where_capture_fails_it_stays_on_cuda_and_says_so(standin, net):
    report = calls(net.path, standin | {"STANDIN_REFUSES_CAPTURE": "1"})
    assert (report["providers"], report["cuda_graphs"]) == (["CUDAExecutionProvider"], False)
    assert "uncaptured" in report["warnings"][0]
    assert all(batch["kernel_launches"] and not batch["graph_replays"] for batch in report["batches"])


def test_shape_nodes_may_stay_on_the_cpu(standin, tmp_path):
    reshape = zoo.Apply(lambda x: x.view(x.size(0) * 2, -1).relu().view(x.size(0), -1))
    assert calls(exported(tmp_path, reshape), standin)["providers"] == ["CPUExecutionProvider", "CUDAExecutionProvider"]


def test_a_floating_point_node_on_the_cpu_is_refused(standin, tmp_path):
    result = highway("verify", exported(tmp_path, zoo.Apply(torch.nn.functional.celu)), env=standin)
    assert result.returncode == 1
    assert "on the CPU, starting with Celu" in result.stdout


def test_a_gpu_that_is_not_there_or_lacks_a_library_is_named(standin, net, tmp_path):
    assert "CUDA sees 1 GPU" in highway("verify", net.path, "--device", "cuda:1", env=standin).stderr
    (tmp_path / "libcuda.so.1").symlink_to(Path(standin["LD_LIBRARY_PATH"], "libcuda.so.1"))
    error = highway("verify", net.path, "--device", "cuda", env={"LD_LIBRARY_PATH": str(tmp_path)}).stderr
    if "cannot use cuda" not in error or "CUDA says" in error:
        pytest.skip("this machine has CUDA's libraries on its own path")
    assert "`cuda` extra" in error


def test_with_no_gpu_cuda_is_refused_and_auto_says_why(net):
    refused = highway("serve", net.path, "--device", "cuda", "--port", 0, env=NO_GPU)
    assert refused.returncode == 2
    cause = refused.stderr.partition("cannot use cuda: ")[2].partition(". To run without a GPU, pass --device cpu")[0]
    assert "; " in cause, "a cause, and its mend"
    assert f"Running on cpu: {cause}" in highway("verify", net.path, env=NO_GPU).stderr
