"""An ONNX graph as a Program, run in float32 by onnxruntime or in float64 by ONNX's evaluator."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes import common as passes

from ...bundle.runtime.devices import Device
from ...bundle.runtime.native.library import DOMAIN, register_operator
from ...bundle.runtime.ort_setup import cpu_quota, ort, session_options
from ...core.batch import Batch
from ...core.types import Array
from .dataflow import ARITHMETIC, Op, OutputNames, Trace, Value, constant, fill_value_of
from .onnx_loops import Loop
from .onnx_rnns import RECURRENT_OPS
from .user_code import user_code_errors

OP_TYPES = {
    Op.ADD: "Add Sum",
    Op.SUB: "Sub",
    Op.MUL: "Mul Neg",
    Op.SELECT: "Where",
    Op.RESHAPE: "Reshape Flatten Squeeze Unsqueeze Identity Dropout Cast CastLike Expand",
    Op.TRANSPOSE: "Transpose",
    Op.SIGMOID: "Sigmoid",
    Op.SOFTMAX: "Softmax",
    Op.LOG_SOFTMAX: "LogSoftmax",
    Op.LOG: "Log",
    Op.EXP: "Exp",
    Op.MATMUL: "MatMul Gemm",
    Op.CONV: "Conv ConvTranspose",
    Op.AFFINE: (
        "Slice Split Gather ReduceMean ReduceSum Div BatchNormalization AveragePool "
        "GlobalAveragePool Pad"
    ),
}
OP_OF = {name: op for op, names in OP_TYPES.items() for name in names.split()}
SHAPE_OPS = ("Shape", "Size")
FORCED = ":forced"
"""Ends the name of the input that a forced tensor's consumers read."""

Runner = Callable[[dict[str, Array]], list[Any]]


class OnnxProgram:
    """Runs a graph with onnxruntime. Its trace ends at the first output, unless `all_outputs`."""

    dtype: type[np.floating] = np.float32

    def __init__(
        self, model: onnx.ModelProto, device: Device, *, all_outputs: bool = False
    ) -> None:
        self.model = model
        self.device = device
        self._outputs = [output.name for output in model.graph.output]
        self._traced_outputs = self._outputs if all_outputs else self._outputs[:1]
        weights = {weight.name for weight in model.graph.initializer}
        self._inputs = [info for info in model.graph.input if info.name not in weights]
        self._runners: dict[tuple[tuple[str, ...], tuple[str, ...]], Runner] = {}

    def outputs(self, rows: Batch) -> dict[str, Array]:
        """Runs the unmodified graph, and returns its outputs and its inputs."""
        inputs = self._declared_inputs(rows)
        results = self._runner(watch=(), force=())(inputs)
        return dict(zip(self._outputs, results, strict=True)) | inputs

    def scores(self, rows: Batch) -> Array:
        return self.outputs(rows)[self._outputs[0]]

    def tensors(self, rows: Batch) -> dict[str, Any]:
        """Returns every weight and every computed tensor, by name."""
        graph = self.model.graph
        weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
        computed = [name for node in graph.node for name in node.output if name]
        return weights | self._compute(rows, computed, {})

    def trace(self, rows: Batch) -> Trace:
        graph = self.model.graph
        tensors = self.tensors(rows)
        values = {weight.name: constant(None, tuple(weight.dims)) for weight in graph.initializer}
        for info in self._inputs:
            shape = tensors[info.name].shape
            values[info.name] = Value(info.name, Op.INPUT, (), shape, depends_on_input=True)
        for node in graph.node:
            for name in filter(None, node.output):
                values[name] = _to_value(node, name, values, tensors)
        outputs: dict[OutputNames, Value] = {
            (str(index), name): values[name] for index, name in enumerate(self._traced_outputs)
        }
        return Trace(list(values.values()), outputs)

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        forced = {value.key: array.reshape(value.shape) for value, array in force.items()}
        computed = self._compute(rows, [value.key for value in watch], forced)
        return {value: computed[value.key] for value in watch}

    def _compute(
        self, rows: Batch, watch: Collection[str], force: dict[str, Array]
    ) -> dict[str, Any]:
        """Returns the watched tensors and the inputs, by name."""
        inputs = self._declared_inputs(rows)
        watched = tuple(sorted(set(watch) - inputs.keys()))
        if not watched:
            return inputs
        forced = tuple(sorted(force.keys() - inputs.keys()))
        feeds = dict(inputs)
        for name, array in force.items():
            if name in inputs:
                feeds[name] = array.astype(inputs[name].dtype)
            else:
                feeds[name + FORCED] = array.astype(self.dtype)
        results = self._runner(watched, forced)(feeds)
        return dict(zip(watched, results, strict=True)) | inputs

    def _declared_inputs(self, rows: Batch) -> dict[str, Array]:
        """Returns the rows in the graph's types and shapes, which may not be its source's."""
        inputs = {}
        for info in self._inputs:
            declared = info.type.tensor_type
            array = rows.arrays[info.name]
            sizes = [size.dim_value for size in declared.shape.dim[1:]]
            if all(sizes):
                array = array.reshape(len(array), *sizes)
            dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
            inputs[info.name] = array.astype(dtype, copy=False)
        return inputs

    def _runner(self, watch: tuple[str, ...], force: tuple[str, ...]) -> Runner:
        """Returns what runs the instrumented graph, or the unmodified one if nothing is watched."""
        if (watch, force) not in self._runners:
            model = self.model
            if watch:
                model = _instrumented(model, watch, force, self.dtype)
            self._runners[watch, force] = self._load(model)
        return self._runners[watch, force]

    def _load(self, model: onnx.ModelProto) -> Runner:
        failure = "onnxruntime cannot run the graph"
        with user_code_errors(failure):
            session = open_session(model, self.device)

        def run(feeds: dict[str, Array]) -> list[Any]:
            with user_code_errors(failure):
                return list(session.run(None, feeds))

        return run


