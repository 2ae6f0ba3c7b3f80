"""Calls a user's module with arrays in order, and finds the tensors in whatever it returns."""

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
        positional, keywords = self._arguments(module, arrays)
        with _no_fused_attention(), _always_masking():
            result = module(*positional, **keywords)
        if isinstance(result, Tensor):
            result = [result]
        found = dict(_tensors(result))
        if self.output is None:
            return found
        chosen = next(names for names in found if self.output in names)
        return {chosen: found[chosen]}

    def _arguments(
        self, module: nn.Module, arrays: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Returns the arrays by position as far as `forward` allows, and the rest by name."""
        declared = inspect.signature(module.forward).parameters
        keywords = dict(zip(self.parameters, arrays, strict=True))
        positional = []
        for name, parameter in declared.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                later = list(declared)[1:]
                positional += [keywords.pop(key) for key in list(keywords) if key not in later]
            if name not in keywords or parameter.kind is parameter.KEYWORD_ONLY:
                break
            positional.append(keywords.pop(name))
        return positional, keywords


def copy_module(module: nn.Module) -> nn.Module:
    """Returns a deep copy, even of the computed weights that pruning and `weight_norm` leave."""
    attributes = [leaf for part in module.modules() for leaf in tree_leaves(vars(part))]
    computed = [value for value in attributes if isinstance(value, Tensor) and not value.is_leaf]
    return copy.deepcopy(module, {id(tensor): tensor.detach().clone() for tensor in computed})


def _tensors(
    container: Any, index_prefix: str = "", name_prefix: str = ""
) -> Iterator[tuple[OutputNames, Tensor]]:
    """Yields each tensor with its index and its name. Those of a nested one are as in `1.0`."""
    for position, (key, item) in enumerate(_items(container).items()):
        index = f"{index_prefix}{position}"
        name = f"{name_prefix}{key}"
        if isinstance(item, Tensor):
            yield (index, name), item
        else:
            yield from _tensors(item, f"{index}.", f"{name}.")


def _items(container: Any) -> Mapping[Any, Any]:
    """Returns the items of a dataclass, tuple or dict, or the tensors of any other object."""
    if dataclasses.is_dataclass(container):
        names = [field.name for field in dataclasses.fields(container)]
        return {name: getattr(container, name) for name in names}
    if isinstance(container, list | tuple):
        keys = getattr(container, "_fields", range(len(container)))
        return dict(zip(keys, container, strict=True))
    if isinstance(container, Mapping):
        return container
    attributes = getattr(container, "__dict__", {})
    return {name: item for name, item in attributes.items() if isinstance(item, Tensor)}


@contextlib.contextmanager
def _no_fused_attention() -> Iterator[None]:
    """Turns off a transformer's fast path, which is one operator that has no ONNX form."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _always_masking() -> contextlib.AbstractContextManager[object]:
    """Makes `transformers` apply a mask as in an export, and not test whether it is all 1s."""
    masking = sys.modules.get("transformers.masking_utils")
    if masking is None:
        return contextlib.nullcontext()
    return mock.patch.object(masking, "is_tracing", lambda *_: True, create=True)
