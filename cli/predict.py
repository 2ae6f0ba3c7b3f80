"""`highway predict`."""

import csv
import re
import sys
from typing import Annotated

from typer import Option

from ..core.defaults import GateDetail
from .options import Bundle, Data, Decimal, Device, Drop, Encoding, Text, announce_device, print_status

BATCH_ROWS = 1024
FORMULA = re.compile(r"[=@\t\r]|[+-](?![0-9.]*$)")


def predict(
    bundle: Bundle,
    data: Data,
    gates: Annotated[
        GateDetail,
        Option(help="Add each layer's mean gate; with full, each unit's too; with positions, each position's."),
    ] = "none",
    text: Text = None,
    drop: Drop = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: Device = "auto",
) -> None:
    """Classify a data set (its test split, if it has one), and write CSV to standard output."""
    import numpy as np
    import orjson

    from ..bundle.data import read_examples
    from ..bundle.format.manifest import OUTPUTS_FOR
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.runtime.positions import graph_outputs
    from ..bundle.runtime.predictor import Predictor
    from ..core.errors import InputError
    from ..inputs.readers.dataset import ReadOptions
    from ..inputs.readers.image_files import ImageFiles

    stored = read_bundle(bundle)
    layers = stored.manifest.layers
    read_options = ReadOptions(drop=tuple(drop or ()), decimal=decimal, encoding=encoding, text=text)
    examples = read_examples(data, stored.manifest.inputs, read_options)
    batch = examples.batch(stored.signature, np.arange(len(examples)))
    announce_device(device)
    model = Predictor(stored, choose_device(device))
    for warning in (*model.warnings, *batch.warnings):
        print_status(f"Warning: {warning}")

    files = examples.records.paths if isinstance(examples.records, ImageFiles) else None
    header = ["label", *["file"] * bool(files), *(f"p_{label}" for label in model.labels)]
    if gates != "none":
        header += [f"gate_mean_{index}" for index in range(len(layers))]
    if gates == "full":
        header += [f"gate_{index}_{unit}" for index, layer in enumerate(layers) for unit in range(layer.width)]
    if gates == "positions":
        graph_outputs(stored.manifest, OUTPUTS_FOR[gates])  # An old bundle is refused before anything is written.
        header += [f"gate_positions_{index}" for index in range(len(layers))]
        header += ["tokens"] * bool(stored.manifest.text)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    for start in range(0, len(batch), BATCH_ROWS):
        try:
            result = model.predict(batch[start : start + BATCH_ROWS], gates=gates)
        except InputError as error:
            raise InputError(f"{data}, counting from row {start}: {error}") from None
        columns = [result.probabilities, result.gate_means, *(result.gates or ())]
        numbers = np.hstack([column for column in columns if column is not None]).astype(str).tolist()
        for row, by_layer in zip(numbers, result.gate_positions or (), strict=False):
            row += [orjson.dumps(positions, option=orjson.OPT_SERIALIZE_NUMPY).decode() for positions in by_layer]
        for row, tokens in zip(numbers, result.tokens or (), strict=False):
            row.append(orjson.dumps(tokens).decode())
        texts = [result.labels, *([files[start : start + BATCH_ROWS]] if files else ())]
        for *cells, row in zip(*texts, numbers, strict=True):
            writer.writerow([*(_escape_formula(str(cell)) for cell in cells), *row])


def _escape_formula(label: str) -> str:
    """Puts `'` before a cell that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{label}" if FORMULA.match(label) else label