class Float64OnnxProgram(OnnxProgram):
    """Runs a float64 copy of a graph with `onnx.reference`. onnxruntime has no float64 Conv."""

    dtype = np.float64

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(_in_float64(model), Device(None))

    def _load(self, model: onnx.ModelProto) -> Runner:
        evaluator = ReferenceEvaluator(model, new_ops=[*RECURRENT_OPS, Loop])
        failure = "the graph cannot be evaluated in float64"

        def run(feeds: dict[str, Array]) -> list[Any]:
            # The evaluator's sigmoid computes both of its branches, one of which may overflow.
            with user_code_errors(failure), np.errstate(all="ignore"):
                return list(evaluator.run(None, feeds))

        return run


def open_session(model: onnx.ModelProto, device: Device) -> Any:
    """Returns an onnxruntime session that runs on the device in full float32."""
    provider_options = {}
    if device.gpu is not None:
        provider_options = {"device_id": device.gpu, "use_tf32": 0}
    options = session_options(cpu_quota(), shapes_vary=True)
    if any(node.domain == DOMAIN for node in model.graph.node):
        register_operator(options, device)
    providers = [(device.provider, provider_options)]
    return ort.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=0)


def input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the node's inputs, and whatever a control-flow node's branches or body read."""
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from input_names(inner)


def node_attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    for attribute in node.attribute:
        if attribute.name == name:
            return helper.get_attribute_value(attribute)
    return default


def _to_value(
    node: onnx.NodeProto, name: str, values: dict[str, Value], tensors: dict[str, Any]
) -> Value:
    """Returns the Value of one of a node's outputs."""
    tensor = tensors[name]
    is_array = isinstance(tensor, np.ndarray)
    shape = tensor.shape if is_array else ()
    operands = [operand for operand in input_names(node) if operand in values]
    inputs = [values[operand] for operand in operands]
    arrays = [tensors[operand] for operand in operands]
    op = _op_of(node.op_type, tensor, inputs, arrays)

    if op in ARITHMETIC:
        # A reshape's other operands only give the shape.
        if op is Op.RESHAPE:
            del inputs[1:]
        for operand, array in zip(inputs, arrays, strict=False):
            if not operand.depends_on_input:
                operand.fill_value = fill_value_of(array)
    if node.op_type == "Neg":
        inputs.append(constant(-1.0))

    reads_values = node.op_type not in SHAPE_OPS
    depends_on_input = reads_values and any(operand.depends_on_input for operand in inputs)
    value = Value(name, op, tuple(inputs), shape, depends_on_input, scope=node.name or name)
    value.is_float = is_array and tensor.dtype.kind == "f"
    if op is Op.TRANSPOSE:
        value.axes = tuple(node_attribute(node, "perm", reversed(range(len(shape)))))
    elif op in (Op.SOFTMAX, Op.LOG_SOFTMAX):
        value.axes = (node_attribute(node, "axis", -1) % len(shape),)
    elif node.op_type == "OneHot":
        indices, depth, _ = inputs
        value.inputs = (depth, indices)
        value.table_size = int(arrays[1].item())
    elif op is Op.LOOKUP:
        value.table_size = inputs[0].shape[node_attribute(node, "axis", 0)]
    return value


