"""Batching and overload, against an engine that can be made to stall or fail."""

import socket

import pytest

from tests.service.conftest import Rig
from tests.support.clients import (
    REJECT,
    ROW,
    body_of,
    marked,
    queue,
    refusal,
    request_bytes,
    status_of,
    wait_for_turns,
)
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def long_running(net, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    rig = Rig(net.path, folder)
    with rig(max_batch=4, max_queue_rows=12) as server:
        yield rig, server, folder


@pytest.fixture
def shared(long_running):
    """A slow model's rig, its server and its folder, with nothing noted yet."""
    rig, _, _ = long_running
    rig.reset()
    yield long_running
    rig.release()


def statuses(connections):
    return [status_of(connection) for connection in connections]


def test_queued_requests_share_a_batch_and_a_large_one_starves_no_one(shared):
    rig, server, _ = shared
    waiting = [rig.stall(server), queue(server, marked(2000, 10))]
    waiting += [queue(server, marked(n)) for n in (3000, 4000)]
    assert server.get("/v2/health/live").json() == {"live": True}, "during a long inference"
    rig.release()
    assert statuses(waiting) == [200] * 4
    _, *first_turns, third, last = rig.batches()
    assert sorted(first_turns) == [[2000] * 4, [3000, 4000]]
    assert (third, last) == ([2000] * 4, [2000] * 2)


def test_a_backlog_runs_on_while_the_event_loop_is_busy(shared):
    rig, server, folder = shared
    waiting = [rig.stall(server), *(queue(server, marked(n, 4)) for n in (2000, 3000, 4000))]
    (folder / "held").touch()
    rig.release()
    try:
        eventually(lambda: rig.batches() == [[1001], [2000] * 4, [3000] * 4, [4000] * 4])
    finally:
        (folder / "held").unlink()
    assert statuses(waiting) == [200] * 4


def test_a_full_queue_is_a_quick_503(shared):
    rig, server, _ = shared
    waiting = [rig.stall(server), queue(server, marked(2000, 12))]
    reply = server.predict([ROW])
    assert "overloaded" in refusal(reply, 503)
    assert reply.headers["retry-after"] == "1"
    rig.release()
    assert statuses(waiting) == [200, 200]
    assert server.predict([ROW] * 50).status_code == 200, "alone, it may be larger than the queue"


def test_work_is_dropped_once_it_has_waited_too_long(rig):
    with rig(queue_timeout=0.2) as server:
        first = rig.stall(server)
        assert "waited 0.2 s" in refusal(server.post("/predict", content=marked(2000)), 503)
        rig.release()
        assert status_of(first) == 200
        assert server.post("/predict", content=marked(3000)).status_code == 200
    assert rig.batches() == [[1001], [3000]]


def test_work_is_dropped_once_its_client_has_left(shared):
    rig, server, _ = shared
    for connection in (rig.stall(server), queue(server, marked(2000))):
        connection.close()
    eventually(lambda: [event["status"] for event in server.events("request")].count(499) == 2)
    rig.release()
    assert server.post("/predict", content=marked(3000)).status_code == 200
    assert rig.batches() == [[1001], [3000]]


def assert_only_the_culprit_fails(rig, server, *, slow):
    connections = [socket.create_connection(server.address, timeout=30) for _ in range(3)]
    wait_for_turns(server)
    first = rig.stall(server)
    bodies = (marked(2000), body_of(REJECT), marked(3000))
    for connection, body in zip(connections, bodies, strict=True):
        connection.sendall(request_bytes(body))
    if slow:  # Otherwise the event loop is held, and will read all three at once.
        wait_for_turns(server)
    rig.release()
    assert statuses([first, *connections]) == [200, 200, 400, 200]
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert sorted(rig.batches()[1]) == [1003, 2000, 3000]
    assert rig.ran_on_event_loop() == {not slow}


def test_rows_that_fail_a_slow_batch_fail_only_their_own_request(shared):
    rig, server, _ = shared
    assert_only_the_culprit_fails(rig, server, slow=True)


def test_rows_that_fail_a_quick_batch_fail_only_their_own_request(rig):
    with rig(slow=False) as server:
        assert_only_the_culprit_fails(rig, server, slow=False)
