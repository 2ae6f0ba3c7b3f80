"""Temperature scaling (Guo et al., 2017), only as far as the validation rows support it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from .network import Classifier

STEP = 1.01
"""The ratio of one candidate temperature to the next."""
MAX_STEPS = 300
"""So the temperature is from about 1/20 to 20."""
LOSS_MARGIN = 0.5
"""A total log loss this far above the least is one standard error from the best fit."""


def fit_temperature(logits: Tensor, classes: Tensor) -> float:
    """Returns the temperature nearest 1 that is within a standard error of the best fit.

    Few rows have a wide error, so they change little. If none is wrong, the log loss falls all the
    way to a temperature of 0. So a temperature under 1 is fitted to Platt's smoothed targets, which
    give the wrong classes 1 / (rows + 2) of each row.
    """
    softer = _search(logits, classes, step=STEP, smoothing=0)
    if softer > 1:
        return softer
    rows, class_count = logits.shape
    wrong_share = 1 / (rows + 2)
    # PyTorch spreads its smoothing over the right class too.
    smoothing = wrong_share * class_count / (class_count - 1)
    return _search(logits, classes, step=1 / STEP, smoothing=smoothing)


def _search(logits: Tensor, classes: Tensor, *, step: float, smoothing: float) -> float:
    """Returns the first of 1, step, step**2, ... whose loss is within the margin of their least."""
    losses: list[float] = []
    for power in range(MAX_STEPS + 1):
        scaled = logits / step**power
        loss = float(cross_entropy(scaled, classes, reduction="sum", label_smoothing=smoothing))
        # The loss has one minimum.
        if losses and loss >= losses[-1]:
            break
        losses.append(loss)
    limit = losses[-1] + LOSS_MARGIN
    return next(step**power for power, loss in enumerate(losses) if loss <= limit)


@torch.no_grad()
def fold_temperature(classifier: Classifier, temperature: float) -> None:
    """Divides the logits by `temperature`, in the weights of the head's last layer."""
    *_, output = classifier.head.modules()
    assert isinstance(output, nn.Linear)
    output.weight.div_(temperature)
    output.bias.div_(temperature)
