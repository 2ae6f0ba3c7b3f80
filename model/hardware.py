"""Chooses the device that PyTorch trains on, and its number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..bundle.runtime.devices import Device, choose_device
from ..core.errors import first_line

VALUES_PER_THREAD = 2**15


def training_device(request: str) -> Device:
    return choose_device(request, _why_unusable)


def _why_unusable(gpu: int) -> str | None:
    if not torch.backends.cuda.is_built():
        return f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build of it"
    count = torch.cuda.device_count()
    if gpu >= count:
        return f"PyTorch sees {count} GPU(s); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    # PyTorch counts a GPU whose driver is too old, or whose chip it has no code for.
    try:
        (torch.ones(1, device=f"cuda:{gpu}") + 1).item()
    except RuntimeError as error:
        cause = first_line(error)
        return f"PyTorch cannot compute on GPU {gpu} ({cause}); check the driver's version"
    return None


@contextmanager
def seeded(seed: int, values_per_layer: int) -> Iterator[None]:
    """Seeds PyTorch and limits its threads to suit the layers' size. Both are restored on exit.

    Small layers gain nothing from threads, and with them are many times slower on a busy machine.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, min(before, values_per_layer // VALUES_PER_THREAD)))
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(before)
