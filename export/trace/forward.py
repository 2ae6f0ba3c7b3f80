"""Calls a user's module the way that the rest of the export expects: arrays in order, and one tensor back."""

import contextlib
import copy
import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from .dataflow import OutputNames
from .torch_internals import tree_leaves


@dataclasses.dataclass(frozen=True)
class Call:
    """How to call a module."""

    parameters: tuple[str, ...]
    """Those of `forward` that the data gives, in order."""
    output: str | None = None
    """The index or name of the output that holds the scores, once that is known."""

    def outputs(self, module: nn.Module, arrays: Sequence[Tensor]) -> dict[OutputNames, Tensor]:
        """Runs the module, and returns the tensors that it gives, or only the chosen one."""
        declared = list(inspect.signature(module.forward).parameters.values())
        named = dict(zip(self.parameters, arrays, strict=True))
        positional = []
        for parameter in declared:
            if parameter.kind is parameter.VAR_POSITIONAL:
                positional += [
                    named.pop(name)
                    for name in list(named)
                    if name not in [p.name for p in declared[1:]]
                ]
            if parameter.name not in named or parameter.kind is parameter.KEYWORD_ONLY:
                break
            positional.append(named.pop(parameter.name))
        with _no_fused_attention(), _always_masking():
            result = module(*positional, **named)
        found = dict(_tensors([result] if isinstance(result, Tensor) else result, ("", "")))
        if self.output is None:
            return found
        return dict(
            [next((names, tensor) for names, tensor in found.items() if self.output in names)]
        )


def _tensors(value: Any, prefixes: tuple[str, str]) -> Iterator[tuple[OutputNames, Tensor]]:
    """Yields each tensor in a tuple, dict or dataclass, by index and by name. Those of a nested one are as in `1.0`."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, list | tuple):
        value = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif not isinstance(value, Mapping):
        value = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if isinstance(item, Tensor)
        }
    for index, (key, item) in enumerate(value.items()):
        names = (f"{prefixes[0]}{index}", f"{prefixes[1]}{key}")
        if isinstance(item, Tensor):
            yield names, item
        else:
            yield from _tensors(item, (f"{names[0]}.", f"{names[1]}."))


@contextlib.contextmanager
def _no_fused_attention() -> Iterator[None]:
    """Makes a transformer run as it does in training. Its fast path is one operator, which has no ONNX form."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _always_masking() -> contextlib.AbstractContextManager[object]:
    """Makes `transformers` apply a mask as it does in an export. Otherwise it tests the data, to skip one of all 1s."""
    masking = sys.modules.get("transformers.masking_utils")
    return (
        mock.patch.object(masking, "is_tracing", lambda *_: True, create=True)
        if masking
        else contextlib.nullcontext()
    )


def copy_module(module: nn.Module) -> nn.Module:
    """Returns a deep copy. Pruning and `weight_norm` leave computed weights on a module, which deepcopy refuses."""
    attributes = [leaf for part in module.modules() for leaf in tree_leaves(vars(part))]
    computed = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})
