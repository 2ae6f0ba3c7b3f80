"""Bringing a model in a file, and the kinds that are refused."""

import sys

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from torch import nn

from highwaynet.bundle import CheckError, load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests import zoo
from tests.processes import highway
from tests.samples import as_csv

ROWS = zoo.rows_for((zoo.FEATURES,))
MODEL_FILE = """
from dataclasses import dataclass
from blocks import block
from tests import zoo

@dataclass
class Config:
    depth: "int" = 2

def make():
    return zoo.dense(*[block()] * Config().depth)

def needs_an_argument(depth):
    pass
"""


@pytest.fixture
def project(tmp_path):
    """A user's folder: a model with shared weights that imports its neighbour, and an export of it."""
    (tmp_path / "model.py").write_text(MODEL_FILE)
    (tmp_path / "blocks.py").write_text("from tests.zoo import Layer as block")
    module = zoo.seeded(lambda: zoo.dense(*[zoo.Layer()] * 2), seed=5)
    zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx")
    return tmp_path, module


SAVERS = {
    "w.safetensors": lambda module, path: safetensors.torch.save_model(module, str(path)),
    "w.pt": lambda module, path: torch.save(module.state_dict(), path),
    "wrapped.pth": lambda module, path: torch.save({"epoch": 3, "model_state_dict": module.state_dict()}, path),
    "parallel.pt": lambda module, path: torch.save({f"module.{k}": v for k, v in module.state_dict().items()}, path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_weights_load_however_they_were_saved(name, project):
    folder, module = project
    SAVERS[name](module, folder / name)
    assert verify(folder / "m.onnx", source=f"{folder}/model.py:make", weights=folder / name, data=ROWS).passed
    assert "blocks" not in sys.modules
    assert str(folder) not in sys.path


def test_a_factory_exports_with_its_weights_and_labels(project):
    folder, module = project
    torch.save(module.state_dict(), folder / "w.pt")
    np.savez(folder / "rows.npz", x=ROWS)
    result = export(
        f"{folder}/model.py:make",
        out=folder / "m",
        weights=folder / "w.pt",
        data=folder / "rows.npz",
        labels=["a", "b", "c"],
    )
    assert load(result.path).predict(ROWS).labels == ["abc"[n] for n in zoo.truth(module, ROWS)[0].argmax(1)]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: {k: v for k, v in weights.items() if k != "0.bias"}, r"Missing key.*0\.bias"),
        (lambda weights: weights | {"extra": torch.ones(1)}, "Unexpected key.*extra"),
        (lambda weights: weights | {"0.bias": torch.ones(2)}, r"size mismatch for 0\.bias"),
        (lambda weights: weights | {"0.bias": Trap()}, "never unpickled"),
        (lambda weights: [1, 2], "not a state dict"),
    ],
)
def test_weights_are_loaded_strictly(change, message, project):
    folder, module = project
    torch.save(change(dict(module.state_dict())), folder / "w.pt")
    with pytest.raises(InputError, match=message):
        export(f"{folder}/model.py:make", out=folder / "m", weights=folder / "w.pt", data=ROWS)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("model.py", "name the function"),
        ("model.py:mkae", "it defines: Config, make"),
        ("model.py:Config", "gave a Config"),
        ("model.py:needs_an_argument", "called with no arguments"),
        ("missing.py:make", "does not exist"),
        ("broken.py:make", r"ZeroDivisionError.*broken\.py:2"),
        ("w.pt", "file.py:factory --weights"),
        ("broken.onnx", "cannot be read as an ONNX model"),
    ],
)
def test_a_bad_source_is_explained(source, message, project):
    folder, _ = project
    (folder / "broken.py").write_text("\n1 / 0")
    (folder / "broken.onnx").write_bytes((folder / "m.onnx").read_bytes()[:500])
    with pytest.raises(InputError, match=message):
        export(f"{folder}/{source}", out=folder / "m", data=ROWS)


class TwoInputs(zoo.Layer):
    def forward(self, x, mask):
        return super().forward(x) * mask


class Ambiguous(zoo.IndependentCarry):
    def forward(self, x):
        return self.transform_gate(x).sigmoid() * x + self.a(x).sigmoid() * self.b(x).sigmoid()


