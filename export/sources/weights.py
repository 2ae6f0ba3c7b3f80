"""Loads a module's weights from safetensors, or from a pickle through PyTorch's restricted unpickler."""

import argparse
import collections
import datetime
import pathlib
import pickle
import re
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ...core.errors import InputError, first_line, listed, quoted
from ..trace.torch_internals import COMPILED_PREFIX, EXTRA_STATE

TOP_LEVEL = "."
"""The key of weights whose names have no prefix."""
MAX_DICT_DEPTH = 4
"""How far nested dicts are searched for weights. A pickled dict can contain itself."""

Weights = dict[str, Tensor]


def load_weights(module: nn.Module, path: Path) -> list[str]:
    """Loads weights strictly: the file must hold every weight of the module, and no other under the same prefix.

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
    weights = sets[prefix]
    for (
        name
    ) in expected:  # A file that was saved while pruning, for a module that is built without it.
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
    others = [name for name in stored if not name.startswith(tuple(sets))]
    return (
        [f'the weights under "{prefix}" were loaded, and {listed(others, 3)} left out']
        if others
        else []
    )


def _sets_of_weights(stored: Weights, module: nn.Module) -> dict[str, Weights]:
    """Returns each copy of the module's weights, by what a key or a wrapper such as DataParallel put before its names.

    A copy may lack the buffers, as a running average often does.
    """
    expected = module.state_dict()
    matches = collections.Counter(
        name[:start]
        for name in stored
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    enough = min(max(matches.values(), default=0), len(list(module.parameters())))
    prefixes = [prefix for prefix, count in matches.items() if count >= enough] or [""]
    sets: dict[str, Weights] = {prefix: {} for prefix in prefixes}
    for name, tensor in stored.items():
        owner = max(
            (prefix for prefix in prefixes if name.startswith(prefix)), key=len, default=None
        )
        if owner is not None:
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
            f"{path} holds {len(sets)} sets of the model's weights, under {under}; choose one, as in "
            f"--weights {path}:{example}"
        )
    wanted = "" if key == TOP_LEVEL else key.removesuffix(".") + "."
    named = [wanted] if wanted in sets else [prefix for prefix in sets if prefix.startswith(wanted)]
    if len(named) != 1:
        raise InputError(
            f"{path} holds the model's weights under {under}, and not one set under {quoted(key)}"
        )
    return named[0]


def _is_copy(weights: Weights, original: Weights) -> bool:
    shared = [name for name in weights if isinstance(original.get(name), Tensor)]
    return all(torch.equal(weights[name], original[name]) for name in shared)


def _is_materialised(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)


def _read_weights(path: Path) -> Weights:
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
        raise InputError(
            f"{path} is damaged, or does not hold weights ({first_line(error)})"
        ) from None
    if not isinstance(content, Mapping) or not all(isinstance(name, str) for name in content):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(_named_weights(content))


def _named_weights(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yields the tensors, and no plain values. The key of a nested dict becomes a prefix of its names."""
    for key, value in content.items():
        if isinstance(key, str) and (isinstance(value, Tensor) or key.endswith(EXTRA_STATE)):
            yield prefix + key, value
        elif (
            isinstance(key, str)
            and isinstance(value, Mapping)
            and prefix.count(".") < MAX_DICT_DEPTH
        ):
            yield from _named_weights(value, f"{prefix}{key}.")


def _plain_types() -> list[Any]:
    """Returns the types that training scripts save beside their weights, and that only hold data."""
    numpy_builders: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    return [
        *(
            argparse.Namespace,
            types.SimpleNamespace,
            collections.defaultdict,
            dict,
            list,
            int,
            float,
            range,
            frozenset,
        ),
        *(
            datetime.datetime,
            datetime.date,
            datetime.timedelta,
            datetime.timezone,
            pathlib.PurePosixPath,
        ),
        *((pathlib.PurePosixPath, f"pathlib.{name}") for name in ("PosixPath", "WindowsPath")),
        *(
            np.ndarray,
            np.dtype,
            *numpy_builders,
            *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"},
        ),
        *(
            (builder, f"numpy.core.multiarray.{builder.__name__}") for builder in numpy_builders
        ),  # As numpy 1 did.
    ]
