"""What test_groups.py cannot see: that groups form, and how they wait, time out and drain."""

import contextlib
import signal
from random import Random

import pytest

from highwaynet.service.process.grouper import MAX_MEMBERS
from tests.service.conftest import Rig
from tests.service.flat_requests import (
    PATH,
    REJECT,
    STALL,
    error_of,
    marked,
    of_rows,
    read_replies,
    row,
    statuses,
)
from tests.service.process import mix
from tests.service.process.bursts import Connection, Sender
from tests.support.clients import body_of, request_bytes, wait_for_turns
from tests.support.processes import eventually

SLOTS = 6
MAX_BATCH = 4
MAX_BUFFERED_BYTES = 100_000
LIMITS = {
    "max_concurrent_requests": SLOTS,
    "max_batch": MAX_BATCH,
    "max_buffered_bytes": MAX_BUFFERED_BYTES,
}
CELLS, ENCODED_CELLS = [rows for rows in mix.ROWS if rows.model == "table"]


@pytest.fixture(scope="module")
def long_running(mergeable, tmp_path_factory):
    rig = Rig(mergeable, tmp_path_factory.mktemp("rig"))
    with rig(**LIMITS) as server:
        yield rig, server


@pytest.fixture
def start(mergeable, tmp_path):
    """Starts a server of the test's own, and returns what `rigged` does."""
    rig = Rig(mergeable / "flat", tmp_path)
    with contextlib.ExitStack() as stack:

        def start(**settings):
            server = stack.enter_context(rig(**settings))
            stack.callback(rig.release)
            return rig, server, stack.enter_context(Sender(server))

        yield start


def v1_requests(rows, count):
    endpoint = mix.V1(rows, f"/v1/models/{rows.model}:predict", Random(0))
    return [endpoint.request("plain", endpoint.draw(1)) for _ in range(count)]


@pytest.mark.parametrize(
    ("rows", "jobs"),
    [(mix.OLD_FLAT, [3]), (CELLS, [1, 1, 1]), (mix.TEXT, [1, 1, 1])],
    ids=["flat", "table", "text"],
)
def test_v1_requests_form_a_group(rigged, rows, jobs):
    rig, _, send = rigged
    assert statuses(send.together(v1_requests(rows, 3))) == [200] * 3
    assert (rig.groups(), rig.jobs()) == ([3], jobs)


@pytest.mark.parametrize("binary", [False, True], ids=["JSON", "binary"])
@pytest.mark.parametrize(
    ("rows", "jobs"),
    [(mix.OLD_FLAT, [3]), (ENCODED_CELLS, [1, 1, 1]), (mix.TEXT, [1, 1, 1])],
    ids=["flat", "table", "text"],
)
def test_v2_requests_form_a_group(rigged, rows, jobs, binary):
    rig, _, send = rigged
    endpoint = mix.V2(rows, f"/v2/models/{rows.model}/infer", Random(0))
    fields = {"binary": binary, "parameters": {"binary_data_output": binary}}
    requests = [endpoint.request("plain", endpoint.draw(1), **fields) for _ in range(3)]
    assert statuses(send.together(requests)) == [200] * 3
    assert (rig.groups(), rig.jobs()) == ([3], jobs)


@pytest.mark.slow
def test_a_group_has_a_limit_on_its_members(start):
    rig, _, send = start()
    count = MAX_MEMBERS + 3
    assert statuses(send.together([marked(2000)] * count)) == [200] * count
    assert sorted(rig.groups()) == [3, MAX_MEMBERS]


@pytest.mark.slow
def test_requests_with_the_key_form_a_group_without_one_that_lacks_it(start):
    rig, _, send = start(api_key=mix.KEY)
    headers = [{"X-API-Key": mix.KEY}, {}, {"Authorization": f"Bearer {mix.KEY}"}] * 2
    [plain] = v1_requests(mix.OLD_FLAT, 1)
    replies = send.together([plain.but("a key or none", own) for own in headers])
    assert statuses(replies) == [200, 401, 200] * 2
    assert (rig.groups(), rig.jobs()) == ([4], [4])


@pytest.mark.slow
def test_each_origin_has_a_group_under_a_root_path(start):
    rig, _, send = start(cors_origins=mix.ORIGIN, root_path=mix.ROOT_PATH)
    [plain] = v1_requests(mix.OLD_FLAT, 1)
    listed = plain.but("listed", {"Origin": mix.ORIGIN})
    other = listed.but("not listed", {"Origin": "https://other.example"})
    replies = send.together([listed, other, listed, other, listed])
    assert statuses(replies) == [200] * 5
    allowed = [reply.header("access-control-allow-origin") for reply in replies]
    assert allowed == [mix.ORIGIN, None, mix.ORIGIN, None, mix.ORIGIN]
    assert sorted(rig.groups()) == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "groups"),
    [
        ({"OTEL_PYTHON_TRACER_PROVIDER": "sdk_tracer_provider"}, [1, 1, 1]),
        ({"OTEL_PYTHON_METER_PROVIDER": "sdk_meter_provider"}, [1, 1, 1]),
        ({"OTEL_TRACES_EXPORTER": "none"}, [3]),
    ],
)
def test_no_group_forms_where_opentelemetry_watches_requests(env, groups, start):
    rig, _, send = start(env=env)
    assert statuses(send.together([marked(2000)] * 3)) == [200] * 3
    assert rig.groups() == groups


