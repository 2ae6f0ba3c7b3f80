"""Converts a module or an ONNX file to the one form of graph that the rest of the export expects.

That form has one float32 input with a free batch size, standard operators, its weights inside it,
and no metadata, which is where exporters leave stack traces and local paths.
"""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxscript.optimizer
import onnxscript.rewriter
import torch
from onnx_ir.passes import common as passes
from onnxscript.rewriter.rules.common import materialize_reshape_shape_rule
from torch import nn

from ..core.arrays import fit_rows
from ..core.errors import InputError, first_line
from ..core.signature import INPUT
from ..core.types import Array, Shape

OPSET = 20  # From 22, the CUDA provider leaves MaxPool and Elu to the CPU.
BATCH = "batch"
QUANTISED = ("Quant", "QLinear", "Integer", "Dequant")
LOW_PRECISION = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def convert_module(module: nn.Module, shape: Shape) -> onnx.ModelProto:
    try:
        with _silence_exporter():
            program = torch.onnx.export(
                module,
                (torch.zeros(2, *shape),),  # With one row, the batch size would be taken for a constant.
                input_names=[INPUT],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=OPSET,
                optimize=False,  # Its full set of rewrites takes time in the square of the depth.
                verbose=False,
            )
            assert program is not None
            onnxscript.optimizer.fold_constants(program.model, onnx_shape_inference=True)
            # A reshape to (batch, -1) then needs no arithmetic on shapes, which a GPU would leave to the CPU.
            onnxscript.rewriter.rewrite(program.model, [materialize_reshape_shape_rule])
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"PyTorch cannot export the model: {first_line(error.__cause__ or error)}") from error
    if isinstance(_input_shape(program.model)[0], int):
        raise InputError("the model's forward fixes the batch size; use -1 or x.size(0) where it reshapes")
    return _normalise(program.model, shape)


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hides the exporter's output: its own deprecations, warnings about unneeded packages, and failed graphs."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


class OnnxFile:
    """A user's ONNX file, checked to have one float32 input and only standard operators."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            proto = onnx.load(path, format="protobuf")
            onnx.checker.check_model(proto)
        except Exception as error:  # From the file system, protobuf or the checker.
            raise InputError(f"{path} cannot be read as an ONNX model: {first_line(error)}") from None
        self._model = ir.from_proto(proto)
        ir.passes.Sequential(passes.InlinePass(), passes.RemoveInitializersFromInputsPass())(self._model)
        inputs = self._model.graph.inputs
        if len(inputs) != 1:
            names = ", ".join(str(value.name) for value in inputs)
            raise InputError(f"{path} has {len(inputs)} inputs ({names}); several inputs are not supported")
        if (dtype := inputs[0].dtype) != ir.DataType.FLOAT:
            kind = "token ids are" if dtype and dtype.is_integer() else "other precisions are"
            raise InputError(f"{path} takes {dtype} values, and {kind} not supported; the input must be float32")
        for node in self._model.graph.all_nodes():
            if node.domain:
                raise InputError(
                    f"{path} uses {node.domain}.{node.op_type}, which is not a standard operator; if onnxruntime "
                    "optimised the file, save it at the level ORT_ENABLE_BASIC"
                )
        self._shape = _input_shape(self._model)

    @property
    def fixed_batch(self) -> int | None:
        return self._shape[0] if self._shape and isinstance(self._shape[0], int) else None

    def refuse_low_precision(self) -> None:
        for node in self._model.graph.all_nodes():
            types: list[int | None] = [value.dtype for value in node.inputs if value]
            types += [node.attributes.get_int("to")] if node.op_type == "Cast" else []
            if any(word in node.op_type for word in QUANTISED) or any(t in LOW_PRECISION for t in types):
                raise InputError(
                    f"{self.path} computes in low precision at {node.op_type} ({node.name}), which is not "
                    "supported; export the model in float32"
                )

    def reshape_rows(self, rows: Array, where: str) -> Array:
        """Returns the rows in the file's input shape. Sizes that the file leaves open come from the data."""
        sizes = [size if isinstance(size, int) else None for size in self._shape[1:]]
        known = [size for size in sizes if size]
        if len(known) == len(sizes) > 0:
            return fit_rows(rows, tuple(known), where)
        if len(known) == len(sizes) - 1 != rows.ndim - 2 and rows[0].size % math.prod(known) == 0:
            return rows.reshape(len(rows), *(size or -1 for size in sizes))
        return rows.reshape(len(rows), *[1] * (len(sizes) + 1 - rows.ndim), *rows.shape[1:])

    def graph(self, shape: Shape) -> onnx.ModelProto:
        """Returns the normalised graph for rows of `shape`, converted to the bundle's opset."""
        proto = _normalise(self._model, shape)
        opset = self._model.opset_imports[""]
        try:
            return proto if opset == OPSET else onnx.version_converter.convert_version(proto, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            if opset > OPSET:  # The engine checks each node's device in any case.
                return proto
            raise InputError(
                f"{self.path} cannot be converted from opset {opset} to {OPSET}: {first_line(error)}"
            ) from None


def _input_shape(model: ir.Model) -> list[int | ir.SymbolicDim]:
    return list(model.graph.inputs[0].shape or ())


def _normalise(model: ir.Model, shape: Shape) -> onnx.ModelProto:
    """Removes unused nodes, metadata and recorded shapes, and gives the input a free batch size."""
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.ClearMetadataAndDocStringPass(),
        passes.NameFixPass(),
    )(model)
    graph = model.graph
    model.doc_string = None
    model.metadata_props.clear()
    computed = [value for node in graph for value in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *computed):
        value.metadata_props.clear()
    for value in computed:  # These may hold the batch size of the exporter's example.
        value.shape = None
    graph.inputs[0].shape = ir.Shape([BATCH, *shape])
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto
