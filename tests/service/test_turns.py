"""A large request is run in turns, by its cost, and loading takes none of them on the CPU."""

import numpy as np
import pytest
from torch import nn

from highwaynet.bundle import load
from highwaynet.export import export
from tests.service.conftest import Rig
from tests.support.clients import marked, queue, refusal, status_of
from tests.support.processes import eventually, serving
from tests.support.sequence_zoo import CLASSES, WIDTH, Highway
from tests.support.zoo import OVERFLOWING


class Frames(nn.Module):
    def __init__(self):
        super().__init__()
        self.highway = Highway()
        self.out = nn.Linear(WIDTH, CLASSES)

    def forward(self, frames):
        return self.out(self.highway(3 * frames).mean(1))


@pytest.mark.slow
def test_rows_that_are_slow_run_a_few_at_a_time_though_a_batch_could_hold_them(rig):
    with rig(row_seconds=0.02, max_batch=8) as server:
        waiting = [rig.stall(server), queue(server, marked(2000, 8)), queue(server, marked(3000))]
        rig.release()
        assert list(map(status_of, waiting)) == [200] * 3
    _, first, *rest = rig.batches()
    assert first == [3000]
    assert len(rest) > 1


def test_a_model_loads_while_the_inference_thread_is_busy(net, tmp_path):
    models = tmp_path / "models"
    net.copy_to(models / "net/1")
    rig = Rig(models, tmp_path)
    with rig(max_batch=4) as server:
        stalled = rig.stall(server)
        net.copy_to(models / "second/1")
        eventually(lambda: server.get("/v2/models/second/ready").is_success)
        rig.release()
        assert status_of(stalled) == 200


@pytest.mark.slow
def test_rows_that_were_sorted_by_length_are_answered_and_blamed_in_their_own_order(tmp_path):
    random = np.random.default_rng(0)
    data = random.normal(size=(32, 12, WIDTH)).astype(np.float32)
    bundle = export(Frames(), out=tmp_path / "m", data=data, variable="frames:1").path
    rows = [random.normal(size=(length, WIDTH)).tolist() for length in random.integers(3, 40, 30)]
    expected = load(bundle).predict(rows, gates="positions")
    with serving(bundle, max_batch=4) as server:
        predictions = server.predict(rows, gates="positions").json()["predictions"]
        probabilities = [each["probabilities"] for each in predictions]
        np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-6)
        for each, by_layer in zip(predictions, expected.gate_positions, strict=True):
            np.testing.assert_allclose(each["gate_positions"][0], by_layer[0], atol=1e-6)

        rows[17] = [OVERFLOWING] * 2
        assert "row 17 overflows" in refusal(server.predict(rows), 400)
