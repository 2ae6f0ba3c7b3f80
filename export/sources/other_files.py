"""Files that are given as a source and are none. Each is refused with its route."""

from pathlib import Path

from ...core.errors import InputError
from ...core.types import StrPath


def refuse_other_files(source: StrPath) -> None:
    suffix = Path(source).suffix
    if suffix == ".py":
        raise InputError(
            f"name the function or class that builds the model, as in {source}:make_model"
        )
    if suffix in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(
            f"give the code that builds the model as the source: file.py:factory --weights {source}"
        )