def poisoned():
    module = zoo.dense(zoo.Layer())
    module[0].bias.data[0] = torch.nan
    return module


UNSUPPORTED = {
    "no highway gate.*SiLU": lambda: zoo.dense(*zoo.look_alikes()),
    "no highway gate.*no sigmoid": zoo.dense,
    "several inputs": TwoInputs,
    "token ids": lambda: nn.Sequential(nn.Embedding(9, zoo.WIDTH), zoo.Layer()),
    "low precision": lambda: zoo.dense(zoo.Layer()).half(),
    "bfloat16; low precision": lambda: zoo.dense(zoo.Layer(), zoo.Apply(lambda x: x.bfloat16().float())),
    "random numbers": lambda: zoo.dense(zoo.Layer(), zoo.Apply(nn.functional.dropout)),
    "cannot tell T from H": lambda: zoo.dense(Ambiguous()),
    "other rows of its batch": lambda: zoo.dense(zoo.Layer(), end=[nn.Softmax(0)]),
    "cannot run on rows of 5 values": lambda: nn.Sequential(zoo.Layer(), nn.Linear(zoo.WIDTH, 2)),
    "a classifier gives": lambda: zoo.dense(zoo.Layer(), classes=4, end=[nn.Unflatten(1, (2, 2))]),
    "NaN": poisoned,
    "PyTorch cannot export": lambda: zoo.dense(zoo.Layer(), zoo.Apply(lambda x: x if x.sum() > -1e9 else -x)),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_an_unsupported_module_is_refused_with_the_reason(message, tmp_path):
    with pytest.raises(InputError, match=f"(?s){message}"):
        export(zoo.seeded(UNSUPPORTED[message]), out=tmp_path / "m", data=ROWS)
    assert list(tmp_path.iterdir()) == []


def _second_input(model):
    model.graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.FLOAT, [1]))


def _input_type(element_type):
    return lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", element_type)


def _custom_operator(model):
    model.graph.node[0].domain = "com.microsoft"
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_second_input, "several inputs"),
        (_input_type(onnx.TensorProto.INT64), "token ids"),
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
        onnx.load(folder / "m.onnx"), folder / "m.onnx", save_as_external_data=True, location="side", size_threshold=0
    )
    path = export(folder / "m.onnx", out=folder / "m", data=ROWS).path
    (folder / "side").unlink()
    np.testing.assert_allclose(load(path).predict(ROWS).logits, zoo.truth(module, ROWS)[0], atol=1e-5)
    with pytest.raises(InputError, match="side"):
        export(folder / "m.onnx", out=folder / "m", data=ROWS)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"expect_layers": 3}, CheckError, "3 gated layers were expected, and 2 were found"),
        ({"labels": ["a", "b"]}, InputError, "3 classes"),
        ({"labels": ["a", "b", "a"]}, InputError, "two classes"),
        ({"data": None}, InputError, "pass --data"),
        ({"data": ROWS[:, :4]}, InputError, "rows of 4 values; the model takes 5"),
    ],
)
def test_options_that_do_not_fit_the_model_are_refused(options, error, message, project):
    folder, _ = project
    with pytest.raises(error, match=message):
        export(folder / "m.onnx", out=folder / "m", **{"data": ROWS} | options)
    assert not (folder / "m").exists()


@pytest.mark.parametrize("road", ["module", "file"])
def test_a_tables_columns_are_known_by_name_and_can_be_dropped(road, tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer()))
    source = module if road == "module" else zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx")
    header, cells = [*"abcdefgh"[: zoo.FEATURES], "kind"], [[*row, "cat"] for row in ROWS.tolist()]
    (tmp_path / "d.csv").write_text(as_csv(cells, header))
    (tmp_path / "turned.csv").write_text(as_csv([row[::-1] for row in cells], header[::-1]))
    with pytest.raises(InputError, match='--drop "kind"'):
        export(source, out=tmp_path / "m", data=tmp_path / "d.csv")
    bundle = export(source, out=tmp_path / "m", data=tmp_path / "d.csv", drop=["kind"]).path
    written = highway("predict", bundle, tmp_path / "turned.csv").stdout.splitlines()
    np.testing.assert_allclose(np.loadtxt(written[1:], delimiter=",")[:, 1:], load(bundle).predict(ROWS).probabilities)
