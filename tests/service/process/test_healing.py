"""A worker whose device or inference thread has failed ends, and is replaced."""

import http.client
import json
import os
import signal
import socket
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from highwaynet.bundle.runtime.engine import Engine
from tests.support.clients import (
    BREAK,
    CRASH,
    FRESH,
    ROW,
    STALL,
    body_of,
    queue,
    refusal,
    send_raw,
    status_of,
)
from tests.support.embedded import embedded
from tests.support.marks import slow_unless
from tests.support.processes import eventually, running, workers_of

FAILED = "inference has failed; ending this worker"
DIED = "a worker died; replacing it"
NOT_STARTED = "a worker failed to start"


@pytest.fixture
def rigged(net, tmp_path):
    def serve(path=net.path, *, slow=True, **settings):
        command = [sys.executable, "-P", Path(__file__).with_name("rigged_workers.py")]
        env = {"SLOW_MODEL": "1" if slow else ""}
        return running("serve", path, command=command, cwd=tmp_path, env=env, **settings)

    return serve


def predict(server, row=ROW):
    return server.post("/predict", content=body_of(row), headers=FRESH)


def error_on(connection):
    with connection, http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.load(reply)["error"]


def kill_workers(server):
    for pid in workers_of(server):
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("row", "slow", "cause"),
    [
        slow_unless(False, STALL, True, "more than 1 s"),
        slow_unless(True, CRASH, True, "has died"),
        slow_unless(False, BREAK, True, "no longer runs"),
        slow_unless(False, BREAK, False, "no longer runs"),
    ],
)
def test_a_lone_worker_says_why_and_restarts_on_its_socket(row, slow, cause, rigged):
    with rigged(slow=slow, inference_timeout=1 if row is STALL else 60) as server:
        assert cause in refusal(predict(server, row), 503)
        [event] = eventually(partial(server.events, FAILED))
        assert event["level"] == "error"
        assert cause in event["reason"]
        # It no longer accepts, so this waits for the restart.
        assert predict(server).status_code == 200
        assert server.get("/v2/health/live").json() == {"live": True}
        process = psutil.Process(server.process.pid)
        assert not process.children()
        assert [Path(file.path).name for file in process.open_files()].count("device") == 1
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert {event["url"] for event in server.events("serving")} == {server.url}


@pytest.mark.slow
def test_all_that_a_failed_worker_holds_gets_a_503(rigged, tmp_path):
    """Its requests are running, queued, waiting for admission, and still arriving."""
    with rigged(inference_timeout=3, max_concurrent_requests=2, body_timeout=600) as server:
        held = [queue(server, b"{", "Content-Length: 100"), send_raw(server, body_of(STALL))]
        eventually((tmp_path / "stalled").exists)
        held += [queue(server, body_of(ROW)) for _ in range(3)]
        cause = (
            "the inference thread has been in one run for more than 3 s; "
            "if the model is that slow, raise HIGHWAY_INFERENCE_TIMEOUT"
        )
        assert [error_on(connection) for connection in held] == [(503, cause)] * 5


@pytest.mark.slow
def test_a_restart_keeps_the_default_model_and_can_be_repeated(rigged, net, tmp_path):
    net.copy_to(tmp_path / "models/net/1")
    with rigged(tmp_path / "models") as server:
        net.copy_to(tmp_path / "models/another/1")
        eventually(lambda: len(server.events("loaded")) == 2)
        for count in (1, 2):
            assert predict(server, BREAK).status_code == 503
            eventually(lambda: len(server.events(FAILED)) == count)  # noqa: B023
            assert predict(server).json()["model"] == "net"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "cause"),
    [(["starts-fail"], "the device is gone"), (["starts-hang", "impatient"], "in rigged_start")],
)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_exits_once_no_worker_can_start(workers, files, cause, rigged, tmp_path):
    with rigged(workers=workers) as server:
        for name in files:
            (tmp_path / name).touch()
        if workers == 1:
            predict(server, CRASH)
        else:
            kill_workers(server)
        assert server.process.wait(60) == 1
        assert cause in server.log
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(server.address)


@pytest.mark.slow
@pytest.mark.parametrize("row", [STALL, CRASH, BREAK], ids=["hung", "dead", "device"])
def test_one_of_two_workers_exits_and_is_replaced_while_the_other_serves(row, rigged):
    with rigged(workers=2, inference_timeout=2) as server:
        assert predict(server, row).status_code == 503
        [failed] = eventually(partial(server.events, FAILED))

        def is_replaced():
            assert predict(server).status_code == 200
            return len({event["pid"] for event in server.events("request")}) == 3

        eventually(is_replaced)
        [died] = server.events(DIED)
        assert (died["worker"], died["exit_code"]) == (failed["pid"], 1)


@pytest.mark.slow
def test_a_worker_that_cannot_start_is_tried_ever_less_often(rigged, tmp_path):
    with rigged(workers=2) as server:
        (tmp_path / "starts-fail").touch()
        os.kill(workers_of(server).pop(), signal.SIGKILL)
        eventually(lambda: len(server.events(NOT_STARTED)) >= 2)
        assert [event["retry_seconds"] for event in server.events(NOT_STARTED)[:2]] == [1, 2]
        assert predict(server).status_code == 200
        (tmp_path / "starts-fail").unlink()
        eventually(lambda: len(workers_of(server)) == 2)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_workers_are_replaced_together_and_a_signal_ends_their_start(number, rigged, tmp_path):
    with rigged(workers=2) as server:
        (tmp_path / "hung").touch()
        (tmp_path / "starts-hang").touch()
        kill_workers(server)
        eventually(lambda: (tmp_path / "hung").read_text() == "..")
        server.process.send_signal(number)
        assert server.process.wait(30) == 0


@pytest.mark.slow
@pytest.mark.parametrize("signal_first", [True, False])
def test_a_failed_server_that_is_told_to_stop_neither_drains_nor_restarts(signal_first, rigged):
    with rigged(drain_seconds=600) as server:
        upload = queue(server, b"{", "Content-Length: 100")  # It keeps the process a while longer.
        if signal_first:
            server.process.terminate()
            eventually(lambda: server.get("/v2/health/ready").status_code == 503)
        assert predict(server, CRASH).status_code == 503
        if not signal_first:
            eventually(partial(server.events, FAILED))
            server.process.terminate()
        assert status_of(upload) == 503
        assert server.process.wait(30) != 0
        assert len(server.events("serving")) == 1


@pytest.mark.slow
def test_a_request_that_outlasts_the_shutdown_gets_a_503(rigged):
    with rigged(shutdown_timeout=0.1) as server:
        upload = queue(server, b"{", "Content-Length: 100")
        server.process.terminate()
        assert error_on(upload) == (503, "the server is shutting down")
        assert server.process.wait(30) == 0


def test_an_embedded_app_fails_its_health_checks_and_leaves_its_process_alone(net, monkeypatch):
    def fail(*_):
        raise RuntimeError("the kernel failed")

    with embedded(net.path) as client:
        monkeypatch.setattr(Engine, "run", fail)
        assert "no longer runs" in refusal(client.predict([ROW]), 503)
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/net/ready"):
            reply = client.get(path)
            assert reply.status_code == 503
            assert "no longer runs" in reply.json()["error"]
