"""What is in the served folder right now."""

import contextlib
from pathlib import Path

from ..bundle.format.store import MODEL_NAME, identify, is_version_folder, version_folders

Stamp = tuple[tuple[str | int, ...], ...]


def find_models(path: Path) -> dict[str, list[Path]]:
    """Each model's version folders, newest first. `path` is a version, a model, or a folder of models."""
    if is_version_folder(path):
        return {identify(path)[0]: [path]}
    if (own := version_folders(path)) and not any(version_folders(folder) for folder in own):
        return {identify(own[0])[0]: own[::-1]}
    models = {}
    for folder in sorted(path.glob("*")):
        with contextlib.suppress(PermissionError):  # A volume's lost+found, for one.
            if not folder.name.startswith(".") and folder.is_dir():
                models[folder.name] = [folder] if is_version_folder(folder) else version_folders(folder)[::-1]
    return {name: versions for name, versions in models.items() if versions}


def is_servable_name(name: str) -> bool:
    return MODEL_NAME.fullmatch(name) is not None


def stamp(version_folder: Path) -> Stamp:
    """Changes whenever one of the folder's files does."""
    entries = []
    for path in sorted(version_folder.glob("*")):
        with contextlib.suppress(OSError):  # It is being replaced, which the next look will show.
            status = path.stat()
            entries.append((path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(entries)
