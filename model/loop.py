"""The training loop, and evaluation."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR

from ..core.errors import InputError
from .batches import Split


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float = 0

    def steps(self, rows: int) -> int:
        return self.epochs * math.ceil(rows / self.batch_size)


@dataclass(frozen=True, order=True)
class Score:
    accuracy: float
    log_likelihood: float
    """Minus the mean loss, so that higher is better."""


@dataclass
class BestEpoch:
    """The best epoch so far by validation. The caller owns it, so that it survives an interruption."""

    epoch: int = 0
    score: Score = Score(-1, 0)
    weights: dict[str, Tensor] = field(default_factory=dict)


def run_epoch(
    network: nn.Module,
    scheduler: LRScheduler,
    batches: Iterable[tuple[Tensor, Tensor]],
    on_step: Callable[[], None],
    label_smoothing: float = 0,
) -> None:
    network.train()
    for x, y in batches:
        scheduler.optimizer.zero_grad()
        cross_entropy(network(x), y, label_smoothing=label_smoothing).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        scheduler.optimizer.step()
        scheduler.step()
        on_step()


def one_cycle(optimiser: torch.optim.Optimizer, schedule: Schedule, rows: int) -> LRScheduler:
    steps = max(schedule.steps(rows) + 1, 10)  # With fewer, the warm-up would last no steps at all.
    return OneCycleLR(optimiser, schedule.learning_rate, total_steps=steps, pct_start=0.15)


def fit(
    network: nn.Module,
    train: Split,
    validation: Split,
    schedule: Schedule,
    augment_batch: Callable[[Tensor], Tensor],
    best: BestEpoch,
    on_step: Callable[[str], None],
) -> None:
    """Trains in place, and keeps `best` up to date. `augment_batch` is applied to each batch of training rows."""
    train, note = train.to(next(network.parameters()).device), ""
    optimiser = torch.optim.AdamW(
        network.parameters(), weight_decay=schedule.weight_decay, fused=True
    )
    scheduler = one_cycle(optimiser, schedule, len(train))
    for epoch in range(1, schedule.epochs + 1):
        batches = ((augment_batch(x), y) for x, y in train.shuffled(schedule.batch_size))
        run_epoch(
            network,
            scheduler,
            batches,
            partial(on_step, f"epoch {epoch}/{schedule.epochs}{note}"),
            schedule.label_smoothing,
        )
        score = evaluate(network, validation, schedule.label_smoothing)
        if not math.isfinite(score.log_likelihood):
            raise InputError(
                f"training diverged in epoch {epoch}: the loss is not finite; "
                f"try a learning rate below {schedule.learning_rate:g}"
            )
        if score > best.score:
            best.weights, best.epoch, best.score = copy.deepcopy(network.state_dict()), epoch, score
        note = f", best validation so far {best.score.accuracy:.2%}"


@torch.no_grad()
def evaluate(network: nn.Module, split: Split, label_smoothing: float = 0) -> Score:
    device = next(network.parameters()).device
    batches = [(network.eval()(x.to(device)).cpu(), y.cpu()) for x, y in split.for_evaluation()]
    logits, y = map(torch.cat, zip(*batches, strict=True))
    loss = cross_entropy(logits, y, ignore_index=-1, label_smoothing=label_smoothing)
    return Score(int((logits.argmax(1) == y).sum()) / len(split), -float(loss))
