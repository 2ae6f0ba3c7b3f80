"""What a worker that replaces another makes of the folder."""

import os
import signal

import pytest

from tests.support.clients import FRESH, ROW
from tests.support.processes import eventually, serving

pytestmark = pytest.mark.slow


def replace_every_worker(server):
    """Afterwards only a new worker can answer."""
    for pid in {event["pid"] for event in server.events("loaded")}:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(server.events("a worker died; replacing it")) == 2)


def test_it_promotes_nothing_and_awaits_no_model_that_was_served_or_added_later(net, tmp_path):
    for version in ("net/1", "net/2", "other/1"):
        net.copy_to(tmp_path / version)
    (tmp_path / "net" / "pinned.txt").write_text("1")
    with serving(tmp_path, workers=2, default_model="net") as server:
        (tmp_path / "net" / "pinned.txt").write_text("")
        (tmp_path / "later" / "1").mkdir(parents=True)
        replace_every_worker(server)
        assert server.get("/v2/health/ready", headers=FRESH).status_code == 200
        assert server.predict([ROW]).status_code == 503
        assert server.predict([ROW], "/v1/models/other:predict").status_code == 200


def test_it_awaits_a_model_that_was_refused_at_the_start(net, tmp_path):
    net.copy_to(tmp_path / "net" / "1")
    (tmp_path / "broken" / "1").mkdir(parents=True)
    with serving(tmp_path, workers=2) as server:
        replace_every_worker(server)
        assert server.get("/v2/health/ready", headers=FRESH).status_code == 503
