"""The optimisation loop."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from ..inputs.errors import InputError
from .splits import Split

STEPS = 1000  # What the default number of epochs aims at.
VALUES_A_THREAD = 2**15


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float

    def steps(self, rows: int) -> int:
        return self.epochs * math.ceil(rows / self.batch_size)


def default_batch_size(rows: int) -> int:
    return min(max(rows // 100, 32), 512)


def default_learning_rate(depth: int) -> float:
    """Adam moves every layer by about the same step, and a deep stack adds those steps up."""
    return min(0.01, 0.05 / math.sqrt(max(depth, 1)))


def default_epochs(rows: int, batch_size: int) -> int:
    return min(max(round(STEPS * batch_size / rows), 10), 100)


@contextmanager
def threads_for(values_a_layer: int) -> Iterator[None]:
    """Small layers gain nothing from threads, and lose many times over when another process wants a core."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, values_a_layer // VALUES_A_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True, order=True)
class Score:
    accuracy: float
    log_likelihood: float
    """Minus the mean loss, so that a greater score is a better one."""


def fit(
    network: nn.Module, train: Split, validation: Split, schedule: Schedule, on_step: Callable[[str], None]
) -> tuple[int, Score]:
    """Train in place, and end with the weights of the best epoch by validation. Returns it and its score."""
    device = next(network.parameters()).device
    x, y = train.x.to(device), train.y.to(device)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    rates = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, schedule.learning_rate, total_steps=schedule.steps(len(train)) + 1, pct_start=0.15
    )
    best_epoch, best, best_weights, note = 0, Score(-1, 0), {}, ""
    for epoch in range(1, schedule.epochs + 1):
        network.train()
        for batch in torch.randperm(len(train)).to(device).split(schedule.batch_size):
            optimiser.zero_grad()
            cross_entropy(network(x[batch]), y[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            rates.step()
            on_step(f"epoch {epoch}/{schedule.epochs}{note}")
        score = evaluate(network, validation)
        if not math.isfinite(score.log_likelihood):
            raise InputError(
                f"training diverged in epoch {epoch}: the loss is not finite; "
                f"try a learning rate below {schedule.learning_rate:g}"
            )
        if score > best:
            best_epoch, best, best_weights = epoch, score, copy.deepcopy(network.state_dict())
        note = f", validation {score.accuracy:.2%}"
    network.load_state_dict(best_weights)
    return best_epoch, best


@torch.no_grad()
def evaluate(network: nn.Module, split: Split) -> Score:
    device = next(network.parameters()).device
    logits = torch.cat([network.eval()(x.to(device)).cpu() for x in split.x.split(1024)])
    right = int((logits.argmax(1) == split.y).sum())
    return Score(right / len(split), -float(cross_entropy(logits, split.y, ignore_index=-1)))
