"""Building a user's module from a file, and loading its weights."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from highwaynet.bundle import load
from highwaynet.export import export, verify
from highwaynet.inputs import InputError
from tests import zoo

ROWS = zoo.rows_for((zoo.FEATURES,))


def under(prefix, module):
    return {prefix + name: weight for name, weight in module.state_dict().items()}


SAVERS = {
    "w.safetensors": lambda module, path: safetensors.torch.save_model(module, str(path)),
    "w.pt": lambda module, path: torch.save(module.state_dict(), path),
    "wrapped.pth": lambda module, path: torch.save({"epoch": 3, "model_state_dict": module.state_dict()}, path),
    "nested.pt": lambda module, path: torch.save({"step": 1, "gan": {"discriminator": module.state_dict()}}, path),
    "flat.pt": lambda module, path: torch.save(dict(module.state_dict()) | {"epoch": 3}, path),
    "parallel.pt": lambda module, path: torch.save({f"module.{k}": v for k, v in module.state_dict().items()}, path),
    "lightning.ckpt": lambda module, path: torch.save(
        {
            "state_dict": under("net.body.", module) | {"loss.weight": torch.ones(3)},
            "best": np.float32(0.9),
            "history": np.arange(3),
            "args": argparse.Namespace(rate=np.float64(0.1), folder=Path("runs"), sizes=(1, 2)),
        },
        path,
    ),
    "pruned.pt": lambda module, path: torch.save(
        {name: weight for name, weight in module.state_dict().items() if name != "0.bias"}
        | {"0.bias_orig": module[0].bias / 2, "0.bias_mask": torch.full((zoo.WIDTH,), 2.0)},
        path,
    ),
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
        (lambda weights: weights | {"0.bias": Trap()}, "nothing else is loaded"),
        (lambda weights: {"state_dict": weights, "args": argparse.Namespace(trap=Trap())}, "nothing else is loaded"),
        (lambda weights: {"state_dict": weights, "history": np.array([Trap()])}, "nothing else is loaded"),
        (lambda weights: {p + k: v for k, v in weights.items() for p in ("net.", "ema.")}, 'under "net.", "ema."'),
        (lambda weights: [1, 2], "not a state dict"),
    ],
)
def test_weights_are_loaded_strictly(change, message, project):
    folder, module = project
    torch.save(change(dict(module.state_dict())), folder / "w.pt")
    with pytest.raises(InputError, match=message):
        export(f"{folder}/model.py:make", out=folder / "m", weights=folder / "w.pt", data=ROWS)
