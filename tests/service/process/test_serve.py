"""Starting and stopping."""

import json
import os
import socket
from collections import Counter

import pytest

from tests.support.bundles import with_tf32_weights
from tests.support.clients import ROW, clients
from tests.support.processes import eventually, highway, serving


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_server_with_nothing_to_serve_says_why_and_exits(workers, net, tmp_path):
    wrong = with_tf32_weights(net.path, tmp_path / "m")
    result = highway("serve", wrong, "--port", 0, "--workers", workers)
    assert result.returncode == 1
    assert "failed its probe" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_mistakes_in_starting_are_messages(net, tmp_path):
    (tmp_path / "notes.txt").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, env, message in (
            ([tmp_path, "--port", 0], {}, "holds no bundle"),
            ([net.path, "--port", 0, "--default-model", "x"], {}, "which has: net"),
            ([net.path, "--port", taken.getsockname()[1]], {}, "cannot listen"),
            ([net.path], {"HIGHWAY_PORT": "tcp://service:80"}, "HIGHWAY_PORT is"),
            ([net.path], {"HIGHWAY_API_KEY": ""}, "for no key, leave it unset"),
        ):
            result = highway("serve", *arguments, env=env)
            assert result.returncode == 2, result.stderr
            assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("workers", [1, 2] * int(os.environ.get("DRAIN_TRIALS", 1)))
@pytest.mark.slow
def test_sigterm_under_load_loses_no_request_that_was_sent(workers, net):
    """A client may be refused a connection. One that has written to its connection is answered."""
    answered, body = Counter(), json.dumps({"instances": [ROW]})

    def ask(number, turn, connection):
        try:
            if connection.sock is None:
                connection.connect()
        except ConnectionRefusedError:
            return False
        connection.request("POST", "/predict", body, {"Connection": "close"} if number % 2 else {})
        assert "predictions" in json.load(connection.getresponse())
        answered[number] += 1
        return True

    with serving(net.path, workers=workers, drain_seconds=0.7) as server, clients(server, 16, ask):
        eventually(lambda: len(answered) == 16)
        server.process.terminate()
        eventually(lambda: server.get("/v2/health/ready").status_code == 503)
        assert server.process.wait(30) == 0
