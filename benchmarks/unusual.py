"""The share of rows that are called unusual, when they are clean and after each of some changes.

It trains a model on each data set, and predicts rows that were not in its training data. Beside
each share are the accuracy, which shows whether a miss matters, and the largest change in a layer's
mean gate.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from highwaynet.bundle import Predictions, Predictor, load
from highwaynet.core.types import Array
from highwaynet.export import export
from highwaynet.inputs.readers import read_dataset
from highwaynet.inputs.readers.tables.scan import read_columns
from highwaynet.model import load_checkpoint, train

from . import tables, texts

Cases = Iterator[tuple[str, Any]]
"""Each is a title and its rows. The first is the clean rows."""

TEXT_EPOCHS = 4  # The statistics do not depend on the weights.
MIN_CLASS_ROWS = 30
TO_CYRILLIC = {letter: letter - ord("a") + 0x430 for letter in range(ord("a"), ord("z") + 1)}


def changed_images(images: Array, others: Array, rng: np.random.Generator) -> Cases:
    flat = images.reshape(len(images), -1)
    yield "clean", images
    yield "inverted", 255 - images
    yield "on grey paper", 64 + 0.75 * images
    yield "pixels shuffled", flat[:, rng.permutation(flat.shape[1])]
    yield "another data set", others
    yield "blank", np.zeros_like(images)
    yield "from 0 to 1", images / 255
    yield "moved 4 pixels", np.roll(images, 4, 2)
    yield "transposed", images.transpose(0, 2, 1)
    yield "mirrored", images[:, :, ::-1]
    for spread in (10, 40):
        noisy = images + rng.normal(0, spread, images.shape)
        yield f"noise of {spread} in 255", np.clip(noisy, 0, 255)


def changed_tables(
    columns: dict[str, list[str]], numeric: Sequence[str], rng: np.random.Generator
) -> Cases:
    """A change to one column is made to each in turn, in an equal share of the rows."""
    records = tables.as_records(columns)
    names = np.resize(numeric, len(records) + 1).tolist()
    # Each row, the column to change, and the next one.
    turns = list(zip(records, names, names[1:], strict=False))

    def scaled(factor: float) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for row, name, _ in turns:
            if row[name][:1].isdigit():
                row = row | {name: factor * float(row[name])}
            rows.append(row)
        return rows

    yield "clean", columns
    yield "one column times 10", scaled(10)
    yield "one column over 10", scaled(0.1)
    yield "one column times 1.2", scaled(1.2)
    swapped = [row | {name: row[other], other: row[name]} for row, name, other in turns]
    yield "two columns swapped", swapped
    yield "one column empty", [row | {name: None} for row, name, _ in turns]
    shuffled = {name: rng.permutation(cells).tolist() for name, cells in columns.items()}
    yield "each column shuffled", shuffled


def changed_texts(clean: list[str], others: list[str], rng: np.random.Generator) -> Cases:
    def shuffle_letters(text: str) -> str:
        return " ".join("".join(rng.permutation(list(word))) for word in text.split())

    yield "clean", clean
    yield "in another alphabet", [text.lower().translate(TO_CYRILLIC) for text in clean]
    yield "in HTML", [f'<div class="message"><p>{text}</p></div>' for text in clean]
    yield "letters shuffled", [shuffle_letters(text) for text in clean]
    yield "words shuffled", [" ".join(rng.permutation(text.split())) for text in clean]
    yield "in capitals", [text.upper() for text in clean]
    yield "another data set", others


def trained(data: Path, folder: Path, **options: Any) -> Predictor:
    checkpoint = train(data, out=folder / "m.safetensors", **options).path
    return load(export(checkpoint, out=folder / "m").path, device="cpu")


def report(title: str, model: Predictor, labels: Sequence[str], cases: Cases) -> None:
    print(f"\n{title:44} unusual accuracy    gates")
    truth = np.array(labels)
    for name, rows in cases:
        answer = model.predict(rows)
        gates = answer.gate_means.mean(0)
        if name == "clean":
            usual_gates = gates
        accuracy = "" if name == "another data set" else f"{np.mean(truth == answer.labels):.1%}"
        print_line(name, answer.unusual.mean(), accuracy, abs(gates / usual_gates - 1).max())
        if name == "clean":
            report_worst_class(answer, truth)


def report_worst_class(answer: Predictions, truth: Array) -> None:
    labels, counts = np.unique_counts(truth)
    classes = [truth == label for label in labels[counts >= MIN_CLASS_ROWS]]
    if classes:
        gates = answer.gate_means.mean(0)
        share = max(answer.unusual[rows].mean() for rows in classes)
        shift = max(abs(answer.gate_means[rows].mean(0) / gates - 1).max() for rows in classes)
        print_line("clean, the highest of any one class", share, "", shift)


def print_line(name: str, unusual: float, accuracy: str, gate_shift: float) -> None:
    print(f"  {name:42} {unusual:7.1%} {accuracy:>8} {gate_shift:8.0%}")


def report_images(data: Path, other: Path, folder: Path, rng: np.random.Generator) -> None:
    test = read_dataset(data).test
    others = read_dataset(other).test
    cases = changed_images(test.records.rows.astype(np.float32), others.records.rows, rng)
    report(f"{data.name}, {len(test):,} rows", trained(data, folder, depth=50), test.labels, cases)


def report_table(path: Path, label: str, folder: Path, rng: np.random.Generator) -> None:
    training, test = tables.split_records(tables.as_records(read_columns(path, label)), rng)
    model = trained(tables.write(folder / "train.csv", training), folder, label=label)
    columns = load_checkpoint(folder / "m.safetensors").encoding.table_columns
    numeric = [name for name in columns.inputs if name not in columns.categorical]
    cells = {name: [row[name].strip() for row in test] for name in columns.inputs}
    labels = [row[label].strip() for row in test]
    report(f"{path.stem}, {len(test):,} rows", model, labels, changed_tables(cells, numeric, rng))


def report_texts(sets: Path, encoder: str | None, folder: Path, rng: np.random.Generator) -> None:
    paths = sorted(sets.glob("*-test.csv"))
    for path, other in zip(paths, [*paths[1:], paths[0]], strict=True):
        name = path.name.removesuffix("-test.csv")
        test = texts.read(path)
        text, label = test.columns
        data = sets / f"{name}-train.csv"
        model = trained(data, folder, text=text, label=label, encoder=encoder, epochs=TEXT_EPOCHS)
        cases = changed_texts(test.texts, texts.read(other).texts, rng)
        kind = "pretrained" if encoder else "characters"
        report(f"{name}, {kind}, {len(test.texts):,} rows", model, test.labels, cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--images", type=Path, nargs=2, metavar=("DATA", "OTHER"), help="two folders of IDX files"
    )
    parser.add_argument("--table", nargs=2, action="append", default=[], metavar=("CSV", "LABEL"))
    parser.add_argument("--texts", type=Path, metavar="FOLDER", help="as for benchmarks.texts")
    args = parser.parse_args()
    rng = np.random.default_rng
    with tempfile.TemporaryDirectory() as name:
        if args.images:
            report_images(*args.images, Path(name), rng(0))
        for path, label in args.table:
            report_table(Path(path), label, Path(name), rng(0))
        if args.texts:
            for encoder in texts.ENCODERS.values():
                report_texts(args.texts, encoder, Path(name), rng(0))


if __name__ == "__main__":
    main()
