"""Groups: small requests for one path, which pass through the app as one ASGI call.

A server starts a group by putting its members in the scope, under MEMBERS. Each member is answered
by itself, and the call's own reply carries only the headers that all of them get.
"""

from abc import ABC, abstractmethod

from starlette.types import Scope

from ..loader import NO_TARGET
from ..state import Service
from .outcomes import failure_reply, record
from .replies import Headers, Reply
from .request import RequestContext

MEMBERS = "highwaynet.members"
GROUP = "highwaynet.group"


class Member(RequestContext, ABC):
    """A request that may join a group. The server gives the methods that use its connection."""

    scope: Scope
    body: bytes
    shared_headers: Headers
    """Those that the app gave to the whole group."""

    def has_plain_headers(self) -> bool:
        """Returns False if they ask for more than a reply, or if one of them is repeated."""
        headers = self.headers
        if b"content-encoding" in headers or b"expect" in headers:
            return False
        return len(headers) == len(self.scope["headers"])

    @abstractmethod
    def is_ready(self) -> bool:
        """Returns whether its body is small and whole, and a reply could be sent at once."""

    @abstractmethod
    def respond(self, reply: Reply) -> None:
        """Sends the whole reply, with its length and the request's id."""

    @abstractmethod
    def start_alone(self) -> None:
        """Gives the request to the app again, as an ASGI call of its own."""

    @abstractmethod
    def has_left(self) -> bool:
        """Returns whether the client has disconnected."""


class Group:
    """The members that are still to be answered. Each leaves by one of these methods."""

    def __init__(self, scope: Scope, service: Service) -> None:
        self._scope = scope
        self._service = service
        self.members: dict[Member, None] = dict.fromkeys(scope[MEMBERS])
        self.target = NO_TARGET

    def answer(self, members: list[Member], replies: list[Reply]) -> None:
        """Sends replies that have one status. No client waits while they are counted."""
        for member, reply in zip(members, replies, strict=True):
            del self.members[member]
            member.respond(reply)
        record(self._service, self._scope, self.target, replies[0].status, members)

    def fail(self, member: Member, error: BaseException) -> None:
        self.answer([member], [failure_reply(self._service, member, error)])

    def hand_back(self, member: Member) -> None:
        """Lets a request go alone, since the others would have to wait for it."""
        del self.members[member]
        member.start_alone()
