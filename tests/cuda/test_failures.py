"""A GPU that is full or has failed, and how much is asked of one. All on the stand-in."""

import json
import sys

import numpy as np
import pytest
from torch import nn

from highwaynet.export import export
from tests.conftest import FIXTURES
from tests.support import zoo
from tests.support.clients import FRESH, refusal
from tests.support.processes import eventually, highway, highway_after, running, serving
from tests.support.sequence_zoo import CLASSES, WIDTH, WORDS, Highway, masked_mean

pytestmark = pytest.mark.native

COMPARING_SHAPES = highway_after(
    "import sys; sys.path.append('.')\n"
    "from tests.cuda.counting import compare_only_shapes; compare_only_shapes()"
)
ROW = [[1.0] * zoo.FEATURES]
MIB = 2**20


class Convolving(nn.Module):
    """Two convolutions, which padding never reaches. A position takes 2 KiB in each."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        self.first = nn.Conv1d(WIDTH, 512, 3, padding=1)
        self.second = nn.Conv1d(512, WIDTH, 3, padding=1)
        self.highway = Highway()
        self.out = nn.Linear(WIDTH, CLASSES)

    def forward(self, ids):
        real = ids != 0
        hidden = self.first(self.embed(ids).mT * real[:, None]).relu() * real[:, None]
        return self.out(masked_mean(self.highway(self.second(hidden).mT), real))


@pytest.fixture(scope="module")
def convolving(tmp_path_factory):
    rows = np.random.default_rng(0).integers(1, WORDS, (32, 12))
    out = tmp_path_factory.mktemp("convolving") / "m"
    return export(zoo.seeded(Convolving), out=out, data=rows, variable="ids:1").path


@pytest.fixture
def faulty(standin, tmp_path):
    return standin | {"STANDIN_FAULTS": str(tmp_path)}


def counts_by_stage(bundle, env):
    command = [sys.executable, "-m", "tests.cuda.vary_lengths"]
    result = highway(bundle, command=command, env=env | {"STANDIN_SKIPS_KERNEL": "1"})
    assert result.returncode == 0, result.stderr
    return list(json.loads(result.stdout).values())


def test_a_run_that_finds_no_memory_is_a_503_and_the_next_succeeds(convolving, faulty, tmp_path):
    env = faulty | {"STANDIN_SKIPS_KERNEL": "1"}
    long_rows = np.ones((64, 512), int)  # More than the probe has taken memory for.
    with running("serve", convolving, command=COMPARING_SHAPES, env=env, device="cuda") as server:
        (tmp_path / "full").touch()
        message = refusal(server.predict(long_rows), 503)
        assert message.startswith("cuda:0 is out of memory (")
        assert "HIGHWAY_MAX_RUN_BYTES" in message
        assert {event["level"] for event in eventually(lambda: server.events(message))} == {"error"}
        assert server.get("/v2/health/live").status_code == 200
        (tmp_path / "full").unlink()
        assert server.predict(long_rows).status_code == 200


def test_a_version_that_found_no_memory_loads_whole_once_there_is_some(model, faulty, tmp_path):
    module, _ = model
    folder = tmp_path / "m"
    rows = zoo.rows_for((zoo.FEATURES,))
    export(module, out=folder, data=rows)
    with serving(folder, env=faulty, device="cuda", max_batch=4) as server:
        (tmp_path / "full").touch()
        export(module, out=folder, data=rows)
        [refused] = eventually(lambda: server.events("refused"))
        assert "cuda:0 is out of memory" in refused["reason"]
        assert server.predict(ROW).json()["version"] == "1"
        (tmp_path / "full").unlink()
        eventually(lambda: server.predict(ROW).json()["version"] == "2")
        details = server.get("/v1/models/m").json()
        assert (details["fused"], details["cuda_graphs"], details["warnings"]) == (2, True, [])


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_whose_gpu_has_failed_is_replaced(workers, model, faulty, tmp_path):
    with serving(model[1], env=faulty, device="cuda", max_batch=4, workers=workers) as server:
        (tmp_path / "700").touch()
        message = refusal(server.post("/predict", json={"instances": ROW}, headers=FRESH), 503)
        assert "CUDA failure 700: an illegal memory access" in message
        assert "try HIGHWAY_FUSED=off" in message
        eventually(lambda: len(server.events("loaded")) == workers + 1)
        for _ in range(20):
            assert server.post("/predict", json={"instances": ROW}, headers=FRESH).is_success


def test_rows_of_any_length_need_few_plans_and_the_quick_search(convolving, standin):
    loaded, singles, _, _ = counts_by_stage(convolving, standin)
    # Two convolutions, at the lengths 256 and 512. Shorter rows have captured graphs.
    assert singles["plans_built"] - loaded["plans_built"] == 2 * 2
    assert singles["thorough_searches"] == loaded["thorough_searches"] > 0


def test_device_memory_follows_the_limit_on_a_run(convolving, standin):
    """A full batch of its longest rows would take over 500 MiB."""
    for limit in (16 * MIB, 64 * MIB):
        *_, last = counts_by_stage(convolving, standin | {"HIGHWAY_MAX_RUN_BYTES": str(limit)})
        assert limit / 2 < last["peak_device_bytes"] < 5 * limit


def test_the_benchmark_of_device_memory_runs(convolving, standin):
    result = highway(convolving, command=[sys.executable, "-m", "benchmarks.device_memory"])
    assert "MiB at the peak" in result.stdout, result.stderr


def test_a_bundle_with_no_measurement_is_limited_too(standin):
    *_, last = counts_by_stage(FIXTURES / "text-format-2/bundle", standin)
    assert last["peak_device_bytes"] < 16 * MIB
