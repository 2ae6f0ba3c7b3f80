"""Parity on a real GPU: `make test-gpu`. With no GPU these fail, and never skip."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from highwaynet.bundle import load
from highwaynet.bundle.devices import choose_device
from highwaynet.export import export, verify
from highwaynet.model import load_checkpoint, train
from tests import zoo
from tests.conftest import FIXTURES
from tests.processes import eventually, serving

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    choose_device("cuda")


@pytest.mark.parametrize("name", zoo.ZOO)
def test_every_form_gives_float64s_gates(name, tmp_path):
    build, shape = zoo.ZOO[name]
    module = zoo.seeded(build)
    model = load(export(module, out=tmp_path / "m", data=zoo.rows_for(shape), device="cuda").path, device="cuda")
    assert model.provider == "CUDAExecutionProvider"
    for count in (1, 3, 300, 2, 1):
        rows = zoo.rows_for(shape, count, seed=count)
        for actual, expected in zip(model.predict(rows, gates="full").gates, zoo.truth(module, rows)[1], strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


def test_100_layers_trained_on_the_gpu_are_captured_and_agree_with_pytorch(tmp_path):
    trained = train("digits", out=tmp_path / "m.safetensors", depth=100, epochs=3, device="cuda")
    assert trained.validation_accuracy > 0.8
    bundle, checkpoint = export(trained.path, out=tmp_path / "m", device="cpu").path, load_checkpoint(trained.path)
    model = load(bundle, device="cuda")
    assert model.warnings == ()
    with torch.no_grad():
        expected = checkpoint.network.double()(torch.tensor(checkpoint.rows).double()).softmax(1)
    np.testing.assert_allclose(model.predict(checkpoint.rows).probabilities, expected, rtol=0, atol=2e-5)
    assert verify(bundle, source=trained.path, device="cuda").passed


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda folder: folder.name)
def test_dense_table_and_convolutional_bundles_are_captured_and_verified(folder):
    assert load(folder / "bundle", device="cuda").warnings == ()
    assert verify(folder / "bundle", source=folder / "checkpoint.safetensors", device="cuda").passed


def test_a_server_captures_a_new_version_under_load(net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path, device="cuda") as server, ThreadPoolExecutor(16) as pool:
        assert server.get("/v1/models/net").json()["cuda_graphs"]

        def ask(seed):
            rows = zoo.rows_for((2, 3), 1 + seed % 7, seed)
            reply = server.predict(rows, gates="full").json()
            expected = {"1": net, "2": other_net}[reply["version"]].expected(rows)[1]
            np.testing.assert_allclose([p["gates"] for p in reply["predictions"]], expected, rtol=0, atol=2e-5)
            return reply["version"]

        other_net.copy_to(tmp_path / "net" / "2")
        eventually(lambda: set(pool.map(ask, range(200))) == {"2"})
