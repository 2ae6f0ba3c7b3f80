"""Converts a module to an ONNX graph, with torch.onnx."""

import contextlib
import io
import logging
import re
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

from ...core.batch import Batch
from ...core.errors import InputError, first_line
from ...core.input_spec import VARIABLE
from ..signature.description import InputDescription
from ..signature.rows import RowMaker
from ..trace.forward import copy_module
from ..trace.onnx_edits import OPSET, normalise, with_explicit_squeezes
from ..trace.torch_program import TorchProgram
from ..trace.torch_rnns import RnnPatches
from ..trace.user_code import DATA_BRANCH, caller_line, error_line
from .torch_rewrites import keeping_sizes_free, run_as_onnx_nodes

MIN_EXAMPLE_SIZE = 2
"""A size of 1 would be taken for a constant."""
FIXED_SIZE = (
    "the model's forward fixes {size}{at}, by a Python loop, by int(), float() or the math module, by a number in a "
    "reshape or by an operator that takes only a constant; use -1, or x.size() as it is, or leave out --variable"
)


class _Exportable(nn.Module):
    def __init__(self, program: TorchProgram) -> None:
        super().__init__()
        self.model, self._call = copy_module(program.module), program.call
        self._patched = RnnPatches(self.model).applied

    def forward(self, arrays: list[Tensor]) -> Tensor:
        with self._patched(run_as_onnx_nodes), keeping_sizes_free(self.model):
            [scores] = self._call.outputs(self.model, arrays).values()
        return scores


def convert_module(
    program: TorchProgram, inputs: InputDescription
) -> tuple[onnx.ModelProto, InputDescription]:
    """Returns the graph, and the inputs with their lengths narrowed to those that it holds for."""
    signature = inputs.signature
    lengths = {axis: max(axis.usual_length, MIN_EXAMPLE_SIZE) for axis in signature.variable_axes}
    example = RowMaker(inputs).resized(inputs.rows.repeated(MIN_EXAMPLE_SIZE), lengths)
    free = [
        {
            at: torch.export.Dim.DYNAMIC
            for at, size in enumerate((VARIABLE, *spec.shape))
            if size == VARIABLE
        }
        for spec in signature.inputs
    ]
    fixing: list[str] = []
    try:
        with _silence_exporter(), _lines_that_fix_sizes(fixing):
            exported = torch.onnx.export(
                _Exportable(program).eval(),
                (list(map(torch.tensor, example.arrays.values())),),
                dynamic_shapes=(free,),
                opset_version=OPSET,
                optimize=False,  # Its full set of rewrites takes time in the square of the depth.
                verbose=False,
            )
            assert exported is not None and exported.exported_program is not None
            onnxscript.optimizer.fold_constants(exported.model, onnx_shape_inference=True)
            # A reshape to (batch, -1) then needs no arithmetic on shapes, which a GPU would leave to the CPU.
            onnxscript.rewriter.rewrite(exported.model, [materialize_reshape_shape_rule])
    except torch.onnx.OnnxExporterError as error:
        raise _explain(error.__cause__ or error, program, example, fixing) from error
    except RuntimeError as error:  # From folding constants.
        raise _explain(error, program, example, fixing) from error
    inputs = _within_traced_ranges(exported.exported_program, inputs, example, fixing)
    graph = normalise(exported.model, {spec.name: spec.shape for spec in signature.inputs})
    return with_explicit_squeezes(graph, example), inputs


@contextlib.contextmanager
def _lines_that_fix_sizes(lines: list[str]) -> Iterator[None]:
    """Adds each of the user's lines that turns a size into a Python number."""

    def recording(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def record(size: Any) -> Any:
            lines.extend(filter(None, [caller_line()]))
            return method(size)

        return record

    with contextlib.ExitStack() as stack:
        for kind, name in (
            (torch.SymInt, "__int__"),
            (torch.SymInt, "__index__"),
            (torch.SymFloat, "__float__"),
        ):
            stack.enter_context(mock.patch.object(kind, name, recording(getattr(kind, name))))
        yield


def _fixed_size(size: str, fixing: list[str]) -> InputError:
    return InputError(FIXED_SIZE.format(size=size, at=next(iter(fixing), "")))


def _explain(
    error: BaseException, program: TorchProgram, example: Batch, fixing: list[str]
) -> InputError:
    at = error_line(error)
    if isinstance(error, InputError):
        return InputError(f"{error}{at}")
    if "data-dependent" in str(error):
        return InputError(
            DATA_BRANCH.format(at=at)
            + ". A Python loop or a size that depends on the data is refused too"
        )
    if "inferred ranges" in str(error) or "specialized" in str(error):
        return _fixed_size("the batch size or a variable length", fixing)
    operator = re.search(r"Error when translating node.*?torch\.ops\.aten\.(\w+)", str(error))
    if operator:
        return InputError(
            f"PyTorch cannot export the operator {operator[1]}{program.line_of(operator[1], example)}"
        )
    return InputError(f"PyTorch cannot export the model: {first_line(error)}{at}")


def _within_traced_ranges(
    exported: torch.export.ExportedProgram,
    inputs: InputDescription,
    example: Batch,
    fixing: list[str],
) -> InputDescription:
    """A forward that tests a length, as in `if x.size(1) < 5`, is exported for only the example's side of the test."""
    placeholders = {
        node.name: node.meta["val"] for node in exported.graph.find_nodes(op="placeholder")
    }
    traced = dict(
        zip(
            example.arrays,
            (placeholders[str(n)] for n in exported.graph_signature.user_inputs),
            strict=True,
        )
    )
    if any(isinstance(tensor.shape[0], int) for tensor in traced.values()):
        raise _fixed_size("the batch size", fixing)
    for index, axis in enumerate(inputs.axes):
        name = inputs.describe_axis(axis)
        for size in (traced[member].shape[at] for member, at in axis.members if axis.is_variable):
            if isinstance(size, int):
                raise _fixed_size(f"the length of {name}", fixing)
            allowed = exported.range_constraints.get(size.node.expr)
            low = int(allowed.lower) if allowed and allowed.lower > MIN_EXAMPLE_SIZE else 1
            high = int(min(allowed.upper, axis.max_length)) if allowed else axis.max_length
            if low > inputs.axes[index].min_length or high < inputs.axes[index].max_length:
                low = max(low, axis.min_length)
                inputs = inputs.with_axis(index, min_length=low, max_length=high).with_warning(
                    f"the model's forward tests the length of {name}, so the export takes only {low} to {high}"
                )
    return inputs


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
