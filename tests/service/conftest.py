import json
import socket
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import eventually, running

ROW = [0.5, -1, 2, 0, 1, 3]
STALL, CRASH, REJECT, BREAK = ([number, *ROW[1:]] for number in (1001, 1002, 1003, 1004))
FRESH = {"Connection": "close"}
"""A header that gives the next request a new connection, which any worker may accept."""


class Rig:
    """A server on an engine that misbehaves for certain rows: see rigged.py."""

    def __init__(self, net, folder):
        self._net, self._folder = net, folder

    def __call__(self, *, slow=True, **settings):
        """A slow model's batches run on the device's thread, and a quick one's on the event loop."""
        command = [
            sys.executable,
            "-P",
            Path(__file__).with_name("rigged.py"),
        ]  # Or our http/ would hide Python's.
        env = {"SLOW_MODEL": "1" if slow else ""}
        return running(
            "serve", self._net.path, command=command, cwd=self._folder, env=env, **settings
        )

    def stall(self, server):
        """Sends a request that holds the engine until `release`, and returns its socket."""
        connection = send_raw(server, body_of(STALL))
        eventually((self._folder / "stalled").exists)
        return connection

    def release(self):
        (self._folder / "released").touch()

    def batches(self):
        """The first value of each row, for each batch that has run."""
        return [firsts for firsts, _ in self._runs()]

    def ran_on_event_loop(self):
        return {on_event_loop for _, on_event_loop in self._runs()}

    def _runs(self):
        return map(json.loads, (self._folder / "batches").read_text().splitlines())


@pytest.fixture
def rig(net, tmp_path):
    return Rig(net, tmp_path)


def body_of(*rows):
    return json.dumps({"instances": rows}).encode()


def by_column(records):
    return {key: [record[key] for record in records] for key in records[0]}


def marked(number, count=1):
    return body_of(*[[number, *ROW[1:]]] * count)


def request_bytes(body, head=None, path="/predict"):
    head = head or f"Content-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\nHost: test\r\n{head}\r\n\r\n".encode() + body


def send_raw(server, body, head=None, path="/predict"):
    """Writes a request and returns its socket, without waiting for a reply."""
    connection = socket.create_connection(server.address, timeout=30)
    connection.sendall(request_bytes(body, head, path))
    return connection


def wait_for_turns(server):
    """Returns once the server's event loop has had the turns that it needs to act on what was sent before."""
    for _ in range(3):
        assert server.get("/v1/models").status_code == 200


def queue(server, body, head=None, path="/predict"):
    """Sends a request, and returns its socket once the server has got as far with it as it can."""
    connection = send_raw(server, body, head, path)
    wait_for_turns(server)
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(12)[9:12])


def refusal(reply, status):
    """The message of an error, which has one form everywhere."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json"), (
        reply.text
    )
    assert list(reply.json()) == ["error"]
    assert len(reply.content) < 500
    return reply.json()["error"]


def scrape(server, headers=None):
    families = text_string_to_metric_families(
        server.get("/metrics", headers=FRESH | (headers or {})).text
    )
    return {
        (s.name, *(s.labels[key] for key in sorted(s.labels))): s.value
        for f in families
        for s in f.samples
    }
