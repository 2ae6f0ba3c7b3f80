"""Accepting connections, and clients that stall outside the app."""

import contextlib
import http.client
import json
import re
import socket
import time

import psutil
import pytest

from tests.support.clients import (
    FRESH,
    ROW,
    body_of,
    request_bytes,
    send_raw,
    status_of,
    wait_for_turns,
)
from tests.support.processes import eventually, highway_after, running, serving

TIMEOUT = 0.3
H2C = (
    "Connection: Upgrade, HTTP2-Settings\r\n"
    "Upgrade: h2c\r\n"
    "HTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA"
)
BUSY_SERVER = """
import asyncio, resource, time
from highwaynet.service.process.server import Server

def slow_turn():
    time.sleep(0.02)
    turns.write(b".")
    asyncio.get_running_loop().call_soon(slow_turn)

async def start_busy(self, sockets):
    await startup(self, sockets)
    slow_turn()

resource.setrlimit(resource.RLIMIT_NOFILE, (100, 1000))
turns, startup, Server.startup = open("turns", "wb", buffering=0), Server.startup, start_busy
"""


@pytest.fixture(scope="module")
def impatient(net):
    with serving(net.path, body_timeout=TIMEOUT) as server:
        yield server


def is_open(server, connection):
    """Asks the kernel, since reading from the socket would be progress."""
    port = connection.getsockname()[1]
    return any(
        own.raddr and own.raddr.port == port
        for own in psutil.Process(server.process.pid).net_connections()
    )


def predict_on(connection):
    connection.request("POST", "/predict", body_of(ROW))
    assert "predictions" in json.load(connection.getresponse())


@pytest.mark.parametrize("dripping", [False, True])
@pytest.mark.parametrize("first_request", [False, True])
def test_headers_that_never_finish_close_the_connection(first_request, dripping, impatient):
    def is_closed():
        with contextlib.suppress(ConnectionError):
            connection.sock.sendall(b"x" if dripping else b"")
        return not is_open(impatient, connection.sock)

    with contextlib.closing(http.client.HTTPConnection(*impatient.address)) as connection:
        connection.connect() if first_request else predict_on(connection)
        connection.sock.sendall(b"POST /predict HTTP/1.1\r\nX-Slow: ")
        wait_for_turns(impatient)
        eventually(is_closed, seconds=30)  # Well before the keep-alive timeout.


