"""Finds the version that an export is compared with, and gives it the export's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...bundle.format.manifest import Manifest
from ...bundle.format.store import (
    Bundle,
    default_folders,
    is_version_folder,
    read_bundle,
    read_manifest,
)
from ...bundle.format.versions import read_pin, version_folders
from ...core.errors import InputError
from ...core.locations import INSTANCES, NamedRowLocator
from ...core.signature import Signature
from ...inputs.encodings.text import as_text
from ...inputs.readers.dataset import ArrayRecords, Examples, NamedArrays, TextRecords
from ...inputs.readers.tables.records import Table


@dataclass(frozen=True)
class Served:
    """The default version. If its files are damaged, its manifest may still be read."""

    path: Path
    manifest: Manifest
    is_default: bool
    """False if it only stands in for the default, which is missing or cannot be read."""

    @property
    def version(self) -> str:
        return self.path.name

    def __str__(self) -> str:
        if self.is_default:
            return f"{self.version}, which is being served,"
        return self.version


def find_served(model_folder: Path) -> Served | None:
    """Returns None for a new model. Raises InputError if no possible default can be read."""
    try:
        bundle = read_bundle(model_folder)
    except InputError:
        pass
    else:
        return Served(bundle.path, bundle.manifest, is_default=True)

    failure = None
    for path in _candidates(model_folder):
        try:
            return Served(path, read_manifest(path), is_default=False)
        except InputError as error:
            failure = failure or error
    if failure:
        raise failure
    if any(map(is_version_folder, version_folders(model_folder))):
        raise InputError(f"every version of {model_folder} is staged")
    return None


def _candidates(model_folder: Path) -> Iterator[Path]:
    """Yields the pinned version, and then those that would be the default without the pin."""
    try:
        pinned = read_pin(model_folder)
    except InputError:
        pinned = None
    for pin in (pinned, None):
        yield from filter(is_version_folder, default_folders(model_folder, pin))


def examples_for_served(served: Bundle, bundle: Bundle, examples: Examples) -> Examples:
    """Returns the examples in a form that the served version can encode for itself."""
    own = bundle.signature
    other = served.signature
    if own.encoding.has_tokens != other.encoding.has_tokens:
        raise InputError("only one of the two takes texts")
    records = examples.records
    if isinstance(records, Table) and records.roles.inputs and _columns(own) != _columns(other):
        raise InputError("it takes other columns, and the file has no header to find them by")
    if isinstance(records, ArrayRecords | NamedArrays):
        records = _for_other_encoding(examples, own, other) or records
    if isinstance(records, TextRecords):
        return replace(examples, records=records)
    if own.specs.keys() != other.specs.keys():
        raise InputError("it takes other inputs")
    if isinstance(records, NamedArrays):
        by_name = dict(zip(own.specs, records.arrays.values(), strict=True))
        records = NamedArrays({name: by_name[name] for name in other.specs})
    return replace(examples, records=records)


def _columns(signature: Signature) -> list[str]:
    columns = signature.encoding.table_columns
    return list(columns.inputs) if columns else []


def _ranks(signature: Signature) -> dict[str, int]:
    return {spec.name: len(spec.shape) for spec in signature.inputs}


def _for_other_encoding(
    examples: Examples, own: Signature, other: Signature
) -> ArrayRecords | TextRecords | None:
    """Returns encoded rows for a version with other categories, or another tokenizer."""
    text = as_text(other.encoding)
    has_same_files = text and text.attachments == own.encoding.attachments
    if has_same_files and _ranks(own) == _ranks(other):
        # A text need not get the very ids that it was decoded from.
        return None
    if not (text or own.encoding.has_cells):
        return None
    instances = own.encoding.decode_rows(examples.batch(own, np.arange(len(examples))), own)
    if not instances or not other.encoding.accepts(instances[0], other, INSTANCES.row(0)):
        return None
    if text:
        return TextRecords(instances, NamedRowLocator(examples.name, "row {}".format), text)
    return ArrayRecords(other.encoding.encode_instances(instances, INSTANCES).rows)
