"""Writes a bundle: to a temporary folder for the last check, and then as a model's next version."""

import tempfile
from dataclasses import replace
from pathlib import Path

from ...bundle.format.store import Bundle, write_bundle
from ...bundle.format.versions import PIN
from ...bundle.runtime.devices import Device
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


def notes_on_pin(folder: Path) -> list[str]:
    if not (folder / PIN).exists():
        return []
    return [
        f"{folder} is pinned, so the new version is not the default until `highway pin` names it"
    ]
