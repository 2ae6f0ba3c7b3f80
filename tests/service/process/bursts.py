"""Sending requests on raw sockets, alone or so that a server finds them all in one turn."""

import contextlib
import os
import signal
import socket
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
PING = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
"""It needs no key, and is not logged."""
RECEIVE_BUFFER_BYTES = 2**17
"""It is fixed, or Linux would grow it until it held any reply."""


@dataclass(frozen=True)
class Reply:
    interim: bytes
    """`CONTINUE`, if that came first."""
    status_line: bytes
    headers: list[tuple[str, str]]
    body: bytes

    @property
    def status(self):
        return int(self.status_line.split()[1])

    def header(self, name):
        return dict(self.headers).get(name)


class Manner(Enum):
    PROMPT = auto()
    WRITES_LATE = auto()
    """It completes its last body only when every prompt client has its replies."""
    READS_LATE = auto()
    """It reads only when every other client has its replies."""
    LEAVES = auto()
    """It closes its connection as soon as it has written its request."""
    LEAVES_MID_BODY = auto()


@dataclass(frozen=True)
class Client:
    requests: list
    """Of bytes, or of what converts to them. Several are pipelined."""
    manner: Manner = Manner.PROMPT

    @property
    def leaves(self):
        return self.manner in (Manner.LEAVES, Manner.LEAVES_MID_BODY)

    def writes(self):
        """Returns what it writes in the burst, and what it holds back."""
        content = b"".join(map(bytes, self.requests))
        if self.manner not in (Manner.WRITES_LATE, Manner.LEAVES_MID_BODY):
            return content, b""
        head, _, body = bytes(self.requests[-1]).partition(b"\r\n\r\n")
        held_back = len(body) if b"100-continue" in head else (len(body) + 1) // 2
        return content[:-held_back], content[-held_back:]


class Connection:
    def __init__(self, server):
        self.socket = socket.create_connection(server.address, timeout=30)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._file = self.socket.makefile("rb")

    def close(self):
        self._file.close()
        self.socket.close()

    def read_reply(self):
        interim = b""
        status_line = self._file.readline()
        if status_line.startswith(b"HTTP/1.1 100"):
            interim = status_line + self._file.readline()
            status_line = self._file.readline()
        assert status_line.startswith(b"HTTP/1.1 "), f"{status_line[:80]} starts no reply"
        headers = []
        for line in iter(self._file.readline, b"\r\n"):
            name, value = line.decode().removesuffix("\r\n").split(": ", 1)
            headers.append((name, value))
        size = int(dict(headers)["content-length"])
        body = self._file.read(size)
        assert len(body) == size
        return Reply(interim, status_line, headers, body)

    def wait_for_end(self):
        assert self._file.read() == b""

    def wait_for_continue(self):
        assert self._file.peek().startswith(CONTINUE)

    def ping(self):
        self.socket.sendall(PING)
        assert self.read_reply().body == b'{"live":true}'


class Sender(contextlib.ExitStack):
    """Checks that a connection ends if its reply says so, and otherwise uses it again."""

    def __init__(self, server):
        super().__init__()
        self._server = server
        self._idle = deque()

    def alone(self, request):
        connection = self._take_connection()
        connection.socket.sendall(bytes(request))
        [reply] = self._finish(Client([request]), connection)
        return reply

    def burst(self, clients):
        """Returns each client's replies. One that leaves has none."""
        connections = self._write(clients)
        replies = [[] for _ in clients]
        for manner in (Manner.PROMPT, Manner.WRITES_LATE, Manner.READS_LATE):
            for index, client in enumerate(clients):
                if client.manner is manner:
                    replies[index] = self._finish(client, connections[index])
        return replies

    def together(self, requests):
        """Returns the reply to each request of a burst."""
        return [reply for [reply] in self.burst([Client([request]) for request in requests])]

    def start(self, requests):
        """Sends a burst, and returns its connections without reading from them."""
        return self._write([Client([request]) for request in requests])

    def check_connections(self):
        """Checks that each idle connection still works, and was sent nothing after its reply."""
        for connection in self._idle:
            connection.ping()

    def _write(self, clients):
        connections = [self._take_connection() for _ in clients]
        with _stopped(self._server.process):
            for client, connection in zip(clients, connections, strict=True):
                connection.socket.sendall(client.writes()[0])
                if client.leaves:
                    connection.close()
        return connections

    def _take_connection(self):
        if self._idle:
            return self._idle.popleft()
        connection = Connection(self._server)
        self.callback(connection.close)
        connection.ping()  # So the server has accepted it.
        return connection

    def _finish(self, client, connection):
        *earlier, last = client.requests
        replies = [connection.read_reply() for _ in earlier]
        if client.manner is Manner.WRITES_LATE:
            if b"100-continue" in bytes(last):
                connection.wait_for_continue()
            connection.socket.sendall(client.writes()[1])
        replies.append(connection.read_reply())
        if replies[-1].header("connection") == "close":
            connection.wait_for_end()
            connection.close()
        else:
            self._idle.append(connection)
        return replies


@contextlib.contextmanager
def _stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(process.pid, os.WUNTRACED)
        yield
    finally:
        process.send_signal(signal.SIGCONT)
