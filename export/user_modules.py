"""Builds a user's module from `file.py:factory`, and loads its weights from a file."""

import contextlib
import importlib.util
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.errors import InputError, first_line
from .trace.torch_internals import COMPILED_PREFIX

STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model")  # Where training scripts put the weights.
WRAPPER_PREFIXES = ("module.", COMPILED_PREFIX)  # From DataParallel and torch.compile.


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
            if origin == folder / f"{top}.py" or origin.is_relative_to(folder / top) or name == _module_name(file):
                del sys.modules[name]


def _module_name(file: Path) -> str:
    return f"highwaynet_source_{file.stem}"


def build_module(file: Path, factory: str) -> nn.Module:
    """Runs the file, and calls `factory` with no arguments. It may also be a class, or a module already built."""
    spec = importlib.util.spec_from_file_location(_module_name(file), file)
    if not (file.is_file() and spec and spec.loader):
        raise InputError(f"{file} does not exist")
    sys.modules[spec.name] = namespace = importlib.util.module_from_spec(spec)
    with user_code_errors(f"{file} cannot be imported"):
        spec.loader.exec_module(namespace)
    if not hasattr(namespace, factory):
        defined = [
            name for name, attribute in vars(namespace).items() if getattr(attribute, "__module__", None) == spec.name
        ]
        raise InputError(f'{file} has no "{factory}"; it defines: {", ".join(defined) or "nothing"}')
    attribute = getattr(namespace, factory)
    with user_code_errors(f"{file}:{factory} failed when called with no arguments"):
        module = attribute if isinstance(attribute, nn.Module) else attribute()
    if not isinstance(module, nn.Module):
        raise InputError(f"{file}:{factory} gave a {type(module).__name__}, not a torch.nn.Module")
    return module


@contextlib.contextmanager
def user_code_errors(failure: str) -> Iterator[None]:
    """Turns any error in a user's code into an InputError that names the last line run outside a library."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        library_paths = ("site-packages", "<", str(Path(__file__).parent), contextlib.__file__)
        frames = [
            f for f in traceback.extract_tb(error.__traceback__) if not any(p in f.filename for p in library_paths)
        ]
        at = f" (at {Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
        raise InputError(f"{failure}: {type(error).__name__}: {first_line(error)}{at}") from error


def load_weights(module: nn.Module, path: Path) -> None:
    """Loads weights strictly: the file must hold every weight of the module, and nothing else."""
    weights, expected = _read_weights(path), module.state_dict()
    for prefix in WRAPPER_PREFIXES:
        if all(name.startswith(prefix) for name in weights) and not all(name.startswith(prefix) for name in expected):
            weights = {name.removeprefix(prefix): tensor for name, tensor in weights.items()}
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


def _is_materialised(tensor: object) -> bool:
    return isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor)


def _read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a plain state dict, and other objects are never unpickled; "
            "save it with torch.save(model.state_dict(), file)"
        ) from None
    except Exception as error:  # A damaged archive raises almost anything.
        raise InputError(f"{path} is damaged, or does not hold weights ({first_line(error)})") from None
    if isinstance(content, Mapping):
        content = next((content[key] for key in STATE_DICT_KEYS if isinstance(content.get(key), Mapping)), content)
    if not isinstance(content, Mapping) or not all(isinstance(name, str) for name in content):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(content)
