"""probe.npz: synthetic rows and the reference's answers, to be replayed wherever the model runs."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...core.batch import Batch
from ...core.errors import CheckError
from ...core.signature import INPUT
from ...core.types import Array
from .manifest import OUTPUTS


@dataclass(frozen=True)
class Probe:
    batch: Batch
    answers: Mapping[str, Array]
    tolerances: Mapping[str, float]

    def replay(self, run: Callable[[Batch], Mapping[str, Array]], batch_size: int, where: str) -> dict[str, float]:
        """Runs two batches that differ in every row, so that a stale buffer fails as a wrong result does.

        Returns each output's maximum error, and raises CheckError if one is over its tolerance.
        """
        errors: dict[str, float] = {}
        for start in (0, len(self.batch) // 2):
            chosen = (start + np.arange(batch_size)) % len(self.batch)
            for name, output in run(self.batch[chosen]).items():
                error, tolerance = max_error(output, self.answers[name][chosen]), self.tolerances[name]
                if error > tolerance:
                    raise CheckError(
                        f"{where} failed its probe at batch size {batch_size}: {name} is off by {error:.2g}, "
                        f"and {tolerance:.2g} is allowed. This device does not compute what was verified"
                    )
                errors[name] = max(errors.get(name, 0.0), error)
        return errors

    def to_bytes(self) -> bytes:
        arrays = {**self.batch.arrays, **self.answers}
        arrays |= {f"{name}_tolerance": np.array(self.tolerances[name]) for name in OUTPUTS}
        np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            tolerances = {name: float(arrays[f"{name}_tolerance"]) for name in OUTPUTS}
            return cls(Batch({INPUT: arrays[INPUT]}), {name: arrays[name] for name in OUTPUTS}, tolerances)


def max_error(actual: Array, expected: Array) -> float:
    """Returns the maximum absolute error. It is infinite for a NaN or another shape, so that those always fail."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.inf
    return float(np.abs(actual - expected).max())
