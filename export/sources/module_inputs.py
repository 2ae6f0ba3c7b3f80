"""Finds how to call a user's module on the data: with which arrays, in which types and shapes."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import get_args

import numpy as np
import torch
from torch import nn

from ...core.batch import Batch
from ...core.errors import InputError
from ...core.input_spec import MAX_EXACT_FLOAT64, DType
from ...core.types import Array
from ...inputs.encodings import Encoding
from ...inputs.readers.dataset import MissingArray, Parameters
from ..trace.dataflow import Op, Trace
from ..trace.forward import Call
from ..trace.score_shapes import check_output_shape, is_classifier_shape
from ..trace.scores import UnclearOutput, choose_output
from ..trace.torch_program import TorchProgram
from ..trace.user_code import UserCodeError
from .data import OTHER_IMAGE_SHAPE, DataSource, SourceRows, as_inputs, trial_rows

MAX_ATTEMPTS = 64
MAX_FLOAT_ID = 2**24
"""Above it, float32 skips whole numbers."""
ROUNDED_ROWS = 8
RESHAPED_TAGGER = (
    "the model runs only if the rows are reshaped to {} values, and then gives no classifier's "
    "scores; if it is a tagger, give --data rows of the shape that it was trained on"
)
BATCH_OBJECT = (
    "If its forward takes a batch object or a dict, which is not supported, wrap it in a module "
    "whose forward takes each tensor as a parameter"
)


def fit_module(
    module: nn.Module, data: DataSource, output: str | None
) -> tuple[TorchProgram, Batch, SourceRows, list[str]]:
    """Returns the module in float32, the rows as it takes them and as read, and any warnings."""
    parameters = _parameters(module)
    failures: list[InputError] = []
    try:
        for read in data.readings(parameters):
            program = TorchProgram(module, torch.float32, Call(tuple(read.arrays)))
            for arrays in islice(_conversions(read.arrays, read.encoding), MAX_ATTEMPTS):
                rows = as_inputs(arrays)
                try:
                    warnings = _choose_output(program, rows, output)
                    _check_ids_are_not_rounded(module, program, rows, as_inputs(read.arrays))
                except UnclearOutput:
                    raise
                except InputError as error:
                    failures.append(error)
                    continue
                if _is_as_read_or_classified(program, rows, read):
                    return program, rows, read, warnings
                failures.append(InputError(RESHAPED_TAGGER.format(rows.describe_shapes())))
    except MissingArray as error:
        if len(parameters.required) > 1:
            raise
        raise InputError(f"{error}. {BATCH_OBJECT}") from None
    raise _most_telling(failures, read)


def _is_as_read_or_classified(program: TorchProgram, rows: Batch, read: SourceRows) -> bool:
    """Rows with an axis added or removed may give a tagger's shape by chance."""
    if rows.shapes == Batch(read.arrays).shapes:
        return True
    trial = trial_rows(rows)
    return is_classifier_shape(program.scores(trial).shape, len(trial))


def _parameters(module: nn.Module) -> Parameters:
    declared = inspect.signature(module.forward).parameters.values()
    named = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    names = [each.name for each in named]
    required = [each.name for each in named if each.default is each.empty] or names[:1] or ["x"]
    return Parameters(tuple(required), tuple(name for name in names if name not in required))


def _conversions(arrays: dict[str, Array], encoding: Encoding) -> Iterator[dict[str, Array]]:
    """Yields the rows in each form that the module may take, the least changed first.

    A lone array may also be flat, or one-channel images.
    """
    dtypes = {name: _dtypes(array, encoding) for name, array in arrays.items()}
    for ranks in sorted(product(*(range(len(own)) for own in dtypes.values())), key=sum):
        chosen = zip(arrays, ranks, strict=True)
        typed = {name: arrays[name].astype(dtypes[name][rank]) for name, rank in chosen}
        yield typed
        if len(typed) == 1:
            [(name, rows)] = typed.items()
            if rows.ndim != 2:
                yield {name: rows.reshape(len(rows), -1)}
            yield {name: rows[:, None]}


def _dtypes(array: Array, encoding: Encoding) -> list[str]:
    """Returns the types to try. Integers and booleans keep their own if the module takes it."""
    if array.dtype.kind == "f":
        # A CSV file's ids are read as floats.
        are_ids = not (array % 1).any() and np.abs(array).max() <= MAX_EXACT_FLOAT64
        return ["float32", "int64"] if are_ids else ["float32"]
    dtypes = []
    if encoding.has_pixels:
        # A resized image's pixels have fractions.
        dtypes.append("float32")
    if array.dtype.name in get_args(DType):
        dtypes.append(array.dtype.name)
    if array.dtype != bool:
        dtypes.append("int64")
    dtypes.append("float32")
    if np.isin(array, (0, 1)).all():
        dtypes.append("bool")
    return list(dict.fromkeys(dtypes))


def _choose_output(program: TorchProgram, rows: Batch, output: str | None) -> list[str]:
    """Makes the program give only its class scores, and returns any warnings."""
    trial = trial_rows(rows)
    program.call = replace(program.call, output=None)
    trace = program.trace(trial)
    chosen, warnings = choose_output(trace, len(trial), output)
    program.call = replace(program.call, output=chosen)
    if len(trace.outputs) > 1:
        trace = program.trace(trial)
    check_output_shape(trace, len(trial))
    return warnings


def _check_ids_are_not_rounded(
    module: nn.Module, program: TorchProgram, rows: Batch, as_read: Batch
) -> None:
    """Refuses float32 for whole numbers that it rounds, if the model tells them apart as ids."""
    for name, rounded in rows.arrays.items():
        if rounded.dtype != np.float32 or np.abs(rounded).max() < MAX_FLOAT_ID:
            continue
        given = as_read.arrays[name].reshape(rounded.shape)
        is_changed = (given % 1 == 0) & (given.astype(np.float64) != rounded)
        changed_rows = np.flatnonzero(is_changed.reshape(len(rows), -1).any(1))
        if not len(changed_rows) or not _becomes_integers(program.trace(rows.repeated(2)), name):
            continue
        exact = TorchProgram(module, torch.float64, program.call)
        sample = np.resize(changed_rows, ROUNDED_ROWS)
        unrounded = np.where(is_changed, given, rounded).astype(np.float64)
        served = exact.scores(rows[sample])
        own = exact.scores(Batch(rows.arrays | {name: unrounded})[sample])
        if not np.allclose(served, own, rtol=1e-3, atol=1e-3):
            raise InputError(
                f"the data has the id {given[is_changed][0]:.0f}, which float32 would round, and "
                "the model's answer would change; give the model its ids as an input of their own, "
                "from an .npz file of integers"
            )


def _becomes_integers(trace: Trace, name: str) -> bool:
    casts = [value for value in trace.values if value.op is Op.CAST and not value.is_float]
    return name in trace.inputs and any(map(trace.inputs[name].feeds, casts))


def _most_telling(failures: list[InputError], read: SourceRows) -> InputError:
    """Returns a refusal of a model that ran, or else an error that is not about a tried type."""
    refusals = [error for error in failures if not isinstance(error, UserCodeError)]
    failure = min(refusals or failures, key=lambda error: "type" in str(error).lower())
    if refusals:
        return failure
    cause = failure.__cause__
    if isinstance(cause, AttributeError | IndexError) and "ensor" in str(cause):
        hint = BATCH_OBJECT
    elif read.are_image_files:
        hint = OTHER_IMAGE_SHAPE
    else:
        hint = read.encoding.misfit_hint
    return InputError(f"{failure}. {hint}") if hint else failure
