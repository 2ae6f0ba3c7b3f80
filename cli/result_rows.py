"""The columns that `highway predict` writes, and their values for a chunk of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..bundle.format.manifest import Manifest
from ..bundle.runtime.predictor import Predictions
from ..core.defaults import GateDetail
from ..core.types import Array
from ..inputs.readers.dataset import Examples
from ..inputs.readers.image_files import ImageFiles

CLASH_PREFIX = "input_"


@dataclass(frozen=True)
class Nested:
    """A column whose cells are lists, nested to `depth`. At a depth of 0, a cell is one value."""

    cells: Sequence[Any]
    depth: int
    holds_text: bool = False


@dataclass(frozen=True)
class ResultRows:
    """The columns by name, in the order in which they are written."""

    kept: dict[str, Sequence[str] | Array]
    texts: dict[str, list[str]]
    number_names: list[str]
    numbers: Array
    """[rows, columns] of float32."""
    nested: dict[str, Nested]
    flags: dict[str, Array]

    @property
    def names(self) -> list[str]:
        return [*self.kept, *self.texts, *self.number_names, *self.nested, *self.flags]

    @classmethod
    def of(
        cls,
        examples: Examples,
        result: Predictions,
        manifest: Manifest,
        gates: GateDetail,
        unusual: bool,
    ) -> Self:
        texts = {"label": result.labels}
        if isinstance(examples.records, ImageFiles):  # A file's name need not be valid Unicode.
            texts["file"] = [
                str(path).encode(errors="backslashreplace").decode()
                for path in examples.records.paths
            ]
        number_names, nested = _number_names(manifest, gates), _nested_columns(result, manifest)
        blocks = [result.probabilities, result.gate_means, *(result.gates or ())]
        numbers = np.hstack([block for block in blocks if block is not None])
        flags = {"unusual": result.unusual} if unusual and result.unusual is not None else {}
        kept_names = _without_clashes(list(examples.kept), [*texts, *number_names, *nested, *flags])
        kept = dict(zip(kept_names, examples.kept.values(), strict=True))
        return cls(kept, texts, number_names, numbers, nested, flags)


def _number_names(manifest: Manifest, gates: GateDetail) -> list[str]:
    names, layers = [f"p_{label}" for label in manifest.labels], manifest.layers
    if gates != "none":
        names += [f"gate_mean_{index}" for index in range(len(layers))]
    if gates == "full":
        names += [
            f"gate_{index}_{unit}"
            for index, layer in enumerate(layers)
            for unit in range(layer.width)
        ]
    return names


def _nested_columns(result: Predictions, manifest: Manifest) -> dict[str, Nested]:
    columns = {
        f"gate_positions_{index}": Nested(cells, len(manifest.layers[index].positions or ()))
        for index, cells in enumerate(zip(*result.gate_positions or (), strict=True))
    }
    return columns | (
        {"tokens": Nested(result.tokens, 1, holds_text=True)} if result.tokens else {}
    )


def _without_clashes(kept: list[str], outputs: Iterable[str]) -> list[str]:
    """Prefixes each kept name that an output has too. Case is ignored, as it is in SQL."""
    reserved = {name.casefold() for name in outputs}
    taken, names = reserved | {name.casefold() for name in kept}, []
    for name in kept:
        if name.casefold() in reserved:
            while name.casefold() in taken:
                name = CLASH_PREFIX + name
            taken.add(name.casefold())
        names.append(name)
    return names
