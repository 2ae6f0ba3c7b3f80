"""An ONNX graph, run in float32 by onnxruntime or in float64 by the standard's own evaluator."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ...bundle.runtime.devices import Device
from ...bundle.runtime.native.library import DOMAIN, register_operator
from ...bundle.runtime.ort_setup import cpu_quota, ort, session_options
from ...core.batch import Batch
from ...core.types import Array
from .dataflow import ARITHMETIC, Op, Trace, Value, constant, fill_value_of
from .onnx_rnns import RECURRENT_OPS
from .user_code import user_code_errors

OPS = {
    name: op
    for op, names in {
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
        Op.AFFINE: "Slice Split Gather ReduceMean ReduceSum Div BatchNormalization AveragePool GlobalAveragePool Pad",
    }.items()
    for name in names.split()
}
SHAPE_OPS = ("Shape", "Size")

Runner = Callable[[dict[str, Array]], list[Any]]


class OnnxProgram:
    """An ONNX graph as a Program. Its trace ends at the graph's first output, unless `all_outputs`."""

    def __init__(
        self, model: onnx.ModelProto, device: Device, *, all_outputs: bool = False
    ) -> None:
        self.model, self.device = model, device
        self.dtype: type[np.floating] = np.float32
        self._traced_outputs = [output.name for output in model.graph.output][
            : None if all_outputs else 1
        ]
        weights = {weight.name for weight in model.graph.initializer}
        self._inputs = {
            info.name: info.type.tensor_type
            for info in model.graph.input
            if info.name not in weights
        }
        self._runners: dict[tuple[frozenset[str], frozenset[str]], tuple[list[str], Runner]] = {}

    def outputs(self, rows: Batch) -> dict[str, Array]:
        """Runs the unmodified graph, and returns its outputs."""
        return self._compute(rows, (), {})

    def scores(self, rows: Batch) -> Array:
        return self.outputs(rows)[self._traced_outputs[0]]

    def tensors(self, rows: Batch) -> dict[str, Any]:
        """Returns every weight and every computed tensor, by name."""
        weights = {
            weight.name: numpy_helper.to_array(weight) for weight in self.model.graph.initializer
        }
        return weights | self._compute(
            rows, [name for node in self.model.graph.node for name in node.output if name], {}
        )

    def trace(self, rows: Batch) -> Trace:
        graph, tensors = self.model.graph, self.tensors(rows)
        values = {weight.name: constant(None, tuple(weight.dims)) for weight in graph.initializer}
        values |= {
            name: Value(name, Op.INPUT, (), tensors[name].shape, depends_on_input=True)
            for name in self._inputs
        }
        for node in graph.node:
            for name in filter(None, node.output):
                values[name] = _to_value(node, name, values, tensors)
        outputs = {
            (str(index), name): values[name] for index, name in enumerate(self._traced_outputs)
        }
        return Trace(list(values.values()), dict(outputs.items()))

    def run(
        self, rows: Batch, watch: Collection[Value], force: Mapping[Value, Array]
    ) -> dict[Value, Array]:
        forced = {value.key: array.reshape(value.shape) for value, array in force.items()}
        computed = self._compute(rows, [value.key for value in watch], forced)
        return {value: computed[value.key] for value in watch}

    def _compute(
        self, rows: Batch, watch: Collection[str], force: dict[str, Array]
    ) -> dict[str, Any]:
        inputs = {
            name: _as_declared(rows.arrays[name], declared)
            for name, declared in self._inputs.items()
        }
        key = (frozenset(watch), frozenset(force))
        if watch and key[0] <= inputs.keys():
            return inputs
        if key not in self._runners:
            names = sorted(key[0] - inputs.keys()) or [
                output.name for output in self.model.graph.output
            ]
            model = (
                _instrumented(self.model, names, force.keys() - inputs.keys(), self.dtype)
                if watch
                else self.model
            )
            self._runners[key] = names, self._runner(model)
        names, runner = self._runners[key]
        feeds = {
            name: a.astype(self.dtype) if a.dtype.kind == "f" else a
            for name, a in (inputs | force).items()
        }
        return dict(zip(names, runner(feeds), strict=True)) | inputs

    def _runner(self, model: onnx.ModelProto) -> Runner:
        failure = "onnxruntime cannot run the graph"
        with user_code_errors(failure):
            session = open_session(model, self.device)

        def run(feeds: dict[str, Array]) -> list[Any]:
            with user_code_errors(failure):
                return list(session.run(None, feeds))

        return run


def open_session(model: onnx.ModelProto, device: Device) -> Any:
    provider = (
        device.provider,
        {} if device.gpu is None else {"device_id": device.gpu, "use_tf32": 0},
    )
    options = session_options(cpu_quota())
    if any(node.domain == DOMAIN for node in model.graph.node):
        register_operator(options, device)
    return ort.InferenceSession(model.SerializeToString(), options, [provider], enable_fallback=0)


