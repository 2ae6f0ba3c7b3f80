"""The server's memory over many reloads and requests, and the longest pause in a reload."""

import argparse
import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from threading import Event
from urllib.parse import urlsplit

import psutil

from highwaynet.model import load_checkpoint

from .exports import exports_of
from .harness import Post, free_url, json_body, serving, wrk

RELOADS_PER_READING = 20


def megabytes(server: subprocess.Popen[bytes]) -> str:
    return f"{psutil.Process(server.pid).memory_info().rss / 1e6:.0f}"


def longest_wait(post: Post, stop: Event) -> float:
    longest = 0.0
    with contextlib.closing(HTTPConnection(urlsplit(post.url).netloc)) as connection:
        while not stop.is_set():
            started = time.perf_counter()
            connection.request("POST", "/predict", post.body)
            reply = connection.getresponse()
            if not reply.read() or reply.status != 200:
                raise SystemExit(f"a request got {reply.status}")
            longest = max(longest, time.perf_counter() - started)
    return longest


def print_longest_wait(title: str, post: Post, action: Callable[[], None]) -> None:
    """Sends requests back to back during ten of an action."""
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(longest_wait, post, stop)
        for _ in range(10):
            action()
        stop.set()
    print(f"Longest wait, {title}: {1000 * waiting.result():.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--reloads", type=int, default=200)
    args = parser.parse_args()
    source = exports_of(args.checkpoint).bundle / "1"
    row = load_checkpoint(args.checkpoint).rows[0].ravel().tolist()
    post = Post(f"{free_url()}/predict", json_body(instances=[row]))
    versions = count(2)

    def reload() -> None:
        version = next(versions)
        shutil.copytree(source, model / ".new").rename(model / str(version))
        while json.loads(post.send())["version"] != str(version):
            time.sleep(0.02)
        shutil.rmtree(model / str(version - 2), ignore_errors=True)

    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "m")
        shutil.copytree(source, model / "1")
        with serving(
            model, post, HIGHWAY_POLL_SECONDS="0.05", HIGHWAY_ACCESS_LOG="false"
        ) as server:
            print_longest_wait("at rest", post, lambda: time.sleep(0.3))
            print_longest_wait("over 10 reloads", post, reload)

            print(f"MB after each {RELOADS_PER_READING} of {args.reloads} reloads:", end=" ")
            for done in range(1, args.reloads + 1):
                reload()
                if done % RELOADS_PER_READING == 0:
                    print(megabytes(server), end=" ", flush=True)

            print("\nMB on the way to a million requests:", end=" ")
            sent = 0.0
            while sent < 1e6:
                sent += 20 * wrk(post, connections=64, seconds=20)
                print(megabytes(server), end=" ", flush=True)
            print()


if __name__ == "__main__":
    main()
