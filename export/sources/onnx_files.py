"""Reads a user's ONNX file, and finds how it takes the data."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.runtime.devices import Device
from ...core.arrays import fit_rows
from ...core.batch import Batch
from ...core.errors import InputError, first_line, listed
from ...core.input_spec import VARIABLE, DType, InputSpec
from ...core.locations import Locator
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.tensor import TensorEncoding
from ...inputs.readers.dataset import Parameters
from ..trace.onnx_edits import OPSET, normalise, with_explicit_squeezes
from ..trace.onnx_program import OnnxProgram
from .data import OTHER_IMAGE_SHAPE, DataSource, SourceRows, as_inputs
from .keras_traces import refuse_traced_length

QUANTISED = ("Quant", "QLinear", "Integer", "Dequant")
LOW_PRECISION = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16}
INPUT_TYPES: dict[ir.DataType | None, DType] = {
    ir.DataType.from_numpy(np.dtype(name)): name for name in get_args(DType)
}


class OnnxFile:
    """An ONNX file that has only standard operators, and inputs of the types that a bundle takes.

    `input_names` are what the data calls its inputs, if not as the graph does.
    """

    def __init__(self, path: Path, input_names: tuple[str, ...] = ()) -> None:
        self.path = path
        try:
            proto = self.as_stored()
            onnx.checker.check_model(proto)
        except Exception as error:
            # From the file system, protobuf or the checker.
            cause = first_line(error)
            raise InputError(f"{path} cannot be read as an ONNX model: {cause}") from None
        self._model = ir.from_proto(proto)
        passes.InlinePass()(self._model)
        passes.RemoveInitializersFromInputsPass()(self._model)
        self._inputs = list(self._model.graph.inputs)
        self._shapes = [_fixed_sizes(value) for value in self._inputs]
        self.input_names = input_names or tuple(str(value.name) for value in self._inputs)

        if not self._inputs:
            raise InputError(f"{path} has no input")
        for value in self._inputs:
            if value.dtype not in INPUT_TYPES:
                raise InputError(
                    f"{path} takes {value.dtype} values for {value.name}; an input must be "
                    "float32, a signed integer or a boolean"
                )
        for node in self._model.graph.all_nodes():
            if node.domain:
                raise InputError(
                    f"{path} uses {node.domain}.{node.op_type}, which is not a standard operator; "
                    "if onnxruntime optimised the file, export the one from before that"
                )

    def as_stored(self) -> onnx.ModelProto:
        return onnx.load(self.path, format="protobuf")

    @property
    def fixed_batch(self) -> int | None:
        return self._shapes[0][0] if self._shapes[0] else None

    def refuse_low_precision(self) -> None:
        for node in self._model.graph.all_nodes():
            types: set[int | None] = {value.dtype for value in node.inputs if value}
            if node.op_type == "Cast":
                types.add(node.attributes.get_int("to"))
            if types & LOW_PRECISION or any(word in node.op_type for word in QUANTISED):
                raise InputError(
                    f"{self.path} computes in low precision at {node.op_type} ({node.name}), which "
                    "is not supported; export the model in float32. The answers then lose that "
                    "rounding"
                )

    def refuse_fixed_axis(self, axis: SequenceAxis, rows: Batch) -> None:
        shapes = dict(zip(rows.arrays, self._shapes, strict=True))
        for name, at in axis.members:
            if shapes[name][at]:
                raise InputError(
                    f"{self.path} fixes axis {at} of {name} at {shapes[name][at]}, so it cannot be "
                    "variable; export the file with that axis dynamic, or export from the module"
                )

    def fit_data(self, data: DataSource) -> tuple[SourceRows, Batch, onnx.ModelProto]:
        """Returns the data's first reading that runs, its rows as they are taken, and the graph."""
        refuse_traced_length(self.path, self._model)
        failures = []
        for read in data.readings(Parameters(self.input_names)):
            try:
                rows = self.fit_rows(as_inputs(read.arrays), "the data")
                graph = self.runnable_graph(rows)
            except InputError as error:
                failures.append(error)
                continue
            question = read.encoding.order_question()
            is_settled = data.options.shape or data.images
            if question and read.are_image_files and rows.array.ndim < 4 and not is_settled:
                raise InputError(
                    f"{self.path} takes an image as one vector, and nothing tells in which order; "
                    f"{question}"
                )
            return read, rows, graph
        if read.are_image_files:
            raise InputError(f"{failures[0]}. {OTHER_IMAGE_SHAPE}")
        raise failures[0]

    def in_input_order(self, rows: Batch, parameters: Mapping[str, str]) -> Batch:
        """Orders a source's rows as the file's inputs, if it has the source's names for them."""
        if len(rows.arrays) != len(self._inputs):
            own = listed(self.input_names, 20)
            theirs = listed(list(parameters.values()), 20)
            raise InputError(f"{self.path} takes {own}, and its source {theirs}")
        names = {parameter: name for name, parameter in parameters.items()}
        if names.keys() != set(self.input_names):
            return rows
        return Batch({names[own]: rows.arrays[names[own]] for own in self.input_names})

    def fit_rows(self, rows: Batch, where: str) -> Batch:
        """Returns the rows in the types of the file's inputs, and with the sizes that it fixes."""
        arrays = {}
        for name, value, shape in zip(rows.arrays, self._inputs, self._shapes, strict=True):
            named = f"{where}: {name}" if len(self._inputs) > 1 else where
            array = _reshaped(rows.arrays[name], shape[1:], named)
            dtype = INPUT_TYPES[value.dtype]
            spec = InputSpec(str(value.name), array.shape[1:], TensorEncoding(), dtype=dtype)
            arrays[name] = spec.encode(array, Locator(named)).rows
        return Batch(arrays)

    def runnable_graph(self, rows: Batch) -> onnx.ModelProto:
        """Returns the normalised graph, which has run on these rows at two batch sizes.

        Its inputs have the rows' names. Their axes are free, so that other lengths can be tried.
        """
        model = ir.from_proto(ir.to_proto(self._model))
        shapes = {name: (VARIABLE,) * (array.ndim - 1) for name, array in rows.arrays.items()}
        graph = self._at_bundle_opset(normalise(model, shapes))
        try:
            graph = with_explicit_squeezes(graph, rows.repeated(3))
            for size in (3, 1):
                OnnxProgram(graph, Device(None)).outputs(rows.repeated(size))
        except Exception as error:
            # onnxruntime's errors share no narrower base.
            if self.fixed_batch:
                raise InputError(
                    f"{self.path} runs only at a batch size of {self.fixed_batch}; export it with "
                    "a dynamic batch axis, which must be the first"
                ) from None
            raise InputError(
                f"{self.path} cannot run on rows of {rows.describe_shapes()} values: "
                f"{first_line(error)}"
            ) from None
        return graph

    def _at_bundle_opset(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        opset = self._model.opset_imports[""]
        if opset == OPSET:
            return proto
        try:
            return onnx.version_converter.convert_version(proto, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            if opset > OPSET:
                # The engine checks each node's device in any case.
                return proto
            raise InputError(
                f"{self.path} cannot be converted from opset {opset} to {OPSET}: "
                f"{first_line(error)}"
            ) from None


def with_output(graph: onnx.ModelProto, output: str) -> onnx.ModelProto:
    """Returns the graph with only one of its outputs."""
    model = ir.from_proto(graph)
    kept = next(value for value in model.graph.outputs if value.name == output)
    model.graph.outputs.clear()
    model.graph.outputs.append(kept)
    passes.RemoveUnusedNodesPass()(model)
    return ir.to_proto(model)


def _fixed_sizes(value: ir.Value) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in value.shape or ()]


def _reshaped(rows: Array, sizes: list[int | None], where: str) -> Array:
    """Gives rows the sizes of a file's input, in which None is one that it leaves open."""
    known = tuple(size for size in sizes if size)
    open_axes = len(sizes) - len(known)
    added_axes = len(sizes) + 1 - rows.ndim
    if open_axes == 0 and (sizes or rows[0].size == 1):
        return fit_rows(rows, known, where)
    if open_axes == 1 and added_axes and rows[0].size % math.prod(known) == 0:
        return rows.reshape(len(rows), *(size or -1 for size in sizes))
    return rows.reshape(len(rows), *[1] * added_axes, *rows.shape[1:])
