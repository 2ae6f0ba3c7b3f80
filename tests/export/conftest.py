import pytest

from tests.support import zoo

MODEL_FILE = """
from dataclasses import dataclass
from blocks import block
from tests.support import zoo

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
    """A user's folder: a model with shared weights that imports its neighbour, and its file."""
    (tmp_path / "model.py").write_text(MODEL_FILE)
    (tmp_path / "blocks.py").write_text("from tests.support.zoo import Layer as block")
    module = zoo.seeded(lambda: zoo.dense(*[zoo.Layer()] * 2), seed=5)
    zoo.save_with_old_exporter(module, (zoo.FEATURES,), tmp_path / "m.onnx")
    return tmp_path, module
