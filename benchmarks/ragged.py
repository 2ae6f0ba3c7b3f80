"""Rows a second for requests of lengths 5 to 60, against requests that all have the mean length.

Each request has one row, and there are 64 connections. The server gets core 0 and wrk gets core 1.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn

from highwaynet.export import export
from highwaynet.model import Highway

from .harness import Post, free_port, running, serve_command, wrk

VOCABULARY, CLASSES, CONNECTIONS = 10_000, 10, 64
SHORTEST, LONGEST = 5, 60


class Masked(nn.Module):
    """Padding never changes its answer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width, padding_idx=0)
        self.highway, self.out = (
            nn.Sequential(Highway(width), Highway(width)),
            nn.Linear(width, CLASSES),
        )

    def forward(self, ids: Tensor) -> Tensor:
        real = (ids != 0)[..., None]
        return self.out((self.highway(self.embed(ids)) * real).sum(1) / real.sum(1))


class MaxPooled(Masked):
    """Padding changes its answer, so only rows of equal length run together."""

    def forward(self, ids: Tensor) -> Tensor:
        return self.out(self.highway(self.embed(ids)).amax(1))


class Recurrent(Masked):
    """So it does here. An LSTM gains the most from a batch, so this is the worst case."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.out(self.lstm(self.highway(self.embed(ids)))[0].amax(1))


def post_of(url: str, lengths: list[int], random: np.random.Generator) -> Post:
    first, *others = (
        json.dumps({"instances": [random.integers(1, VOCABULARY, n).tolist()]}).encode()
        for n in lengths
    )
    return Post(url, first, other_bodies=tuple(others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4)
    args = parser.parse_args()
    random, port = np.random.default_rng(0), free_port()
    lengths = random.permutation(np.arange(SHORTEST, LONGEST + 1).repeat(16)).tolist()
    url, mean = f"http://127.0.0.1:{port}/predict", (SHORTEST + LONGEST) // 2
    ragged, equal = post_of(url, lengths, random), post_of(url, [mean] * len(lengths), random)
    print("| Model | Width | Equal lengths | Ragged | Ratio |\n| --- | --- | --- | --- | --- |")
    for kind in (Masked, MaxPooled, Recurrent):
        for width in args.widths:
            torch.manual_seed(0)
            with tempfile.TemporaryDirectory() as folder:
                data = random.integers(1, VOCABULARY, (64, LONGEST))
                bundle = export(
                    kind(width), out=Path(folder, "m"), data=data, variable="ids:1"
                ).path
                with running(serve_command(bundle, port), {}, equal, "highway"):
                    rates = [
                        [wrk(post, CONNECTIONS, args.seconds) for post in (equal, ragged)]
                        for _ in range(args.rounds)
                    ]
            fixed, mixed = map(median, zip(*rates, strict=True))
            ratio = median(mixed / fixed for fixed, mixed in rates)
            print(
                f"| {kind.__name__} | {width} | {fixed:,.0f} | {mixed:,.0f} | {ratio:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
