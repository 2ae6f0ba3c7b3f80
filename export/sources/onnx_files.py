"""Reads a user's ONNX file."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from ...bundle.runtime.devices import Device
from ...core.arrays import dimensions, fit_rows
from ...core.batch import Batch
from ...core.errors import InputError, first_line, listed
from ...core.input_spec import VARIABLE, DType, InputSpec
from ...core.sequences import SequenceAxis
from ...core.types import Array
from ...inputs.encodings.tensor import TensorEncoding
from ..trace.normalising import OPSET, normalise, with_explicit_squeezes
from ..trace.onnx_program import OnnxProgram

QUANTISED = ("Quant", "QLinear", "Integer", "Dequant")
LOW_PRECISION = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
INPUT_TYPES: dict[ir.DataType | None, DType] = {
    ir.DataType.from_numpy(np.dtype(name)): name for name in get_args(DType)
}


class OnnxFile:
    """A user's ONNX file, checked to have only standard operators, and inputs of the types that a bundle takes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            proto = onnx.load(path, format="protobuf")
            onnx.checker.check_model(proto)
        except Exception as error:  # From the file system, protobuf or the checker.
            raise InputError(
                f"{path} cannot be read as an ONNX model: {first_line(error)}"
            ) from None
        self._model = ir.from_proto(proto)
        ir.passes.Sequential(passes.InlinePass(), passes.RemoveInitializersFromInputsPass())(
            self._model
        )
        self._inputs = list(self._model.graph.inputs)
        self.input_names = tuple(str(value.name) for value in self._inputs)
        if not self._inputs:
            raise InputError(f"{path} has no input")
        for value in self._inputs:
            if value.dtype not in INPUT_TYPES:
                raise InputError(
                    f"{path} takes {value.dtype} values for {value.name}; an input must be float32, a signed integer "
                    "or a boolean"
                )
        for node in self._model.graph.all_nodes():
            if node.domain:
                raise InputError(
                    f"{path} uses {node.domain}.{node.op_type}, which is not a standard operator; if onnxruntime "
                    "optimised the file, save it at the level ORT_ENABLE_BASIC"
                )
        self._shapes = [
            [n if isinstance(n, int) else None for n in value.shape or ()] for value in self._inputs
        ]

    def as_stored(self) -> onnx.ModelProto:
        return onnx.load(self.path, format="protobuf")

    @property
    def fixed_batch(self) -> int | None:
        return self._shapes[0][0] if self._shapes[0] else None

    def refuse_low_precision(self) -> None:
        for node in self._model.graph.all_nodes():
            types: list[int | None] = [value.dtype for value in node.inputs if value]
            types += [node.attributes.get_int("to")] if node.op_type == "Cast" else []
            if any(word in node.op_type for word in QUANTISED) or any(
                t in LOW_PRECISION for t in types
            ):
                raise InputError(
                    f"{self.path} computes in low precision at {node.op_type} ({node.name}), which is not "
                    "supported; export the model in float32"
                )

    def refuse_fixed_axis(self, axis: SequenceAxis, rows: Batch) -> None:
        for name, at in axis.members:
            if size := self._shapes[list(rows.arrays).index(name)][at]:
                raise InputError(
                    f"{self.path} fixes axis {at} of {name} at {size}, so it cannot be variable; export the file with "
                    "that axis dynamic, or export from the module"
                )

    def in_input_order(self, rows: Batch, parameters: Mapping[str, str]) -> Batch:
        """Orders a source's rows as the file's inputs are: by name if it has the source's names, or as they come."""
        if len(rows.arrays) != len(self._inputs):
            theirs = listed(list(parameters.values()), 20)
            raise InputError(
                f"{self.path} takes {listed(self.input_names, 20)}, and its source {theirs}"
            )
        names = {parameter: name for name, parameter in parameters.items()}
        order = (
            [names[name] for name in self.input_names]
            if names.keys() == set(self.input_names)
            else rows.arrays
        )
        return Batch({name: rows.arrays[name] for name in order})

    def fit_rows(self, rows: Batch, where: str) -> Batch:
        """Returns the rows in the types and shapes of the file's inputs. Sizes that it leaves open come from them."""
        arrays = {}
        for (name, array), value, shape in zip(
            rows.arrays.items(), self._inputs, self._shapes, strict=True
        ):
            named = f"{where}: {name}" if len(self._inputs) > 1 else where
            array = _reshaped(array, shape[1:], named)
            spec = InputSpec(
                str(value.name), array.shape[1:], TensorEncoding(), dtype=INPUT_TYPES[value.dtype]
            )
            arrays[name] = spec.encode(array, named).rows
        return Batch(arrays)

    def runnable_graph(self, rows: Batch) -> onnx.ModelProto:
        """Returns the normalised graph, having checked that it runs on these rows at two batch sizes.

        Its inputs have the rows' names. Their axes are left free, so that other lengths can be tried.
        """
        model = ir.from_proto(ir.to_proto(self._model))
        graph = self._at_bundle_opset(
            normalise(model, {n: (VARIABLE,) * (a.ndim - 1) for n, a in rows.arrays.items()})
        )
        try:
            graph = with_explicit_squeezes(graph, rows.repeated(3))
            for size in (3, 1):
                OnnxProgram(graph, Device(None)).outputs(rows.repeated(size))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            if self.fixed_batch:
                raise InputError(
                    f"{self.path} runs only at a batch size of {self.fixed_batch}; export it with a dynamic batch "
                    "axis, which must be the first"
                ) from None
            shapes = " and ".join(dimensions(shape[1:]) for shape in rows.shapes)
            raise InputError(
                f"{self.path} cannot run on rows of {shapes} values: {first_line(error)}"
            ) from None
        return graph

    def with_output(self, graph: onnx.ModelProto, output: str) -> onnx.ModelProto:
        """Returns the graph with only one of its outputs."""
        model = ir.from_proto(graph)
        [kept] = [value for value in model.graph.outputs if value.name == output][:1]
        model.graph.outputs.clear()
        model.graph.outputs.append(kept)
        passes.RemoveUnusedNodesPass()(model)
        return ir.to_proto(model)

    def _at_bundle_opset(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        opset = self._model.opset_imports[""]
        try:
            return proto if opset == OPSET else onnx.version_converter.convert_version(proto, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            if opset > OPSET:  # The engine checks each node's device in any case.
                return proto
            raise InputError(
                f"{self.path} cannot be converted from opset {opset} to {OPSET}: {first_line(error)}"
            ) from None


def _reshaped(rows: Array, sizes: list[int | None], where: str) -> Array:
    known = [size for size in sizes if size]
    if len(known) == len(sizes) and (sizes or rows[0].size == 1):
        return fit_rows(rows, tuple(known), where)
    if len(known) == len(sizes) - 1 != rows.ndim - 2 and rows[0].size % math.prod(known) == 0:
        return rows.reshape(len(rows), *(size or -1 for size in sizes))
    return rows.reshape(len(rows), *[1] * (len(sizes) + 1 - rows.ndim), *rows.shape[1:])
