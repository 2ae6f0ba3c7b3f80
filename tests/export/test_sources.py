"""The sources and options that an export takes, and the kinds that are refused."""

import numpy as np
import pytest
import torch
from torch import nn

from highwaynet.bundle import CheckError, load
from highwaynet.export import export
from highwaynet.inputs import InputError
from tests.support import zoo
from tests.support.processes import highway
from tests.support.samples import as_csv

ROWS = zoo.rows_for((zoo.FEATURES,))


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
    "no array named mask": TwoInputs,
    "cannot run on rows of 5 values.*indices": lambda: nn.Sequential(
        nn.Embedding(9, zoo.WIDTH), zoo.Layer()
    ),
    "low precision": lambda: zoo.dense(zoo.Layer()).half(),
    "bfloat16; low precision": lambda: zoo.dense(
        zoo.Layer(), zoo.Apply(lambda x: x.bfloat16().float())
    ),
    "random numbers": lambda: zoo.dense(zoo.Layer(), zoo.Apply(nn.functional.dropout)),
    "cannot tell T from H": lambda: zoo.dense(Ambiguous()),
    "other rows of its batch": lambda: zoo.dense(zoo.Layer(), end=[nn.Softmax(0)]),
    "cannot run on rows of 5 values": lambda: nn.Sequential(zoo.Layer(), nn.Linear(zoo.WIDTH, 2)),
    "a classifier gives": lambda: zoo.dense(zoo.Layer(), classes=4, end=[nn.Unflatten(1, (2, 2))]),
    "NaN": poisoned,
    "branches on its data .at test_sources.py": lambda: zoo.dense(
        zoo.Layer(), zoo.Apply(lambda x: x if x.sum() > -1e9 else -x)
    ),
}


@pytest.mark.parametrize("message", UNSUPPORTED)
def test_an_unsupported_module_is_refused_with_the_reason(message, tmp_path):
    with pytest.raises(InputError, match=f"(?s){message}"):
        export(zoo.seeded(UNSUPPORTED[message]), out=tmp_path / "m", data=ROWS)
    assert list(tmp_path.iterdir()) == []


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


@pytest.mark.parametrize("source_kind", [pytest.param("module", marks=pytest.mark.slow), "file"])
def test_a_tables_columns_are_known_by_name_and_can_be_dropped(source_kind, tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Layer()))
    source = module
    if source_kind == "file":
        source = zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx")
    header, cells = [*"abcdefgh"[: zoo.FEATURES], "kind"], [[*row, "cat"] for row in ROWS.tolist()]
    (tmp_path / "d.csv").write_text(as_csv(cells, header))
    (tmp_path / "turned.csv").write_text(as_csv([row[::-1] for row in cells], header[::-1]))
    with pytest.raises(InputError, match='--drop "kind"'):
        export(source, out=tmp_path / "m", data=tmp_path / "d.csv")
    bundle = export(source, out=tmp_path / "m", data=tmp_path / "d.csv", drop=["kind"]).path
    written = highway("predict", bundle, tmp_path / "turned.csv").stdout.splitlines()
    np.testing.assert_allclose(
        np.loadtxt(written[1:], delimiter=",")[:, 1:-1], load(bundle).predict(ROWS).probabilities
    )


def test_warnings_about_the_data_are_shown_and_stay_out_of_the_bundle(project, tmp_path):
    table = as_csv(ROWS.tolist(), [*"abcdefgh"[: zoo.FEATURES]])
    (tmp_path / "d.csv").write_text(f"{table}Source: a private note\n")
    folder, _ = project
    result = export(folder / "m.onnx", out=tmp_path / "m", data=tmp_path / "d.csv")
    assert any("a private note" in warning for warning in result.report.warnings)
    stored = b"".join(file.read_bytes() for file in result.path.iterdir())
    assert b"a private note" not in stored
    assert bytes(tmp_path) not in stored
