"""A log that nobody reads, and one of a name that JSON cannot hold."""

import json
import os
import subprocess

import httpx2
import pytest

from tests.support.clients import ROW, body_of
from tests.support.processes import environment, eventually, highway_after, serving


@pytest.mark.slow
def test_the_server_drops_lines_that_nobody_reads_and_says_how_many(net):
    """The writer's buffer is made small, so that a few hundred requests fill it."""
    shrink = "from highwaynet.service.process import log_writer; log_writer.MAX_PENDING_LINES = 20"
    command = [*highway_after(shrink), "serve", net.path]
    env = environment(port=0, device="cpu")
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=env, pipesize=4096) as process:
        try:
            events = map(json.loads, process.stderr)
            url = next(event["url"] for event in events if event["message"] == "serving")
            with httpx2.Client(base_url=url, timeout=30, trust_env=False) as client:
                for _ in range(500):
                    assert client.post("/predict", content=body_of(ROW)).is_success
                assert client.get("/v2/health/live").is_success
            accounted, dropped = 0, 0
            while accounted + dropped < 500:
                event = next(events)
                accounted += event["message"] == "request"
                dropped += event.get("lines", 0)
            assert (accounted + dropped, dropped > 0) == (500, True)
        finally:
            process.kill()


@pytest.mark.slow
def test_a_name_that_is_not_utf_8_is_logged_as_json(net, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    served = tmp_path / name
    served.mkdir()
    with serving(served) as server:
        assert server.events(rf"{tmp_path}/caf\udce9 is empty; waiting for a model")
        net.copy_to(served / name / "1")
        [event] = eventually(lambda: server.events("refused"))
        assert server.get("/v1/models").json()["models"] == [event["model"]] == [r"caf\xe9"]
