"""Parity on a real GPU: `make test-gpu`. With no GPU these fail, and never skip."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from highwaynet.bundle import load
from highwaynet.bundle.runtime.devices import choose_device
from highwaynet.export import export, verify
from highwaynet.export.passes.fusing import MAX_FUSED_WIDTH
from highwaynet.model import load_checkpoint, train
from tests.conftest import FIXTURES
from tests.support import sequence_zoo, stacks, taggers, zoo
from tests.support.processes import eventually, serving

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", autouse=True)
def gpu():
    choose_device("cuda")


@pytest.mark.parametrize("activation", stacks.ACTIVATIONS)
@pytest.mark.parametrize(("width", "maps"), [(1, 3), (50, 2), (129, 3), (MAX_FUSED_WIDTH, 2)])
def test_the_fused_kernel_gives_float64s_numbers(width, maps, activation):
    """The larger batches have more rows than any GPU gives a block each."""
    kernel = partial(stacks.in_onnxruntime, device=choose_device("cuda"))
    for rows in (1, 2, 7, 1023, 1024, 1025):
        stacks.check_kernel(kernel, rows, rows, width, 3, maps, activation)


@pytest.mark.parametrize("fused", ["auto", "off"])
@pytest.mark.parametrize("name", zoo.ZOO)
def test_every_form_gives_float64s_gates(name, fused, tmp_path, monkeypatch):
    monkeypatch.setenv("HIGHWAY_FUSED", fused)
    build, shape = zoo.ZOO[name]
    module = zoo.seeded(build)
    # cuDNN's convolutions are held only to the outputs' tolerance.
    is_dense = not name.startswith("conv")
    result = export(
        module, out=tmp_path / "m", data=zoo.rows_for(shape), device="cuda" if is_dense else "cpu"
    )
    model = load(result.path, device="cuda")
    assert model.provider == "CUDAExecutionProvider"
    fused_layers = len(result.report.layers) if is_dense and fused == "auto" else 0
    assert model.fused == fused_layers, model.warnings
    for count in (1, 3, 300, 2, 1):
        rows = zoo.rows_for(shape, count, seed=count)
        _, gates = zoo.truth(module, rows)
        for actual, expected in zip(model.predict(rows, gates="full").gates, gates, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", sequence_zoo.ZOO)
def test_ragged_rows_get_their_own_answers(name, tmp_path):
    """The lengths fall in each captured shape, and for some models past them all."""
    case = sequence_zoo.ZOO[name]
    result = export(case.module(), out=tmp_path / "m", data=case.data(), **case.options)
    model = load(result.path, device="cuda")
    for lengths in ([1], [2, 5, 31, 5], [40] * 70, [200] if name == "bag" else [33], [3]):
        rows = case.rows(lengths, seed=len(lengths))
        answer = model.predict([row if len(row) > 1 else next(iter(row.values())) for row in rows])
        for row, probabilities, means in zip(
            rows, answer.probabilities, answer.gate_means, strict=True
        ):
            expected, gates = sequence_zoo.truth(case.module(), row)
            np.testing.assert_allclose(
                [*probabilities, *means], [*expected, *map(np.mean, gates)], rtol=0, atol=2e-5
            )


@pytest.mark.parametrize("name", taggers.TAGGERS)
def test_a_taggers_rows_get_their_own_tags(name, tmp_path):
    case = taggers.TAGGERS[name]
    result = export(case.module(), out=tmp_path / "m", data=case.data(), **case.options)
    rows = case.rows([1, 9, 4, 4])
    answer = load(result.path, device="cuda").predict(case.padded(rows))
    for row, probabilities in zip(rows, answer.probabilities, strict=True):
        expected = taggers.probabilities_of(case.module(), row)
        np.testing.assert_allclose(probabilities, expected, rtol=0, atol=2e-5)


def test_100_layers_trained_on_the_gpu_are_captured_and_agree_with_pytorch(tmp_path):
    trained = train("digits", out=tmp_path / "m.safetensors", depth=100, epochs=3, device="cuda")
    assert trained.validation_accuracy > 0.8
    bundle = export(trained.path, out=tmp_path / "m", device="cpu").path
    checkpoint = load_checkpoint(trained.path)
    model = load(bundle, device="cuda")
    assert (model.fused, model.warnings) == (99, ())
    with torch.no_grad():
        expected = checkpoint.network.double()(torch.tensor(checkpoint.rows).double()).softmax(1)
    np.testing.assert_allclose(
        model.predict(checkpoint.rows).probabilities, expected, rtol=0, atol=2e-5
    )
    assert verify(bundle, source=trained.path, device="cuda").passed


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.glob("*format-*")), ids=lambda folder: folder.name
)
def test_stored_bundles_are_captured_and_verified(folder):
    assert load(folder / "bundle", device="cuda").warnings == ()
    source = None if "conv" in folder.name else next(folder.glob("checkpoint.safetensors"), None)
    assert verify(folder / "bundle", source=source, device="cuda").passed


def test_a_server_captures_a_new_version_under_load(net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path, device="cuda") as server, ThreadPoolExecutor(16) as pool:
        details = server.get("/v1/models/net").json()
        assert (details["cuda_graphs"], details["fused"]) == (True, 3)

        def ask(seed):
            rows = zoo.rows_for((2, 3), 1 + seed % 7, seed)
            reply = server.predict(rows, gates="full").json()
            expected = {"1": net, "2": other_net}[reply["version"]].expected(rows)[1]
            np.testing.assert_allclose(
                [p["gates"] for p in reply["predictions"]], expected, rtol=0, atol=2e-5
            )
            return reply["version"]

        other_net.copy_to(tmp_path / "net" / "2")
        eventually(lambda: set(pool.map(ask, range(200))) == {"2"})
