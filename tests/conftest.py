import gc
import logging
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from sklearn.datasets import load_digits
from torch.onnx._internal.exporter._registration import ONNXRegistry

from highwaynet.export import export
from highwaynet.model import train
from tests.support import samples, taggers, zoo
from tests.support.processes import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # The models are tiny, and tests run side by side.
gc.set_threshold(50_000)  # As the `highway` command does.
gc.freeze()  # No collection need walk through the imported libraries.
# PyTorch builds this table again for each export, which takes longer than exporting a tiny model.
ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
# pytest gives a handler to each logger that does not propagate, which turns on PyTorch's tracing.
logging.getLogger("torch.__trace").propagate = True

FIXTURES = Path(__file__).parent / "fixtures"
LABELS = ["=cat", "-1", "<b>é</b>"]


class Copyable:
    def copy_to(self, version_folder):
        """Arrives whole, as an export does."""
        staged = shutil.copytree(self.path, version_folder.with_name(f".{version_folder.name}"))
        return staged.rename(version_folder)


class Exported(Copyable):
    """A small network of 2x3 inputs and three gated layers, and its bundle."""

    def __init__(self, folder, seed):
        def build():
            stem = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, zoo.FEATURES))
            stem[1].weight.data *= 3  # So that the largest float32 overflows.
            return torch.nn.Sequential(stem, zoo.dense(zoo.Layer(), zoo.Layer(), zoo.Layer()))

        self.module = zoo.seeded(build, seed)
        self.path = export(
            self.module, out=folder / "net", data=zoo.rows_for((2, 3)), labels=LABELS
        ).path

    def expected(self, rows):
        """Probabilities, and gates as [rows, layers, units]."""
        logits, gates = zoo.truth(self.module, rows)
        probabilities = torch.tensor(logits).softmax(1).numpy()
        return probabilities, np.stack(gates, 1)


class Digits(Copyable):
    """A model of 1,200 of scikit-learn's 8x8 digits, with pixels from 0 to 255.

    `x` and `y` are the other 597.
    """

    def __init__(self, folder):
        data = load_digits()
        order = np.random.default_rng(0).permutation(1797)
        x = (data.images[order] * 255 / 16).round().astype(np.float32)
        y = data.target[order]
        self.x = x[1200:]
        self.y = y[1200:]
        self.training = folder / "train.npz"
        self.test = folder / "test.npz"
        np.savez(self.training, x=x[:1200], y=y[:1200])
        np.savez(self.test, x=self.x, y=self.y)
        self.checkpoint = folder / "m.safetensors"
        train(self.training, out=self.checkpoint, depth=2, width=24, epochs=6)
        self.exported = export(self.checkpoint, out=folder / "digits", test=self.test)
        self.path = self.exported.path


@pytest.fixture(autouse=True)
def seed_torch():
    """A test's random weights do not depend on the tests before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("net"), seed=0)


@pytest.fixture(scope="session")
def other_net(tmp_path_factory):
    return Exported(tmp_path_factory.mktemp("other"), seed=1)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return Digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture(scope="session")
def kinds(tmp_path_factory):
    """The bundle of a model of `samples.table`."""
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "t.csv").write_text(samples.as_csv(samples.table()))
    trained = train(
        folder / "t.csv", label="kind", out=folder / "m.safetensors", depth=2, width=16, epochs=30
    )
    return export(trained.path, out=folder / "kinds").path


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """The folder of `taggers.WORD_TAGGER`, which takes strings."""
    return taggers.export_word_tagger(tmp_path_factory.mktemp("tagger"), examples=2).path.parent


@pytest.fixture(scope="session")
def server(net):
    """With every setting at its default."""
    with serving(net.path.parent) as server:
        yield server
