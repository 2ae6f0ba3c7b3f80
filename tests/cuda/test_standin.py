"""The CUDA path's placement and control flow. This says nothing of a GPU's numbers or speed."""

import json
import sys

import pytest
import torch
from torch import nn

from highwaynet.export import export
from tests.conftest import FIXTURES
from tests.support import zoo
from tests.support.processes import highway
from tests.support.sequence_zoo import ZOO
from tests.support.taggers import TAGGERS

pytestmark = pytest.mark.native

COUNT_CALLS = [sys.executable, "-m", "tests.cuda.count_calls"]
CONVOLUTIONAL = FIXTURES / "format-1-conv/bundle"
TF32_MATH = 3  # CUBLAS_TF32_TENSOR_OP_MATH


@pytest.fixture(scope="module")
def standin(standin):
    return standin | {"STANDIN_SKIPS_KERNEL": "1"}


def calls(bundle, env, *max_sizes):
    result = highway(bundle, *max_sizes, command=COUNT_CALLS, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def assert_one_replay_a_batch(report):
    assert (report["cuda_graphs"], report["warnings"]) == (True, [])
    assert report["load"]["graph_captures"] == len([1, 4, 8, 16, 32, 64, 128, 256])
    for batch in report["batches"]:
        assert batch["graph_replays"] == 1
        assert batch["kernel_launches"] == batch["graph_captures"] == 0
        assert batch["copies"] == 1 + batch["outputs"]
        assert not any(batch["rows"])


def exported(folder, *body):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer(), *body))
    file = zoo.save_with_old_exporter(module, (zoo.FEATURES,), folder / "m.onnx")
    return export(file, out=folder / "m", data=zoo.rows_for((zoo.FEATURES,))).path


def test_100_layers_run_on_cuda_with_one_replay_a_batch(standin, tmp_path):
    module = zoo.seeded(lambda: zoo.dense(*(zoo.Layer() for _ in range(100))))
    file = zoo.save_with_old_exporter(module, (zoo.FEATURES,), tmp_path / "m.onnx")
    bundle = export(file, out=tmp_path / "m", data=zoo.rows_for((zoo.FEATURES,))).path
    portable, fused = calls(bundle, standin | {"HIGHWAY_FUSED": "off"}), calls(bundle, standin)
    for report in (portable, fused):
        assert report["providers"] == ["CUDAExecutionProvider"]
        assert report["load"]["gemm_math_mode"] != TF32_MATH
        assert_one_replay_a_batch(report)
    assert (portable["fused"], portable["load"]["fused_launches"], fused["fused"]) == (0, 0, 100)
    assert 0 < fused["load"]["kernel_launches"] < 10 * fused["load"]["fused_launches"]
    assert portable["load"]["kernel_launches"] > 50 * fused["load"]["kernel_launches"]


def test_a_table_model_is_captured(standin):
    assert_one_replay_a_batch(calls(FIXTURES / "format-1-table/bundle", standin))


def test_convolutions_are_captured_and_no_plan_is_freed_under_a_graph(standin):
    report = calls(CONVOLUTIONAL, standin)
    assert_one_replay_a_batch(report)
    assert report["load"]["convolutions"] > 0
    assert report["load"]["captured_plans_destroyed"] == 0
    assert calls(CONVOLUTIONAL, standin, 9)["load"]["captured_plans_destroyed"] > 0


@pytest.mark.parametrize("name", ZOO)
def test_sequence_models_run_on_cuda_with_a_bounded_number_of_graphs(name, standin, tmp_path):
    case = ZOO[name]
    result = export(case.module(), out=tmp_path / "m", data=case.data(), **case.options)
    report = calls(result.path, standin)
    is_captured = name in ("bag", "two-texts", "transformer", "table")
    assert (report["cuda_graphs"], report["warnings"]) == (is_captured, [])
    assert report["fused"] > 0
    assert (0 < report["load"]["graph_captures"] <= 8) == is_captured
    assert not any(
        batch["graph_captures"] or any(batch["rows"])
        for batch in (*report["batches"], *report["longest"])
    )
    replays = [bool(batch["graph_replays"]) for batch in report["batches"]]
    assert replays == [is_captured] * 4
    # Its longest rows are longer than any captured shape.
    if name == "bag":
        [longest] = report["longest"]
        assert longest["graph_replays"] == 0 < longest["kernel_launches"]


