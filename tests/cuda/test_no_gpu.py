"""Choosing a device, where that needs neither a GPU nor the stand-in."""

from highwaynet.bundle.runtime import devices
from highwaynet.export import export, verify
from tests.support import zoo
from tests.support.processes import highway

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_layers_are_compared_on_the_cpu_though_there_is_a_gpu(net, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_why_unusable_by_onnxruntime", lambda gpu: None)
    assert str(devices.choose_device("auto")) == "cuda:0"
    rows = zoo.rows_for((2, 3))
    assert export(net.path / "model.onnx", out=tmp_path / "m", data=rows).report.device == "cpu"
    assert verify(net.path, source=net.module, data=rows).device == "cpu"


def test_with_no_gpu_cuda_is_refused_and_auto_says_why(net):
    refused = highway("serve", net.path, "--device", "cuda", "--port", 0, env=NO_GPU)
    assert refused.returncode == 2
    cause = refused.stderr.partition("cannot use cuda: ")[2].partition(
        ". To run without a GPU, pass --device cpu"
    )[0]
    assert "; " in cause, "a cause, and its fix"
    assert f"Running on cpu: {cause}" in highway("verify", net.path, env=NO_GPU).stderr
