"""Good answers a second on 4,000 connections against 64, when each posts 64 rows back to back.

A connection waits for its reply, and posts again at once after a 503. The server gets core 0 and wrk gets core 1.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from highwaynet.model import load_checkpoint

from .exports import exports_of
from .harness import Load, Post, binary_post, free_port, running, send_load, serve_command, wrk

ROWS, FEW, MANY = 64, 64, 4000


def flood(post: Post, server: psutil.Process, seconds: int) -> tuple[Load, int, int]:
    """Returns the outcome, and the server's peak memory and open files. Nearly all of those are connections."""
    with ThreadPoolExecutor(1) as pool:
        load, peak, files = pool.submit(send_load, post, MANY, seconds), 0, 0
        while not load.done():
            peak, files = max(peak, server.memory_info().rss), max(files, server.num_fds())
            time.sleep(1)
    while server.cpu_percent(0.5) > 20:  # Until it has dropped the requests that wrk left behind.
        pass
    return load.result(), peak, files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    port, rows = free_port(), load_checkpoint(args.checkpoint).rows[:ROWS]
    url, text = (
        f"http://127.0.0.1:{port}",
        json.dumps({"instances": rows.reshape(ROWS, -1).tolist()}),
    )
    for name, post in (
        ("JSON", Post(f"{url}/predict", text.encode())),
        ("binary", binary_post(url, rows)),
    ):
        with running(
            serve_command(exports_of(args.checkpoint).bundle, port), {}, post, "highway"
        ) as server:
            ratios, before = [], wrk(post, FEW, 5)
            for _ in range(args.rounds):
                load, peak, files = flood(post, psutil.Process(server.pid), args.seconds)
                after = wrk(post, FEW, 5)
                usual, before = (before + after) / 2, after
                ratios.append(load.good_per_second / usual)
                print(
                    f"{name}: {usual:.0f}/s on {FEW} connections, {load.good_per_second:.0f}/s on {MANY}, "
                    f"{load.refused} refused, {load.failed} failed, {peak / 1e6:.0f} MB, {files} open files",
                    flush=True,
                )
        print(f"{name}: {median(ratios):.0%} of the rate is kept")


if __name__ == "__main__":
    main()
