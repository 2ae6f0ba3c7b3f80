"""`highway predict`."""

import csv
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from .options import Data, Device, announce_device, remark

ROWS_AT_ONCE = 1024
FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]*$)")


def predict(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A version's folder, or a model's.")],
    data: Data,
    gates: Annotated[Literal["none", "mean", "full"], Option(help="Add a column a layer, or a unit too.")] = "none",
    device: Device = "auto",
) -> None:
    """Classify a data set (its test split, if it has one), and write CSV to standard output."""
    import numpy as np

    from ..bundle.devices import choose_device
    from ..bundle.predictor import Predictor
    from ..bundle.store import read_bundle
    from ..inputs.errors import InputError
    from ..inputs.reading import read_dataset
    from ..inputs.rows import fit_rows

    stored = read_bundle(bundle)
    rows = fit_rows(read_dataset(data).unseen, stored.manifest.input.shape, data)
    announce_device(device)
    model, layers = Predictor(stored, choose_device(device)), stored.manifest.layers
    for warning in model.warnings:
        remark(f"Warning: {warning}")

    header = ["label", *(f"p_{label}" for label in model.labels)]
    if gates != "none":
        header += [f"gate_mean_{index}" for index in range(len(layers))]
    if gates == "full":
        header += [f"gate_{index}_{unit}" for index, layer in enumerate(layers) for unit in range(layer.width)]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        try:
            result = model.predict(rows[start : start + ROWS_AT_ONCE], gates=gates)
        except InputError as error:
            raise InputError(f"{data}, counting from row {start}: {error}") from None
        columns = [result.probabilities, result.gate_means, *(result.gates or ())]
        numbers = np.hstack([column for column in columns if column is not None]).astype(str).tolist()
        writer.writerows([_as_text(label), *row] for label, row in zip(result.labels, numbers, strict=True))


def _as_text(label: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{label}" if FORMULA.match(label) else label
