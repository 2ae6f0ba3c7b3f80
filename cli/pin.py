"""`highway pin`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.errors import CheckError, InputError, OutOfMemory, quoted

NO_CANDIDATE = "every version is staged or does not load"

Model = Annotated[Path, Argument(metavar="MODEL", help="A model's folder, such as models/NAME.")]
Version = Annotated[str | None, Argument(metavar="[VERSION]", help="Leave it out to list them.")]
Clear = Annotated[
    bool, Option("--clear", help="Remove the pin, so the newest that is not staged is the default.")
]


def pin(model: Model, version: Version = None, clear: Clear = False) -> None:
    """Make one version the default on every server of the folder, to promote or roll back."""
    from ..bundle.format.store import is_version_folder
    from ..bundle.format.versions import version_folders, write_pin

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
        default = _default_with_no_pin(model)
        if default is None:
            raise InputError(f"{model} would have no default, since {NO_CANDIDATE}; pin one")
        write_pin(model, None)
        print(_not_pinned(model, default))
    elif version is None:
        _show_versions(model, versions)
    elif version not in versions:
        raise InputError(f"{model} has no version {quoted(version)}; it has: {', '.join(versions)}")
    else:
        _check(model / version)
        write_pin(model, version)
        print(f"Pinned {model} to version {version}")


def _check(version_folder: Path) -> None:
    """Raises InputError or CheckError unless the version's hashes and its probe pass."""
    from ..bundle.format.store import read_bundle
    from ..bundle.runtime.devices import Device
    from ..bundle.runtime.loader import load_engine
    from ..bundle.runtime.settings import EngineSettings

    load_engine(read_bundle(version_folder), Device(None), EngineSettings.read(max_batch=1))


def _default_with_no_pin(model: Path) -> str | None:
    """Returns the version that a server would start with, and says why any is passed over."""
    from ..bundle.format.store import default_folders

    for folder in default_folders(model, None):
        try:
            _check(folder)
        except OutOfMemory:  # A server may have more.
            raise
        except (InputError, CheckError) as error:
            print(f"Version {folder.name} does not load: {error}")
        else:
            return folder.name
    return None


def _not_pinned(model: Path, default: str | None) -> str:
    if default is None:
        return f"{model} is not pinned, and has no default, since {NO_CANDIDATE}"
    return (
        f"{model} is not pinned, so the default is version {default}, "
        "the newest that loads and is not staged"
    )


def _show_versions(model: Path, versions: list[str]) -> None:
    from ..bundle.format.versions import read_pin

    try:
        pinned = read_pin(model)
    except InputError as error:  # The list is most needed then.
        default = None
        print(error)
    else:
        default = pinned or _default_with_no_pin(model)
        if pinned is None:
            print(_not_pinned(model, default))
        elif pinned in versions:
            print(f"{model} is pinned to version {pinned}")
        else:
            print(f"{model} is pinned to version {pinned}, which is missing")
    width = len(versions[-1])
    for version in reversed(versions):
        mark = "*" if version == default else " "
        first, *others = _describe(model / version)
        print(f"{mark} {version:>{width}}  {first}")
        for line in others:
            print(f"  {'':>{width}}  {line}")


def _describe(version_folder: Path) -> list[str]:
    from ..bundle.format.store import read_bundle

    try:
        manifest = read_bundle(version_folder).manifest
    except InputError as error:
        return [str(error)]
    accuracy = f"accuracy {manifest.accuracy}" if manifest.accuracy else "no accuracy was recorded"
    tags = [f"tag: {key}={value}" for key, value in manifest.tags.items()]
    staged = [f"staged: {reason}" for reason in manifest.staged]
    return [accuracy, *tags, *staged]
