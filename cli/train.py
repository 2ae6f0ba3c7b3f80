"""`highway train`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ..inputs.read_options import ReadOptions
from ..model.options import NetworkOptions, TrainingOptions
from .flags import Data, Device, Json, with_flags


@with_flags
def train(
    data: Data,
    *,
    out: Annotated[Path, Option(help="The checkpoint to write, a .safetensors file.")],
    test: Annotated[
        str | None,
        Option(metavar="DATA", help="The test set, used once.", show_default="DATA's own"),
    ] = None,
    network: NetworkOptions,
    training: TrainingOptions,
    device: Device = "auto",
    as_json: Json = False,
    reading: ReadOptions,
) -> None:
    """Train a highway classifier, calibrate its best epoch, and write that as a checkpoint."""
    from ..model.training import train

    options = reading.given() | network.given() | training.given()
    result = train(data, out=out, test=test, device=device, progress=True, **options)
    if as_json:
        print(json.dumps(dataclasses.asdict(result), default=str, indent=2))
        return
    scores = f"validation accuracy {result.validation_accuracy:.2%}"
    if result.test_accuracy is not None:
        scores += f", test accuracy {result.test_accuracy:.2%}"
    print(f"Epoch {result.best_epoch} of {result.epochs}: {scores}")
    print(_describe_calibration(result.temperature))
    print(f"Wrote {result.path} ({result.parameters:,} parameters, {result.seconds:.0f} s)")
    print(
        f"Wrote {result.private_rows}, which is private: it holds real validation rows, "
        "for `highway export`. Share the checkpoint without it."
    )


def _describe_calibration(temperature: float) -> str:
    effect = "leaves its confidence as it was"
    if temperature < 1:
        effect = "raises its confidence"
    elif temperature > 1:
        effect = "lowers its confidence"
    return f"Calibrated on the validation rows: temperature {temperature:.2f}, which {effect}"
