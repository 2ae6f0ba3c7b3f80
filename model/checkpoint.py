"""Checkpoints: one safetensors file with a trained network. It holds no real row, and no pickle."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..bundle.format.checksums import dump_with_checksum, load_checked
from ..bundle.format.manifest import Accuracy
from ..bundle.format.staging import check_writable, replace_with_private_file
from ..bundle.unusual import InputStatistics, statistics_from
from ..core.errors import InputError, first_line
from ..core.record import Record
from ..core.types import Array, StrPath
from ..inputs.encodings import Encoding
from .architecture import Architecture
from .made_up_rows import make_up_rows
from .network import Classifier, build_classifier
from .private_rows import PrivateRows, dump_rows, load_rows, rows_path

FORMAT_VERSION = 3
"""A checkpoint of an earlier format is a valid one of this format."""
METADATA_KEY = "highwaynet"

# The tensors that are not weights, beside any file of the encoding's, which has its own name:
STATISTICS_PREFIX = "statistics."
# Only formats 1 and 2 have these.
ROWS = "validation_rows"
CLASSES = "validation_classes"


@dataclass(frozen=True)
class Checkpoint:
    """A trained network, as `load_checkpoint` returns it."""

    network: Classifier
    """In eval mode. It takes raw rows, or a text's ids, and gives logits."""
    labels: tuple[str, ...]
    rows: Array
    """Some real validation rows, from the private file. Without it, an array of no rows."""
    encoding: Encoding
    classes: Array | None = None
    """Of those rows, as indices into `labels`. Format 1 has none."""
    statistics: InputStatistics | None = None
    """What the usual rows are like. Format 1 has none, nor has a model that had few rows."""
    why_no_rows: str | None = None
    """What is wrong with the private file, if `rows` is empty."""
    accuracy: Accuracy | None = None
    """On all the validation rows. Formats 1 and 2 have none."""

    def made_up_rows(self, count: int) -> Array:
        return make_up_rows(self.network, self.encoding, count)


class _Metadata(Record):
    architecture: Architecture
    encoding: Encoding
    labels: tuple[str, ...]
    accuracy: Accuracy | None = None
    tensors_sha256: str


def check_destination(path: Path) -> None:
    if path.suffix != ".safetensors" or path.is_dir():
        raise InputError(f"{path} cannot be a checkpoint; name a file that ends in .safetensors")
    private = rows_path(path)
    if private.is_dir():
        raise InputError(
            f"{private} is a folder, and the checkpoint's rows would be written there; "
            "move it, or give the checkpoint another name"
        )
    check_writable(private.parent)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Writes the checkpoint, and its rows in a private file beside it."""
    assert checkpoint.classes is not None, "training labels its rows"
    weights = checkpoint.network.state_dict()
    # They are copied, since safetensors refuses tied weights.
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}
    for name, array in _other_arrays(checkpoint).items():
        tensors[name] = torch.from_numpy(array).contiguous()
    stored = _Metadata(
        architecture=checkpoint.network.architecture,
        encoding=checkpoint.encoding,
        labels=checkpoint.labels,
        accuracy=checkpoint.accuracy,
        tensors_sha256=_digest(tensors),
    )
    description = dump_with_checksum(stored, FORMAT_VERSION)
    content = safetensors.torch.save(tensors, {METADATA_KEY: description})
    rows = dump_rows(PrivateRows(checkpoint.rows, checkpoint.classes), description)
    replace_with_private_file(path, content, rows_path(path), rows)


def _other_arrays(checkpoint: Checkpoint) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, content in checkpoint.encoding.attachments.items():
        arrays[name] = np.frombuffer(bytearray(content.encode()), np.uint8)
    if checkpoint.statistics:
        for name, array in vars(checkpoint.statistics).items():
            arrays[STATISTICS_PREFIX + name] = array
    return arrays


def load_checkpoint(path: StrPath) -> Checkpoint:
    """Opens a file that `train` wrote, with its rows if their private file is beside it.

    Raises InputError if the checkpoint is damaged, edited or of a newer format.
    """
    description, stored, tensors = _read(path)
    rows = tensors.pop(ROWS).numpy() if ROWS in tensors else None
    classes = tensors.pop(CLASSES).numpy() if CLASSES in tensors else None
    contents = {
        name: tensors.pop(name).numpy().tobytes().decode()
        for name in stored.encoding.attachment_names
    }
    encoding = stored.encoding.with_attachments(contents)
    fields = {
        name.removeprefix(STATISTICS_PREFIX): tensors.pop(name).numpy()
        for name in list(tensors)
        if name.startswith(STATISTICS_PREFIX)
    }
    # Initialising the weights must not advance the caller's random numbers.
    with torch.random.fork_rng([]):
        network = build_classifier(stored.architecture)
    network.load_state_dict(tensors)

    why_no_rows = None
    if rows is None:
        try:
            rows, classes = load_rows(Path(path), description)
        except InputError as error:
            why_no_rows = str(error)
            [row] = make_up_rows(network, encoding, 1)
            rows = np.empty((0, *row.shape), row.dtype)
    return Checkpoint(
        network=network.eval(),
        labels=stored.labels,
        rows=rows,
        encoding=encoding,
        classes=classes,
        statistics=statistics_from(fields) if fields else None,
        why_no_rows=why_no_rows,
        accuracy=stored.accuracy,
    )


def _read(path: StrPath) -> tuple[str, _Metadata, dict[str, Tensor]]:
    """Returns a file's metadata, as text and as read, and its tensors. It checks their hashes."""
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
    return metadata[METADATA_KEY], stored, tensors


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
