"""Both images, really built and run: `make test-image`."""

import json
import re
import shutil
import socket
import subprocess

import numpy as np
import pytest

from tests.conftest import FIXTURES
from tests.support.clients import request_bytes
from tests.support.containers import find_engine
from tests.support.processes import Server, eventually

pytestmark = pytest.mark.image

CPU, CUDA = "highwaynet-test:cpu", "highwaynet-test:cuda"
EXPECTED = json.loads((FIXTURES / "format-1-conv/expected.json").read_text())
DENSE = FIXTURES / "format-2/expected.json"
# The provider finds CUDA's libraries only because they are loaded first, so ldd is told where.
UNRESOLVED = """
import ctypes, glob, os, subprocess, sysconfig
site = sysconfig.get_path("purelib")
[provider] = glob.glob(f"{site}/onnxruntime/capi/libonnxruntime_providers_cuda.so")
path = ":".join([*glob.glob(f"{site}/nvidia/*/lib"), os.path.dirname(provider)])
env = os.environ | {"LD_LIBRARY_PATH": path}
print(subprocess.check_output(["ldd", provider], env=env, text=True))
import onnxruntime
onnxruntime.preload_dlls()
for name in ("cudart.so.13", "cublas.so.13", "cublasLt.so.13", "curand.so.10", "cudnn.so.9"):
    ctypes.CDLL(f"lib{name}")
assert "/usr/local/nvidia/lib64" in os.environ["LD_LIBRARY_PATH"]
from highwaynet.bundle.runtime.native.cuda_kernel import compile_kernels
assert compile_kernels(50, 2, 1, 90).code
"""


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = find_engine(tmp_path_factory.mktemp("engine"))
    try:
        engine.build(CPU, "--target=cpu")
        engine.build(CUDA)
        print(*(f"{tag} is {engine.size(tag) / 1e6:,.0f} MB" for tag in (CPU, CUDA)), sep="\n")
        yield engine
    finally:
        engine.close()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("models")).chmod(0o755)
    shutil.copytree(FIXTURES / "format-1-conv/bundle", folder / "images/1")
    shutil.copytree(FIXTURES / "format-2/bundle", folder / "dense/1")
    return folder


def run(engine, tag, arguments, models, **variables):
    command = engine.command(tag, arguments, models, variables)
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def assert_gates(predictions, expected):
    gates = [prediction["gates"] for prediction in predictions]
    np.testing.assert_allclose(gates, np.swapaxes(expected["gates"], 0, 1), atol=1e-5)


def entry(engine, tag):
    config = engine.config(tag)
    return [*config["Entrypoint"], *config["Cmd"]]


@pytest.mark.parametrize("tag", [CPU, CUDA])
def test_it_is_not_root_and_has_no_torch_or_compiler(tag, engine, models):
    script = (
        "id -u; command -v gcc cc; ls /opt/highway/lib/*/site-packages; find /opt /models -writable"
    )
    user, *names = run(engine, tag, ["sh", "-c", script], models).stdout.split()
    assert user == "10001"
    assert "highwaynet" in names
    assert not [name for name in names if name.startswith(("/", "torch"))]


@pytest.mark.parametrize("tag", [CPU, CUDA])
def test_it_can_send_traces(tag, engine, models):
    script = "from highwaynet.service.tracing import *; start_tracing(); assert has_provider()"
    # No span is made, so nothing is sent there.
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}
    result = run(engine, tag, ["python3", "-c", script], models, **endpoint)
    assert result.returncode == 0, result.stderr


def test_the_cpu_image_serves_right_answers_is_healthy_and_drains(engine, models, tmp_path):
    variables = {
        "HIGHWAY_HOST": "127.0.0.1",
        "HIGHWAY_PORT": 0,
        "HIGHWAY_WORKERS": 2,
        "HIGHWAY_DEFAULT_MODEL": "images",
    }
    with (log := tmp_path / "log").open("w") as file:
        process = subprocess.Popen(
            engine.command(CPU, entry(engine, CPU), models, variables), stdout=file, stderr=file
        )
    try:
        with Server(process, log) as server:
            predictions = server.predict(EXPECTED["rows"], gates="full").json()["predictions"]
            scores = np.exp(EXPECTED["logits"])
            probabilities = [prediction["probabilities"] for prediction in predictions]
            np.testing.assert_allclose(probabilities, scores / scores.sum(1)[:, None], atol=1e-5)
            assert_gates(predictions, EXPECTED)
            details, dense = server.get("/v1/models/dense").json(), json.loads(DENSE.read_text())
            assert (details["fused"], details["warnings"]) == (len(dense["gates"]), [])
            reply = server.predict(dense["rows"], "/v1/models/dense:predict", gates="full")
            assert_gates(reply.json()["predictions"], dense)
            assert "explorer.js" in server.get("/", headers={"Accept": "text/html"}).text
            check = engine.config(CPU)["Healthcheck"]["Test"][1:]
            assert run(engine, CPU, check, models, HIGHWAY_PORT=server.address[1]).returncode == 0

            body = json.dumps({"instances": EXPECTED["rows"]}).encode()
            with socket.create_connection(server.address, timeout=30) as unfinished:
                unfinished.sendall(request_bytes(b"", f"Content-Length: {len(body)}"))
                engine.terminate(process)
                eventually(lambda: server.get("/v2/health/ready").status_code == 503)
                unfinished.sendall(body)
                assert unfinished.recv(12) == b"HTTP/1.1 200"
            assert process.wait(30) == 0
            assert run(engine, CPU, check, models, HIGHWAY_PORT=server.address[1]).returncode == 1
    finally:
        if process.poll() is None:
            engine.terminate(process)
            process.wait(60)


def test_the_cuda_image_lacks_only_the_driver_and_says_so(engine, models):
    libraries = run(engine, CUDA, ["python3", "-c", UNRESOLVED], models)
    assert libraries.returncode == 0, libraries.stderr
    assert "libcublas.so.13 => /opt/highway" in libraries.stdout
    assert set(re.findall(r"(\S+) => not found", libraries.stdout)) <= {"libcuda.so.1"}
    variables = {"HIGHWAY_HOST": "127.0.0.1", "HIGHWAY_PORT": 0, "CUDA_VISIBLE_DEVICES": ""}
    refused = run(engine, CUDA, entry(engine, CUDA), models, **variables)
    assert refused.returncode != 0
    assert re.search(
        "error: cannot use cuda: (no NVIDIA driver.*--gpus all|CUDA says)", refused.stderr
    )
