"""`highway export` and `highway verify`."""

import contextlib
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..inputs.read_options import ReadOptions
from .flags import with_flags
from .options import (
    DEVICE_HELP,
    Impute,
    Json,
    Lengths,
    Mask,
    MaxLength,
    MinLength,
    Output,
    PadId,
    Rows,
    Tokenizer,
    Variable,
    Weights,
    announce_device,
    print_status,
)

_for_accuracy = partial(Option, rich_help_panel="Accuracy")


@with_flags
def export(
    reading: ReadOptions,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A checkpoint, file.py:factory, or an .onnx file.")
    ],
    out: Annotated[
        Path, Option(help="The model's folder, such as models/NAME. A new version is added to it.")
    ],
    weights: Weights = None,
    data: Rows = None,
    test: Annotated[
        str | None,
        _for_accuracy(
            metavar="DATA", help="Labelled rows.", show_default="--data, or a checkpoint's own"
        ),
    ] = None,
    min_accuracy: Annotated[
        float | None, _for_accuracy(metavar="PERCENT", help="Fail under this accuracy.")
    ] = None,
    max_drop: Annotated[
        float | None,
        _for_accuracy(
            metavar="POINTS", help="Fail if the served version is better by more than this."
        ),
    ] = None,
    tokenizer: Tokenizer = None,
    variable: Variable = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    pad_id: PadId = None,
    mask: Mask = None,
    lengths: Lengths = None,
    output: Output = None,
    impute: Impute = False,
    labels: Annotated[str | None, Option(help="The classes' names in order, as A,B,C.")] = None,
    expect_layers: Annotated[
        int | None, Option(help="Fail unless this many gated layers are found.")
    ] = None,
    examples: Annotated[
        int, Option(help="Put this many real rows in the bundle, for the explorer.")
    ] = 0,
    device: Annotated[
        str, Option(help="Where to verify: cpu, cuda or cuda:N. Here auto is the CPU.")
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Export a model to ONNX, verify every layer, and write a bundle if it passes."""
    from .. import export as exporter
    from .reports import show_report

    print_status(f"Exporting and verifying {source}")
    names = None if labels is None else [label.strip() for label in labels.split(",")]
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A user's code may print.
            result = exporter.export(
                source,
                out=out,
                weights=weights,
                data=data,
                test=test,
                min_accuracy=min_accuracy,
                max_drop=max_drop,
                tokenizer=tokenizer,
                labels=names,
                variable=variable or (),
                min_length=min_length,
                max_length=max_length,
                pad_id=pad_id or (),
                mask=mask or (),
                lengths=lengths or (),
                output=output,
                impute=impute,
                expect_layers=expect_layers,
                examples=examples,
                device=device,
                **reading.given(),
            )
    except exporter.VerificationError as error:
        show_report(error.report, as_json=as_json, path=None)
        raise
    accuracy = result.accuracy.model_dump() if result.accuracy else None
    show_report(
        result.report, as_json=as_json, path=str(result.path), accuracy=accuracy, notes=result.notes
    )
    if not as_json:
        print(*result.notes, f"Wrote {result.path}", sep="\n")


@with_flags
def verify(
    reading: ReadOptions,
    target: Annotated[Path, Argument(metavar="BUNDLE|FILE.onnx", help="What to verify.")],
    source: Annotated[
        str | None, Option(help="The model it should equal: a checkpoint or file.py:factory.")
    ] = None,
    weights: Weights = None,
    data: Rows = None,
    tokenizer: Tokenizer = None,
    variable: Variable = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    pad_id: PadId = None,
    mask: Mask = None,
    lengths: Lengths = None,
    output: Output = None,
    device: Annotated[str, Option(help=f"{DEVICE_HELP} It compares layers on the CPU.")] = "auto",
    as_json: Json = False,
) -> None:
    """Check a bundle's hashes and replay its probe, or compare a file with its source, layer by layer."""
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.runtime.predictor import probe_report
    from .reports import show_report

    if target.suffix.lower() != ".onnx" and not (
        source or weights or data
    ):  # This much needs no torch.
        announce_device(device)
        report = probe_report(read_bundle(target), choose_device(device))
    else:
        from .. import export as exporter

        with contextlib.redirect_stdout(sys.stderr):
            report = exporter.verify(
                target,
                source=source,
                weights=weights,
                data=data,
                tokenizer=tokenizer,
                variable=variable or (),
                min_length=min_length,
                max_length=max_length,
                pad_id=pad_id or (),
                mask=mask or (),
                lengths=lengths or (),
                output=output,
                device=device,
                **reading.given(),
            )
    show_report(report, as_json=as_json)
    if not report.passed:
        raise Exit(1)
