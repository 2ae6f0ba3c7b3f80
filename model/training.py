"""From a data set to a checkpoint."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from rich.console import Console
from rich.progress import Progress

from ..bundle.devices import choose_device
from ..bundle.manifest import Carry
from ..inputs.errors import InputError
from ..inputs.reading import StrPath, read_dataset
from .checkpoint import Checkpoint, check_destination, save_checkpoint
from .fitting import Schedule, default_batch_size, default_epochs, default_learning_rate, evaluate, fit, threads_for
from .layers import Activation
from .network import Architecture, HighwayClassifier, default_gate_bias
from .splits import split_dataset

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
    """None where the data has no test split."""
    seconds: float


def train(
    data: StrPath,
    *,
    out: StrPath,
    depth: int = 10,
    width: int = 50,
    activation: Activation = "relu",
    carry: Carry = "coupled",
    gate_bias: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: bool = False,
) -> TrainingResult:
    """Train a highway classifier, and write its best epoch to `out`. The same seed gives the same weights.

    By default the gate bias and learning rate suit the depth, and the epochs and batch size the number of rows.
    """
    started, console = (time.monotonic(), Console(stderr=True, quiet=not progress, markup=False, highlight=False))
    for name, value in (("epochs", epochs), ("batch size", batch_size), ("learning rate", learning_rate)):
        if value is not None and not 0 < value < float("inf"):
            raise InputError(f"{name} is {value}; it must be above 0")
    if not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}; it must be from 0 to 2**63 - 1")
    check_destination(out := Path(out))
    chosen = choose_device(device, _obstacle_for_torch)
    splits = split_dataset(read_dataset(data), seed)
    try:
        architecture = Architecture(
            input_shape=tuple(splits.train.x.shape[1:]),
            classes=len(splits.labels),
            depth=depth,
            width=width,
            activation=activation,
            carry=carry,
            gate_bias=default_gate_bias(depth) if gate_bias is None else gate_bias,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{problem['loc'][0]} is {problem['input']}: {problem['msg'].lower()}") from None
    batch_size = batch_size or default_batch_size(len(splits.train))
    learning_rate = learning_rate or default_learning_rate(depth)
    schedule = Schedule(epochs or default_epochs(len(splits.train), batch_size), batch_size, learning_rate)

    console.print(f"Training on {chosen}: {chosen.reason}", soft_wrap=True)
    console.print(f"{len(splits.train):,} rows, {len(splits.validation):,} to validate, {len(splits.labels)} classes")
    with (
        torch.random.fork_rng([]),
        threads_for(batch_size * width),
        Progress(console=console, disable=not progress) as bar,
    ):
        torch.default_generator.manual_seed(seed)
        network = HighwayClassifier(architecture)
        network.standardise.fit(splits.train.x)
        task = bar.add_task("", total=schedule.steps(len(splits.train)))
        best_epoch, score = fit(
            network.to(str(chosen)),
            splits.train,
            splits.validation,
            schedule,
            on_step=lambda note: bar.update(task, advance=1, description=note),
        )
    save_checkpoint(Checkpoint(network, splits.labels, splits.validation.x[:STORED_ROWS].numpy()), out)
    return TrainingResult(
        path=out,
        device=str(chosen),
        parameters=sum(parameter.numel() for parameter in network.parameters()),
        epochs=schedule.epochs,
        best_epoch=best_epoch,
        validation_accuracy=score.accuracy,
        test_accuracy=evaluate(network, splits.test).accuracy if splits.test else None,
        seconds=time.monotonic() - started,
    )


def _obstacle_for_torch(gpu: int) -> str | None:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build of it"
    if gpu >= (count := torch.cuda.device_count()):
        return f"PyTorch sees {count} GPU(s); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return None
