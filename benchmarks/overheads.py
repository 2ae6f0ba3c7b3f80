"""What the server adds to the engine, as median ratios in one run. The server gets core 0 and wrk gets core 1."""

import argparse
import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from highwaynet.bundle.format.manifest import OUTPUTS_FOR
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.engine import Engine
from highwaynet.model import load_checkpoint
from highwaynet.service.http.replies import dumps

from .engine import seconds_a_call
from .exports import exports_of
from .harness import CACHE, HIGHWAY, Post, binary_post, free_port, running, serve_command, wrk

SECONDS, ROUNDS = 1, 11


def compare(
    title: str, first: Callable[[], float], second: Callable[[], float], count: int = ROUNDS
) -> None:
    rounds = [(first(), second()) for _ in range(count)]
    own = (f"{median(column):9,.0f}/s" for column in zip(*rounds, strict=True))
    print(f"{title:58}", *own, f"{median(a / b for a, b in rounds):6.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("shallow", type=Path, help="the same, with a tenth of the gated layers")
    args = parser.parse_args()
    bundle, real = exports_of(args.checkpoint).bundle, load_checkpoint(args.checkpoint).rows
    ports = free_port(), free_port()
    url, shallow_url = (f"http://127.0.0.1:{port}" for port in ports)

    def predict(count: int, gates: str, url: str = url) -> Post:
        rows = real[np.arange(count) % len(real)].reshape(count, -1)
        return Post(
            f"{url}/v1/models/m:predict", dumps({"instances": rows, "gates": gates})
        )  # As `load` writes it.

    def rate(post: Post, connections: int) -> Callable[[], float]:
        return partial(wrk, post, connections, SECONDS)

    def own_generator(connections: int) -> float:
        options = [
            "--data",
            str(CACHE / "row.npz"),
            "--concurrency",
            str(connections),
            "--duration",
            str(SECONDS),
        ]
        report = subprocess.check_output(
            ["taskset", "-c", "1", HIGHWAY, "load", url, *options, "--rows", "16", "--json"]
        )
        return float(json.loads(report)["runs"][0]["requests_per_second"])

    with (
        running(serve_command(bundle, ports[0]), {}, predict(1, "none"), "highway"),
        running(
            serve_command(exports_of(args.shallow).bundle, ports[1]),
            {},
            predict(1, "none", shallow_url),
            "shallow",
        ),
    ):
        for connections in (1, 64):
            none, mean = (rate(predict(1, gates), connections) for gates in ("none", "mean"))
            compare(f"gates=none against gates=mean, {connections} connection(s)", none, mean)
        engine, served = (
            Engine(read_bundle(bundle), Device(None), threads=1),
            rate(binary_post(url, real), 4),
        )
        run = partial(engine.run, engine.bundle.signature.encode(real), OUTPUTS_FOR["mean"])
        bare = partial(engine.thread.call, partial(seconds_a_call, run, 1))
        compare(
            "rows: binary V2 of 256 against the bare engine",
            lambda: len(real) * served(),
            lambda: len(real) / bare(),
        )
        compare(
            "30 rows against 300, full gates",
            rate(predict(30, "full"), 1),
            rate(predict(300, "full"), 1),
        )
        compare(
            "a tenth of the depth against all, full gates",
            rate(predict(30, "full", shallow_url), 1),
            rate(predict(30, "full"), 1),
        )
        np.savez(CACHE / "row.npz", x=real[:16])
        compare(
            "highway load against wrk, 16 rows",
            partial(own_generator, 16),
            rate(predict(16, "mean"), 16),
        )


if __name__ == "__main__":
    main()
