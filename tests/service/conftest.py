import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from highwaynet.bundle.format.store import read_bundle, write_bundle
from tests.conftest import FIXTURES
from tests.service.flat_requests import PATH, row
from tests.service.process.bursts import Sender
from tests.support.clients import STALL, body_of, send_raw
from tests.support.processes import eventually, running


class Rig:
    """A server on an engine that misbehaves for certain rows: see rigged.py."""

    def __init__(self, served, folder):
        self._served = served
        self._folder = folder

    def __call__(self, *, slow=True, row_seconds=0, env=None, **settings):
        """Batches run on the device's thread if the model is slow, or else on the event loop."""
        # Without -P, our http/ would hide Python's.
        command = [sys.executable, "-P", Path(__file__).with_name("rigged.py")]
        env = {"SLOW_MODEL": "1" if slow else "", "ROW_SECONDS": str(row_seconds)} | (env or {})
        return running(
            "serve", self._served, command=command, cwd=self._folder, env=env, **settings
        )

    def stall(self, server):
        """Sends a request that holds the engine until `release`, and returns its socket."""
        connection = send_raw(server, body_of(STALL))
        self.wait_for_stall()
        return connection

    def wait_for_stall(self):
        eventually((self._folder / "stalled").exists)

    def release(self):
        (self._folder / "released").touch()

    def reset(self):
        """Forgets what was noted, and lets the engine stall again."""
        for name in ("batches", "groups", "jobs", "encoded", "stalled", "released"):
            (self._folder / name).unlink(missing_ok=True)

    def groups(self):
        """How many requests were in each group that got to inference. A lone one counts as 1."""
        return self._notes("groups")

    def jobs(self):
        """How many requests were in each job that was queued."""
        return self._notes("jobs")

    def encoded(self):
        """The first value of each flat row, each time that it was encoded."""
        return [first for firsts in self._notes("encoded") for first in firsts]

    def batches(self):
        """The first value of each row, for each batch that has run."""
        return [firsts for firsts, _ in self._notes("batches")]

    def ran_on_event_loop(self):
        return {on_event_loop for _, on_event_loop in self._notes("batches")}

    def _notes(self, name):
        path = self._folder / name
        path.touch()
        return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def rig(net, tmp_path):
    return Rig(net.path, tmp_path)


@pytest.fixture(scope="session")
def mergeable(tmp_path_factory):
    """The models `table`, `text` and `flat`, to which no float32 is large enough for a warning.

    So the rig's marked rows are plain, and can be merged.
    """
    folder = tmp_path_factory.mktemp("mergeable")
    shutil.copytree(FIXTURES / "format-1-table" / "bundle", folder / "table" / "1")
    shutil.copytree(FIXTURES / "text-format-2-pretrained" / "bundle", folder / "text" / "1")
    bundle = read_bundle(FIXTURES / "format-2" / "bundle")
    wide = bundle.manifest.inputs[0].model_copy(update={"usual_range": (-1e38, 1e38)})
    manifest = bundle.manifest.model_copy(update={"inputs": (wide,)})
    write_bundle(folder / "flat", replace(bundle, manifest=manifest))
    return folder


@pytest.fixture
def rigged(long_running):
    """A module's rig on `mergeable` with nothing noted yet, its server, and a sender."""
    rig, server = long_running
    rig.reset()
    with Sender(server) as send:
        yield rig, server, send
        rig.release()
        server.predict([row(0)], PATH)  # So that a stall has ended before the next test.
        send.check_connections()
