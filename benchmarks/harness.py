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
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit

from highwaynet.bundle.format.store import Bundle
from highwaynet.bundle.outputs import OUTPUTS_FOR
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.bundle.runtime.loader import load_engine
from highwaynet.bundle.runtime.settings import EngineSettings
from highwaynet.core.types import Array

HIGHWAY = str(Path(sys.executable).with_name("highway"))
CACHE = Path.home() / ".cache" / "highway-benchmarks"
SERVER_CORE = ["taskset", "-c", "0"]
CLIENT_CORE = ["taskset", "-c", "1"]
# A child's peak memory starts at its parent's, so the command gets a small parent of its own.
PRINT_PEAK = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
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

    @classmethod
    def rotating(cls, url: str, bodies: Sequence[bytes]) -> "Post":
        return cls(url, bodies[0], other_bodies=tuple(bodies[1:]))

    def send(self) -> bytes:
        request = urllib.request.Request(self.url, self.body, dict(self.headers))
        with urllib.request.urlopen(request, timeout=300) as reply:
            return bytes(reply.read())

    def labels(self) -> list[str]:
        """Sends it, and returns the predicted labels."""
        return [each["label"] for each in json.loads(self.send())["predictions"]]


def json_body(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def binary_post(root: str, rows: Array) -> Post:
    tensor = {
        "name": "input",
        "datatype": "FP32",
        "shape": rows.shape,
        "parameters": {"binary_data_size": rows.nbytes},
    }
    outputs = [{"name": name} for name in OUTPUTS_FOR["mean"]]
    header = json_body(inputs=[tensor], outputs=outputs, parameters={"binary_data_output": True})
    length = ("Inference-Header-Content-Length", str(len(header)))
    return Post(f"{root}/v2/models/m/infer", header + rows.tobytes(), headers=(length,))


def free_url() -> str:
    """Returns the root URL for a new server on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"http://127.0.0.1:{probe.getsockname()[1]}"


def serving(
    bundle: Path, ready: Post, *, log: str = "highway", **env: str
) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    """Runs `highway serve` on the port of `ready`."""
    port = urlsplit(ready.url).port
    command = [HIGHWAY, "serve", str(bundle), "--port", str(port), "--device", "cpu"]
    return running(command, ready, log=log, env=env)


@contextlib.contextmanager
def running(
    command: list[str], ready: Post, *, log: str, env: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a server on core 0, and waits until it answers `ready`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    log_file = CACHE / f"{log}.log"
    with log_file.open("w") as file:
        server = subprocess.Popen(
            [*SERVER_CORE, *command],
            env=os.environ | env,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + 120
        while not _answers(ready):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{ready.url} never answered; see {log_file}")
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


class Load(NamedTuple):
    good_per_second: float
    refused: int
    failed: int
    """Socket errors, and replies that took over 30 seconds."""


def send_load(post: Post, connections: int, seconds: int) -> Load:
    """Runs wrk on core 1. Each connection posts again as soon as it has a reply of any status."""
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    command = [*CLIENT_CORE, "wrk", *options, "-s", _write_wrk_script(post), post.url]
    summary = subprocess.check_output(command, text=True).splitlines()[-1]
    replies, microseconds, refused, failed = map(int, summary.split())
    return Load((replies - refused) / microseconds * 1e6, refused, failed)


def _write_wrk_script(post: Post) -> Path:
    bodies = (post.body, *post.other_bodies)
    for index, body in enumerate(bodies):
        (CACHE / f"body-{index}").write_bytes(body)
    lines = [
        'wrk.method="POST"',
        *(f'wrk.headers["{name}"]="{value}"' for name, value in post.headers),
        f'wrk.body=io.open("{CACHE}/body-0", "rb"):read("*a")',
    ]
    if post.other_bodies:
        lines.append(WRK_ROTATION.format(count=len(bodies), prefix=CACHE / "body-"))
    script = CACHE / "post.lua"
    script.write_text("\n".join([*lines, WRK_SUMMARY]))
    return script


def wrk(post: Post, connections: int, seconds: int) -> float:
    """Returns the requests a second. Any error ends the benchmark."""
    load = send_load(post, connections, seconds)
    if load.refused or load.failed:
        sys.exit(f"{post.url} refused {load.refused} requests, and {load.failed} failed")
    return load.good_per_second


def peak_megabytes(command: Sequence[str | Path]) -> float:
    """Runs a command, and returns the most memory that it held."""
    measured = [sys.executable, "-c", PRINT_PEAK, *command]
    done = subprocess.run(measured, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return int(done.stdout) / 1024


def both_engines(bundle: Bundle, device: Device, rows: int, threads: int) -> tuple[Engine, Engine]:
    """Returns the portable engine and the fused one, each of which runs that many rows at once."""
    settings = partial(EngineSettings, max_batch=rows, max_run_bytes=sys.maxsize, threads=threads)
    portable = load_engine(bundle, device, settings(fused="off"))
    return portable, load_engine(bundle, device, settings(fused="auto"))


def seconds_a_call(run: Callable[[], object], seconds: float = 0.1) -> float:
    """Returns the mean time of a call, after one to warm up."""
    run()
    calls = 0
    start = time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        run()
        calls += 1
    return spent / calls


def compare_rates(
    title: str, first: Callable[[], float], second: Callable[[], float], rounds: int
) -> None:
    """Measures two rates in turn, and prints their medians and the median of their ratio."""
    pairs = [(first(), second()) for _ in range(rounds)]
    medians = [f"{median(rates):9,.0f}/s" for rates in zip(*pairs, strict=True)]
    ratio = median(one / other for one, other in pairs)
    print(f"{title:58}", *medians, f"{ratio:6.2f}x", flush=True)
