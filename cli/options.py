"""Options that several commands share, and the remarks that they lead to."""

import sys
from pathlib import Path
from typing import Annotated

import typer

DATA_HELP = "`digits`, a folder of IDX files, or an .npz file."
DEVICE_HELP = "auto, cpu, cuda or cuda:N. Only auto ever settles for the CPU."

Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
Rows = Annotated[str | None, typer.Option("--data", help=f"Real rows to verify with: {DATA_HELP}")]
Weights = Annotated[Path | None, typer.Option(help="For file.py:factory: safetensors, or a saved state dict.")]
Device = Annotated[str, typer.Option(help=DEVICE_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def remark(message: str) -> None:
    """On standard error, so that standard output holds only the result."""
    print(message, file=sys.stderr, flush=True)


def announce_device(request: str) -> None:
    from ..bundle.devices import choose_device

    device = choose_device(request)
    if request == "auto":
        remark(f"Running on {device}: {device.reason}")
