"""Starting, following the folder, workers, and stopping."""

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests import zoo
from tests.bundle.runtime.test_engine import with_tf32_weights
from tests.processes import eventually, highway, serving
from tests.service.conftest import ROW, refusal


def versions(server, name="net"):
    return server.get(f"/v1/models/{name}").json().get("versions")


@contextlib.contextmanager
def clients(count, ask):
    """Each calls `ask(number, turn, connections)` until the block ends or it returns False."""
    stop = threading.Event()

    def loop(number):
        with contextlib.ExitStack() as stack:
            state = {"stack": stack}
            for turn in range(100_000):
                if stop.is_set() or ask(number, turn, state) is False:
                    return

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(loop, number) for number in range(count)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def connection_in(state, server):
    if "connection" not in state:
        connection = http.client.HTTPConnection(*server.address, timeout=60)
        state["connection"] = state["stack"].enter_context(contextlib.closing(connection))
    return state["connection"]


def test_64_clients_get_their_own_answers_while_versions_come_and_go(net, other_net, tmp_path):
    rows = zoo.rows_for((6,), 64 * 20)
    expected, answered = {1: net.expected(rows)[1], 0: other_net.expected(rows)[1]}, Counter()
    bad_rows = [ROW[:5], [None] * 6, zoo.OVERFLOWING]
    net.copy_to(tmp_path / "net" / "1")

    def ask(number, turn, state):
        index, is_bad = number * 20 + turn % 20, (number + turn) % 10 == 0
        row = bad_rows[number % 3] if is_bad else rows[index].tolist()
        connection = connection_in(state, server)
        connection.request("POST", "/predict", json.dumps({"instances": [row], "gates": "full"}))
        reply = json.load(response := connection.getresponse())
        assert response.status == (400 if is_bad else 200), reply
        if not is_bad:
            gates = expected[int(reply["version"]) % 2][index]
            assert np.abs(reply["predictions"][0]["gates"] - gates).max() < 2e-5
            answered[reply["version"]] += 1

    def wait_for_traffic(version):
        start = answered[version]
        eventually(lambda: answered[version] > start + 100)

    with serving(tmp_path) as server, clients(64, ask):
        for version in (2, 3, 4):
            (net if version % 2 else other_net).copy_to(tmp_path / "net" / str(version))
            wait_for_traffic(str(version))
        assert versions(server) == ["4", "3"]
        for version in (4, 3, 2):
            shutil.rmtree(tmp_path / "net" / str(version))
            wait_for_traffic(str(version - 1))


def test_a_broken_version_is_reported_and_tried_again_when_it_changes(net, other_net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    with serving(tmp_path, keep_versions=1) as server:
        wrong = with_tf32_weights(net.path, tmp_path / "net")
        (half := tmp_path / "net" / "3").mkdir()
        shutil.copy(other_net.path / "manifest.json", half)
        eventually(lambda: "model.onnx" in server.get("/v1/models/net").json()["refused"].get("3", ""))
        refused = server.get("/v1/models/net").json()["refused"]
        assert "failed its probe" in refused[wrong.name]
        assert str(tmp_path) not in str(refused)
        assert [entry["state"] for entry in server.post("/v2/repository/index").json()] == [
            "READY",
            *["UNAVAILABLE"] * 2,
        ]
        assert 'highway_refused_versions{model="net"} 2.0' in server.get("/metrics").text
        assert server.predict([ROW]).json()["version"] == "1"
        assert server.get("/v2/models/net/versions/3/ready").status_code == 503

        shutil.copytree(other_net.path, half, dirs_exist_ok=True)
        eventually(lambda: versions(server) == ["3"])
        assert [event["version"] for event in server.events("refused")].count(wrong.name) == 1


def test_models_come_and_go_and_each_has_its_own_readiness(net, tmp_path):
    with serving(tmp_path) as server:
        assert (server.get("/v2/health/live").status_code, server.get("/v2/health/ready").status_code) == (200, 503)
        (tmp_path / "broken" / "1").mkdir(parents=True)
        net.copy_to(tmp_path / "2024" / "7")
        eventually(lambda: versions(server, "2024") and versions(server, "broken") == [])
        assert server.get("/v2/health/ready").status_code == 200
        assert [server.get(f"/v2/models/{name}/ready").json()["ready"] for name in ("2024", "broken")] == [True, False]
        assert "failed to load" in refusal(server.predict([ROW], "/v1/models/broken:predict"), 503)
        assert "no default model" in refusal(server.predict([ROW]), 404)
        shutil.rmtree(tmp_path / "2024")
        eventually(lambda: server.get("/v1/models").json() == {"models": ["broken"]})
        assert server.get("/v2/health/ready").status_code == 503


def test_the_default_model_can_be_named(net, tmp_path):
    for name in "ab":
        net.copy_to(tmp_path / name / "1")
    with serving(tmp_path, default_model="b") as server:
        assert server.predict([ROW]).json()["model"] == "b"
        assert server.address[0] == "127.0.0.1"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_with_nothing_to_serve_says_why_and_exits(workers, net, tmp_path):
    result = highway("serve", with_tf32_weights(net.path, tmp_path / "m"), "--port", 0, "--workers", workers)
    assert result.returncode == 1
    assert "failed its probe" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_mistakes_in_starting_are_messages(net, tmp_path):
    (tmp_path / "notes.txt").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, env, message in (
            ([tmp_path, "--port", 0], {}, "holds no bundle"),
            ([net.path, "--port", 0, "--default-model", "x"], {}, "which has: net"),
            ([net.path, "--port", taken.getsockname()[1]], {}, "cannot listen"),
            ([net.path], {"HIGHWAY_PORT": "tcp://service:80"}, "HIGHWAY_PORT is"),
            ([net.path], {"HIGHWAY_API_KEY": ""}, "HIGHWAY_API_KEY is"),
        ):
            result = highway("serve", *arguments, env=env)
            assert (result.returncode, message in result.stderr.splitlines()[-1]) == (2, True), result.stderr


@pytest.mark.parametrize("workers", [1, 2] * int(os.environ.get("DRAIN_TRIALS", 1)))
def test_sigterm_under_load_loses_no_request_that_was_sent(workers, net):
    """A client may be refused a connection. Once it has one and has written to it, it must be answered."""
    answered, body = Counter(), json.dumps({"instances": [ROW]})

    def ask(number, turn, state):
        connection = connection_in(state, server)
        try:
            if connection.sock is None:
                connection.connect()
        except ConnectionRefusedError:
            return False
        connection.request("POST", "/predict", body, {"Connection": "close"} if number % 2 else {})
        assert "predictions" in json.load(connection.getresponse())
        answered[number] += 1
        return True

    with serving(net.path, workers=workers, drain_seconds=0.7) as server, clients(16, ask):
        eventually(lambda: len(answered) == 16)
        server.process.terminate()
        eventually(lambda: server.get("/v2/health/ready").status_code == 503)
        assert server.process.wait(30) == 0


def test_a_killed_worker_is_replaced_and_workers_leave_with_their_supervisor(net):
    def workers():
        return {event["pid"] for event in server.events("loaded") if psutil.pid_exists(event["pid"])}

    with serving(net.path, workers=2) as server:
        os.kill(victim := workers().pop(), signal.SIGKILL)
        eventually(lambda: len(workers() - {victim}) == 2)
        assert server.predict([ROW]).status_code == 200
        orphans = [psutil.Process(pid) for pid in workers()]
        server.process.kill()
        eventually(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in orphans))
