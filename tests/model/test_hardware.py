"""Choosing the device to train on."""

import pytest
import torch

from highwaynet.inputs import InputError
from highwaynet.model import train
from highwaynet.model.hardware import training_device


def test_a_gpu_that_pytorch_counts_but_cannot_use_is_found_before_training(tmp_path, monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", too_old)
    assert str(training_device("auto")) == "cpu"
    with pytest.raises(
        InputError, match=r"cannot use cuda: PyTorch cannot compute on GPU 0 .*too old"
    ):
        train("digits", out=tmp_path / "m.safetensors", device="cuda")
