"""Finds which of an input's values are looked up in tables, and the range that those tables allow."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.input_spec import IdRange, InputSpec
from ...core.types import Array
from ..trace.dataflow import LAYOUT_OPS, Op, Program, Trace, Value

MAX_FLOAT_ID = 2**24
"""Above it, float32 skips whole numbers."""

Bounds = tuple[float, float]


def embedding_pad_ids(trace: Trace) -> dict[str, set[int]]:
    """Returns, by input, the `padding_idx` of each embedding that takes the whole input as it is."""
    found = defaultdict(set)
    for lookup in trace.values:
        if lookup.pad_id is not None and (name := _whole_input(lookup)):
            found[name].add(lookup.pad_id)
    return found


def find_id_ranges(
    program: Program, spec: InputSpec, real: Batch, trial: Batch
) -> tuple[IdRange, ...]:
    """Sets each column of the `trial` rows to other values, and watches the indices that reach each table.

    This sees through slices, casts and offsets. A model that hashes or clamps its ids takes any value that its
    input's type holds exactly.
    """
    trace = program.trace(trial)
    source = trace.inputs.get(spec.name)
    lookups = [
        value for value in trace.values if value.op is Op.LOOKUP and source and source.feeds(value)
    ]
    if not lookups:
        return ()

    def indices_of(rows: Batch) -> dict[Value, Array]:
        return program.run(rows, {lookup.inputs[1] for lookup in lookups}, {})

    def in_range(rows: Batch) -> bool:
        try:
            indices = indices_of(rows)
        except InputError:  # An earlier lookup refused them.
            return False
        return all(
            ((own := indices[n.inputs[1]]) >= 0).all() and (own < n.table_size).all()
            for n in lookups
        )

    def with_value(columns: Array, value: float) -> Batch:
        changed = np.where(columns, value, trial.arrays[spec.name]).astype(spec.dtype)
        return Batch(trial.arrays | {spec.name: changed})

    def takes(columns: Array, value: float) -> bool:
        return in_range(with_value(columns, value))

    def hashes(columns: Array) -> bool:
        """Returns whether the model tells apart the largest whole numbers that a float32 holds."""
        one, other = (indices_of(with_value(columns, MAX_FLOAT_ID - step)) for step in (1, 2))
        return any((one[indices] != other[indices]).any() for indices in one)

    if not in_range(trial):
        raise InputError(
            f'the data has a value in "{spec.name}" that is below 0 or past the end of its embedding'
        )
    extremes = (
        (-MAX_FLOAT_ID, MAX_FLOAT_ID)
        if spec.dtype == "float32"
        else (spec.limits.low, spec.limits.high)
    )
    limits, count = (float(extremes[0]), float(extremes[1])), math.prod(spec.column_shape)
    may_be_rounded = spec.dtype == "float32" and np.abs(real.arrays[spec.name]).max() < MAX_FLOAT_ID
    every_column = np.array(True)
    if all(takes(every_column, limit) for limit in limits) and not (
        may_be_rounded and hashes(every_column)
    ):
        return ()
    treated_alike = all(_whole_input(lookup) == spec.name for lookup in lookups)
    columns_of: dict[tuple[Bounds, bool], list[int]] = defaultdict(list)
    bounds = limits
    for column in range(1 if treated_alike else count):
        chosen = (np.arange(count) == column).reshape(spec.column_shape) | treated_alike
        values = (array := real.arrays[spec.name])[np.broadcast_to(chosen, array.shape)]
        whole = not (values.astype(np.float64) % 1).any()
        bounds = _bounds(
            lambda value, chosen=chosen: takes(chosen, value),
            float(values[0]),
            limits,
            bounds,
            whole,
        )  # type: ignore[misc]
        if bounds != limits:
            # Where columns share a table by offsets, one of them would take the ids of the column before it.
            columns_of[
                (max(bounds[0], 0) if whole and values.min() >= 0 else bounds[0], bounds[1]), whole
            ].append(column)
        elif may_be_rounded and hashes(chosen):
            columns_of[(1 - MAX_FLOAT_ID, MAX_FLOAT_ID - 1), False].append(column)
    return tuple(
        IdRange(
            low=int(low) if whole else low,
            high=int(high) if whole else high,
            whole=whole,
            columns=None if treated_alike or len(columns) == count else tuple(columns),
        )
        for ((low, high), whole), columns in columns_of.items()
    )


def _bounds(
    takes: Callable[[float], bool], start: float, limits: Bounds, guess: Bounds, whole: bool
) -> Bounds:
    """Bisects outwards from a value that is taken. `guess` is tried first, since columns are often alike."""

    def edge(limit: float, guessed: float) -> float:
        if takes(limit):
            return limit
        if (
            whole
            and guessed != limit
            and takes(guessed)
            and not takes(guessed + math.copysign(1, limit - start))
        ):
            return guessed
        good, bad = start, limit
        while (
            middle := (good + bad) // 2 if whole else float(np.float32((good + bad) / 2))
        ) not in (good, bad):
            good, bad = (middle, bad) if takes(middle) else (good, middle)
        return good

    return edge(limits[0], guess[0]), edge(limits[1], guess[1])


def _whole_input(lookup: Value) -> str | None:
    """Returns the input that a lookup's indices are, if they are only a reshape or a cast of one."""
    value = lookup.inputs[1]
    while value.op in LAYOUT_OPS | {Op.CAST}:
        value = value.inputs[0]
    return value.key if value.op is Op.INPUT else None
