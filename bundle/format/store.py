"""Bundles on disk: `models/NAME/VERSION/`, whose files never change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ...core.errors import CheckError, InputError
from ...core.signature import Signature
from .checksums import dump_with_checksum, load_checked, sha256
from .manifest import FORMAT_VERSION, Manifest, make_signature
from .probe import Probe
from .report import Report
from .staging import check_writable, staging_folder, write_durably
from .versions import VERSION, claim_version, default_candidates, read_pin, version_folders

MANIFEST = "manifest.json"
MODEL = "model.onnx"
PROBE = "probe.npz"
REPORT = "verification.json"
FUSED = "fused.onnx"
UNUSUAL_MODEL = "unusual.onnx"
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
        report = self.report.model_copy(update={"warnings": (*self.report.warnings, *warnings)})
        return replace(self, report=report)

    def with_tags(self, tags: dict[str, str]) -> "Bundle":
        return replace(self, manifest=self.manifest.model_copy(update={"tags": tags}))

    def read_fused(self) -> bytes:
        if self.fused_model is None:
            raise CheckError(self.fused_damage)
        return self.fused_model


def read_bundle(path: Path) -> Bundle:
    """Reads a version's folder, or a model's default version.

    A damaged default is an error, and is never passed over: a server may still have it loaded.
    """
    if not is_version_folder(path):
        path = _default_version(path)
    manifest = read_manifest(path)
    model = _read_checked(path / MODEL, manifest)
    probe = _read_checked(path / PROBE, manifest)
    report = _read_checked(path / REPORT, manifest)
    manifest = _with_attachments(manifest, path)
    name, version = name_and_version(path)
    bundle = Bundle(
        path=path,
        name=name,
        version=version,
        manifest=manifest,
        model=model,
        probe=Probe.from_bytes(probe, [each.name for each in manifest.inputs]),
        report=Report.model_validate_json(report),
    )
    if manifest.usual_input:
        bundle = replace(bundle, unusual_model=_read_checked(path / UNUSUAL_MODEL, manifest))
    if not manifest.fused:
        return bundle
    try:
        return replace(bundle, fused_model=_read_checked(path / FUSED, manifest))
    except InputError as error:
        # Clients are shown this, and have no need to know where the folder is.
        return replace(bundle, fused_damage=str(error).replace(str(path / FUSED), FUSED))


def why_staged(version_folder: Path) -> tuple[str, ...]:
    """Returns why a version is staged. A damaged manifest gives no reason, and does not load."""
    try:
        return read_manifest(version_folder).staged
    except InputError:
        return ()


def default_folders(model_folder: Path, pinned: str | None) -> Iterator[Path]:
    """Yields the folders of the versions that may be the default, with that pin or with none."""
    folders = {folder.name: folder for folder in version_folders(model_folder)}
    for version in default_candidates(folders, pinned, lambda own: bool(why_staged(folders[own]))):
        yield folders[version]


def _default_version(model_folder: Path) -> Path:
    if not model_folder.exists():
        raise InputError(f"{model_folder} does not exist")
    if not version_folders(model_folder):
        raise InputError(
            f"{model_folder} is not a bundle; `highway export SOURCE --out models/NAME` makes one"
        )
    pinned = read_pin(model_folder)
    default = next(default_folders(model_folder, pinned), None)
    if default:
        return default
    if pinned:
        raise InputError(
            f"{model_folder} is pinned to version {pinned}, which is missing; "
            "name a version, or pin one"
        )
    raise InputError(f"every version of {model_folder} is staged; name a version, or pin one")


def read_manifest(version_folder: Path) -> Manifest:
    path = version_folder / MANIFEST
    return load_checked(_read(path), Manifest, FORMAT_VERSION, str(path))


def _with_attachments(manifest: Manifest, version_folder: Path) -> Manifest:
    first, *others = manifest.inputs
    contents = {
        name: _read_checked(version_folder / name, manifest).decode()
        for name in first.encoding.attachment_names
    }
    encoding = first.encoding.with_attachments(contents)
    first = first.model_copy(update={"encoding": encoding})
    return manifest.model_copy(update={"inputs": (first, *others)})


def _read_checked(path: Path, manifest: Manifest) -> bytes:
    content = _read(path)
    if sha256(content) != manifest.files.get(path.name):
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


def named_folder(folder: Path) -> Path:
    """Returns an absolute path that ends in the folder's name. A link keeps its own."""
    if folder.name in ("", ".."):
        return folder.resolve()
    return folder.absolute()


def name_and_version(version_folder: Path) -> tuple[str, str]:
    """Returns the model's name and version. A folder that is not a number is version 1."""
    folder = named_folder(version_folder)
    if VERSION.fullmatch(folder.name):
        return folder.parent.name, folder.name
    return folder.name, "1"


def is_version_folder(path: Path) -> bool:
    return (path / MANIFEST).exists() or ((path / MODEL).exists() and (path / PROBE).exists())


def check_model_folder(folder: Path) -> None:
    """Raises InputError unless a new version can be written to the folder."""
    if is_version_folder(folder):
        raise InputError(
            f"{folder} is a version, and versions never change; export to {folder.parent}"
        )
    parent = folder.absolute().parent
    if _is_model_folder(parent):
        raise InputError(
            f"{parent} is a model, and its versions are numbered for you; "
            "export to it, or beside it"
        )
    if any(map(_is_model_folder, folder.glob("[!.]*/"))):
        raise InputError(f"{folder} is a folder of models; name one in it, as in {folder / 'NAME'}")
    if folder.suffix.lower() == ".onnx":
        raise InputError(
            f"{folder} would be a folder, with {MODEL} in each version; "
            "name a model, as in models/NAME"
        )
    name = folder.resolve().name
    if not MODEL_NAME.fullmatch(name):
        raise InputError(
            f'"{name}" cannot name a model in a URL; '
            'use letters, digits, "_", "-" and "." for the folder'
        )
    check_writable(folder)


def _is_model_folder(folder: Path) -> bool:
    return any(map(is_version_folder, version_folders(folder)))


def write_bundle(model_folder: Path, bundle: Bundle) -> Path:
    """Adds a bundle to a model's folder as its next version, in one rename."""
    manifest = bundle.manifest
    # The report and the tokenizers are one line each, so that a checkout's line endings cannot
    # change their hashes.
    files = {
        MODEL: bundle.model,
        PROBE: bundle.probe.to_bytes(),
        REPORT: bundle.report.model_dump_json().encode(),
    }
    if bundle.fused_model:
        files[FUSED] = bundle.fused_model
    else:
        manifest = manifest.model_copy(update={"fused": 0})
    if bundle.unusual_model:
        files[UNUSUAL_MODEL] = bundle.unusual_model
    for name, attachment in manifest.encoding.attachments.items():
        files[name] = attachment.encode()
    hashes = {name: sha256(content) for name, content in files.items()}
    with staging_folder(model_folder) as staging:
        folder = staging / "bundle"
        folder.mkdir()
        for name, content in files.items():
            write_durably(folder / name, content)
        version = claim_version(model_folder)
        manifest = manifest.model_copy(update={"files": hashes, "exported_version": version})
        write_durably(folder / MANIFEST, dump_with_checksum(manifest, FORMAT_VERSION).encode())
        return folder.rename(model_folder / version)
