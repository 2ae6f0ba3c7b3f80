"""Requests whose rows are queued as one job. No test counts on the order of a burst's requests."""

import json
import re

import numpy as np
import pytest

from highwaynet.service.http.v1_request import JSON_VALUE_BYTES, PREDICTION_OVERHEAD_BYTES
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
from tests.service.process.mix import Request
from tests.support.clients import request_bytes, scrape, wait_for_turns
from tests.support.processes import eventually

MAX_BATCH = 64
MAX_ROWS = 32
# That many rows fit without their full gates, but not with them.
MAX_REPLY_BYTES = MAX_ROWS * (PREDICTION_OVERHEAD_BYTES + 10 * JSON_VALUE_BYTES)
OVERFLOWING = [3e38] * 4
CLIENT_LEFT = 499


@pytest.fixture(
    scope="module", params=["on a thread", pytest.param("inline", marks=pytest.mark.slow)]
)
def long_running(request, mergeable, tmp_path_factory):
    rig = Rig(mergeable / "flat", tmp_path_factory.mktemp("rig"))
    limits = {"max_batch": MAX_BATCH, "max_rows": MAX_ROWS, "max_reply_bytes": MAX_REPLY_BYTES}
    with rig(slow=request.param == "on a thread", **limits) as server:
        yield rig, server


def rows_run(rig):
    return sorted(first for batch in rig.batches() for first in batch)


def predictions(reply):
    return json.loads(reply.body)["predictions"]


def test_plain_requests_are_one_job_and_each_gets_its_own_rows(rigged):
    rig, _, send = rigged
    first, second, third = np.eye(3, 4).tolist()
    requests = [of_rows(first), of_rows(second, third, first), of_rows(third, second)]
    replies = send.together(requests)
    assert rig.jobs() == [3]
    for request, reply in zip(requests, replies, strict=True):
        expected = [each["probabilities"] for each in predictions(send.alone(request))]
        found = [each["probabilities"] for each in predictions(reply)]
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_only_requests_with_the_same_top_k_are_one_job(rigged):
    rig, _, send = rigged
    replies = send.together([marked(2000, query=f"?top_k={top_k}") for top_k in (1, 2, 1)])
    assert sorted(rig.jobs()) == [1, 2]
    assert [len(predictions(reply)[0]["top"]) for reply in replies] == [1, 2, 1]


def test_in_one_job_each_request_gets_its_own_classification(rigged):
    rig, _, send = rigged
    requests = []
    for ranked in ("logits", "probabilities"):
        outputs = [
            {"name": name, "parameters": {"classification": int(name == ranked)}}
            for name in ("logits", "probabilities")
        ]
        tensor = {"name": "input", "datatype": "FP32", "shape": [1, 4], "data": row(2000)}
        body = json.dumps({"inputs": [tensor], "outputs": outputs}).encode()
        requests.append(request_bytes(body, path="/v2/models/flat/infer"))
    replies = [json.loads(reply.body)["outputs"] for reply in send.together(requests)]
    assert rig.jobs() == [2]
    datatypes = [[output["datatype"] for output in outputs] for outputs in replies]
    assert datatypes == [["BYTES", "FP32"], ["FP32", "BYTES"]]


@pytest.mark.parametrize("place", range(3))
def test_a_request_that_makes_the_engine_raise_fails_alone(rigged, place):
    rig, _, send = rigged
    requests = [marked(2000, 2001), marked(3000)]
    requests.insert(place, marked(4000, REJECT))
    replies = send.together(requests)
    assert rig.jobs() == [3]
    culprit = replies.pop(place)
    assert culprit.status == 400
    assert "the kernel failed" in error_of(culprit)
    assert [len(predictions(reply)) for reply in replies] == [2, 1]
    _, *retries = rig.batches()
    assert sorted(retries) == [[2000, 2001], [3000], [4000, REJECT]]


def test_an_overflow_names_the_row_within_its_request_and_nothing_runs_again(rigged):
    rig, _, send = rigged
    requests = [
        marked(2000, 2001),
        of_rows(row(3000), OVERFLOWING, row(3001)),
        marked(4000),
        of_rows(OVERFLOWING),
        of_rows(row(5000), row(5001), OVERFLOWING),
        marked(6000, 6001, 6002),
    ]
    replies = send.together(requests)
    assert rig.jobs() == [6]
    assert statuses(replies) == [200, 400, 200, 400, 400, 200]
    errors = [error_of(reply) for reply in replies if reply.status == 400]
    assert [error.split(" overflows")[0] for error in errors] == ["row 1", "row 0", "row 2"]
    assert [len(predictions(reply)) for reply in replies if reply.status == 200] == [2, 1, 3]
    assert [len(batch) for batch in rig.batches()] == [13]


