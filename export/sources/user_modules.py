"""Builds a user's module from `file.py:factory`, and gives a copy of it its weights."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.types import StrPath
from ..trace.forward import copy_module
from ..trace.torch_internals import is_packed_weight, unwrap_compiled
from ..trace.torch_program import TorchProgram
from ..trace.user_code import user_code_errors
from .weights import load_weights

COMPARED_ROWS = 8

Build = Callable[[], nn.Module]


@contextlib.contextmanager
def built_module(
    file: Path, factory: str, *, has_weights: bool
) -> Iterator[tuple[nn.Module, list[Build]]]:
    """Yields the module, and ways to build it again. None gives the same if weights are random.

    The file can import the modules in its folder until the context exits.
    """
    with _sibling_imports(file):
        build = _load_factory(file, factory)
        module = build()
        if has_weights:
            # The file may set a seed for a fixed random tensor, which the weights then lack.
            yield module, [build, lambda: _load_factory(file, factory)()]
            return
        again = build()
        if set(module.parameters()).isdisjoint(again.parameters()):
            yield module, [lambda: again]
            return
    # The weights were made as the file ran, so it is run again.
    with _sibling_imports(file):
        yield _load_factory(file, factory)(), [lambda: again]


@contextlib.contextmanager
def _sibling_imports(file: Path) -> Iterator[None]:
    """Lets a file import the modules in its folder.

    They are unloaded afterwards, since the next file may have others of the same names.
    """
    folder = file.resolve().parent
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            origin = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            top = name.partition(".")[0]
            is_sibling = origin == folder / f"{top}.py" or origin.is_relative_to(folder / top)
            if is_sibling or name == _module_name(file):
                del sys.modules[name]


def _module_name(file: Path) -> str:
    return f"highwaynet_source_{file.stem}"


def _load_factory(file: Path, factory: str) -> Build:
    """Runs the file. `factory` is a function or class with no arguments, or a built module."""
    spec = importlib.util.spec_from_file_location(_module_name(file), file)
    if not (file.is_file() and spec and spec.loader):
        raise InputError(f"{file} does not exist")
    namespace = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = namespace
    with user_code_errors(f"{file} cannot be imported"):
        spec.loader.exec_module(namespace)
    if not hasattr(namespace, factory):
        defined = ", ".join(
            name
            for name, attribute in vars(namespace).items()
            if getattr(attribute, "__module__", None) == spec.name
        )
        raise InputError(f'{file} has no "{factory}"; it defines: {defined or "nothing"}')
    attribute = getattr(namespace, factory)

    def build() -> nn.Module:
        with user_code_errors(f"{file}:{factory} failed when called with no arguments"):
            module = attribute if isinstance(attribute, nn.Module) else attribute()
        if not isinstance(module, nn.Module):
            kind = type(module).__name__
            raise InputError(f"{file}:{factory} gave a {kind}, not a torch.nn.Module")
        return module

    return build


def loaded_copy(module: nn.Module, weights: StrPath | None) -> tuple[nn.Module, list[str]]:
    """Returns a copy with these weights, on the CPU and in eval mode, and any warnings."""
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript is not supported; export the module that it was made from")
    if isinstance(module, nn.DataParallel):
        module = module.module
    with user_code_errors("the model cannot be copied"):
        module = copy_module(unwrap_compiled(module))
    warnings = load_weights(module, Path(weights)) if weights else []
    for name, weight in module.named_parameters():
        if nn.parameter.is_lazy(weight) or weight.is_meta:
            raise InputError(f"{name} has no values yet; pass the trained ones with --weights")
    for name, tensor in module.state_dict().items():
        is_tensor = isinstance(tensor, torch.Tensor)
        if is_packed_weight(name) or (is_tensor and tensor.is_quantized):
            raise InputError(
                f"{name} is quantised; low precision is not supported, so export the model from "
                "before it was quantised. The answers are then that model's"
            )
        if is_tensor and tensor.is_floating_point() and tensor.itemsize < 4:
            raise InputError(
                f"{name} is {tensor.dtype}; low precision is not supported, so call .float() "
                "first. The answers then lose that rounding"
            )
    module.cpu().eval()
    return module, warnings


def check_weights_are_loaded(
    program: TorchProgram, rows: Batch, rebuilds: list[Build], weights: StrPath | None, factory: str
) -> None:
    """Refuses a factory whose second build gives other answers, since it has random weights."""
    rows = rows.repeated(COMPARED_ROWS)
    scores = program.scores(rows)
    for build in rebuilds:
        again, _ = loaded_copy(build(), weights)
        other_scores = TorchProgram(again, torch.float32, program.call).scores(rows)
        if np.allclose(other_scores, scores, rtol=1e-5, atol=1e-7, equal_nan=True):
            return
    if weights:
        raise InputError(
            f"{factory} gives other answers each time that it is built, even with {weights}, so it "
            "has random weights that --weights does not hold; look for layers in a plain list, or "
            "a tensor that is no parameter or buffer"
        )
    raise InputError(
        f"{factory} gives other weights each time that it is built, so they are not trained ones; "
        "pass --weights"
    )
