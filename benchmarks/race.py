"""Race `highway serve` against other servers on the same model, in alternating rounds.

Each server gets core 0 and wrk gets core 1. Every request is one real row as JSON. It needs wrk and taskset, and
installs each peer into an environment of its own. A peer batches at 64 connections and not at 1, which is its
better setting in each. `highway serve` runs with its defaults. A shared machine's speed drifts, so the turns are
short, and a server is suspended between its turns.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from highwaynet.model import load_checkpoint

from .exports import Exports, exports_of
from .harness import CACHE, Post, free_port, running, serve_command, wrk

PEERS = {  # name: (packages, route)
    "fastapi": ("fastapi uvicorn[standard]", "/predict"),
    "litserve": ("litserve uvloop httptools", "/predict"),
    "mosec": ("mosec orjson", "/inference"),
    "mlserver": ("mlserver uvloop httptools", "/v2/models/m/infer"),
    "triton": ("nvidia-pytriton", "/v2/models/m/infer"),
}


def peer_bin(name: str) -> Path:
    venv = CACHE / name
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run(
            [venv / "bin/pip", "install", "-q", "onnxruntime", *PEERS[name][0].split()], check=True
        )
        (venv / "installed").touch()
    return venv / "bin"


@contextlib.contextmanager
def started_server(
    name: str, gates: str, connections: int, exports: Exports, row: list[float], gate_count: int
) -> Iterator[Callable[[int], float]]:
    """A running server, as a function that gives it a turn of some seconds and returns its requests a second."""
    port, env = free_port(), {"ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    if name == "highway":
        route, command = "/predict", serve_command(exports.bundle, port)
    else:
        route, bin_folder = PEERS[name][1], peer_bin(name)
        command = [
            str(bin_folder / "python"),
            str(Path(__file__).with_name("peers") / f"peer_{name}.py"),
        ]
        env |= {
            "PEER_MODEL": str(exports.stock[gates]),
            "PEER_PORT": str(port),
            "PEER_BATCH": "1" if connections == 1 else "32",
            "PATH": f"{bin_folder}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),  # Triton links libpython.
        }
    tensor = {"name": "x", "shape": [1, len(row)], "datatype": "FP32", "data": row}
    body = {"inputs": [tensor]} if route.startswith("/v2") else {"instances": [row], "gates": gates}
    post = Post(f"http://127.0.0.1:{port}{route}", json.dumps(body).encode())
    with running(command, env, post, name) as server:
        if gates == "full" and post.send().count(b",") < gate_count:
            sys.exit(f"{name} did not return every gate")

        def turn(seconds: int) -> float:
            os.killpg(server.pid, signal.SIGCONT)
            rate = wrk(post, connections, seconds)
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
    exports, checkpoint = exports_of(args.checkpoint), load_checkpoint(args.checkpoint)
    row = checkpoint.rows[0].ravel().tolist()
    gate_count = sum(layer.gate.out_features for layer in checkpoint.network.layers)

    names = ["highway", *args.peers]
    for connections in (1, 64):
        for gates in ("none", "full"):
            with contextlib.ExitStack() as stack:
                turns = {
                    n: stack.enter_context(
                        started_server(n, gates, connections, exports, row, gate_count)
                    )
                    for n in names
                }
                rounds = [
                    {name: turn(args.seconds) for name, turn in turns.items()}
                    for _ in range(args.rounds)
                ]
            for name in names:
                own, ratio = (
                    median(r[name] for r in rounds),
                    median(r["highway"] / r[name] for r in rounds),
                )
                case = f"connections={connections:<2} gates={gates}"
                print(f"{case} {name:9} {own:7.0f}/s  highway is {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
