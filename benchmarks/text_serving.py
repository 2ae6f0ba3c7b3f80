"""What a served string costs, against a bare onnxruntime run of the same bundle on ids that are ready.

Both have one core, and take the CSV file's texts one at a time. It also times health checks during a large request.
"""

import argparse
import json
import os
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import read_bundle
from highwaynet.bundle.runtime.ort_setup import ort, session_options
from highwaynet.core.types import Array

from .harness import Post, free_port, running, serve_command, wrk

TEXTS, SECONDS, ROUNDS = 256, 4, 3
LARGE_ROWS, LARGE_REPEATS = 4000, 40


def bare_seconds(session: ort.InferenceSession, rows: list[Array]) -> float:
    started = time.perf_counter()
    for row in rows:
        session.run(["probabilities", "gate_means"], {"input": row[None]})
    return (time.perf_counter() - started) / len(rows)


def slowest_health_check(root: str, texts: list[str]) -> tuple[float, float]:
    """Returns it, and how long the request took. Its last text is empty, so it is tokenized and never run."""
    instances = [
        *np.resize([f"{text} " * LARGE_REPEATS for text in texts], LARGE_ROWS).tolist(),
        "",
    ]
    post, waits = Post(f"{root}/predict", json.dumps({"instances": instances}).encode()), []
    with ThreadPoolExecutor(1) as pool:
        started, sending = time.perf_counter(), pool.submit(post.send)
        while not sending.done():
            before = time.perf_counter()
            urllib.request.urlopen(f"{root}/v2/health/ready").close()
            waits.append(time.perf_counter() - before)
            time.sleep(0.02)
    if getattr(sending.exception(), "code", None) != 400:
        raise SystemExit(f"the large request was not tokenized to its end: {sending.exception()}")
    return max(waits), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("data")
    args = parser.parse_args()
    bundle = read_bundle(args.bundle)
    examples = read_examples(args.data, bundle.manifest.inputs)
    texts = [examples.records.texts[row] for row in examples.sample(TEXTS)]
    rows = list(bundle.signature.encode(texts).array)
    session = ort.InferenceSession(bundle.model, session_options(1), ["CPUExecutionProvider"])
    root = f"http://127.0.0.1:{(port := free_port())}"

    def post(gates: str) -> Post:
        first, *others = (
            json.dumps({"instances": [text], "gates": gates}).encode() for text in texts
        )
        return Post(f"{root}/predict", first, other_bodies=tuple(others))

    for fused in ("auto", "off")[: 1 + bool(bundle.manifest.fused)]:
        with running(
            serve_command(bundle.path, port), {"HIGHWAY_FUSED": fused}, post("mean"), "highway"
        ):
            os.sched_setaffinity(0, {0})
            rounds = [
                (
                    bare_seconds(session, rows),
                    *(1 / wrk(post(gates), 1, SECONDS) for gates in ("mean", "positions")),
                )
                for _ in range(ROUNDS)
            ]
            bare, with_means, with_positions = (
                1000 * median(each) for each in zip(*rounds, strict=True)
            )
            loaded = wrk(post("mean"), 64, SECONDS)
            print(
                f"HIGHWAY_FUSED={fused}: bare {bare:.2f} ms; served {with_means:.2f} ms, or {with_means / bare:.2f}x; "
                f"with positions {with_positions / bare:.2f}x; {loaded:,.0f} a second under load"
            )
            os.sched_setaffinity(0, {1})
            if fused == "auto":
                slowest, total = slowest_health_check(root, texts)
                print(
                    f"While a request was tokenized for {total:.1f} s, health took at most {1000 * slowest:.0f} ms"
                )


if __name__ == "__main__":
    main()
