"""What the server adds to the engine, as median ratios. It gets core 0, and wrk gets core 1."""

import argparse
import json
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.outputs import OUTPUTS_FOR
from highwaynet.bundle.runtime.devices import Device
from highwaynet.bundle.runtime.loader import load_engine
from highwaynet.bundle.runtime.settings import EngineSettings
from highwaynet.model import load_checkpoint
from highwaynet.service.http.replies import dumps

from .exports import exports_of
from .harness import (
    CACHE,
    CLIENT_CORE,
    HIGHWAY,
    Post,
    binary_post,
    compare_rates,
    free_url,
    seconds_a_call,
    serving,
    wrk,
)

SECONDS = 1


def own_generator_rate(url: str, data: Path, connections: int) -> float:
    options = f"--concurrency {connections} --duration {SECONDS} --rows 16 --json".split()
    report = subprocess.check_output([*CLIENT_CORE, HIGHWAY, "load", url, "--data", data, *options])
    return float(json.loads(report)["runs"][0]["requests_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("shallow", type=Path, help="the same, with a tenth of the gated layers")
    parser.add_argument("--rounds", type=int, default=11)
    args = parser.parse_args()
    bundle = exports_of(args.checkpoint).bundle
    shallow_bundle = exports_of(args.shallow).bundle
    real = load_checkpoint(args.checkpoint).rows
    url = free_url()
    shallow_url = free_url()
    compare = partial(compare_rates, rounds=args.rounds)

    def predict(count: int, gates: str, url: str = url) -> Post:
        rows = real[np.arange(count) % len(real)].reshape(count, -1)
        # As `highway load` writes it.
        body = dumps({"instances": rows, "gates": gates})
        return Post(f"{url}/v1/models/m:predict", body)

    def rate(post: Post, connections: int = 1) -> Callable[[], float]:
        return partial(wrk, post, connections, SECONDS)

    with (
        serving(bundle, predict(1, "none")),
        serving(shallow_bundle, predict(1, "none", shallow_url), log="shallow"),
    ):
        for connections in (1, 64):
            none = rate(predict(1, "none"), connections)
            mean = rate(predict(1, "mean"), connections)
            compare(f"gates=none against gates=mean, {connections} connection(s)", none, mean)

        engine = load_engine(read_bundle(bundle), Device(None), EngineSettings(threads=1))
        run = partial(engine.run, engine.bundle.signature.encode(real), OUTPUTS_FOR["mean"])
        served = rate(binary_post(url, real), connections=4)
        compare(
            "rows: binary V2 of 256 against the bare engine",
            lambda: len(real) * served(),
            lambda: len(real) / engine.thread.call(partial(seconds_a_call, run, SECONDS)),
        )

        full = rate(predict(30, "full"))
        compare("30 rows against 300, full gates", full, rate(predict(300, "full")))
        shallow = rate(predict(30, "full", shallow_url))
        compare("a tenth of the depth against all, full gates", shallow, full)

        np.savez(CACHE / "row.npz", x=real[:16])
        ours = partial(own_generator_rate, url, CACHE / "row.npz", connections=16)
        theirs = rate(predict(16, "mean"), connections=16)
        compare("highway load against wrk, 16 rows", ours, theirs)


if __name__ == "__main__":
    main()
