"""Opens an export's SOURCE and DATA, and checks that the model is of a kind that can be exported."""

import contextlib
import copy
import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.typing import ArrayLike
from torch import nn

from ..core.arrays import as_rows, dimensions
from ..core.errors import InputError
from ..core.signature import Signature
from ..core.types import Array, StrPath
from ..inputs.encodings import Encoding
from ..inputs.encodings.table import TableEncoding
from ..inputs.readers import read_dataset
from ..inputs.readers.dataset import Examples, ReadOptions, array_records
from ..inputs.readers.tables import Table
from ..model.checkpoint import load_checkpoint
from .gates.head import find_head
from .trace.torch_internals import is_packed_weight, unwrap_compiled
from .trace.torch_program import TorchProgram
from .user_modules import build_module, load_weights, sibling_imports, user_code_errors

MAX_ROWS = 256

Data = StrPath | ArrayLike


@dataclass(frozen=True)
class Source:
    module: nn.Module
    rows: Array
    """Real rows, in the shape that the module takes."""
    encoding: Encoding
    labels: tuple[str, ...] | None = None
    warnings: tuple[str, ...] = ()


def is_onnx_file(source: StrPath | nn.Module) -> bool:
    return not isinstance(source, nn.Module) and Path(source).suffix.lower() == ".onnx"


@dataclass(frozen=True)
class DataSource:
    """Where the real rows come from: `--data`, without the columns of `--drop`."""

    data: Data | None
    drop: Sequence[str]

    def read_examples(self, model_encoding: Encoding | None) -> Examples:
        if self.data is None:
            raise InputError("the model needs real rows to be verified with; pass --data")
        if isinstance(self.data, str | os.PathLike):
            drop = (self.drop,) if isinstance(self.drop, str) else tuple(self.drop)
            return read_dataset(self.data, ReadOptions(drop=drop), model_encoding).test_or_all
        if self.drop:
            raise InputError("drop is for a CSV file, which the data is not")
        rows = as_rows(self.data.detach().cpu() if isinstance(self.data, torch.Tensor) else self.data, "data")
        return Examples("the data", array_records(rows))

    def rows(self) -> tuple[Array, Encoding]:
        """Returns a sample of rows, and an encoding learnt from them, for a model that was trained elsewhere."""
        examples = self.read_examples(None)
        records, indices = examples.records, examples.sample(MAX_ROWS)
        encoding = records.learn_as_numbers(indices) if isinstance(records, Table) else records.learn(indices)
        return records.encode(encoding, indices).rows, encoding


@contextlib.contextmanager
def open_source(source: StrPath | nn.Module, weights: StrPath | None, data: DataSource) -> Iterator[Source]:
    """Loads a module, a `file.py:factory` or a checkpoint, with rows to verify it on.

    A user's file can import the modules in its folder until the context exits.
    """
    if isinstance(source, nn.Module):
        yield _prepare_user_module(source, weights, data)
        return
    file, _, factory = str(source).rpartition(":")
    if file.endswith(".py"):
        with sibling_imports(Path(file)):
            no_weights_warning = f"no weights were given, so those that {factory} makes were used"
            yield _prepare_user_module(
                build_module(Path(file), factory), weights, data, () if weights else (no_weights_warning,)
            )
    elif Path(source).suffix == ".py":
        raise InputError(f"name the function or class that builds the model, as in {source}:make_model")
    elif Path(source).suffix in (".pt", ".pth", ".ckpt", ".bin"):
        raise InputError(f"give the code that builds the model as the source: file.py:factory --weights {source}")
    else:
        checkpoint = load_checkpoint(source)
        if weights:
            raise InputError(f"{source} holds its own weights; leave out --weights")
        rows, encoding = checkpoint.rows, checkpoint.encoding
        if data.data is not None:
            examples = data.read_examples(encoding)
            rows = examples.batch(Signature.single(rows.shape[1:], encoding), examples.sample(MAX_ROWS)).array
        yield Source(checkpoint.network, rows, encoding, checkpoint.labels)


def _prepare_user_module(
    module: nn.Module, weights: StrPath | None, data: DataSource, warnings: tuple[str, ...] = ()
) -> Source:
    """Copies a user's module, loads its weights, and checks that it is supported and runs on the data."""
    rows, encoding = data.rows()
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("TorchScript is not supported; pass the module that it was made from")
    if isinstance(module, nn.DataParallel):
        module = module.module
    with user_code_errors("the model cannot be copied"):
        module = copy.deepcopy(unwrap_compiled(module))
    if weights:
        load_weights(module, Path(weights))
    _check_supported(module)
    try:
        return Source(module, _reshape_for_module(module, rows), encoding, warnings=warnings)
    except InputError as error:
        if isinstance(encoding, TableEncoding):
            raise InputError(f"{error}. If the table has a label or an id, leave it out with --drop COLUMN") from None
        raise


def _check_supported(module: nn.Module) -> None:
    parameters = inspect.signature(module.forward).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(needed) > 1:
        raise InputError(
            f"the model takes {len(needed)} inputs ({', '.join(needed)}); several inputs are not supported"
        )
    for name, tensor in module.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.is_quantized or is_packed_weight(name) or (tensor.is_floating_point() and tensor.itemsize < 4):
            raise InputError(f"{name} is {tensor.dtype}; low precision is not supported, so call .float() first")


def _reshape_for_module(module: nn.Module, rows: Array) -> Array:
    """Returns the rows in the first shape that the module accepts: unchanged, flat, or as one-channel images."""
    program, failures = TorchProgram(module, torch.float32), []
    for shape in dict.fromkeys((rows.shape[1:], (rows[0].size,), (1, *rows.shape[1:]))):
        pair = rows[[0, -1]].reshape(2, *shape)
        try:
            with user_code_errors(f"the model cannot run on rows of {dimensions(shape)} values"):
                find_head(program.trace(pair), len(pair))
        except InputError as error:
            failures.append(error)
        else:
            return rows.reshape(len(rows), *shape)
    raise failures[0]