@pytest.mark.parametrize("name", TAGGERS)
def test_a_tagger_runs_on_cuda_and_is_captured_only_at_one_length(name, standin, tmp_path):
    case = TAGGERS[name]
    result = export(case.module(), out=tmp_path / "m", data=case.data(), **case.options)
    report = calls(result.path, standin)
    assert (report["cuda_graphs"], report["warnings"]) == (name == "one-length", [])
    assert [bool(batch["graph_replays"]) for batch in report["batches"]] == [
        name == "one-length"
    ] * 4


@pytest.mark.parametrize("name", ["text-format-2", "text-format-2-pretrained"])
def test_text_models_are_captured(name, standin):
    report = calls(FIXTURES / name / "bundle", standin)
    assert (report["cuda_graphs"], report["warnings"], report["fused"]) == (True, [], 2)
    assert all(
        batch["graph_replays"] and not batch["graph_captures"] for batch in report["batches"]
    )


def assert_checked_in_the_replay(report):
    assert (report["cuda_graphs"], report["warnings"]) == (True, [])
    for batch in report["checked"]:
        assert batch["kernel_launches"] == 0 < batch["graph_replays"]
        # The input and its features go there, and the logits and the scores come back.
        assert batch["copies"] == 4 * batch["graph_replays"]
        assert not any(batch["rows"])


@pytest.mark.parametrize("fused", ["auto", "off"])
@pytest.mark.parametrize("name", ["format-2-statistics", "ids-format-2-statistics"])
def test_unusual_rows_are_checked_in_the_models_replay(name, fused, standin):
    report = calls(FIXTURES / name / "bundle", standin | {"HIGHWAY_FUSED": fused})
    assert_checked_in_the_replay(report)


@pytest.mark.parametrize("name", ["format-2-statistics", "ids-format-2-statistics"])
def test_unusual_rows_are_checked_uncaptured_too(name, standin):
    report = calls(FIXTURES / name / "bundle", standin | {"HIGHWAY_CUDA_GRAPHS": "off"})
    unchecked = report["batches"][0]
    for batch in report["checked"]:
        assert batch["kernel_launches"] > unchecked["kernel_launches"]
        assert not any(batch["rows"])


@pytest.mark.parametrize("name", ["characters", "two-texts", "speech", "table"])
def test_sequences_and_several_inputs_are_checked_on_cuda(name, standin, tmp_path):
    case = ZOO[name]
    data = case.padded(case.rows([3 + n % 7 for n in range(120)]))
    result = export(case.module(), out=tmp_path / "m", data=data, **case.options)
    report = calls(result.path, standin)
    assert (report["cuda_graphs"], report["warnings"]) == (name in ("two-texts", "table"), [])
    assert not any(any(batch["rows"]) for batch in report["checked"])


@pytest.mark.parametrize("name", ["format-2-statistics", "ids-format-2-statistics"])
def test_the_check_needs_no_cudnn(name, standin):
    without = standin | {"LD_LIBRARY_PATH": standin["LD_LIBRARY_PATH"].split(":")[0]}
    assert "failed its probe" in highway("verify", FIXTURES / name / "bundle", env=without).stdout


def test_a_device_that_scores_rows_wrongly_fails_the_probe(standin, model, tmp_path):
    """The stand-in computes this model, and not the check's elementwise nodes."""
    module, _ = model
    path = export(module, out=tmp_path / "m", data=zoo.rows_for((zoo.FEATURES,), 120)).path
    computing = {name: value for name, value in standin.items() if name != "STANDIN_SKIPS_KERNEL"}
    command = [sys.executable, "-m", "tests.cuda.load_fused"]
    result = highway(path, command=command, env=computing)
    assert "unusual/score is off by" in result.stdout + result.stderr


