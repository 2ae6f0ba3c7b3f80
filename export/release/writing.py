"""Writes a bundle: to a temporary folder for the last check, and then as a model's next version."""

import contextlib
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

from ...bundle.format.store import Bundle, default_folders, read_bundle, write_bundle
from ...bundle.format.versions import PIN, read_pin
from ...bundle.runtime.devices import Device
from ...core.errors import InputError
from ..sources.source import Source
from ..verification.graph import verify_answers
from ..verification.reference import Reference
from .building import VerificationError


def check_as_served(bundle: Bundle, reference: Reference, device: Device) -> Bundle:
    """Returns the bundle with the last check in its report, or raises VerificationError."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_version(Path(folder, "model"), bundle, reference.source)
        report = verify_answers(bundle.report, reference, bundle.manifest, path, device)
    if not report.passed:
        raise VerificationError(report)
    return replace(bundle, report=report)


def write_version(folder: Path, bundle: Bundle, source: Source) -> Path:
    """Returns the new version's folder. Warnings on `--data` stay out, as they quote its cells."""
    warnings = [each for each in bundle.report.warnings if each not in source.data_warnings]
    report = bundle.report.model_copy(update={"warnings": tuple(warnings)})
    return write_bundle(folder, replace(bundle, report=report))


def notes_on_traffic(path: Path, staged: tuple[str, ...]) -> list[str]:
    """Says why a new version is not the default, which one is, and how to promote it."""
    folder = path.parent
    is_pinned = (folder / PIN).exists()
    if not (staged or is_pinned):
        return []
    notes = []
    if staged:
        notes = [f"Version {path.name} is staged, because:", *(f"  {each}" for each in staged)]

    try:
        default = _servers_default(folder)
    except InputError as error:
        notes.append(f"No version can be loaded as the default: {error}")
    else:
        if default == path.name:
            return [*notes, f"Version {default} takes the traffic, since {folder} is pinned to it"]
        cause = f", since {folder} is pinned to it" if is_pinned else ""
        notes.append(f"Version {default} keeps the traffic{cause}")

    command = shlex.join(["highway", "pin", str(folder), path.name])
    notes.append(f"To promote version {path.name}, run: {command}")
    if not is_pinned:
        notes.append("A pin also holds back later exports. To need none, export with --promote")
    return notes


def _servers_default(folder: Path) -> str:
    """Passes over a damaged version, as a server does. Raises InputError if none is left."""
    for candidate in default_folders(folder, read_pin(folder)):
        with contextlib.suppress(InputError):
            return read_bundle(candidate).version
    return read_bundle(folder).version
