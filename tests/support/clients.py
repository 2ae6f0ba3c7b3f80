"""Talking to a server: request bodies, raw sockets, reading replies, and many clients at once."""

import contextlib
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

ROW = [0.5, -1, 2, 0, 1, 3]
STALL, CRASH, REJECT, BREAK = ([number, *ROW[1:]] for number in (1001, 1002, 1003, 1004))
"""Rows that make the engine of the `rig` fixture misbehave."""
FRESH = {"Connection": "close"}
"""A header that gives the next request a new connection, which any worker may accept."""


def body_of(*rows):
    return json.dumps({"instances": rows}).encode()


def by_column(records):
    return {key: [record[key] for record in records] for key in records[0]}


def marked(number, count=1):
    return body_of(*[[number, *ROW[1:]]] * count)


def request_bytes(body, head=None, path="/predict"):
    head = head or f"Content-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode() + body


def send_raw(server, body, head=None, path="/predict"):
    """Writes a request and returns its socket, without waiting for a reply."""
    connection = socket.create_connection(server.address, timeout=30)
    connection.sendall(request_bytes(body, head, path))
    return connection


def wait_for_turns(server):
    """Returns once the server's event loop has had the turns to act on what was sent before."""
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
    """Returns the message of an error, which has one form everywhere."""
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/json"
    assert list(reply.json()) == ["error"]
    assert len(reply.content) < 500
    return reply.json()["error"]


def scrape(server, headers=None):
    """Returns each sample by its name and then its labels' values, in the order of their names."""
    text = server.get("/metrics", headers=FRESH | (headers or {})).text
    samples = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = [value for _, value in sorted(sample.labels.items())]
            samples[sample.name, *labels] = sample.value
    return samples


@contextlib.contextmanager
def clients(server, count, ask):
    """Calls `ask(number, turn, connection)` on threads, until the block ends or it is False."""
    stop = threading.Event()

    def loop(number):
        connection = http.client.HTTPConnection(*server.address, timeout=60)
        with contextlib.closing(connection):
            for turn in range(100_000):
                if stop.is_set() or ask(number, turn, connection) is False:
                    return

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(loop, number) for number in range(count)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()
