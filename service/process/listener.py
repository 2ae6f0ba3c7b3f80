"""The listening socket, and closing it without losing a request."""

import contextlib
import ctypes
import math
import socket
import struct
import sys

from ...core.errors import InputError

BACKLOG = 2048
SO_ATTACH_FILTER = 26
DROP_SYN = (  # Classic BPF over the TCP header, as (opcode, jump if true, jump if false, operand).
    (0x30, 0, 0, 13),  # Load the flags.
    (0x45, 0, 1, 0x02),  # If SYN is set,
    (0x06, 0, 0, 0),  # drop the packet,
    (0x06, 0, 0, 0xFFFFFFFF),  # and otherwise keep it whole.
)


def listen(host: str, port: int, send_timeout: float) -> socket.socket:
    """Opens the socket. Linux ends a connection whose client reads nothing for `send_timeout`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error.strerror or error}; "
            "choose another --host or --port"
        ) from None
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # A sandboxed kernel may lack it.
            milliseconds = min(math.ceil(send_timeout * 1000), 2**31 - 1)
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    return listener


def raise_open_file_limit() -> None:
    """Each connection takes a file descriptor, and the usual soft limit is only 1,024."""
    if sys.platform == "linux":
        import resource

        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stop_handshakes(listener: socket.socket) -> None:
    """Drops new handshakes, while connections that have begun can still be accepted.

    The kernel completes handshakes on its own, and a client then sends at once. Closing the socket
    would reset those connections with their requests unread. A client whose SYN is dropped has
    sent nothing, and is refused when it tries again. Only Linux offers this; elsewhere, a request
    can be lost as the socket closes.
    """
    if sys.platform == "linux":
        steps = b"".join(struct.pack("HBBI", *step) for step in DROP_SYN)
        program = ctypes.create_string_buffer(steps)
        description = struct.pack("HP", len(DROP_SYN), ctypes.addressof(program))
        with contextlib.suppress(OSError):  # A sandboxed kernel may lack it too.
            listener.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, description)
