"""The columns that `highway predict` writes, and their values for a chunk of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..bundle.bad_rows import PredictedChunk
from ..bundle.format.manifest import Manifest
from ..bundle.outputs import CONFIDENCE, UNUSUAL, Output
from ..bundle.predictions import Predictions
from ..bundle.selection import ModelOutputs
from ..core.defaults import GateDetail
from ..core.errors import valid_unicode
from ..core.types import Array
from ..inputs.readers.dataset import Examples
from ..inputs.readers.image_files import ImageFiles

CLASH_PREFIX = "input_"
ERROR = "error"


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[Any] | Array
    dtype: str
    """As an `Output` has it."""
    depth: int | None = None
    """How deep a cell's lists are nested, if it holds values by position. It may be 0."""
    is_empty: Array | None = None
    """Which rows have no value, whatever their cells hold."""

    def columns(self) -> list["Column"]:
        return [self]


@dataclass(frozen=True)
class Matrix:
    """Columns of numbers, which are too many to handle one by one."""

    names: list[str]
    values: Array
    """[rows, columns]"""
    is_empty: Array | None = None

    def columns(self) -> list[Column]:
        pairs = zip(self.names, np.ascontiguousarray(self.values.T), strict=True)
        return [Column(name, cells, "float32", is_empty=self.is_empty) for name, cells in pairs]


@dataclass(frozen=True)
class ResultRows:
    kept: dict[str, Sequence[str] | Array]
    """Columns of the data, which come first."""
    results: list[Column | Matrix]

    @property
    def names(self) -> list[str]:
        return [*self.kept, *_names(self.results)]


def file_outputs(
    model: ModelOutputs, gates: GateDetail, top_k: int | None, *, unusual: bool
) -> list[str]:
    """Returns the names of the outputs to write, in order. Raises InputError if one is lacking."""
    names = list(model.for_gates("file", gates, top_k).names)
    if unusual:
        names += model.select([UNUSUAL]).names
    # Programs read the other columns by position, as they were released without this one.
    names.remove(CONFIDENCE)
    return [*names, CONFIDENCE]


def result_rows(
    examples: Examples,
    chunk: PredictedChunk,
    outputs: Iterable[str],
    model: ModelOutputs,
    *,
    has_errors: bool,
) -> ResultRows:
    """Returns the columns of the named outputs, with those that are kept from the examples."""
    is_bad = chunk.is_bad if chunk.faults else None
    results: list[Column | Matrix] = []
    for name in outputs:
        for result in _columns(model.table[name], chunk.predictions, model.manifest):
            results.append(replace(result, is_empty=is_bad))
        if name == model.label_output and isinstance(examples.records, ImageFiles):
            paths = [valid_unicode(str(path)) for path in examples.records.paths]
            results.append(Column("file", paths, "str"))
    if has_errors:
        causes = [""] * len(examples)
        for index, cause in chunk.faults.items():
            causes[index] = valid_unicode(cause)
        results.append(Column(ERROR, causes, "str", is_empty=~chunk.is_bad))
    kept_names = _without_clashes(list(examples.kept), _names(results))
    return ResultRows(dict(zip(kept_names, examples.kept.values(), strict=True)), results)


def _columns(
    output: Output, predictions: Predictions, manifest: Manifest
) -> Sequence[Column | Matrix]:
    if output.is_held_by_layer:
        name = output.column or output.name
        by_layer = list(zip(*predictions.by_row(output.name), strict=True))
        return [
            Column(f"{name}_{index}", by_layer[index], output.dtype, len(layer.positions or ()))
            for index, layer in enumerate(manifest.layers)
        ]
    if output.has_positions:
        return _columns_of_lists(output, predictions, manifest)
    return _plain_columns(output, predictions.arrays[output.name], manifest)


def _columns_of_lists(output: Output, predictions: Predictions, manifest: Manifest) -> list[Column]:
    """Returns the columns that the positions would have as rows, with a list in each cell."""
    of_positions = replace(output, axes=output.axes[1:])
    ends = np.cumsum([len(row) for row in predictions.arrays[output.name]]).tolist()
    columns = []
    for result in _plain_columns(of_positions, predictions.by_label(output.name), manifest):
        for column in result.columns():
            cells = list(column.cells) if column.dtype == "str" else np.array(column.cells)
            lists = [cells[start:stop] for start, stop in pairwise([0, *ends])]
            columns.append(replace(column, cells=lists, depth=1))
    return columns


def _plain_columns(output: Output, values: Array, manifest: Manifest) -> Sequence[Column | Matrix]:
    name = output.column or output.name
    if not output.axes:
        return [Column(name, values, output.dtype)]
    if output.dtype == "class":
        return _ranked_columns(name, values)
    [axis] = output.axes
    return [Matrix([f"{name}_{suffix}" for suffix in _suffixes(axis, manifest)], values)]


def _ranked_columns(name: str, classes: Array) -> list[Column]:
    """Returns a label and a probability for each rank of [rows, ranks]."""
    columns = []
    for rank, ranked in enumerate(classes.T, 1):
        columns.append(Column(f"{name}_{rank}_label", ranked["label"].tolist(), "str"))
        columns.append(Column(f"{name}_{rank}_probability", ranked["probability"], "float32"))
    return columns


def _suffixes(axis: str, manifest: Manifest) -> Sequence[object]:
    """Returns what tells apart the columns along an axis."""
    if axis == "classes":
        return manifest.labels
    if axis == "layers":
        return range(len(manifest.layers))
    units = []
    for index, layer in enumerate(manifest.layers):
        units += [f"{index}_{unit}" for unit in range(layer.width)]
    return units


def _names(results: Iterable[Column | Matrix]) -> list[str]:
    names = []
    for result in results:
        if isinstance(result, Matrix):
            names += result.names
        else:
            names.append(result.name)
    return names


def _without_clashes(kept: list[str], outputs: Iterable[str]) -> list[str]:
    """Prefixes each kept name that an output has too. Case is ignored, as it is in SQL."""
    reserved = {name.casefold() for name in outputs}
    taken = reserved | {name.casefold() for name in kept}
    names = []
    for name in kept:
        if name.casefold() in reserved:
            while name.casefold() in taken:
                name = CLASH_PREFIX + name
            taken.add(name.casefold())
        names.append(name)
    return names
