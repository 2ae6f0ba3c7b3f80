"""The ONNX files that are taken, and those that are refused."""

import numpy as np
import onnx
import pytest

from highwaynet.bundle import load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support import zoo

ROWS = zoo.rows_for((zoo.FEATURES,))


def _second_input(model):
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.FLOAT, [1])
    )


def _input_type(element_type):
    return lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", element_type)


def _custom_operator(model):
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_second_input, "no array named mask"),
        (_input_type(onnx.TensorProto.INT64), "takes whole numbers of type int64"),
        (_input_type(onnx.TensorProto.FLOAT16), "must be float32"),
        (_custom_operator, "not a standard operator"),
    ],
)
def test_an_unsupported_file_is_refused_with_the_reason(change, message, project):
    folder, _ = project
    change(model := onnx.load(folder / "m.onnx"))
    onnx.save(model, folder / "m.onnx")
    with pytest.raises(InputError, match=message):
        export(folder / "m.onnx", out=folder / "m", data=ROWS)


def test_a_file_with_its_batch_size_baked_in_is_refused(tmp_path):
    module = zoo.dense(zoo.Layer(), zoo.Apply(lambda x: x.view(2, zoo.WIDTH)))
    file = zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx", dynamic=False)
    with pytest.raises(InputError, match="only at a batch size of 2"):
        export(file, out=tmp_path / "m", data=ROWS)


def test_weights_in_a_side_file_move_inside_the_bundle(project):
    folder, module = project
    onnx.save(
        onnx.load(folder / "m.onnx"),
        folder / "m.onnx",
        save_as_external_data=True,
        location="side",
        size_threshold=0,
    )
    path = export(folder / "m.onnx", out=folder / "m", data=ROWS).path
    (folder / "side").unlink()
    np.testing.assert_allclose(
        load(path).predict(ROWS).logits, zoo.truth(module, ROWS)[0], atol=1e-5
    )
    with pytest.raises(InputError, match="side"):
        export(folder / "m.onnx", out=folder / "m", data=ROWS)
