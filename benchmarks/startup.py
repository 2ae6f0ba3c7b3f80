"""How long a server on core 0 takes from its start until it is ready.

With --baseline, the `highway` command of another installation takes turns with this one.
"""

import argparse
import time
import urllib.request
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from .harness import HIGHWAY, Post, free_url, running


class Get(Post):
    def send(self) -> bytes:
        with urllib.request.urlopen(self.url) as reply:
            return bytes(reply.read())


def seconds_to_start(highway: str, bundle: Path) -> float:
    root = free_url()
    command = [highway, "serve", str(bundle), "--port", str(urlsplit(root).port), "--device", "cpu"]
    started = time.perf_counter()
    with running(command, Get(f"{root}/v2/health/ready", b""), log="startup", env={}):
        return time.perf_counter() - started


def report(bundle: Path, baseline: str | None, rounds: int) -> None:
    own = []
    others = []
    for _ in range(rounds):
        own.append(seconds_to_start(HIGHWAY, bundle))
        if baseline:
            others.append(seconds_to_start(baseline, bundle))
    line = f"{bundle} starts in {median(own):.1f} s"
    if baseline:
        ratio = median(one / other for one, other in zip(own, others, strict=True))
        line += f", or {ratio:.2f}x the baseline's {median(others):.1f} s"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", type=Path, nargs="+")
    parser.add_argument("--baseline", help="the path of another `highway`, which reads the bundles")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for bundle in args.bundles:
        report(bundle, args.baseline, args.rounds)


if __name__ == "__main__":
    main()
