"""Which output is taken for the class scores, and what a bundle gives beside them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests.support import zoo

ROWS = zoo.rows_for((zoo.FEATURES,))


class Returns(nn.Module):
    def __init__(self, pack):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.pack = zoo.dense(zoo.Layer())[:-1], pack
        self.head, self.other = nn.Linear(zoo.WIDTH, zoo.CLASSES), nn.Linear(zoo.WIDTH, zoo.CLASSES)
        self.coarse = nn.Linear(zoo.CLASSES, 2)

    def forward(self, x):
        return self.pack(self, features := self.body(x), self.head(features))


@pytest.fixture(scope="module")
def scores_only(tmp_path_factory):
    module = Returns(lambda _, features, scores: scores)
    return zoo.save_with_old_exporter(
        module, ROWS.shape[1:], tmp_path_factory.mktemp("scores") / "m.onnx"
    )


def two_heads(self, features, scores):
    return {"aux": self.other(features), "main": scores}


@pytest.mark.parametrize(
    ("pack", "output"),
    [
        (lambda _, features, scores: (scores, features), None),
        (lambda _, features, scores: (features, scores), None),
        (lambda _, features, scores: (None, scores.argmax(1), [scores]), None),
        (lambda _, features, scores: (scores, scores.softmax(1)), None),
        (lambda self, features, scores: {"aux": self.other(features), "logits": scores}, None),
        (lambda _, features, scores: (scores, nn.functional.normalize(features)), None),
        (two_heads, "main"),
        (two_heads, 1),
        (lambda self, features, scores: (None, (self.other(features), scores)), "1.1"),
    ],
)
def test_the_scores_are_chosen(pack, output, scores_only):
    assert verify(scores_only, source=Returns(pack), data=ROWS, output=output).faults() == []


@pytest.mark.parametrize(
    "pack",
    [
        two_heads,
        lambda self, features, scores: (scores, self.coarse(scores)),
        lambda _, features, scores: (nn.functional.normalize(features), scores),
        lambda self, features, scores: (
            scores,
            (features[:, None] - self.other.weight).abs().sum(2),
        ),
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_an_ambiguous_choice_is_left_to_the_user(pack, as_file, tmp_path):
    module = Returns(pack)
    source = module
    if as_file:
        source = zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"pass --output with one of: 0.*, 1"):
        export(source, out=tmp_path / "m", data=ROWS)


def test_a_files_second_output_is_exported(tmp_path):
    module = Returns(two_heads)
    file = zoo.save_with_old_exporter(module, ROWS.shape[1:], tmp_path / "m.onnx")
    answer = load(export(file, out=tmp_path / "m", data=ROWS, output=1).path).predict(ROWS)
    np.testing.assert_allclose(
        answer.logits, module(torch.tensor(ROWS))["main"].detach(), atol=1e-5
    )


def test_a_pruned_model_of_bits_with_a_squeeze_inside_exports_and_is_left_as_it_was(tmp_path):
    module = zoo.seeded(lambda: zoo.dense(zoo.Apply(torch.squeeze), zoo.Layer()))
    prune.l1_unstructured(module[0], "weight", amount=0.5)
    bits = (ROWS > 0).astype(np.uint8)
    model = load(export(module, out=tmp_path / "m", data=bits).path)
    assert prune.is_pruned(module)
    np.testing.assert_allclose(
        model.predict(bits[:1]).logits, module(torch.tensor(bits).float())[:1].detach(), atol=1e-5
    )


def test_an_image_layer_gives_rows_of_gates_and_a_dense_one_a_number(tmp_path):
    module = zoo.seeded(
        lambda: nn.Sequential(nn.Conv2d(1, 6, 1), zoo.Conv2d(), *zoo.pooled()[:1], zoo.Layer())
    )
    rows = zoo.rows_for((1, 3, 4))
    file = zoo.save_with_old_exporter(module, rows.shape[1:], tmp_path / "m.onnx")
    answer = load(export(file, out=tmp_path / "m", data=rows).path).predict(rows, gates="positions")
    expected = module[1].b(module[0](torch.tensor(rows))).sigmoid().mean(1).detach()
    np.testing.assert_allclose([image for image, _ in answer.gate_positions], expected, atol=1e-5)
    np.testing.assert_array_equal(
        [dense for _, dense in answer.gate_positions], answer.gate_means[:, 1]
    )