@pytest.mark.parametrize("draining", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_busy_server_accepts_many_connections_in_one_turn_of_its_event_loop(
    draining, net, tmp_path
):
    """It starts with a limit on open files that is too low for them."""
    command = highway_after(BUSY_SERVER)
    connections = 200
    with (
        running("serve", net.path, command=command, cwd=tmp_path, drain_seconds=60) as server,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(server.process.kill)
        if draining:
            server.process.terminate()
            eventually(lambda: server.get("/v2/health/live").headers.get("connection") == "close")
        for _ in range(connections):
            stack.enter_context(socket.create_connection(server.address, timeout=30))
        before = (tmp_path / "turns").stat().st_size
        assert server.get("/v2/health/live", headers=FRESH).status_code == 200
        assert (tmp_path / "turns").stat().st_size - before < connections / 2


def test_endless_headers_are_refused_and_long_ones_are_not(server):
    for _ in range(3):
        assert server.get("/v2/health/live", headers={"X-Long": "x" * 600_000}).status_code == 200
    with (
        socket.create_connection(server.address, timeout=30) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /v2/health/live HTTP/1.1\r\nX-Long: " + b"x" * 50_000_000)


def test_an_idle_connection_is_kept(impatient):
    with contextlib.closing(http.client.HTTPConnection(*impatient.address)) as connection:
        predict_on(connection)
        time.sleep(3 * TIMEOUT)
        assert is_open(impatient, connection.sock)
        predict_on(connection)


@pytest.mark.slow
def test_an_idle_connection_is_closed_in_the_end(net):
    command = highway_after(
        "from highwaynet.service.process import protocol; protocol.KEEP_ALIVE_SECONDS = 0.1"
    )
    with (
        running("serve", net.path, command=command, body_timeout=600) as server,
        contextlib.closing(http.client.HTTPConnection(*server.address, timeout=30)) as connection,
    ):
        predict_on(connection)
        assert connection.sock.recv(1) == b""


def test_pipelined_replies_all_come_in_order_before_the_connection_closes(server):
    requests = [
        request_bytes(body := body_of(ROW), f"Content-Length: {len(body)}\r\nX-Request-Id: {n}")
        for n in "abc"
    ]
    last = b"HEAD /predict HTTP/1.1\r\nHost: [::1]\r\nX-Request-Id: d\r\nConnection: close\r\n\r\n"
    with (
        socket.create_connection(server.address, timeout=30) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.sendall(b"".join(requests) + last)
        replies = stream.read()
    assert re.findall(rb"x-request-id: (.)", replies) == [b"a", b"b", b"c", b"d"]
    assert replies.count(b'"predictions"') == 3


@pytest.mark.parametrize("rows", [1500, 16_000], ids=["one write", "many writes"])
def test_replies_that_are_never_read_close_the_connection(rows, impatient):
    """The requests are pipelined, so that their replies overfill the kernel's buffers."""
    request = request_bytes(json.dumps({"instances": [ROW] * rows, "gates": "full"}).encode())
    with socket.create_connection(impatient.address, timeout=30) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(request * (32_000 // rows))
            connection.recv(1, socket.MSG_PEEK)
        eventually(lambda: not is_open(impatient, connection), seconds=30)


def test_an_unread_reply_that_fits_in_the_kernels_buffer_closes_the_connection_too(impatient):
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        connection.connect(impatient.address)
        connection.sendall(
            request_bytes(json.dumps({"instances": [ROW] * 100, "gates": "full"}).encode())
        )
        connection.recv(1, socket.MSG_PEEK)
        eventually(lambda: not is_open(impatient, connection), seconds=30)


def framed(body, offer, chunked):
    if not chunked:
        return request_bytes(body, f"{offer}\r\nContent-Length: {len(body)}")
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (body[:9], body[9:], b""))
    return request_bytes(chunks, f"Transfer-Encoding: chunked\r\n{offer}")


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    "offer", [H2C, "Connection: upgrade\r\nUpgrade: websocket", "Upgrade: TLS/1.2"], ids=range(3)
)
def test_an_offer_to_upgrade_gets_the_plain_answer_however_its_packets_fall(offer, chunked, server):
    request, plain = framed(body_of(ROW), offer, chunked), server.predict([ROW]).content
    head_end = request.index(b"\r\n\r\n") + 4
    with socket.create_connection(server.address, timeout=30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for cut in (0, head_end - 20, head_end - 1, head_end, head_end + 5):
            connection.sendall(request[:cut])
            wait_for_turns(server)
            connection.sendall(request[cut:])
            with http.client.HTTPResponse(connection) as reply:
                reply.begin()
                assert (reply.status, reply.version, reply.read()) == (200, 11, plain)


def test_offers_to_upgrade_may_be_pipelined_and_large_and_close_the_connection(server):
    requests = [
        f"GET /v1/models HTTP/1.1\r\n{H2C}\r\n\r\n".encode(),
        framed(body_of(ROW) + b" " * 2**21, H2C, chunked=False),
        request_bytes(body_of(ROW)),
        framed(body_of(ROW), "Connection: close, upgrade\r\nUpgrade: h2c", chunked=True),
    ]
    with (
        socket.create_connection(server.address, timeout=30) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.sendall(b"".join(requests))
        replies = stream.read()
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200"] * 4
    assert replies.count(server.predict([ROW]).content) == 3


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("Content-Length: 100", 408),
        (f"Content-Length: {2**30}", 413),
        ("Content-Length: 100\r\nExpect: 100-continue", 100),
        ("Transfer-Encoding: chunked", 400),
        ("Transfer-Encoding: gzip", 400),
    ],
)
def test_an_offer_to_upgrade_is_held_to_the_same_rules(head, status, impatient):
    assert status_of(send_raw(impatient, b"{", f"{H2C}\r\n{head}")) == status


def test_connect_is_refused(server):
    connection = socket.create_connection(server.address, timeout=30)
    connection.sendall(b"CONNECT /predict HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert status_of(connection) == 400
