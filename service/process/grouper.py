"""Sorts the small requests of one event-loop turn into groups, and calls the app for each.

A group is the requests for one path. They share the work of routing, and none waits for a group to
form. Each gets the status, headers and body that it would get alone, with its own id, warnings,
errors, count and log line.

A request goes alone if the others would wait for it:
- Its body is 64 KiB or more, is compressed, or has not all arrived with its headers.
- It has image files, or many texts or cells.
- It asks for gates by position, a compressed reply, or a reply of over 1 MiB.
- The server is at one of its limits.
- It is pipelined behind another, or its client is not reading.

It also goes alone if it is of a rare kind:
- It is HTTP/1.0, offers an upgrade, or has `Expect` or a repeated header.
- Its URL has escapes or the root path.

There are no groups if OpenTelemetry is set up, or in an app from `create_app`, since spans and a
user's middleware must see each request. Requests that go alone still share batches.

This module checks the URL and the headers, `protocol` the connection, and `http.routing` the rest.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Coroutine
from functools import lru_cache

from starlette.types import ASGIApp, Message, Scope

from ..http.groups import MEMBERS, Member

MAX_MEMBERS = 64
"""More share little more work, and the first would wait longer for the last to be decoded."""
CACHED_URLS = 256
PLAIN_URL = re.compile(rb"/[\w./:-]*(\?[\w=&]*)?")
"""It has nothing to unquote."""

StartTask = Callable[[Coroutine[None, None, None]], None]


class Grouper:
    """A group starts in the turn in which a lone request would, so no request waits for one."""

    def __init__(
        self, app: ASGIApp, match_route: Callable[[str], Scope], start_task: StartTask
    ) -> None:
        self._app = app
        self._match_route = match_route
        self.find_target = lru_cache(CACHED_URLS)(self._find_target)
        self._start_task = start_task
        self._arrivals: list[Member] = []

    def _find_target(self, url: bytes) -> Scope | None:
        """Returns the scope's fields for a POST to a URL, or None if it cannot join a group."""
        raw_path, _, query = url.partition(b"?")
        path = raw_path.decode("latin-1")
        if not (PLAIN_URL.fullmatch(url) and self._match_route(path)):
            return None
        return {"method": "POST", "path": path, "raw_path": raw_path, "query_string": query}

    def add(self, member: Member) -> None:
        """Takes a POST that has a target, as soon as the headers have been read."""
        if not self._arrivals:
            self._start_task(self._answer_arrivals())
        self._arrivals.append(member)

    async def _answer_arrivals(self) -> None:
        groups = self._take_groups()
        while len(groups) > 1:
            self._start_task(self._call_app(groups.pop(1)))
        if groups:
            await self._call_app(groups.pop())

    def _take_groups(self) -> list[list[Member]]:
        """Returns the arrivals that can be grouped, and starts the others alone."""
        alike: dict[tuple[str, bytes | None], list[Member]] = defaultdict(list)
        arrivals = self._arrivals
        self._arrivals = []
        for member in arrivals:
            if member.has_plain_headers() and member.is_ready():
                # CORS gives all of a group's replies the headers for one origin.
                alike[member.scope["path"], member.headers.get(b"origin")].append(member)
            else:
                member.start_alone()
        groups = []
        for members in alike.values():
            for start in range(0, len(members), MAX_MEMBERS):
                groups.append(members[start : start + MAX_MEMBERS])
        return groups

    async def _call_app(self, members: list[Member]) -> None:
        async def share_headers(start: Message) -> None:
            headers = tuple(start["headers"])
            for member in members:
                member.shared_headers = headers

        # A copy, since the app writes in it, and the first member may yet go alone.
        scope = {**members[0].scope, MEMBERS: members}
        await self._app(scope, _receive_nothing, share_headers)


async def _receive_nothing() -> Message:
    raise RuntimeError("a group has no body of its own; each member has one")
