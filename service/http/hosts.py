"""The check of a request's Host header, which keeps web pages from reading a local server.

A page can have its own name resolve to 127.0.0.1, which is DNS rebinding. The browser then lets it
read the replies, but still sends that name as the Host. An IP address cannot be rebound.
"""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from starlette.types import Scope

from ...core.errors import quoted
from ..errors import BadRequest
from ..settings import Settings, as_ip_address

HOST_HEADER = re.compile(
    r"(?:(?P<name>[\w.-]{1,254})|\[(?P<ipv6>[\da-f:.]{2,45})\])(?::\d{0,5})?", re.ASCII
)
CACHE_SIZE = 256


class HostCheck:
    """Checks every request if hosts are listed, and otherwise those of a local server with no key.

    The connection tells whether a server is local, since another program may have chosen its
    address. A server that is known to be open to other machines is not local on any connection.
    """

    def __init__(self, settings: Settings) -> None:
        self._is_listed = bool(settings.allowed_hosts)
        address = as_ip_address(settings.host)
        is_open = address is not None and address.is_unspecified
        self._guards_loopback = not settings.api_key and not is_open
        self._allows_any = "*" in settings.allowed_hosts
        self._patterns = ("localhost", settings.host.lower(), *settings.allowed_hosts)
        # A refusal is raised and so is not cached, which keeps long headers out of the cache.
        self._check_once = lru_cache(CACHE_SIZE)(self._check)

    def check(self, scope: Scope, host: bytes | None) -> None:
        """Raises BadRequest for a host that is not allowed. No browser leaves the header out."""
        if host and self._applies_to(scope):
            self._check_once(host)

    def _applies_to(self, scope: Scope) -> bool:
        if self._is_listed:
            return not self._allows_any
        server = scope.get("server")
        return self._guards_loopback and server is not None and _is_loopback(server[0])

    def _check(self, host: bytes) -> None:
        header = host.decode("latin-1").strip(" \t").lower()
        match = HOST_HEADER.fullmatch(header)
        if not match:
            raise BadRequest(f"the Host header {quoted(header)} is not a host and a port")
        name = (match["name"] or match["ipv6"]).removesuffix(".")
        if as_ip_address(name) or any(fnmatchcase(name, pattern) for pattern in self._patterns):
            return
        raise BadRequest(
            f"the Host header names {quoted(name)}, but to keep web pages from reading it, this "
            "server answers only to localhost, IP addresses and the names in "
            "HIGHWAY_ALLOWED_HOSTS; add the name there if it is yours"
        )


@lru_cache(CACHE_SIZE)
def _is_loopback(host: str) -> bool:
    """`host` may also be the path of a Unix socket, or the name that a test client gives."""
    address = as_ip_address(host)
    if address is None:
        return False
    # A socket for both families gives 127.0.0.1 as ::ffff:127.0.0.1.
    unmapped = getattr(address, "ipv4_mapped", None) or address
    return unmapped.is_loopback
