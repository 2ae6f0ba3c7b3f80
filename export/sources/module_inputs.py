"""Finds how to call a user's module on the data: which arrays it takes, in which types and shapes."""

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
from ...inputs.encodings.image import ImageEncoding
from ...inputs.encodings.table import TableEncoding
from ...inputs.encodings.text import TextEncoding
from ...inputs.readers.dataset import MissingArray, Parameters
from ...inputs.readers.image_files import ImageFiles
from ..signature.ids import MAX_FLOAT_ID
from ..trace.dataflow import Op, Trace
from ..trace.forward import Call
from ..trace.head import check_output_shape
from ..trace.scores import choose_output
from ..trace.torch_program import TorchProgram
from ..trace.user_code import UserCodeError
from .data import OTHER_IMAGE_SHAPE, DataSource, SourceRows, as_inputs

MAX_ATTEMPTS = 64
ROUNDED_ROWS = 8
BATCH_OBJECT = (
    "If its forward takes a batch object or a dict, which is not supported, wrap it in a module whose forward takes "
    "each tensor as a parameter"
)


def fit_module(
    module: nn.Module, data: DataSource, output: str | None
) -> tuple[TorchProgram, Batch, SourceRows, list[str]]:
    """Returns the module in float32, the rows as it takes them and as they were read, and any warnings."""
    parameters = _parameters(module)
    failures: list[InputError] = []
    try:
        for read in data.readings(parameters):
            program = TorchProgram(module, torch.float32, Call(tuple(read.arrays)))
            for rows in map(
                as_inputs, islice(_conversions(read.arrays, read.encoding), MAX_ATTEMPTS)
            ):
                try:
                    warnings = _choose_output(program, rows, output)
                    _check_ids_are_not_rounded(module, program, rows, as_inputs(read.arrays))
                except InputError as error:
                    failures.append(error)
                else:
                    return program, rows, read, warnings
    except MissingArray as error:
        raise InputError(
            f"{error}. {BATCH_OBJECT}" if len(parameters.required) == 1 else error
        ) from None
    raise _most_telling(failures, read)


def _choose_output(program: TorchProgram, rows: Batch, output: str | None) -> list[str]:
    """Makes the program give only its class scores, and returns any warnings."""
    trial = rows.repeated(max(2, len(rows.arrays)))
    program.call = replace(program.call, output=None)
    trace = program.trace(trial)
    chosen, warnings = choose_output(trace, len(trial), output)
    program.call = replace(program.call, output=chosen)
    check_output_shape(trace if len(trace.outputs) == 1 else program.trace(trial), len(trial))
    return warnings


def _check_ids_are_not_rounded(
    module: nn.Module, program: TorchProgram, rows: Batch, as_read: Batch
) -> None:
    """Refuses float32 for whole numbers that it rounds, if the model makes them integers and tells them apart."""
    for name, rounded in rows.arrays.items():
        given = as_read.arrays[name].reshape(rounded.shape)
        if rounded.dtype != np.float32 or np.abs(rounded).max() < MAX_FLOAT_ID:
            continue
        is_changed = (given % 1 == 0) & (given.astype(np.float64) != rounded)
        changed_rows = np.flatnonzero(is_changed.reshape(len(rows), -1).any(1))
        if not len(changed_rows) or not _becomes_integers(program.trace(rows.repeated(2)), name):
            continue
        exact = TorchProgram(module, torch.float64, program.call)
        sample = np.resize(changed_rows, ROUNDED_ROWS)
        unrounded = Batch(
            rows.arrays | {name: np.where(is_changed, given, rounded).astype(np.float64)}
        )
        if not np.allclose(
            exact.scores(rows[sample]), exact.scores(unrounded[sample]), rtol=1e-3, atol=1e-3
        ):
            raise InputError(
                f"the data has the id {given[is_changed][0]:.0f}, which float32 would round, and the model's answer "
                "would change; give the model its ids as an input of their own, from an .npz file of integers"
            )


def _becomes_integers(trace: Trace, name: str) -> bool:
    casts = [value for value in trace.values if value.op is Op.CAST and not value.is_float]
    return name in trace.inputs and any(map(trace.inputs[name].feeds, casts))


def _parameters(module: nn.Module) -> Parameters:
    declared = inspect.signature(module.forward).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = (
        tuple(p.name for p in named if p.default is p.empty)
        or tuple(p.name for p in named[:1])
        or ("x",)
    )
    return Parameters(required, tuple(p.name for p in named if p.name not in required))


def _conversions(arrays: dict[str, Array], encoding: Encoding) -> Iterator[dict[str, Array]]:
    """Yields the rows in each form that the module may take, the least changed first.

    A lone array may also be flat, or one-channel images.
    """
    choices = [list(enumerate(_dtypes(array, encoding))) for array in arrays.values()]
    for chosen in sorted(product(*choices), key=lambda each: sum(rank for rank, _ in each)):
        typed = {
            name: arrays[name].astype(dtype)
            for name, (_, dtype) in zip(arrays, chosen, strict=True)
        }
        yield typed
        for name, rows in typed.items() if len(typed) == 1 else ():
            yield from (
                {name: other}
                for other in (rows.reshape(len(rows), -1), rows[:, None])
                if other.ndim != rows.ndim
            )


def _dtypes(array: Array, encoding: Encoding) -> list[str]:
    """Integers and booleans keep their type if the module takes it. Pixels are floats, since images are resized."""
    if array.dtype.kind == "f":  # As a CSV file's ids are.
        are_ids = not (array % 1).any() and np.abs(array).max() <= MAX_EXACT_FLOAT64
        return ["float32", "int64"] if are_ids else ["float32"]
    own = [array.dtype.name] if array.dtype.name in get_args(DType) else []
    pixels = ["float32"] if isinstance(encoding, ImageEncoding) else []
    binary = ["bool"] if np.isin(array, (0, 1)).all() else []
    return list(
        dict.fromkeys([*pixels, *own, *["int64"] * (array.dtype != bool), "float32", *binary])
    )


def _most_telling(failures: list[InputError], read: SourceRows) -> InputError:
    """Prefers a refusal of a model that ran, and then an error that is not about a type that was only tried."""
    failure = min(
        failures, key=lambda error: (isinstance(error, UserCodeError), "type" in str(error).lower())
    )
    if not isinstance(failure, UserCodeError):
        return failure
    if isinstance(failure.__cause__, AttributeError | IndexError) and "ensor" in str(
        failure.__cause__
    ):
        return InputError(f"{failure}. {BATCH_OBJECT}")
    if isinstance(read.examples.records, ImageFiles):
        return InputError(f"{failure}. {OTHER_IMAGE_SHAPE}")
    if isinstance(read.encoding, TableEncoding):
        return InputError(
            f"{failure}. If the table has a label or an id, leave it out with --drop COLUMN"
        )
    if isinstance(read.encoding, TextEncoding):
        return InputError(
            f"{failure}. Is it this model's tokenizer? If the model takes only one length, have the tokenizer pad to "
            "it, or give --data an .npz file of ids"
        )
    return failure