def _op_of(op_type: str, result: Any, inputs: list[Value], arrays: list[Any]) -> Op:
    """Returns the operation that a node performs on these inputs, whose tensors are `arrays`."""
    if op_type == "OneHot":
        return Op.LOOKUP
    if op_type == "Gather" or (op_type == "GatherND" and inputs[1].shape[-1] == 1):
        table, indices = inputs
        if indices.depends_on_input and not table.depends_on_input:
            return Op.LOOKUP
    op = OP_OF.get(op_type, Op.OTHER)
    if op is Op.RESHAPE and not _is_copy(result, arrays[0]):
        return Op.CAST if op_type.startswith("Cast") else Op.OTHER
    if op is Op.AFFINE and not inputs[0].depends_on_input:
        return Op.OTHER
    if op_type == "Sum" and len(inputs) != 2:
        return Op.OTHER
    return op


def _is_copy(result: Any, source: Any) -> bool:
    is_array = isinstance(result, np.ndarray)
    return is_array and result.size == source.size and result.dtype == source.dtype


def _instrumented(
    proto: onnx.ModelProto, watch: Collection[str], force: Collection[str], dtype: type
) -> onnx.ModelProto:
    """Returns a copy that computes only the watched tensors, with an input for each forced one."""
    model = ir.from_proto(proto)
    graph = model.graph
    values = {value.name: value for node in graph for value in node.outputs}
    # What a file records of its tensors may hold for only one batch size.
    for value in values.values():
        value.type = None
        value.shape = None
    graph.outputs.clear()
    for name in force:
        forced = ir.val(name + FORCED, ir.DataType.from_numpy(np.dtype(dtype)))
        graph.inputs.append(forced)
        values[name].replace_all_uses_with(forced)
    graph.outputs.extend(values[name] for name in watch)
    passes.RemoveUnusedNodesPass()(model)
    return ir.to_proto(model)


def _in_float64(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Returns a copy in which every float32 is a float64."""

    def widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype != ir.DataType.FLOAT:
            return tensor
        return ir.tensor(tensor.numpy().astype(np.float64), name=tensor.name)

    model = ir.from_proto(proto)
    for graph in model.graphs():
        computed = [value for node in graph for value in node.outputs]
        for value in (*graph.inputs, *graph.initializers.values(), *computed):
            if value.dtype == ir.DataType.FLOAT:
                value.dtype = ir.DataType.DOUBLE
            if value.const_value is not None:
                value.const_value = widened(value.const_value)
    for node in model.graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, widened(attribute.as_tensor()))
        if node.op_type == "Cast" and node.attributes.get_int("to") == ir.DataType.FLOAT:
            node.attributes["to"] = ir.AttrInt64("to", ir.DataType.DOUBLE)
    return ir.to_proto(model)
