"""A damaged, edited or foreign checkpoint is refused."""

import json

import pytest
import safetensors.torch
import torch

from highwaynet.inputs import InputError
from highwaynet.model import load_checkpoint
from tests.conftest import FIXTURES


def _resaved(change_tensors=None, change_description=None):
    def damage(path):
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["highwaynet"])
        tensors = safetensors.torch.load(path.read_bytes())
        metadata = {"highwaynet": json.dumps(description | (change_description or {}))}
        safetensors.torch.save_file(tensors | (change_tensors or {}), path, metadata)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-10]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"), "edited or damaged"),
        (_resaved(change_tensors={"head.bias": torch.ones(3)}), "edited or damaged"),
        (_resaved(change_description={"labels": ["c", "b", "a"]}), "edited or damaged"),
        (_resaved(change_description={"format_version": 99}), "format version 99.*upgrade"),
        (
            lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path),
            "not a highwaynet checkpoint",
        ),
        (lambda path: torch.save({}, path), "not a checkpoint"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(damage, message, tmp_path):
    (path := tmp_path / "m.safetensors").write_bytes(
        (FIXTURES / "format-1/checkpoint.safetensors").read_bytes()
    )
    damage(path)
    with pytest.raises(InputError, match=f"m.safetensors.*{message}"):
        load_checkpoint(path)
