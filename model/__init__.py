"""Highway networks in PyTorch: the layer, training, and checkpoints.

The public names load on first use, so that the command line can read `options` without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .checkpoint import Checkpoint, load_checkpoint
    from .layers import Highway
    from .training import TrainingResult, train

__all__ = ["Checkpoint", "Highway", "TrainingResult", "load_checkpoint", "train"]

_MODULE_OF = {
    "Checkpoint": ".checkpoint",
    "Highway": ".layers",
    "TrainingResult": ".training",
    "load_checkpoint": ".checkpoint",
    "train": ".training",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)
