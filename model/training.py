"""`train`: reads a data set, trains a classifier, and writes a checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from pydantic import ValidationError
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from ..bundle.format.manifest import Carry
from ..core.defaults import DecimalMark
from ..core.errors import InputError, printable
from ..core.input_spec import VARIABLE
from ..core.input_statistics import MAX_ROWS, InputStatistics, fit_statistics
from ..core.row_features import id_features, value_features
from ..core.types import StrPath
from ..inputs.encodings.image import ImageEncoding
from ..inputs.encodings.table import TableEncoding
from ..inputs.read_options import ReadOptions
from ..inputs.readers import read_dataset, share_options
from ..inputs.readers.dataset import Dataset
from . import defaults
from .architecture import Activation, Architecture, Kind
from .augmentation import Augmentation, augment_images
from .batches import SequenceSplit, Split
from .checkpoint import Checkpoint, check_destination, save_checkpoint
from .hardware import seeded, training_device
from .loop import BestEpoch, evaluate, fit
from .network import Classifier, build_classifier
from .preprocessing import PiecewiseLinear
from .splits import Splits, split_dataset
from .text_network import TextClassifier
from .text_training import choose_encoder, trainable_part

STORED_ROWS = 256


@dataclass(frozen=True)
class TrainingResult:
    path: Path
    device: str
    parameters: int
    epochs: int
    best_epoch: int
    validation_accuracy: float
    test_accuracy: float | None
    """None where there is no test split."""
    seconds: float


def train(
    data: StrPath,
    *,
    out: StrPath,
    test: StrPath | None = None,
    label: str | None = None,
    text: str | None = None,
    encoder: StrPath | None = None,
    max_length: int | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    image_size: int | None = None,
    no_header: bool = False,
    sheet: str | None = None,
    shape: str | Sequence[int] | None = None,
    skip_unreadable: bool = False,
    arch: Kind = "dense",
    depth: int | None = None,
    width: int | None = None,
    activation: Activation = "relu",
    carry: Carry = "coupled",
    gate_bias: float | None = None,
    augment: Augmentation | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """Trains a highway classifier, and writes its best epoch to `out`. The same seed gives the same weights.

    The options are the flags of `highway train`, and what is left out is chosen to suit the data. On
    KeyboardInterrupt the best epoch so far is written, beside `out` if that exists, and the interrupt is re-raised.
    """
    started, console = (
        time.monotonic(),
        Console(stderr=True, quiet=not progress, markup=False, highlight=False),
    )
    check_hyperparameters(seed, epochs=epochs, batch_size=batch_size, learning_rate=learning_rate)
    check_destination(out := Path(out))
    target_device = training_device(device)
    reading = ReadOptions(
        label=label,
        drop=drop,
        categorical=categorical,
        decimal=decimal,
        encoding=encoding,
        image_size=image_size,
        text=text,
        no_header=no_header,
        sheet=sheet,
        shape=shape,
        skip_unreadable=skip_unreadable,
    )
    for_data, for_test = share_options(reading, data, test)
    pretrained, text_encoding = choose_encoder(text, encoder, max_length, arch)
    dataset = read_dataset(data, for_data, text_encoding)
    if test:
        dataset = Dataset(dataset.train, read_dataset(test, for_test, text_encoding).test_or_all)
    splits = split_dataset(dataset, seed, pretrained.pad_id if pretrained else 0)

    is_table = isinstance(splits.encoding, TableEncoding)
    preset = defaults.CONV if arch == "conv" else defaults.TABLE if is_table else defaults.DENSE
    preset = defaults.PRETRAINED if pretrained else defaults.CHARACTERS if text_encoding else preset
    depth, width = (
        preset.depth if depth is None else depth,
        preset.width if width is None else width,
    )
    ramps = (
        PiecewiseLinear.fit(splits.train.x.numpy(), splits.train.y.numpy())
        if is_table
        else PiecewiseLinear(0)
    )
    architecture = _architecture(
        kind="text" if text_encoding else arch,
        input_shape=(*[VARIABLE] * bool(text_encoding), *splits.train.x.shape[1:]),
        classes=len(splits.labels),
        depth=depth,
        width=width,
        activation=activation,
        carry=carry,
        gate_bias=defaults.default_gate_bias(depth) if gate_bias is None else gate_bias,
        ramps=len(ramps.column),
        dropout=preset.dropout,
        pretrained=pretrained.config if pretrained else None,
    )
    schedule = preset.schedule(len(splits.train), depth, epochs, batch_size, learning_rate)
    positions = (
        math.prod(architecture.input_shape)
        if arch == "conv"
        else len(splits.train.x) // len(splits.train)
    )
    with seeded(seed, schedule.batch_size * width * positions):
        network = (
            TextClassifier(architecture, pretrained)
            if pretrained
            else build_classifier(architecture)
        )
        augment_batch = _augmenter(architecture, augment or ("shift" if arch == "conv" else "none"))
        if not isinstance(network, TextClassifier):
            network.standardise.fit(splits.train.x)
        if architecture.ramps:
            network.ramps = ramps
        network.to(str(target_device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        notes = [*splits.notes, f"Training on {target_device}: {target_device.reason}"]
        console.print(printable("\n".join(notes)), soft_wrap=True)
        best = BestEpoch()
        try:
            with Progress(console=console, disable=not progress) as bar:
                trained, train_split, validation = trainable_part(network, splits, bar)
                task = bar.add_task("", total=schedule.steps(len(splits.train)))
                show = lambda note: bar.update(task, advance=1, description=note)  # noqa: E731
                fit(trained, train_split, validation, schedule, augment_batch, best, show)
        except KeyboardInterrupt as interrupt:
            if best.weights:
                trained.load_state_dict(best.weights)
                _save(network, splits, path := _interrupted_path(out))
                interrupt.add_note(
                    f"Kept epoch {best.epoch}, validation accuracy {best.score.accuracy:.2%}, in {path}"
                )
                console.print(interrupt.__notes__[-1], soft_wrap=True)
            raise
        trained.load_state_dict(best.weights)
        _save(network, splits, out)
        test_accuracy = evaluate(network, splits.test).accuracy if splits.test else None
    return TrainingResult(
        path=out,
        device=str(target_device),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        epochs=schedule.epochs,
        best_epoch=best.epoch,
        validation_accuracy=best.score.accuracy,
        test_accuracy=test_accuracy,
        seconds=time.monotonic() - started,
    )


def check_hyperparameters(seed: int, **positive: float | None) -> None:
    for name, value in positive.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name.replace('_', ' ')} is {value}; it must be above 0")
    if not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}; it must be from 0 to 2**63 - 1")


def _architecture(**fields: Any) -> Architecture:
    try:
        return Architecture(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"{problem['loc'][0]} is {problem['input']}: {problem['msg'].lower()}"
        ) from None


def _augmenter(architecture: Architecture, augment: Augmentation) -> Callable[[Tensor], Tensor]:
    if augment not in get_args(Augmentation):
        raise InputError(f"augment is {augment}; use one of {', '.join(get_args(Augmentation))}")
    if augment == "none":
        return lambda rows: rows
    if (image := ImageEncoding.of_shape(architecture.input_shape)) is None:
        raise InputError(f"--augment {augment} is for images, which these rows are not")
    return partial(augment_images, image=image, kind=augment)


def _save(network: Classifier, splits: Splits, path: Path) -> None:
    stored = torch.arange(len(splits.validation))[:STORED_ROWS]
    rows, classes = splits.validation.rows(stored).numpy(), splits.validation.y[stored].numpy()
    statistics = _input_statistics(splits.train)
    save_checkpoint(
        Checkpoint(network, splits.labels, rows, splits.encoding, classes, statistics), path
    )


def _input_statistics(split: Split) -> InputStatistics | None:
    sample = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))[:MAX_ROWS]
    features = (
        id_features(rows, split.padding)
        if isinstance(split, SequenceSplit)
        else value_features(rows)
        for rows in (split.rows(part).numpy() for part in torch.split(sample, STORED_ROWS))
    )
    return fit_statistics(np.concatenate(list(features)))


def _interrupted_path(out: Path) -> Path:
    """Returns `out`, or a new name if it exists, so that an interrupted run never replaces a finished one."""
    names = (
        out.with_stem(f"{out.stem}-interrupted-{number}") if number else out for number in count()
    )
    return next(name for name in names if not name.exists())
