"""Loads a module's weights from safetensors, or through PyTorch's restricted unpickler."""

import argparse
import collections
import datetime
import pathlib
import pickle
import re
import types
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ...core.errors import InputError, first_line, listed, quoted
from ..trace.torch_internals import COMPILED_PREFIX, EXTRA_STATE
from .other_files import refuse_keras_files

TOP_LEVEL = "."
"""The key of weights whose names have no prefix."""
MAX_DICT_DEPTH = 4
"""How far nested dicts are searched for weights. A pickled dict can contain itself."""

Weights = dict[str, Tensor]


def load_weights(module: nn.Module, path: Path) -> list[str]:
    """Loads every weight of the module, from a file that has no other under the same prefix.

    `FILE:KEY` chooses one of several sets of weights. Returns any warnings.
    """
    key = None
    if not path.exists() and ":" in path.name:
        name, _, key = path.name.partition(":")
        path = path.with_name(name)
    expected = module.state_dict()
    stored = _read_weights(path)
    if not any(COMPILED_PREFIX in name for name in expected):
        stored = {name.replace(COMPILED_PREFIX, ""): tensor for name, tensor in stored.items()}
    sets = _sets_of_weights(stored, module)
    prefix = _choose_set(sets, key, path)
    try:
        module.load_state_dict(_completed(sets[prefix], expected), strict=True)
    except RuntimeError as error:
        problems = [line.strip()[:300] for line in str(error).splitlines()[1:4]]
        raise InputError(f"{path} does not fit the model: {' '.join(problems)}") from None
    others = [name for name in stored if not name.startswith(tuple(sets))]
    if not others:
        return []
    return [f'the weights under "{prefix}" were loaded, and {listed(others, 3)} left out']


def _completed(stored: Weights, expected: Weights) -> Weights:
    """Returns the weights with those that the file holds under other names."""
    weights = dict(stored)
    # The file may have been saved while pruning, for a module that is built without it.
    for name in expected:
        if name not in weights and {f"{name}_orig", f"{name}_mask"} <= weights.keys():
            weights[name] = weights.pop(f"{name}_orig") * weights.pop(f"{name}_mask")

    # safetensors stores a shared weight under only one of its names.
    addresses = {
        name: tensor.data_ptr()
        for name, tensor in expected.items()
        if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)
    }
    tied = {addresses[name]: tensor for name, tensor in weights.items() if name in addresses}
    for name, address in addresses.items():
        if address in tied:
            weights.setdefault(name, tied[address])
    return weights


def _sets_of_weights(stored: Weights, module: nn.Module) -> dict[str, Weights]:
    """Returns each copy of the module's weights, by the prefix that a key or a wrapper gave it.

    A copy may lack the buffers, as a running average often does.
    """
    expected = module.state_dict()
    matches = collections.Counter[str]()
    for name in stored:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        matches.update(name[:start] for start in starts if name[start:] in expected)
    enough = min(max(matches.values(), default=0), len(list(module.parameters())))
    prefixes = [prefix for prefix, count in matches.items() if count >= enough] or [""]

    sets: dict[str, Weights] = {prefix: {} for prefix in prefixes}
    for name, tensor in stored.items():
        owners = [prefix for prefix in prefixes if name.startswith(prefix)]
        if owners:
            owner = max(owners, key=len)
            sets[owner][name.removeprefix(owner)] = tensor
    return sets


def _choose_set(sets: dict[str, Weights], key: str | None, path: Path) -> str:
    """Returns the prefix of the set that `key` names. With no key, all the sets must be equal."""
    under = listed([prefix or TOP_LEVEL for prefix in sets], 10)
    if key is None:
        fullest = max(sets, key=lambda prefix: len(sets[prefix]))
        if all(_is_copy(weights, sets[fullest]) for weights in sets.values()):
            return fullest
        example = max(sets, key=len).removesuffix(".")
        raise InputError(
            f"{path} holds {len(sets)} sets of the model's weights, under {under}; choose one, as "
            f"in --weights {path}:{example}"
        )
    wanted = "" if key == TOP_LEVEL else key.removesuffix(".") + "."
    if wanted in sets:
        return wanted
    named = [prefix for prefix in sets if prefix.startswith(wanted)]
    if len(named) != 1:
        raise InputError(
            f"{path} holds the model's weights under {under}, and not one set under {quoted(key)}"
        )
    return named[0]


def _is_copy(weights: Weights, original: Weights) -> bool:
    shared = [name for name in weights if isinstance(original.get(name), Tensor)]
    return all(torch.equal(weights[name], original[name]) for name in shared)


def _read_weights(path: Path) -> Weights:
    refuse_keras_files(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if _is_torchscript(path):
        raise InputError(
            f"{path} is TorchScript, which is code, and is never loaded. If you trust it, save its "
            f'weights with torch.save(torch.jit.load({str(path)!r}).state_dict(), "weights.pt")'
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(_plain_types()):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        example = f" ({found[1]})" if found else ""
        raise InputError(
            f"{path} holds more than weights and plain values{example}, and nothing else is "
            "loaded; save it with torch.save(model.state_dict(), file)"
        ) from None
    except Exception as error:
        # A damaged archive raises almost anything.
        cause = first_line(error)
        raise InputError(f"{path} is damaged, or does not hold weights ({cause})") from None
    if not isinstance(content, Mapping) or not all(isinstance(name, str) for name in content):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(_named_weights(content))


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def _named_weights(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yields the tensors, and no plain values. A nested dict's key becomes a prefix."""
    for key, value in content.items():
        if not isinstance(key, str):
            continue
        if isinstance(value, Tensor) or key.endswith(EXTRA_STATE):
            yield prefix + key, value
        elif isinstance(value, Mapping) and prefix.count(".") < MAX_DICT_DEPTH:
            yield from _named_weights(value, f"{prefix}{key}.")


def _plain_types() -> list[Any]:
    """Returns the types that training scripts save beside their weights, which only hold data."""
    plain: list[Any] = [dict, list, int, float, range, frozenset, collections.defaultdict]
    plain += [argparse.Namespace, types.SimpleNamespace, pathlib.PurePosixPath]
    plain += [(pathlib.PurePosixPath, f"pathlib.{name}") for name in ("PosixPath", "WindowsPath")]
    plain += [datetime.datetime, datetime.date, datetime.timedelta, datetime.timezone]
    plain += [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}]
    builders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    as_in_numpy_1 = [(each, f"numpy.core.multiarray.{each.__name__}") for each in builders]
    return plain + builders + as_in_numpy_1
