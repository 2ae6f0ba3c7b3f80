import shutil

import pytest

from highwaynet.export import export
from highwaynet.model import train
from tests.service.http.clients.cases import BUNDLES
from tests.support.processes import serving


def train_codes(folder):
    """A table with no header, whose second column has the categories 0.1 and 0.7."""
    lines = [f"{row % 7},{code},{code > 0.5}" for row in range(30) for code in (0.1, 0.7)]
    (folder / "t.csv").write_text("\n".join(lines))
    options = {"no_header": True, "label": "3", "depth": 2, "width": 4, "epochs": 3}
    trained = train(folder / "t.csv", out=folder / "m.safetensors", categorical=["2"], **options)
    return trained.path


def train_roofs(folder):
    """A table in which only the first column has the category None."""
    lines = ["veneer,roof,kind", *["Brick,flat,a", "Brick,gable,b", "None,flat,c"] * 20]
    (folder / "t.csv").write_text("\n".join(lines))
    options = {"label": "kind", "depth": 2, "width": 4, "epochs": 3}
    return train(folder / "t.csv", out=folder / "m.safetensors", **options).path


@pytest.fixture(scope="session")
def stock(tmp_path_factory, net, digits):
    """A server of each kind of model."""
    folder = tmp_path_factory.mktemp("stock")
    for name, path in (BUNDLES | {"net": net.path, "digits": digits.path}).items():
        shutil.copytree(path, folder / name / "1")
    export(train_codes(tmp_path_factory.mktemp("codes")), out=folder / "codes")
    export(train_roofs(tmp_path_factory.mktemp("roofs")), out=folder / "roofs")
    with serving(folder) as server:
        yield server
