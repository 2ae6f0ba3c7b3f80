import socket
import sys
from pathlib import Path

import pytest

from tests.processes import eventually, running

ROW = [0.5, -1, 2, 0, 1, 3]
STALL, CRASH, REJECT, BREAK = ([number, *ROW[1:]] for number in (1001, 1002, 1003, 1004))


class Rig:
    """A server on an engine that misbehaves for certain rows: see rigged.py."""

    def __init__(self, net, folder):
        self._net, self._folder = net, folder

    def __call__(self, **settings):
        command = [sys.executable, "-P", Path(__file__).with_name("rigged.py")]  # Or our http/ would hide Python's.
        return running("serve", self._net.path, command=command, cwd=self._folder, **settings)

    def wait_for_stall(self):
        eventually((self._folder / "stalled").exists)

    def release(self):
        (self._folder / "released").touch()

    def batches(self):
        """The first value of each row, for each batch that has run."""
        return [[float(n) for n in line.split()] for line in (self._folder / "batches").read_text().splitlines()]


@pytest.fixture
def rig(net, tmp_path):
    return Rig(net, tmp_path)


def send_raw(server, body, head=None, path="/predict"):
    """Write a request and return its socket, without waiting for a reply."""
    connection = socket.create_connection(server.address, timeout=30)
    head = head or f"Content-Length: {len(body)}"
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: test\r\n{head}\r\n\r\n".encode() + body)
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(12)[9:12])


def refusal(reply, status):
    """The message of an error, which has one form everywhere."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json"), reply.text
    assert list(reply.json()) == ["error"]
    assert len(reply.content) < 500
    return reply.json()["error"]
