"""`highway predict`."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ..core.defaults import GateDetail
from ..core.errors import InputError
from ..inputs.read_options import ReadOptions
from .flags import Bundle, DataOrLog, Device, with_flags
from .terminal import announce_device, print_status, show_progress

KEEP_HINT = "--on-error keep marks such rows, and predicts the others"


@with_flags
def predict(
    reading: ReadOptions,
    bundle: Bundle,
    data: DataOrLog,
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
    top_k: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="Write the N most probable classes, in place of each class's probability.",
        ),
    ] = None,
    gates: Annotated[
        GateDetail,
        Option(
            help="Add each layer's mean gate; with full, each unit's too; "
            "with positions, each position's."
        ),
    ] = "none",
    unusual: Annotated[
        bool,
        Option(
            "--unusual", help="Add a column that tells whether a row is unlike the model's data."
        ),
    ] = False,
    on_error: Annotated[
        Literal["stop", "keep"],
        Option(
            help="With keep, a row that cannot be predicted stays in the output, with no label, "
            "and its cause in the column error."
        ),
    ] = "stop",
    device: Device = "auto",
) -> None:
    """Classify a data set of any size (its test split, if it has one), and write CSV or Parquet.

    Rows keep their order. The columns are the kept ones, label, an image's
    file, p_CLASS or the top_ columns, the gates, unusual, confidence and error.

    With --on-error keep, it exits with 0 if any row was predicted.
    """
    from ..bundle.bad_rows import predict_chunk
    from ..bundle.data import chunk_rows, open_examples
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.runtime.predictor import Predictor
    from ..bundle.selection import ModelOutputs
    from .result_rows import ResultRows, file_outputs, result_rows
    from .tally import Tally
    from .writers import choose_writer

    write = choose_writer(out, Path(data))
    stored = read_bundle(bundle)
    target_device = choose_device(device)
    manifest = stored.manifest
    outputs = ModelOutputs(manifest, stored.signature)
    names = file_outputs(outputs, gates, top_k, unusual=unusual)
    # Even with stop, since that tells a row's fault from the whole file's.
    reading = replace(reading, keep=keep or (), keep_bad_rows=True)
    stops = on_error == "stop"
    tally = Tally(stored.signature)

    # A bar would overwrite rows that go to the same terminal.
    with show_progress(bar=out is not None or not sys.stdout.isatty()) as show:
        reader = open_examples(data, manifest, reading, partial(show, "Checking"), name=stored.name)
        if stops and reader.first_fault:
            raise InputError(f"{reader.first_fault}; {KEEP_HINT}")
        total = len(reader)
        announce_device(device)
        model = Predictor(stored, target_device)
        _print_warnings(model.warnings)
        predict_batch = partial(model.predict, gates=gates, top_k=top_k)

        def results() -> Iterator[ResultRows]:
            for examples in reader.chunks(chunk_rows(reader, manifest, gates)):
                chunk = predict_chunk(examples, stored, predict_batch)
                tally.add(chunk)
                if stops and tally.failed:
                    # If every row so far has failed, the data is unlikely to suit the model.
                    hint = f"; {KEEP_HINT}" if tally.predicted else ""
                    raise InputError(f"{tally.first_fault}{hint}")
                yield result_rows(examples, chunk, names, outputs, has_errors=not stops)
                show(f"Predicting {total:,} rows", (examples.start + len(examples)) / total)

        about_output = write(results())
    _print_warnings(tally.data_warnings())
    _print_warnings(about_output)
    _print_warnings(tally.unusual_warnings(are_marked=unusual))
    if out or tally.failed:
        print_status(tally.status(out or "standard output"))
    if not tally.predicted:
        raise InputError(f"no row could be predicted: {tally.first_fault}")


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_status(f"Warning: {warning}")
