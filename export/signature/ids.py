"""Finds which of an input's values are looked up in tables, and the range that those allow."""

import math
from collections import defaultdict
from functools import partial

import numpy as np

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.input_spec import IdRange, InputSpec
from ...core.types import Array
from ..sources.data import trial_rows
from ..sources.module_inputs import MAX_FLOAT_ID
from ..trace.dataflow import LAYOUT_OPS, Op, Program, Trace, Value
from .axes import furthest

Bounds = tuple[float, float]


def embedding_pad_ids(trace: Trace) -> dict[str, set[int]]:
    """Returns, by input, the `padding_idx` of each embedding that takes all of it as it is."""
    found = defaultdict(set)
    for lookup in trace.values:
        if lookup.pad_id is None:
            continue
        name = _whole_input(lookup)
        if name:
            found[name].add(lookup.pad_id)
    return found


def find_id_ranges(program: Program, spec: InputSpec, real: Batch) -> tuple[IdRange, ...]:
    """Sets each column of a few rows to other values, and watches the indices of each lookup.

    This sees through slices, casts and offsets. A model that hashes or clamps its ids takes any
    value that its input's type holds exactly.
    """
    trial = _IdTrial(program, spec, trial_rows(real))
    if not trial.lookups:
        return ()
    if not trial.is_in_range(trial.rows):
        raise InputError(
            f'the data has a value in "{spec.name}" that is below 0 '
            "or past the end of its embedding"
        )

    array = real.arrays[spec.name]
    limits: Bounds = (-float(MAX_FLOAT_ID), float(MAX_FLOAT_ID))
    if spec.dtype != "float32":
        limits = (float(spec.limits.low), float(spec.limits.high))
    may_be_rounded = spec.dtype == "float32" and np.abs(array).max() < MAX_FLOAT_ID
    every_column = np.array(True)
    tried = {*limits, *map(_within_int32, limits)}
    takes_any = all(trial.takes(every_column, limit) for limit in tried)
    if takes_any and not (may_be_rounded and trial.hashes(every_column)):
        return ()

    count = math.prod(spec.column_shape)
    if all(_whole_input(lookup) == spec.name for lookup in trial.lookups):
        # All the columns are treated alike, and so are tried as one.
        count = 1
    columns_of: dict[tuple[Bounds, bool], list[int]] = defaultdict(list)
    low, high = limits
    for column in range(count):
        chosen = every_column
        if count > 1:
            chosen = (np.arange(count) == column).reshape(spec.column_shape)
        values = array[np.broadcast_to(chosen, array.shape)]
        whole = not (values.astype(np.float64) % 1).any()
        # The bounds of the column before are tried first, since columns are often alike.
        bound = partial(trial.bound, chosen, float(values[0]), whole=whole)
        low = bound(limits[0], low)
        high = bound(limits[1], high)
        if (low, high) != limits:
            # Where columns share a table by offsets, one would take the ids of the one before.
            least = low
            if whole and values.min() >= 0:
                least = max(low, 0)
            columns_of[(least, high), whole].append(column)
        elif may_be_rounded and trial.hashes(chosen):
            columns_of[(1 - MAX_FLOAT_ID, MAX_FLOAT_ID - 1), False].append(column)

    ranges = []
    for ((low, high), whole), columns in columns_of.items():
        if whole:
            low = int(low)
            high = int(high)
        some = None if len(columns) == count else tuple(columns)
        ranges.append(IdRange(low=low, high=high, whole=whole, columns=some))
    return tuple(ranges)


class _IdTrial:
    """Runs a program with some of one input's columns set to a value. `columns` is their mask."""

    def __init__(self, program: Program, spec: InputSpec, rows: Batch) -> None:
        self._program = program
        self._spec = spec
        self.rows = rows
        trace = program.trace(rows)
        source = trace.inputs.get(spec.name)
        lookups = [value for value in trace.values if value.op is Op.LOOKUP]
        self.lookups = [lookup for lookup in lookups if source and source.feeds(lookup)]

    def is_in_range(self, rows: Batch) -> bool:
        try:
            computed = self._indices(rows)
        except InputError:
            # An earlier lookup refused them.
            return False
        for lookup in self.lookups:
            indices = computed[lookup.inputs[1]]
            if not ((indices >= 0) & (indices < lookup.table_size)).all():
                return False
        return True

    def takes(self, columns: Array, value: float) -> bool:
        return self.is_in_range(self._with_value(columns, value))

    def hashes(self, columns: Array) -> bool:
        """Returns whether the model tells apart the largest whole numbers that a float32 holds."""
        one = self._indices(self._with_value(columns, MAX_FLOAT_ID - 1))
        other = self._indices(self._with_value(columns, MAX_FLOAT_ID - 2))
        return any((one[indices] != other[indices]).any() for indices in one)

    def bound(
        self, columns: Array, good: float, limit: float, guess: float, *, whole: bool
    ) -> float:
        """Returns the value nearest to `limit` that is taken, given one that is."""
        takes = partial(self.takes, columns)
        nearer = _within_int32(limit)
        if min(good, limit) < nearer < max(good, limit) and not takes(nearer):
            limit = nearer
        past_guess = guess + math.copysign(1, limit - good)
        is_likely = whole and guess != limit and not takes(limit)
        if is_likely and takes(guess) and not takes(past_guess):
            return guess
        return float(furthest(takes, good, limit, whole=whole))

    def _indices(self, rows: Batch) -> dict[Value, Array]:
        return self._program.run(rows, {lookup.inputs[1] for lookup in self.lookups}, {})

    def _with_value(self, columns: Array, value: float) -> Batch:
        name = self._spec.name
        changed = np.where(columns, value, self.rows.arrays[name]).astype(self._spec.dtype)
        return Batch(self.rows.arrays | {name: changed})


def _within_int32(limit: float) -> float:
    """Beyond that range, a model that casts its ids to int32 wraps some back into its table."""
    int32 = np.iinfo(np.int32)
    return float(min(max(limit, int32.min), int32.max))


def _whole_input(lookup: Value) -> str | None:
    """Returns the input that a lookup's indices are, if they are only a reshape or cast of one."""
    value = lookup.inputs[1]
    while value.op in LAYOUT_OPS | {Op.CAST}:
        value = value.inputs[0]
    return value.key if value.op is Op.INPUT else None
