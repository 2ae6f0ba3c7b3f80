"""probe.npz: synthetic rows and the reference's answers, to be replayed wherever the model runs."""

import io
import math
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...core.batch import Batch, ragged
from ...core.errors import CheckError
from ...core.types import Array

SHAPES = ".shapes"
"""A ragged array is stored flat, beside one with this suffix that holds each row's shape."""
TOLERANCE = "_tolerance"
"""Each output has a number with this suffix."""

Run = Callable[[Batch, Sequence[str]], Mapping[str, Array]]
"""Returns the named outputs for some rows."""


@dataclass(frozen=True)
class Probe:
    batch: Batch
    answers: Mapping[str, Array]
    tolerances: Mapping[str, float]
    answer_rows: Array | None = None
    """Where each row's answers are, if not in order. Copies would be large, for many classes."""

    def replay(self, run: Run, where: str) -> dict[str, float]:
        """Runs the rows as one batch, and returns each output's maximum error.

        It raises CheckError if one is over its tolerance.
        """
        outputs = run(self.batch, list(self.answers))
        rows = self._answer_rows()
        errors = {name: max_error(outputs[name], self.answers[name][rows]) for name in self.answers}
        for name, error in errors.items():
            if error > self.tolerances[name]:
                raise CheckError(
                    f"{where} failed its probe at batch size {len(self.batch)}: {name} is off by "
                    f"{error:.2g}, and {self.tolerances[name]:.2g} is allowed. This device "
                    "does not compute what was verified"
                )
        return errors

    def differing_batches(self, size: int) -> list["Probe"]:
        """Returns two batches that differ in every row, so that a stale buffer fails too."""
        return [self.repeated(size, start) for start in (0, len(self.batch) // 2)]

    def repeated(self, count: int, start: int = 0) -> "Probe":
        """Returns that many rows, from `start` on, and from the first again if they run out."""
        return self.rows(np.arange(start, start + count) % len(self.batch))

    def outputs(self, names: Sequence[str]) -> "Probe":
        return replace(self, answers={name: self.answers[name] for name in names})

    def rows(self, indices: Array) -> "Probe":
        return replace(self, batch=self.batch[indices], answer_rows=self._answer_rows()[indices])

    def _answer_rows(self) -> Array:
        return np.arange(len(self.batch)) if self.answer_rows is None else self.answer_rows

    def to_bytes(self) -> bytes:
        arrays = {name + TOLERANCE: np.array(limit) for name, limit in self.tolerances.items()}
        for name, array in {**self.batch.arrays, **self.answers}.items():
            if array.dtype == object:
                arrays[name] = np.concatenate([row.ravel() for row in array])
                arrays[name + SHAPES] = np.array([row.shape for row in array])
            else:
                arrays[name] = array
        # `numpy.savez` takes its arrays as keywords, so no input could be called "file".
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, inputs: Collection[str]) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            tolerances = {
                name.removesuffix(TOLERANCE): float(arrays[name])
                for name in arrays
                if name.endswith(TOLERANCE) and name not in inputs
            }
            batch = Batch({name: _read_rows(arrays, name) for name in inputs})
            answers = {name: _read_rows(arrays, name) for name in tolerances}
        return cls(batch, answers, tolerances)


def _read_rows(arrays: Mapping[str, Array], name: str) -> Array:
    shapes = arrays.get(name + SHAPES)
    if shapes is None:
        return arrays[name]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    rows = np.split(arrays[name], ends[:-1])
    return ragged([row.reshape(shape) for row, shape in zip(rows, shapes, strict=True)])


def max_error(actual: Array, expected: Array) -> float:
    """Returns the maximum absolute error, which is infinite for a NaN or another shape."""
    if actual.dtype == object and len(actual) == len(expected):
        return max(map(max_error, actual, expected))
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.inf
    return float(np.abs(actual - expected).max())
