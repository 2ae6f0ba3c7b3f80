"""Highway networks in PyTorch: the layer, training, and checkpoints."""

from .checkpoint import Checkpoint, load_checkpoint
from .layers import Highway
from .training import TrainingResult, train

__all__ = ["Checkpoint", "Highway", "TrainingResult", "load_checkpoint", "train"]
