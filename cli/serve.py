"""`highway serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import DEVICE_HELP

Host = Annotated[
    str | None, Option(help="0.0.0.0 opens it to other machines.", show_default="127.0.0.1")
]
Port = Annotated[int | None, Option(help="0 picks a free one.", show_default="8000")]
Device = Annotated[str | None, Option(help=DEVICE_HELP, show_default="auto")]


def serve(
    path: Annotated[
        Path, Argument(metavar="PATH", help="A version's folder, a model's, or a folder of models.")
    ],
    host: Host = None,
    port: Port = None,
    workers: Annotated[int | None, Option(help="Processes.", show_default="1")] = None,
    default_model: Annotated[
        str | None, Option(help="For POST /predict.", show_default="the only one")
    ] = None,
    device: Device = None,
) -> None:
    """Serve predictions with their gates, and follow changes to the folder.

    These options, the limits and the API key are all settings, which can be given as HIGHWAY_* variables.
    """
    from ..service.process.serve import serve
    from ..service.settings import read_settings

    given = {
        "host": host,
        "port": port,
        "workers": workers,
        "default_model": default_model,
        "device": device,
    }
    serve(path, read_settings(given))