@pytest.mark.parametrize("step", [1, -1], ids=["large first", "small first"])
def test_a_small_request_is_answered_while_a_large_one_of_its_group_runs(rigged, step):
    rig, _, send = rigged
    requests = [marked(*[2000] * 3 * MAX_BATCH, STALL), marked(3000)]
    large, small = send.start(requests[::step])[::step]
    rig.wait_for_stall()
    assert rig.groups() == [2]
    assert small.read_reply().status == 200
    rig.release()
    assert large.read_reply().status == 200


def test_a_job_has_no_more_rows_than_a_batch(rigged):
    rig, _, send = rigged
    assert statuses(send.together([marked(2000, 2001)] * 5)) == [200] * 5
    assert rig.jobs() == [2, 2, 1]


def check_nothing_is_held(rig, send):
    """A group gets every slot, and no more. A body over the limit passes only if none is held."""
    rig.reset()
    assert statuses(send.together([marked(2000)] * (SLOTS + 1))) == [200] * (SLOTS + 1)
    assert rig.groups() == [SLOTS, 1]
    large = body_of(row(2000)) + b" " * MAX_BUFFERED_BYTES
    assert send.alone(request_bytes(large, path=PATH)).status == 200


def test_members_for_which_no_slot_is_free_wait_for_one(rigged):
    rig, server, send = rigged
    connections = send.start([marked(STALL)])
    rig.wait_for_stall()
    marks = range(2000, 2000 + SLOTS + 2)
    connections += send.start([marked(mark) for mark in marks])
    wait_for_turns(server)
    assert rig.groups() == [1, SLOTS - 1]
    rig.release()
    assert statuses(read_replies(connections)) == [200] * len(connections)
    assert rig.groups() == [1, SLOTS - 1, 1, 1, 1]
    assert sorted(rig.encoded()) == [STALL, *marks]
    check_nothing_is_held(rig, send)


def test_a_group_holds_no_more_memory_than_the_limit(rigged):
    rig, server, send = rigged
    connections = send.start([marked(STALL)])
    rig.wait_for_stall()
    padded = request_bytes(body_of(row(2000)) + b" " * (MAX_BUFFERED_BYTES * 2 // 5), path=PATH)
    connections += send.start([padded] * 4)
    wait_for_turns(server)
    rig.release()
    assert sorted(statuses(read_replies(connections))) == [200, 200, 200, 503, 503]


@pytest.mark.slow
def test_a_group_fills_the_queue_as_far_as_its_limit(start):
    rig, server, send = start(max_queue_rows=4)
    connections = send.start([marked(STALL)])
    rig.wait_for_stall()
    connections += send.start([marked(2000, query="?gates=full"), *[marked(3000)] * 5])
    wait_for_turns(server)
    rig.release()
    assert sorted(statuses(read_replies(connections))) == [200] * 5 + [503] * 2


@pytest.mark.parametrize(
    "bad",
    [request_bytes(b"{", path=PATH), of_rows([1, 2]), marked(REJECT)],
    ids=["in decoding", "in encoding", "in the engine"],
)
def test_members_that_fail_give_back_their_slots_and_memory(rigged, bad):
    rig, _, send = rigged
    assert statuses(send.together([bad, marked(2000), bad])) == [400, 200, 400]
    assert statuses(send.together([bad, bad])) == [400, 400]
    check_nothing_is_held(rig, send)


def queue_behind_a_stall(rig, server, send):
    """Returns the connections of a stalled group, and of a queued one that has two jobs."""
    running = send.start([marked(STALL), marked(2000)])
    rig.wait_for_stall()
    queued = send.start([marked(3000), marked(3001), marked(3002, query="?gates=full")])
    wait_for_turns(server)
    assert rig.groups() == [2, 3]
    assert sorted(rig.jobs()) == [1, 2, 2]
    return running, queued


@pytest.mark.slow
def test_each_member_is_refused_once_it_has_waited_too_long(start):
    rig, server, send = start(queue_timeout=1, **LIMITS)
    running, queued = queue_behind_a_stall(rig, server, send)
    for reply in read_replies(queued):
        assert reply.status == 503
        assert "waited 1 s" in error_of(reply)
        assert reply.header("retry-after") == "1"
    rig.release()
    assert statuses(read_replies(running)) == [200, 200]
    assert send.alone(marked(4000)).status == 200
    assert [sorted(batch) for batch in rig.batches()] == [[STALL, 2000], [4000]]
    check_nothing_is_held(rig, send)


def check_last_replies(connections, status):
    for connection in connections:
        reply = connection.read_reply()
        assert (reply.status, reply.header("connection")) == (status, "close")
        connection.wait_for_end()


@pytest.mark.slow
def test_each_member_gets_its_reply_in_a_drain(start):
    rig, server, send = start()
    running, queued = queue_behind_a_stall(rig, server, send)
    with contextlib.closing(Connection(server)) as idle:
        idle.ping()
        server.process.send_signal(signal.SIGTERM)
        idle.wait_for_end()
    rig.release()
    check_last_replies(running + queued, 200)
    assert server.process.wait(30) == 0


@pytest.mark.slow
def test_a_group_that_arrives_in_a_drain_is_answered_and_its_connections_are_closed(start):
    rig, server, send = start(drain_seconds=3)
    requests = [marked(2000)] * 3
    send.together(requests)  # These connections are used again.
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: server.get("/v2/health/live").headers.get("connection") == "close")
    check_last_replies(send.start(requests), 200)
    assert rig.groups() == [3, 3]


@pytest.mark.slow
def test_each_member_is_refused_if_the_shutdown_cannot_wait_for_it(start):
    rig, server, send = start(shutdown_timeout=0.2)
    running, queued = queue_behind_a_stall(rig, server, send)
    server.process.send_signal(signal.SIGTERM)
    check_last_replies(running + queued, 503)
