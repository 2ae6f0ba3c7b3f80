"""Converts a module to an ONNX graph, with torch.onnx."""

import contextlib
import io
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import onnx
import onnxscript.optimizer
import onnxscript.rewriter
import torch
from onnxscript.rewriter.rules.common import materialize_reshape_shape_rule
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from ...core.batch import Batch
from ...core.errors import InputError, first_line
from ...core.input_spec import VARIABLE
from ...core.types import Shape
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..trace.forward import copy_module
from ..trace.onnx_edits import OPSET, normalise, with_explicit_squeezes
from ..trace.torch_internals import GuardOnDataDependentSymNode, is_concrete_int, wanted_a_number
from ..trace.torch_program import TorchProgram
from ..trace.torch_rnns import RnnPatches
from ..trace.user_code import DATA_BRANCH, calling_line, error_line
from .length_branches import check_other_outcomes, tests_of_sizes
from .torch_rewrites import keeping_sizes_free, run_as_onnx_nodes

MIN_EXAMPLE_SIZE = 2
"""A size of 1 would be taken for a constant."""
FIXED_SIZE = (
    "the model's forward fixes {size}{at}, by a Python loop, by int(), float() or the math module, "
    "by a number in a reshape or by an operator that takes only a constant; compute with x.size() "
    "as it is, or -1 in a reshape; or leave out --variable, and have clients pad to one length"
)
FIXED_VALUE = (
    "the model gives a tensor to int(), float() or the math module{at}, and an export would keep "
    "only one of its values; use .item() and Python's operators"
)
TO_PYTHON_NUMBER = (
    (torch.SymInt, "__int__"),
    (torch.SymInt, "__index__"),
    (torch.SymFloat, "__float__"),
)

TracedSizes = dict[str, list[range]]
"""For each axis of each input, the sizes that an export holds for."""


def convert_module(
    program: TorchProgram, inputs: InputDescription
) -> tuple[onnx.ModelProto, InputDescription]:
    """Returns the graph, and the inputs with their lengths narrowed to those that it holds for."""
    signature = inputs.signature
    shapes = {spec.name: spec.shape for spec in signature.inputs}
    lengths = {axis: max(axis.usual_length, MIN_EXAMPLE_SIZE) for axis in signature.variable_axes}
    example = RowMaker(inputs).resized(inputs.rows.repeated(MIN_EXAMPLE_SIZE), lengths)
    try:
        with (
            _silence_exporter(),
            _lines_that_fix_sizes() as fixing_lines,
            tests_of_sizes() as tests,
        ):
            exported = _export(program, example, shapes)
    except torch.onnx.OnnxExporterError as error:
        raise _explain(error.__cause__ or error, program, example) from error
    # Folding constants raises this.
    except RuntimeError as error:
        raise _explain(error, program, example) from error

    assert exported.exported_program is not None
    sizes = _traced_sizes(exported.exported_program, example)
    fixed = _fixed_size(sizes, inputs)
    if fixed:
        raise InputError(FIXED_SIZE.format(size=fixed, at=next(filter(None, fixing_lines), "")))
    graph = with_explicit_squeezes(normalise(exported.model, shapes), example)
    inputs = _within_traced_sizes(sizes, inputs)
    check_other_outcomes(
        tests, _input_shapes(exported.exported_program, example), program, graph, inputs
    )
    return graph, inputs


class _Exportable(nn.Module):
    def __init__(self, program: TorchProgram) -> None:
        super().__init__()
        self.model = copy_module(program.module)
        self._call = program.call
        self._with_rnns_as = RnnPatches(self.model).applied

    def forward(self, arrays: list[Tensor]) -> Tensor:
        with self._with_rnns_as(run_as_onnx_nodes), keeping_sizes_free(self.model):
            [scores] = self._call.outputs(self.model, arrays).values()
        return scores


