"""Race `highway serve` against other servers on the same model, in alternating rounds.

Each server gets core 0 and wrk gets core 1. Every request is one real row as JSON. It needs wrk and
taskset, and installs each peer into an environment of its own. A peer batches at 64 connections and
not at 1, which is its better setting in each. `highway serve` runs with its defaults. A shared
machine's speed drifts, so the turns are short, and a server is suspended between its turns.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit

from highwaynet.model import load_checkpoint

from .exports import Exports, exports_of
from .harness import CACHE, Post, free_url, json_body, running, serving, wrk

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
# Each one's packages, and its route.
PEERS = {
    "fastapi": ("fastapi uvicorn[standard]", "/predict"),
    "litserve": ("litserve uvloop httptools", "/predict"),
    "mosec": ("mosec orjson", "/inference"),
    "mlserver": ("mlserver uvloop httptools", "/v2/models/m/infer"),
    "triton": ("nvidia-pytriton", "/v2/models/m/infer"),
}


class Race(NamedTuple):
    """What is the same for every server."""

    exports: Exports
    row: list[float]
    gate_count: int
    gates: str
    connections: int


def install_peer(name: str, packages: str) -> Path:
    """Returns the folder of programs in the peer's own environment."""
    venv = CACHE / name
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [venv / "bin/pip", "install", "-q", "onnxruntime", *packages.split()]
        subprocess.run(install, check=True)
        (venv / "installed").touch()
    return venv / "bin"


def prepare(
    name: str, race: Race
) -> tuple[Post, contextlib.AbstractContextManager[subprocess.Popen[bytes]]]:
    """Returns a server's request, and a context in which it runs."""
    root = free_url()
    body = json_body(instances=[race.row], gates=race.gates)
    if name == "highway":
        post = Post(f"{root}/predict", body)
        return post, serving(race.exports.bundle, post, **QUIET)
    packages, route = PEERS[name]
    if route.startswith("/v2"):
        tensor = {"name": "x", "shape": [1, len(race.row)], "datatype": "FP32", "data": race.row}
        body = json_body(inputs=[tensor])
    programs = install_peer(name, packages)
    script = Path(__file__).with_name("peers") / f"peer_{name}.py"
    env = QUIET | {
        "PEER_MODEL": str(race.exports.stock[race.gates]),
        "PEER_PORT": str(urlsplit(root).port),
        "PEER_BATCH": "1" if race.connections == 1 else "32",
        "PATH": f"{programs}:{os.environ['PATH']}",
        # Triton links libpython.
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    post = Post(root + route, body)
    return post, running([str(programs / "python"), str(script)], post, log=name, env=env)


@contextlib.contextmanager
def entrant(name: str, race: Race) -> Iterator[Callable[[int], float]]:
    """Yields a function that gives a server a turn of some seconds, and returns its rate."""
    post, context = prepare(name, race)
    with context as server:
        if race.gates == "full" and post.send().count(b",") < race.gate_count:
            sys.exit(f"{name} did not return every gate")

        def turn(seconds: int) -> float:
            os.killpg(server.pid, signal.SIGCONT)
            rate = wrk(post, race.connections, seconds)
            post.send()  # It has then cleared its queue.
            os.killpg(server.pid, signal.SIGSTOP)
            return rate

        try:
            turn(1)
            yield turn
        finally:
            os.killpg(server.pid, signal.SIGCONT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["mosec", "fastapi"])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=int, default=1)
    args = parser.parse_args()
    exports = exports_of(args.checkpoint)
    checkpoint = load_checkpoint(args.checkpoint)
    row = checkpoint.rows[0].ravel().tolist()
    gate_count = sum(layer.gate.out_features for layer in checkpoint.network.layers)

    names = ["highway", *args.peers]
    for connections, gates in product((1, 64), ("none", "full")):
        race = Race(exports, row, gate_count, gates, connections)
        rounds = []
        with contextlib.ExitStack() as stack:
            turns = {name: stack.enter_context(entrant(name, race)) for name in names}
            for _ in range(args.rounds):
                rounds.append({name: turn(args.seconds) for name, turn in turns.items()})
        case = f"connections={connections:<2} gates={gates}"
        for name in names:
            rate = median(rates[name] for rates in rounds)
            ratio = median(rates["highway"] / rates[name] for rates in rounds)
            print(f"{case} {name:9} {rate:7.0f}/s  highway is {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
