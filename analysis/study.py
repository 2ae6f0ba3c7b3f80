"""The paper's depth experiment: how far plain, residual and highway networks of each depth can be optimised."""

import hashlib
import math
from collections.abc import Callable, Sequence
from itertools import groupby, product
from pathlib import Path

import torch
from pydantic import Field, ValidationError
from torch import nn

from ..bundle.format.staging import replace_file
from ..bundle.runtime.devices import Device
from ..core.errors import InputError
from ..core.record import Record
from ..model.hardware import seeded
from ..model.loop import Schedule, evaluate, one_cycle, run_epoch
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


def run_study(
    splits: Splits,
    folder: Path,
    *,
    depths: Sequence[int],
    learning_rates: Sequence[float],
    width: int,
    epochs: int,
    seed: int,
    device: Device,
    on_progress: Callable[[str, float], None],
) -> Study:
    """Trains every kind at every depth and rate. Each run is saved as it ends, and saved ones are not repeated."""
    digest = hashlib.sha256(
        splits.train.x.numpy().tobytes() + splits.train.y.numpy().tobytes()
    ).hexdigest()
    batch_size = min(max(len(splits.train) // 50, 16), 256)
    conditions = StudySettings(
        data=digest, width=width, epochs=epochs, batch_size=batch_size, seed=seed
    )
    runs = {
        (run.depth, run.kind, run.learning_rate): run
        for run in _earlier_runs(folder / RESULTS, conditions)
    }
    plan = list(product(sorted(set(depths)), KINDS, sorted(set(learning_rates))))
    total, done = sum(depth for depth, _, _ in plan), 0
    for depth, kind, rate in plan:
        if (depth, kind, rate) not in runs:

            def progress(share: float, note: str = f"{kind}, depth {depth}, rate {rate:g}") -> None:
                on_progress(note, (done + share * depth) / total)  # noqa: B023

            runs[depth, kind, rate] = _train_one(
                splits, conditions, kind, depth, rate, device, progress
            )
            replace_file(
                folder / RESULTS,
                _summary(conditions, list(runs.values())).model_dump_json(indent=1).encode(),
            )
        done += depth
    return _summary(conditions, [runs[key] for key in plan])


def _earlier_runs(path: Path, conditions: StudySettings) -> tuple[Run, ...]:
    if not path.exists():
        return ()
    try:
        earlier = Study.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(
            f"{path} is not a study that can be resumed; give --out another folder"
        ) from None
    if changed := [
        name for name, value in conditions if value != getattr(earlier.conditions, name)
    ]:
        raise InputError(
            f"{path} is a study with another {' and '.join(changed)}; give --out another folder"
        )
    return earlier.runs


def _summary(conditions: StudySettings, runs: list[Run]) -> Study:
    runs.sort(key=lambda run: (run.depth, KINDS.index(run.kind), run.learning_rate))
    searches = groupby(runs, key=lambda run: (run.depth, run.kind))
    best = [
        min(search, key=lambda r: math.inf if r.training_loss is None else r.training_loss)
        for _, search in searches
    ]
    return Study(conditions=conditions, runs=tuple(runs), best=tuple(best))


def _train_one(
    splits: Splits,
    conditions: StudySettings,
    kind: Kind,
    depth: int,
    rate: float,
    device: Device,
    progress: Callable[[float], None],
) -> Run:
    features, classes = splits.train.x[0].numel(), len(splits.labels)
    width = matched_width(kind, features, classes, depth, conditions.width)
    schedule = Schedule(conditions.epochs, conditions.batch_size, rate, weight_decay=0)
    with seeded(conditions.seed, schedule.batch_size * width):
        (standardise := Standardise(features)).fit(splits.train.x)
        network = nn.Sequential(
            standardise, build_network(kind, features, classes, depth, width)
        ).to(str(device))
        train = splits.train.to(torch.device(str(device)))
        optimiser = torch.optim.SGD(network.parameters(), momentum=0.9, nesterov=True, foreach=True)
        scheduler, steps = one_cycle(optimiser, schedule, len(train)), schedule.steps(len(train))
        for _ in range(schedule.epochs):
            run_epoch(
                network,
                scheduler,
                train.shuffled(schedule.batch_size),
                lambda: progress(scheduler.last_epoch / steps),
            )
        loss = -evaluate(network, splits.train).log_likelihood
        return Run(
            kind=kind,
            depth=depth,
            learning_rate=rate,
            width=width,
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            training_loss=loss if math.isfinite(loss) else None,
            validation_accuracy=evaluate(network, splits.validation).accuracy,
            test_accuracy=evaluate(network, splits.test).accuracy if splits.test else None,
        )
