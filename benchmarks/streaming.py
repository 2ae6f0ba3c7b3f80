"""Peak memory and time of `highway predict` and `evaluate` at N rows and at 10 N, and their ratios.

Each case is a bundle and a CSV, Parquet or .npz file that it takes, whose rows are repeated. A CSV
file has one header row. The job `against` compares a model's default version with its version 1.
"""

import argparse
import csv
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from .harness import HIGHWAY, peak_megabytes

JOBS = ("csv", "parquet", "evaluate", "against")
"""The first two are `predict`, to a file of that format."""


class Cost(NamedTuple):
    megabytes: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.megabytes:6.0f} MB {self.seconds:6.1f} s"


def repeat_rows(data: Path, rows: int, folder: Path) -> Path:
    path = folder / f"{rows}{data.suffix}"
    if data.suffix == ".npz":
        with np.load(data) as archive:
            arrays = dict(archive)
        for name, array in arrays.items():
            arrays[name] = np.resize(array, (rows, *array.shape[1:]))
        np.savez(path, **arrays)
        return path
    if data.suffix == ".parquet":
        table = pq.read_table(data)
        pq.write_table(table.take(np.arange(rows) % len(table)), path)
        return path
    with (
        data.open(encoding="utf-8", newline="") as source,
        path.open("w", encoding="utf-8", newline="") as target,
    ):
        header, *records = filter(None, csv.reader(source))
        csv.writer(target).writerows([header, *islice(cycle(records), rows)])
    return path


def cost_of(job: str, bundle: Path, data: Path, gates: str) -> Cost:
    command = [HIGHWAY, "evaluate", bundle, data, "--json"]
    if job == "against":
        command += ["--against", "1"]
    elif job != "evaluate":
        out = data.with_name(f"out.{job}")
        command = [HIGHWAY, "predict", bundle, data, "--out", out, "--gates", gates]
    command += ["--device", "cpu"]
    started = time.monotonic()
    megabytes = peak_megabytes(command)
    return Cost(megabytes, time.monotonic() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--case", type=Path, nargs=2, action="append", required=True, metavar=("BUNDLE", "DATA")
    )
    parser.add_argument("--rows", type=int, default=20_000, help="N")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["csv", "parquet"])
    parser.add_argument("--gates", default="none")
    args = parser.parse_args()
    counts = (args.rows, 10 * args.rows)
    print(f"{'data':28} {'job':8}", *(f"{count:>13,} rows" for count in counts), " memory    time")
    for bundle, data in args.case:
        with tempfile.TemporaryDirectory() as name:
            files = [repeat_rows(data, count, Path(name)) for count in counts]
            for job in args.jobs:
                few, many = (cost_of(job, bundle, file, args.gates) for file in files)
                memory = many.megabytes / few.megabytes
                ratios = f"{memory:6.2f}x {many.seconds / few.seconds:6.1f}x"
                print(f"{data.name:28} {job:8} {few} {many} {ratios}", flush=True)


if __name__ == "__main__":
    main()
