"""Finds how to call a user's module on the data: which arrays it takes, in which types and shapes."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import get_args

import numpy as np
import torch
from torch import nn

from ..core.batch import Batch
from ..core.errors import InputError
from ..core.input_spec import DType
from ..core.types import Array
from ..inputs.encodings import Encoding
from ..inputs.encodings.image import ImageEncoding
from ..inputs.encodings.table import TableEncoding
from ..inputs.encodings.text import TextEncoding
from ..inputs.readers.dataset import MissingArray, Parameters
from .data import DataSource, SourceRows, as_inputs
from .gates.head import find_head
from .gates.scores import choose_output
from .signature.ids import MAX_FLOAT_ID
from .trace.forward import Call
from .trace.torch_program import TorchProgram
from .trace.user_code import UserCodeError

MAX_ATTEMPTS = 64
BATCH_OBJECT = (
    "If its forward takes a batch object or a dict, which is not supported, wrap it in a module whose forward takes "
    "each tensor as a parameter"
)


def fit_module(
    module: nn.Module, data: DataSource, output: str | None
) -> tuple[TorchProgram, Batch, SourceRows, list[str]]:
    """Returns the module in float32, the rows as it takes them and as they were read, and any warnings."""
    parameters = _parameters(module)
    try:
        arrays, encoding, *_ = read = data.rows(parameters)
    except MissingArray as error:
        raise InputError(f"{error}. {BATCH_OBJECT}" if len(parameters.required) == 1 else error) from None
    program, failures = TorchProgram(module, torch.float32, Call(tuple(arrays))), []
    for rows in map(as_inputs, islice(_conversions(arrays, encoding), MAX_ATTEMPTS)):
        trial, program.call = rows.repeated(max(2, len(arrays))), replace(program.call, output=None)
        try:
            chosen, warnings = choose_output(trace := program.trace(trial), len(trial), output)
            program.call = replace(program.call, output=chosen)
            find_head(trace if len(trace.outputs) == 1 else program.trace(trial), len(trial))
        except InputError as error:
            failures.append(error)
        else:
            return program, rows, read, warnings
    raise _most_telling(failures, encoding)


def _parameters(module: nn.Module) -> Parameters:
    declared = inspect.signature(module.forward).parameters.values()
    named = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = tuple(p.name for p in named if p.default is p.empty) or tuple(p.name for p in named[:1]) or ("x",)
    return Parameters(required, tuple(p.name for p in named if p.name not in required))


def _conversions(arrays: dict[str, Array], encoding: Encoding) -> Iterator[dict[str, Array]]:
    """Yields the rows in each form that the module may take, the least changed first.

    A lone array may also be flat, or one-channel images.
    """
    choices = [list(enumerate(_dtypes(array, encoding))) for array in arrays.values()]
    for chosen in sorted(product(*choices), key=lambda each: sum(rank for rank, _ in each)):
        typed = {name: arrays[name].astype(dtype) for name, (_, dtype) in zip(arrays, chosen, strict=True)}
        yield typed
        for name, rows in typed.items() if len(typed) == 1 else ():
            yield from (
                {name: other} for other in (rows.reshape(len(rows), -1), rows[:, None]) if other.ndim != rows.ndim
            )


def _dtypes(array: Array, encoding: Encoding) -> list[str]:
    """Integers and booleans keep their type if the module takes it. Pixels are floats, since images are resized."""
    if array.dtype.kind == "f":  # As a CSV file's ids are.
        are_ids = not (array % 1).any() and np.abs(array).max() < MAX_FLOAT_ID
        return ["float32", "int64"] if are_ids else ["float32"]
    own = [array.dtype.name] if array.dtype.name in get_args(DType) else []
    pixels = ["float32"] if isinstance(encoding, ImageEncoding) else []
    binary = ["bool"] if np.isin(array, (0, 1)).all() else []
    return list(dict.fromkeys([*pixels, *own, *["int64"] * (array.dtype != bool), "float32", *binary]))


def _most_telling(failures: list[InputError], encoding: Encoding) -> InputError:
    """Prefers a refusal of a model that ran, and then an error that is not about a type that was only tried."""
    failure = min(failures, key=lambda error: (isinstance(error, UserCodeError), "type" in str(error).lower()))
    if isinstance(failure.__cause__, AttributeError | IndexError) and "ensor" in str(failure.__cause__):
        return InputError(f"{failure}. {BATCH_OBJECT}")
    if isinstance(encoding, TableEncoding):
        return InputError(f"{failure}. If the table has a label or an id, leave it out with --drop COLUMN")
    if isinstance(encoding, TextEncoding) and isinstance(failure, UserCodeError):
        return InputError(
            f"{failure}. Is it this model's tokenizer? If the model takes only one length, have the tokenizer pad to "
            "it, or give --data an .npz file of ids"
        )
    return failure
