"""The options of `train` and `study`, and the presets that fill in what is left out."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, get_args

from ..core.defaults import DEFAULT_MAX_TOKENS, Carry
from ..core.errors import InputError
from ..core.options import Flag, Options

Arch = Literal["dense", "conv"]
Activation = Literal["relu", "tanh", "elu", "gelu", "silu"]
Augmentation = Literal["none", "shift", "flip", "warp"]
Seed = Annotated[int, Flag("Sets the split, the initial weights and the order of rows.")]

MIN_BATCH_SIZE = 32
MAX_EPOCHS = 100
WEIGHT_DECAY = 0.05


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(Options):
    """Which network to train. `Architecture` checks the values."""

    encoder: Annotated[
        str | os.PathLike[str] | None,
        Flag(
            "A frozen text encoder from Hugging Face.",
            metavar="NAME_OR_FOLDER",
            shown_default="a character CNN",
            given_as=str | None,
        ),
    ] = None
    max_length: Annotated[
        int | None, Flag("Tokens kept of a text.", shown_default=str(DEFAULT_MAX_TOKENS))
    ] = None
    arch: Annotated[Arch, Flag("conv is for images.")] = "dense"
    depth: Annotated[
        int | None,
        Flag(
            "Layers, counting the plain first one.", shown_default="10; a table 4; conv 9; text 3"
        ),
    ] = None
    width: Annotated[
        int | None, Flag("Units a layer.", shown_default="50; a table 128; conv 16; text 256")
    ] = None
    activation: Annotated[Activation, Flag("H's activation.")] = "relu"
    carry: Annotated[Carry, Flag("C = 1 - T, or a gate of its own.")] = "coupled"
    gate_bias: Annotated[float | None, Flag("T's bias at the start.", shown_default="by depth")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """How to train it."""

    augment: Annotated[
        Augmentation | None,
        Flag(
            "Shift images; or also mirror them; or also rotate and zoom them.",
            shown_default="none; conv shift",
        ),
    ] = None
    epochs: Annotated[
        int | None, Flag("Passes over the data.", shown_default="up to 100, by rows")
    ] = None
    batch_size: Annotated[int | None, Flag("Rows a step.", shown_default="32 to 512, by rows")] = (
        None
    )
    learning_rate: Annotated[float | None, Flag("The peak rate.", shown_default="by depth")] = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        _check_positive("epochs", self.epochs)
        _check_positive("batch size", self.batch_size)
        _check_positive("learning rate", self.learning_rate)
        _check_seed(self.seed)
        choices = get_args(Augmentation)
        if self.augment and self.augment not in choices:
            raise InputError(f"augment is {self.augment}; use one of {', '.join(choices)}")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(Options):
    """The runs of a depth study, which trains each kind of network at each depth and rate."""

    depth: Annotated[
        Sequence[int],
        Flag("Repeat it for more.", shown_default="10 20 50 100", given_as=list[int]),
    ] = (10, 20, 50, 100)
    learning_rate: Annotated[
        Sequence[float], Flag("Rates to try.", shown_default="0.01 0.05 0.25", given_as=list[float])
    ] = (0.01, 0.05, 0.25)
    width: Annotated[int, Flag("The highway networks' width. The others match their size.")] = 50
    epochs: Annotated[int, Flag("Epochs in each run.")] = 8
    seed: Seed = 0

    def __post_init__(self) -> None:
        if min(self.depth) < 2:
            raise InputError(f"depth is {min(self.depth)}; it must be 2 or more")
        for rate in self.learning_rate:
            _check_positive("learning rate", rate)
        _check_positive("width", self.width)
        _check_positive("epochs", self.epochs)
        _check_seed(self.seed)


def _check_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise InputError(f"{name} is {value}; it must be above 0")


def _check_seed(seed: int) -> None:
    if not 0 <= seed < 2**63:
        raise InputError(f"seed is {seed}; it must be from 0 to 2**63 - 1")


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0
    label_smoothing: float = 0

    def steps(self, rows: int) -> int:
        return self.epochs * math.ceil(rows / self.batch_size)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The defaults for one kind of network and data."""

    depth: int
    width: int
    max_batch_size: int
    target_steps: int
    """The default number of epochs gives about this many steps."""
    min_epochs: int = 10
    max_learning_rate: float = 0.01
    dropout: float = 0
    """The dropout rate of the input features, or of a text's pooled features."""
    label_smoothing: float = 0
    augment: Augmentation = "none"

    def schedule(self, given: TrainingOptions, *, rows: int, depth: int) -> Schedule:
        """Returns the schedule, with a default for each option that is not given."""
        usual_batch_size = min(max(rows // 100, MIN_BATCH_SIZE), self.max_batch_size)
        batch_size = given.batch_size or usual_batch_size
        target_epochs = round(self.target_steps * batch_size / rows)
        usual_epochs = min(max(target_epochs, self.min_epochs), MAX_EPOCHS)
        # Adam moves every layer by about the same step, and a deep stack adds those steps up.
        usual_rate = min(self.max_learning_rate, 0.05 / math.sqrt(depth))
        return Schedule(
            epochs=given.epochs or usual_epochs,
            batch_size=batch_size,
            learning_rate=given.learning_rate or usual_rate,
            weight_decay=WEIGHT_DECAY,
            label_smoothing=self.label_smoothing,
        )


DENSE = Preset(depth=10, width=50, max_batch_size=512, target_steps=1000)
TABLE = Preset(
    depth=4, width=128, max_batch_size=512, target_steps=3000, max_learning_rate=0.003, dropout=0.15
)
CONV = Preset(depth=9, width=16, max_batch_size=64, target_steps=4000, augment="shift")
CHARACTERS = Preset(
    depth=3,
    width=256,
    max_batch_size=64,
    target_steps=3200,
    min_epochs=3,
    max_learning_rate=0.003,
    dropout=0.5,
    label_smoothing=0.1,
)
PRETRAINED = replace(CHARACTERS, target_steps=2400, dropout=0.2)


def default_gate_bias(depth: int) -> float:
    """Returns a bias at which all layers' gates add up to about 2.

    The signal's path is then as short at any depth.
    """
    return -max(1.0, math.log(max(depth, 2) / 2))
