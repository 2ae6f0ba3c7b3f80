import json
import sys
from pathlib import Path

import pytest

from tests.support.clients import STALL, body_of, send_raw
from tests.support.processes import eventually, running


class Rig:
    """A server on an engine that misbehaves for certain rows: see rigged.py."""

    def __init__(self, served, folder):
        self._served = served
        self._folder = folder

    def __call__(self, *, slow=True, row_seconds=0, **settings):
        """Batches run on the device's thread if the model is slow, or else on the event loop."""
        # Without -P, our http/ would hide Python's.
        command = [sys.executable, "-P", Path(__file__).with_name("rigged.py")]
        env = {"SLOW_MODEL": "1" if slow else "", "ROW_SECONDS": str(row_seconds)}
        return running(
            "serve", self._served, command=command, cwd=self._folder, env=env, **settings
        )

    def stall(self, server):
        """Sends a request that holds the engine until `release`, and returns its socket."""
        connection = send_raw(server, body_of(STALL))
        eventually((self._folder / "stalled").exists)
        return connection

    def release(self):
        (self._folder / "released").touch()

    def batches(self):
        """The first value of each row, for each batch that has run."""
        return [firsts for firsts, _ in self._runs()]

    def ran_on_event_loop(self):
        return {on_event_loop for _, on_event_loop in self._runs()}

    def _runs(self):
        return map(json.loads, (self._folder / "batches").read_text().splitlines())


@pytest.fixture
def rig(net, tmp_path):
    return Rig(net.path, tmp_path)