class Float64OnnxProgram(OnnxProgram):
    """A float64 copy of a graph. It is run by `onnx.reference`, since onnxruntime has no float64 Conv."""

    def __init__(self, model: onnx.ModelProto) -> None:
        (converted := onnx.ModelProto()).CopyFrom(model)
        _to_float64(converted.graph)
        super().__init__(converted, Device(None))
        self.dtype = np.float64

    def _runner(self, model: onnx.ModelProto) -> Runner:
        evaluator = ReferenceEvaluator(model, new_ops=list(RECURRENT_OPS))

        def run(feeds: dict[str, Array]) -> list[Any]:
            failure = "the graph cannot be evaluated in float64"
            with (
                user_code_errors(failure),
                np.errstate(all="ignore"),
            ):  # Its sigmoid computes both of its branches.
                return list(evaluator.run(None, feeds))

        return run


def _as_declared(rows: Array, declared: onnx.TypeProto.Tensor) -> Array:
    """Returns rows in the type and shape of a graph's input, which may differ from those that its source takes."""
    sizes = [size.dim_value for size in declared.shape.dim[1:]]
    rows = rows.reshape(len(rows), *sizes) if all(sizes) else rows
    return rows.astype(helper.tensor_dtype_to_np_dtype(declared.elem_type), copy=False)


def _to_value(
    node: onnx.NodeProto, name: str, values: dict[str, Value], tensors: dict[str, Any]
) -> Value:
    tensor, op = tensors[name], OPS.get(node.op_type, Op.OTHER)
    shape = tensor.shape if isinstance(tensor, np.ndarray) else ()
    names = [operand for operand in input_names(node) if operand in values]
    inputs = [values[operand] for operand in names]
    if op is Op.RESHAPE:
        source = tensors[names[0]]
        if isinstance(tensor, np.ndarray) and (tensor.size, tensor.dtype) == (
            source.size,
            source.dtype,
        ):
            del names[1:], inputs[1:]
        else:
            op = Op.CAST if node.op_type.startswith("Cast") else Op.OTHER
    if op is Op.AFFINE and not inputs[0].depends_on_input:
        op = Op.OTHER
    if node.op_type == "Sum" and len(inputs) != 2:
        op = Op.OTHER
    if op in ARITHMETIC:
        for operand, value in zip(names, inputs, strict=True):
            if not value.depends_on_input:
                value.fill_value = fill_value_of(tensors[operand])
    if node.op_type == "Neg":
        inputs.append(constant(-1.0))

    attributes = {attribute.name: attribute for attribute in node.attribute}
    axes: tuple[int, ...] = ()
    if op is Op.TRANSPOSE:
        axes = tuple(
            attributes["perm"].ints if "perm" in attributes else reversed(range(len(shape)))
        )
    elif op in (Op.SOFTMAX, Op.LOG_SOFTMAX):
        axes = ((attributes["axis"].i if "axis" in attributes else -1) % len(shape),)
    depends_on_input = node.op_type not in SHAPE_OPS and any(
        value.depends_on_input for value in inputs
    )
    value = Value(name, op, tuple(inputs), shape, depends_on_input, node.name or name, axes)
    value.is_float = isinstance(tensor, np.ndarray) and tensor.dtype.kind == "f"
    if node.op_type == "OneHot":
        value.op, value.inputs, value.table_size = (
            Op.LOOKUP,
            (inputs[1], inputs[0]),
            int(tensors[names[1]].item()),
        )
    picks_rows = node.op_type == "Gather" or (
        node.op_type == "GatherND" and inputs[1].shape[-1] == 1
    )
    if picks_rows and depends_on_input and not inputs[0].depends_on_input:
        value.op, value.table_size = (
            Op.LOOKUP,
            inputs[0].shape[attributes["axis"].i if "axis" in attributes else 0],
        )
    return value


def input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yields the node's inputs, and whatever the branches or the body of a control-flow node read."""
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from input_names(inner)


def _instrumented(
    model: onnx.ModelProto, watch: list[str], force: Collection[str], dtype: type
) -> onnx.ModelProto:
    """Returns a copy that computes only the watched tensors, and in which each forced tensor is an input."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    graph = copy.graph
    computed = {name: f"{name}:computed" for name in force}
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph.input.extend(helper.make_tensor_value_info(name, element_type, None) for name in computed)
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=computed.get(name, name)) for name in watch)
    needed = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        node.output[:] = [computed.get(name, name) for name in node.output]
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(filter(None, input_names(node)))
    return copy


def _to_float64(graph: onnx.GraphProto) -> None:
    """Turns every float32 in a graph into a float64, in place."""

    def convert(tensor: TensorProto) -> None:
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(
                numpy_helper.from_array(
                    numpy_helper.to_array(tensor).astype(np.float64), tensor.name
                )
            )

    for weight in graph.initializer:
        convert(weight)
    for info in (*graph.input, *graph.output, *graph.value_info):
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = TensorProto.DOUBLE
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                convert(attribute.t)
            elif attribute.HasField("g"):
                _to_float64(attribute.g)
            elif (node.op_type, attribute.name, attribute.i) == ("Cast", "to", TensorProto.FLOAT):
                attribute.i = TensorProto.DOUBLE