@pytest.mark.parametrize(
    ("odd_row", "status", "says"),
    [
        ([0.001, 0, 0, 0], 200, b"on the scale of that data"),
        ([7000, 1e39, 0, 0], 400, b"instances[0][1]"),
    ],
    ids=["warned", "bad"],
)
def test_an_odd_request_among_plain_ones_has_no_row_encoded_or_run_twice(
    rigged, odd_row, status, says
):
    rig, server, send = rigged
    marks = [2000, 3000, 4000, 5000]
    requests = [marked(mark) for mark in marks]
    requests.insert(2, of_rows(odd_row))
    before = scrape(server)["highway_batch_rows_sum", "flat", "default"]
    replies = send.together(requests)
    assert rig.groups() == [5]
    assert max(rig.jobs()) > 1
    assert statuses(replies) == [200, 200, status, 200, 200]
    assert [says in reply.body for reply in replies] == [False, False, True, False, False]
    assert sorted(rig.encoded()) == pytest.approx(sorted([*marks, odd_row[0]]))
    ran = scrape(server)["highway_batch_rows_sum", "flat", "default"] - before
    assert ran == statuses(replies).count(200)


def in_half_precision(values):
    content = np.array(values, "<f2").tobytes()
    tensor = {"name": "input", "datatype": "FP16", "shape": [1, 2, 2]}
    tensor["parameters"] = {"binary_data_size": len(content)}
    head = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    return Request("FP16", "/v2/models/flat/infer", head + content, headers)


def test_an_infinity_in_half_precision_fails_only_its_own_request(rigged):
    rig, _, send = rigged
    requests = [in_half_precision(row(mark)) for mark in (2000, np.inf, 3000)]
    assert statuses(send.together(requests)) == [200, 400, 200]
    assert rig.groups() == [3]


def check_limit_is_for_each_request(rig, send, limit, query, says):
    """Two requests of just over half the limit are over it together."""
    sizes = [limit // 2 + 1, limit // 2 + 1, limit, limit + 1, 1, 1, 1]
    requests = [marked(*[2000 + index] * size, query=query) for index, size in enumerate(sizes)]
    replies = send.together(requests)
    assert rig.groups() == [7]
    assert max(rig.jobs()) > 1
    assert statuses(replies) == [200, 200, 200, 413, 200, 200, 200]
    assert says in error_of(replies.pop(3))
    del sizes[3]
    assert [len(predictions(reply)) for reply in replies] == sizes
    assert len(rows_run(rig)) == sum(sizes)


def test_the_limit_on_rows_is_for_each_request(rigged):
    rig, _, send = rigged
    says = f"has {MAX_ROWS + 1} rows"
    check_limit_is_for_each_request(rig, send, MAX_ROWS, "?gates=none", says)


def test_the_limit_on_a_reply_is_for_each_request(rigged):
    rig, _, send = rigged
    refused = send.alone(marked(*[2000] * MAX_ROWS, query="?gates=full"))
    advice = re.search(r"at most (\d+) rows", error_of(refused))
    rig.reset()
    check_limit_is_for_each_request(rig, send, int(advice[1]), "?gates=full", advice[0])


@pytest.mark.parametrize(
    "middle", [row(3000), row(REJECT), OVERFLOWING], ids=["plain", "raising", "overflowing"]
)
def test_the_wait_in_the_queue_is_counted_once_for_each_request(rigged, middle):
    rig, server, send = rigged
    waits = "highway_queue_seconds_count", "flat", "default"
    before = scrape(server)[waits]
    send.together([marked(2000, 2001), of_rows(middle), marked(4000, 4001, 4002)])
    assert rig.jobs() == [3]
    assert scrape(server)[waits] - before == 3


@pytest.mark.parametrize("long_running", ["on a thread"], indirect=True)
@pytest.mark.parametrize("staying", range(3))
def test_a_job_is_dropped_once_all_its_clients_have_left_and_runs_if_one_stays(rigged, staying):
    rig, server, send = rigged

    def count_left():
        events = [event for event in server.events("request") if event["path"] == PATH]
        return [event["status"] for event in events].count(CLIENT_LEFT)

    before = count_left()
    [stalled] = send.start([marked(STALL)])
    rig.wait_for_stall()
    kept = send.start([marked(2000), marked(2001), marked(2002)])
    wait_for_turns(server)
    dropped = send.start([marked(3000), marked(3001)])
    wait_for_turns(server)
    assert rig.jobs() == [1, 3, 2]

    stayer = kept.pop(staying)
    # The check that drops the second job has then seen that the first one's clients left too.
    for connection in kept + dropped:
        connection.close()
    eventually(lambda: count_left() >= before + 2, 10)
    rig.release()
    assert statuses(read_replies([stalled, stayer])) == [200, 200]
    assert send.alone(marked(4000)).status == 200
    assert rows_run(rig) == [STALL, 2000, 2001, 2002, 4000]
