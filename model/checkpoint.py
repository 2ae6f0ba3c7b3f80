"""Checkpoints: one safetensors file with all that an export needs. Nothing in it is pickled."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..bundle.format.checksums import dump_with_checksum, load_checked
from ..bundle.format.staging import check_writable, replace_file
from ..bundle.unusual import InputStatistics, statistics_from
from ..core.errors import InputError, first_line
from ..core.record import Record
from ..core.types import Array, StrPath
from ..inputs.encodings import Encoding
from .architecture import Architecture
from .network import Classifier, build_classifier

FORMAT_VERSION = 3
"""A checkpoint of an earlier format is a valid one of this format."""
METADATA_KEY = "highwaynet"

# The tensors that are not weights, beside any file of the encoding's, which has its own name:
ROWS = "validation_rows"
CLASSES = "validation_classes"
STATISTICS_PREFIX = "statistics."


@dataclass(frozen=True)
class Checkpoint:
    network: Classifier
    """In eval mode. It takes raw rows, or a text's ids, and gives logits."""
    labels: tuple[str, ...]
    rows: Array
    """Some real validation rows, to verify an export with."""
    encoding: Encoding
    classes: Array | None = None
    """Of those rows, as indices into `labels`. Format 1 has none."""
    statistics: InputStatistics | None = None
    """What the usual rows are like. Format 1 has none, nor has a model that had few rows."""


class _Metadata(Record):
    architecture: Architecture
    encoding: Encoding
    labels: tuple[str, ...]
    tensors_sha256: str


def check_destination(path: Path) -> None:
    if path.suffix != ".safetensors" or path.is_dir():
        raise InputError(f"{path} cannot be a checkpoint; name a file that ends in .safetensors")
    check_writable(path.parent)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    weights = checkpoint.network.state_dict()
    # They are copied, since safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    for name, array in _other_arrays(checkpoint).items():
        tensors[name] = torch.from_numpy(array).contiguous()
    stored = _Metadata(
        architecture=checkpoint.network.architecture,
        encoding=checkpoint.encoding,
        labels=checkpoint.labels,
        tensors_sha256=_digest(tensors),
    )
    metadata = {METADATA_KEY: dump_with_checksum(stored, FORMAT_VERSION)}
    replace_file(path, safetensors.torch.save(tensors, metadata))


def _other_arrays(checkpoint: Checkpoint) -> dict[str, Array]:
    arrays = {ROWS: checkpoint.rows, CLASSES: checkpoint.classes}
    encoding = checkpoint.encoding
    if encoding.attachment_name and encoding.attachment:
        content = bytearray(encoding.attachment.encode())
        arrays[encoding.attachment_name] = np.frombuffer(content, np.uint8)
    if checkpoint.statistics:
        for name, array in vars(checkpoint.statistics).items():
            arrays[STATISTICS_PREFIX + name] = array
    return {name: array for name, array in arrays.items() if array is not None}


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Opens a file that `train` wrote.

    Raises InputError if it is damaged, edited or of a newer format.
    """
    stored, tensors = _read(path)
    rows = tensors.pop(ROWS).numpy()
    classes = tensors.pop(CLASSES).numpy() if CLASSES in tensors else None
    encoding = stored.encoding
    if encoding.attachment_name:
        content = tensors.pop(encoding.attachment_name).numpy().tobytes()
        encoding = encoding.with_attachment(content.decode())
    fields = {
        name.removeprefix(STATISTICS_PREFIX): tensors.pop(name).numpy()
        for name in list(tensors)
        if name.startswith(STATISTICS_PREFIX)
    }
    # Initialising the weights must not advance the caller's random numbers.
    with torch.random.fork_rng([]):
        network = build_classifier(stored.architecture)
    network.load_state_dict(tensors)
    return Checkpoint(
        network=network.eval(),
        labels=stored.labels,
        rows=rows,
        encoding=encoding,
        classes=classes,
        statistics=statistics_from(fields) if fields else None,
    )


def _read(path: StrPath) -> tuple[_Metadata, dict[str, Tensor]]:
    """Returns a file's metadata and tensors, each checked against its hash."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except SafetensorError as error:
        cause = first_line(error)
        raise InputError(f"{path} is damaged, or is not a checkpoint ({cause})") from None
    if METADATA_KEY not in metadata:
        raise InputError(
            f"{path} holds weights but is not a highwaynet checkpoint; give the code that builds "
            f"the model as the source: file.py:factory --weights {path}"
        )
    stored = load_checked(metadata[METADATA_KEY], _Metadata, FORMAT_VERSION, str(path))
    if _digest(tensors) != stored.tensors_sha256:
        raise InputError(f"{path} has been edited or damaged: its tensors do not match their hash")
    return stored, tensors


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
