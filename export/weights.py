"""Loads a module's weights from safetensors, or from a pickle through PyTorch's restricted unpickler."""

import argparse
import collections
import datetime
import pathlib
import pickle
import re
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.errors import InputError, first_line, listed
from .trace.torch_internals import COMPILED_PREFIX, EXTRA_STATE

STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net")
"""Where training scripts put the weights. One of these is preferred to any other copy, such as a running average."""
MAX_DICT_DEPTH = 4
"""How far nested dicts are searched for weights. A pickled dict can contain itself."""


def load_weights(module: nn.Module, path: Path) -> list[str]:
    """Loads weights strictly: the file must hold every weight of the module, and no other under the same prefix.

    Returns any warnings.
    """
    expected = module.state_dict()
    stored = _read_weights(path)
    if not any(COMPILED_PREFIX in name for name in expected):
        stored = {name.replace(COMPILED_PREFIX, ""): tensor for name, tensor in stored.items()}
    prefix = _find_prefix(stored, expected, path)
    weights = {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}
    for name in expected:  # A file that was saved while pruning, for a module that is built without it.
        if name not in weights and {f"{name}_orig", f"{name}_mask"} <= weights.keys():
            weights[name] = weights.pop(f"{name}_orig") * weights.pop(f"{name}_mask")
    # safetensors stores a shared weight under only one of its names.
    tied = {
        expected[name].data_ptr(): weights[name]
        for name in weights
        if name in expected and _is_materialised(expected[name])
    }
    weights |= {
        name: tied[tensor.data_ptr()]
        for name, tensor in expected.items()
        if name not in weights and _is_materialised(tensor) and tensor.data_ptr() in tied
    }
    try:
        module.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        problems = [line.strip()[:300] for line in str(error).splitlines()[1:4]]
        raise InputError(f"{path} does not fit the model: {' '.join(problems)}") from None
    others = [name for name in stored if not name.startswith(prefix)]
    return [f'the weights under "{prefix}" were loaded, and {listed(others, 3)} left out'] if others else []


def _find_prefix(stored: Collection[str], expected: Collection[str], path: Path) -> str:
    """Returns what a wrapper, such as a LightningModule or DataParallel, put before the module's own names."""
    matches = collections.Counter(
        name[:start]
        for name in stored
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if len(best) > 1 and "" not in best:
        raise InputError(f"{path} holds the model's weights under {listed(best, 5)}; save only the ones to export")
    return min(best, default="")


def _is_materialised(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)


def _read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_plain_types()):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise InputError(
            f"{path} holds more than weights and plain values{f' ({found[1]})' if found else ''}, and nothing else "
            "is loaded; save it with torch.save(model.state_dict(), file)"
        ) from None
    except Exception as error:  # A damaged archive raises almost anything.
        raise InputError(f"{path} is damaged, or does not hold weights ({first_line(error)})") from None
    if isinstance(content, Mapping):
        content = next((content[key] for key in STATE_DICT_KEYS if isinstance(content.get(key), Mapping)), content)
    if not isinstance(content, Mapping) or not all(isinstance(name, str) for name in content):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(_named_weights(content))


def _named_weights(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yields the tensors, and no plain values. The key of a nested dict becomes a prefix of its names."""
    for key, value in content.items():
        if isinstance(key, str) and (isinstance(value, Tensor) or key.endswith(EXTRA_STATE)):
            yield prefix + key, value
        elif isinstance(key, str) and isinstance(value, Mapping) and prefix.count(".") < MAX_DICT_DEPTH:
            yield from _named_weights(value, f"{prefix}{key}.")


def _plain_types() -> list[Any]:
    """Returns the types that training scripts save beside their weights, and that only hold data."""
    numpy_builders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    return [
        *(argparse.Namespace, types.SimpleNamespace, collections.defaultdict, dict, list, int, float, range, frozenset),
        *(datetime.datetime, datetime.date, datetime.timedelta, datetime.timezone, pathlib.PurePosixPath),
        *((pathlib.PurePosixPath, f"pathlib.{name}") for name in ("PosixPath", "WindowsPath")),
        *(np.ndarray, np.dtype, *numpy_builders, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}),
        *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in numpy_builders),  # As numpy 1 did.
    ]
