"""probe.npz: synthetic rows and the reference's answers, to be replayed wherever the model runs."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.batch import Batch, ragged
from ...core.errors import CheckError
from ...core.types import Array
from .manifest import Manifest

SHAPES = "{}.shapes"
"""A ragged array is stored flat, beside an array of this name that holds each row's shape."""
TOLERANCE = "{}_tolerance"


@dataclass(frozen=True)
class Probe:
    batch: Batch
    answers: Mapping[str, Array]
    tolerances: Mapping[str, float]

    def replay(
        self, run: Callable[[Batch], Mapping[str, Array]], batch_size: int, where: str
    ) -> dict[str, float]:
        """Runs two batches that differ in every row, so that a stale buffer fails as a wrong result does.

        Returns each output's maximum error, and raises CheckError if one is over its tolerance.
        """
        errors: dict[str, float] = {}
        for start in (0, len(self.batch) // 2):
            chosen = (start + np.arange(batch_size)) % len(self.batch)
            for name, output in run(self.batch[chosen]).items():
                error, tolerance = (
                    max_error(output, self.answers[name][chosen]),
                    self.tolerances[name],
                )
                if error > tolerance:
                    raise CheckError(
                        f"{where} failed its probe at batch size {batch_size}: {name} is off by {error:.2g}, "
                        f"and {tolerance:.2g} is allowed. This device does not compute what was verified"
                    )
                errors[name] = max(errors.get(name, 0.0), error)
        return errors

    def rows(self, indices: Array) -> "Probe":
        return Probe(
            self.batch[indices],
            {name: a[indices] for name, a in self.answers.items()},
            self.tolerances,
        )

    def to_bytes(self) -> bytes:
        arrays = {
            TOLERANCE.format(name): np.array(tolerance)
            for name, tolerance in self.tolerances.items()
        }
        for name, array in {**self.batch.arrays, **self.answers}.items():
            arrays[name] = array
            if array.dtype == object:
                arrays[name] = np.concatenate([row.ravel() for row in array])
                arrays[SHAPES.format(name)] = np.array([row.shape for row in array])
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for (
                name,
                array,
            ) in (
                arrays.items()
            ):  # `numpy.savez` takes keywords, so no input could be called "file".
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array, allow_pickle=False)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, manifest: Manifest) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:

            def read(name: str) -> Array:
                if (shapes := arrays.get(SHAPES.format(name))) is None:
                    return np.asarray(arrays[name])
                rows = np.split(arrays[name], np.cumsum(list(map(math.prod, shapes)))[:-1])
                return ragged([row.reshape(shape) for row, shape in zip(rows, shapes, strict=True)])

            return cls(
                Batch({each.name: read(each.name) for each in manifest.inputs}),
                {name: read(name) for name in manifest.output_shapes},
                {name: float(arrays[TOLERANCE.format(name)]) for name in manifest.output_shapes},
            )


def max_error(actual: Array, expected: Array) -> float:
    """Returns the maximum absolute error. It is infinite for a NaN or another shape, so that those always fail."""
    if actual.dtype == object and len(actual) == len(expected):
        return max(map(max_error, actual, expected))
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.inf
    return float(np.abs(actual - expected).max())
