"""Good answers a second on 4,000 connections against 64, when each posts 64 rows back to back.

A connection waits for its reply, and posts again at once after a 503. The server gets core 0 and
wrk gets core 1.
"""

import argparse
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from highwaynet.model import load_checkpoint

from .exports import exports_of
from .harness import Load, Post, binary_post, free_url, json_body, send_load, serving, wrk

ROWS = 64
FEW = 64
MANY = 4000


def flood(post: Post, server: psutil.Process, seconds: int) -> tuple[Load, int, int]:
    """Returns the outcome, and the server's peak memory and open files, nearly all connections."""
    memory = files = 0
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(send_load, post, MANY, seconds)
        while not load.done():
            memory = max(memory, server.memory_info().rss)
            files = max(files, server.num_fds())
            time.sleep(1)
    # Until it has dropped the requests that wrk left behind.
    while server.cpu_percent(0.5) > 20:
        pass
    return load.result(), memory, files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    bundle = exports_of(args.checkpoint).bundle
    rows = load_checkpoint(args.checkpoint).rows[:ROWS]
    url = free_url()
    posts = {
        "JSON": Post(f"{url}/predict", json_body(instances=rows.reshape(ROWS, -1).tolist())),
        "binary": binary_post(url, rows),
    }
    for name, post in posts.items():
        ratios = []
        with serving(bundle, post) as server:
            before = wrk(post, FEW, seconds=5)
            for _ in range(args.rounds):
                load, memory, files = flood(post, psutil.Process(server.pid), args.seconds)
                after = wrk(post, FEW, seconds=5)
                usual = (before + after) / 2
                before = after
                ratios.append(load.good_per_second / usual)
                print(
                    f"{name}: {usual:.0f}/s on {FEW} connections, "
                    f"{load.good_per_second:.0f}/s on {MANY}, {load.refused} refused, "
                    f"{load.failed} failed, {memory / 1e6:.0f} MB, {files} open files",
                    flush=True,
                )
        print(f"{name}: {median(ratios):.0%} of the rate is kept")


if __name__ == "__main__":
    main()
