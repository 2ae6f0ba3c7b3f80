"""FastAPI dependencies, which the user of `create_app` may give to guard its routes."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from fastapi import Request, Response, params
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...core.errors import InputError
from ..admission import Ticket
from ..errors import ClientDisconnected
from ..request import Request as DecodedRequest
from .routing import InferenceRoute, check_method
from .watchdog import slow_body

BODY = "highwaynet.body"  # The key of a `_RecordedBody` in the ASGI scope.


def check_dependencies(dependencies: Sequence[params.Depends]) -> None:
    is_list = isinstance(dependencies, list | tuple)
    if not (is_list and all(isinstance(each, params.Depends) for each in dependencies)):
        raise InputError("dependencies must be a list, such as [fastapi.Depends(check_user)]")


class GuardedRoute(InferenceRoute[DecodedRequest]):
    """Has FastAPI solve the dependencies, and then answers as an unguarded route does."""

    async def endpoint_for_fastapi(self, request: Request, response: Response) -> Response:
        return _LateResponse(super().handle, response)

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        check_method(scope)
        with ExitStack() as reading:
            ticket = reading.enter_context(Ticket(self._service.settings, self._service.memory))
            body = scope[BODY] = _RecordedBody(receive, ticket, reading.close)
            await self.app(scope, body.record, send)


class _RecordedBody:
    """Lets a dependency read the body within the limits, to check a signature, and keeps it."""

    def __init__(self, receive: Receive, ticket: Ticket, release: Callable[[], None]) -> None:
        self._receive = receive
        self._ticket = ticket
        self._release = release
        self._messages: deque[Message] = deque()
        self._started = time.monotonic()

    async def record(self) -> Message:
        timeout = self._ticket.settings.body_timeout
        try:
            async with asyncio.timeout(self._started + timeout - time.monotonic()):
                message = await self._receive()
        except TimeoutError:
            raise slow_body(timeout) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnected("the client left")
        self._ticket.count_upload(len(message.get("body", b"")))
        self._messages.append(message)
        return message

    def hand_over(self) -> Receive:
        """Returns the body from its start. Whoever reads that counts its memory from now on."""
        self._release()
        return self._replay

    async def _replay(self) -> Message:
        if self._messages:
            return self._messages.popleft()
        return await self._receive()


class _LateResponse(Response):
    """Does a request's work when it is sent, and adds the headers that dependencies have set."""

    def __init__(self, answer: ASGIApp, from_dependencies: Response) -> None:
        super().__init__()
        self._answer = answer
        self._added_headers = from_dependencies.raw_headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self._added_headers]
            await send(message)

        await self._answer(scope, scope.pop(BODY).hand_over(), send_with_headers)
        if self.background:
            await self.background()
