"""Tells a version that is clearly worse than the served one from one that differs by chance.

Each test is exact and one-sided. Its p-value is the chance of such a result between equal versions.

A drop in accuracy is clear if it is over 1 point, with p < 0.01. From 20 points, p < 0.05 will do.
On the same rows, p is that of the sign test of the fixed and the broken ones. On others it is
Fisher's. A tagger's positions count as fewer, since those of a row are right or wrong together.

`comparison` stages an export in these cases. A version may have been trained on any rows but those
of `--test`, so the others need more:

- On `--test`, the drop is clear.
- On `--data`, the drop is clear, and over 5 points.
- On a checkpoint's private rows, the drop is clear, and so is that from the served version's
  recorded accuracy. With none recorded, the drop must be over 10 points.
- On any labelled rows, the served version falls from its recorded accuracy to near guessing, and
  the export answers otherwise. Shuffled labels look so. Where columns have no names, a fall of 15
  points is enough, since two may have changed places.
- On real rows with no labels, the two agree little more than by chance, or differ on 10 points more
  rows than twice the served version's recorded errors.
- With no rows that both can run, the export's accuracy is clearly under the served version's
  recorded one, and by over 10 points.
- The served version cannot be read, nor can any that would stand in for it.

A version's recorded accuracy is the lower of its export's and its training's.
`--max-drop` takes the place of the first three cases: a larger drop fails the export.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from ...bundle.format.manifest import Accuracy
from ...core.types import Array

MIN_DROP = 0.01
"""On enough rows, any two seeds differ significantly."""
MAX_P_VALUE = 0.01
LARGE_DROP = 0.2
MAX_P_VALUE_OF_LARGE_DROP = 0.05
"""A few rows cannot give a smaller one."""
TRAINING_ROWS_MARGIN = 0.05
"""On the rows that they were trained on, equally good versions differ in how much they recall."""
OTHER_ROWS_MARGIN = 0.1
"""How far a figure of some rows may be from a figure of others, since they may be harder."""
UNNAMED_MARGIN = 0.15
"""Of a version's fall on new rows, where only that would show that two columns were swapped."""
MIN_KAPPA = 0.25
"""Cohen's: how far two versions' agreement is from that of chance, 0, towards 1."""
MIN_KEPT_LEAD = 0.25
"""Of a version's lead over always answering the commonest label."""


class Score(NamedTuple):
    right: int
    rows: int

    @classmethod
    def of(cls, accuracy: Accuracy) -> Self:
        return cls(round(accuracy.value * accuracy.rows), accuracy.rows)

    @property
    def share(self) -> float:
        return self.right / self.rows


def breaks_clearly_more(fixed: int, broken: int, rows: int) -> bool:
    """Compares two versions on the same rows, by the sign test."""
    p_value = binomial_tail(broken, fixed + broken, 0.5)
    return _is_clear((broken - fixed) / rows, p_value)


def is_clearly_under(score: Score, other: Score, margin: float = 0) -> bool:
    """Compares scores on different rows, by Fisher's test. The drop must be over `margin`."""
    drop = other.share - score.share
    return drop > margin and _is_clear(drop, fisher_tail(score, other))


def falls_to_guessing(score: Score, recorded: Score, truth: Array) -> bool:
    """Returns whether a version has lost nearly all its lead, on rows with these labels."""
    _, counts = np.unique(truth, return_counts=True)
    guessing = counts.max() / len(truth)
    has_lost_lead = score.share - guessing < MIN_KEPT_LEAD * (recorded.share - guessing)
    return bool(has_lost_lead) and is_clearly_under(score, recorded, OTHER_ROWS_MARGIN)


def disagree_too_often(before: Array, after: Array, recorded: Score | None) -> bool:
    """Returns whether two versions' answers, as indices of classes, cannot both be good.

    Two that are equally accurate differ on at most twice the share of rows that each gets wrong.
    """
    same_by_chance = sum(np.mean(before == own) * np.mean(after == own) for own in np.unique(after))
    allowed = max((1 - MIN_KAPPA) * (1 - float(same_by_chance)), OTHER_ROWS_MARGIN)
    if recorded:
        allowed = min(allowed, 2 * (1 - recorded.share) + OTHER_ROWS_MARGIN)
    differing = int((before != after).sum())
    return binomial_tail(differing, len(before), allowed) < MAX_P_VALUE_OF_LARGE_DROP


def _is_clear(drop: float, p_value: float) -> bool:
    if drop >= LARGE_DROP:
        return p_value < MAX_P_VALUE_OF_LARGE_DROP
    return drop > MIN_DROP and p_value < MAX_P_VALUE


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """Returns the chance of at least that many successes."""
    total = 0.0
    for count in range(least, trials + 1):
        log_chance = count * math.log(chance) + (trials - count) * math.log1p(-chance)
        total += math.exp(_log_choices(trials, count) + log_chance)
    return total


def fisher_tail(score: Score, other: Score) -> float:
    """Returns the chance that `score` would get so few of all the right answers."""
    right = score.right + other.right
    log_all = _log_choices(score.rows + other.rows, right)
    total = 0.0
    for count in range(max(0, right - other.rows), score.right + 1):
        log_ways = _log_choices(score.rows, count) + _log_choices(other.rows, right - count)
        total += math.exp(log_ways - log_all)
    return total


def _log_choices(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
