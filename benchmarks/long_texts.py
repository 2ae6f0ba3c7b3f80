"""What long texts cost a server in memory, and how long they make other requests wait.

The server has core 0, and serves a text model beside another. It also times bulk text against bare
onnxruntime in large runs, measures `inspect`, and times requests while a model loads.
"""

import argparse
import csv
import os
import shutil
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from highwaynet.bundle.data import read_examples
from highwaynet.bundle.format.store import Bundle, read_bundle
from highwaynet.bundle.outputs import GATE_MEANS, PROBABILITIES
from highwaynet.bundle.runtime.ort_setup import ort, session_options

from .harness import HIGHWAY, Post, free_url, json_body, peak_megabytes, serving

WORDS = 300
BARE_RUN_ROWS = 128
PAUSE_SECONDS = 0.02


def seconds_of(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def waits_during(work: Callable[[], object], post: Post) -> tuple[list[float], float]:
    """Posts again and again while the work goes on. Returns each wait, and the work's time."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(seconds_of, work)
        while not (waits and working.done()):
            waits.append(seconds_of(post.send))
            time.sleep(PAUSE_SECONDS)
    return waits, working.result()


def report_growth(pid: int, post: Post) -> None:
    server = psutil.Process(pid)
    before = server.memory_info().rss
    peak = before
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(post.send)
        while not sending.done():
            peak = max(peak, server.memory_info().rss)
            time.sleep(0.002)
    sending.result()
    growth = (peak - before) / 2**20
    print(f"The server grows by {growth:,.0f} MB, from {before / 2**20:,.0f} MB", flush=True)


def report_bulk(bundle: Bundle, texts: list[str], post: Post, rounds: int) -> None:
    """The texts must all be cut to the same length, so that the bare runs have no padding."""
    session = ort.InferenceSession(bundle.model, session_options(1), ["CPUExecutionProvider"])

    def run_bare() -> None:
        rows = np.stack(list(bundle.signature.encode(texts).array))
        for start in range(0, len(rows), BARE_RUN_ROWS):
            session.run([PROBABILITIES, GATE_MEANS], {"input": rows[start : start + BARE_RUN_ROWS]})

    pairs = [(seconds_of(post.send), seconds_of(run_bare)) for _ in range(rounds)]
    served, bare = np.median(pairs, 0)
    ratio = median(one / other for one, other in pairs)
    print(f"Bulk takes {served:.2f} s served and {bare:.2f} s bare, or {ratio:.2f}x", flush=True)


def send_together(posts: list[Post]) -> None:
    with ThreadPoolExecutor(len(posts)) as pool:
        list(pool.map(Post.send, posts))


def report_waits(name: str, long: list[Post], small: Post) -> None:
    waits, total = waits_during(partial(send_together, long), small)
    print(
        f"Beside {total:.1f} s of long texts in {len(long)} request(s), "
        f"{name} waits {1000 * median(waits):.0f} ms, "
        f"and at most {1000 * max(waits):.0f} ms, or 1/{total / max(waits):.0f} of that",
        flush=True,
    )


def report_loading(source: Path, folder: Path, root: str, small: Post) -> None:
    def load() -> None:
        shutil.copytree(source, folder / ".copy" / "1")
        (folder / ".copy").rename(folder / "copy")
        while not _is_ready(f"{root}/v2/models/copy/ready"):
            time.sleep(0.1)

    alone, _ = waits_during(lambda: time.sleep(1), small)
    waits, total = waits_during(load, small)
    print(
        f"During {total:.1f} s of loading, a short text waits {1000 * median(waits):.1f} ms, and "
        f"at most {1000 * max(waits):.0f} ms; otherwise {1000 * median(alone):.1f} ms",
        flush=True,
    )


def _is_ready(url: str) -> bool:
    try:
        urllib.request.urlopen(url).close()
    except OSError:
        return False
    return True


def inspect_megabytes(bundle: Bundle, texts: list[str], folder: Path) -> float:
    data = folder / "texts.csv"
    with data.open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts)])
    options = ["--data", data, "--text", "text", "--out", folder / "report.html", "--device", "cpu"]
    return peak_megabytes([HIGHWAY, "inspect", bundle.path, *options])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="a text model")
    parser.add_argument("data", help="its texts, whose words make the long ones")
    parser.add_argument("other", type=Path, help="a model with one input of a fixed shape")
    parser.add_argument("--texts", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    bundle = read_bundle(args.bundle)
    other = read_bundle(args.other)
    short_texts = list(read_examples(args.data, bundle.manifest).records.texts)
    words = " ".join(short_texts).split()
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(words, WORDS)) for _ in range(args.texts)]

    root = free_url()
    url = f"{root}/v1/models/text:predict"
    long = Post(url, json_body(instances=texts))
    twice_as_long = [Post(url, json_body(instances=2 * texts))]
    singly = [Post(url, json_body(instances=[text])) for text in texts]
    short = Post(url, json_body(instances=short_texts[:1]))
    row = np.zeros((1, *other.signature.inputs[0].shape)).tolist()
    to_other = Post(f"{root}/v1/models/other:predict", json_body(instances=row))
    print(f"{args.texts} texts of {WORDS} words, and twice as many for the waits")
    with tempfile.TemporaryDirectory() as name:
        models = Path(name, "models")
        shutil.copytree(bundle.path, models / "text/1")
        shutil.copytree(other.path, models / "other/1")
        # A slow model would refuse the last of the single texts.
        with serving(models, short, HIGHWAY_QUEUE_TIMEOUT="300") as server:
            os.sched_setaffinity(0, {1})
            report_growth(server.pid, long)
            report_bulk(bundle, texts, long, args.rounds)
            report_waits("a short text", twice_as_long, short)
            report_waits("another model's row", twice_as_long, to_other)
            report_waits("a short text", singly, short)
            report_loading(bundle.path, models, root, short)
        least = inspect_megabytes(bundle, short_texts[:2], Path(name))
        most = inspect_megabytes(bundle, texts, Path(name))
        print(f"inspect grows by {most - least:,.0f} MB, from {least:,.0f} MB on two short texts")


if __name__ == "__main__":
    main()
