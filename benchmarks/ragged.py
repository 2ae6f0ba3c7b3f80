"""Rows a second for requests of lengths 5 to 60, against requests that all have the mean length.

Each request has one row, and there are 64 connections. The server gets core 0 and wrk gets core 1.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch import Tensor, nn

from highwaynet.export import export
from highwaynet.model import Highway

from .harness import Post, free_url, json_body, serving, wrk

VOCABULARY = 10_000
CLASSES = 10
CONNECTIONS = 64
SHORTEST = 5
LONGEST = 60


class Masked(nn.Module):
    """Padding never changes its answer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width, padding_idx=0)
        self.highway = nn.Sequential(Highway(width), Highway(width))
        self.out = nn.Linear(width, CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        real = (ids != 0)[..., None]
        return self.out((self.highway(self.embed(ids)) * real).sum(1) / real.sum(1))


class MaxPooled(Masked):
    """Padding changes its answer, so only rows of equal length run together."""

    def forward(self, ids: Tensor) -> Tensor:
        return self.out(self.highway(self.embed(ids)).amax(1))


class Recurrent(Masked):
    """The worst case: padding changes its answer, and an LSTM gains the most from a batch."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.out(self.lstm(self.highway(self.embed(ids)))[0].amax(1))


def post_of(url: str, lengths: list[int], random: np.random.Generator) -> Post:
    rows = [random.integers(1, VOCABULARY, length).tolist() for length in lengths]
    return Post.rotating(url, [json_body(instances=[row]) for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    lengths = random.permutation(np.arange(SHORTEST, LONGEST + 1).repeat(16)).tolist()
    url = f"{free_url()}/predict"
    ragged = post_of(url, lengths, random)
    equal = post_of(url, [(SHORTEST + LONGEST) // 2] * len(lengths), random)
    print("| Model | Width | Equal lengths | Ragged | Ratio |\n| --- | --- | --- | --- | --- |")
    for kind, width in product((Masked, MaxPooled, Recurrent), args.widths):
        torch.manual_seed(0)
        data = random.integers(1, VOCABULARY, (64, LONGEST))
        equal_rates = []
        ragged_rates = []
        with tempfile.TemporaryDirectory() as folder:
            bundle = export(kind(width), out=Path(folder, "m"), data=data, variable="ids:1").path
            with serving(bundle, equal):
                for _ in range(args.rounds):
                    equal_rates.append(wrk(equal, CONNECTIONS, args.seconds))
                    ragged_rates.append(wrk(ragged, CONNECTIONS, args.seconds))
        ratio = median(np.divide(ragged_rates, equal_rates))
        rates = f"{median(equal_rates):,.0f} | {median(ragged_rates):,.0f}"
        print(f"| {kind.__name__} | {width} | {rates} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
