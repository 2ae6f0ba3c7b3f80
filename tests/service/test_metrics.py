"""What `/metrics` counts."""

import shutil
import weakref

import numpy as np
import pytest

from highwaynet.service.metrics import BatchMetrics, Metrics
from tests.support import zoo
from tests.support.clients import FRESH, ROW, scrape
from tests.support.embedded import embedded
from tests.support.processes import eventually, serving


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_metrics_count_every_worker(workers, net):
    rows = zoo.rows_for((2, 3), 3)
    with serving(net.path, workers=workers) as server:
        sent = 0
        while len({event["pid"] for event in server.events("request")}) < workers or sent < 10:
            body = {"instances": rows.tolist(), "gates": "none"}
            assert server.post("/predict", json=body, headers=FRESH).is_success
            sent += 1
            assert sent < 5000
        server.predict([zoo.OVERFLOWING])
        server.predict([ROW], "/v1/models/clients-text:predict")
        server.get("/clients-text")
        eventually(lambda: len(server.events("request")) == sent + 3)
        eventually(lambda: scrape(server)["highway_gate_mean_count", "0", "net"] == 3 * sent)
        for metrics in (scrape(server) for _ in range(5)):
            assert metrics["highway_requests_total", "net", "predict", "200"] == sent
            assert metrics["highway_requests_total", "net", "predict", "400"] == 1
            assert metrics["highway_request_seconds_count", "net", "predict"] == sent + 1
            assert metrics["highway_queue_seconds_count", "net"] == sent + 1
            assert metrics["highway_batch_rows_sum", "net"] == 3 * sent + 1
            assert metrics["highway_device_info", "cpu", "net", "CPUExecutionProvider"] == 1
            assert "clients-text" not in str(metrics)
    live = [metrics["highway_gate_mean_sum", layer, "net"] / (3 * sent) for layer in "012"]
    np.testing.assert_allclose(live, net.expected(rows)[1].mean((0, 2)), atol=1e-5)
    usual = [metrics["highway_gate_mean_at_export", layer, "net"] for layer in "012"]
    np.testing.assert_allclose(usual, net.expected(zoo.rows_for((2, 3)))[1].mean((0, 2)), atol=1e-5)


def test_series_do_not_pile_up_over_reloads(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with embedded(tmp_path) as server:
        series = []
        for version in (2, 3, 4):
            net.copy_to(tmp_path / "net" / str(version))
            eventually(lambda: scrape(server)["highway_model_version", "net"] == version)  # noqa: B023
            shutil.rmtree(tmp_path / "net" / str(version - 1))
            server.predict([ROW])
            scrape(server)
            series.append(set(scrape(server)))
        assert series[0] == series[-1]


def test_the_counts_keep_no_output_of_a_run_which_would_keep_its_sessions_memory():
    metrics = Metrics()
    version = BatchMetrics(metrics, "net", layers=2)
    version.is_default = True
    gate_means = np.array([[0.25, 0.5]], np.float32)
    output = weakref.ref(gate_means)
    version.count_batch({"gate_means": gate_means}, overflowed=[])
    del gate_means
    assert output() is None
    assert metrics.snapshot()["gates", "net", 2] == [0.25, 0.5, 1]
