"""Finds whether a model takes a text's characters in one run, or word by word."""

from dataclasses import replace

from torch import nn

from ...core.batch import Batch
from ...core.errors import InputError, first_line, quoted
from ...core.input_spec import VARIABLE
from ...inputs.readers.dataset import TextRecords
from ..trace.torch_program import TorchProgram
from .data import DataSource, SourceRows, trial_rows
from .module_inputs import fit_module
from .onnx_files import OnnxFile
from .tokenizer_files import TokenizerFiles

Fitted = tuple[TorchProgram, Batch, SourceRows, list[str]]
IN_ONE_RUN = "[rows, characters]"
BY_WORD = "[rows, words, characters]"


def with_declared_shapes(data: DataSource, file: OnnxFile) -> DataSource:
    """Gives the tokenizers the shapes that an ONNX file declares for its inputs."""
    files = data.tokenizing
    if not isinstance(files, TokenizerFiles):
        return data
    shapes = {}
    for value in file.as_stored().graph.input:
        sizes = [size.dim_value or VARIABLE for size in value.type.tensor_type.shape.dim]
        if sizes and value.name in file.input_names:
            shapes[value.name] = tuple(sizes[1:])
    return replace(data, tokenizing=files.with_shapes(shapes))


def fit_module_to_data(module: nn.Module, data: DataSource, output: str | None) -> Fitted:
    """Does as `fit_module`. If every tokenizer is of characters, it tries them in both ways."""
    files = data.tokenizing
    if not (isinstance(files, TokenizerFiles) and files.are_of_characters):
        return fit_module(module, data, output)

    readings = {IN_ONE_RUN: files, BY_WORD: replace(files, all_spell=True)}
    fitted = {}
    failures = {}
    for form, tokenizing in readings.items():
        try:
            fitted[form] = _fit_as_read(module, replace(data, tokenizing=tokenizing), output)
        except InputError as error:
            failures[form] = error
    if len(fitted) == 2:
        _check_is_unambiguous(fitted[IN_ONE_RUN], fitted[BY_WORD])
    if fitted:
        return next(iter(fitted.values()))
    if str(failures[IN_ONE_RUN]) == str(failures[BY_WORD]):
        raise failures[IN_ONE_RUN]
    causes = "".join(f"\n  As {form}: {first_line(error)}" for form, error in failures.items())
    raise InputError(f"the model does not take the texts' characters in either form.{causes}")


def _fit_as_read(module: nn.Module, data: DataSource, output: str | None) -> Fitted:
    """Refuses a model that runs only once an axis is added to its rows, or taken away."""
    fitted = fit_module(module, data, output)
    _, rows, read, _ = fitted
    is_texts = isinstance(read.examples.records, TextRecords)
    if is_texts and rows.shapes != Batch(read.arrays).shapes:
        raise InputError(f"it takes rows of {rows.describe_shapes()} values")
    return fitted


def _check_is_unambiguous(in_one_run: Fitted, by_word: Fitted) -> None:
    """Refuses a model that also scores a text, or each of its words, when it is given words."""
    program, rows, read, _ = by_word
    # An .npz file or a flag may have given both the same rows.
    if rows.shapes == in_one_run[1].shapes:
        return
    trial = trial_rows(rows)
    shape = program.scores(trial).shape
    words = trial.shapes[0][1]
    if len(shape) == 3 and shape[1] not in (1, words):
        return
    name = next(iter(read.arrays))
    raise InputError(
        f"the model runs with {quoted(name)} both as {IN_ONE_RUN} and as {BY_WORD}, and nothing "
        "tells which it was trained on; give --data an .npz file of its rows in training, or for "
        f"words that were padded to the longest, pass --variable {name}:2"
    )
