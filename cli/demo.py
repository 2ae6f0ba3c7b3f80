"""`highway demo`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Option, get_app_dir

from ..core.errors import InputError
from .serve import Device, Host, Port
from .terminal import print_status

SEVEN = (
    (0, 0, 8, 14, 16, 16, 10, 0),
    (0, 0, 5, 6, 6, 14, 8, 0),
    (0, 0, 0, 0, 2, 15, 2, 0),
    (0, 2, 8, 10, 14, 15, 9, 0),
    (0, 3, 9, 14, 13, 7, 2, 0),
    (0, 0, 0, 13, 5, 0, 0, 0),
    (0, 0, 5, 14, 0, 0, 0, 0),
    (0, 0, 11, 8, 0, 0, 0, 0),
)


def demo(
    folder: Annotated[
        Path | None, Option(help="Keeps the model.", show_default="in your app data")
    ] = None,
    host: Host = None,
    port: Port = None,
    device: Device = None,
) -> None:
    """Train, export, verify and serve the 8x8 digits.

    The second time, it only serves. It needs no network.
    """
    from ..bundle.format.store import read_bundle
    from ..service.process.serve import serve
    from ..service.settings import Settings

    settings = Settings.read(host=host, port=port, device=device, default_model="digits")
    folder = folder or Path(get_app_dir("highwaynet"), "demo")
    model = folder / "digits"
    try:
        read_bundle(model)
    except InputError:
        _train_and_export(model, settings.device)

    def print_usage(url: str) -> None:
        pixels = [pixel for row in SEVEN for pixel in row]
        body = json.dumps({"instances": [pixels]}, separators=(",", ":"))
        key = ' -H "Authorization: Bearer $HIGHWAY_API_KEY"' if settings.api_key else ""
        print(f"\nServing {model}. See its gates at {url}/, or ask it about a 7:\n")
        print(f"curl {url}/predict{key} -d '{body}'\n", flush=True)

    serve(model, settings, print_usage)


def _train_and_export(model: Path, device: str) -> None:
    from ..export import export
    from ..model import train
    from .reports import show_report

    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "digits.safetensors")
        # This takes seconds on a CPU, so the demo does not ask for a CUDA build of PyTorch.
        trained = train("digits", out=checkpoint, device="cpu", progress=True)
        accuracy = trained.validation_accuracy
        print_status(f"Validation accuracy {accuracy:.2%}. Exporting and verifying")
        # Any earlier version cannot be read, and this one is to replace it.
        exported = export(checkpoint, out=model, examples=20, device=device, promote=True)
        show_report(exported.report, as_json=False)
