"""The tolerances that tell rounding from a fault. docs/verification.md has their calibration."""

from typing import Literal

import numpy as np

from ...bundle.format.probe import max_error
from ...bundle.format.report import Check, RowKind
from ...core.types import Array

STEP_FLOOR = 4e-6
"""About 32 float32 roundings at the tensor's own scale: one affine map and one blend."""
STEP_MULTIPLE = 4
"""Where cancellation makes the source's own float32 error the larger, that sets the limit."""

OUTPUT_FLOOR = 1e-5
OUTPUT_MULTIPLE = 10
"""Room for another device's order of summation. TF32 has 8,192 times the error of float32."""


def step_tolerance(scale: float, rounding: float) -> float:
    """Returns the tolerance after exact inputs. `rounding` is the source's own float32 error."""
    return max(STEP_FLOOR * max(1.0, scale), STEP_MULTIPLE * rounding)


def output_tolerance(scale: float, rounding: float) -> float:
    """Returns the tolerance of a model's output, in which all the layers' errors add up."""
    return max(OUTPUT_FLOOR * max(1.0, scale), OUTPUT_MULTIPLE * rounding)


def check_output(
    quantity: str,
    actual: Array,
    expected: Array,
    tolerance: float,
    inputs: RowKind | Literal["raw"],
) -> Check:
    """`expected` is [rows, *positions, units]."""
    if actual.size == expected.size:
        actual = actual.reshape(expected.shape)
    error = max_error(actual, expected)
    unit = None
    position: list[int] = []
    if np.isfinite(error):
        errors = np.abs(actual - expected).max(0)
        *position, unit = map(int, np.unravel_index(errors.argmax(), errors.shape))
    return Check(
        quantity=quantity,
        error=error,
        tolerance=tolerance,
        unit=unit,
        position=tuple(position),
        inputs=inputs,
        batch_size=len(expected),
    )
