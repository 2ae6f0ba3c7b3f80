"""Reading what is in the served folder."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from ..bundle.format.store import MANIFEST, MODEL_NAME, is_version_folder, name_and_version
from ..bundle.format.versions import PIN, VERSION, version_folders

Fingerprint = tuple[tuple[str | int, ...], ...]


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    versions: list[Path]
    """Newest first."""
    misnamed: list[Path]
    """Bundles in it that are not named by a version number, and so are not served."""


def find_models(path: Path) -> dict[str, ModelFolder]:
    """Finds each model that has a bundle. `path` is a version, a model, or a folder of models."""
    if is_version_folder(path):
        found = {name_and_version(path)[0]: _scan(path)}
    elif (own := version_folders(path)) and not any(version_folders(folder) for folder in own):
        found = {name_and_version(own[0])[0]: _scan(path)}
    else:
        found = {}
        for folder in sorted(path.glob("[!.]*/")):
            with contextlib.suppress(PermissionError):  # A volume's lost+found, for one.
                found[folder.name] = _scan(folder)
    return {
        as_text(name): model for name, model in found.items() if model.versions or model.misnamed
    }


def _scan(path: Path) -> ModelFolder:
    if is_version_folder(path):
        return ModelFolder(path, [path], [])
    bundles = sorted(manifest.parent for manifest in path.glob(f"[!.]*/{MANIFEST}"))
    return ModelFolder(
        path, version_folders(path)[::-1], [b for b in bundles if not VERSION.fullmatch(b.name)]
    )


def identity(folder: Path) -> tuple[int, int] | None:
    """Returns a value that changes when a volume is unmounted, or a link or another folder takes this one's place."""
    try:
        return (status := folder.stat()).st_dev, status.st_ino
    except OSError:
        return None


def was_deleted(model: Path) -> bool:
    """Returns whether a model's folder is gone or empty, as opposed to unreadable or a link to what is away."""
    try:
        return is_empty(model)
    except FileNotFoundError:
        return not model.is_symlink()
    except OSError:
        return False


def is_empty(folder: Path) -> bool:
    return all(path.name.startswith((".", "lost+found", PIN)) for path in folder.iterdir())


def as_text(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which JSON cannot hold."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def is_servable_name(name: str) -> bool:
    return MODEL_NAME.fullmatch(name) is not None


def fingerprint(version_folder: Path) -> Fingerprint:
    """Returns a value that changes whenever one of the folder's files does."""
    entries = []
    for path in sorted(version_folder.glob("*")):
        with contextlib.suppress(OSError):  # It is being replaced, which the next poll will show.
            status = path.stat()
            entries.append(
                (path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return tuple(entries)