def test_cudnn_is_named_if_it_is_missing_and_the_model_needs_it(standin):
    without = standin | {"LD_LIBRARY_PATH": standin["LD_LIBRARY_PATH"].split(":")[0]}
    assert "needs cuDNN, which is missing" in highway("verify", CONVOLUTIONAL, env=without).stdout
    assert "failed its probe" in highway("verify", FIXTURES / "format-1/bundle", env=without).stdout


def test_a_chip_that_onnxruntime_has_no_code_for_is_named(standin, net):
    old = standin | {"STANDIN_CHIP": "70"}
    chosen = highway("verify", net.path, env=old)
    refused = highway("verify", net.path, "--device", "cuda", env=old)
    assert (chosen.returncode, refused.returncode) == (0, 2)
    assert "Running on cpu: GPU 0 has compute capability 7.0" in chosen.stderr
    assert "cannot use cuda: GPU 0 has compute capability 7.0" in refused.stderr


def test_layers_are_compared_on_the_cpu_though_there_is_a_gpu(standin, tmp_path):
    source = FIXTURES / "format-1/checkpoint.safetensors"
    bundle = tmp_path / "m"
    for arguments, device in (
        (["export", source, "--out", bundle], "cpu"),
        (["verify", bundle, "--source", source], "cpu"),
        (["verify", bundle], "cuda:0"),
    ):
        result = highway(*arguments, "--json", env=standin)
        assert result.stdout, result.stderr
        assert json.loads(result.stdout)["device"] == device


def test_serve_refuses_a_device_that_computes_wrongly(standin, net):
    result = highway("serve", net.path, "--port", 0, env=standin)
    assert result.returncode == 1
    assert "on cuda:0 failed its probe" in result.stderr


def test_where_capture_fails_it_stays_on_cuda_and_says_so(standin, net):
    report = calls(net.path, standin | {"STANDIN_REFUSES_CAPTURE": "1"})
    assert (report["providers"], report["cuda_graphs"]) == (["CUDAExecutionProvider"], False)
    assert "uncaptured" in report["warnings"][0]
    assert all(
        batch["kernel_launches"] and not batch["graph_replays"] for batch in report["batches"]
    )


def test_shape_nodes_may_stay_on_the_cpu(standin, tmp_path):
    reshape = zoo.Apply(lambda x: x.view(x.size(0) * 2, -1).relu().view(x.size(0), -1))
    report = calls(exported(tmp_path, reshape), standin)
    assert report["providers"] == ["CPUExecutionProvider", "CUDAExecutionProvider"]


def test_the_nodes_that_serve_a_models_own_probabilities_are_on_cuda(standin, tmp_path):
    module = zoo.seeded(
        lambda: zoo.dense(zoo.Layer(), classes=1, end=[nn.LogSigmoid(), zoo.Apply(lambda p: p / 2)])
    )
    bundle = export(module, out=tmp_path / "m", data=zoo.rows_for((zoo.FEATURES,))).path
    assert_one_replay_a_batch(calls(bundle, standin))


def test_a_floating_point_node_on_the_cpu_is_refused(standin, tmp_path):
    result = highway("verify", exported(tmp_path, zoo.Apply(torch.nn.functional.celu)), env=standin)
    assert result.returncode == 1
    assert "on the CPU, starting with Celu" in result.stdout


def test_a_gpu_that_is_not_there_or_lacks_a_library_is_named(standin, net, tmp_path):
    second_gpu = highway("verify", net.path, "--device", "cuda:1", env=standin)
    assert "CUDA sees 1 GPU" in second_gpu.stderr
    # The loader stops at the first file of a name, so an empty one also hides a real library.
    hidden = standin | {"LD_LIBRARY_PATH": f"{tmp_path}:{standin['LD_LIBRARY_PATH']}"}
    for names in (
        ["libcublas.so.13"],
        ["libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10"],
    ):
        for name in names:
            (tmp_path / name).touch()
        refused = highway("verify", net.path, "--device", "cuda", env=hidden)
        assert refused.returncode == 2
        cause = f"CUDA's libraries are missing ({', '.join(names)})"
        assert f"cannot use cuda: {cause}" in refused.stderr
        assert "`cuda` extra" in refused.stderr
