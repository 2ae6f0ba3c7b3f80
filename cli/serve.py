"""`highway serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .flags import DEVICE_HELP

Served = Annotated[
    Path, Argument(metavar="PATH", help="A version's folder, a model's, or a folder of models.")
]
Name = Annotated[
    str | None,
    Option(help="For the one model at PATH, wherever it is mounted.", show_default="its folder's"),
]
Host = Annotated[
    str | None, Option(help="0.0.0.0 opens it to other machines.", show_default="127.0.0.1")
]
Port = Annotated[int | None, Option(help="0 picks a free one.", show_default="8000")]
Workers = Annotated[int | None, Option(help="Processes.", show_default="1")]
DefaultModel = Annotated[str | None, Option(help="For POST /predict.", show_default="the only one")]
Device = Annotated[str | None, Option(help=DEVICE_HELP, show_default="auto")]


def serve(
    path: Served,
    name: Name = None,
    host: Host = None,
    port: Port = None,
    workers: Workers = None,
    default_model: DefaultModel = None,
    device: Device = None,
) -> None:
    """Serve predictions with their gates, and follow changes to the folder.

    These options, the limits and the API key can all be given as HIGHWAY_* variables.
    """
    from ..service.process.serve import serve
    from ..service.settings import Settings

    given = {
        "name": name,
        "host": host,
        "port": port,
        "workers": workers,
        "default_model": default_model,
        "device": device,
    }
    serve(path, Settings.read(**given))
