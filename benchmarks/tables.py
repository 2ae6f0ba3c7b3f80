"""`highway train` with its defaults against scikit-learn's gradient boosting, on the same 80/20 splits of a table.

It also checks that the served accuracy is the trainer's, and how reading grows with the number of rows.
"""

import argparse
import csv
import json
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import mean

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from highwaynet.core.types import Array
from highwaynet.export import export
from highwaynet.inputs.encodings.table import CategoryColumn, Column
from highwaynet.inputs.read_options import ReadOptions
from highwaynet.inputs.readers import read_dataset
from highwaynet.inputs.readers.dataset import Examples
from highwaynet.inputs.readers.tables.scan import read_columns
from highwaynet.model import train
from highwaynet.model.splits import split_dataset

from .harness import Post, free_port, running, serve_command


def write(path: Path, records: list[dict[str, str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        (writer := csv.DictWriter(file, list(records[0]))).writeheader()
        writer.writerows(records)
    return path


def boosted(training: Path, test: Path, label: str, seed: int) -> float:
    """It gets categories as categories and empty cells as missing, which is how it does best."""
    first, second = (
        read_dataset(path, ReadOptions(label=label)).train for path in (training, test)
    )
    encoding = first.records.learn(np.arange(len(first)))
    categorical = [isinstance(column, CategoryColumn) for column in encoding.columns]

    def matrix(examples: Examples) -> Array:
        rows = examples.records.encode(encoding, np.arange(len(examples))).rows
        return np.array(
            [list(map(code, encoding.columns, encoding.decode(row).values())) for row in rows],
            float,
        )

    def code(column: Column, cell: float | str | None) -> float | None:
        return column.categories.index(cell) if isinstance(cell, str) else cell

    model = HistGradientBoostingClassifier(categorical_features=categorical, random_state=seed)
    return float(model.fit(matrix(first), first.labels).score(matrix(second), second.labels))


def over_http(checkpoint: Path, records: list[dict[str, str]], label: str) -> float:
    bundle, port = export(checkpoint, out=checkpoint.with_name("m")).path, free_port()
    post = Post(
        f"http://127.0.0.1:{port}/predict",
        json.dumps({"instances": records, "gates": "none"}).encode(),
    )
    with running(serve_command(bundle, port), {}, post, "highway"):
        predictions = json.loads(post.send())["predictions"]
    return mean(
        one["label"] == record[label].strip()
        for one, record in zip(predictions, records, strict=True)
    )


def cost_of_reading(path: Path, label: str) -> tuple[float, int]:
    started = time.perf_counter()
    split_dataset(read_dataset(path, ReadOptions(label=label)), 0)
    seconds = time.perf_counter() - started
    tracemalloc.start()
    split_dataset(read_dataset(path, ReadOptions(label=label)), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("label")
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    columns = read_columns(args.table, args.label)
    records = [
        dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder, scores, cut = Path(name), [], len(records) * 4 // 5
        for seed in range(args.splits):
            shuffled = [
                records[row] for row in np.random.default_rng(seed).permutation(len(records))
            ]
            training, test = (
                write(folder / "train.csv", shuffled[:cut]),
                write(folder / "test.csv", shuffled[cut:]),
            )
            result = train(training, test=test, label=args.label, out=folder / "m.safetensors")
            scores.append((result.test_accuracy, boosted(training, test, args.label, seed)))
            print(
                f"Split {seed}: highway {scores[-1][0]:.2%} in {result.seconds:.0f} s, boosting {scores[-1][1]:.2%}"
            )
        print("Mean: highway {:.2%}, boosting {:.2%}".format(*map(mean, zip(*scores, strict=True))))
        print(f"The last split over HTTP: {over_http(result.path, shuffled[cut:], args.label):.2%}")
        few, many = (
            cost_of_reading(write(folder / "n.csv", records * times), args.label)
            for times in (1, 10)
        )
        print(
            f"Reading ten times the rows takes {many[0] / few[0]:.1f}x the time and {many[1] / few[1]:.1f}x the memory"
        )


if __name__ == "__main__":
    main()
