"""`train`: reads a data set, trains a classifier, and writes a checkpoint."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from pydantic import ValidationError
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

from ..bundle.format.manifest import Accuracy
from ..bundle.label_matching import check_label_order
from ..bundle.unusual import MAX_ROWS, fit_statistics
from ..core.defaults import DEFAULT_MAX_TOKENS
from ..core.errors import InputError, printable
from ..core.input_spec import VARIABLE
from ..core.options import with_options
from ..core.types import StrPath
from ..inputs.encodings.image import ImageEncoding
from ..inputs.encodings.text import TextEncoding
from ..inputs.read_options import ReadOptions
from ..inputs.readers import read_dataset, share_options
from ..inputs.readers.dataset import Dataset
from . import options
from .architecture import Architecture
from .augmentation import augment_images
from .batches import SequenceSplit, Split
from .calibration import fit_temperature, fold_temperature
from .checkpoint import Checkpoint, check_destination, save_checkpoint
from .hardware import seeded, training_device
from .loop import BestEpoch, count_parameters, device_of, fit, logits_and_classes
from .network import Classifier, build_classifier
from .options import Augmentation, NetworkOptions, Preset, Schedule, TrainingOptions
from .preprocessing import PiecewiseLinear
from .pretrained import PretrainedEncoder, load_pretrained
from .private_rows import rows_path
from .splits import Splits, split_dataset, with_test
from .text_network import AfterEncoder, TextClassifier

STORED_ROWS = 256
MIN_TOKENS = 4
MAX_TOKENS = 4096


@dataclass(frozen=True)
class TrainingResult:
    """What `train` wrote, and how accurate it is."""

    path: Path
    device: str
    parameters: int
    epochs: int
    best_epoch: int
    validation_accuracy: float
    test_accuracy: float | None
    """None where there is no test split."""
    seconds: float
    private_rows: Path
    """The file beside `path` with real validation rows, for `export`. Keep it as the data is."""
    temperature: float
    """What calibration divided the logits by. It is already in the checkpoint's weights."""


@dataclass(frozen=True)
class _Plan:
    """All that is settled before the first weight is drawn."""

    splits: Splits
    architecture: Architecture
    schedule: Schedule
    augment: Augmentation
    encoder: PretrainedEncoder | None
    ramps: PiecewiseLinear


