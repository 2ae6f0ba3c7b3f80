"""The paper's depth experiment: how well plain, residual and highway networks are optimised."""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import Field, ValidationError
from torch import nn

from ..bundle.format.staging import replace_file
from ..bundle.runtime.devices import Device
from ..core.errors import InputError
from ..core.record import Record
from ..model.hardware import seeded
from ..model.loop import count_parameters, evaluate, one_cycle, run_epoch
from ..model.options import Schedule, StudyOptions
from ..model.preprocessing import Standardise
from ..model.splits import Splits
from .baselines import KINDS, Kind, build_network, matched_width

RESULTS = "study.json"


class StudySettings(Record):
    """What must be the same for runs to be comparable, and so for a study to be resumed."""

    data: str = Field(description="The SHA-256 of the training rows and their labels.")
    width: int
    epochs: int
    batch_size: int
    seed: int


class Run(Record):
    kind: Kind
    depth: int
    learning_rate: float
    width: int
    parameters: int
    training_loss: float | None = Field(
        description="Cross-entropy after the last epoch. None if it diverged."
    )
    validation_accuracy: float
    test_accuracy: float | None


class Study(Record):
    conditions: StudySettings
    runs: tuple[Run, ...] = ()
    best: tuple[Run, ...] = Field(
        default=(), description="For each depth and kind, the run with the lowest training loss."
    )


class _Trial(NamedTuple):
    """What tells one run of a study from another."""

    depth: int
    kind: Kind
    learning_rate: float


def run_study(
    splits: Splits,
    folder: Path,
    options: StudyOptions,
    *,
    device: Device,
    on_progress: Callable[[str, float], None],
) -> Study:
    """Trains every kind at every depth and rate.

    Each run is saved as it ends, and saved ones are not repeated.
    """
    content = splits.train.x.numpy().tobytes() + splits.train.y.numpy().tobytes()
    conditions = StudySettings(
        data=hashlib.sha256(content).hexdigest(),
        width=options.width,
        epochs=options.epochs,
        batch_size=min(max(len(splits.train) // 50, 16), 256),
        seed=options.seed,
    )
    path = folder / RESULTS
    earlier = _earlier_runs(path, conditions)
    runs = {_Trial(run.depth, run.kind, run.learning_rate): run for run in earlier}
    depths = sorted(set(options.depth))
    rates = sorted(set(options.learning_rate))
    plan = [_Trial(*settings) for settings in product(depths, KINDS, rates)]
    # A run's time is about in proportion to its depth.
    total_layers = sum(trial.depth for trial in plan)
    finished_layers = 0

    def report(trial: _Trial, share: float) -> None:
        note = f"{trial.kind}, depth {trial.depth}, rate {trial.learning_rate:g}"
        on_progress(note, (finished_layers + share * trial.depth) / total_layers)

    for trial in plan:
        if trial not in runs:
            runs[trial] = _train_one(splits, conditions, trial, device, partial(report, trial))
            so_far = _summary(conditions, list(runs.values()))
            replace_file(path, so_far.model_dump_json(indent=1).encode())
        finished_layers += trial.depth
    return _summary(conditions, [runs[trial] for trial in plan])


def _earlier_runs(path: Path, conditions: StudySettings) -> tuple[Run, ...]:
    if not path.exists():
        return ()
    try:
        earlier = Study.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(
            f"{path} is not a study that can be resumed; give --out another folder"
        ) from None
    changed = [name for name, value in conditions if value != getattr(earlier.conditions, name)]
    if changed:
        raise InputError(
            f"{path} is a study with another {' and '.join(changed)}; give --out another folder"
        )
    return earlier.runs


def _summary(conditions: StudySettings, runs: list[Run]) -> Study:
    runs.sort(key=lambda run: (run.depth, KINDS.index(run.kind), run.learning_rate))
    searches = groupby(runs, key=lambda run: (run.depth, run.kind))
    best = [min(search, key=_final_loss) for _, search in searches]
    return Study(conditions=conditions, runs=tuple(runs), best=tuple(best))


def _final_loss(run: Run) -> float:
    return math.inf if run.training_loss is None else run.training_loss


def _train_one(
    splits: Splits,
    conditions: StudySettings,
    trial: _Trial,
    device: Device,
    on_progress: Callable[[float], None],
) -> Run:
    features = splits.train.x[0].numel()
    classes = len(splits.labels)
    width = matched_width(trial.kind, features, classes, trial.depth, conditions.width)
    schedule = Schedule(conditions.epochs, conditions.batch_size, trial.learning_rate)
    with seeded(conditions.seed, schedule.batch_size * width):
        standardise = Standardise(features)
        standardise.fit(splits.train.x)
        layers = build_network(trial.kind, features, classes, trial.depth, width)
        network = nn.Sequential(standardise, layers).to(str(device))
        train = splits.train.to(torch.device(str(device)))
        optimiser = torch.optim.SGD(network.parameters(), momentum=0.9, nesterov=True, foreach=True)
        scheduler = one_cycle(optimiser, schedule, len(train))
        steps = schedule.steps(len(train))
        for _ in range(schedule.epochs):
            batches = train.shuffled(schedule.batch_size)
            run_epoch(
                network, scheduler, batches, lambda: on_progress(scheduler.last_epoch / steps)
            )
        loss = -evaluate(network, splits.train).log_likelihood
        return Run(
            kind=trial.kind,
            depth=trial.depth,
            learning_rate=trial.learning_rate,
            width=width,
            parameters=count_parameters(network),
            training_loss=loss if math.isfinite(loss) else None,
            validation_accuracy=evaluate(network, splits.validation).accuracy,
            test_accuracy=evaluate(network, splits.test).accuracy if splits.test else None,
        )
