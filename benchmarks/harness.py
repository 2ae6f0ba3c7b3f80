"""What the benchmarks share: servers on one core, and wrk on another."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from highwaynet.bundle.format.manifest import OUTPUTS_FOR
from highwaynet.core.types import Array

HIGHWAY = str(Path(sys.executable).with_name("highway"))
CACHE = Path.home() / ".cache" / "highway-benchmarks"
WRK_SUMMARY = """function done(summary)
  local e = summary.errors
  local failed = e.connect + e.read + e.write + e.timeout
  print(string.format("%d %d %d %d", summary.requests, summary.duration, e.status, failed))
end"""
WRK_ROTATION = """local requests, sent = {{}}, 0
function init()
  for n = 0, {count} - 1 do
    local file = io.open("{prefix}" .. n, "rb")
    requests[n] = wrk.format(nil, nil, nil, file:read("*a"))
    file:close()
  end
end
function request() sent = sent + 1 return requests[sent % {count}] end"""


@dataclass(frozen=True)
class Post:
    url: str
    body: bytes
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)
    other_bodies: tuple[bytes, ...] = ()
    """Under load, these are sent in rotation with `body`."""

    def send(self) -> bytes:
        with urllib.request.urlopen(
            urllib.request.Request(self.url, self.body, dict(self.headers)), timeout=30
        ) as reply:
            return bytes(reply.read())


def binary_post(url: str, rows: Array) -> Post:
    tensor = {
        "name": "input",
        "datatype": "FP32",
        "shape": rows.shape,
        "parameters": {"binary_data_size": rows.nbytes},
    }
    outputs = [{"name": name} for name in OUTPUTS_FOR["mean"]]
    text = json.dumps(
        {"inputs": [tensor], "outputs": outputs, "parameters": {"binary_data_output": True}}
    ).encode()
    return Post(
        f"{url}/v2/models/m/infer",
        text + rows.tobytes(),
        (("Inference-Header-Content-Length", str(len(text))),),
    )


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running(
    command: list[str], env: dict[str, str], ready: Post, log: str
) -> Iterator[subprocess.Popen[bytes]]:
    """A server on core 0, once it answers."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{log}.log").open("w") as file:
        server = subprocess.Popen(
            ["taskset", "-c", "0", *command],
            env=os.environ | env,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 120
        while not _answers(ready):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{ready.url} never answered; see {CACHE / log}.log")
            time.sleep(0.2)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(server.pid, signal.SIGINT)
            server.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(post: Post) -> bool:
    with contextlib.suppress(OSError):
        return bool(post.send())
    return False


def serve_command(path: Path, port: int) -> list[str]:
    return [HIGHWAY, "serve", str(path), "--port", str(port), "--device", "cpu"]


class Load(NamedTuple):
    good_per_second: float
    refused: int
    failed: int
    """Socket errors, and replies that took over 30 seconds."""


def send_load(post: Post, connections: int, seconds: int) -> Load:
    """Runs wrk on core 1. Each connection posts again as soon as it has a reply, whatever its status."""
    bodies = (post.body, *post.other_bodies)
    for index, body in enumerate(bodies):
        (CACHE / f"body-{index}").write_bytes(body)
    headers = "".join(f'wrk.headers["{name}"]="{value}" ' for name, value in post.headers)
    rotation = (
        WRK_ROTATION.format(count=len(bodies), prefix=CACHE / "body-") if post.other_bodies else ""
    )
    (script := CACHE / "post.lua").write_text(
        f'wrk.method="POST" {headers} wrk.body=io.open("{CACHE}/body-0", "rb"):read("*a") {rotation} {WRK_SUMMARY}'
    )
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
    report = subprocess.check_output(["taskset", "-c", "1", "wrk", *options, post.url], text=True)
    replies, microseconds, refused, failed = map(int, report.splitlines()[-1].split())
    return Load((replies - refused) / microseconds * 1e6, refused, failed)


def wrk(post: Post, connections: int, seconds: int) -> float:
    """Requests a second. Any error ends the benchmark."""
    load = send_load(post, connections, seconds)
    if load.refused or load.failed:
        sys.exit(f"{post.url} refused {load.refused} requests, and {load.failed} failed")
    return load.good_per_second
