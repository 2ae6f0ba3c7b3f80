"""The app in the tests' own process, for tests that need no socket, signal or worker."""

import contextlib
import logging
from logging.handlers import BufferingHandler

from fastapi.testclient import TestClient

from highwaynet.service import create_app
from tests.support.processes import Server


class Embedded(TestClient):
    """A client like `Server`, which starts in a tenth of the time."""

    predict = Server.predict

    def __init__(self, app, records):
        super().__init__(app)
        self._records = records

    @property
    def log(self):
        return "\n".join(record.getMessage() for record in self._records)

    def events(self, message):
        events = [record.msg for record in self._records]
        return [event.fields for event in events if event.message == message]


@contextlib.contextmanager
def embedded(path, **settings):
    logger = logging.getLogger("highwaynet")
    handler = BufferingHandler(capacity=float("inf"))
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        app = create_app(path, **{"poll_seconds": 0.02, "device": "cpu"} | settings)
        yield stack.enter_context(Embedded(app, handler.buffer))
