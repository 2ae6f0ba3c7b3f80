"""Limits, overload, and health, against an engine that can be made to stall or fail."""

import gzip
import json

import pytest

from tests.processes import eventually, serving
from tests.service.conftest import BREAK, CRASH, REJECT, ROW, STALL, refusal, send_raw, status_of


def body_of(*rows):
    return json.dumps({"instances": rows}).encode()


def marked(number, count=1):
    return body_of(*[[number, *ROW[1:]]] * count)


def stall(rig, server):
    connection = send_raw(server, body_of(STALL))
    rig.wait_for_stall()
    return connection


def queue(server, body):
    """Send a request, and return once the server has had the turns that it needs to queue it."""
    connection = send_raw(server, body)
    for _ in range(3):
        assert server.get("/v1/models").status_code == 200
    return connection


@pytest.fixture(scope="module")
def strict(net):
    limits = {"max_body_bytes": 2000, "max_rows": 20, "max_reply_bytes": 2000, "body_timeout": 0.3}
    with serving(net.path, **limits) as server:
        yield server


@pytest.mark.parametrize("path", ["/predict", "/v2/models/net/infer", "/v2/repository/index"])
def test_a_large_body_is_refused_however_it_comes(path, strict):
    assert status_of(send_raw(strict, b"", "Content-Length: 100000000", path)) == 413
    assert status_of(send_raw(strict, b"800\r\n" + b" " * 2048, "Transfer-Encoding: chunked", path)) == 413
    bomb = gzip.compress(b" " * 1_000_000)
    assert "2000 bytes" in refusal(strict.post(path, content=bomb, headers={"Content-Encoding": "gzip"}), 413)


def test_the_default_refuses_100_megabytes_unread(server):
    assert status_of(send_raw(server, b"", "Content-Length: 100000000")) == 413


def test_too_many_rows_or_too_large_a_reply(strict):
    assert strict.predict([ROW] * 20).status_code == 200
    assert "21 rows" in refusal(strict.predict([ROW] * 21), 413)
    assert "at most 6 rows" in refusal(strict.predict([ROW] * 7, gates="full"), 413)
    assert len(strict.predict([ROW] * 6, gates="full").content) < 2500
    tensor = {"name": "input", "datatype": "FP32", "shape": [21, 6], "data": ROW * 21}
    assert "21 rows" in refusal(strict.post("/v2/models/net/infer", json={"inputs": [tensor]}), 413)


def test_a_body_that_never_finishes(strict):
    assert status_of(send_raw(strict, b"{", "Content-Length: 9")) == 408


def test_queued_requests_share_a_batch_and_a_large_one_starves_no_one(rig):
    with rig(max_batch=4) as server:
        waiting = [
            stall(rig, server),
            queue(server, marked(2000, 10)),
            *(queue(server, marked(n)) for n in (3000, 4000)),
        ]
        assert server.get("/v2/health/live").json() == {"live": True}, "health answers during a long inference"
        rig.release()
        assert [status_of(connection) for connection in waiting] == [200] * 4
    assert rig.batches() == [[1001], [2000] * 4, [3000, 4000, 2000, 2000], [2000] * 4]


def test_a_backlog_runs_on_while_the_event_loop_is_busy(rig, tmp_path):
    with rig(max_batch=4) as server:
        waiting = [stall(rig, server), *(queue(server, marked(n, 4)) for n in (2000, 3000, 4000))]
        (tmp_path / "held").touch()
        rig.release()
        try:
            eventually(lambda: rig.batches() == [[1001], [2000] * 4, [3000] * 4, [4000] * 4])
        finally:
            (tmp_path / "held").unlink()
        assert [status_of(connection) for connection in waiting] == [200] * 4


def test_a_full_queue_is_a_quick_503(rig):
    with rig(max_queue_rows=3) as server:
        waiting = [stall(rig, server), queue(server, marked(2000, 3))]
        reply = server.predict([ROW])
        assert "overloaded" in refusal(reply, 503)
        assert reply.headers["retry-after"] == "1"
        rig.release()
        assert [status_of(connection) for connection in waiting] == [200, 200]
        assert server.predict([ROW] * 50).status_code == 200, "alone, a request may be larger than the queue"


def test_large_requests_together_are_bounded_too(rig):
    with rig(max_buffered_bytes=5000) as server:
        waiting = [stall(rig, server), queue(server, marked(2000, 30))]
        assert "too many large requests" in refusal(server.predict([ROW] * 30), 503)
        rig.release()
        assert [status_of(connection) for connection in waiting] == [200, 200]
        assert server.predict([ROW] * 30).status_code == 200


def test_work_is_dropped_once_it_has_waited_too_long(rig):
    with rig(queue_timeout=0.2) as server:
        first = stall(rig, server)
        assert "waited 0.2 s" in refusal(server.post("/predict", content=marked(2000)), 503)
        rig.release()
        assert status_of(first) == 200
        assert server.post("/predict", content=marked(3000)).status_code == 200
    assert rig.batches() == [[1001], [3000]]


def test_work_is_dropped_once_its_client_has_left(rig):
    with rig() as server:
        for connection in (stall(rig, server), queue(server, marked(2000))):
            connection.close()
        eventually(lambda: [event["status"] for event in server.events("request")].count(499) == 2)
        rig.release()
        assert server.post("/predict", content=marked(3000)).status_code == 200
    assert rig.batches() == [[1001], [3000]]


def test_rows_that_fail_a_batch_fail_only_their_own_request(rig):
    with rig() as server:
        waiting = [stall(rig, server), *(queue(server, body) for body in (marked(2000), body_of(REJECT), marked(3000)))]
        rig.release()
        assert [status_of(connection) for connection in waiting] == [200, 200, 400, 200]
        assert server.get("/v2/health/ready").json() == {"ready": True}


@pytest.mark.parametrize(("row", "cause"), [(STALL, "more than 1 s"), (CRASH, "has died"), (BREAK, "no longer runs")])
def test_health_fails_when_inference_has_hung_died_or_broken(row, cause, rig):
    with rig(inference_timeout=1) as server:
        assert cause in refusal(server.predict([row]), 503)
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/net/ready"):
            assert (reply := server.get(path)).status_code == 503
            assert cause in reply.json()["error"]
        server.process.terminate()
        assert server.process.wait(30) == 0
