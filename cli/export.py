"""`highway export` and `highway verify`."""

import contextlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..export.options import AccuracyOptions, InputOptions, ReleaseOptions, SourceOptions
from ..inputs.read_options import ReadOptions
from .flags import DEVICE_HELP, Json, with_flags
from .terminal import announce_device, print_status


@with_flags
def export(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A checkpoint, file.py:factory, or an .onnx file.")
    ],
    out: Annotated[
        Path, Option(help="The model's folder, such as models/NAME. A new version is added to it.")
    ],
    *,
    given: SourceOptions,
    release: ReleaseOptions,
    accuracy: AccuracyOptions,
    options: InputOptions,
    reading: ReadOptions,
    device: Annotated[
        str, Option(help="Where to verify: cpu, cuda or cuda:N. Here auto is the CPU.")
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Export a model to ONNX, verify every layer, and write a bundle if it passes."""
    from ..export import VerificationError, export
    from .reports import show_report

    print_status(f"Exporting and verifying {source}")
    if isinstance(release.labels, str):
        release = replace(release, labels=[label.strip() for label in release.labels.split(",")])
    keywords = given.given() | release.given() | accuracy.given() | options.given()
    try:
        # A user's code may print.
        with contextlib.redirect_stdout(sys.stderr):
            result = export(source, out=out, device=device, **keywords, **reading.given())
    except VerificationError as error:
        show_report(error.report, as_json=as_json, path=None)
        raise
    if as_json:
        show_report(
            result.report,
            as_json=True,
            path=str(result.path),
            accuracy=result.accuracy.model_dump() if result.accuracy else None,
            notes=result.notes,
            staged=result.staged,
        )
        return
    # The notes give the reasons for staging, which are warnings too.
    warnings = tuple(each for each in result.report.warnings if each not in result.staged)
    show_report(result.report.model_copy(update={"warnings": warnings}), as_json=False)
    print(*result.notes, f"Wrote {result.path}", sep="\n")


@with_flags
def verify(
    target: Annotated[Path, Argument(metavar="BUNDLE|FILE.onnx", help="What to verify.")],
    *,
    source: Annotated[
        str | None, Option(help="The model it should equal: a checkpoint or file.py:factory.")
    ] = None,
    given: SourceOptions,
    options: InputOptions,
    reading: ReadOptions,
    device: Annotated[
        str, Option(help=f"{DEVICE_HELP} With auto, layers are compared on the CPU.")
    ] = "auto",
    as_json: Json = False,
) -> None:
    """Check a bundle's hashes and replay its probe, or compare a file with its source by layer."""
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import choose_device
    from ..bundle.runtime.loader import probe_report
    from ..export.sources.other_files import refuse_keras_files
    from .reports import show_report

    if target.suffix.lower() == ".onnx" or source or given.weights or given.data:
        from ..export import verify

        keywords = given.given() | options.given() | reading.given()
        with contextlib.redirect_stdout(sys.stderr):
            report = verify(target, source=source, device=device, **keywords)
    else:
        # This much needs no torch.
        refuse_keras_files(target)
        announce_device(device)
        report = probe_report(read_bundle(target), choose_device(device))
    show_report(report, as_json=as_json)
    if not report.passed:
        raise Exit(1)
