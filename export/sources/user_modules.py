"""Builds a user's module from `file.py:factory`."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from torch import nn

from ...core.errors import InputError
from ..trace.user_code import user_code_errors

Build = Callable[[], nn.Module]


@contextlib.contextmanager
def sibling_imports(file: Path) -> Iterator[None]:
    """Lets a file import the modules in its folder.

    They are unloaded afterwards, since the next file may have others of the same names.
    """
    folder, before = file.resolve().parent, set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - before:
            origin = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
            top = name.partition(".")[0]
            if (
                origin == folder / f"{top}.py"
                or origin.is_relative_to(folder / top)
                or name == _module_name(file)
            ):
                del sys.modules[name]


def _module_name(file: Path) -> str:
    return f"highwaynet_source_{file.stem}"


@contextlib.contextmanager
def built_module(
    file: Path, factory: str, *, has_weights: bool
) -> Iterator[tuple[nn.Module, list[Build]]]:
    """Yields the module, and ways to build it again. If weights were left at random, none of them gives the same.

    The file can import the modules in its folder until the context exits.
    """
    with sibling_imports(file):
        build = _load_factory(file, factory)
        module = build()
        if (
            has_weights
        ):  # The file may set a seed for a fixed random tensor, which the weights then lack.
            yield module, [build, lambda: _load_factory(file, factory)()]
            return
        again = build()
        if set(module.parameters()).isdisjoint(again.parameters()):
            yield module, [lambda: again]
            return
    with sibling_imports(file):  # The weights were made as the file ran, so it is run again.
        yield _load_factory(file, factory)(), [lambda: again]


def _load_factory(file: Path, factory: str) -> Build:
    """Runs the file. `factory` is a function or a class that takes no arguments, or a module that is built already."""
    spec = importlib.util.spec_from_file_location(_module_name(file), file)
    if not (file.is_file() and spec and spec.loader):
        raise InputError(f"{file} does not exist")
    sys.modules[spec.name] = namespace = importlib.util.module_from_spec(spec)
    with user_code_errors(f"{file} cannot be imported"):
        spec.loader.exec_module(namespace)
    if not hasattr(namespace, factory):
        defined = [
            name
            for name, attribute in vars(namespace).items()
            if getattr(attribute, "__module__", None) == spec.name
        ]
        raise InputError(
            f'{file} has no "{factory}"; it defines: {", ".join(defined) or "nothing"}'
        )
    attribute = getattr(namespace, factory)

    def build() -> nn.Module:
        with user_code_errors(f"{file}:{factory} failed when called with no arguments"):
            module = attribute if isinstance(attribute, nn.Module) else attribute()
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{file}:{factory} gave a {type(module).__name__}, not a torch.nn.Module"
            )
        return module

    return build
