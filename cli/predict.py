"""`highway predict`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ..core.defaults import GateDetail
from ..core.errors import InputError, rows_counted_from
from ..inputs.read_options import ReadOptions
from .flags import with_flags
from .options import Bundle, Data, Device, announce_device, print_status
from .progress import show_progress

MAX_UNUSUAL_SHARE, MIN_ROWS_FOR_SHARE = 0.05, 100


@with_flags
def predict(
    reading: ReadOptions,
    bundle: Bundle,
    data: Data,
    out: Annotated[
        Path | None,
        Option(
            help="A .csv or .parquet file, written whole or not at all.",
            show_default="CSV on standard output",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A column to copy to the output, such as an id. Repeat it for more.",
        ),
    ] = None,
    gates: Annotated[
        GateDetail,
        Option(
            help="Add each layer's mean gate; with full, each unit's too; with positions, each position's."
        ),
    ] = "none",
    unusual: Annotated[
        bool,
        Option(
            "--unusual", help="Add a column that tells whether a row is unlike the model's data."
        ),
    ] = False,
    device: Device = "auto",
) -> None:
    """Classify a data set of any size (its test split, if it has one), and write CSV or Parquet."""
    import numpy as np

    from ..bundle.data import chunk_rows, open_examples
    from ..bundle.format.store import read_bundle
    from ..bundle.outputs import UNUSUAL, ModelOutputs
    from ..bundle.runtime.devices import choose_device
    from ..bundle.runtime.predictor import Predictor
    from ..inputs.readers.merged_warnings import MergedWarnings
    from .result_rows import ResultRows, result_rows
    from .writers import choose_writer

    write = choose_writer(out, Path(data))
    stored, target_device = read_bundle(bundle), choose_device(device)
    manifest = stored.manifest
    outputs = ModelOutputs(manifest, stored.signature)
    names = outputs.names("file", gates)
    if unusual:
        names += (UNUSUAL,)
    outputs.select(names)  # It refuses what the bundle cannot give.
    reading = replace(reading, keep=keep or ())
    warnings, unusual_rows = MergedWarnings(stored.signature), 0

    # A bar would overwrite rows that go to the same terminal.
    with show_progress(bar=out is not None or not sys.stdout.isatty()) as show:
        source = open_examples(
            data, manifest.inputs, reading, lambda share: show("Checking", share)
        )
        announce_device(device)
        model = Predictor(stored, target_device)
        for warning in model.warnings:
            print_status(f"Warning: {warning}")

        def results() -> Iterator[ResultRows]:
            nonlocal unusual_rows
            for examples in source.chunks(chunk_rows(source, manifest, gates)):
                batch = examples.batch(stored.signature, np.arange(len(examples)))
                warnings.add(batch)
                try:
                    with rows_counted_from(examples.start):
                        result = model.predict(batch, gates=gates)
                except InputError as error:
                    raise InputError(f"{data}: {error}") from None
                unusual_rows += 0 if result.unusual is None else int(result.unusual.sum())
                yield result_rows(examples, result, names, manifest)
                show(
                    f"Predicting {len(source):,} rows",
                    (examples.start + len(examples)) / len(source),
                )

        about_output = write(results())
    for warning in (
        *warnings.messages(),
        *about_output,
        *_unusual_warnings(unusual_rows, len(source), unusual),
    ):
        print_status(f"Warning: {warning}")
    if out:
        print_status(f"Wrote {len(source):,} row{'s' * (len(source) > 1)} to {out}")


def _unusual_warnings(count: int, rows: int, are_marked: bool) -> list[str]:
    if rows < MIN_ROWS_FOR_SHARE or count / rows <= MAX_UNUSUAL_SHARE:
        return []
    which = "the last column marks them" if are_marked else "--unusual marks them"
    return [
        f"{count:,} of {rows:,} rows ({count / rows:.1%}) are unusual for this model, so their predictions are less "
        f"reliable; {which}"
    ]
