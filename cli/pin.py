"""`highway pin`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.errors import InputError, quoted

NOT_PINNED = "is not pinned, so its newest version that loads is the default"

Model = Annotated[Path, Argument(metavar="MODEL", help="A model's folder, such as models/NAME.")]
Version = Annotated[str | None, Argument(metavar="[VERSION]", help="Leave it out to list them.")]
Clear = Annotated[bool, Option("--clear", help="Remove the pin, so the newest is the default.")]


def pin(model: Model, version: Version = None, clear: Clear = False) -> None:
    """Make one version the default on every server of the folder, to stage or roll back."""
    from ..bundle.format.store import is_version_folder, read_bundle
    from ..bundle.format.versions import version_folders, write_pin
    from ..bundle.runtime.devices import Device
    from ..bundle.runtime.loader import load_engine
    from ..bundle.runtime.settings import EngineSettings

    if is_version_folder(model):
        raise InputError(
            f"{model} is a version; name its model's folder and its number, as in models/NAME 3"
        )
    versions = [folder.name for folder in version_folders(model)]
    if not versions:
        raise InputError(f"{model} has no versions; name a model's folder, as in models/NAME")
    if clear and version is not None:
        raise InputError("--clear removes the pin, so it takes no version")
    if clear:
        write_pin(model, None)
        print(f"{model} {NOT_PINNED}")
    elif version is None:
        _show_versions(model, versions)
    elif version not in versions:
        raise InputError(f"{model} has no version {quoted(version)}; it has: {', '.join(versions)}")
    else:
        # Its hashes and its probe must pass.
        load_engine(read_bundle(model / version), Device(None), EngineSettings.read(max_batch=1))
        write_pin(model, version)
        print(f"Pinned {model} to version {version}")


def _show_versions(model: Path, versions: list[str]) -> None:
    from ..bundle.format.store import read_bundle
    from ..bundle.format.versions import read_pin

    try:
        pinned = read_pin(model)
    except InputError as error:  # The list is most needed then.
        pinned = None
        print(error)
    else:
        if pinned is None:
            print(f"{model} {NOT_PINNED}")
        elif pinned in versions:
            print(f"{model} is pinned to version {pinned}")
        else:
            print(f"{model} is pinned to version {pinned}, which is missing")
    width = len(versions[-1])
    for version in reversed(versions):
        try:
            accuracy = read_bundle(model / version).manifest.accuracy
            note = f"accuracy {accuracy}" if accuracy else "no accuracy was recorded"
        except InputError as error:
            note = str(error)
        mark = "*" if version == pinned else " "
        print(f"{mark} {version:>{width}}  {note}")
