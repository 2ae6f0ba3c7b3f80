"""Metrics, logs, and the API key."""

import json
import shutil

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests import zoo
from tests.processes import eventually, serving
from tests.service.conftest import ROW, refusal

FRESH = {"Connection": "close"}


def scrape(server):
    families = text_string_to_metric_families(server.get("/metrics", headers=FRESH).text)
    return {(s.name, *(s.labels[key] for key in sorted(s.labels))): s.value for f in families for s in f.samples}


@pytest.mark.parametrize("workers", [1, 2])
def test_metrics_count_every_worker(workers, net):
    rows = zoo.rows_for((2, 3), 3)
    with serving(net.path, workers=workers) as server:
        sent = 0
        while len({event["pid"] for event in server.events("request")}) < workers or sent < 10:
            assert server.post("/predict", json={"instances": rows.tolist(), "gates": "none"}, headers=FRESH).is_success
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
    with serving(tmp_path) as server:
        series = []
        for version in (2, 3, 4):
            net.copy_to(tmp_path / "net" / str(version))
            eventually(lambda: scrape(server)["highway_model_version", "net"] == version)  # noqa: B023
            shutil.rmtree(tmp_path / "net" / str(version - 1))
            server.predict([ROW])
            scrape(server)
            series.append(set(scrape(server)))
        assert series[0] == series[-1]


def test_logs_are_json_with_the_request_id_and_no_payload(net):
    with serving(net.path) as server:
        body = {"instances": [[314159, 2, 3, 4, 5, 6]]}
        assert (
            server.post("/predict", json=body, headers={"X-Request-ID": "mine-1"}).headers["x-request-id"] == "mine-1"
        )
        made = server.post("/predict", json={"instances": [["secret"] * 6]}, headers={"X-Request-ID": 'a "b'})
        server.get("/x%0A%7B%22forged%22%7D?key=secret")
        eventually(lambda: len(server.events("request")) == 3)
        first, second, third = server.events("request")
        assert (first["request_id"], first["status"], first["path"]) == ("mine-1", 200, "/predict")
        assert (second["request_id"], second["status"]) == (made.headers["x-request-id"], 400)
        assert made.headers["x-request-id"] != 'a "b'
        assert third["path"] == '/x\n{"forged"}'
        assert all(json.loads(line)["time"] for line in server.log.splitlines())
        assert "secret" not in server.log
        assert "314159," not in server.log


def test_the_key_guards_all_but_health_and_the_static_pages(net):
    with serving(net.path, api_key="sésame\n") as server:
        document = server.get("/openapi.json")
        assert '"example"' not in document.text
        assert server.get("/docs").status_code == 200
        for path, operations in document.json()["paths"].items():
            for method in operations:
                reply = server.request(method, path.format(name="net", version=1))
                assert reply.status_code == (200 if path.startswith("/v2/health") else 401), path
        body = {"instances": [ROW]}
        for wrong in ("Bearer sesame", "Bearer", "Basic sésame", "sésame"):
            assert "API key" in refusal(
                server.post("/predict", json=body, headers={"Authorization": wrong.encode()}), 401
            )
        for name, value in (("Authorization", "bearer sésame"), ("X-API-Key", "sésame")):
            assert server.post("/predict", json=body, headers={name: value.encode()}).status_code == 200
        assert "same" not in server.log