@with_options
def train(
    data: StrPath,
    *,
    out: StrPath,
    test: StrPath | None = None,
    reading: ReadOptions,
    network: NetworkOptions,
    training: TrainingOptions,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """Trains a highway classifier, calibrates its best epoch, and writes that to `out`.

    The checkpoint holds no real row. Some go in a private file beside it, for `export`.

    The keywords are the flags of `highway train`, and what is left out is chosen to suit the data.
    The same seed gives the same weights. On KeyboardInterrupt the best epoch so far is written,
    beside `out` if that exists, and the interrupt is raised again.
    """
    started = time.monotonic()
    out = Path(out)
    check_destination(out)
    target_device = training_device(device)
    encoder, text_encoding = _choose_encoder(reading.text, network)
    pad_id = encoder.config.pad_id if encoder else 0
    splits = _read(data, test, reading, text_encoding, training.seed, pad_id)
    plan = _plan(splits, network, training, encoder)

    with seeded(training.seed, _values_per_layer(plan)):
        classifier = _build(plan)
        augment = _augmenter(plan)
        layout = torch.channels_last
        classifier.to(str(target_device), memory_format=layout)  # type: ignore[call-overload]
        console = Console(stderr=True, quiet=not progress, markup=False, highlight=False)
        notes = [*splits.notes, f"Training on {target_device}: {target_device.reason}"]
        console.print(printable("\n".join(notes)), soft_wrap=True)
        best, temperature = _fit_and_save(classifier, plan, augment, out, console)
        test_accuracy = _test_accuracy(classifier, splits, out)
    return TrainingResult(
        path=out,
        device=str(target_device),
        parameters=count_parameters(classifier),
        epochs=plan.schedule.epochs,
        best_epoch=best.epoch,
        validation_accuracy=best.score.accuracy,
        test_accuracy=test_accuracy,
        seconds=time.monotonic() - started,
        private_rows=rows_path(out),
        temperature=temperature,
    )


def _choose_encoder(
    text_column: str | None, given: NetworkOptions
) -> tuple[PretrainedEncoder | None, TextEncoding | None]:
    """Returns the pretrained encoder, if one is named, and the encoding of a text model."""
    if text_column is None:
        if given.encoder is not None or given.max_length is not None:
            raise InputError("--encoder and --max-length are for text; name its column with --text")
        return None, None
    if given.arch != "dense":
        raise InputError(
            f"--arch is {given.arch}, and a text has a network of its own; leave out --arch"
        )
    max_length = DEFAULT_MAX_TOKENS if given.max_length is None else given.max_length
    if not MIN_TOKENS <= max_length <= MAX_TOKENS:
        raise InputError(
            f"--max-length is {max_length}; it must be from {MIN_TOKENS} to {MAX_TOKENS}"
        )
    if given.encoder is None:
        return None, TextEncoding(max_length=max_length)
    return load_pretrained(str(given.encoder), max_length)


def _read(
    data: StrPath,
    test: StrPath | None,
    reading: ReadOptions,
    text_encoding: TextEncoding | None,
    seed: int,
    pad_id: int,
) -> Splits:
    """Reads the data, and then `test` by the columns and classes that were learnt from it."""
    for_data, for_test = share_options(reading, data, test)
    dataset = read_dataset(data, for_data, text_encoding)
    if not test:
        return split_dataset(dataset, seed, pad_id)
    splits = split_dataset(Dataset(dataset.train), seed, pad_id)
    known = splits.encoding if splits.encoding.table_columns else None
    examples = read_dataset(test, for_test, known, classes=splits.labels).test_or_all
    return with_test(splits, examples, pad_id)


def _plan(
    splits: Splits,
    network: NetworkOptions,
    training: TrainingOptions,
    encoder: PretrainedEncoder | None,
) -> _Plan:
    """Fills in the options that were left out, to suit the data."""
    kind: str = network.arch
    shape = tuple(splits.train.x.shape[1:])
    preset = options.DENSE
    ramps = PiecewiseLinear(0)
    if splits.encoding.has_tokens:
        kind = "text"
        shape = (VARIABLE, *shape)
        preset = options.PRETRAINED if encoder else options.CHARACTERS
    elif kind == "conv":
        preset = options.CONV
    elif splits.encoding.has_cells:
        preset = options.TABLE
        ramps = PiecewiseLinear.fit(splits.train.x.numpy(), splits.train.y.numpy())
    architecture = _architecture(
        network,
        preset,
        kind=kind,
        input_shape=shape,
        classes=len(splits.labels),
        ramps=len(ramps.column),
        pretrained=encoder.config if encoder else None,
    )
    return _Plan(
        splits=splits,
        architecture=architecture,
        schedule=preset.schedule(training, rows=len(splits.train), depth=architecture.depth),
        augment=training.augment or preset.augment,
        encoder=encoder,
        ramps=ramps,
    )


def _architecture(given: NetworkOptions, preset: Preset, **from_data: object) -> Architecture:
    depth = preset.depth if given.depth is None else given.depth
    chosen = {
        "depth": depth,
        "width": preset.width if given.width is None else given.width,
        "activation": given.activation,
        "carry": given.carry,
        "gate_bias": given.gate_bias,
        "dropout": preset.dropout,
    }
    if given.gate_bias is None:
        chosen["gate_bias"] = options.default_gate_bias(depth)
    try:
        return Architecture.model_validate(chosen | from_data)
    except ValidationError as error:
        problem = error.errors()[0]
        field = problem["loc"][0]
        raise InputError(f"{field} is {problem['input']}: {problem['msg'].lower()}") from None


def _values_per_layer(plan: _Plan) -> int:
    """Returns about how many values a layer gives for one batch."""
    rows = plan.splits.train
    positions = len(rows.x) // len(rows)
    if plan.architecture.kind == "conv":
        positions = math.prod(plan.architecture.input_shape)
    return plan.schedule.batch_size * plan.architecture.width * positions


def _build(plan: _Plan) -> Classifier:
    """Returns the untrained network, with its preprocessing fitted to the training rows."""
    if plan.encoder:
        return TextClassifier(plan.architecture, plan.encoder)
    classifier = build_classifier(plan.architecture)
    if not isinstance(classifier, TextClassifier):
        classifier.standardise.fit(plan.splits.train.x)
    if plan.architecture.ramps:
        classifier.ramps = plan.ramps
    return classifier


def _augmenter(plan: _Plan) -> Callable[[Tensor], Tensor]:
    if plan.augment == "none":
        return lambda rows: rows
    image = ImageEncoding.of_shape(plan.architecture.input_shape)
    if image is None:
        raise InputError(f"--augment {plan.augment} is for images, which these rows are not")
    return partial(augment_images, image=image, kind=plan.augment)


def _fit_and_save(
    classifier: Classifier,
    plan: _Plan,
    augment: Callable[[Tensor], Tensor],
    out: Path,
    console: Console,
) -> tuple[BestEpoch, float]:
    """Trains the classifier, and leaves it and its checkpoint with the best epoch, calibrated.

    Returns that epoch and its temperature.
    """
    best = BestEpoch()
    try:
        with Progress(console=console, disable=console.quiet) as bar:
            trained, rows, validation = _trainable_part(classifier, plan, bar)
            task = bar.add_task("", total=plan.schedule.steps(len(rows)))

            def show(note: str) -> None:
                bar.update(task, advance=1, description=note)

            fit(trained, rows, validation, plan.schedule, augment=augment, best=best, on_step=show)
        temperature = _calibrate_best(classifier, trained, validation, best)
    except KeyboardInterrupt as interrupt:
        if best.weights:
            temperature = _calibrate_best(classifier, trained, validation, best)
            path = _unused_path(out)
            _save(classifier, plan.splits, best, path)
            accuracy = f"validation accuracy {best.score.accuracy:.2%}"
            note = f"Kept epoch {best.epoch}, {accuracy}, temperature {temperature:.2f}, in {path}"
            note += f", and its real validation rows in {rows_path(path)}, which is private"
            interrupt.add_note(note)
            console.print(note, soft_wrap=True)
        raise
    _save(classifier, plan.splits, best, out)
    return best, temperature


def _calibrate_best(
    classifier: Classifier, trained: nn.Module, validation: Split, best: BestEpoch
) -> float:
    """Restores the best epoch, folds a temperature into it, and returns the temperature.

    `trained` is the classifier, or the part of it that takes `validation`.
    """
    trained.load_state_dict(best.weights)
    temperature = fit_temperature(*logits_and_classes(trained, validation))
    fold_temperature(classifier, temperature)
    return temperature


def _test_accuracy(classifier: Classifier, splits: Splits, out: Path) -> float | None:
    if not splits.test:
        return None
    logits, classes = logits_and_classes(classifier, splits.test)
    predicted = logits.argmax(1).numpy()
    truth = classes.numpy()
    if splits.test_is_numbered:
        try:
            check_label_order(truth, predicted, splits.labels, "the test data")
        except InputError as error:
            raise InputError(f"{error}. The model is trained, and is in {out}") from None
    return float((predicted == truth).mean())


def _trainable_part(
    classifier: Classifier, plan: _Plan, bar: Progress
) -> tuple[nn.Module, Split, Split]:
    """Returns what there is to train, with its training and validation rows.

    A frozen encoder runs only here, once on each row.
    """
    splits = plan.splits
    if plan.encoder is None:
        return classifier, splits.train, splits.validation
    assert isinstance(classifier, TextClassifier)
    encoder = plan.encoder
    device = device_of(classifier)
    task = bar.add_task("encoding the texts", total=len(splits.train) + len(splits.validation))

    def encoded(split: Split) -> Split:
        assert isinstance(split, SequenceSplit)
        advance = partial(bar.advance, task)
        return split.encoded(lambda ids: encoder(ids.to(device)), encoder.features, advance)

    return AfterEncoder(classifier), encoded(splits.train), encoded(splits.validation)


def _save(classifier: Classifier, splits: Splits, best: BestEpoch, path: Path) -> None:
    stored = torch.arange(len(splits.validation))[:STORED_ROWS]
    order = torch.randperm(len(splits.train), generator=torch.Generator().manual_seed(0))
    features = [splits.train.features(part) for part in order[:MAX_ROWS].split(STORED_ROWS)]
    checkpoint = Checkpoint(
        network=classifier,
        labels=splits.labels,
        rows=splits.validation.rows(stored).numpy(),
        encoding=splits.encoding,
        classes=splits.validation.y[stored].numpy(),
        statistics=fit_statistics(np.concatenate(features)),
        accuracy=Accuracy(
            value=best.score.accuracy, rows=len(splits.validation), source="the validation rows"
        ),
    )
    save_checkpoint(checkpoint, path)


def _unused_path(out: Path) -> Path:
    """Returns `out`, or a new name if it exists, so that no finished run is replaced."""
    path = out
    numbers = count(1)
    while path.exists():
        path = out.with_stem(f"{out.stem}-interrupted-{next(numbers)}")
    return path
