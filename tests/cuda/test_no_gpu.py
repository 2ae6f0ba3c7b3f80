"""Choosing a device, where that needs neither a GPU nor the stand-in."""

import re

from tests.support.processes import highway

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_with_no_gpu_cuda_is_refused_and_auto_says_why(net):
    refused = highway("serve", net.path, "--device", "cuda", "--port", 0, env=NO_GPU)
    assert refused.returncode == 2
    refusal = r"cannot use cuda: (.*)\. To run without a GPU, pass --device cpu"
    cause = re.search(refusal, refused.stderr)[1]
    assert "; " in cause, "a cause, and its fix"
    assert f"Running on cpu: {cause}" in highway("verify", net.path, env=NO_GPU).stderr
