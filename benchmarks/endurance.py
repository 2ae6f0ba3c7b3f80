"""The server's memory over many reloads and many requests, and the longest pause that a reload causes."""

import argparse
import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import psutil

from highwaynet.model import load_checkpoint

from .exports import exports_of
from .harness import Post, free_port, running, serve_command, wrk


def megabytes(server: subprocess.Popen[bytes]) -> str:
    return f"{psutil.Process(server.pid).memory_info().rss / 1e6:.0f}"


def longest_wait(port: int, body: bytes, stop: Event) -> float:
    longest = 0.0
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not stop.is_set():
            started = time.perf_counter()
            connection.request("POST", "/predict", body)
            if not (reply := connection.getresponse()).read() or reply.status != 200:
                raise SystemExit(f"a request got {reply.status}")
            longest = max(longest, time.perf_counter() - started)
    return longest * 1000


def reload(source: Path, model: Path, version: int, post: Post) -> None:
    shutil.copytree(source, model / ".new").rename(model / str(version))
    while json.loads(post.send())["version"] != str(version):
        time.sleep(0.02)
    shutil.rmtree(model / str(version - 2), ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    checkpoint = parser.parse_args().checkpoint
    source, port = exports_of(checkpoint).bundle / "1", free_port()
    url, rows = f"http://127.0.0.1:{port}", load_checkpoint(checkpoint).rows
    post = Post(
        f"{url}/predict", json.dumps({"instances": rows[:1].reshape(1, -1).tolist()}).encode()
    )
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(source, (model := Path(folder, "m")) / "1")
        env = {"HIGHWAY_POLL_SECONDS": "0.05", "HIGHWAY_ACCESS_LOG": "false"}
        with (
            running(serve_command(model, port), env, post, "highway") as server,
            ThreadPoolExecutor(1) as pool,
        ):
            for reloading in (False, True):
                waiting = pool.submit(longest_wait, port, post.body, stop := Event())
                for version in range(2, 12):
                    reload(source, model, version, post) if reloading else time.sleep(0.3)
                stop.set()
                print(
                    f"Longest wait, {'over 10 reloads' if reloading else 'at rest'}: {waiting.result():.0f} ms"
                )

            print("MB after each 20 of 200 reloads:", end=" ")
            for version in range(12, 212):
                reload(source, model, version, post)
                print(megabytes(server), end=" ", flush=True) if version % 20 == 11 else None

            print("\nMB on the way to a million requests:", end=" ")
            sent = 0.0
            while sent < 1e6:
                sent += 20 * wrk(post, 64, 20)
                print(megabytes(server), end=" ", flush=True)
            print()


if __name__ == "__main__":
    main()
