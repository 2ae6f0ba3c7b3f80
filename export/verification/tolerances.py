"""The tolerances that tell rounding from a fault.

A tensor's error is its largest difference from the float64 reference. It may be up to the larger of
two figures:

- A floor, times the reference's largest magnitude, or times 1 if that is more.
- A multiple of the error that the source itself makes in float32. No exporter could do better.

A step is one layer, the stem or the head, run from exact inputs. An output is run from end to end,
and the probe has the outputs' tolerances. The fused graph has the same ones as the portable graph.

These are adjusted:

- A gate has the scale of its pre-activation, and a probability that of its logit.
- A layer's y is also allowed what the error in its gates explains.
- Logits that are only the logarithms of probabilities are allowed what those explain.
- The last check compares two float32 runs, so it allows twice an output's tolerance.

A fault that is below its tolerance passes. benchmarks/README.md has the faults that are caught, and
the share of a tolerance that a correct export uses.
"""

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