def _export(
    program: TorchProgram, example: Batch, shapes: dict[str, Shape]
) -> torch.onnx.ONNXProgram:
    """Exports with the batch size and the variable lengths free, unless the forward fixes them."""

    def free_axes(shape: Shape) -> dict[int, Any]:
        return {axis: Dim.AUTO for axis, size in enumerate((VARIABLE, *shape)) if size == VARIABLE}

    tensors = [torch.tensor(array) for array in example.arrays.values()]
    exported = torch.onnx.export(
        _Exportable(program).eval(),
        (tensors,),
        dynamic_shapes=([free_axes(shape) for shape in shapes.values()],),
        opset_version=OPSET,
        # Its full set of rewrites takes time in the square of the depth.
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    onnxscript.optimizer.fold_constants(exported.model, onnx_shape_inference=True)
    # A reshape to (batch, -1) then needs no arithmetic on shapes, which a GPU leaves to the CPU.
    onnxscript.rewriter.rewrite(exported.model, [materialize_reshape_shape_rule])
    return exported


def _explain(error: BaseException, program: TorchProgram, example: Batch) -> InputError:
    """Returns the refusal for an error of the exporter."""
    at = error_line(error)
    if isinstance(error, InputError):
        return InputError(f"{error}{at}")
    if isinstance(error, GuardOnDataDependentSymNode):
        if wanted_a_number(error):
            return InputError(FIXED_VALUE.format(at=at))
        return InputError(
            f"{DATA_BRANCH.format(at=at)}. A Python loop or a size that depends on the data is "
            "refused too"
        )
    # Only its message says which operator the exporter could not translate.
    match = re.search(r"Error when translating node.*?torch\.ops\.aten\.(\w+)", str(error))
    if match:
        at = program.line_of(match[1], example)
        return InputError(f"PyTorch cannot export the operator {match[1]}{at}")
    return InputError(f"PyTorch cannot export the model: {first_line(error)}{at}")


def _traced_sizes(traced: ExportedProgram, example: Batch) -> TracedSizes:
    def allowed(size: Any) -> range:
        if is_concrete_int(size):
            return range(int(size), int(size) + 1)
        bounds = traced.range_constraints.get(size.node.expr)
        if bounds is None:
            return range(sys.maxsize)
        return range(int(bounds.lower), int(min(bounds.upper + 1, sys.maxsize)))

    shapes = _input_shapes(traced, example)
    return {name: list(map(allowed, shape)) for name, shape in shapes.items()}


def _input_shapes(traced: ExportedProgram, example: Batch) -> dict[str, torch.Size]:
    """Returns each input's shape, in which a size that the export left free is a symbol."""
    placeholders = {node.name: node for node in traced.graph.find_nodes(op="placeholder")}
    shapes = {}
    for name, node_name in zip(example.arrays, traced.graph_signature.user_inputs, strict=True):
        shapes[name] = placeholders[str(node_name)].meta["val"].shape
    return shapes


def _fixed_size(sizes: TracedSizes, inputs: InputDescription) -> str | None:
    """Names a size that should be free, and that the export holds for only one value of."""
    if any(len(by_axis[0]) == 1 for by_axis in sizes.values()):
        return "the batch size"
    for axis in inputs.signature.variable_axes:
        if any(len(sizes[name][at]) == 1 for name, at in axis.members):
            return f"the length of {inputs.describe_axis(axis)}"
    return None


def _within_traced_sizes(sizes: TracedSizes, inputs: InputDescription) -> InputDescription:
    """Narrows each variable axis to the lengths that the export holds for.

    A forward that says `if x.size(1) < 5` is exported for only the example's side of the test.
    """
    for index, axis in enumerate(inputs.axes):
        if not axis.is_variable:
            continue
        low = axis.min_length
        high = axis.max_length
        for name, at in axis.members:
            allowed = sizes[name][at]
            high = min(high, allowed[-1])
            # Tracing assumes that much of every size, whatever the forward does.
            if allowed.start > MIN_EXAMPLE_SIZE:
                low = max(low, allowed.start)
        if (low, high) != (axis.min_length, axis.max_length):
            inputs = inputs.with_axis(index, min_length=low, max_length=high).with_warning(
                f"the model's forward tests the length of {inputs.describe_axis(axis)}, so the "
                f"export takes only {low} to {high}"
            )
    return inputs


@contextlib.contextmanager
def _lines_that_fix_sizes() -> Iterator[list[str]]:
    """Gives a list that gets the `user_line` of each call that makes a size a Python number."""
    lines = []

    def recording(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def record(size: Any) -> Any:
            lines.append(calling_line())
            return method(size)

        return record

    with contextlib.ExitStack() as stack:
        for kind, name in TO_PYTHON_NUMBER:
            stack.enter_context(mock.patch.object(kind, name, recording(getattr(kind, name))))
        yield lines


@contextlib.contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hides the exporter's deprecations, warnings about unneeded packages, and failed graphs."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
