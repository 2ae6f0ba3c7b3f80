"""The limits on one request, and waiting for a turn."""

import contextlib
import gzip
import json
import re
import select

import pytest

from highwaynet.bundle.outputs import OUTPUTS_FOR
from tests.support.clients import (
    REJECT,
    ROW,
    body_of,
    marked,
    queue,
    refusal,
    send_raw,
    status_of,
    wait_for_turns,
)
from tests.support.processes import serving

MAX_REPLY_BYTES = 4000
PROTOCOLS = ["/predict", "/v2/models/net/infer"]
EXPECT = "Expect: 100-continue\r\nContent-Length: {}"
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


@pytest.fixture(scope="module")
def strict(net):
    limits = {
        "max_body_bytes": 2000,
        "max_rows": 20,
        "max_reply_bytes": MAX_REPLY_BYTES,
        "body_timeout": 0.3,
    }
    with serving(net.path, **limits) as server:
        yield server


@pytest.mark.parametrize("path", ["/predict", "/v2/models/net/infer", "/v2/repository/index"])
def test_a_large_body_is_refused_however_it_comes(path, strict):
    assert status_of(send_raw(strict, b"", "Content-Length: 100000000", path)) == 413
    chunk = b"800\r\n" + b" " * 2048
    assert status_of(send_raw(strict, chunk, "Transfer-Encoding: chunked", path)) == 413
    bomb = gzip.compress(b" " * 1_000_000)
    reply = strict.post(path, content=bomb, headers={"Content-Encoding": "gzip"})
    assert "2000 bytes" in refusal(reply, 413)


def test_the_default_refuses_100_megabytes_unread(server):
    assert status_of(send_raw(server, b"", "Content-Length: 100000000")) == 413


def request_for(path, count, gates="mean"):
    if path == "/predict":
        return {"instances": [ROW] * count, "gates": gates}
    tensor = {"name": "input", "datatype": "FP32", "shape": [count, 6], "data": ROW * count}
    return {"inputs": [tensor], "outputs": [{"name": name} for name in OUTPUTS_FOR[gates]]}


@pytest.mark.parametrize("path", PROTOCOLS)
def test_too_many_rows(path, strict):
    assert strict.post(path, json=request_for(path, 20, "none")).status_code == 200
    assert "21 rows" in refusal(strict.post(path, json=request_for(path, 21, "none")), 413)


@pytest.mark.parametrize("path", PROTOCOLS)
def test_too_large_a_reply_is_refused_with_a_number_of_rows_that_fits(path, strict):
    message = refusal(strict.post(path, json=request_for(path, 20, "full")), 413)
    count = int(re.search(r"at most (\d+) rows", message)[1])
    reply = strict.post(path, json=request_for(path, count, "full"))
    assert reply.status_code == 200
    assert MAX_REPLY_BYTES / 2 < len(reply.content) <= MAX_REPLY_BYTES
    assert refusal(strict.post(path, json=request_for(path, count + 1, "full")), 413) == message


def test_a_body_that_never_finishes(strict):
    assert status_of(send_raw(strict, b"{", "Content-Length: 9")) == 408


@pytest.mark.slow
def test_large_requests_together_are_bounded_too(rig):
    with rig(max_buffered_bytes=10_000) as server:
        waiting = [rig.stall(server), queue(server, marked(2000, 30))]
        assert "too many large requests" in refusal(server.predict([ROW] * 30), 503)
        rig.release()
        assert [status_of(connection) for connection in waiting] == [200, 200]
        assert server.predict([ROW] * 30).status_code == 200


def test_a_request_waits_unread_and_past_the_limit_is_refused_unread(rig):
    """A server sends `100 Continue` when it first asks for the body."""
    bodies = {path: json.dumps(request_for(path, 1)).encode() for path in PROTOCOLS}
    heads = {path: EXPECT.format(len(body)) for path, body in bodies.items()}
    with rig(max_concurrent_requests=1, max_waiting_requests=2) as server:
        first = rig.stall(server)
        waiting = {path: queue(server, b"", heads[path], path) for path in PROTOCOLS}
        assert not select.select(waiting.values(), [], [], 0)[0]
        for path in PROTOCOLS:
            assert status_of(send_raw(server, b"", heads[path], path)) == 503
        rig.release()
        assert status_of(first) == 200
        for path, connection in waiting.items():
            assert connection.recv(len(CONTINUE)) == CONTINUE
            connection.sendall(bodies[path])
            assert status_of(connection) == 200


@pytest.mark.slow
def test_every_way_that_a_request_ends_frees_its_turn(rig):
    with rig(max_concurrent_requests=1, queue_timeout=0.5) as server:
        first = rig.stall(server)
        assert "waited 0.5 s" in refusal(server.predict([ROW]), 503)
        queue(server, marked(2000)).close()
        rig.release()
        assert status_of(first) == 200
        queue(server, b"{", "Content-Length: 9").close()
        for rows, status in (
            ([ROW[:5]], 400),
            ([REJECT], 400),
            ([ROW] * 20_000, 413),
            ([ROW], 200),
        ):
            assert server.predict(rows).status_code == status


def test_slow_uploads_do_not_hold_up_other_requests(net):
    body = body_of(ROW)
    with serving(net.path, max_concurrent_requests=2) as server:
        uploads = [queue(server, body[:5], f"Content-Length: {len(body)}") for _ in range(3)]
        assert server.predict([ROW]).status_code == 200
        for upload in uploads:
            upload.sendall(body[5:])
        assert [status_of(upload) for upload in uploads] == [200] * 3


def test_hundreds_of_stalled_large_uploads_do_not_time_a_request_out(server):
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            stack.enter_context(send_raw(server, b"{", "Content-Length: 5000000"))
        wait_for_turns(server)
        assert server.predict([ROW]).status_code == 200


def test_a_slow_upload_waits_for_a_turn_again_before_it_is_parsed(rig):
    with rig(max_concurrent_requests=1) as server:
        upload, running = queue(server, b"{", "Content-Length: 2"), rig.stall(server)
        upload.sendall(b"]")
        wait_for_turns(server)
        assert not select.select([upload], [], [], 0)[0]
        rig.release()
        assert [status_of(running), status_of(upload)] == [200, 400]


def test_a_refusal_closes_a_connection_whose_body_was_never_asked_for(server):
    with send_raw(server, b"", EXPECT.format(100), "/v1/models/other:predict") as connection:
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 404")
