"""`highway train`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ..core.defaults import DEFAULT_MAX_TOKENS
from ..inputs.read_options import ReadOptions
from .flags import with_flags
from .options import Data, Device, Json, Seed


@with_flags
def train(
    reading: ReadOptions,
    data: Data,
    out: Annotated[Path, Option(help="The checkpoint to write, a .safetensors file.")],
    test: Annotated[
        str | None,
        Option(metavar="DATA", help="The test set, used once.", show_default="DATA's own"),
    ] = None,
    encoder: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_FOLDER",
            help="A frozen text encoder from Hugging Face.",
            show_default="a character CNN",
        ),
    ] = None,
    max_length: Annotated[
        int | None, Option(help="Tokens kept of a text.", show_default=str(DEFAULT_MAX_TOKENS))
    ] = None,
    arch: Annotated[Literal["dense", "conv"], Option(help="conv is for images.")] = "dense",
    depth: Annotated[
        int | None,
        Option(
            help="Layers, counting the plain first one.",
            show_default="10; a table 4; conv 9; text 3",
        ),
    ] = None,
    width: Annotated[
        int | None, Option(help="Units a layer.", show_default="50; a table 128; conv 16; text 256")
    ] = None,
    activation: Annotated[
        Literal["relu", "tanh", "elu", "gelu", "silu"], Option(help="H's activation.")
    ] = "relu",
    carry: Annotated[
        Literal["coupled", "independent"], Option(help="C = 1 - T, or a gate of its own.")
    ] = "coupled",
    gate_bias: Annotated[
        float | None, Option(help="T's bias at the start.", show_default="by depth")
    ] = None,
    augment: Annotated[
        Literal["none", "shift", "flip", "warp"] | None,
        Option(
            help="Shift images; or also mirror them; or also rotate and zoom them.",
            show_default="none; conv shift",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Passes over the data.", show_default="up to 100, by rows")
    ] = None,
    batch_size: Annotated[
        int | None, Option(help="Rows a step.", show_default="32 to 512, by rows")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak rate.", show_default="by depth")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a highway classifier, and write its best epoch as a checkpoint."""
    from .. import model

    result = model.train(
        data,
        out=out,
        test=test,
        encoder=encoder,
        max_length=max_length,
        arch=arch,
        depth=depth,
        width=width,
        activation=activation,
        carry=carry,
        gate_bias=gate_bias,
        augment=augment,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
        progress=True,
        **reading.given(),
    )
    if as_json:
        print(json.dumps(dataclasses.asdict(result), default=str, indent=2))
        return
    test = "" if result.test_accuracy is None else f", test accuracy {result.test_accuracy:.2%}"
    print(
        f"Epoch {result.best_epoch} of {result.epochs}: validation accuracy {result.validation_accuracy:.2%}{test}"
    )
    print(f"Wrote {result.path} ({result.parameters:,} parameters, {result.seconds:.0f} s)")
