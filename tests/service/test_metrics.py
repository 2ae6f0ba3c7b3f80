"""What `/metrics` counts."""

import shutil
import weakref
from collections import Counter

import numpy as np
import pytest

from highwaynet.bundle.format.versions import write_pin
from highwaynet.service import metrics as metrics_module
from highwaynet.service import row_counts
from highwaynet.service import scrape as scrape_module
from highwaynet.service.row_counts import RowCounts
from tests.conftest import LABELS
from tests.support import zoo
from tests.support.clients import FRESH, ROW, scrape
from tests.support.embedded import embedded
from tests.support.processes import eventually, serving
from tests.support.staged import add_staged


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
            assert metrics["highway_requests_total", "net", "default", "predict", "200"] == sent
            assert metrics["highway_requests_total", "net", "default", "predict", "400"] == 1
            assert metrics["highway_request_seconds_count", "net", "default", "predict"] == sent + 1
            assert metrics["highway_queue_seconds_count", "net", "default"] == sent + 1
            assert metrics["highway_batch_rows_sum", "net", "default"] == 3 * sent + 1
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
    counts = RowCounts(layers=2, classes=2)
    array = np.array([[0.25, 0.75]], np.float32)
    output = weakref.ref(array)
    counts.observe({"gate_means": array, "probabilities": array})
    del array
    assert output() is None
    assert counts.sums().gates.tolist() == [0.25, 0.75, 1]


def predicted(metrics, model, role):
    """Returns the rows by label, and then by `unusual`."""
    counts = Counter()
    for (name, *labels), value in metrics.items():
        if name == "highway_predictions_total" and labels[1:3] == [model, role] and value:
            counts[labels[0], labels[3]] = int(value)
    return counts


@pytest.mark.parametrize("count", [5, 700])
def test_classes_and_confidence_are_counted_for_each_role(count, digits, tmp_path):
    digits.copy_to(tmp_path / "digits" / "1")
    add_staged(digits.path, tmp_path / "digits")
    clean = np.resize(digits.x, (count, 8, 8))
    sent = {"default": ("1", clean), "other": ("2", 255 - clean[: count - 2])}
    with embedded(tmp_path) as server:
        assert scrape(server)["highway_predictions_total", "7", "digits", "other", "true"] == 0
        for role, (version, rows) in sent.items():
            path = f"/v1/models/digits/versions/{version}:predict"
            answers = server.predict(rows, path).json()["predictions"]
            assert server.predict([[1]], path).status_code == 400
            metrics = scrape(server)
            expected = Counter((each["label"], str(each["unusual"]).lower()) for each in answers)
            assert predicted(metrics, "digits", role) == expected
            confidence = np.array([each["confidence"] for each in answers])
            total = metrics["highway_confidence_sum", "digits", role]
            assert total == pytest.approx(confidence.sum())
            for bound in ("0.5", "0.9", "0.99", "+Inf"):
                rows_up_to = metrics["highway_confidence_bucket", bound, "digits", role]
                assert rows_up_to == (confidence <= float(bound)).sum()
            for status in ("200", "400"):
                assert metrics["highway_requests_total", "digits", role, "predict", status] == 1
            assert metrics["highway_batch_rows_sum", "digits", role] == len(rows)
    assert any(unusual == "true" for _, unusual in predicted(metrics, "digits", "other"))
    assert metrics["highway_checked_rows_total", "digits"] == count
    assert metrics["highway_gate_mean_count", "0", "digits"] == count


def test_a_promoted_version_counts_as_the_default_from_then_on(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    add_staged(net.path, tmp_path / "net")
    with embedded(tmp_path) as server:
        server.predict([ROW] * 2, "/v1/models/net/versions/2:predict")
        write_pin(tmp_path / "net", "2")
        eventually(lambda: scrape(server)["highway_model_version", "net"] == 2)
        server.predict([ROW] * 3, "/v1/models/net/versions/2:predict")
        server.predict([ROW] * 5, "/v1/models/net/versions/1:predict")
        metrics = scrape(server)
    assert predicted(metrics, "net", "default").total() == 3
    assert predicted(metrics, "net", "other").total() == 7


def test_a_request_for_only_the_logits_is_counted_and_a_row_that_overflows_is_not(net):
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 6], "data": ROW}
    body = {"inputs": [tensor], "outputs": [{"name": "logits"}]}
    with embedded(net.path) as server:
        assert server.post("/v2/models/net/infer", json=body).is_success
        assert server.predict([zoo.OVERFLOWING]).status_code == 400
        metrics = scrape(server)
    [(label, _)] = predicted(metrics, "net", "default").elements()
    assert label == LABELS[net.expected(np.array([ROW], np.float32))[0].argmax()]
    assert 0 < metrics["highway_confidence_sum", "net", "default"] <= 1


def test_classes_past_the_limit_are_counted_together(digits, monkeypatch):
    for module in (row_counts, metrics_module, scrape_module):
        monkeypatch.setattr(module, "MAX_COUNTED_CLASSES", 3)
    with embedded(digits.path) as server:
        answers = server.predict(digits.x).json()["predictions"]
        counts = predicted(scrape(server), "digits", "default")
    by_label = Counter(label for label, _ in counts.elements())
    assert by_label == Counter(each["label"] if each["index"] < 3 else "" for each in answers)


def test_the_classes_of_a_version_that_is_gone_leave_the_scrape(net, digits, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with embedded(tmp_path, keep_versions=1) as server:
        server.predict([ROW])
        digits.copy_to(tmp_path / "net" / "2")
        eventually(lambda: server.get("/v1/models/net").json()["versions"] == ["2"])
        labels = {key[1] for key in scrape(server) if key[0] == "highway_predictions_total"}
    assert labels == set("0123456789")


def test_the_access_log_has_the_version_that_a_request_reached(net, tmp_path):
    for version in "12":
        net.copy_to(tmp_path / "net" / version)
    with embedded(tmp_path) as server:
        server.predict([ROW])
        server.predict([[1]], "/v1/models/net/versions/1:predict")
        server.predict([ROW], "/v1/models/net/versions/3:predict")
        lines = server.events("request")
    assert [(line["status"], line.get("model"), line.get("version")) for line in lines] == [
        (200, "net", "2"),
        (400, "net", "1"),
        (404, None, None),
    ]
