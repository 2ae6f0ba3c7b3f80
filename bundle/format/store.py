"""Bundles on disk: `models/NAME/VERSION/`, whose files never change."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...core.errors import CheckError, InputError
from ...core.signature import Signature
from .checksums import dump_with_checksum, load_checked, sha256
from .manifest import FORMAT_VERSION, Manifest, make_signature
from .probe import Probe
from .report import Report
from .staging import STAGED_BUNDLE, check_writable, staging_folder, write_durably
from .versions import VERSION, claim_version, read_pin, version_folders

MANIFEST, MODEL, PROBE, REPORT = "manifest.json", "model.onnx", "probe.npz", "verification.json"
FUSED, TOKENIZER, UNUSUAL_MODEL = "fused.onnx", "tokenizer.json", "unusual.onnx"
MODEL_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Bundle:
    """One version of one model, read whole and checked against its hashes."""

    path: Path
    name: str
    version: str
    manifest: Manifest
    model: bytes
    probe: Probe
    report: Report
    fused_model: bytes | None = None
    fused_damage: str | None = None
    """Why `fused_model` is None though the manifest lists it. The model can run without it."""
    unusual_model: bytes | None = None

    @cached_property
    def signature(self) -> Signature:
        return make_signature(self.manifest.inputs, self.manifest.axes, self.name)

    def with_warnings(self, *warnings: str) -> "Bundle":
        return replace(
            self,
            report=self.report.model_copy(update={"warnings": (*self.report.warnings, *warnings)}),
        )

    def read_fused(self) -> bytes:
        if self.fused_model is None:
            raise CheckError(self.fused_damage)
        return self.fused_model


def read_bundle(path: Path) -> Bundle:
    """Reads a version's folder, or the default version in a model's: the pinned one, or else the newest."""
    path = path if is_version_folder(path) else _default_version(path)
    manifest = load_checked(_read(path / MANIFEST), Manifest, FORMAT_VERSION, str(path / MANIFEST))
    model, probe, report = (_read_checked(path / name, manifest) for name in (MODEL, PROBE, REPORT))
    if manifest.text and manifest.text.tokenizer == TOKENIZER:
        manifest = _with_tokenizer(manifest, _read_checked(path / TOKENIZER, manifest).decode())
    bundle = Bundle(
        path,
        *name_and_version(path),
        manifest,
        model,
        Probe.from_bytes(probe, manifest),
        Report.model_validate_json(report),
        unusual_model=_read_checked(path / UNUSUAL_MODEL, manifest)
        if manifest.usual_input
        else None,
    )
    try:
        return (
            replace(bundle, fused_model=_read_checked(path / FUSED, manifest))
            if manifest.fused
            else bundle
        )
    except (
        InputError
    ) as error:  # Clients are shown this, and have no need to know where the folder is.
        return replace(bundle, fused_damage=str(error).replace(str(path / FUSED), FUSED))


def _default_version(model_folder: Path) -> Path:
    if not model_folder.exists():
        raise InputError(f"{model_folder} does not exist")
    if not (versions := version_folders(model_folder)):
        raise InputError(
            f"{model_folder} is not a bundle; `highway export SOURCE --out models/NAME` makes one"
        )
    if (pinned := read_pin(model_folder)) and model_folder / pinned not in versions:
        raise InputError(
            f"{model_folder} is pinned to version {pinned}, which is missing; name a version, or pin one"
        )
    return model_folder / pinned if pinned else versions[-1]


def _with_tokenizer(manifest: Manifest, content: str) -> Manifest:
    first, *others = manifest.inputs
    encoding = first.encoding.model_copy(update={"tokenizer_json": content})
    return manifest.model_copy(
        update={"inputs": (first.model_copy(update={"encoding": encoding}), *others)}
    )


def _read_checked(path: Path, manifest: Manifest) -> bytes:
    if sha256(content := _read(path)) != manifest.files.get(path.name):
        raise InputError(
            f"{path} has been edited or damaged: it does not match its hash in {MANIFEST}; "
            "copy or export the bundle again"
        )
    return content


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}); copy or export the bundle again"
        ) from None


def name_and_version(version_folder: Path) -> tuple[str, str]:
    """Returns the model's name and version. A bundle in a folder that is not a number is version 1 of that name."""
    folder = (
        version_folder.resolve() if version_folder.name in ("", "..") else version_folder.absolute()
    )
    return (
        (folder.parent.name, folder.name) if VERSION.fullmatch(folder.name) else (folder.name, "1")
    )


def is_version_folder(path: Path) -> bool:
    return (path / MANIFEST).exists() or ((path / MODEL).exists() and (path / PROBE).exists())


def check_model_folder(folder: Path) -> None:
    """Raises InputError unless a new version can be written to the folder."""
    if is_version_folder(folder):
        raise InputError(
            f"{folder} is a version, and versions never change; export to {folder.parent}"
        )
    if any(map(is_version_folder, version_folders(parent := folder.absolute().parent))):
        raise InputError(
            f"{parent} is a model, and its versions are numbered for you; export to it, or beside it"
        )
    if any(
        is_version_folder(version)
        for model in folder.glob("[!.]*/")
        for version in version_folders(model)
    ):
        raise InputError(f"{folder} is a folder of models; name one in it, as in {folder / 'NAME'}")
    if folder.suffix.lower() == ".onnx":
        raise InputError(
            f"{folder} would be a folder, with {MODEL} in each version; name a model, as in models/NAME"
        )
    if not MODEL_NAME.fullmatch(name := folder.resolve().name):
        raise InputError(
            f'"{name}" cannot name a model in a URL; use letters, digits, "_", "-" and "." for the folder'
        )
    check_writable(folder)


def write_bundle(model_folder: Path, bundle: Bundle) -> Path:
    """Adds a bundle to a model's folder as its next version, in one rename."""
    manifest, fused = bundle.manifest, bundle.fused_model
    # The report and the tokenizer are one line each, so that a checkout's line endings cannot change their hashes.
    files = {
        MODEL: bundle.model,
        PROBE: bundle.probe.to_bytes(),
        REPORT: bundle.report.model_dump_json().encode(),
    }
    files |= {
        name: content
        for name, content in ((FUSED, fused), (UNUSUAL_MODEL, bundle.unusual_model))
        if content
    }
    if manifest.text and manifest.text.tokenizer_json:
        files[TOKENIZER] = manifest.text.tokenizer_json.encode()
    hashes = {name: sha256(content) for name, content in files.items()}
    manifest = manifest.model_copy(
        update={"files": hashes, "fused": manifest.fused if fused else 0}
    )
    files[MANIFEST] = dump_with_checksum(manifest, FORMAT_VERSION).encode()
    with staging_folder(model_folder) as staging:
        (staged := staging / STAGED_BUNDLE).mkdir()
        for name, content in files.items():
            write_durably(staged / name, content)
        return staged.rename(model_folder / claim_version(model_folder))
