"""A log that nobody reads."""

import json
import subprocess
import sys

import httpx2
import pytest

from tests.service.conftest import ROW, body_of
from tests.support.processes import environment


@pytest.mark.slow
def test_the_server_drops_lines_that_nobody_reads_and_says_how_many(net):
    """The writer's buffer is made small, so that a few hundred requests fill it."""
    shrink = "from highwaynet.service.process import log_writer; log_writer.MAX_PENDING_LINES = 20"
    start = f"{shrink}; from highwaynet.cli import main; main()"
    command = [sys.executable, "-P", "-c", start, "serve", net.path]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=environment(port=0, device="cpu"), pipesize=4096
    ) as process:
        try:
            events = map(json.loads, process.stderr)
            url = next(event["url"] for event in events if event["message"] == "serving")
            with httpx2.Client(base_url=url, timeout=30, trust_env=False) as client:
                assert all(
                    client.post("/predict", content=body_of(ROW)).is_success for _ in range(500)
                )
                assert client.get("/v2/health/live").is_success
            accounted, dropped = 0, 0
            while accounted + dropped < 500:
                event = next(events)
                accounted += event["message"] == "request"
                dropped += event.get("lines", 0)
            assert (accounted + dropped, dropped > 0) == (500, True)
        finally:
            process.kill()
